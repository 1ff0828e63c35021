package admin

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/engine"
	"github.com/idempotency/idempotency/once"
)

var errRefused = once.Final(errors.New("refused"))

// An order charges, and then does as its input says: "refuse", "wait", or "ship", which is cut off.
type order struct {
	*once.Func[string, int]
	id          string
	refundFails error // once
	refundKeys  []string
	ships       int
	skipsCharge bool
}

func (s *shop) order() *order {
	o := &order{id: engine.FunctionID(s.cfg.Namespace, "order", "tenant", "k")}
	o.Func = once.Define(s.guard, "order", o.run)
	return o
}

func (o *order) run(ctx context.Context, then string) (n int, err error) {
	refund := func(_ context.Context, key string, _ int) (err error) {
		o.refundKeys, err, o.refundFails = append(o.refundKeys, key), o.refundFails, nil
		return err
	}
	if !o.skipsCharge {
		n, err = once.Step(ctx, "charge", func(context.Context, string) (int, error) { return 1, nil }, once.Undo(refund))
	}
	switch {
	case err != nil:
		return n, err
	case then == "wait":
		return once.Await[int](ctx, "paid", time.Hour)
	case then == "ship":
		return once.Step(ctx, "ship", func(context.Context, string) (int, error) { o.ships++; return 0, errCut })
	}
	return 0, cmp.Or(map[string]error{"refuse": errRefused}[then], errCut)
}

func (o *order) do(t *testing.T, then string) error {
	_, err := o.Do(t.Context(), "tenant", "k", then)
	return err
}

func TestFailedStepHasTheOthersUndone(t *testing.T) {
	inMemory(t, func(t *testing.T, s *shop) {
		o := s.order()
		_ = o.do(t, "ship")
		assert.ErrorIs(t, s.Fail(t.Context(), o.id, byAlice), ErrInvalidVerdict, "nothing is undone on a guess")
		require.NoError(t, s.Fail(t.Context(), o.id, byAlice.step("ship")))
		err := o.do(t, "ship")
		assert.ErrorIs(t, err, once.ErrFinal)
		assert.NotContains(t, err.Error(), byAlice.Reason)
		assert.Equal(t, []int{1, 1}, []int{o.ships, len(o.refundKeys)})
		assert.Empty(t, s.list())
	})
}

func TestFailedOperationIsRefusedAndUndone(t *testing.T) {
	for _, then := range []string{"break off", "wait"} {
		t.Run(then, func(t *testing.T) {
			inMemory(t, func(t *testing.T, s *shop) {
				o := s.order()
				_ = o.do(t, then)
				assert.Contains(t, s.Preview(t.Context(), KindFail, byAlice, o.id)[0].Effect, `undoes "charge"`)
				require.NoError(t, s.Fail(t.Context(), o.id, byAlice))
				op := s.list()[0]
				assert.Equal(t, []any{StateUndoing, []string{"undo charge"}}, []any{op.State, op.WaitsFor})
				assert.ErrorIs(t, o.do(t, then), once.ErrFinal)
				assert.Len(t, o.refundKeys, 1)
				assert.Empty(t, s.list())
			})
		})
	}
}

func TestFailedRequestIsUndoneByItsRetry(t *testing.T) {
	s, o := newShop(t, Config{}), new(order)
	do := func(ctx context.Context) error { _, err := o.run(ctx, "break off"); return err }
	id := s.leave("k", do)
	assert.ErrorIs(t, s.Fail(t.Context(), id, byAlice.with(201, "paid")), ErrInvalidVerdict)
	require.NoError(t, s.Fail(t.Context(), id, byAlice.with(402, "declined")))
	assert.Len(t, s.list(), 1)
	for range 2 {
		w := s.pay("k", do)
		assert.Equal(t, []any{402, "declined", 1}, []any{w.Code, w.Body.String(), len(o.refundKeys)})
	}

	require.NoError(t, s.Fail(t.Context(), s.leave("plain", crash), byAlice))
	assert.Empty(t, s.list())
	assert.Equal(t, http.StatusUnprocessableEntity, s.pay("plain", crash).Code)
}

func TestStuckUndo(t *testing.T) {
	for _, c := range []struct {
		failure error
		kind    Kind
		step    string
		refunds int
		newKey  bool
	}{
		{errRefused, KindClear, "undo charge", 2, true},
		{errRefused, KindClear, "charge", 2, true},
		{errRefused, KindClear, "", 2, true},
		{errRefused, KindConfirm, "undo charge", 1, false},
		{errRefused, KindConfirm, "", 1, false},
		{errCut, KindClear, "undo charge", 2, false},
		{errCut, KindConfirm, "undo charge", 1, false},
	} {
		s := newShop(t, Config{})
		o := s.order()
		o.refundFails = c.failure
		assert.ErrorIs(t, o.do(t, "refuse"), idempotency.ErrOutcomeUnknown)
		op := s.list()[0]
		assert.Equal(t, []any{StateUndoing, "charge", o.refundKeys[0]}, []any{op.State, op.Steps[1].Undoes, op.Steps[1].Key})
		assert.Contains(t, op.Summary, `the undo of step "charge"`)
		_, page := s.serve().send(asBrowser, "?id="+o.id, "")
		assert.Equal(t, "undo charge", formOf(t, page, "clear").Get("step"))
		assert.Error(t, s.Confirm(t.Context(), o.id, byAlice.step("charge")), "that could be meant of the charge")
		assert.Error(t, s.Confirm(t.Context(), o.id, byAlice.with(0, "1")), "it never goes forward again")

		for range 2 {
			require.NoError(t, s.settle(t.Context(), c.kind, o.id, byAlice.step(c.step)), c)
		}
		assert.Len(t, s.inspect(o.id).Verdicts, 1)
		assert.ErrorIs(t, o.do(t, "refuse"), once.ErrFinal, c)
		require.Len(t, o.refundKeys, c.refunds, c)
		assert.Equal(t, c.newKey, o.refundKeys[0] != o.refundKeys[c.refunds-1], c)
		assert.Empty(t, s.list())
	}
}

