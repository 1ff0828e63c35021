package txn

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idempotency/idempotency/internal/refusal"
)

// ErrTooLate is for a transaction that is asked for when its run or step has ended.
var ErrTooLate = errors.New("Tx was called after the response or result was complete") //nolint:staticcheck // Tx is a name

// A step stays done when its caller's transaction rolls back, so the two must never overlap.
var (
	// ErrStepAfterTx is what ForStep returns once the run's own transaction has begun.
	ErrStepAfterTx = refusal.Saying(refusal.InvalidConfig, "A step cannot run once its caller has called Tx, since it would stay done "+
		"if that transaction rolled back. Run the steps first and call Tx last, or call Tx inside the step.")
	errTxInStep = refusal.Saying(refusal.InvalidConfig, "Tx was called with the context of a handler or function while one of its steps is running. "+
		"In a step, use the step's own context.")
)

var (
	errUnfinished   = errors.New("the transaction was rolled back, or its commit did not return")
	errNotCommitted = errors.New("the store did not commit the transaction; a wrapper around it must pass on the whole Claim")
)

// A state is how far a Slot's transaction has come.
type state uint8

const (
	unused    state = iota // it may begin
	beginning              // the database has been asked for it
	open
	ended
	sealed // it has not begun, and never will
)

// A Slot holds the transaction of one run or step, which may never begin.
type Slot struct {
	// These are set before the user's code runs.
	outer   *Slot  // of the run or step that this one was called from
	foreign Holder // only from Hold
	isStep  bool
	wait    time.Duration
	log     *slog.Logger
	db      Database
	watcher Watcher

	discards atomic.Bool
	turn     sync.Mutex // the user's goroutines take turns in Begin

	mu      sync.Mutex // guards the rest, and is never held while the database works
	state   state
	undoing bool
	steps   []*Slot // of a run: those that may be running
	tx      Transaction
	result  error // once ended, nil if it has committed
}

// NewSlot returns the Slot of a run. outer is the Slot in the caller's context, if any. Begin waits for at most wait.
func NewSlot(outer *Slot, wait time.Duration, log *slog.Logger) *Slot {
	return &Slot{outer: outer, wait: wait, log: log, watcher: unwatched}
}

// Offer is called by an Acquire that gives the run its lock. s may be nil.
func (s *Slot) Offer(db Database) {
	if s != nil {
		s.db = db
	}
}

// OfferAlone is Offer for a run without a record. p may be nil.
func (s *Slot) OfferAlone(p Provider) {
	if p != nil {
		s.db = p.provision().db
	}
}

// Database returns what was offered, or nil. s may be nil.
func (s *Slot) Database() Database {
	if s == nil {
		return nil
	}
	return s.db
}

// A Watcher stands around each call to Begin. Package crashtest needs one to roll back what a killed run leaves open.
type Watcher func(s *Slot, begin func() (Transaction, error)) (Transaction, error)

func unwatched(_ *Slot, begin func() (Transaction, error)) (Transaction, error) { return begin() }

// Watch is called from Acquire, and covers the run's steps too. s may be nil.
func (s *Slot) Watch(w Watcher) {
	if s != nil {
		s.watcher = w
	}
}

// ForStep returns the Slot of one step of s's run, or ErrStepAfterTx.
// The run's own transaction cannot begin until that Slot has been committed or rolled back.
func (s *Slot) ForStep() (*Slot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state != unused && s.state != sealed && !s.undoing {
		return nil, ErrStepAfterTx
	}
	step := &Slot{outer: s, isStep: true, wait: s.wait, log: s.log, db: s.db, watcher: s.watcher}
	s.steps = append(slices.DeleteFunc(s.steps, (*Slot).isOver), step)
	return step, nil
}

// AllowUndos lets ForStep succeed again, once the run's own transaction has been rolled back.
func (s *Slot) AllowUndos() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.undoing = s.state != open
}

// IsStep reports whether s came from ForStep.
func (s *Slot) IsStep() bool { return s.isStep }

// StepHasOnlyWriter reports whether a step of s's run has an open transaction on SQLite, beside which no lease can be written.
func (s *Slot) StepHasOnlyWriter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.steps, (*Slot).Open) && s.db.Place().File != ""
}

