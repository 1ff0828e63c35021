package crashtest

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/idempotency/idempotency/internal/backoff"
	"github.com/idempotency/idempotency/store"
)

// locks are those that one process holds.
type locks struct {
	records *records

	mu   sync.Mutex
	held map[[16]byte]lock // by their owners
}

type lock struct {
	values    context.Context // a wrapper around the store may need them
	claim     store.Claim
	recovered bool
}

func (l *locks) took(ctx context.Context, c store.Claim, state store.State) {
	l.records.update(c.ID, func(op *operation) { op.unfinished = true })
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held == nil {
		l.held = map[[16]byte]lock{}
	}
	l.held[c.Owner] = lock{context.WithoutCancel(ctx), c, state == store.StateRecovered}
}

// gaveUp returns the lock, if the claim held one.
func (l *locks) gaveUp(c store.Claim) (lock, bool) {
	l.mu.Lock()
	held, ok := l.held[c.Owner]
	delete(l.held, c.Owner)
	l.mu.Unlock()
	if ok {
		l.records.wrote(c.ID)
	}
	return held, ok
}

func (l *locks) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.held)
}

// awaitSaves gives a process that has answered the time to repeat a failed store call in the background.
func (l *locks) awaitSaves(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	backoff.Policy{First: 100 * time.Microsecond, Longest: 10 * time.Millisecond}.Retry(ctx, func() bool { return l.count() == 0 })
}

// expire lets the leases of a dead process run out, at once. By the store's contract, Abandon leaves the same entry.
func (l *locks) expire() error {
	var longest time.Duration
	for _, held := range l.held {
		longest = max(longest, held.claim.LockTTL)
	}
	l.records.pass(longest)
	for _, held := range l.held {
		ctx, cancel := context.WithTimeout(held.values, patience)
		err := l.records.store.Abandon(ctx, held.claim)
		cancel()
		if err != nil {
			return fmt.Errorf("crashtest: cannot end the lease of the killed process: %w", err)
		}
		l.records.wrote(held.claim.ID)
	}
	return nil
}
