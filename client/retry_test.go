package client_test

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/internal/test/testenv"
)

// outage answers status until it is ended.
func outage(t *testing.T, status int) (r *remote, end func()) {
	var over atomic.Bool
	return newRemote(t, func(w http.ResponseWriter, _ *http.Request) {
		if !over.Load() {
			w.WriteHeader(status)
		}
	}), func() { over.Store(true) }
}

func TestRetryGrantsNewAttemptsUnderTheSameKey(t *testing.T) {
	onAny(t, func(t *testing.T, f *fixture) {
		remote, end := outage(t, 503)
		c := f.client(t, client.Config{KeyLifetime: time.Hour, MaxAttempts: 3})
		_, err := c.Do(t.Context(), "a", post(remote.URL, "buy"))
		requireOutcome(t, client.ErrUnknown, err)
		require.ErrorIs(t, err, client.ErrAttemptsUsedUp)
		assert.Contains(t, f.logs.String(), `"level":"ERROR","msg":"idempotency: an action's attempts are used up`)
		s := summaries(t, c.ListUnresolved(t.Context()))[0]
		assert.True(t, s.Stalled && s.CanRetry)

		a, err := c.Retry(t.Context(), "a")
		require.ErrorIs(t, err, client.ErrAttemptsUsedUp)
		assert.Equal(t, 6, a.Attempts)
		assert.Nil(t, a.Conflict)

		end()
		var operators sync.WaitGroup
		for range 4 {
			operators.Go(func() {
				if _, err := c.Retry(t.Context(), "a"); err != nil {
					assert.ErrorContains(t, err, "under way elsewhere")
					assert.NotErrorIs(t, err, client.ErrUnsafeRetry)
				}
			})
		}
		operators.Wait()
		assert.Equal(t, client.Terminal, get(t, c, "a").State)
		require.Len(t, remote.requests(), 7)
		for _, req := range remote.requests() {
			assert.Equal(t, a.Key+" buy", req.Header.Get("Idempotency-Key")+" "+req.body)
		}
	})
}

func TestRetrySendsOnlyWhereARepeatIsSafe(t *testing.T) {
	f := onOne(t)
	keyed := client.Config{KeyLifetime: time.Hour}
	for name, c := range map[string]struct {
		config client.Config
		first  http.HandlerFunc
		after  time.Duration
		err    error
		sent   bool
	}{
		"key remembered":     {keyed, hangUp, 50 * time.Minute, nil, true},
		"in a long backoff":  {client.Config{KeyLifetime: time.Hour, MinBackoff: 2 * time.Hour}, hangUp, 0, nil, true},
		"a replayed 500":     {keyed, answer(500, "", "Idempotent-Replayed", "true"), 0, nil, true},
		"key forgotten":      {keyed, hangUp, 55 * time.Minute, client.ErrUnknown, false},
		"no key":             {client.Config{}, hangUp, 0, client.ErrUnknown, false},
		"stale":              {client.Config{KeyLifetime: time.Hour, SendWithin: 10 * time.Minute}, hangUp, 10 * time.Minute, client.ErrUnknown, false},
		"ruled out":          {client.Config{Lookup: notFound, SettleTime: time.Hour}, hangUp, time.Hour, nil, true},
		"acknowledged":       {keyed, answer(202, ""), 0, nil, false},
		"acknowledged, asks": {client.Config{Lookup: notFound}, answer(202, ""), 0, nil, false},
		"terminal":           {keyed, created, 0, nil, false},
		"rejected":           {keyed, answer(402, ""), 0, client.ErrRejected, false},
	} {
		t.Run(name, func(t *testing.T) {
			c.config.MaxAttempts = 1
			remote, sender := newRemote(t, c.first, created), f.client(t, c.config)
			_, _ = sender.Do(t.Context(), "a", post(remote.URL, ""))
			f.age(t, c.after)
			for _, s := range summaries(t, sender.ListUnresolved(t.Context())) {
				assert.Equal(t, c.sent, s.CanRetry)
			}
			a, err := sender.Retry(t.Context(), "a")
			requireOutcome(t, c.err, err)
			assert.Equal(t, c.sent, len(remote.requests()) == 2)
			if a.State == client.Unknown {
				assert.ErrorIs(t, err, client.ErrUnsafeRetry)
			}
		})
	}

	remote, c := newRemote(t, hangUp), f.client(t, client.Config{Lookup: notFound, SettleTime: time.Hour})
	_, _ = c.Do(t.Context(), "too soon", post(remote.URL, ""))
	_, err := c.Retry(t.Context(), "too soon")
	requireOutcome(t, client.ErrUnknown, err)
	assert.Len(t, remote.requests(), 1)
	_, err = c.Retry(t.Context(), "no such action")
	requireOutcome(t, client.ErrNotFound, err)
}

