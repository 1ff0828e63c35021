package admin

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/store"
)

// A settlement is what one verdict does to one operation.
type settlement struct {
	Verdict
	kind Kind
	on   *reading
	step int // the index of the step that it is on, or whole

	// plan sets the rest.
	repeated bool            // it has been given already
	result   notes.Result    // that a step or a function gets
	fit      fit             // of that result to its example
	response record.Response // that a request gets
}

const whole = -1

// An intake is what a verdict gives the operation's retry.
type intake uint8

const (
	takesNothing intake = iota
	takesResponse
	takesRefusal
	takesResult
)

// plan checks the verdict, and says why it is refused.
func (s *settlement) plan() (err error) {
	r := s.on
	if r.unreadable != nil { // also so that no plaintext goes into an entry that is encrypted
		return r.unreadable
	}
	if s.repeated = s.isRepeat(); s.repeated {
		return nil
	}
	if err := s.checkView(); err != nil {
		return err
	}
	if err := checkWords(s.kind, s.Verdict); err != nil {
		return err
	}
	if s.Step != "" && s.step == whole && !s.releases() {
		return invalid("the operation has no step %q", s.Step)
	}
	if err := cmp.Or(s.admit(), s.checkFresh()); err != nil {
		return err
	}
	switch s.intake() {
	case takesResponse:
		s.response, err = responseOf(s.Verdict)
	case takesRefusal:
		s.response, err = refusalOf(s.Verdict)
	case takesResult:
		s.result, err = s.fit.resultOf(s.Verdict, s.example())
	case takesNothing:
		err = s.checkBare()
	}
	if err == nil && s.step != whole && s.lacksResult() && s.kind == KindConfirm && len(s.Body) == 0 {
		err = s.settled(fmt.Sprintf("step %q is done, and only lacks its result", s.stepName()))
	}
	return err
}

// findStep prefers a step to a call of the same name. Calls to one function differ only in their IDs.
// To clear an operation or a step whose undo was refused can only mean that undo.
func (s *settlement) findStep() int {
	name := s.Step
	for _, match := range []func(Step) bool{
		func(step Step) bool {
			return s.kind == KindClear && s.on.undoWasRefused(step) && (name == "" || name == step.Undoes)
		},
		func(step Step) bool { return name != "" && step.Operation == name },
		func(step Step) bool { return step.Name == name && step.Operation == "" && step.State == StepInDoubt },
		func(step Step) bool { return step.Name == name && step.Operation == "" && step.Deadline.IsZero() },
		func(step Step) bool { return step.Name == name && step.State == StepInDoubt },
		func(step Step) bool { return step.Name == name },
		func(step Step) bool { return step.Name == unquoted(name) },
	} {
		if i := slices.IndexFunc(s.on.Steps, match); i >= 0 {
			return i
		}
	}
	return whole
}

// undoWasRefused also holds after the Clear that has the undo tried again, so that its repeat is known as one.
func (r *reading) undoWasRefused(step Step) bool {
	return isRefusedUndo(step) || step.Undoes != "" && step.State == StepNotDone && !step.Unreached &&
		r.book.Undo(notes.Step{Mark: notes.Mark{Name: step.Undoes}}).End.NewKey
}

func (s *settlement) onUndo() bool { return s.step != whole && s.on.Steps[s.step].Undoes != "" }

func (s *settlement) stepName() string {
	if s.step == whole {
		return ""
	}
	return s.on.Steps[s.step].Name
}

// releases reports whether the verdict clears a step that is held, which is the same as to clear its operation.
func (s *settlement) releases() bool {
	return s.kind == KindClear && slices.Contains(s.on.book.Stop.Held, s.Step)
}

func (s *settlement) lacksResult() bool { return s.on.lacksResult(s.on.Steps[s.step]) }

func (s *settlement) example() string {
	if s.step == whole {
		return s.on.Example
	}
	return s.on.Steps[s.step].Example
}

// digest tells a verdict from any that differs in a word.
func (s *settlement) digest() string {
	return digest("%q %q %q %d %q %q %q", s.kind, s.By, s.Reason, s.Status, s.Body, s.ContentType, s.Location)
}

