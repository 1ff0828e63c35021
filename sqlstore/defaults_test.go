package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/sqlstore"
	"github.com/idempotency/idempotency/webhook"
)

func newGuard(t *testing.T, s idempotency.Store) *once.Guard {
	guard, err := once.New(once.Config{Store: s, StoreTimeout: patience, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = guard.Shutdown(context.Background()) })
	return guard
}

func payInStep(ctx context.Context, _ string) (string, error) {
	_, id, err := insert(ctx)
	return id, err
}

// useInboxAndClient writes a row in the tables of each.
func useInboxAndClient(t *testing.T, source testdb.Source, skipMigrations bool) {
	inbox, err := webhook.New(t.Context(), source.Open(t), webhook.Config{SkipMigrations: skipMigrations})
	require.NoError(t, err)
	_, err = inbox.Process(t.Context(), webhook.Event{Provider: "p", ID: source.DSN}, func(context.Context, *sql.Tx, webhook.Event) error { return nil })
	require.NoError(t, err)

	db := source.Open(t)
	c, err := client.New(t.Context(), db, client.Config{Account: "a", SkipMigrations: skipMigrations})
	require.NoError(t, err)
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://127.0.0.1/never-sent", nil)
	require.NoError(t, err)
	_, err = c.Prepare(t.Context(), tx, fmt.Sprint(skipMigrations), req)
	require.NoError(t, err)
	require.NoError(t, tx.Commit())
}

var allTables = []string{"idempotency_records", "idempotency_notes", "idempotency_commits", "processed_webhook_events", "idempotency_actions"}

func TestCommitsAreDurableWhateverSynchronousCommitSays(t *testing.T) {
	eachPostgres(t, func(t *testing.T, source backend) {
		source.DSN += "&synchronous_commit=off"
		s := newShop(t, single(t, source), idempotency.Config{}, func(w http.ResponseWriter, r *http.Request) {
			_, err := once.Step(r.Context(), "step", payInStep)
			assert.NoError(t, err)
			pay(w, r)
		})
		useInboxAndClient(t, source.Source, false)
		// A deferred trigger sees the setting that the commit will use.
		s.exec(`CREATE TABLE seen (source TEXT, setting TEXT);
			CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
				INSERT INTO seen VALUES (TG_TABLE_NAME, current_setting('synchronous_commit')); RETURN NULL; END $$;
			DELETE FROM processed_webhook_events`)
		for _, table := range allTables {
			s.exec(`CREATE CONSTRAINT TRIGGER see AFTER INSERT OR UPDATE ON ` + table + ` INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION see()`)
		}
		require.Equal(t, http.StatusCreated, post(s.url, "k").status)
		useInboxAndClient(t, source.Source, true)
		assert.Equal(t, "5 on", s.db.text(t, `SELECT count(DISTINCT source) || ' ' || string_agg(DISTINCT setting, ',') FROM seen`))
		assert.Equal(t, "off", s.db.text(t, `SHOW synchronous_commit`), "the user's own commits stay as they were")
	})
}

// Roles belong to the whole server, so this test does not run beside others.
func TestSupabasesPublicRolesCannotReachTheTables(t *testing.T) {
	source := backend{Source: testdb.Postgres(t)}
	db := single(t, source)
	db.exec(t, `CREATE ROLE anon; CREATE ROLE authenticated; CREATE ROLE service LOGIN;
		ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO anon, authenticated, service`)
	t.Cleanup(func() {
		_, _ = db.Exec(`RESET ROLE; DROP OWNED BY anon, authenticated, service; DROP ROLE anon, authenticated, service`)
	})
	newShop(t, db, idempotency.Config{}, pay)
	useInboxAndClient(t, source.Source, false)

	source.DSN = strings.Replace(source.DSN, "test@", "service@", 1)
	asService := source.Open(t)
	store, err := asService.newStore(t, sqlstore.Config{})
	require.NoError(t, err)
	s := newShop(t, db, idempotency.Config{Store: store}, pay)
	s.paidOnce("k", post(s.url, "k"))
	useInboxAndClient(t, source.Source, true)

	for _, role := range []string{"anon", "authenticated"} {
		for _, table := range append(allTables, "idempotency_migrations") {
			assert.Equal(t, "false", db.text(t, `SELECT has_table_privilege('`+role+`', '`+table+`', 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE')::text`), table)
		}
	}
	db.exec(t, `GRANT ALL ON ALL TABLES IN SCHEMA public TO anon; SET ROLE anon`)
	for _, table := range allTables {
		assert.Equal(t, "0", db.text(t, `SELECT count(*) FROM `+table), "%s, after a blanket GRANT", table)
	}
}