func TestAGrantOutlastsItsCallAndKeepsRetryAfter(t *testing.T) {
	f := onOne(t)
	remote := newRemote(t, answer(503, "", "Retry-After", "600"), created)
	config := client.Config{KeyLifetime: time.Hour, MaxAttempts: 1}
	_, _ = f.client(t, config).Do(t.Context(), "a", post(remote.URL, ""))
	_, err := f.client(t, config).Retry(t.Context(), "a")
	requireOutcome(t, client.ErrUnknown, err)
	assert.NotErrorIs(t, err, client.ErrAttemptsUsedUp)
	assert.Len(t, remote.requests(), 1)

	f.age(t, 11*time.Minute)
	restarted := f.client(t, config)
	require.NoError(t, restarted.Reconcile(t.Context()))
	assert.Equal(t, client.Terminal, get(t, restarted, "a").State)
}

func TestKeepTryingForOutlastsAnOutage(t *testing.T) {
	testenv.Slow(t)
	f := onOne(t)
	for name, c := range map[string]struct {
		status        int
		keepTryingFor time.Duration
		during        error
		lasts         time.Duration
		state         client.State
	}{
		"503 ends":                    {503, 24 * time.Hour, client.ErrUnknown, 15 * time.Hour, client.Terminal},
		"429 ends":                    {429, 24 * time.Hour, client.ErrPending, 17 * time.Hour, client.Terminal},
		"503 outlasts the key":        {503, 99 * time.Hour, client.ErrUnknown, 17 * time.Hour, client.Unknown},
		"503 outlasts KeepTryingFor ": {503, 12 * time.Hour, client.ErrUnknown, 7 * time.Hour, client.Unknown},
		"429 outlasts KeepTryingFor":  {429, 12 * time.Hour, client.ErrPending, 7 * time.Hour, client.Rejected},
	} {
		t.Run(name, func(t *testing.T) {
			remote, end := outage(t, c.status)
			sender := f.client(t, client.Config{KeyLifetime: 24 * time.Hour, KeepTryingFor: c.keepTryingFor, MaxAttempts: 2})
			a, err := sender.Do(t.Context(), "a", post(remote.URL, ""))
			requireOutcome(t, c.during, err)
			assert.NotErrorIs(t, err, client.ErrAttemptsUsedUp)
			assert.Equal(t, 2, a.Attempts, "the caller does not wait for more")
			for range 6 {
				f.age(t, time.Hour)
				require.NoError(t, sender.Reconcile(t.Context()))
			}
			require.Len(t, remote.requests(), 8)

			f.age(t, c.lasts)
			end()
			require.NoError(t, sender.Reconcile(t.Context()))
			assert.Equal(t, c.state, get(t, sender, "a").State)
			assert.Equal(t, c.state == client.Terminal, len(remote.requests()) == 9)
		})
	}
}

