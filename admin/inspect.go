package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/idempotency/idempotency/internal/engine"
	"github.com/idempotency/idempotency/internal/machine"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/store"
)

// Inspect returns an operation in any state, or [ErrNotFound].
// If some of it cannot be read or decrypted, it returns what is known together with the error.
func (a *Admin) Inspect(ctx context.Context, id string) (Operation, error) {
	r, err := a.read(ctx, id)
	if err != nil {
		return Operation{}, err
	}
	return r.Operation, r.unreadable
}

// A reading is an Operation with what it was made from.
type reading struct {
	Operation
	entry      store.Entry
	label      notes.Label
	book       notes.Book // its Steps match those of the Operation
	calledOpen []int      // the steps whose functions are in the store, and have not completed
	// calledDone has the notes for the calls that have completed since their caller last knew of them.
	calledDone []notes.Draft
	audited    AuditRecord // if the entry is a verdict's
	delivered  bool        // it carries a signal that its operation has
	unreadable error
}

var errOtherNamespace = fmt.Errorf("%w in Config.Namespace; it is in another", ErrNotFound)

// read fails only if there is nothing to show. A damaged entry is something.
func (a *Admin) read(ctx context.Context, id string) (*reading, error) {
	return a.readAs(ctx, id, notes.Label{})
}

// readAs takes the scope, key and function that the ID was made from, if they are known. The store may not have kept them.
func (a *Admin) readAs(ctx context.Context, id string, name notes.Label) (*reading, error) {
	r, err := a.readEntry(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case r.isAudit():
		return nil, ErrNotFound
	case r.hasLabel() && r.label.Namespace != a.cfg.Namespace:
		return nil, errOtherNamespace
	}
	if name.Key == "" {
		name = r.label
	}
	r.describe(name)
	if err = cmp.Or(r.unreadable, a.readAnswer(ctx, r)); err != nil {
		r.Problem = fmt.Sprintf("%v. %s", err, adviceFor(err))
		r.unreadable = fmt.Errorf("admin: operation %s cannot be read: %w. %s", r.ID, err, adviceFor(err))
	}
	r.addUnreachedUndo()
	for i, step := range r.book.Steps {
		r.Steps = append(r.Steps, r.describeStep(step))
		if state := r.Steps[i].State; step.Function != "" && (state == StepInDoubt || state == StepResultLost) {
			if err := a.followCall(ctx, r, i); err != nil {
				return nil, err
			}
		}
	}
	if r.Signal != "" { // a call that reached the store late can bring back a carrier that has done its work
		op, err := a.readEntry(ctx, r.label.For)
		r.delivered = err == nil && op.book.Signals[notes.Signal{Name: r.Signal}.ID()].Name != ""
	}
	if r.conclude(); r.State != StateUnreadable {
		r.Version = r.version(whole)
	}
	return r, nil
}

var states = map[store.State]State{store.StateLocked: StateRunning, store.StateAbandoned: StateAbandoned, store.StateCompleted: StateCompleted}

// readEntry only decodes an entry's label and notes.
func (a *Admin) readEntry(ctx context.Context, id string) (*reading, error) {
	id, err := engine.ParseID(id)
	if err != nil {
		return nil, err
	}
	if a.notebook == nil {
		return nil, ErrNotFound
	}
	callCtx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	entry, err := a.notebook.Inspect(callCtx, id)
	r := &reading{Operation: Operation{ID: id, State: cmp.Or(states[entry.State], StateUnreadable)}}
	switch {
	case errors.Is(err, ErrNotFound):
		return nil, err
	case err != nil && engine.Refusal(err).Is(refusal.StoreUnavailable):
		return nil, fmt.Errorf("admin: cannot read the store: %w", err)
	case err != nil:
		r.State, r.unreadable = StateUnreadable, err
	case r.State == StateUnreadable:
		r.unreadable = fmt.Errorf("%w: the store reported %v", record.ErrImpossible, entry.State)
	default:
		r.entry = entry
		r.unreadable = r.decode(ctx, a.cipher)
	}
	return r, nil
}

