package engine

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/internal/txn"
	"github.com/idempotency/idempotency/store"
)

// Only the run that has an operation's lock can write to it. So a signal is first stored in a carrier, an entry of its own,
// and moved into the operation's notes when nobody is running that: at once if possible, and otherwise by Guard.Run.

var (
	errOtherSignal = refusal.Saying(refusal.Mismatch, "The operation has had another value under this signal's name.")
	errMoved       = refusal.Saying(refusal.InvalidRecord, "The operation belongs to a newer name of this function. Send the signal again, to a server with the new code.")
)

// Within returns an Engine for Signal and for reading. If ctx has an open transaction that the store could only wait for,
// as in a webhook's work on SQLite, its calls are made within that transaction, and commit with it.
func (e *Engine) Within(ctx context.Context) *Engine {
	view, ok := txn.Within[interface {
		store.Store
		store.Notebook
	}](ctx, e.database)
	if !ok {
		return e
	}
	within := &Engine{cfg: e.cfg, cipher: e.cipher, notebook: view}
	within.cfg.Store = view
	return within
}

// Signal stores a signal for the operation with the given ID. label has that operation's scope and key.
func (e *Engine) Signal(ctx context.Context, id string, label notes.Label, signal notes.Signal) error {
	op, err := e.lacking(ctx, id, signal)
	if op == nil {
		return err
	}
	signal.At = op.entry.Now
	label.Signal, label.For, label.Input, label.InputExtra = signal.Name, id, string(signal.Result.Data), string(signal.Result.Extra)
	claim := e.newClaim(carrierID(id, signal.Name), store.Fingerprint(signal.Result.Input), e.cfg.keepListed())
	var found store.Record
	if err = e.attach(ctx, &claim, &label, signal.At); err == nil {
		err = e.call(ctx, func(ctx context.Context) (err error) {
			first := claim
			first.Tx = txn.NewSlot(txn.From(ctx), 0, nil) // by which the store refuses a sure deadlock
			found, err = e.cfg.Store.Acquire(ctx, first)
			return err
		})
	}
	if err != nil {
		return Refusal(err)
	}

	// A carrier counts only if no signal has been delivered since we looked.
	ctx = context.WithoutCancel(ctx)
	switch op, err = e.lacking(ctx, id, signal); {
	case !found.State.HasLock() && op != nil:
		return compareSignals(found.Fingerprint[:], signal)
	case !found.State.HasLock():
	case op != nil && e.deliver(ctx, op, signal) != nil, err != nil && !errors.Is(err, refusal.Mismatch):
		// The carrier stays. If this call fails too, Guard.Run finds it when its lease has ended.
		_ = e.call(ctx, func(ctx context.Context) error { return e.cfg.Store.Abandon(ctx, claim) })
	default:
		_ = e.release(ctx, claim)
	}
	return err
}

// lacking returns the operation if it has no signal under that name yet. If it has the same one, it returns nothing.
func (e *Engine) lacking(ctx context.Context, id string, signal notes.Signal) (*past, error) {
	op, err := e.inspect(ctx, id)
	switch known, ok := op.Signals[signal.ID()]; {
	case err != nil:
		return nil, readFailed(err)
	case notes.IsMoved(op.entry):
		return nil, errMoved
	case ok:
		return nil, compareSignals(known.Result.Input, signal)
	}
	return op, nil
}

func compareSignals(known []byte, signal notes.Signal) error {
	if !bytes.Equal(known, signal.Result.Input) {
		return errOtherSignal
	}
	return nil
}

// deliver puts a signal into its operation's notes. That wakes one that is waiting, and lists one for which it is too late.
func (e *Engine) deliver(ctx context.Context, op *past, signal notes.Signal) error {
	id := op.entry.ID
	if op.entry.State == store.StateLocked || e.holdings.has(id) {
		return store.ErrInProgress
	}
	amendment := store.Amendment{Listed: op.entry.Listed, Keep: (op.entry.Expires.Sub(op.entry.Now) + time.Millisecond).Truncate(time.Millisecond)}
	late := false
	if op.entry.State == store.StateCompleted {
		result, _, err := e.resultOf(ctx, op.entry)
		if err != nil {
			return err
		}
		if late = notes.IsLate(op.Await(signal.ID()), result.Kind == notes.Final || op.Refusal != nil); late {
			amendment.Listed, amendment.Keep = true, e.cfg.keepListed()
		}
	}
	err := e.amend(ctx, op.entry, amendment, signal.Draft())
	if err == nil && late {
		e.Log().ErrorContext(ctx, "idempotency: a signal has come too late for its operation; an operator must look at it", "id", id, "signal", signal.Name)
	}
	return err
}

// deliverCarried delivers the signal of a carrier that its sender has left, and deletes the carrier.
func (e *Engine) deliverCarried(ctx context.Context, carrier *past) error {
	op, err := e.lacking(ctx, carrier.label.For, carrier.signal())
	if op != nil {
		err = e.deliver(ctx, op, carrier.signal())
	}
	if err != nil && !errors.Is(err, refusal.Mismatch) {
		return err
	}
	return e.call(ctx, func(ctx context.Context) error { return e.cfg.Store.Forget(ctx, carrier.entry.ID) })
}

func (p *past) signal() notes.Signal {
	l := p.label
	return notes.Signal{Name: l.Signal, At: l.Started, Result: notes.Result{Kind: notes.Value, Data: []byte(l.Input), Extra: []byte(l.InputExtra), Input: p.entry.Fingerprint[:]}}
}

// findSignal is for the run that has the operation's lock. op is nil in a first run.
func (e *Engine) findSignal(ctx context.Context, id string, op *past, name string) (*notes.Signal, error) {
	if op != nil {
		if signal, ok := op.Signals[notes.Signal{Name: name}.ID()]; ok {
			return &signal, nil
		}
	}
	switch carrier, err := e.inspect(ctx, carrierID(id, name)); {
	case errors.Is(err, store.ErrNotFound), err == nil && carrier.entry.State == store.StateCompleted: // an operator has dismissed it
		return nil, nil
	case err != nil:
		return nil, err
	default:
		return new(carrier.signal()), nil
	}
}
