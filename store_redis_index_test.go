package idempotency_test

import (
	"crypto/sha1"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testredis"
	"github.com/idempotency/idempotency/store"
)

func (n redisNotes) list(shelf store.Shelf, want store.Tags) (ids []string) {
	n.t.Helper()
	for p, err := range n.List(n.t.Context(), shelf, want) {
		require.NoError(n.t, err)
		ids = append(ids, p.ID)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// redisFill stores enough plain records that the store no longer looks at every key.
func redisFill(t *testing.T, rdb redis.UniversalClient, prefix string) {
	pipe := rdb.Pipeline()
	for i := range 8000 {
		pipe.Set(t.Context(), fmt.Sprintf("%s%.16x", prefix, sha1.Sum(fmt.Append(nil, i))), "R"+strings.Repeat("x", 40), time.Hour)
	}
	_, err := pipe.Exec(t.Context())
	require.NoError(t, err)
}

func TestRedisSleepersCostNothing(t *testing.T) {
	t.Parallel()
	_, rdb := redisOwnNotes(t)
	redisSleepersCostNothing(t, rdb, rdb)
}

func redisSleepersCostNothing(t *testing.T, rdb redis.UniversalClient, nodes ...*redis.Client) {
	ctx, n := t.Context(), redisNotes{t, idempotency.NewRedisStore(rdb, idempotency.WithPrefix("sleepers:"))}
	due := []string{n.abandonedWithStep(redisClaim()).ID}
	redisFill(t, rdb, "sleepers:")
	require.Equal(t, due, n.unfinished(true))
	for range 20 {
		c := redisClaim()
		c.Sleep = time.Hour
		n.abandonedWithStep(c)
	}
	for _, node := range nodes {
		require.NoError(t, node.ConfigResetStat(ctx).Err())
	}
	require.Equal(t, due, n.unfinished(true))
	read := 0
	for _, node := range nodes {
		var calls int
		_, _ = fmt.Sscanf(node.InfoMap(ctx, "commandstats").Item("Commandstats", "cmdstat_getrange"), "calls=%d", &calls)
		read += calls
	}
	require.Equal(t, 1, read, "only the entry that is due is read")
	require.Len(t, n.list(store.ShelfAsleep, store.Tags{}), 20)
}

func TestRedisListsEarlierReleases(t *testing.T) {
	t.Parallel()
	_, rdb := redisOwnNotes(t)
	redisListsEarlierReleases(t, rdb, "few:", "many:")
}

// redisListsEarlierReleases stores the golden values under new IDs, among few keys or many, as each prefix says.
func redisListsEarlierReleases(t *testing.T, rdb redis.UniversalClient, prefixes ...string) {
	var v1 struct{ Values map[string]string }
	var v2 map[string]map[string]string
	redisGolden(t, "v1", &v1)
	redisGolden(t, "v2", &v2)
	const goldenID = "bd47eee38b30bbb4d185b44ce9b047b8"
	for _, prefix := range prefixes {
		ctx, n := t.Context(), redisNotes{t, idempotency.NewRedisStore(rdb, idempotency.WithPrefix(prefix))}
		put := func(values map[string]string, ttl time.Duration) string {
			id := redisClaim().ID
			rename := strings.NewReplacer(redisPrefix, prefix, goldenID, id).Replace
			for key, text := range values {
				if value, err := hex.DecodeString(text); err == nil {
					require.NoError(t, rdb.Set(ctx, rename(key), value, ttl).Err())
				} else if _, isCluster := rdb.(*redis.ClusterClient); !isCluster {
					require.NoError(t, rdb.SAdd(ctx, rename(key), rename(text)).Err())
				}
			}
			return id
		}
		if prefix == "many:" {
			redisFill(t, rdb, prefix)
		}
		function, running, listed := put(v2["with a step"], time.Hour), put(v2["labelled"], 48*time.Hour), put(v2["completed and listed"], time.Hour)
		request := put(map[string]string{redisPrefix + goldenID: v1.Values["abandoned"]}, time.Hour)

		assert.Equal(t, []string{function}, n.unfinished(true), prefix)
		assert.ElementsMatch(t, []string{function, listed, request}, n.list(store.ShelfOpen, store.Tags{Scope: 7}), prefix)
		assert.ElementsMatch(t, []string{function, running, listed, request}, n.list(store.ShelfAll, store.Tags{Scope: 7}), prefix)
		assert.ElementsMatch(t, []string{function, listed, request}, n.unfinished(false), prefix)

		// What an earlier release stores while it is being replaced is found by a later sweep, and what it ends leaves the list.
		later := put(v2["completed and listed"], time.Hour)
		require.NoError(t, rdb.Del(ctx, prefix+request).Err())
		require.NoError(t, rdb.Del(ctx, prefix+"swept:pause").Err()) // as if it had expired
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			assert.ElementsMatch(t, []string{function, listed, later}, n.list(store.ShelfOpen, store.Tags{}))
		}, time.Minute, 100*time.Millisecond, prefix)
	}
}

