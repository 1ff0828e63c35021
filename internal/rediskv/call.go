package rediskv

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// A call is one run of a script. It is safe to send again.
type call struct {
	script  *redis.Script
	keys    []string
	args    []any // at least one
	durable bool  // with replicas, it waits for them
	bulky   bool  // its reply can be large
	asking  bool  // a Cluster has redirected it with ASK
}

// run is Script.Run, with each reply noted.
func (c call) run(ctx context.Context, on redis.Scripter) *redis.Cmd {
	reply := c.script.EvalSha(ctx, on, c.keys, c.args...)
	if c.note(reply); redis.HasErrorPrefix(reply.Err(), "NOSCRIPT") {
		reply = c.script.Eval(ctx, on, c.keys, c.args...)
		c.note(reply)
	}
	return reply
}

// note counts a reply, if it came from Redis.
func (c call) note(reply *redis.Cmd) {
	_, refused := errors.AsType[redis.Error](reply.Err())
	if p, ok := c.args[0].(*perishable); ok && (refused || answered(reply)) {
		p.unanswered.Add(-1)
	}
}

// unanswered is the number of times that the call was sent, by us or by go-redis, and had no reply.
func (c call) unanswered() int32 {
	if p, ok := c.args[0].(*perishable); ok {
		return p.unanswered.Load()
	}
	return 0
}

// expireWith changes args so that they cannot be sent once ctx has ended. go-redis does not look at the
// context between a slow handshake and the command, and a claim that arrives late locks its key for nobody.
func expireWith(ctx context.Context, args []any) {
	switch first := args[0].(type) {
	case string:
		args[0] = &perishable{ctx: ctx, value: []byte(first)}
	case []byte:
		args[0] = &perishable{ctx: ctx, value: first}
	}
}

type perishable struct {
	ctx        context.Context
	value      []byte
	unanswered atomic.Int32
}

func (p *perishable) MarshalBinary() ([]byte, error) {
	p.unanswered.Add(1)
	return p.value, p.ctx.Err()
}

func (p *perishable) String() string { return string(p.value) }

func failed(err error) *redis.Cmd { return redis.NewCmdResult(nil, err) }
