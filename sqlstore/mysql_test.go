package sqlstore_test

import (
	"bytes"
	"database/sql"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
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
	"github.com/idempotency/idempotency/store"
	"github.com/idempotency/idempotency/storetest"
)

func onMySQL(t *testing.T, test func(*testing.T, backend)) {
	t.Parallel()
	eachMySQL(t, test)
}

func (b backend) with(parameter string) backend { return backend{Source: b.With(parameter)} }

func TestMySQLContractUnderOtherSettings(t *testing.T) {
	onMySQL(t, func(t *testing.T, source backend) {
		db := source.with("clientFoundRows=true&interpolateParams=true&charset=latin1&sql_mode='NO_BACKSLASH_ESCAPES,ANSI_QUOTES'&time_zone='-12:00'").Open(t)
		s := newStore(t, db)
		if testmodel.Check(t, s); testenv.Full() {
			storetest.Run(t, func(*testing.T) idempotency.Store { return s })
		}
		for key, shop := range map[string]*shop{"atomic": newAtomicShop(t, db, idempotency.Config{}, pay), "ordinary": newShop(t, db, idempotency.Config{}, pay)} {
			shop.paidOnce(key, post(shop.url, key))
		}
	})
}

func TestMySQLRoundTrips(t *testing.T) {
	onMySQL(t, func(t *testing.T, source backend) {
		proxy := faultproxy.New(t, source.Addr())
		db := single(t, source.with("interpolateParams=true").Via(proxy.Addr()))
		for want, s := range map[int]*shop{13: newShop(t, db, idempotency.Config{LockTTL: time.Hour}, pay), 11: newAtomicShop(t, db, idempotency.Config{}, pay)} {
			trips := 100
			for key := range 3 { // a transaction that lasts a second takes one more
				before := proxy.RoundTrips()
				require.Equal(t, http.StatusCreated, post(s.url, fmt.Sprint(want, key)).status)
				trips = min(trips, proxy.RoundTrips()-before)
			}
			assert.Equal(t, want, trips, "with one INSERT on Tx")
		}
	})
}

func TestMySQLKeepsNamesApartAndWhole(t *testing.T) {
	onMySQL(t, func(t *testing.T, source backend) {
		s := newStore(t, source.with("sql_mode=''&time_zone='%2B13:00'").Open(t))
		names := []string{"e", "E", "é", "e ", "e\x00", "\xff", "\xfe"}
		for _, id := range names {
			r := startRun(t, s, newClaim(id, 1))
			for _, name := range names {
				require.NoError(t, s.Annotate(t.Context(), r.claim, stepNote(name)))
			}
			assert.Error(t, s.Annotate(t.Context(), r.claim, stepNote(strings.Repeat("x", 2000))))
			assert.Len(t, r.inspect().Notes, len(names))
			assert.WithinDuration(t, time.Now(), r.inspect().Now, 10*time.Minute)
		}
		_, err := s.Acquire(t.Context(), newClaim(strings.Repeat("x", 100), 1))
		assert.ErrorContains(t, err, "too_long")
	})
}

// The table is empty, so on MySQL all keys are in one gap.
func TestUnrelatedKeysDoNotWait(t *testing.T) {
	eachIsolation(t, func(t *testing.T, _ *shop, s anyStore) {
		var open []*run
		for _, id := range []string{"b", "d"} {
			own, stepping := startRun(t, s, newClaim(id, 1)), startRun(t, s, newClaim(id+"s", 1))
			own.mark("a").Seal()
			own.write(own.slot, "")
			step := stepping.mark("a")
			stepping.write(step, "")
			defer func() { assert.NoError(t, stepping.record(step, "a")) }()
			open = append(open, own)
		}
		for _, id := range []string{"a", "br", "bt", "c", "e"} {
			r := startRun(t, s, newClaim(id, 1))
			step := r.mark("a")
			r.write(step, "a")
			require.NoError(t, r.record(step, "a"))
			r.write(r.slot, "")
			require.NoError(t, r.complete())
			require.NoError(t, s.Forget(t.Context(), id))
			require.NoError(t, s.Release(t.Context(), startRun(t, s, newClaim(id, 2)).claim))
		}
		_, err := s.Prune(t.Context())
		require.NoError(t, err)
		for _, r := range open {
			require.NoError(t, r.complete())
		}
	})
}

