package client_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/internal/test/testenv"
)

func summary(t *testing.T, c *client.Client, id string) client.Summary {
	t.Helper()
	found := summaries(t, c.List(t.Context(), client.Query{Text: id}))
	require.Len(t, found, 1)
	return found[0]
}

// verdict is one on the action as it is now.
func verdict(t *testing.T, c *client.Client, id string, kind client.VerdictKind, by string) client.Verdict {
	return client.Verdict{Kind: kind, By: by, Reason: "the statement", Revision: summary(t, c, id).Revision}
}

func settle(t *testing.T, c *client.Client, id string, kind client.VerdictKind) {
	t.Helper()
	_, err := c.Settle(t.Context(), id, verdict(t, c, id, kind, "ana"))
	require.NoError(t, err)
}

func history(t *testing.T, c *client.Client, q client.VerdictQuery) (lines []string) {
	t.Helper()
	for v, err := range c.Verdicts(t.Context(), q) {
		require.NoError(t, err)
		lines = append(lines, fmt.Sprint(v.ID, " ", v.Kind, " ", v.By, " ", !v.ActedAt.IsZero()))
	}
	return lines
}

// doubt leaves an action unknown, at a remote that will accept it next time.
func doubt(t *testing.T, c *client.Client, id string) *remote {
	t.Helper()
	remote := newRemote(t, answer(500, "failure"), created)
	_, err := c.Do(t.Context(), id, post(remote.URL, ""))
	requireOutcome(t, client.ErrUnknown, err)
	return remote
}

func (f *fixture) later(t *testing.T, c *client.Client) {
	t.Helper()
	f.age(t, 2*time.Minute)
	require.NoError(t, c.Reconcile(t.Context()))
}

func TestEachVerdictWaitsAndIsThenActedOn(t *testing.T) {
	onAny(t, func(t *testing.T, f *fixture) {
		c := f.client(t, client.Config{OnResolved: f.ledger(t, new(error))})
		for kind, want := range map[client.VerdictKind]struct {
			err      error
			requests int
			body     string
		}{client.VerdictConfirm: {nil, 1, ""}, client.VerdictClear: {nil, 2, "done"}, client.VerdictFail: {client.ErrRejected, 1, "failure"}} {
			id := string(kind)
			remote := doubt(t, c, id)
			settle(t, c, id, kind)
			require.NoError(t, c.Reconcile(t.Context()))
			_, err := c.Send(t.Context(), id)
			requireOutcome(t, client.ErrUnknown, err)
			assert.Equal(t, kind, summary(t, c, id).Verdict)
			assert.Len(t, remote.requests(), 1)

			f.later(t, c)
			assert.Equal(t, 1, f.count(t, "ledger WHERE id = '"+id+"'"))
			a, err := c.Send(t.Context(), id)
			requireOutcome(t, want.err, err)
			assert.Equal(t, want.body, string(a.Result.Body))
			require.Len(t, remote.requests(), want.requests)
			assert.Equal(t, a.Key, remote.requests()[want.requests-1].Header.Get("Idempotency-Key"))
			assert.Equal(t, []string{id + " " + id + " ana true"}, history(t, c, client.VerdictQuery{ID: id}))

			_, err = c.Settle(t.Context(), id, verdict(t, c, id, client.VerdictFail, "ben"))
			assert.ErrorIs(t, err, client.ErrInvalidVerdict, "it has been acted on")
		}
	})
}

func TestAMistakenClearIsReplacedAndNothingIsSent(t *testing.T) {
	onEach(t, func(t *testing.T, f *fixture) {
		c := f.client(t, client.Config{Cipher: ring(t, "a")})
		remote := doubt(t, c, "a")
		settle(t, c, "a", client.VerdictClear)
		v := verdict(t, c, "a", client.VerdictConfirm, "ben")
		v.Result = client.Result{Status: 201, Body: []byte(" personal\n")}
		_, err := c.Settle(t.Context(), "a", v)
		require.NoError(t, err)
		assert.NotContains(t, f.everything(t), "personal")

		f.later(t, c)
		assert.Equal(t, v.Result, get(t, c, "a").Result)
		assert.Len(t, remote.requests(), 1)
		assert.Equal(t, []string{"a clear ana false", "a confirm ben true"}, history(t, c, client.VerdictQuery{}))
	})
}

