package storetest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/idempotency/idempotency/store"
)

var deadlines = promise{"Deadlines", "each method returns by its context's deadline, with an error that claims nothing about the entry", func(x *trial) {
	o, calls := x.begin(), []call{acquire, renew, complete, release, abandon, forget}
	if x.as != asStore {
		calls = []call{acquire, annotate(step), inspect, amend.with(ofVersion("1")), unfinished}
	}
	for _, c := range calls {
		r := o.stall(c)
		for _, wrong := range []error{
			nil, store.ErrLockLost, store.ErrNotFound, store.ErrInProgress, store.ErrStoreFull, store.ErrResponseTooLarge,
			store.ErrCorruptRecord, store.ErrInvalidRecord, store.ErrChanged, store.ErrHasSteps, errors.ErrUnsupported,
		} {
			if errors.Is(r.err, wrong) {
				x.broken("%s, although the store is stalled", r.outcome())
			}
		}
	}
}}

// stall makes a call that must give up. It has three tries, in case the machine is what stalls.
func (o *operation) stall(c call) *request {
	const deadline = 30 * time.Millisecond
	for range 3 {
		r, done := o.request(c), make(chan struct{})
		go func() {
			ctx, cancel := context.WithTimeout(o.t.Context(), deadline)
			defer cancel()
			o.send(ctx, r)
			close(done)
		}()
		select {
		case <-done:
			return r
		case <-time.After(time.Second):
		}
	}
	o.broken("with a deadline of %v, %s had not returned after a second", deadline, c.method)
	return nil
}

var fullness = promise{"Full", "a full store refuses new operations with ErrStoreFull, and keeps every entry that it has", func(x *trial) {
	all, fill := []*operation{x.begin(acquire), x.begin(crash)}, complete.with(responding(random(4<<10)))
	fits := func(o *operation, c call) bool {
		r := o.ask(c)
		if errors.Is(r.err, store.ErrStoreFull) {
			return false
		}
		x.must(o.judge(r))
		return true
	}
	for full := false; !full; {
		if len(all) > 10_000 {
			x.broken("Acquire had not returned ErrStoreFull after 10,000 operations of 4 KiB")
		}
		o := x.begin()
		if all, full = append(all, o), !fits(o, acquire); !full {
			fits(o, fill)
		}
	}
	all[0].do(renew)
	for _, o := range all {
		o.check()
	}
}}

func damaged(damage func(*testing.T, store.Store, string)) promise {
	const text = "an entry that makes no sense gives ErrCorruptRecord or ErrInvalidRecord, hides no other, and stays until Forget"
	return promise{"Damaged", text, func(x *trial) {
		all := []*operation{x.begin(acquire, complete), x.begin(acquire, abandon), x.begin(crash)}
		reads, writes := []call{duplicate, takeOver}, []call{renew.with(byFormer), complete.with(byFormer, responding(otherResponse))}
		if x.as != asStore {
			all = append(all, x.begin(acquire, annotate(memo), abandon).check())
			reads, writes = append(reads, inspect), append(writes, annotate(step).with(byFormer), amend.with(responding(response)))
		}
		for _, o := range all {
			damage(x.t, x.store, o.model().holder.ID)
			for _, c := range writes {
				if o.ask(c).err == nil {
					x.broken("%v succeeded on a damaged entry", c)
				}
			}
			o.ask(release.with(byFormer)) // these two may report the damage
			o.ask(abandon.with(byFormer))
			for _, c := range reads {
				if r := o.ask(c); !errors.Is(r.err, store.ErrCorruptRecord) && !errors.Is(r.err, store.ErrInvalidRecord) {
					x.broken("of a damaged entry, %s", r.outcome())
				}
			}
		}
		x.lists(x.begin(crash).check())
		for _, o := range all {
			x.returns("Forget of a damaged entry", o.ask(forget).err, nil)
			o.model().state = gone
			o.do(duplicate).check()
		}
	}}
}
