package soak

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/internal/test/testredis"
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.Children{"server": serve}) }

const (
	concurrency   = 48
	maxHeapGrowth = 1 << 20 // buffers and tables of net/http, go-redis and the runtime
)

func TestSoak(t *testing.T) {
	count, strikeEvery := 800, 130
	if os.Getenv("IDEMPOTENCY_FULL") != "" {
		count, strikeEvery = 100_000, 400
	}
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("IDEMPOTENCY_SEED"), "1"), 10, 64)
	require.NoError(t, err, "IDEMPOTENCY_SEED")

	began, redisAddr := time.Now(), testredis.Start(t).Addr()
	fleet, ops := startFleet(t, redisAddr, seed), make([]*operation, count)
	c := &clients{fleet: fleet, http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 3 * concurrency}}}
	drive(t, c, ops, seed, strikeEvery)
	c.http.CloseIdleConnections()
	left := fleet.stop(t)
	v := judge(t, testredis.Client(t, redisAddr), ops)

	var leaking, files int
	var growth int64
	for _, l := range left {
		if !assert.Empty(t, l.Goroutines) {
			leaking++
		}
		files, growth = files+len(l.Files), max(growth, l.HeapGrowth)
	}
	var report strings.Builder
	line := func(what string, n int) { fmt.Fprintf(&report, "\n%-52s %9d", what, n) }
	some := func(what string, n int) {
		line(what, n)
		assert.Positive(t, n, "the run proves too little without %s", what)
	}
	none := func(what string, n int) { line(what+" (must be 0)", n); assert.Zero(t, n, what) }
	some("operations", count)
	some("requests", int(c.requests.Load()))
	some("servers killed", fleet.kills)
	some("servers frozen past the lease", fleet.freezes)
	some("servers cut off from Redis", fleet.outages)
	some("commands to Redis lost", int(fleet.lostRequests.Load()))
	some("replies from Redis lost", int(fleet.lostReplies.Load()))
	some("clients that hung up", int(c.hangUps.Load()))
	some("handlers that panicked", v.panics)
	some("runs with Recovered", v.recovered)
	line("outcomes unknown under AbandonedReject", v.unknown)
	line("responses sent unsaved, and then superseded", v.superseded)
	line("runs overtaken while frozen", v.overtaken)
	none("second runs without Recovered", v.silentReruns)
	none("second runs under AbandonedReject", v.rejectedReruns)
	none("takeovers under a live lease", v.stolen)
	none("keys with two different responses", v.twoResponses)
	none("keys with a wrong answer or none", v.wrong)
	none("servers with goroutines left", leaking)
	none("temporary files left", files)
	line("most heap growth of a server, in bytes", int(growth))
	assert.Less(t, growth, int64(maxHeapGrowth), "heap growth")
	t.Logf("seed %d, %v%s", seed, time.Since(began).Round(time.Second), &report)
}

// drive performs the operations, and strikes the fleet between every so many of them.
func drive(t *testing.T, c *clients, ops []*operation, seed uint64, strikeEvery int) {
	ctx, cancel := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	defer workers.Wait()
	defer cancel()
	var next atomic.Int64
	strikes := make(chan struct{}, len(ops)/strikeEvery)
	for range concurrency {
		workers.Go(func() {
			for n := int(next.Add(1) - 1); n < len(ops) && ctx.Err() == nil; n = int(next.Add(1) - 1) {
				if (n+1)%strikeEvery == 0 && n+1 < len(ops) {
					strikes <- struct{}{}
				}
				random := rand.New(rand.NewPCG(seed, uint64(n)))
				ops[n] = newOperation(n, random)
				c.perform(ctx, ops[n], random)
			}
		})
	}
	random := rand.New(rand.NewPCG(seed, uint64(len(ops))))
	for n := range (len(ops) - 1) / strikeEvery {
		<-strikes
		c.fleet.strike(t, n, random)
	}
	workers.Wait()
}

type verdict struct {
	panics, recovered, unknown, superseded, overtaken         int
	silentReruns, rejectedReruns, stolen, twoResponses, wrong int
}

// judge compares what the clients saw with the ledger.
func judge(t *testing.T, ledger *redis.Client, ops []*operation) (v verdict) {
	unsaved, err := ledger.SMembersMap(t.Context(), unsavedKey).Result()
	require.NoError(t, err)
	shown := 0
	for batch := range slices.Chunk(ops, 1000) {
		lists, err := ledger.Pipelined(t.Context(), func(pipe redis.Pipeliner) error {
			for _, op := range batch {
				pipe.LRange(t.Context(), ledgerKey(op.key), 0, -1)
			}
			return nil
		})
		require.NoError(t, err)
		for i, op := range batch {
			var runs []run
			require.NoError(t, json.Unmarshal([]byte("["+strings.Join(lists[i].(*redis.StringSliceCmd).Val(), ",")+"]"), &runs))
			before := v.faults()
			v.addRuns(op, runs)
			v.addResponses(op, runs, unsaved)
			if v.faults() > before && shown < 5 {
				shown++
				t.Logf("%s on %s: runs %+v; responses %+v; problems %q", op.key, op.route, runs, op.responses, op.problems)
			}
		}
	}
	return v
}

func (v *verdict) faults() int {
	return v.silentReruns + v.rejectedReruns + v.stolen + v.twoResponses + v.wrong
}

func (v *verdict) addRuns(op *operation, runs []run) {
	if op.panics && len(runs) > 0 {
		v.panics++
	}
	if op.route == reject {
		v.rejectedReruns += max(len(runs)-1, 0)
	}
	for i, r := range runs {
		if afterPanic := op.panics && i == 1; r.Recovered && i > 0 && !afterPanic && r.withinLeaseOf(runs[i-1]) && runs[i-1].withinLeaseOf(r) {
			v.stolen++
		}
		switch {
		case r.Recovered:
			v.recovered++
		case slices.ContainsFunc(runs[:i], func(earlier run) bool { return !r.overtakenBy(earlier) }):
			v.silentReruns++
		case i > 0:
			v.overtaken++
		}
	}
}

// addResponses wants one charge in all of a key's responses. They must also come from
// one run, but for a first response that its server reported as not stored.
func (v *verdict) addResponses(op *operation, runs []run, unsaved map[string]struct{}) {
	bodies, stored, all := map[string]bool{}, map[string]bool{}, map[string]bool{}
	wrong := len(op.problems) > 0
	for _, r := range op.responses {
		bodies[r.body], all[r.run] = true, true
		if _, excused := unsaved[r.run]; r.replayed || !excused {
			stored[r.run] = true
		}
		wrong = wrong || !slices.ContainsFunc(runs, func(ran run) bool { return ran.ID == r.run }) ||
			!strings.HasPrefix(r.body, op.key+":") || !strings.HasSuffix(r.body, fmt.Sprintf(" %d bytes", op.size))
	}
	if len(bodies) > 1 || len(stored) > 1 {
		v.twoResponses++
	} else if len(all) > 1 {
		v.superseded++
	}
	if op.unknown {
		v.unknown++
	}
	if wrong {
		v.wrong++
	}
}
