package sqlcore

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"

	"github.com/idempotency/idempotency/internal/sqldb"
	"github.com/idempotency/idempotency/internal/txn"
	"github.com/idempotency/idempotency/store"
)

// Begin returns the transaction of the run or step that ctx is within, for the Tx of the named package.
func Begin[Handle any](ctx context.Context, pkg string) (none Handle, _ error) {
	slot := txn.Innermost(ctx)
	db, ok := slot.Database().(database)
	switch {
	case !ok:
		return none, fmt.Errorf("%s: Tx needs the context of a request, function or step that is running on a %[1]s.Store", pkg)
	case db.store.pkg != pkg:
		return none, fmt.Errorf("%s: this operation is running on a %s.Store, so call %[2]s.Tx", pkg, db.store.pkg)
	}
	tx, err := slot.Begin(ctx)
	if err != nil {
		return none, db.store.wrap(err)
	}
	return tx.Handle().(Handle), nil
}

// A database is the [txn.Database] of one run.
type database struct {
	store *Store
	claim store.Claim // as in Acquire; zero for a run without a record
}

// slotOf returns the Slot within whose transaction a call is to happen, or nil.
func (s *Store) slotOf(c store.Claim) *txn.Slot {
	if db, ok := c.Tx.Database().(database); ok && db.store == s && db.claim.Owner == c.Owner {
		return c.Tx
	}
	return nil
}

func (db database) Place() txn.Place { return db.store.db.Place() }

func (db database) Begin(ctx context.Context, slot *txn.Slot) (_ txn.Transaction, err error) {
	s := db.store
	tx := &transaction{store: s, claim: db.claim, kind: ofRun, log: slot.Logger()}
	switch {
	case db.claim.ID == "":
		tx.kind, tx.claim.ID = alone, rand.Text()
	case slot.IsStep():
		tx.kind, tx.step = ofStep, randomID()
	}
	if tx.leaveGate, err = s.db.Enter(ctx, slot, nil); err != nil {
		return nil, fmt.Errorf("cannot begin the transaction: %w", err)
	}
	if err := sqldb.Retry(ctx, func() error { return tx.begin(ctx) }); err != nil {
		tx.leaveGate()
		return nil, fmt.Errorf("cannot begin the transaction: %w", err)
	}
	s.open.add(tx)
	return tx, nil
}

// variant returns a script, or with serializable its twin that reads nothing, where the dialect has one.
func (s *Store) variant(name string, serializable bool, p *params) sqldb.Script {
	if serializable && s.db.Has(name+"_serializable") {
		name += "_serializable"
	}
	return s.script(name, p)
}

// begin leaves nothing open if it fails.
func (tx *transaction) begin(ctx context.Context) error {
	if tx.kind != alone && tx.store.db.Has("before_begin") {
		if err := tx.checkLease(ctx); err != nil {
			return err
		}
	}
	own, result, err := tx.store.db.Begin(ctx, tx.store.variant("begin_"+string(tx.kind), tx.store.isSerializable(), tx.params(tx.claim)))
	if err != nil {
		return err
	}
	hasLock, err := tx.scan(result)
	if err != nil || !hasLock {
		_ = own.Rollback(ctx)
		return cmp.Or(err, store.ErrLockLost)
	}
	tx.tx = own
	return nil
}

// checkLease is for a transaction that cannot check the lock itself. Nobody can take that over for half a lease.
func (tx *transaction) checkLease(ctx context.Context) error {
	s, p := tx.store, tx.params(tx.claim)
	result, err := s.db.Run(ctx, s.script("before_begin", p))
	if err != nil {
		return err
	}
	if fresh, err := tx.scan(result); fresh || err != nil {
		return err
	}
	return s.underLock(ctx, "extend", p)
}

// scan reads as much as a script has returned, and reports whether the transaction may go on.
func (tx *transaction) scan(result sqldb.Result) (ok bool, err error) {
	if ok = result.Count > 0; len(result.Rows) > 0 {
		columns := []any{&ok, &tx.txid, &tx.notebook, &tx.revision, &tx.firstStep}
		err = result.Rows[0].Scan(columns[:len(result.Rows[0])]...)
	}
	return ok, err
}

func (s *Store) isSerializable() bool { return s.db.Isolation() == sql.LevelSerializable }
