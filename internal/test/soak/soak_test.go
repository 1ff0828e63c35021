package soak

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/internal/test/testredis"
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(400) // the heaps are small, and would be collected all the time
	testenv.Main(m, testenv.Children{"server": serve})
}

// Redis is emptied after each round, which bounds the memory.
const roundSize = 25_000

// settings say how large the soak is. A small one has its faults closer together.
type settings struct {
	seed                    uint64
	operations, concurrency int
	strikeEvery             int // operations
	faultOneIn              int // steps
	largeOneIn              int // plain requests
	copiedOneIn             int // operations
}

// maxHeapGrowth allows for the buffers and tables of net/http, go-redis and the runtime. It does not grow with the operations.
func (s settings) maxHeapGrowth() int64 { return int64(512+10*s.concurrency) << 10 }

func readSettings(t *testing.T) settings {
	size := "1200"
	if testenv.Full() {
		size = "100000"
	}
	operations, err := strconv.Atoi(cmp.Or(os.Getenv("IDEMPOTENCY_SOAK"), size))
	require.NoError(t, err, "IDEMPOTENCY_SOAK")
	require.GreaterOrEqual(t, operations, 1200, "IDEMPOTENCY_SOAK is too small to meet each fault")
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("IDEMPOTENCY_SEED"), "1"), 10, 64)
	require.NoError(t, err, "IDEMPOTENCY_SEED")
	if operations < 10_000 {
		return settings{seed: seed, operations: operations, concurrency: 48, strikeEvery: 190, faultOneIn: 4, largeOneIn: 200, copiedOneIn: 4}
	}
	return settings{seed: seed, operations: operations, concurrency: 192, strikeEvery: 1500, faultOneIn: 40, largeOneIn: 2000, copiedOneIn: 12}
}

func TestSoak(t *testing.T) {
	set, began, redisAddr := readSettings(t), time.Now(), testredis.Start(t).Addr()
	fleet, ledger := startFleet(t, redisAddr, set.seed), openLedger(redisAddr)
	defer ledger.Close()
	c := &clients{fleet: fleet, http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 3 * set.concurrency}}}
	operators := newOperators(t, redisAddr, ledger)
	var v tally
	for done := 0; done < set.operations && v.breaches() == 0 && !t.Failed(); {
		require.NoError(t, ledger.FlushAll(t.Context()).Err())
		r := newRound(set, done, c, operators)
		r.play(t)
		v.judge(t, ledger, r.ops)
		done += len(r.ops)
		t.Logf("%d of %d operations after %v: %d kills, %d breaches", done, set.operations, time.Since(began).Round(time.Second), fleet.kills, v.breaches())
	}
	c.http.CloseIdleConnections()
	left := fleet.stop(t)

	var leaking, files int
	var growth int64
	for _, l := range left {
		if !assert.Empty(t, l.Goroutines) {
			leaking++
		}
		files, growth = files+len(l.Files), max(growth, l.HeapGrowth)
	}
	var report strings.Builder
	line := func(what string, n int) { fmt.Fprintf(&report, "\n%-62s %9d", what, n) }
	some := func(what string, n int) {
		line(what, n)
		assert.Positive(t, n, "the run proves too little without %s", what)
	}
	none := func(what string, n int) { line(what+" (must be 0)", n); assert.Zero(t, n, what) }
	some("operations", v.operations)
	some("operations with a function or steps", v.flows)
	some("requests", int(c.requests.Load()))
	some("servers killed", fleet.kills)
	some("servers frozen past the lease", fleet.freezes)
	some("servers cut off from Redis", fleet.outages)
	some("commands to Redis lost", int(fleet.lostRequests.Load()))
	some("replies from Redis lost", int(fleet.lostReplies.Load()))
	some("clients that hung up", int(c.hangUps.Load()))
	some("handlers that panicked", v.panics)
	some("runs with Recovered", v.recovered)
	some("steps and functions repeated, with Recovered", v.repeats)
	some("operations declined with Final", v.declined)
	some("callers that never came back", v.neverBack)
	some("of their functions, finished by Run", v.resumed)
	some("verdicts that confirmed", int(operators.confirmed.Load()))
	some("verdicts that cleared", int(operators.cleared.Load()))
	some("verdicts refused, since another came first", int(operators.refused.Load()))
	some("operations left on the operators' list", v.listed)
	line("outcomes unknown under AbandonedReject", v.unknown)
	line("responses sent unsaved, and then superseded (allowed)", v.superseded)
	line("runs overtaken while frozen (allowed)", v.overtaken)
	line("second effects by a run that outlived its lease (allowed)", v.lateEffects)
	line("second verdicts, after a cleared run went on (allowed)", v.verdictsAgain)
	none("other second effects", v.twoEffects)
	none("finished steps run again", v.finishedReran)
	none("steps with two different results", v.twoStepResults)
	none("doubts on which two verdicts won", v.twoVerdicts)
	none("operations neither finished nor listed", v.lost)
	none("second runs without Recovered", v.silentReruns)
	none("reruns under AbandonedReject without a verdict", v.rejectedReruns)
	none("takeovers under a live lease", v.stolen)
	none("keys with two different responses", v.twoResponses)
	none("keys with a wrong answer or none", v.wrong)
	none("servers with goroutines left", leaking)
	none("temporary files left", files)
	line("most heap growth of a server, in bytes", int(growth))
	assert.Less(t, growth, set.maxHeapGrowth(), "heap growth")
	t.Logf("seed %d, %v%s", set.seed, time.Since(began).Round(time.Second), &report)
}
