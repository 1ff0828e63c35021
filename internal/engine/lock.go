package engine

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/idempotency/idempotency/internal/backoff"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/internal/txn"
	"github.com/idempotency/idempotency/store"
)

// A lock is a claim, with the means to call the store about it.
type lock struct {
	// These are fixed once the run has started.
	e      *Engine
	ctx    context.Context // the caller's values, without its cancellation
	claim  store.Claim     // zero for a run without a record
	tx     *txn.Slot
	resent bool // a copy of the claim may still arrive

	lease   lease
	lookups atomic.Int32 // how many running steps have a Lookup
	spent   atomic.Int64 // nanoseconds in the calls that someone has waited for
}

func (e *Engine) newLock(ctx context.Context) *lock {
	return &lock{e: e, ctx: context.WithoutCancel(ctx), tx: txn.NewSlot(txn.From(ctx), e.cfg.StoreTimeout, e.Log())}
}

func (l *lock) recorded() bool { return l.claim.ID != "" }

func (l *lock) place() record.Place {
	return record.Place{ID: l.claim.ID, Fingerprint: l.claim.Fingerprint}
}

// isLate reports whether the lease may be over. An atomic claim has none.
func (l *lock) isLate() bool { return !l.claim.Atomic && l.lease.left() <= 0 }

func (l *lock) inStore() time.Duration { return time.Duration(l.spent.Load()) }

// call makes a call that someone waits for, within StoreTimeout.
func (l *lock) call(ctx context.Context, call func(context.Context) error) error {
	start := time.Now()
	err := l.e.call(ctx, call)
	l.spent.Add(int64(time.Since(start)))
	return err
}

func (l *lock) release(ctx context.Context) error { return l.e.cfg.Store.Release(ctx, l.claim) }

func (l *lock) renew(ctx context.Context) error {
	sent, unwritten := time.Now(), l.tx.StepHasOnlyWriter()
	err := l.e.cfg.Store.Renew(ctx, l.claim)
	// On SQLite a step's transaction keeps others out, but after a crash the store would show the older lease.
	if unwritten = unwritten || l.tx.StepHasOnlyWriter(); err == nil && (!unwritten || l.lookups.Load() == 0) {
		l.lease.confirm(sent.Add(l.claim.LockTTL))
	}
	return err
}

// annotate writes a note, within tx unless that is nil. Without a record or a Notebook there is no step that needs it.
func (l *lock) annotate(ctx context.Context, draft notes.Draft, tx *txn.Slot) error {
	if !l.recorded() || l.e.notebook == nil {
		return nil
	}
	note, err := draft.Seal(ctx, l.e.cipher, l.claim.ID, l.claim.Fingerprint)
	if err != nil {
		return err
	}
	claim := l.claim
	claim.Tx = tx
	return l.call(ctx, func(ctx context.Context) error { return l.e.notebook.Annotate(ctx, claim, note) })
}

// insist tries again for as long as StoreTimeout, unless the error is an answer.
func (l *lock) insist(ctx context.Context, try func() error) (err error) {
	if err = try(); !isTransient(err) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, l.e.cfg.StoreTimeout)
	defer cancel()
	if backoff.Sleep(ctx, retries.First) {
		retries.Retry(ctx, func() bool { err = try(); return !isTransient(err) })
	}
	return err
}

// isTransient reports whether trying again may help.
func isTransient(err error) bool {
	return err != nil && !errors.Is(err, store.ErrLockLost) && !errors.Is(err, store.ErrResponseTooLarge)
}

// rollBack ends a transaction that is open, and keeps one from beginning.
func (l *lock) rollBack(tx *txn.Slot) {
	if tx.Seal() && tx.Open() {
		_ = l.call(l.ctx, func(ctx context.Context) error { tx.Rollback(ctx); return nil })
	}
}

// cancelAfterLease calls cancel when the last lease that the store has confirmed is over, unless ctx ends first.
func (l *lock) cancelAfterLease(ctx context.Context, cancel context.CancelCauseFunc) {
	for left := l.lease.left(); left > 0; left = l.lease.left() {
		if !backoff.Sleep(ctx, left) {
			return
		}
	}
	cancel(store.ErrLockLost)
}

// takeBackCopy follows a release or a refusal, after which a copy of the claim could lock the key for nobody.
func (l *lock) takeBackCopy() {
	if l.resent {
		l.e.takeBack(l.ctx, l.claim)
	}
}

// hold starts the renewals.
func (l *lock) hold(renew func()) {
	l.e.holdings.add(l.claim.ID, 1)
	l.lease.hold(l.claim.LockTTL, renew)
}

// unlock stops the renewals and wakes the waiters.
func (l *lock) unlock() {
	if l.lease.drop() {
		l.e.holdings.add(l.claim.ID, -1)
	}
	l.e.waiters.wake(awaited{l.claim.ID, l.claim.Fingerprint})
}