func TestTheLogSaysOnceThatAnOutageHasOutlastedTheKey(t *testing.T) {
	const usedUp = `"level":"ERROR","msg":"idempotency: an action's attempts are used up`
	for name, c := range map[string]struct {
		age      time.Duration
		requests int
	}{
		"the last attempt ends too late for another": {21 * time.Hour, 3},
		"the next attempt is not made in time":       {22 * time.Hour, 2},
	} {
		t.Run(name, func(t *testing.T) {
			f := onOne(t)
			remote := newRemote(t, answer(503, ""), answer(503, ""), answer(503, "", "Retry-After", "3600"))
			sender := f.client(t, client.Config{KeyLifetime: 24 * time.Hour, KeepTryingFor: 24 * time.Hour, MaxAttempts: 2})
			_, err := sender.Do(t.Context(), "a", post(remote.URL, ""))
			requireOutcome(t, client.ErrUnknown, err)
			require.NotContains(t, f.logs.String(), usedUp)

			for _, d := range []time.Duration{c.age, 0, 99 * time.Hour} {
				f.age(t, d)
				require.NoError(t, sender.Reconcile(t.Context()))
				assert.Equal(t, 1, strings.Count(f.logs.String(), usedUp))
			}
			assert.Len(t, remote.requests(), c.requests)
		})
	}
}

func TestASlowLookupDoesNotHoldACallerPastMaxAttempts(t *testing.T) {
	f := onOne(t)
	c := f.client(t, client.Config{KeyLifetime: time.Hour, KeepTryingFor: time.Hour, MaxAttempts: 2,
		Lookup: func(context.Context, client.Action) (client.Update, bool, error) {
			f.age(t, time.Second) // the backoff passes meanwhile
			return client.Update{}, false, nil
		}})
	a, err := c.Do(t.Context(), "a", post(newRemote(t, hangUp, hangUp, created).URL, ""))
	requireOutcome(t, client.ErrUnknown, err)
	assert.Equal(t, 2, a.Attempts)
}

func TestAnAttemptIsRepeatedOnlyUnderWhatWasDeclaredWhenItBegan(t *testing.T) {
	onAny(t, func(t *testing.T, f *fixture) {
		for name, c := range map[string]struct {
			before, after client.Config
			want          client.State
		}{
			"a key is added":        {client.Config{}, client.Config{KeyLifetime: 24 * time.Hour}, client.Unknown},
			"a key is lengthened":   {client.Config{KeyLifetime: time.Hour}, client.Config{KeyLifetime: 24 * time.Hour}, client.Unknown},
			"a key is withdrawn":    {client.Config{KeyLifetime: 24 * time.Hour}, client.Config{}, client.Unknown},
			"a lookup is added":     {client.Config{}, client.Config{Lookup: notFound}, client.Unknown},
			"settling is hurried":   {client.Config{Lookup: notFound, SettleTime: 9 * time.Hour}, client.Config{Lookup: notFound}, client.Unknown},
			"both keep the key":     {client.Config{KeyLifetime: 3 * time.Hour}, client.Config{KeyLifetime: 24 * time.Hour}, client.Terminal},
			"both have a lookup":    {client.Config{Lookup: notFound}, client.Config{Lookup: notFound}, client.Terminal},
			"a new lookup finds it": {client.Config{}, client.Config{Lookup: finds(client.Rejected)}, client.Rejected},
		} {
			c.before.Account, c.after.Account, c.before.MaxAttempts = name, name, 1
			remote := newRemote(t, hangUp, created)
			_, _ = f.client(t, c.before).Do(t.Context(), "a", post(remote.URL, ""))
			f.age(t, 2*time.Hour)
			deployed := f.client(t, c.after)
			require.NoError(t, deployed.Reconcile(t.Context()))
			a, _ := deployed.Retry(t.Context(), "a")
			assert.Equal(t, c.want, a.State, name)
			assert.Equal(t, c.want == client.Terminal, len(remote.requests()) == 2, name)
		}
	})
}
