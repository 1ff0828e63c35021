package once_test

// Orders of events in which a caller could be told no, or an effect repeated, although the work goes on.

import (
	"bytes"
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/faultproxy"
	"github.com/idempotency/idempotency/internal/test/testredis"
	"github.com/idempotency/idempotency/internal/test/teststore"
	"github.com/idempotency/idempotency/once"
)

// A deafStore passes claims on, but loses their replies and all else while it is cut off.
type deafStore struct {
	*idempotency.MemoryStore
	cut atomic.Bool
}

func (s *deafStore) unlessCut(call func() error) error {
	if s.cut.Load() {
		return errCutOff
	}
	return call()
}

func (s *deafStore) Acquire(ctx context.Context, c idempotency.Claim) (idempotency.Record, error) {
	found, err := s.MemoryStore.Acquire(ctx, c)
	return found, s.unlessCut(func() error { return err })
}

func (s *deafStore) Renew(ctx context.Context, c idempotency.Claim) error {
	return s.unlessCut(func() error { return s.MemoryStore.Renew(ctx, c) })
}

func (s *deafStore) Complete(ctx context.Context, c idempotency.Claim, record []byte) error {
	return s.unlessCut(func() error { return s.MemoryStore.Complete(ctx, c, record) })
}

func (s *deafStore) Release(ctx context.Context, c idempotency.Claim) error {
	return s.unlessCut(func() error { return s.MemoryStore.Release(ctx, c) })
}

func TestCallerIsNeverToldNoOfWhatRunMayDo(t *testing.T) {
	for name, c := range map[string]struct {
		stalls bool
		ending func(context.Context) error
	}{
		"the claim's reply is lost": {}, "a final error is not saved": {false, declines}, "the release fails": {false, doesNothing},
		"a final error comes too late": {true, declines}, "DoNotStore comes too late": {true, doesNothing},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				deaf := &deafStore{MemoryStore: idempotency.NewMemoryStore()}
				deaf.cut.Store(c.ending == nil)
				other := newPayer(t, once.Config{OnAbandoned: rerun, Store: deaf.MemoryStore}, nil)
				other.run(t)
				err := newPayer(t, once.Config{OnAbandoned: rerun, Store: deaf}, func(ctx context.Context) error {
					if deaf.cut.Store(true); c.stalls {
						time.Sleep(time.Minute + time.Second)
						deaf.cut.Store(false)
					}
					return c.ending(ctx)
				}).failure(t, "k", idempotency.ErrOutcomeUnknown)
				assert.NotErrorIs(t, err, once.ErrFinal)
				time.Sleep(time.Minute)
				other.ran(t, 1, 1)
			})
		})
	}
}

func TestFunctionWhoseRecordHasExpiredNeverRunsAgainForItsCaller(t *testing.T) {
	for name, c := range map[string]struct {
		byRun  bool
		status int
	}{"finished by Run": {true, http.StatusOK}, "finished by another caller": {false, http.StatusInternalServerError}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := newPayer(t, once.Config{OnAbandoned: rerun, CacheDuration: time.Hour}, script(timesOut))
				s := newSite(t, idempotency.Config{}, calls(p, 100))
				s.post("k", "")
				if c.byRun {
					p.run(t)
				} else {
					p.mustPay(t, "k")
				}
				time.Sleep(2 * time.Hour)
				for range 2 {
					assert.Equal(t, c.status, s.post("k", "").status)
				}
				p.ran(t, 2, 1)
			})
		})
	}
}

func TestDoubtCannotBeMadeFinal(t *testing.T) {
	inner := newPayer(t, once.Config{}, timesOut)
	step := effect{name: "charge", work: func(ctx context.Context) error { return once.Final(calls(inner, 100)(ctx)) }}
	p := newPayer(t, once.Config{}, func(ctx context.Context) error {
		assert.NotErrorIs(t, step.do(ctx), once.ErrFinal)
		return step.do(ctx)
	})
	p.fails(t, "k", idempotency.ErrOutcomeUnknown)
}

