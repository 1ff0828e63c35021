package client_test

import (
	"bytes"
	"compress/gzip"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/internal/test/testenv"
)

func gzipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return b.String()
}

func TestAnAnswerThatInvitesARetryIsNoRefusal(t *testing.T) {
	testenv.Slow(t)
	f := onOne(t)
	retrying := f.client(t, client.Config{KeyLifetime: time.Hour, MaxResponseBytes: 200})
	once := f.client(t, client.Config{MaxAttempts: 1, MaxResponseBytes: 200})
	const completing = `{"name":"UNPROCESSABLE_ENTITY","details":[{"issue":"ORDER_COMPLETION_IN_PROGRESS"}]}`
	for name, c := range map[string]struct {
		answer   http.HandlerFunc
		category client.Category
	}{
		"PayPal 422":             {answer(422, completing), client.CategoryInProgress},
		"PayPal 422 in gzip":     {answer(422, gzipped(completing), "Content-Encoding", "gzip"), client.CategoryInProgress},
		"422 in Brotli":          {answer(422, "\x1b\x52\x00", "Content-Encoding", "br"), client.CategoryServer},
		"409 in deflate":         {answer(409, "\x78\x9c\xab", "Content-Encoding", "Deflate"), client.CategoryServer},
		"422 in broken gzip":     {answer(422, gzipped(completing)[:20], "Content-Encoding", "gzip"), client.CategoryServer},
		"Square's used key":      {answer(400, `{"errors":[{"code":"IDEMPOTENCY_KEY_REUSED"}]}`), client.CategoryServer},
		"Square's passing fault": {answer(400, `{"errors":[{"code":"TEMPORARY_ERROR"}]}`), client.CategoryServer},
		"Adyen 409":              {answer(409, "", "transient-error", "true"), client.CategoryInProgress},
		"Adyen 422":              {answer(422, "", "transient-error", "True"), client.CategoryInProgress},
		"Adyen 704":              {answer(422, `{"errorCode":"704","message":"request already processed or in progress"}`), client.CategoryInProgress},
		"the IETF draft's 409":   {answer(409, `{"title":"A request is outstanding for this Idempotency-Key"}`), client.CategoryInProgress},
		"Stripe 409":             {answer(409, "", "Stripe-Should-Retry", "true"), client.CategoryInProgress},
		"Stripe 400":             {answer(400, "", "Stripe-Should-Retry", "true"), client.CategoryServer},
		"Stripe 424":             {answer(424, ""), client.CategoryServer},
		"Stripe 429":             {answer(429, "", "Stripe-Should-Retry", "true"), client.CategoryRateLimit},
		"422 cut short":          {answer(422, strings.Repeat(" ", 200)+completing), client.CategoryServer},
		"400 with Retry-After":   {answer(400, "", "Retry-After", "0"), client.CategoryServer},
		"407":                    {answer(407, ""), client.CategoryAuthentication},
		"413 with Retry-After":   {answer(413, "", "Retry-After", "0"), client.CategoryRateLimit},
		"421":                    {answer(421, ""), client.CategoryRateLimit},
		"423":                    {answer(423, ""), client.CategoryInProgress},
		"425":                    {answer(425, ""), client.CategoryRateLimit},
		"499":                    {answer(499, ""), client.CategoryServer},
	} {
		t.Run(name, func(t *testing.T) {
			do := func(id string, sender *client.Client, answers ...http.HandlerFunc) (client.Action, error) {
				req := post(newRemote(t, answers...).URL, "")
				req.Header.Set("Accept-Encoding", "gzip") // so the transport leaves the body as it is
				return sender.Do(t.Context(), name+" "+id, req)
			}
			a, err := do("retried", retrying, c.answer, created)
			require.NoError(t, err)
			assert.Equal(t, 2, a.Attempts)

			want := client.ErrRejected // only if nothing can have happened
			if c.category == client.CategoryInProgress || c.category == client.CategoryServer {
				want = client.ErrUnknown
			}
			a, err = do("once", once, c.answer)
			requireOutcome(t, want, err)
			assert.Equal(t, c.category, a.Category)
		})
	}
}

