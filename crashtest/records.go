package crashtest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/store"
)

// records is the scenario's store, with what a trial knows of its entries, and a clock that can jump ahead.
type records struct {
	store    store.Store
	notebook store.Notebook // nil if the store is none

	mu         sync.Mutex // guards the rest, and every operation
	ahead      time.Duration
	claims     int // that have had a lock
	operations map[string]*operation
}

type operation struct {
	name      string
	steps     map[string]string // their names, by the prefix of their notes
	status    status
	lock      *lock // nil unless the living process holds it
	resumable bool

	// How far the clock was ahead when the store wrote these times.
	leaseAhead time.Duration
	noteAhead  map[string]time.Duration
}

// A status says what an operator would see of an operation that nobody is running.
type status uint8

const (
	asBefore status = iota // a run has left no trace; for a new operation, its key is free
	unfinished
	settled // it has completed, or was forgotten
	listed  // it has completed, and left something to look at
)

type lock struct {
	values context.Context // a wrapper around the store may need them
	claim  store.Claim
	atomic bool // the claim is in the run's transaction, whose rollback takes it back
}

func (r *records) pass(d time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ahead += d
}

func (r *records) update(id string, change func(*operation)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.operations[id] == nil {
		r.operations[id] = &operation{steps: map[string]string{}, noteAhead: map[string]time.Duration{}}
	}
	change(r.operations[id])
}

// unlock notes that a claim has let go, and how it has left the operation if it held the lock.
func (r *records) unlock(c store.Claim, left status) {
	r.update(c.ID, func(op *operation) {
		if op.lock != nil && op.lock.claim.Owner == c.Owner {
			op.status, op.lock, op.leaseAhead = cmp.Or(left, op.status), nil, r.ahead
		}
	})
}

// A survey is how all the operations stand.
type survey struct {
	locks   []*lock
	claims  int
	due     []string // the IDs of what Guard.Run would look at
	waits   int      // the calls of Await that have begun
	waiting bool     // one of those is without its result
}

func (r *records) survey() survey {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := survey{claims: r.claims}
	for id, op := range r.operations {
		if op.lock != nil {
			s.locks = append(s.locks, op.lock)
		}
		if op.resumable && op.status == unfinished {
			s.due = append(s.due, id)
		}
		for name := range op.noteAhead {
			if step, ok := strings.CutSuffix(name, ".wait"); ok {
				_, done := op.noteAhead[step+".done"]
				s.waits, s.waiting = s.waits+1, s.waiting || !done && op.status == unfinished
			}
		}
	}
	slices.Sort(s.due)
	return s
}

// expire lets the leases of a dead process run out, at once. By the store's contract, Abandon leaves the same entry.
func (r *records) expire() error {
	held, longest := r.survey().locks, time.Duration(0)
	for _, l := range held {
		longest = max(longest, l.claim.LockTTL)
	}
	r.pass(longest)
	for _, l := range held {
		if l.atomic {
			r.unlock(l.claim, asBefore)
			continue
		}
		ctx, cancel := context.WithTimeout(l.values, patience)
		err := r.store.Abandon(ctx, l.claim)
		if cancel(); err != nil {
			return fmt.Errorf("crashtest: cannot end the lease of the killed process: %w", err)
		}
		r.unlock(l.claim, unfinished)
	}
	return nil
}

// inspect returns an entry as it would be if the pauses had really passed.
func (r *records) inspect(ctx context.Context, id string) (store.Entry, error) {
	e, err := r.notebook.Inspect(ctx, id)
	if err != nil {
		return e, err
	}
	e.Notes = slices.Clone(e.Notes)
	r.update(id, func(op *operation) {
		e.Now, e.Expires, e.LeaseEnd = e.Now.Add(r.ahead), e.Expires.Add(r.ahead), e.LeaseEnd.Add(op.leaseAhead)
		for i, note := range e.Notes {
			e.Notes[i].Written = note.Written.Add(op.noteAhead[note.Name])
		}
	})
	return e, nil
}

// entryOf has what it takes to open a claim's label and notes, unless there is a Cipher.
func entryOf(c store.Claim, notes ...store.Note) store.Entry {
	return store.Entry{ID: c.ID, Record: store.Record{Fingerprint: c.Fingerprint}, Label: c.Label, Notes: notes}
}

// operationName is for the report. Only the first claim is sure to have the label.
func (r *records) operationName(ctx context.Context, c store.Claim) (name string) {
	label, _ := notes.OpenLabel(ctx, record.Cipher{}, entryOf(c))
	switch name = "the operation"; {
	case label.Signal != "":
		name = "signal " + label.Signal
	case label.Function != "":
		name = "function " + label.Function
	case label.Method != "":
		name = "the request"
	}
	r.update(c.ID, func(op *operation) { op.name = cmp.Or(op.name, name); name = op.name })
	return name
}

// stepName names the step that a note is of. Under a Cipher it has only a number.
func (r *records) stepName(ctx context.Context, c store.Claim, note store.Note) (name string) {
	book, _ := notes.Open(ctx, record.Cipher{}, entryOf(c, note))
	prefix, _, _ := strings.Cut(note.Name, ".")
	for _, step := range book.Steps {
		name = describeStep(step)
	}
	r.update(c.ID, func(op *operation) {
		name = cmp.Or(op.steps[prefix], name, fmt.Sprintf("step %d", len(op.steps)+1))
		op.steps[prefix] = name
	})
	return name
}

func describeStep(step notes.Step) string {
	switch {
	case step.Function != "":
		return "the call to " + step.Name
	case step.Kind == notes.UndoKind:
		return "the undo of step " + step.Name
	case step.Kind == notes.AwaitKind:
		return "the wait for " + step.Name
	}
	return "step " + step.Name
}

// doubt says why an operator is needed, or is empty. A request that nobody has retried counts only if a step of its own is in doubt.
func (r *records) doubt(ctx context.Context, retried bool) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var ofSteps, others []string
	for id, op := range r.operations {
		if op.status == listed {
			others = append(others, op.name+" has ended with a step in doubt or not reached, or with a late signal")
		} else if op.status == unfinished && (retried || op.resumable) {
			others = append(others, op.name+" is unfinished")
		}
		if r.notebook == nil || op.status != listed && op.status != unfinished {
			continue
		}
		entry, _ := r.notebook.Inspect(ctx, id) // if the notes cannot be read, the reason is only less precise
		book, _ := notes.Open(ctx, record.Cipher{}, entry)
		for _, step := range book.Steps {
			if step.InDoubt() && step.Function == "" {
				ofSteps = append(ofSteps, describeStep(step)+" is in doubt")
			} else if step.Kind == notes.UndoKind && step.Result.Kind == notes.Final {
				ofSteps = append(ofSteps, describeStep(step)+" was refused")
			}
		}
		for _, name := range book.Stop.Unreached {
			ofSteps = append(ofSteps, "step "+name+" is recorded, but the last run did not reach it")
		}
	}
	if len(ofSteps) == 0 {
		ofSteps = others
	}
	slices.Sort(ofSteps)
	return strings.Join(ofSteps, " and ")
}
