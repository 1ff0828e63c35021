package admin

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/idempotency/idempotency/internal/notes"
)

// consequence says what this kind of verdict leads to, whatever its words.
func (s *settlement) consequence() string {
	if earlier, replaces := s.on.pendingVerdict(s.step); replaces {
		return fmt.Sprintf("This replaces the verdict of %s, who %s it. %s", shown(earlier.By), pastTense[kindOfVerdict(earlier)], s.ownConsequence())
	}
	return s.ownConsequence()
}

func (s *settlement) ownConsequence() string {
	r, next := s.on, "The client’s next retry"
	if r.Function != "" {
		next = "Guard.Run, or else the next call,"
	}
	const frozen = " First make sure that the server which ran it is not frozen, since that run could still go on."
	switch onStep := s.step != whole; {
	case s.onlyRecords():
		return "This is only recorded. The operation keeps its response, and nothing runs or is undone."
	case r.Signal != "":
		return "The signal is dismissed, and its operation never gets it."
	case s.endsAsRefused():
		return "Nothing more is undone, so do that by hand. The operation ends with its refusal. This is final."
	case s.onUndo() && s.kind == KindConfirm:
		return "This undo never runs again. " + next + " goes on with the others."
	case s.onUndo() && s.kind == KindFail:
		return "The undo counts as refused. To clear it then tries it again, with a new key."
	case s.onUndo() && r.undoWasRefused(r.Steps[s.step]):
		return next + " tries the undo again, with a new key."
	case s.kind == KindConfirm && onStep && s.intake() == takesNothing:
		return "The function never runs again for this operation, which then cannot go past the call."
	case s.kind == KindConfirm && onStep:
		return fmt.Sprintf("Step %q never runs again.", s.stepName())
	case s.kind == KindConfirm && len(r.Steps) > 0:
		return "It never runs again, and no step is run or undone. This is final."
	case s.kind == KindConfirm:
		return "It never runs again. This is final."
	case s.kind == KindFail && onStep:
		return fmt.Sprintf("Step %q never runs again. %s gets a final error from it. If it did take effect, that is not undone.", s.stepName(), next)
	case s.kind == KindFail:
		return "It is refused, and never goes forward again. " + s.undoing(next)
	case onStep:
		return fmt.Sprintf("%s runs step %q again. If it did take effect, that happens twice.%s", next, s.stepName(), frozen)
	case s.releasesHeld():
		return fmt.Sprintf("%s runs step %q. If that is a recorded step under a new name, it happens twice.", next, r.book.Stop.Held[0])
	case r.isRefused():
		return next + " tries what is left to undo."
	case len(r.Steps) > 0:
		return next + " resumes it. Finished steps stay finished. Whatever it did outside its steps happens again." + frozen
	}
	return next + " runs it. If it did take effect, that happens twice." + frozen
}

// undoing says which of the finished steps a refusal undoes.
func (s *settlement) undoing(next string) string {
	var undone, kept []string
	for i, step := range slices.Backward(s.on.book.Steps) {
		if step.HasUndo && step.TookEffect() {
			undone = append(undone, step.Name)
		} else if step.Kind == notes.StepKind && (step.TookEffect() || s.on.Steps[i].State == StepDone) { // or its function has completed since
			kept = append(kept, step.Name)
		}
	}
	text := "Nothing is undone."
	if len(undone) > 0 {
		text = fmt.Sprintf("%s undoes %s.", next, quotedList(undone))
	}
	if len(kept) > 0 {
		text += fmt.Sprintf(" There is no undo for %s.", quotedList(kept))
	}
	return text
}

// effect adds what the retry or the next step will get.
func (s *settlement) effect() string {
	switch takes := s.intake(); {
	case s.repeated:
		return "This verdict has been given already, and changes nothing."
	case takes == takesNothing, s.onlyRecords():
		return s.consequence()
	case takes == takesResponse && s.response.IsMarker():
		return s.consequence() + " The client’s retry gets no response of yours, but 409 idempotency_unreplayable."
	case takes == takesResponse, takes == takesRefusal:
		var headers strings.Builder
		for _, f := range s.response.Fields {
			fmt.Fprintf(&headers, ", %s: %s", f.Name, shown(f.Value))
		}
		return fmt.Sprintf("%s The client’s retry gets the status %d%s, and %s.", s.consequence(), s.response.Status, &headers, describeBody(s.response.Body))
	case s.result.Kind == notes.Lost && s.step == whole:
		return s.consequence() + " Its callers get no result, but ErrUnreplayable."
	case s.result.Kind == notes.Lost:
		return s.consequence() + " The operation stops at that step, until someone confirms it with a result."
	case s.step == whole:
		return fmt.Sprintf("%s Its callers get %s as the result.", s.consequence(), describeBody(s.Body))
	}
	return fmt.Sprintf("%s The operation goes on with %s as the step’s result.", s.consequence(), describeBody(s.Body))
}

func describeBody(body []byte) string {
	if len(body) == 0 {
		return "an empty body"
	}
	return "this body of " + count(len(body), "byte")
}

// warning points to a body that is valid, and yet is likely a slip.
func (s *settlement) warning() string {
	if s.repeated || s.onlyRecords() || s.intake() == takesNothing || s.kind == KindFail {
		return ""
	}
	warning := warnOfBody(s.Body)
	if missing := s.fit.missing; len(missing) > 0 {
		warning = strings.TrimSpace(fmt.Sprintf("%s These members are missing, and will be zero: %s.", warning, strings.Join(missing, ", ")))
	}
	return warning
}

func warnOfBody(body []byte) string {
	switch text := string(bytes.Join(bytes.Fields(body), nil)); text {
	case "":
		return "The body is empty."
	case "null", "{}", "[]", `""`:
		return fmt.Sprintf("The body is %s, which says nothing of what happened.", text)
	}
	return ""
}
