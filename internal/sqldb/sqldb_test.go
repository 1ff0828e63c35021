package sqldb_test

import (
	"database/sql"
	"maps"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/sqldb"
	"github.com/idempotency/idempotency/internal/test/faultproxy"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m, nil) }

func schema(migrations ...string) sqldb.Schema {
	files := fstest.MapFS{}
	for i, text := range migrations {
		name := string(rune('a'+i)) + ".sql"
		maps.Copy(files, fstest.MapFS{
			"migrations/postgres/" + name: {Data: []byte(text)},
			"migrations/sqlite/" + name:   {Data: []byte(text)},
		})
	}
	return sqldb.Schema{Name: "things", Files: files, Probe: "SELECT n FROM things WHERE 1 = 0"}
}

const createThings = "CREATE TABLE things (n INTEGER); INSERT INTO things VALUES (1);"

func count(t *testing.T, db *sql.DB) (n int) {
	t.Helper()
	require.NoError(t, db.QueryRowContext(t.Context(), "SELECT count(*) FROM things").Scan(&n))
	return n
}

func TestManyServersMigrateOnce(t *testing.T) {
	testdb.Each(t, func(t *testing.T, src testdb.Source) {
		if src.IsPostgres() {
			src = src.Serializable()
		}
		var wg sync.WaitGroup
		for range 12 {
			db := src.Open(t)
			wg.Go(func() {
				_, err := sqldb.Open(t.Context(), db, schema(createThings), false)
				assert.NoError(t, err)
			})
		}
		wg.Wait()
		assert.Equal(t, 1, count(t, src.Open(t)))
	})
}

func TestUpgradeIsAllOrNothing(t *testing.T) {
	testdb.Each(t, func(t *testing.T, src testdb.Source) {
		db := src.Open(t)
		db.SetMaxOpenConns(1)
		const second = "INSERT INTO things VALUES (2)"
		_, err := sqldb.Open(t.Context(), db, schema(createThings), false)
		require.NoError(t, err)

		_, err = sqldb.Open(t.Context(), db, schema(createThings, second, "NONSENSE"), false)
		require.ErrorContains(t, err, "c.sql")
		assert.Equal(t, 1, count(t, db))

		_, err = sqldb.Open(t.Context(), db, schema(createThings, second), false)
		require.NoError(t, err)
		_, err = sqldb.Open(t.Context(), db, schema(createThings), false)
		require.NoError(t, err, "the previous release still starts")
		assert.Equal(t, 2, count(t, db))
	})
}

func TestSkipMigrationsNamesTheFiles(t *testing.T) {
	testdb.Each(t, func(t *testing.T, src testdb.Source) {
		_, err := sqldb.Open(t.Context(), src.Open(t), schema(createThings), true)
		require.ErrorContains(t, err, "things/migrations/")
	})
}

func TestUnusableDatabases(t *testing.T) {
	_, err := sqldb.Open(t.Context(), nil, schema(), false)
	require.ErrorContains(t, err, "nil")

	src := testdb.Postgres(t)
	proxy := faultproxy.New(t, src.Addr())
	proxy.Set(faultproxy.Always(faultproxy.DropRequest))
	down := src.Via(proxy.Addr())
	down.DSN = strings.Replace(down.DSN, "test@", "test:hunter2@", 1)
	_, err = sqldb.Open(t.Context(), down.Open(t), schema(), false)
	require.ErrorContains(t, err, "cannot reach the database")
	assert.NotContains(t, err.Error(), "hunter2")

	_, err = src.Open(t).ExecContext(t.Context(), `CREATE FUNCTION public.version() RETURNS text AS $$ SELECT '8.4.0 MySQL' $$ LANGUAGE sql`)
	require.NoError(t, err)
	src.DSN += "&search_path=public,pg_catalog"
	_, err = sqldb.Open(t.Context(), src.Open(t), schema(createThings), false)
	require.ErrorContains(t, err, `unsupported database "8.4.0 MySQL"`)
}

func TestClockAndPrune(t *testing.T) {
	testdb.Each(t, func(t *testing.T, src testdb.Source) {
		db := src.Open(t)
		dialect, err := sqldb.Open(t.Context(), db, schema(`CREATE TABLE things (n INTEGER);
			WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 1300) INSERT INTO things SELECT n FROM s`), false)
		require.NoError(t, err)

		var now int64
		require.NoError(t, db.QueryRowContext(t.Context(), dialect.SQL("SELECT {now}")).Scan(&now))
		assert.WithinDuration(t, time.Now(), time.UnixMilli(now), time.Minute)

		deleted, err := sqldb.Prune(t.Context(), db, dialect,
			"DELETE FROM things WHERE n IN (SELECT n FROM things WHERE n > $2 LIMIT $1 {skip locked})", 100)
		require.NoError(t, err)
		assert.EqualValues(t, 1200, deleted)
		assert.Equal(t, 100, count(t, db))
	})
}
