package idempotency_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/internal/test/testredis"
	"github.com/idempotency/idempotency/store"
)

// A redisPayer sends new keys from many goroutines, and counts the runs that do not know of an earlier one.
type redisPayer struct {
	handler     http.Handler
	sent, acked atomic.Int64

	mu      sync.Mutex
	unaware map[string]int
}

func newRedisPayer(t *testing.T, rdb redis.UniversalClient, opts ...idempotency.RedisOption) *redisPayer {
	mw, err := idempotency.New(idempotency.Config{
		Store: idempotency.NewRedisStore(rdb, append(opts, idempotency.WithPrefix(fmt.Sprint(len(opts), ":")))...),
		Scope: idempotency.ScopeGlobal, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	t.Cleanup(func() { _ = mw.Shutdown(t.Context()) })
	p := &redisPayer{unaware: map[string]int{}}
	p.handler = mw.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if op, _ := idempotency.FromContext(r.Context()); !op.Recovered {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.unaware[op.Key]++
		}
	}))
	return p
}

func (p *redisPayer) pay(key int64) int {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil)
	r.Header.Set("Idempotency-Key", fmt.Sprint(key))
	p.handler.ServeHTTP(w, r)
	return w.Code
}

// load goes on until ctx ends.
func (p *redisPayer) load(ctx context.Context, clients *sync.WaitGroup, n int) {
	for i := range n {
		clients.Go(func() {
			for time.Sleep(time.Duration(i) * 10 * time.Millisecond); ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
				if p.pay(p.sent.Add(1)) == http.StatusOK {
					p.acked.Add(1)
				}
			}
		})
	}
}

// ranTwice retries every key until the store has an answer for it, and counts those that have run twice silently.
func (p *redisPayer) ranTwice(t *testing.T) (n int) {
	for key := range p.sent.Load() {
		for start := time.Now(); p.pay(key+1) == http.StatusServiceUnavailable; time.Sleep(10 * time.Millisecond) {
			require.Less(t, time.Since(start), time.Minute)
		}
	}
	for _, runs := range p.unaware {
		n += runs - 1
	}
	return n
}

// redisOutrun puts load on a master whose replica falls behind. A store that does not wait shares the load.
// After a failover, the function that it returns looks for second runs.
func redisOutrun(t *testing.T, connect func() redis.UniversalClient, link *testredis.Link) (verify func()) {
	operations := int64(30)
	if testenv.Full() {
		operations = 2000
	}
	link.Lag(200 * time.Millisecond)
	waiting, hasty := newRedisPayer(t, redisAuto(t, connect())), newRedisPayer(t, connect(), idempotency.WithReplicas(0))
	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	t.Cleanup(clients.Wait)
	defer stop()
	waiting.load(ctx, &clients, 40)
	hasty.load(ctx, &clients, 4)
	require.Eventually(t, func() bool { return waiting.acked.Load() >= operations }, 3*time.Minute, time.Millisecond)
	link.Lag(time.Hour) // so that even a slow machine loses something
	lost := hasty.acked.Load() + 20
	require.Eventually(t, func() bool { return hasty.acked.Load() >= lost }, time.Minute, time.Millisecond)
	return func() {
		clients.Wait()
		twice, twiceHastily := waiting.ranTwice(t), hasty.ranTwice(t)
		t.Logf("ran twice silently: %d of %d by default, %d of %d with WithReplicas(0)", twice, waiting.acked.Load(), twiceHastily, hasty.acked.Load())
		assert.Zero(t, twice)
		assert.Positive(t, twiceHastily, "the failover has lost nothing")
	}
}

func TestRedisReplicasOnCluster(t *testing.T) {
	t.Parallel()
	cluster := testredis.StartCluster(t)
	shard := cluster.AddReplicas(t)
	require.NoError(t, idempotency.NewRedisStore(cluster.Client(t), idempotency.WithReplicas(1)).Check(t.Context()))
	t.Run("NotesWhileTheirSlotMoves", func(t *testing.T) { redisNotesMove(t, cluster, "{c}:", idempotency.WithReplicas(1)) })
	verify := redisOutrun(t, func() redis.UniversalClient { return cluster.Client(t) }, shard.Link)
	shard.Failover(t)
	verify()
}

func TestRedisWithAReplicaThatIsAway(t *testing.T) {
	t.Parallel()
	master := testredis.Start(t)
	replica := testredis.StartReplica(t, master)
	rdb := redis.NewClient(&redis.Options{Addr: master.Addr(), ReadTimeout: time.Second}) // which limits each WAIT
	defer rdb.Close()
	ctx, waiting := t.Context(), idempotency.NewRedisStore(rdb)
	n := redisNotes{t, idempotency.NewRedisStore(testredis.Client(t, master.Addr()), idempotency.WithReplicas(0))}
	doubt, amended, fresh := n.abandonedWithStep(redisClaim()), n.abandonedWithStep(redisClaim()), redisClaim()
	var held [5]idempotency.Claim
	for i := range held {
		held[i] = n.acquire(redisClaim(), idempotency.StateAcquired)
	}
	patient := redisNotes{t, idempotency.NewRedisStore(testredis.Client(t, master.Addr()), idempotency.WithReplicas(1))}
	require.NoError(t, patient.Check(ctx))
	replica.Freeze(t)

	// The master has these already, so to send them again changes nothing.
	repeated, done := n.acquire(redisClaim(), idempotency.StateAcquired), held[0]
	require.NoError(t, n.Complete(ctx, done, []byte("response")))
	acquire := func(c idempotency.Claim) func() error {
		return func() error { _, err := waiting.Acquire(ctx, c); return err }
	}
	verdict := store.Amendment{ID: amended.ID, Version: n.inspect(amended.ID).Version, Response: []byte("verdict"), Keep: time.Hour}
	var calls sync.WaitGroup
	for name, call := range map[string]func() error{
		"a claim": acquire(fresh), "a repeated claim": acquire(repeated), "a takeover": acquire(redisRival(doubt)),
		"a note":             func() error { return waiting.Annotate(ctx, held[1], redisStep) },
		"an outcome":         func() error { return waiting.Complete(ctx, held[2], []byte("response")) },
		"a repeated outcome": func() error { return waiting.Complete(ctx, done, []byte("response")) },
		"an amendment":       func() error { return waiting.Amend(ctx, verdict) },
	} {
		calls.Go(func() { assert.ErrorContains(t, call(), "0 of 1 confirmed it", name) })
	}
	calls.Wait()

	// The claims were taken back, and what lets nothing run does not wait.
	_, err := patient.Inspect(ctx, fresh.ID)
	require.ErrorIs(t, err, idempotency.ErrNotFound)
	require.Equal(t, idempotency.StateAbandoned, patient.inspect(doubt.ID).State)
	patient.acquire(redisRival(done), idempotency.StateCompleted)
	patient.acquire(redisRival(held[3]), idempotency.StateLocked)
	require.NoError(t, patient.Renew(ctx, held[3]))
	require.NoError(t, patient.Release(ctx, held[3]))
	require.NoError(t, patient.Abandon(ctx, held[4]))

	// WAIT counts only what its own connection has written.
	replica.Thaw(t)
	writes := func() string {
		return rdb.InfoMap(ctx, "persistence").Item("Persistence", "rdb_changes_since_last_save")
	}
	for name, call := range map[string]func() error{
		"outcome": func() error { return patient.Complete(ctx, done, []byte("response")) },
		"claim":   func() error { _, err := patient.Acquire(ctx, held[1]); return err },
	} {
		before := writes()
		require.NoError(t, call())
		require.NotEqual(t, before, writes(), "a repeated %s must write", name)
	}
}
