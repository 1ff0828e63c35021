// Package lease renews the locks that this process holds, and knows which they are.
package lease

import (
	"sync"
	"time"
)

// Renewals overlap, so that one that hangs does not use up the lease.
const maxOverlap = 3

// A Holder is the run behind a lock.
type Holder interface {
	// TookLong is called once, if the run lasts for the time given to Hold.
	TookLong()
	// Renew extends the lease, and reports whether to go on doing so.
	Renew() bool
}

// A Keeper counts the leases on each ID. The zero value is ready.
type Keeper struct {
	mu   sync.Mutex
	held map[string]int
}

// Holds reports whether a run in this process has the lock on id.
func (k *Keeper) Holds(id string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.held[id] > 0
}

func (k *Keeper) add(id string, n int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.held == nil {
		k.held = map[string]int{}
	}
	if k.held[id] += n; k.held[id] == 0 {
		delete(k.held, id)
	}
}

// A Lease is renewed three times in its span, from Hold until Drop.
type Lease struct {
	mu        sync.Mutex // guards all, and is never held while the Holder works
	keeper    *Keeper    // nil unless it is held
	id        string
	holder    Holder
	interval  time.Duration
	timer     *time.Timer
	untilLong time.Duration // 0 once TookLong has been called
	renewing  int
	end       time.Time // on this process's clock, and never later than on the store's
}

// Interval is the time between the renewals of a lease.
func Interval(ttl time.Duration) time.Duration { return max(ttl/3, time.Millisecond) }

// Hold starts the renewals.
func (l *Lease) Hold(k *Keeper, id string, ttl, long time.Duration, holder Holder) {
	k.add(id, 1)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.keeper, l.id, l.holder, l.interval = k, id, holder, Interval(ttl)
	l.untilLong = min(long, l.interval/4)
	l.timer = time.AfterFunc(l.untilLong, l.tick)
}

// Drop stops them. A renewal that is under way may still arrive.
func (l *Lease) Drop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.keeper != nil {
		l.timer.Stop()
		l.keeper.add(l.id, -1)
		l.keeper, l.end = nil, time.Time{}
	}
}

// Confirm notes that the store has granted a lease that lasts at least until end.
func (l *Lease) Confirm(end time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if end.After(l.end) {
		l.end = end
	}
}

// Left is what remains of the last lease that the store has confirmed.
func (l *Lease) Left() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Until(l.end)
}

func (l *Lease) tick() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.keeper == nil {
		return
	}
	l.timer.Reset(l.interval - l.untilLong)
	switch {
	case l.untilLong > 0:
		l.untilLong = 0
		go l.holder.TookLong()
	case l.renewing < maxOverlap:
		l.renewing++
		go l.renew()
	}
}

func (l *Lease) renew() {
	if !l.holder.Renew() {
		l.Drop()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.renewing--
}
