package admin

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/internal/engine"
	"github.com/idempotency/idempotency/internal/test/teststore"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/sqlstore"
	"github.com/idempotency/idempotency/store"
)

func TestListSaysWhatEachOperationIs(t *testing.T) {
	inMemory(t, func(t *testing.T, s *shop) {
		s.pay("fine", succeed)
		id := s.leave("k", crash)
		other := newShop(t, Config{Store: s.cfg.Store, Namespace: "other"})
		otherID := other.leave("k", crash)

		ops := s.list()
		require.Len(t, ops, 1)
		op := ops[0]
		assert.Equal(t, []any{id, "user:42", "k", "POST", "/payments", StateAbandoned, 1},
			[]any{op.ID, op.Scope, op.Key, op.Method, op.Path, op.State, op.Runs})
		assert.WithinDuration(t, time.Now(), op.StartedAt, time.Minute)
		assert.WithinDuration(t, time.Now().Add(engine.Forever), op.ExpiresAt, time.Minute)
		_, page := s.serve().send(asBrowser, "", "")
		assert.Contains(t, page, "kept until settled")
		assert.ErrorIs(t, s.Clear(t.Context(), otherID, byAlice), ErrNotFound)
		assert.Len(t, other.list(), 1)
		assert.Equal(t, s.index != nil, strings.Contains(page, "Not shown: 1 unfinished operation of other namespaces"))
	})
}

// troubled lists each entry twice, and fails to inspect some.
type troubled struct {
	*idempotency.MemoryStore
	faults map[string]error
}

func (s troubled) List(ctx context.Context, shelf store.Shelf, want store.Tags) iter.Seq2[store.Position, error] {
	return func(yield func(store.Position, error) bool) {
		for p, err := range s.MemoryStore.List(ctx, shelf, want) {
			for range 2 {
				if !yield(p, err) {
					return
				}
			}
		}
	}
}

func (s troubled) Inspect(ctx context.Context, id string) (store.Entry, error) {
	if err := s.faults[id]; err != nil {
		return store.Entry{}, err
	}
	return s.MemoryStore.Inspect(ctx, id)
}

func TestListIsOldestFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, Config{Store: troubled{MemoryStore: idempotency.NewMemoryStore()}})
		var want, got []string
		for i := range 25 {
			want = append(want, s.leave(fmt.Sprint(i), crash))
			time.Sleep(time.Second)
		}
		stats, err := s.Stats(t.Context())
		require.NoError(t, err)
		assert.Equal(t, Stats{Count: 25, OldestAge: 25 * time.Second}, stats)

		for op, err := range s.InDoubt(t.Context()) {
			require.NoError(t, err)
			if got = append(got, op.ID); len(got)%2 == 0 {
				require.NoError(t, s.Clear(t.Context(), op.ID, byAlice))
			}
		}
		assert.Equal(t, want, got)
	})
}

func TestDamageHidesNothingAndAnOutageIsAnError(t *testing.T) {
	st := troubled{idempotency.NewMemoryStore(), map[string]error{}}
	s := newShop(t, Config{Store: st})
	s.leave("fine", crash)
	damaged := s.leave("damaged", crash)
	st.faults[damaged] = store.ErrCorruptRecord
	ops := s.list()
	require.Len(t, ops, 2)
	assert.Equal(t, []any{damaged, StateUnreadable, "fine"}, []any{ops[1].ID, ops[1].State, ops[0].Key})
	assert.ErrorIs(t, s.Clear(t.Context(), damaged, byAlice), store.ErrCorruptRecord)

	st.faults[damaged] = errCut
	_, err := s.Stats(t.Context())
	assert.ErrorIs(t, err, errCut)
	var last error
	for _, err := range s.InDoubt(t.Context()) {
		last = err
	}
	assert.ErrorIs(t, last, errCut)
}

func TestOpenTransactionIsNotInDoubt(t *testing.T) {
	teststore.On(t, []string{"sqlite", "postgres"}, func(t *testing.T, b teststore.Backend) {
		s := newShop(t, Config{Store: b.Store(t)})
		guard, err := once.New(once.Config{Store: s.cfg.Store, LockTTL: 200 * time.Millisecond, StoreTimeout: callTimeout, Logger: quiet})
		require.NoError(t, err)
		_, err = once.Define(guard, "long", func(ctx context.Context, _ int) (int, error) {
			_, err := sqlstore.Tx(ctx)
			require.NoError(t, err)
			time.Sleep(400 * time.Millisecond) // the transaction outlasts the lease
			op, _ := idempotency.FromContext(ctx)
			assert.Empty(t, s.list())
			assert.Equal(t, StateRunning, s.inspect(op.ID).State)
			return 0, nil
		}).Do(t.Context(), "", "k", 0)
		assert.NoError(t, err)
	})
}

