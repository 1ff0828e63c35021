package sqlcore

import (
	"slices"

	"github.com/idempotency/idempotency/internal/sqldb"
)

// Indexed returns the statements that search idempotency_records and must not read all of it.
func (s *Store) Indexed() (all sqldb.Script) {
	for _, name := range []string{
		"peek", "lock", "rewrite", "delete", "renew", "extend", "annotate", "complete_plain", "complete", "abandon", "release_first", "release_recovered",
	} {
		all = slices.Concat(all, s.script(name, about("function1")))
	}
	args := sqldb.Args{
		"id": "function1", "with_notes": true, "page": page, "after_time": 0, "after_id": "", "shelf": "open", "namespace": 0, "scope": 0, "key": 0, "target": 0,
	}
	for _, name := range []string{"read", "resumable", "unfinished", "list", "prune"} {
		all = slices.Concat(all, s.db.Script(name, args))
	}
	return all
}
