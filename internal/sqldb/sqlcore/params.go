package sqlcore

import (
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

func (p *params) value(name string) any {
	switch name {
	case "id":
		return p.ID
	case "owner":
		return p.Owner[:]
	case "fingerprint":
		return p.Fingerprint[:]
	case "lease":
		return p.LockTTL.Milliseconds()
	case "keep":
		return p.CacheDuration.Milliseconds()
	case "sleep":
		return p.Sleep.Milliseconds()
	case "label":
		return orNull([]byte(p.Label))
	case "resumable":
		return p.Resumable
	case "retains":
		return p.Retain != store.RetainNothing
	case "listed":
		return p.Retain == store.RetainAndList
	case "tags":
		return packed(p.Tags)
	case "started":
		if p.Started.IsZero() {
			return nil
		}
		return p.Started.UnixMicro()
	case "state":
		return string(p.state)
	case "response":
		return orNull(p.response)
	case "name":
		return p.note.Name
	case "is_step":
		return p.note.Step
	case "value":
		return orNull(p.note.Value)
	case "notebook":
		return p.notebook
	case "step":
		return p.step
	case "txid":
		return p.txid
	case "unlisted":
		return p.unlisted
	case "replaces":
		return p.replaces
	}
	panic("sqlcore: no script has the parameter " + name)
}

func (s *Store) script(name string, p *params) sqldb.Script { return s.db.ScriptFrom(name, p.value) }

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
