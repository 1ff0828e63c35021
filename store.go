package idempotency

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	mathrand "math/rand/v2"
	"strings"
	"time"

	"github.com/idempotency/idempotency/internal/backlog"
	"github.com/idempotency/idempotency/internal/txn"
	"github.com/idempotency/idempotency/store"
)

// The contract, from package store.
type (
	// Store is [store.Store].
	Store = store.Store
	// Claim is [store.Claim].
	Claim = store.Claim
	// Record is [store.Record].
	Record = store.Record
	// State is [store.State].
	State = store.State
)

// The states.
const (
	StateAcquired  = store.StateAcquired
	StateRecovered = store.StateRecovered
	StateLocked    = store.StateLocked
	StateAbandoned = store.StateAbandoned
	StateCompleted = store.StateCompleted
)

// Forget deletes the record of an operation, so that its key runs again. It is for an operator
// who has found out that the operation did not take effect. id is as in [Operation] and the
// logs; see [Middleware.ID]. It returns [ErrNotFound], or [ErrInProgress] under a live lock.
func (m *Middleware) Forget(ctx context.Context, id string) error {
	id = strings.ToLower(strings.TrimSpace(id))
	if len(id) != 2*idSize || strings.Trim(id, "0123456789abcdef") != "" {
		return fmt.Errorf("%w: an ID is 32 hexadecimal digits; Middleware.ID makes one from a scope and a key", ErrNotFound)
	}
	if m.leases.Holds(id) {
		return ErrInProgress
	}
	ctx, cancel := context.WithTimeout(ctx, m.cfg.StoreTimeout)
	defer cancel()
	err := m.cfg.Store.Forget(ctx, id)
	if err == nil || errors.Is(err, ErrNotFound) || errors.Is(err, ErrInProgress) {
		return err
	}
	return fmt.Errorf("%w: %w", saying(ErrStoreUnavailable, "the store failed"), err)
}

// Shutdown waits for the saves that are being retried in the background. Call it after
// [http.Server.Shutdown], and before closing the store's client. If ctx ends first it
// gives up, logs the ID of each operation whose outcome is lost, and returns an error.
func (m *Middleware) Shutdown(ctx context.Context) error {
	m.saves.Wait(ctx)
	lost := m.saves.Stop()
	m.takeBacks.Stop()
	if lost > 0 {
		return fmt.Errorf("idempotency: gave up on %d unsaved operations, which will count as abandoned: %w", lost, context.Cause(ctx))
	}
	return nil
}

// A lock is a claim, with the means to call the store about it.
type lock struct {
	m     *Middleware
	ctx   context.Context // the request's values, without its cancellation
	claim Claim
}

func (x *exchange) makeClaim(fingerprint Fingerprint) {
	m := x.m
	x.claim = Claim{ID: m.id(x.scope, x.key.text), Fingerprint: fingerprint, LockTTL: m.cfg.LockTTL, CacheDuration: m.cfg.CacheDuration}
	if m.instant { // the owner never leaves this process, so it only has to differ from the others here
		x.ctx = x.r.Context()
		binary.LittleEndian.PutUint64(x.claim.Owner[:], mathrand.Uint64())
		binary.LittleEndian.PutUint64(x.claim.Owner[8:], mathrand.Uint64())
		return
	}
	_, _ = rand.Read(x.claim.Owner[:]) // it never fails
	x.slot = &txn.Slot{Logger: m.log()}
	x.ctx = context.WithValue(context.WithoutCancel(x.r.Context()), txn.Key{}, x.slot)
}

// A step is a call to the store, such as Store.Renew.
type step func(Store, context.Context, Claim) error

// call takes a step within StoreTimeout.
func (l *lock) call(ctx context.Context, step step) error {
	if !l.m.instant {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, l.m.cfg.StoreTimeout)
		defer cancel()
	}
	return step(l.m.cfg.Store, ctx, l.claim)
}

// timed is call for the steps that a request waits for.
func (x *exchange) timed(step step) error {
	if x.m.instant && x.m.cfg.Observe == nil {
		return x.call(x.ctx, step)
	}
	start := time.Now()
	err := x.call(x.ctx, step)
	x.event.InStore += time.Since(start)
	return err
}

// bid sends the claim once. With an error, the Record is empty.
func (x *exchange) bid(takeOver bool) (found Record, err error) {
	x.claim.TakeOver = takeOver
	before := x.event.InStore
	err = x.timed(func(store Store, ctx context.Context, claim Claim) (err error) {
		found, err = store.Acquire(ctx, claim)
		return err
	})
	// After a slow reply, the lease may be over before the handler begins.
	if err == nil && found.State.HasLock() && x.event.InStore-before > x.m.leases.Interval() {
		if err = x.timed(Store.Renew); errors.Is(err, ErrLockLost) {
			return Record{State: StateLocked, Fingerprint: x.claim.Fingerprint}, nil
		}
	}
	if err == nil {
		return found, nil
	}
	if !errors.Is(err, ErrStoreFull) && storeRefusal(err).Is(ErrStoreUnavailable) {
		x.takeBack()
	}
	return Record{}, err
}

