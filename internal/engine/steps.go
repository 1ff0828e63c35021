package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/store"
)

// The limits on one operation.
const (
	MaxSteps       = 1000
	maxResultBytes = 16 << 20 // of all its steps together
)

var (
	errRunOver  = errors.New("its handler or function has returned")
	errNameUsed = refusal.Saying(refusal.InvalidConfig, "This run has used that name already. Give each step a name of its own.")
)

// Steps is what a run knows of its operation's steps. It is safe for concurrent use.
type Steps struct {
	// These are fixed when the run starts.
	run     *Run
	earlier *earlierNotes // nil in a first run

	mu          sync.Mutex // guards the rest, and every stepState
	byID        map[notes.StepID]*stepState
	resultBytes int
	active      int // steps that are running now
	sealed      bool
	unwritten   []notes.Draft // results that the store has not taken yet
	waitUntil   time.Time     // when the last of the steps that wait will have settled
	failed      bool          // an attempt in this run has ended in doubt
}

// A stepState is one step, in this run's view.
type stepState struct {
	id     notes.StepID
	name   string
	order  int
	before notes.Step // as earlier runs left it; it does not change

	cancel        context.CancelCauseFunc // of its attempt
	reached       bool
	inDoubt, done bool

	// A function can be called any number of times in a run, but each of its notes is written once.
	calls                 int
	marked, resultWritten bool
	marking               sync.Mutex
}

func (s *Steps) load(earlier *earlierNotes) {
	if s.earlier = earlier; earlier == nil {
		return
	}
	s.byID = make(map[notes.StepID]*stepState, len(earlier.Steps))
	for _, step := range earlier.Steps {
		s.byID[step.ID()] = &stepState{id: step.ID(), name: step.Name, order: step.Order, before: step, inDoubt: step.InDoubt(), done: step.Done()}
		s.resultBytes += len(step.Result.Data)
	}
}

// number counts the operation's runs, up to this one.
func (s *Steps) number() int {
	if s.earlier == nil {
		return 1
	}
	return s.earlier.History.Runs
}

// storeTime returns the earliest and the latest that the store's clock can show now. It needs an earlier run.
func (s *Steps) storeTime() (earliest, latest time.Time) {
	e := s.earlier
	return e.storeTime.Add(time.Since(e.answeredAt)), e.storeTime.Add(time.Since(e.askedAt))
}

// Do runs a step, or returns what an earlier run has recorded. A Result of the kind Final comes with an error only from this run.
func (s *Steps) Do(ctx context.Context, step Step) (notes.Result, error) {
	state, err := s.reach(notes.Mark{Name: step.Name})
	if err != nil {
		return notes.Result{}, fmt.Errorf("once: step %q did not run: %w", step.Name, err)
	}
	defer s.update(func() { s.active-- })
	a := attempt{Step: step, steps: s, lock: &s.run.lock, state: state}
	return a.do(ctx)
}

// Call treats a call to a function as a repeatable step.
func (s *Steps) Call(ctx context.Context, call Call) (notes.Result, error) {
	if !s.run.Recorded() {
		return call.Do(ctx, false)
	}
	state, err := s.reach(notes.Mark{Name: call.Name, Function: call.ID})
	if err != nil { // the run is over, so this is a call like any other
		return call.Do(ctx, false)
	}
	defer s.update(func() { s.active-- })
	c := functionStep{Call: call, steps: s, lock: &s.run.lock, state: state}
	return c.do(ctx)
}

// reach notes that the run has come to a step.
func (s *Steps) reach(mark notes.Mark) (*stepState, error) {
	id := mark.ID()
	s.mu.Lock()
	defer s.mu.Unlock()
	state, isStep := s.byID[id], mark.Function == ""
	switch {
	case s.sealed:
		return nil, errRunOver
	case state != nil && state.reached && isStep:
		if state.inDoubt {
			return nil, InDoubt(errNameUsed)
		}
		return nil, errNameUsed
	case state == nil && len(s.byID) >= MaxSteps && isStep:
		return nil, refusal.Saying(refusal.InvalidConfig, fmt.Sprintf("An operation has at most %d steps.", MaxSteps))
	case state == nil:
		if s.byID == nil {
			s.byID = map[notes.StepID]*stepState{}
		}
		state = &stepState{id: id, name: mark.Name, order: len(s.byID)}
		s.byID[id] = state
	}
	state.reached = true
	s.active++
	return state, nil
}

