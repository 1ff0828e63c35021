package sqlcore

import (
	"slices"

	"github.com/idempotency/idempotency/internal/sqldb"
	"github.com/idempotency/idempotency/store"
)

// Indexed returns the statements that search idempotency_records and must not read all of it.
func (s *Store) Indexed() (all sqldb.Script) {
	args := claimArgs(store.Claim{ID: "function1"}, noteArgs(store.Note{}), sqldb.Args{
		"state": "", "response": nil, "notebook": 1, "with_notes": true, "page": page, "after_time": 0, "after_id": "",
		"sleep": 0, "unlisted": false, "shelf": "open", "namespace": 0, "scope": 0, "key": 0, "target": 0,
	})
	for _, name := range []string{
		"peek", "read", "lock", "rewrite", "delete", "renew", "extend", "annotate", "complete_plain", "complete", "abandon",
		"release_first", "release_recovered", "resumable", "unfinished", "list", "prune",
	} {
		all = slices.Concat(all, s.db.Script(name, args))
	}
	return all
}
