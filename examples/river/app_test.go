package main

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/riverqueue/river"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m, nil) }

const secret = "whsec_test"

func deliver(t *testing.T, server *httptest.Server, body string) int {
	now := time.Now().Unix()
	mac := hmac.New(sha256.New, []byte(secret))
	fmt.Fprintf(mac, "%d.%s", now, body)
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL+"/webhooks/stripe", strings.NewReader(body))
	if !assert.NoError(t, err) {
		return 0
	}
	req.Header.Set("Stripe-Signature", fmt.Sprintf("t=%d,v1=%x", now, mac.Sum(nil)))
	resp, err := server.Client().Do(req)
	if !assert.NoError(t, err) {
		return 0
	}
	defer resp.Body.Close()
	return resp.StatusCode
}

func TestOneJobForEachEvent(t *testing.T) {
	ctx, db := t.Context(), testdb.Postgres(t).Open(t)
	receipts := make(chan string, 16)
	jobs, handler, err := newApp(ctx, db, secret, func(_ context.Context, eventID string) error {
		receipts <- eventID
		return nil
	})
	require.NoError(t, err)
	server := httptest.NewServer(handler)
	defer server.Close()
	queued := func() (n int) {
		require.NoError(t, db.QueryRowContext(ctx, "SELECT count(*) FROM river_job").Scan(&n))
		return n
	}
	const paid = `{"id": "evt_1", "type": "invoice.paid"}`

	// A constraint that fails at COMMIT shows that the job shares the event's fate.
	_, err = db.ExecContext(ctx, `CREATE TABLE nothing (id TEXT PRIMARY KEY);
		ALTER TABLE processed_webhook_events ADD FOREIGN KEY (event_id) REFERENCES nothing DEFERRABLE INITIALLY DEFERRED`)
	require.NoError(t, err)
	assert.Equal(t, http.StatusInternalServerError, deliver(t, server, paid))
	assert.Zero(t, queued())
	_, err = db.ExecContext(ctx, "DROP TABLE nothing CASCADE")
	require.NoError(t, err)

	var wg sync.WaitGroup
	for range 10 {
		wg.Go(func() { assert.Equal(t, http.StatusOK, deliver(t, server, paid)) })
	}
	wg.Wait()
	assert.Equal(t, http.StatusOK, deliver(t, server, `{"id": "evt_2", "type": "customer.created"}`))
	require.Equal(t, 1, queued())

	require.NoError(t, jobs.Start(ctx))
	assert.Equal(t, "evt_1", <-receipts)
	require.NoError(t, jobs.Stop(ctx))
	assert.Empty(t, receipts)
}

func TestJobThatFailsOnceIsRetriedByRiverAlone(t *testing.T) {
	ctx, db := t.Context(), testdb.Postgres(t).Open(t)
	var attempts atomic.Int64
	jobs, handler, err := newApp(ctx, db, secret, func(_ context.Context, eventID string) error {
		assert.Equal(t, "evt_1", eventID, "each attempt gives the mailer the same key")
		if attempts.Add(1) == 1 {
			return errors.New("the mailer is down")
		}
		return nil
	})
	require.NoError(t, err)
	server := httptest.NewServer(handler)
	defer server.Close()
	events, unsubscribe := jobs.Subscribe(river.EventKindJobFailed, river.EventKindJobCompleted)
	defer unsubscribe()
	const paid = `{"id": "evt_1", "type": "invoice.paid"}`

	require.Equal(t, http.StatusOK, deliver(t, server, paid))
	require.NoError(t, jobs.Start(ctx))
	failed := <-events
	require.Equal(t, river.EventKindJobFailed, failed.Kind)
	assert.Equal(t, http.StatusOK, deliver(t, server, paid), "the event stays applied, so this adds no job")

	completed := <-events
	require.NoError(t, jobs.Stop(ctx))
	assert.Equal(t, river.EventKindJobCompleted, completed.Kind)
	assert.Equal(t, failed.Job.ID, completed.Job.ID)
	assert.EqualValues(t, 2, attempts.Load())
	var queued int
	require.NoError(t, db.QueryRowContext(ctx, "SELECT count(*) FROM river_job").Scan(&queued))
	assert.Equal(t, 1, queued)
}
