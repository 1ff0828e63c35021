package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/idempotency/idempotency/internal/machine"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/refusal"
)

// The limits on one operation.
const (
	MaxSteps       = 1000
	maxResultBytes = 16 << 20 // of all its steps together
)

var (
	errRunOver  = errors.New("its handler or function has returned")
	errNameUsed = refusal.Saying(refusal.InvalidConfig, "This run has used that name already. Give each step a name of its own.")
	errAtomic   = refusal.Saying(refusal.InvalidConfig, "Its caller is atomic, and so has said that every effect is on its one transaction. "+
		"A step, an Await or a call to a function needs a caller that is not.")
	errTooMany = refusal.Saying(refusal.InvalidConfig, fmt.Sprintf("An operation has at most %d steps.", MaxSteps))
)

// Steps is what a run knows of its operation's steps. It is safe for concurrent use.
type Steps struct {
	run    *Run
	past   *past // nil in a first run
	course course
	atomic bool // the run is atomic, so steps are refused

	// These belong to the goroutine that ends the run.
	refusal      *notes.Refusal
	irreversible notes.StepID

	mu          sync.Mutex // guards the rest, and the changing part of every step
	all         []*step    // in the order in which runs first came to them
	byID        map[notes.StepID]*step
	changed     chan struct{} // closed when a step is reached or left, if anyone waits for that
	cancelled   error         // why no step may begin or go on
	resultBytes int
	unwritten   []notes.Draft // notes that the store has not taken yet
	admitted    bool          // see End.Admitted
	keySeed     string        // stands in for the ID of a run without a record
}

// A step is one step, or one call to a function, in this run's view.
type step struct {
	id     notes.StepID
	name   string
	order  int
	kind   notes.Kind
	isCall bool
	before notes.Step // as earlier runs left it
	turn   sync.Mutex // a function can be called many times in a run, and the calls take turns

	state     machine.State
	presence  presence
	obstacle  obstacle
	declared  notes.Mark              // what this run's code says of it
	marked    bool                    // this run has sent its mark
	result    notes.ResultKind        // once it is done
	undo      *Step                   // once it has taken effect, if this run has come to it
	wakesAt   time.Time               // on our clock, with the obstacle awaiting
	settlesAt time.Time               // with the obstacle settling
	cancel    context.CancelCauseFunc // of its attempt
}

// A presence says where the run is with a step.
type presence uint8

const (
	unreached presence = iota
	queued             // it waits for the run to reach the recorded steps
	working
	left
)

// An obstacle is why a step gave this run no result.
type obstacle uint8

const (
	noObstacle  obstacle = iota
	awaiting             // its signal has not come
	failed               // it returned an error, or could not begin
	settling             // its Lookup found nothing, but it may still arrive
	undecodable          // its stored result does not fit its type
	resultLost           // it is done, or its function's record is gone, and there is no result
	held                 // it may be a recorded step under another name
)

func newSteps(r *Run, p *past, d Declaration) *Steps {
	s := &Steps{run: r, past: p, atomic: d.Atomic}
	if p == nil {
		return s
	}
	if s.refusal = p.Refusal; p.Refusal != nil {
		s.course = backward
	} else if p.History.Overdue && p.isOverdue(d) {
		s.course = overdue
	}
	for _, before := range p.Steps {
		st := s.add(before.Mark)
		st.before, st.state, st.order, st.result = before, before.State(), before.Order, before.Result.Kind
		s.resultBytes += len(before.Result.Data)
	}
	return s
}

func (s *Steps) add(mark notes.Mark) *step {
	st := &step{id: mark.ID(), name: mark.Name, kind: mark.Kind, isCall: mark.Function != "", state: machine.NotDone}
	if len(s.all) > 0 {
		st.order = s.all[len(s.all)-1].order + 1
	}
	if s.byID == nil {
		s.byID = map[notes.StepID]*step{}
	}
	s.all, s.byID[st.id] = append(s.all, st), st
	return st
}

