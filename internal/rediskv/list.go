package rediskv

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idempotency/idempotency/internal/deadline"
	"github.com/idempotency/idempotency/store"
)

var errStopped = errors.New("the caller has seen enough")

// sequence turns a function that emits values, and stops at emit's error, into a sequence.
func sequence[T any](walk func(emit func(T) error) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		err := walk(func(value T) error {
			if !yield(value, nil) {
				return errStopped
			}
			return nil
		})
		if err != nil && !errors.Is(err, errStopped) {
			var none T
			yield(none, explain(err))
		}
	}
}

// Unfinished implements [store.Notebook]. Completed entries cost it nothing, and with resumable neither do those that sleep.
func (s *Store) Unfinished(ctx context.Context, onlyResumable bool) iter.Seq2[store.Entry, error] {
	return sequence(func(emit func(store.Entry) error) error {
		adopt := s.adoptAll
		if onlyResumable {
			adopt = s.adoptResumable
		}
		if err := adopt(ctx); err != nil {
			return err
		}
		r, err := s.readIndex(ctx)
		if err != nil {
			return err
		}
		in := span{0, bandOtherUnlisted.all().to}
		if onlyResumable {
			in = span{bandHints.at(1), bandAsleep.at(r.now)}
		}
		seen := map[string]bool{} // verifying a hint files it further on
		return r.read(ctx, in, func(page []member) error {
			return s.verify(ctx, page, func(m member, e snapshot, _ bool) error {
				wanted := e.abandoned() || e.book.listing == listed
				if onlyResumable {
					wanted = e.abandoned() && e.book.listing == resumable && !e.sleeps()
				}
				if !wanted || seen[m.id] {
					return nil
				}
				seen[m.id] = true
				return emit(store.Entry{ID: m.id, Version: e.version})
			})
		})
	})
}

// List implements [store.Index].
func (s *Store) List(ctx context.Context, shelf store.Shelf, want store.Tags) iter.Seq2[store.Position, error] {
	return sequence(func(emit func(store.Position) error) error {
		if err := s.adoptAll(ctx); err != nil {
			return err
		}
		r, err := s.readIndex(ctx)
		if err != nil {
			return err
		}
		return lister{r, shelf, want, emit}.list(ctx)
	})
}

// A lister is one call of List.
type lister struct {
	*indexReader
	shelf store.Shelf
	want  store.Tags
	emit  func(store.Position) error
}

func (l lister) list(ctx context.Context) error {
	err := l.read(ctx, bandExpiry.upTo(l.now), func(page []member) error { return l.verify(ctx, page, nil) })
	if err == nil {
		err = l.listHints(ctx)
	}
	for _, in := range l.spans() {
		if err == nil {
			err = l.listSpan(ctx, in)
		}
	}
	if err == nil && l.shelf == store.ShelfAll { // for an entry that was taken over meanwhile
		err = l.listHints(ctx)
	}
	return err
}

func (l lister) spans() []span {
	tagged := func(b band, tag uint16) []span { return []span{b.tagged(tag), b.tagged(0)} }
	switch {
	case l.shelf == store.ShelfOpen:
		return []span{bandAsleep.upTo(l.now), bandResumable.all(), bandOther.all()}
	case l.shelf == store.ShelfAsleep:
		return []span{{bandAsleep.at(l.now + 1), bandAsleep.all().to}}
	case l.want.Key != 0:
		return tagged(bandKey, l.want.Key)
	case l.want.Scope != 0:
		return tagged(bandScope, l.want.Scope)
	case l.want.Target != 0:
		return tagged(bandTarget, l.want.Target)
	}
	return []span{bandScope.all()}
}

// listHints files the entries whose run has ended, and lists those that are still only hints.
func (l lister) listHints(ctx context.Context) error {
	return l.read(ctx, bandHints.all(), func(page []member) error {
		return l.verify(ctx, page, func(m member, e snapshot, filed bool) error {
			if p := e.book.position; (e.live || !filed) && e.on(l.shelf) && l.want.Match(p.tags()) {
				return l.emit(store.Position{ID: m.id, Started: p.started()})
			}
			return nil
		})
	})
}

// An entry that is deleted or changed from outside leaves its members behind. So the first of each span are verified.
const verifiedInSpan = 100

func (l lister) listSpan(ctx context.Context, in span) error {
	unverified := verifiedInSpan
	return l.read(ctx, in, func(page []member) error {
		page = slices.DeleteFunc(page, func(m member) bool { return !l.want.Match(m.position().tags()) })
		first := page[:min(unverified, len(page))]
		unverified -= len(first)
		err := l.verify(ctx, first, func(m member, e snapshot, _ bool) error {
			if !e.on(l.shelf) || e.book.position != m.position() {
				return nil
			}
			return l.emitMember(m)
		})
		for _, m := range page[len(first):] {
			if err == nil {
				err = l.emitMember(m)
			}
		}
		return err
	})
}

func (l lister) emitMember(m member) error {
	started := m.position().started()
	if started.UnixMicro() == 0 && l.shelf != store.ShelfAll {
		started = time.UnixMilli(m.score % bandWidth)
	}
	return l.emit(store.Position{ID: m.id, Started: started})
}

// LastExpiry implements [store.Index]. It scans all keys.
func (s *Store) LastExpiry(ctx context.Context) (time.Time, error) {
	var longest time.Duration
	err := s.scan(ctx, func(keys []string) error {
		replies, err := deadline.Call(ctx, func() ([]redis.Cmder, error) {
			pipe := s.via.core.Pipeline()
			for _, id := range s.space.idsOf(keys) {
				pipe.GetRange(ctx, s.space.main(id), 0, 0)
				pipe.PTTL(ctx, s.space.main(id))
				pipe.PTTL(ctx, s.space.book(id))
			}
			return pipe.Exec(ctx)
		})
		if err != nil && !redis.HasErrorPrefix(err, "WRONGTYPE") {
			return err
		}
		for ; len(replies) > 0; replies = replies[3:] {
			ttl, bookTTL := replies[1].(*redis.DurationCmd).Val(), replies[2].(*redis.DurationCmd).Val()
			hasBook := bookTTL > 0 && (bookTTL-ttl).Abs() <= time.Second
			if replies[0].(*redis.StringCmd).Val() == string(completed) && !hasBook {
				longest = max(longest, ttl)
			}
		}
		return nil
	})
	if err != nil || longest <= 0 {
		return time.Time{}, explain(err)
	}
	now, err := s.now(ctx)
	return time.UnixMilli(now + 1).Add(longest), explain(err)
}
