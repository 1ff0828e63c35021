package idempotency_test

// A store that stalls, or code around it that panics.

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/internal/test/testredis"
)

// A frozenStore lets each call time out. The claims that it was sent arrive when it thaws.
type frozenStore struct {
	idempotency.Store
	mu     sync.Mutex
	frozen bool
	claims []idempotency.Claim
}

func (s *frozenStore) stalls(ctx context.Context, claims ...idempotency.Claim) bool {
	s.mu.Lock()
	frozen := s.frozen
	if frozen {
		s.claims = append(s.claims, claims...)
	}
	s.mu.Unlock()
	if frozen {
		<-ctx.Done()
	}
	return frozen
}

func (s *frozenStore) setFrozen(t *testing.T, frozen bool) (arrived int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.claims {
		_, err := s.Store.Acquire(t.Context(), c)
		require.NoError(t, err)
	}
	arrived, s.frozen, s.claims = len(s.claims), frozen, nil
	return arrived
}

func (s *frozenStore) Acquire(ctx context.Context, c idempotency.Claim) (idempotency.Record, error) {
	if s.stalls(ctx, c) {
		return idempotency.Record{}, ctx.Err()
	}
	return s.Store.Acquire(ctx, c)
}

func (s *frozenStore) Release(ctx context.Context, c idempotency.Claim) error {
	if s.stalls(ctx) {
		return ctx.Err()
	}
	return s.Store.Release(ctx, c)
}

func TestEveryKeyWorksAfterAnOutage(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		requests int
		pause    time.Duration // between the thaw and the retries
	}{"retried at once": {1000, 0}, "more than are remembered": {17_000, time.Minute}} {
		if c.requests > 1000 && !testenv.Full() { // under the race detector, so many goroutines take gigabytes
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				store := &frozenStore{Store: idempotency.NewMemoryStore(), frozen: true}
				s := newServer(t, idempotency.Config{
					Store: store, Scope: idempotency.ScopeGlobal, StoreTimeout: time.Second, OnAbandoned: idempotency.AbandonedReject,
				})
				h := s.mw.Handler(s.counting(charge))
				var wg sync.WaitGroup
				for i := range c.requests {
					wg.Go(func() {
						r, _ := call(h, header("Idempotency-Key", strconv.Itoa(i)))
						assert.Equal(t, http.StatusServiceUnavailable, r.status)
					})
					if i%100 == 0 {
						time.Sleep(300 * time.Millisecond)
					}
				}
				wg.Wait()
				assert.Less(t, store.setFrozen(t, false), 16_900, "claims that were sent, and so are remembered")
				time.Sleep(c.pause)
				for i := range c.requests {
					r, _ := call(h, header("Idempotency-Key", strconv.Itoa(i)))
					r.isFirst(t, http.StatusCreated)
				}
				s.ran(c.requests, 0)
				assert.LessOrEqual(t, strings.Count(s.log.String(), "\n"), 6, "lines in the log")
			})
		})
	}
}

func TestEveryKeyWorksAfterRedisWasFrozen(t *testing.T) {
	t.Parallel()
	redisServer, requests := testredis.Start(t), 300
	if testenv.Full() {
		requests = 6000
	}
	s := newServer(t, idempotency.Config{
		Store: idempotency.NewRedisStore(testredis.Client(t, redisServer.Addr())), Scope: idempotency.ScopeGlobal,
		StoreTimeout: 500 * time.Millisecond, LockTTL: time.Hour,
	})
	s.listen(s.mw.Handler(s.counting(charge)))
	s.retry("warm-up")
	redisServer.Freeze(t)
	var wg sync.WaitGroup
	for i := range requests {
		wg.Go(func() { assert.Equal(t, http.StatusServiceUnavailable, s.post(strconv.Itoa(i)).status) })
		time.Sleep(time.Second / 300)
	}
	wg.Wait()
	redisServer.Thaw(t)
	for i := range requests {
		s.retry(strconv.Itoa(i)).isFirst(t, http.StatusCreated)
	}
	s.ran(requests+1, 0)
}

