// Package batch has calls that arrive together share one trip to a store, at no cost to a call that comes alone.
package batch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idempotency/idempotency/internal/deadline"
)

// A Batcher sends a call at once, on its caller's goroutine, while a lane is free.
// The calls that find none go together when a lane comes free, or their patience ends.
// A call that its batch does not answer is sent again alone, so that no call fails for another's sake.
// Every call must therefore be safe to send twice.
//
// A driver's hook that reads a caller's context may choose a tenant's schema or keys by it, and would put the other
// callers' records where no retry finds them. So that cancels the batch, and from then on every call goes alone.
type Batcher[C, R any] struct {
	Lanes    int
	Most     int           // calls in a batch
	Patience time.Duration // how long slow lanes can hold the others up
	// Together sends calls under ctx, and answers those that it can. ctx ends halfway to the calls' last deadline,
	// so that a connection that has gone silent leaves them time to go alone.
	Together func(ctx context.Context, calls []Call[C, R])

	personal atomic.Bool // a batch's context has been asked for a caller's value

	mu   sync.Mutex
	busy int          // lanes in use
	next *batch[C, R] // nil if no call is waiting
}

// A Call is one caller's part in a batch.
type Call[C, R any] struct {
	Ctx     context.Context
	Request C

	reply    R
	answered bool
}

// Answer gives the caller its reply, when Together has returned.
func (c *Call[C, R]) Answer(reply R) { c.reply, c.answered = reply, true }

type batch[C, R any] struct {
	calls []Call[C, R] // Together has them from launch until done
	timer *time.Timer
	done  chan struct{}
}

// Do returns the batch's reply to request, or what alone returns, or ctx's error.
func (b *Batcher[C, R]) Do(ctx context.Context, request C, alone func() (R, error)) (reply R, err error) {
	if b.personal.Load() {
		return alone()
	}
	together, place := b.join(ctx, request)
	if together == nil {
		defer b.leave()
		return alone()
	}
	select {
	case <-together.done:
	case <-ctx.Done():
		return reply, ctx.Err()
	}
	if call := &together.calls[place]; call.answered && !b.personal.Load() {
		return call.reply, nil
	}
	return alone()
}

// join returns the call's batch and its place there, or else takes a lane for it.
func (b *Batcher[C, R]) join(ctx context.Context, request C) (together *batch[C, R], place int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.busy < b.Lanes {
		b.busy++
		return nil, 0
	}
	if b.next == nil {
		opened := &batch[C, R]{calls: make([]Call[C, R], 0, 16), done: make(chan struct{})}
		opened.timer = time.AfterFunc(b.Patience, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			if b.next == opened {
				b.launch()
			}
		})
		b.next = opened
	}
	together, place = b.next, len(b.next.calls)
	together.calls = append(together.calls, Call[C, R]{Ctx: ctx, Request: request})
	if len(together.calls) == b.Most {
		b.launch()
	}
	return together, place
}

func (b *Batcher[C, R]) leave() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.busy--; b.next != nil && b.busy < b.Lanes {
		b.launch()
	}
}

// launch sends the next batch, in a lane of its own. The caller holds mu.
func (b *Batcher[C, R]) launch() {
	together := b.next
	together.timer.Stop()
	b.next = nil
	b.busy++
	go func() {
		defer b.leave()
		defer close(together.done)
		defer deadline.Recover(new(error)) // the call that caused a panic meets it again when it goes alone
		values := &callersValues[C, R]{Context: context.Background(), calls: together.calls}
		ctx, cancel := context.WithCancel(values)
		defer cancel()
		values.found = func() { b.personal.Store(true); cancel() }
		if last := LastDeadline(together.calls); !last.IsZero() {
			var stop context.CancelFunc
			ctx, stop = context.WithTimeout(ctx, time.Until(last)/2)
			defer stop()
		}
		b.Together(ctx, together.calls)
	}()
}

// LastDeadline is zero if no call has a deadline.
func LastDeadline[C, R any](calls []Call[C, R]) (last time.Time) {
	for _, c := range calls {
		if until, _ := c.Ctx.Deadline(); until.After(last) {
			last = until
		}
	}
	return last
}

// callersValues is a context that reports each use of a caller's value.
type callersValues[C, R any] struct {
	context.Context
	calls []Call[C, R]
	found func()
}

func (c *callersValues[C, R]) Value(key any) any {
	for i := range c.calls {
		if value := c.calls[i].Ctx.Value(key); value != nil {
			c.found()
			return value
		}
	}
	return nil
}
