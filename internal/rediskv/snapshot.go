package rediskv

import (
	"crypto/sha1"
	"fmt"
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

func field[T any](f fields, i int) (value T) {
	if i < len(f) {
		value, _ = f[i].(T)
	}
	return value
}

func (f fields) text(i int) string          { return field[string](f, i) }
func (f fields) number(i int) int64         { return field[int64](f, i) }
func (f fields) millis(i int) time.Duration { return time.Duration(f.number(i)) * time.Millisecond }

// A snapshot is an entry and its book at one moment. Whoever holds no lock takes one,
// works out the change here, and has replace.lua make it if the entry is still the same.
type snapshot struct {
	entry
	book    book
	damage  error // of the entry or the book; it can be deleted all the same
	value   string
	ttl     time.Duration
	version string
	now     time.Time
	stamp   string // shows replace.lua that the entry has not changed
}

// snapshotOf decodes the reply of snapshot.lua.
func snapshotOf(cmd *redis.Cmd) (snapshot, error) {
	if err := cmd.Err(); err != nil {
		return snapshot{}, err
	}
	if _, none := cmd.Val().(int64); none {
		return snapshot{}, store.ErrNotFound
	}
	f := fieldsOf(cmd)
	s := snapshot{value: f.text(0), ttl: f.millis(1), stamp: f.text(2), now: time.Unix(f.number(4), f.number(5)*1000)}
	s.entry, s.damage = decode(s.value, s.ttl)
	// The stamp begins with the value's SHA-1, which Abandon changes too. The version has the lock's owner in its place.
	version := s.stamp
	if s.kind != completed {
		version = string(s.owner[:]) + version[min(2*sha1.Size, len(version)):]
	}
	s.version = fmt.Sprintf("%x", sha1.Sum([]byte(version)))
	if s.damage == nil {
		s.book, s.damage = decodeBook(f.text(3))
	}
	if s.damage == nil && s.stepped && len(s.book.notes) == 0 {
		s.damage = errNotesLost
	}
	return s, nil
}

// replacedBy returns the arguments of replace.lua.
func (s snapshot) replacedBy(value []byte, ttl time.Duration, book, token []byte) []any {
	return []any{s.stamp, s.ttl.Milliseconds(), value, ttl.Milliseconds(), book, token}
}

func (s snapshot) inspected(id string) store.Entry {
	e := store.Entry{
		ID: id, Record: s.record(), Label: s.book.label, Notes: s.book.notes, Listed: s.book.listing == listed,
		Version: s.version, Now: s.now, Expires: s.now.Add(s.ttl),
	}
	if s.kind != completed {
		e.LeaseEnd = e.Expires.Add(-s.keep)
	}
	if s.sleeps() {
		e.Wakes = e.Expires.Add(-s.awake)
	}
	return e
}

func (s snapshot) sleeps() bool { return s.rest == asleep && s.ttl > s.awake }

// abandoned is false for a value that cannot be read.
func (s snapshot) abandoned() bool { return s.kind != 0 && s.record().State == store.StateAbandoned }

func (s snapshot) on(shelf store.Shelf) bool {
	switch shelf {
	case store.ShelfOpen:
		return s.book.listing == listed || s.abandoned() && !s.sleeps() && s.rest != unlisted
	case store.ShelfAsleep:
		return s.sleeps()
	case store.ShelfAll:
		return s.kind != completed || s.book.binding != [16]byte{}
	}
	return false
}
