// Package waiting lets all the waiters on one key share one poll.
package waiting

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idempotency/idempotency/internal/backoff"
)

var pauses = backoff.Policy{First: 5 * time.Millisecond, Longest: 100 * time.Millisecond}

// News says whom the result of a poll concerns.
type News int

// The kinds of news.
const (
	None   News = iota // nothing has changed
	ForMe              // only the waiter that polled; the others wait on
	ForAll             // every waiter
)

// Rooms has a room for each key that is being waited on. The waiters take turns
// to poll, so there is no goroutine but theirs. The zero value is ready.
type Rooms[K comparable, V any] struct {
	open  atomic.Int32 // len(rooms), so that Wake is nearly free when nobody waits
	mu    sync.Mutex
	rooms map[K]*room[V]
}

type room[V any] struct {
	waiters int           // guarded by Rooms.mu
	turn    chan schedule // holds the schedule while nobody polls
	wake    chan struct{}
	done    chan struct{} // closed once result is set
	result  V
}

type schedule struct {
	next  time.Time
	polls int
}

// Wait returns the first news for this waiter, or false when ctx ends first.
func (rs *Rooms[K, V]) Wait(ctx context.Context, key K, poll func() (V, News)) (result V, ok bool) {
	r := rs.enter(key)
	defer rs.leave(key, r)

	var s schedule
	select {
	case <-r.done:
		return r.result, true
	case <-ctx.Done():
		return result, false
	case s = <-r.turn:
	}
	shared := false
	defer func() {
		if !shared {
			r.turn <- s
		}
	}()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
			return result, false
		case <-r.wake:
		case <-time.After(time.Until(s.next)):
		}
		v, news := poll()
		s.polls++
		s.next = time.Now().Add(pauses.Limit(s.polls))
		if shared = news == ForAll; shared {
			rs.mu.Lock()
			rs.remove(key, r)
			rs.mu.Unlock()
			r.result = v
			close(r.done)
		}
		if news != None {
			return v, true
		}
	}
	return result, false
}

// Wake has the waiters on key poll now.
func (rs *Rooms[K, V]) Wake(key K) {
	if rs.open.Load() == 0 {
		return
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if r := rs.rooms[key]; r != nil {
		select {
		case r.wake <- struct{}{}:
		default:
		}
	}
}

func (rs *Rooms[K, V]) enter(key K) *room[V] {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r := rs.rooms[key]
	if r == nil {
		r = &room[V]{turn: make(chan schedule, 1), wake: make(chan struct{}, 1), done: make(chan struct{})}
		r.turn <- schedule{next: time.Now().Add(pauses.First)}
		if rs.rooms == nil {
			rs.rooms = map[K]*room[V]{}
		}
		rs.rooms[key] = r
		rs.open.Add(1)
	}
	r.waiters++
	return r
}

func (rs *Rooms[K, V]) leave(key K, r *room[V]) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if r.waiters--; r.waiters == 0 {
		rs.remove(key, r)
	}
}

func (rs *Rooms[K, V]) remove(key K, r *room[V]) {
	if rs.rooms[key] == r {
		delete(rs.rooms, key)
		rs.open.Add(-1)
	}
}
