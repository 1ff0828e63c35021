package sqlcore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/idempotency/idempotency/internal/backoff"
	"github.com/idempotency/idempotency/internal/sqldb"
	"github.com/idempotency/idempotency/store"
)

func (s *Store) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", s.pkg, sqldb.Explain(err))
}

// try runs a script, and reports whether it has found or changed its row.
func (s *Store) try(ctx context.Context, name string, p *params) (applied bool, err error) {
	result, err := s.db.Run(ctx, s.script(name, p))
	return result.Count > 0, s.wrap(err)
}

// underLock runs a script that applies only if the claim holds its lock.
func (s *Store) underLock(ctx context.Context, name string, p *params) error {
	applied, err := s.try(ctx, name, p)
	if err == nil && !applied {
		return store.ErrLockLost
	}
	return err
}

// glance runs a script that returns only the record.
func (s *Store) glance(ctx context.Context, name string, c store.Claim) (row, error) {
	result, err := s.db.Run(ctx, s.script(name, &params{Claim: c, notebook: randomID()}))
	if err != nil {
		return row{}, s.wrap(err)
	}
	return scanRow(result.Rows)
}

// A depth says how much of an operation is read.
type depth bool

const (
	recordOnly depth = false
	withNotes  depth = true
)

func (s *Store) readScript(id string, d depth) sqldb.Script {
	return s.db.Script("read", sqldb.Args{"id": id, "with_notes": bool(d)})
}

func (s *Store) scan(id string, result sqldb.Result) (row, error) {
	r, err := scanRow(result.Rows)
	r.inTransaction = r.unfinished() && s.open.has(id)
	return r, err
}

func (s *Store) load(ctx context.Context, id string, d depth) (row, error) {
	result, err := s.db.Run(ctx, s.readScript(id, d))
	if err != nil {
		return row{}, s.wrap(err)
	}
	return s.scan(id, result)
}

// read returns an operation's row, and knows whether a transaction is standing in for a lease that has ended.
func (s *Store) read(ctx context.Context, id string, d depth) (row, error) {
	for {
		r, err := s.load(ctx, id, d)
		if err != nil || !r.isLock() || r.live() {
			return r, err
		}
		if r.inTransaction, err = s.inTransaction(ctx, id); r.inTransaction || err != nil {
			return r, err
		}
		// One may have ended just now.
		again, err := s.load(ctx, id, recordOnly)
		if err != nil || again.version() == r.version() && again.leaseEndsAt == r.leaseEndsAt {
			return r, err
		}
	}
}

// inTransaction reports whether any process has a transaction open for an operation.
func (s *Store) inTransaction(ctx context.Context, id string) (bool, error) {
	// SQLite has one writer, so a transaction that is open here is the only one.
	if own := s.open.has(id); own || s.hasOneWriter() && !s.open.isEmpty() {
		return own, nil
	}
	if s.db.Has("no_transaction") {
		none, err := s.try(ctx, "no_transaction", about(id))
		return !none, err
	}
	return s.try(ctx, "in_transaction", about(id))
}

func (s *Store) hasOneWriter() bool { return s.db.Dialect() == sqldb.SQLite }

// A row that someone else has locked is tried again, with no connection held meanwhile. The pauses add up to
// about 750 ms. The tries are counted and not timed, so that a machine on which the other is slow also waits longer.
const lockTries = 11

var (
	lockPauses = backoff.Policy{First: 2 * time.Millisecond, Longest: 250 * time.Millisecond}
	errBusy    = errors.New("someone else has the row")
)

// change is every write that depends on what the row holds. It shows decide the row, and returns if decide wants no script.
// Otherwise it locks the row, asks decide again, and runs that script. If the row stays locked, it returns store.ErrInProgress.
func (s *Store) change(ctx context.Context, id string, d depth, decide func(row) (sqldb.Script, error)) (err error) {
	tries := 0
	inTime := lockPauses.Retry(ctx, func() bool {
		tries++
		if err = s.tryChange(ctx, id, d, decide); errors.Is(err, errBusy) && tries == lockTries {
			err = store.ErrInProgress
		}
		return !errors.Is(err, errBusy)
	})
	if !inTime {
		return s.wrap(ctx.Err())
	}
	return err
}

func (s *Store) tryChange(ctx context.Context, id string, d depth, decide func(row) (sqldb.Script, error)) error {
	r, err := s.read(ctx, id, d)
	if err != nil {
		return err
	}
	script, err := decide(r)
	if err != nil || script == nil {
		return err
	}
	if !r.exists() {
		if err = s.insert(ctx, script); errors.Is(err, errBusy) {
			return cmp.Or(s.checkNoAtomic(ctx, id), err)
		}
		return err
	}
	var refusal error
	err = s.db.Change(ctx, slices.Concat(s.script("lock", about(id)), s.readScript(id, d)), func(result sqldb.Result) (sqldb.Script, error) {
		if script, refusal = nil, errBusy; result.Count > 0 {
			if r, refusal = s.scan(id, result); refusal == nil {
				script, refusal = decide(r)
			}
		}
		return script, refusal
	})
	if refusal != nil {
		return refusal
	}
	return s.wrap(err)
}

// insert runs a script that adds a row, unless someone else is quicker.
func (s *Store) insert(ctx context.Context, script sqldb.Script) error {
	result, err := s.db.Run(ctx, script)
	if err != nil || result.Count > 0 {
		return s.wrap(err)
	}
	return errBusy
}

// replacement is the script that makes a new record where r is missing or has expired.
func (s *Store) replacement(r row, c store.Claim, to state, response []byte) (script sqldb.Script) {
	p := &params{Claim: c, state: to, response: response, notebook: randomID(), replaces: r.exists()}
	if p.replaces {
		script = s.script("delete", p)
	}
	if script = append(script, s.script("insert", p)...); c.Resumable {
		script = append(script, s.script("mark_resumable", p)...)
	}
	return script
}
