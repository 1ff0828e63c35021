package engine

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/store"
)

// A silentStore fails every claim, and every release until it is back.
type silentStore struct {
	store.Store
	claims atomic.Int32
	isBack atomic.Bool
}

var errSilent = errors.New("no answer")

func (s *silentStore) Acquire(context.Context, store.Claim) (store.Record, error) {
	s.claims.Add(1)
	return store.Record{}, errSilent
}

func (s *silentStore) Release(context.Context, store.Claim) error {
	if !s.isBack.Load() {
		return errSilent
	}
	return nil
}

func TestNoClaimIsSentThatCouldNotBeTakenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent := new(silentStore)
		e, err := New(Config{Store: silent, Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		e.takeBacks.count = maxTakeBacks - 2
		begin := func(key int) {
			_, _, refused := e.Begin(t.Context(), Request{ID: RequestID("", "", strconv.Itoa(key))}, new(Event))
			assert.ErrorIs(t, refused, refusal.StoreUnavailable)
		}
		for key := range 5 {
			begin(key)
		}
		assert.EqualValues(t, 2, silent.claims.Load())

		silent.isBack.Store(true)
		time.Sleep(time.Minute)
		begin(5)
		assert.EqualValues(t, 3, silent.claims.Load(), "there is room again")
		require.NoError(t, e.Shutdown(t.Context()))
	})
}
