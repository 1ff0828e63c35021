package once_test

// When work that was cut off runs again, and for how long the store remembers it.

import (
	"context"
	"fmt"
	"net/http"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/teststore"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/store"
)

func exits(context.Context) error { runtime.Goexit(); return nil }

var failures = map[string]func(context.Context) error{"error": timesOut, "panic": panics, "Goexit": exits}

func TestFailedFunctionIsNotRepeatedByDefault(t *testing.T) {
	for name, failure := range failures {
		bubble(t, name, func(t *testing.T) {
			var log logBuffer
			memory := idempotency.NewMemoryStore()
			p, ann := newPayer(t, once.Config{Store: memory, Logger: log.logger()}, failure), onCall(t, memory)
			p.run(t)
			survive(func() { _, _ = p.pay(t, "k") })
			for runs := 1; runs <= 2; runs++ { // a verdict allows one more run, and no more
				time.Sleep(time.Hour)
				p.ran(t, runs, runs-1)
				p.fails(t, "k", idempotency.ErrOutcomeUnknown)
				assert.Regexp(t, ann.doubt().ID+".*admin", log.String(), "the log says what to do")
				ann.clears("")
			}
		})
	}
}

func TestFunctionWhoseProcessDiedIsNotRepeatedByDefault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := idempotency.NewMemoryStore()
		newPayer(t, once.Config{Store: dyingStore{memory}}, timesOut).fails(t, "k", errTimeout)
		p := newPayer(t, once.Config{Store: memory}, nil)
		p.run(t)
		time.Sleep(time.Hour)
		p.fails(t, "k", idempotency.ErrOutcomeUnknown)
		p.ran(t, 0, 0)
		assert.Equal(t, "pay", onCall(t, memory).doubt().Function)
	})
}

func TestOnlyARunThatBeganAStepIsResumedByDefault(t *testing.T) {
	for name, c := range map[string]struct {
		policy  idempotency.AbandonedPolicy
		first   func(*testing.T) func(context.Context) error
		resumed bool
	}{
		"no step":           {first: func(*testing.T) func(context.Context) error { return script() }},
		"a step":            {first: func(*testing.T) func(context.Context) error { return (&effect{name: "charge"}).do }, resumed: true},
		"a call":            {first: func(t *testing.T) func(context.Context) error { return calls(newPayer(t, once.Config{}, nil), 1) }, resumed: true},
		"a step, rejecting": {policy: idempotency.AbandonedReject, first: func(*testing.T) func(context.Context) error { return (&effect{name: "charge"}).do }},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPayer(t, once.Config{OnAbandoned: c.policy}, inOrder(c.first(t), script(timesOut)))
			p.fails(t, "k", errTimeout)
			assert.Equal(t, c.resumed, p.failure(t, "k") == nil, "a function")

			s := newSite(t, idempotency.Config{OnAbandoned: c.policy}, inOrder(c.first(t), script(panics)))
			survive(func() { s.post("k", "") })
			if r := s.post("k", ""); c.resumed {
				assert.Equal(t, http.StatusOK, r.status)
			} else {
				r.isOutcomeUnknown(t)
				assert.EqualValues(t, 1, s.runs.Load())
			}
		})
	}
}

func TestCalledFunctionIsNotRepeatedForItsCaller(t *testing.T) {
	p := newPayer(t, once.Config{}, script(timesOut))
	s := newSite(t, idempotency.Config{OnAbandoned: rerun}, calls(p, 100))
	for range 3 {
		assert.NotEqual(t, http.StatusOK, s.post("k", "").status)
	}
	p.ran(t, 1, 0)
}

func TestRunIsRepeatedOnlyIfBothVersionsDeclareIt(t *testing.T) {
	for _, versions := range [][2]idempotency.AbandonedPolicy{{"", rerun}, {rerun, ""}, {idempotency.AbandonedReject, rerun}, {rerun, rerun}} {
		bubble(t, fmt.Sprint(versions), func(t *testing.T) {
			memory := idempotency.NewMemoryStore()
			newPayer(t, once.Config{Store: memory, OnAbandoned: versions[0]}, timesOut).fails(t, "k", errTimeout)
			deployed := newPayer(t, once.Config{Store: memory, OnAbandoned: versions[1]}, nil)
			deployed.run(t)
			time.Sleep(time.Hour)
			assert.Equal(t, versions[0] == versions[1], deployed.failure(t, "k") == nil)
			assert.Equal(t, versions[0] == versions[1], deployed.runs.Load() == 1)
		})
	}
}

