package once_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/admin"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/store"
)

// awaits expects the signal 100.
func awaits(name string, timeout time.Duration) work {
	return func(ctx context.Context) error {
		cents, err := once.Await[int](ctx, name, timeout)
		if err == nil && cents != 100 {
			return once.Final(fmt.Errorf("the signal is %d", cents))
		}
		return err
	}
}

func (p *payer) signal(t *testing.T, name string, cents int) error {
	return p.Signal(t.Context(), "user:1", "k", name, cents)
}

// order is paid for by the signal "paid".
func (s *shop) order(timeout time.Duration) work {
	return inOrder(s.takePayment(), awaits("paid", timeout), s.step("ship"))
}

func TestOperationWaitsForItsSignal(t *testing.T) {
	everywhere(t, func(t *testing.T, s *shop) {
		p := s.function(s.order(day))
		for range 2 {
			err := p.failure(t, "k", once.ErrWaiting)
			assert.NotErrorIs(t, err, idempotency.ErrOutcomeUnknown)
			assert.NotErrorIs(t, err, once.ErrFinal)
		}
		assert.ErrorIs(t, p.get(t), once.ErrWaiting)
		assert.Empty(t, s.onCall().doubts())
		found, err := s.onCall().Find(t.Context(), admin.Query{Key: "k", Scope: "user:1", Function: "pay"})
		require.NoError(t, err)
		require.Len(t, found, 1)
		assert.Contains(t, found[0].Summary, "paid")
		s.did("reserve charge")

		require.NoError(t, s.function(panics).signal(t, "paid", 100))
		require.NoError(t, s.finish(s.order(day)))
		s.did("reserve charge ship")
		assert.Empty(t, s.onCall().doubts())
	})
}

func TestHandlerAnswersWithTheValueOfAWaitingFunction(t *testing.T) {
	anywhere(t, func(t *testing.T, s *shop) {
		order := once.Define(newGuard(t, s.config()), "order", func(ctx context.Context, _ int) (string, error) {
			return "https://bank.example/confirm", awaits("paid", day)(ctx)
		})
		accepted := func(ctx context.Context) error {
			redirect, err := order.Do(ctx, "", "k", 1)
			assert.ErrorIs(t, err, once.ErrWaiting)
			assert.Equal(t, "https://bank.example/confirm", redirect)
			return status(http.StatusAccepted)
		}
		assert.Equal(t, http.StatusAccepted, s.site(accepted).post("k", "").status)
		_ = accepted(t.Context()) // a duplicate gets the value too
		assert.Empty(t, s.onCall().doubts())
	})
}

func TestRefusalIsWithheldWhileACalledFunctionWaits(t *testing.T) {
	inMemory(t, "402", func(t *testing.T, s *shop) {
		s.site(inOrder(ignoring(calls(s.function(s.order(day)), 100)), paymentRequired)).post("k", "").isOutcomeUnknown(t)
	})
}

func TestWaitingUsesUpNoAttempt(t *testing.T) {
	inMemory(t, "five signals", func(t *testing.T, s *shop) {
		cfg, names := s.config(), []string{"a", "b", "c", "d", "e"}
		cfg.MaxAttempts = 1
		var flow []work
		for _, name := range names {
			flow = append(flow, awaits(name, day))
		}
		p := newPayer(t, cfg, inOrder(flow...))
		p.fails(t, "k", once.ErrWaiting)
		p.run(t)
		for i, name := range names {
			require.NoError(t, p.signal(t, name, 100))
			time.Sleep(45 * time.Second) // about LockTTL
			p.ran(t, i+2, i+1)
		}
		assert.NoError(t, p.get(t))
	})
}

// A countingStore counts the entries that it is asked for or lists.
type countingStore struct {
	*idempotency.MemoryStore
	entries atomic.Int64
}

func (s *countingStore) Inspect(ctx context.Context, id string) (store.Entry, error) {
	s.entries.Add(1)
	return s.MemoryStore.Inspect(ctx, id)
}

