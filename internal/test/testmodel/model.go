// Package testmodel checks a store's concurrent histories against a model of the Store contract.
package testmodel

import (
	"fmt"

	"github.com/anishathalye/porcupine"

	"github.com/idempotency/idempotency"
)

type method string

const (
	acquire  method = "Acquire"
	renew    method = "Renew"
	complete method = "Complete"
	release  method = "Release"
	abandon  method = "Abandon"
	forget   method = "Forget"
)

// A call is a method with its claim. A duration is either short, and may end at any moment, or outlasts the test.
type call struct {
	method                method
	owner                 int
	fingerprint           byte
	takeOver              bool
	shortLease, shortKeep bool
	response              string
}

// A result has only what the contract defines.
type result struct {
	state       idempotency.State
	fingerprint byte
	response    string
	err         error // nil or a sentinel
}

// An entry is the whole state of one ID. The zero value is no entry.
type entry struct {
	state                 idempotency.State // what the holder was told, StateAbandoned once it has let go, or StateCompleted
	owner                 int
	fingerprint           byte
	live                  bool
	shortLease, shortKeep bool
	response              string
}

// later lists what time alone can make of e.
func (e entry) later() []entry {
	all := []entry{e}
	if e.live && e.shortLease {
		e.live = false
		all = append(all, e)
	}
	if !e.live && e.shortKeep {
		all = append(all, entry{})
	}
	return all
}

func (c call) entry(state idempotency.State) entry {
	e := entry{state: state, owner: c.owner, fingerprint: c.fingerprint, shortKeep: c.shortKeep}
	if hasLock(state) {
		e.live, e.shortLease = true, c.shortLease
	}
	if state == idempotency.StateCompleted {
		e.response = c.response
	}
	return e
}

func hasLock(s idempotency.State) bool {
	return s == idempotency.StateAcquired || s == idempotency.StateRecovered
}

// apply is the contract.
func (e entry) apply(c call) (entry, result) {
	gone, held := e == entry{}, hasLock(e.state) && e.owner == c.owner
	switch m := c.method; {
	case m == acquire:
		return e.acquire(c, gone, held)
	case m == renew && held:
		return c.entry(e.state), result{}
	case m == complete && (held || gone):
		return c.entry(idempotency.StateCompleted), result{}
	case m == complete && e.response == c.response:
	case m == renew, m == complete:
		return e, result{err: idempotency.ErrLockLost}
	case m == release && held && e.state == idempotency.StateAcquired:
		return entry{}, result{}
	case m == release && held, m == abandon && (held || gone):
		return c.entry(idempotency.StateAbandoned), result{}
	case m == forget && gone:
		return e, result{err: idempotency.ErrNotFound}
	case m == forget && e.live:
		return e, result{err: idempotency.ErrInProgress}
	case m == forget:
		return entry{}, result{}
	}
	return e, result{}
}

func (e entry) acquire(c call, gone, held bool) (entry, result) {
	switch {
	case gone:
		return c.entry(idempotency.StateAcquired), result{state: idempotency.StateAcquired}
	case e.state == idempotency.StateCompleted:
		return e, result{state: e.state, fingerprint: e.fingerprint, response: e.response}
	case held:
		return e, result{state: e.state}
	case e.live:
		return e, result{state: idempotency.StateLocked, fingerprint: e.fingerprint}
	case c.takeOver && c.fingerprint == e.fingerprint && c.owner != e.owner:
		return c.entry(idempotency.StateRecovered), result{state: idempotency.StateRecovered}
	}
	return e, result{state: idempotency.StateAbandoned, fingerprint: e.fingerprint}
}

var model = (&porcupine.NondeterministicModel{
	Init: func() []any { return []any{entry{}} },
	Step: func(state, input, output any) (possible []any) {
		for _, e := range state.(entry).later() {
			if next, want := e.apply(input.(call)); want == output.(result) {
				possible = append(possible, next)
			}
		}
		return possible
	},
}).ToModel()

func describe(op porcupine.Operation) string {
	c, r := op.Input.(call), op.Output.(result)
	return fmt.Sprintf("%3d..%3d  %-8s owner=%d fingerprint=%d takeOver=%t shortLease=%t shortKeep=%t -> %v fingerprint=%d response=%q err=%v",
		op.Call, op.Return, c.method, c.owner, c.fingerprint, c.takeOver, c.shortLease, c.shortKeep, r.state, r.fingerprint, r.response, r.err)
}
