// Package expiring is a sharded table whose entries expire, and which knows its size in bytes.
package expiring

import (
	"container/heap"
	"hash/maphash"
	"iter"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"
)

const (
	shardCount = 64
	sweepBatch = 64 // entries removed under one hold of a shard's lock
	sweepPause = time.Second
	never      = time.Duration(math.MaxInt64)
)

// A Value is what a Table holds. Its answers must not change while it is in the Table.
type Value interface {
	Size() int64  // the bytes that its entry costs, apart from the key
	Marked() bool // [Table.Marked] yields its key
}

// A Table removes expired entries from a timer, which does not keep it alive. Times are offsets from its creation.
type Table[V Value] struct {
	seed   maphash.Seed
	epoch  time.Time
	shards [shardCount]shard[V]
	size   atomic.Int64

	sweepAt atomic.Int64 // when the next sweep is due; written under timerMu
	timerMu sync.Mutex
	timer   *time.Timer
}

type shard[V Value] struct {
	sync.Mutex
	entries  map[string]*entry[V]
	queue    queue[V]
	marked   map[string]struct{}
	sleepers map[string]time.Duration // when each expires; its item in the queue says when it wakes
	puts     uint64
	_        [64]byte // whole cache lines each
}

type entry[V Value] struct {
	key      string
	place    int32 // in the queue
	revision uint64
	value    V
}

// New returns an empty Table.
func New[V Value]() *Table[V] {
	t := &Table[V]{seed: maphash.MakeSeed(), epoch: time.Now()}
	t.sweepAt.Store(int64(never))
	return t
}

// Size is the cost of all entries, with those that have expired but are not swept yet.
func (t *Table[V]) Size() int64 { return t.size.Load() }

// Time returns the time that an offset stands for.
func (t *Table[V]) Time(offset time.Duration) time.Time { return t.epoch.Add(offset) }

// Marked yields the keys of the marked values, without looking at the others. It holds no lock
// while it yields, so an entry may have changed or expired by then.
func (t *Table[V]) Marked() iter.Seq[string] {
	return func(yield func(string) bool) {
		var keys []string
		for i := range t.shards {
			s := &t.shards[i]
			for more := true; more; { // it wakes the sleepers that are due
				_, more = t.sweepShard(s)
			}
			s.Lock()
			keys = slices.AppendSeq(keys[:0], maps.Keys(s.marked))
			s.Unlock()
			for _, key := range keys {
				if !yield(key) {
					return
				}
			}
		}
	}
}

// Select yields what pick returns, for each value that it picks. pick is called under a lock, and must not use the Table.
func Select[V Value, R any](t *Table[V], pick func(key string, value V, now, expires time.Duration) (R, bool)) iter.Seq[R] {
	return func(yield func(R) bool) {
		var picked []R
		for i := range t.shards {
			s := &t.shards[i]
			s.Lock()
			picked = picked[:0]
			now := time.Since(t.epoch)
			for _, item := range s.queue {
				if expires := s.expires(item.entry); expires > now {
					if r, ok := pick(item.entry.key, item.entry.value, now, expires); ok {
						picked = append(picked, r)
					}
				}
			}
			s.Unlock()
			for _, r := range picked {
				if !yield(r) {
					return
				}
			}
		}
	}
}

// A Slot is the place of one key, locked until Unlock.
type Slot[V Value] struct {
	Now   time.Duration
	table *Table[V]
	shard *shard[V]
	key   string
	entry *entry[V]
}

// Lock locks the place of key.
func (t *Table[V]) Lock(key string) Slot[V] {
	s := &t.shards[maphash.String(t.seed, key)%shardCount]
	s.Lock()
	slot := Slot[V]{Now: time.Since(t.epoch), table: t, shard: s, key: key, entry: s.entries[key]}
	if slot.entry != nil && s.expires(slot.entry) <= slot.Now {
		slot.Delete()
	}
	return slot
}

// Unlock ends the use of the Slot.
func (s *Slot[V]) Unlock() { s.shard.Unlock() }

// Get returns the value, if there is one.
func (s *Slot[V]) Get() (value V, ok bool) {
	if s.entry == nil {
		return value, false
	}
	return s.entry.value, true
}

// Expires is when the value expires. There must be one.
func (s *Slot[V]) Expires() time.Duration { return s.shard.expires(s.entry) }

func (s *shard[V]) expires(e *entry[V]) time.Duration {
	if expires, asleep := s.sleepers[e.key]; asleep {
		return expires
	}
	return s.queue[e.place].due
}

// Revision is a number that no other Put to this key has had. There must be a value.
func (s *Slot[V]) Revision() uint64 { return s.entry.revision }

