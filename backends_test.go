package idempotency_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/faultproxy"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/internal/test/testredis"
	"github.com/idempotency/idempotency/sqlstore"
)

// A backend is an empty place for records, which several servers can share.
type backend struct {
	memory       *idempotency.MemoryStore
	addr, prefix string // of Redis
	db           testdb.Source
}

var (
	allStores    = []string{"memory", "miniredis", "redis", "sqlite", "postgres"}
	sharedStores = allStores[1:] // by processes
	remoteStores = []string{"miniredis", "redis", "postgres"}
)

func newBackend(t *testing.T, name string) backend {
	switch name {
	case "memory":
		return backend{memory: idempotency.NewMemoryStore()}
	case "miniredis":
		return backend{addr: testredis.Mini(t), prefix: "test:"}
	case "redis":
		return backend{addr: testredis.Shared(t), prefix: rand.Text() + ":"}
	case "sqlite":
		return backend{db: testdb.SQLite(t)}
	}
	return backend{db: testdb.Postgres(t)}
}

// on runs a test in parallel on each of the stores.
func on(t *testing.T, names []string, test func(*testing.T, backend)) {
	t.Parallel()
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newBackend(t, name))
		})
	}
}

// store connects afresh, with the client's default options.
func (b backend) store(t *testing.T) idempotency.Store {
	switch {
	case b.memory != nil:
		return b.memory
	case b.addr != "":
		return idempotency.NewRedisStore(testredis.Client(t, b.addr), idempotency.WithPrefix(b.prefix))
	}
	store, err := sqlstore.New(t.Context(), b.db.Open(t), sqlstore.Config{})
	require.NoError(t, err)
	return store
}

// proxied returns a remote backend as seen through a proxy.
func (b backend) proxied(t *testing.T) (backend, *faultproxy.Proxy) {
	if b.addr != "" {
		proxy := faultproxy.New(t, b.addr)
		b.addr = proxy.Addr()
		return b, proxy
	}
	proxy := faultproxy.New(t, b.db.Addr())
	b.db = b.db.Via(proxy.Addr())
	return b, proxy
}

// breakable returns a store, and a way to put it out of service until restore is called.
// A SQLite file is out of service while someone else has its write lock.
func (b backend) breakable(t *testing.T, fault faultproxy.Fault) (_ idempotency.Store, breakIt func() (restore func())) {
	if b.db.Driver == "sqlite" {
		return b.store(t), func() func() {
			conn, err := b.db.Open(t).Conn(t.Context())
			require.NoError(t, err)
			_, err = conn.ExecContext(t.Context(), "BEGIN IMMEDIATE")
			require.NoError(t, err)
			return func() {
				_, err = conn.ExecContext(t.Context(), "ROLLBACK")
				require.NoError(t, err)
				require.NoError(t, conn.Close())
			}
		}
	}
	b, proxy := b.proxied(t)
	return b.store(t), func() func() {
		proxy.Set(faultproxy.Always(fault))
		return func() {
			proxy.Set(nil)
			proxy.CutAll()
		}
	}
}

// startChild starts a server in a process of its own. Its handler prints "running", waits for its
// context to end, prints the cause, and then claims success.
func (b backend) startChild(t *testing.T, lockTTL time.Duration) (*server, *testenv.Process) {
	child := testenv.StartChild(t, "server", lockTTL.String(), b.addr, b.prefix, b.db.Driver, b.db.DSN)
	return &server{t: t, url: "http://" + child.Line(t)}, child
}

func childServer(args []string) error {
	lockTTL, err := time.ParseDuration(args[0])
	if err != nil {
		return err
	}
	var store idempotency.Store = idempotency.NewRedisStore(redis.NewClient(&redis.Options{Addr: args[1]}), idempotency.WithPrefix(args[2]))
	if slices.Contains(sql.Drivers(), args[3]) {
		db, err := sql.Open(args[3], args[4])
		if err != nil {
			return err
		}
		if store, err = sqlstore.New(context.Background(), db, sqlstore.Config{}); err != nil {
			return err
		}
	}
	mw, err := idempotency.New(idempotency.Config{
		Store: store, Scope: idempotency.ScopeIP, LockTTL: lockTTL, StoreTimeout: patience, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())
	return http.Serve(listener, mw.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println("running")
		<-r.Context().Done()
		fmt.Println(context.Cause(r.Context()))
		fmt.Fprintf(w, "from process %d", os.Getpid())
	})))
}
