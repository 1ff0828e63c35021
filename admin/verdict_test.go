package admin

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/keyring"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/store"
)

func TestConfirmedRequestIsReplayed(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *shop) {
		id := s.leave("k", crash)
		before := s.inspect(id)
		v := byAlice.with(201, `{"id":"pay_1"}`)
		v.Location, v.Runs, v.Version = "/payments/pay_1", before.Runs, before.Version
		require.NoError(t, s.Confirm(t.Context(), " "+strings.ToUpper(id), v))

		w := s.pay("k", crash)
		assert.Equal(t, 201, w.Code)
		assert.JSONEq(t, `{"id":"pay_1"}`, w.Body.String())
		assert.Equal(t, "application/json", w.Header().Get("Content-Type"))
		assert.Equal(t, "/payments/pay_1", w.Header().Get("Location"))
		assert.Empty(t, s.list())
		assert.Contains(t, s.logs.String(), `confirmed=true step="" by=alice reason="asked the provider"`)

		op := s.inspect(id)
		assert.Equal(t, []any{StateCompleted, "k", 201, 1}, []any{op.State, op.Key, op.Status, op.Runs})
		require.Len(t, op.Verdicts, 1)
		assert.Equal(t, GivenVerdict{At: op.Verdicts[0].At, By: "alice", Reason: "asked the provider", Kind: KindConfirm, Confirmed: true, Status: 201}, op.Verdicts[0])
		assert.True(t, op.ExpiresAt.After(before.ExpiresAt.Add(-time.Minute)), "its client may come back for as long as the doubt would have lasted")
		assert.ErrorIs(t, s.Clear(t.Context(), id, byAlice), ErrNotInDoubt)

		require.NoError(t, s.Confirm(t.Context(), s.leave("bare", crash), byAlice))
		assert.Contains(t, s.pay("bare", crash).Body.String(), idempotency.ErrUnreplayable.Code)
	})
}

func TestClearAllowsOneRun(t *testing.T) {
	onServers(t, func(t *testing.T, s *shop) {
		id := s.leave("k", crash)
		require.NoError(t, s.Clear(t.Context(), id, byAlice))
		assert.Empty(t, s.list())
		assert.Equal(t, StateCleared, s.inspect(id).State)
		assert.ErrorIs(t, s.Confirm(t.Context(), id, byAlice), ErrNotInDoubt)

		s.pay("k", crash)
		assert.Len(t, s.list(), 1)
		assert.Equal(t, 409, s.pay("k", succeed).Code)
		assert.ErrorIs(t, s.Clear(t.Context(), id, Verdict{By: "bob", Reason: "an old view", Runs: 1}), ErrChanged)

		err := s.Clear(t.Context(), id, byAlice)
		assert.ErrorIs(t, err, ErrChanged, "it may be the first one, sent again")
		assert.ErrorContains(t, err, "send the version")

		require.NoError(t, s.Clear(t.Context(), id, byAlice.at(s.inspect(id).Version)))
		assert.Equal(t, 201, s.pay("k", succeed).Code)
		op := s.inspect(id)
		assert.Equal(t, []int{3, 2, 2}, []int{op.Runs, len(op.Reruns), len(op.Verdicts)}, "the history outlasts the completion")
	})
}

func TestOneOfManyWins(t *testing.T) { onServers(t, testOneOfManyWins) }

func testOneOfManyWins(t *testing.T, s *shop) {
	halfDone := func(ctx context.Context) error { _ = new(checkout).run(ctx); return errCut }
	for i, do := range []work{crash, halfDone} {
		id := s.leave(fmt.Sprint(i), do)
		var wins atomic.Int32
		var operators sync.WaitGroup
		for j := range 6 {
			operators.Go(func() {
				if err := s.settle(t.Context(), []Kind{KindConfirm, KindClear, KindFail}[j%3], id, Verdict{By: fmt.Sprint("operator ", j), Reason: "mine"}); err == nil {
					wins.Add(1)
				} else {
					assert.Equal(t, http.StatusConflict, statusOf(err), err)
					assert.Regexp(t, `operator \d (confirmed|cleared|failed) it .* "mine"`, err)
				}
			})
		}
		operators.Wait()
		assert.EqualValues(t, 1, wins.Load())
		assert.Len(t, s.inspect(id).Verdicts, 1)
		assert.Len(t, s.audit(AuditQuery{}), i+1)
	}
}

