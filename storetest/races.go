package storetest

import (
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/idempotency/idempotency/store"
)

const (
	rounds = 8 // of each race
	rivals = 5 // callers at once
)

// races are the promises about calls at the same time.
var races = []promise{
	race("AcquireIsAtomic", nil, byEach(func(i int) []call { return []call{acquire.with(byRival(1 + i))} })...),
	race("TakeOverIsAtomic", []call{crash}, byEach(func(i int) []call { return []call{acquire.with(byRival(1+i), takingOver)} })...),
	duel("CompleteIsAtomic", complete, takeOver),
	duel("RenewIsAtomic", renew, takeOver),
	duel("ReleaseIsAtomic", release, takeOver),
	duel("AbandonIsAtomic", abandon, takeOver),
	duel("ForgetIsAtomic", forget, takeOver),
	{"ManyOperations", "operations that run at the same time each keep their own response", func(x *trial) {
		for range rounds {
			var all [rivals]*operation
			var errs [rivals]error
			together(rivals, func(i int) {
				all[i] = x.begin()
				errs[i] = all[i].try(acquire, renew, complete.with(responding(random(16))))
			})
			x.must(errors.Join(errs[:]...))
			for _, o := range all {
				o.do(duplicate)
			}
		}
	}},
}

var noteRaces = []promise{
	race("LabelIsAtomic", nil, []call{acquire, inspect}, []call{duplicate, inspect}),
	race("NotesSideBySide", []call{acquire}, []call{annotate(memo)}, []call{annotate(step)}, []call{annotate(verdict), renew}, []call{renew}),
	race("InspectIsAtomic", []call{acquire}, []call{annotate(memo)}, []call{inspect}),
	race("AnnotateIsAtomic", []call{crash}, []call{annotate(step)}, []call{takeOver, inspect}),
	duel("StepOrForget", annotate(step), forget),
	duel("StepOrNoLabel", annotate(step), takeOver.with(unlabelled)),
	race("AmendIsAtomic", []call{crash}, byEach(func(i int) []call {
		return []call{amend.with(noting(numbered(i)), responding([][]byte{nil, {byte(i)}}[i%2]))}
	})...),
	duel("AmendOrTakeOver", amend.with(responding(otherResponse)), takeOver),
	duel("AmendOrRenew", amend, renew),
	duel("AmendOrAnnotate", amend, annotate(step)),
	duel("AmendOrComplete", amend.with(responding(otherResponse)), complete.with(retaining(store.RetainNotes))),
	duel("AmendOrSleep", amend, abandon.with(sleep(long/2))),
}

func byEach(calls func(rival int) []call) (callers [][]call) {
	for i := range rivals {
		callers = append(callers, calls(i))
	}
	return callers
}

// duel is a race of two calls for an entry whose lease has ended.
func duel(name string, a, b call) promise { return race(name, []call{crash}, []call{a}, []call{b}) }

// race has several callers make their calls at once, in a situation.
func race(name string, situation []call, callers ...[]call) promise {
	return promise{name, "each method is one atomic step, so calls at the same time act as they would in some order", func(x *trial) {
		for round := range rounds {
			o := x.begin(situation...)
			if x.as != asStore {
				o.do(inspect)
			}
			requests := make([][]*request, len(callers))
			together(len(callers), func(i int) {
				for _, c := range callers[(i+round)%len(callers)] { // each has a turn at starting first
					requests[i] = append(requests[i], o.ask(c))
				}
			})
			var outcomes []string
			for _, r := range slices.Concat(requests...) {
				outcomes = append(outcomes, r.outcome())
			}
			o.history = append(o.history, call{method: "at once: " + strings.Join(outcomes, "; ")})
			if o.possible = o.model().afterAll(requests); len(o.possible) == 0 {
				x.must(o.failure("no order of the calls gives their results"))
			}
			o.check()
		}
	}}
}

// afterAll returns all that e may have become by the callers' requests, in each order that explains their results.
func (e entry) afterAll(callers [][]*request) (next []entry) {
	if !slices.ContainsFunc(callers, func(left []*request) bool { return len(left) > 0 }) {
		return []entry{e}
	}
	for i, left := range callers {
		if len(left) == 0 {
			continue
		}
		rest := slices.Clone(callers)
		rest[i] = left[1:]
		possible, _ := e.after(left[0]) // none, if that request cannot have come first
		for _, p := range possible {
			next = append(next, p.afterAll(rest)...)
		}
	}
	return next
}

// together calls f with 0 to n-1, as nearly at once as it can.
func together(n int, f func(i int)) {
	var ready, done sync.WaitGroup
	ready.Add(n)
	for i := range n {
		done.Go(func() {
			ready.Done()
			ready.Wait()
			f(i)
		})
	}
	done.Wait()
}