func TestOneOfRacingVerdictsWinsAndADoubleClickIsOne(t *testing.T) {
	onAny(t, func(t *testing.T, f *fixture) {
		c := f.client(t, client.Config{})
		doubt(t, c, "a")
		verdicts := []client.Verdict{verdict(t, c, "a", client.VerdictClear, "ana"), verdict(t, c, "a", client.VerdictConfirm, "ben")}
		errs := make([]error, 6)
		var clicks sync.WaitGroup
		for i := range errs {
			clicks.Go(func() { _, errs[i] = c.Settle(t.Context(), "a", verdicts[i%2]) })
		}
		clicks.Wait()
		require.Len(t, history(t, c, client.VerdictQuery{}), 1)
		for i, err := range errs {
			if summary(t, c, "a").Verdict == verdicts[i%2].Kind {
				assert.NoError(t, err)
			} else if winner := verdicts[1-i%2]; assert.ErrorIs(t, err, client.ErrStale) {
				assert.ErrorContains(t, err, fmt.Sprintf("%q gave the verdict %q", winner.By, winner.Kind))
			}
		}
	})
}

func TestAnotherAttemptBearsOnlyOnAVerdictOfNoEffect(t *testing.T) {
	f := onOne(t)
	c := f.client(t, client.Config{KeyLifetime: time.Hour, KeepTryingFor: time.Hour, MaxAttempts: 1})
	remote := newRemote(t, hangUp, func(w http.ResponseWriter, req *http.Request) {
		_, err := c.Settle(req.Context(), "a", verdict(t, c, "a", client.VerdictFail, "ana"))
		assert.ErrorIs(t, err, client.ErrInvalidVerdict, "an attempt is under way")
		hangUp(w, req)
	})
	_, _ = c.Do(t.Context(), "a", post(remote.URL, ""))
	fail, confirm := verdict(t, c, "a", client.VerdictFail, "ana"), verdict(t, c, "a", client.VerdictConfirm, "ana")
	f.later(t, c)
	_, err := c.Settle(t.Context(), "a", fail)
	require.ErrorIs(t, err, client.ErrStale)
	_, err = c.Settle(t.Context(), "a", confirm)
	require.NoError(t, err)
	_, err = c.Retry(t.Context(), "a")
	requireOutcome(t, client.ErrUnknown, err)
	assert.Len(t, remote.requests(), 2)
}

func TestNewsOverrulesAVerdictThatWaitsAndContradictsOneThatDoesNot(t *testing.T) {
	f := onOne(t)
	c := f.client(t, client.Config{})
	for _, news := range []client.State{client.Acknowledged, client.Terminal} {
		id := string(news)
		remote := doubt(t, c, id)
		settle(t, c, id, client.VerdictClear)
		_, err := c.Apply(t.Context(), id, client.Update{State: news})
		require.NoError(t, err)
		assert.Empty(t, summary(t, c, id).Verdict)
		f.later(t, c)
		assert.Equal(t, news, get(t, c, id).State)
		assert.Len(t, remote.requests(), 1)
	}

	doubt(t, c, "failed")
	settle(t, c, "failed", client.VerdictFail)
	f.later(t, c)
	_, err := c.Apply(t.Context(), "failed", client.Update{State: client.Acknowledged})
	require.NoError(t, err)
	settle(t, c, "failed", client.VerdictFail)
	_, err = c.Apply(t.Context(), "failed", client.Update{State: client.Terminal})
	require.NoError(t, err)
	f.later(t, c)
	assert.Equal(t, client.Terminal, summary(t, c, "failed").Conflict, "the operator had not seen it")
}

func TestAVerdictOfNoEffectWaitsForASlowRequest(t *testing.T) {
	f := onOne(t)
	c := f.client(t, client.Config{SettleTime: time.Hour})
	remote := doubt(t, c, "a")
	settle(t, c, "a", client.VerdictClear)
	f.later(t, c)
	assert.Len(t, remote.requests(), 1)
}

