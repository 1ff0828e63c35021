package client_test

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/client"
)

func middleware(t *testing.T, config idempotency.Config) func(http.Handler) http.Handler {
	if config.Store == nil {
		config.Store = idempotency.NewMemoryStore()
	}
	config.Scope, config.Logger = idempotency.ScopeGlobal, quiet
	mw, err := idempotency.New(config)
	require.NoError(t, err)
	return mw.Handler
}

func TestLossesAndKillsAtOurOwnMiddleware(t *testing.T) {
	onAny(t, func(t *testing.T, f *fixture) { f.lossesAndKills(t, "keys", middleware(t, idempotency.Config{})) })
}

func TestOurOwnMiddlewaresAnswersAfterALostReply(t *testing.T) {
	f := onOne(t)
	for name, c := range map[string]struct {
		config   idempotency.Config
		handler  http.HandlerFunc
		err      error
		attempts int
	}{
		"success":         {idempotency.Config{}, created, nil, 2},
		"refusal":         {idempotency.Config{}, answer(400, ""), client.ErrRejected, 2},
		"server error":    {idempotency.Config{}, answer(500, ""), client.ErrUnknown, 2},
		"duplicate":       {idempotency.Config{OnDuplicate: idempotency.DuplicateReject}, created, client.ErrUnknown, 5},
		"unreplayable":    {idempotency.Config{MaxResponseBytes: 1}, created, client.ErrUnknown, 5},
		"outcome unknown": {idempotency.Config{OnAbandoned: idempotency.AbandonedReject}, hangUp, client.ErrUnknown, 5},
	} {
		t.Run(name, func(t *testing.T) {
			var runs, requests atomic.Int32
			protected := middleware(t, c.config)(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				runs.Add(1)
				c.handler(w, req)
			}))
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				if requests.Add(1) == 1 {
					protected.ServeHTTP(httptest.NewRecorder(), req)
					hangUp(w, req)
				}
				protected.ServeHTTP(w, req)
			}))
			defer server.Close()
			a, err := f.client(t, client.Config{KeyLifetime: 24 * time.Hour}).Do(t.Context(), "a", post(server.URL, "buy"))
			requireOutcome(t, c.err, err)
			assert.Equal(t, c.attempts, a.Attempts)
			assert.EqualValues(t, 1, runs.Load())
		})
	}
}

// The first run charges and is cut off. The run that takes over finds the balance spent, and its 402 is stored.
func TestTheReplayedRefusalOfARecoveredRunProvesNothing(t *testing.T) {
	var runs atomic.Int32
	server := httptest.NewServer(middleware(t, idempotency.Config{OnAbandoned: idempotency.AbandonedRerun})(
		http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if runs.Add(1) == 1 {
				hangUp(w, req)
			}
			w.WriteHeader(http.StatusPaymentRequired)
		})))
	defer server.Close()
	c := onOne(t).client(t, client.Config{KeyLifetime: time.Hour})
	a, err := c.Do(t.Context(), "a", post(server.URL, "buy"))
	requireOutcome(t, client.ErrUnknown, err)
	assert.NotEmpty(t, a.Result.Header.Get("Idempotency-Replayed"))
	_, err = c.Retry(t.Context(), "a")
	requireOutcome(t, client.ErrUnknown, err)
	assert.EqualValues(t, 2, runs.Load())
}
