package admin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"
)

// InDoubt yields the operations that are in doubt, oldest first. An error from the store ends the sequence.
// An operation that cannot be read is yielded with what is known of it, and its Problem.
//
// It reads every unfinished operation before it yields the first, and again after each 100,000, so that its
// memory is bounded. The loop may give verdicts. What is settled before its turn comes is left out.
func (a *Admin) InDoubt(ctx context.Context) iter.Seq2[Operation, error] {
	return func(yield func(Operation, error) bool) {
		for after := (place{}); ; {
			s, err := a.survey(ctx, after, a.batch)
			if err != nil {
				yield(Operation{}, err)
				return
			}
			for r, err := range a.reread(ctx, s.oldest) {
				if err != nil {
					yield(Operation{}, err)
					return
				}
				if !yield(r.Operation, nil) {
					return
				}
			}
			if !s.more {
				return
			}
			after = s.oldest[len(s.oldest)-1]
		}
	}
}

// Stats are the figures for a gauge.
type Stats struct {
	Count     int           // of the operations in doubt
	OldestAge time.Duration // since the oldest of them began; 0 if there is none
}

// Stats counts what [Admin.InDoubt] would yield. On Redis that scans the keys, so do not call it for each scrape.
func (a *Admin) Stats(ctx context.Context) (Stats, error) {
	s, err := a.survey(ctx, place{}, 0)
	if err != nil {
		return Stats{}, err
	}
	return s.Stats, nil
}

// A place is where an operation stands in the list. The zero value is before all.
type place struct {
	since     int64 // in Unix milliseconds, and at least 1
	abandoned int64 // in Unix microseconds; it orders those that began in one millisecond
	id        [16]byte
}

func placeOf(r *reading) place {
	p := place{since: max(r.since().UnixMilli(), 1), abandoned: max(r.AbandonedAt.UnixMicro(), 0)}
	_, _ = hex.Decode(p.id[:], []byte(r.ID)) // read has checked it
	return p
}

func (p place) compare(q place) int {
	return cmp.Or(cmp.Compare(p.since, q.since), cmp.Compare(p.abandoned, q.abandoned), bytes.Compare(p.id[:], q.id[:]))
}

func (p place) String() string { return fmt.Sprintf("%d-%d-%x", p.since, p.abandoned, p.id) }

func parsePlace(text string) (p place, ok bool) {
	var id []byte
	_, _ = fmt.Sscanf(text, "%d-%d-%x", &p.since, &p.abandoned, &id) // the comparison below finds any fault
	copy(p.id[:], id)
	return p, text == "" || text == p.String()
}

// A survey is the result of one pass over the store, which yields in no order.
type survey struct {
	Stats
	elsewhere int     // unfinished operations of other namespaces
	oldest    []place // in order
	more      bool    // some come after those
}

// survey keeps the first few places that come after one. With an error, it returns what it has found until then.
func (a *Admin) survey(ctx context.Context, after place, few int) (s survey, err error) {
	counted := map[[16]byte]bool{} // an entry may come twice
	err = a.eachUnfinished(ctx, &s.elsewhere, func(r *reading) {
		p := placeOf(r)
		if !r.InDoubt || counted[p.id] {
			return
		}
		if len(counted) < a.batch {
			counted[p.id] = true
		}
		s.Count, s.OldestAge = s.Count+1, max(s.OldestAge, r.age())
		if p.compare(after) > 0 {
			if s.oldest = append(s.oldest, p); len(s.oldest) > 2*few {
				s.trim(few)
			}
		}
	})
	s.trim(few)
	return s, err
}

func (s *survey) trim(few int) {
	slices.SortFunc(s.oldest, place.compare)
	if s.oldest = slices.Compact(s.oldest); len(s.oldest) > few {
		s.oldest, s.more = s.oldest[:few], true
	}
}

// eachUnfinished visits what the store lists, and counts in elsewhere what is in another namespace.
func (a *Admin) eachUnfinished(ctx context.Context, elsewhere *int, visit func(*reading)) error {
	if a.notebook == nil {
		return nil
	}
	for entry, err := range a.notebook.Unfinished(ctx, false) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return fmt.Errorf("admin: cannot list the operations: %w", err)
		}
		switch r, err := a.read(ctx, entry.ID); {
		case errors.Is(err, errOtherNamespace):
			*elsewhere++
		case errors.Is(err, ErrNotFound):
		case err != nil:
			return err
		default:
			visit(r)
		}
	}
	return nil
}

// reread yields the operations that are still in doubt.
func (a *Admin) reread(ctx context.Context, places []place) iter.Seq2[*reading, error] {
	return func(yield func(*reading, error) bool) {
		for _, p := range places {
			r, err := a.read(ctx, hex.EncodeToString(p.id[:]))
			if errors.Is(err, ErrNotFound) || err == nil && !r.InDoubt {
				continue
			}
			if err = cmp.Or(err, ctx.Err()); !yield(r, err) || err != nil {
				return
			}
		}
	}
}
