package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/idempotency/idempotency/internal/machine"
	"github.com/idempotency/idempotency/internal/notes"
)

// ErrWaiting is once.ErrWaiting.
var ErrWaiting = errors.New("once: the operation is waiting for a signal")

// Await is a step whose result is a signal, or after the timeout a final error. It has no code of its own.
func (s *Steps) Await(ctx context.Context, step Step, timeout time.Duration) (notes.Result, error) {
	step.kind, step.timeout = notes.AwaitKind, timeout
	return s.Do(ctx, step)
}

// InFunction reports whether the steps are a function's, and not a handler's.
func (s *Steps) InFunction() bool { return s.run.label.Function != "" }

// look reads the clock before it looks for the signal, since the process may stall in between.
// A signal that was sent in time counts, however late the run comes to it.
func (a *attempt) look(ctx context.Context) machine.Event {
	s, before := a.steps, a.st.before
	if a.err = ErrWaiting; s.course != forward {
		a.obstacle = failed
		return machine.Held
	}
	left := a.timeout
	if before.Run > 0 {
		now, _ := s.past.storeTime()
		left = before.Deadline().Sub(now)
	}
	wakesAt := time.Now().Add(left)
	var signal *notes.Signal
	var err error
	if a.tx == nil {
		err = a.prepare(ctx)
	}
	if err == nil {
		signal, err = a.lock.e.findSignal(a.lock.ctx, a.lock.claim.ID, s.past, a.Name)
	}
	switch {
	case err != nil:
		a.err = fmt.Errorf("once: cannot look for the signal %q: %w", a.Name, storeFailed(err))
		return machine.Held
	case signal != nil && (before.Run == 0 || !signal.At.After(before.Deadline())):
		a.result = signal.Result
		return machine.Found
	case left <= 0 || signal != nil:
		a.result = notes.Result{Kind: notes.Final, Data: fmt.Appendf(nil, "once: the signal %q has not come within %v", a.Name, before.Timeout)}
		return machine.Found
	}
	a.obstacle = awaiting
	s.update(func() { a.st.wakesAt = wakesAt })
	return machine.Held
}

// wakesAt returns when the first Await that the run has stopped at times out, or zero if there is none.
func (s *Steps) wakesAt() (at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, st := range s.all {
		if st.obstacle == awaiting && (at.IsZero() || st.wakesAt.Before(at)) {
			at = st.wakesAt
		}
	}
	return at
}

// onlyWaitsForCalls reports whether the run has stopped at functions that are waiting, and at nothing else.
func (s *Steps) onlyWaitsForCalls() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	waits := func(st *step) bool { return st.isCall && st.obstacle == settling }
	return slices.ContainsFunc(s.all, waits) && !slices.ContainsFunc(s.all, func(st *step) bool { return st.isUnsettled() && !waits(st) })
}

// sleepsFor returns how long a waiting operation has nothing to do.
func (p *past) sleepsFor() time.Duration {
	sleep := Forever
	for _, step := range p.Steps {
		if _, signalled := p.Signals[step.ID()]; step.State() != machine.Waiting || !slices.Contains(p.Stop.Awaits, step.Name) {
			continue
		} else if signalled {
			return 0
		}
		sleep = min(sleep, step.Deadline().Sub(p.entry.Now))
	}
	return sleep
}
