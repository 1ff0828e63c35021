package idempotency_test

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/internal/test/testmodel"
	"github.com/idempotency/idempotency/store"
	"github.com/idempotency/idempotency/storetest"
)

func TestMemoryStoreKeepsTheContract(t *testing.T) {
	t.Parallel()
	storetest.Run(t,
		func(*testing.T) idempotency.Store { return idempotency.NewMemoryStore() },
		storetest.WithSmall(func(*testing.T) idempotency.Store {
			return idempotency.NewMemoryStore(idempotency.WithMaxBytes(1 << 20))
		}))
}

func TestMemoryStoreIsLinearizable(t *testing.T) {
	t.Parallel()
	testmodel.Check(t, idempotency.NewMemoryStore())
}

func memoryClaim(n int) idempotency.Claim {
	return idempotency.Claim{ID: fmt.Sprintf("%032x", n), LockTTL: time.Minute, CacheDuration: time.Hour}
}

// memoryFill stores responses from the ID first on, and returns how many the store took.
func memoryFill(t *testing.T, store idempotency.Store, first, size int) int {
	t.Helper()
	for n := 0; ; n++ {
		if _, err := store.Acquire(t.Context(), memoryClaim(first+n)); err != nil {
			require.ErrorIs(t, err, idempotency.ErrStoreFull)
			return n
		}
		require.NoError(t, store.Complete(t.Context(), memoryClaim(first+n), make([]byte, size)))
	}
}

func TestMemoryStoreWhenFull(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		ctx, store := t.Context(), idempotency.NewMemoryStore(idempotency.WithMaxBytes(64<<10))
		running, crashed := memoryClaim(0), memoryClaim(1)
		_, err := store.Acquire(ctx, running)
		require.NoError(t, err)
		require.NoError(t, store.Abandon(ctx, crashed))
		room := memoryFill(t, store, 2, 1024)
		require.InDelta(t, 48, room, 2)

		crashed.Owner[0], crashed.TakeOver = 1, true
		found, err := store.Acquire(ctx, crashed)
		require.NoError(t, err)
		require.Equal(t, idempotency.StateRecovered, found.State, "a recovery is not a new operation")
		require.NoError(t, store.Complete(ctx, crashed, []byte("recovered")))
		require.ErrorIs(t, store.Complete(ctx, running, make([]byte, 64<<10+1)), idempotency.ErrResponseTooLarge)
		require.NoError(t, store.Complete(ctx, running, make([]byte, 32<<10)), "a run under way completes")

		time.Sleep(time.Hour - 1)
		require.Zero(t, memoryFill(t, store, 1000, 1024))
		time.Sleep(time.Nanosecond)
		require.GreaterOrEqual(t, memoryFill(t, store, 1000, 1024), room, "expired entries make room at once")
	})
}

func TestMemoryStoreCountsLabelsAndNotes(t *testing.T) {
	t.Parallel()
	const limit = 64 << 10
	ctx, s := t.Context(), idempotency.NewMemoryStore(idempotency.WithMaxBytes(limit))
	admits := func(labelSize int) bool {
		c := memoryClaim(1)
		c.Label = strings.Repeat("l", labelSize)
		if _, err := s.Acquire(ctx, c); err != nil {
			require.ErrorIs(t, err, idempotency.ErrStoreFull)
			return false
		}
		require.NoError(t, s.Release(ctx, c))
		return true
	}
	running := memoryClaim(0)
	running.Label = strings.Repeat("l", limit/2)
	annotate := func(name string, size int) error {
		return s.Annotate(ctx, running, store.Note{Name: name, Value: make([]byte, size), Step: true})
	}
	require.False(t, admits(limit), "the new label counts")
	_, err := s.Acquire(ctx, running)
	require.NoError(t, err)
	require.False(t, admits(limit/2), "a stored label counts")

	require.NoError(t, annotate("a", limit/2))
	require.False(t, admits(0), "a note counts")
	require.NoError(t, annotate("a", 1))
	require.True(t, admits(limit/4), "a note that was replaced does not")

	require.NoError(t, annotate("a", limit))
	require.NoError(t, annotate("b", limit), "a run under way goes on in a full store")
	require.ErrorIs(t, annotate("c", limit+1), idempotency.ErrResponseTooLarge)
	require.NoError(t, s.Complete(ctx, running, []byte("done")))
	require.True(t, admits(3*limit/4), "a completed entry gives back what it does not retain")
}