func TestDoubleClickIsOneVerdict(t *testing.T) {
	inMemory(t, func(t *testing.T, s *shop) {
		for i, kind := range []Kind{KindConfirm, KindClear, KindFail} {
			id := s.leave(string(kind), crash)
			v := byAlice.at(s.inspect(id).Version)
			var clicks sync.WaitGroup
			for range 3 {
				clicks.Go(func() { assert.NoError(t, s.settle(t.Context(), kind, id, v)) })
			}
			clicks.Wait()
			assert.NoError(t, s.settle(t.Context(), kind, id, byAlice))
			s.pay(string(kind), crash)
			assert.ErrorIs(t, s.settle(t.Context(), kind, id, v), map[Kind]error{KindClear: ErrChanged}[kind], "a late copy")
			assert.Equal(t, kind == KindClear, s.inspect(id).InDoubt, "it does not clear the next run")
			assert.Len(t, s.inspect(id).Verdicts, 1)
			assert.Len(t, s.audit(AuditQuery{}), i+1)
		}
	})
}

func TestVerdictCanBeReplacedUntilARunActsOnIt(t *testing.T) {
	inMemory(t, func(t *testing.T, s *shop) {
		kinds := []Kind{KindConfirm, KindClear, KindFail}
		give := func(kind Kind, id string, v Verdict) error {
			if kind == KindConfirm && v.Step == "" {
				v = v.with(201, "by hand")
			} else if kind == KindConfirm {
				v = v.with(0, `{"id":"ch_1"}`)
			}
			return s.settle(t.Context(), kind, id, v)
		}
		for _, first := range kinds {
			for _, second := range slices.DeleteFunc(slices.Clone(kinds), func(k Kind) bool { return k == first }) {
				key, c := fmt.Sprint(first, second), &checkout{fail: true}
				id := s.leave(key, c.run)
				old := s.inspect(id).Version
				require.NoError(t, give(first, id, byAlice.step("charge")))
				assert.ErrorIs(t, give(second, id, byBob.step("charge")), ErrNotInDoubt)
				assert.ErrorIs(t, give(second, id, byBob.step("charge").at(old)), ErrChanged)
				require.NoError(t, give(second, id, byBob.step("charge").at(s.inspect(id).Version)))
				s.pay(key, func(ctx context.Context) error { _ = c.run(ctx); return errCut })
				assert.Equal(t, map[Kind]string{KindConfirm: "ch_1", KindClear: "ch_new"}[second], c.got.ID, key)
				assert.ErrorIs(t, give(first, id, byAlice.step("charge").at(s.inspect(id).Version)), ErrNotInDoubt, "a run has acted on it")

				id = s.leave("whole "+key, crash)
				require.NoError(t, give(first, id, byAlice))
				err := give(second, id, byBob.at(s.inspect(id).Version))
				if first == KindConfirm {
					assert.ErrorIs(t, err, ErrNotInDoubt, "a retry may have the response")
					continue
				}
				require.NoError(t, err)
				want := map[Kind]string{KindConfirm: "by hand", KindClear: "secret receipt", KindFail: failedProblem}[second]
				assert.Equal(t, want, s.pay("whole "+key, succeed).Body.String())
			}
		}
	})
}

func TestStepIsSettledWhileItsClientRetries(t *testing.T) {
	inMemory(t, func(t *testing.T, s *shop) {
		c := &checkout{fail: true}
		id := s.leave("k", c.run)
		seen := s.inspect(id)
		s.pay("k", c.run)
		v := byAlice.step("charge").with(0, `{"id":"ch_1"}`).at(seen.Version)
		v.Runs = seen.Runs

		inRetry, verdictBegun := make(chan struct{}), make(chan struct{})
		var retry sync.WaitGroup
		retry.Go(func() {
			s.pay("k", func(ctx context.Context) error { close(inRetry); <-verdictBegun; return c.run(ctx) })
		})
		<-inRetry
		time.AfterFunc(20*time.Millisecond, func() { close(verdictBegun) })
		assert.NoError(t, s.Confirm(t.Context(), id, v))
		retry.Wait()
		assert.Equal(t, 201, s.pay("k", c.run).Code)
		assert.EqualValues(t, 1, c.charges.Load())
	})
}

