package webhook_test

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/sqldb"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/webhook"
)

func dialectOf(src testdb.Source) sqldb.Dialect {
	if src.IsPostgres() {
		return sqldb.Postgres
	}
	if src.IsMySQL() {
		return sqldb.MySQL
	}
	return sqldb.SQLite
}

func applyFiles(t *testing.T, db *sql.DB, pattern string) {
	t.Helper()
	files, err := filepath.Glob(pattern)
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, name := range files {
		statements, err := os.ReadFile(name)
		require.NoError(t, err)
		_, err = db.ExecContext(t.Context(), string(statements))
		require.NoError(t, err, name)
	}
}

func (a *app) process(provider, id string) bool {
	a.t.Helper()
	ran, err := a.inbox.Process(a.t.Context(), webhook.Event{Provider: provider, ID: id, Type: id}, pay)
	require.NoError(a.t, err, "%.40q", id)
	return ran
}

func TestOddIDsTakeEffectOnceEach(t *testing.T) {
	t.Parallel()
	testdb.Every(t, func(t *testing.T, src testdb.Source) {
		a := newApp(t, src, webhook.Config{})
		var huge string // random, since PostgreSQL compresses before it checks an index entry's size
		for range 400 {
			huge += rand.Text()
		}
		ids := []string{
			"a", "A", "a ", "1", "01", "1.0", "\u00e9", "e\u0301", "'); DROP TABLE payments; -- $1 {now}",
			"a\x00", "a\x00b", "a\x00c", "\xff", "\xfe", "\ufffd", huge[:255], huge[:256], huge + "1", huge + "2",
			fmt.Sprintf("sha256:%x", sha256.Sum256([]byte("a\x00"))),
		}
		for _, want := range []bool{true, false} {
			for _, id := range ids {
				assert.Equal(t, want, a.process("queue", id), "ID %.40q", id)
				assert.Equal(t, want, a.process(id, "x"), "provider %.40q", id)
			}
		}
		assert.True(t, a.process("a:b", "c"))
		assert.True(t, a.process("a", "b:c"))

		github, stripe := a.serve(webhook.GitHub(secret), pay), a.serveStripe(pay)
		for range 2 {
			assert.Equal(t, http.StatusOK, signGitHub(secret, "evt_\xff", "{}").send(t, github).status)
			assert.Equal(t, http.StatusOK, signStripe(secret, time.Now(), `{"id":"evt_\u0000"}`).send(t, stripe).status)
			assert.Equal(t, http.StatusOK, stripeEvent(huge).send(t, stripe).status)
		}
		for _, id := range []string{"evt_\xff", "evt_\x00", huge} {
			assert.Equal(t, 1, a.payments(id), "%.40q", id)
		}

		failing := a.serveStripe(func(context.Context, *sql.Tx, webhook.Event) error { return os.ErrInvalid })
		stripeEvent("evt\nlevel=INFO").send(t, failing)
		stripeEvent(huge+"3").send(t, failing)
		log := a.log.take()
		assert.Equal(t, 2, strings.Count(log, "\n"))
		assert.Less(t, len(log), 1000)
	})
}

// The dumps are what version 1 wrote. They never change: a later version adds its own.
func TestVersion1TableStillDeduplicates(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, src testdb.Source) {
		applyFiles(t, src.Open(t), "testdata/v1/"+string(dialectOf(src))+".sql")
		a := newApp(t, src, webhook.Config{})
		assert.Equal(t, http.StatusOK, stripeEvent("evt_golden").send(t, a.serveStripe(pay)).status)
		for _, provider := range []string{"github", "paypal", "twilio", "standard"} {
			assert.False(t, a.process(provider, "evt_golden"), provider)
		}
		for _, id := range []string{"é", "a\x00b", "\xff", "sha256:0", strings.Repeat("x", 255), strings.Repeat("x", 256)} {
			assert.False(t, a.process("queue", id), "%q", id)
		}
		assert.Zero(t, a.count("payments"))
		assert.True(t, a.process("stripe", "evt_new"))
	})
}

