package pgxwebhook_test

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/webhook"
	"github.com/idempotency/idempotency/webhook/pgxwebhook"
)

func TestMain(m *testing.M) { testenv.Main(m, nil) }

var event = webhook.Event{Provider: "shop", ID: "evt_1"}

func newInbox(t *testing.T, pool *pgxpool.Pool, config webhook.Config) *pgxwebhook.Inbox {
	config.Logger = slog.New(slog.DiscardHandler)
	inbox, err := pgxwebhook.New(t.Context(), pool, config)
	require.NoError(t, err)
	_, err = pool.Exec(t.Context(), "CREATE TABLE shipments (event TEXT)")
	require.NoError(t, err)
	return inbox
}

func ship(ctx context.Context, tx pgx.Tx, ev webhook.Event) error {
	_, err := tx.CopyFrom(ctx, pgx.Identifier{"shipments"}, []string{"event"}, pgx.CopyFromRows([][]any{{ev.ID}}))
	return err
}

func shipments(t *testing.T, pool *pgxpool.Pool) (n int) {
	require.NoError(t, pool.QueryRow(t.Context(), "SELECT count(*) FROM shipments").Scan(&n))
	return n
}

func TestDuplicatesShipOnce(t *testing.T) {
	source := testdb.Postgres(t)
	pool := source.Pool(t, 4)
	inbox := newInbox(t, pool, webhook.Config{Isolation: sql.LevelSerializable})
	provider := webhook.Provider{
		Name:   event.Provider,
		Verify: func(*http.Request, []byte) error { return nil },
		ID:     func(*http.Request, []byte) (string, error) { return event.ID, nil },
	}
	server := httptest.NewServer(inbox.Handler(provider, func(ctx context.Context, tx pgx.Tx, ev webhook.Event) error {
		var level string
		err := tx.QueryRow(ctx, "SHOW transaction_isolation").Scan(&level)
		assert.Equal(t, "serializable", level)
		return errors.Join(err, pgx.BeginFunc(ctx, tx, func(nested pgx.Tx) error { return ship(ctx, nested, ev) }))
	}))
	defer server.Close()
	var deliveries sync.WaitGroup
	for range 12 {
		deliveries.Go(func() {
			resp, err := server.Client().Post(server.URL, "", nil)
			if assert.NoError(t, err) {
				assert.NoError(t, resp.Body.Close())
				assert.Equal(t, http.StatusOK, resp.StatusCode)
			}
		})
	}
	deliveries.Wait()
	assert.Equal(t, 1, shipments(t, pool))

	beside, err := webhook.New(t.Context(), source.Open(t), webhook.Config{})
	require.NoError(t, err)
	ran, err := beside.Process(t.Context(), event, func(context.Context, *sql.Tx, webhook.Event) error { return nil })
	require.NoError(t, err)
	assert.False(t, ran, "the table is shared")
	pruned, err := inbox.Prune(t.Context())
	require.NoError(t, err)
	assert.Zero(t, pruned)
}

// The pool has one connection, so any that is not given back stops the test.
func TestFailedWorkLeavesNothing(t *testing.T) {
	pool := testdb.Postgres(t).Pool(t, 1)
	inbox := newInbox(t, pool, webhook.Config{})
	for want, fail := range map[string]func(ctx context.Context, cancel func(), tx pgx.Tx) error{
		"no stock":               func(context.Context, func(), pgx.Tx) error { return errors.New("no stock") },
		"was rolled back":        func(_ context.Context, cancel func(), _ pgx.Tx) error { cancel(); return nil },
		"Commit or Rollback":     func(ctx context.Context, _ func(), tx pgx.Tx) error { return tx.Rollback(ctx) },
		"did it ignore an error": func(ctx context.Context, _ func(), tx pgx.Tx) error { _, _ = tx.Exec(ctx, "SELECT 1/0"); return nil },
		"conn busy": func(ctx context.Context, _ func(), tx pgx.Tx) error {
			_, err := tx.Query(ctx, "SELECT 1") //nolint:sqlclosecheck // the mistake under test
			return err
		},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		_, err := inbox.Process(ctx, event, func(ctx context.Context, tx pgx.Tx, ev webhook.Event) error {
			require.NoError(t, ship(ctx, tx, ev))
			return fail(ctx, cancel, tx)
		})
		cancel()
		require.ErrorContains(t, err, want)
	}
	assert.Panics(t, func() {
		_, _ = inbox.Process(t.Context(), event, func(ctx context.Context, tx pgx.Tx, ev webhook.Event) error { panic(ship(ctx, tx, ev)) })
	})
	_, err := inbox.Process(t.Context(), event, nil)
	require.ErrorContains(t, err, "the work is nil")
	assert.Zero(t, shipments(t, pool))

	ran, err := inbox.Process(t.Context(), event, ship)
	require.NoError(t, err)
	assert.True(t, ran)
	assert.Equal(t, 1, shipments(t, pool))
}
