package txn

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/store"
)

// ErrTooLate is for a transaction that is asked for when its run or step has ended.
var ErrTooLate = errors.New("Tx was called after the response or result was complete") //nolint:staticcheck // Tx is a name

// errInStep is for a write that would be rolled back with the run, although the step that made it stays done.
var errInStep = refusal.Saying(refusal.InvalidConfig, "Tx was called with the context of a handler or function while one of its steps is running. "+
	"In a step, use the step's own context.")

var errUnfinished = errors.New("the transaction was rolled back, or its commit did not return")

// A Slot holds the transaction of one run or step, which may never begin.
type Slot struct {
	// These are set before the user's code runs.
	outer   *Slot // of the run or step that this one was called from
	db      Database
	purpose Purpose
	watcher Watcher

	beginning sync.Mutex // the user's goroutines take turns in Begin

	mu     sync.Mutex // guards the rest, and is never held while the database works
	steps  []*Slot    // of a run: those that may be in use
	tx     Transaction
	sealed bool
	ended  bool
	result error // once ended, nil if it has committed
}

// Init readies a zero Slot for a run. outer is the Slot in the caller's context, if any.
func (s *Slot) Init(outer *Slot, log *slog.Logger) { s.outer, s.purpose.Logger = outer, log }

// Offer is called by an Acquire that gives c the lock. The first database to offer is the one.
func (s *Slot) Offer(db Database, c store.Claim) {
	if s != nil && (s.db == nil || s.db == db) {
		s.db, s.purpose.Claim = db, c
	}
}

// OfferAlone is Offer for a run without a record. db may be nil.
func (s *Slot) OfferAlone(db Database) { s.db, s.purpose.Kind = db, Alone }

// A Watcher stands around each call to Begin. Package crashtest needs one to roll back what a killed run leaves open.
type Watcher func(s *Slot, begin func() (Transaction, error)) (Transaction, error)

// Watch is called from Acquire, and covers the run's steps too. s may be nil.
func (s *Slot) Watch(w Watcher) {
	if s != nil {
		s.watcher = w
	}
}

// ForStep returns the Slot of one step of s's run.
func (s *Slot) ForStep() *Slot {
	step := &Slot{outer: s, db: s.db, purpose: s.purpose, watcher: s.watcher}
	if step.purpose.Kind == WithRecord {
		step.purpose.Kind = WithNote
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.steps = append(slices.DeleteFunc(s.steps, func(other *Slot) bool { return !other.unsealed() && !other.Open() }), step)
	return step
}

func (s *Slot) unsealed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.sealed
}

func (s *Slot) anyStep(is func(*Slot) bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.steps, is)
}

// StepHasOnlyWriter reports whether a step of s's run has an open transaction on SQLite, beside which no lease can be written.
func (s *Slot) StepHasOnlyWriter() bool { return s.anyStep((*Slot).Open) && s.db.Place().File != "" }

// Database returns what was offered, or nil. s may be nil.
func (s *Slot) Database() Database {
	if s == nil {
		return nil
	}
	return s.db
}

// Begin returns the transaction, and begins it on the first call. There must be a Database.
func (s *Slot) Begin(ctx context.Context) (Transaction, error) {
	if s.watcher != nil {
		return s.watcher(s, func() (Transaction, error) { return s.begin(ctx) })
	}
	return s.begin(ctx)
}

func (s *Slot) begin(ctx context.Context) (Transaction, error) {
	if s.anyStep((*Slot).unsealed) {
		return nil, errInStep
	}
	s.beginning.Lock()
	defer s.beginning.Unlock()
	if tx, err := s.adopt(nil); tx != nil || err != nil {
		return tx, err
	}
	if s.outer.blocks(s.db) {
		return nil, ErrDeadlock
	}
	begun, err := s.db.Begin(ctx, s.purpose)
	if err != nil {
		return nil, err
	}
	tx, err := s.adopt(begun)
	if err != nil {
		begun.Rollback(ctx)
	}
	return tx, err
}

// adopt makes tx the Slot's transaction unless it is nil, and returns what the user may have.
func (s *Slot) adopt(tx Transaction) (Transaction, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended || s.sealed && s.tx == nil {
		return nil, ErrTooLate
	}
	if tx != nil {
		s.tx = tx
	}
	return s.tx, nil
}

// Begun reports whether the transaction has ever begun.
func (s *Slot) Begun() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tx != nil
}

// Open reports whether the transaction has begun and not ended.
func (s *Slot) Open() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tx != nil && !s.ended
}

// Seal keeps the transaction from beginning, and reports whether it has begun already.
func (s *Slot) Seal() (begun bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sealed = true
	return s.tx != nil
}

// Commit ends an open transaction with commit, which must leave nothing open, whatever happens.
// From then on it returns the same result, so that a wrapper that tries again cannot store a record without the writes.
func (s *Slot) Commit(commit func(Transaction) error) error {
	if tx := s.take(); tx != nil {
		err := commit(tx)
		s.mu.Lock()
		s.result = err
		s.mu.Unlock()
	}
	return s.Result()
}

// Result is nil if the transaction has committed.
func (s *Slot) Result() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended {
		return errors.New("the store, or a wrapper around it, did not commit the transaction")
	}
	return s.result
}

// Rollback seals the Slot, and rolls the transaction back if it is open.
func (s *Slot) Rollback(ctx context.Context) {
	if tx := s.take(); tx != nil {
		tx.Rollback(ctx)
	}
}

// take returns an open transaction to the first who would end it.
func (s *Slot) take() Transaction {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sealed = true; s.ended || s.tx == nil {
		return nil
	}
	s.ended, s.result = true, errUnfinished
	return s.tx
}
