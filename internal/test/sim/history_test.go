package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// An event is one thing that has happened in a world. Each kind says which other fields it has.
type event struct {
	at    time.Duration
	until time.Duration // of a verdict, which is stored between the two
	kind  kind
	actor string // a process, a client or an operator
	work  *work
	id    string // of the operation
	step  *step

	run     int // counts the runs of the world; byHand in a response that no run has made
	effect  int // counts the effects of the world; 0 for a declined step
	key     string
	options option
	what    string
}

type kind string

const (
	struck     kind = "fault"       // what has happened to a process
	calledFor  kind = "store"       // id; what is the method and its fate
	asked      kind = "asked"       // Do is called
	locked     kind = "locked"      // id: the process has heard that it has the lock
	started    kind = "started"     // id, run; what is recovered or empty
	attempted  kind = "attempted"   // run, step, key, options: the step's code was called
	withdrew   kind = "withdrew"    // run, step: that code said DoNotStore
	missed     kind = "missed"      // step, key: a Lookup found nothing
	tookEffect kind = "took effect" // step, key, options, effect; what is late or empty
	gotResult  kind = "got result"  // run, step, effect: once.Step returned a result or a final error
	returned   kind = "returned"    // run; what is an answer
	answered   kind = "answered"    // run; what is an answer; key is unsaved or empty: a client has got it
	judged     kind = "judged"      // step, effect; what is a verdict; key is the Version if it was surely stored
	signalled  kind = "signalled"   // step; effect is the value: Signal has returned nil
	ended      kind = "ended"       // what is an end; key is listed if a completed operation is; step is its Await, if that has a value
	surprised  kind = "surprised"   // what is something that no fault explains
)

// The values of event.what, and of event.key.
const (
	recovered = "recovered"
	late      = "late" // it was on its way for longer than the settle time, since its sender stood still
	unsaved   = "unsaved"

	success = "success"
	refusal = "refusal"
	failure = "failure" // as an answer, one that is replayed
	freed   = "DoNotStore"

	confirmed = "confirmed"
	cleared   = "cleared"
	failed    = "failed"
	slipped   = "cleared by mistake"
	replaced  = "confirmed instead"
	dismissed = "taken off the list"

	succeeded = "succeeded"
	refused   = "refused"
	listed    = "listed"
	unlisted  = "unfinished and not listed"
	absent    = "absent"
)

const byHand = -1

func (e event) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%14.6fs  %-10s %s", e.at.Seconds(), e.actor, e.kind)
	if e.step != nil && e.step.undoes != nil {
		b.WriteString(" the undo of")
	}
	if e.step != nil {
		fmt.Fprintf(&b, " step %d", e.step.number)
	}
	if e.what != "" {
		fmt.Fprintf(&b, " %s", e.what)
	}
	if e.run != 0 {
		fmt.Fprintf(&b, ", run %d", e.run)
	}
	if e.effect != 0 {
		fmt.Fprintf(&b, ", effect %d", e.effect)
	}
	if e.options != 0 {
		fmt.Fprintf(&b, ", %v", e.options)
	}
	if e.key != "" && e.kind != judged { // a Version differs from store to store
		fmt.Fprintf(&b, ", %.8s", e.key)
	}
	return b.String()
}

func (o option) String() string {
	var names []string
	for i, name := range []string{"Repeatable", "KeyLifetime", "Lookup"} {
		if o&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return cmp.Or(strings.Join(names, "+"), "no option")
}

func (k *work) String() string {
	text := fmt.Sprintf("work %d (request %t, called %t, bare %t, side by side %t, careless %t, style %d)",
		k.number, k.isRequest, k.caller != nil, k.isBare(), k.sideBySide, k.careless, k.style)
	for _, s := range k.steps {
		switch text += fmt.Sprintf("\n  step %d: ", s.number); {
		case s.calls != nil:
			text += fmt.Sprintf("calls work %d", s.calls.number)
		case s.timeout > 0:
			text += fmt.Sprintf("awaits a signal for %d leases", s.timeout)
		case s.undo != nil:
			text += fmt.Sprintf("%q, %v, Formerly %t, an undo with %v", s.names, s.options, s.formerly, s.undo.options[0])
		default:
			text += fmt.Sprintf("%q, %v, Formerly %t", s.names, s.options, s.formerly)
		}
	}
	return text
}

// byWork returns the events of each work, in order. A call to the store knows its operation only by ID.
func byWork(works []*work, history []event) [][]*event {
	named := map[string]*work{}
	for i := range history {
		if e := &history[i]; e.id != "" && e.work != nil {
			named[e.id] = e.work
		}
	}
	split := make([][]*event, len(works))
	for i := range history {
		if k := cmp.Or(history[i].work, named[history[i].id]); k != nil {
			split[k.number] = append(split[k.number], &history[i])
		}
	}
	for _, events := range split {
		slices.SortStableFunc(events, func(a, b *event) int { return cmp.Compare(a.at, b.at) })
	}
	return split
}

// story tells what led to a breach: the work's events, and the faults of the processes in them. It leaves out the middle of a long one.
func story(events []*event, history []event, until time.Duration) string {
	events = slices.DeleteFunc(slices.Clone(events), func(e *event) bool { return e.at > until || e.kind == locked || e.kind == asked })
	for i := range history {
		if fault := &history[i]; fault.kind == struck && fault.at <= until &&
			slices.ContainsFunc(events, func(e *event) bool { return e.actor == fault.actor && e.at <= fault.at }) {
			events = append(events, fault)
		}
	}
	slices.SortStableFunc(events, func(a, b *event) int { return cmp.Compare(a.at, b.at) })
	var lines []string
	for i, e := range events {
		isRead := e.kind == calledFor && strings.HasPrefix(e.what, "Inspect")
		if !isRead || i > len(events)-8 || *wholeStory {
			lines = append(lines, e.String())
		}
	}
	if *wholeStory || len(lines) <= 60 {
		return strings.Join(lines, "\n")
	}
	return strings.Join(slices.Concat(lines[:30], []string{"  ... (-whole shows these)"}, lines[len(lines)-30:]), "\n")
}
