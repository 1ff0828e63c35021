package release

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testredis"
	"github.com/idempotency/idempotency/storetest"
)

func TestReleasedRedisACL(t *testing.T) {
	t.Parallel()
	const acl = "~idempotency:* +eval +evalsha +get +set +msetnx +pexpire +pttl +del +getbit +info"
	addr := testredis.Start(t, strings.Fields("--user shop on >secret "+acl)...).Addr()

	rdb := redis.NewClient(&redis.Options{Addr: addr, Username: "shop", Password: "secret"})
	t.Cleanup(func() { _ = rdb.Close() })
	require.ErrorContains(t, rdb.DBSize(t.Context()).Err(), "NOPERM")

	// A server calls Check when it starts.
	checkReleasedBehaviour(t, Options{Redis: "redis://shop:secret@" + addr}, startCurrent, startCurrent)
	storetest.Run(t, func(*testing.T) idempotency.Store {
		return struct{ idempotency.Store }{idempotency.NewRedisStore(rdb)} // only the released methods
	})
}

func TestTablesFromTheReleasedMigrationsAlone(t *testing.T) {
	t.Parallel()
	for mode, tx := range map[string]bool{"Tx": true, "no Tx": false} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			testdb.Each(t, func(t *testing.T, source testdb.Source) {
				db := source.Open(t)
				apply(t, db, "sqlstore/migrations/"+dialect(source)+"/001_create_records.sql")
				apply(t, db, "webhook/migrations/"+dialect(source)+"/001_create_events.sql")
				apply(t, db, "client/migrations/"+dialect(source)+"/0001_actions.sql")
				o := on(source)
				o.SkipMigrations, o.Tx = true, tx
				checkReleasedBehaviour(t, o, startCurrent, startCurrent)
			})
		})
	}
}

func TestWrapperWithoutUnwrap(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, source testdb.Source) {
		o := on(source)
		o.Wrap, o.Tx = true, true
		checkReleasedBehaviour(t, o, startCurrent, startCurrent)
	})
}
