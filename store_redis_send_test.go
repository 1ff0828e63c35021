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

func redisTimed(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// A redisTenantHook moves each script's first key to the tenant that its context names.
type redisTenantHook struct{}

func (redisTenantHook) DialHook(next redis.DialHook) redis.DialHook { return next }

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

func TestRedisHookSeesEachCallersOwnContext(t *testing.T) {
	t.Parallel()
	master := testredis.Start(t)
	testredis.StartReplica(t, master)
	rdb := testredis.Client(t, master.Addr())
	s := idempotency.NewRedisStore(rdb)
	rdb.AddHook(redisTenantHook{}) // after NewRedisStore, as tracing often is
	var want []string
	var crowd sync.WaitGroup
	for i := range 50 {
		c, ctx := redisClaim(), context.WithValue(redisTimed(t, time.Minute), redisTenant{}, i)
		want = append(want, fmt.Sprint(i, "/idempotency:", c.ID))
		crowd.Go(func() {
			_, err := s.Acquire(ctx, c)
			assert.NoError(t, err)
			assert.NoError(t, s.Complete(ctx, c, []byte("response")))
		})
	}
	crowd.Wait()
	assert.ElementsMatch(t, want, rdb.Keys(t.Context(), "*").Val())
}

// redisBatches are the options that the manual shows.
func redisBatches() redis.AutoPipelineOptions {
	return redis.AutoPipelineOptions{Unordered: true, MaxConcurrentBatches: 4, MaxBatchSize: 32}
}

func redisAuto(t *testing.T, rdb redis.UniversalClient) redis.UniversalClient {
	auto, err := rdb.AutoPipeline()
	require.NoError(t, err)
	return auto
}

func redisInBatches(t *testing.T, rdb redis.UniversalClient) redis.UniversalClient {
	auto, err := rdb.AutoPipelineWithOptions(new(redisBatches()))
	require.NoError(t, err)
	return auto
}

func TestRedisReportsAClaimThatMayStillArrive(t *testing.T) {
	t.Parallel()
	for _, auto := range []bool{false, true} {
		proxy := faultproxy.New(t, testredis.Start(t).Addr())
		var rdb redis.UniversalClient = testredis.Client(t, proxy.Addr())
		if auto {
			rdb = redisAuto(t, rdb)
		}
		s := idempotency.NewRedisStore(rdb)
		for _, tc := range []struct {
			fault  faultproxy.Fault
			resent bool
		}{{faultproxy.Pass, false}, {faultproxy.Pass, false}, {faultproxy.DropReply, false}, {faultproxy.DropRequest, true}} {
			c := redisClaim()
			once, _ := faultproxy.Once(tc.fault, c.ID)
			proxy.Set(once)
			found, err := s.Acquire(redisTimed(t, time.Minute), c)
			require.NoError(t, err)
			require.Equal(t, idempotency.StateAcquired, found.State)
			require.Equal(t, tc.resent, found.Resent, "AutoPipeliner %t, fault %v", auto, tc.fault)
		}
	}
}

func TestRedisClaimsThatShareAPipelineAreSentOnce(t *testing.T) {
	t.Parallel()
	for _, options := range []redis.AutoPipelineOptions{{MaxFlushDelay: 10 * time.Millisecond}, {FullDuplex: true}, redisBatches()} {
		auto, err := testredis.Client(t, testredis.Shared(t)).AutoPipelineWithOptions(&options)
		require.NoError(t, err)
		var crowd sync.WaitGroup
		for _, rdb := range []redis.UniversalClient{auto, struct{ redis.UniversalClient }{auto}} {
			s := idempotency.NewRedisStore(rdb, idempotency.WithPrefix(redisOwnPrefix(t)))
			for range 10 {
				crowd.Go(func() {
					found, err := s.Acquire(t.Context(), redisClaim())
					assert.NoError(t, err)
					assert.False(t, found.Resent, "a run with no effect would be in doubt")
				})
			}
		}
		crowd.Wait()
	}
}

func TestRedisAutoPipelinerSharesNoFailure(t *testing.T) {
	t.Parallel()
	_, rdb := redisOwnNotes(t, "--proto-max-bulk-len", "1mb")
	s := idempotency.NewRedisStore(redisAuto(t, rdb))
	var crowd sync.WaitGroup
	for i := range 200 {
		crowd.Go(func() {
			switch c := redisClaim(); i % 20 {
			case 0:
				assert.ErrorIs(t, s.Complete(t.Context(), c, make([]byte, 1<<20)), idempotency.ErrResponseTooLarge)
			case 1, 2, 3, 4:
				_, _ = s.Acquire(redisTimed(t, time.Duration(i)*20*time.Microsecond), c) // it may end in the queue
			default:
				_, err := s.Acquire(t.Context(), c)
				assert.NoError(t, err)
			}
		})
	}
	crowd.Wait()
}

// redisKindsOfClient are the ways in which a call is sent.
var redisKindsOfClient = map[string]func(*redis.Client) redis.UniversalClient{
	"a Client":       func(rdb *redis.Client) redis.UniversalClient { return rdb },
	"another client": func(rdb *redis.Client) redis.UniversalClient { return struct{ redis.UniversalClient }{rdb} },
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
		unchecked := idempotency.NewRedisStore(wrap(rdb), idempotency.AllowEviction(), idempotency.WithReplicas(0)) // so the claim goes first
		_, err := unchecked.Acquire(ctx, c)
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
