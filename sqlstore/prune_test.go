package sqlstore_test

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/sqlstore"
	"github.com/idempotency/idempotency/store"
)

func TestPruneNamesWhatNobodySettled(t *testing.T) {
	eachDialect(t, func(t *testing.T, source backend) {
		books := newShop(t, source.Open(t), idempotency.Config{}, pay)
		s, err := books.db.newStore(t, sqlstore.Config{Logger: slog.New(slog.NewTextHandler(books, nil))})
		require.NoError(t, err)
		for id, retain := range map[string]store.Retention{"done": store.RetainNothing, "retained": store.RetainNotes, "listed": store.RetainAndList} {
			r := startRun(t, s, newClaim(id, 1))
			r.mark("a").Seal()
			r.write(r.slot, "")
			r.claim.Retain = retain
			require.NoError(t, r.complete())
		}
		startRun(t, s, newClaim("crashed", 1)).mark("a")
		kept := startRun(t, s, newClaim("kept", 1))
		step := kept.mark("a")
		expire := `UPDATE idempotency_records SET lease_ends_at = 0, expires_at = 1`
		if source.IsPostgres() { // an open transaction keeps even an expired row
			kept.write(step, "")
		} else {
			expire += ` WHERE id <> 'kept'`
		}
		books.exec(expire)

		pruned, err := s.Prune(t.Context())
		require.NoError(t, err)
		assert.EqualValues(t, 4, pruned)
		assert.Equal(t, 2, strings.Count(books.logged(), "nobody has settled"))
		assert.Contains(t, books.logged(), "id=crashed")
		assert.Contains(t, books.logged(), "id=listed")
		assert.Len(t, kept.inspect().Notes, 1)
		assert.Equal(t, "1", books.db.text(t, `SELECT (SELECT count(*) FROM idempotency_notes) + (SELECT count(*) FROM idempotency_commits)`))
	})
}
