package pgxdb

import (
	"context"
	"strconv"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A userTx is the pgx.Tx that the user's code is given, or a transaction nested in that. pgx's own cannot begin or commit within a batch.
type userTx struct {
	pgx.Tx // a closed one, which refuses every call
	conn   *pgx.Conn
	lender *pgxpool.Conn
	ended  atomic.Bool

	outer     *userTx // if it is nested
	savepoint string
	nested    int // how many have begun in this one
}

// A runner is the methods that a transaction has in common with its connection.
type runner interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
	SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults
	CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error)
	Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error)
}

func (t *userTx) isOpen() bool { return !t.ended.Load() && (t.outer == nil || t.outer.isOpen()) }

// runner keeps a transaction that has ended away from the connection, which someone else may have by now.
// After a ROLLBACK in the user's own SQL, each statement there would commit by itself.
func (t *userTx) runner() runner {
	if t.isOpen() && t.conn.PgConn().TxStatus() != 'I' {
		return t.conn
	}
	return t.Tx
}

func (t *userTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return t.runner().Exec(ctx, sql, args...)
}

func (t *userTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return t.runner().Query(ctx, sql, args...)
}

func (t *userTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return t.runner().QueryRow(ctx, sql, args...)
}

func (t *userTx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	return t.runner().SendBatch(ctx, batch)
}

func (t *userTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error) {
	return t.runner().CopyFrom(ctx, table, columns, rows)
}

func (t *userTx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	return t.runner().Prepare(ctx, name, sql)
}

func (t *userTx) Conn() *pgx.Conn { return t.conn }

// LargeObjects can only be had from a transaction of pgx's own, so it makes one that begins with an empty statement.
func (t *userTx) LargeObjects() pgx.LargeObjects {
	if t.isOpen() {
		if own, err := t.conn.BeginTx(context.Background(), pgx.TxOptions{BeginQuery: ";"}); err == nil {
			return own.LargeObjects()
		}
	}
	return t.Tx.LargeObjects()
}

func (t *userTx) Begin(ctx context.Context) (pgx.Tx, error) {
	root := t
	for root.outer != nil {
		root = root.outer
	}
	root.nested++
	nested := &userTx{Tx: t.Tx, conn: t.conn, outer: root, savepoint: "nested_" + strconv.Itoa(root.nested)}
	if _, err := t.Exec(ctx, "savepoint "+nested.savepoint); err != nil {
		return nil, err
	}
	return nested, nil
}

func (t *userTx) Commit(ctx context.Context) error {
	tag, err := t.end(ctx, "commit", "release savepoint ")
	if err == nil && tag.String() == "ROLLBACK" {
		return pgx.ErrTxCommitRollback
	}
	return err
}

func (t *userTx) Rollback(ctx context.Context) error {
	_, err := t.end(ctx, "rollback", "rollback to savepoint ")
	return err
}

func (t *userTx) end(ctx context.Context, outermost, nested string) (pgconn.CommandTag, error) {
	if !t.isOpen() || t.ended.Swap(true) {
		return pgconn.CommandTag{}, pgx.ErrTxClosed
	}
	if t.outer != nil {
		return t.conn.Exec(ctx, nested+t.savepoint)
	}
	defer t.lender.Release()
	return t.conn.Exec(ctx, outermost)
}
