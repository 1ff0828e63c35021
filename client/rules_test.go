package client_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/client"
)

// requireOutcome checks that err is want, and none of the other outcomes.
func requireOutcome(t *testing.T, want, err error) {
	t.Helper()
	require.ErrorIs(t, err, want)
	for _, other := range []error{client.ErrRejected, client.ErrUnknown, client.ErrPending, client.ErrMismatch} {
		if !errors.Is(other, want) {
			require.NotErrorIs(t, err, other)
		}
	}
}

func TestEachAnswerHasItsRule(t *testing.T) {
	f := onOne(t)
	type answers = []http.HandlerFunc
	keyed, keyless := f.client(t, client.Config{KeyLifetime: time.Hour, MaxAttempts: 3}), f.client(t, client.Config{MaxAttempts: 3})
	settled := f.client(t, client.Config{MaxAttempts: 3, Lookup: notFound, SettleTime: -1})
	asking := f.client(t, client.Config{MaxAttempts: 3, Lookup: notFound, KeyLifetime: time.Hour})
	inBody := f.client(t, client.Config{Classify: func(r client.Result) client.Category {
		return client.Category(bytes.TrimPrefix(r.Body, []byte(r.Header.Get("Prefix"))))
	}})
	brokenOff := answer(200, "half", "Content-Length", "100")

	for name, c := range map[string]struct {
		sender   *client.Client
		answers  answers
		state    client.State
		err      error
		attempts int
		category client.Category
	}{
		"201":                  {keyless, answers{created}, client.Terminal, nil, 1, client.CategorySuccess},
		"202":                  {keyed, answers{answer(202, "")}, client.Acknowledged, nil, 1, client.CategoryAccepted},
		"400":                  {keyed, answers{answer(400, "")}, client.Rejected, client.ErrRejected, 1, client.CategoryValidation},
		"409":                  {keyed, answers{answer(409, "sold out")}, client.Rejected, client.ErrRejected, 1, client.CategoryValidation},
		"401 once":             {keyless, answers{answer(401, ""), created}, client.Terminal, nil, 2, client.CategorySuccess},
		"403 twice":            {keyed, answers{answer(403, "")}, client.Submitted, client.ErrPending, 2, client.CategoryAuthentication},
		"429 once":             {keyless, answers{answer(429, ""), created}, client.Terminal, nil, 2, client.CategorySuccess},
		"429 always":           {keyed, answers{answer(429, "")}, client.Rejected, client.ErrRejected, 3, client.CategoryRateLimit},
		"500 once":             {keyed, answers{answer(500, ""), created}, client.Terminal, nil, 2, client.CategorySuccess},
		"500 always":           {keyed, answers{answer(500, "")}, client.Unknown, client.ErrUnknown, 3, client.CategoryServer},
		"500 replayed":         {keyed, answers{answer(500, ""), answer(500, "", "Idempotent-Replayed", "true")}, client.Unknown, client.ErrUnknown, 2, client.CategoryServer},
		"500 without a key":    {keyless, answers{answer(500, ""), created}, client.Unknown, client.ErrUnknown, 1, client.CategoryServer},
		"408":                  {keyless, answers{answer(408, "")}, client.Unknown, client.ErrUnknown, 1, client.CategoryServer},
		"303":                  {keyless, answers{answer(303, "", "Location", "/next"), created}, client.Unknown, client.ErrUnknown, 1, client.CategoryServer},
		"409 Retry-After":      {keyed, answers{answer(409, "", "Retry-After", "0")}, client.Unknown, client.ErrUnknown, 3, client.CategoryInProgress},
		"409 Stripe":           {keyless, answers{answer(409, `{"error":{"code":"idempotency_key_in_use"}}`)}, client.Unknown, client.ErrUnknown, 1, client.CategoryInProgress},
		"409 PayPal":           {keyless, answers{answer(409, `{"details":[{"issue":"PREVIOUS_REQUEST_IN_PROGRESS"}]}`)}, client.Unknown, client.ErrUnknown, 1, client.CategoryInProgress},
		"409 unreplayable":     {keyless, answers{answer(409, `{"code":"idempotency_unreplayable"}`)}, client.Unknown, client.ErrUnknown, 1, client.CategoryServer},
		"200 broken off":       {keyless, answers{brokenOff}, client.Unknown, client.ErrUnknown, 1, client.CategoryTransport},
		"lost":                 {keyed, answers{hangUp, created}, client.Terminal, nil, 2, client.CategorySuccess},
		"lost without a key":   {keyless, answers{hangUp, created}, client.Unknown, client.ErrUnknown, 1, client.CategoryTransport},
		"lost, 400":            {keyed, answers{hangUp, answer(400, "")}, client.Unknown, client.ErrUnknown, 3, client.CategoryValidation},
		"lost, 401":            {keyed, answers{hangUp, answer(401, "")}, client.Unknown, client.ErrUnknown, 3, client.CategoryAuthentication},
		"lost, 429":            {keyed, answers{hangUp, answer(429, "")}, client.Unknown, client.ErrUnknown, 3, client.CategoryRateLimit},
		"lost, 400 replayed":   {keyed, answers{hangUp, answer(400, "", "Idempotency-Replayed", "k")}, client.Rejected, client.ErrRejected, 2, client.CategoryValidation},
		"lost twice, replayed": {keyed, answers{hangUp, hangUp, answer(402, "", "Idempotency-Replayed", "k")}, client.Unknown, client.ErrUnknown, 3, client.CategoryValidation},
		"lost, busy, replayed": {keyed, answers{hangUp, answer(409, `{"code":"idempotency_in_progress"}`), answer(402, "", "Idempotency-Replayed", "k")}, client.Rejected, client.ErrRejected, 3, client.CategoryValidation},
		"lost, 200 refused":    {keyed, answers{hangUp, answer(200, `{"resultCode":"Refused"}`)}, client.Unknown, client.ErrUnknown, 3, client.CategoryValidation},
		"503 outcome unknown":  {keyed, answers{answer(503, `{"code":"idempotency_outcome_unknown"}`), answer(409, `{"code":"idempotency_outcome_unknown"}`)}, client.Unknown, client.ErrUnknown, 3, client.CategoryServer},
		"lost, not replayed":   {keyed, answers{hangUp, answer(400, "", "Idempotent-Replayed", "False")}, client.Unknown, client.ErrUnknown, 3, client.CategoryValidation},
		"lost, 402":            {keyed, answers{hangUp, answer(402, "")}, client.Unknown, client.ErrUnknown, 3, client.CategoryValidation},
		"lost, 422":            {keyed, answers{hangUp, answer(422, "no funds")}, client.Unknown, client.ErrUnknown, 3, client.CategoryValidation},
		"lost, 422 mismatch":   {keyed, answers{hangUp, answer(422, `{"code":"idempotency_mismatch"}`)}, client.Unknown, client.ErrUnknown, 3, client.CategoryValidation},
		"lost, 422 captured":   {keyed, answers{hangUp, answer(422, `ORDER_ALREADY_CAPTURED`)}, client.Unknown, client.ErrUnknown, 3, client.CategoryValidation},
		"lost, found":          {f.client(t, client.Config{KeyLifetime: time.Hour, Lookup: finds(client.Terminal)}), answers{hangUp}, client.Terminal, nil, 1, client.CategoryTransport},
		"lost, found open":     {f.client(t, client.Config{Lookup: finds(client.Acknowledged)}), answers{hangUp}, client.Acknowledged, nil, 1, client.CategoryTransport},
		"lost, found as what":  {f.client(t, client.Config{KeyLifetime: time.Hour, Lookup: finds("")}), answers{hangUp}, client.Unknown, client.ErrUnknown, 1, client.CategoryTransport},
		"missing, too soon":    {f.client(t, client.Config{Lookup: notFound}), answers{hangUp, created}, client.Unknown, client.ErrUnknown, 1, client.CategoryTransport},
		"missing, with a key":  {f.client(t, client.Config{KeyLifetime: time.Hour, Lookup: notFound}), answers{hangUp, created}, client.Terminal, nil, 2, client.CategorySuccess},
		"missing, but slow":    {f.client(t, client.Config{KeyLifetime: time.Hour, Lookup: notFound, MaxAttempts: 2}), answers{hangUp, answer(409, "", "Retry-After", "0")}, client.Unknown, client.ErrUnknown, 2, client.CategoryInProgress},
		"missing, key, 400":    {asking, answers{hangUp, answer(400, "")}, client.Unknown, client.ErrUnknown, 3, client.CategoryValidation},
		"missing, key, 409":    {asking, answers{hangUp, answer(409, "")}, client.Unknown, client.ErrUnknown, 3, client.CategoryValidation},
		"missing, duplicate":   {asking, answers{hangUp, answer(400, "Duplicate order sent.")}, client.Unknown, client.ErrUnknown, 3, client.CategoryValidation},
		"missing, key, spent":  {asking, answers{hangUp}, client.Unknown, client.ErrUnknown, 3, client.CategoryTransport},
		"lost, 422 paid":       {keyed, answers{hangUp, answer(422, "Invoice is already paid")}, client.Unknown, client.ErrUnknown, 3, client.CategoryValidation},
		"lost, brief key":      {f.client(t, client.Config{KeyLifetime: 30 * time.Second}), answers{hangUp, created}, client.Terminal, nil, 2, client.CategorySuccess},
		"missing":              {settled, answers{hangUp, created}, client.Terminal, nil, 2, client.CategorySuccess},
		"missing, 400":         {settled, answers{hangUp, answer(400, "")}, client.Rejected, client.ErrRejected, 2, client.CategoryValidation},
		"missing always":       {settled, answers{hangUp}, client.Rejected, client.ErrRejected, 3, client.CategoryTransport},
		"classified":           {inBody, answers{answer(200, "is:validation", "Prefix", "is:")}, client.Rejected, client.ErrRejected, 1, client.CategoryValidation},
		"not classified":       {inBody, answers{answer(200, "")}, client.Terminal, nil, 1, client.CategorySuccess},
		"misclassified":        {inBody, answers{answer(200, "fine")}, client.Unknown, client.ErrUnknown, 1, client.CategoryServer},
	} {
		t.Run(name, func(t *testing.T) {
			remote := newRemote(t, c.answers...)
			a, err := c.sender.Do(t.Context(), name, post(remote.URL, "buy"))
			requireOutcome(t, c.err, err)
			assert.Equal(t, c.state, a.State)
			assert.Equal(t, c.attempts, a.Attempts)
			assert.Equal(t, c.category, a.Category)
			assert.Len(t, remote.requests(), c.attempts)
			for _, req := range remote.requests() {
				assert.Equal(t, a.Key+" buy", req.Header.Get("Idempotency-Key")+" "+req.body)
			}
		})
	}
}