func (r *reading) decode(ctx context.Context, cipher record.Cipher) (err error) {
	if r.entry.State == store.StateAbandoned {
		r.AbandonedAt = r.entry.LeaseEnd
	}
	if r.label, err = notes.OpenLabel(ctx, cipher, r.entry); err != nil {
		return err
	}
	if r.StartedAt = r.label.Started; r.isAudit() {
		return r.decodeAudit()
	}
	r.book, err = notes.Open(ctx, cipher, r.entry)
	return err
}

// describe fills in what the label and the history say.
func (r *reading) describe(name notes.Label) {
	r.Scope, r.Key, r.Function, r.QuotedScope, r.QuotedKey = name.Scope, name.Key, name.Function, quoted(name.Scope), quoted(name.Key)
	r.Method, r.Path, r.Example, r.Signal = r.label.Method, r.label.Path, r.label.Example, r.label.Signal
	if r.ExpiresAt, r.Reruns = r.entry.Expires, r.book.History.Reruns; r.hasLabel() && !r.label.Uncounted {
		r.Runs = r.runs()
	}
	for _, v := range r.book.History.Verdicts {
		r.Verdicts = append(r.Verdicts, GivenVerdict{
			At: v.At, By: v.By, Reason: v.Reason, Kind: kindOfVerdict(v), Confirmed: v.Confirmed, Step: v.Step, Status: v.Status,
		})
	}
}

// runs is how often the user's code was called, or zero if that is not known. The history counts takeovers,
// and the engine ends an operation that is refused or given up without calling its code, unless a step needs that.
func (r *reading) runs() int {
	book, h := r.book, r.book.History
	last, _ := r.lastVerdict(whole)
	switch refused := book.Refusal != nil; {
	case refused && last.Failed && !slices.ContainsFunc(book.Steps, func(s notes.Step) bool { return s.HasUndo || s.InDoubt() }):
		return last.Run
	case h.Runs == 1, len(book.ToUndo()) > 0, slices.ContainsFunc(book.Steps, func(s notes.Step) bool { return s.Run == h.Runs }):
		return h.Runs
	case refused, h.Overdue && len(book.Steps) == 0:
		return 0
	}
	return h.Runs
}

// hasLabel reports whether the entry has a label that could be read.
func (r *reading) hasLabel() bool { return !r.label.Started.IsZero() }

// readAnswer reads the status of a completed operation, and a function's final error.
func (a *Admin) readAnswer(ctx context.Context, r *reading) error {
	if r.State != StateCompleted {
		return nil
	}
	content, err := a.cipher.Open(ctx, record.Place{ID: r.ID, Fingerprint: r.entry.Fingerprint}, r.entry.Response)
	if err != nil {
		return err
	}
	status, _, body, err := record.Decode(content, nil)
	if r.Status = status; r.Function != "" && status == http.StatusUnprocessableEntity {
		r.FinalError = string(body)
	}
	return err
}

// isDamage reports whether stored bytes are at fault, and not a key, a key service or this release.
func isDamage(err error) bool {
	return slices.ContainsFunc([]error{record.ErrCorrupt, record.ErrImpossible, store.ErrCorruptRecord, store.ErrInvalidRecord},
		func(damage error) bool { return errors.Is(err, damage) })
}

func adviceFor(unreadable error) string {
	switch {
	case errors.Is(unreadable, record.ErrNoKey):
		return "Give admin.Config a Cipher with the key that encrypted it."
	case errors.Is(unreadable, record.ErrNewer):
		return "Open it on a server of the newer release."
	case isDamage(unreadable):
		return "If no newer release has written it, it is damaged: find out what happened, and then delete it with Middleware.Forget."
	}
	return "The key service has failed, and the record may be whole. Try again later."
}

