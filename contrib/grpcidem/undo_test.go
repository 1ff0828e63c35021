package grpcidem

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/once"
)

// A till charges in a step, and refunds in its undo, of which the first few time out.
type till struct {
	charges, refunds, timeouts atomic.Int32
}

func (l *till) charge(ctx context.Context) error {
	_, err := once.Step(ctx, "charge", func(context.Context, string) (int32, error) { return l.charges.Add(1), nil },
		once.Undo(func(context.Context, string, int32) error {
			if l.timeouts.Add(-1) >= 0 {
				return errors.New("the refund timed out")
			}
			l.refunds.Add(1)
			return nil
		}, once.KeyLifetime(time.Hour)))
	return err
}

func (l *till) String() string {
	return fmt.Sprint(l.charges.Load(), " charged, ", l.refunds.Load(), " refunded")
}

func TestOnlyARefusalIsUndone(t *testing.T) {
	for code, want := range map[codes.Code]string{
		codes.FailedPrecondition: "1 charged, 1 refunded", codes.NotFound: "1 charged, 1 refunded",
		codes.OK: "1 charged, 0 refunded", codes.Internal: "1 charged, 0 refunded", codes.Unavailable: "1 charged, 0 refunded",
	} {
		l := new(till)
		b := newBank(t, Config{}, func(ctx context.Context, _ int32) error {
			if err := l.charge(ctx); err != nil {
				return err
			}
			return status.Error(code, "no")
		})
		b.pay(t)
		b.pay(t)
		assert.Equal(t, want, l.String(), code)
	}
}

func TestRefusalWaitsForItsUndoAndThenStands(t *testing.T) {
	l := new(till)
	l.timeouts.Store(1)
	b := newBank(t, Config{}, func(ctx context.Context, run int32) error {
		if err := l.charge(ctx); err != nil || run > 1 { // the reason has gone by the retry
			return err
		}
		return status.Error(codes.FailedPrecondition, "no courier")
	})
	b.pay(t).assertRefused(t, codes.Unavailable, "IDEMPOTENCY_OUTCOME_UNKNOWN")
	for range 2 {
		assert.EqualError(t, b.pay(t).err, "rpc error: code = FailedPrecondition desc = no courier")
	}
	assert.Equal(t, "1 charged, 1 refunded", l.String())
}

func TestCallThatIsGivenUpIsUndoneAndRefused(t *testing.T) {
	const patience = 500 * time.Millisecond
	l := new(till)
	b := newBank(t, Config{Methods: map[string][]once.StepOption{"/bank.Bank/Pay": {once.GiveUpAfter(patience)}}}, func(ctx context.Context, _ int32) error {
		if err := l.charge(ctx); err != nil {
			return err
		}
		return status.Error(codes.Unavailable, "no courier yet")
	})
	b.pay(t)
	time.Sleep(patience)
	for range 2 {
		refusal := status.Convert(b.pay(t).err)
		assert.Equal(t, codes.FailedPrecondition, refusal.Code())
		assert.Contains(t, refusal.Message(), "given up")
	}
	assert.Equal(t, l.charges.Load(), l.refunds.Load())
}

func TestOnlyAFunctionThatTheHandlerCallsCanWait(t *testing.T) {
	guard, err := once.New(once.Config{Store: idempotency.NewMemoryStore()})
	require.NoError(t, err)
	await := func(ctx context.Context, _ string) (string, error) { return once.Await[string](ctx, "paid", time.Hour) }
	order := once.Define(guard, "order", await)
	b := newBank(t, Config{}, func(ctx context.Context, _ int32) error {
		_, err := await(ctx, "")
		assert.ErrorIs(t, err, idempotency.ErrInvalidConfig)
		assert.ErrorContains(t, err, "Only a function can wait")
		_, err = order.Do(ctx, "", "k", "")
		assert.ErrorIs(t, err, once.ErrWaiting)
		return nil
	})
	assert.Equal(t, "pay_1", b.pay(t).id)
}
