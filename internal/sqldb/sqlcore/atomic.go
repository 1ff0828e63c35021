package sqlcore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/internal/sqldb"
	"github.com/idempotency/idempotency/internal/txn"
	"github.com/idempotency/idempotency/store"
)

// In the atomic mode, the claim is the first write of the user's own transaction: a record that is completed, with a marker.
// The commit puts the response in its place. So a crash leaves nothing, and a Commit by the user's code never leads to a second run.
// The unique index decides who is first, which makes it right at every isolation level.

// gatePatience is how long a claim waits for a connection before it checks whether it needs one at all.
const gatePatience = 50 * time.Millisecond

// acquireAtomic reports StateAcquired only with the transaction open in the claim's Slot.
func (s *Store) acquireAtomic(ctx context.Context, c store.Claim) (found store.Record, err error) {
	// A replay must not wait for SQLite's writer, nor for a row on MySQL.
	if _, taken := s.open.atomics.Load(c.ID); taken || s.db.Dialect() != sqldb.Postgres {
		found, err = s.look(ctx, c)
	}
	for found.State == 0 && err == nil {
		if found, err = s.tryAtomic(ctx, c); found.State == 0 && err == nil {
			found, err = s.lookEverywhere(ctx, c)
		}
	}
	return found, err
}

// look reports the operation's record, or its transaction in this process. It returns no state if there is neither.
func (s *Store) look(ctx context.Context, c store.Claim) (found store.Record, err error) {
	switch r, err := s.glance(ctx, "peek", c); {
	case err != nil:
		return found, err
	case !r.exists():
		return s.atomicRival(c.ID), nil
	case r.answers():
		return r.report(c)
	}
	err = s.change(ctx, c.ID, recordOnly, func(r row) (_ sqldb.Script, err error) {
		switch found = (store.Record{}); {
		case !r.exists():
		case !r.gone():
			found, err = r.report(c)
		case c.Tx.Blocks(s.db.Place()):
			err = txn.ErrDeadlock
		default:
			return s.script("delete", about(c.ID)), nil
		}
		return nil, err
	})
	return orInProgress(c, found, err)
}

// lookEverywhere is look, and also finds a transaction in another process.
func (s *Store) lookEverywhere(ctx context.Context, c store.Claim) (store.Record, error) {
	found, err := s.look(ctx, c)
	if found.State == 0 && err == nil {
		err = s.checkNoAtomic(ctx, c.ID)
	}
	return orInProgress(c, found, err)
}

// atomicRival reports an atomic run of this process, whose record nobody can see yet.
func (s *Store) atomicRival(id string) store.Record {
	if rival, ok := s.open.atomics.Load(id); ok {
		return store.Record{State: store.StateLocked, Fingerprint: rival.(*transaction).claim.Fingerprint}
	}
	return store.Record{}
}

// checkNoAtomic is for an operation without a record. It returns store.ErrInProgress if a transaction is about to commit one.
func (s *Store) checkNoAtomic(ctx context.Context, id string) error {
	if s.hasOneWriter() { // a write waits for it instead
		return nil
	}
	open, err := s.inTransaction(ctx, id)
	if open {
		return store.ErrInProgress
	}
	return err
}

// tryAtomic returns no state if a record or another transaction is in the way.
func (s *Store) tryAtomic(ctx context.Context, c store.Claim) (found store.Record, err error) {
	place := s.db.Place()
	if c.Tx.Blocks(place) {
		return found, txn.ErrDeadlock
	}
	tx := &transaction{store: s, claim: c, kind: atomicRun, log: c.Tx.Logger(), notebook: randomID(), leaveGate: func() {}}
	defer func() {
		if found.State != store.StateAcquired {
			tx.close()
		}
	}()
	if s.hasOneWriter() { // SQLite has no lock for one key, so a duplicate would wait for the whole transaction
		if _, taken := s.open.atomics.LoadOrStore(c.ID, tx); taken {
			return s.atomicRival(c.ID), nil
		}
	}
	leave, err := s.db.Enter(ctx, c.Tx, time.After(gatePatience))
	if errors.Is(err, sqldb.ErrGateFull) {
		if found, err = s.lookEverywhere(ctx, c); found.State != 0 || err != nil {
			return found, err
		}
		leave, err = s.db.Enter(ctx, c.Tx, nil)
	}
	if err != nil {
		return store.Record{}, s.wrap(err)
	}
	tx.leaveGate = leave
	return tx.beginAtomic(ctx)
}

func (tx *transaction) beginAtomic(ctx context.Context) (found store.Record, err error) {
	s, c := tx.store, tx.claim
	script := s.script("begin_atomic", &params{Claim: c, response: record.Encode(c.ID, c.Fingerprint, record.Response{})})
	var result sqldb.Result
	err = sqldb.Retry(ctx, func() (err error) {
		tx.tx, result, err = s.db.Begin(ctx, script)
		return err
	})
	if sqldb.State(err) == sqldb.ReadOnly { // it can still replay
		if found, _ := s.look(ctx, c); found.State != 0 {
			return found, nil
		}
	}
	if err != nil {
		return found, s.wrap(fmt.Errorf("cannot begin the transaction: %w", err))
	}
	if result.Count > 0 {
		s.open.atomics.Store(c.ID, tx)
		s.open.add(tx)
		c.Tx.Offer(database{s, c})
		if err = c.Tx.Keep(tx); err == nil {
			return store.Record{State: store.StateAcquired}, nil
		}
	}
	_ = tx.tx.Rollback(ctx)
	return found, err
}

// commitAtomic commits the response, with the user's writes or without them.
func (tx *transaction) commitAtomic(ctx context.Context, c store.Claim, response []byte) error {
	s, p := tx.store, tx.params(c)
	p.response = response
	var kept sqldb.Script
	if c.Retain != store.RetainNothing {
		kept = append(s.script("retain_atomic", p), s.putNotes(c.ID, tx.notebook, tx.takeNotes()...)...)
	}
	last := append(s.variant("commit_atomic", s.isSerializable() || kept != nil, p), kept...) // that twin also guards what follows it
	if !c.Tx.DiscardsWrites() {
		return tx.commit(ctx, last, func() error {
			_, err := s.db.Run(ctx, append(s.script("commit_atomic", p), kept...))
			return s.wrap(err)
		})
	}

	defer tx.close()
	if tx.tx.Commit(ctx, append(s.db.Script("discard_writes", nil), last...)) == nil {
		return nil
	}
	// The transaction has ended in some other way, and a duplicate may have got in. Whoever stores a record first has the answer.
	// If the user's code has committed, that is the marker: an error response would say that its writes were undone.
	tx.holdIfPartlyCommitted(ctx)
	if err := s.complete(ctx, c, response); !errors.Is(err, store.ErrLockLost) {
		return err
	}
	tx.logMistake(ctx, "Commit or Rollback")
	return store.ErrLockLost
}
