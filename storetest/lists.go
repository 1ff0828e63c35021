package storetest

import (
	"context"
	"fmt"
	"time"

	"github.com/idempotency/idempotency/store"
)

// patience is the context of a call that should succeed.
func (x *trial) patience() context.Context {
	ctx, cancel := context.WithTimeout(x.t.Context(), patient)
	x.t.Cleanup(cancel)
	return ctx
}

// lists compares each list that the store has with the models, which must have been inspected since their last change.
func (x *trial) lists(all ...*operation) {
	if x.as == asStore {
		return
	}
	for _, resumable := range []bool{false, true} {
		name, versions := fmt.Sprint("Unfinished with resumable ", resumable), map[string]string{}
		for e, err := range x.book.Unfinished(x.patience(), resumable) {
			x.returns(name, err, nil)
			versions[e.ID] = e.Version
		}
		for _, o := range all {
			e := o.model()
			version, found := versions[e.holder.ID]
			if resumable {
				o.isListed(name, found, e.shown() == abandoned && e.resumable && !e.sleeps())
			} else {
				o.isListed(name, found, e.shown() == abandoned || e.state == completed && e.listed)
			}
			if found && version != e.version {
				x.must(o.failure("%s reported the Version %q, and Inspect %q", name, version, e.version))
			}
		}
	}
	x.shelves(x.tags, all)
}

// shelves is the part of lists that is for an Index.
func (x *trial) shelves(want store.Tags, all []*operation) {
	if x.as != asIndex {
		return
	}
	for shelf, name := range map[store.Shelf]string{store.ShelfOpen: "ShelfOpen", store.ShelfAsleep: "ShelfAsleep", store.ShelfAll: "ShelfAll"} {
		name, starts := fmt.Sprintf("List of %s with the tags %v", name, want), map[string]time.Time{}
		for p, err := range x.index.List(x.patience(), shelf, want) {
			x.returns(name, err, nil)
			starts[p.ID] = p.Started
		}
		for _, o := range all {
			e := o.model()
			at, found := starts[e.holder.ID]
			o.isListed(name, found, want.Match(e.tags) && e.mayBeOn(shelf, found))
			if found && !e.started.IsZero() && !at.Equal(e.started) {
				x.must(o.failure("%s reported that it started at %v; want %v", name, at.UTC(), e.started))
			}
		}
	}
}

// mayBeOn returns found where the contract leaves it to the store.
func (e *entry) mayBeOn(shelf store.Shelf, found bool) bool {
	switch {
	case e.state == gone:
		return false
	case shelf == store.ShelfOpen:
		return e.listed || e.shown() == abandoned && !e.sleeps() && !e.unlisted
	case shelf == store.ShelfAsleep:
		return e.sleeps()
	}
	return e.state != completed || e.label != "" || len(e.notes) > 0 || e.retained && found
}

func (o *operation) isListed(list string, found, want bool) {
	if found != want {
		o.must(o.failure("%s yielded the entry: %t; want %t", list, found, want))
	}
}

var pages = promise{"UnfinishedInPages", "Unfinished yields every entry, while its caller uses the store, and stops when told to", func(x *trial) {
	const count = 300
	waiting := map[string]*operation{}
	for range count {
		o := x.begin()
		x.must(o.judge(o.ask(crash)))
		waiting[o.model().holder.ID] = o
	}
	last := x.begin(crash) // by now the other leases have ended too
	x.returns("Unfinished, stopped early,", last.ask(unfinished).err, nil)

	// Entries leave the list as it is read, which makes a store that pages by offset miss some.
	for e, err := range x.book.Unfinished(x.patience(), true) {
		x.returns("Unfinished", err, nil)
		if o, ok := waiting[e.ID]; ok {
			if delete(waiting, e.ID); len(waiting) > count-50 {
				o.do(forget)
			}
		}
	}
	if len(waiting) > 0 {
		x.broken("Unfinished left out %d of %d abandoned entries", len(waiting), count)
	}
}}