// Put sets the value, to expire after ttl.
func (s *Slot[V]) Put(value V, ttl time.Duration) {
	expires, growth, q := s.Now+ttl, value.Size(), &s.shard.queue
	if s.entry == nil {
		if s.shard.entries == nil {
			s.shard.entries, s.shard.marked, s.shard.sleepers = map[string]*entry[V]{}, map[string]struct{}{}, map[string]time.Duration{}
		}
		s.entry = &entry[V]{key: s.key, place: int32(len(*q))}
		s.shard.entries[s.key] = s.entry
		*q = append(*q, item[V]{entry: s.entry})
		growth += int64(len(s.key))
	} else {
		growth -= s.entry.value.Size()
	}
	s.entry.value, (*q)[s.entry.place].due = value, expires
	heap.Fix(q, int(s.entry.place))
	s.shard.puts++
	s.entry.revision = s.shard.puts
	delete(s.shard.sleepers, s.key)
	if value.Marked() {
		s.shard.marked[s.key] = struct{}{}
	} else {
		delete(s.shard.marked, s.key)
	}
	s.table.size.Add(growth)
	s.table.sweepBy(expires)
}

// Sleep keeps the marked value that was just Put out of [Table.Marked] for d, or until the next Put.
func (s *Slot[V]) Sleep(d time.Duration) {
	expires := s.Expires()
	s.shard.sleepers[s.key], s.shard.queue[s.entry.place].due = expires, min(s.Now+d, expires)
	heap.Fix(&s.shard.queue, int(s.entry.place))
	delete(s.shard.marked, s.key)
}

// Delete removes the value, if there is one.
func (s *Slot[V]) Delete() {
	if s.entry != nil {
		s.table.remove(s.shard, s.entry)
		s.entry = nil
	}
}

func (t *Table[V]) remove(s *shard[V], e *entry[V]) {
	heap.Remove(&s.queue, int(e.place))
	delete(s.marked, e.key)
	delete(s.sleepers, e.key)
	delete(s.entries, e.key)
	t.size.Add(-e.value.Size() - int64(len(e.key)))
	// Neither a map nor a slice shrinks by itself.
	if cap(s.queue) > 16 && len(s.queue) < cap(s.queue)/4 {
		s.entries, s.marked, s.queue = maps.Collect(maps.All(s.entries)), maps.Collect(maps.All(s.marked)), slices.Clone(s.queue)
		s.sleepers = maps.Collect(maps.All(s.sleepers))
	}
}

// MakeRoom removes expired entries until Size is at most size, and reports whether it is.
func (t *Table[V]) MakeRoom(size int64) bool {
	for i := 0; i < shardCount && t.Size() > size; {
		if _, more := t.sweepShard(&t.shards[i]); !more {
			i++
		}
	}
	return t.Size() <= size
}

// sweepShard removes one batch. Unless there is more, next is when the shard needs sweeping again.
func (t *Table[V]) sweepShard(s *shard[V]) (next time.Duration, more bool) {
	s.Lock()
	defer s.Unlock()
	now := time.Since(t.epoch)
	for range sweepBatch {
		if len(s.queue) == 0 {
			return never, false
		}
		first := &s.queue[0]
		if first.due > now {
			return first.due, false
		}
		if expires := s.expires(first.entry); expires > now {
			delete(s.sleepers, first.entry.key)
			s.marked[first.entry.key], first.due = struct{}{}, expires
			heap.Fix(&s.queue, 0)
		} else {
			t.remove(s, first.entry)
		}
	}
	return 0, true
}

func (t *Table[V]) sweep() {
	t.timerMu.Lock()
	t.sweepAt.Store(int64(never))
	t.timerMu.Unlock()
	soonest := never
	for i := 0; i < shardCount; {
		if next, more := t.sweepShard(&t.shards[i]); !more {
			soonest = min(soonest, next)
			i++
		}
	}
	t.sweepBy(soonest)
}

// sweepBy sees to a sweep within sweepPause of expires. The slack lets one sweep serve many entries.
func (t *Table[V]) sweepBy(expires time.Duration) {
	covered := func() bool { return expires == never || t.sweepAt.Load() <= int64(expires+sweepPause) }
	if covered() {
		return
	}
	t.timerMu.Lock()
	defer t.timerMu.Unlock()
	if covered() {
		return
	}
	if t.timer != nil {
		t.timer.Stop()
	}
	due, table := expires+sweepPause/4, weak.Make(t)
	t.sweepAt.Store(int64(due))
	t.timer = time.AfterFunc(due-time.Since(t.epoch), func() {
		if t := table.Value(); t != nil {
			t.sweep()
		}
	})
}

// A queue is a heap, with the entry that expires or wakes first on top.
type queue[V Value] []item[V]

type item[V Value] struct {
	due   time.Duration
	entry *entry[V]
}

func (q *queue[V]) Len() int           { return len(*q) }
func (q *queue[V]) Less(i, j int) bool { return (*q)[i].due < (*q)[j].due }
func (q *queue[V]) Push(x any)         { *q = append(*q, x.(item[V])) }

func (q *queue[V]) Swap(i, j int) {
	items := *q
	items[i], items[j] = items[j], items[i]
	items[i].entry.place, items[j].entry.place = int32(i), int32(j)
}

func (q *queue[V]) Pop() any {
	last := len(*q) - 1
	(*q)[last] = item[V]{}
	*q = (*q)[:last]
	return nil
}