// isRepeat reports whether the verdict is the latest one again, as after a double click.
// Once a run has followed, only its Version can show that it is not a new one with the same words.
func (s *settlement) isRepeat() bool {
	last, ok := s.on.lastVerdict(s.step)
	if !ok || last.Digest != s.digest() {
		return false
	}
	_, pending := s.on.pendingVerdict(s.step)
	ended := s.on.State == StateCompleted && last.Run == s.on.book.History.Runs && (!s.on.InDoubt || s.step != whole)
	return s.Version != "" && s.Version == last.On && !s.isOpen() || pending || ended
}

// isOpen reports whether what the verdict is on needs one now.
func (s *settlement) isOpen() bool {
	if s.step == whole {
		return s.on.InDoubt
	}
	step := s.on.Steps[s.step]
	return isInDoubt(step) || isRefusedUndo(step) || s.lacksResult()
}

// checkFresh refuses what may be an old verdict that was sent again, and so says nothing of the latest attempt.
func (s *settlement) checkFresh() error {
	if s.Version != "" {
		return nil
	}
	for _, v := range s.on.verdictsOn(s.step) {
		if v.Digest == s.digest() {
			return fmt.Errorf("%w: the same verdict was given on %s, before its latest change; if you have checked again, send the version with it",
				ErrChanged, date(v.At))
		}
	}
	return nil
}

// patience is how long the verdict waits for a run that may be only a retry on its way to a step in doubt.
func (s *settlement) patience() time.Duration {
	switch r := s.on; {
	case r.State != StateRunning || len(r.Steps) == 0:
		return 0
	case r.isStopped():
		return patience
	}
	return patience / 10
}

// checkView refuses a verdict on what is not in doubt, or is not as the operator saw it.
func (s *settlement) checkView() error {
	r, runs := s.on, s.on.book.History.Runs
	if s.step != whole {
		runs = r.book.Steps[s.step].Run
	}
	switch {
	case r.State == StateRunning:
		return also{fmt.Errorf("%w: the operation is running now", ErrNotInDoubt), store.ErrInProgress}
	case r.State == StateCompleted && !r.InDoubt:
		return s.settled(fmt.Sprintf("the operation is %s", r.State))
	case s.Version != "" && s.Version != r.Version && s.Version != r.version(s.step):
		if r.State == StateCleared && !r.InDoubt {
			return s.settled("the operation is cleared")
		}
		return fmt.Errorf("%w%s", ErrChanged, s.winner())
	case s.Runs != 0 && s.Runs < runs, s.Runs > r.book.History.Runs:
		return fmt.Errorf("%w: its count of runs is %d, not %d%s", ErrChanged, r.book.History.Runs, s.Runs, s.winner())
	}
	return nil
}

// settled is the refusal of a verdict that has come second.
func (s *settlement) settled(state string) error {
	err := fmt.Errorf("%w: %s%s", ErrNotInDoubt, state, s.winner())
	if len(s.on.Verdicts) > 0 {
		return also{err, ErrChanged}
	}
	return err
}

// winner describes the latest verdict on the same step, or else on anything.
func (s *settlement) winner() string {
	verdicts := s.on.verdictsOn(s.step)
	if len(verdicts) == 0 || s.step == whole {
		verdicts = s.on.book.History.Verdicts
	}
	if len(verdicts) == 0 {
		return ""
	}
	v, what := verdicts[len(verdicts)-1], "it"
	if v.Step != "" {
		what = fmt.Sprintf("step %q", v.Step)
	}
	if v.Status != 0 {
		what += fmt.Sprintf(" with the status %d", v.Status)
	}
	return fmt.Sprintf("; %s %s %s on %s, for the reason %q", shown(v.By), pastTense[kindOfVerdict(v)], what, date(v.At), v.Reason)
}

