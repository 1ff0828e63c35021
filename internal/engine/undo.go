package engine

import (
	"errors"
	"slices"

	"github.com/idempotency/idempotency/internal/machine"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/store"
)

// A course says which steps a run may begin.
type course uint8

const (
	forward  course = iota // any
	overdue                // none, since GiveUpAfter is over; the run is refused unless it succeeds with those that are done
	backward               // none, since the refusal is stored; the user's code runs only to reach the undos
)

var (
	errNoNewSteps = errors.New("the operation has been refused or given up, and only settles and undoes the steps that it has begun")
	errGivenUp    = notes.Result{Kind: notes.Final, Data: []byte("once: the operation was given up, since it did not finish within GiveUpAfter")}
	errUndoing    = refusal.Saying(refusal.OutcomeUnknown, "This request cannot be completed, and what it has done so far is not all undone yet. "+
		"Retry with the same key, and find out before you use a new one.")
)

// Undoing reports whether the run's own answer is of no account, since the operation has been refused.
func (r *Run) Undoing() bool { return r.steps.course == backward }

// SkipsUserCode reports whether the user's code must not be called: the operation is refused or given up, and has no step that needs it.
func (r *Run) SkipsUserCode() bool {
	switch p := r.steps.past; r.steps.course {
	case overdue:
		return len(p.Steps) == 0
	case backward:
		return p.isAllUndone()
	default:
		return false
	}
}

// isAllUndone reports whether the operation is refused, and only its record is missing.
func (p *past) isAllUndone() bool {
	return p.Refusal != nil && len(p.ToUndo()) == 0 && !slices.ContainsFunc(p.Steps, notes.Step.InDoubt)
}

// undo stores the refusal, and then undoes the finished steps, last first. It stops at the first that it cannot undo.
func (r *Run) undo(why machine.Event, response record.Response) machine.Event {
	s, l := r.steps, r.lock
	l.rollBack(r.slot)
	todo, inDoubt := s.toUndo()
	if s.refusal == nil {
		s.refusal = new(notes.Refusal)
		if why == machine.TimeUp { // which cannot know whether the goods have gone out
			response, s.refusal.Remains = errGivenUp.Record(), s.remains()
		}
		s.refusal.Record = r.label.Encode(l.claim.ID, l.claim.Fingerprint, response)
		s.update(func() { s.refusal.Unreached = s.missed(isFinished) })
		if len(todo) > 0 && r.storeRefusal() != nil {
			return machine.CutOff
		}
	}
	if inDoubt {
		return machine.CutOff
	}
	r.slot.AllowUndos()
	for _, st := range todo {
		if st.undo == nil {
			l.e.Log().ErrorContext(l.ctx, "idempotency: the run has not come to the undo of a finished step; an operator must look at it", "id", l.claim.ID, "step", st.name)
			s.update(func() { s.irreversible = st.id })
			return machine.CutOff
		}
		undo := *st.undo
		undo.Name, undo.kind = st.name, notes.UndoKind
		if result, err := s.Do(r, undo); err != nil || result.Kind == "" || result.Kind == notes.Final {
			l.e.Log().ErrorContext(l.ctx, "idempotency: a step could not be undone", "id", l.claim.ID, "step", st.name, "refused", result.Kind == notes.Final, "error", err)
			return machine.CutOff
		}
	}
	return machine.Undone
}

// storeRefusal first writes the notes that were postponed. One of them may say that a step never began,
// and without it a later run would take that step for a doubt, and repeat it after the undos.
func (r *Run) storeRefusal() error {
	l, refused := r.lock, r.steps.refusal
	var postponed []notes.Draft
	r.steps.update(func() { postponed = slices.Clone(r.steps.unwritten) })
	write := func() error {
		for ; len(postponed) > 0; postponed = postponed[1:] {
			if err := l.annotate(l.ctx, postponed[0], nil); err != nil {
				return err
			}
		}
		return l.annotate(l.ctx, refused.Draft(), nil)
	}
	err := l.insist(l.ctx, write)
	if errors.Is(err, store.ErrResponseTooLarge) {
		refused.Record = record.Encode(l.claim.ID, l.claim.Fingerprint, record.Response{})
		err = l.insist(l.ctx, write)
	}
	if err != nil {
		r.steps.postpone(refused.Draft())
	}
	return err
}

// remains returns the name of the latest step that has had an effect, if that has no undo.
func (s *Steps) remains() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, st := range slices.Backward(s.all) {
		switch {
		case st.kind != notes.StepKind || st.state != machine.Done || st.result == notes.Final:
		case st.undo != nil || st.before.HasUndo:
			return ""
		case st.isCall || !st.before.Policy.Repeatable || st.before.Result.Mark != nil: // any other is a read
			return st.name
		}
	}
	return ""
}

// toUndo returns the finished steps that have yet to be undone, last first, and whether any step is still in doubt.
func (s *Steps) toUndo() (todo []*step, inDoubt bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, st := range slices.Backward(s.all) {
		switch undo := s.byID[notes.Mark{Kind: notes.UndoKind, Name: st.name}.ID()]; {
		case st.kind != notes.StepKind:
		case st.isInDoubt():
			inDoubt = true
		case st.undo == nil && (!st.before.HasUndo || st.state != machine.Done || st.result == notes.Final):
		case undo == nil || !undo.before.TookEffect():
			todo = append(todo, st)
		}
	}
	return todo, inDoubt
}
