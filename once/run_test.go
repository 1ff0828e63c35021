package once_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/teststore"
	"github.com/idempotency/idempotency/once"
)

func TestRunFinishesEachOperationOnce(t *testing.T) {
	teststore.On(t, teststore.All, func(t *testing.T, b teststore.Backend) {
		const operations = 20
		charge, ship := effect{name: "charge"}, effect{name: "ship"}
		crashing := newPayer(t, once.Config{Store: b.Store(t)}, inOrder(charge.do, timesOut))
		for i := range operations {
			_, err := crashing.Do(t.Context(), "user:1", fmt.Sprint(i), i)
			require.ErrorIs(t, err, errTimeout)
		}
		for range 3 {
			newPayer(t, once.Config{Store: b.Store(t), LockTTL: 2 * time.Second}, inOrder(charge.do, ship.do)).run(t)
		}
		eventually(t, func() bool { return ship.attempts() >= operations })
		reader := newPayer(t, once.Config{Store: b.Store(t), OnInFlight: idempotency.InFlightWait, WaitTimeout: patience}, panics)
		for i := range operations {
			receipt, err := reader.Do(t.Context(), "user:1", fmt.Sprint(i), i)
			require.NoError(t, err)
			assert.True(t, strings.HasSuffix(receipt, fmt.Sprint(" for ", i)), "it ran with its own input")
		}
		assert.Equal(t, [2]int{operations, operations}, [2]int{charge.attempts(), ship.attempts()})
	})
}

func TestRunNoticesAnEndedLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cutOff, g := &cutOffStore{MemoryStore: idempotency.NewMemoryStore()}, newGate(t)
		cutOff.cut.Store(true)
		newPayer(t, once.Config{OnAbandoned: rerun, Store: cutOff}, g.pass).start(t)
		p := newPayer(t, once.Config{OnAbandoned: rerun, Store: cutOff.MemoryStore}, nil)
		p.run(t)
		time.Sleep(29 * time.Second)
		p.ran(t, 0, 0)
		time.Sleep(31 * time.Second)
		p.ran(t, 1, 1)
		g.open()
		synctest.Wait()
	})
}

func TestRunBacksOffAndStops(t *testing.T) {
	for name, work := range map[string]func(context.Context) error{"error": timesOut, "panic": panics, "DoNotStore": doesNothing} {
		synctest.Test(t, func(t *testing.T) {
			var log logBuffer
			var starts []time.Time
			cfg := once.Config{OnAbandoned: rerun, Store: idempotency.NewMemoryStore(), MaxAttempts: 5, Logger: log.logger()}
			newPayer(t, cfg, timesOut).fails(t, "k", errTimeout)
			for range 2 {
				newPayer(t, cfg, func(ctx context.Context) error { starts = append(starts, time.Now()); return work(ctx) }).run(t)
				synctest.Wait()
			}
			time.Sleep(time.Hour) // a sixth would come after a quarter of that
			require.Len(t, starts, 5, name)
			for i, pause := range []time.Duration{30, 60, 120, 240} {
				assert.InDelta(t, (pause+10)*time.Second, starts[i+1].Sub(starts[i]), float64(10*time.Second), name)
			}
			assert.Equal(t, 2, strings.Count(log.String(), "attempts are used up"), "once in each process")
			assert.Equal(t, name == "panic", strings.Contains(log.String(), "panic: after the side effect"))
		})
	}
}

// A dyingStore records no ending, as if the process had died.
type dyingStore struct{ *idempotency.MemoryStore }

func (dyingStore) Abandon(context.Context, idempotency.Claim) error { return nil }

func TestInputThatKillsTheProcessCannotLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPayer(t, once.Config{OnAbandoned: rerun, Store: dyingStore{idempotency.NewMemoryStore()}, MaxAttempts: 3}, timesOut)
		p.fails(t, "k", errTimeout)
		p.run(t)
		time.Sleep(time.Hour)
		p.ran(t, 4, 3)
	})
}

// An unendingStore loses its first completion, as if the process had died before it.
type unendingStore struct {
	*idempotency.MemoryStore
	died atomic.Bool
}

