package sqlcore

import (
	"database/sql"
	"math/rand/v2"

	"github.com/idempotency/idempotency/internal/sqldb"
	"github.com/idempotency/idempotency/store"
)

// params are what the scripts about one operation can name.
type params struct {
	store.Claim
	state                state
	response             []byte
	note                 store.Note
	notebook, step, txid int64
	unlisted             bool
	replaces             bool // the script has just deleted the record
}

var values = map[string]func(*params) any{
	"id":          func(p *params) any { return p.ID },
	"owner":       func(p *params) any { return p.Owner[:] },
	"fingerprint": func(p *params) any { return p.Fingerprint[:] },
	"lease":       func(p *params) any { return p.LockTTL.Milliseconds() },
	"keep":        func(p *params) any { return p.CacheDuration.Milliseconds() },
	"sleep":       func(p *params) any { return p.Sleep.Milliseconds() },
	"label":       func(p *params) any { return orNull([]byte(p.Label)) },
	"resumable":   func(p *params) any { return p.Resumable },
	"retains":     func(p *params) any { return p.Retain != store.RetainNothing },
	"listed":      func(p *params) any { return p.Retain == store.RetainAndList },
	"tags":        func(p *params) any { return packed(p.Tags) },
	"started":     func(p *params) any { return sql.NullInt64{Int64: p.Started.UnixMicro(), Valid: !p.Started.IsZero()} },
	"state":       func(p *params) any { return string(p.state) },
	"response":    func(p *params) any { return orNull(p.response) },
	"name":        func(p *params) any { return p.note.Name },
	"is_step":     func(p *params) any { return p.note.Step },
	"value":       func(p *params) any { return orNull(p.note.Value) },
	"notebook":    func(p *params) any { return p.notebook },
	"step":        func(p *params) any { return p.step },
	"txid":        func(p *params) any { return p.txid },
	"unlisted":    func(p *params) any { return p.unlisted },
	"replaces":    func(p *params) any { return p.replaces },
}

func (s *Store) script(name string, p *params) sqldb.Script {
	return s.db.ScriptFrom(name, func(param string) any { return values[param](p) })
}

// about is for a script that names only the ID.
func about(id string) *params { return &params{Claim: store.Claim{ID: id}} }

func orNull(b []byte) any {
	if len(b) == 0 {
		return nil
	}
	return b
}

// randomID is never 0.
func randomID() int64 { return rand.Int64() | 1 }
