package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/idempotency/idempotency/internal/machine"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/internal/txn"
	"github.com/idempotency/idempotency/store"
)

// A Step is one call of once.Step.
type Step struct {
	Name    string
	Example string // as in notes.Label
	Declaration
	// Run returns a Result, an error, or for a final error both.
	Run func(ctx context.Context, key string) (notes.Result, error)
	// Decode is given a value that an earlier run, a Lookup or an operator has recorded.
	Decode   func(notes.Result) error
	Formerly []string
	Undo     *Step // only its Run and its Declaration are set

	kind    notes.Kind
	timeout time.Duration // of an Await
}

func (s *Step) didNotRun(why error) error {
	return fmt.Errorf("once: step %q did not run: %w", s.Name, why)
}

// ErrRolledBack is for code that returns a result after DoNotStore has cost it its transaction.
var ErrRolledBack = errors.New("it called DoNotStore and returned no error, so its transaction was rolled back")

// An attempt is one run's dealings with one step. It belongs to the goroutine that called the step.
type attempt struct {
	Step
	steps *Steps
	lock  *lock
	st    *step
	key   string

	// prepare sets these.
	ctx context.Context // of the step's code
	tx  *txn.Slot

	mark        notes.Mark
	markInDoubt bool // it was sent, and the step did not begin
	result      notes.Result
	err         error
	obstacle    obstacle
}

// Do runs a step, or returns what an earlier run has recorded.
func (s *Steps) Do(ctx context.Context, step Step) (notes.Result, error) {
	var former []notes.Mark
	for _, name := range step.Formerly {
		former = append(former, notes.Mark{Name: name})
	}
	st, err := s.reach(notes.Mark{
		Name: step.Name, Kind: step.kind, Policy: step.Policy, Example: step.Example, HasUndo: step.Undo != nil,
		Atomic: step.Atomic, Timeout: step.timeout,
	}, former)
	if err != nil {
		return notes.Result{}, step.didNotRun(err)
	}
	a := attempt{Step: step, steps: s, lock: s.run.lock, st: st, result: st.before.Result, mark: st.before.Next(st.declared, s.number())}
	a.key = s.key(a.mark)
	defer a.close() // after a panic there is only the mark, and so a doubt
	for event := machine.Called; ; {
		switch s.advance(st, event) {
		case machine.Replay:
			return a.replay()
		case machine.Admit:
			event = a.admit(ctx)
		case machine.Weigh:
			event = a.weigh(ctx)
		case machine.Look:
			event = a.look(ctx)
		case machine.Mark:
			event = a.writeMark()
		case machine.Call:
			event = a.call()
		case machine.Record:
			event = a.record()
		case machine.NoteEnd:
			return a.noteEnd(event)
		case machine.Refuse:
			return notes.Result{}, InDoubt(a.err)
		default:
			return a.result, a.err
		}
	}
}

func (a *attempt) close() {
	if a.tx != nil {
		a.lock.rollBack(a.tx)
	}
	if a.ctx != nil {
		a.st.cancel(context.Canceled)
	}
	if a.Atomic && a.st.marked && a.st.state != machine.Done { // the operation has begun a step, and so resumes
		a.steps.postpone(a.mark.Draft(), notes.End{Run: a.mark.Run, NoEffect: true}.Draft(a.st.id))
	}
	if a.err != nil && a.obstacle == noObstacle {
		a.obstacle = failed
	}
	a.steps.update(func() {
		if a.st.state != machine.Done {
			return
		}
		if a.st.result = a.result.Kind; a.obstacle == noObstacle && a.result.Kind != notes.Final {
			a.st.undo = a.Undo
		}
	})
	a.steps.leave(a.st, a.obstacle)
}

func (a *attempt) replay() (notes.Result, error) {
	switch a.result.Kind {
	case notes.Lost:
		a.obstacle = resultLost
		return notes.Result{}, fmt.Errorf("once: step %q is done, but its result was lost: %w", a.Name, refusal.Unreplayable)
	case notes.Value:
		if err := a.Decode(a.result); err != nil {
			a.obstacle = undecodable
			return notes.Result{}, InDoubt(fmt.Errorf("once: step %q is done, but its result does not fit its type; an operator can give it one that does: %w", a.Name, err))
		}
		fallthrough
	default:
		return a.result, nil
	}
}

