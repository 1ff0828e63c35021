package once_test

// Deploys that change an operation's steps while it is unfinished. Two Guards on one store play the two versions.

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/admin"
	"github.com/idempotency/idempotency/once"
)

func TestRenamedStepIsNotRunAgain(t *testing.T) {
	for name, c := range map[string]struct {
		work func(context.Context) error
		opts []once.StepOption
	}{
		"done":                 {},
		"done, and repeatable": {opts: []once.StepOption{once.Repeatable()}},
		"in doubt":             {work: timesOut},
		"in doubt, with a key": {work: timesOut, opts: []once.StepOption{once.KeyLifetime(day)}},
	} {
		bubble(t, name, func(t *testing.T) {
			cfg, reserve := once.Config{Store: idempotency.NewMemoryStore()}, effect{name: "reserve"}
			newPayer(t, cfg, inOrder(reserve.do, (&effect{name: "charge", work: c.work, opts: c.opts}).do, timesOut)).fails(t, "k", errTimeout)

			renamed, ship := effect{name: "take payment", opts: c.opts}, effect{name: "ship"}
			deployed := newPayer(t, cfg, inOrder(reserve.do, renamed.do, ship.do))
			deployed.fails(t, "k", idempotency.ErrOutcomeUnknown)
			deployed.run(t)
			time.Sleep(20 * time.Minute)
			deployed.fails(t, "k", idempotency.ErrOutcomeUnknown)
			assert.Equal(t, []int{1, 0, 0}, []int{reserve.attempts(), renamed.attempts(), ship.attempts()})
			assert.Contains(t, onCall(t, cfg.Store).doubt().Summary, "charge", "the list gives the cause")
		})
	}
}

func TestRenamedStepOfAHandlerIsNotRunAgain(t *testing.T) {
	for name, answer := range map[string]func(func(context.Context) error) func(context.Context) error{
		"it fails": func(step func(context.Context) error) func(context.Context) error { return step },
		"it declines": func(step func(context.Context) error) func(context.Context) error {
			return inOrder(ignoring(step), status(http.StatusPaymentRequired).answer)
		},
	} {
		bubble(t, name, func(t *testing.T) {
			cfg, renamed := idempotency.Config{Store: idempotency.NewMemoryStore()}, effect{name: "take payment"}
			newSite(t, cfg, inOrder((&effect{name: "charge"}).do, timesOut)).post("k", "")
			deployed := newSite(t, cfg, answer(renamed.do))
			for range 3 {
				assert.NotContains(t, []int{http.StatusOK, http.StatusPaymentRequired}, deployed.post("k", "").status)
			}
			assert.Zero(t, renamed.attempts())
			assert.Contains(t, onCall(t, cfg.Store).doubt().Summary, "charge")
		})
	}
}

func TestRenamedCalleeIsNotRunAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, charges := once.Config{Store: idempotency.NewMemoryStore()}, 0
		version := func(callee string, after func(context.Context) error) *payer {
			charge := once.Define(newGuard(t, cfg), callee, func(context.Context, int) (int, error) { charges++; return 0, nil })
			return newPayer(t, cfg, inOrder(func(ctx context.Context) error { _, err := charge.Do(ctx, "", "k", 100); return err }, after))
		}
		version("charge", timesOut).fails(t, "k", errTimeout)
		version("take payment", script()).fails(t, "k", idempotency.ErrOutcomeUnknown)
		assert.Equal(t, 1, charges)
	})
}

