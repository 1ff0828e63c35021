package rediskv

import (
	_ "embed" // for the scripts
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/idempotency/idempotency/store"
)

var (
	//go:embed scripts/obtain.lua
	obtainSource string
	//go:embed scripts/finish.lua
	finishSource string
	//go:embed scripts/holder.lua
	holderSource string
	//go:embed scripts/snapshot.lua
	snapshotSource string
	//go:embed scripts/replace.lua
	replaceSource string
	//go:embed scripts/alone.lua
	aloneSource string
	//go:embed scripts/index.lua
	indexSource string

	holderScript   = redis.NewScript(finishSource + indexSource + holderSource)
	snapshotScript = redis.NewScript(indexSource + snapshotSource)
	replaceScript  = redis.NewScript(indexSource + replaceSource)
	aloneScript    = redis.NewScript(aloneSource)
)

const (
	replyRefused   = -1
	replyNotesLost = -2
)

// outcome decodes the reply of a script that changes an entry. Any refusal is ErrLockLost.
func outcome(cmd *redis.Cmd) error {
	switch reply, err := cmd.Int64(); {
	case err != nil:
		return explain(err)
	case reply == replyRefused:
		return store.ErrLockLost
	case reply == replyNotesLost:
		return errNotesLost
	}
	return nil
}

const permissions = "+eval +evalsha +get +set +msetnx +pexpire +pttl +del +getbit +info +wait " +
	"+time +append +getrange +strlen +scan +srem +sscan +zadd +zrem +zscore +zrangebyscore"

// explain puts an error of go-redis into the words of the contract, or adds what to do about it.
func explain(err error) error {
	if err == nil {
		return nil
	}
	switch text := err.Error(); {
	case strings.Contains(text, "OOM command not allowed"):
		return fmt.Errorf("%w (redis: %w)", store.ErrStoreFull, err)
	case isForbidden(err):
		return fmt.Errorf("redis: the user's ACL must allow the store's keys and %s: %w", permissions, err)
	}
	return fmt.Errorf("redis: %w", err)
}

// isForbidden reports whether Redis refused a command because of an ACL, or lacks it. The words differ between its versions.
func isForbidden(err error) bool {
	text := strings.ToLower(err.Error())
	return fromRedis(err) && slices.ContainsFunc([]string{"no permissions", "can't run this command", "unknown command", "unknown redis command"},
		func(words string) bool { return strings.Contains(text, words) })
}

// refusedWith is HasErrorPrefix, which allocates even if there is no error.
func refusedWith(err error, prefix string) bool {
	return err != nil && redis.HasErrorPrefix(err, prefix)
}

// fromRedis tells a server's refusal from a failure to reach it.
func fromRedis(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}