// Begin returns the transaction, and begins it on the first call. There must be a Database.
func (s *Slot) Begin(ctx context.Context) (Transaction, error) {
	return s.watcher(s, func() (Transaction, error) { return s.begin(ctx) })
}

func (s *Slot) begin(ctx context.Context) (Transaction, error) {
	giveUpAt := time.Now().Add(s.wait)
	s.turn.Lock()
	defer s.turn.Unlock()
	if tx, err := s.startBeginning(); tx != nil || err != nil {
		return tx, err
	}
	waiting, cancel := context.WithDeadline(ctx, giveUpAt)
	defer cancel()
	tx, err := s.askDatabase(waiting)
	if err != nil && waiting.Err() != nil && ctx.Err() == nil {
		err = fmt.Errorf("%w: %w", refusal.Saying(refusal.StoreUnavailable, "The transaction did not begin within StoreTimeout."), err)
	}
	if !s.endBeginning(tx) && err == nil {
		tx.Rollback(waiting)
		return nil, ErrTooLate
	}
	return tx, err
}

// Keep gives the Slot of a run a transaction that Acquire has begun. After an error the caller rolls it back.
func (s *Slot) Keep(tx Transaction) error {
	_, err := s.watcher(s, func() (Transaction, error) {
		if !s.endBeginning(tx) {
			return nil, ErrTooLate
		}
		return tx, nil
	})
	return err
}

// DiscardWrites has the commit of a transaction from Keep store the response alone, and undo the user's writes.
func (s *Slot) DiscardWrites() { s.discards.Store(true) }

// DiscardsWrites reports whether DiscardWrites has been called.
func (s *Slot) DiscardsWrites() bool { return s.discards.Load() }

// startBeginning returns nothing if the caller is to begin the transaction.
func (s *Slot) startBeginning() (Transaction, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.steps = slices.DeleteFunc(s.steps, (*Slot).isOver)
	switch {
	case s.state == open:
		return s.tx, nil
	case s.state == ended, s.state == sealed:
		return nil, ErrTooLate
	case len(s.steps) > 0:
		return nil, errTxInStep
	}
	s.state = beginning
	return nil, nil
}

func (s *Slot) askDatabase(ctx context.Context) (Transaction, error) {
	if s.Blocks(s.db.Place()) {
		return nil, ErrDeadlock
	}
	return s.db.Begin(ctx, s)
}

// endBeginning keeps tx, which is nil after a failure. It returns false if the Slot has been sealed meanwhile.
func (s *Slot) endBeginning(tx Transaction) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.state == sealed:
		return false
	case tx == nil:
		s.state = unused
	default:
		s.state, s.tx = open, tx
	}
	return true
}

func (s *Slot) is(states ...state) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Contains(states, s.state)
}

func (s *Slot) isOver() bool { return s.is(ended, sealed) }

// Begun reports whether the transaction has ever begun.
func (s *Slot) Begun() bool { return s.is(open, ended) }

// Open reports whether the transaction has begun and not ended.
func (s *Slot) Open() bool { return s.is(open) }

// Seal keeps the transaction from beginning, and reports whether it has begun already.
func (s *Slot) Seal() (begun bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tx == nil {
		s.state = sealed
	}
	return s.tx != nil
}

// Transaction returns the transaction while it is open, and otherwise nil.
func (s *Slot) Transaction() Transaction {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state != open {
		return nil
	}
	return s.tx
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

// CommitAlone is Commit for a run without a record, and for its steps.
func (s *Slot) CommitAlone(ctx context.Context) error {
	return s.Commit(func(tx Transaction) error { return tx.Commit(ctx) })
}

// Result is nil if the transaction has committed.
func (s *Slot) Result() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state != ended {
		return errNotCommitted
	}
	return s.result
}

// Rollback seals the Slot, and rolls the transaction back if it is open.
func (s *Slot) Rollback(ctx context.Context) {
	if tx := s.take(); tx != nil {
		tx.Rollback(ctx)
	}
}

// take seals the Slot, and returns an open transaction to the first who would end it.
func (s *Slot) take() Transaction {
	s.Seal()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state != open {
		return nil
	}
	s.state, s.result = ended, errUnfinished
	return s.tx
}