func TestACodedRefusalThatCanBeReadRejects(t *testing.T) {
	c := onOne(t).client(t, client.Config{KeyLifetime: time.Hour})
	for coding, body := range map[string]string{"gzip": gzipped("declined"), "Identity": "declined"} {
		req := post(newRemote(t, answer(422, body, "Content-Encoding", coding)).URL, "")
		req.Header.Set("Accept-Encoding", coding)
		_, err := c.Do(t.Context(), coding, req)
		requireOutcome(t, client.ErrRejected, err)
	}
}

func TestAPlainRefusalOfTheFirstAttemptRejects(t *testing.T) {
	f := onOne(t)
	c := f.client(t, client.Config{KeyLifetime: time.Hour})
	for name, refusal := range map[string]http.HandlerFunc{
		"402":    answer(402, "card_declined", "Stripe-Should-Retry", "false"),
		"413":    answer(413, ""),
		"422":    answer(422, "INSTRUMENT_DECLINED", "transient-error", "false"),
		"no key": answer(400, "Idempotency-Key is missing"),
	} {
		a, err := c.Do(t.Context(), name, post(newRemote(t, refusal).URL, ""))
		requireOutcome(t, client.ErrRejected, err)
		assert.Equal(t, 1, a.Attempts, name)
	}
}

// The first attempt went through, which is why its repeat is refused.
func TestARefusalAfterALostReplyIsSentOnceMoreAndStaysUnknown(t *testing.T) {
	f := onOne(t)
	for name, config := range map[string]client.Config{
		"no lookup":          {KeyLifetime: time.Hour},
		"a lookup that lags": {KeyLifetime: time.Hour, Lookup: notFound, SettleTime: time.Hour},
	} {
		config.Account = name
		c := f.client(t, config)
		for id, refusal := range map[string]http.HandlerFunc{
			"402": answer(402, "balance too low"), "422": answer(422, "PREVIOUSLY_VOIDED"), "404": answer(404, ""),
		} {
			remote := newRemote(t, hangUp, refusal)
			_, err := c.Do(t.Context(), id, post(remote.URL, ""))
			requireOutcome(t, client.ErrUnknown, err)
			require.NoError(t, c.Reconcile(t.Context()))
			assert.Len(t, remote.requests(), 3, "%s, %s", name, id)
		}
	}
}

func TestAReplayOrALateLookupSettlesARefusal(t *testing.T) {
	f := onOne(t)
	declined := answer(402, "card_declined")
	remote := newRemote(t, hangUp, declined, answer(402, "card_declined", "Idempotent-Replayed", "true"))
	_, err := f.client(t, client.Config{KeyLifetime: time.Hour}).Do(t.Context(), "replayed", post(remote.URL, ""))
	requireOutcome(t, client.ErrRejected, err)
	assert.Len(t, remote.requests(), 3)

	c := f.client(t, client.Config{KeyLifetime: 24 * time.Hour, Lookup: notFound, SettleTime: time.Hour})
	_, err = c.Do(t.Context(), "looked up", post(newRemote(t, hangUp, declined).URL, ""))
	requireOutcome(t, client.ErrUnknown, err)
	f.age(t, time.Hour)
	_, err = c.Send(t.Context(), "looked up")
	requireOutcome(t, client.ErrRejected, err)
}

func TestADurationWithoutItsUnitIsRefused(t *testing.T) {
	f := onOne(t)
	f.client(t, client.Config{SettleTime: -1, UnknownAfter: time.Millisecond})
	for field, config := range map[string]client.Config{
		"HTTPClient.Timeout": {HTTPClient: &http.Client{Timeout: 30}}, "KeyLifetime": {KeyLifetime: 86400}, "KeepTryingFor": {KeepTryingFor: 86400},
		"MinBackoff": {MinBackoff: 1}, "MaxBackoff": {MaxBackoff: 30}, "SendWithin": {SendWithin: 60}, "SettleTime": {SettleTime: 30},
		"UnknownAfter": {UnknownAfter: 300}, "Retention": {Retention: 100 * 86400},
	} {
		_, err := client.New(t.Context(), f.db, config)
		assert.ErrorContains(t, err, "Config."+field)
		assert.ErrorContains(t, err, "unit")
	}
}
