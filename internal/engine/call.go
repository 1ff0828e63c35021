package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/idempotency/idempotency/internal/machine"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/store"
)

// A Call is a call to a once function from within a run.
type Call struct {
	Name        string
	ID          string   // of the function's own operation
	Formerly    []string // the IDs that it has under the function's other names
	Fingerprint store.Fingerprint
	Encrypted   bool          // its own record is
	Kept        time.Duration // the least time for which that lasts
	// Do makes the call, as Request.NotFirst says. It returns the state in which it has left the function's
	// operation, or none if it could not run it, and a Result if that has ended for good.
	Do func(ctx context.Context, notFirst bool) (machine.State, notes.Result, error)
}

// A functionStep is a Call as a step of its caller. The function protects itself, so it runs even where no note can
// be written. The notes tell later runs of the caller that it is half done, and outlast the function's own record.
type functionStep struct {
	Call
	steps *Steps
	lock  *lock
	st    *step

	state    machine.State // of the function
	result   notes.Result
	err      error
	obstacle obstacle
}

// CallAlone makes a call that is no step of its own, as from within a step. That step cannot then say
// that nothing has happened while the function is unfinished.
func CallAlone(ctx context.Context, call Call) (notes.Result, error) {
	f := cmp.Or(frameFrom(ctx), new(frame))
	_, was := f.unfinished.Swap(call.ID, true)
	state, result, err := call.Do(ctx, false)
	if result.Kind != "" || state == machine.Free || !was && !isUnfinished(state, err) {
		f.unfinished.Delete(call.ID)
	}
	return result, err
}

// isUnfinished is for a call that has given no result, and has not freed its key.
func isUnfinished(state machine.State, err error) bool {
	return state != "" || errors.Is(err, refusal.OutcomeUnknown) || errors.Is(err, refusal.InProgress)
}

func (f *frame) hasUnfinishedCall() bool {
	for range f.unfinished.Range {
		return true
	}
	return false
}

// Call treats a call to a function as a repeatable step.
func (s *Steps) Call(ctx context.Context, call Call) (notes.Result, error) {
	var former []notes.Mark
	for _, id := range call.Formerly {
		former = append(former, notes.Mark{Function: id})
	}
	st, err := s.reach(notes.Mark{Name: call.Name, Function: call.ID, Policy: machine.Policy{Repeatable: true}}, former)
	if errors.Is(err, errRunOver) { // so this is a call like any other
		_, result, err := call.Do(ctx, false)
		return result, err
	} else if err != nil {
		return notes.Result{}, fmt.Errorf("once: %s was not called: %w", call.Name, err)
	}
	st.turn.Lock()
	defer st.turn.Unlock()
	if st.before.State() != machine.NotDone && !st.marked { // like a step in doubt, it is settled even if its caller has been cancelled
		ctx = s.graced(ctx, st)
		defer st.cancel(context.Canceled)
	}
	f := functionStep{Call: call, steps: s, lock: s.run.lock, st: st}
	defer f.close()
	for event := machine.Called; ; {
		switch s.advance(st, event) {
		case machine.Replay:
			return f.replay(ctx)
		case machine.Admit:
			event = f.admit(ctx)
		case machine.Weigh:
			event = machine.SafeToRepeat
		case machine.Mark:
			event = f.writeMark()
		case machine.Call:
			event = f.call(ctx)
		case machine.Record:
			event = f.record()
		case machine.NoteEnd: // the function may be called again, so the run's end writes that note
			if f.err != nil && st.state == machine.InDoubt && f.state != machine.Waiting {
				f.err = InDoubt(f.err)
			}
			return f.result, f.err
		default:
			return f.result, f.err
		}
	}
}

func (f *functionStep) close() {
	if f.st.state == machine.Running || f.st.state == machine.Repeating { // the function has panicked
		f.steps.advance(f.st, machine.CutOff)
	}
	if f.st.state != machine.Done {
		f.obstacle = max(f.obstacle, failed)
	}
	f.steps.leave(f.st, f.obstacle)
}

// FunctionMismatch is Request.Mismatch for a function.
func FunctionMismatch(_, _ store.Fingerprint) *refusal.Error {
	return refusal.Saying(refusal.Mismatch, "This key was first used with another input. "+refusal.MismatchAdvice)
}

func (f *functionStep) replay(ctx context.Context) (notes.Result, error) {
	switch before := f.st.before.Result; {
	case before.Input != nil && !bytes.Equal(before.Input, f.Fingerprint[:]):
		return notes.Result{}, FunctionMismatch(store.Fingerprint{}, f.Fingerprint)
	case before.Kind == notes.Value, before.Kind == notes.Final:
		return before, nil
	}
	_, result, err := f.Do(ctx, true)
	if err != nil && result.Kind != notes.Final && f.st.before.Done() {
		f.obstacle = resultLost
	}
	return result, err
}

