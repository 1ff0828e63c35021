// Package sqlcore is the SQL store: its statements and its rules. Packages sqlstore and pgxstore each add a [Pool].
//
// An operation is a row of idempotency_records, and its notes are rows of idempotency_notes. Three rules
// let a transaction from Tx stand in for the lease, although on PostgreSQL it leaves that row unlocked for steps:
//
//   - It takes an advisory lock, and goes on only if the lease is still live after that.
//   - Whoever finds a lease ended looks for that lock, reads again, and changes the row only if it is as it was read.
//   - It begins by adding a row to idempotency_commits, so that a Commit by the user's code leaves a trace.
//
// On SQLite, and without the second migration, an operation's transaction writes that trace to its own row.
package sqlcore

import (
	"context"
	"errors"

	"github.com/idempotency/idempotency/internal/txn"
)

// A Statement is SQL and its arguments, each of which is nil, a string, a []byte, an int64 or a bool.
type Statement struct {
	SQL  string
	Args []any
}

// A Querier runs a statement to its end, and returns all of its rows.
type Querier interface {
	Query(context.Context, Statement) ([]Row, error)
}

// A Pool is the user's connections. None of them is lost to a panic in the driver.
type Pool interface {
	Querier
	// Begin begins a transaction with its first statement. ctx bounds only that.
	Begin(ctx context.Context, first Statement) (Tx, []Row, error)
	Place() txn.Place
}

// A Tx is an open transaction. Close must be called, once.
type Tx interface {
	Querier
	// Lend comes after the last Query, and before the user's code has the transaction. If that ends it, the connection is free at once.
	Lend()
	// Exec returns the number of rows changed. Without arguments it takes several statements.
	Exec(context.Context, Statement) (int64, error)
	// Commit runs last, unless it is zero, and commits unless that fails.
	Commit(ctx context.Context, last Statement) error
	// Close rolls back what is still open, and gives up the connection.
	Close(context.Context)
}

// ErrEnded is what Exec and Commit return if the user's code has called Commit or Rollback.
var ErrEnded = errors.New("the transaction has been ended")

// A Row is a driver's values, which the caller may keep. NULL reads as a zero value.
type Row []any

func (r Row) int(i int) int64 {
	n, _ := r[i].(int64)
	return n
}

func (r Row) bool(i int) bool { return r[i] == true || r.int(i) != 0 }

func (r Row) bytes(i int) []byte {
	if s, ok := r[i].(string); ok {
		return []byte(s)
	}
	b, _ := r[i].([]byte)
	return b
}

func (r Row) text(i int) string {
	if s, ok := r[i].(string); ok {
		return s
	}
	return string(r.bytes(i))
}
