// The contract and the rules of Tx are tested in package sqlstore, on both stores. This is what only pgx has.
package pgxstore_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/pgxstore"
	"github.com/idempotency/idempotency/sqlstore"
)

func TestMain(m *testing.M) { testenv.Main(m, nil) }

func newStore(t *testing.T, pool *pgxpool.Pool) *pgxstore.Store {
	t.Helper()
	store, err := pgxstore.New(t.Context(), pool, pgxstore.Config{})
	require.NoError(t, err)
	_, err = pool.Exec(t.Context(), `CREATE TABLE IF NOT EXISTS items (n INT)`)
	require.NoError(t, err)
	return store
}

// serve returns a function that sends a key to work, and returns the status. An error from work is a 500 that is not stored.
func serve(t *testing.T, store idempotency.Store, log io.Writer, work func(context.Context) error) func(key string) int {
	mw, err := idempotency.New(idempotency.Config{
		Store: store, Scope: idempotency.ScopeGlobal, StoreTimeout: 30 * time.Second, Logger: slog.New(slog.NewTextHandler(log, nil)),
	})
	require.NoError(t, err)
	t.Cleanup(func() { _ = mw.Shutdown(t.Context()) })
	h := mw.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := work(r.Context()); err != nil {
			t.Log(err)
			idempotency.DoNotStore(r.Context())
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	return func(key string) int {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil)
		r.Header.Set("Idempotency-Key", key)
		h.ServeHTTP(w, r)
		return w.Code
	}
}

func items(t *testing.T, pool *pgxpool.Pool) (all []int) {
	require.NoError(t, pool.QueryRow(t.Context(), `SELECT array_agg(n ORDER BY n) FROM items`).Scan(&all))
	return all
}

func addItem(ctx context.Context) error {
	tx, err := pgxstore.Tx(ctx)
	if err == nil {
		_, err = tx.Exec(ctx, `INSERT INTO items VALUES ($1)`, 1)
	}
	return err
}

func TestAllThatAPgxTransactionCanDo(t *testing.T) {
	t.Parallel()
	pool := testdb.PostgresSchema(t).Pool(t, 1)
	var tx, leftOpen pgx.Tx
	fail := errors.New("roll all of it back")
	post := serve(t, newStore(t, pool), io.Discard, func(ctx context.Context) (err error) {
		tx, err = pgxstore.Tx(ctx)
		require.NoError(t, err)
		_, err = tx.CopyFrom(ctx, pgx.Identifier{"items"}, []string{"n"}, pgx.CopyFromRows([][]any{{1}, {2}}))
		require.NoError(t, err)
		var batch pgx.Batch
		batch.Queue(`INSERT INTO items VALUES ($1)`, 3)
		batch.Queue(`INSERT INTO items VALUES ($1)`, 4)
		require.NoError(t, tx.SendBatch(ctx, &batch).Close())
		require.NoError(t, pgx.BeginFunc(ctx, tx, func(nested pgx.Tx) error {
			require.Error(t, pgx.BeginFunc(ctx, nested, func(inner pgx.Tx) error {
				_, err := inner.Exec(ctx, `INSERT INTO items VALUES (99); SELECT 1/0`)
				return err
			}))
			_, err := nested.Exec(ctx, `INSERT INTO items VALUES (5)`)
			return err
		}))
		objects := tx.LargeObjects()
		_, err = objects.Create(ctx, 4242)
		require.NoError(t, err)
		leftOpen, err = tx.Begin(ctx)
		require.NoError(t, err)
		return fail
	})
	require.Equal(t, http.StatusInternalServerError, post("k"))
	assert.Empty(t, items(t, pool))
	fail = nil
	require.Equal(t, http.StatusOK, post("k"))
	require.Equal(t, http.StatusOK, post("k"))

	for _, late := range []pgx.Tx{tx, leftOpen} {
		_, err := late.Exec(t.Context(), `INSERT INTO items VALUES (6)`)
		assert.ErrorIs(t, err, pgx.ErrTxClosed)
		assert.ErrorIs(t, late.QueryRow(t.Context(), `SELECT 1`).Scan(new(int)), pgx.ErrTxClosed)
		assert.ErrorIs(t, late.Rollback(t.Context()), pgx.ErrTxClosed)
	}
	assert.Equal(t, []int{1, 2, 3, 4, 5}, items(t, pool))
}

