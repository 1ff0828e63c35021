// Package stray lets a store tell the engine that it has sent a claim again, while an earlier copy may still arrive.
// If the run frees its key before then, that copy locks the key for nobody, and Guard.Run takes it for a crash.
package stray

import (
	"context"
	"sync/atomic"
)

type key struct{}

// Watch returns the context for a call to Acquire, in which Report sets flag.
func Watch(ctx context.Context, flag *atomic.Bool) context.Context {
	return context.WithValue(ctx, key{}, flag)
}

// Report says that a copy of the call's claim has had no answer.
func Report(ctx context.Context) {
	if flag, ok := ctx.Value(key{}).(*atomic.Bool); ok {
		flag.Store(true)
	}
}
