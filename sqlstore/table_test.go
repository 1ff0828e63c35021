package sqlstore

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/sqldb"
	"github.com/idempotency/idempotency/internal/test/testdb"
)

func TestLargeTable(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, source testdb.Source) {
		count := 6000
		if os.Getenv("IDEMPOTENCY_FULL") != "" {
			count = 1_000_000
		}
		ctx, db := t.Context(), source.Open(t)
		s, err := New(ctx, db, Config{})
		require.NoError(t, err)
		claim := idempotency.Claim{LockTTL: time.Minute, CacheDuration: time.Hour}
		// Every other row has expired.
		_, err = db.ExecContext(ctx, s.dialect.SQL(`WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < $1)
			INSERT INTO idempotency_records SELECT 'old' || i, 'completed', $2, $3, 0, i + (i % 2) * {now} * 2, $3 FROM n`), count, claim.Owner[:], claim.Fingerprint[:])
		require.NoError(t, err)
		_, err = db.ExecContext(ctx, `ANALYZE`)
		require.NoError(t, err)

		explain, scan := "EXPLAIN QUERY PLAN ", "SCAN"
		if source.IsPostgres() {
			explain, scan = "EXPLAIN ", "Seq Scan"
		}
		owner := claim.Owner[:]
		for query, args := range map[string][]any{
			s.query.read: {"id"}, s.query.renew: {"id", owner, 1, 1}, s.query.unlock: {"id", owner},
			s.query.giveUp: {"id", owner, 1}, s.query.forget: {"id", "", owner, 1}, s.dialect.SQL(s.query.prune): {sqldb.PruneBatch},
		} {
			rows, err := db.QueryContext(ctx, explain+query, args...)
			require.NoError(t, err)
			defer rows.Close()
			var plan, line string
			for into := []any{new(int), new(int), new(int), &line}; rows.Next(); plan += line + "\n" {
				columns, _ := rows.Columns()
				require.NoError(t, rows.Scan(into[len(into)-len(columns):]...))
			}
			require.NoError(t, rows.Err())
			assert.Contains(t, strings.ToLower(plan), "index", query)
			assert.NotContains(t, plan, scan, query)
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
			require.Equal(t, idempotency.StateAcquired, found.State)
			require.NoError(t, s.Complete(ctx, claim, []byte("response")))
			took = append(took, time.Since(start))
		}
		assert.EqualValues(t, count/2, <-pruned)
		var left int
		require.NoError(t, db.QueryRowContext(ctx, `SELECT count(*) FROM idempotency_records`).Scan(&left))
		assert.Equal(t, count/2+len(took), left)
		slices.Sort(took)
		t.Logf("pruned half of %d rows in %v, beside %d operations: median %v, longest %v", count, time.Since(start), len(took), took[len(took)/2], took[len(took)-1])
	})
}