func TestWaysOutOfARename(t *testing.T) {
	held := func(t *testing.T) (cfg once.Config, charge, renamed *effect, deployed *payer) {
		cfg, charge, renamed = once.Config{Store: idempotency.NewMemoryStore()}, &effect{name: "charge"}, &effect{name: "check fraud"}
		newPayer(t, cfg, inOrder(charge.do, timesOut)).fails(t, "k", errTimeout)
		deployed = newPayer(t, cfg, renamed.do)
		deployed.fails(t, "k", idempotency.ErrOutcomeUnknown)
		return cfg, charge, renamed, deployed
	}
	bubble(t, "a verdict", func(t *testing.T) {
		cfg, _, renamed, deployed := held(t)
		onCall(t, cfg.Store).clears("")
		deployed.run(t)
		time.Sleep(10 * time.Minute)
		assert.Equal(t, 1, renamed.attempts())
		deployed.mustPay(t, "k")
	})
	bubble(t, "rolling the deploy back", func(t *testing.T) {
		cfg, charge, renamed, _ := held(t)
		newPayer(t, cfg, charge.do).mustPay(t, "k")
		assert.Equal(t, []int{1, 0}, []int{charge.attempts(), renamed.attempts()})
		assert.Empty(t, onCall(t, cfg.Store).doubts())
	})
}

// sideBySide returns work that does its parts at once.
func sideBySide(parts ...func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		var g errgroup.Group
		for _, part := range parts {
			g.Go(func() error { return part(ctx) })
		}
		return g.Wait()
	}
}

// eachOf returns work that does its parts in order, and goes on after an error.
func eachOf(parts ...func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) (err error) {
		for _, part := range parts {
			err = errors.Join(err, part(ctx))
		}
		return err
	}
}

func TestStepsThatComeInAnotherOrderAreNoRename(t *testing.T) {
	type work = func(context.Context) error
	repeated := func(name string) work {
		return (&effect{name: name, work: script(timesOut), opts: []once.StepOption{once.KeyLifetime(day)}}).do
	}
	for name, flow := range map[string]func(a, b work) work{
		"a step that the first run did not come to": func(a, b work) work { return inOrder(a, script(timesOut), b) },
		"side by side, the new one first": func(a, b work) work {
			return sideBySide(inOrder(takes(100*time.Millisecond), a), inOrder(script(timesOut), b))
		},
		"side by side, one branch slow": func(a, b work) work {
			return sideBySide(inOrder(takes(20*time.Second), a), inOrder(script(timesOut), b))
		},
		"side by side, after a repeat": func(a, b work) work {
			return sideBySide(inOrder(repeated("charge"), b), inOrder(takes(time.Second), a))
		},
		"a loop that goes on after a timeout": func(a, b work) work { return eachOf(inOrder(repeated("charge"), b), a) },
		"a loop that goes on after DoNotStore": func(a, b work) work {
			return eachOf(inOrder((&effect{name: "charge", work: script(doesNothing)}).do, b), a)
		},
		"a loop that goes on after an error outside its steps": func(a, b work) work { return eachOf(inOrder(script(timesOut), b), a) },
	} {
		bubble(t, name, func(t *testing.T) {
			memory, a, b := idempotency.NewMemoryStore(), effect{name: "a"}, effect{name: "b"}
			p := newPayer(t, once.Config{Store: memory}, flow(a.do, b.do))
			p.fails(t, "k", errTimeout)
			p.run(t)
			time.Sleep(20 * time.Minute)
			assert.Empty(t, onCall(t, memory).doubts())
			p.mustPay(t, "k")
			assert.Equal(t, []int{1, 1}, []int{a.attempts(), b.attempts()})
		})
	}
}

func TestRenameAmongStepsSideBySide(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, reserve, renamed := once.Config{Store: idempotency.NewMemoryStore()}, effect{name: "reserve"}, effect{name: "take payment"}
		newPayer(t, cfg, inOrder(sideBySide(reserve.do, (&effect{name: "charge"}).do), timesOut)).fails(t, "k", errTimeout)
		deployed := newPayer(t, cfg, sideBySide(reserve.do, renamed.do))
		deployed.run(t)
		time.Sleep(20 * time.Minute)
		assert.Zero(t, renamed.attempts())
		assert.Len(t, onCall(t, cfg.Store).doubts(), 1)
	})
}