func TestNewAttemptMakesAViewStaleAndEachIsShown(t *testing.T) {
	s, c := newShop(t, Config{}), &checkout{fail: true}
	id := s.leave("k", c.run)
	seen, planned := s.inspect(id), s.Preview(t.Context(), KindClear, byBob.step("charge"), id)[0].Verdict
	require.NoError(t, s.Clear(t.Context(), id, byAlice.step("charge")))
	c.fail = true
	s.pay("k", c.run)
	for _, v := range []Verdict{byBob.at(seen.Version), byBob.at(planned.Version), {By: "bob", Reason: "r", Runs: seen.Runs}} {
		assert.ErrorIs(t, s.Clear(t.Context(), id, v.step("charge")), ErrChanged)
	}
	step := s.inspect(id).Steps[1]
	require.Len(t, step.Earlier, 1)
	assert.Equal(t, []any{StepInDoubt, true}, []any{step.Earlier[0].State, step.Earlier[0].StartedAt.Equal(seen.Steps[1].StartedAt)})
	_, page := s.serve().send(asBrowser, "?id="+id, "")
	assert.Regexp(t, `(?s)Attempt 1 at step.*cleared.*attempt 2`, page)
}

// interrupted lets something happen between a verdict's reading and its writing.
type interrupted struct {
	*idempotency.MemoryStore
	beforeAmend func()
}

func (s *interrupted) Amend(ctx context.Context, a store.Amendment) error {
	s.beforeAmend()
	return s.MemoryStore.Amend(ctx, a)
}

func TestRetryThatComesFirstWins(t *testing.T) {
	st := &interrupted{MemoryStore: idempotency.NewMemoryStore()}
	s := newShop(t, Config{Store: st})
	var err error
	s.mw, err = idempotency.New(idempotency.Config{
		Store: st, Logger: quiet, OnAbandoned: idempotency.AbandonedRerun, UserID: func(*http.Request) (string, bool) { return "42", true },
	})
	require.NoError(t, err)
	id := s.leave("k", crash)
	st.beforeAmend = func() { s.pay("k", succeed) }

	assert.ErrorIs(t, s.Confirm(t.Context(), id, byAlice.with(200, "other")), ErrChanged)
	assert.Equal(t, "secret receipt", s.pay("k", crash).Body.String())
}

func TestRunningIsNotInDoubt(t *testing.T) {
	inMemory(t, func(t *testing.T, s *shop) {
		id := s.mw.ID("user:42", "k")
		w := s.pay("k", func(ctx context.Context) error {
			_, err := once.Step(ctx, "charge", func(context.Context, string) (int, error) {
				assert.Empty(t, s.list())
				op := s.inspect(id)
				assert.Equal(t, []any{StateRunning, StepRunning}, []any{op.State, op.Steps[0].State})
				err := s.Clear(t.Context(), id, byAlice.step("charge"))
				assert.ErrorIs(t, err, ErrNotInDoubt)
				assert.ErrorIs(t, err, idempotency.ErrInProgress)
				return 1, nil
			})
			return err
		})
		assert.Equal(t, 201, w.Code)
	})
}

