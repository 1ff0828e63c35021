package idempotency_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/teststore"
)

func isDry(r *http.Request) bool { return r.Header.Get("X-Enforce") == "" }

var enforced = header("X-Enforce", "1")

// showBody also says whether the request has an operation.
func showBody(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	_, recorded := idempotency.FromContext(r.Context())
	fmt.Fprint(w, string(body), " ", err, " ", recorded)
}

func TestDryRunNeitherRefusesNorReplays(t *testing.T) {
	teststore.On(t, teststore.Any, func(t *testing.T, b teststore.Backend) {
		s := serve(t, idempotency.Config{Store: b.Store(t), DryRun: isDry, MaxRequestBytes: 100}, showBody)
		first := s.post("k", content("text/plain", "a")).isFirst(t, http.StatusOK)
		assert.Equal(t, "a <nil> true", first.body)
		s.await(idempotency.OutcomeStored)
		for _, c := range []struct {
			key, body string
			want      error
		}{
			{"k", "a", nil},
			{"k", "b", idempotency.ErrMismatch},
			{"", "a", idempotency.ErrMissingKey},
			{`"`, "a", idempotency.ErrInvalidKey},
			{"large", strings.Repeat("x", 100_000), idempotency.ErrRequestTooLarge},
		} {
			assert.Equal(t, c.body+" <nil> false", s.post(c.key, content("text/plain", c.body)).isFirst(t, http.StatusOK).body)
			event := receive(t, s.events)
			assert.Equal(t, idempotency.OutcomeDryRun, event.Outcome)
			assert.ErrorIs(t, event.Err, c.want)
		}
		s.post("k", content("text/plain", "a"), enforced).replays(t, first)
	})
}

func TestDryRunChangesNoRecord(t *testing.T) {
	teststore.On(t, teststore.All, func(t *testing.T, b teststore.Backend) {
		g := newGate(t)
		s := serve(t, idempotency.Config{Store: b.Store(t), DryRun: isDry, OnAbandoned: rerun, OnInFlight: idempotency.InFlightWait, WaitTimeout: 2 * patience},
			firstThen(g.before(panics), showOperation))
		reject := serve(t, idempotency.Config{Store: b.Store(t), DryRun: isDry, OnAbandoned: idempotency.AbandonedReject}, declines)
		first := s.start("k")
		receive(t, g.entered)
		s.post("k").isFirst(t, http.StatusOK)
		assert.ErrorIs(t, s.await(idempotency.OutcomeDryRun).Err, idempotency.ErrInProgress)
		g.open()
		receive(t, first)

		s.post("k").isFirst(t, http.StatusOK)
		assert.NoError(t, s.await(idempotency.OutcomeDryRun).Err)
		reject.post("k").isFirst(t, http.StatusTooManyRequests)
		assert.ErrorIs(t, reject.await(idempotency.OutcomeDryRun).Err, idempotency.ErrOutcomeUnknown)
		assert.True(t, s.post("k", enforced).operation(t).Recovered, "it is still abandoned")
	})
}

func TestDryRunOutlivesItsStore(t *testing.T) {
	s := serve(t, idempotency.Config{Store: newFlakyStore("Acquire"), DryRun: isDry}, charge)
	s.post("k").isFirst(t, http.StatusCreated)
	assert.ErrorIs(t, s.await(idempotency.OutcomeDryRun).Err, idempotency.ErrStoreUnavailable)
	s.post("k", enforced).isRefusal(t, idempotency.ErrStoreUnavailable)
}

func TestDryRunAppliedTwice(t *testing.T) {
	s, other := newServer(t, idempotency.Config{DryRun: isDry}), newServer(t, idempotency.Config{DryRun: isDry})
	s.listen(s.mw.Handler(s.mw.Handler(s.counting(showBody))))
	for _, key := range []string{"k", "k", ""} {
		assert.Contains(t, s.post(key, content("text/plain", "a")).body, "a <nil>")
		receive(t, s.events)
	}
	assert.Empty(t, s.events)
	other.listen(other.mw.Handler(s.mw.Handler(http.HandlerFunc(charge))))
	other.post("nested").isFirst(t, http.StatusCreated)
	other.post("enforced", enforced).isRefusal(t, idempotency.ErrInvalidConfig)
}

func TestRouteWithinAKeylessRequestStillProtects(t *testing.T) {
	outer, s := newServer(t, idempotency.Config{IgnoreEmptyKey: true}), newServer(t, idempotency.Config{Header: "X-Event"})
	s.listen(outer.mw.Handler(s.mw.Handler(s.counting(charge))))
	first := s.post("", header("X-Event", "1")).isFirst(t, http.StatusCreated)
	s.post("", header("X-Event", "1")).replays(t, first)
	s.post("").isRefusal(t, idempotency.ErrMissingKey)
}

func TestKeylessRequestEndsWithItsClient(t *testing.T) {
	teststore.On(t, []string{"memory", "sqlite"}, func(t *testing.T, b teststore.Backend) {
		g := newGate(t)
		s := serve(t, idempotency.Config{Store: b.Store(t), IgnoreEmptyKey: true}, g.before(charge))
		ctx, hangUp := context.WithCancel(t.Context())
		s.start("", until(ctx), func(r *http.Request) { r.Body, r.ContentLength = nil, 0 }) // net/http misses a hang-up behind an unread body
		handlers := receive(t, g.entered)
		hangUp()
		receive(t, handlers.Done())
	})
}

func TestTargetReplacesHostPathAndQuery(t *testing.T) {
	s := serve(t, idempotency.Config{Target: func(r *http.Request) string { return r.URL.Path }}, charge)
	host := func(name string) edit { return func(r *http.Request) { r.Host = name } }
	first := s.post("k").isFirst(t, http.StatusCreated)
	s.post("k", host("api.example:443")).replays(t, first)
	s.post("k", host("eu.api.example"), target("/payments", "attempt=2")).replays(t, first)
	for _, other := range []edit{target("/refunds", ""), method(http.MethodPut)} {
		require.Contains(t, s.post("k", other).isRefusal(t, idempotency.ErrMismatch).problem().Detail, "target")
	}
}
