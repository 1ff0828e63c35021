package idempotency_test

import (
	"fmt"
	"net/http"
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
	"github.com/idempotency/idempotency/storetest"
)

// settle retries as a client would, for as long as it is told to.
func (s *redisShop) settle(key string) redisReply {
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		r := s.post(key)
		again := r == redisRefusal(idempotency.ErrStoreUnavailable) || r == redisRefusal(idempotency.ErrInProgress)
		if !again || time.Since(start) > time.Minute {
			return r
		}
	}
}

// redisSurvives checks that an outage costs neither a record nor a lock. fail begins
// the outage, and mend ends it. One run ends in between, so that its save has to wait.
func redisSurvives(t *testing.T, rdb redis.UniversalClient, fail, mend func()) {
	t.Helper()
	shop, other := redisServe(t, rdb), redisServe(t, rdb)
	startEarly, startLate := shop.hold(t, "ends during"), other.hold(t, "ends after")
	require.Equal(t, redisFirst("old"), shop.post("old"))
	finishEarly, finishLate := startEarly(), startLate()

	fail()
	early := make(chan redisReply, 1)
	go func() { early <- finishEarly() }()
	mend()

	require.Equal(t, redisFirst("ends during"), <-early)
	require.Equal(t, redisReplay("old"), other.settle("old"))
	require.Equal(t, redisReplay("ends during"), other.settle("ends during"))
	require.Equal(t, redisFirst("new"), shop.settle("new"))
	require.Equal(t, redisRefusal(idempotency.ErrInProgress), shop.post("ends after"))
	require.Equal(t, redisFirst("ends after"), finishLate())
	require.Equal(t, redisReplay("ends after"), shop.settle("ends after"))
	require.Equal(t, map[string]int{"old": 1, "ends during": 1, "new": 1}, shop.runs)
	require.Equal(t, map[string]int{"ends after": 1}, other.runs)
}

func TestRedisF20Restart(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--appendonly", "yes", "--appendfsync", "always")
	rdb := testredis.Client(t, server.Addr())
	redisSurvives(t, rdb, server.Kill, func() {
		require.Equal(t, redisRefusal(idempotency.ErrStoreUnavailable), redisServe(t, rdb).post("while it is down"))
		server.Restart(t)
	})
}

// A lease is a time to live, so a restart must bring back its end, and not its length.
func TestRedisF20RestartKeepsTheEvidenceOfACrash(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--appendonly", "yes", "--appendfsync", "always")
	acquire := func(owner byte) idempotency.State {
		store := idempotency.NewRedisStore(testredis.Client(t, server.Addr()))
		found, err := store.Acquire(t.Context(), idempotency.Claim{ID: "id", Owner: [16]byte{owner}, LockTTL: 500 * time.Millisecond, CacheDuration: time.Hour})
		require.NoError(t, err)
		return found.State
	}
	require.Equal(t, idempotency.StateAcquired, acquire(1))
	server.Kill()
	time.Sleep(510 * time.Millisecond) // there is nothing to ask while Redis is down
	server.Restart(t)
	require.Equal(t, idempotency.StateAbandoned, acquire(2))
}

func TestRedisF20ScriptFlush(t *testing.T) {
	t.Parallel()
	rdb := testredis.Client(t, testredis.Start(t).Addr())
	flush := func() { require.NoError(t, rdb.ScriptFlush(t.Context()).Err()) }
	redisSurvives(t, rdb, flush, flush)

	shop := redisServe(t, rdb)
	shop.during = func(string) { assert.NoError(t, rdb.ScriptFlush(t.Context()).Err()) }
	for _, key := range []string{"a", "b"} { // no client sees an error, or has to retry
		require.Equal(t, redisFirst(key), shop.post(key))
		require.Equal(t, redisReplay(key), shop.post(key))
	}
}

func TestRedisSentinel(t *testing.T) {
	t.Parallel()
	sentinel := testredis.StartSentinel(t)
	rdb := sentinel.Client(t)
	// The model check does not apply while claims wait for a replica: one that is taken over meanwhile reports what is there then.
	if testenv.Full() {
		t.Run("Contract", func(t *testing.T) {
			storetest.Run(t, func(*testing.T) idempotency.Store { return idempotency.NewRedisStore(rdb) })
		})
	}

	store := idempotency.NewRedisStore(rdb)
	require.NoError(t, store.Check(t.Context()))

	t.Run("F20Failover", func(t *testing.T) {
		var verify func()
		redisSurvives(t, rdb, func() {
			sentinel.Sync(t)
			verify = redisOutrun(t, func() redis.UniversalClient { return sentinel.Client(t) }, sentinel.Link)
			sentinel.Master.Kill()
		}, func() { sentinel.Failover(t) })
		verify()
	})
	require.ErrorContains(t, store.Check(t.Context()), "neither AOF nor a replica", "Check asks the master of the moment")
}

