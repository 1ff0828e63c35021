package sim

// This file is the promises of docs/orders.md as code. Like check_test.go, it imports nothing of the library.

import "time"

func isUndo(e *event) bool { return e.step != nil && e.step.undoes != nil }

// isCalledOff reports whether an operator or GiveUpAfter may have refused the work.
func (t terms) isCalledOff(before trail, now *event) bool {
	return before.has(judged, saying(failed)) || now.work.style == givesUp && now.at-before[0].at >= giveUpLeases*t.unit
}

// checkDirection wants an operation to go forward until it is refused, and then only backward.
func (t terms) checkDirection(before trail, attempt *event) string {
	done, k := attempt.step.undoes, attempt.work
	if done == nil {
		failsAll := func(e *event) bool { return e.what == failed && e.step == nil && e.key != "" }
		clearsAll := func(e *event) bool { return (e.what == cleared || e.what == slipped) && (e.step == nil || e.step.bare) }
		if before.has(attempted, isUndo) || before.has(judged, failsAll) && !before.has(judged, clearsAll) {
			return "a refused operation never goes forward again"
		}
		return ""
	}
	if !before.has(returned, saying(refusal)) && !t.isCalledOff(before, attempt) {
		return "only a refusal undoes anything"
	}
	for _, s := range k.steps {
		switch {
		case before.isInDoubt(s):
			return "nothing is undone while a step is in doubt"
		case s.number > done.number && !k.sideBySide && !k.changes() && before.needsUndo(s):
			return "steps are undone last first"
		}
	}
	return ""
}

// needsUndo reports whether a step has taken effect, and neither its undo nor an operator has put that right.
// A step whose repeat was declined has called itself refused, although that proves nothing.
func (tr trail) needsUndo(s *step) bool {
	declined := tr.has(returned, func(e *event) bool { return e.step == s && e.effect == 0 && e.options&repeatable != 0 })
	return s.undo != nil && !declined && !tr.hasSlip(s) &&
		tr.has(tookEffect, func(e *event) bool { return e.step == s && e.what != late }) &&
		!tr.has(tookEffect, on(s.undo)) && !tr.has(judged, func(e *event) bool { return e.step == s.undo && confirms(e) })
}

// checkWhole wants an operation to end wholly done or wholly undone.
func checkWhole(before trail, k *work, isSuccess bool) string {
	for _, s := range k.steps {
		switch {
		case isSuccess && before.has(attempted, isUndo):
			return "nothing of a success is undone"
		case !isSuccess && before.needsUndo(s):
			return "a refusal comes only when all is undone"
		}
	}
	return ""
}

func (t terms) checkAwait(before trail, result *event) string {
	other := func(e *event) bool {
		return e.step == result.step && e.effect != result.effect && !before.mayBeOrphan(e)
	}
	soonestTimeout := before[0].at + time.Duration(result.step.timeout)*t.unit
	switch {
	case before.has(gotResult, other):
		return "an Await has one result"
	case result.effect != 0 && before.has(signalled, other):
		return "an Await gets the value that was signalled"
	case result.effect != 0:
	case result.at < soonestTimeout:
		return "an Await waits for its timeout"
	case before.has(signalled, func(e *event) bool { return e.at < soonestTimeout && !before.mayBeOrphan(e) }):
		return "a signal that comes in time counts"
	}
	return ""
}

// mayBeOrphan is for a signal to a claim under which nothing ran. If the operation then begins under
// its function's other name, the signal does not reach it, and is listed by itself.
func (tr trail) mayBeOrphan(signal *event) bool {
	return signal.work.style == renamed && !tr.has(started, func(e *event) bool { return e.at < signal.at })
}

func checkSignal(before trail, signal *event) string {
	other := func(e *event) bool {
		return e.step == signal.step && e.effect != 0 && e.effect != signal.effect && !before.mayBeOrphan(e)
	}
	if before.has(signalled, other) || before.has(gotResult, other) {
		return "another value under a signal's name is refused"
	}
	return ""
}

// deliveryLeases is the time that Run has for a signal whose sender could not deliver it.
const deliveryLeases = 3

// checkLateSignal wants an operator to see each signal that a refused operation has not taken.
func (t terms) checkLateSignal(before trail, end *event) string {
	// An Await can store its value, and be cut off before it returns that.
	taken := end.step != nil || before.has(gotResult, func(e *event) bool { return e.step.timeout > 0 && e.effect != 0 })
	delivered := before.has(signalled, func(e *event) bool { return end.at-e.at > deliveryLeases*t.unit && !before.mayBeOrphan(e) })
	if end.what == refused && delivered && !taken && end.key != listed && !before.has(judged, saying(dismissed)) {
		return "no signal is lost"
	}
	return ""
}
