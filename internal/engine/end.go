package engine

import (
	"context"
	"errors"

	"github.com/idempotency/idempotency/internal/machine"
	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/internal/txn"
	"github.com/idempotency/idempotency/store"
)

// An End is what has become of a run.
type End struct {
	State machine.State // of the operation

	// With either of these, the run's own answer must not go out. Stored is the content of the record that the operation
	// has completed with: the refusal of an earlier run, of an operator or of GiveUpAfter.
	Refusal *refusal.Error
	Stored  []byte

	StepUnsettled bool // the run has left a step in doubt, held back, or without its result
	Unconfirmed   bool // the store may not have the ending, so that another run can follow or has begun
	Admitted      bool // the run has held a step back, and then shown that the next run may begin it
}

// End stores how the run ended. A zero response leaves a completion marker.
func (r *Run) End(ending machine.Ending, response record.Response) End {
	l := r.lock
	r.over.Store(true)
	if r.slot.Begun() && !r.slot.Open() { // CommitNow has decided, and the answer has gone out since
		ending.Retracted = false
	}
	ending = r.stopNewWork(ending)
	end, event := End{StepUnsettled: r.state == machine.Unsettled}, ending.Event(r.state)
	replaced := r.Undoing() || event == machine.TimeUp
	lostWrites := ending.Answer == machine.Success && ending.InTx && !replaced
	if lostWrites && ending.DoNotStore && r.slot.Open() { // right for an error inside a 200, and otherwise a mistake
		l.e.Log().WarnContext(l.ctx, "idempotency: rolling back the transaction of a success with DoNotStore", "id", r.op.ID)
	}

	state, action := machine.Operation.Next(r.state, event)
	if action == machine.Undo {
		r.state = state
		state, action = machine.Operation.Next(r.state, r.undo(event, response))
	}
	cause := errRetracted
	if action == machine.Commit && ending.InTx {
		if cause = r.commit(response); cause == nil {
			r.state, end.State = state, state
			l.unlock()
			return end
		}
		state, action = machine.Operation.Next(r.state, machine.CutOff)
	}
	end.State, end.Unconfirmed = state, !r.finish(state, action, response)
	end.Admitted = r.steps.admitted && !end.Unconfirmed
	switch {
	case state == machine.Refused:
		end.Refusal = errUndoing
	case action == machine.Withhold:
		end.Refusal = errWithheld
	case lostWrites && !ending.DoNotStore:
		l.e.Log().ErrorContext(l.ctx, "idempotency: the transaction did not commit", "id", r.op.ID, "error", cause)
		end.Refusal = notCommitted(cause)
	case ending.InTx && r.event.Outcome == LockLost:
		end.Refusal = refusal.InProgress // this run was rolled back, so the answer is the other's to give
	case replaced && state == machine.Completed:
		_, end.Stored, _ = l.place().Check(r.steps.refusal.Record) // the note's own checksum has covered it
	}
	return end
}

// stopNewWork keeps anything new from beginning, and adds what the run has done to what it has answered.
func (r *Run) stopNewWork(ending machine.Ending) machine.Ending {
	ending.DoNotStore, ending.InTx = r.doNotStore.Load(), r.slot.Seal()
	events, worst := r.steps.stop()
	for _, event := range events {
		r.state, _ = machine.Operation.Next(r.state, event)
	}
	ending.StepFailed, ending.StepHeld = worst > awaiting, worst == held
	if ending.Overdue = r.steps.course == overdue; ending.Answer == machine.Wait && r.steps.wakesAt().IsZero() {
		ending.Answer = machine.NoAnswer // it is another function's ErrWaiting, whose signal would not wake this one
	}
	return ending
}

// CommitNow commits the transaction, if there is one, with a completion marker. It is for an answer that nothing can hold back.
func (r *Run) CommitNow() error {
	if r.Undoing() {
		return errUndoing
	}
	if !r.slot.Seal() || r.stopNewWork(machine.Ending{}).DoNotStore {
		return nil
	}
	defer r.lock.unlock()
	return r.commit(record.Response{})
}

// commit is tried once, and no success goes out without it.
func (r *Run) commit(response record.Response) error {
	l := r.lock
	switch {
	case !r.slot.Open(): // CommitNow has been here
	case !r.Recorded():
		return l.call(l.ctx, r.slot.CommitAlone)
	default:
		s := r.newSave(machine.Commit, response)
		if err := s.try(l.ctx, r.slot); err != nil {
			return err
		}
		r.event.Outcome, r.event.InStore = s.outcome(), l.inStore()
	}
	return r.slot.Result()
}

// finish rolls the transaction back, and makes the run's last call to the store.
func (r *Run) finish(state machine.State, action machine.Action, response record.Response) (confirmed bool) {
	l := r.lock
	var tx *txn.Slot
	if l.claim.Atomic && action == machine.Complete && r.slot.Open() { // the transaction is also the lock, and stores the answer
		tx = r.slot
		tx.DiscardWrites()
		defer l.rollBack(tx)
	} else {
		l.rollBack(r.slot)
	}
	if !r.Recorded() {
		r.state = state
		return true
	}
	if action == machine.Abandon && !r.steps.onlyWaitsForCalls() || action == machine.Withhold {
		l.e.Log().ErrorContext(l.ctx, "idempotency: the run left no outcome", "id", r.op.ID, "advice", r.advice(state))
	}
	late := l.isLate()
	s := r.newSave(action, response)
	err := s.try(l.ctx, tx)
	r.state, confirmed = state, err == nil
	r.event.Outcome, r.event.Err, r.event.InStore = s.outcome(), err, l.inStore()
	if action == machine.Release { // it succeeds even without the lock, and a resent claim can lock the key again
		confirmed = confirmed && !late && !l.resent
		l.takeBackCopy()
	}
	switch {
	case errors.Is(err, store.ErrLockLost):
		l.e.Log().ErrorContext(l.ctx, "idempotency: the run ended after it had lost its lock", "id", r.op.ID)
		r.event.Outcome = LockLost
	case err != nil:
		r.event.Outcome = Unsaved
		new(s).later(err)
		return false
	}
	if l.unlock(); late {
		s.afterLease(l.ctx)
	}
	return confirmed
}

// advice says what an operation needs that is left in state.
func (r *Run) advice(state machine.State) string {
	if machine.Resuming(state, *r.label.Policy, r.lock.e.cfg.OnAbandoned == reject).IsZero() {
		return inDoubtAdvice
	}
	return "a retry resumes it, unless a step or a called function is in doubt and not safe to repeat; settle that with package admin"
}

// Close makes every exit safe, and must be deferred. Unless End has returned, as when the
// user's code panics, it rolls the transaction back and abandons the run. A panic travels on.
func (r *Run) Close() {
	defer r.cancel(context.Canceled)
	if !r.state.HasRun() {
		return
	}
	defer func() {
		if r.state.HasRun() { // the store has panicked, and the lease will have to run out
			r.event.Outcome = Abandoned
			r.lock.unlock()
		}
	}()
	r.over.Store(true)
	r.stopNewWork(machine.Ending{})
	state, action := machine.Operation.Next(r.state, machine.CutOff)
	r.finish(state, action, record.Response{})
}