func TestMigrationsByAnotherTool(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, src testdb.Source) {
		db, skip := src.Open(t), webhook.Config{SkipMigrations: true}
		folder := "migrations/" + string(dialectOf(src))
		_, err := webhook.New(t.Context(), db, skip)
		require.ErrorContains(t, err, "webhook/"+folder)

		_, err = db.ExecContext(t.Context(), `CREATE TABLE processed_webhook_events
			(provider TEXT, event_id TEXT, event_type TEXT, processed_at BIGINT, expires_at BIGINT)`)
		require.NoError(t, err)
		_, err = webhook.New(t.Context(), db, skip)
		require.ErrorContains(t, err, "ON CONFLICT", "a table without the unique index")
		_, err = db.ExecContext(t.Context(), "DROP TABLE processed_webhook_events")
		require.NoError(t, err)

		applyFiles(t, db, folder+"/*.sql")
		assert.True(t, newApp(t, src, skip).process("queue", "1"))
		applyFiles(t, db, folder+"/*.sql")
		assert.False(t, newApp(t, src, webhook.Config{}).process("queue", "1"))
	})
}

func TestServersStartAtOnce(t *testing.T) {
	t.Parallel()
	testdb.Every(t, func(t *testing.T, src testdb.Source) {
		var wg sync.WaitGroup
		for range 6 {
			db := src.Open(t)
			wg.Go(func() {
				_, err := webhook.New(t.Context(), db, webhook.Config{})
				assert.NoError(t, err)
			})
		}
		wg.Wait()
	})
}

func TestRetention(t *testing.T) {
	t.Parallel()
	testdb.Every(t, func(t *testing.T, src testdb.Source) {
		const day = 24 * time.Hour
		usual, brief := newApp(t, src, webhook.Config{}), newApp(t, src, webhook.Config{Retention: day})
		pruneAfter := func(d time.Duration) int64 {
			usual.exec("UPDATE processed_webhook_events SET processed_at = processed_at - $1, expires_at = expires_at - $2", d.Milliseconds(), d.Milliseconds())
			assert.False(t, usual.process("queue", "usual"), "an ID counts until it is pruned")
			deleted, err := brief.inbox.Prune(t.Context())
			require.NoError(t, err)
			return deleted
		}
		usual.process("queue", "usual")
		brief.process("queue", "brief")

		assert.EqualValues(t, 0, pruneAfter(0))
		assert.EqualValues(t, 1, pruneAfter(99*day))
		assert.Equal(t, 1, usual.records("usual"), "another inbox's shorter retention took it")
		assert.EqualValues(t, 1, pruneAfter(day+time.Hour))
		assert.True(t, usual.process("queue", "usual"))
	})
}

// fill adds rows old_1 to old_n, of which the first half expired in that order.
func (a *app) fill(n int) {
	a.exec(fmt.Sprintf(`WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < %d)
		INSERT INTO processed_webhook_events
		SELECT 'stripe', 'old_' || i, 'invoice.paid', i, CASE WHEN i <= %d THEN i ELSE 9000000000000 + i END FROM s`, n, n/2))
}

// explain returns all that a statement prints.
func (a *app) explain(query string, args ...any) string {
	a.t.Helper()
	rows, err := a.db.QueryContext(a.t.Context(), query, args...)
	require.NoError(a.t, err)
	defer rows.Close()
	columns, err := rows.Columns()
	require.NoError(a.t, err)
	var text strings.Builder
	for rows.Next() {
		cells, targets := make([]sql.NullString, len(columns)), make([]any, len(columns))
		for i := range cells {
			targets[i] = &cells[i]
		}
		require.NoError(a.t, rows.Scan(targets...))
		fmt.Fprintln(&text, cells)
	}
	require.NoError(a.t, rows.Err())
	return text.String()
}