func TestStepEndsWithItsRun(t *testing.T) {
	g := newGate(t)
	var steps context.Context
	s := newSite(t, idempotency.Config{}, func(ctx context.Context) error {
		go func() { _ = (&effect{name: "ship", work: g.pass}).do(context.WithoutCancel(ctx)) }()
		steps = receive(t, g.entered)
		return status(http.StatusGatewayTimeout)
	})
	s.post("k", "")
	require.Error(t, steps.Err(), "settleTime counts from the run's end")
}

func TestStepWithNoTimeLeftBlamesNoStore(t *testing.T) {
	err := newPayer(t, once.Config{}, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 0)
		defer cancel()
		return (&effect{name: "charge", work: panics}).do(ctx)
	}).failure(t, "k", context.DeadlineExceeded)
	assert.NotErrorIs(t, err, idempotency.ErrStoreUnavailable)
}

// A slowRenewals store takes a second to get each renewal.
type slowRenewals struct{ *idempotency.MemoryStore }

func (s slowRenewals) Renew(ctx context.Context, c idempotency.Claim) error {
	time.Sleep(time.Second)
	return s.MemoryStore.Renew(ctx, c)
}

func TestRenewalThatCrossesAMarkDoesNotShortenTheDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := idempotency.NewMemoryStore()
		newSite(t, idempotency.Config{Store: slowRenewals{memory}}, func(ctx context.Context) error {
			time.Sleep(10*time.Second + time.Second/2)
			return (&effect{name: "charge", work: func(ctx context.Context) error {
				time.Sleep(5 * time.Second)
				op, _ := idempotency.FromContext(ctx)
				assert.Greater(t, time.Until(inspect(t, memory, op.ID).Expires), 29*24*time.Hour)
				return nil
			}}).do(ctx)
		}).post("k", "")
	})
}

// An afterRelease store calls then once, when the first release has returned.
type afterRelease struct {
	idempotency.Store
	once sync.Once
	then func()
}

func (s *afterRelease) Unwrap() idempotency.Store { return s.Store }

func (s *afterRelease) Release(ctx context.Context, c idempotency.Claim) error {
	defer s.once.Do(s.then)
	return s.Store.Release(ctx, c)
}

// go-redis sends a claim again by itself when a connection breaks.
func TestCopyOfAClaimThatArrivesAfterTheRelease(t *testing.T) {
	t.Parallel()
	backend := teststore.New(t, "redis")
	proxied, proxy := backend.Proxied(t)
	rdb := testredis.Client(t, backend.Addr)
	keys := func() []string { return rdb.Keys(t.Context(), backend.Prefix+"*").Val() }
	newPayer(t, once.Config{Store: backend.Store(t)}, doesNothing).fails(t, "loads the scripts")

	delayed := make(chan []byte, 1)
	var dropped atomic.Bool
	proxy.Set(func(request []byte) faultproxy.Fault {
		if !bytes.Contains(request, []byte("evalsha")) || dropped.Swap(true) {
			return faultproxy.Pass
		}
		delayed <- bytes.Clone(request)
		return faultproxy.DropRequest
	})
	p := newPayer(t, once.Config{Store: &afterRelease{Store: proxied.Store(t), then: func() {
		if conn, err := net.Dial("tcp", backend.Addr); assert.NoError(t, err) {
			defer conn.Close()
			_, _ = conn.Write(<-delayed)
			_, _ = conn.Read(make([]byte, 1))
			assert.NotEmpty(t, keys(), "the copy has locked the key")
		}
	}}}, doesNothing)
	p.fails(t, "k", idempotency.ErrOutcomeUnknown)
	eventually(t, func() bool { return len(keys()) == 0 })
}

func TestClaimSentTwiceWithNoCopyLeftLeavesNoDoubt(t *testing.T) {
	t.Parallel()
	proxied, proxy := teststore.Backend{Addr: testredis.Start(t).Addr(), Prefix: "test:"}.Proxied(t)
	p := newPayer(t, once.Config{Store: proxied.Store(t)}, doesNothing)
	assert.NotErrorIs(t, p.failure(t, "Redis lacks the script"), idempotency.ErrOutcomeUnknown)
	rule, lost := faultproxy.Once(faultproxy.DropReply, "evalsha")
	proxy.Set(rule)
	assert.NotErrorIs(t, p.failure(t, "the reply is lost"), idempotency.ErrOutcomeUnknown)
	assert.True(t, lost.Load())
	p.ran(t, 2, 0)
}