func TestNothingIsSentOnceTheKeyMayBeForgotten(t *testing.T) {
	onAny(t, func(t *testing.T, f *fixture) {
		remote := newRemote(t, answer(503, "", "Retry-After", "600"))
		var alerts atomic.Int32
		c := f.client(t, client.Config{KeyLifetime: time.Hour, OnUnknown: func(context.Context, client.Action) { alerts.Add(1) }})
		_, err := c.Do(t.Context(), "a", post(remote.URL, ""))
		requireOutcome(t, client.ErrUnknown, err)
		require.NoError(t, c.Reconcile(t.Context()))
		assert.Zero(t, alerts.Load())

		f.age(t, 11*time.Minute)
		require.NoError(t, c.Reconcile(t.Context()))
		assert.Len(t, remote.requests(), 2)

		f.age(t, 44*time.Minute)
		require.NoError(t, c.Reconcile(t.Context()))
		a, err := c.Send(t.Context(), "a")
		requireOutcome(t, client.ErrUnknown, err)
		assert.Len(t, remote.requests(), 2)
		assert.EqualValues(t, 1, alerts.Load())
		assert.NotZero(t, a.AlertedAt)
		assert.Contains(t, f.logs.String(), `"level":"ERROR","msg":"idempotency: an action's outcome is still unknown"`)
	})
}