func TestUndoThatNoRunReaches(t *testing.T) {
	s := newShop(t, Config{})
	o := s.order()
	_ = o.do(t, "break off")
	require.NoError(t, s.Fail(t.Context(), o.id, byAlice))
	o.skipsCharge = true
	assert.ErrorIs(t, o.do(t, "break off"), idempotency.ErrOutcomeUnknown)
	assert.Contains(t, s.list()[0].Summary, `no longer comes to the undo of step "charge"`)

	require.NoError(t, s.Confirm(t.Context(), o.id, byAlice.step("undo charge")))
	assert.ErrorIs(t, o.do(t, "break off"), once.ErrFinal)
	assert.Empty(t, o.refundKeys)
	assert.Empty(t, s.list())
}

func TestWaitingIsShownAndIsNoDoubt(t *testing.T) {
	onServers(t, func(t *testing.T, s *shop) {
		o := s.order()
		s.pay("k", func(ctx context.Context) error { _, _ = o.Do(ctx, "tenant", "k", "wait"); return crash(ctx) })
		assert.Empty(t, s.list())
		assert.Equal(t, []string{o.id}, s.found(Query{Waiting: true}))
		op := s.inspect(o.id)
		assert.Equal(t, []any{StateWaiting, []string{"paid"}}, []any{op.State, op.WaitsFor})
		assert.Contains(t, op.Summary, `waits for the signal "paid" until`)
		_, page := s.serve().send(asBrowser, "?waiting=1", "")
		assert.Contains(t, page, `>waiting</span>`)
		assert.ErrorIs(t, s.Clear(t.Context(), o.id, byAlice), ErrNotInDoubt)
		stats, err := s.Stats(t.Context())
		require.NoError(t, err)
		assert.Equal(t, Stats{Waiting: 1}, stats)

		require.NoError(t, o.Signal(t.Context(), "tenant", "k", "paid", 1))
		assert.Empty(t, s.list())
		assert.Equal(t, []string{o.id}, s.found(Query{Waiting: true}))
	})
}

func TestLateSignalIsListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, Config{})
		o := s.order()
		_ = o.do(t, "wait")
		time.Sleep(2 * time.Hour)
		assert.ErrorIs(t, o.do(t, "wait"), once.ErrFinal)
		for _, name := range []string{"paid", "paid again"} {
			require.NoError(t, o.Signal(t.Context(), "tenant", "k", name, 1))
			assert.Regexp(t, `came too late.*"`+name+`"`, s.list()[0].Summary)
			require.NoError(t, s.Confirm(t.Context(), o.id, byAlice.at(s.inspect(o.id).Version)))
			assert.Empty(t, s.list())
		}
	})
}

func TestSignalThatNobodyDeliversIsListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, Config{})
		var f *once.Func[int, int]
		f = once.Define(s.guard, "f", func(context.Context, int) (int, error) { return 0, f.Signal(t.Context(), "", "k", "paid", 1) })
		_, err := f.Do(t.Context(), "", "k", 0)
		require.NoError(t, err)
		assert.Empty(t, s.list())
		time.Sleep(time.Hour)
		carrier := s.list()[0]
		assert.Equal(t, "paid", carrier.Signal)
		assert.ErrorIs(t, s.Clear(t.Context(), carrier.ID, byAlice), ErrInvalidVerdict)
		require.NoError(t, s.Confirm(t.Context(), carrier.ID, byAlice))
		assert.Empty(t, s.list())
	})
}

func TestRetryThatOnlyEndsARefusalIsNoRun(t *testing.T) {
	s := newShop(t, Config{})
	id := s.leave("k", crash)
	require.NoError(t, s.Fail(t.Context(), id, byAlice))
	require.Equal(t, http.StatusUnprocessableEntity, s.pay("k", crash).Code)
	assert.Equal(t, 1, s.inspect(id).Runs)
	_, page := s.serve().send(asBrowser, "?id="+id, "")
	assert.NotContains(t, page, "Run 2")

	o := s.order()
	_ = o.do(t, "break off")
	require.NoError(t, s.Fail(t.Context(), o.id, byAlice))
	_ = o.do(t, "break off")
	assert.Equal(t, 2, s.inspect(o.id).Runs, "the code ran to reach the undo")
}

func TestLateSignalIsListedAfterAnErasure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, Config{})
		o := s.order()
		_ = o.do(t, "wait")
		time.Sleep(2 * time.Hour)
		require.ErrorIs(t, o.do(t, "wait"), once.ErrFinal)
		done, err := s.Erase(t.Context(), "tenant")
		require.NoError(t, err)
		require.Equal(t, 1, done.Erased)

		require.NoError(t, o.Signal(t.Context(), "tenant", "k", "paid", 1))
		require.Len(t, s.list(), 1)
		assert.Contains(t, s.list()[0].Summary, "came too late")
		assert.ErrorIs(t, o.do(t, "wait"), idempotency.ErrUnreplayable)
	})
}