// admit is for a step that has taken no effect.
func (a *attempt) admit(ctx context.Context) machine.Event {
	var err error
	if a.obstacle, err = a.steps.admit(ctx, a.st); err == nil {
		err = context.Cause(ctx)
	}
	if err == nil {
		err = a.prepare(ctx)
	}
	if err != nil {
		a.err = a.didNotRun(err)
		return machine.Held
	}
	if a.kind == notes.AwaitKind {
		return machine.Awaits
	}
	return machine.Admitted
}

// prepare gives the step its transaction, its context, and most of a lease.
func (a *attempt) prepare(ctx context.Context) (err error) {
	s, l := a.steps, a.lock
	switch {
	case a.Atomic && l.tx.Database() == nil:
		return l.e.CheckAtomic()
	case l.recorded() && !s.keepsNotes():
		return ErrNoNotebook
	}
	if a.tx, err = l.tx.ForStep(); err != nil {
		return err
	}
	if l.recorded() && l.lease.left() < l.claim.LockTTL/2 {
		if err := l.call(l.ctx, l.renew); err != nil {
			return storeFailed(err)
		}
	}
	if a.ctx = s.graced(ctx, a.st); l.recorded() {
		go l.cancelAfterLease(a.ctx, a.st.cancel)
	}
	return context.Cause(a.ctx)
}

// weigh is for a step in doubt. That has begun, so it is settled even if its caller has been cancelled, within the grace.
func (a *attempt) weigh(ctx context.Context) machine.Event {
	var err error
	if a.obstacle, err = a.steps.ruleOutRename(ctx, a.st); err == nil {
		err = a.prepare(ctx)
	}
	if err != nil {
		a.err = a.didNotRun(err)
		return machine.UnsafeToRepeat
	}
	var missedAt time.Time
	if a.Find != nil {
		asked, _ := a.steps.past.storeTime()
		noTx := txn.NewSlot(a.lock.tx, 0, nil)
		noTx.Seal()
		if a.result, err = a.Find(a.frame(noTx), a.key); a.result.Kind != "" {
			return machine.Found
		} else if err == nil {
			missedAt = asked
		}
	}

	_, now := a.steps.past.storeTime()
	switch safety, at := a.mark.Policy.Repeat(a.mark.Earlier, missedAt, now); {
	case safety == machine.SafeUntil:
		var stop context.CancelFunc
		a.ctx, stop = context.WithTimeout(a.ctx, at.Sub(now))
		context.AfterFunc(a.ctx, stop)
		return machine.SafeToRepeat
	case safety == machine.Safe && !a.mark.Policy.Repeatable && a.steps.course != forward && a.kind != notes.UndoKind:
		a.err = a.didNotRun(errNoNewSteps)
		return machine.Disproved
	case safety == machine.Safe:
		return machine.SafeToRepeat
	case err != nil:
		err = fmt.Errorf("its Lookup failed: %w", err)
	case safety == machine.LookFirst:
		a.obstacle = settling
		a.steps.update(func() { a.st.settlesAt = at })
		err = fmt.Errorf("its Lookup found nothing, but it may still arrive for %v", at.Sub(missedAt).Round(time.Millisecond))
	case a.mark.Policy.KeyLifetime > 0:
		err = errors.New("its KeyLifetime is over, so an operator must settle it")
	case !a.Policy.IsZero():
		err = errors.New("its options were others when it began, so an operator must settle it")
	default:
		err = errors.New("it has no option that makes a repeat safe, so an operator must settle it")
	}
	a.err = fmt.Errorf("once: step %q may have taken effect, and did not run again: %w", a.Name, err)
	return machine.UnsafeToRepeat
}

// writeMark notes that the step is about to begin, and then makes sure that it still may.
func (a *attempt) writeMark() machine.Event {
	l := a.lock
	var err error
	// An atomic step writes its mark with its result, since a crash before that leaves nothing of it.
	if !a.Atomic || !a.steps.wouldResume() {
		err = l.annotate(l.ctx, a.mark.Draft(), nil)
	}
	a.steps.update(func() { a.st.marked = true })
	switch {
	case err != nil:
		err = storeFailed(err)
	case l.recorded() && l.lease.left() <= 0:
		err = store.ErrLockLost
	default:
		if err = context.Cause(a.ctx); err == nil {
			return machine.Marked
		}
	}
	a.markInDoubt, a.err = true, a.didNotRun(err)
	return machine.NoEffect
}

