package admin

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/idempotency/idempotency/internal/engine"
	"github.com/idempotency/idempotency/internal/notes"
)

// An operationPage is a visit to one operation. The template calls the exported methods of its reading.
type operationPage struct{ *visit }

func (p operationPage) show(ctx context.Context) (view, error) {
	r, err := p.read(ctx, p.Form.text("id"))
	if err != nil {
		return view{}, err
	}
	if p.follows(r.Verdicts) {
		p.Notice = "The verdict is stored. " + r.Summary
	}
	return view{"operation", r}, nil
}

func (p operationPage) preview(ctx context.Context, kind Kind, verdict Verdict) planRow {
	return planRowOf(p.Preview(ctx, kind, verdict, p.Form.text("id"))[0])
}

func (p operationPage) give(ctx context.Context, kind Kind, verdict Verdict) (form, error) {
	return p.Form.pick("id"), p.settle(ctx, kind, p.Form.text("id"), verdict)
}

// Age is empty if it is not known.
func (r *reading) Age() string {
	if r.since().IsZero() {
		return ""
	}
	return roughly(r.age())
}

// Left is the time until the operation expires, or empty if it has no expiry to speak of.
func (r *reading) Left() string {
	if left := r.ExpiresAt.Sub(r.entry.Now); !r.ExpiresAt.IsZero() && left < engine.Forever/2 {
		return roughly(left)
	}
	return ""
}

type badge struct{ Text, Tone string }

// Badge is green only for a success.
func (r *reading) Badge() badge {
	switch {
	case r.State == StateUndoing:
		return badge{"undoing", "warn"}
	case r.InDoubt:
		return badge{"in doubt", "warn"}
	case r.State != StateCompleted:
		return badge{string(r.State), ""}
	case r.Function != "" && r.Status >= http.StatusBadRequest:
		return badge{"final error", "bad"}
	case r.Status >= http.StatusBadRequest:
		return badge{"answered " + strconv.Itoa(r.Status), "bad"}
	case r.Status == 0, r.Function != "" && r.Status == notes.MovedStatus:
		return badge{"ended", ""}
	}
	return badge{"completed", "good"}
}

// Calls are the steps whose functions must be settled first.
func (r *reading) Calls() (calls []Step) {
	for _, i := range r.calledOpen {
		calls = append(calls, r.Steps[i])
	}
	return calls
}

// An event has a Step, a Verdict, or a Text.
type event struct {
	At      time.Time
	Text    string
	Step    *Step
	Verdict *GivenVerdict
}

// A question is the forms for the verdicts on one operation, step or action.
type question struct {
	Title, Hint string
	Key         string // to search for at the provider
	Target      form   // the hidden fields
	Choices     []choice
}

// A choice is the form for one kind of verdict.
type choice struct {
	Kind                      Kind
	Title, Effect, Example    string
	Response, Headers, Result bool // the fields that it has
	Replaces                  bool // an earlier verdict
	Typed                     form
}

// Previewed reports whether the verdict is shown before it counts.
func (c choice) Previewed() bool { return c.Kind == KindConfirm || c.Kind == KindFail || c.Replaces }

// offer adds a choice, with what was typed into it before.
func (q *question) offer(c choice, typed form) {
	if Kind(typed["action"]) == c.Kind && typed["step"] == q.Target["step"] {
		c.Typed = typed
	}
	q.Choices = append(q.Choices, c)
}

// maxQuestions keeps the page small. The other steps have their turn when these are settled.
const maxQuestions = 10

// Questions has those that replace a verdict last.
func (r *reading) Questions(typed form) []question {
	var open, replacing []question
	for i := range len(r.Steps) + 1 {
		if i == len(r.Steps) {
			i = whole
		}
		switch q := r.question(i, typed); {
		case len(q.Choices) == 0:
		case q.Choices[0].Replaces:
			replacing = append(replacing, q)
		default:
			open = append(open, q)
		}
	}
	open = append(open, replacing...)
	return open[:min(len(open), maxQuestions)]
}

