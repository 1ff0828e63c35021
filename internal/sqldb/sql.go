package sqldb

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/idempotency/idempotency/internal/txn"
)

// FromSQL returns the Driver of a *sql.DB.
func FromSQL(db *sql.DB) (Driver, error) {
	if db == nil {
		return nil, errors.New("the *sql.DB is nil")
	}
	name := fmt.Sprintf("%T", db.Driver())
	return sqlDriver{db, name == "*stdlib.Driver" || name == "*mysql.MySQLDriver"}, nil
}

// Adopt returns the Tx for a transaction that the user has begun, and will end.
func Adopt(tx *sql.Tx) (Tx, error) {
	if tx == nil {
		return nil, errors.New("the *sql.Tx is nil")
	}
	return &sqlTx{tx: tx, release: func() {}}, nil
}

// A sqlDriver is the Driver for database/sql.
type sqlDriver struct {
	db *sql.DB
	// The drivers of pgx and MySQL return when their context ends, which saves a goroutine for each statement.
	keepsDeadlines bool
}

func (d sqlDriver) Place() txn.Place {
	return txn.Place{Pool: d.db, MaxConns: d.db.Stats().MaxOpenConnections}
}

func (d sqlDriver) Run(ctx context.Context, statement Statement) (Result, error) {
	if d.keepsDeadlines {
		return run(ctx, d.db, statement)
	}
	return bounded(ctx, func() (Result, error) { return run(ctx, d.db, statement) }, nil)
}

func (d sqlDriver) Begin(ctx context.Context, level sql.IsolationLevel, first Script) (Tx, Result, error) {
	return d.begin(ctx, first, func() (*sqlTx, error) {
		// database/sql rolls a transaction back when its context ends, so ctx may end only the wait for it.
		life, cut := context.WithCancel(context.WithoutCancel(ctx))
		defer context.AfterFunc(ctx, cut)()
		tx, err := d.db.BeginTx(life, &sql.TxOptions{Isolation: level})
		if err != nil {
			cut()
			return nil, cmp.Or(ctx.Err(), err)
		}
		return &sqlTx{tx: tx, cut: cut, release: func() { _ = tx.Rollback(); cut() }}, nil
	})
}

type begun struct {
	tx     Tx
	result Result
}

// begin calls open and runs first, or leaves nothing open.
func (d sqlDriver) begin(ctx context.Context, first Script, open func() (*sqlTx, error)) (Tx, Result, error) {
	both := func() (begun, error) {
		tx, err := open()
		if err != nil {
			return begun{}, err
		}
		result, err := tx.Run(ctx, first)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			_ = tx.Rollback(ctx)
			return begun{}, err
		}
		return begun{tx, result}, nil
	}
	if d.keepsDeadlines {
		b, err := both()
		return b.tx, b.result, err
	}
	b, err := bounded(ctx, both, func(late begun) { _ = late.tx.Rollback(ctx) })
	return b.tx, b.result, err
}

// A sqlTx is the Tx for database/sql.
type sqlTx struct {
	tx      *sql.Tx
	cut     func() // interrupts a commit or a rollback; may be nil
	release func() // rolls back what is still open, and gives up the connection
	prefix  string // of our own statements
}

func (t *sqlTx) Handle() any { return t.tx }

func (t *sqlTx) Run(ctx context.Context, script Script) (result Result, err error) {
	for i, statement := range script {
		own, err := runAs(ctx, t.tx, t.prefix+statement.SQL, statement)
		if err != nil {
			return Result{}, err
		}
		if result.Add(i, statement, own); script.HasFailed(result) {
			break
		}
	}
	return result, nil
}

// HasFailed reports whether the script's condition has.
func (s Script) HasFailed(result Result) bool {
	return len(s) > 0 && s[0].isCondition() && result.Count == 0
}

func (t *sqlTx) Commit(ctx context.Context, last Script) error {
	return t.end(ctx, func() error {
		if err := t.runLast(ctx, last); err != nil {
			return err
		}
		return t.tx.Commit()
	})
}

func (t *sqlTx) runLast(ctx context.Context, last Script) error {
	result, err := t.Run(ctx, last)
	if err == nil && last.HasFailed(result) {
		return ErrNotApplied
	}
	return CommitError(err)
}

func (t *sqlTx) Rollback(ctx context.Context) error { return t.end(ctx, t.tx.Rollback) }

// end returns by ctx's deadline even if a goroutine of the user's has the connection.
func (t *sqlTx) end(ctx context.Context, ending func() error) error {
	_, err := bounded(ctx, func() (struct{}, error) {
		defer t.release()
		return struct{}{}, ending()
	}, nil)
	if ctx.Err() != nil && t.cut != nil {
		t.cut()
	}
	return err
}

// A querier is a *sql.DB, a *sql.Conn or a *sql.Tx.
type querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

func run(ctx context.Context, q querier, statement Statement) (Result, error) {
	return runAs(ctx, q, statement.SQL, statement)
}

// runAs sends text in place of the statement's SQL.
func runAs(ctx context.Context, q querier, text string, statement Statement) (result Result, err error) {
	defer func() {
		if statement.meansNoRow(err) {
			result, err = Result{}, nil
		}
	}()
	if !statement.ReturnsRows() {
		done, err := q.ExecContext(ctx, text, statement.Args...)
		if err == nil && statement.isCondition() {
			result.Count, err = done.RowsAffected()
		}
		return result, err
	}
	rows, err := q.QueryContext(ctx, text, statement.Args...)
	if err != nil {
		return Result{}, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	dest := make([]any, len(columns))
	for err == nil && rows.Next() { // to the end: a statement's own commit comes after its rows, and can still fail
		row := make(Row, len(dest))
		for i := range row {
			dest[i] = &row[i]
		}
		err = rows.Scan(dest...)
		result.Rows, result.Count = append(result.Rows, row), result.Count+1
	}
	if err = cmp.Or(err, rows.Err(), rows.Close()); err != nil {
		return Result{}, err
	}
	return result, nil
}

// bounded returns what f returns, or ctx's error if that comes first, since some drivers overstay: a busy SQLite does.
// f then goes on by itself, and if it succeeds, late is given the value.
func bounded[T any](ctx context.Context, f func() (T, error), late func(T)) (value T, err error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome)
	go func() {
		var o outcome
		defer func() {
			if cause := recover(); cause != nil { // on this goroutine it would end the process
				o.err = fmt.Errorf("the driver panicked: %v", cause)
			}
			select {
			case done <- o:
			case <-ctx.Done():
				if o.err == nil && late != nil {
					late(o.value)
				}
			}
		}()
		o.value, o.err = f()
	}()
	select {
	case o := <-done:
		return o.value, o.err
	case <-ctx.Done():
		return value, ctx.Err()
	}
}
