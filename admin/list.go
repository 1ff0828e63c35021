package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/store"
)

// InDoubt yields the operations that are in doubt, oldest first. An error from the store ends the sequence.
// An operation that cannot be read is yielded with what is known of it, and its Problem.
//
// The loop may give verdicts. What is settled before its turn comes is left out.
func (a *Admin) InDoubt(ctx context.Context) iter.Seq2[Operation, error] {
	return func(yield func(Operation, error) bool) {
		if err := a.eachOpen(ctx, func(r *reading) bool { return !r.InDoubt || yield(r.Operation, nil) }); err != nil {
			yield(Operation{}, err)
		}
	}
}

// Stats are the figures for a gauge.
type Stats struct {
	Count     int           // of the operations in doubt
	OldestAge time.Duration // since the oldest of them began; 0 if there is none
	Undoing   int           // those of them that were refused, and are not all undone
	Waiting   int           // the operations that wait for a signal, which are not in doubt
}

// Stats counts what [Admin.InDoubt] would yield. It reads each of them, so do not call it for each scrape.
func (a *Admin) Stats(ctx context.Context) (Stats, error) {
	var s Stats
	asleep, err := a.list(ctx, store.ShelfAsleep, a.tags())
	if err != nil {
		return s, err
	}
	s.Waiting = len(asleep)
	err = a.eachOpen(ctx, func(r *reading) bool {
		if r.InDoubt {
			s.Count, s.OldestAge = s.Count+1, max(s.OldestAge, r.age())
		}
		switch r.State {
		case StateUndoing:
			s.Undoing++
		case StateWaiting:
			s.Waiting++
		default:
		}
		return true
	})
	if err != nil {
		return Stats{}, err
	}
	return s, nil
}

// eachOpen visits the operations that may be in doubt.
func (a *Admin) eachOpen(ctx context.Context, visit func(*reading) bool) error {
	open, err := a.list(ctx, store.ShelfOpen, a.tags())
	for _, p := range open {
		switch r, err := a.read(ctx, p.ID); {
		case errors.Is(err, ErrNotFound):
		case err != nil || ctx.Err() != nil:
			return cmp.Or(err, ctx.Err())
		case !visit(r):
			return nil
		default:
			a.unlist(ctx, r)
		}
	}
	return err
}

// unlist notes in a request that nobody retries that its functions have completed.
// Their records expire long before its own, and it would then be in doubt. If this fails, the next pass tries again.
func (a *Admin) unlist(ctx context.Context, r *reading) {
	if !r.onlyCalled() || r.entry.Now.Sub(r.AbandonedAt) < time.Hour || len(r.calledOpen) > 0 || a.index == nil && len(r.calledDone) == 0 {
		return
	}
	if sealed, err := sealAll(ctx, a.cipher, r.entry, r.calledDone); err == nil {
		_ = a.amend(ctx, store.Amendment{ID: r.ID, Version: r.entry.Version, Notes: sealed, Unlisted: true, Keep: timeLeft(r.entry)})
	}
}

// timeLeft is the Keep that leaves an entry's expiry as it is.
func timeLeft(e store.Entry) time.Duration {
	return e.Expires.Sub(e.Now).Truncate(time.Millisecond) + time.Millisecond
}

// tags match all operations of the namespace.
func (a *Admin) tags() store.Tags { return store.Tags{Namespace: notes.Tag(a.cfg.Namespace)} }

// list returns the entries that may be on a shelf and have the tags, oldest first.
// A store that is no Index has only what Unfinished yields, and none of that counts as asleep.
func (a *Admin) list(ctx context.Context, shelf store.Shelf, want store.Tags) (found []store.Position, _ error) {
	if a.notebook == nil || a.index == nil && shelf == store.ShelfAsleep {
		return nil, nil
	}
	entries := a.scan(ctx, want)
	if a.index != nil {
		entries = a.index.List(ctx, shelf, want)
	}
	for p, err := range entries {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, fmt.Errorf("admin: cannot list the operations: %w", err)
		}
		found = append(found, p)
	}
	return inOrder(found), nil
}

// scan stands in for an Index, by reading each unfinished entry.
func (a *Admin) scan(ctx context.Context, want store.Tags) iter.Seq2[store.Position, error] {
	return func(yield func(store.Position, error) bool) {
		for entry, err := range a.notebook.Unfinished(ctx, false) {
			var r *reading
			if err == nil {
				r, err = a.readEntry(ctx, entry.ID)
			}
			switch {
			case errors.Is(err, ErrNotFound):
			case err != nil:
				yield(store.Position{}, err)
				return
			case (!r.hasLabel() || want.Match(r.label.Tags())) && !yield(store.Position{ID: r.ID, Started: r.since()}, nil):
				return
			}
		}
	}
}

func comparePositions(p, q store.Position) int {
	return cmp.Or(p.Started.Compare(q.Started), strings.Compare(p.ID, q.ID))
}

// inOrder sorts in place, and drops what came twice.
func inOrder(list []store.Position) []store.Position {
	slices.SortFunc(list, comparePositions)
	return slices.CompactFunc(list, func(p, q store.Position) bool { return p.ID == q.ID })
}
