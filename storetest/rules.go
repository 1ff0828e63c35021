package storetest

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/idempotency/idempotency/store"
)

// The situations are the calls that lead to each state of an entry.
var (
	situations = [][]call{
		{},
		{acquire},
		{crash},
		{acquire, complete},
		{acquire, abandon},
		{crash, takeOver},
		{acquire, abandon, takeOver.with(lease(instant))},
		{crash, takeOver, renew, release},
		{acquire, release},
		{crash, forget},
		{crash.with(keep(instant))},
	}
	noteSituations = [][]call{
		{},
		{acquire},
		{crash},
		{acquire, complete},
		{crash.with(unlabelled)},
		{acquire, annotate(memo), annotate(step)},
		{acquire, annotate(step), annotate(memo), renew.with(lease(instant), sleep(long/2))},
		{acquire.with(notResumable), annotate(memo), abandon.with(sleep(instant))},
		{acquire, annotate(step), abandon.with(sleep(long / 2))},
		{acquire, annotate(step), abandon.with(sleep(long / 2)), takeOver},
		{crash, takeOver, annotate(step), release},
		{acquire, annotate(step), complete.with(retaining(store.RetainNotes))},
		{acquire, annotate(memo), complete.with(retaining(store.RetainAndList))},
		{crash, amend.with(noting(step), unlisted)},
		{crash, amend.with(unlisted), takeOver},
		{crash, amend.with(responding(otherResponse))},
		{acquire, annotate(step), release},
		{acquire, annotate(memo), abandon, forget},
		// The notes are written for long, so a store that gives them a life of their own still has them.
		{acquire, annotate(step), renew.with(lease(instant), keep(instant))},
		{acquire, annotate(step), complete.with(retaining(store.RetainAndList), keep(instant))},
		{crash, amend.with(noting(step), keep(instant))},
	}
)

// A method has a rule, and calls that are made in each situation. Their durations differ from those that led there.
type method struct {
	rule             string
	calls, withNotes []call
}

var methods = []method{
	{
		"Acquire locks an ID with no entry, tells its holder the same again, and lets only another owner with TakeOver and the entry's fingerprint take an " +
			"abandoned entry over; a Notebook keeps the first label and the notes, and refuses a claim without a Label an entry with a step",
		[]call{acquire.with(takingOver), duplicate, acquire.with(byFormer), takeOver.with(mismatched), takeOver.with(keep(month))},
		[]call{takeOver.with(unlabelled)},
	},
	{
		"Renew extends the lease, even after its end, of a claim that holds the lock, and returns ErrLockLost to any other",
		[]call{renew.with(byFormer), renew.with(keep(month))}, nil,
	},
	{
		"Complete stores the response if the claim holds the lock or the entry is gone, is safe to repeat, and never replaces a response; " +
			"a Notebook keeps or deletes the label and the notes, as Retain says",
		[]call{complete.with(byFormer, mismatched), complete.with(responding(otherResponse)), complete.with(keep(month))},
		[]call{complete.with(retaining(store.RetainNotes), keep(long/4)), complete.with(retaining(store.RetainAndList))},
	},
	{
		"Release undoes the Acquire of a claim that holds the lock: the entry is gone, or abandoned again after a takeover",
		[]call{release.with(byFormer), release.with(sleep(long / 2))}, nil,
	},
	{
		"Abandon makes the entry abandoned, and ends the claim's hold, if it holds the lock or the entry is gone; only then may the entry sleep",
		[]call{abandon.with(byFormer, mismatched), abandon.with(keep(month))},
		[]call{abandon.with(sleep(long / 2))},
	},
	{
		"Annotate stores a note in place of any with its name, for just as long as the claim holds the lock, and never ends a lease",
		nil, []call{annotate(step).with(byFormer), annotate(stepAgain).with(keep(month)), annotate(verdict).with(keep(long / 4))},
	},
	{
		"Amend changes an entry that has its Version and no live lease, wakes it, and leaves no claim holding the lock",
		nil, []call{
			amend.with(ofVersion("0ld"), responding(response)), amend.with(noting(stepAgain, verdict), keep(long/4)),
			amend.with(responding(response), listed, keep(50*year)), amend.with(listed),
		},
	},
	{
		"Forget deletes any entry that is not under a live lease, and a Notebook's only if it has no step",
		[]call{forget}, nil,
	},
}

const listRule = "Unfinished yields what is abandoned or listed, and with resumable what is abandoned, Resumable and awake; " +
	"List yields an entry on the shelves that its state calls for, with the tags and the start of the claim that made it"

// everyCall makes each call in each situation. Those that must change nothing share an entry.
func everyCall(x *trial) {
	type turn struct {
		*operation
		rule string
		call call
	}
	var all []*operation
	var turns []turn
	ways := situations
	if x.as != asStore {
		ways = noteSituations
	}
	for _, way := range ways {
		var o *operation
		for _, m := range methods {
			calls := m.calls
			if x.as != asStore {
				calls = slices.Concat(calls, m.withNotes)
			}
			for _, c := range calls {
				if o == nil {
					o = x.begin(way...)
					all = append(all, o)
				}
				if turns = append(turns, turn{o, m.rule, c}); o.changedBy(c) {
					o = nil
				}
			}
		}
	}
	time.Sleep(brief) // for what is to expire, and to tell the calls' times from the situations'
	for _, o := range all {
		if x.as != asStore {
			o.do(inspect)
		}
	}
	x.promise = listRule
	x.lists(all...) // a store may file entries as it lists them
	for _, t := range turns {
		x.promise = t.rule
		t.do(t.call).check()
	}
	x.promise = listRule
	x.lists(all...)
}