// keepsNotes reports whether the store takes notes, and has shown those of earlier runs.
func (s *Steps) keepsNotes() bool {
	return s.run.lock.e.notebook != nil && (s.past != nil || !s.run.op.Recovered)
}

// wouldResume reports whether the operation would run again after a crash: the store has a step of it, or it is declared repeatable.
func (s *Steps) wouldResume() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	policy := s.run.label.Policy
	return s.past == nil && policy != nil && policy.Repeatable || slices.ContainsFunc(s.all, (*step).isMarked)
}

func (st *step) isMarked() bool { return st.marked || st.before.Run > 0 }

// number counts the operation's runs, up to this one.
func (s *Steps) number() int {
	if s.past == nil {
		return 1
	}
	return s.past.History.Runs
}

// key returns the key of a step. Without a record, no other request has it.
func (s *Steps) key(mark notes.Mark) string {
	claim := s.run.lock.claim
	if !s.run.Recorded() {
		s.update(func() {
			if s.keySeed == "" {
				s.keySeed = rand.Text()
			}
			claim.ID = s.keySeed
		})
	}
	return mark.Key(claim.ID, claim.Fingerprint)
}

func (s *Steps) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// advance gives a step an event, and returns what to do next.
func (s *Steps) advance(st *step, event machine.Event) (action machine.Action) {
	s.update(func() { st.state, action = machine.Step.Next(st.state, event) })
	return action
}

// reach notes that the run has come to a step. leave must follow.
// A step that was recorded under one of its former marks keeps that one's name, and so its key.
func (s *Steps) reach(mark notes.Mark, former []notes.Mark) (*step, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, old := range former {
		// While two versions take turns, an operation can have both names. The one that has begun counts.
		st, own := s.byID[old.ID()], s.byID[mark.ID()]
		if st != nil && st.before.Run > 0 && (own == nil || own.before.State() == machine.NotDone && st.before.Run > own.before.Run) {
			mark.Name, mark.Function = st.name, old.Function
		}
	}
	st, isCall := s.byID[mark.ID()], mark.Function != ""
	switch {
	case s.atomic && !errors.Is(s.cancelled, errRunOver):
		return nil, errAtomic
	case mark.Kind == notes.UndoKind && st == nil:
		st = s.add(mark)
	case mark.Kind == notes.UndoKind:
	case errors.Is(s.cancelled, errRunOver):
		return nil, errRunOver
	case st == nil && len(s.all) >= MaxSteps && !isCall:
		return nil, errTooMany
	case st == nil:
		st = s.add(mark)
	case st.presence == unreached || isCall:
	case st.isUnsettled():
		return nil, InDoubt(errNameUsed)
	default:
		return nil, errNameUsed
	}
	mark.Order = st.order
	st.declared = mark
	s.setPresence(st, working)
	return st, nil
}

func (s *Steps) leave(st *step, why obstacle) {
	s.update(func() {
		st.obstacle = why
		s.setPresence(st, left)
	})
}

