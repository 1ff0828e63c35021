package once_test

import (
	"context"
	"log/slog"
	"strconv"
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

func TestFailThatCameTooEarlyStillKeepsRepeatableWorkFromRunning(t *testing.T) {
	for _, step := range []string{"", "charge"} {
		bubble(t, step, func(t *testing.T) {
			memory, runs := idempotency.NewMemoryStore(), new(atomic.Int32)
			stallsOnce := script(func(context.Context) error { time.Sleep(time.Hour); return errTimeout })
			w := func(ctx context.Context) error { runs.Add(1); return stallsOnce(ctx) }
			if step != "" {
				w = (&effect{name: step, work: w, opts: []once.StepOption{once.Repeatable()}}).do
			}
			frozen := newPayer(t, once.Config{Store: unrenewedStore{memory}}, w, once.Repeatable())
			go func() { _, _ = frozen.pay(t, "k") }()
			time.Sleep(time.Minute)
			operator := onCall(t, memory)
			operator.fails(operator.doubt().ID, step)
			time.Sleep(time.Hour)

			p := newPayer(t, once.Config{Store: memory}, w, once.Repeatable())
			p.fails(t, "k", idempotency.ErrOutcomeUnknown)
			require.EqualValues(t, 1, runs.Load())
			operator.clears(step)
			p.mustPay(t, "k")
		})
	}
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

// A mortalStore takes no call once its process has died.
type mortalStore struct {
	store.Store
	store.Notebook
	dead  atomic.Bool
	notes atomic.Int32
}

func (s *mortalStore) Unwrap() store.Store { return s.Store }

func (s *mortalStore) Annotate(ctx context.Context, c store.Claim, n store.Note) error {
	if s.notes.Add(1); s.dead.Load() {
		return store.ErrResponseTooLarge
	}
	return s.Notebook.Annotate(ctx, c, n)
}

func TestCrashInTheFirstAtomicStepResumes(t *testing.T) {
	teststore.On(t, []string{"sqlite"}, func(t *testing.T, b teststore.Backend) {
		s := b.Store(t)
		notebook, _ := store.As[store.Notebook](s)
		dying := &mortalStore{Store: s, Notebook: notebook}
		step := func(name string, w work) work {
			return (&effect{name: name, work: w, opts: []once.StepOption{once.Atomic()}}).do
		}
		dies := func(context.Context) error { dying.dead.Store(true); return errTimeout }
		newPayer(t, once.Config{Store: dying}, step("a", dies)).isNoAnswer(t)
		newPayer(t, once.Config{Store: s}, inOrder(step("a", nil), step("b", nil))).mustPay(t, "k")

		for notes, opts := range map[int][]once.StepOption{4: nil, 3: {once.Repeatable()}} {
			counted := &mortalStore{Store: s, Notebook: notebook}
			newPayer(t, once.Config{Store: counted}, inOrder(step("a", nil), step("b", nil), step("c", nil)), opts...).mustPay(t, strconv.Itoa(notes))
			assert.EqualValues(t, notes, counted.notes.Load())
		}
	})
}

func TestFunctionThatCallsAWaitingOneIsNoDoubt(t *testing.T) {
	inMemory(t, "under Run", func(t *testing.T, s *shop) {
		var logs logBuffer
		cfg := s.config()
		cfg.Logger = logs.logger()
		order := newPayer(t, cfg, s.order(day))
		checkout := once.Define(order.guard, "checkout", func(ctx context.Context, _ int) (int, error) { return 0, calls(order, 100)(ctx) })
		_, err := checkout.Do(t.Context(), "", "k", 0)
		require.ErrorIs(t, err, once.ErrWaiting)
		order.run(t)
		time.Sleep(time.Hour)
		assert.Empty(t, s.onCall().doubts())
		assert.NotContains(t, logs.String(), "ERROR")

		require.NoError(t, order.signal(t, "paid", 100))
		time.Sleep(5 * time.Minute)
		_, err = checkout.Get(t.Context(), "", "k")
		assert.NoError(t, err)
	})
}

// A stallingStore lets something happen after it has found no entry.
type stallingStore struct {
	*idempotency.MemoryStore
	stall work
}

func (s stallingStore) Inspect(ctx context.Context, id string) (store.Entry, error) {
	entry, err := s.MemoryStore.Inspect(ctx, id)
	if err != nil {
		_ = s.stall(ctx)
	}
	return entry, err
}

func TestSignalThatComesWhileTheRunStallsCounts(t *testing.T) {
	inMemory(t, "past the timeout", func(t *testing.T, s *shop) {
		p := s.function(s.order(time.Hour))
		p.fails(t, "k", once.ErrWaiting)
		stall := script(func(context.Context) error {
			defer time.Sleep(2 * time.Hour)
			return p.signal(t, "paid", 100)
		})
		newPayer(t, once.Config{Store: stallingStore{s.store.(*idempotency.MemoryStore), stall}}, s.order(time.Hour)).fails(t, "k", once.ErrWaiting)
		p.mustPay(t, "k")
		s.did("reserve charge ship")
	})
}

// A drowsyStore answers its first claim ten minutes after it has stored it, as to a process that was frozen.
type drowsyStore struct {
	*idempotency.MemoryStore
	awake atomic.Bool
}

func (s *drowsyStore) Acquire(ctx context.Context, c idempotency.Claim) (idempotency.Record, error) {
	found, err := s.MemoryStore.Acquire(ctx, c)
	if !s.awake.Swap(true) {
		time.Sleep(10 * time.Minute)
	}
	return found, err
}

func TestFunctionWithALookupDoesNotBeginOnALeaseThatHasLapsed(t *testing.T) {
	inMemory(t, "", func(t *testing.T, s *shop) {
		memory := idempotency.NewMemoryStore()
		charge := func(ctx context.Context) error { return s.attempt(ctx, "charge", "") }
		slowLookup := once.Lookup(func(context.Context, string) (string, bool, error) {
			found := s.done() != ""
			time.Sleep(2 * time.Second)
			return "found", found, nil
		}, time.Minute)
		frozen := newPayer(t, once.Config{Store: &drowsyStore{MemoryStore: memory}}, inOrder(charge, timesOut), slowLookup)
		go func() { _, _ = frozen.pay(t, "k") }()
		time.Sleep(10*time.Minute - time.Second)

		newPayer(t, once.Config{Store: memory}, charge, slowLookup).mustPay(t, "k")
		time.Sleep(time.Minute)
		s.did("charge")
	})
}