// followCall gives a call the state of its function, which may have gone on since the caller was cut off.
func (a *Admin) followCall(ctx context.Context, r *reading, i int) error {
	step := &r.Steps[i]
	called, err := a.readEntry(ctx, step.Operation)
	switch {
	case errors.Is(err, ErrNotFound), err == nil && notes.IsMoved(called.entry):
		step.Repeatable = false // nothing is left to keep the function from running again
		return nil
	case err != nil:
		return err
	case called.State == StateCompleted:
		if step.State == StepInDoubt {
			done := notes.Result{Kind: notes.Lost, Input: called.entry.Fingerprint[:]} // the result stays in the function's record
			r.calledDone = append(r.calledDone, done.Draft(r.book.Steps[i].ID()))
		}
		step.State, step.Repeatable = StepDone, false
		return nil
	case step.State == StepResultLost: // the record is that of a later call
		return nil
	case called.isWaiting():
		step.State, step.Repeatable = StepWaiting, false
	case called.State == StateAbandoned && called.book.Cleared() && !slices.ContainsFunc(called.book.Steps, tookOrMayTakeEffect):
		step.State, step.Repeatable = StepNotDone, false
	}
	r.calledOpen = append(r.calledOpen, i)
	return nil
}

func tookOrMayTakeEffect(s notes.Step) bool { return s.Done() || s.InDoubt() }

func undoName(step string) string { return "undo " + step }

// addUnreachedUndo adds a step for the undo that the latest run did not come to, so that it can take a verdict.
func (r *reading) addUnreachedUndo() {
	for _, step := range r.book.ToUndo() {
		if undo := r.book.Undo(step); step.ID() == r.book.Stop.Irreversible && undo.Run == 0 {
			undo.Order = r.book.Steps[len(r.book.Steps)-1].Order + 1
			r.book.Steps = append(r.book.Steps, undo)
		}
	}
}

func (r *reading) describeStep(s notes.Step) Step {
	step := Step{
		Name: s.Name, State: StepNotDone, Operation: s.Function, Example: s.Example,
		Attempts: s.Attempts, StartedAt: s.Began, EndedAt: s.Ended,
	}
	for _, past := range s.Past {
		attempt := Attempt{StartedAt: past.Began, EndedAt: past.Ended, State: StepInDoubt}
		if past.NoEffect {
			attempt.State = StepNotDone
		}
		step.Earlier = append(step.Earlier, attempt)
	}
	step.Unreached = slices.Contains(r.book.Stop.Unreached, s.Name)
	switch {
	case s.Kind == notes.AwaitKind:
		step.Deadline = s.Deadline()
	case s.Kind == notes.UndoKind:
		step.Name, step.Undoes = undoName(s.Name), s.Name
		step.Unreached = s.Run == 0 || !s.TookEffect() && r.book.Stop.Irreversible == notes.Mark{Name: s.Name}.ID()
		fallthrough
	case s.Function == "":
		step.Key = s.Key(r.ID, r.entry.Fingerprint)
	}
	if s.Done() {
		step.EndedAt = s.Finished
	}
	switch doubt, inDoubt := s.Doubt(); {
	case s.Result.Kind == notes.Lost, slices.Contains(r.book.Stop.Undecodable, s.ID()):
		step.State = StepResultLost
	case s.Result.Kind == notes.Value:
		step.State = StepDone
	case s.Result.Kind == notes.Final:
		step.State = StepDeclined
	case s.State() == machine.Waiting && r.State != StateCompleted && r.book.Refusal == nil:
		step.State = StepWaiting
	case inDoubt && r.State == StateRunning && s.Run == r.book.History.Runs && s.End.Run == 0:
		step.State = StepRunning
	case inDoubt:
		step.State, step.StartedAt, step.EndedAt = StepInDoubt, doubt.Since, cmp.Or(doubt.Ended, r.AbandonedAt)
		step.Repeatable = r.State != StateCompleted && !r.entry.Held && !s.NeedsOperator(r.entry.Now)
	}
	return step
}

func (r *reading) firstStep(match func(Step) bool) *Step {
	if i := slices.IndexFunc(r.Steps, match); i >= 0 {
		return &r.Steps[i]
	}
	return nil
}

// lacksResult reports whether the step is done, and the next run needs an operator to supply its result.
func (r *reading) lacksResult(s Step) bool {
	return s.State == StepResultLost && s.Operation == "" && r.State != StateCompleted
}

// since is the earliest time that is known of the operation, or zero.
func (r *reading) since() time.Time { return cmp.Or(r.StartedAt, r.AbandonedAt) }

// age is how long ago that was, on the store's clock.
func (r *reading) age() time.Duration { return max(r.entry.Now.Sub(cmp.Or(r.since(), r.entry.Now)), 0) }
