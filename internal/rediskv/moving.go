package rediskv

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idempotency/idempotency/internal/backoff"
)

// While a Cluster moves a slot, it runs a script with several keys only if all exist, and on one node.

// isMoving reports whether Redis refused a script for that reason. go-redis can give up at any turn of the redirects.
func isMoving(err error) bool {
	if err == nil {
		return false
	}
	_, asked := redis.IsAskError(err)
	_, moved := redis.IsMovedError(err)
	return asked || moved || redis.IsTryAgainError(err)
}

var movePauses = backoff.Policy{First: 2 * time.Millisecond, Longest: 200 * time.Millisecond}

const moveAttempts = 20

// insist sends a call, and again with fewer keys if a move refuses it. It then leaves a hint in the index instead.
// One goes before the call, in case of a crash, and one after, in case a reader has used up the first.
func (c *client) insist(ctx context.Context, refused call) *redis.Cmd {
	reply, keys := c.send(ctx, refused), refused.keys
	if !isMoving(reply.Err()) || len(keys) == 1 {
		return reply
	}
	if len(keys) == 3 {
		hint := call{script: aloneScript, keys: keys[2:], args: []any{"hint", keys[0]}}
		if hinted := c.send(ctx, hint); hinted.Err() != nil {
			return hinted
		}
		defer c.send(ctx, hint)
	}
	if refused.keys = keys[:2]; refused.bookFollows {
		return c.followWithBook(ctx, refused)
	}
	return c.awaitBook(ctx, refused)
}

// awaitBook makes sure that the book's key exists, and waits for the two keys to meet.
func (c *client) awaitBook(ctx context.Context, refused call) *redis.Cmd {
	reserve := call{script: aloneScript, keys: refused.keys[1:], args: []any{"reserve"}}
	for attempt := 0; ; attempt++ {
		if reply := c.send(ctx, reserve); reply.Err() != nil && !isMoving(reply.Err()) {
			return reply
		}
		reply := c.send(ctx, refused)
		if !isMoving(reply.Err()) {
			return reply
		}
		if attempt == moveAttempts || !backoff.Sleep(ctx, movePauses.Pause(attempt)) {
			return failed(fmt.Errorf("the operation's slot is being moved: %w", reply.Err()))
		}
	}
}

// followWithBook changes the main key, and then has the book last as long.
func (c *client) followWithBook(ctx context.Context, refused call) *redis.Cmd {
	bookKey := refused.keys[1:]
	refused.keys = refused.keys[:1]
	reply := c.send(ctx, refused)
	if ttl, err := reply.Int64(); err == nil && ttl >= 0 {
		// If this fails, the book is ignored until it expires, or it expires early and its steps are refused.
		c.send(ctx, call{script: aloneScript, keys: bookKey, args: []any{"follow", refused.args[0], ttl}})
	}
	return reply
}
