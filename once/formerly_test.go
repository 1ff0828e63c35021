package once_test

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/store"
)

func TestRenamedStepFindsWhatItsOldNameStored(t *testing.T) {
	anywhere(t, func(t *testing.T, s *shop) {
		s.function(inOrder(s.step("charge", s.undo("refund")), timesOut)).isNoAnswer(t)
		renamed := s.step("capture", once.Formerly("take"), once.Formerly("charge"), s.undo("refund"))
		s.function(inOrder(renamed, s.step("ship"), declines)).isRefused(t, errDeclined)
		s.did("charge ship refund")
		assert.Empty(t, s.onCall().doubts())

		s.function(renamed).mustPay(t, "new")
		s.did("charge ship refund capture")
	})
}

func TestRenamedStepRepeatsUnderTheKeyThatWasSent(t *testing.T) {
	anywhere(t, func(t *testing.T, s *shop) {
		s.will("charge", timesOut)
		s.will("capture", timesOut)
		s.will("refund", timesOut)
		key := once.KeyLifetime(day)
		s.function(s.step("charge", key)).isNoAnswer(t)
		second := s.function(inOrder(s.step("capture", key, once.Formerly("charge"), s.undo("refund", key)), declines))
		second.isNoAnswer(t)
		second.isNoAnswer(t)
		third := s.step("collect", key, once.Formerly("capture"), once.Formerly("charge"), s.undo("refund", key))
		s.function(inOrder(third, declines)).isRefused(t, errDeclined)
		s.did("charge capture capture refund refund")
		assert.Len(t, slices.Compact(slices.Concat(s.keys["charge"], s.keys["capture"])), 1)
		assert.Len(t, slices.Compact(s.keys["refund"]), 1)
	})
}

func TestFormerlyReleasesAStepThatWasHeld(t *testing.T) {
	inMemory(t, "Run", func(t *testing.T, s *shop) {
		s.function(inOrder(s.step("charge"), timesOut)).isNoAnswer(t)
		s.function(inOrder(s.step("capture"), s.step("ship"))).isNoAnswer(t)
		mended := s.function(inOrder(s.step("capture", once.Formerly("charge")), s.step("ship")))
		mended.run(t)
		time.Sleep(20 * time.Minute)
		s.did("charge ship")
	})
}

// During a rolling deploy, the old version may resume what the new one began.
func TestOldNameNeverRunsWhatTheNewOneDid(t *testing.T) {
	inMemory(t, "a step", func(t *testing.T, s *shop) {
		s.function(inOrder(s.step("capture", once.Formerly("charge")), timesOut)).isNoAnswer(t)
		_, _ = s.function(s.step("charge")).pay(t, "k")
		s.did("capture")
	})
}

// renamed is the function "pay" under a new name.
func (s *shop) renamed(flow work) *payer {
	cfg := s.config()
	cfg.LockTTL = 2 * time.Second
	p := &payer{guard: newGuard(s.t, cfg)}
	p.Func = once.Define(p.guard, "order", func(ctx context.Context, _ int) (string, error) { return "renamed", flow(ctx) }, once.Formerly("pay"))
	return p
}

func TestRenamedFunctionFindsWhatItsOldNameStored(t *testing.T) {
	anywhere(t, func(t *testing.T, s *shop) {
		first := s.function(nil).mustPay(t, "completed")
		s.will("charge", timesOut)
		s.function(s.order(day)).isNoAnswer(t)

		p := s.renamed(s.order(day))
		assert.Equal(t, first, p.mustPay(t, "completed"))
		_, err := p.Do(t.Context(), "user:1", "completed", 200)
		assert.ErrorIs(t, err, idempotency.ErrMismatch)

		assert.ErrorIs(t, p.get(t), idempotency.ErrOutcomeUnknown)
		require.NoError(t, p.signal(t, "paid", 100))
		p.run(t)
		eventually(t, func() bool { return p.get(t) == nil })
		assert.Equal(t, "renamed", p.mustPay(t, "k"))
		s.did("reserve charge charge ship")
		assert.Len(t, slices.Compact(s.keys["charge"]), 1)
	})
}

