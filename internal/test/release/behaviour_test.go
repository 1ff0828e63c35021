package release

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
)

func assertRefused(t *testing.T, want *idempotency.Error, got Reply) {
	t.Helper()
	assert.Equal(t, want.Status, got.Status, got.Body)
	assert.Contains(t, got.Body, want.Code)
}

func assertRan(t *testing.T, got Reply, recovered string) {
	t.Helper()
	require.Equal(t, http.StatusCreated, got.Status, got.Body)
	assert.False(t, got.Replayed)
	assert.Contains(t, got.Body, "recovered "+recovered)
}

func assertReplays(t *testing.T, s Server, key string, first Reply) {
	t.Helper()
	first.Replayed = true
	assert.Equal(t, first, s.Pay(t, key, Succeed))
}

// checkReleasedBehaviour has one server begin each operation, and another on the same store meet it.
func checkReleasedBehaviour(t *testing.T, o Options, startFirst, startSecond starter) {
	o.LockTTL = time.Hour
	a := startFirst(t, o)
	b := startSecond(t, o)
	committed := func(t *testing.T, key string, want int) {
		if o.Tx {
			assert.Equal(t, want, effects(t, o, key), "committed effects")
		}
	}

	t.Run("replay, mismatch and Forget", func(t *testing.T) {
		first := a.Pay(t, "paid", Succeed)
		assertRan(t, first, "false")
		assertReplays(t, b, "paid", first)
		assertRefused(t, idempotency.ErrMismatch, b.pay(t, "paid", Succeed, `{"amount":5}`))
		assert.Equal(t, "0", b.MustCall(t, "runs"))
		committed(t, "paid", 1)
		if o.Wrap {
			assert.Equal(t, "1", a.MustCall(t, "completes"), "the wrapper sees Complete")
		}

		b.MustCall(t, "forget", a.MustCall(t, "id", "paid"))
		assertRan(t, a.Pay(t, "paid", Succeed), "false")
		committed(t, "paid", 2)
	})
	t.Run("release", func(t *testing.T) {
		assert.Equal(t, http.StatusBadRequest, a.Pay(t, "freed", Free).Status)
		assertRan(t, b.pay(t, "freed", Succeed, `{"amount":5}`), "false")
		committed(t, "freed", 1)
	})
	t.Run("takeover after a panic", func(t *testing.T) {
		assert.Zero(t, a.Pay(t, "panicked", Panic).Status)
		assertRefused(t, idempotency.ErrMismatch, b.pay(t, "panicked", Succeed, `{"amount":5}`))
		assert.Equal(t, http.StatusBadRequest, b.Pay(t, "panicked", Free).Status, "this leaves it abandoned")
		second := b.Pay(t, "panicked", Succeed)
		assertRan(t, second, "true")
		assertReplays(t, a, "panicked", second)
		committed(t, "panicked", 1)
	})
	t.Run("takeover after a crash", func(t *testing.T) {
		brief := o
		brief.LockTTL = time.Second
		doomed := startFirst(t, brief)
		doomed.Hang(t, "crashed")
		doomed.Kill()
		var second Reply
		require.Eventually(t, func() bool {
			second = b.Pay(t, "crashed", Succeed)
			return second.Status != http.StatusConflict
		}, time.Minute, 100*time.Millisecond)
		assertRan(t, second, "true")
		assertReplays(t, a, "crashed", second)
		committed(t, "crashed", 1)
	})
	if o.DSN != "" {
		t.Run("webhook", func(t *testing.T) { checkInbox(t, o, a, b) })
		t.Run("client", func(t *testing.T) { checkJournal(t, o, a, b) })
	}
	t.Run("in flight", func(t *testing.T) { // last, since its transaction holds SQLite's one write lock
		a.Hang(t, "running")
		assertRefused(t, idempotency.ErrInProgress, b.Pay(t, "running", Succeed))
		assertRefused(t, idempotency.ErrMismatch, b.pay(t, "running", Succeed, `{"amount":5}`))
		_, err := b.Call(t, "forget", b.MustCall(t, "id", "running"))
		assert.ErrorContains(t, err, "in progress")
	})
}

func checkInbox(t *testing.T, o Options, a, b Server) {
	assert.Equal(t, "true", a.MustCall(t, "event", "evt_1"))
	assert.Equal(t, "false", b.MustCall(t, "event", "evt_1"))
	assert.Equal(t, 1, effects(t, o, "evt_1"))
}

func checkJournal(t *testing.T, o Options, a, b Server) {
	var orders atomic.Int64
	remote := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		orders.Add(1)
		assert.NotEmpty(t, r.Header.Get("Idempotency-Key"))
		body, _ := io.ReadAll(r.Body)
		_, _ = io.WriteString(w, "filled "+string(body))
	}))
	defer remote.Close()

	const filled = "terminal filled order"
	assert.Equal(t, "prepared", a.MustCall(t, "prepare", "order-1", remote.URL))
	assert.Equal(t, filled, b.MustCall(t, "send", "order-1"))
	assert.Equal(t, filled, a.MustCall(t, "do", "order-1", remote.URL))
	assert.Equal(t, filled, a.MustCall(t, "do", "order-2", remote.URL))
	assert.Equal(t, filled, b.MustCall(t, "do", "order-2", remote.URL))
	_, err := b.Call(t, "do", "order-2", remote.URL+"/other")
	assert.ErrorContains(t, err, "another request")
	b.MustCall(t, "reconcile")
	assert.EqualValues(t, 2, orders.Load())
	assert.Equal(t, 1, effects(t, o, "order-1"))
}