// question offers each verdict that a step, or the whole operation, would take.
func (r *reading) question(step int, typed form) (q question) {
	s := settlement{Verdict: Verdict{Version: r.version(step)}, on: r, step: step}
	q.Target = form{"id": r.ID, "version": s.Version, "runs": strconv.Itoa(r.book.History.Runs)}
	if step != whole {
		q.Key, q.Target["step"] = r.Steps[step].Key, cmp.Or(r.Steps[step].Operation, shown(s.stepName()))
	}
	pending, replaces := r.pendingVerdict(step)
	replaces = replaces && (step == whole || !s.lacksResult())
	for _, s.kind = range []Kind{KindConfirm, KindClear, KindFail} {
		pointless := replaces && s.kind == kindOfVerdict(pending) && s.kind != KindConfirm || s.onlyRecords() && step == whole && s.kind != KindConfirm
		pointless = pointless || step == whole && s.kind == KindClear && r.firstStep(r.undoWasRefused) != nil // that is the undo's own choice
		if r.unreadable != nil || pointless || s.checkView() != nil || s.admit() != nil {
			continue
		}
		takes := s.intake()
		q.offer(choice{
			Kind: s.kind, Title: s.title(), Effect: s.consequence(), Example: s.example(), Replaces: replaces,
			Response: takes == takesResponse, Headers: takes == takesResponse, Result: takes == takesResult && !s.onlyRecords(),
		}, typed)
	}
	if q.Title, q.Hint = s.question(); replaces {
		q.Title, q.Hint = fmt.Sprintf("Was the verdict of %s a mistake?", shown(pending.By)), "No run has acted on it yet, so another can replace it."
		if step != whole {
			q.Title = fmt.Sprintf("Was the verdict of %s on step “%s” a mistake?", shown(pending.By), shown(s.stepName()))
		}
	}
	return q
}

func (s *settlement) question() (title, hint string) {
	r := s.on
	switch {
	case s.onUndo() && r.Steps[s.step].State != StepInDoubt:
		return fmt.Sprintf("How should step “%s” be undone?", shown(r.Steps[s.step].Undoes)), ""
	case r.State == StateWaiting:
		return "Should it stop waiting?", ""
	case r.Signal != "":
		return "Have you dealt with it?", ""
	case s.step != whole && s.lacksResult():
		return fmt.Sprintf("What was the result of step “%s”?", shown(s.stepName())), ""
	case s.step != whole:
		if step := r.Steps[s.step]; step.Operation != "" {
			hint = "The function’s own record is gone."
		} else if step.Repeatable {
			hint = "The next run can settle this step by itself."
		}
		return fmt.Sprintf("Did step “%s” take effect?", shown(s.stepName())), hint
	case s.onlyRecords():
		return "Have you put it right?", ""
	case r.book.History.Unusable:
		return "What was its result?", ""
	case len(r.Steps) > 0:
		return "How should it end?", ""
	}
	return "Did it take effect?", "Search your own records and the provider’s for its key or its ID."
}

func (s *settlement) title() string {
	titles := map[Kind]string{KindConfirm: "It took effect", KindClear: "It took no effect", KindFail: "It took no effect: give up"}
	switch {
	case s.step == whole && s.onlyRecords(), s.on.Signal != "":
		return "It needs nothing more"
	case s.onUndo() && s.on.Steps[s.step].State != StepInDoubt:
		titles = map[Kind]string{KindConfirm: "It is undone", KindClear: "Try the undo again", KindFail: "The undo was refused"}
	case s.step == whole && len(s.on.Steps) > 0:
		titles = map[Kind]string{KindConfirm: "End it here", KindClear: "Let it resume", KindFail: "Refuse and undo it"}
	}
	return titles[s.kind]
}

var attemptEndings = map[StepState]string{StepInDoubt: "left no outcome", StepNotDone: "took no effect"}

// Timeline is oldest first.
func (r *reading) Timeline() (events []event) {
	first := r.book.History.Runs - len(r.Reruns) + 1
	for i, at := range r.Reruns {
		text := fmt.Sprintf("Run %d began", first+i)
		if first+i > r.Runs { // its number is not known, or it called no code
			text = "It was taken up again"
		}
		events = append(events, event{At: at, Text: text})
	}
	for i, step := range r.Steps {
		for j, attempt := range step.Earlier {
			n := step.Attempts - len(step.Earlier) + j
			events = append(events, event{At: attempt.StartedAt, Text: fmt.Sprintf("Attempt %d at step %q %s", n, step.Name, attemptEndings[attempt.State])})
		}
		events = append(events, event{At: cmp.Or(r.book.Steps[i].Began, r.AbandonedAt), Step: &r.Steps[i]})
	}
	for i := range r.Verdicts {
		events = append(events, event{At: r.Verdicts[i].At, Verdict: &r.Verdicts[i]})
	}
	if r.State == StateAbandoned && !r.book.Cleared() {
		events = append(events, event{At: r.AbandonedAt, Text: "The run left no outcome"})
	}
	slices.SortStableFunc(events, func(a, b event) int { return a.At.Compare(b.At) })
	if !r.StartedAt.IsZero() { // on a server's clock, and the rest on the store's
		events = slices.Insert(events, 0, event{At: r.StartedAt, Text: "It began"})
	}
	if r.State == StateCompleted && len(events) > 0 {
		events = append(events, event{Text: "It has completed"}) // nobody notes when
	}
	return events
}
