package sqlstore

import (
	"bytes"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"

	"github.com/idempotency/idempotency/internal/sqlcore"
	"github.com/idempotency/idempotency/internal/txn"
)

// A pool implements [sqlcore.Pool].
type pool struct {
	db        *sql.DB
	isolation sql.IsolationLevel
	file      string
}

func (p pool) Place() txn.Place {
	return txn.Place{Pool: p.db, MaxConns: p.db.Stats().MaxOpenConnections, File: p.file}
}

func (p pool) Query(ctx context.Context, s sqlcore.Statement) (rows []sqlcore.Row, err error) {
	err = p.borrow(ctx, func(conn *sql.Conn) error {
		defer conn.Close()
		return conn.Raw(func(raw any) (err error) { // a panic discards the connection
			rows, err = query(ctx, raw.(driver.Conn), s)
			return err
		})
	})
	return rows, err
}

func (p pool) Begin(ctx context.Context, first sqlcore.Statement) (tx sqlcore.Tx, rows []sqlcore.Row, err error) {
	err = p.borrow(ctx, func(conn *sql.Conn) (err error) {
		s := &session{conn: conn, sqlite: p.file != ""}
		if err = s.begin(ctx, p.isolation); err == nil {
			rows, err = s.Query(ctx, first)
		}
		if err != nil {
			s.Close(ctx)
			return errors.Join(ctx.Err(), err)
		}
		tx = s
		return nil
	})
	return tx, rows, err
}

// borrow gives use a connection to close. Like database/sql, it takes another if that one was dead before anything was sent.
func (p pool) borrow(ctx context.Context, use func(*sql.Conn) error) error {
	for spare := -1; ; spare-- {
		conn, err := p.db.Conn(ctx)
		if err != nil {
			return err
		}
		if err = use(conn); !errors.Is(err, driver.ErrBadConn) || spare == 0 {
			return err
		}
		if spare < 0 {
			spare = p.db.Stats().Idle + 2
		}
	}
}

// query goes straight to the driver, because database/sql never gives a connection back if its QueryContext panics.
func query(ctx context.Context, conn driver.Conn, s sqlcore.Statement) ([]sqlcore.Row, error) {
	args := make([]driver.NamedValue, len(s.Args))
	for i, arg := range s.Args {
		args[i] = driver.NamedValue{Ordinal: i + 1, Value: arg}
	}
	if direct, ok := conn.(driver.QueryerContext); ok {
		if rows, err := collect(direct.QueryContext(ctx, s.SQL, args)); !errors.Is(err, driver.ErrSkip) {
			return rows, err
		}
	}
	prepared, err := conn.Prepare(s.SQL)
	if err != nil {
		return nil, err
	}
	defer prepared.Close()
	if prepared, ok := prepared.(driver.StmtQueryContext); ok {
		return collect(prepared.QueryContext(ctx, args))
	}
	values := make([]driver.Value, len(args))
	for i, arg := range args {
		values[i] = arg.Value
	}
	return collect(prepared.Query(values)) //nolint:staticcheck // the one method that every driver has
}

// collect reads to the end: a statement's own commit comes after its rows, and can still fail.
func collect(rows driver.Rows, queryErr error) (all []sqlcore.Row, err error) {
	if queryErr != nil {
		return nil, queryErr
	}
	defer func() {
		if closeErr := rows.Close(); err == nil && closeErr != nil {
			all, err = nil, closeErr
		}
	}()
	values := make([]driver.Value, len(rows.Columns()))
	for {
		if err := rows.Next(values); err == io.EOF { //nolint:errorlint // a wrapped EOF is a lost connection
			return all, nil
		} else if err != nil {
			return nil, err
		}
		row := make(sqlcore.Row, len(values))
		for i, value := range values {
			if b, ok := value.([]byte); ok {
				value = bytes.Clone(b) // the driver may use it again
			}
			row[i] = value
		}
		all = append(all, row)
	}
}