func (s *Steps) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// begin puts a step in doubt, before its mark is sent. undo is for a mark that was surely not written.
func (s *Steps) begin(state *stepState) (undo func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sealed {
		return nil, errRunOver
	}
	state.inDoubt, state.marked = true, true
	s.run.lock.hasSteps.Store(s.run.Recorded())
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		state.inDoubt, state.marked = state.before.InDoubt(), false
		has := false
		for _, other := range s.byID {
			has = has || other.marked || other.calls > 0 || other.before.Run > 0
		}
		s.run.lock.hasSteps.Store(has)
	}, nil
}

// fit makes a Result Lost if it is over the limits.
func (s *Steps) fit(name string, result notes.Result) notes.Result {
	l, size := &s.run.lock, len(result.Data)
	s.mu.Lock()
	fits := int64(size) <= l.e.cfg.MaxResponseBytes && int64(s.resultBytes+size) <= max(maxResultBytes, l.e.cfg.MaxResponseBytes)
	if fits {
		s.resultBytes += size
	}
	s.mu.Unlock()
	if !fits || result.Kind == notes.Lost {
		l.e.Log().WarnContext(l.ctx, "idempotency: a step is done, but its result is too large or cannot be encoded; a later run will not get it",
			"id", l.base.ID, "step", name)
		result.Kind, result.Data = notes.Lost, nil
	}
	return result
}

func (s *Steps) running() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.active > 0
}

func (s *Steps) isSealed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sealed
}

// seal keeps steps from beginning, and reports whether one is in doubt. One that is still running is, and is cancelled.
func (s *Steps) seal() (inDoubt bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sealed = true
	for _, state := range s.byID {
		if inDoubt = inDoubt || state.inDoubt; state.cancel != nil {
			state.cancel(errRunOver)
		}
	}
	return inDoubt
}

// report says what the notes need when the run ends with act, and logs an ending that an operator must look at.
func (s *Steps) report(act action) (report stepsReport) {
	s.mu.Lock()
	defer s.mu.Unlock()
	report.run = s.number()
	stop := notes.Stop{Run: report.run}
	var inDoubt []string
	report.notes, report.undelivered = slices.Clone(s.unwritten), s.earlier != nil && s.earlier.History.Resumed
	for _, state := range s.byID {
		switch {
		case state.inDoubt:
			inDoubt = append(inDoubt, state.name)
		case state.done && !state.reached:
			stop.Unreached = append(stop.Unreached, state.name)
		case !state.done && state.calls > 0 && state.marked:
			report.notes = append(report.notes, notes.End{Run: stop.Run, Undone: true}.Draft(state.id))
		}
	}
	switch l := &s.run.lock; {
	case act == release && s.earlier != nil && s.earlier.History.ClearedFor == stop.Run:
		stop.Released = true
	case act == abandon && !s.waitUntil.IsZero():
		stop.WaitUntil, stop.OnlyWaited, stop.Unreached = s.waitUntil, !s.failed, nil
	case act == abandon || act == release:
		return report
	case len(inDoubt)+len(stop.Unreached) > 0:
		slices.Sort(inDoubt)
		slices.Sort(stop.Unreached)
		l.e.Log().ErrorContext(l.ctx, "idempotency: the operation has ended with a step in doubt, or without reaching a recorded step; an operator must look at it",
			"id", l.base.ID, "in_doubt", inDoubt, "unreached", stop.Unreached)
		report.retain = store.RetainAndList
	case s.earlier != nil: // it ran more than once
		report.retain = store.RetainNotes
		return report
	default:
		return stepsReport{run: report.run}
	}
	report.notes = append(report.notes, stop.Draft())
	return report
}
