package pgxclient_test

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/client/pgxclient"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/keyring"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/pgxstore"
	"github.com/idempotency/idempotency/webhook"
	"github.com/idempotency/idempotency/webhook/pgxwebhook"
)

func TestMain(m *testing.M) { testenv.Main(m, nil) }

const body = "charge \xff\x00"

// A shop has a pool of one connection, so a call that needs a second stops the test.
type shop struct {
	*pgxclient.Client
	t         *testing.T
	pool      *pgxpool.Pool
	url       string
	sent      atomic.Int32
	hookFails atomic.Bool
}

func newShop(t *testing.T, source testdb.Source, config client.Config) *shop {
	s := &shop{t: t, pool: source.Pool(t, 1)}
	remote := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.sent.Add(1)
		got, _ := io.ReadAll(r.Body)
		w.Header().Set("Charge", "ch_1")
		_, _ = w.Write(got)
	}))
	t.Cleanup(remote.Close)
	s.url, config.Logger = remote.URL, slog.New(slog.DiscardHandler)
	_, err := s.pool.Exec(t.Context(), `CREATE TABLE paid (id TEXT)`)
	require.NoError(t, err)
	s.Client, err = pgxclient.New(t.Context(), s.pool, pgxclient.Config{Config: config, OnResolved: s.markPaid})
	require.NoError(t, err)
	return s
}

func (s *shop) markPaid(ctx context.Context, tx pgx.Tx, a client.Action) error {
	seen, err := s.Get(ctx, a.ID)
	if assert.NoError(s.t, err) {
		assert.Equal(s.t, a.State, seen.State, "Get reads through the transaction")
	}
	if _, err = tx.Exec(ctx, `INSERT INTO paid VALUES ($1)`, a.ID); s.hookFails.Load() {
		return errors.New("the hook has failed")
	}
	return err
}

func (s *shop) charge(body string) *http.Request {
	req, err := http.NewRequest(http.MethodPost, s.url, strings.NewReader(body))
	require.NoError(s.t, err)
	return req
}

func (s *shop) paid() (n int) {
	require.NoError(s.t, s.pool.QueryRow(s.t.Context(), `SELECT count(*) FROM paid`).Scan(&n))
	return n
}

func TestPrepareCommitsWithTheOperation(t *testing.T) {
	keys, err := keyring.New([]byte("0123456789abcdefghijklmnopqrstuv"))
	require.NoError(t, err)
	for name, c := range map[string]struct {
		dsn    string
		config client.Config
	}{
		"plain":                  {},
		"encrypted":              {config: client.Config{Cipher: keys}},
		"as it is for PgBouncer": {dsn: "&default_query_exec_mode=exec"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, source := t.Context(), testdb.Postgres(t)
			source.DSN += c.dsn
			s := newShop(t, source, c.config)
			store, err := pgxstore.New(ctx, s.pool, pgxstore.Config{})
			require.NoError(t, err)
			guard, err := once.New(once.Config{Store: store})
			require.NoError(t, err)
			order := once.Define(guard, "order", func(ctx context.Context, id string) (string, error) {
				tx, err := pgxstore.Tx(ctx)
				require.NoError(t, err)
				_, err = s.Do(ctx, id, s.charge(body))
				require.ErrorContains(t, err, "would deadlock")
				a, err := s.Prepare(ctx, tx, id, s.charge(body))
				require.NoError(t, err)
				_, err = s.Prepare(ctx, tx, id, s.charge("another"))
				require.ErrorIs(t, err, client.ErrMismatch)
				if id == "declined" {
					return "", once.Final(errors.New("no stock"))
				}
				return a.Key, nil
			})

			_, err = order.Do(ctx, "", "1", "declined")
			require.ErrorIs(t, err, once.ErrFinal)
			_, err = s.Send(ctx, "declined")
			require.ErrorIs(t, err, client.ErrNotFound)

			key, err := order.Do(ctx, "", "2", "order")
			require.NoError(t, err)
			unresolved, err := s.Unresolved(ctx)
			require.NoError(t, err)
			assert.Len(t, unresolved, 1)
			for range 2 {
				a, err := s.Send(ctx, "order")
				require.NoError(t, err)
				assert.Equal(t, []string{key, body, "ch_1"}, []string{a.Key, string(a.Result.Body), a.Result.Header.Get("Charge")})
			}
			assert.EqualValues(t, 1, s.sent.Load())
			assert.Equal(t, 1, s.paid())

			beside, err := client.New(ctx, source.Open(t), c.config)
			require.NoError(t, err)
			want, err := beside.Get(ctx, "order")
			require.NoError(t, err)
			got, err := s.Get(ctx, "order")
			require.NoError(t, err)
			assert.Equal(t, want, got, "both read the journal alike")
		})
	}
}

func TestAWebhookSettlesAnAction(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	s := newShop(t, testdb.Postgres(t), client.Config{Classify: func(client.Result) client.Category { return client.CategoryAccepted }})
	inbox, err := pgxwebhook.New(ctx, s.pool, webhook.Config{})
	require.NoError(t, err)
	sent, err := s.Do(ctx, "order", s.charge(""))
	require.NoError(t, err)
	require.Equal(t, client.Acknowledged, sent.State)

	var workCtx context.Context
	_, err = inbox.Process(ctx, webhook.Event{Provider: "bank", ID: "1"}, func(ctx context.Context, tx pgx.Tx, _ webhook.Event) error {
		workCtx = ctx
		_, err := s.Apply(ctx, "order", client.Update{State: client.Terminal})
		require.ErrorContains(t, err, "would deadlock")

		s.hookFails.Store(true)
		_, err = s.ApplyTx(ctx, tx, "order", client.Update{State: client.Terminal})
		require.ErrorContains(t, err, "the hook has failed")
		a, err := s.GetByKeyTx(ctx, tx, sent.Key)
		require.NoError(t, err)
		assert.Equal(t, client.Acknowledged, a.State, "a failed hook leaves tx as it was")

		s.hookFails.Store(false)
		_, err = s.GetTx(ctx, nil, "order")
		require.ErrorContains(t, err, "the pgx.Tx is nil")
		_, err = s.ApplyTx(ctx, tx, "order", client.Update{State: client.Terminal})
		return err
	})
	require.NoError(t, err)
	assert.Equal(t, 1, s.paid())
	a, err := s.Get(workCtx, "order")
	require.NoError(t, err, "a context that has outlived its transaction reads from the pool")
	assert.Equal(t, client.Terminal, a.State)
}

func TestASQLTransactionIsRefused(t *testing.T) {
	t.Parallel()
	s := newShop(t, testdb.Postgres(t), client.Config{})
	_, err := s.Client.Client.GetTx(t.Context(), new(sql.Tx), "order")
	require.ErrorContains(t, err, "needs a pgx.Tx")
	_, err = pgxclient.New(t.Context(), s.pool, pgxclient.Config{
		Config: client.Config{OnResolved: func(context.Context, *sql.Tx, client.Action) error { return nil }},
	})
	require.ErrorContains(t, err, "set Config.OnResolved instead")
}
