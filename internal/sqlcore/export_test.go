package sqlcore

import (
	"github.com/idempotency/idempotency/internal/sqldb"
	"github.com/idempotency/idempotency/store"
)

// Indexed returns the statements that search idempotency_records and must not read all of it.
func Indexed(dialect sqldb.Dialect) (all []Statement) {
	b := builder{dialect, true}
	r, n := b.recordQueries(), b.noteQueries()
	for _, q := range []query{r.read, r.renew, r.unlock, r.giveUp, r.forget, r.prune, n.annotate, n.entry, n.amend, n.resumable, n.tidy, n.sweepNotes.delete, n.sweepCommits.delete} {
		all = append(all, q.with(&args{Claim: store.Claim{ID: "function1"}, lastID: "z"}))
	}
	return all
}
