package admin

import (
	"cmp"
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/engine"
	"github.com/idempotency/idempotency/internal/test/teststore"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/sqlstore"
)

func TestConfirmedStepIsNotRepeated(t *testing.T) {
	onServers(t, func(t *testing.T, s *shop) {
		c := &checkout{fail: true}
		id := s.leave("k", c.run)
		steps := s.inspect(id).Steps
		require.Len(t, steps, 2)
		assert.Equal(t, []any{"reserve", StepDone, "charge", StepInDoubt, c.key},
			[]any{steps[0].Name, steps[0].State, steps[1].Name, steps[1].State, steps[1].Key})
		assert.JSONEq(t, `{"id":"","cents":0}`, steps[1].Example)

		require.NoError(t, s.Confirm(t.Context(), id, byAlice.step("charge")))
		assert.ErrorIs(t, s.Confirm(t.Context(), id, byBob.step("charge")), ErrNotInDoubt)
		assert.ErrorIs(t, s.Clear(t.Context(), id, byAlice.step("charge")), ErrNotInDoubt)
		assert.Contains(t, s.pay("k", c.run).Body.String(), "its result was lost")

		require.NoError(t, s.Confirm(t.Context(), id, byAlice.step("charge").with(0, `{"id":"ch_1","cents":1.5}`)))
		assert.NotEqual(t, 201, s.pay("k", c.run).Code)
		assert.Equal(t, StepResultLost, s.inspect(id).Steps[1].State, "it is done, and only lacks its result")
		assert.ErrorIs(t, s.Clear(t.Context(), id, byAlice.step("charge").at(s.inspect(id).Version)), ErrNotInDoubt)
		_, page := s.serve().send(asBrowser, "?id="+id, "")
		assert.NotContains(t, page, "runs step")

		require.NoError(t, s.Confirm(t.Context(), id, byAlice.step("charge").with(0, `{"id":"ch_1","cents":150}`)))
		assert.ErrorIs(t, s.Clear(t.Context(), id, byAlice.step("charge").at(s.inspect(id).Version)), ErrNotInDoubt, "it was done before that verdict")
		assert.Equal(t, StepDone, s.inspect(id).Steps[1].State)
		assert.Len(t, s.list(), 1, "it is half done until it has resumed")
		assert.Equal(t, 201, s.pay("k", c.run).Code)
		assert.Equal(t, charge{"ch_1", 150}, c.got)
		assert.Equal(t, []int32{1, 1}, []int32{c.reserves.Load(), c.charges.Load()})
		assert.Empty(t, s.list())
	})
}

func TestClearedStepRunsAgain(t *testing.T) {
	inMemory(t, func(t *testing.T, s *shop) {
		c := &checkout{fail: true}
		id := s.leave("k", c.run)
		require.NoError(t, s.Clear(t.Context(), id, byAlice.step("charge")))
		assert.Equal(t, StepNotDone, s.inspect(id).Steps[1].State)
		assert.Len(t, s.list(), 1)
		assert.Equal(t, 201, s.pay("k", c.run).Code)
		assert.Equal(t, []int32{1, 2}, []int32{c.reserves.Load(), c.charges.Load()})
	})
}

func TestRenamedStepIsHeldUntilAClear(t *testing.T) {
	for _, step := range []string{"", "charge card"} {
		synctest.Test(t, func(t *testing.T) {
			s, charges := newShop(t, Config{}), 0
			version := func(name string, then error) work {
				return func(ctx context.Context) error {
					_, err := once.Step(ctx, name, func(context.Context, string) (int, error) { charges++; return 1, nil })
					return cmp.Or(err, then)
				}
			}
			id := s.leave("k", version("charge", errCut))
			require.NoError(t, s.Clear(t.Context(), id, byAlice), "an earlier Clear releases nothing")
			s.pay("k", version("charge card", nil))
			assert.Equal(t, 1, charges)
			assert.Regexp(t, `held.*"charge".*"charge card"`, s.list()[0].Summary)

			require.NoError(t, s.Fail(t.Context(), id, byBob))
			require.NoError(t, s.Clear(t.Context(), id, byBob.at(s.inspect(id).Version)))
			s.pay("k", version("charge card", nil))
			assert.Equal(t, 1, charges, "to take a Fail back releases nothing")

			require.NoError(t, s.Clear(t.Context(), id, byAlice.step(step).at(s.inspect(id).Version)))
			assert.Equal(t, 201, s.pay("k", version("charge card", nil)).Code)
			assert.Equal(t, 2, charges)
			assert.Empty(t, s.list())
		})
	}
}

