package rediskv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// errUnreplicated means that the master has made a change, and too few replicas have confirmed it.
var errUnreplicated = errors.New("the write has not reached the replicas")

// An evaluator is the method Eval or EvalSha of a script.
type evaluator func(*redis.Script, context.Context, redis.Scripter, []string, ...any) *redis.Cmd

// pipeline sends calls on one connection, and waits there for replicas. It returns a reply for each call.
func pipeline(ctx context.Context, server *redis.Client, calls []queued, eval evaluator, replicas int) []*redis.Cmd {
	pipe, replies := server.Pipeline(), make([]*redis.Cmd, len(calls))
	for i, q := range calls {
		if err := q.Ctx.Err(); err != nil {
			replies[i] = failed(err)
			continue
		}
		if q.Request.asking {
			pipe.Do(ctx, "asking")
		}
		replies[i] = eval(q.Request.script, q.Ctx, pipe, q.Request.keys, q.Request.args...)
	}
	var wait *redis.Cmd
	if replicas > 0 {
		wait = pipe.Do(ctx, "wait", replicas, waitMillis(ctx, server))
	}
	_, err := pipe.Exec(ctx)
	var shortfall error
	if wait != nil {
		if have, err := wait.Int(); err != nil {
			shortfall = fmt.Errorf("%w: WAIT: %v", errUnreplicated, err) //nolint:errorlint // it says nothing of the script
		} else if have < replicas {
			shortfall = fmt.Errorf("%w: %d of %d confirmed it in time", errUnreplicated, have, replicas)
		}
	}
	for i, reply := range replies {
		calls[i].Request.note(reply)
		code, _ := reply.Val().(int64)
		switch {
		case reply.Err() != nil:
		case !answered(reply): // a hook has kept the pipeline from running
			replies[i] = failed(cmp.Or(err, errors.New("no reply")))
		case shortfall != nil && code >= 0: // a refusal wrote nothing
			replies[i] = failed(shortfall)
		}
	}
	return replies
}

// answered reports whether a script has run. None replies with nil.
func answered(reply *redis.Cmd) bool { return reply.Err() == nil && reply.Val() != nil }

// waitMillis ends a WAIT before the client gives up on it, which keeps the connection and leaves time to take a claim back.
func waitMillis(ctx context.Context, server *redis.Client) int64 {
	limit := 5 * time.Second
	if until, ok := ctx.Deadline(); ok {
		limit = time.Until(until)
	}
	if timeout := server.Options().ReadTimeout; timeout > 0 {
		limit = min(limit, timeout)
	}
	return max(limit.Milliseconds()*3/4, 1) // 0 would be for ever
}
