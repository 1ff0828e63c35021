package rediskv

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/bsm/redislock"
	"github.com/redis/go-redis/v9"

	"github.com/idempotency/idempotency/internal/stray"
	"github.com/idempotency/idempotency/store"
)

// obtain has redislock take the lock if there is no entry, and returns the entry that is there afterwards.
// With a second key, it stores the claim's book too.
func obtain(ctx context.Context, via *sender, c store.Claim, keys []string) (found entry, err error) {
	l, s := lockOf(c, false), &scripter{via: via, keys: keys}
	if len(keys) > 1 {
		b := bookOf(c)
		s.book = b.encode()
	}
	value := l.value(locked)
	_, err = redislock.Obtain(ctx, s, keys[0], c.LockTTL+c.CacheDuration, &redislock.Options{Token: value[:tokenSize], Metadata: value[tokenSize:]})
	if err != nil {
		return entry{}, err
	}
	switch reply := s.reply.Val().(type) {
	case int64:
		found = entry{kind: locked, lock: l, live: true}
	case string:
		found, err = decode(reply, 0)
	default:
		fields := fieldsOf(s.reply)
		if found, err = decode(fields.text(0), fields.duration(1)); found.owner == c.Owner {
			s.unanswered-- // that copy has arrived
		}
	}
	if s.unanswered > 0 {
		stray.Report(ctx)
	}
	return found, err
}

// redislock can tell that a key is taken, but not what it holds. A scripter runs redislock's script
// inside one of ours, which reports the entry instead if there is one. So a replay is one atomic
// command that writes nothing, and works when Redis is out of memory.
type scripter struct {
	redis.Scripter // nil: redislock calls only the two methods below
	via            *sender
	keys           []string
	book           []byte
	reply          *redis.Cmd
	unanswered     int32
}

// obtainScript is made the first time that redislock shows its source.
var obtainScript atomic.Pointer[redis.Script]

func (s *scripter) EvalSha(ctx context.Context, _ string, _ []string, args ...any) *redis.Cmd {
	script := obtainScript.Load()
	if script == nil {
		return redis.NewCmdResult(nil, noScript{}) // go-redis calls Eval next
	}
	claim := call{script: script, keys: s.keys, args: append(args, s.book)}
	s.reply = s.via.send(ctx, claim)
	s.unanswered += claim.unanswered()
	return s.reply
}

func (s *scripter) Eval(ctx context.Context, source string, keys []string, args ...any) *redis.Cmd {
	obtainScript.Store(redis.NewScript(fmt.Sprintf(obtainSource, source)))
	return s.EvalSha(ctx, "", keys, args...)
}

// noScript is a redis.Error.
type noScript struct{}

func (noScript) Error() string { return "NOSCRIPT No matching script" }
func (noScript) RedisError()   {}