func TestNotFoundCountsAfterSettleTime(t *testing.T) {
	onAny(t, func(t *testing.T, f *fixture) {
		remote := newRemote(t, hangUp, created)
		down := errors.New("the lookup is down")
		lookupErr := down
		c := f.client(t, client.Config{SettleTime: time.Hour, Lookup: func(context.Context, client.Action) (client.Update, bool, error) {
			return client.Update{}, false, lookupErr
		}})
		_, err := c.Do(t.Context(), "a", post(remote.URL, ""))
		requireOutcome(t, client.ErrUnknown, err)
		require.ErrorIs(t, err, down)

		for _, step := range []struct {
			after    time.Duration
			err      error
			requests int
		}{{50 * time.Minute, nil, 1}, {10 * time.Minute, down, 1}, {0, nil, 2}} {
			f.age(t, step.after)
			lookupErr = step.err
			require.NoError(t, c.Reconcile(t.Context()))
			require.Len(t, remote.requests(), step.requests)
		}
		assert.Equal(t, client.Terminal, get(t, c, "a").State)
	})
}

func TestAnAcknowledgedActionIsNeverSentAgain(t *testing.T) {
	f := onOne(t)
	remote := newRemote(t, answer(202, "order 7"))
	c := f.client(t, client.Config{Lookup: notFound, SettleTime: -1})
	for range 2 {
		_, err := c.Do(t.Context(), "a", post(remote.URL, ""))
		require.NoError(t, err)
		f.age(t, time.Hour)
		require.NoError(t, c.Reconcile(t.Context()))
	}
	require.NoError(t, f.client(t, client.Config{Lookup: finds(client.Terminal)}).Reconcile(t.Context()))
	a := get(t, c, "a")
	assert.Equal(t, client.Terminal, a.State)
	assert.Equal(t, "order 7", string(a.Result.Body))
	assert.Len(t, remote.requests(), 1)
}

