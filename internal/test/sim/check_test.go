package sim

// This file is docs/guarantees.md as code. It sees only the history, and imports nothing of the library.

import (
	"cmp"
	"slices"
	"time"
)

// terms are what the checker must know of a world's settings.
type terms struct {
	unit        time.Duration // a lease, in which works give their times
	keyLifetime time.Duration
	rejects     bool // OnAbandoned is AbandonedReject
	faultless   bool
}

// A breach is a broken promise, and the event that broke it.
type breach struct {
	promise string
	event   *event
}

// A trail is the events of one work up to some point.
type trail []*event

// check returns the first breach among one work's events.
func (t terms) check(events trail) *breach {
	for i, e := range events {
		if e.step != nil && e.kind != ended && events[:i+1].isSplit(cmp.Or(e.step.undoes, e.step)) {
			continue
		}
		if promise := t.broken(events[:i], e); promise != "" {
			return &breach{promise, e}
		}
	}
	return nil
}

func (t terms) broken(before trail, e *event) (promise string) {
	switch e.kind {
	case started:
		return t.checkRun(before, e)
	case attempted:
		return cmp.Or(t.checkAttempt(before, e), t.checkDirection(before, e))
	case tookEffect:
		return checkEffect(before, e)
	case gotResult:
		if e.step.timeout > 0 {
			return t.checkAwait(before, e)
		}
		return checkResult(before, e)
	case signalled:
		return checkSignal(before, e)
	case answered:
		return t.checkAnswer(before, e)
	case judged:
		return checkVerdict(before, e)
	case ended:
		return t.checkEnd(before, e)
	case surprised:
		return "nothing happens that no fault explains"
	default:
		return ""
	}
}

func (tr trail) has(k kind, match func(*event) bool) bool { return tr.count(k, match) > 0 }

func (tr trail) count(k kind, match func(*event) bool) (n int) {
	for _, e := range tr {
		if e.kind == k && (match == nil || match(e)) {
			n++
		}
	}
	return n
}

func on(s *step) func(*event) bool { return func(e *event) bool { return e.step == s } }

func saying(what string) func(*event) bool { return func(e *event) bool { return e.what == what } }

func isStored(answer *event) bool { return answer.key != unsaved }

// stands is false for a final error that allows another attempt under a new key: that of a renamed step, or of an undo.
func stands(result *event) bool {
	return result.effect != 0 || !result.step.isRenamed() && result.step.undoes == nil
}

func confirms(verdict *event) bool { return verdict.what == confirmed || verdict.what == replaced }

func (t terms) checkRun(before trail, run *event) string {
	here := func(e *event) bool { return e.actor == run.actor }
	reruns := before.count(started, func(rerun *event) bool { // one in which nothing happened uses up no verdict
		return rerun.what == recovered && !before.has(withdrew, func(e *event) bool { return e.run == rerun.run && e.step.bare })
	})
	switch {
	case before.count(started, here) >= before.count(locked, here):
		return "nothing runs unless the store has given its lock"
	case before.has(answered, isStored):
		return "an operation whose answer is stored never runs again"
	case run.what != recovered && slices.ContainsFunc(run.work.steps, func(s *step) bool { return len(before.doubts(s)) > 0 }):
		return "a second run comes only after the first has freed the key, or with Recovered"
	case run.work.awaited() != nil: // each wait ends a run
	case run.what == recovered && t.faultless && !before.has(returned, func(e *event) bool { return e.step == nil }) && !run.work.hasCalls():
		return "a run that lives keeps its lock"
	case run.what == recovered && t.rejects && run.work.declared() == [2]option{} && reruns >= before.count(judged, nil):
		return "under AbandonedReject each further run needs a verdict"
	}
	return ""
}

// doubts returns the places of the attempts at a step that may have taken effect, for all that the library has been told.
func (tr trail) doubts(s *step) (places []int) {
	for i, e := range tr {
		switch {
		case e.step != s:
		case e.kind == attempted:
			places = append(places, i)
		case e.kind == withdrew:
			places = slices.DeleteFunc(places, func(p int) bool { return tr[p].run == e.run })
		case e.kind == judged && !confirms(e), e.kind == returned && !stands(e):
			places = nil
		}
	}
	return places
}

func (t terms) checkAttempt(before trail, next *event) string {
	if before.has(gotResult, func(e *event) bool { return e.step == next.step && stands(e) }) {
		return "a step that is done never runs again"
	}
	if before.has(judged, func(e *event) bool { return e.step == next.step && confirms(e) && e.key != "" }) {
		return "what an operator has confirmed never runs again"
	}
	for _, i := range before.doubts(next.step) {
		earlier := before[i]
		both := earlier.options & next.options
		switch {
		case earlier.options&repeatable != 0 && next.options != 0:
		case earlier.key == next.key && earlier.options != 0 && next.options&repeatable != 0:
		case earlier.key == next.key && both&keyed != 0 && next.at-earlier.at < t.keyLifetime:
		case earlier.key == next.key && both&lookedUp != 0 && before[i:].has(missed, on(next.step)):
		default:
			return "work in doubt is repeated only under what both attempts declare, or after a verdict"
		}
	}
	return ""
}