// A stock has two rows, and a rival's open transaction holds the second.
type stock struct {
	t     *testing.T
	rival *sql.Tx
}

func newStock(t *testing.T, source backend) stock {
	db := source.Open(t)
	db.exec(t, `CREATE TABLE IF NOT EXISTS stock (n INTEGER PRIMARY KEY, sold INTEGER); REPLACE INTO stock VALUES (1, 0), (2, 0);
		CREATE TABLE IF NOT EXISTS weight (n INTEGER)`)
	rival, err := db.BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	require.NoError(t, err)
	t.Cleanup(func() { _ = rival.Rollback() })
	// InnoDB rolls the smaller transaction back.
	_, err = rival.Exec(`UPDATE stock SET sold = 1 WHERE n = 2; INSERT INTO weight VALUES (0)` + strings.Repeat(", (0)", 100))
	require.NoError(t, err)
	return stock{t, rival}
}

func (s stock) sell(tx transaction, n int) error {
	return tx.exec(s.t.Context(), fmt.Sprint(`UPDATE stock SET sold = 2 WHERE n = `, n))
}

func (s stock) deadlock(tx transaction) {
	assert.NoError(s.t, s.sell(tx, 1))
	var waiting sync.WaitGroup
	waiting.Go(func() { _, _ = s.rival.Exec(`UPDATE stock SET sold = 1 WHERE n = 1`) })
	assert.ErrorContains(s.t, s.sell(tx, 2), "Deadlock")
	waiting.Wait()
}

// eachMode gives test the ordinary and the atomic mode, in both of which a retry may run.
func eachMode(t *testing.T, test func(t *testing.T, source backend, open func(http.HandlerFunc) *shop)) {
	t.Parallel()
	for name, newMode := range map[string]func(*testing.T, *database, idempotency.Config, http.HandlerFunc) *shop{
		"atomic": newAtomicShop,
		"ordinary": func(t *testing.T, db *database, cfg idempotency.Config, h http.HandlerFunc) *shop {
			return newShop(t, db, cfg, h)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onMySQL(t, func(t *testing.T, source backend) {
				test(t, source, func(h http.HandlerFunc) *shop { return newMode(t, source.open(t, 4), idempotency.Config{}, h) })
			})
		})
	}
}

func TestMySQLNeverStoresASuccessAfterALockError(t *testing.T) {
	eachMode(t, func(t *testing.T, source backend, open func(http.HandlerFunc) *shop) {
		stock := newStock(t, source)
		s := open(payThen(func(_ http.ResponseWriter, r *http.Request, tx transaction) {
			key := r.Header.Get("Idempotency-Key")
			if key == "deadlock" {
				stock.deadlock(tx)
			} else {
				assert.NoError(t, tx.exec(r.Context(), `SET innodb_lock_wait_timeout = 1`))
				assert.ErrorContains(t, stock.sell(tx, 2), "Lock wait timeout")
			}
			if key == "timeout, with the limit changed back" {
				assert.NoError(t, tx.exec(r.Context(), `SET innodb_lock_wait_timeout = DEFAULT`))
			}
			if key != "last statement" {
				assert.NoError(t, tx.exec(r.Context(), payment("after "+key, key)))
			}
		}))
		var wg sync.WaitGroup
		for _, key := range []string{"deadlock", "timeout", "timeout, with the limit changed back", "last statement"} {
			wg.Go(func() { assert.Equal(t, http.StatusServiceUnavailable, post(s.url, key).status, key) })
			if key == "deadlock" {
				wg.Wait()
			}
			defer func() { s.paidOnce(key, retry(s.url, key)) }()
		}
		wg.Wait()
		assert.Equal(t, "0 1", s.db.text(t, `SELECT CONCAT(count(*), ' ', @@autocommit + 0) FROM payments`))
	})
}

