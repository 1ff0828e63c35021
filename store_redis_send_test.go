package idempotency_test

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/faultproxy"
	"github.com/idempotency/idempotency/internal/test/testredis"
)

// A redisHook is called with each command or pipeline of scripts, before it is sent.
type redisHook func(text string, scripts int)

func (redisHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h redisHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { h.see(cmd); return next(ctx, cmd) }
}

func (h redisHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { h.see(cmds...); return next(ctx, cmds) }
}

func (h redisHook) see(cmds ...redis.Cmder) {
	if strings.HasPrefix(cmds[0].Name(), "eval") {
		h(fmt.Sprint(cmds), len(cmds))
	}
}

func redisTimed(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// redisCrowd sends the claims together. Two others are stuck meanwhile, so that these have to share pipelines.
func redisCrowd(t *testing.T, rdb *redis.Client, claims []idempotency.Claim, ctxOf func(int) context.Context) []error {
	s, stuck, letGo := idempotency.NewRedisStore(rdb), make(chan struct{}), make(chan struct{})
	var crowd, held sync.WaitGroup
	defer held.Wait()
	defer close(letGo)
	rdb.AddHook(redisHook(func(text string, _ int) { // after NewRedisStore, as tracing often is
		if strings.Contains(text, "stuck") {
			select {
			case stuck <- struct{}{}:
			case <-letGo:
			}
			<-letGo
		}
	}))
	for range 2 {
		c := redisClaim()
		c.ID = "stuck" + c.ID
		held.Go(func() { _, _ = s.Acquire(redisTimed(t, time.Minute), c) })
		<-stuck
	}
	errs := make([]error, len(claims))
	for i, c := range claims {
		ctx := ctxOf(i)
		crowd.Go(func() {
			var found idempotency.Record
			if found, errs[i] = s.Acquire(ctx, c); errs[i] == nil {
				assert.Equal(t, idempotency.StateAcquired, found.State)
			}
		})
	}
	crowd.Wait()
	return errs
}

func TestRedisCallsShareAPipelineAndNoFailure(t *testing.T) {
	t.Parallel()
	const culprit, crowd = 0, 200
	for name, spoil := range map[string]func(*redis.Client, *idempotency.Claim, context.CancelFunc){
		"a hook panics": func(rdb *redis.Client, c *idempotency.Claim, _ context.CancelFunc) {
			rdb.AddHook(redisHook(func(text string, _ int) {
				if strings.Contains(text, c.ID) {
					panic("in a hook")
				}
			}))
		},
		"a context ends": func(rdb *redis.Client, c *idempotency.Claim, cancel context.CancelFunc) {
			rdb.AddHook(redisHook(func(text string, _ int) {
				if strings.Contains(text, c.ID) {
					cancel()
				}
			}))
		},
		"Redis hangs up on a size": func(_ *redis.Client, c *idempotency.Claim, _ context.CancelFunc) {
			c.Label = strings.Repeat("x", 2<<20)
		},
		"a script fails": func(_ *redis.Client, c *idempotency.Claim, _ context.CancelFunc) { c.CacheDuration = -2 * time.Hour },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, rdb := redisOwnNotes(t, "--proto-max-bulk-len", "1mb")
			n.acquire(redisClaim(), idempotency.StateAcquired) // loads the script
			var seen, longest atomic.Int64
			rdb.AddHook(redisHook(func(_ string, scripts int) {
				seen.Add(int64(scripts))
				if scripts > 1 {
					longest.Store(int64(scripts))
				}
			}))
			claims := make([]idempotency.Claim, crowd)
			for i := range claims {
				claims[i] = redisClaim()
			}
			own, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			spoil(rdb, &claims[culprit], cancel)
			errs := redisCrowd(t, rdb, claims, func(i int) context.Context {
				if i == culprit {
					return own
				}
				return redisTimed(t, time.Minute)
			})
			require.Error(t, errs[culprit])
			require.Equal(t, make([]error, crowd-1), errs[1:])
			require.GreaterOrEqual(t, seen.Load(), int64(crowd), "hooks see every command")
			require.Positive(t, longest.Load(), "no calls went together")
		})
	}
}

// A redisTenantHook moves each script's first key to the tenant that its context names.
type redisTenantHook struct{ redisHook }

type redisTenant struct{}

func (h redisTenantHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { h.move(ctx, cmd); return next(ctx, cmd) }
}

func (h redisTenantHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { h.move(ctx, cmds...); return next(ctx, cmds) }
}