func TestAStaleActionIsRejectedUnsent(t *testing.T) {
	f := onOne(t)
	remote := newRemote(t, created)
	c := f.client(t, client.Config{SendWithin: time.Minute})
	f.prepare(t, c, remote.URL, "a")
	f.age(t, time.Minute)
	_, err := c.Send(t.Context(), "a")
	requireOutcome(t, client.ErrRejected, err)
	assert.ErrorContains(t, err, "SendWithin")

	slow := f.client(t, client.Config{SendWithin: 200 * time.Millisecond, Authorize: func(*http.Request, time.Time) error {
		time.Sleep(250 * time.Millisecond)
		return nil
	}})
	_, err = slow.Do(t.Context(), "b", post(remote.URL, ""))
	requireOutcome(t, client.ErrRejected, err)
	assert.Empty(t, remote.requests())
}

func TestRetryAfterIsSavedForReconcile(t *testing.T) {
	f := onOne(t)
	behind := time.Now().Add(-5 * time.Hour).UTC()
	for name, refusal := range map[string]http.HandlerFunc{
		"seconds": answer(429, "", "Retry-After", "3600"),
		"date":    answer(429, "", "Date", behind.Format(http.TimeFormat), "Retry-After", behind.Add(time.Hour).Format(http.TimeFormat)),
	} {
		t.Run(name, func(t *testing.T) {
			remote := newRemote(t, refusal, created)
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
			defer cancel()
			a, err := f.client(t, client.Config{}).Do(ctx, "a", post(remote.URL, ""))
			requireOutcome(t, client.ErrPending, err)
			assert.WithinDuration(t, a.UpdatedAt.Add(time.Hour), a.NextAttemptAt, time.Second)

			restarted := f.client(t, client.Config{})
			require.NoError(t, restarted.Reconcile(ctx))
			assert.Len(t, remote.requests(), 1)
			f.age(t, 61*time.Minute)
			require.NoError(t, restarted.Reconcile(ctx))
			assert.Equal(t, client.Terminal, get(t, restarted, "a").State)
		})
	}
}

