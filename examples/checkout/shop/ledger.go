package shop

import (
	"context"
	"database/sql"
	"errors"

	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/sqlstore"
)

// Schema has the shop's tables. They have no constraint against duplicates, since the steps see to that.
const Schema = `
	CREATE TABLE IF NOT EXISTS stock (item TEXT PRIMARY KEY, cents INTEGER NOT NULL, units INTEGER NOT NULL);
	CREATE TABLE IF NOT EXISTS orders (customer TEXT NOT NULL, item TEXT NOT NULL, charge TEXT NOT NULL, shipment TEXT NOT NULL);
	INSERT INTO stock VALUES ('book', 2500, 100) ON CONFLICT DO NOTHING`

// A Ledger keeps the stock and the orders. Each method must be safe to repeat with the same key.
type Ledger interface {
	Reserve(ctx context.Context, key, item string) (cents int, err error)
	Restock(ctx context.Context, key, item string) error
	AddOrder(ctx context.Context, key string, order Order) error
}

// OnTx is a Ledger in the store's own database. It needs no key, since each write commits with its step's result.
type OnTx struct{}

// Reserve takes a unit from the stock, and returns its price.
func (OnTx) Reserve(ctx context.Context, _, item string) (cents int, err error) {
	tx, err := sqlstore.Tx(ctx)
	if err != nil {
		return 0, err
	}
	err = tx.QueryRowContext(ctx, `UPDATE stock SET units = units - 1 WHERE item = $1 AND units > 0 RETURNING cents`, item).Scan(&cents)
	if errors.Is(err, sql.ErrNoRows) {
		return 0, once.Final(errors.New("sold out"))
	}
	return cents, err
}

// Restock puts a unit back.
func (OnTx) Restock(ctx context.Context, _, item string) error {
	return exec(ctx, `UPDATE stock SET units = units + 1 WHERE item = $1`, item)
}

// AddOrder writes an order.
func (OnTx) AddOrder(ctx context.Context, _ string, o Order) error {
	return exec(ctx, `INSERT INTO orders VALUES ($1, $2, $3, $4)`, o.Customer, o.Item, o.Charge, o.Shipment)
}

func exec(ctx context.Context, query string, args ...any) error {
	tx, err := sqlstore.Tx(ctx)
	if err == nil {
		_, err = tx.ExecContext(ctx, query, args...)
	}
	return err
}
