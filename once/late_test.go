package once_test

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/admin"
	"github.com/idempotency/idempotency/internal/test/teststore"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/sqlstore"
	"github.com/idempotency/idempotency/store"
)

// An overtakenStore lets something happen before its first claim, and cannot be read after it.
type overtakenStore struct {
	*idempotency.MemoryStore
	before  func()
	claimed bool
}

func (s *overtakenStore) Acquire(ctx context.Context, c store.Claim) (store.Record, error) {
	s.before()
	s.claimed = true
	return s.MemoryStore.Acquire(ctx, c)
}

func (s *overtakenStore) Inspect(ctx context.Context, id string) (store.Entry, error) {
	if s.claimed {
		return store.Entry{}, errTimeout
	}
	return s.MemoryStore.Inspect(ctx, id)
}

func TestSignalThatAnotherHasOvertakenIsNotAcknowledged(t *testing.T) {
	memory := idempotency.NewMemoryStore()
	p := newPayer(t, once.Config{Store: memory}, awaits("paid", day))
	p.fails(t, "k", once.ErrWaiting)
	overtaken := &overtakenStore{MemoryStore: memory, before: func() { require.NoError(t, p.signal(t, "paid", 100)) }}
	assert.ErrorIs(t, newPayer(t, once.Config{Store: overtaken}, panics).signal(t, "paid", 99), idempotency.ErrStoreUnavailable)
	assert.ErrorIs(t, p.signal(t, "paid", 99), idempotency.ErrMismatch)
	p.mustPay(t, "k")
}

func TestSignalDoesNotEndTheHoldOfAStepThatCommittedByItself(t *testing.T) {
	teststore.On(t, []string{"sqlite", "postgres"}, func(t *testing.T, b teststore.Backend) {
		s, commits := b.Store(t), 0
		p := newPayer(t, once.Config{Store: s}, inOrder(func(ctx context.Context) error {
			_, err := once.Step(ctx, "book", func(ctx context.Context, _ string) (int, error) {
				tx, err := sqlstore.Tx(ctx)
				require.NoError(t, err)
				require.NoError(t, tx.Commit())
				commits++
				return 0, errTimeout
			}, once.Repeatable())
			return err
		}, awaits("paid", day)))
		p.fails(t, "k", idempotency.ErrOutcomeUnknown)
		require.NoError(t, p.signal(t, "paid", 100))
		p.fails(t, "k", idempotency.ErrOutcomeUnknown)
		require.Equal(t, 1, commits)

		operator := onCall(t, s)
		for _, op := range operator.doubts() {
			if op.Signal == "" {
				require.NoError(t, operator.Confirm(t.Context(), op.ID, admin.Verdict{By: "ann", Reason: "it is booked", Step: "book", Body: []byte("1")}))
			}
		}
		p.mustPay(t, "k")
	})
}

// An unrenewedStore gets no renewal through.
type unrenewedStore struct{ *idempotency.MemoryStore }

func (unrenewedStore) Renew(context.Context, store.Claim) error { return errTimeout }

func TestFailThatCameTooEarlyStillKeepsARepeatableFunctionFromRunning(t *testing.T) {
	bubble(t, "memory", func(t *testing.T) {
		memory := idempotency.NewMemoryStore()
		stalls := func(context.Context) error { time.Sleep(time.Hour); return errTimeout }
		frozen := newPayer(t, once.Config{Store: unrenewedStore{memory}}, stalls, once.Repeatable())
		go func() { _, _ = frozen.pay(t, "k") }()
		time.Sleep(time.Minute)
		operator := onCall(t, memory)
		require.NoError(t, operator.Fail(t.Context(), operator.doubt().ID, admin.Verdict{By: "ann", Reason: "the customer has cancelled"}))
		time.Sleep(time.Hour)

		p := newPayer(t, once.Config{Store: memory}, nil, once.Repeatable())
		p.fails(t, "k", idempotency.ErrOutcomeUnknown)
		p.ran(t, 0, 0)
		operator.clears("")
		p.mustPay(t, "k")
	})
}

// A fickleStore has the notes change during the first takeover, and then fails the first release.
type fickleStore struct {
	*idempotency.MemoryStore
	takeovers, releases atomic.Int32
}

func (s *fickleStore) Acquire(ctx context.Context, c store.Claim) (store.Record, error) {
	if c.TakeOver && s.takeovers.Add(1) == 1 {
		operator, _ := admin.New(admin.Config{Store: s.MemoryStore, Logger: slog.New(slog.DiscardHandler)})
		if err := operator.Clear(ctx, c.ID, admin.Verdict{By: "ann", Reason: "go on"}); err != nil {
			return store.Record{}, err
		}
	}
	return s.MemoryStore.Acquire(ctx, c)
}

func (s *fickleStore) Release(ctx context.Context, c store.Claim) error {
	if s.releases.Add(1) == 1 {
		return errTimeout
	}
	if s.releases.Load() == 2 {
		time.Sleep(time.Second)
	}
	return s.MemoryStore.Release(ctx, c)
}

func TestWaiterDoesNotRunUnderALockThatItHasGivenBack(t *testing.T) {
	inMemory(t, "with a finished step", func(t *testing.T, s *shop) {
		s.function(inOrder(s.step("charge"), timesOut)).isNoAnswer(t)
		fickle := &fickleStore{MemoryStore: s.store.(*idempotency.MemoryStore)}
		p := newPayer(t, once.Config{Store: fickle, OnInFlight: idempotency.InFlightWait}, inOrder(s.step("charge"), takes(time.Minute), s.step("ship")))
		p.mustPay(t, "k")
		s.did("charge ship")
	})
}
