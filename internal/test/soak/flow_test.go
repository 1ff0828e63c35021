package soak

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// A flow is an operation that uses package once. It is the request's body, and the function's input.
type flow struct {
	Key        string
	Shape      shape
	Strict     bool // under AbandonedReject
	SideBySide bool
	Steps      []step
}

// A shape says what has the steps.
type shape string

const (
	inHandler  shape = "handler"
	inFunction shape = "function" // which an unprotected handler calls
	inBoth     shape = "both"     // a protected handler calls the function, and then has the last step itself
)

// A step is one effect.
type step struct {
	Name     string
	Kind     kind
	Fault    fault `json:",omitempty"`
	Declines bool  `json:",omitempty"` // with once.Final, and without an effect
}

type kind string

const (
	noStep     kind = "no step" // the effect is all that the handler or function does
	noOption   kind = "no option"
	repeatable kind = "Repeatable"
	keyed      kind = "KeyLifetime" // at a provider with keys
	lookedUp   kind = "Lookup"      // at a provider without
)

// A fault happens to one attempt at a step.
type fault string

const (
	lostRequest fault = "lost request" // an error, and no effect
	lostAnswer  fault = "lost answer"  // the effect, and an error
	delayed     fault = "delayed"      // an error, and the effect within settleTime
	undone      fault = "DoNotStore"
	panicked    fault = "panic" // after the effect
	slow        fault = "slow"  // for longer than the lease
	failsAfter  fault = "error after the step"
)

const settleTime = lease

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func newFlow(key string, random *rand.Rand, faultOneIn int) *flow {
	f := &flow{Key: key, Shape: pick(random, inHandler, inHandler, inFunction, inFunction, inBoth), Strict: random.IntN(3) == 0}
	steps := random.IntN(4)
	f.SideBySide = steps > 1 && random.IntN(3) == 0
	for range steps {
		f.Steps = append(f.Steps, step{Kind: pick(random, noOption, repeatable, keyed, lookedUp), Declines: random.IntN(20) == 0})
	}
	if steps == 0 {
		f.Steps = []step{{Kind: noStep}}
	}
	if f.Shape == inBoth {
		f.Steps = append(f.Steps, step{Kind: pick(random, noOption, repeatable, keyed, lookedUp)})
	}
	for i := range f.Steps {
		s := &f.Steps[i]
		if s.Name = fmt.Sprint("step ", i); random.IntN(faultOneIn) > 0 {
			continue
		}
		faults := []fault{lostRequest, lostAnswer, lostAnswer, slow}
		if s.Kind != noStep {
			faults = append(faults, undone, failsAfter)
		}
		if s.Kind == lookedUp {
			faults = append(faults, delayed, delayed)
		}
		if !f.SideBySide { // where it would end the process
			faults = append(faults, panicked)
		}
		s.Fault = pick(random, faults...)
	}
	return f
}

func (f *flow) route() string {
	if f.Shape == inFunction {
		return "/call/" + policyName(f.Strict)
	}
	return "/steps/" + policyName(f.Strict)
}

// policyName is also the name of the function under that policy.
func policyName(strict bool) string {
	if strict {
		return "strict"
	}
	return "lenient"
}

// split returns the function's steps, and the handler's.
func (f *flow) split() (function, handler []step) {
	n := map[shape]int{inHandler: 0, inFunction: len(f.Steps), inBoth: len(f.Steps) - 1}[f.Shape]
	return f.Steps[:n], f.Steps[n:]
}

func (f *flow) declines() bool {
	return slices.ContainsFunc(f.Steps, func(s step) bool { return s.Declines })
}

// mayRepeat reports whether a second attempt at s needs no proof that the first took no effect.
func (f *flow) mayRepeat(s step) bool {
	return s.Kind == repeatable || s.Kind == keyed || s.Kind == noStep && !f.Strict
}

// A receipt is the result of a flow.
type receipt struct {
	Key     string
	Effects []string // their IDs, by step
	Run     string
}
