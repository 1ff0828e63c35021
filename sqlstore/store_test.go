package sqlstore_test

import (
	"database/sql"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/faultproxy"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/internal/test/testmodel"
	"github.com/idempotency/idempotency/sqlstore"
	"github.com/idempotency/idempotency/storetest"
)

func dialect(source backend) string {
	if source.IsPostgres() {
		return "postgres"
	}
	if source.IsMySQL() {
		return "mysql"
	}
	return "sqlite"
}

func TestContract(t *testing.T) {
	check := func(t *testing.T, source backend) {
		db := source.Open(t)
		store := newStore(t, db)
		options := []storetest.Option{storetest.WithDamage(func(t *testing.T, _ idempotency.Store, id string) {
			_, err := db.ExecContext(t.Context(), source.SQL(`UPDATE idempotency_records SET fingerprint = substr(fingerprint, 2) WHERE id = $1`), id)
			require.NoError(t, err)
		})}
		if source.Driver != "sqlite" {
			options = append(options, storetest.WithStalled(func(t *testing.T) idempotency.Store {
				proxy := faultproxy.New(t, source.Addr())
				defer proxy.Set(faultproxy.Always(faultproxy.Swallow))
				db := source.Via(proxy.Addr()).Open(t)
				t.Cleanup(func() { // or closing the pool would wait for pgx's cancel requests
					proxy.Set(faultproxy.Always(faultproxy.DropRequest))
					proxy.CutAll()
				})
				return newStore(t, db)
			}))
		}
		// Unless the test is full, each dialect gets each check once: MySQL's second is under other settings.
		if testenv.Full() || source.native || !source.IsPostgres() {
			storetest.Run(t, func(*testing.T) idempotency.Store { return store }, options...)
		}
		if testenv.Full() || !source.native && !source.IsMySQL() {
			testmodel.Check(t, store)
		}
	}
	each(t, check)
	if testenv.Full() {
		t.Run("serializable", func(t *testing.T) { t.Parallel(); check(t, backend{Source: testdb.Postgres(t)}.Serializable()) })
	}
}

func created(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) }

func TestRoundTrips(t *testing.T) { eachPostgres(t, roundTrips) }

func roundTrips(t *testing.T, source backend) {
	proxy := faultproxy.New(t, source.Addr())
	s := newShop(t, single(t, source.Via(proxy.Addr())), idempotency.Config{}, created)
	// The driver prepares each statement once, and pings a connection that has been idle.
	fewest := func(keys ...string) int {
		trips := 100
		for _, key := range keys {
			before := proxy.RoundTrips()
			require.Equal(t, http.StatusCreated, post(s.url, key).status)
			trips = min(trips, proxy.RoundTrips()-before)
		}
		return trips
	}
	assert.Equal(t, 2, fewest("a", "b", "c", "d"))
	assert.Equal(t, 1, fewest("a", "b", "c", "d"))
	s = newShop(t, s.db, idempotency.Config{}, pay)
	assert.Equal(t, map[bool]int{false: 6, true: 4}[source.native], fewest("e", "f", "g", "h"), "with one INSERT on Tx")
}

func TestReplayWritesNothing(t *testing.T) {
	each(t, func(t *testing.T, source backend) {
		s := newShop(t, single(t, source), idempotency.Config{}, created)
		post(s.url, "k")
		if source.IsPostgres() {
			const stamp = `SELECT xmin::text || xmax::text FROM idempotency_records`
			before := s.db.text(t, stamp)
			assert.True(t, post(s.url, "k").replayed)
			assert.Equal(t, before, s.db.text(t, stamp), "the row was written or locked")
		}
		s.exec(map[string]string{"postgres": `SET default_transaction_read_only = on`, "mysql": `SET SESSION TRANSACTION READ ONLY`, "sqlite": `PRAGMA query_only = on`}[dialect(source)])
		assert.True(t, post(s.url, "k").replayed)
		post(s.url, "new").isRefusal(t, idempotency.ErrStoreUnavailable)
	})
}

// Were the row left, a takeover that had read it in time could recover what Forget has just called gone.
func TestForgetDeletesAnExpiredRow(t *testing.T) {
	eachDialect(t, func(t *testing.T, source backend) {
		db := source.Open(t)
		store := newStore(t, db)
		require.NoError(t, store.Abandon(t.Context(), idempotency.Claim{ID: "k", CacheDuration: time.Hour}))
		_, err := db.ExecContext(t.Context(), `UPDATE idempotency_records SET expires_at = 1`)
		require.NoError(t, err)
		require.ErrorIs(t, store.Forget(t.Context(), "k"), idempotency.ErrNotFound)
		var rows int
		require.NoError(t, db.QueryRowContext(t.Context(), `SELECT count(*) FROM idempotency_records`).Scan(&rows))
		assert.Zero(t, rows)
	})
}

