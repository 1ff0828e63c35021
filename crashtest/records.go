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
	operations map[string]*operation
}

type operation struct {
	name               string
	steps              map[string]string // their names, by the prefix of their notes
	unfinished, listed bool

	// How far the clock was ahead when the store wrote these times.
	leaseAhead time.Duration
	noteAhead  map[string]time.Duration
}

func newRecords(s store.Store) *records {
	r := &records{store: s, operations: map[string]*operation{}}
	r.notebook, _ = store.As[store.Notebook](s)
	return r
}

func (r *records) pass(d time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ahead += d
}

func (r *records) used() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.operations) > 0
}

func (r *records) update(id string, change func(*operation)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.operations[id] == nil {
		r.operations[id] = &operation{steps: map[string]string{}, noteAhead: map[string]time.Duration{}}
	}
	change(r.operations[id])
}

// wrote notes that the store has just set an entry's lease, and written these notes.
func (r *records) wrote(id string, written ...store.Note) {
	r.update(id, func(op *operation) {
		op.leaseAhead = r.ahead
		for _, note := range written {
			op.noteAhead[note.Name] = r.ahead
		}
	})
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

// operationName is for the report. Without a label, or under a Cipher, there is no name to read.
func (r *records) operationName(ctx context.Context, c store.Claim) (name string) {
	label, _ := notes.OpenLabel(ctx, record.Cipher{}, store.Entry{ID: c.ID, Record: store.Record{Fingerprint: c.Fingerprint}, Label: c.Label})
	switch name = "the operation"; {
	case label.Function != "":
		name = "function " + label.Function
	case label.Method != "":
		name = "the request"
	}
	r.update(c.ID, func(op *operation) {
		op.name = cmp.Or(op.name, name) // only the first claim is sure to have the label
		name = op.name
	})
	return name
}

// stepName names the step that a note is of. Under a Cipher it has only a number.
func (r *records) stepName(ctx context.Context, c store.Claim, note store.Note) (name string) {
	book, _ := notes.Open(ctx, record.Cipher{}, store.Entry{ID: c.ID, Record: store.Record{Fingerprint: c.Fingerprint}, Notes: []store.Note{note}})
	prefix, _, _ := strings.Cut(note.Name, ".")
	r.update(c.ID, func(op *operation) {
		if len(book.Steps) > 0 {
			op.steps[prefix] = describeStep(book.Steps[0])
		} else if op.steps[prefix] == "" {
			op.steps[prefix] = fmt.Sprintf("step %d", len(op.steps)+1)
		}
		name = op.steps[prefix]
	})
	return name
}

func describeStep(step notes.Step) string {
	if step.Function != "" {
		return "the call to " + step.Name
	}
	return "step " + step.Name
}

// doubt says why an operator is needed, or is empty.
func (r *records) doubt(ctx context.Context) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var ofSteps, others []string
	for id, op := range r.operations {
		if !op.unfinished && !op.listed {
			continue
		}
		var book notes.Book
		if r.notebook != nil { // if the notes cannot be read, the reason is only less precise
			entry, _ := r.notebook.Inspect(ctx, id)
			book, _ = notes.Open(ctx, record.Cipher{}, entry)
		}
		for _, step := range book.Steps {
			if step.InDoubt() && step.Function == "" {
				ofSteps = append(ofSteps, describeStep(step)+" is in doubt")
			}
		}
		for _, name := range book.Stop.Unreached {
			ofSteps = append(ofSteps, "step "+name+" is done, but the last run did not reach it")
		}
		if op.listed {
			others = append(others, op.name+" has ended with a step in doubt or not reached")
		} else {
			others = append(others, op.name+" is unfinished")
		}
	}
	if len(ofSteps) == 0 {
		ofSteps = others
	}
	slices.Sort(ofSteps)
	return strings.Join(ofSteps, " and ")
}