func (s *Steps) setPresence(st *step, p presence) {
	if st.presence = p; s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// isUnsettled reports whether an answer that says "nothing happened" could be false because of this step.
func (st *step) isUnsettled() bool { return st.isInDoubt() || st.obstacle > settling }

func (st *step) isInDoubt() bool {
	return st.state != machine.NotDone && st.state != machine.Done && st.state != machine.Waiting
}

// missed returns the names of the recorded steps that the run has not come to, and that match.
func (s *Steps) missed(match func(notes.Step) bool) (names []string) {
	for _, st := range s.all {
		if st.presence == unreached && match(st.before) && !slices.Contains(s.past.History.Excused, st.id) {
			names = append(names, st.name)
		}
	}
	return names
}

func isFinished(s notes.Step) bool { return s.Kind == notes.StepKind && s.Done() }

// mustBeReached reports whether a run that leaves the step out could repeat its effect, or go on without its signal.
func mustBeReached(s notes.Step) bool {
	return s.Kind == notes.StepKind && s.MayHaveTakenEffect() || s.State() == machine.Waiting
}

// mayBeRenameOf reports whether the step may be a recorded one under another name. Those that began before its last attempt
// were ruled out then, unless one was cleared at that time and has been confirmed since.
func (st *step) mayBeRenameOf(other notes.Step) bool {
	isLater := st.state == machine.NotDone && other.Run > st.before.Run
	if st.kind == notes.AwaitKind { // which would miss the other's signal, and time out
		return isLater && other.Kind == notes.AwaitKind && (!other.Done() || other.TookEffect())
	}
	return mustBeReached(other) && (isLater || other.End.Cleared && other.Finished.After(st.before.Began))
}

// admit is for a step that has taken no effect.
func (s *Steps) admit(ctx context.Context, st *step) (obstacle, error) {
	if st.kind != notes.UndoKind && s.course != forward {
		return failed, errNoNewSteps
	}
	return s.ruleOutRename(ctx, st)
}

// ruleOutRename lets a step begin only once this run has come to every recorded step that it may be.
// Steps side by side arrive in any order, so it waits for them while any step is working, and for StoreTimeout after that.
func (s *Steps) ruleOutRename(ctx context.Context, st *step) (obstacle, error) {
	if s.past == nil || st.kind == notes.UndoKind {
		return noObstacle, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	defer func() { st.presence = working }()
	s.setPresence(st, queued)
	for timeUp := false; ; {
		missed := s.missed(st.mayBeRenameOf)
		switch {
		case len(missed) == 0:
			return noObstacle, nil
		case ctx.Err() != nil:
			return failed, context.Cause(ctx)
		case timeUp && !slices.ContainsFunc(s.all, func(other *step) bool { return other.presence == working }),
			slices.ContainsFunc(s.all, func(other *step) bool { return other.obstacle == held }):
			return held, InDoubt(fmt.Errorf("an earlier run recorded step %q, which this run has not come to, and which this one may be under a new name; "+
				"if it is, go back to that name or give a step once.Formerly, and if not, an operator can clear the operation", missed[0]))
		}
		if s.changed == nil {
			s.changed = make(chan struct{})
		}
		changed := s.changed
		s.mu.Unlock()
		select {
		case <-changed:
			timeUp = false
		case <-ctx.Done():
		case <-time.After(s.run.lock.e.cfg.StoreTimeout):
			timeUp = true
		}
		s.mu.Lock()
	}
}

// fit makes a Result Lost if it is over the limits.
func (s *Steps) fit(name string, result notes.Result) notes.Result {
	l, size := s.run.lock, len(result.Data)
	s.mu.Lock()
	fits := int64(size) <= l.e.cfg.MaxResponseBytes && int64(s.resultBytes+size) <= max(maxResultBytes, l.e.cfg.MaxResponseBytes)
	if fits {
		s.resultBytes += size
	}
	s.mu.Unlock()
	if (!fits || result.Kind == notes.Lost) && l.recorded() {
		l.e.Log().WarnContext(l.ctx, "idempotency: a step is done, but its result is too large or cannot be encoded; a later run will not get it",
			"id", l.claim.ID, "step", name)
		return notes.Result{Kind: notes.Lost}
	}
	return result
}

// postpone keeps notes that could not be written for the run's end.
func (s *Steps) postpone(drafts ...notes.Draft) {
	s.update(func() { s.unwritten = append(s.unwritten, drafts...) })
}

// graced returns the context of a step that has begun. It outlasts ctx by the grace, but not the run. st.cancel must follow.
func (s *Steps) graced(ctx context.Context, st *step) context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx, st.cancel = withGrace(ctx, s.run.lock.e.cfg.StepGrace, func(error) {}); s.cancelled != nil && st.kind != notes.UndoKind {
		st.cancel(s.cancelled)
	}
	return ctx
}

// cancel stops the steps that are running, without a grace, and keeps others from beginning.
func (s *Steps) cancel(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !errors.Is(s.cancelled, errRunOver) {
		s.cancelled = cause
	}
	for _, st := range s.all {
		if st.cancel != nil {
			st.cancel(cause)
		}
	}
}