func TestMySQLHandlerMayGoOnAfterAnotherError(t *testing.T) {
	eachMode(t, func(t *testing.T, _ backend, open func(http.HandlerFunc) *shop) {
		s := open(payThen(func(w http.ResponseWriter, r *http.Request, tx transaction) {
			assert.NoError(t, tx.exec(r.Context(), `CREATE TEMPORARY TABLE basket (n INTEGER); DROP TEMPORARY TABLE basket`))
			assert.ErrorContains(t, tx.exec(r.Context(), `INSERT INTO payments SELECT * FROM payments`), "Duplicate")
			if r.Header.Get("Idempotency-Key") == "again" {
				idempotency.DoNotStore(r.Context())
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		}))
		post(s.url, "again")
		s.paidOnce("again", retry(s.url, "again"))
		for key := range 20 { // on a machine so slow that the transaction lasts a second, another test's timeout can fail it
			if r := post(s.url, fmt.Sprint(key)); r.status != http.StatusServiceUnavailable {
				s.paidOnce(fmt.Sprint(key), r)
				return
			}
		}
		t.Error(s.logged())
	})
}

func TestMySQLNeverRepeatsWhatWasCommittedAfterADeadlock(t *testing.T) {
	eachMode(t, func(t *testing.T, source backend, open func(http.HandlerFunc) *shop) {
		stock := newStock(t, source)
		s := open(payThen(func(w http.ResponseWriter, r *http.Request, tx transaction) {
			key := r.Header.Get("Idempotency-Key")
			stock.deadlock(tx)
			assert.NoError(t, tx.exec(r.Context(), payment("after "+key, key)))
			if key == "DDL" {
				assert.NoError(t, tx.exec(r.Context(), `CREATE TABLE other (n INTEGER)`))
			} else if assert.NoError(t, tx.commit()); key == "DoNotStore" {
				idempotency.DoNotStore(r.Context())
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		}))
		for _, key := range []string{"Commit", "DDL", "DoNotStore"} {
			assert.Equal(t, http.StatusServiceUnavailable, post(s.url, key).status, key)
			s.exec(endLeases)
			retry(s.url, key).isRefusal(t, idempotency.ErrOutcomeUnknown)
			assert.Equal(t, []string{"after " + key}, s.payments(key))
			require.NoError(t, stock.rival.Rollback())
			stock = newStock(t, source)
		}
	})
}

// When a page splits, MySQL turns the lock on a row into a lock on the gap before it.
func TestMySQLOpenTransactionsLockNoRecord(t *testing.T) {
	onMySQL(t, func(t *testing.T, source backend) {
		books := newShop(t, source.Open(t), idempotency.Config{}, pay)
		r := startRun(t, newStore(t, books.db), newClaim("op", 1))
		r.write(r.slot, "")
		books.exec(`SELECT 1 FROM idempotency_records FOR UPDATE NOWAIT; UPDATE idempotency_records SET lease_ends_at = 0, expires_at = 1`)
		other := *r
		other.store = newStore(t, books.db)
		pruned, err := other.store.Prune(t.Context())
		require.NoError(t, err)
		assert.Zero(t, pruned)
		assert.Equal(t, store.StateLocked, other.rival())
		require.NoError(t, r.complete())
	})
}

// MariaDB has this setting on by default from 11.6.
func TestMariaDBStepCommitsAfterARenewal(t *testing.T) {
	t.Parallel()
	source := backend{Source: testdb.MariaDB(t)}.with("sql_mode='ANSI_QUOTES'&innodb_snapshot_isolation=ON")
	books := newShop(t, source.Open(t), idempotency.Config{}, pay)
	r := startRun(t, newStore(t, books.db), newClaim("op", 1))
	step := r.mark("a")
	assert.Equal(t, "1", r.write(step, "").text(t.Context(), `SELECT count(*) FROM payments`))
	require.NoError(t, r.store.Renew(t.Context(), r.claim))
	require.NoError(t, r.record(step, "a"))
	assert.Len(t, books.payments("op"), 1)
}

func TestMySQLMigrationThatIsCutOffFinishes(t *testing.T) {
	onMySQL(t, func(t *testing.T, source backend) {
		proxy := faultproxy.New(t, source.Addr())
		rule, hit := faultproxy.Once(faultproxy.DropRequest, "EXISTS idempotency_notes")
		proxy.Set(rule)
		_, err := source.Via(proxy.Addr()).Open(t).newStore(t, sqlstore.Config{})
		require.Error(t, err)
		require.True(t, hit.Load())
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() {
				_, err := source.Open(t).newStore(t, sqlstore.Config{})
				assert.NoError(t, err)
			})
		}
		wg.Wait()
		s := newShop(t, source.Open(t), idempotency.Config{}, pay)
		s.paidOnce("k", post(s.url, "k"))
	})
}

