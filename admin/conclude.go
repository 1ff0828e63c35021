package admin

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/store"
)

// conclude gives the operation its state, and says whether it is in doubt, and why.
func (r *reading) conclude() {
	if r.State == StateAbandoned && r.unreadable == nil {
		r.State, r.WaitsFor = r.unfinishedState()
	}
	switch {
	case r.State == StateRunning && r.book.Refusal != nil:
		r.Summary = "It was refused, and is being undone now."
	case r.State == StateRunning:
		r.Summary = "It is running now."
	case r.State == StateCompleted && !r.entry.Listed:
		r.Summary = r.answer()
	case r.unreadable != nil:
		r.InDoubt, r.Summary = true, "It cannot be read."
	case r.State == StateCompleted:
		r.InDoubt, r.Summary = true, r.whyListed()
	case r.delivered:
		r.Summary = fmt.Sprintf("The signal %q has reached its operation, %s.", r.Signal, r.label.For)
	case r.Signal != "":
		r.InDoubt = r.entry.Now.Sub(r.AbandonedAt) > runDelay
		r.Summary = fmt.Sprintf("The signal %q has not reached its operation, %s. Either that is gone, or Guard.Run is not running.", r.Signal, r.label.For)
	case r.State == StateWaiting:
		r.InDoubt, r.Summary = r.whatItAwaits()
	case r.State == StateFailed:
		r.Summary = "An operator has refused it, and there is nothing to undo."
	default:
		r.InDoubt, r.Summary = r.whyUnfinished()
	}
}

// runDelay is how long Guard.Run may take to deliver a signal or to end a wait, before that is listed.
const runDelay = 15 * time.Minute

func (r *reading) unfinishedState() (_ State, waitsFor []string) {
	inDoubt := r.firstStep(isInDoubt) != nil
	for _, step := range r.book.ToUndo() {
		waitsFor = append(waitsFor, undoName(step.Name))
	}
	switch {
	case r.failIsPending() && len(waitsFor) == 0 && !inDoubt:
		return StateFailed, nil
	case r.book.Refusal != nil:
		return StateUndoing, waitsFor
	case inDoubt:
	case r.isWaiting():
		return StateWaiting, r.book.Stop.Awaits
	case r.book.Cleared():
		return StateCleared, nil
	}
	return StateAbandoned, nil
}

func isInDoubt(s Step) bool     { return s.State == StepInDoubt }
func isUnreached(s Step) bool   { return s.Unreached }
func hasBegun(s Step) bool      { return s.State != StepNotDone }
func isWaitingCall(s Step) bool { return s.Operation != "" && s.State == StepWaiting }
func isRefusedUndo(s Step) bool { return s.Undoes != "" && s.State == StepDeclined }

// isWaiting reports whether the latest run has stopped at an Await, and at nothing that needs an operator.
func (r *reading) isWaiting() bool {
	return r.entry.State == store.StateAbandoned && len(r.book.Stop.Awaits) > 0 && r.book.Refusal == nil &&
		!r.isHeld() && !slices.ContainsFunc(r.book.Steps, notes.Step.InDoubt)
}

func (r *reading) whatItAwaits() (inDoubt bool, what string) {
	await := r.firstStep(func(s Step) bool { return s.State == StepWaiting && slices.Contains(r.WaitsFor, s.Name) })
	over := r.AbandonedAt // which the delivery of a signal sets
	if await != nil && r.book.Signals[notes.Signal{Name: await.Name}.ID()].Name == "" {
		over = await.Deadline
	}
	switch late := r.entry.Now.Sub(over); {
	case late > runDelay:
		return true, "Its wait is long over. Either Guard.Run is not running, or no server has a function of this name."
	case late >= 0 || await == nil:
		return false, "Its wait is over, and Guard.Run has yet to resume it."
	}
	return false, fmt.Sprintf("It waits for the signal %q until %s.", await.Name, date(await.Deadline))
}

// lateSignals names the signals that a completed operation has not used.
func (r *reading) lateSignals() (names []string) {
	for _, signal := range r.book.LateSignals(r.hasRefusal()) {
		names = append(names, signal.Name)
	}
	return names
}

