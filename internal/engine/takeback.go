package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/idempotency/idempotency/internal/backlog"
	"github.com/idempotency/idempotency/internal/backoff"
	"github.com/idempotency/idempotency/store"
)

const (
	// Past maxTakeBacks no claim is sent. One that nobody takes back would look like a crash, if it arrived.
	maxTakeBacks = 1 << 14
	maxReleasers = 256

	// When a stalled store wakes, the first release can overtake the claim.
	releasesOfEach = 3
	releasePause   = 250 * time.Millisecond
)

var errTooManyTakeBacks = errors.New("the store has not answered for so long that no more claims are sent until it does")

// takeBacks releases the claims that failed, since they may have arrived all the same.
type takeBacks struct {
	release   func(context.Context, store.Claim) error
	releasers backlog.Backlog

	mu      sync.Mutex // guards the rest
	queue   []*failedClaim
	byID    map[string][]*failedClaim // with those that a releaser has taken from the queue
	count   int
	working int
}

type failedClaim struct {
	values context.Context // a wrapper around the store may need them
	claim  store.Claim
	giveUp time.Time

	// These belong to the releaser that has taken it.
	due      time.Time
	releases int
}

func (t *takeBacks) full() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.count >= maxTakeBacks
}

func (t *takeBacks) add(values context.Context, claim store.Claim) {
	claim.Label = "" // which can be large
	failed := &failedClaim{values: context.WithoutCancel(values), claim: claim, giveUp: time.Now().Add(claim.LockTTL + claim.CacheDuration)}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID == nil {
		t.byID = map[string][]*failedClaim{}
	}
	t.queue, t.byID[claim.ID] = append(t.queue, failed), append(t.byID[claim.ID], failed)
	if t.count++; t.working < maxReleasers {
		t.working++
		t.releasers.Go(context.Background(), forever, t.work)
	}
}

// waiting returns the first few and the last few failed claims for one ID. Those are the ones that a stalled store has.
func (t *takeBacks) waiting(id string) (claims []store.Claim) {
	const few = 4
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, failed := range t.byID[id] {
		if i < few || i >= len(t.byID[id])-few {
			claims = append(claims, failed.claim)
		}
	}
	return claims
}

func (t *takeBacks) work(stopped context.Context) {
	for failed := t.next(nil, false); failed != nil; {
		ctx, cancel := context.WithDeadline(failed.values, failed.giveUp)
		stop := context.AfterFunc(stopped, cancel)
		failures := 0
		released := stopped.Err() == nil && backoff.Sleep(ctx, time.Until(failed.due)) && retries.Retry(ctx, func() bool {
			// One claim that the store will not release must not hold up the others.
			if t.release(ctx, failed.claim) == nil {
				failed.releases++
				return true
			}
			failures++
			return failures == 8
		})
		stop()
		cancel()
		failed.due = time.Now().Add(releasePause)
		failed = t.next(failed, released && failed.releases < releasesOfEach)
	}
}

// next queues the claim that a releaser has worked on again, or drops it. It returns nil to end the releaser.
func (t *takeBacks) next(last *failedClaim, again bool) *failedClaim {
	t.mu.Lock()
	defer t.mu.Unlock()
	if again {
		t.queue = append(t.queue, last)
	} else if last != nil {
		id := last.claim.ID
		if t.byID[id] = slices.DeleteFunc(t.byID[id], func(f *failedClaim) bool { return f == last }); len(t.byID[id]) == 0 {
			delete(t.byID, id)
		}
		t.count--
	}
	if len(t.queue) == 0 {
		t.working--
		return nil
	}
	first := t.queue[0]
	t.queue[0], t.queue = nil, t.queue[1:]
	return first
}

// stop gives up on all claims. Those that have arrived will count as abandoned runs, which is the safe side.
func (t *takeBacks) stop() { t.releasers.Stop() }