func (s *countingStore) Unfinished(ctx context.Context, resumable bool) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		s.MemoryStore.Unfinished(ctx, resumable)(func(e store.Entry, err error) bool { s.entries.Add(1); return yield(e, err) })
	}
}

func TestWaitingOperationsCostRunNothingUntilTheyAreDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		counted := &countingStore{MemoryStore: idempotency.NewMemoryStore()}
		p := newPayer(t, once.Config{Store: counted}, awaits("paid", time.Hour))
		for i := range 100 {
			p.fails(t, fmt.Sprint(i), once.ErrWaiting)
		}
		counted.entries.Store(0)
		p.run(t)
		time.Sleep(59 * time.Minute)
		assert.Zero(t, counted.entries.Load())
		time.Sleep(2 * time.Minute)
		p.ran(t, 200, 100)
	})
}

func TestSignalIsNeverLost(t *testing.T) {
	for name, flow := range map[string]func(s *shop, signal work) work{
		"before Await": func(s *shop, signal work) work { return inOrder(s.takePayment(), signal, awaits("paid", day)) },
		"within a step": func(s *shop, signal work) work {
			s.will("charge", signal)
			return inOrder(s.takePayment(), awaits("paid", day))
		},
		"after Await, before the run ends": func(s *shop, signal work) work {
			return inOrder(s.takePayment(), func(ctx context.Context) error {
				defer func() { _ = signal(ctx) }()
				return awaits("paid", day)(ctx)
			})
		},
		"during a run that fails": func(s *shop, signal work) work {
			return inOrder(s.takePayment(), signal, script(timesOut), awaits("paid", day))
		},
	} {
		on := anywhere
		if strings.HasPrefix(name, "after Await") { // only the store can keep the run from going to sleep over this signal
			on = everywhere
		}
		t.Run(name, func(t *testing.T) {
			on(t, func(t *testing.T, s *shop) {
				webhook := s.function(panics)
				order := flow(s, script(func(context.Context) error { assert.NoError(t, webhook.signal(t, "paid", 100)); return nil }))
				_, _ = s.function(order).pay(t, "k")
				assert.NoError(t, s.finish(order))
				assert.Empty(t, s.onCall().doubts())
			})
		})
	}
}

func TestSignalsThatRaceWithRetries(t *testing.T) {
	everywhere(t, func(t *testing.T, s *shop) {
		order := inOrder(s.takePayment(), awaits("paid", day), awaits("checked", day), s.step("ship"))
		p := s.function(order)
		p.fails(t, "k", once.ErrWaiting)
		var wg sync.WaitGroup
		for i := range 8 {
			wg.Go(func() { _, _ = p.pay(t, "k") })
			wg.Go(func() { assert.NoError(t, p.signal(t, []string{"paid", "checked"}[i%2], 100)) })
		}
		wg.Wait()
		assert.NoError(t, s.finish(order))
		s.did("reserve charge ship")
		assert.Empty(t, s.onCall().doubts())
	})
}

func TestDuplicateSignal(t *testing.T) {
	everywhere(t, func(t *testing.T, s *shop) {
		g := newGate(t)
		p := s.function(inOrder(script(g.pass), s.order(day)))
		again := func() {
			t.Helper()
			assert.NoError(t, p.signal(t, "paid", 100))
			assert.ErrorIs(t, p.signal(t, "paid", 99), idempotency.ErrMismatch)
		}
		assert.ErrorIs(t, p.signal(t, "paid", 100), once.ErrNotFound)
		running := p.start(t)
		receive(t, g.entered)
		again()
		g.open()
		receive(t, running)
		again()
		require.NoError(t, s.finish(s.order(day)))
		again()
		assert.Empty(t, s.onCall().doubts())
	})
}

func TestSignalIsEncryptedAndKeptApartByScope(t *testing.T) {
	memory := idempotency.NewMemoryStore()
	s := newShop(t, memory, keys(t, "a"))
	p := s.function(s.order(day))
	p.fails(t, "k", once.ErrWaiting)
	assert.ErrorIs(t, p.Signal(t.Context(), "user:2", "k", "paid", 100), once.ErrNotFound)
	require.NoError(t, p.Signal(t.Context(), "user:1", "k", "secret", "secret"))
	for entry, err := range memory.Unfinished(t.Context(), false) {
		require.NoError(t, err)
		assert.NotRegexp(t, "secret|ZWNyZXQ|NlY3Jld|c2VjcmV0", stored(t, memory, entry.ID))
	}
	p.fails(t, "k", once.ErrWaiting)
}