// hasRefusal reports whether the operation has ended in a refusal, or is on its way to one.
func (r *reading) hasRefusal() bool {
	return r.book.Refusal != nil || r.Status >= http.StatusBadRequest
}

// whyListed is for an operation that has completed.
func (r *reading) whyListed() string {
	switch inDoubt, unreached, late := r.firstStep(isInDoubt), r.firstStep(isUnreached), r.lateSignals(); {
	case r.book.History.Unusable:
		return "The function cannot decode the result that was confirmed. Confirm it again, with one that fits."
	case inDoubt != nil:
		return fmt.Sprintf("It has completed, but nobody knows whether step %q took effect.", inDoubt.Name)
	case len(late) > 0:
		return fmt.Sprintf("A signal came too late for it, or nothing waited for that name: %s.", quotedList(late))
	case r.book.Stop.Remains != "":
		return fmt.Sprintf("It was given up after step %q, which has no undo, so its effect remains.", r.book.Stop.Remains)
	case unreached != nil:
		return fmt.Sprintf("It has completed without using step %q, which an earlier run finished.", unreached.Name)
	}
	return "It completed while a step was unfinished."
}

func (r *reading) whyUnfinished() (inDoubt bool, why string) {
	doubt, unreached, lost, refused := r.firstStep(isInDoubt), r.firstStep(isUnreached), r.firstStep(r.lacksResult), r.firstStep(isRefusedUndo)
	switch {
	case r.isHeld() && unreached != nil:
		return true, fmt.Sprintf("It is held, since its code no longer comes to step %q, and the new step %q may be that one renamed.",
			unreached.Name, r.book.Stop.Held[0])
	case doubt != nil && doubt.Undoes != "":
		return true, fmt.Sprintf("It was refused, and nobody knows whether the undo of step %q took effect.", doubt.Undoes)
	case doubt != nil:
		return true, fmt.Sprintf("Nobody knows whether step %q took effect.", doubt.Name)
	case refused != nil:
		return true, fmt.Sprintf("It was refused, and so was the undo of step %q.", refused.Undoes)
	case lost != nil:
		return true, fmt.Sprintf("Step %q is done, but a retry cannot have its result.", lost.Name)
	case unreached != nil && unreached.Undoes != "":
		return true, fmt.Sprintf("It was refused, but its code no longer comes to the undo of step %q.", unreached.Undoes)
	case r.State == StateUndoing && len(r.WaitsFor) > 0:
		return true, fmt.Sprintf("It was refused, and its next run has yet to do %q.", r.WaitsFor[0])
	case r.State == StateUndoing:
		return true, "It was refused, and all is undone. Its next run ends it."
	case r.onlyCalled():
		return false, "Its only steps are functions that have completed or are waiting, so its retry can go on."
	case r.Function != "" && r.firstStep(isWaitingCall) != nil && r.entry.Now.Sub(r.AbandonedAt) <= runDelay:
		return false, "It has called a function that waits for a signal, and Guard.Run looks at it now and then."
	case r.State == StateCleared && r.firstStep(hasBegun) != nil:
		return true, "It is half done, and waits for its next run."
	case r.State == StateCleared:
		return false, "It took no effect, and may run again."
	case len(r.Steps) > 0:
		return true, "It was cut off between steps."
	}
	return true, "It began and left no outcome, so it may have taken effect."
}

// onlyCalled reports whether this is an unfinished request whose only steps are functions
// that have completed or are waiting, and whose retry needs no verdict.
func (r *reading) onlyCalled() bool {
	other := r.firstStep(func(s Step) bool { return s.Operation == "" || isInDoubt(s) || !hasBegun(s) })
	return r.Function == "" && !r.label.Rejects && len(r.Steps) > 0 && other == nil && (r.State == StateAbandoned || r.State == StateCleared)
}

