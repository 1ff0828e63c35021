// Package teststore runs a test on each kind of store. TestMain must call testenv.Main.
package teststore

import (
	"context"
	"crypto/rand"
	"database/sql"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/faultproxy"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/internal/test/testredis"
	"github.com/idempotency/idempotency/sqlstore"
)

// A Backend is an empty place for records, which several servers can share.
type Backend struct {
	Memory       *idempotency.MemoryStore
	Addr, Prefix string // of Redis
	DB           testdb.Source
}

// The names of backends.
var (
	All    = slices.Concat([]string{"memory"}, Shared)
	Shared = slices.Concat([]string{"sqlite"}, Remote) // by processes
	Remote = slices.Concat([]string{"redis", "postgres"}, MySQL, inFull("miniredis"))
	MySQL  = testdb.MySQLNames()

	// Any is for what no store can change: memory alone, but All in a full test.
	Any = slices.Concat([]string{"memory"}, inFull(Shared...))
)

func inFull(names ...string) []string {
	if testenv.Full() {
		return names
	}
	return nil
}

// New returns the backend with that name.
func New(t *testing.T, name string) Backend {
	switch name {
	case "memory":
		return Backend{Memory: idempotency.NewMemoryStore()}
	case "miniredis":
		return Backend{Addr: testredis.Mini(t), Prefix: "test:"}
	case "redis":
		return Backend{Addr: testredis.Shared(t), Prefix: rand.Text() + ":"}
	case "mariadb":
		return Backend{DB: testdb.MariaDB(t)}
	case "mysql":
		return Backend{DB: testdb.MySQL(t)}
	case "sqlite":
		return Backend{DB: testdb.SQLite(t)}
	}
	return Backend{DB: testdb.PostgresSchema(t)}
}

// On runs a test in parallel on each of the stores.
func On(t *testing.T, names []string, test func(*testing.T, Backend)) {
	t.Parallel()
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, New(t, name))
		})
	}
}

// Store connects afresh, with the client's default options.
func (b Backend) Store(t *testing.T) idempotency.Store {
	switch {
	case b.Memory != nil:
		return b.Memory
	case b.Addr != "":
		return idempotency.NewRedisStore(testredis.Client(t, b.Addr), idempotency.WithPrefix(b.Prefix))
	}
	store, err := sqlstore.New(t.Context(), b.DB.Open(t), sqlstore.Config{})
	require.NoError(t, err)
	return store
}

// Proxied returns a remote backend as seen through a proxy.
func (b Backend) Proxied(t *testing.T) (Backend, *faultproxy.Proxy) {
	if b.Addr != "" {
		proxy := faultproxy.New(t, b.Addr)
		b.Addr = proxy.Addr()
		return b, proxy
	}
	proxy := faultproxy.New(t, b.DB.Addr())
	b.DB = b.DB.Via(proxy.Addr())
	return b, proxy
}

// Breakable returns a store, and a way to put it out of service until restore is called.
// A SQLite file is out of service while someone else has its write lock.
func (b Backend) Breakable(t *testing.T, fault faultproxy.Fault) (_ idempotency.Store, breakIt func() (restore func())) {
	if b.DB.Driver == "sqlite" {
		return b.Store(t), func() func() {
			conn, err := b.DB.Open(t).Conn(t.Context())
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
	b, proxy := b.Proxied(t)
	return b.Store(t), func() func() {
		proxy.Set(faultproxy.Always(fault))
		return func() {
			proxy.Set(nil)
			proxy.CutAll()
		}
	}
}

// Args are what a child process needs to Connect to a shared backend.
func (b Backend) Args() []string { return []string{b.Addr, b.Prefix, b.DB.Driver, b.DB.DSN} }

// Connect is Store for a child process.
func Connect(args []string) (idempotency.Store, error) {
	if args[0] != "" {
		return idempotency.NewRedisStore(redis.NewClient(&redis.Options{Addr: args[0]}), idempotency.WithPrefix(args[1])), nil
	}
	db, err := sql.Open(args[2], args[3])
	if err != nil {
		return nil, err
	}
	return sqlstore.New(context.Background(), db, sqlstore.Config{})
}
