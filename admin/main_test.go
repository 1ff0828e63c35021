package admin

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/internal/test/testredis"
	"github.com/idempotency/idempotency/internal/test/teststore"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/store"
)

func TestMain(m *testing.M) { testenv.Main(m, nil) }

var (
	stores  = []string{"memory", "redis", "sqlite", "postgres"}
	quiet   = slog.New(slog.DiscardHandler)
	byAlice = Verdict{By: "alice", Reason: "asked the provider"}
	byBob   = Verdict{By: "bob", Reason: "read the statement"}
	errCut  = errors.New("cut off")
)

func (v Verdict) step(name string) Verdict { v.Step = name; return v }

func (v Verdict) at(version string) Verdict { v.Version = version; return v }

func (v Verdict) with(status int, body string) Verdict {
	v.Status, v.Body = status, []byte(body)
	return v
}

// A shop is a middleware and a guard with the default settings, and their Admin.
type shop struct {
	*Admin
	t     *testing.T
	mw    *idempotency.Middleware
	guard *once.Guard
	logs  logBuffer
}

// inMemory is for logic that a store can change only by being no Index.
func inMemory(t *testing.T, test func(*testing.T, *shop)) { onStores(t, []string{"memory"}, test) }

// onServers is for what depends on a store's lists or on its atomic steps.
func onServers(t *testing.T, test func(*testing.T, *shop)) {
	onStores(t, []string{"memory", "redis", "postgres"}, test)
}

// onEachStore is for few tests, since SQLite is slow under the race detector.
func onEachStore(t *testing.T, test func(*testing.T, *shop)) { onStores(t, stores, test) }

func onStores(t *testing.T, names []string, test func(*testing.T, *shop)) {
	if testenv.Full() {
		names = stores
	}
	teststore.On(t, names, func(t *testing.T, b teststore.Backend) { test(t, newShop(t, Config{Store: b.Store(t)})) })
	t.Run("no index", func(t *testing.T) { test(t, newShop(t, Config{Store: plainNotebook()})) })
}

// The tests share one Cluster, since it takes seconds to form.
func TestOnCluster(t *testing.T) {
	t.Parallel()
	cluster := testredis.StartCluster(t).Client(t)
	for name, test := range map[string]func(*testing.T, *shop){"paging": testPaging, "racing": testOneOfManyWins} {
		t.Run(name, func(t *testing.T) {
			test(t, newShop(t, Config{Store: idempotency.NewRedisStore(cluster, idempotency.WithPrefix(name+":"), idempotency.AllowServerSwitch())}))
		})
	}
}

// plainNotebook returns a store that is no Index.
func plainNotebook() store.Store {
	memory := idempotency.NewMemoryStore()
	return struct {
		store.Store
		store.Notebook
	}{memory, memory}
}

func newShop(t *testing.T, cfg Config) *shop {
	s := &shop{t: t}
	if cfg.Store == nil {
		cfg.Store = idempotency.NewMemoryStore()
	}
	cfg.Logger = slog.New(slog.NewTextHandler(&s.logs, nil))
	if cfg.Operator == nil {
		cfg.Operator = func(*http.Request) (string, bool) { return "alice", true }
	}
	var errs [3]error
	s.Admin, errs[0] = New(cfg)
	s.mw, errs[1] = idempotency.New(idempotency.Config{
		Store: cfg.Store, Namespace: cfg.Namespace, Cipher: cfg.Cipher, Logger: quiet, StoreTimeout: callTimeout,
		UserID: func(*http.Request) (string, bool) { return "42", true },
	})
	s.guard, errs[2] = once.New(once.Config{
		Store: cfg.Store, Namespace: cfg.Namespace, Cipher: cfg.Cipher, Logger: quiet, StoreTimeout: callTimeout,
	})
	require.NoError(t, errors.Join(errs[:]...))
	return s
}

type work func(context.Context) error

func succeed(context.Context) error { return nil }
func crash(context.Context) error   { panic(http.ErrAbortHandler) }

func (s *shop) handler(do work) http.Handler {
	return s.mw.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := do(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.WriteHeader(http.StatusCreated)
		_, _ = io.WriteString(w, "secret receipt")
	}))
}

// pay sends a request whose handler does the work.
func (s *shop) pay(key string, do work) (w *httptest.ResponseRecorder) {
	w = httptest.NewRecorder()
	r := httptest.NewRequest(http.MethodPost, "/payments?token=secret", strings.NewReader("secret card"))
	r.Header.Set("Idempotency-Key", key)
	defer func() {
		if p := recover(); p != nil && p != any(http.ErrAbortHandler) {
			panic(p)
		}
	}()
	s.handler(do).ServeHTTP(w, r)
	return w
}

// leave runs a request that is to end in doubt, and returns its ID.
func (s *shop) leave(key string, do work) string {
	s.pay(key, do)
	return s.mw.ID("user:42", key)
}

func (s *shop) inspect(id string) Operation {
	s.t.Helper()
	op, err := s.Inspect(s.t.Context(), id)
	require.NoError(s.t, err)
	return op
}

func (s *shop) list() (ops []Operation) {
	s.t.Helper()
	for op, err := range s.InDoubt(s.t.Context()) {
		require.NoError(s.t, err)
		ops = append(ops, op)
	}
	return ops
}

type charge struct {
	ID    string `json:"id"`
	Cents int    `json:"cents"`
}

// A checkout reserves, and then charges.
type checkout struct {
	reserves, charges atomic.Int32
	fail              bool
	key               string // that the charge was given
	got               charge
}

func (c *checkout) run(ctx context.Context) (err error) {
	if _, err = once.Step(ctx, "reserve", func(context.Context, string) (string, error) {
		c.reserves.Add(1)
		return "secret shelf", nil
	}); err != nil {
		return err
	}
	c.got, err = once.Step(ctx, "charge", func(_ context.Context, key string) (charge, error) {
		c.charges.Add(1)
		if c.key = key; c.fail {
			c.fail = false
			return charge{}, errCut
		}
		return charge{ID: "ch_new"}, nil
	})
	return err
}

type logBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.String()
}