func (s *unendingStore) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	if !s.died.Swap(true) {
		return idempotency.ErrLockLost
	}
	return s.MemoryStore.Complete(ctx, c, response)
}

func TestRunEndsWhatIsAllUndoneAlsoAfterItsLastAttempt(t *testing.T) {
	inMemory(t, "", func(t *testing.T, s *shop) {
		s.store = &unendingStore{MemoryStore: idempotency.NewMemoryStore()}
		p := newPayer(t, once.Config{Store: s.store, MaxAttempts: 1}, inOrder(s.takePayment(), script(timesOut, declines)))
		p.isNoAnswer(t)
		p.run(t)
		time.Sleep(time.Hour)
		assert.ErrorIs(t, p.get(t), once.ErrFinal)
		assert.Empty(t, s.onCall().doubts())
		s.did("reserve charge refund release")
		p.ran(t, 2, 1)
	})
}

func TestWaitForSettleTimeIsNoAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		step := effect{name: "ship", work: script(timesOut, timesOut), opts: []once.StepOption{once.Lookup(findsNothing, time.Hour)}}
		p := newPayer(t, once.Config{MaxAttempts: 2}, step.do)
		p.fails(t, "k", errTimeout)
		p.run(t)
		for attempts := range 3 {
			time.Sleep(58 * time.Minute)
			assert.Equal(t, attempts+1, step.attempts())
			time.Sleep(3 * time.Minute)
		}
		p.ran(t, 5, 4)
	})
}

func TestRunLeavesAlone(t *testing.T) {
	for name, c := range map[string]struct {
		cfg  once.Config
		work func(context.Context) error
	}{
		"another namespace's":          {once.Config{Namespace: "other"}, timesOut},
		"what AbandonedReject forbids": {once.Config{OnAbandoned: idempotency.AbandonedReject}, timesOut},
		"a step with no option":        {work: (&effect{name: "mail", work: timesOut}).do},
		"a step whose key has expired": {work: (&effect{name: "charge", work: timesOut, opts: []once.StepOption{once.KeyLifetime(time.Minute)}}).do},
		"a key that was freed":         {work: doesNothing},
		"a final error":                {work: declines},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c.cfg.Store, c.cfg.OnAbandoned = idempotency.NewMemoryStore(), cmp.Or(c.cfg.OnAbandoned, rerun)
				require.Error(t, newPayer(t, once.Config{Store: c.cfg.Store, OnAbandoned: rerun}, c.work).failure(t, "k"))
				time.Sleep(time.Minute)
				p := newPayer(t, c.cfg, nil)
				p.run(t)
				time.Sleep(time.Hour)
				p.ran(t, 0, 0)
			})
		})
	}
}

func TestRunFindsAFunctionThatIsDefinedLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := once.Config{OnAbandoned: rerun, Store: idempotency.NewMemoryStore()}
		newPayer(t, cfg, timesOut).fails(t, "k", errTimeout)
		later := &payer{guard: newGuard(t, cfg)}
		later.run(t)
		time.Sleep(time.Hour)
		once.Define(later.guard, "pay", func(context.Context, int) (string, error) { later.runs.Add(1); return "", nil })
		time.Sleep(time.Minute)
		later.ran(t, 1, 0)
	})
}

func TestRunNeverGuessesAnInput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logBuffer
		cfg := once.Config{OnAbandoned: rerun, Store: idempotency.NewMemoryStore(), Logger: log.logger(), MaxAttempts: 1}
		newPayer(t, cfg, timesOut).fails(t, "k", errTimeout)
		changed := &payer{guard: newGuard(t, cfg)}
		once.Define(changed.guard, "pay", func(context.Context, struct{ Amount int }) (string, error) { changed.runs.Add(1); return "", nil })
		changed.run(t)
		time.Sleep(time.Hour)
		changed.ran(t, 0, 0)
		assert.Contains(t, log.String(), "does not decode")
		assert.Contains(t, log.String(), "waits for an operator")
	})
}

func TestRunNamesAStoreThatCannotList(t *testing.T) {
	err := newGuard(t, once.Config{Store: plainStore{idempotency.NewMemoryStore()}}).Run(t.Context())
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "Notebook")
}
