package client_test

import (
	"context"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
)

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// Not parallel, since it measures the heap.
func TestReconcileWorksThroughABacklog(t *testing.T) {
	testenv.Slow(t)
	sources := map[string]func(testing.TB) testdb.Source{"postgres": testdb.PostgresSchema}
	if testenv.Full() {
		sources["sqlite"] = testdb.SQLite
	}
	for name, source := range sources {
		t.Run(name, func(t *testing.T) {
			f := &fixture{source: source(t)}
			f.db = f.source.Open(t)
			const concurrency, resultSize = 4, 16 << 10
			total := int64(sized(300, 10_000))
			var asked, active, excess, growth atomic.Int64
			var before int64
			var turn sync.Mutex
			rest := make(chan struct{})
			c, err := client.New(t.Context(), f.db, client.Config{
				Concurrency: concurrency,
				HTTPClient:  &http.Client{Timeout: time.Hour},
				Logger:      quiet,
				Lookup: func(_ context.Context, a client.Action) (client.Update, bool, error) {
					defer active.Add(-1)
					if active.Add(1) > concurrency {
						excess.Add(1)
					}
					turn.Lock() // what others allocate during a collection would count as live
					n := asked.Add(1)
					if n == total/10 || n == total/2 {
						growth.Store(max(growth.Load(), liveHeap()-before))
					}
					turn.Unlock()
					switch n {
					case 1: // stuck until all the others have had their turn
						<-rest
					case total:
						close(rest)
					}
					assert.Len(t, a.Result.Body, resultSize)
					return client.Update{State: client.Terminal}, true, nil
				},
			})
			require.NoError(t, err)
			f.exec(t, fmt.Sprintf(`WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d)
				INSERT INTO idempotency_actions (account, id, idempotency_key, fingerprint, endpoint, state, attempts,
					created_at, updated_at, due_at, doubt_at, unknown_since, result_body, request_method, request_url, request_host, request_header)
				SELECT '', 'order-' || i, 'key-' || i, '', '', 'unknown', 1, 1 + i / 100, 1, 1, 1, 1, '%s', 'POST', 'http://127.0.0.1', '', '' FROM n`,
				total, strings.Repeat("x", resultSize)))

			before = liveHeap()
			start := time.Now()
			require.NoError(t, c.Reconcile(t.Context()))
			t.Logf("%d actions in %v; the heap grew by %d KiB", total, time.Since(start).Round(time.Millisecond), growth.Load()>>10)
			assert.Equal(t, total, asked.Load())
			assert.EqualValues(t, total, f.count(t, "idempotency_actions WHERE state = 'terminal'"))
			assert.Zero(t, excess.Load(), "lookups beyond Concurrency")
			assert.Less(t, growth.Load(), int64(3<<20))
		})
	}
}

func TestRunSendsNewActionsWhileOthersAreStuck(t *testing.T) {
	testenv.Slow(t)
	onEach(t, func(t *testing.T, f *fixture) {
		stuck, sent := make(chan struct{}, 2), make(chan struct{})
		remote := newRemote(t, hangUp, answer(429, ""), func(http.ResponseWriter, *http.Request) { close(sent) })
		_, err := f.client(t, client.Config{}).Do(t.Context(), "stuck", post(remote.URL, ""))
		requireOutcome(t, client.ErrUnknown, err)

		c := f.client(t, client.Config{Concurrency: 2, HTTPClient: &http.Client{Timeout: time.Hour},
			Lookup: func(ctx context.Context, _ client.Action) (client.Update, bool, error) {
				stuck <- struct{}{}
				<-ctx.Done()
				return client.Update{}, false, ctx.Err()
			}})
		running(t, c)
		<-stuck
		f.prepare(t, c, remote.URL, "new")
		<-sent
		assert.Empty(t, stuck, "one action has taken two workers")
	})
}

func TestRunOutlivesAFailure(t *testing.T) {
	testenv.Slow(t)
	f := onOne(t)
	c := f.client(t, client.Config{})
	sent := make(chan struct{})
	f.prepare(t, c, newRemote(t, func(http.ResponseWriter, *http.Request) { close(sent) }).URL, "a")
	f.exec(t, "ALTER TABLE idempotency_actions RENAME TO away")
	running(t, c)
	require.Eventually(t, func() bool { return strings.Contains(f.logs.String(), "cannot reconcile") }, time.Minute, time.Millisecond)
	f.exec(t, "ALTER TABLE away RENAME TO idempotency_actions")
	<-sent
}

func TestConcurrentPassesRaiseAnAlertOnce(t *testing.T) {
	onAny(t, func(t *testing.T, f *fixture) {
		var alerts atomic.Int32
		c := f.client(t, client.Config{OnUnknown: func(context.Context, client.Action) { alerts.Add(1) }})
		_, err := c.Do(t.Context(), "a", post(newRemote(t, hangUp).URL, ""))
		requireOutcome(t, client.ErrUnknown, err)
		for range 2 {
			f.age(t, time.Hour)
			var passes sync.WaitGroup
			for range 6 {
				passes.Go(func() { assert.NoError(t, c.Reconcile(t.Context())) })
			}
			passes.Wait()
			assert.EqualValues(t, 1, alerts.Load())
		}
	})
}
