package webhook_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/webhook"
)

func TestSlackChallenge(t *testing.T) {
	t.Parallel()
	a, now := newApp(t, testdb.SQLite(t), webhook.Config{}), time.Now()
	url := a.serve(webhook.Slack(secret), pay)
	const body = `{"token":"t","challenge":"3eZbrw1a","type":"url_verification"}`
	for _, forgery := range []delivery{newDelivery(body), signSlack("a guess", now, body), signSlack(secret, now.Add(-time.Hour), body)} {
		assert.Equal(t, reply{http.StatusUnauthorized, "the signature is missing, wrong or stale\n"}, forgery.send(t, url))
	}
	assert.Equal(t, http.StatusBadRequest, signSlack(secret, now, `{"type":"url_verification"}`).send(t, url).status)
	assert.Equal(t, reply{http.StatusOK, "3eZbrw1a"}, signSlack(secret, now, body).send(t, url))
	assert.Zero(t, a.count("processed_webhook_events"))

	require.NoError(t, a.db.Close())
	assert.Equal(t, reply{http.StatusOK, "3eZbrw1a"}, signSlack(secret, now, body).send(t, url), "it needs no database")
}

func TestSlackEvents(t *testing.T) {
	t.Parallel()
	a := newApp(t, testdb.SQLite(t), webhook.Config{})
	url := a.serve(webhook.Slack(secret), pay)
	for body, want := range map[string]struct{ id, eventType string }{
		`{"type":"event_callback","event_id":"Ev1","event":{"type":"app_mention"}}`:                      {"Ev1", "app_mention"},
		`{"type":"event_callback","event_id":"Ev2","challenge":"x","event":{"type":"url_verification"}}`: {"Ev2", "url_verification"},
		`{"type":"app_rate_limited","team_id":"T1","minute_rate_limited": 60 }`:                          {"app_rate_limited:T1:60", "app_rate_limited"},
		`{"type":"app_rate_limited","team_id":"T1","minute_rate_limited":120}`:                           {"app_rate_limited:T1:120", "app_rate_limited"},
	} {
		d := signSlack(secret, time.Now(), body)
		assert.Equal(t, reply{http.StatusOK, ""}, d.send(t, url))
		assert.Equal(t, reply{http.StatusOK, ""}, d.with("X-Slack-Retry-Num", "1").send(t, url))
		assert.Equal(t, 1, a.payments(want.id))
		assert.Equal(t, 1, a.count("processed_webhook_events WHERE event_id = $1 AND event_type = $2", want.id, want.eventType))
	}
	for _, body := range []string{"command=%2Fpay", `{"type":"event_callback"}`, `{"type":"app_rate_limited","team_id":"T1"}`} {
		assert.Equal(t, http.StatusBadRequest, signSlack(secret, time.Now(), body).send(t, url).status, body)
	}
}
