package storetest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/idempotency/idempotency/store"
)

// A role says which of a store's interfaces a trial uses. Only asStore sends claims without a Label.
type role uint8

const (
	asStore role = iota
	asNotebook
	asIndex
)

// A trial checks one promise on one store.
type trial struct {
	t       *testing.T
	promise string
	began   time.Time
	as      role
	store   store.Store
	book    store.Notebook
	index   store.Index
	tags    store.Tags // of the first claims
}

// started is when the first claims say that they did. It is long ago, to tell it from the store's clock.
var started = time.Date(2020, 1, 2, 3, 4, 5, 6000, time.UTC)

// A breach ends a trial, as a panic.
type breach struct{ error }

// try checks the promise, and returns how it was broken.
func (p promise) try(t *testing.T, s store.Store, as role) (err error) {
	x := &trial{t: t, promise: p.text, began: time.Now(), store: s}
	if book, ok := store.As[store.Notebook](s); ok && as != asStore {
		tag := func() uint16 { b := random(2); return 1<<14 | uint16(b[0])<<6 ^ uint16(b[1]) } // far from zero, which matches all
		x.as, x.book, x.tags = asNotebook, book, store.Tags{Namespace: tag(), Scope: tag(), Key: tag(), Target: tag()}
		if x.index, ok = store.As[store.Index](s); ok {
			x.as = asIndex
		}
	}
	defer func() {
		if value := recover(); value != nil {
			b, ok := value.(breach)
			if err = b.error; !ok {
				panic(value)
			}
		}
	}()
	p.check(x)
	return nil
}

// broken must be called on the test's goroutine.
func (x *trial) broken(format string, args ...any) {
	panic(breach{fmt.Errorf("broken promise: %s\n%s", x.promise, fmt.Sprintf(format, args...))})
}

func (x *trial) must(err error) {
	if err != nil {
		x.broken("%v", err)
	}
}

// returns checks the error of a call, which is described by what.
func (x *trial) returns(what string, got, want error) {
	if !errors.Is(got, want) {
		x.broken("%s returned %v; want %v", what, got, want)
	}
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // it never fails
	return b
}

// An operation is one ID in the store, beside the model of its entry.
type operation struct {
	*trial
	possible []entry // several where the contract leaves a choice, until a later call shows which the store took
	history  []call
	last     span // of the last call that changed the entry
}

// begin makes some calls for a new ID.
func (x *trial) begin(calls ...call) *operation {
	c := store.Claim{ID: hex.EncodeToString(random(16)), Owner: [16]byte(random(16)), Fingerprint: [32]byte(random(32))}
	c.Owner[1], c.Fingerprint[1] = 0, 0 // where a C string would end
	if x.as != asStore {
		c.Label, c.Resumable, c.Tags, c.Started = label, true, x.tags, started
	}
	return (&operation{trial: x, possible: []entry{{holder: c}}}).do(calls...)
}

func (o *operation) model() *entry { return &o.possible[0] }

func (o *operation) request(c call) *request {
	r := &request{call: c, as: o.as, Claim: o.model().holder, amendment: store.Amendment{Version: o.model().version}}
	r.LockTTL, r.CacheDuration, r.TakeOver, r.Retain, r.Sleep = long, long, false, store.RetainNothing, 0
	for _, t := range c.twists {
		t.apply(r)
	}
	return r
}

// ask makes a call, and leaves the model as it is.
func (o *operation) ask(c call) *request {
	ctx, cancel := context.WithTimeout(o.t.Context(), patient)
	defer cancel()
	r := o.request(c)
	o.send(ctx, r)
	return r
}

// do makes calls whose results must be the model's.
func (o *operation) do(calls ...call) *operation {
	o.must(o.try(calls...))
	return o
}

// try is do for any goroutine.
func (o *operation) try(calls ...call) error {
	for _, c := range calls {
		if c.method == "Amend" && slices.ContainsFunc(o.possible, func(e entry) bool { return e.version == "" }) {
			if err := o.judge(o.ask(inspect)); err != nil {
				return err
			}
		}
		r := o.ask(c)
		err := o.judge(r)
		if e := o.model(); err == nil && r.LockTTL == instant && e.state.HasLock() && !e.live {
			err = o.lasts(instant, probe, abandoned, locked)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// judge keeps the possibilities that fit a request's result.
func (o *operation) judge(r *request) (wrong error) {
	var next []entry
	for _, e := range o.possible {
		more, err := e.after(r)
		next, wrong = append(next, more...), cmp.Or(wrong, err)
	}
	if len(next) == 0 {
		return o.failure("%v", wrong)
	}
	if next[0].writes > o.model().writes {
		o.last = r.took
	}
	o.possible, o.history = next, append(o.history, r.call)
	return nil
}

func (o *operation) failure(format string, args ...any) error {
	text := fmt.Sprintf(format, args...) + "\nafter these calls for a new ID:"
	for _, c := range o.history {
		text += "\n\t" + c.String()
	}
	return errors.New(text)
}

// check compares all that can be seen of the entry with the model. It changes nothing, and so is left out of the history.
func (o *operation) check() *operation {
	defer func(before []call) { o.history = before }(o.history)
	switch {
	case o.as != asStore:
		o.do(inspect)
	case o.model().state == gone:
		o.do(forget)
	default:
		o.do(probe)
	}
	if o.model().state != gone {
		o.do(acquire) // which shows whether the last claim holds the lock
	}
	return o
}

// changedBy reports whether the contract may have a call change the entry.
func (o *operation) changedBy(c call) bool {
	e, r := o.possible[len(o.possible)-1], o.request(c) // that one has taken every choice
	e.version = cmp.Or(o.model().version, "not inspected yet")
	if r.amendment.Version == o.model().version {
		r.amendment.Version = e.version
	}
	_, _ = e.apply(r)
	return e.writes > o.model().writes
}