func TestRunSettlesAConflictWithoutResolvingItAgain(t *testing.T) {
	testenv.Slow(t)
	onEach(t, func(t *testing.T, f *fixture) {
		c := f.client(t, client.Config{OnResolved: f.ledger(t, new(error)), VerdictDelay: -1})
		f.prepare(t, c, "http://127.0.0.1", "confirm", "fail")
		for _, id := range []string{"confirm", "fail"} {
			for _, u := range []client.Update{update(client.Rejected, 0, "no"), update(client.Terminal, 0, "yes")} {
				_, err := c.Apply(t.Context(), id, u)
				require.NoError(t, err)
			}
		}
		f.age(t, 200*24*time.Hour)
		pruned, err := c.Prune(t.Context())
		require.NoError(t, err)
		assert.Zero(t, pruned)
		assert.Equal(t, []client.VerdictKind{client.VerdictConfirm, client.VerdictFail}, summary(t, c, "fail").Allowed)

		running(t, c)
		settle(t, c, "confirm", client.VerdictConfirm)
		settle(t, c, "fail", client.VerdictFail)
		require.Eventually(t, func() bool { return f.count(t, "idempotency_actions WHERE conflict_state = ''") == 2 }, time.Minute, 50*time.Millisecond)
		for id, want := range map[string]string{"confirm": "terminal yes", "fail": "rejected no"} {
			a := get(t, c, id)
			assert.Equal(t, want, string(a.State)+" "+string(a.Result.Body))
		}
		assert.Equal(t, 2, f.count(t, "ledger"))
	})
}

func TestARetryTellsItsTrueResultAndAReloadSendsNothing(t *testing.T) {
	onAny(t, func(t *testing.T, f *fixture) {
		failure := errLedger
		c := f.client(t, client.Config{KeyLifetime: time.Hour, MaxAttempts: 1, OnResolved: f.ledger(t, &failure)})
		remote := newRemote(t, hangUp, hangUp, created)
		_, _ = c.Do(t.Context(), "a", post(remote.URL, ""))
		for i, step := range []struct {
			hook, want error
			requests   int
			outcome    client.State
		}{{errLedger, client.ErrUnknown, 2, ""}, {errLedger, client.ErrUnknown, 3, client.Terminal}, {nil, nil, 3, ""}} {
			failure = step.hook
			v := verdict(t, c, "a", client.VerdictRetry, "ana")
			for range 2 {
				_, err := c.Settle(t.Context(), "a", v)
				requireOutcome(t, step.want, err)
			}
			assert.Len(t, remote.requests(), step.requests)
			assert.Equal(t, step.outcome, summary(t, c, "a").Outcome)
			assert.Len(t, history(t, c, client.VerdictQuery{ID: "a"}), i+1)
		}

		keyless := f.client(t, client.Config{})
		doubt(t, keyless, "b")
		_, err := keyless.Settle(t.Context(), "b", verdict(t, keyless, "b", client.VerdictRetry, "ana"))
		assert.ErrorIs(t, err, client.ErrUnsafeRetry)
	})
}

func TestABadVerdictIsRefusedWhole(t *testing.T) {
	c := onOne(t).client(t, client.Config{MaxResponseBytes: 8})
	doubt(t, c, "a")
	for cause, edit := range map[string]func(*client.Verdict){
		"By":               func(v *client.Verdict) { v.By = " " },
		"Reason":           func(v *client.Verdict) { v.Reason = strings.Repeat("a", 4097) },
		`not "forget"`:     func(v *client.Verdict) { v.Kind = "forget" },
		"MaxResponseBytes": func(v *client.Verdict) { v.Result.Body = []byte("123456789") },
		"confirmation":     func(v *client.Verdict) { v.Kind, v.Result.Status = client.VerdictFail, 402 },
	} {
		v := verdict(t, c, "a", client.VerdictConfirm, "ana")
		edit(&v)
		_, err := c.Settle(t.Context(), "a", v)
		require.ErrorIs(t, err, client.ErrInvalidVerdict)
		assert.ErrorContains(t, err, cause)
	}
	assert.Empty(t, history(t, c, client.VerdictQuery{}))
}

