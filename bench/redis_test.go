package bench

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	fiberredis "github.com/gofiber/storage/redis/v3"
	"github.com/redis/go-redis/v9"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testredis"
)

// A crowd is one server's sides, each for a goroutine of its own.
type crowd []*side

// send gives each side its share of the keys, and returns the time for each key in nanoseconds.
func (c crowd) send(keys []string, replay bool) float64 {
	share, start := len(keys)/len(c), time.Now()
	var wg sync.WaitGroup
	for i, s := range c {
		wg.Go(func() { s.send(keys[i*share:][:share], replay) })
	}
	wg.Wait()
	return float64(time.Since(start)) / float64(share*len(c))
}

func ourCrowd(b *testing.B, n int, store idempotency.Store) (c crowd) {
	mw := middleware(b, idempotency.Config{Store: store})
	for range n {
		c = append(c, ours(b, mw, order(200)))
	}
	return c
}

func theirCrowd(b *testing.B, n int, addr string) (c crowd) {
	shared := theirMiddleware(fiberredis.NewFromConnection(tracedRedis(b, addr)))
	for range n {
		c = append(c, theirsWith(b, shared, order(200)))
	}
	return c
}

// race returns each crowd's median time for a request, over rounds in which they take turns.
func race(crowds [2]crowd, replay bool) (first, second float64) {
	rounds := sized(21)
	var times [2][]float64
	var keys []string
	for round := range rounds {
		if !replay || round == 0 {
			keys = newKeys(max(300, 30*len(crowds[0])))
		}
		for turn := range 2 {
			i := (round + turn) % 2
			if replay && round == 0 {
				crowds[i].send(keys, false)
			}
			times[i] = append(times[i], crowds[i].send(keys, replay))
		}
	}
	return quantile(times[0], 0.5), quantile(times[1], 0.5)
}

// serverTime is the CPU time that a server has used.
func serverTime(b *testing.B, rdb *redis.Client) (seconds float64) {
	info := rdb.InfoMap(b.Context(), "cpu")
	for _, name := range []string{"used_cpu_sys", "used_cpu_user"} {
		seconds += orPanic(strconv.ParseFloat(info.Item("CPU", name), 64))
	}
	return seconds
}

// pipelined has the options that the manual shows.
func pipelined(rdb *redis.Client) idempotency.Store {
	return idempotency.NewRedisStore(orPanic(rdb.AutoPipelineWithOptions(&redis.AutoPipelineOptions{Unordered: true, MaxConcurrentBatches: 4, MaxBatchSize: 32})))
}

// BenchmarkRedis uses a client with go-redis's default options. Fiber has a plain client in each row.
func BenchmarkRedis(b *testing.B) {
	plain := func(rdb *redis.Client) idempotency.Store { return idempotency.NewRedisStore(rdb) }
	oneBatch := func(rdb *redis.Client) idempotency.Store {
		return idempotency.NewRedisStore(orPanic(rdb.AutoPipeline()))
	}
	for _, row := range []struct {
		name  string
		n     int
		store func(*redis.Client) idempotency.Store
	}{{"Client", 1, plain}, {"Client", 64, plain}, {"AutoPipeliner", 64, pipelined}, {"default AutoPipeliner", 64, oneBatch}} {
		for _, kind := range []string{"first", "replay"} {
			b.Run(fmt.Sprintf("%s beside Fiber/goroutines=%d/%s", row.name, row.n, kind), func(b *testing.B) {
				addr := testredis.Start(b).Addr()
				our, their := race([2]crowd{ourCrowd(b, row.n, row.store(tracedRedis(b, addr))), theirCrowd(b, row.n, addr)}, kind == "replay")
				compare(b, our, their, "ns")
			})
		}
	}
	for _, n := range []int{1, 64} {
		b.Run(fmt.Sprintf("a replica/goroutines=%d/first", n), func(b *testing.B) {
			master := testredis.Start(b)
			testredis.StartReplica(b, master)
			heedless := idempotency.NewRedisStore(tracedRedis(b, master.Addr()), idempotency.WithReplicas(0), idempotency.WithPrefix("heedless:"))
			with, without := race([2]crowd{ourCrowd(b, n, plain(tracedRedis(b, master.Addr()))), ourCrowd(b, n, heedless)}, false)
			report(b, with, "with-ns")
			report(b, without, "without-ns")
			report(b, with/without, "ratio")
		})
	}
}

// BenchmarkUnfinished finds 100 abandoned functions among a million records, on one server.
func BenchmarkUnfinished(b *testing.B) {
	records, unfinished := sized(1_000_000), 100
	ctx, rdb := b.Context(), testredis.Client(b, testredis.Start(b).Addr())
	const fill = `for i = ARGV[1], ARGV[1] + 9999 do
		redis.call('SET', 'idempotency:' .. string.sub(redis.sha1hex(i), 1, 32), 'R' .. string.rep('x', 64), 'EX', 86400)
	end return 0`
	for i := 0; i < records; i += 10_000 {
		must(b, rdb.Eval(ctx, fill, nil, i).Err())
	}
	single := idempotency.NewRedisStore(rdb)
	for i := range unfinished {
		c := idempotency.Claim{ID: fmt.Sprintf("%032x", i), LockTTL: time.Hour, CacheDuration: time.Hour, Label: "function", Resumable: true}
		_, err := single.Acquire(ctx, c)
		must(b, err)
		must(b, single.Abandon(ctx, c))
	}
	asCluster := redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
		return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: rdb.Options().Addr}}}}, nil
	}})
	defer asCluster.Close()
	for _, c := range []struct {
		name      string
		store     *idempotency.RedisStore
		resumable bool
	}{{"Run", single, true}, {"Run on a Cluster", idempotency.NewRedisStore(asCluster), true}, {"admin", single, false}} {
		b.Run(c.name, func(b *testing.B) {
			found, before, start := map[string]bool{}, serverTime(b, rdb), time.Now()
			for e, err := range c.store.Unfinished(ctx, c.resumable) {
				must(b, err)
				found[e.ID] = true
			}
			if len(found) != unfinished {
				b.Fatalf("found %d", len(found))
			}
			report(b, time.Since(start).Seconds()*1000, "ms")
			report(b, (serverTime(b, rdb)-before)*1000, "redis-cpu-ms")
		})
	}
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
