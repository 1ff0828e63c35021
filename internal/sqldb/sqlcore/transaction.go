package sqlcore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/idempotency/idempotency/internal/sqldb"
	"github.com/idempotency/idempotency/internal/txn"
	"github.com/idempotency/idempotency/store"
)

// A kind says what a transaction commits with. It is part of the names of its scripts.
type kind string

const (
	ofRun     kind = "run"    // the operation's record
	atomicRun kind = "atomic" // the record, and also the claim
	ofStep    kind = "step"   // a step's note
	alone     kind = "alone"  // nothing: the run has no record
)

// A transaction is one that the user's code writes in. It implements [txn.Transaction].
type transaction struct {
	// These are set when it begins.
	store              *Store
	claim              store.Claim
	kind               kind
	log                *slog.Logger
	tx                 sqldb.Tx
	leaveGate          func()
	step, txid         int64
	notebook, revision int64 // of the record
	firstStep          bool  // the record does not say yet that it has steps

	orphaned atomic.Bool // its run has given up the lock

	mu    sync.Mutex
	notes []store.Note // to be written with the record
}

func (tx *transaction) Place() txn.Place { return tx.store.db.Place() }
func (tx *transaction) Handle() any      { return tx.tx.Handle() }

// Run is for a view of the store.
func (tx *transaction) Run(ctx context.Context, script sqldb.Script) (sqldb.Result, error) {
	return tx.tx.Run(ctx, script)
}

func (tx *transaction) params(c store.Claim) *params {
	return &params{Claim: c, step: tx.step, txid: tx.txid, notebook: tx.notebook}
}

// blocksRenewal reports whether no lease can be written while it is open. It then renews the lease when it ends.
func (tx *transaction) blocksRenewal() bool {
	return tx.kind == ofRun || tx.kind == ofStep && tx.store.hasOneWriter()
}

func (tx *transaction) addNote(note store.Note) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.notes = append(tx.notes, note)
}

func (tx *transaction) takeNotes() []store.Note {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	return tx.notes
}

func (tx *transaction) close() {
	tx.store.open.remove(tx)
	tx.leaveGate()
}

// Rollback implements [txn.Transaction].
func (tx *transaction) Rollback(ctx context.Context) {
	defer tx.close()
	if err := tx.tx.Rollback(ctx); errors.Is(err, sql.ErrTxDone) && ctx.Err() == nil {
		tx.logMistake(ctx, "Commit or Rollback")
	}
	if tx.holdIfPartlyCommitted(ctx); tx.blocksRenewal() {
		_, _ = tx.store.try(ctx, "extend", tx.params(tx.claim)) // if it fails, the run's next call finds out whether it has the lock
	}
}

// holdIfPartlyCommitted keeps a retry from repeating what the user's code has committed without the trace.
func (tx *transaction) holdIfPartlyCommitted(ctx context.Context) {
	if tx.kind == alone || !sqldb.UserCommitted(tx.tx) {
		return
	}
	if _, err := tx.store.try(ctx, "hold", tx.params(tx.claim)); err != nil {
		tx.logMistake(ctx, "Commit")
	}
}

// Commit implements [txn.Transaction].
func (tx *transaction) Commit(ctx context.Context) error {
	return tx.commit(ctx, tx.store.script("commit_alone", tx.params(tx.claim)), func() error { return nil })
}

// commitRecord commits a run's transaction together with its response.
func (tx *transaction) commitRecord(ctx context.Context, c store.Claim, response []byte) error {
	s, notes, p := tx.store, tx.takeNotes(), tx.params(c)
	p.response = response
	last := append(s.variant("commit_run", s.isSerializable(), p), s.putNotes(c.ID, tx.notebook, notes...)...)
	// Tidying has to read, which at SERIALIZABLE or on MySQL would make unrelated keys conflict.
	untidy := tx.revision > 0 || len(notes) > 0 || c.Retain != store.RetainNothing
	if untidy && !s.isSerializable() && s.db.Dialect() != sqldb.MySQL {
		last, untidy = append(last, s.script("tidy", p)...), false
	}
	err := tx.commit(ctx, last, func() error {
		if len(notes) > 0 {
			if _, err := s.db.Run(ctx, s.putNotes(c.ID, tx.notebook, notes...)); err != nil {
				return s.wrap(err)
			}
		}
		return s.complete(ctx, c, response)
	})
	if err == nil && untidy {
		_, _ = s.try(ctx, "tidy", p) // nobody can see what is left, and Prune deletes it
	}
	return err
}

// commitNote commits a step's transaction together with its result.
func (tx *transaction) commitNote(ctx context.Context, c store.Claim, note store.Note) error {
	if tx.orphaned.Load() {
		tx.Rollback(ctx)
		return store.ErrLockLost
	}
	s, p := tx.store, tx.params(c)
	p.note = note
	// Above READ COMMITTED, the transaction cannot change a record whose lease has been renewed beside it.
	last, unmarked := s.script("commit_step", p), tx.firstStep
	if unmarked && s.db.Isolation() <= sql.LevelReadCommitted {
		last, unmarked = append(last, s.script("mark_steps", p)...), false
	}
	err := tx.commit(ctx, last, func() error {
		if err := s.underLock(ctx, "annotate", p); err != nil {
			return err
		}
		return s.underLock(ctx, "step_noted", p)
	})
	if err == nil && unmarked {
		_, _ = s.try(ctx, "mark_steps", p) // only a release that knows nothing of steps depends on it
	}
	return err
}

// commit ends the transaction with last. If the user's code has committed it already, late stores the result.
func (tx *transaction) commit(ctx context.Context, last sqldb.Script, late func() error) error {
	defer tx.close()
	s := tx.store
	err := tx.tx.Commit(ctx, last)
	if ctx.Err() != nil || !errors.Is(err, sql.ErrTxDone) && !errors.Is(err, sqldb.ErrNotApplied) {
		tx.holdIfPartlyCommitted(ctx)
		return s.wrap(err)
	}
	// It had ended before, and only the database can tell how.
	switch committed, err := s.try(ctx, string(tx.kind)+"_committed", tx.params(tx.claim)); {
	case err != nil:
		tx.logMistake(ctx, "Commit or Rollback")
		return err
	case committed:
		tx.logMistake(ctx, "Commit")
		return late()
	}
	tx.holdIfPartlyCommitted(ctx)
	tx.logMistake(ctx, "Rollback (perhaps in a defer) or a Commit that failed")
	return s.wrap(fmt.Errorf("the %s has rolled the transaction back, or the database has after an error", tx.user()))
}

func (tx *transaction) user() string {
	if tx.kind == ofStep {
		return "step"
	}
	return "handler"
}

func (tx *transaction) logMistake(ctx context.Context, called string) {
	if tx.store.db.Dialect() != sqldb.Postgres {
		called += ", unless the database has rolled back after a statement failed"
	}
	message := "idempotency: the " + tx.user() + " ended the transaction from " + tx.store.pkg + ".Tx; leave it open, and it commits with the result"
	cmp.Or(tx.log, slog.Default()).ErrorContext(ctx, message, "id", tx.claim.ID, "called", called)
}
