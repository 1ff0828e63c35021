package sqldb

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/idempotency/idempotency/internal/backoff"
)

// Some of PostgreSQL's error codes.
const (
	serializationFailure = "40001"
	ReadOnly             = "25006"
	divisionByZero       = "22012"
	notPermitted         = "42501"
	lockTimeout          = "55P03"
)

// State returns the SQLSTATE of an error from PostgreSQL, its like for some of MySQL's, or "".
func State(err error) string {
	var postgres interface{ SQLState() string }
	if errors.As(err, &postgres) {
		return postgres.SQLState()
	}
	return mysqlStates[mysqlNumber(err)]
}

// isConflict reports whether the database refused because of other work at the same
// moment: a serialization failure, a deadlock, or a busy SQLite. Trying again is safe.
func isConflict(err error) bool {
	if state := State(err); state != "" {
		return state == serializationFailure || state == "40P01"
	}
	return says(err, "database is locked") || says(err, "table is locked")
}

// says is for SQLite, whose drivers share no error type but all pass on its messages.
func says(err error, text string) bool { return err != nil && strings.Contains(err.Error(), text) }

// CommitError is the error for Tx.Commit, when its last script has failed with err.
func CommitError(err error) error {
	if State(err) == divisionByZero {
		return fmt.Errorf("%w: %w", ErrNotApplied, err)
	}
	return err
}

var errPooler = errors.New("a pooler such as PgBouncer in transaction mode has mixed up the connection's prepared statements; " +
	"add default_query_exec_mode=exec to pgx's connection string")

// Explain adds the likely cause to an error whose own text hides it. err may be nil.
func Explain(err error) error {
	if state := State(err); (state == "42P05" || state == "26000") && !errors.Is(err, errPooler) {
		return fmt.Errorf("%w: %w", errPooler, err)
	}
	return err
}

// retryLimit ends the retries of a caller whose context never does.
const retryLimit = time.Minute

var pauses = backoff.Policy{First: 2 * time.Millisecond, Longest: 48 * time.Millisecond}

// Retry calls fn until it ends in something other than a conflict, or ctx ends, or a minute has passed.
func Retry(ctx context.Context, fn func() error) error { return retry(ctx, isConflict, fn) }

func retry(ctx context.Context, passing func(error) bool, fn func() error) (err error) {
	start := time.Now()
	pauses.Retry(ctx, func() bool {
		err = fn()
		return err == nil || !passing(err) || time.Since(start) > retryLimit
	})
	if err != nil && ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
		return errors.Join(ctx.Err(), err)
	}
	return Explain(err)
}
