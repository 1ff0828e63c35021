package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/idempotency/idempotency/internal/machine"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/internal/txn"
	"github.com/idempotency/idempotency/store"
)

// A save is a run's last call to the store, with the notes that go before it.
// It belongs to the run's goroutine, or to a background one once save.later is called.
type save struct {
	lock   *lock
	claim  store.Claim
	action machine.Action
	run    int // its number
	notes  []notes.Draft

	record, sealed []byte
	marker         bool
}

func (r *Run) newSave(action machine.Action, response record.Response) save {
	l := r.lock
	s := save{lock: l, claim: l.claim, action: action, run: r.steps.number()}
	s.notes, s.claim.Retain = r.steps.report(action)
	if action == machine.Sleep { // the time that it waits is no part of DoubtDuration
		s.claim.Sleep = max(min(time.Until(r.steps.wakesAt()), time.Until(r.givesUpAt)), 0).Truncate(time.Millisecond)
		s.claim.CacheDuration = min(s.claim.CacheDuration+s.claim.Sleep, Forever)
	}
	if !s.completes() {
		return s
	}
	if refused := r.steps.refusal; refused != nil {
		s.record = refused.Record
	} else {
		s.record = r.label.Encode(l.claim.ID, l.claim.Fingerprint, response)
	}
	s.marker = len(s.record) == record.MarkerSize
	switch cfg := &l.e.cfg; {
	case s.claim.Retain == store.RetainAndList:
		s.claim.CacheDuration = cfg.keepListed()
	case r.steps.past != nil && r.steps.past.History.Resumed:
		s.claim.CacheDuration = cfg.keepUndelivered()
	default:
		s.claim.CacheDuration = cfg.CacheDuration
	}
	return s
}

func (s *save) completes() bool { return s.action == machine.Commit || s.action == machine.Complete }

func (s *save) outcome() Outcome {
	switch {
	case s.action == machine.Release:
		return Released
	case s.action == machine.Sleep:
		return Waiting
	case !s.completes():
		return Abandoned
	case s.marker:
		return Unreplayable
	}
	return Stored
}

// try makes the call once. With tx, it commits that transaction.
func (s *save) try(ctx context.Context, tx *txn.Slot) error {
	l, st := s.lock, s.lock.e.cfg.Store
	notesErr := s.writeNotes(ctx, tx)
	switch {
	case isTransient(notesErr):
		return notesErr
	case s.action == machine.Release:
		return l.call(ctx, l.release)
	case !s.completes():
		return cmp.Or(l.call(ctx, func(ctx context.Context) error { return st.Abandon(ctx, s.claim) }), notesErr)
	}

	encrypt := func() error { return s.encrypt(ctx) }
	err := encrypt()
	if err != nil && tx != nil { // a commit cannot be left to the background
		err = l.insist(ctx, encrypt)
	}
	if err != nil {
		return err
	}
	claim := s.claim
	claim.Tx = tx
	return l.call(ctx, func(ctx context.Context) error {
		err := st.Complete(ctx, claim, s.sealed)
		if errors.Is(err, store.ErrResponseTooLarge) {
			s.sealed, s.marker = record.Encode(claim.ID, claim.Fingerprint, record.Response{}), true
			return st.Complete(ctx, claim, s.sealed)
		}
		return err
	})
}

// writeNotes insists on the notes of an unfinished operation, since a step's result may be among them.
// An answer matters more than its notes, and goes on without them.
func (s *save) writeNotes(ctx context.Context, tx *txn.Slot) error {
	l, unfinished := s.lock, !s.completes() && s.action != machine.Release
	for ; len(s.notes) > 0; s.notes = s.notes[1:] {
		switch err := l.annotate(ctx, s.notes[0], tx); {
		case err == nil:
		case unfinished && (errors.Is(err, store.ErrLockLost) || isTransient(err) && !errors.Is(err, store.ErrStoreFull)):
			return err
		default:
			l.e.Log().WarnContext(ctx, "idempotency: cannot store what is known of the steps", "id", s.claim.ID, "error", err)
			s.notes = nil
			return nil
		}
	}
	return nil
}

// encrypt encrypts the record only once, since a Complete that is repeated must have the same bytes.
// A marker stays in the clear: it says nothing, and must fit any store.
func (s *save) encrypt(ctx context.Context) (err error) {
	switch {
	case s.sealed != nil:
	case s.marker:
		s.sealed = s.record
	default:
		s.sealed, err = s.lock.e.cipher.Seal(ctx, s.lock.place(), s.record)
	}
	return err
}

// later goes on trying in the background, under the lease, until the call is made or another run has taken over.
func (s *save) later(cause error) {
	l := s.lock
	log := l.e.Log().With("id", s.claim.ID)
	log.ErrorContext(l.ctx, "idempotency: cannot save the outcome; retrying in the background", "error", cause)
	l.e.saves.start(l.ctx, func(ctx context.Context) {
		defer l.unlock()
		var err error
		retries.Retry(ctx, func() bool {
			late := l.isLate()
			err = inBackground(func() error { return s.try(ctx, nil) })
			settled := err == nil || errors.Is(err, store.ErrLockLost)
			if settled && late {
				s.afterLease(ctx)
			}
			return settled
		})
		switch {
		case err != nil:
			log.ErrorContext(l.ctx, "idempotency: gave up on saving the outcome", "error", err)
		case !s.completes() && s.action != machine.Release:
			log.InfoContext(l.ctx, "idempotency: saved what is known of the unfinished operation")
		default:
			log.InfoContext(l.ctx, "idempotency: saved the outcome")
		}
	})
}