func (f *functionStep) admit(ctx context.Context) machine.Event {
	if f.obstacle, f.err = f.steps.admit(ctx, f.st); f.err != nil {
		f.err = fmt.Errorf("once: %s was not called: %w", f.Name, f.err)
		return machine.Held
	}
	return machine.Admitted
}

// write writes a note, except where the caller has no room or no store for it.
// The caller's open transaction may have its entry locked, so the note then waits for the run's end.
func (f *functionStep) write(draft notes.Draft) error {
	switch {
	case f.st.order >= MaxSteps, !f.steps.keepsNotes():
		return nil
	case f.lock.tx.Begun():
		f.steps.postpone(draft)
		return nil
	}
	return f.lock.annotate(f.lock.ctx, draft, nil)
}

// writeMark notes the first call in this run.
func (f *functionStep) writeMark() machine.Event {
	if f.st.marked {
		return machine.Marked
	}
	mark := f.st.before.Next(f.st.declared, f.steps.number())
	err := f.write(mark.Draft())
	if f.steps.update(func() { f.st.marked = true }); err == nil {
		return machine.Marked
	}
	f.steps.postpone(mark.Draft()) // the caller stays unfinished, so that its answer to this failure is not stored
	f.err = fmt.Errorf("once: %s was not called, since its caller could not note the call: %w: %w", f.Name, Refusal(err), err)
	return machine.NoEffect
}

func (f *functionStep) call(ctx context.Context) machine.Event {
	// After so long, having no record does not show that an earlier call never ran.
	doubt, mayHaveExpired := f.st.before.Doubt()
	if mayHaveExpired {
		_, now := f.steps.past.storeTime()
		mayHaveExpired = now.Add(f.lock.e.cfg.StoreTimeout).Sub(doubt.Since) >= f.Kept
	}
	f.state, f.result, f.err = f.Do(ctx, mayHaveExpired || f.steps.course != forward)
	switch {
	case errors.Is(f.err, errGone) && !mayHaveExpired:
		f.result, f.err = notes.Result{}, fmt.Errorf("once: %s was not called: %w", f.Name, errNoNewSteps)
		return machine.Disproved
	case errors.Is(f.err, errGone):
		f.obstacle, f.result = resultLost, notes.Result{}
		f.err = fmt.Errorf("once: an earlier call to %s may have taken effect, and an operator must settle it: %w", f.Name, errGone)
		return machine.CutOff
	case f.result.Kind != "":
		return machine.Answered
	case f.state == machine.Free:
		return machine.Disproved
	case f.state == machine.Waiting: // its caller looks again now and then, and uses no attempt for that
		f.obstacle = settling
		f.steps.update(func() { f.st.settlesAt = time.Now().Add(2 * f.lock.claim.LockTTL) })
		return machine.CutOff
	case isUnfinished(f.state, f.err):
		return machine.CutOff
	}
	return machine.NoEffect
}

// record cannot fail the call, whose result is safe in the function's own record.
func (f *functionStep) record() machine.Event {
	lost := notes.Result{Kind: notes.Lost, Input: f.Fingerprint[:]}
	result := f.steps.fit(f.Name, f.result)
	if result.Input = lost.Input; f.Encrypted && f.lock.e.cfg.Cipher == nil {
		result = lost
	}
	if f.result.Kind == notes.Lost && f.err != nil {
		f.obstacle = resultLost
	}
	switch err := f.write(result.Draft(f.st.id)); {
	case errors.Is(err, store.ErrResponseTooLarge):
		f.steps.postpone(lost.Draft(f.st.id))
	case err != nil:
		f.steps.postpone(result.Draft(f.st.id))
	}
	return machine.Recorded
}

// followCalls settles the calls that an earlier run was cut off in and this one has not made, if their functions have completed since.
func (s *Steps) followCalls() {
	l := s.run.lock
	for i := 0; s.past != nil && i < len(s.past.Steps); i++ {
		var st *step
		s.update(func() {
			if next := s.all[i]; next.isCall && next.presence == unreached && next.state == machine.InDoubt {
				st = next
			}
		})
		if st == nil {
			continue
		}
		if p, err := l.e.inspectEntry(l.ctx, st.before.Function); err == nil && p.entry.State == store.StateCompleted && !notes.IsMoved(p.entry) {
			done := notes.Result{Kind: notes.Lost, Input: p.entry.Fingerprint[:]} // the result stays in the function's record
			s.postpone(done.Draft(st.id))
			s.update(func() { st.before.Result, st.state = done, machine.Done })
		}
	}
}
