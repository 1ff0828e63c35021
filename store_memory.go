package idempotency

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/idempotency/idempotency/internal/expiring"
)

// A MemoryStore is a [Store] for one process. A restart forgets everything in it.
//
// When it is full it refuses new operations and goes on replaying old ones, since evicting
// a record would let its operation run again. It needs no closing.
type MemoryStore struct {
	table    *expiring.Table[memoryEntry]
	maxBytes int64
}

// A MemoryOption configures a [MemoryStore].
type MemoryOption func(*MemoryStore)

// WithMaxBytes sets the size at which the store refuses new operations; those under way still
// complete. The default, 512 MiB, holds 24 hours of about 12 responses of 256 bytes a second.
func WithMaxBytes(n int64) MemoryOption {
	return func(s *MemoryStore) { s.maxBytes = n }
}

// NewMemoryStore returns an empty store.
func NewMemoryStore(opts ...MemoryOption) *MemoryStore {
	s := &MemoryStore{table: expiring.New[memoryEntry](), maxBytes: 512 << 20}
	for _, opt := range opts {
		opt(s)
	}
	return s
}

func (s *MemoryStore) flaw() string {
	switch {
	case s.table == nil:
		return "was not made by NewMemoryStore"
	case s.maxBytes <= 0:
		return fmt.Sprintf("has WithMaxBytes(%d); the limit must be positive", s.maxBytes)
	}
	return ""
}

type memoryEntry struct {
	fingerprint Fingerprint
	response    []byte
	lock        *memoryLock // nil once completed
}

type memoryLock struct {
	owner    [16]byte
	state    State // what its owner was told, or StateAbandoned once it has let go
	leaseEnd time.Duration
}

// entryOverhead is the heap that an entry takes beside its ID and response.
const entryOverhead = 176

// Size implements expiring.Value. The eighth is about what the allocator rounds a response up by.
func (e memoryEntry) Size() int64 { return entryOverhead + int64(cap(e.response)+cap(e.response)/8) }

func (e *memoryEntry) heldBy(c Claim) bool {
	return e.lock != nil && e.lock.owner == c.Owner && e.lock.state.HasLock()
}

func putLock(slot *expiring.Slot[memoryEntry], c Claim, state State) {
	lease := c.LockTTL
	if state == StateAbandoned {
		lease = 0
	}
	slot.Put(memoryEntry{fingerprint: c.Fingerprint, lock: &memoryLock{c.Owner, state, slot.Now + lease}}, lease+c.CacheDuration)
}

// Acquire implements [Store].
func (s *MemoryStore) Acquire(_ context.Context, c Claim) (Record, error) {
	room := s.maxBytes - entryOverhead - int64(len(c.ID))
	record, err := s.acquire(c, room)
	if err != nil && s.table.MakeRoom(room) {
		return s.acquire(c, room)
	}
	return record, err
}

func (s *MemoryStore) acquire(c Claim, room int64) (Record, error) {
	slot := s.table.Lock(c.ID)
	defer slot.Unlock()
	e, found := slot.Get()
	state := StateAbandoned
	switch {
	case !found && s.table.Size() > room:
		return Record{}, ErrStoreFull
	case !found:
		putLock(&slot, c, StateAcquired)
		return Record{State: StateAcquired}, nil
	case e.lock == nil:
		state = StateCompleted
	case e.heldBy(c):
		state = e.lock.state
	case slot.Now < e.lock.leaseEnd:
		state = StateLocked
	case c.TakeOver && c.Fingerprint == e.fingerprint && c.Owner != e.lock.owner:
		state = StateRecovered
		putLock(&slot, c, state)
	}
	return Record{State: state, Fingerprint: e.fingerprint, Response: e.response}, nil
}

// Renew implements [Store].
func (s *MemoryStore) Renew(_ context.Context, c Claim) error {
	slot := s.table.Lock(c.ID)
	defer slot.Unlock()
	e, _ := slot.Get()
	if !e.heldBy(c) {
		return ErrLockLost
	}
	putLock(&slot, c, e.lock.state)
	return nil
}

// Complete implements [Store].
func (s *MemoryStore) Complete(_ context.Context, c Claim, response []byte) error {
	if int64(len(response)) > max(s.maxBytes, 64) {
		return ErrResponseTooLarge
	}
	slot := s.table.Lock(c.ID)
	defer slot.Unlock()
	switch e, found := slot.Get(); {
	case !found || e.heldBy(c):
		slot.Put(memoryEntry{fingerprint: c.Fingerprint, response: response}, c.CacheDuration)
	case e.lock != nil || e.fingerprint != c.Fingerprint || !bytes.Equal(e.response, response):
		return ErrLockLost
	}
	return nil
}

// Release implements [Store].
func (s *MemoryStore) Release(_ context.Context, c Claim) error {
	slot := s.table.Lock(c.ID)
	defer slot.Unlock()
	switch e, _ := slot.Get(); {
	case !e.heldBy(c):
	case e.lock.state == StateRecovered:
		putLock(&slot, c, StateAbandoned)
	default:
		slot.Delete()
	}
	return nil
}

// Abandon implements [Store].
func (s *MemoryStore) Abandon(_ context.Context, c Claim) error {
	slot := s.table.Lock(c.ID)
	defer slot.Unlock()
	if e, found := slot.Get(); !found || e.heldBy(c) {
		putLock(&slot, c, StateAbandoned)
	}
	return nil
}

// Forget implements [Store].
func (s *MemoryStore) Forget(_ context.Context, id string) error {
	slot := s.table.Lock(id)
	defer slot.Unlock()
	switch e, found := slot.Get(); {
	case !found:
		return ErrNotFound
	case e.lock != nil && slot.Now < e.lock.leaseEnd:
		return ErrInProgress
	}
	slot.Delete()
	return nil
}
