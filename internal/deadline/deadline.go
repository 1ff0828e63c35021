// Package deadline holds a call to its context when the code behind it does not.
package deadline

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
)

// Call returns what f returns, or ctx's error if that comes first. f then goes on by itself.
// A panic in f is an error, since on f's goroutine it would end the process.
func Call[T any](ctx context.Context, f func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	var zero T
	if err := ctx.Err(); err != nil {
		return zero, err
	}
	done := make(chan result, 1)
	go func() {
		r := result{err: errGoexit}
		defer func() { done <- r }()
		defer Recover(&r.err)
		r.value, r.err = f()
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		return zero, ctx.Err()
	}
}

var errGoexit = errors.New("the call ended its goroutine")

// Recover turns a panic into *err when it is deferred. It is for goroutines that have no caller to pass one to.
func Recover(err *error) {
	if value := recover(); value != nil {
		*err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
	}
}
