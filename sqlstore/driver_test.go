package sqlstore_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/sqlstore"
)

// A faultyDriver wraps another as old wrappers do, with only the methods that every driver has. One call can panic.
type faultyDriver struct {
	inner     driver.Driver
	dsn       string
	countdown atomic.Int32 // of the store's statements
	atCommit  atomic.Bool

	bareCommit bool // Commit is the statement and nothing more
}

func (d *faultyDriver) Driver() driver.Driver { return d }

func (d *faultyDriver) Connect(context.Context) (driver.Conn, error) { return d.Open(d.dsn) }

func (d *faultyDriver) Open(dsn string) (driver.Conn, error) {
	conn, err := d.inner.Open(dsn)
	return faultyConn{conn, conn.(driver.ExecerContext), d}, err
}

type faultyConn struct {
	driver.Conn
	scripts driver.ExecerContext
	d       *faultyDriver
}

func (c faultyConn) count(query string) {
	if strings.Contains(query, "idempotency_") && c.d.countdown.Add(-1) == 0 {
		panic("a driver's bug")
	}
}

func (c faultyConn) Prepare(query string) (driver.Stmt, error) {
	c.count(query)
	return c.Conn.Prepare(query)
}

func (c faultyConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	c.count(query)
	return c.scripts.ExecContext(ctx, query, args)
}

func (c faultyConn) Begin() (driver.Tx, error) {
	tx, err := c.Conn.Begin() //nolint:staticcheck // as in an old wrapper
	return faultyTx{tx, c.scripts, c.d}, err
}

type faultyTx struct {
	driver.Tx
	scripts driver.ExecerContext
	d       *faultyDriver
}

func (tx faultyTx) Commit() error {
	if tx.d.atCommit.Swap(false) {
		panic("a driver's bug")
	}
	if tx.d.bareCommit {
		_, err := tx.scripts.ExecContext(context.Background(), "COMMIT", nil)
		return err
	}
	return tx.Tx.Commit()
}

func TestPanicInTheDriverFailsOneRequest(t *testing.T) {
	each(t, func(t *testing.T, source backend) {
		if source.native { // tested in its own package
			return
		}
		d := &faultyDriver{inner: source.Open(t).Driver(), dsn: source.DSN}
		db := sql.OpenDB(d)
		t.Cleanup(func() { _ = db.Close() })
		db.SetMaxOpenConns(1)
		for n, last := int32(1), false; !last && !t.Failed() && n < 20; n++ {
			key := strconv.Itoa(int(n))
			// Each has a server of its own, whose calls in the background cannot take the next one's panic.
			t.Run(key, func(t *testing.T) {
				s := newShop(t, &database{DB: db}, idempotency.Config{}, pay)
				d.countdown.Store(n)
				r := post(s.url, key)
				if last = d.countdown.Swap(0) > 0; last {
					assert.Greater(t, n, int32(3), "too few statements were tried")
					return
				}
				assert.GreaterOrEqual(t, r.status, http.StatusInternalServerError)
				s.paidOnce(key, retry(s.url, key))
			})
		}

		// database/sql never gets this connection back, but the transaction must end.
		db.SetMaxOpenConns(2)
		s := newShop(t, &database{DB: db}, idempotency.Config{}, pay)
		d.atCommit.Store(true)
		post(s.url, "commit").isRefusal(t, idempotency.ErrStoreUnavailable)
		s.paidOnce("commit", retry(s.url, "commit"))
	})
}

// Some SQLite drivers leave the transaction open when its COMMIT fails.
func TestFailedCommitLeavesNoTransactionInThePool(t *testing.T) {
	t.Parallel()
	source := testdb.SQLite(t)
	db := sql.OpenDB(&faultyDriver{inner: source.Open(t).Driver(), dsn: source.DSN + "&_pragma=foreign_keys(1)", bareCommit: true})
	t.Cleanup(func() { _ = db.Close() })
	db.SetMaxOpenConns(1)
	s := newShop(t, &database{DB: db}, idempotency.Config{}, func(w http.ResponseWriter, r *http.Request) {
		tx, err := sqlstore.Tx(r.Context())
		if assert.NoError(t, err) && r.Header.Get("X-Retry") == "" {
			_, err = tx.ExecContext(r.Context(), `INSERT INTO refunds VALUES ('no such payment')`)
			assert.NoError(t, err)
		}
		pay(w, r)
	})
	s.exec(`CREATE TABLE refunds (payment TEXT REFERENCES payments DEFERRABLE INITIALLY DEFERRED)`)
	post(s.url, "k").isRefusal(t, idempotency.ErrStoreUnavailable)
	r := retry(s.url, "k")
	assert.False(t, r.replayed)
	s.paidOnce("k", r)
}
