package rediskv

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idempotency/idempotency/internal/deadline"
)

// A batcher sends calls to one server. While a lane is free, a call goes at once, on its caller's goroutine.
// The calls that find none go together, in one pipeline, when a lane comes free or their patience ends.
// A call that fails in a pipeline is sent again alone, so that no call fails for another's sake.
type batcher struct {
	lanes    int
	patience time.Duration // how long a stalled lane can hold the others up
	replicas int           // that each call waits for

	failing atomic.Bool // the last call that went alone failed

	mu   sync.Mutex
	busy int    // lanes in use
	next *batch // nil if no call is waiting
}

const (
	mostCalls     = 128      // in a batch
	mostCallBytes = 32 << 10 // of a call in a batch
)

type batch struct {
	server   *redis.Client
	calls    []queued
	deadline time.Time // the latest among the calls
	timer    *time.Timer
	done     chan struct{}
	replies  []*redis.Cmd // may be read after done; nil if the batch failed as a whole
}

type queued struct {
	ctx context.Context
	call
}

func (b *batcher) send(ctx context.Context, server *redis.Client, c call) *redis.Cmd {
	until, timed := ctx.Deadline()
	if !timed || !fitsBatch(c) {
		return b.sendAlone(ctx, server, c)
	}
	together, place := b.join(server, queued{ctx, c}, until)
	if together == nil {
		defer b.leave()
		return b.sendAlone(ctx, server, c)
	}
	select {
	case <-together.done:
	case <-ctx.Done():
		return failed(ctx.Err())
	}
	if together.replies != nil {
		if reply := together.replies[place]; answered(reply) || errors.Is(reply.Err(), errUnreplicated) {
			return reply
		}
	}
	return b.sendAlone(ctx, server, c)
}

func fitsBatch(c call) bool {
	size := 0
	for _, arg := range c.args {
		if bytes, ok := arg.([]byte); ok {
			size += len(bytes)
		}
	}
	return size <= mostCallBytes && !c.bulky
}

// join returns the call's batch and its place there, or else takes a lane for it.
func (b *batcher) join(server *redis.Client, q queued, until time.Time) (together *batch, place int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.busy < b.lanes {
		b.busy++
		return nil, 0
	}
	if b.next == nil {
		opened := &batch{server: server, calls: make([]queued, 0, 16), done: make(chan struct{})}
		opened.timer = time.AfterFunc(b.patience, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			if b.next == opened {
				b.launch()
			}
		})
		b.next = opened
	}
	together = b.next
	together.calls = append(together.calls, q)
	if until.After(together.deadline) {
		together.deadline = until
	}
	if len(together.calls) == mostCalls {
		b.launch()
	}
	return together, len(together.calls) - 1
}

func (b *batcher) leave() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.busy--; b.next != nil && b.busy < b.lanes {
		b.launch()
	}
}

// launch sends the next batch, in a lane of its own. The caller holds mu.
func (b *batcher) launch() {
	together := b.next
	together.timer.Stop()
	b.next = nil
	b.busy++
	go func() {
		defer b.leave()
		defer close(together.done)
		var panicked error // the call that caused it meets it again when it goes alone
		defer deadline.Recover(&panicked)
		ctx, cancel := context.WithDeadline(context.WithoutCancel(together.calls[0].ctx), together.deadline)
		defer cancel()
		together.replies = pipeline(ctx, punctual(together.server), together.calls, (*redis.Script).EvalSha, b.replicas)
	}()
}

// sendAlone saves a goroutine where it can: go-redis then keeps the deadline, but does not notice a cancellation.
// So it takes one while the server is failing, when a call may be stuck until Shutdown cancels it.
func (b *batcher) sendAlone(ctx context.Context, server *redis.Client, c call) (reply *redis.Cmd) {
	until, timed := ctx.Deadline()
	wasFailing := b.failing.Load()
	if timed && !wasFailing {
		reply = b.run(ctx, server, c)
	} else {
		reply = aside(ctx, func() *redis.Cmd { return b.run(ctx, server, c) })
	}
	err := reply.Err()
	if failing := err != nil; failing != wasFailing {
		b.failing.Store(failing)
	}
	if err != nil && timed && !time.Now().Before(until) && !errors.Is(err, context.DeadlineExceeded) {
		return failed(fmt.Errorf("%w: %w", context.DeadlineExceeded, err))
	}
	return reply
}

func (b *batcher) run(ctx context.Context, server *redis.Client, c call) (reply *redis.Cmd) {
	var panicked error
	defer func() {
		if panicked != nil {
			reply = failed(panicked)
		}
	}()
	defer deadline.Recover(&panicked)
	if server = punctual(server); b.replicas == 0 {
		return c.script.Run(ctx, server, c.keys, c.args...)
	}
	alone := []queued{{ctx, c}}
	if reply = pipeline(ctx, server, alone, (*redis.Script).EvalSha, b.replicas)[0]; redis.HasErrorPrefix(reply.Err(), "NOSCRIPT") {
		return pipeline(ctx, server, alone, (*redis.Script).Eval, b.replicas)[0]
	}
	return reply
}

// punctual returns a client with the same connections and hooks that keeps to a context's deadline.
// It is made for each call, since it would miss a hook that is added later.
func punctual(server *redis.Client) *redis.Client {
	was := server.Options()
	if was.ContextTimeoutEnabled && was.ReadTimeout >= 0 && was.WriteTimeout >= 0 { // negative sets no deadline at all
		return server
	}
	server = server.WithTimeout(max(was.ReadTimeout, 0))
	own := server.Options() // a copy, which nobody else has
	own.ContextTimeoutEnabled, own.WriteTimeout = true, max(was.WriteTimeout, 0)
	return server
}