// answer says how an operation has completed.
func (r *reading) answer() string {
	switch {
	case r.unreadable != nil:
		return "It has ended, and will not run again. Its answer cannot be read."
	case r.Function != "" && r.Status == notes.MovedStatus:
		return "The function has been renamed. Search under its new name."
	case r.Status == 0:
		return "It has ended, and will not run again. No answer is kept."
	case r.Function != "" && r.Status >= http.StatusBadRequest:
		return "It has ended with a final error, and will not run again."
	case r.Function != "":
		return "It has completed with a result, and will not run again."
	}
	return fmt.Sprintf("It has answered %d, and will not run again.", r.Status)
}

// isHeld reports whether a new step did not begin, since it may be a recorded one under another name.
func (r *reading) isHeld() bool { return len(r.book.Stop.Held) > 0 }

// isStopped reports whether a retry gets no further than a step that needs a verdict.
func (r *reading) isStopped() bool {
	return r.isHeld() || r.firstStep(func(s Step) bool {
		return isInDoubt(s) || r.lacksResult(s) || isRefusedUndo(s) || s.Undoes != "" && s.Unreached
	}) != nil
}

// version digests what bears on a verdict on a step, or on the whole operation.
func (r *reading) version(step int) string {
	text := fmt.Appendf(nil, "%s %x %x %t", r.ID, r.entry.Fingerprint, r.entry.Label, r.State == StateCompleted)
	for i, s := range r.book.Steps {
		if s.Function != "" { // each retry marks a call anew, and the function protects itself
			s.Attempts, s.End = 0, notes.End{}
		}
		if step == whole || step == i {
			text = fmt.Appendf(text, " %s %d %v %s", s.ID(), s.Attempts, s.End, r.Steps[i].State)
		}
	}
	if step != whole {
		return digest("%s %d", text, len(r.verdictsOn(step)))
	}
	if !r.isStopped() {
		text = append(text, r.entry.Version...)
	}
	return digest("%s %d %q %d %t", text, len(r.Verdicts), r.book.Stop.Held, len(r.book.Signals), r.book.Refusal != nil)
}

func digest(format string, args ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, format, args...))
	return hex.EncodeToString(sum[:12])
}

// verdictsOn returns the verdicts on a step or on the whole operation, oldest first.
func (r *reading) verdictsOn(step int) (verdicts []notes.Verdict) {
	for _, v := range r.book.History.Verdicts {
		if step == whole && v.Step == "" || step != whole && v.StepID == r.book.Steps[step].ID() {
			verdicts = append(verdicts, v)
		}
	}
	return verdicts
}

func (r *reading) lastVerdict(step int) (last notes.Verdict, ok bool) {
	if verdicts := r.verdictsOn(step); len(verdicts) > 0 {
		return verdicts[len(verdicts)-1], true
	}
	return last, false
}

// pendingVerdict returns the verdict on a step or on the whole operation, if it stands and no run has acted on it.
func (r *reading) pendingVerdict(step int) (notes.Verdict, bool) {
	v, ok := r.lastVerdict(step)
	switch noRunSince := v.Run == r.book.History.Runs; {
	case !ok || r.State == StateCompleted || r.State == StateRunning:
		return v, false
	case kindOfVerdict(v) != KindClear: // a run that has gone on after its lease withdraws a Fail
		return v, noRunSince && (step == whole && r.book.Refusal != nil || step != whole && r.book.Steps[step].Done())
	case step == whole:
		return v, r.book.Cleared() && r.Verdicts[len(r.Verdicts)-1].Step == ""
	}
	return v, r.book.Steps[step].End.Cleared && !r.book.Steps[step].Done()
}

// failIsPending reports whether the operation's refusal is an operator's, and can still be replaced.
func (r *reading) failIsPending() bool {
	v, pending := r.pendingVerdict(whole)
	return pending && v.Failed
}

// isRefused reports whether the operation has a refusal that no verdict can take back.
func (r *reading) isRefused() bool { return r.book.Refusal != nil && !r.failIsPending() }

func (r *reading) hasVerdict(auditID string) bool {
	return slices.ContainsFunc(r.book.History.Verdicts, func(v notes.Verdict) bool { return v.Audit == auditID })
}

func kindOfVerdict(v notes.Verdict) Kind {
	switch {
	case v.Confirmed:
		return KindConfirm
	case v.Failed:
		return KindFail
	}
	return KindClear
}