// A loop over a map cannot be told from a rename: its new step comes before those that are done.
func TestStepsInAMapsOrderFinishAtLeastAfterAVerdict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, a, b, c := once.Config{Store: idempotency.NewMemoryStore()}, effect{name: "a"}, effect{name: "b"}, effect{name: "c"}
		newPayer(t, cfg, inOrder(a.do, b.do, timesOut)).fails(t, "k", errTimeout)
		p := newPayer(t, cfg, inOrder(b.do, c.do, a.do))
		if p.failure(t, "k") != nil {
			onCall(t, cfg.Store).clears("")
		}
		p.mustPay(t, "k")
		assert.Equal(t, []int{1, 1, 1}, []int{a.attempts(), b.attempts(), c.attempts()})
		assert.Empty(t, onCall(t, cfg.Store).doubts())
	})
}

// During a rolling deploy the two versions take turns, so an operation can have a step under both of its names.
func TestRenamedStepIsNotRunAgainAfterItsNewNameTookNoEffect(t *testing.T) {
	for name, opts := range map[string][]once.StepOption{"without Formerly": nil, "with Formerly": {once.Formerly("charge")}} {
		bubble(t, name, func(t *testing.T) {
			cfg, charge := once.Config{Store: idempotency.NewMemoryStore()}, effect{name: "charge"}
			renamed := effect{name: "take payment", work: script(doesNothing), opts: opts}
			deployed := newPayer(t, cfg, renamed.do)
			deployed.fails(t, "k")
			newPayer(t, cfg, inOrder(charge.do, timesOut)).fails(t, "k", errTimeout)
			_, err := deployed.pay(t, "k")
			assert.Equal(t, opts != nil, err == nil, "%v", err)
			assert.Equal(t, []int{1, 1}, []int{charge.attempts(), renamed.attempts()})
		})
	}
}

func TestRenamedStepIsHeldOnceAMistakenClearIsPutRight(t *testing.T) {
	for name, firstAttempt := range map[string]work{"in doubt": timesOut, "without an effect": doesNothing} {
		inMemory(t, name, func(t *testing.T, s *shop) {
			s.will("charge", timesOut)
			s.function(s.step("charge")).isNoAnswer(t)
			id := s.onCall().doubt().ID
			s.onCall().clears("charge")
			s.will("pay", firstAttempt)
			deployed := s.function(s.step("pay", once.KeyLifetime(day)))
			deployed.isNoAnswer(t)

			time.Sleep(time.Second)
			op, err := s.onCall().Inspect(t.Context(), id)
			require.NoError(t, err)
			verdict := admin.Verdict{By: "ann", Reason: "it was charged after all", Step: "charge", Body: []byte(`"done"`), Version: op.Version}
			require.NoError(t, s.onCall().Confirm(t.Context(), id, verdict))
			deployed.isNoAnswer(t)
			s.did("charge pay")
			assert.Equal(t, id, s.onCall().doubt().ID)
		})
	}
}

func TestRenamedAwaitDoesNotTimeOutAPaidOrder(t *testing.T) {
	for name, afterIt := range map[string]bool{"the signal is there": false, "the signal was taken": true} {
		inMemory(t, name, func(t *testing.T, s *shop) {
			old := s.function(inOrder(s.takePayment(), awaits("paid", time.Hour), timesOut))
			old.fails(t, "k", once.ErrWaiting)
			require.NoError(t, old.signal(t, "paid", 100))
			if afterIt {
				old.isNoAnswer(t)
			}
			deployed := s.function(inOrder(s.takePayment(), awaits("settled", time.Hour)))
			for range 3 {
				deployed.isNoAnswer(t)
				time.Sleep(time.Hour)
			}
			s.did("reserve charge")
			assert.Contains(t, s.onCall().doubt().Summary, "paid")
			s.function(s.order(time.Hour)).mustPay(t, "k")
		})
	}
}
