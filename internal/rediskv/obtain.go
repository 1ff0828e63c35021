package rediskv

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/bsm/redislock"
	"github.com/redis/go-redis/v9"

	"github.com/idempotency/idempotency/store"
)

// An obtainer has redislock take a free key. redislock can tell that a key is taken, but not what it holds.
// So the obtainer poses as its client, and runs its script inside obtain.lua.
type obtainer struct {
	redis.Scripter // nil: redislock calls only the two methods below
	via            *client
	refusal        error // why a free key must stay free, or nil

	keys  []string
	lock  []byte
	book  []byte
	reply *redis.Cmd
	// unanswered counts the copies of the claim that were sent, by us or by go-redis, and are not known to have arrived.
	unanswered int32
}

// obtain returns the entry that is there afterwards. With all three keys, it also stores the claim's book and its hint.
func (o *obtainer) obtain(ctx context.Context, c store.Claim, keys []string) (entry, error) {
	l := lockOf(c, false)
	o.keys, o.lock, o.book = keys, l.value(locked), bookOf(c).encodeIfAny()
	value := string(o.lock)
	_, err := redislock.Obtain(ctx, o, keys[0], c.LockTTL+c.CacheDuration, &redislock.Options{Token: value[:tokenSize], Metadata: value[tokenSize:]})
	if err != nil {
		return entry{}, explain(err)
	}
	switch reply := o.reply.Val().(type) {
	case int64:
		if reply == replyRefused {
			return entry{}, fmt.Errorf("redis: new keys are refused: %w", o.refusal)
		}
		return entry{kind: locked, lock: l, live: true}, nil
	case string:
		return decode(reply, 0)
	}
	f := fieldsOf(o.reply)
	found, err := decode(f.text(0), f.millis(1))
	if found.owner == c.Owner {
		o.unanswered-- // that copy has arrived
	}
	return found, err
}

// obtainScript is made the first time that redislock shows its source.
var obtainScript atomic.Pointer[redis.Script]

func (o *obtainer) EvalSha(ctx context.Context, _ string, _ []string, args ...any) *redis.Cmd {
	script := obtainScript.Load()
	if script == nil {
		return failed(redis.ErrNoScript) // go-redis calls Eval next
	}
	lock := &watchedArg{value: o.lock, ctx: ctx}
	if _, shared := o.via.rdb.(*redis.AutoPipeliner); shared {
		lock.ctx = context.Background() // an argument's error would fail the whole pipeline
	}
	claim := call{script: script, keys: o.keys, args: []any{lock, o.book, args[2]}}
	if o.refusal != nil {
		claim.args = claim.args[:2]
	}
	o.reply = o.via.send(ctx, claim)
	o.unanswered += lock.unanswered.Load()
	return o.reply
}

func (o *obtainer) Eval(ctx context.Context, source string, keys []string, args ...any) *redis.Cmd {
	const place = "-- REDISLOCK: its own script takes the place of this line."
	obtainScript.Store(redis.NewScript(strings.Replace(obtainSource, place, source, 1)))
	return o.EvalSha(ctx, "", keys, args...)
}