func TestHoldEndsOnlyWithItsOwnVerdict(t *testing.T) {
	teststore.On(t, []string{"sqlite", "postgres"}, func(t *testing.T, b teststore.Backend) {
		s, commits := newShop(t, Config{Store: b.Store(t)}), 0
		do := func(ctx context.Context) error {
			_, _ = once.Step(ctx, "mail", func(context.Context, string) (int, error) { return 0, errCut })
			_, err := once.Step(ctx, "book", func(ctx context.Context, _ string) (int, error) {
				tx, err := sqlstore.Tx(ctx)
				require.NoError(t, err)
				require.NoError(t, tx.Commit())
				commits++
				return 0, errCut
			}, once.Repeatable())
			return err
		}
		id := s.leave("k", do)
		require.NoError(t, s.Confirm(t.Context(), id, byAlice.step("mail").with(0, "1")))
		s.pay("k", do)
		assert.Equal(t, 1, commits)

		require.NoError(t, s.Confirm(t.Context(), id, byAlice.step("book").with(0, "1")))
		assert.Equal(t, 201, s.pay("k", do).Code)
		assert.Equal(t, 1, commits)
	})
}

func TestClearedHalfDoneOperationIsConfirmedOnlyFromANewView(t *testing.T) {
	inMemory(t, func(t *testing.T, s *shop) {
		id := s.leave("k", func(ctx context.Context) error { _ = new(checkout).run(ctx); return errCut })
		v := byAlice.with(201, "by hand")
		v.Runs, v.Version = 1, s.inspect(id).Version
		require.NoError(t, s.Clear(t.Context(), id, byAlice))
		assert.ErrorIs(t, s.Confirm(t.Context(), id, v), ErrChanged)
		v.Version = ""
		assert.ErrorIs(t, s.Confirm(t.Context(), id, v), ErrChanged)
		v.Version = s.inspect(id).Version
		require.NoError(t, s.Confirm(t.Context(), id, v))
		assert.Equal(t, "by hand", s.pay("k", crash).Body.String())
	})
}

func TestCompletedOperationInDoubtKeepsItsResponse(t *testing.T) {
	onServers(t, func(t *testing.T, s *shop) {
		ignored := s.leave("ignored", func(ctx context.Context) error { _ = (&checkout{fail: true}).run(ctx); return nil })
		skipped := s.leave("skipped", func(ctx context.Context) error { _ = new(checkout).run(ctx); return errCut })
		require.NoError(t, s.Clear(t.Context(), skipped, byAlice))
		s.pay("skipped", succeed)
		require.Len(t, s.list(), 2)
		assert.True(t, s.inspect(skipped).Steps[1].Unreached)

		assert.ErrorIs(t, s.Clear(t.Context(), ignored, byAlice), ErrInvalidVerdict)
		require.NoError(t, s.Clear(t.Context(), ignored, byAlice.step("charge")))
		assert.ErrorIs(t, s.Confirm(t.Context(), skipped, byAlice.with(200, "other")), ErrInvalidVerdict)
		require.NoError(t, s.Confirm(t.Context(), skipped, byAlice))
		assert.Empty(t, s.list())
		for _, key := range []string{"ignored", "skipped"} {
			assert.Equal(t, "secret receipt", s.pay(key, crash).Body.String())
		}
	})
}

// refund defines a function that fails once, and counts its runs.
func (s *shop) refund() (_ *once.Func[string, charge], runs *int, id string) {
	runs = new(int)
	return once.Define(s.guard, "refund", func(context.Context, string) (charge, error) {
		if *runs++; *runs == 1 {
			return charge{}, errCut
		}
		return charge{ID: "re_new"}, nil
	}), runs, engine.FunctionID(s.cfg.Namespace, "refund", "tenant", "k")
}

func TestConfirmedResultCanBeCorrectedUntilItFits(t *testing.T) {
	inMemory(t, func(t *testing.T, s *shop) {
		refund, runs, id := s.refund()
		do := func() (charge, error) { return refund.Do(t.Context(), "tenant", "k", "secret input") }
		_, _ = do()
		assert.ErrorIs(t, s.Confirm(t.Context(), id, byAlice.with(0, `[]`)), ErrInvalidVerdict)
		require.NoError(t, s.Confirm(t.Context(), id, byAlice.with(201, `{"cents":0.5}`)))
		_, err := do()
		assert.ErrorIs(t, err, idempotency.ErrUnreplayable)
		require.Len(t, s.list(), 1)
		assert.ErrorIs(t, s.Clear(t.Context(), id, byAlice), ErrInvalidVerdict)

		require.NoError(t, s.Confirm(t.Context(), id, byAlice.with(0, `{"id":"re_1"}`)))
		got, err := do()
		require.NoError(t, err)
		assert.Equal(t, []any{charge{ID: "re_1"}, 1}, []any{got, *runs})
		assert.Empty(t, s.list())
	})
}