func TestOptionsOnDefineMeanWhatAStepsDo(t *testing.T) {
	lookup := func(receipt string, settleTime time.Duration) once.StepOption {
		return once.Lookup(func(context.Context, string) (string, bool, error) { return receipt, receipt != "", nil }, settleTime)
	}
	for name, c := range map[string]struct {
		option  once.StepOption
		runs    int
		settled bool
	}{
		"Repeatable":                     {once.Repeatable(), 2, true},
		"within KeyLifetime":             {once.KeyLifetime(day), 2, true},
		"after KeyLifetime":              {once.KeyLifetime(time.Minute), 1, false},
		"a Lookup that finds":            {lookup("found", day), 1, true},
		"a Lookup that finds nothing":    {lookup("", time.Minute), 2, true},
		"a Lookup within its settleTime": {lookup("", day), 1, false},
	} {
		for _, by := range []string{"a retry", "Run"} {
			bubble(t, name+", by "+by, func(t *testing.T) {
				memory := idempotency.NewMemoryStore()
				p := newPayer(t, once.Config{Store: memory}, script(timesOut), c.option)
				p.fails(t, "k", errTimeout)
				if time.Sleep(time.Hour); by == "Run" {
					p.run(t)
					time.Sleep(time.Hour)
					assert.Equal(t, c.settled, len(onCall(t, memory).doubts()) == 0)
				}
				receipt, err := p.pay(t, "k")
				assert.Equal(t, c.settled, err == nil, "%v", err)
				assert.Equal(t, name == "a Lookup that finds", receipt == "found")
				p.ran(t, c.runs, c.runs-1)
			})
		}
	}
}

func TestKeyLifetimeOfAFunctionCountsFromItsFirstRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPayer(t, once.Config{}, timesOut, once.KeyLifetime(time.Hour))
		for range 5 {
			p.fails(t, "k", idempotency.ErrOutcomeUnknown)
			time.Sleep(20 * time.Minute)
		}
		p.ran(t, 3, 2)
	})
}

func TestFunctionIsRepeatedOnlyUnderWhatItsRunDeclared(t *testing.T) {
	cfg := once.Config{Store: idempotency.NewMemoryStore()}
	newPayer(t, cfg, timesOut).fails(t, "k", errTimeout)
	deployed := newPayer(t, cfg, nil, once.KeyLifetime(day))
	for range 2 {
		deployed.fails(t, "k", idempotency.ErrOutcomeUnknown)
	}
	deployed.ran(t, 0, 0)
}

func TestStepIsRepeatedOnlyUnderWhatItsAttemptDeclared(t *testing.T) {
	type options = []once.StepOption
	key, lookup := once.KeyLifetime, func(d time.Duration) once.StepOption { return once.Lookup(findsNothing, d) }
	for name, c := range map[string]struct {
		before, after options
		repeated      bool
	}{
		"a key is added":              {after: options{key(day)}},
		"a Lookup is added":           {after: options{lookup(time.Minute)}},
		"Repeatable is added":         {after: options{once.Repeatable()}},
		"the key is dropped":          {before: options{key(day)}},
		"Repeatable is dropped":       {before: options{once.Repeatable()}},
		"a Lookup gives way to a key": {before: options{lookup(time.Minute)}, after: options{key(day)}},
		"the key lives longer":        {before: options{key(time.Minute)}, after: options{key(day)}},
		"the key lives less long":     {before: options{key(day)}, after: options{key(time.Minute)}},
		"the settleTime is cut":       {before: options{lookup(day)}, after: options{lookup(time.Minute)}},
		"the key stays":               {before: options{key(day)}, after: options{key(day), lookup(day)}, repeated: true},
	} {
		bubble(t, name, func(t *testing.T) {
			cfg := once.Config{Store: idempotency.NewMemoryStore()}
			newPayer(t, cfg, (&effect{name: "charge", work: timesOut, opts: c.before}).do).fails(t, "k", errTimeout)
			time.Sleep(time.Hour)
			step := effect{name: "charge", opts: c.after}
			deployed := newPayer(t, cfg, step.do)
			deployed.run(t)
			synctest.Wait() // or the first retry may meet Run's attempt
			for range 3 {   // a refused attempt must not record the new options either
				assert.Equal(t, c.repeated, deployed.failure(t, "k") == nil)
				time.Sleep(5 * time.Minute)
			}
			assert.Equal(t, c.repeated, step.attempts() == 1)
		})
	}
}