func checkEffect(before trail, second *event) string {
	counts := func(e *event) bool { return e.step == second.step && e.options&repeatable == 0 && e.what != late }
	if counts(second) && before.has(tookEffect, counts) && !before.hasSlip(second.step) {
		return "nothing takes effect twice"
	}
	return ""
}

// hasSlip reports whether an operator has cleared a step that took effect, and may not have put that right yet.
func (tr trail) hasSlip(s *step) bool {
	hasSlip := false
	for _, e := range tr {
		if e.kind == judged && e.step == s {
			hasSlip = e.what == slipped || hasSlip && (e.what != replaced || e.key == "" || e.until > tr[len(tr)-1].at)
		}
	}
	return hasSlip
}

// isSplit reports whether a mistaken Clear has let a renamed step begin under its other name, and was put right only then.
// It is two steps from then on, each with its result and its undo, and the history does not tell them apart.
func (tr trail) isSplit(s *step) bool {
	if !s.isRenamed() {
		return false
	}
	slip := slices.IndexFunc(tr, func(e *event) bool { return e.step == s && e.what == slipped })
	return slip >= 0 && tr[slip:].has(judged, func(mend *event) bool {
		return mend.step == s && mend.what == replaced && tr[slip:].has(attempted, func(e *event) bool { return e.step == s && e.at < mend.until })
	})
}

func checkResult(before trail, result *event) string {
	switch {
	case before.has(gotResult, func(e *event) bool {
		return e.step == result.step && e.effect != result.effect && stands(e) && stands(result)
	}):
		return "a step has one result"
	case result.effect != 0 && !before.has(tookEffect, func(e *event) bool { return e.step == result.step && e.effect == result.effect }):
		return "a step's result is its own"
	}
	return ""
}

func (t terms) checkAnswer(before trail, answer *event) string {
	same := func(e *event) bool { return e.what == answer.what && e.run == answer.run }
	switch {
	case answer.run == byHand && answer.what == success && !before.has(judged, confirms),
		answer.run == byHand && answer.what == refusal && !t.isCalledOff(before, answer), answer.run != byHand && !before.has(returned, same):
		return "only the same request from the same scope gets a response"
	case !isStored(answer):
	case before.has(answered, func(e *event) bool { return isStored(e) && !same(e) }):
		return "a key has one stored response"
	case answer.what == refusal && !answer.work.isBare() && slices.ContainsFunc(answer.work.steps, before.isInDoubt):
		return "a refusal is withheld while a step is in doubt"
	case answer.what == failure && !answer.work.isBare() && slices.ContainsFunc(answer.work.steps, before.isInDoubt):
		return "a server error does not end an operation that has steps"
	default:
		return checkWhole(before, answer.work, answer.what == success)
	}
	return ""
}

// isInDoubt is false once the step's code has had an answer, which may have been stored although its run never saw that,
// and once a Lookup has found nothing. If that came too soon, the effect shows it.
func (tr trail) isInDoubt(s *step) bool {
	doubts := tr.doubts(s)
	return len(doubts) > 0 && !tr[doubts[len(doubts)-1]:].has(missed, on(s)) &&
		!tr.has(gotResult, on(s)) && !tr.has(judged, on(s)) && !tr.has(returned, on(s))
}

func checkVerdict(before trail, verdict *event) string {
	slip := slices.IndexFunc(before, func(e *event) bool { return e.what == slipped && e.step == verdict.step && e.actor == verdict.actor })
	switch {
	case verdict.key == "":
	case before.has(judged, func(e *event) bool { return e.key == verdict.key && e.step == verdict.step }):
		return "of two verdicts on one view, only one is stored"
	case verdict.what == replaced && verdict.step.isRenamed(): // the step under its new name is held back from then on
	case verdict.what == replaced && before.count(judged, on(verdict.step)) == 1 && before[slip:].has(tookEffect, func(e *event) bool { return e.step == verdict.step && e.what != late }):
		return "a verdict is replaced only until a run has acted on it"
	}
	return ""
}

func (t terms) checkEnd(before trail, end *event) string {
	tookAny := before.has(tookEffect, func(e *event) bool { return e.options&repeatable == 0 && !before.hasSlip(e.step) })
	switch {
	case end.what == succeeded, end.what == refused:
		return cmp.Or(checkWhole(before, end.work, end.what == succeeded), t.checkLateSignal(before, end))
	case end.what == absent && (tookAny || before.has(answered, isStored)):
		return "the store keeps an operation that has taken effect"
	case end.what == absent:
	case !end.work.isRequest:
		return "with Run and the operators, every function comes to an end"
	case before.has(tookEffect, saying(late)) && before.has(judged, saying(cleared)): // a stalled process can act after a verdict, and then die
	case end.what != listed && tookAny && !before.has(judged, saying(failed)):
		return "an unfinished request that has taken effect is listed"
	}
	return ""
}