func TestOldNameOfAFunctionNeverRunsWhatTheNewOneDid(t *testing.T) {
	inMemory(t, "the new version first", func(t *testing.T, s *shop) {
		s.renamed(s.step("charge")).mustPay(t, "k")
		_, _ = s.function(s.step("charge")).pay(t, "k")
		s.did("charge")
	})
}

func TestDuplicatesOfARenamedFunctionAgreeOnItsNewName(t *testing.T) {
	everywhere(t, func(t *testing.T, s *shop) {
		p := s.renamed(s.step("charge"))
		for i := range 10 {
			var duplicates sync.WaitGroup
			for range 4 {
				duplicates.Go(func() {
					if _, err := p.pay(t, strconv.Itoa(i)); err != nil {
						assert.ErrorIs(t, err, idempotency.ErrInProgress)
					}
				})
			}
			duplicates.Wait()
		}
		assert.Len(t, s.keys["charge"], 10)
	})
}

// A crossedStore answers as if a duplicate had come between two calls: it shows the former name's key as taken, once to each method.
type crossedStore struct {
	*idempotency.MemoryStore
	completed, inspected atomic.Bool
}

func (s *crossedStore) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	if err := s.MemoryStore.Complete(ctx, c, response); s.completed.Swap(true) {
		return err
	}
	return idempotency.ErrLockLost
}

func (s *crossedStore) Inspect(ctx context.Context, id string) (store.Entry, error) {
	if s.inspected.Swap(true) {
		return s.MemoryStore.Inspect(ctx, id)
	}
	return store.Entry{ID: id, Record: store.Record{State: store.StateLocked}}, nil
}

func TestCallThatADuplicateOvertakesAtTheFormerNameIsInProgress(t *testing.T) {
	inMemory(t, "", func(t *testing.T, s *shop) {
		s.store = &crossedStore{MemoryStore: idempotency.NewMemoryStore()}
		p := s.renamed(s.step("charge"))
		p.fails(t, "k", idempotency.ErrInProgress)
		assert.ErrorIs(t, p.get(t), idempotency.ErrInProgress)
		assert.Equal(t, "renamed", p.mustPay(t, "k"))
		s.function(s.step("charge")).fails(t, "k", idempotency.ErrInvalidRecord)
		s.did("charge")
	})
}

func TestCallerFindsItsCallToARenamedFunction(t *testing.T) {
	inMemory(t, "a handler", func(t *testing.T, s *shop) {
		s.site(inOrder(calls(s.function(s.step("charge")), 100), timesOut)).post("k", "")
		assert.Equal(t, http.StatusOK, s.site(inOrder(calls(s.renamed(s.step("charge")), 100), s.step("ship"))).post("k", "").status)
		s.did("charge ship")
		assert.Empty(t, s.onCall().doubts())
	})
}

func TestRecordUnderAFormerNameIsNotTakenForTheResultOfACall(t *testing.T) {
	inMemory(t, "a handler", func(t *testing.T, s *shop) {
		down := &overtakenStore{MemoryStore: s.store.(*idempotency.MemoryStore), before: func() { panic("killed") }}
		survive(func() { s.site(calls(newPayer(t, once.Config{Store: down}, nil), 100)).post("k", "") })
		renamed := s.renamed(s.step("charge", once.KeyLifetime(day)))
		s.will("charge", timesOut)
		renamed.isNoAnswer(t)

		s.site(timesOut).post("k", "") // it does not come to the call
		assert.Len(t, s.onCall().doubts(), 2, "the request and the function")
		assert.Equal(t, http.StatusOK, s.site(calls(renamed, 100)).post("k", "").status)
		assert.Empty(t, s.onCall().doubts())
	})
}

func TestFormerNameIsTaken(t *testing.T) {
	guard, fn := newPayer(t, once.Config{}, nil).guard, func(context.Context, int) (string, error) { return "", nil }
	assert.Panics(t, func() { once.Define(guard, "order", fn, once.Formerly("pay")) })

	s := newShop(t, idempotency.NewMemoryStore(), nil)
	s.function(inOrder(s.step("charge"), timesOut)).isNoAnswer(t)
	s.function(inOrder(s.step("charge"), s.step("capture", once.Formerly("charge")))).fails(t, "k", idempotency.ErrInvalidConfig)
}