func TestMySQLServerSettings(t *testing.T) {
	t.Parallel()
	eachMySQL(t, func(t *testing.T, source backend) {
		books := newShop(t, source.with("interpolateParams=true").Open(t), idempotency.Config{}, pay)
		s := newStore(t, books.db)
		r, fits := startRun(t, s, newClaim("op", 1)), bytes.Repeat([]byte{0}, 480<<10)
		require.ErrorIs(t, s.Complete(t.Context(), r.claim, make([]byte, 1<<20)), store.ErrResponseTooLarge)
		require.NoError(t, s.Complete(t.Context(), r.claim, fits))
		assert.True(t, bytes.Equal(fits, r.inspect().Response))

		books.paidOnce("k", post(books.url, "k"))
		books.exec(`CREATE USER reader@'127.0.0.1'; GRANT SELECT, INSERT, UPDATE, DELETE, CREATE ON *.* TO reader@'127.0.0.1'; SET GLOBAL read_only = 1`)
		defer books.exec(`SET GLOBAL read_only = 0; DROP USER reader@'127.0.0.1'`)
		source.DSN = strings.Replace(source.DSN, "root@", "reader@", 1)
		replica := newShop(t, books.db, idempotency.Config{Store: newStore(t, source.Open(t))}, pay)
		assert.True(t, post(replica.url, "k").replayed)
		post(replica.url, "new").isRefusal(t, idempotency.ErrStoreUnavailable)
		assert.Regexp(t, "read.only", replica.logged())
	}, "--max-allowed-packet=1M")
}

func TestMySQLAtomicKeysDoNotWait(t *testing.T) {
	onMySQL(t, func(t *testing.T, source backend) {
		books := newShop(t, source.Open(t), idempotency.Config{}, pay)
		for _, level := range []sql.IsolationLevel{sql.LevelRepeatableRead, sql.LevelSerializable} {
			begun, finish := make(chan struct{}), make(chan struct{})
			serve := func() string {
				s, err := source.Open(t).newStore(t, sqlstore.Config{Isolation: level})
				require.NoError(t, err)
				mw, err := idempotency.New(idempotency.Config{Store: s, Scope: idempotency.ScopeGlobal, StoreTimeout: patience})
				require.NoError(t, err)
				server := httptest.NewServer(mw.AtomicHandler(payThen(func(w http.ResponseWriter, r *http.Request, _ transaction) {
					begun <- struct{}{}
					if <-finish; strings.HasSuffix(r.Header.Get("Idempotency-Key"), "0") {
						w.WriteHeader(http.StatusPaymentRequired)
					}
				})))
				t.Cleanup(server.Close)
				return server.URL
			}
			one, other := serve(), serve()
			var replies []<-chan reply
			for i := range 8 {
				key := fmt.Sprint(level, i)
				replies = append(replies, start(one, key))
				<-begun
				post(other, key).isRefusal(t, idempotency.ErrInProgress)
				post(books.url, key).isRefusal(t, idempotency.ErrInProgress)
			}
			close(finish)
			assert.Equal(t, http.StatusPaymentRequired, (<-replies[0]).status)
			assert.Empty(t, books.payments(fmt.Sprint(level, 0)))
			for i := 1; i < len(replies); i++ {
				books.paidOnce(fmt.Sprint(level, i), <-replies[i])
			}
			assert.Equal(t, "0", books.db.text(t, `SELECT count(IS_USED_LOCK(SHA2(CONCAT(DATABASE(), '.', HEX(id)), 256))) FROM idempotency_records`))
		}
	})
}
