package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/idempotency/idempotency/internal/txn"
)

// A Driver is the user's pool: a *sql.DB from [FromSQL], or a pgx pool from package pgxdb.
// Each method returns by its context's deadline.
type Driver interface {
	// Run runs one statement, which commits by itself.
	Run(context.Context, Statement) (Result, error)
	// Begin begins a transaction and runs first in it, in one round trip where it can. ctx bounds only that.
	Begin(ctx context.Context, level sql.IsolationLevel, first Script) (Tx, Result, error)
	Place() txn.Place
}

// A Runner is a [DB] or a [Tx].
type Runner interface {
	Run(context.Context, Script) (Result, error)
}

// A Tx is an open transaction, which the user's code can share. Once it has ended, its methods return sql.ErrTxDone.
type Tx interface {
	Runner
	// Commit runs last, which may be empty, and commits. It returns ErrNotApplied if the condition of last fails.
	// Whatever happens, the transaction has ended.
	Commit(ctx context.Context, last Script) error
	// Rollback gives up the connection even if it fails.
	Rollback(context.Context) error
	// Handle is the *sql.Tx or the pgx.Tx for the user's code.
	Handle() any
}

// ErrNotApplied means that the condition of a transaction's last script has failed.
var ErrNotApplied = errors.New("the transaction has been rolled back, or has lost its lock")

// Close rolls tx back, also if ctx has ended. It is for a defer.
func Close(ctx context.Context, tx Tx) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	return tx.Rollback(ctx)
}
