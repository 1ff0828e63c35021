package main

import (
	"bytes"
	"context"
	"time"

	"github.com/idempotency/idempotency"
)

// A Store is an [idempotency.Store] on any [Table]. Its cases are the rows of the table in docs/writing-a-store.md.
type Store struct{ Table Table }

// Acquire locks the operation, or reports what stands in the way.
func (s Store) Acquire(ctx context.Context, c idempotency.Claim) (rec idempotency.Record, err error) {
	err = s.update(ctx, c.ID, func(e Entry, now time.Time) (write *Entry, _ error) {
		rec = idempotency.Record{Fingerprint: e.Fingerprint}
		switch {
		case e.gone(now):
			rec.State, write = idempotency.StateAcquired, locked(c, idempotency.StateAcquired, now)
		case e.State == idempotency.StateCompleted, e.heldBy(c, now):
			rec.State, rec.Response = e.State, e.Response
		case e.live(now):
			rec.State = idempotency.StateLocked
		case c.TakeOver && e.Owner != c.Owner && e.Fingerprint == c.Fingerprint:
			rec.State, write = idempotency.StateRecovered, locked(c, idempotency.StateRecovered, now)
		default:
			rec.State = idempotency.StateAbandoned
		}
		return write, nil
	})
	return rec, err
}

// Renew extends the claim's lease.
func (s Store) Renew(ctx context.Context, c idempotency.Claim) error {
	return s.update(ctx, c.ID, func(e Entry, now time.Time) (*Entry, error) {
		if e.heldBy(c, now) {
			return locked(c, e.State, now), nil
		}
		return nil, idempotency.ErrLockLost
	})
}

// Complete stores the response.
func (s Store) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	return s.update(ctx, c.ID, func(e Entry, now time.Time) (*Entry, error) {
		switch {
		case e.heldBy(c, now), e.gone(now):
			return ended(c, idempotency.StateCompleted, response, now), nil
		case e.State == idempotency.StateCompleted && e.Fingerprint == c.Fingerprint && bytes.Equal(e.Response, response):
			return nil, nil // a repeat after a lost reply
		}
		return nil, idempotency.ErrLockLost
	})
}

// Release undoes Acquire.
func (s Store) Release(ctx context.Context, c idempotency.Claim) error {
	return s.update(ctx, c.ID, func(e Entry, now time.Time) (*Entry, error) {
		switch {
		case !e.heldBy(c, now):
			return nil, nil
		case e.State == idempotency.StateRecovered: // the first run's outcome is still unknown
			return ended(c, idempotency.StateAbandoned, nil, now), nil
		}
		return &Entry{}, nil
	})
}

// Abandon notes that the run left no outcome.
func (s Store) Abandon(ctx context.Context, c idempotency.Claim) error {
	return s.update(ctx, c.ID, func(e Entry, now time.Time) (*Entry, error) {
		if e.heldBy(c, now) || e.gone(now) {
			return ended(c, idempotency.StateAbandoned, nil, now), nil
		}
		return nil, nil
	})
}

// Forget deletes an entry. It alone goes straight to the table, since it must clear a damaged one too.
func (s Store) Forget(ctx context.Context, id string) error {
	return s.Table.Update(ctx, id, func(e Entry, now time.Time) (*Entry, error) {
		switch {
		case e.Unreadable:
		case e.gone(now):
			return nil, idempotency.ErrNotFound
		case e.live(now):
			return nil, idempotency.ErrInProgress
		}
		return &Entry{}, nil
	})
}

// update refuses a damaged entry: taking it for gone would run its operation again.
func (s Store) update(ctx context.Context, id string, change Change) error {
	return s.Table.Update(ctx, id, func(e Entry, now time.Time) (*Entry, error) {
		if e.Unreadable {
			return nil, idempotency.ErrCorruptRecord
		}
		return change(e, now)
	})
}
