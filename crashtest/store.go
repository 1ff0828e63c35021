package crashtest

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/idempotency/idempotency/internal/txn"
	"github.com/idempotency/idempotency/store"
)

// A plainStore is one process's way to the store. It has no Unwrap, by which a call could get around it.
type plainStore struct {
	p       *Process
	records *records
}

// orIfKilled gives code that was killed, and now only has to end, the answer that it will not retry in the background.
func orIfKilled(err, answer error) error {
	if errors.Is(err, errKilled) {
		return answer
	}
	return err
}

// verb says whether a call also commits a transaction.
func verb(c store.Claim, plain string) string {
	if c.Tx != nil {
		return " was committed"
	}
	return plain
}

func (s plainStore) Acquire(ctx context.Context, c store.Claim) (found store.Record, _ error) {
	c.Tx.Watch(s.begin)
	err := s.p.Do(s.records.operationName(ctx, c)+" was claimed", func() (err error) {
		if found, err = s.records.store.Acquire(ctx, c); err == nil && found.State.HasLock() {
			l := &lock{values: context.WithoutCancel(ctx), claim: c, atomic: c.Atomic && c.Tx.Open()}
			s.records.update(c.ID, func(op *operation) {
				op.lock, op.resumable = l, op.resumable || c.Resumable
				s.records.claims++
			})
		}
		return err
	})
	if err != nil {
		return store.Record{}, orIfKilled(err, store.ErrStoreFull)
	}
	return found, nil
}

// begin is a txn.Watcher.
func (s plainStore) begin(slot *txn.Slot, begin func() (txn.Transaction, error)) (tx txn.Transaction, _ error) {
	err := s.p.ifAlive(func() (err error) {
		if tx, err = begin(); err == nil {
			s.p.atDeath(slot.Rollback)
		}
		return err
	})
	return tx, err
}

// Renew is no point for faults, since it comes by the clock and not at a place in the code.
func (s plainStore) Renew(ctx context.Context, c store.Claim) error {
	return orIfKilled(s.p.ifAlive(func() error { return s.records.store.Renew(ctx, c) }), store.ErrLockLost)
}

// end makes the call that ends a run.
func (s plainStore) end(name string, c store.Claim, left status, call func() error) error {
	return s.p.Do(name, func() error {
		err := call()
		if err == nil {
			s.records.unlock(c, left)
		}
		return err
	})
}

func (s plainStore) Complete(ctx context.Context, c store.Claim, response []byte) error {
	name, left := "the outcome of "+s.records.operationName(ctx, c)+verb(c, " was stored"), completed(c.Retain == store.RetainAndList)
	return orIfKilled(s.end(name, c, left, func() error { return s.records.store.Complete(ctx, c, response) }), store.ErrLockLost)
}

func completed(isListed bool) status {
	if isListed {
		return listed
	}
	return settled
}

func (s plainStore) Release(ctx context.Context, c store.Claim) error {
	name := s.records.operationName(ctx, c) + " was released"
	return orIfKilled(s.end(name, c, asBefore, func() error { return s.records.store.Release(ctx, c) }), nil)
}

func (s plainStore) Abandon(ctx context.Context, c store.Claim) error {
	name := s.records.operationName(ctx, c) + " was left unfinished"
	return orIfKilled(s.end(name, c, unfinished, func() error { return s.records.store.Abandon(ctx, c) }), nil)
}

func (s plainStore) Forget(ctx context.Context, id string) error {
	return s.p.Do("an operation was forgotten", func() error {
		err := s.records.store.Forget(ctx, id)
		if err == nil {
			s.records.update(id, func(op *operation) { op.status = settled })
		}
		return err
	})
}

// A notebookStore is a plainStore for a store that is a Notebook.
type notebookStore struct{ plainStore }

// A sqlStore is a notebookStore for a store that has transactions. What a signal writes within
// its sender's open transaction goes around the Process, and shares that transaction's fate.
type sqlStore struct {
	notebookStore
	txn.Provider
}

func (s notebookStore) Annotate(ctx context.Context, c store.Claim, note store.Note) error {
	name := "a note was written"
	switch {
	case note.Name == "refusal":
		name = "the refusal was stored"
	case strings.HasSuffix(note.Name, ".mark"), strings.HasSuffix(note.Name, ".wait"):
		name = s.records.stepName(ctx, c, note) + " was marked as begun"
	case strings.HasSuffix(note.Name, ".done"):
		name = s.records.stepName(ctx, c, note) + verb(c, " was recorded")
	case strings.HasSuffix(note.Name, ".end"):
		name = s.records.stepName(ctx, c, note) + " was marked as failed"
	}
	return orIfKilled(s.p.Do(name, func() error {
		s.records.update(c.ID, func(op *operation) { op.noteAhead[note.Name] = s.records.ahead })
		return s.records.notebook.Annotate(ctx, c, note)
	}), store.ErrLockLost)
}

func (s notebookStore) Inspect(ctx context.Context, id string) (e store.Entry, err error) {
	read := func() (err error) {
		e, err = s.records.inspect(ctx, id)
		return err
	}
	if ctx.Value(oneLook{}) != nil && len(s.records.survey().locks) == 0 { // Guard.Run is only looking for work
		err = s.p.ifAlive(read)
	} else {
		err = s.p.Do(notesRead, read)
	}
	return e, err
}

func (s notebookStore) Amend(ctx context.Context, a store.Amendment) error {
	return s.p.Do("an operation was amended", func() error {
		if err := s.records.notebook.Amend(ctx, a); err != nil {
			return err
		}
		s.records.update(a.ID, func(op *operation) {
			if op.leaseAhead = s.records.ahead; a.Response != nil || op.status != unfinished {
				op.status = completed(a.Listed)
			}
			for _, note := range a.Notes {
				op.noteAhead[note.Name] = s.records.ahead
			}
		})
		return nil
	})
}

// oneLook is a key in the context of a trial's own call of Guard.Run.
type oneLook struct{}

// errLooked has Guard.Run wait for its attempts, and return.
var errLooked = fmt.Errorf("crashtest: there is no second look: %w", errors.ErrUnsupported)

// Unfinished yields the trial's own operations. A Guard.Run that the user's set-up starts gets none, since it would race with the trial.
func (s notebookStore) Unfinished(ctx context.Context, _ bool) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		if ctx.Value(oneLook{}) == nil {
			return
		}
		for _, id := range s.records.survey().due {
			if !yield(store.Entry{ID: id}, nil) {
				return
			}
		}
		yield(store.Entry{}, errLooked)
	}
}