func TestSignalThatDoesNotFitIsNoZero(t *testing.T) {
	inMemory(t, "a string", func(t *testing.T, s *shop) {
		p := newPayer(t, once.Config{Store: s.store, MaxAttempts: 2}, s.order(day))
		p.fails(t, "k", once.ErrWaiting)
		assert.Error(t, p.Signal(t.Context(), "user:1", "k", "paid", math.NaN()))
		require.NoError(t, p.Signal(t.Context(), "user:1", "k", "paid", "100 EUR"))
		p.run(t)
		time.Sleep(20 * time.Minute)
		s.did("reserve charge")
		assert.Len(t, s.onCall().doubts(), 1)
	})
}

func TestTimeoutUndoesAndALateSignalIsListed(t *testing.T) {
	everywhere(t, func(t *testing.T, s *shop) {
		order := s.order(100 * time.Millisecond)
		p := s.function(order)
		_, _ = p.pay(t, "k")
		assert.ErrorIs(t, s.finish(order), once.ErrFinal)
		s.did("reserve charge refund release")
		assert.Empty(t, s.onCall().doubts())

		for range 2 {
			require.NoError(t, p.signal(t, "paid", 100))
			assert.Contains(t, s.onCall().doubt().Summary, "paid")
		}
		p.isRefused(t)
		s.did("reserve charge refund release")
	})
}

func TestTimeoutAndSignal(t *testing.T) {
	inMemory(t, "retries do not put the timeout off", func(t *testing.T, s *shop) {
		p := s.function(s.order(time.Hour))
		for range 3 {
			p.fails(t, "k", once.ErrWaiting)
			time.Sleep(21 * time.Minute)
		}
		p.isRefused(t)
	})
	inMemory(t, "a signal in time counts, however late the run", func(t *testing.T, s *shop) {
		p := s.function(s.order(time.Hour))
		p.fails(t, "k", once.ErrWaiting)
		require.NoError(t, p.signal(t, "paid", 100))
		time.Sleep(day)
		p.mustPay(t, "k")
	})
	inMemory(t, "a signal during the undo is listed", func(t *testing.T, s *shop) {
		p := s.function(s.order(time.Hour))
		s.will("refund", func(context.Context) error { return p.signal(t, "paid", 100) })
		p.fails(t, "k", once.ErrWaiting)
		p.run(t)
		time.Sleep(2 * time.Hour)
		s.did("reserve charge refund release")
		assert.Contains(t, s.onCall().doubt().Summary, "paid")
	})
	inMemory(t, "a signal between two runs of the undo is listed", func(t *testing.T, s *shop) {
		s.will("release", timesOut)
		p := s.function(s.order(time.Hour))
		p.fails(t, "k", once.ErrWaiting)
		time.Sleep(2 * time.Hour)
		p.isNoAnswer(t)
		require.NoError(t, p.signal(t, "paid", 100))
		p.isRefused(t)
		s.did("reserve charge refund release release")
		assert.Contains(t, s.onCall().doubt().Summary, "paid")
	})
	inMemory(t, "a timeout that the function puts up with stays one", func(t *testing.T, s *shop) {
		p := s.function(inOrder(func(ctx context.Context) error {
			if err := awaits("paid", time.Hour)(ctx); !errors.Is(err, once.ErrFinal) {
				return cmp.Or(err, once.Final(errors.New("this run has taken another branch")))
			}
			return s.step("remind")(ctx)
		}, script(timesOut)))
		p.fails(t, "k", once.ErrWaiting)
		time.Sleep(2 * time.Hour)
		p.isNoAnswer(t)
		require.NoError(t, p.signal(t, "paid", 100))
		p.mustPay(t, "k")
		assert.Len(t, s.onCall().doubts(), 1)
	})
	inMemory(t, "a signal months after the timeout is still listed", func(t *testing.T, s *shop) {
		p := s.function(s.order(time.Hour))
		p.fails(t, "k", once.ErrWaiting)
		time.Sleep(2 * time.Hour)
		p.isRefused(t)
		time.Sleep(13 * day)
		require.NoError(t, p.signal(t, "paid", 100))
		time.Sleep(365 * day)
		assert.Len(t, s.onCall().doubts(), 1)
	})
	inMemory(t, "a wait outlasts DoubtDuration", func(t *testing.T, s *shop) {
		cfg := s.config()
		cfg.DoubtDuration = day
		p := newPayer(t, cfg, s.order(30*day))
		p.fails(t, "k", once.ErrWaiting)
		time.Sleep(29 * day)
		require.NoError(t, p.signal(t, "paid", 100))
		p.mustPay(t, "k")
		s.did("reserve charge ship")
	})
}