func TestDoubtIsKeptUntilItIsSettled(t *testing.T) {
	for name, work := range map[string]func(context.Context) error{"no step": panics, "a step": (&effect{name: "charge", work: panics}).do} {
		bubble(t, name, func(t *testing.T) {
			memory := idempotency.NewMemoryStore()
			p := newPayer(t, once.Config{Store: memory, OnAbandoned: idempotency.AbandonedReject}, work)
			s := newSite(t, idempotency.Config{Store: memory, OnAbandoned: idempotency.AbandonedReject}, work)
			survive(func() { _, _ = p.pay(t, "k") })
			survive(func() { s.post("k", "") })
			time.Sleep(10 * 365 * day)
			require.Len(t, onCall(t, memory).doubts(), 2)
			p.fails(t, "k", idempotency.ErrOutcomeUnknown)
			s.post("k", "").isOutcomeUnknown(t)
		})
	}
	bubble(t, "a verdict on one step of two", func(t *testing.T) {
		memory := idempotency.NewMemoryStore()
		both := inOrder(ignoring((&effect{name: "charge", work: timesOut}).do), (&effect{name: "ship", work: timesOut}).do)
		newPayer(t, once.Config{Store: memory}, both).fails(t, "k", errTimeout)
		onCall(t, memory).clears("ship")
		time.Sleep(10 * 365 * day)
		assert.Len(t, onCall(t, memory).doubts(), 1)
	})
}

func TestDoubtDurationEndsADoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPayer(t, once.Config{DoubtDuration: 30 * day}, script(timesOut))
		p.fails(t, "k", errTimeout)
		time.Sleep(30*day - time.Second)
		p.fails(t, "k", idempotency.ErrOutcomeUnknown)
		time.Sleep(time.Second)
		p.mustPay(t, "k")
		p.ran(t, 2, 0)
	})
}

func TestAnswerOutlastsAQueuesRedeliveries(t *testing.T) {
	for name, work := range map[string]func(context.Context) error{"result": nil, "final error": declines, "steps": (&effect{name: "charge"}).do} {
		bubble(t, name, func(t *testing.T) {
			p := newPayer(t, once.Config{}, work)
			first, _ := p.pay(t, "k")
			time.Sleep(14*day - time.Second)
			again, _ := p.pay(t, "k")
			assert.Equal(t, first, again)
			p.ran(t, 1, 0)

			time.Sleep(365 * day)
			_, _ = p.pay(t, "k")
			p.ran(t, 2, 0)
		})
	}
}

func TestForgetRefusesWhateverHadSteps(t *testing.T) {
	teststore.On(t, teststore.All, func(t *testing.T, b teststore.Backend) {
		st, charge := b.Store(t), (&effect{name: "charge"}).do
		for key, c := range map[string]struct {
			work   func(context.Context) error
			advice string
		}{
			"completed in its first run": {charge, "new key"},
			"declined":                   {inOrder(charge, status(http.StatusPaymentRequired).answer), "new key"},
			"unfinished":                 {inOrder(charge, timesOut), "verdict"},
		} {
			s := newSite(t, idempotency.Config{Store: st}, c.work)
			s.post(key, "")
			err := s.mw.Forget(t.Context(), s.mw.ID("global:", key))
			assert.ErrorIs(t, err, store.ErrHasSteps, key)
			assert.ErrorContains(t, err, c.advice, key)
			assert.Equal(t, http.StatusUnprocessableEntity, s.post(key, "another").status, key)
		}
		onCall(t, st).clears("")
	})
}
