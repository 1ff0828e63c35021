package pgxdb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

// rollbackTimeout bounds a rollback, after which pgx closes the connection.
const rollbackTimeout = 5 * time.Second

// A transaction implements [sqldb.Tx].
type transaction struct {
	// A callback's context can outlive it in another goroutine, whose read must not meet the commit.
	mu sync.Mutex
	tx pgx.Tx
}

func (t *transaction) use(fn func() error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	err := fn()
	if errors.Is(err, pgx.ErrTxClosed) {
		return closedError{err}
	}
	return err
}

func (t *transaction) Exec(ctx context.Context, query string, args ...any) (result sql.Result, err error) {
	err = t.use(func() error {
		tag, err := t.tx.Exec(ctx, query, args...)
		result = driver.RowsAffected(tag.RowsAffected())
		return err
	})
	return result, err
}

func (t *transaction) QueryRow(ctx context.Context, query string, args ...any) func(...any) error {
	return func(dest ...any) error {
		return t.use(func() error { return t.tx.QueryRow(ctx, query, args...).Scan(dest...) })
	}
}

func (t *transaction) Commit(ctx context.Context) error {
	return t.use(func() error { return t.tx.Commit(ctx) })
}

func (t *transaction) Rollback() error {
	ctx, cancel := context.WithTimeout(context.Background(), rollbackTimeout)
	defer cancel()
	return t.use(func() error { return t.tx.Rollback(ctx) })
}

func (t *transaction) SQL() *sql.Tx { return nil }

// A closedError is pgx.ErrTxClosed to the user, and sql.ErrTxDone to webhook and client.
type closedError struct{ error }

func (e closedError) Unwrap() error        { return e.error }
func (e closedError) Is(target error) bool { return target == sql.ErrTxDone }
