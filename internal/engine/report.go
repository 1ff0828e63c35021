package engine

import (
	"slices"

	"github.com/idempotency/idempotency/internal/machine"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/store"
)

// stop cancels the steps, and returns what they mean for the operation. One that is still running is in doubt.
func (s *Steps) stop() (events []machine.Event, worst obstacle) {
	s.cancel(errRunOver)
	s.followCalls()
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.ContainsFunc(s.all, (*step).isUnsettled) {
		events = []machine.Event{machine.StepBegan, machine.StepUnsettled}
	} else if s.anyBegan() {
		events = []machine.Event{machine.StepBegan}
	}
	for _, st := range s.all {
		worst = max(worst, st.obstacle)
	}
	return events, worst
}

func (s *Steps) anyBegan() bool {
	return slices.ContainsFunc(s.all, func(st *step) bool { return st.isMarked() || st.state != machine.NotDone })
}

// report returns the notes that must be written when the run ends with action, and what a completed operation keeps.
func (s *Steps) report(action machine.Action) ([]notes.Draft, store.Retention) {
	s.mu.Lock()
	defer s.mu.Unlock()
	drafts, stop := slices.Clone(s.unwritten), notes.Stop{Run: s.number()}
	for _, st := range s.all {
		if st.isCall && st.marked && st.state == machine.NotDone {
			drafts = append(drafts, notes.End{Run: stop.Run, NoEffect: true, Disproved: true}.Draft(st.id))
		}
	}
	switch action {
	case machine.Commit, machine.Complete:
		return s.reportCompleted(drafts, stop, action == machine.Complete)
	case machine.Release:
		if stop.Released = s.past != nil && s.past.History.ClearedFor == stop.Run; stop.Released {
			drafts = append(drafts, stop.Draft())
		}
		return drafts, store.RetainNothing
	default:
		return s.reportUnfinished(action, drafts, stop), store.RetainNothing
	}
}

// reportUnfinished tells the next run, and the operator, what this one stopped at.
func (s *Steps) reportUnfinished(action machine.Action, drafts []notes.Draft, stop notes.Stop) []notes.Draft {
	holds := func(other notes.Step) bool {
		return mustBeReached(other) || slices.ContainsFunc(s.all, func(st *step) bool { return st.obstacle == held && st.mayBeRenameOf(other) })
	}
	missed, anyFailed := s.missed(holds), false
	for _, st := range s.all {
		switch {
		case st.obstacle == held && len(missed) == 0: // the run went on to every recorded step, so this is none of them
			mark := st.declared
			if st.before.InDoubt() {
				mark = st.before.Next(mark, stop.Run)
			}
			mark.Run, s.admitted = stop.Run, true
			drafts = append(drafts, mark.Draft(), notes.End{Run: stop.Run, NoEffect: true}.Draft(st.id))
		case st.obstacle == held:
			stop.Held, stop.Unreached = append(stop.Held, st.name), missed
		case st.obstacle == awaiting && action == machine.Sleep:
			stop.Awaits = append(stop.Awaits, st.name)
		case st.obstacle == undecodable:
			stop.Undecodable = append(stop.Undecodable, st.id)
		case st.obstacle == settling && st.settlesAt.After(stop.WaitUntil):
			stop.WaitUntil = st.settlesAt
		}
		anyFailed = anyFailed || st.obstacle > awaiting && st.obstacle != settling
	}
	stop.OnlyWaited, stop.Irreversible = !stop.WaitUntil.IsZero() && !anyFailed, s.irreversible
	if !stop.WaitUntil.IsZero() || len(stop.Held)+len(stop.Undecodable)+len(stop.Awaits)+len(stop.Irreversible) > 0 {
		drafts = append(drafts, stop.Draft())
	}
	return drafts
}

// reportCompleted lists an operation whose answer does not account for all of its steps.
// An unfinished call needs no listing, since its function has an entry of its own.
func (s *Steps) reportCompleted(drafts []notes.Draft, stop notes.Stop, refused bool) ([]notes.Draft, store.Retention) {
	var inDoubt []string
	for _, st := range s.all {
		if st.isInDoubt() && (!st.isCall || st.presence == unreached || st.obstacle == resultLost) {
			inDoubt = append(inDoubt, st.name)
		}
	}
	if stop.Unreached = s.missed(isFinished); s.refusal != nil {
		stop.Unreached, stop.Remains = s.refusal.Unreached, s.refusal.Remains
	}
	switch l := s.run.lock; {
	case s.hasLateSignal(refused):
		l.e.Log().ErrorContext(l.ctx, "idempotency: a signal has come too late for its operation; an operator must look at it", "id", l.claim.ID)
		return append(drafts, stop.Draft()), store.RetainAndList
	case stop.Remains != "":
		l.e.Log().ErrorContext(l.ctx, "idempotency: the operation was given up after a step that has no undo; an operator must look at it", "id", l.claim.ID, "step", stop.Remains)
		return append(drafts, stop.Draft()), store.RetainAndList
	case len(inDoubt)+len(stop.Unreached) > 0:
		l.e.Log().ErrorContext(l.ctx, "idempotency: the operation has ended with a step in doubt, or without reaching a recorded step; an operator must look at it",
			"id", l.claim.ID, "in_doubt", inDoubt, "unreached", stop.Unreached)
		return append(drafts, stop.Draft()), store.RetainAndList
	case s.past != nil || s.anyBegan(): // the history is worth keeping, and Forget must see the steps
		return drafts, store.RetainNotes
	}
	return nil, store.RetainNothing
}

func (s *Steps) hasLateSignal(refused bool) bool {
	if s.past == nil {
		return false
	}
	for id := range s.past.Signals {
		var await notes.Step
		if st := s.byID[id]; st != nil && st.state != machine.NotDone {
			await.Run, await.Result.Kind = s.number(), st.result
		}
		if notes.IsLate(await, refused) {
			return true
		}
	}
	return false
}
