package once_test

// No order may end half done and unlisted.

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/once"
)

func child(guard *once.Guard, w work) (*once.Func[int, int], work) {
	f := once.Define(guard, "child", func(ctx context.Context, _ int) (int, error) { return 0, w(ctx) })
	return f, func(ctx context.Context) error {
		_, err := f.Do(ctx, "", "c", 0)
		return err
	}
}

func TestStepCannotDisownAnUnfinishedFunction(t *testing.T) {
	for name, answer := range map[string]work{"Final": declines, "DoNotStore": doesNothing} {
		inMemory(t, name, func(t *testing.T, s *shop) {
			_, call := child(newGuard(t, s.config()), timesOut)
			s.will("ship", func(ctx context.Context) error {
				assert.Error(t, call(ctx))
				return answer(ctx)
			})
			s.function(func(ctx context.Context) error {
				return once.Final(inOrder(s.takePayment(), s.step("ship"))(ctx))
			}).isNoAnswer(t)
			s.did("reserve charge ship")
		})
	}
}

func TestGivingUpAfterAStepWithoutAnUndoIsListed(t *testing.T) {
	inMemory(t, "", func(t *testing.T, s *shop) {
		p := s.function(inOrder(s.takePayment(), s.step("ship"), timesOut), once.GiveUpAfter(time.Hour))
		p.fails(t, "k", errTimeout)
		p.run(t)
		time.Sleep(2 * time.Hour)
		s.did("reserve charge ship refund release")
		assert.Contains(t, s.onCall().doubt().Summary, `step "ship", which has no undo`)
	})
}

func TestCallerOfAWaitingFunctionUsesNoAttempts(t *testing.T) {
	inMemory(t, "", func(t *testing.T, s *shop) {
		var call work
		p := newPayer(t, once.Config{Store: s.store, MaxAttempts: 2}, inOrder(func(ctx context.Context) error { return call(ctx) }, s.step("ship")))
		f, call := child(p.guard, awaits("paid", day))
		p.fails(t, "k", once.ErrWaiting)
		p.run(t)
		time.Sleep(20 * time.Minute)
		require.NoError(t, f.Signal(t.Context(), "", "c", "paid", 100))
		time.Sleep(5 * time.Minute)
		s.did("ship")
		assert.Empty(t, s.onCall().doubts())
	})
}

// In an errgroup, a member that replays its final error cancels the others at once, in every retry.
func TestCancelledCallerSettlesTheCallsThatItHasBegun(t *testing.T) {
	for name, resultIsLost := range map[string]bool{"in doubt": false, "done without its result": true} {
		inMemory(t, name, func(t *testing.T, s *shop) {
			var call work
			runs := []work{func(ctx context.Context) error { return call(ctx) }}
			if resultIsLost {
				runs = append(runs, timesOut)
			}
			p := s.function(script(append(runs, func(ctx context.Context) error {
				ctx, cancel := context.WithCancel(ctx)
				cancel()
				assert.NoError(t, call(ctx))
				return declines(ctx)
			})...))
			s.will("charge", timesOut)
			_, call = child(p.guard, s.step("charge", once.KeyLifetime(day)))
			p.isNoAnswer(t)
			if resultIsLost {
				require.NoError(t, call(t.Context()))
				p.fails(t, "k", errTimeout)
			}
			p.isRefused(t)
			s.did("charge charge")
		})
	}
}

func TestWaitThatNobodyEndsIsListed(t *testing.T) {
	inMemory(t, "", func(t *testing.T, s *shop) {
		s.function(s.order(time.Hour)).fails(t, "k", once.ErrWaiting)
		time.Sleep(time.Hour + time.Minute)
		assert.Empty(t, s.onCall().doubts())
		time.Sleep(time.Hour)
		assert.Contains(t, s.onCall().doubt().Summary, "long over")
	})
}

func TestSignalForAnAwaitThatWasIgnoredIsListed(t *testing.T) {
	inMemory(t, "", func(t *testing.T, s *shop) {
		p := s.function(func(ctx context.Context) error {
			if err := s.order(day)(ctx); !errors.Is(err, once.ErrWaiting) {
				return err
			}
			return nil
		})
		p.mustPay(t, "k")
		require.NoError(t, p.signal(t, "paid", 100))
		assert.Contains(t, s.onCall().doubt().Summary, "too late")
	})
}

func TestDeployThatRemovesAnAwaitShipsNothingUnpaid(t *testing.T) {
	inMemory(t, "", func(t *testing.T, s *shop) {
		s.function(s.order(day)).fails(t, "k", once.ErrWaiting)
		s.function(inOrder(s.takePayment(), s.step("ship"))).fails(t, "k", idempotency.ErrOutcomeUnknown)
		s.did("reserve charge")
		assert.Len(t, s.onCall().doubts(), 1)
	})
}

func TestSignalCountsByWhenItWasSent(t *testing.T) {
	for want, sent := range map[string]time.Duration{"reserve charge ship": time.Minute, "reserve charge refund release": 2 * time.Hour} {
		inMemory(t, want, func(t *testing.T, s *shop) {
			p := s.function(s.order(time.Hour))
			p.fails(t, "k", once.ErrWaiting)
			time.Sleep(sent)
			require.NoError(t, p.signal(t, "paid", 100))
			time.Sleep(2 * time.Hour) // with no Run
			_, err := p.pay(t, "k")
			s.did(want)
			assert.Equal(t, err != nil, len(s.onCall().doubts()) == 1)
		})
	}
}

func TestOperationCanBeClearedWhenARetriedUndoIsNotReached(t *testing.T) {
	inMemory(t, "", func(t *testing.T, s *shop) {
		order := inOrder(s.takePayment(), declines)
		s.will("refund", declines)
		s.function(order).fails(t, "k", idempotency.ErrOutcomeUnknown)
		s.onCall().clears("undo charge")
		s.function(timesOut).fails(t, "k", idempotency.ErrOutcomeUnknown)
		s.onCall().clears("")
		s.function(order).fails(t, "k", errDeclined)
		s.did("reserve charge refund refund release")
	})
}