func (a *app) assertIndexesAreUsed(dialect sqldb.Dialect) {
	t := a.t
	claim, prune := a.inbox.Statement("claim").SQL, a.inbox.Statement("prune").SQL
	if dialect == sqldb.SQLite {
		plan := a.explain("EXPLAIN "+claim, "stripe", "evt_1", "", 1)
		assert.Contains(t, plan, "NoConflict") // the opcode that probes a unique index
		assert.NotContains(t, plan, "Rewind")  // the one that begins a scan
		plan = a.explain("EXPLAIN QUERY PLAN "+prune, sqldb.PruneBatch)
		assert.Contains(t, plan, "INDEX processed_webhook_events_expires_at")
		assert.NotContains(t, plan, "SCAN")
		return
	}
	plan := a.explain("EXPLAIN "+claim, "stripe", "evt_1", "", 1)
	assert.Contains(t, plan, "Conflict Arbiter Indexes: processed_webhook_events_pkey")
	assert.NotContains(t, plan, "Scan")

	a.db.SetMaxOpenConns(1) // for the session's settings
	defer a.db.SetMaxOpenConns(16)
	a.exec("ANALYZE processed_webhook_events")
	a.exec("PREPARE prune (bigint) AS " + prune)
	for _, mode := range []string{"force_generic_plan", "auto"} {
		a.exec("SET plan_cache_mode = " + mode)
		plan = a.explain(fmt.Sprintf("EXPLAIN EXECUTE prune (%d)", sqldb.PruneBatch))
		assert.Contains(t, plan, "Index Scan using processed_webhook_events_expires_at", mode)
		assert.NotContains(t, plan, "Seq Scan", mode)
	}
}

func TestLargeTable(t *testing.T) {
	t.Parallel()
	rows, full := 4000, os.Getenv("IDEMPOTENCY_FULL") == "1"
	if full {
		rows = 1_000_000
	}
	testdb.Each(t, func(t *testing.T, src testdb.Source) {
		a, rows := newApp(t, src, webhook.Config{}), rows
		if !full && !src.IsPostgres() { // only PostgreSQL's planner needs many rows
			rows = 2*sqldb.PruneBatch + 2
		}
		a.fill(rows)
		a.assertIndexesAreUsed(dialectOf(src))

		url, start := a.serveStripe(pay), time.Now()
		pruned := make(chan int64, 1)
		go func() {
			deleted, err := a.inbox.Prune(t.Context())
			assert.NoError(t, err)
			pruned <- deleted
		}()
		kept := func(n int) bool { // by the whole index, or this would be a scan that leaves little time for deliveries
			return a.count("processed_webhook_events WHERE provider = 'stripe' AND event_id = $1", fmt.Sprint("old_", n)) == 1
		}
		var took []time.Duration
		var midway int
		for i := 0; i == 0 || len(pruned) == 0 && i < 100_000; i++ {
			begun, sent := !kept(1), time.Now()
			require.Equal(t, http.StatusOK, stripeEvent(fmt.Sprint("evt_", i)).send(t, url).status)
			took = append(took, time.Since(sent))
			if begun && kept(rows/2) {
				midway++
			}
		}
		assert.EqualValues(t, rows/2, <-pruned)
		assert.Equal(t, rows/2+len(took), a.count("processed_webhook_events"))
		if full {
			assert.Positive(t, midway, "no delivery got through between Prune's batches")
		}
		slices.Sort(took)
		t.Logf("pruned %d of %d rows in %v, with %d deliveries midway: median %v, 99th percentile %v, slowest %v",
			rows/2, rows, time.Since(start), midway, took[len(took)/2], took[len(took)*99/100], took[len(took)-1])
	})
}

// Short transactions are why Prune holds up nobody. One that fails shows where they end.
func TestPruneCommitsEachBatch(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, src testdb.Source) {
		if !src.IsPostgres() {
			src.DSN += "&_pragma=foreign_keys(1)"
		}
		a := newApp(t, src, webhook.Config{})
		a.fill(2*sqldb.PruneBatch + 2)
		a.exec("CREATE TABLE pins (provider TEXT, event_id TEXT, FOREIGN KEY (provider, event_id) REFERENCES processed_webhook_events)")
		a.exec("INSERT INTO pins VALUES ('stripe', $1)", fmt.Sprint("old_", sqldb.PruneBatch+1))
		deleted, err := a.inbox.Prune(t.Context())
		require.Error(t, err)
		assert.EqualValues(t, sqldb.PruneBatch, deleted)
		assert.Equal(t, sqldb.PruneBatch+2, a.count("processed_webhook_events"))
	})
}
