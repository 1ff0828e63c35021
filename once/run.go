package once

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/backoff"
	"github.com/idempotency/idempotency/internal/deadline"
	"github.com/idempotency/idempotency/internal/engine"
)

// maxResuming is how many operations of one function a Guard has under way at a time.
const maxResuming = 16

// Run resumes the abandoned operations of the functions that are defined on g, from their stored input.
// Any number of processes may call it. It is no job queue: it only finishes what a call to [Func.Do] has begun.
//
// It looks twice in each LockTTL, and gives each attempt AttemptTimeout. After a failed attempt it waits for LockTTL, and
// then twice as long each time, up to 128 times LockTTL. It leaves an operation to an operator after MaxAttempts, and if
// it or one of its steps is not safe to repeat. A function that it resumes has ctx's values, and none of its first caller's.
//
// Run logs errors and panics, and carries on. When ctx ends it waits for its functions, and returns ctx's error.
// On a store that cannot list operations it returns at once, with an error that matches [errors.ErrUnsupported].
func (g *Guard) Run(ctx context.Context) error {
	ctx = engine.Outside(ctx)
	finder := &engine.Finder{Engine: g.engine, MaxAttempts: g.cfg.MaxAttempts, Declared: g.declared}
	var attempts sync.WaitGroup
	defer attempts.Wait()
	for {
		if err := g.startDue(ctx, finder, &attempts); errors.Is(err, errors.ErrUnsupported) {
			return err
		} else if err != nil && ctx.Err() == nil {
			g.engine.Log().ErrorContext(ctx, "idempotency: cannot look for unfinished operations", "error", err)
		}
		// The pause varies, so that processes that started together do not look together.
		pause := g.engine.Config().LockTTL * 2 / 3
		if !backoff.Sleep(ctx, backoff.Policy{First: pause, Longest: pause}.Pause(0)) {
			return ctx.Err()
		}
	}
}

// startDue starts an attempt at each operation that is due. A function whose
// attempts all hang is left for the next look, so that it holds up no other.
func (g *Guard) startDue(ctx context.Context, finder *engine.Finder, attempts *sync.WaitGroup) error {
	full := map[*function]bool{}
	for req, err := range finder.Due(ctx) {
		if err != nil {
			return err
		}
		f := g.function(req.Label.Function)
		if full[f] {
			continue
		}
		select {
		case f.places <- struct{}{}:
			attempts.Go(func() {
				defer func() { <-f.places }()
				g.attempt(ctx, f, req)
			})
		case <-time.After(g.engine.Config().LockTTL / 3):
			full[f] = true
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}

func (g *Guard) attempt(ctx context.Context, f *function, req engine.Request) {
	ctx, cancel := context.WithTimeout(ctx, g.cfg.AttemptTimeout)
	defer cancel()
	err := func() (err error) {
		defer deadline.Recover(&err)
		return f.resume(ctx, req)
	}()
	// Another process may have been quicker, and a final error is an outcome.
	expected := errors.Is(err, idempotency.ErrInProgress) || errors.Is(err, ErrFinal)
	if err != nil && !errors.Is(err, ErrWaiting) && (!expected || errors.Is(err, idempotency.ErrOutcomeUnknown)) {
		g.engine.Log().ErrorContext(ctx, "idempotency: an attempt to finish an operation has failed", "id", req.ID, "function", req.Label.Function, "error", err)
	}
}