func TestNoWayToCommitLeadsToASecondRun(t *testing.T) {
	t.Parallel()
	pool := testdb.PostgresSchema(t).Pool(t, 2)
	guard, err := once.New(once.Config{Store: newStore(t, pool), StoreTimeout: 30 * time.Second, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = guard.Shutdown(context.Background()) })
	ctx := t.Context()
	errOf := func(_ any, err error) error { return err }
	ways := map[string]func(pgx.Tx) error{
		"method":     func(tx pgx.Tx) error { return tx.Commit(ctx) },
		"connection": func(tx pgx.Tx) error { return errOf(tx.Conn().Exec(ctx, "commit")) },
		"connection of rows": func(tx pgx.Tx) error {
			rows, _ := tx.Query(ctx, "SELECT 1")
			rows.Close()
			return errOf(rows.Conn().Exec(ctx, "commit"))
		},
		"query": func(tx pgx.Tx) error { return tx.QueryRow(ctx, "commit").Scan() },
		"batch": func(tx pgx.Tx) error {
			return tx.SendBatch(ctx, &pgx.Batch{QueuedQueries: []*pgx.QueuedQuery{{SQL: "SELECT 1"}, {SQL: "commit"}}}).Close()
		},
		"prepared": func(tx pgx.Tx) error {
			return errors.Join(errOf(tx.Prepare(ctx, "x", "commit")), errOf(tx.Exec(ctx, "x")))
		},
		"nested": func(tx pgx.Tx) error {
			return pgx.BeginFunc(ctx, tx, func(nested pgx.Tx) error { return errOf(nested.Exec(ctx, "commit")) })
		},
		"after a savepoint": func(tx pgx.Tx) error {
			_ = pgx.BeginFunc(ctx, tx, func(nested pgx.Tx) error { nested.Conn(); return io.EOF })
			return tx.Commit(ctx)
		},
	}
	work := func(ctx context.Context, way string) (bool, error) {
		require.NoError(t, addItem(ctx))
		tx, _ := pgxstore.Tx(ctx)
		return false, errors.Join(ways[way](tx), io.EOF)
	}
	function := once.Define(guard, "function", work, once.Atomic())
	stepped := once.Define(guard, "stepped", func(ctx context.Context, way string) (bool, error) {
		return once.Step(ctx, "step", func(ctx context.Context, _ string) (bool, error) { return work(ctx, way) }, once.Atomic())
	})
	done := 0
	for way := range ways {
		for _, f := range []*once.Func[string, bool]{function, stepped} {
			for range 2 {
				_, err := f.Do(ctx, "", fmt.Sprint(done), way)
				require.Error(t, err)
			}
			done++
			require.Len(t, items(t, pool), done, way)
		}
	}
}

func TestRowsLeftOpenAreNoSuccess(t *testing.T) {
	t.Parallel()
	pool := testdb.PostgresSchema(t).Pool(t, 1)
	post := serve(t, newStore(t, pool), io.Discard, func(ctx context.Context) error {
		require.NoError(t, addItem(ctx))
		tx, _ := pgxstore.Tx(ctx)
		_, err := tx.Query(ctx, `SELECT 1`) //nolint:sqlclosecheck // the mistake under test
		return err
	})
	assert.Equal(t, http.StatusServiceUnavailable, post("k"))
	assert.Empty(t, items(t, pool))
}

func TestMistakesAreNamed(t *testing.T) {
	t.Parallel()
	source := testdb.Postgres(t)
	_, err := pgxstore.New(t.Context(), nil, pgxstore.Config{})
	assert.ErrorContains(t, err, "nil")
	_, err = pgxstore.New(t.Context(), source.Pool(t, 1), pgxstore.Config{Isolation: "snapshot"})
	assert.ErrorContains(t, err, "Config.Isolation")
	_, err = pgxstore.New(t.Context(), source.Pool(t, 1), pgxstore.Config{SkipMigrations: true})
	assert.ErrorContains(t, err, "apply the files in sqlstore/migrations/postgres")
	_, err = pgxstore.Tx(t.Context())
	assert.ErrorContains(t, err, "pgxstore.Store")

	other, err := sqlstore.New(t.Context(), source.Open(t), sqlstore.Config{})
	require.NoError(t, err)
	serve(t, other, io.Discard, func(ctx context.Context) error { _, err = pgxstore.Tx(ctx); return nil })("k")
	assert.ErrorContains(t, err, "call sqlstore.Tx")
}

type syncLog struct {
	sync.Mutex
	text strings.Builder
}

func (l *syncLog) Write(p []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	return l.text.Write(p)
}

func TestPgBouncer(t *testing.T) {
	t.Parallel()
	direct := testdb.Postgres(t)
	source := direct.PgBouncer(t, 3)
	source.DSN += "&default_query_exec_mode=exec"
	pool := source.Pool(t, 8)
	native := newStore(t, pool)
	standard, err := sqlstore.New(t.Context(), source.Open(t), sqlstore.Config{})
	require.NoError(t, err)

	work := func(ctx context.Context) error {
		if tx, err := sqlstore.Tx(ctx); err == nil {
			_, err = tx.ExecContext(ctx, `INSERT INTO items VALUES ($1)`, 1)
			return err
		}
		return addItem(ctx)
	}
	var clients sync.WaitGroup
	for i, store := range []idempotency.Store{native, standard} {
		post := serve(t, store, io.Discard, func(ctx context.Context) error {
			_, err := once.Step(ctx, "step", func(ctx context.Context, _ string) (bool, error) { return true, work(ctx) })
			return errors.Join(err, work(ctx))
		})
		for client := range 4 {
			clients.Go(func() {
				for n := range 10 { // each key twice
					assert.Equal(t, http.StatusOK, post(fmt.Sprint(i, "-", client, "-", n/2)))
				}
			})
		}
	}
	clients.Wait()
	assert.Len(t, items(t, pool), 2*4*5*2)
	_, err = native.Prune(t.Context())
	assert.NoError(t, err)

	t.Run("default mode", func(t *testing.T) {
		// With one connection behind it, the second client always meets the first one's statements.
		source, log := direct.PgBouncer(t, 1), new(syncLog)
		pool := source.Pool(t, 2)
		post := serve(t, newStore(t, pool), log, addItem)
		require.Equal(t, http.StatusOK, post("first"))
		first, err := pool.Acquire(t.Context())
		require.NoError(t, err)
		defer first.Release()
		assert.Equal(t, http.StatusServiceUnavailable, post("second"))
		log.Lock()
		defer log.Unlock()
		assert.Contains(t, log.text.String(), "default_query_exec_mode=exec")

		_, err = sqlstore.New(t.Context(), source.Open(t), sqlstore.Config{})
		assert.ErrorContains(t, err, "PgBouncer")
	})
}
