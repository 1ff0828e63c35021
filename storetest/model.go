package storetest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/idempotency/idempotency/store"
)

const (
	gone      store.State = 0
	acquired              = store.StateAcquired
	recovered             = store.StateRecovered
	locked                = store.StateLocked
	abandoned             = store.StateAbandoned
	completed             = store.StateCompleted
)

// An entry is the model: what the contract says of one ID after some calls. It takes an instant to have passed, and no longer time.
type entry struct {
	holder                   store.Claim // the last that wrote it
	state                    store.State // what the holder was told, or abandoned, completed or gone
	live                     bool
	ownerless                bool // Amend has wiped the owner, so the holder is another owner too
	response                 string
	leaseEnd, expires, wakes span
	writes                   int
	page

	version  string   // empty from a change until the next Inspect
	versions []string // all that were seen
	born     int      // how many of them earlier entries had
}

// A page is what a Notebook and an Index add.
type page struct {
	label                       string
	notes                       []note // by name
	resumable, listed, unlisted bool
	retained                    bool // it was completed with more than RetainNothing, or amended
	tags                        store.Tags
	started                     time.Time
}

type note struct {
	store.Note
	written span
}

// after returns all that e may have become by a request, or what is wrong with its result.
func (e entry) after(r *request) ([]entry, error) {
	mayRefuse := len(r.response) > 64 || len(r.notes) > 0 && len(r.notes[0].Value) > 64<<10
	if mayRefuse && errors.Is(r.err, store.ErrResponseTooLarge) {
		return []entry{e}, nil
	}
	before := e
	state, want := e.apply(r)
	switch got := r.found; {
	case !errors.Is(r.err, want):
		return nil, fmt.Errorf("%s; want %s", r.outcome(), fmt.Sprint(want))
	case state == gone: // the call reports none
	case got.State != state:
		return nil, fmt.Errorf("%s; want %v", r.outcome(), state)
	case !state.HasLock() && got.Fingerprint != e.holder.Fingerprint:
		return nil, fmt.Errorf("%s with the fingerprint %x; want the entry's, %x", r.outcome(), got.Fingerprint, e.holder.Fingerprint)
	case state == completed && string(got.Response) != e.response:
		return nil, fmt.Errorf("%s with %d bytes, %.40q; want %d, %.40q", r.outcome(), len(got.Response), got.Response, len(e.response), e.response)
	case r.method == "Inspect":
		if err := e.compare(r); err != nil {
			return nil, err
		}
		e.version, e.versions = got.Version, append(slices.Clip(e.versions), got.Version)
	}
	return e.orInstead(before, r), nil
}

// apply is the contract. It returns the state that the call reports, if any, and its error.
func (e *entry) apply(r *request) (store.State, error) {
	held := e.state.HasLock() && e.holder.Owner == r.Owner
	same := e.holder.Fingerprint == r.Fingerprint
	switch m := r.method; {
	case m == "Acquire" && e.state == gone:
		return e.lock(r, acquired), nil
	case m == "Acquire" && held:
		return e.state, nil
	case m == "Acquire" && e.shown() == abandoned && r.TakeOver && same && (e.holder.Owner != r.Owner || e.ownerless):
		if r.Label == "" && e.hasSteps() {
			return gone, store.ErrInvalidRecord
		}
		return e.lock(r, recovered), nil
	case m == "Acquire", m == "Inspect" && e.state != gone:
		return e.shown(), nil

	case m == "Renew" && held:
		e.write(r, e.state)
	case m == "Annotate" && held:
		e.add(r)
		e.expires = span{r.took.from.Add(r.CacheDuration), r.took.to.Add(200 * year)}
		if e.live && e.leaseEnd.from.After(e.expires.from) {
			e.expires.from = e.leaseEnd.from
		}
	case m == "Complete" && (held || e.state == gone):
		e.write(r, completed)
		e.response, e.version, e.listed, e.retained = string(r.response), "", r.Retain == store.RetainAndList, r.Retain != store.RetainNothing
		if !e.retained {
			e.page = page{}
		}
	case m == "Complete" && e.state == completed && same && e.response == string(r.response):
	case m == "Renew", m == "Annotate", m == "Complete":
		return gone, store.ErrLockLost

	case m == "Release" && held && e.state == acquired:
		e.write(r, gone)
	case m == "Release" && held:
		e.write(r, abandoned)
	case m == "Abandon" && (held || e.state == gone):
		if e.write(r, abandoned); r.Sleep > instant {
			e.wakes = r.took.plus(r.Sleep)
		}
	case m == "Release", m == "Abandon":

	// Forget, Amend and Inspect are left.
	case e.state == gone:
		return gone, store.ErrNotFound
	case e.live:
		return gone, store.ErrInProgress
	case m == "Forget" && e.hasSteps():
		return gone, store.ErrHasSteps
	case m == "Forget":
		e.write(r, gone)
	case e.version == "" || e.version != r.amendment.Version:
		return gone, store.ErrChanged
	default:
		e.amend(r)
	}
	return gone, nil
}

// orInstead returns e, and what the contract allows a store to have done instead.
func (e entry) orInstead(before entry, r *request) []entry {
	all := []entry{e}
	or := func(allowed bool, change func(*entry)) {
		for i := range all {
			if allowed && e.writes > before.writes {
				all = append(all, all[i])
				change(&all[len(all)-1])
			}
		}
	}
	or(r.method == "Annotate" && !e.live, func(e *entry) { e.live, e.leaseEnd = r.LockTTL > instant, r.took.plus(r.LockTTL) })
	or(before.state == gone && (r.method == "Abandon" || e.retained), func(e *entry) { e.label = r.Label })
	or(r.method == "Amend" && e.state == abandoned, func(e *entry) { e.ownerless = true })
	or(e.sleeps(), func(e *entry) { e.wakes = span{} })
	or(e.version != "", func(e *entry) { e.version = "" })
	return all
}

