package engine

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/idempotency/idempotency/internal/backoff"
	"github.com/idempotency/idempotency/internal/machine"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/store"
)

// A Finder looks for the abandoned functions that are due to be resumed. It is for one goroutine.
type Finder struct {
	Engine      *Engine
	MaxAttempts int
	// Declared returns what a function declares, and false if it is not defined.
	Declared func(function string) (Declaration, bool)

	// passed has the entries that need no second look, until they change or their time comes.
	passed map[string]passedOver
}

type passedOver struct {
	version  string
	until    time.Time // zero: for good
	function string    // that was not defined, if that is why
}

// Due yields a Request for each operation that is due. An error from the store ends the sequence.
func (f *Finder) Due(ctx context.Context) iter.Seq2[Request, error] {
	return func(yield func(Request, error) bool) {
		if f.Engine.notebook == nil {
			yield(Request{}, ErrNoNotebook)
			return
		}
		earlier := f.passed
		f.passed = map[string]passedOver{}
		for listed, err := range f.Engine.notebook.Unfinished(ctx, true) {
			if err != nil {
				yield(Request{}, err)
				return
			}
			if p, ok := earlier[listed.ID]; ok && p.version == listed.Version && f.stillPassed(p) {
				f.passed[listed.ID] = p
				continue
			}
			req, p, err := f.look(ctx, listed.ID)
			if p != nil {
				p.version = listed.Version
				f.passed[listed.ID] = *p
			}
			if (req.ID != "" || err != nil) && (!yield(req, err) || err != nil) {
				return
			}
		}
	}
}

func (f *Finder) stillPassed(p passedOver) bool {
	_, defined := f.Declared(p.function)
	return (p.until.IsZero() || time.Now().Before(p.until)) && !defined
}

// look returns a Request if the operation is due, or else perhaps why to pass over it for a while.
func (f *Finder) look(ctx context.Context, id string) (Request, *passedOver, error) {
	e := f.Engine
	p, err := e.inspect(ctx, id)
	declared, defined := f.Declared(p.label.Function)
	switch {
	case errors.Is(err, context.Canceled):
		return Request{}, nil, err
	case errors.Is(err, store.ErrNotFound):
		return Request{}, nil, nil
	case err != nil: // one entry must not hold up the rest
		refused := Refusal(err)
		if e.LogRefusal(ctx, id, refused); refused.Is(refusal.StoreUnavailable) {
			return Request{}, nil, nil
		}
		return Request{}, &passedOver{}, nil
	case p.entry.State != store.StateAbandoned || e.holdings.has(id):
		return Request{}, nil, nil
	case p.label.Namespace != e.cfg.Namespace:
		return Request{}, &passedOver{}, nil
	case p.label.Signal != "":
		if delivered := e.deliverCarried(ctx, p) == nil; delivered {
			return f.look(ctx, p.label.For)
		}
		return Request{}, nil, nil // its operation is running, so look again next time
	case !defined:
		return Request{}, &passedOver{function: p.label.Function}, nil
	}
	wait, why := f.dueIn(p, declared)
	if left := p.timeLeft(declared); left < Forever && !p.History.Overdue && p.Refusal == nil && (why == "" || why == attemptsUsedUp) {
		if why != "" || left < wait {
			wait, why = left, ""
		}
	}
	switch {
	case why != "":
		e.Log().WarnContext(ctx, "idempotency: an unfinished operation waits for an operator", "id", id, "function", p.label.Function, "reason", why)
		return Request{}, &passedOver{}, nil
	case wait > 0:
		return Request{}, &passedOver{until: time.Now().Add(wait)}, nil
	}
	req := Request{
		ID: id, Fingerprint: p.entry.Fingerprint, Label: p.label, Declaration: declared,
		Mismatch: FunctionMismatch, NotFirst: true, Resumes: p.History.Runs,
	}
	if safety, left := e.repeat(p, declared.Policy, time.Time{}); safety == machine.LookFirst { // one look now, and the next when it has settled
		return req, &passedOver{until: time.Now().Add(left)}, nil
	}
	return req, nil, nil
}

const attemptsUsedUp = "the attempts are used up"

// dueIn returns how long an operation must wait, or why it needs an operator.
// The first attempt is due at once. After that the pause doubles from LockTTL.
func (f *Finder) dueIn(p *past, declared Declaration) (wait time.Duration, why string) {
	e, now := f.Engine, p.entry.Now
	if slices.ContainsFunc(p.Steps, func(s notes.Step) bool { return s.NeedsOperator(now) }) {
		return 0, "a step is in doubt and is not safe to repeat, or its undo was refused"
	}
	switch p.State() {
	case machine.Cleared:
		return 0, ""
	case machine.Waiting:
		return p.sleepsFor(), ""
	default:
	}
	switch safety, _ := e.repeat(p, e.declared(declared.Policy), time.Time{}); {
	case safety == machine.Unsafe:
		return 0, "it may have taken effect, and is not declared safe to repeat; " + inDoubtAdvice
	case p.Attempts() >= f.MaxAttempts && !p.isAllUndone(): // to end that calls none of the user's code
		return 0, attemptsUsedUp
	}
	due, ttl := p.entry.LeaseEnd, e.cfg.LockTTL
	if attempts := p.Attempts(); attempts > 0 && !p.Stop.OnlyWaited {
		due = due.Add(backoff.Policy{First: ttl, Longest: 128 * min(ttl, Forever/128)}.Limit(attempts - 1))
	}
	return max(due.Sub(now), p.Stop.WaitUntil.Sub(now)), ""
}