func TestVerdictsOutlastTheirActionsAndAreListedByTimeAndOperator(t *testing.T) {
	onEach(t, func(t *testing.T, f *fixture) {
		const day = 24 * time.Hour
		c := f.client(t, client.Config{})
		for _, by := range []string{"ana", "ben"} {
			doubt(t, c, by+"'s")
			_, err := c.Settle(t.Context(), by+"'s", verdict(t, c, by+"'s", client.VerdictFail, by))
			require.NoError(t, err)
			f.later(t, c)
			f.age(t, 199*day)
		}
		prune := func() {
			_, err := c.Prune(t.Context())
			require.NoError(t, err)
		}
		prune()
		assert.Zero(t, f.count(t, "idempotency_actions"))
		ana, ben, between := []string{"ana's fail ana true"}, []string{"ben's fail ben true"}, time.Now().Add(-300*day)
		assert.Equal(t, ana, history(t, c, client.VerdictQuery{To: between}))
		assert.Equal(t, ben, history(t, c, client.VerdictQuery{From: between}))
		assert.Equal(t, ben, history(t, c, client.VerdictQuery{By: "ben"}))
		assert.Empty(t, history(t, f.client(t, client.Config{Account: "other"}), client.VerdictQuery{}))
		f.age(t, 2*day)
		prune()
		assert.Equal(t, ben, history(t, c, client.VerdictQuery{}))
	})
}

func TestAListResumesAtItsCursorAndSearchNeedsNoCipher(t *testing.T) {
	onAny(t, func(t *testing.T, f *fixture) {
		c := f.client(t, client.Config{Account: "ours"})
		f.strand(t, "ours", 300, 1)
		all := summaries(t, c.ListUnresolved(t.Context()))
		require.Len(t, all, 300)
		assert.Equal(t, all[10:], summaries(t, c.List(t.Context(), client.Query{After: all[9].Cursor})))
		for _, err := range c.List(t.Context(), client.Query{After: "x"}) {
			assert.ErrorContains(t, err, "Query.After")
		}

		a, err := f.client(t, client.Config{Account: "ours", Cipher: ring(t, "a")}).Do(context.Background(), "done", post(newRemote(t, created).URL, ""))
		require.NoError(t, err)
		for _, text := range []string{"done", " done\n", `"` + strings.ToUpper(a.Key) + `"`} {
			assert.Equal(t, client.Terminal, summary(t, c, text).State)
		}
		assert.Empty(t, summaries(t, c.List(t.Context(), client.Query{Text: "\xff\x00"})))
	})
}

func TestAVerdictWithoutARevisionReplacesNone(t *testing.T) {
	f := onOne(t)
	c := f.client(t, client.Config{KeyLifetime: time.Hour, MaxAttempts: 1})
	remote := doubt(t, c, "a")
	for range 2 {
		_, err := c.Settle(t.Context(), "a", client.Verdict{Kind: client.VerdictConfirm, By: "ben", Reason: "paid"})
		require.NoError(t, err)
	}
	for _, kind := range []client.VerdictKind{client.VerdictClear, client.VerdictFail, client.VerdictRetry} {
		v := client.Verdict{Kind: kind, By: "ana", Reason: "not seen"}
		assert.ErrorIs(t, c.CheckVerdict(t.Context(), "a", v), client.ErrStale)
		_, err := c.Settle(t.Context(), "a", v)
		assert.ErrorIs(t, err, client.ErrStale)
		assert.ErrorContains(t, err, `"ben" gave the verdict "confirm"`)
	}
	f.later(t, c)
	assert.Len(t, remote.requests(), 1)
	assert.Equal(t, []string{"a confirm ben true"}, history(t, c, client.VerdictQuery{}))
}

func TestAnOldVerdictDoesNotClearANewAttempt(t *testing.T) {
	f := onOne(t)
	c := f.client(t, client.Config{})
	remote := newRemote(t, hangUp, hangUp, created)
	_, _ = c.Do(t.Context(), "a", post(remote.URL, ""))
	old := verdict(t, c, "a", client.VerdictClear, "ana")
	settle(t, c, "a", client.VerdictClear)
	f.later(t, c)
	for _, old.Revision = range []string{old.Revision, ""} {
		_, err := c.Settle(t.Context(), "a", old)
		assert.ErrorIs(t, err, client.ErrStale)
	}
	f.later(t, c)
	assert.Len(t, remote.requests(), 2)
	settle(t, c, "a", client.VerdictClear)
	f.later(t, c)
	assert.Len(t, remote.requests(), 3)
}