// rules are the promises about one call at a time.
var rules = []promise{
	{"EveryCall", "an entry is locked, abandoned, completed or gone as its calls say, and Inspect shows that", everyCall},
	{"IDsAreApart", "each ID has an entry of its own", func(x *trial) {
		first := x.begin(acquire, complete)
		for _, at := range []int{0, 16, 31} {
			o, id := x.begin(), []byte(first.model().holder.ID)
			if id[at] == '0' {
				id[at] = '1'
			} else {
				id[at] = '0'
			}
			o.model().holder.ID = string(id)
			o.do(acquire, complete.with(responding(otherResponse)), forget)
		}
		first.check()
	}},
	{"ResponsesAreOpaque", "a response comes back byte for byte, unless it is over 64 bytes and refused with ErrResponseTooLarge", func(x *trial) {
		// A store must not write into a slice that it was given or has returned, so all are compared at the end.
		var given, returned, want [][]byte
		for _, size := range []int{1, 64, 65, 4 << 10, 70_000, 1<<20 + 100, 64} {
			body := append(random(size-1), 0)
			o := x.begin(acquire, complete.with(responding(body))).check()
			if o.model().state != completed {
				body = random(64)
				o.do(complete.with(responding(body))).check()
			}
			given, returned, want = append(given, body), append(returned, o.ask(duplicate).found.Response), append(want, []byte(o.model().response))
		}
		if !slices.EqualFunc(given, want, bytes.Equal) || !slices.EqualFunc(returned, want, bytes.Equal) {
			x.broken("later calls changed the slice that held a response")
		}
	}},
}

// noteRules are the promises of a Notebook and an Index that need more than one call.
var noteRules = []promise{
	{"NotesAreOpaque", "labels and notes come back byte for byte; only a note over 64 KiB may be refused", func(x *trial) {
		o := x.begin()
		o.model().holder.Label = string(random(64 << 10))
		o.do(acquire, annotate(step))
		earlier := o.ask(inspect).found.Notes
		o.do(annotate(stepAgain))
		if len(earlier) != 1 || !bytes.Equal(earlier[0].Value, step.Value) {
			x.broken("Annotate changed the notes that Inspect had returned before")
		}
		// A store might use such names for fields of its own, or take them for numbers or paths.
		for i, name := range []string{"label", "version", "state", "v", "l", ".", "a", "a.b", "0", "00", "1e1", "10"} {
			o.do(annotate(store.Note{Name: name, Value: []byte{byte(i)}, Step: i%2 == 0}))
		}
		for i, size := range []int{64 << 10, 64 << 10, 1 << 20} {
			o.do(annotate(store.Note{Name: strings.Repeat("n", 63) + strconv.Itoa(i), Value: random(size), Step: i%2 == 0}))
		}
		o.check().do(complete)
	}},
	{"ManyRuns", "an entry keeps the notes of many steps and undos, through as many runs", func(x *trial) {
		o := x.begin(acquire)
		for i := range 100 {
			if o.do(annotate(numbered(i % 70))); i%20 == 19 {
				o.do(abandon.with(sleep(long/2)), takeOver).check()
			}
		}
		o.do(complete.with(retaining(store.RetainNotes))).check()
	}},
	{"Version", "Version changes with each takeover, completion, note and amendment, and differs from an earlier entry's", func(x *trial) {
		o, bare := x.begin(acquire, abandon).check(), amend.with(noting())
		for _, calls := range [][]call{
			{forget, duplicate, abandon}, {takeOver, release}, {bare}, {takeOver, release}, {bare}, {takeOver},
			{annotate(step)}, {annotate(stepAgain)}, {annotate(step)}, {complete}, {bare}, {bare},
		} {
			stale := amend.with(ofVersion(o.model().version))
			o.do(calls...).do(stale).check().do(amend.with(ofVersion("")))
		}
	}},
	{"Tags", "an entry keeps the Tags and Started of the claim that made it, and zero matches any tag", func(x *trial) {
		t, all := x.tags, []*operation{x.begin(crash, takeOver, abandon).check(), x.begin(abandon).check(), x.begin(crash.with(unlabelled)).check()}
		for _, want := range []store.Tags{
			{Scope: t.Scope}, {Key: t.Key}, {Target: t.Target}, {Namespace: t.Namespace, Target: t.Target},
			{Scope: t.Scope ^ 1}, {Key: t.Key ^ 1}, {Scope: t.Scope, Target: t.Target ^ 1}, {Namespace: t.Namespace ^ 1, Key: t.Key},
		} {
			x.shelves(want, all)
		}
	}},
	{"AmendLabel", "in an Index, Amend with a Label replaces the label, deletes the other notes, and leaves the tags", func(x *trial) {
		o := x.begin(acquire, annotate(memo), annotate(step), complete.with(retaining(store.RetainNotes)))
		x.lists(o.do(amend.with(relabelling, responding(otherResponse))).check())
	}},
	{"LastExpiry", "no plain record outlasts LastExpiry", func(x *trial) {
		if x.as != asIndex {
			return
		}
		o := x.begin(acquire, complete.with(keep(100*long)))
		last, err := x.index.LastExpiry(x.patience())
		x.returns("LastExpiry", err, nil)
		if expires := o.ask(inspect).found.Expires; last.Before(expires.Add(-early - time.Since(o.last.from))) {
			x.broken("LastExpiry returned %v, but a record expires at %v", last.UTC(), expires.UTC())
		}
	}},
}

func numbered(i int) store.Note {
	return store.Note{Name: fmt.Sprint("s.", i), Value: []byte{byte(i)}, Step: true}
}