func TestWaitEndsOnTimeWhenTheStoreStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &frozenStore{Store: idempotency.NewMemoryStore()}
		mw := protect(t, idempotency.Config{Store: store, WaitTimeout: 200 * time.Millisecond})
		h := mw.WaitHandler(after(time.Minute, charge))
		first := callLater(h)
		time.AfterFunc(100*time.Millisecond, func() { store.setFrozen(t, true) })
		r, took := call(h)
		r.isRefusal(t, idempotency.ErrInProgress)
		assert.Equal(t, 200*time.Millisecond, took)
		store.setFrozen(t, false)
		(<-first).isFirst(t, http.StatusCreated)
		require.NoError(t, mw.Shutdown(t.Context()))
	})
}

// A panickyStore panics in each of the methods that it is told to, once. Acquire does its work first.
type panickyStore struct {
	idempotency.Store
	methods sync.Map
}

func (s *panickyStore) enter(method string) {
	if _, ok := s.methods.LoadAndDelete(method); ok {
		panic("in " + method)
	}
}

func (s *panickyStore) Acquire(ctx context.Context, c idempotency.Claim) (idempotency.Record, error) {
	defer s.enter("Acquire")
	return s.Store.Acquire(ctx, c)
}

func (s *panickyStore) Renew(ctx context.Context, c idempotency.Claim) error {
	s.enter("Renew")
	return s.Store.Renew(ctx, c)
}

func (s *panickyStore) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	s.enter("Complete")
	return s.Store.Complete(ctx, c, response)
}

func (s *panickyStore) Release(ctx context.Context, c idempotency.Claim) error {
	s.enter("Release")
	return s.Store.Release(ctx, c)
}

func (s *panickyStore) Abandon(ctx context.Context, c idempotency.Claim) error {
	s.enter("Abandon")
	return s.Store.Abandon(ctx, c)
}

func TestStoreThatPanicsFailsOnlyThatRequest(t *testing.T) {
	for methods, want := range map[string]struct{ panics, recovered bool }{
		"Acquire": {true, false}, "Acquire Release": {true, false}, "Renew": {false, false},
		"Complete": {true, true}, "Complete Abandon": {true, true},
	} {
		t.Run(methods, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := &panickyStore{Store: idempotency.NewMemoryStore()}
				for method := range strings.FieldsSeq(methods) {
					store.methods.Store(method, true)
				}
				h := protect(t, idempotency.Config{OnAbandoned: rerun, Store: store}).Handler(after(time.Minute, showOperation))
				if want.panics {
					assert.Panics(t, func() { call(h) })
				} else {
					call(h)
				}
				time.Sleep(time.Minute)
				r, _ := call(h)
				assert.Equal(t, want.recovered, r.operation(t).Recovered)
			})
		})
	}
}

type panickyHook struct{ armed *atomic.Bool }

func (panickyHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (panickyHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h panickyHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if h.armed.Swap(false) {
			panic("in a hook")
		}
		return next(ctx, cmd)
	}
}

func TestRedisHookThatPanicsFailsOnlyThatRequest(t *testing.T) {
	client, armed := testredis.Client(t, testredis.Mini(t)), new(atomic.Bool)
	client.AddHook(panickyHook{armed})
	s := serve(t, idempotency.Config{Store: idempotency.NewRedisStore(client)}, charge)
	s.post("warm-up").isFirst(t, http.StatusCreated)
	armed.Store(true)
	assert.NotEqual(t, http.StatusCreated, s.post("k").status)
	s.retry("k").isFirst(t, http.StatusCreated)
	s.ran(2, 0)
}

func TestRequestThatIsCancelledInTheParsersQueue(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	h, body := protect(t, idempotency.Config{}).Handler(http.HandlerFunc(charge)), "["+strings.Repeat("1,", 600_000)+"1]"
	var left atomic.Bool
	eventually(t, func() bool {
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				if r, _ := call(h, until(ctx), content("application/json", body)); r.status == http.StatusServiceUnavailable {
					left.Store(assert.Contains(t, r.problem().Detail, "cancelled"))
				}
			})
		}
		wg.Wait()
		return left.Load()
	})
}
