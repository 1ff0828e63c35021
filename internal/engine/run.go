package engine

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/idempotency/idempotency/internal/machine"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/store"
)

// A Run is one call of the user's code, under the lock. It is also that code's context.
type Run struct {
	frame
	// These are fixed when it starts.
	lock      *lock
	label     notes.Label
	caller    context.Context
	cancel    context.CancelCauseFunc
	event     *Event
	givesUpAt time.Time

	over  atomic.Bool   // the user's code has ended, in whatever way
	state machine.State // belongs to the goroutine that ends the run
}

func newRun(caller context.Context, l *lock, p *past, d Declaration, event *Event) *Run {
	r := &Run{lock: l, caller: caller, event: event, state: machine.Running}
	r.slot, r.steps = l.tx, newSteps(r, p, d)
	return r
}

// start begins the run of a bid that has the lock.
func (b *bid) start(found store.Record) *Run {
	r := newRun(b.caller, b.lock, b.past, b.req.Declaration, b.event)
	r.label, b.event.InStore = b.req.Label, b.inStore()
	r.op = Operation{Key: r.label.Key, Scope: r.label.Scope, ID: b.req.ID, Recovered: found.State == store.StateRecovered}
	if b.past != nil {
		r.label.Started, r.event.FirstRun = b.past.label.Started, b.past.label.Trace
	}
	r.givesUpAt = time.Now().Add(timeLeft(r.label, b.req.Declaration))
	switch {
	case r.Undoing():
		r.state = machine.Refusing
	case r.op.Recovered:
		r.state = machine.Repeating
	case b.claim.Atomic:
		r.state, _ = machine.Operation.Next(machine.Free, machine.CalledAtomic)
	default:
		r.state, _ = machine.Operation.Next(machine.Free, machine.Called)
	}
	if r.op.Recovered && (b.past == nil || b.past.state != machine.Waiting) {
		r.event.Recovered = true
		b.e.Log().WarnContext(b.ctx, "idempotency: running an abandoned operation again", "id", r.op.ID)
	}
	r.Context, r.cancel = withGrace(b.caller, b.e.cfg.RunGrace, r.steps.cancel) // its steps have had their grace too
	if b.past != nil && !b.past.deadline.IsZero() {
		var stop context.CancelFunc
		r.Context, stop = context.WithDeadline(r.Context, b.past.deadline)
		context.AfterFunc(r.Context, stop)
	}
	if r.Undoing() {
		r.slot.Seal()
	}
	if b.claim.Atomic { // which has no lease
		return r
	}
	if b.hold(r.renew); b.req.Policy.Lookup { // its settleTime counts from the end of the lease, as a step's does
		go r.lock.cancelAfterLease(r.Context, r.cancel)
	}
	return r
}

// Unrecorded returns a run with no lock and no record, which must be closed. Its
// transaction ends by the same rules as any other's, and its steps have random keys.
func (e *Engine) Unrecorded(ctx context.Context, d Declaration) *Run {
	r := newRun(ctx, e.newLock(ctx), nil, d, new(Event))
	r.Context, r.cancel = ctx, func(error) {}
	r.slot.OfferAlone(e.database)
	return r
}

// Recorded reports whether the run has a lock and a record.
func (r *Run) Recorded() bool { return r.lock.recorded() }

// Found returns the result that the operation's Lookup has found. The user's code must then not be called.
func (r *Run) Found() (notes.Result, bool) {
	if p := r.steps.past; p != nil {
		return p.found, p.found.Kind != ""
	}
	return notes.Result{}, false
}

// HasSteps reports whether the operation has a step, from this run or an earlier one.
func (r *Run) HasSteps() bool {
	r.steps.mu.Lock()
	defer r.steps.mu.Unlock()
	return len(r.steps.all) > 0
}

// Over reports whether the user's code has ended.
func (r *Run) Over() bool { return r.over.Load() }

// CallerGone reports whether the caller's own context has ended.
func (r *Run) CallerGone() bool { return r.caller.Err() != nil }

// EndGrace has the run's context end with the caller's from now on.
func (r *Run) EndGrace() {
	stop := context.AfterFunc(r.caller, func() { r.cancel(context.Cause(r.caller)) })
	context.AfterFunc(r.Context, func() { stop() })
}

// SealTx keeps the transaction from beginning, and reports whether it has begun already.
func (r *Run) SealTx() (begun bool) { return r.slot.Seal() }

// SaidDoNotStore reports whether the user's code has called DoNotStore.
func (r *Run) SaidDoNotStore() bool { return r.doNotStore.Load() }

// renew is called by the lease. A renewal that fails does not stop the run; one that is refused does.
func (r *Run) renew() {
	l := r.lock
	if r.slot.Open() { // it stands in for the lease
		return
	}
	switch err := inBackground(func() error { return l.e.call(l.ctx, l.renew) }); {
	case err == nil, r.over.Load(), r.slot.Begun(): // the run's own end may have overtaken the renewal
	case errors.Is(err, store.ErrLockLost):
		l.e.Log().ErrorContext(l.ctx, "idempotency: the lock was lost; cancelling the run", "id", r.op.ID)
		l.unlock()
		r.cancel(err)
		r.steps.cancel(err)
	default:
		l.e.Log().WarnContext(l.ctx, "idempotency: cannot renew the lease", "id", r.op.ID, "error", err)
	}
}
