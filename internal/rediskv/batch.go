package rediskv

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idempotency/idempotency/internal/batch"
	"github.com/idempotency/idempotency/internal/deadline"
)

// A batcher sends calls to one server. Those that arrive together share a pipeline.
type batcher struct {
	lanes    batch.Batcher[addressed, *redis.Cmd]
	replicas int         // that each call waits for
	failing  atomic.Bool // the last call that went alone failed
}

const (
	mostCalls     = 128      // in a batch
	mostCallBytes = 32 << 10 // of a call in a batch
)

type addressed struct {
	server *redis.Client
	call
}

type queued = batch.Call[addressed, *redis.Cmd]

func newBatcher(lanes int, patience time.Duration, replicas int) *batcher {
	b := &batcher{replicas: replicas}
	b.lanes = batch.Batcher[addressed, *redis.Cmd]{Lanes: lanes, Most: mostCalls, Patience: patience, Together: b.sendTogether}
	return b
}

func (b *batcher) send(ctx context.Context, server *redis.Client, c call) *redis.Cmd {
	if _, timed := ctx.Deadline(); !timed || !fitsBatch(c) {
		return b.sendAlone(ctx, server, c)
	}
	reply, err := b.lanes.Do(ctx, addressed{server, c}, func() (*redis.Cmd, error) { return b.sendAlone(ctx, server, c), nil })
	if err != nil {
		return failed(err)
	}
	return reply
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

// sendTogether can outlast a call, since expireWith keeps back one whose deadline has passed.
func (b *batcher) sendTogether(ctx context.Context, calls []queued) {
	if b.replicas > 0 { // WAIT needs all the time, and must be shared under a tracer too, or a replica that lags would use up the pool
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(context.WithoutCancel(calls[0].Ctx), batch.LastDeadline(calls))
		defer cancel()
	}
	for i, reply := range pipeline(ctx, punctual(calls[0].Request.server), calls, (*redis.Script).EvalSha, b.replicas) {
		if answered(reply) || errors.Is(reply.Err(), errUnreplicated) {
			calls[i].Answer(reply)
		}
	}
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
		return c.run(ctx, server)
	}
	alone := []queued{{Ctx: ctx, Request: addressed{server, c}}}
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