func TestVerdictsThatCouldNotBeReplayed(t *testing.T) {
	s := newShop(t, Config{})
	request, steps := s.leave("request", crash), s.leave("steps", (&checkout{fail: true}).run)
	says := func(by, reason string) Verdict { return Verdict{By: by, Reason: reason} }
	headers := func(contentType, location string) Verdict {
		v := byAlice.with(201, "text")
		v.ContentType, v.Location = contentType, location
		return v
	}
	for _, c := range []struct {
		id   string
		v    Verdict
		want string
	}{
		{request, says(" ", "r"), "by must"},
		{request, says("a", "\n"), "reason must"},
		{request, says("a", strings.Repeat("r", maxReason+1)), "reason must"},
		{request, byAlice.with(0, "{}"), "needs a status"},
		{request, byAlice.with(101, ""), "200 to 599"},
		{request, byAlice.with(65737, ""), "200 to 599"},
		{request, byAlice.with(204, "{}"), "cannot have a body"},
		{request, byAlice.with(200, `{"id":`), "not valid JSON"},
		{request, byAlice.with(200, strings.Repeat("x", maxBody+1)), "1 MiB"},
		{request, headers("json", ""), "media type"},
		{request, headers("", "/a\r\nSet-Cookie: b"), "one line"},
		{request, byAlice.step("charge"), `no step "charge"`},
		{steps, byAlice.with(201, "{}"), `step "charge" is in doubt`},
		{steps, byAlice.step("charge").with(0, "ch_1"), "not valid JSON"},
		{steps, byAlice.step("charge").with(402, "{}"), "has no status"},
		{steps, byAlice.step("charge").with(0, `"ch_1"`), "the result must be an object, not a string"},
		{steps, byAlice.step("charge").with(0, `{"Cents": "5"}`), `"cents" must be a number, not a string`},
	} {
		err := s.Confirm(t.Context(), c.id, c.v)
		assert.ErrorIs(t, err, ErrInvalidVerdict, c.want)
		assert.ErrorContains(t, err, c.want)
	}
	assert.ErrorIs(t, s.Clear(t.Context(), request, byAlice.with(201, "")), ErrInvalidVerdict)
	assert.ErrorIs(t, s.Clear(t.Context(), steps, byAlice.step("reserve")), ErrNotInDoubt)
	assert.ErrorIs(t, s.Clear(t.Context(), "nonsense", byAlice), ErrNotFound)
	assert.ErrorIs(t, s.Clear(t.Context(), s.mw.ID("user:42", "other"), byAlice), ErrNotFound)
	for _, op := range s.list() {
		assert.Empty(t, op.Verdicts)
	}
}

func TestVerdictKeepsTheRecordLongEnough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, Config{})
		const day = 24 * time.Hour
		keepFor := func(doubts time.Duration) {
			s.mw, _ = idempotency.New(idempotency.Config{
				Store: s.cfg.Store, Logger: quiet, DoubtDuration: doubts, UserID: func(*http.Request) (string, bool) { return "42", true },
			})
		}
		keepFor(30 * day)
		steps := s.leave("steps", (&checkout{fail: true}).run)
		time.Sleep(day)
		keepFor(time.Hour)
		plain := s.leave("plain", crash)
		require.NoError(t, s.Confirm(t.Context(), plain, byAlice.with(201, "")))
		require.NoError(t, s.Clear(t.Context(), steps, byAlice.step("charge")))
		assert.Equal(t, day, time.Until(s.inspect(plain).ExpiresAt))
		assert.Equal(t, 30*day, time.Until(s.inspect(steps).ExpiresAt))
	})
}

func TestEncryption(t *testing.T) {
	cipher, err := keyring.New(bytes.Repeat([]byte{1}, 32))
	require.NoError(t, err)
	memory := idempotency.NewMemoryStore()
	s, blind := newShop(t, Config{Store: memory, Cipher: cipher}), newShop(t, Config{Store: memory})
	id := s.leave("k", crash)
	blind.leave("plain", crash)

	ops := blind.list()
	require.Len(t, ops, 2, "what cannot be decrypted is listed, and hides nothing")
	op, err := blind.Inspect(t.Context(), id)
	assert.ErrorContains(t, err, "Config.Cipher")
	assert.Contains(t, op.Problem, "Config.Cipher")
	assert.ErrorContains(t, blind.Confirm(t.Context(), id, byAlice.with(201, "receipt")), "Config.Cipher")

	require.NoError(t, s.Confirm(t.Context(), id, byAlice.with(201, "receipt")))
	entry, err := memory.Inspect(t.Context(), id)
	require.NoError(t, err)
	assert.NotRegexp(t, "receipt|alice", fmt.Sprintf("%s %s", entry.Response, entry.Notes[0].Value))
	assert.Equal(t, "receipt", s.pay("k", crash).Body.String())
}
