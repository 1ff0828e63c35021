package storetest_test

import (
	"bytes"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/idempotency/idempotency"
)

// A flawedStore keeps the contract but for the one mistake that flaw names.
type flawedStore struct {
	flaw    string
	limit   int  // of entries; 0 is none
	stalled bool // every call waits for its context
	// beforeWrite, if set, may change or refuse what a method is about to store.
	beforeWrite func(method string, c idempotency.Claim, before entry, e *entry) error

	mu      sync.Mutex
	entries map[string]entry
	buffer  []byte
	puts    time.Duration // a write is known by its new expiry, also while a simulated clock stands still
}

type entry struct {
	state             idempotency.State // what the holder was told, or abandoned, or completed
	owner             [16]byte
	fingerprint       idempotency.Fingerprint
	response          []byte
	leaseEnd, expires time.Time
	damaged           bool
	page              page // of a flawedNotebook
}

func (s *flawedStore) has(flaw string) bool { return s.flaw == flaw }

// change calls f on a copy of the entry, and stores the copy. A zero entry is none.
func (s *flawedStore) change(ctx context.Context, method string, c idempotency.Claim, f func(e *entry, gone bool) error) error {
	if s.stalled {
		if s.has(method + " ignores its deadline") {
			time.Sleep(time.Minute)
		}
		if <-ctx.Done(); s.has("a timeout is a lost lock") {
			return idempotency.ErrLockLost
		}
		return ctx.Err()
	}
	if strings.HasSuffix(s.flaw, " in two steps") && !s.has(method+" in two steps") {
		time.Sleep(time.Millisecond) // so that it comes between the two
	}
	id := c.ID
	if s.has("IDs are cut short") {
		id = id[:30]
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[id]
	if time.Now().After(e.expires) && !s.has(method+" sees expired entries") || e.damaged && s.has("damage is a miss") {
		e = entry{}
	}
	if e.damaged && (method != "Forget" || s.has("damage cannot be forgotten")) {
		return idempotency.ErrCorruptRecord
	}
	before := e
	if s.has(method + " in two steps") {
		s.mu.Unlock()
		time.Sleep(2 * time.Millisecond)
		s.mu.Lock()
	}
	err := f(&e, e.state == 0)
	if s.beforeWrite != nil && e.expires != before.expires {
		if err := s.beforeWrite(method, c, before, &e); err != nil {
			return err
		}
	}
	if e.state == 0 && before.state != 0 {
		delete(s.entries, id)
	} else if e.expires != before.expires {
		s.entries[id] = e
	}
	return err
}

func (s *flawedStore) holds(method string, c idempotency.Claim, e *entry) bool {
	owns := e.owner == c.Owner || s.has(method+" without an owner check") ||
		s.has("owners compare by prefix") && bytes.Equal(e.owner[:8], c.Owner[:8])
	locked := e.state == idempotency.StateAcquired || e.state == idempotency.StateRecovered ||
		e.state == idempotency.StateAbandoned && s.has("Abandon keeps the hold")
	return owns && locked && (!s.has(method+" needs a live lease") || time.Now().Before(e.leaseEnd))
}

func (s *flawedStore) put(e *entry, c idempotency.Claim, state idempotency.State) {
	now := time.Now()
	s.puts++
	*e = entry{state: state, owner: c.Owner, fingerprint: c.Fingerprint, leaseEnd: now, expires: now.Add(c.CacheDuration + s.puts)}
	if state != idempotency.StateAcquired && state != idempotency.StateRecovered {
		return
	}
	switch {
	case s.has("leases round down to seconds"):
		c.LockTTL = c.LockTTL.Truncate(time.Second)
	case s.has("leases never end"):
		c.LockTTL = time.Hour
	case s.has("milliseconds in 32 bits"):
		c.LockTTL = time.Duration(int32(c.LockTTL.Milliseconds())) * time.Millisecond
	case s.has("a crash is forgotten"):
		c.CacheDuration = 0
	case s.has("a crash expires from Acquire"):
		c.CacheDuration -= c.LockTTL
	}
	e.leaseEnd, e.expires = now.Add(c.LockTTL), now.Add(c.LockTTL+c.CacheDuration+s.puts)
}

func (s *flawedStore) Acquire(ctx context.Context, c idempotency.Claim) (found idempotency.Record, err error) {
	err = s.change(ctx, "Acquire", c, func(e *entry, gone bool) error {
		found = idempotency.Record{State: idempotency.StateAbandoned, Fingerprint: e.fingerprint, Response: e.response}
		if s.has("the claim's fingerprint is echoed") {
			found.Fingerprint = c.Fingerprint
		}
		switch {
		case gone:
			found.State = idempotency.StateAcquired
			s.put(e, c, found.State)
			return s.makeRoom(e)
		case e.state == idempotency.StateCompleted:
			found.State = e.state
			if s.has("a replay extends") {
				e.expires = time.Now().Add(c.CacheDuration)
			} else if s.has("a buffer is reused") {
				s.buffer = append(s.buffer[:0], e.response...)
				found.Response = s.buffer
			}
		case s.holds("Acquire", c, e) && !s.has("a claim conflicts with itself"):
			if found.State = e.state; s.has("a repeated claim renews") {
				s.put(e, c, e.state)
			} else if s.has("a repeated takeover is new") {
				found.State = idempotency.StateAcquired
			}
		case time.Now().Before(e.leaseEnd) && (!c.TakeOver || !s.has("TakeOver steals")):
			found.State = idempotency.StateLocked
		case (c.TakeOver || s.has("takeover unasked")) && (c.Fingerprint == e.fingerprint || s.has("takeover with any fingerprint")) &&
			(c.Owner != e.owner || s.has("takeover by the same owner")):
			found.State = idempotency.StateRecovered
			s.put(e, c, found.State)
		}
		return nil
	})
	return found, err
}

func (s *flawedStore) makeRoom(e *entry) error {
	if s.limit == 0 || len(s.entries) < s.limit {
		return nil
	}
	if s.has("eviction") {
		clear(s.entries)
		return nil
	}
	*e = entry{}
	return idempotency.ErrStoreFull
}

func (s *flawedStore) Renew(ctx context.Context, c idempotency.Claim) error {
	return s.change(ctx, "Renew", c, func(e *entry, gone bool) error {
		switch expires := e.expires; {
		case gone && s.has("Renew makes an entry"):
			s.put(e, c, idempotency.StateAcquired)
		case !s.holds("Renew", c, e):
			return idempotency.ErrLockLost
		case s.has("Renew does nothing"):
		case s.has("Renew leaves the expiry"):
			s.put(e, c, e.state)
			e.expires = expires.Add(1)
		default:
			s.put(e, c, e.state)
		}
		return nil
	})
}

func (s *flawedStore) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	return s.change(ctx, "Complete", c, func(e *entry, gone bool) error {
		again := e.state == idempotency.StateCompleted && e.fingerprint == c.Fingerprint && bytes.Equal(e.response, response)
		switch {
		case s.has("64 bytes are too large") && len(response) >= 64:
			return idempotency.ErrResponseTooLarge
		case gone && !s.has("Complete needs an entry"), s.holds("Complete", c, e), again && s.has("a repeated Complete extends"):
			s.put(e, c, idempotency.StateCompleted)
			if e.response = response; s.has("responses are text") {
				e.response = []byte(strings.ToValidUTF8(string(response), "?"))
			} else if s.has("responses are cut at 64 KiB") {
				e.response = response[:min(len(response), 64<<10)]
			}
		case !again || s.has("Complete cannot be repeated"):
			return idempotency.ErrLockLost
		}
		return nil
	})
}

func (s *flawedStore) Release(ctx context.Context, c idempotency.Claim) error {
	return s.change(ctx, "Release", c, func(e *entry, _ bool) error {
		switch {
		case !s.holds("Release", c, e):
		case e.state == idempotency.StateRecovered && !s.has("Release forgets a crash"):
			s.put(e, c, idempotency.StateAbandoned)
		default:
			*e = entry{}
		}
		return nil
	})
}

func (s *flawedStore) Abandon(ctx context.Context, c idempotency.Claim) error {
	return s.change(ctx, "Abandon", c, func(e *entry, gone bool) error {
		if gone && !s.has("Abandon needs an entry") || s.holds("Abandon", c, e) {
			s.put(e, c, idempotency.StateAbandoned)
		}
		return nil
	})
}

func (s *flawedStore) Forget(ctx context.Context, id string) error {
	return s.change(ctx, "Forget", idempotency.Claim{ID: id}, func(e *entry, gone bool) error {
		switch {
		case gone:
			return idempotency.ErrNotFound
		case time.Now().Before(e.leaseEnd) && !s.has("Forget breaks a live lock"):
			return idempotency.ErrInProgress
		}
		*e = entry{}
		return nil
	})
}
