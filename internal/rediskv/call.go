package rediskv

import (
	"context"
	"runtime"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// A call is one run of a script.
type call struct {
	script  *redis.Script
	source  string // in place of script, for a call that must not be sent again after a lost reply
	keys    []string
	args    []any
	durable bool // it waits for replicas
	// bookFollows is for a holder's call that changes only how long the book lasts, and so need not wait for it in a move.
	bookFollows bool
}

// run is Script.Run, which counts the replies to a claim.
func (c call) run(ctx context.Context, on redis.Scripter) (reply *redis.Cmd) {
	for _, eval := range []func(context.Context, redis.Scripter, []string, ...any) *redis.Cmd{c.script.EvalSha, c.script.Eval} {
		reply = eval(ctx, on, c.keys, c.args...)
		err := reply.Err()
		if claim, ok := c.args[0].(*watchedArg); ok && (err == nil || fromRedis(err)) {
			claim.unanswered.Add(-1)
		}
		if !refusedWith(err, "NOSCRIPT") {
			break
		}
	}
	return reply
}

// A watchedArg is the first argument of a claim. go-redis encodes it each time that it sends the claim,
// which is the only sign of its retries. A copy that arrives late locks the key for nobody.
type watchedArg struct {
	value []byte
	// ctx keeps the claim from being sent once it has ended. go-redis itself does not look between a slow handshake and the command.
	ctx        context.Context
	unanswered atomic.Int32
}

func (a *watchedArg) MarshalBinary() ([]byte, error) {
	// An AutoPipeliner also encodes it to learn its size, once or more, and only the caller's name tells which is which.
	// If that name ever changes, too many copies are counted, which is the safe mistake.
	var caller [1]uintptr
	if runtime.Callers(2, caller[:]); !strings.HasSuffix(runtime.FuncForPC(caller[0]).Name(), ".cmdApproxBytes") {
		a.unanswered.Add(1)
	}
	return a.value, a.ctx.Err()
}

func (a *watchedArg) String() string { return string(a.value) }

func failed(err error) *redis.Cmd { return redis.NewCmdResult(nil, err) }

// sentOnce is a command that go-redis must not send again after a lost reply.
type sentOnce struct{ *redis.Cmd }

func (sentOnce) NoRetry() bool { return true }
