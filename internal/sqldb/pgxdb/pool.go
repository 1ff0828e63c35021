// Package pgxdb is the [sqldb.Driver] for a pgx pool.
package pgxdb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idempotency/idempotency/internal/sqldb"
	"github.com/idempotency/idempotency/internal/txn"
)

type pool struct {
	pool   *pgxpool.Pool
	place  txn.Place
	closed pgx.Tx // answers for every transaction that has ended
}

// New returns the Driver of p.
func New(ctx context.Context, p *pgxpool.Pool) (sqldb.Driver, error) {
	if p == nil {
		return nil, errors.New("the *pgxpool.Pool is nil")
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
	return &pool{p, txn.Place{Pool: p, MaxConns: int(p.Stat().MaxConns())}, closed}, nil
}

func (p *pool) Place() txn.Place { return p.place }

func (p *pool) Run(ctx context.Context, statement sqldb.Statement) (sqldb.Result, error) {
	conn, err := p.pool.Acquire(ctx)
	if err != nil {
		return sqldb.Result{}, err
	}
	defer conn.Release()
	return send(ctx, conn.Conn(), "", sqldb.Script{statement}, "")
}

func (p *pool) Begin(ctx context.Context, level sql.IsolationLevel, first sqldb.Script) (begun sqldb.Tx, _ sqldb.Result, _ error) {
	begin := "begin"
	switch level {
	case sql.LevelDefault:
	case sql.LevelReadUncommitted, sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable:
		begin += " isolation level " + strings.ToLower(level.String())
	case sql.LevelSnapshot:
		begin += " isolation level repeatable read"
	default:
		return nil, sqldb.Result{}, fmt.Errorf("PostgreSQL has no isolation level %v", level)
	}
	conn, err := p.pool.Acquire(ctx)
	if err != nil {
		return nil, sqldb.Result{}, err
	}
	tx := ownTx{&userTx{Tx: p.closed, conn: conn.Conn(), lender: conn}}
	defer func() {
		if begun == nil {
			_ = tx.Rollback(ctx)
		}
	}()
	result, err := send(ctx, conn.Conn(), begin, first, "")
	if err != nil {
		return nil, sqldb.Result{}, err
	}
	return tx, result, nil
}

// send runs a script in one round trip, between two commands that may be empty.
func send(ctx context.Context, to runner, before string, script sqldb.Script, after string) (result sqldb.Result, err error) {
	switch alone := before == "" && after == "" && len(script) == 1; {
	case alone && script[0].ReturnsRows():
		rows, _ := to.Query(ctx, script[0].SQL, script[0].Args...) // rows has the error too
		return collect(rows)
	case alone:
		tag, err := to.Exec(ctx, script[0].SQL, script[0].Args...)
		return sqldb.Result{Count: tag.RowsAffected()}, err
	}
	var batch pgx.Batch
	if before != "" {
		batch.Queue(before)
	}
	for i, statement := range script {
		if queued := batch.Queue(statement.SQL, statement.Args...); i == 0 || statement.ReturnsRows() {
			queued.Query(func(rows pgx.Rows) error {
				own, err := collect(rows)
				result.Add(i, statement, own)
				return err
			})
		}
	}
	if after != "" {
		batch.Queue(after)
	}
	err = to.SendBatch(ctx, &batch).Close()
	return result, err
}

func collect(rows pgx.Rows) (result sqldb.Result, err error) {
	result.Rows, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (sqldb.Row, error) { return row.Values() })
	if err != nil {
		return sqldb.Result{}, err
	}
	result.Count = max(rows.CommandTag().RowsAffected(), int64(len(result.Rows)))
	return result, nil
}
