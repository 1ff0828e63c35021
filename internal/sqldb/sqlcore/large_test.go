package sqlcore_test

import (
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/sqldb"
	"github.com/idempotency/idempotency/internal/sqldb/sqlcore"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/store"
)

// The store's rules are tested through package sqlstore.
func TestMain(m *testing.M) { testenv.Main(m, nil) }

func TestLargeTable(t *testing.T) {
	testdb.Each(t, func(t *testing.T, source testdb.Source) {
		count, dialect, explain := 3000, sqldb.SQLite, "EXPLAIN QUERY PLAN "
		if testenv.Full() {
			count = 1_000_000
		}
		if source.IsPostgres() {
			dialect, explain = sqldb.Postgres, "EXPLAIN "
		}
		ctx, db := t.Context(), source.Open(t)
		exec := func(query string, args ...any) {
			_, err := db.ExecContext(ctx, query, args...)
			require.NoError(t, err)
		}
		first, err := os.ReadFile("../../../sqlstore/migrations/" + string(dialect) + "/001_create_records.sql")
		require.NoError(t, err)
		exec(string(first))
		claim := store.Claim{LockTTL: time.Minute, CacheDuration: time.Hour}
		// Every other row has expired.
		exec(`WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < $1)
			INSERT INTO idempotency_records SELECT 'old' || i, 'completed', $2, $3, 0, i + (i % 2) * 16725225600000, $3 FROM n`, count, claim.Owner[:], claim.Fingerprint[:])
		exec(`ANALYZE`)

		start := time.Now()
		driver, err := sqldb.FromSQL(db)
		require.NoError(t, err)
		s, err := sqlcore.New(ctx, "sqlstore", driver, sqldb.Options{}, slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		t.Logf("migrated %d rows in %v", count, time.Since(start))
		for i := range 3 {
			function := claim
			function.ID, function.Label, function.Resumable = fmt.Sprint("function", i), "input", true
			_, err := s.Acquire(ctx, function)
			require.NoError(t, err)
			require.NoError(t, s.Abandon(ctx, function))
		}
		exec(`ANALYZE`)

		for _, statement := range s.Indexed() {
			rows, err := db.QueryContext(ctx, explain+statement.SQL, statement.Args...)
			require.NoError(t, err)
			defer rows.Close()
			var plan, line string
			for into := []any{new(int), new(int), new(int), &line}; rows.Next(); plan += line + "\n" {
				columns, _ := rows.Columns()
				require.NoError(t, rows.Scan(into[len(into)-len(columns):]...))
			}
			require.NoError(t, rows.Err())
			assert.NotEmpty(t, plan)
			plan = strings.ReplaceAll(plan, "SCAN r USING INDEX idempotency_records_kept", "")
			assert.NotRegexp(t, `Seq Scan on idempotency_records|SCAN (r|idempotency_records)\b`, plan, statement.SQL)
		}
		for _, resumable := range []bool{true, false} {
			found, start := 0, time.Now()
			for _, err := range s.Unfinished(ctx, resumable) {
				require.NoError(t, err)
				found++
			}
			assert.Equal(t, 3, found)
			t.Logf("Unfinished(%t) took %v", resumable, time.Since(start))
		}

		pruned, start := make(chan int64, 1), time.Now()
		go func() {
			n, err := s.Prune(ctx)
			assert.NoError(t, err)
			pruned <- n
		}()
		var took []time.Duration
		for len(took) == 0 || len(pruned) == 0 {
			claim.ID = fmt.Sprint("new", len(took))
			start := time.Now()
			found, err := s.Acquire(ctx, claim)
			require.NoError(t, err)
			require.Equal(t, store.StateAcquired, found.State)
			require.NoError(t, s.Complete(ctx, claim, []byte("response")))
			took = append(took, time.Since(start))
		}
		assert.EqualValues(t, count/2, <-pruned)
		var left int
		require.NoError(t, db.QueryRowContext(ctx, `SELECT count(*) FROM idempotency_records`).Scan(&left))
		assert.Equal(t, count/2+3+len(took), left)
		slices.Sort(took)
		t.Logf("pruned half of %d rows in %v, beside %d operations: median %v, longest %v", count, time.Since(start), len(took), took[len(took)/2], took[len(took)-1])
	})
}
