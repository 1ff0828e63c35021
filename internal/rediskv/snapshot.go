package rediskv

import (
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idempotency/idempotency/store"
)

// fields is a script's reply. What is missing from it is zero, which no entry decodes from.
type fields []any

func fieldsOf(cmd *redis.Cmd) fields {
	list, _ := cmd.Val().([]any)
	return list
}

func (f fields) text(i int) (text string) {
	if i < len(f) {
		text, _ = f[i].(string)
	}
	return text
}

func (f fields) duration(i int) time.Duration {
	var millis int64
	if i < len(f) {
		millis, _ = f[i].(int64)
	}
	return time.Duration(millis) * time.Millisecond
}

// A snapshot is an entry and its book at one moment. Whoever holds no lock takes one,
// works out the change here, and has a script make it if the entry is still the same.
type snapshot struct {
	entry
	book    book
	damage  error // of the entry or the book; it can be deleted all the same
	value   string
	ttl     time.Duration
	version string
	now     time.Time // if the clock was read
}

// snapshotOf decodes the reply of snapshotScript or summaryScript.
func snapshotOf(cmd *redis.Cmd) (s snapshot, err error) {
	if err := cmd.Err(); err != nil {
		return s, err
	}
	if _, none := cmd.Val().(int64); none {
		return s, store.ErrNotFound
	}
	f := fieldsOf(cmd)
	s.value, s.ttl, s.version = f.text(0), f.duration(1), f.text(3)
	if clock := f.text(4); clock != "" {
		if s.now, err = decodeClock(clock); err != nil {
			return s, err
		}
	}
	if s.entry, s.damage = decode(s.value, s.ttl); s.damage == nil {
		s.book, s.damage = decodeBook(f.text(2))
	}
	if s.damage == nil && s.stepped && len(s.book.notes) == 0 {
		s.damage = errNotesLost
	}
	return s, nil
}

// guard is what shows a script that the entry has neither changed nor been renewed.
func (s snapshot) guard() []any {
	liveAbove := s.keep.Milliseconds()
	if s.kind != locked && s.kind != takenOver {
		liveAbove = -1
	}
	return []any{s.version, s.value[:min(len(s.value), lockSize)], liveAbove}
}

func (s snapshot) inspected(id string) store.Entry {
	e := store.Entry{
		ID: id, Record: s.record(), Label: s.book.label, Notes: s.book.notes, Listed: s.book.listing == listed,
		Version: s.version, Now: s.now, Expires: s.now.Add(s.ttl),
	}
	if s.kind != completed {
		e.LeaseEnd = e.Expires.Add(-s.keep)
	}
	return e
}