func TestAuthorizeSignsEachAttemptOnTheRemotesClock(t *testing.T) {
	f := onOne(t)
	ahead := time.Now().Add(3 * time.Hour)
	remote := newRemote(t, answer(401, "", "Date", ahead.UTC().Format(http.TimeFormat)), created)
	var times []time.Time
	c := f.client(t, client.Config{Header: "paypal-request-id", Authorize: func(req *http.Request, now time.Time) error {
		times = append(times, now)
		body, err := io.ReadAll(req.Body)
		req.Header.Add("Signature", req.Header.Get("PayPal-Request-Id")+string(body))
		return err
	}})
	a, err := c.Do(t.Context(), "a", post(remote.URL, "buy"))
	require.NoError(t, err)
	require.Len(t, times, 2)
	assert.WithinDuration(t, time.Now(), times[0], time.Hour)
	assert.WithinDuration(t, ahead, times[1], time.Hour)
	last := remote.requests()[1]
	assert.Equal(t, []string{a.Key + "buy"}, last.Header["Signature"])
	assert.Equal(t, "buy", last.body)
}

func TestNothingIsSentWhenAuthorizeGoesWrong(t *testing.T) {
	f := onOne(t)
	remote := newRemote(t, created)
	for cause, authorize := range map[string]func(*http.Request) error{
		"vault is sealed":  func(*http.Request) error { return errors.New("vault is sealed") },
		"changed the body": func(r *http.Request) error { r.Body = io.NopCloser(strings.NewReader("sell")); return nil },
		"changed the key":  func(r *http.Request) error { r.Header.Set("Idempotency-Key", "mine"); return nil },
		"line break":       func(r *http.Request) error { r.Header.Set("Authorization", "token\n"); return nil },
	} {
		c := f.client(t, client.Config{KeyLifetime: time.Hour, Authorize: func(r *http.Request, _ time.Time) error { return authorize(r) }})
		_, err := c.Do(t.Context(), cause, post(remote.URL, "buy"))
		requireOutcome(t, client.ErrPending, err)
		assert.Regexp(t, "Config.Authorize: .*"+cause, err.Error())
	}
	assert.Empty(t, remote.requests())
}

func TestTheCallersContextEndsTheCallNotTheAction(t *testing.T) {
	onEach(t, func(t *testing.T, f *fixture) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		remote := newRemote(t, func(_ http.ResponseWriter, req *http.Request) {
			cancel()
			<-req.Context().Done()
		}, created)
		c := f.client(t, client.Config{KeyLifetime: time.Hour})
		a, err := c.Do(ctx, "a", post(remote.URL, ""))
		requireOutcome(t, client.ErrUnknown, err)
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, client.Unknown, a.State)

		f.age(t, time.Second)
		require.NoError(t, c.Reconcile(t.Context()))
		assert.Equal(t, client.Terminal, get(t, c, "a").State)
	})
}

func TestAnAttemptThatTheCallerEndsBeforeItLeavesIsNotCounted(t *testing.T) {
	f := onOne(t)
	remote := newRemote(t, created)
	ctx, cancel := context.WithCancel(t.Context())
	c := f.client(t, client.Config{MaxAttempts: 1, Authorize: func(*http.Request, time.Time) error { cancel(); return nil }})
	_, err := c.Do(ctx, "a", post(remote.URL, ""))
	requireOutcome(t, client.ErrPending, err)

	a, err := c.Do(ctx, "b", post(remote.URL, ""))
	requireOutcome(t, client.ErrUnknown, err)
	require.ErrorContains(t, err, "call Do again")
	assert.Empty(t, a.ID)

	f.age(t, time.Second)
	require.NoError(t, c.Reconcile(t.Context()))
	assert.Equal(t, client.Terminal, get(t, c, "a").State)
	assert.Len(t, remote.requests(), 1)
}

func TestAnActionThatStaysAcknowledgedRaisesOneAlert(t *testing.T) {
	f := onOne(t)
	var alerts []client.State
	c := f.client(t, client.Config{OnUnknown: func(_ context.Context, a client.Action) { alerts = append(alerts, a.State) }})
	_, err := c.Do(t.Context(), "a", post(newRemote(t, answer(202, "")).URL, ""))
	require.NoError(t, err)
	for _, step := range []struct{ days, alerts int }{{20, 0}, {2, 1}, {100, 1}} {
		f.age(t, time.Duration(step.days)*24*time.Hour)
		require.NoError(t, c.Reconcile(t.Context()))
		require.Len(t, alerts, step.alerts)
	}
	assert.Equal(t, client.Acknowledged, alerts[0])
}