func TestWaitingHidesNoDoubt(t *testing.T) {
	inMemory(t, "a step beside it", func(t *testing.T, s *shop) {
		s.will("mail", timesOut)
		_, _ = s.function(inOrder(ignoring(s.step("mail")), awaits("paid", day))).pay(t, "k")
		assert.Len(t, s.onCall().doubts(), 1)
	})
	inMemory(t, "ErrWaiting cannot be made final", func(t *testing.T, s *shop) {
		p := s.function(inOrder(s.takePayment(), func(ctx context.Context) error { return once.Final(awaits("paid", day)(ctx)) }))
		assert.NotErrorIs(t, p.failure(t, "k"), once.ErrFinal)
		s.did("reserve charge")
	})
}

func TestGetRunsNothing(t *testing.T) {
	anywhere(t, func(t *testing.T, s *shop) {
		g, reader := newGate(t), s.function(panics, once.Repeatable())
		assert.ErrorIs(t, reader.get(t), once.ErrNotFound)

		p := s.function(inOrder(s.step("charge"), script(inOrder(g.pass, timesOut)), awaits("paid", day)))
		running := p.start(t)
		receive(t, g.entered)
		assert.ErrorIs(t, reader.get(t), idempotency.ErrInProgress)
		g.open()
		receive(t, running)
		assert.ErrorIs(t, reader.get(t), idempotency.ErrOutcomeUnknown)
		p.fails(t, "k", once.ErrWaiting)
		assert.ErrorIs(t, reader.get(t), once.ErrWaiting)
		require.NoError(t, p.signal(t, "paid", 100))
		want := p.mustPay(t, "k")
		got, err := reader.Get(t.Context(), "user:1", "k")
		require.NoError(t, err)
		assert.Equal(t, want, got)
		_, err = reader.Get(t.Context(), "user:2", "k")
		assert.ErrorIs(t, err, once.ErrNotFound)

		s.function(declines).fails(t, "declined")
		_, err = reader.Get(t.Context(), "user:1", "declined")
		assert.ErrorIs(t, err, once.ErrFinal)
		assert.ErrorIs(t, err, errDeclined)
		reader.ran(t, 0, 0)
	})
}

func TestAwaitIsRefusedWhereNothingCouldResumeIt(t *testing.T) {
	anywhere(t, func(t *testing.T, s *shop) {
		s.site(func(ctx context.Context) error {
			err := awaits("paid", day)(ctx)
			assert.ErrorIs(t, err, idempotency.ErrInvalidConfig)
			assert.ErrorContains(t, err, "function")
			return err
		}).post("k", "")
		assert.ErrorIs(t, awaits("paid", day)(t.Context()), idempotency.ErrInvalidConfig)
		for key, flow := range map[string]work{
			"in a step": (&effect{name: "charge", work: awaits("paid", day)}).do, "no unit": awaits("paid", 3600), "no name": awaits("", day),
		} {
			assert.ErrorIs(t, s.function(flow).failure(t, key), idempotency.ErrInvalidConfig, key)
		}
	})
}