func TestMemoryStoreAllocatesNothingForALabel(t *testing.T) {
	ctx, s, response := t.Context(), idempotency.NewMemoryStore(), []byte("done")
	c := memoryClaim(0)
	c.Label, c.Resumable = "POST /payments", true
	var failed error
	allocations := testing.AllocsPerRun(100, func() {
		_, err := s.Acquire(ctx, c)
		failed = cmp.Or(failed, err, s.Complete(ctx, c, response), s.Forget(ctx, c.ID))
	})
	require.NoError(t, failed)
	require.LessOrEqual(t, allocations, 2.0, "one for the entry, and one for its lock")
}

func TestMemoryStoreMustBeUsable(t *testing.T) {
	t.Parallel()
	for want, store := range map[string]*idempotency.MemoryStore{
		"NewMemoryStore":   {},
		"WithMaxBytes(0)":  idempotency.NewMemoryStore(idempotency.WithMaxBytes(0)),
		"WithMaxBytes(-1)": idempotency.NewMemoryStore(idempotency.WithMaxBytes(-1)),
	} {
		_, err := idempotency.New(idempotency.Config{Store: store, Scope: idempotency.ScopeGlobal})
		require.ErrorIs(t, err, idempotency.ErrInvalidConfig)
		require.ErrorContains(t, err, want)
	}
}

// memoryHeap fills a store through the middleware, and returns the heap that comes free when it is dropped.
func memoryHeap(t *testing.T, limit int64, size int) (records, bytes int64) {
	t.Helper()
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // empties the pools
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	store, body := idempotency.NewMemoryStore(idempotency.WithMaxBytes(limit)), make([]byte, size)
	mw, err := idempotency.New(idempotency.Config{Store: store, Scope: idempotency.ScopeGlobal, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	handler := mw.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(body)
	}))
	for r := httptest.NewRequest(http.MethodPost, "/", http.NoBody); ; records++ {
		w := httptest.NewRecorder()
		r.Header.Set("Idempotency-Key", strconv.FormatInt(records, 10))
		if handler.ServeHTTP(w, r); w.Code != http.StatusOK {
			require.Equal(t, http.StatusServiceUnavailable, w.Code)
			break
		}
	}
	full := heap()
	dropped := weak.Make(store)
	require.Eventually(t, func() bool { runtime.GC(); return dropped.Value() == nil }, time.Minute, time.Millisecond)
	return records, full - heap()
}

// It is not parallel, since it reads the size of the heap.
func TestMemoryStoreLimitIsItsRealHeap(t *testing.T) {
	testenv.Slow(t)
	const byDefault = 512 << 20
	limit, sizes := int64(4<<20), []int{256, 4096}
	if testenv.Full() {
		limit, sizes = byDefault, []int{16, 256, 4096}
	}
	for _, size := range sizes {
		records, used := memoryHeap(t, limit, size)
		for try := 0; try < 3 && used > limit+limit/10; try++ { // what an earlier test left may have come free too
			records, used = memoryHeap(t, limit, size)
		}
		perSecond := float64(records) * byDefault / float64(limit) / (24 * time.Hour).Seconds()
		t.Logf("responses of %d bytes: %d records, %d bytes of heap each, %.0f%% of the limit; the default holds %.1f a second",
			size, records, used/records, 100*float64(used)/float64(limit), perSecond)
		require.InEpsilon(t, limit, used, 0.1)
		if size == 256 {
			require.InDelta(t, 12.5, perSecond, 0.5, "the figure in the docs")
		}
	}
}