// Lingering implements lease.Holder.
func (run *run) Lingering() { run.Watch() }

// Renew implements lease.Holder. A renewal that fails does not stop the handler; one that is refused does.
func (run *run) Renew() bool {
	l := &run.lock
	if run.slot.Open() {
		return true
	}
	err := l.call(l.ctx, Store.Renew)
	lost := errors.Is(err, ErrLockLost)
	switch {
	case err == nil, run.returned.Load(), run.slot.Begun(): // the run's own end may have overtaken the renewal
	case lost:
		l.m.log().ErrorContext(l.ctx, "idempotency: the lock was lost; cancelling the handler", "id", l.claim.ID)
		run.Cancel(ErrLockLost)
	default:
		l.m.log().WarnContext(l.ctx, "idempotency: cannot renew the lease", "id", l.claim.ID, "error", err)
	}
	return !lost
}

// complete is the step that stores the run's record, or a marker if the store cannot take it.
func (run *run) complete(store Store, ctx context.Context, claim Claim) error { //nolint:revive // a step has the shape of Store.Renew
	err := store.Complete(ctx, claim, run.record)
	if errors.Is(err, ErrResponseTooLarge) {
		run.record, run.tooLarge = marker(claim), true
		return store.Complete(ctx, claim, run.record)
	}
	return err
}

// finish rolls back the handler's transaction, if any, and takes the run's last step.
func (x *exchange) finish(run *run, outcome Outcome, last step) {
	if x.slot.Open() {
		_ = x.timed(func(_ Store, ctx context.Context, _ Claim) error { x.slot.Transaction.Rollback(ctx); return nil })
	}
	if outcome == OutcomeAbandoned {
		x.m.log().ErrorContext(x.ctx, "idempotency: the run left no outcome", "id", x.claim.ID)
	}
	switch err := x.timed(last); {
	case err == nil && run.tooLarge:
		outcome = OutcomeUnreplayable
	case err == nil:
	case errors.Is(err, ErrLockLost):
		x.m.log().ErrorContext(x.ctx, "idempotency: the run ended after it had lost its lock", "id", x.claim.ID)
		outcome, x.event.Err = OutcomeLockLost, err
	default:
		x.event.Outcome, x.event.Err, run.saving = OutcomeUnsaved, err, true
		x.saveLater(last, err, run.unlock)
		return
	}
	x.event.Outcome = outcome
	run.unlock()
}

// unlock stops the renewals and wakes the waiters, once the store knows how the run ended.
func (run *run) unlock() {
	l := &run.lock
	l.m.leases.Drop(&run.lease)
	l.m.waiters.Wake(awaited{l.claim.ID, l.claim.Fingerprint})
}

// maxTakeBacks caps the background work that an outage can cause. Past it, a claim
// that has arrived after all becomes an abandoned run, which is the safe side.
const maxTakeBacks = 256

// takeBack releases a claim that failed, since it may have arrived all the same.
func (l lock) takeBack() {
	l.m.takeBacks.Go(l.ctx, l.lifetime(), maxTakeBacks, func(ctx context.Context) {
		release := func() bool { return l.call(ctx, Store.Release) == nil }
		// When a stalled store wakes, the first release can overtake the claim.
		for _, pause := range []time.Duration{0, 50 * time.Millisecond, 250 * time.Millisecond} {
			if !backlog.Sleep(ctx, pause) || !backlog.Retry(ctx, release) {
				return
			}
		}
	})
}

// saveLater retries the last step of a run until it is stored, superseded or expired, and then calls done.
func (l lock) saveLater(last step, cause error, done func()) {
	log := l.m.log().With("id", l.claim.ID)
	log.ErrorContext(l.ctx, "idempotency: cannot save the outcome; retrying in the background", "error", cause)
	l.m.saves.Go(l.ctx, l.lifetime(), math.MaxInt, func(ctx context.Context) {
		defer done()
		var err error
		backlog.Retry(ctx, func() bool {
			err = l.call(ctx, last)
			return err == nil || errors.Is(err, ErrLockLost)
		})
		if err != nil {
			log.ErrorContext(l.ctx, "idempotency: gave up on saving the outcome", "error", err)
		} else {
			log.InfoContext(l.ctx, "idempotency: saved the outcome")
		}
	})
}

func (l *lock) lifetime() time.Duration { return l.claim.LockTTL + l.claim.CacheDuration }
