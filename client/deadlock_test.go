package client_test

import (
	"context"
	"database/sql"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/sqlstore"
	"github.com/idempotency/idempotency/webhook"
)

// inHandler runs work as a protected handler whose store is in db. Its context ends a call that hangs.
func inHandler(t *testing.T, db *sql.DB, work func(context.Context)) {
	store, err := sqlstore.New(t.Context(), db, sqlstore.Config{})
	require.NoError(t, err)
	req, w := httptest.NewRequest(http.MethodPost, "/", nil), httptest.NewRecorder()
	req.Header.Set("Idempotency-Key", "k")
	middleware(t, idempotency.Config{Store: store, StoreTimeout: time.Minute})(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		ctx, cancel := context.WithTimeout(req.Context(), 20*time.Second)
		defer cancel()
		work(ctx)
	})).ServeHTTP(w, req)
	require.Equal(t, http.StatusOK, w.Code)
}

func TestACallInsideATransactionIsRefusedOnlyIfItWouldDeadlock(t *testing.T) {
	same := func(f *fixture, _ *testing.T) *sql.DB { return f.db }
	secondPool := func(f *fixture, t *testing.T) *sql.DB { return f.source.Open(t) }
	otherFile := func(_ *fixture, t *testing.T) *sql.DB { return testdb.SQLite(t).Open(t) }
	for name, c := range map[string]struct {
		source        func(testing.TB) testdb.Source
		conns         int
		store         func(*fixture, *testing.T) *sql.DB
		reads, writes bool
	}{
		"SQLite":                    {testdb.SQLite, 4, same, true, false},
		"SQLite, a pool of one":     {testdb.SQLite, 1, same, false, false},
		"SQLite, a second pool":     {testdb.SQLite, 1, secondPool, true, false},
		"SQLite, another file":      {testdb.SQLite, 1, otherFile, true, true},
		"PostgreSQL":                {testdb.PostgresSchema, 2, same, true, true},
		"PostgreSQL, a pool of one": {testdb.PostgresSchema, 1, same, false, false},
		"PostgreSQL, a second pool": {testdb.PostgresSchema, 1, secondPool, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := &fixture{source: c.source(t)}
			f.db = f.source.Open(t)
			f.db.SetMaxOpenConns(c.conns)
			remote, sender := newRemote(t, created), f.client(t, client.Config{})
			f.prepare(t, sender, remote.URL, "prepared")
			check := func(works bool, advice string, err error) {
				t.Helper()
				if works {
					assert.NoError(t, err)
				} else if assert.Error(t, err) {
					assert.Regexp(t, "would deadlock.*"+advice, err.Error())
				}
			}

			inHandler(t, c.store(f, t), func(ctx context.Context) {
				_, err := sender.Do(ctx, "before", post(remote.URL, ""))
				assert.NoError(t, err, "the transaction has not begun")
				_, err = sqlstore.Tx(ctx)
				assert.NoError(t, err)

				_, err = sender.Do(ctx, "inside", post(remote.URL, ""))
				check(c.writes, "Prepare", err)
				_, err = sender.Send(ctx, "prepared")
				check(c.writes, "Prepare", err)
				_, err = sender.Retry(ctx, "prepared")
				check(c.writes, "outside", err)
				_, err = sender.Apply(ctx, "before", client.Update{State: client.Terminal})
				check(c.writes, "ApplyTx", err)
				check(c.writes, "outside", sender.Reconcile(ctx))
				_, err = sender.Prune(ctx)
				check(c.writes, "outside", err)

				_, err = sender.Send(ctx, "before")
				check(c.reads, "Prepare", err)
				_, err = sender.Get(ctx, "before")
				check(c.reads, "GetTx", err)
				_, err = sender.Unresolved(ctx)
				check(c.reads, "outside", err)
				for _, err := range sender.ListUnresolved(ctx) {
					check(c.reads, "outside", err)
				}
			})
			if !c.writes {
				assert.Len(t, remote.requests(), 1)
				assert.Equal(t, 2, f.count(t, "idempotency_actions"))
			}
		})
	}
}

func TestDoInAWebhooksWorkIsRefusedUntilItsTransactionEnds(t *testing.T) {
	onEach(t, func(t *testing.T, f *fixture) {
		if f.dialect() != "sqlite" {
			f.db.SetMaxOpenConns(1)
		}
		inbox, err := webhook.New(t.Context(), f.db, webhook.Config{})
		require.NoError(t, err)
		remote, c := newRemote(t, created), f.client(t, client.Config{})
		var later context.Context
		_, err = inbox.Process(t.Context(), webhook.Event{Provider: "queue", ID: "1"}, func(ctx context.Context, tx *sql.Tx, _ webhook.Event) error {
			later = context.WithoutCancel(ctx)
			ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
			defer cancel()
			_, err := c.Do(ctx, "a", post(remote.URL, ""))
			assert.ErrorContains(t, err, "use Prepare")
			_, err = c.Prepare(ctx, tx, "a", post(remote.URL, ""))
			return err
		})
		require.NoError(t, err)
		_, err = c.Send(later, "a")
		require.NoError(t, err)
		assert.Len(t, remote.requests(), 1)
	})
}

func TestACallDoesNotHangOnTheOpenTransactionThatHasItsAction(t *testing.T) {
	testenv.Slow(t)
	onEach(t, func(t *testing.T, f *fixture) {
		remote, c := newRemote(t, created), f.client(t, client.Config{})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		tx, err := f.db.BeginTx(ctx, nil)
		require.NoError(t, err)
		_, err = c.Prepare(ctx, tx, "a", post(remote.URL, "a"))
		require.NoError(t, err)

		_, err = c.Do(ctx, "a", post(remote.URL, "a"))
		requireOutcome(t, client.ErrUnknown, err)
		assert.ErrorContains(t, err, "transaction that is still open")
		require.NoError(t, tx.Rollback())
		require.NoError(t, c.Reconcile(ctx))
		assert.Zero(t, f.count(t, "idempotency_actions"))
		assert.Empty(t, remote.requests())
	})
}
