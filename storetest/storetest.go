// Package storetest checks that an [idempotency.Store] keeps its contract.
//
//	func TestStore(t *testing.T) {
//		storetest.Run(t, func(t *testing.T) idempotency.Store { return mystore.New(openDatabase(t)) })
//	}
//
// If the store is a [store.Notebook], or has one behind a method Unwrap, that contract is checked too, and so is [store.Index].
//
// The package has a model of one entry. It makes each call in each state, alone and beside others, and compares the store with the model.
// The checks use the store's real clock and take a few seconds. A slow machine
// makes them take longer, but does not make them fail.
package storetest

import (
	"slices"
	"testing"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/store"
)

// A Factory returns a store for one subtest. The store need not be new or empty, since every ID is random.
type Factory func(t *testing.T) idempotency.Store

// An Option lets [Run] check a promise that needs more than a working store.
type Option func(*options)

type options struct {
	stalled, small Factory
	damage         func(t *testing.T, store idempotency.Store, id string)
}

// WithStalled checks deadlines, on a store whose server accepts connections and never answers.
func WithStalled(stalled Factory) Option {
	return func(o *options) { o.stalled = stalled }
}

// WithSmall checks [idempotency.ErrStoreFull], on a store that has room for
// a few operations and is full before it has 10,000 responses of 4 KiB.
func WithSmall(small Factory) Option {
	return func(o *options) { o.small = small }
}

// WithDamage checks what a store does with an entry that it cannot make sense of.
// damage is given a store from Run's factory, and must make the entry for id unreadable to it.
func WithDamage(damage func(t *testing.T, store idempotency.Store, id string)) Option {
	return func(o *options) { o.damage = damage }
}

// A promise is a part of the contract, and the subtest that checks it.
type promise struct {
	name, text string
	check      func(*trial)
}

// Run checks the promises of [idempotency.Store] in subtests. A failure quotes the promise that broke,
// and the calls that led there. Run logs the promises that it lacks an option for.
//
// The promises of a Notebook are under the subtest Notebook, and share one store. If that store
// is no Notebook, Run logs that they were not checked.
func Run(t *testing.T, factory Factory, opts ...Option) {
	t.Helper()
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	if factory == nil {
		t.Fatal("storetest.Run needs a factory")
	}
	for _, p := range slices.Concat(rules, lifetimes, races) {
		p.run(t, factory, asStore)
	}
	optional := func(p promise, factory Factory, given bool, option string) {
		t.Helper()
		if given {
			p.run(t, factory, asStore)
		} else {
			t.Logf("not checked without storetest.%s: %s", option, p.text)
		}
	}
	optional(deadlines, o.stalled, o.stalled != nil, "WithStalled")
	optional(fullness, o.small, o.small != nil, "WithSmall")
	optional(damaged(o.damage), factory, o.damage != nil, "WithDamage")
	t.Run("Notebook", func(t *testing.T) { runNotebook(t, factory(t), o) })
}

// runNotebook checks the promises of a Store again, since a Notebook may take another path for a claim with a Label.
func runNotebook(t *testing.T, s store.Store, o options) {
	if _, ok := store.As[store.Notebook](s); !ok {
		t.Log("not checked: the store is no store.Notebook, so it cannot keep steps or list what is in doubt")
		return
	}
	if _, ok := store.As[store.Index](s); !ok {
		t.Log("not checked: the store is no store.Index, so package admin reads every unfinished entry for each page")
	}
	shared := func(*testing.T) idempotency.Store { return s }
	if o.damage != nil {
		damaged(o.damage).run(t, shared, asNotebook)
	}
	// Those that read lists come before those that leave many entries. Those that sleep overlap.
	timed := slices.Concat(noteLifetimes, lifetimes)
	together(len(timed), func(i int) { timed[i].run(t, shared, asNotebook) })
	for _, p := range slices.Concat(noteRules, rules, []promise{pages, orders}, noteRaces, races) {
		p.run(t, shared, asNotebook)
	}
	if o.stalled != nil {
		deadlines.run(t, o.stalled, asNotebook)
	}
}

func (p promise) run(t *testing.T, factory Factory, as role) {
	t.Helper()
	t.Run(p.name, func(t *testing.T) {
		s := factory(t)
		if s == nil {
			t.Fatal("the factory returned no store")
		}
		if err := p.try(t, s, as); err != nil {
			t.Fatal(err)
		}
	})
}