func TestDamagedRow(t *testing.T) {
	eachDialect(t, func(t *testing.T, source backend) {
		store := newStore(t, source.Open(t))
		s := newShop(t, source.Open(t), idempotency.Config{Store: store}, created)
		mw, err := idempotency.New(idempotency.Config{Store: store, Scope: idempotency.ScopeGlobal, StoreTimeout: patience})
		require.NoError(t, err)
		for damage, want := range map[string]*idempotency.Error{
			`response = substr(response, 2)`:   idempotency.ErrCorruptRecord,
			`response = NULL`:                  idempotency.ErrCorruptRecord,
			`owner = substr(owner, 1, 0)`:      idempotency.ErrCorruptRecord,
			`state = 'from a newer release'`:   idempotency.ErrInvalidRecord,
			`state = ''`:                       idempotency.ErrInvalidRecord,
			`fingerprint = substr(owner, 1,3)`: idempotency.ErrCorruptRecord,
		} {
			r := post(s.url, "k")
			require.Equal(t, http.StatusCreated, r.status)
			require.False(t, r.replayed)
			s.exec(`UPDATE idempotency_records SET ` + damage)
			post(s.url, "k").isRefusal(t, want)
			require.NoError(t, mw.Forget(t.Context(), mw.ID("global:", "k")), damage)
		}
	})
}

func TestManyServersStartAtOnce(t *testing.T) {
	each(t, func(t *testing.T, source backend) {
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				_, err := source.Open(t).newStore(t, sqlstore.Config{})
				assert.NoError(t, err)
			})
		}
		wg.Wait()
	})
}

func execFiles(t *testing.T, db *database, pattern string) {
	files, err := filepath.Glob(pattern)
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, name := range files {
		statements, err := os.ReadFile(name)
		require.NoError(t, err)
		_, err = db.ExecContext(t.Context(), string(statements))
		require.NoError(t, err)
	}
}

func TestSkipMigrations(t *testing.T) {
	eachDialect(t, func(t *testing.T, source backend) {
		db := source.Open(t)
		_, err := db.newStore(t, sqlstore.Config{SkipMigrations: true})
		assert.ErrorContains(t, err, "sqlstore/migrations/"+dialect(source))

		execFiles(t, db, "migrations/"+dialect(source)+"/*.sql")
		store, err := db.newStore(t, sqlstore.Config{SkipMigrations: true})
		require.NoError(t, err)
		s := newShop(t, db, idempotency.Config{Store: store}, pay)
		s.paidOnce("k", post(s.url, "k"))
	})
}

func TestNewRefuses(t *testing.T) {
	t.Parallel()
	_, err := sqlstore.New(t.Context(), nil, sqlstore.Config{})
	assert.ErrorContains(t, err, "nil")

	source := testdb.PostgresSchema(t)
	_, err = sqlstore.New(t.Context(), source.Open(t), sqlstore.Config{Isolation: sql.LevelLinearizable})
	assert.ErrorContains(t, err, "Config.Isolation")

	down := faultproxy.New(t, source.Addr())
	down.Set(faultproxy.Always(faultproxy.DropRequest))
	_, err = sqlstore.New(t.Context(), source.Via(down.Addr()).Open(t), sqlstore.Config{})
	assert.ErrorContains(t, err, "cannot reach the database")
}

// The files are what the first release on each database stored.
func TestGoldenTable(t *testing.T) {
	eachDialect(t, func(t *testing.T, source backend) {
		db := source.Open(t)
		execFiles(t, db, "testdata/v[13]/"+dialect(source)+".sql")
		s := newShop(t, db, idempotency.Config{OnAbandoned: idempotency.AbandonedReject}, pay)

		r := post(s.url, "completed")
		assert.Equal(t, "201 /payments/1 paid", fmt.Sprint(r.status, " ", r.header.Get("Location"), " ", r.body))
		post(s.url+"/other", "completed").isRefusal(t, idempotency.ErrMismatch)
		post(s.url, "locked").isRefusal(t, idempotency.ErrInProgress)
		post(s.url, "recovered").isRefusal(t, idempotency.ErrInProgress)
		post(s.url, "abandoned").isRefusal(t, idempotency.ErrOutcomeUnknown)
		post(s.url, "committed").isRefusal(t, idempotency.ErrUnreplayable)
	})
}
