package testmodel

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
)

// twoSteps asks first, and takes over later whatever has happened since.
type twoSteps struct{ idempotency.Store }

func (s twoSteps) Acquire(ctx context.Context, c idempotency.Claim) (idempotency.Record, error) {
	look := c
	look.TakeOver = false
	found, err := s.Store.Acquire(ctx, look)
	if err != nil || found.State != idempotency.StateAbandoned || !c.TakeOver {
		return found, err
	}
	time.Sleep(time.Millisecond)
	if found, err = s.Store.Acquire(ctx, c); found.State == idempotency.StateLocked {
		found.State = idempotency.StateRecovered
	}
	return found, err
}

// hidesLoss reports a Complete as done when it was refused.
type hidesLoss struct{ idempotency.Store }

func (s hidesLoss) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	if err := s.Store.Complete(ctx, c, response); !errors.Is(err, idempotency.ErrLockLost) {
		return err
	}
	return nil
}

// forgetsCrash frees the key of an abandoned run.
type forgetsCrash struct{ idempotency.Store }

func (s forgetsCrash) Abandon(ctx context.Context, c idempotency.Claim) error {
	return s.Release(ctx, c)
}

func TestBrokenStoresAreCaught(t *testing.T) {
	for _, store := range []idempotency.Store{
		twoSteps{idempotency.NewMemoryStore()}, hidesLoss{idempotency.NewMemoryStore()}, forgetsCrash{idempotency.NewMemoryStore()},
	} {
		require.ErrorContains(t, verify(t.Context(), store, 1000), "no order of these calls", "%T", store)
	}
}

func TestHistoriesReachEveryResult(t *testing.T) {
	type kind struct {
		method method
		state  idempotency.State
		err    error
	}
	const all = 5 + 2 + 2 + 1 + 1 + 3 // of Acquire, Renew, Complete, Release, Abandon and Forget
	seen, store := map[kind]bool{}, idempotency.NewMemoryStore()
	for seed := uint64(0); seed < 40 || len(seen) < all && seed < 1000; seed++ {
		history, err := record(t.Context(), store, seed)
		require.NoError(t, err)
		for _, op := range history {
			r := op.Output.(result)
			seen[kind{op.Input.(call).method, r.state, r.err}] = true
		}
	}
	require.Len(t, seen, all)
}
