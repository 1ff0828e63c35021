package sqlcore

import (
	"bytes"
	"fmt"
	"strings"
	"time"

	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/internal/sqldb"
	"github.com/idempotency/idempotency/store"
)

// A state is the column of that name. The statements spell its values out too.
type state string

const (
	locked    state = "locked"
	recovered state = "recovered" // locked, after an abandoned run
	abandoned state = "abandoned"
	completed state = "completed"
	committed state = "committed" // the handler has called Commit itself: the work is done, and the response may yet follow

	// withSteps follows the first three once a step has a note. A release that knows nothing of steps refuses such a row.
	withSteps = "+steps"
)

func (s state) base() state    { return state(strings.TrimSuffix(string(s), withSteps)) }
func (s state) hasSteps() bool { return s != s.base() }

func (s state) with(steps bool) state {
	if steps {
		return s + withSteps
	}
	return s
}

// lockStates are what the holder of a lock was told.
var lockStates = map[state]store.State{locked: store.StateAcquired, recovered: store.StateRecovered}

// A row is an operation's record. It is zero if there is none.
type row struct {
	state                        state
	owner, fingerprint, response []byte
	leaseEndsAt, expiresAt, now  int64

	// The scripts "peek" and "claim" leave the rest out.
	hasNotebook        bool  // the label, the notes and listed count
	notebook, revision int64 // notebook is random, and tells this operation's notes from an earlier one's
	listed             bool
	label              []byte
	wakesAt            int64
	stepCommits        int64
	strayCommits       int64 // by steps that called Commit themselves, and whose results were never stored
	notes              []store.Note

	inTransaction bool // an open transaction stands in for the lease
}

// scanRow reads the result of the script "peek", "claim" or "read".
func scanRow(rows []sqldb.Row) (r row, err error) {
	for i, values := range rows {
		var own row
		var note store.Note
		var written int64
		columns := []any{
			&own.state, &own.owner, &own.fingerprint, &own.response, &own.leaseEndsAt, &own.expiresAt, &own.now,
			&own.hasNotebook, &own.notebook, &own.revision, &own.listed, &own.label, &own.stepCommits, &own.strayCommits, &own.wakesAt,
			&note.Name, &note.Step, &written, &note.Value,
		}
		if err := values.Scan(columns[:len(values)]...); err != nil {
			return row{}, fmt.Errorf("%w (%w)", store.ErrCorruptRecord, err)
		}
		if i == 0 {
			r = own
		}
		if note.Written = time.UnixMilli(written); note.Name != "" {
			r.notes = append(r.notes, note)
		}
	}
	if !r.hasNotebook {
		r.listed, r.label = false, nil
	}
	return r, nil
}

func (r row) exists() bool     { return r.now != 0 }
func (r row) isLock() bool     { return lockStates[r.state.base()].HasLock() }
func (r row) unfinished() bool { return r.isLock() || r.state.base() == abandoned }
func (r row) gone() bool       { return r.expiresAt <= r.now && !r.inTransaction }

func (r row) live() bool {
	return r.inTransaction || (r.isLock() || r.state == committed) && r.now < r.leaseEndsAt
}

// answers reports whether the columns of "peek" are enough to answer a claim.
func (r row) answers() bool { return !r.gone() && (r.state == completed || r.live()) }

// held means that only an operator may let the operation go on: a step would run again as if it had written nothing.
func (r row) held() bool { return r.strayCommits > 0 && r.unfinished() }

func (r row) ownedBy(c store.Claim) bool { return bytes.Equal(r.owner, c.Owner[:]) }

// version counts the commits of steps too, since those leave the record alone.
func (r row) version() string {
	return fmt.Sprintf("%x.%x.%d.%d.%t", r.owner, r.notebook, r.revision, r.stepCommits, r.unfinished())
}

// keptNotebook is the notebook for a takeover or an amendment.
func (r row) keptNotebook() int64 {
	if r.hasNotebook && r.notebook != 0 {
		return r.notebook
	}
	return randomID()
}

// record says what the row is to someone who does not hold its lock.
func (r row) record(id string) (found store.Record, err error) {
	if len(r.fingerprint) != len(found.Fingerprint) || len(r.owner) != len(store.Claim{}.Owner) {
		return found, fmt.Errorf("%w (its row's fingerprint or owner has the wrong length)", store.ErrCorruptRecord)
	}
	switch found.Fingerprint = store.Fingerprint(r.fingerprint); {
	case r.state == completed:
		found.State, found.Response = store.StateCompleted, r.response
	case r.live():
		found.State = store.StateLocked
	case r.state == committed:
		found.State, found.Response = store.StateCompleted, record.Encode(id, found.Fingerprint, record.Response{})
	case r.unfinished():
		found.State = store.StateAbandoned
	default:
		err = fmt.Errorf("%w (its row's state is %q)", store.ErrInvalidRecord, r.state)
	}
	return found, err
}

// report says what the row is to a claim.
func (r row) report(c store.Claim) (store.Record, error) {
	found, err := r.record(c.ID)
	if err == nil && r.isLock() && r.ownedBy(c) {
		found.State = lockStates[r.state.base()]
	}
	return found, err
}
