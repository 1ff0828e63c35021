package kills

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/examples/checkout/partners"
	"github.com/idempotency/idempotency/examples/checkout/shop"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/internal/test/teststore"
	"github.com/idempotency/idempotency/once"
)

const (
	lockTTL     = 400 * time.Millisecond
	settleTime  = time.Second
	maxAttempts = 10
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.Children{"shop": serve}) }

// serve takes the partners' URL, a SQLite file for the ledger if the store has no database, and the backend's arguments.
func serve(args []string) error {
	store, err := teststore.Connect(args[2:])
	if err != nil {
		return err
	}
	s := shop.Shop{Ledger: shop.OnTx{}, Partners: partners.Client{HTTP: http.DefaultClient, URL: args[0]}, SettleTime: settleTime}
	if args[1] != "" {
		db, err := sql.Open("sqlite", args[1])
		if err != nil {
			return err
		}
		db.SetMaxOpenConns(1)
		s.Ledger = keyedLedger{db}
	}

	quiet := slog.New(slog.DiscardHandler)
	mw, err := idempotency.New(idempotency.Config{Store: store, LockTTL: lockTTL, Logger: quiet, UserID: shop.Customer})
	if err != nil {
		return err
	}
	guard, err := once.New(once.Config{Store: store, LockTTL: lockTTL, Logger: quiet, MaxAttempts: maxAttempts})
	if err != nil {
		return err
	}
	handler := s.Handler(mw, guard)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println("http://" + listener.Addr().String())
	failed := make(chan error)
	go func() { failed <- guard.Run(context.Background()) }()
	go func() { failed <- http.Serve(listener, handler) }()
	return <-failed
}

// A keyedLedger is for Redis, which has no transaction to share. It commits each write together with its step's key.
type keyedLedger struct{ db *sql.DB }

const keysSchema = `CREATE TABLE applied (step_key TEXT PRIMARY KEY)`

func (l keyedLedger) Reserve(ctx context.Context, key, item string) (int, error) {
	return 2500, l.write(ctx, key, `UPDATE stock SET units = units - 1 WHERE item = $1`, item)
}

func (l keyedLedger) Restock(context.Context, string, string) error {
	return errors.New("no card is declined here")
}

func (l keyedLedger) AddOrder(ctx context.Context, key string, o shop.Order) error {
	return l.write(ctx, key, `INSERT INTO orders VALUES ($1, $2, $3, $4)`, o.Customer, o.Item, o.Charge, o.Shipment)
}

func (l keyedLedger) write(ctx context.Context, key, query string, args ...any) error {
	tx, err := l.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	err = tx.QueryRowContext(ctx, `INSERT INTO applied VALUES ($1) ON CONFLICT DO NOTHING RETURNING step_key`, key).Scan(&key)
	if errors.Is(err, sql.ErrNoRows) {
		return nil
	} else if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, query, args...); err != nil {
		return err
	}
	return tx.Commit()
}
