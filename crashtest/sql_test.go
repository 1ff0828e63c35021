package crashtest_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/crashtest"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/pgxstore"
	"github.com/idempotency/idempotency/sqlstore"
)

// A transaction that a death left open would block the retry: on SQLite as the only writer, and on PostgreSQL by its row lock.
const addOrder = `UPDATE counts SET orders = orders + $1`

// orderOn writes the order, and charges while its transaction is open.
func orderOn(ctx context.Context, p *crashtest.Process, tx *sql.Tx) error {
	if _, err := tx.ExecContext(ctx, addOrder, 1); err != nil {
		return err
	}
	return chargeWithoutStep(sameKey)(ctx, p)
}

func onTx(ctx context.Context, p *crashtest.Process) error {
	tx, err := sqlstore.Tx(ctx)
	if err != nil {
		return err
	}
	return orderOn(ctx, p, tx)
}

func onStepsTx(ctx context.Context, p *crashtest.Process) error {
	_, err := once.Step(ctx, "order", func(ctx context.Context, _ string) (bool, error) { return true, onTx(ctx, p) }, once.Repeatable())
	return err
}

// One step is killed while the other's transaction is open, or is about to be.
func besideACharge(ctx context.Context, p *crashtest.Process) error {
	charged := make(chan error, 1)
	go func() { charged <- charge(ctx, p) }()
	return errors.Join(onStepsTx(ctx, p), <-charged)
}

func onPgxTx(ctx context.Context, p *crashtest.Process) error {
	tx, err := pgxstore.Tx(ctx)
	if err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, addOrder, 1); err != nil {
		return err
	}
	return chargeWithoutStep(sameKey)(ctx, p)
}

func onOwnTx(ctx context.Context, p *crashtest.Process) error {
	tx, err := p.DB.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := orderOn(ctx, p, tx); err != nil {
		return err
	}
	return tx.Commit()
}

func withoutTx(ctx context.Context, p *crashtest.Process) error {
	var orders int
	return p.DB.QueryRowContext(ctx, addOrder+` RETURNING orders`, 1).Scan(&orders)
}

func TestSQL(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, source testdb.Source) {
		db := source.Open(t)
		var store idempotency.Store
		store, err := sqlstore.New(t.Context(), db, sqlstore.Config{})
		require.NoError(t, err)
		_, err = db.Exec(`CREATE TABLE counts AS SELECT 0 AS orders`)
		require.NoError(t, err)

		try := func(do work) []string {
			return crashtest.Failures(t, func(t *testing.T) crashtest.Scenario {
				_, err := db.Exec(`UPDATE counts SET orders = 0`)
				require.NoError(t, err)
				s := scenario(idempotency.Config{Store: store}, do)
				check := s.Check
				s.DB, s.Check = db, func(o crashtest.Outcome) error {
					var n int
					if err := db.QueryRow(`SELECT orders FROM counts`).Scan(&n); err != nil {
						return err
					}
					if n != 1 {
						return fmt.Errorf("%d orders", n)
					}
					return check(o)
				}
				return s
			})
		}
		assert.Empty(t, try(onTx))
		assert.Empty(t, try(besideACharge))
		if source.IsPostgres() {
			store, err = pgxstore.New(t.Context(), source.Pool(t, 4), pgxstore.Config{})
			require.NoError(t, err)
			assert.Empty(t, try(onPgxTx))
		}
		if !source.IsPostgres() || testenv.Full() { // Process.DB is the same on each database
			assert.Equal(t, []string{
				"killed right after COMMIT: 2 orders",
				"lost the reply after COMMIT: 2 orders",
				"killed after COMMIT, before the outcome of the request was stored: 2 orders",
			}, ofOneFault(try(onOwnTx)))
			assert.Contains(t, try(withoutTx), "killed right after UPDATE counts SET: 2 orders")
		}
		assert.Zero(t, db.Stats().InUse)
	})
}

// Nothing declares a repeat here: a death leaves no claim behind.
func TestAtomicHandler(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, source testdb.Source) {
		db := source.Open(t)
		store, err := sqlstore.New(t.Context(), db, sqlstore.Config{})
		require.NoError(t, err)
		_, err = db.Exec(`CREATE TABLE counts AS SELECT 0 AS orders`)
		require.NoError(t, err)
		try := func(do work) []string {
			return crashtest.Failures(t, func(t *testing.T) crashtest.Scenario {
				_, err := db.Exec(`UPDATE counts SET orders = 0`)
				require.NoError(t, err)
				s := scenario(idempotency.Config{Store: store}, nil)
				s.Handler = func(p *crashtest.Process) (http.Handler, error) {
					mw, err := idempotency.New(idempotency.Config{Store: p.Store, Logger: p.Logger, Scope: idempotency.ScopeGlobal})
					if err != nil {
						return nil, err
					}
					return mw.AtomicHandler(answering(p, do)), nil
				}
				s.Check = func(o crashtest.Outcome) error {
					var n int
					require.NoError(t, db.QueryRow(`SELECT orders FROM counts`).Scan(&n))
					if charges := s.Remote.(*fakeProvider).charges(); n != 1 || charges > 1 || o.Status != http.StatusOK {
						return fmt.Errorf("%d orders, %d charges, status %d", n, charges, o.Status)
					}
					return nil
				}
				return s
			})
		}
		assert.Empty(t, try(onTx))
		assert.Contains(t, try(func(ctx context.Context, p *crashtest.Process) error { // a charge is no effect on Tx
			tx, err := sqlstore.Tx(ctx)
			if err == nil {
				_, err = tx.ExecContext(ctx, addOrder, 1)
			}
			return errors.Join(err, chargeWithoutStep(noKey)(ctx, p))
		}), "killed right after POST /charges: 1 orders, 2 charges, status 200")
		assert.Zero(t, db.Stats().InUse)
	})
}
