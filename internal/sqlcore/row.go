package sqlcore

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/store"
)

// A state is the column of that name. The queries spell its values out too.
type state string

const (
	locked    state = "locked"
	recovered state = "recovered" // locked, after an abandoned run
	abandoned state = "abandoned"
	completed state = "completed"
	committed state = "committed" // the handler has called Commit itself: the work is done, and the response may yet follow

	// withSteps follows the first three. The first release knows no such state, and so refuses the row.
	withSteps = "+steps"
)

func (s state) split() (base state, steps bool) {
	text, steps := strings.CutSuffix(string(s), withSteps)
	return state(text), steps
}

func (s state) with(steps bool) state {
	if steps {
		return s + withSteps
	}
	return s
}

var lockStates = map[state]store.State{locked: store.StateAcquired, recovered: store.StateRecovered}

// A row is an operation's record, with what idempotency_commits adds to it.
type row struct {
	stored                       state // as in the table
	state                        state
	steps                        bool
	owner, fingerprint, response []byte
	leaseEndsAt, expiresAt, now  int64
	inTransaction                bool

	notebook, revision int64 // notebook is 0 if there is none
	listed, labelled   bool
	stepCommits        int64
	strayCommit        bool // a step has called Commit itself, and its result was never stored
}

// scanRow reads recordColumns or entryColumns.
func scanRow(v Row) row {
	r := row{
		stored: state(v.text(0)), owner: v.bytes(1), fingerprint: v.bytes(2), response: v.bytes(3),
		leaseEndsAt: v.int(4), expiresAt: v.int(5), now: v.int(6),
	}
	if r.state, r.steps = r.stored.split(); len(v) < entryWidth {
		return r
	}
	r.notebook, r.revision, r.listed, r.labelled = v.int(7), v.int(8), v.bool(9), v.bool(10)
	switch hasCommitted, hasResult, retain := v.bool(11), v[12] != nil, store.Retention(v.int(12)); {
	case hasResult:
		r.state, r.listed = completed, retain == store.RetainAndList
		if retain == store.RetainNothing {
			r.notebook, r.labelled = 0, false
		}
	case hasCommitted:
		r.state = committed
	case r.state != completed:
		r.stepCommits, r.strayCommit = v.int(13), v.bool(14)
	}
	return r
}

func (r row) exists() bool     { return r.now != 0 }
func (r row) isLock() bool     { return r.state == locked || r.state == recovered }
func (r row) unfinished() bool { return r.isLock() || r.state == abandoned }
func (r row) gone() bool       { return r.expiresAt <= r.now && !r.inTransaction }

func (r row) live() bool {
	return r.inTransaction || (r.isLock() || r.state == committed) && r.now < r.leaseEndsAt
}

// version counts the commits of steps too, since those leave the record alone.
func (r row) version() string {
	return fmt.Sprintf("%x.%x.%d.%d.%t", r.owner, r.notebook, r.revision, r.stepCommits, r.unfinished())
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
		err = fmt.Errorf("%w (its row's state is %q)", store.ErrInvalidRecord, r.stored)
	}
	return found, err
}

// report says what the row is to a claim.
func (r row) report(c store.Claim) (store.Record, error) {
	found, err := r.record(c.ID)
	if err == nil && r.isLock() && r.ownedBy(c) {
		found.State = lockStates[r.state]
	}
	return found, err
}

func (r row) ownedBy(c store.Claim) bool { return bytes.Equal(r.owner, c.Owner[:]) }

// yieldsTo holds a stray commit back for an operator, since the step would run again as if it had written nothing.
func (r row) yieldsTo(c store.Claim, found store.Record) bool {
	return c.TakeOver && found.State == store.StateAbandoned && found.Fingerprint == c.Fingerprint && !r.ownedBy(c) && !r.strayCommit
}