func (e *entry) write(r *request, state store.State) {
	if e.state == gone {
		e.page, e.version, e.born = page{tags: r.Tags, started: r.Started}, "", len(e.versions)
	}
	var lease time.Duration
	if state.HasLock() {
		lease = r.LockTTL
	}
	e.holder, e.state, e.live, e.writes = r.Claim, state, lease > instant, e.writes+1
	e.ownerless, e.unlisted = false, false
	e.leaseEnd, e.expires, e.wakes = r.took.plus(lease), r.took.plus(lease+r.CacheDuration), span{}
	if !e.live && r.CacheDuration == instant {
		e.state = gone
	}
}

func (e *entry) lock(r *request, state store.State) store.State {
	if e.write(r, state); e.label == "" {
		e.label, e.resumable = r.Label, r.Resumable
	}
	e.version = ""
	return state
}

func (e *entry) amend(r *request) {
	state, a := abandoned, r.amendment
	if r.response != nil || e.state == completed {
		state = completed
	}
	if r.response != nil {
		e.response = string(r.response)
	}
	if a.Label != "" && r.as == asIndex {
		e.label, e.notes = a.Label, nil
	}
	e.write(r, state)
	e.add(r)
	e.listed, e.unlisted, e.retained = state == completed && a.Listed, a.Unlisted, true
}

// add stores the request's notes.
func (e *entry) add(r *request) {
	e.version, e.writes = "", e.writes+1
	for _, n := range r.notes {
		others := slices.DeleteFunc(slices.Clone(e.notes), func(old note) bool { return old.Name == n.Name })
		at, _ := slices.BinarySearchFunc(others, n.Name, func(old note, name string) int { return strings.Compare(old.Name, name) })
		n.Value = slices.Clone(n.Value)
		e.notes = slices.Insert(others, at, note{n, r.took})
	}
}

// shown is the state as others see it.
func (e *entry) shown() store.State {
	switch {
	case !e.state.HasLock():
		return e.state
	case e.live:
		return locked
	}
	return abandoned
}

func (e *entry) sleeps() bool { return e.state == abandoned && e.wakes != span{} }

func (e *entry) hasSteps() bool {
	return slices.ContainsFunc(e.notes, func(n note) bool { return n.Step })
}

// compare checks all that Inspect has reported besides the Record.
func (e *entry) compare(r *request) error {
	got := r.found
	notes := slices.SortedFunc(slices.Values(got.Notes), func(a, b store.Note) int { return strings.Compare(a.Name, b.Name) })
	sameNote := func(a store.Note, b note) bool {
		return a.Name == b.Name && a.Step == b.Step && string(a.Value) == string(b.Value)
	}
	// The store's clock showed Now at some moment of the call, so its times are compared by their distance from that.
	within := func(t time.Time, s span) bool {
		d := t.Sub(got.Now)
		return s.from.Sub(r.took.to)-r.slack <= d && d <= s.to.Sub(r.took.from)+r.slack
	}
	mistimed := func(name string, t time.Time, s span) error {
		return fmt.Errorf("%s was %v from Now; want from %v to %v", name, t.Sub(got.Now), s.from.Sub(r.took.to), s.to.Sub(r.took.from))
	}
	used := e.versions[e.born:]
	if got.State == abandoned {
		used = e.versions
	}
	switch {
	case got.ID != r.ID || e.state == completed && got.Listed != e.listed:
		return fmt.Errorf("the ID was %q, and Listed %t; want %q and %t", got.ID, got.Listed, r.ID, e.listed)
	case got.Label != e.label:
		return fmt.Errorf("the label had %d bytes, %.40q; want %d, %.40q", len(got.Label), got.Label, len(e.label), e.label)
	case !slices.EqualFunc(notes, e.notes, sameNote):
		want := make([]store.Note, len(e.notes))
		for i, n := range e.notes {
			want[i] = n.Note
		}
		return fmt.Errorf("the notes were %s; want %s", describe(notes), describe(want))
	case e.version != "" && got.Version != e.version:
		return fmt.Errorf("the Version changed from %q to %q", e.version, got.Version)
	case e.version == "" && (got.Version == "" || slices.Contains(used, got.Version)):
		return fmt.Errorf("the Version was %q; want a new one", got.Version)
	case !within(got.Expires, e.expires):
		return mistimed("Expires", got.Expires, e.expires)
	case got.State == abandoned && !within(got.LeaseEnd, e.leaseEnd):
		return mistimed("LeaseEnd", got.LeaseEnd, e.leaseEnd)
	case e.sleeps() && !within(got.Wakes, e.wakes):
		return mistimed("Wakes", got.Wakes, e.wakes)
	case !e.sleeps() && !got.Wakes.IsZero():
		return fmt.Errorf("the entry slept for %v more; want it awake", got.Wakes.Sub(got.Now))
	}
	for i, n := range notes {
		if !within(n.Written, e.notes[i].written) {
			return mistimed("the Written of "+n.Name, n.Written, e.notes[i].written)
		}
	}
	return nil
}

func describe(notes []store.Note) string {
	var each []string
	for _, n := range notes {
		each = append(each, fmt.Sprintf("%s (Step %t, %d bytes, %.12q)", n.Name, n.Step, len(n.Value), n.Value))
	}
	return "[" + strings.Join(each, ", ") + "]"
}