func redisGolden(t *testing.T, version string, into any) {
	file, err := os.ReadFile("testdata/" + version + "/redis.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(file, into))
}

func TestRedisListsManyInPages(t *testing.T) {
	t.Parallel()
	n, rdb := redisOwnNotes(t)
	const count = 2001 // enough for the early sweep; over a page, and all with one score until they are filed
	for range count {
		c := redisClaim()
		c.LockTTL, c.Tags = time.Millisecond, store.Tags{Scope: 1}
		n.acquire(c, idempotency.StateAcquired)
	}
	time.Sleep(5 * time.Millisecond) // the last lease
	require.Eventually(t, func() bool { return rdb.Exists(t.Context(), redisPrefix+"swept").Val() == 1 }, time.Minute, 10*time.Millisecond,
		"a store in use sweeps before anyone searches")
	require.Len(t, n.list(store.ShelfOpen, store.Tags{}), count)
	require.Len(t, n.list(store.ShelfAll, store.Tags{Scope: 1}), count)
}

func TestRedisOneAddressThatHidesShards(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	n, rdb := redisOwnNotes(t, "--cluster-enabled", "yes")
	require.NoError(t, rdb.ClusterAddSlotsRange(ctx, 0, 16383).Err())
	require.Eventually(t, func() bool { return strings.Contains(rdb.ClusterInfo(ctx).Val(), "cluster_state:ok") }, time.Minute, 50*time.Millisecond)
	want := []string{n.abandonedWithStep(redisClaim()).ID, n.abandonedWithStep(redisClaim()).ID}
	require.ElementsMatch(t, want, redisNotes{t, idempotency.NewRedisStore(rdb)}.unfinished(true))
}

func TestRedisIndexShedsWhatExpires(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	n, rdb := redisOwnNotes(t)
	keep := func(d time.Duration) {
		c := redisClaim()
		c.CacheDuration, c.Retain = d, store.RetainNotes
		require.NoError(t, n.Complete(ctx, n.acquire(c, idempotency.StateAcquired), []byte("response")))
	}
	keep(20 * time.Millisecond)
	require.Eventually(t, func() bool { return len(rdb.Keys(ctx, "*").Val()) == 1 }, time.Minute, 10*time.Millisecond)
	time.Sleep(5 * time.Millisecond) // the index rounds
	keep(time.Hour)
	require.EqualValues(t, 4, rdb.ZCard(ctx, redisPrefix+"index").Val(), "the members of one entry, though nobody has listed")
}

func TestRedisGoldenIndex(t *testing.T) {
	t.Parallel()
	golden := map[string]map[string]string{} // from a state to its keys, and the index's members, and their values
	redisGolden(t, "v3", &golden)
	now := time.Date(2026, 1, 2, 3, 4, 5, 6000, time.UTC)
	ctx, mini := t.Context(), miniredis.RunT(t)
	mini.SetTime(now)
	n := redisNotes{t, idempotency.NewRedisStore(testredis.Client(t, mini.Addr()))}
	c := redisClaim()
	c.ID, c.Owner, c.Tags, c.Started = "bd47eee38b30bbb4d185b44ce9b047b8", [16]byte([]byte("the first owner.")), store.Tags{Namespace: 1, Scope: 2, Key: 3, Target: 4}, now
	writes := func(state string) {
		values := map[string]string{}
		for _, key := range []string{redisPrefix + c.ID, redisBookKey(c.ID)} {
			value, err := mini.Get(key)
			require.NoError(t, err)
			values[key] = hex.EncodeToString([]byte(value))
		}
		members, err := mini.SortedSet(redisPrefix + "index")
		require.NoError(t, err)
		for member, score := range members {
			values[hex.EncodeToString([]byte(member))] = fmt.Sprintf("%.0f", score)
		}
		assert.Equal(t, golden[state], values, state)
	}
	n.acquire(c, idempotency.StateAcquired)
	writes("running")
	require.NoError(t, n.Annotate(ctx, c, redisStep))
	c.Sleep = time.Hour
	require.NoError(t, n.Abandon(ctx, c))
	writes("asleep")
	require.True(t, now.Add(time.Hour).Equal(n.inspect(c.ID).Wakes))
}

// BenchmarkRedisIndex has 100,000 each of doubts, sleepers and records that retain their label, among a million entries.
func BenchmarkRedisIndex(b *testing.B) {
	ctx, rdb := b.Context(), testredis.Client(b, testredis.Start(b).Addr())
	auto, err := rdb.AutoPipeline()
	require.NoError(b, err)
	s := idempotency.NewRedisStore(auto)
	const plain = `for i = ARGV[1], ARGV[1] + 9999 do
		redis.call('SET', 'idempotency:' .. string.sub(redis.sha1hex(i), 1, 32), 'R' .. string.rep('x', 64), 'EX', 86400)
	end return 0`
	for i := 0; i < 700_000; i += 10_000 {
		require.NoError(b, rdb.Eval(ctx, plain, nil, i).Err())
	}
	const records, fillers = 300_000, 250
	var filling sync.WaitGroup
	for filler := range fillers {
		filling.Go(func() {
			for i := filler; i < records; i += fillers {
				c := redisClaim()
				c.Tags, c.Started = store.Tags{Scope: uint16(1 + i%50_001), Key: uint16(1 + i%60_000), Target: 1}, time.Now()
				c.Resumable, c.Retain = i%3 == 1, store.RetainNotes
				_, err := s.Acquire(ctx, c)
				assert.NoError(b, err)
				if c.Sleep = time.Duration(i%3) * time.Hour; i%3 < 2 {
					assert.NoError(b, s.Abandon(ctx, c))
				} else {
					assert.NoError(b, s.Complete(ctx, c, []byte("response")))
				}
			}
		})
	}
	filling.Wait()
	b.Logf("%d bytes for each entry that is in the index", rdb.MemoryUsage(ctx, redisPrefix+"index", 1000).Val()/records)
	count := func(shelf store.Shelf, want store.Tags) (n int) {
		for _, err := range s.List(ctx, shelf, want) {
			require.NoError(b, err)
			n++
		}
		return n
	}
	start := time.Now()
	require.GreaterOrEqual(b, count(store.ShelfOpen, store.Tags{}), records/3)
	b.Logf("the first list, which may wait for the sweep, took %v", time.Since(start))
	for name, search := range map[string]func(){
		"doubts":   func() { count(store.ShelfOpen, store.Tags{}) },
		"customer": func() { count(store.ShelfAll, store.Tags{Scope: 7}) },
		"Run": func() {
			for e, err := range s.Unfinished(ctx, true) {
				b.Fatal("nothing is due: ", e.ID, err)
			}
		},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				search()
			}
		})
	}
}