func (a *attempt) frame(tx *txn.Slot) *frame {
	op := a.steps.run.op
	op.Recovered = a.st.before.InDoubt() || a.st.before.End.Cleared
	return &frame{Context: a.ctx, op: op, slot: tx}
}

// call calls the step's code.
func (a *attempt) call() machine.Event {
	if a.Policy.Lookup {
		a.lock.lookups.Add(1)
		defer a.lock.lookups.Add(-1)
	}
	f := a.frame(a.tx)
	a.traced(f)
	noEffect := f.doNotStore.Load()
	if a.err != nil || noEffect {
		a.lock.rollBack(a.tx)
	}
	switch {
	case (noEffect || a.result.Kind == notes.Final || a.Atomic && a.err != nil) && f.hasUnfinishedCall():
		a.result, a.err = notes.Result{}, fmt.Errorf("once: step %q has called a function that is unfinished: %w", a.Name, refusal.OutcomeUnknown)
		return machine.CutOff
	case noEffect && a.err == nil && a.tx.Begun():
		a.result, a.err = notes.Result{}, fmt.Errorf("once: step %q: %w", a.Name, ErrRolledBack)
		return machine.NoEffect
	case noEffect, a.Atomic && a.result.Kind == "":
		return machine.NoEffect
	case a.result.Kind == "":
		return machine.CutOff
	}
	return machine.Answered
}

// traced calls the step's code within its trace.
func (a *attempt) traced(f *frame) {
	work := Work{workStep, a.Name}
	if a.kind == notes.UndoKind {
		work.Kind = workUndo
	}
	var end func(Event)
	f.Context, _, end = a.lock.e.cfg.Trace(f.Context, work)
	event := Event{ID: f.op.ID, Function: a.steps.run.label.Function, Outcome: Abandoned, Recovered: f.op.Recovered}
	defer func() { end(event) }()
	a.result, a.err = a.Run(f, a.key)
	if event.Err = a.err; f.doNotStore.Load() {
		event.Outcome = Released
	} else if a.result.Kind != "" {
		event.Outcome = Stored
	}
}

// noteEnd follows an attempt that left no result.
func (a *attempt) noteEnd(event machine.Event) (notes.Result, error) {
	end := notes.End{Run: a.mark.Run, NoEffect: event == machine.NoEffect}.Draft(a.st.id)
	switch {
	case event == machine.Disproved:
		end = notes.End{Run: a.st.before.Run, Disproved: true}.Draft(a.st.id)
		if a.lock.annotate(a.lock.ctx, end, nil) != nil {
			a.steps.postpone(end)
		}
	case a.Atomic: // close postpones its notes
	case a.markInDoubt: // the store may be down, so both notes wait for the run's end
		a.steps.postpone(a.mark.Draft(), end)
	case a.lock.annotate(a.lock.ctx, end, nil) != nil && event == machine.NoEffect:
		a.steps.postpone(end)
	}
	if a.err != nil && a.st.state == machine.InDoubt {
		a.err = InDoubt(a.err)
	}
	return a.result, a.err
}

func (a *attempt) draft(result notes.Result) notes.Draft {
	if result = a.steps.fit(a.Name, result); a.Atomic {
		result.Mark = &a.mark
	}
	return result.Draft(a.st.id)
}

// record stores the step's result. In the step's transaction, that is tried only once.
func (a *attempt) record() machine.Event {
	l := a.lock
	var tx *txn.Slot
	if a.tx.Seal() && a.tx.Open() {
		tx = a.tx
	}
	draft := a.draft(a.result)
	write := func() error {
		err := l.annotate(l.ctx, draft, tx)
		if errors.Is(err, store.ErrResponseTooLarge) {
			draft = a.draft(notes.Result{Kind: notes.Lost})
			err = l.annotate(l.ctx, draft, tx)
		}
		return err
	}
	switch {
	case tx == nil:
		if a.err = l.insist(l.ctx, write); a.err != nil {
			a.steps.postpone(draft)
		}
	case !l.recorded():
		a.err = l.call(l.ctx, tx.CommitAlone)
	default:
		if a.err = write(); a.err == nil {
			a.err = tx.Result()
		}
	}
	if a.err == nil {
		return machine.Recorded
	}
	l.e.Log().ErrorContext(l.ctx, "idempotency: a step has run, but its result could not be recorded", "id", l.claim.ID, "step", a.Name, "error", a.err)
	a.err = fmt.Errorf("once: step %q has run, but its result could not be recorded: %w", a.Name, a.err)
	return machine.Unsaved
}
