package storetest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/idempotency/idempotency/store"
)

const (
	long    = time.Hour        // outlasts any test
	instant = time.Millisecond // the shortest that a claim may ask for
	patient = time.Minute      // the deadline of a call that should succeed
)

// None of these is valid text, and all are so short that no store may refuse them.
var (
	response, otherResponse = []byte("\x00the response\xff\r\n"), []byte("\x00another one\xfe")
	label                   = "\x00the label\xff\r\n"

	memo      = store.Note{Name: "history", Value: []byte("\x00no step\xff")}
	step      = store.Note{Name: "s.0charge", Value: []byte("\x00a step\xff\r\n"), Step: true, Written: time.Unix(1, 0)} // the store sets Written
	stepAgain = store.Note{Name: step.Name, Value: []byte("\xfdrewritten\x00"), Step: true}
	verdict   = store.Note{Name: "verdict", Value: []byte("\x00an operator's\xfe")}
)

// A call is a method, and how its arguments differ from those of the claim that last wrote the entry.
type call struct {
	method string
	twists []twist
}

// A twist changes the arguments of a call, and says how.
type twist struct {
	text  string
	apply func(*request)
}

func (c call) with(twists ...twist) call { return call{c.method, slices.Concat(c.twists, twists)} }

func (c call) String() string {
	text := c.method
	for _, t := range c.twists {
		text += " " + t.text
	}
	return text
}

var (
	acquire    = call{method: "Acquire"}
	renew      = call{method: "Renew"}
	complete   = call{method: "Complete"}.with(responding(response))
	release    = call{method: "Release"}
	abandon    = call{method: "Abandon"}
	forget     = call{method: "Forget"}
	inspect    = call{method: "Inspect"}
	unfinished = call{method: "Unfinished"}
	amend      = call{method: "Amend"}.with(noting(verdict))

	crash     = acquire.with(lease(instant)) // a run whose lease ends
	duplicate = acquire.with(byRival(1))
	takeOver  = duplicate.with(takingOver)
	probe     = acquire.with(byRival(100), mismatched) // it changes no entry that exists
)

func annotate(n store.Note) call { return call{method: "Annotate"}.with(noting(n)) }

var (
	byFormer     = byRival(-1) // after a takeover, that is the owner before it
	takingOver   = twist{"with TakeOver", func(r *request) { r.TakeOver = true }}
	mismatched   = twist{"with another Fingerprint", func(r *request) { r.Fingerprint[len(r.Fingerprint)-1] ^= 1 }}
	notResumable = twist{"without Resumable", func(r *request) { r.Resumable = false }}
	unlabelled   = twist{"without a Label", func(r *request) { r.Label, r.Resumable, r.Tags, r.Started = "", false, store.Tags{}, time.Time{} }}
	listed       = twist{"with Listed", func(r *request) { r.amendment.Listed = true }}
	unlisted     = twist{"with Unlisted", func(r *request) { r.amendment.Unlisted = true }}
	relabelling  = twist{"with a Label", func(r *request) { r.amendment.Label = "\x00the operator's\xfe" }}
)

// byRival is another request for the same operation. It differs in all that a takeover must not adopt.
func byRival(n int) twist {
	ownLabel := fmt.Sprint(label, n)
	return twist{fmt.Sprintf("by owner %+d", n), func(r *request) {
		if r.Owner[len(r.Owner)-1] += byte(n); r.as != asStore {
			r.Label, r.Resumable, r.Started = ownLabel, !r.Resumable, started.Add(time.Hour)
			r.Tags.Key += 2
		}
	}}
}

func lease(d time.Duration) twist {
	return twist{"leased for " + d.String(), func(r *request) { r.LockTTL = d }}
}

func keep(d time.Duration) twist {
	return twist{"kept for " + d.String(), func(r *request) { r.CacheDuration = d }}
}

func sleep(d time.Duration) twist {
	return twist{"with Sleep " + d.String(), func(r *request) { r.Sleep = d }}
}

func retaining(what store.Retention) twist {
	return twist{"with " + [...]string{"RetainNothing", "RetainNotes", "RetainAndList"}[what], func(r *request) { r.Retain = what }}
}

func responding(body []byte) twist {
	return twist{fmt.Sprintf("with a response of %d bytes", len(body)), func(r *request) { r.response = body }}
}

func noting(notes ...store.Note) twist {
	return twist{"with the notes " + describe(notes), func(r *request) { r.notes = notes }}
}

func ofVersion(version string) twist {
	return twist{fmt.Sprintf("with the Version %q", version), func(r *request) { r.amendment.Version = version }}
}

// A request is a call with its arguments, and then with its result.
type request struct {
	call
	as role
	store.Claim
	response  []byte
	notes     []store.Note
	amendment store.Amendment // but for its ID, Notes, Response and Keep, which are above

	took  span
	slack time.Duration // by which the store's clock may differ from ours, apart from a fixed offset
	found store.Entry   // of Acquire, only the Record
	err   error
}

// send makes the call. It may be used off the test's goroutine.
func (x *trial) send(ctx context.Context, r *request) {
	r.took.from = time.Now()
	switch r.method {
	case "Acquire":
		r.found.Record, r.err = x.store.Acquire(ctx, r.Claim)
	case "Renew":
		r.err = x.store.Renew(ctx, r.Claim)
	case "Complete":
		r.err = x.store.Complete(ctx, r.Claim, r.response)
	case "Release":
		r.err = x.store.Release(ctx, r.Claim)
	case "Abandon":
		r.err = x.store.Abandon(ctx, r.Claim)
	case "Forget":
		r.err = x.store.Forget(ctx, r.ID)
	case "Annotate":
		r.err = x.book.Annotate(ctx, r.Claim, r.notes[0])
	case "Inspect":
		r.found, r.err = x.book.Inspect(ctx, r.ID)
	case "Amend":
		a := r.amendment
		a.ID, a.Notes, a.Response, a.Keep = r.ID, slices.Clone(r.notes), r.response, r.CacheDuration
		r.err = x.book.Amend(ctx, a)
	case "Unfinished":
		for r.found, r.err = range x.book.Unfinished(ctx, false) {
			break
		}
	}
	r.took.to, r.slack = time.Now(), early+time.Since(x.began)/100
}

// outcome describes the result.
func (r *request) outcome() string {
	if r.err == nil && r.found.State != 0 {
		return fmt.Sprintf("%v reported %v", r.call, r.found.State)
	}
	return fmt.Sprintf("%v returned %v", r.call, r.err)
}
