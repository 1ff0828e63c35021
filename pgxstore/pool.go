package pgxstore

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idempotency/idempotency/internal/sqlcore"
	"github.com/idempotency/idempotency/internal/txn"
)

// A pool implements [sqlcore.Pool].
type pool struct {
	pool   *pgxpool.Pool
	place  txn.Place
	begin  string
	closed pgx.Tx // answers for every transaction that has ended
}

func newPool(ctx context.Context, p *pgxpool.Pool, isolation pgx.TxIsoLevel) (*pool, error) {
	begin := "begin"
	switch isolation {
	case "":
	case pgx.ReadUncommitted, pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable:
		begin += " isolation level " + string(isolation)
	default:
		return nil, fmt.Errorf("Config.Isolation is %q, which is none of pgx's levels", isolation)
	}
	var closed pgx.Tx
	err := p.AcquireFunc(ctx, func(conn *pgxpool.Conn) (err error) {
		if closed, err = conn.Begin(ctx); err != nil {
			return err
		}
		return closed.Rollback(ctx)
	})
	if err != nil {
		return nil, fmt.Errorf("cannot reach the database: %w", err)
	}
	return &pool{p, txn.Place{Pool: p, MaxConns: int(p.Stat().MaxConns())}, begin, closed}, nil
}

func (p *pool) Place() txn.Place { return p.place }

func (p *pool) Query(ctx context.Context, s sqlcore.Statement) ([]sqlcore.Row, error) {
	conn, err := p.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Release()
	return collect(conn.Query(ctx, s.SQL, s.Args...))
}

// Begin sends BEGIN and the first statement in one round trip.
func (p *pool) Begin(ctx context.Context, first sqlcore.Statement) (tx sqlcore.Tx, rows []sqlcore.Row, err error) {
	conn, err := p.pool.Acquire(ctx)
	if err != nil {
		return nil, nil, err
	}
	s := &session{conn: conn, user: &userTx{Tx: p.closed, conn: conn.Conn(), lender: conn}}
	defer func() {
		if tx == nil {
			s.Close(ctx)
		}
	}()
	var batch pgx.Batch
	batch.Queue(p.begin)
	batch.Queue(first.SQL, first.Args...).Query(func(result pgx.Rows) (err error) {
		rows, err = collect(result, nil)
		return err
	})
	if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
		return nil, nil, err
	}
	return s, rows, nil
}

func collect(rows pgx.Rows, err error) ([]sqlcore.Row, error) {
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (sqlcore.Row, error) { return row.Values() })
}