func (redisTenantHook) move(ctx context.Context, cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if tenant := ctx.Value(redisTenant{}); tenant != nil && strings.HasPrefix(cmd.Name(), "eval") {
			cmd.Args()[3] = fmt.Sprint(tenant, "/", cmd.Args()[3])
		}
	}
}

func TestRedisHookThatChoosesKeysByContextSharesNothing(t *testing.T) {
	t.Parallel()
	n, rdb := redisOwnNotes(t)
	n.acquire(redisClaim(), idempotency.StateAcquired) // loads the script
	rdb.AddHook(redisTenantHook{})
	claims, want := make([]idempotency.Claim, 50), make([]string, 50)
	for i := range claims {
		claims[i] = redisClaim()
		want[i] = fmt.Sprint(i, "/idempotency:", claims[i].ID)
	}
	errs := redisCrowd(t, rdb, claims, func(i int) context.Context { return context.WithValue(redisTimed(t, time.Minute), redisTenant{}, i) })
	require.Equal(t, make([]error, len(claims)), errs)
	assert.ElementsMatch(t, want, rdb.Keys(t.Context(), "*/*").Val())
}

// redisKindsOfClient are the ways in which a call is sent.
var redisKindsOfClient = map[string]func(*redis.Client) redis.UniversalClient{
	"a Client":       func(rdb *redis.Client) redis.UniversalClient { return rdb },
	"another client": func(rdb *redis.Client) redis.UniversalClient { return struct{ redis.UniversalClient }{rdb} },
}

func TestRedisHookThatPanicsFailsOneRequest(t *testing.T) {
	t.Parallel()
	for name, wrap := range redisKindsOfClient {
		rdb := testredis.Client(t, testredis.Shared(t))
		shop := redisServe(t, wrap(rdb), idempotency.WithPrefix(redisOwnPrefix(t)))
		var once sync.Once
		rdb.AddHook(redisHook(func(string, int) { once.Do(func() { panic("in a hook") }) }))
		require.Equal(t, redisRefusal(idempotency.ErrStoreUnavailable), shop.post("k"), name)
		require.Equal(t, redisFirst("k"), shop.post("k"), name)
	}
}

func TestRedisSendsNoClaimAfterItsContextHasEnded(t *testing.T) {
	t.Parallel()
	for name, wrap := range redisKindsOfClient {
		n, direct := redisOwnNotes(t)
		n.acquire(redisClaim(), idempotency.StateAcquired) // loads the script
		proxy := faultproxy.New(t, direct.Options().Addr)
		rdb, c := testredis.Client(t, proxy.Addr()), redisClaim()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		var sent atomic.Bool
		proxy.Set(func(request []byte) faultproxy.Fault {
			cancel() // during the handshake
			if bytes.Contains(request, []byte(c.ID)) {
				sent.Store(true)
			}
			return faultproxy.Pass
		})
		_, err := idempotency.NewRedisStore(wrap(rdb)).Acquire(ctx, c)
		require.ErrorIs(t, err, context.Canceled, name)
		require.Eventually(t, func() bool { stats := rdb.PoolStats(); return stats.TotalConns == stats.IdleConns }, time.Minute, time.Millisecond)
		require.False(t, sent.Load(), name)
	}
}

// It is not parallel, since it counts goroutines.
func TestRedisFrozenLeavesFewGoroutines(t *testing.T) {
	for name, wrap := range redisKindsOfClient {
		server := testredis.Start(t)
		rdb := redis.NewClient(&redis.Options{Addr: server.Addr(), PoolSize: 10, ReadTimeout: time.Hour})
		s, before := idempotency.NewRedisStore(wrap(rdb)), runtime.NumGoroutine()
		server.Freeze(t)
		var calls sync.WaitGroup
		for range 100 {
			calls.Go(func() {
				for range 10 {
					_, err := s.Acquire(redisTimed(t, 10*time.Millisecond), redisClaim())
					assert.ErrorIs(t, err, context.DeadlineExceeded, name)
				}
			})
		}
		calls.Wait()
		require.Eventually(t, func() bool { return runtime.NumGoroutine() < before+40 }, time.Minute, time.Millisecond, name)

		// Shutdown cancels the saves that are being retried, and waits for them.
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		time.AfterFunc(10*time.Millisecond, cancel)
		require.ErrorIs(t, s.Complete(ctx, redisClaim(), []byte("response")), context.Canceled, name)
		require.NoError(t, rdb.Close())
	}
}
