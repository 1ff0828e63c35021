// Package grace is a run's context: its caller's, except that it outlives a client that hangs up.
package grace

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// A Context has its parent's values and deadline, and is cancelled a grace period after it.
// It is made of package context's own parts, on first use: they cost eight allocations or more,
// which would put a first request above Fiber's count.
type Context struct {
	parent  context.Context
	watched atomic.Pointer[watch] // written under mu

	mu     sync.Mutex
	period time.Duration // negative: none
	cause  error         // of the first Cancel
}

type watch struct {
	context.Context
	cancel       context.CancelCauseFunc
	stopDeadline context.CancelFunc
	stopParent   func() bool
	countdown    *time.Timer
}

// Init readies a zero Context.
func (c *Context) Init(parent context.Context, period time.Duration) {
	c.parent, c.period = parent, period
}

// Deadline implements context.Context.
func (c *Context) Deadline() (time.Time, bool) { return c.parent.Deadline() }

// Done implements context.Context.
func (c *Context) Done() <-chan struct{} { return c.watch().Done() }

// Err implements context.Context.
func (c *Context) Err() error {
	w := c.watch()
	if c.ParentEnded() { // AfterFunc may not have run yet
		c.mu.Lock()
		defer c.mu.Unlock()
		c.follow(w)
	}
	return w.Err()
}

// Value implements context.Context.
func (c *Context) Value(key any) any { return c.watch().Value(key) }

// ParentEnded reports whether the request's own context has ended.
func (c *Context) ParentEnded() bool { return c.parent.Err() != nil }

// Watch starts following the parent, so that the grace period counts from when it ends.
func (c *Context) Watch() { c.watch() }

func (c *Context) watch() *watch {
	if w := c.watched.Load(); w != nil {
		return w
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if w := c.watched.Load(); w != nil {
		return w
	}
	w := &watch{stopDeadline: func() {}, stopParent: func() bool { return false }}
	w.Context, w.cancel = context.WithCancelCause(context.WithoutCancel(c.parent))
	if c.cause != nil {
		w.cancel(c.cause)
	} else {
		if deadline, ok := c.parent.Deadline(); ok {
			w.Context, w.stopDeadline = context.WithDeadline(w.Context, deadline)
		}
		w.stopParent = context.AfterFunc(c.parent, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.follow(w)
		})
		c.follow(w)
	}
	c.watched.Store(w)
	return w
}

// follow acts on the parent's end, if it has come. A deadline is left to the watch's own.
func (c *Context) follow(w *watch) {
	switch {
	case c.cause != nil || !errors.Is(c.parent.Err(), context.Canceled):
	case c.period < 0:
		w.cancel(context.Cause(c.parent))
	case w.countdown == nil:
		w.countdown = time.AfterFunc(c.period, func() { w.cancel(context.Cause(c.parent)) })
	}
}

// EndGrace has the Context end with its parent from now on.
func (c *Context) EndGrace() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.period = -1
	if w := c.watched.Load(); w != nil {
		c.follow(w)
	}
}

// Cancel cancels the Context and frees its timers.
func (c *Context) Cancel(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cause != nil {
		return
	}
	c.cause = cause
	if w := c.watched.Load(); w != nil {
		w.cancel(cause)
		w.stopDeadline()
		w.stopParent()
		if w.countdown != nil {
			w.countdown.Stop()
		}
	}
}