// Only an operator's result may be replaced, and a verdict on a completed function gave none.
func TestRealResultStaysWhenItsTypeChanges(t *testing.T) {
	s := newShop(t, Config{})
	_, err := once.Define(s.guard, "f", func(ctx context.Context, _ int) (string, error) {
		_ = (&checkout{fail: true}).run(ctx)
		return "real", nil
	}).Do(t.Context(), "", "k", 0)
	require.NoError(t, err)
	require.NoError(t, s.Confirm(t.Context(), s.list()[0].ID, byAlice.step("charge")))

	_, err = once.Define(newShop(t, s.cfg).guard, "f", func(context.Context, int) (int, error) { return 0, nil }).Do(t.Context(), "", "k", 0)
	assert.ErrorIs(t, err, idempotency.ErrUnreplayable)
	assert.Empty(t, s.list())
}

func TestClearHasRunResumeAFunction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, Config{})
		refund, _, id := s.refund()
		_, _ = refund.Do(t.Context(), "tenant", "k", "")
		go func() { _ = s.guard.Run(t.Context()) }()
		time.Sleep(time.Minute)
		require.NoError(t, s.Clear(t.Context(), id, byAlice))
		time.Sleep(time.Minute)
		op := s.inspect(id)
		assert.Equal(t, []any{StateCompleted, 2}, []any{op.State, op.Runs})
	})
}

func TestCallIsSettledInItsOwnOperation(t *testing.T) {
	inMemory(t, func(t *testing.T, s *shop) {
		refund, runs, called := s.refund()
		call := func(ctx context.Context) error { _, err := refund.Do(ctx, "tenant", "k", ""); return err }
		caller := s.leave("k", call)
		assert.Equal(t, called, s.inspect(caller).Steps[0].Operation)
		for _, v := range []Verdict{byAlice, byAlice.step("refund"), byAlice.step(called)} {
			assert.ErrorContains(t, s.Confirm(t.Context(), caller, v), called)
			assert.ErrorContains(t, s.Clear(t.Context(), caller, v), called)
		}

		require.NoError(t, s.Clear(t.Context(), called, byAlice))
		assert.ErrorContains(t, s.Confirm(t.Context(), caller, byAlice), called, "the function has yet to run")
		require.NoError(t, call(t.Context()))
		assert.Equal(t, StepDone, s.inspect(caller).Steps[0].State)
		assert.Contains(t, s.Preview(t.Context(), KindFail, byAlice, caller)[0].Effect, `There is no undo for "refund"`)
		assert.Empty(t, s.list(), "a request whose only steps are completed functions is no doubt")
		assert.Equal(t, 201, s.pay("k", call).Code)
		assert.Equal(t, 2, *runs)
		assert.Empty(t, s.list())
	})
}

func TestCallWhoseRecordIsGoneIsSettledInItsCaller(t *testing.T) {
	s := newShop(t, Config{})
	refund, runs, called := s.refund()
	call := func(ctx context.Context) error { _, err := refund.Do(ctx, "tenant", "k", ""); return err }
	caller := s.leave("k", call)
	require.NoError(t, s.mw.Forget(t.Context(), called))

	require.NoError(t, s.Confirm(t.Context(), caller, byAlice.step("refund")))
	assert.Equal(t, 500, s.pay("k", call).Code)
	assert.Equal(t, 1, *runs, "what was confirmed does not run again")
}

// The caller outlasts the function's own record.
func TestCompletedCallStaysDoneAfterAVerdictOnItsCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, Config{})
		refund, runs, called := s.refund()
		call := func(ctx context.Context) error { _, err := refund.Do(ctx, "tenant", "k", ""); return err }
		caller := s.leave("k", call)
		require.NoError(t, s.Clear(t.Context(), called, byAlice))
		require.NoError(t, call(t.Context()))
		require.NoError(t, s.Clear(t.Context(), caller, byAlice))
		assert.Equal(t, StepDone, s.inspect(caller).Steps[0].State)

		time.Sleep(15 * 24 * time.Hour)
		assert.Equal(t, 500, s.pay("k", call).Code)
		assert.Equal(t, 2, *runs, "the function does not run anew")
		assert.Equal(t, StepResultLost, s.inspect(caller).Steps[0].State)
		require.NoError(t, s.Confirm(t.Context(), caller, byAlice.with(201, "refunded")))
		assert.Equal(t, "refunded", s.pay("k", call).Body.String())
	})
}

func TestMisspeltMemberOfAResultIsRefused(t *testing.T) {
	s := newShop(t, Config{})
	c := &checkout{fail: true}
	id := s.leave("k", c.run)
	err := s.Confirm(t.Context(), id, byAlice.step("charge").with(0, `{"charge_id":"ch_1","cents":5}`))
	require.ErrorIs(t, err, ErrInvalidVerdict)
	assert.ErrorContains(t, err, `has "charge_id" but not "id"`)

	require.NoError(t, s.Confirm(t.Context(), id, byAlice.step("charge").with(0, `{"ID":"ch_1","cents":5,"livemode":true}`)))
	s.pay("k", c.run)
	assert.Equal(t, charge{"ch_1", 5}, c.got)
}
