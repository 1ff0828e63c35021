package engine

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/idempotency/idempotency/internal/backoff"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/store"
)

// A Finder looks for the abandoned functions that are due to be resumed. It is for one goroutine.
type Finder struct {
	Engine      *Engine
	MaxAttempts int
	Defined     func(function string) bool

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
	return (p.until.IsZero() || time.Now().Before(p.until)) && (p.function == "" || !f.Defined(p.function))
}

// look returns a Request if the operation is due, or else perhaps why to pass over it for a while.
func (f *Finder) look(ctx context.Context, id string) (Request, *passedOver, error) {
	e := f.Engine
	ctx, cancel := context.WithTimeout(ctx, e.cfg.StoreTimeout)
	defer cancel()
	entry, err := e.notebook.Inspect(ctx, id)
	var label notes.Label
	if err == nil {
		label, err = notes.OpenLabel(ctx, e.cipher, entry)
	}
	switch {
	case err != nil:
		return f.unreadable(ctx, id, err)
	case entry.State != store.StateAbandoned || e.leases.Holds(id):
		return Request{}, nil, nil
	case label.Namespace != e.cfg.Namespace || label.Function == "":
		return Request{}, &passedOver{}, nil
	case !f.Defined(label.Function):
		return Request{}, &passedOver{function: label.Function}, nil
	}
	book, err := notes.Open(ctx, e.cipher, entry)
	if err != nil {
		return f.unreadable(ctx, id, err)
	}
	if why := f.needsOperator(book, entry.Now); why != "" {
		e.Log().WarnContext(ctx, "idempotency: an unfinished operation waits for an operator", "id", id, "function", label.Function, "reason", why)
		return Request{}, &passedOver{}, nil
	}
	if wait := f.dueAt(book, entry).Sub(entry.Now); wait > 0 {
		return Request{}, &passedOver{until: time.Now().Add(wait)}, nil
	}
	return Request{ID: id, Fingerprint: entry.Fingerprint, Label: label, Mismatch: FunctionMismatch, NotFirst: true, Resumes: book.History.Runs}, nil, nil
}

// unreadable keeps one entry from holding up the rest.
func (f *Finder) unreadable(ctx context.Context, id string, err error) (Request, *passedOver, error) {
	switch {
	case errors.Is(err, store.ErrNotFound):
		return Request{}, nil, nil
	case errors.Is(err, errors.ErrUnsupported), errors.Is(err, context.Canceled):
		return Request{}, nil, err
	}
	refused := Refusal(err)
	f.Engine.LogRefusal(ctx, id, refused)
	if refused.Status == 503 {
		return Request{}, nil, nil
	}
	return Request{}, &passedOver{}, nil
}

func (f *Finder) needsOperator(book notes.Book, now time.Time) (why string) {
	switch {
	case f.Engine.cfg.OnAbandoned == reject && !book.Cleared():
		return "OnAbandoned forbids another run"
	case slices.ContainsFunc(book.Steps, func(s notes.Step) bool { return s.NeedsOperator(now) }):
		return "a step is in doubt, and is not safe to repeat"
	case book.Attempts() >= f.MaxAttempts:
		return "the attempts are used up"
	}
	return ""
}

// dueAt is at once for the first attempt. After that the pause doubles from LockTTL.
func (f *Finder) dueAt(book notes.Book, entry store.Entry) time.Time {
	due, ttl := entry.LeaseEnd, f.Engine.cfg.LockTTL
	if attempts := book.Attempts(); attempts > 0 && !book.Stop.OnlyWaited {
		due = due.Add(backoff.Policy{First: ttl, Longest: 128 * min(ttl, forever/128)}.Limit(attempts - 1))
	}
	if book.Stop.WaitUntil.After(due) && !book.Cleared() {
		return book.Stop.WaitUntil
	}
	return due
}