// admit says why the operation or the step cannot take this kind of verdict, whatever its words.
func (s *settlement) admit() error {
	if s.step == whole {
		return s.admitWhole()
	}
	r, step := s.on, s.on.Steps[s.step]
	pending, replaces := r.pendingVerdict(s.step)
	switch {
	case slices.Contains(r.calledOpen, s.step):
		return errCalled(step)
	case s.kind == KindFail && r.State == StateCompleted:
		return invalid("the operation has completed, so nothing can fail; clear the step if it took no effect")
	case step.State == StepInDoubt, s.kind == KindConfirm && s.lacksResult(), isRefusedUndo(step) && s.kind != KindFail && !replaces:
		return nil
	case s.onUndo() && s.kind == KindConfirm && step.State == StepNotDone && (!replaces || step.Unreached): // it was undone by hand
		return nil
	case s.onUndo() && step.Unreached:
		return invalid("no run comes to %q; undo it by hand and confirm it, or mend the code and clear the operation", step.Name)
	case !s.onUndo() && r.book.Undo(r.book.Steps[s.step]).Run > 0:
		return s.settled(fmt.Sprintf("step %q is %s; its undo is the step %q", step.Name, step.State, undoName(step.Name)))
	case !replaces || pending.Mends && s.kind != KindConfirm:
		return s.settled(fmt.Sprintf("step %q is %s", step.Name, step.State))
	}
	return s.mayReplace(fmt.Sprintf("step %q is settled", step.Name))
}

func (s *settlement) mayReplace(state string) error {
	if s.Version == "" {
		return fmt.Errorf("%w; to replace that verdict, give the version", s.settled(state))
	}
	return nil
}

func (s *settlement) admitWhole() error {
	r := s.on
	for i, step := range r.Steps {
		switch {
		case slices.Contains(r.calledOpen, i) && (step.State == StepInDoubt || s.kind != KindClear && r.State != StateCompleted):
			return errCalled(step)
		case step.Unreached && s.releasesHeld(): // no run comes to it, whatever became of it
		case step.State == StepInDoubt:
			return invalid("step %q is in doubt, so the verdict must name that step", step.Name)
		}
	}
	_, replaces := r.pendingVerdict(whole)
	switch {
	case r.book.History.Unusable && s.kind != KindConfirm:
		return invalid("the operation was confirmed, and never runs again; confirm it with a result that fits")
	case r.State == StateCompleted && s.kind == KindFail:
		return invalid("the operation has completed, so nothing can be undone; put it right by hand, and confirm it")
	case r.Signal != "" && s.kind != KindConfirm:
		return invalid("a signal can only be confirmed, which dismisses it")
	case r.State == StateWaiting && s.kind != KindFail:
		return fmt.Errorf("%w: the operation is waiting for a signal; to end it, fail it", ErrNotInDoubt)
	case r.isRefused() && s.kind == KindFail:
		return s.settled("the operation is refused already")
	case s.kind == KindClear && !r.isHeld() && (replaces && !r.failIsPending() || r.State == StateCleared && !r.InDoubt):
		return s.settled("the operation is cleared")
	case replaces, r.State == StateCleared && !r.InDoubt:
		return s.mayReplace("the operation is settled")
	}
	return nil
}

func errCalled(step Step) error {
	return invalid("its call to %q is unfinished, and is settled in that function's own operation, %s", step.Name, step.Operation)
}

// onlyRecords reports whether the operation keeps its response, so that the verdict only takes it off the list.
func (s *settlement) onlyRecords() bool {
	return s.on.State == StateCompleted && !s.on.book.History.Unusable
}

// endsAsRefused reports whether the verdict says that what was left to undo has been undone by hand.
func (s *settlement) endsAsRefused() bool {
	return s.kind == KindConfirm && s.step == whole && s.on.isRefused() && s.on.State != StateCompleted
}

func (s *settlement) intake() intake {
	switch isRequest := s.step == whole && s.on.Function == ""; {
	case s.kind == KindFail && isRequest:
		return takesRefusal
	case s.kind != KindConfirm, s.step == whole && s.onlyRecords(), s.endsAsRefused(), s.on.Signal != "":
		return takesNothing
	case isRequest:
		return takesResponse
	case s.onUndo(), s.step != whole && s.on.Steps[s.step].Operation != "":
		return takesNothing
	}
	return takesResult
}

func (s *settlement) checkBare() error {
	switch {
	case !hasResponse(s.Verdict), s.onUndo() && s.kind == KindConfirm && s.Status == 0 && warnOfBody(s.Body) != "":
		return nil
	case s.kind == KindFail:
		return invalid("a failed step or function returns a final error, so leave status and body out")
	case s.onUndo(), s.on.Signal != "":
		return invalid("an undo or a signal has no result, so leave status and body out")
	case s.step == whole:
		return invalid("the operation keeps the answer that it has, so leave status and body out")
	}
	return invalid("the record of the call to %q is gone, so nothing could check a body; leave it out", s.stepName())
}