func TestRedisCluster(t *testing.T) {
	t.Parallel()
	cluster := testredis.StartCluster(t)
	rdb := cluster.Client(t)
	t.Run("Contract", func(t *testing.T) {
		if testenv.Full() {
			redisContract(t, rdb)
		} else { // the subtests below have what a Cluster changes for a Notebook: its keys, its index and its lists
			s := redisPlain(idempotency.NewRedisStore(rdb, idempotency.WithPrefix(redisOwnPrefix(t))))
			storetest.Run(t, func(*testing.T) idempotency.Store { return s })
		}
		for _, node := range cluster.Nodes {
			assert.Positive(t, node.DBSize(t.Context()).Val(), "the keys are spread over the masters")
		}
	})

	t.Run("Check", func(t *testing.T) {
		store := idempotency.NewRedisStore(redisAuto(t, rdb), idempotency.AllowNoPersistence())
		require.NoError(t, store.Check(t.Context()))
		for _, node := range cluster.Nodes {
			require.NoError(t, node.ConfigSet(t.Context(), "maxmemory-policy", "volatile-ttl").Err())
			require.ErrorContains(t, store.Check(t.Context()), node.Options().Addr+`: maxmemory-policy is "volatile-ttl"`)
			refused := 0
			for range 40 {
				c := redisClaim()
				if _, err := store.Acquire(t.Context(), c); err != nil {
					require.ErrorContains(t, err, "volatile-ttl")
					refused++
				}
				require.NoError(t, store.Release(t.Context(), c))
			}
			require.True(t, 0 < refused && refused < 40, "only that node's keys are refused, but %d of 40 were", refused)
			require.NoError(t, node.ConfigSet(t.Context(), "maxmemory-policy", "noeviction").Err())
		}
	})

	t.Run("F20SlotMovedUnderLoad", func(t *testing.T) {
		const prefix = "{one slot}:"
		shop := redisServe(t, rdb, idempotency.WithPrefix(prefix))
		start := shop.hold(t, "held")
		finish, load := start(), redisLoad(t, shop)
		slot, node := cluster.Slot(t, prefix)
		moves := 1
		if testenv.Full() {
			moves = 3
		}
		for range moves {
			load.await(30)
			assert.GreaterOrEqual(t, cluster.MoveSlot(t, slot, node, (node+1)%3, func() { load.await(30) }), 10)
			node = (node + 1) % 3
			assert.Equal(t, redisRefusal(idempotency.ErrInProgress), shop.post("held"))
		}
		load.stop()
		require.Equal(t, redisFirst("held"), finish())
		for key, runs := range shop.runs {
			require.Equal(t, 1, runs, key)
			require.Equal(t, redisReplay(key), shop.settle(key))
		}
		require.Len(t, cluster.Nodes[node].Keys(t.Context(), prefix+"[0-9a-f]*").Val(), len(shop.runs))
	})

	t.Run("AnyPrefix", func(t *testing.T) {
		for _, prefix := range []string{"", "shop:", "shop:eu:", "{tag}:", "a{tag}b{c}", "{}:", "open{", "close}", "}{", `[a-z]*?\`} {
			n := redisNotes{t, idempotency.NewRedisStore(rdb, idempotency.WithPrefix(prefix))}
			var want []string
			for range 2 {
				c := n.abandonedWithStep(redisClaim())
				require.Equal(t, "the label", n.inspect(c.ID).Label, prefix)
				want = append(want, c.ID)
			}
			require.ElementsMatch(t, want, n.unfinished(true), prefix)
			require.ElementsMatch(t, want, n.unfinished(false), prefix)
		}
	})

	t.Run("EarlierReleases", func(t *testing.T) { redisListsEarlierReleases(t, rdb, "few:") })

	// A script fails if it uses a key that it has emptied, while the slot is leaving its node.
	t.Run("IndexBeforeItsSlotMoves", func(t *testing.T) {
		const prefix = "{leaving}:"
		ctx, n := t.Context(), redisNotes{t, idempotency.NewRedisStore(rdb, idempotency.WithPrefix(prefix))}
		c := n.acquire(redisClaim(), idempotency.StateAcquired)
		slot, node := cluster.Slot(t, prefix)
		from, to := cluster.Nodes[node], cluster.Nodes[(node+1)%3]
		require.NoError(t, to.Do(ctx, "CLUSTER", "SETSLOT", slot, "IMPORTING", from.ClusterMyID(ctx).Val()).Err())
		require.NoError(t, from.Do(ctx, "CLUSTER", "SETSLOT", slot, "MIGRATING", to.ClusterMyID(ctx).Val()).Err())
		require.NoError(t, n.Abandon(ctx, c))
		c = n.acquire(redisRival(c), idempotency.StateRecovered)
		c.Retain = store.RetainAndList
		require.NoError(t, n.Complete(ctx, c, []byte("response")))
		require.Equal(t, []string{c.ID}, n.list(store.ShelfOpen, store.Tags{}))
		require.NoError(t, n.Forget(ctx, c.ID))
	})

	t.Run("NotesWhileTheirSlotMoves", func(t *testing.T) { redisNotesMove(t, cluster, "{moving}:") })

	// These come last, since with many keys each list asks every slot.
	t.Run("SleepersCostNothing", func(t *testing.T) { redisSleepersCostNothing(t, rdb, cluster.Nodes[:]...) })
	if testenv.Full() {
		t.Run("EarlierReleasesAmongMany", func(t *testing.T) { redisListsEarlierReleases(t, rdb, "many:") })
	}
}

// redisNotesMove runs operations of each kind while half of a slot's keys are on each of two nodes.
func redisNotesMove(t *testing.T, cluster *testredis.Cluster, prefix string, opts ...idempotency.RedisOption) {
	ctx := t.Context()
	n := redisNotes{t, idempotency.NewRedisStore(cluster.Client(t), append(opts, idempotency.WithPrefix(prefix))...)}
	var ending, going [8]idempotency.Claim
	for i := range ending {
		ending[i], going[i] = n.acquire(redisClaim(), idempotency.StateAcquired), n.acquire(redisClaim(), idempotency.StateAcquired)
	}
	var notes sync.WaitGroup
	var begun idempotency.Claim
	slot, node := cluster.Slot(t, prefix)
	cluster.MoveSlot(t, slot, node, (node+1)%3, func() {
		for _, c := range ending {
			require.NoError(t, n.Renew(ctx, c))
			require.NoError(t, n.Complete(ctx, c, []byte("response")))
			n.acquire(redisRival(c), idempotency.StateCompleted)
		}
		begun = n.abandonedWithStep(redisClaim())
		require.Equal(t, []string{begun.ID}, n.list(store.ShelfOpen, store.Tags{}))
		for _, c := range going { // those whose keys are apart wait for the move
			notes.Go(func() { assert.NoError(t, n.Annotate(ctx, c, redisStep)) })
		}
	})
	notes.Wait()
	for _, c := range append(going[:], begun) {
		e := n.inspect(c.ID)
		require.Equal(t, "the label", e.Label)
		require.Len(t, e.Notes, 1)
	}
	require.Equal(t, []string{begun.ID}, n.unfinished(true))
	require.Equal(t, []string{begun.ID}, n.list(store.ShelfOpen, store.Tags{}))
	require.Len(t, n.list(store.ShelfAll, store.Tags{Scope: 1}), len(going)+1)
	for _, c := range ending {
		require.Empty(t, cluster.Nodes[(node+1)%3].Get(ctx, prefix+c.ID+":notes").Val())
	}
}

type redisClients struct {
	done chan struct{} // gets a value for each turn of a client, so the clients cannot run far ahead
	stop func()
}

func (c redisClients) await(turns int) {
	for range turns {
		<-c.done
	}
}

// redisLoad has four clients send each key twice at about the same time, and repeat older keys.
func redisLoad(t *testing.T, shop *redisShop) redisClients {
	var clients sync.WaitGroup
	var sent atomic.Int64
	quit := make(chan struct{})
	c := redisClients{make(chan struct{}, 20), sync.OnceFunc(func() { close(quit); clients.Wait() })}
	t.Cleanup(c.stop)
	for range 4 {
		clients.Go(func() {
			for {
				n := sent.Add(1)
				for _, key := range []string{fmt.Sprint("key ", n/2), fmt.Sprint("key ", n/7)} {
					r := shop.settle(key)
					assert.Equal(t, http.StatusCreated, r.status, r)
					assert.Equal(t, redisFirst(key).body, r.body)
				}
				select {
				case c.done <- struct{}{}:
				case <-quit:
					return
				}
			}
		})
	}
	return c
}
