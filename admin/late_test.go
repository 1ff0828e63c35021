package admin

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/store"
)

// A stalledStore gets no renewal through, nor its first amendment.
type stalledStore struct {
	*idempotency.MemoryStore
	amended atomic.Bool
}

func (*stalledStore) Renew(context.Context, idempotency.Claim) error { return errCut }

func (s *stalledStore) Amend(ctx context.Context, a store.Amendment) error {
	if !s.amended.Swap(true) {
		return errCut
	}
	return s.MemoryStore.Amend(ctx, a)
}

func TestRunThatGoesOnAfterAClearOrAFailIsInDoubtAgain(t *testing.T) {
	for i := range 4 {
		step, kind := []string{"", "charge"}[i%2], []Kind{KindClear, KindFail}[i/2]
		synctest.Test(t, func(t *testing.T) {
			memory, charges := idempotency.NewMemoryStore(), 0
			frozen, s := newShop(t, Config{Store: &stalledStore{MemoryStore: memory}}), newShop(t, Config{Store: memory})
			charge := func() int { time.Sleep(time.Hour); charges++; return charges }
			do := func(ctx context.Context) (err error) {
				if step == "" {
					charge()
				} else {
					_, err = once.Step(ctx, step, func(context.Context, string) (int, error) { return charge(), nil })
				}
				return err
			}
			go frozen.pay("k", do)
			time.Sleep(time.Minute)
			id := s.mw.ID("user:42", "k")
			require.NoError(t, s.settle(t.Context(), kind, id, byAlice.step(step)))
			time.Sleep(time.Hour)

			op, err := s.Inspect(t.Context(), id)
			require.NoError(t, err)
			assert.Equal(t, []any{true, StateAbandoned}, []any{op.InDoubt, op.State})
			assert.NotEqual(t, 201, s.pay("k", do).Code)
			assert.Equal(t, 1, charges)
			assert.NoError(t, s.Confirm(t.Context(), id, byAlice.step(step)))
		})
	}
}

func TestFailedOperationRepeatsNoStepWhoseClearCameTooEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory, attempts := idempotency.NewMemoryStore(), 0
		frozen, s := newShop(t, Config{Store: &stalledStore{MemoryStore: memory}}), newShop(t, Config{Store: memory})
		do := func(ctx context.Context) error {
			_, err := once.Step(ctx, "ship", func(context.Context, string) (int, error) {
				attempts++
				time.Sleep(time.Hour)
				return 0, errCut
			}, once.KeyLifetime(24*time.Hour))
			return err
		}
		go frozen.pay("k", do)
		time.Sleep(time.Minute)
		id := s.mw.ID("user:42", "k")
		require.NoError(t, s.Clear(t.Context(), id, byAlice.step("ship")))
		require.NoError(t, s.Fail(t.Context(), id, byBob.at(s.inspect(id).Version)))
		time.Sleep(time.Hour)

		assert.Equal(t, 409, s.pay("k", do).Code)
		assert.Equal(t, 1, attempts)
		assert.True(t, s.inspect(id).InDoubt)

		require.NoError(t, s.Clear(t.Context(), id, byBob.step("ship")))
		assert.Equal(t, 422, s.pay("k", do).Code)
		assert.Equal(t, 1, attempts)
	})
}