func TestNewNamesTheCause(t *testing.T) {
	_, err := New(Config{Store: struct{ store.Store }{idempotency.NewMemoryStore()}})
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "store.Notebook")
	_, err = New(Config{})
	assert.ErrorContains(t, err, "Config.Store")
	_, err = New(Config{Clients: []*client.Client{nil}})
	assert.ErrorIs(t, err, idempotency.ErrInvalidConfig)
}

func TestRunsThatLeftNoTraceAreNotCounted(t *testing.T) {
	user := func(*http.Request) (string, bool) { return "42", true }
	for _, cfg := range []idempotency.Config{{CacheStatuses: idempotency.Success}, {DryRun: func(*http.Request) bool { return true }}} {
		for _, second := range []work{succeed, crash} {
			s := newShop(t, Config{})
			cfg.Store, cfg.Logger, cfg.UserID = s.cfg.Store, quiet, user
			var err error
			s.mw, err = idempotency.New(cfg)
			require.NoError(t, err)
			s.pay("k", func(context.Context) error { return errCut })
			id := s.leave("k", second)
			assert.Zero(t, s.inspect(id).Runs)
			_, page := s.serve().send(asBrowser, "?id="+id, "")
			assert.Contains(t, page, "<dd>not known</dd>")
		}
	}
}

func TestFailureIsNotShownAsASuccess(t *testing.T) {
	s := newShop(t, Config{})
	failed := s.leave("k", func(context.Context) error { return errCut })
	_, _ = once.Define(s.guard, "f", func(context.Context, int) (int, error) { return 0, once.Final(errors.New("no funds")) }).Do(t.Context(), "", "k", 0)
	for query, want := range map[string]string{"?id=" + failed: "It has answered 500", "?key=k&function=f": "no funds"} {
		for _, accept := range []string{asCurl, asBrowser} {
			_, body := s.serve().send(accept, query, "")
			assert.Contains(t, body, want)
			assert.NotContains(t, body, "badge good")
		}
	}
}

func TestRequestWhoseFunctionHasCompletedStaysOffTheList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, Config{})
		refund, _, called := s.refund()
		s.pay("k", func(ctx context.Context) error { _, err := refund.Do(ctx, "tenant", "k", ""); return err })
		require.NoError(t, s.Clear(t.Context(), called, byAlice))
		_, err := refund.Do(t.Context(), "tenant", "k", "")
		require.NoError(t, err)
		for _, later := range []time.Duration{0, 2 * time.Hour, 100 * 24 * time.Hour} {
			time.Sleep(later)
			assert.Empty(t, s.list(), later)
		}
	})
}

func TestRequestThatNoRetryMayResumeIsListed(t *testing.T) {
	s := newShop(t, Config{})
	var err error
	s.mw, err = idempotency.New(idempotency.Config{Store: s.cfg.Store, Logger: quiet, Scope: idempotency.ScopeGlobal, OnAbandoned: idempotency.AbandonedReject})
	require.NoError(t, err)
	f := once.Define(s.guard, "f", func(context.Context, int) (int, error) { return 0, nil })
	s.pay("k", func(ctx context.Context) error { _, _ = f.Do(ctx, "", "k", 0); return crash(ctx) })
	assert.Len(t, s.list(), 1)
}

func TestOperationWithoutALabel(t *testing.T) {
	onServers(t, func(t *testing.T, s *shop) {
		like := s.leave("like", crash)
		entry, err := s.notebook.Inspect(t.Context(), like)
		require.NoError(t, err)
		claim := store.Claim{ID: s.mw.ID("user:42", "k"), Owner: [16]byte{1}, Fingerprint: entry.Fingerprint, LockTTL: time.Minute, CacheDuration: time.Hour}
		_, err = s.cfg.Store.Acquire(t.Context(), claim)
		require.NoError(t, errors.Join(err, s.cfg.Store.Abandon(t.Context(), claim)))

		assert.Len(t, s.list(), 2)
		assert.Equal(t, []string{claim.ID}, s.found(Query{Key: "k", Scope: "42"}))
		page, err := s.Search(t.Context(), Query{Scope: "42"})
		require.NoError(t, err)
		assert.Len(t, page.Operations, 1)
		assert.Contains(t, page.Unsearched[0], "1 operation without a label")

		require.NoError(t, s.Fail(t.Context(), claim.ID, byAlice))
		assert.Equal(t, 422, s.pay("k", crash).Code)
		assert.Len(t, s.audit(AuditQuery{}), 1)
	})
}