func TestSmallPoolNeverStalls(t *testing.T) {
	eachServer(t, func(t *testing.T, source backend) {
		db := source.open(t, 4)
		store := newStore(t, db)
		function := once.Define(newGuard(t, store), "function", payInStep)
		proceed, begun := make(chan struct{}), make(chan struct{}, 32)
		s := newShop(t, db, idempotency.Config{Store: store}, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/other" {
				created(w, r)
				return
			}
			payThen(func(_ http.ResponseWriter, r *http.Request, _ transaction) {
				begun <- struct{}{}
				<-proceed
				_, err := once.Step(r.Context(), "step", payInStep)
				assert.ErrorIs(t, err, idempotency.ErrInvalidConfig)
				_, err = function.Do(r.Context(), "", "f"+r.Header.Get("Idempotency-Key"), "")
				assert.NoError(t, err)
			})(w, r)
		})
		var wg sync.WaitGroup
		for i := range 32 {
			wg.Go(func() { assert.Equal(t, http.StatusCreated, post(s.url, fmt.Sprint(i)).status) })
		}
		for range 3 {
			<-begun
		}
		outside := single(t, source)
		assert.Eventually(t, func() bool { return outside.text(t, `SELECT count(*) FROM idempotency_records`) == "32" }, patience, 20*time.Millisecond)
		assert.Equal(t, http.StatusCreated, post(s.url+"/other", "other").status, "other keys go on")
		close(proceed)
		wg.Wait()
		assert.Equal(t, "64", db.text(t, `SELECT count(*) FROM payments`))
	})
}

func TestTxWaitsOnlyForStoreTimeout(t *testing.T) {
	each(t, func(t *testing.T, source backend) {
		db := single(t, source)
		s := newShop(t, db, idempotency.Config{StoreTimeout: 400 * time.Millisecond}, func(_ http.ResponseWriter, r *http.Request) {
			conn, err := db.Conn(r.Context())
			if assert.NoError(t, err) {
				defer conn.Close()
				ctx, cancel := context.WithTimeout(r.Context(), patience)
				defer cancel()
				_, err = begin(ctx)
				assert.ErrorIs(t, err, idempotency.ErrStoreUnavailable)
				assert.NoError(t, ctx.Err())
			}
		})
		assert.Equal(t, http.StatusOK, retryUnavailable(s.url, "k").status)
	})
}

func TestRowLockedByAnOutsideSessionHoldsNoConnection(t *testing.T) {
	eachServer(t, func(t *testing.T, source backend) {
		s := newShop(t, single(t, source), idempotency.Config{}, payThen(func(_ http.ResponseWriter, r *http.Request, _ transaction) {
			if strings.HasPrefix(r.Header.Get("Idempotency-Key"), "abandoned") {
				panic("cut off")
			}
		}))
		for _, key := range []string{"abandoned", "completed"} {
			post(s.url, key)
		}
		outside, err := source.Open(t).BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelReadCommitted})
		require.NoError(t, err)
		_, err = outside.ExecContext(t.Context(), `UPDATE idempotency_records SET state = state`)
		require.NoError(t, err)

		// With one connection, any statement that waited for the row would keep all others out until StoreTimeout.
		var retries []<-chan reply
		for range 4 {
			retries = append(retries, start(s.url, "abandoned"))
		}
		assert.True(t, post(s.url, "completed").replayed)
		s.paidOnce("other", post(s.url, "other"))
		for _, r := range retries {
			(<-r).isRefusal(t, idempotency.ErrInProgress)
		}
		require.NoError(t, outside.Rollback())
		s.paidOnce("abandoned", retry(s.url, "abandoned"))
	})
}

func TestNothingCommitsAfterAnIgnoredError(t *testing.T) {
	eachButMySQL(t, func(t *testing.T, source backend) {
		abort := `INSERT OR ROLLBACK INTO payments (id, key) VALUES ('x', NULL)`
		if source.IsPostgres() {
			abort = `SELECT 1/0`
		}
		s := newShop(t, single(t, source), idempotency.Config{}, payThen(func(_ http.ResponseWriter, r *http.Request, tx transaction) {
			assert.Error(t, tx.exec(r.Context(), abort))
			assert.Error(t, tx.exec(r.Context(), `INSERT INTO payments (id, key) VALUES ('after', 'k')`))
		}))
		post(s.url, "k").isRefusal(t, idempotency.ErrStoreUnavailable)
		assert.Empty(t, s.payments("k"))
		s.paidOnce("k", retry(s.url, "k"))
	})
}
