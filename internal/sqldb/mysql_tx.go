package sqldb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// A mysqlDriver begins the transactions that the user's code shares.
type mysqlDriver struct {
	sqlDriver
	// MariaDB then refuses to lock a row that has changed since the snapshot, as a record has whose lease was renewed.
	seesOnlySnapshot bool
	shortestTimeout  time.Duration // for a row lock: a second, unless connections do not wait at all
}

// A mysqlTx makes up for errors that the user's code has ignored. Only that code sees them, so it asks the server what has happened.
//
//   - A lock timeout undoes only its own statement, and the rest would commit without it. So the commit is refused.
//   - A deadlock undoes the whole transaction. With autocommit off, later statements begin another, which lacks our trace and is rolled back.
type mysqlTx struct {
	sqlTx
	conn            *sql.Conn
	shortestTimeout time.Duration
	began           time.Time // when the user's code could begin; zero if it never can
	before          counters  // at that time

	stage         atomic.Int32 // how far Commit has come
	userCommitted atomic.Bool
}

const (
	commitAsked int32 = iota + 1
	commitSent
	commitDone
)

func (d mysqlDriver) Begin(ctx context.Context, level sql.IsolationLevel, first Script) (_ Tx, result Result, err error) {
	t := &mysqlTx{shortestTimeout: d.shortestTimeout}
	if t.conn, err = d.db.Conn(ctx); err != nil {
		return nil, result, err
	}
	if d.seesOnlySnapshot {
		t.prefix = "SET STATEMENT innodb_snapshot_isolation = OFF FOR "
	}
	life, cut := context.WithCancel(context.WithoutCancel(ctx))
	t.cut, t.release = cut, sync.OnceFunc(func() { t.giveBack(life) })
	defer context.AfterFunc(ctx, cut)()
	if result, err = t.begin(life, level, first); err != nil {
		t.release()
		return nil, Result{}, err
	}
	return t, result, nil
}

func (t *mysqlTx) begin(ctx context.Context, level sql.IsolationLevel, first Script) (result Result, err error) {
	setUp := Statement{SQL: "SET autocommit = 0"}
	if len(first) > 0 && first[0].startsWith("SET @idempotency_lock") {
		setUp, first = Statement{first[0].SQL + ", autocommit = 0", first[0].Args}, first[1:]
	}
	if _, err = run(ctx, t.conn, setUp); err != nil {
		return result, err
	}
	if t.tx, err = t.conn.BeginTx(ctx, &sql.TxOptions{Isolation: level}); err != nil {
		return result, err
	}
	if result, err = t.sqlTx.Run(ctx, first); err != nil || first.HasFailed(result) {
		return result, err
	}
	t.before, err = readCounters(ctx, t.tx)
	t.began = time.Now()
	return result, err
}

// giveBack returns the connection to the pool as it was, or else closes it.
func (t *mysqlTx) giveBack(ctx context.Context) {
	defer t.cut()
	var err error
	if t.tx != nil && t.stage.Load() != commitDone {
		err = t.rollBack(ctx)
	}
	if err == nil {
		_, err = t.conn.ExecContext(ctx, "SET autocommit = 1, @idempotency_lock = IF(@idempotency_lock IS NULL, NULL, NULLIF(RELEASE_LOCK(@idempotency_lock), 1))")
	}
	if err != nil {
		_ = t.conn.Raw(func(any) error { return driver.ErrBadConn })
	}
	_ = t.conn.Close()
}

func (t *mysqlTx) rollBack(ctx context.Context) (err error) {
	if t.tx.Rollback() != nil {
		_, err = t.conn.ExecContext(ctx, "ROLLBACK") // turning autocommit on would commit what is still open
	}
	if err != nil || t.began.IsZero() || t.stage.Load() == commitSent {
		return err
	}
	now, err := readCounters(ctx, t.conn)
	// The tables may be temporary ones, which commit nothing. So they count only where a commit has been refused.
	t.userCommitted.Store(now.commits > t.before.commits || now.tables > t.before.tables && t.stage.Load() == commitAsked)
	return err
}

// UserCommitted reports whether the user's code has committed anything on a MySQL transaction that has ended.
// After a deadlock, that need not include what the transaction began with.
func UserCommitted(tx Tx) bool {
	t, ok := tx.(*mysqlTx)
	return ok && t.userCommitted.Load()
}

func (t *mysqlTx) Run(ctx context.Context, script Script) (Result, error) {
	return bounded(ctx, func() (Result, error) {
		if err := t.checkLastStatement(ctx); err != nil {
			return Result{}, err
		}
		return t.sqlTx.Run(ctx, script)
	}, nil)
}

func (t *mysqlTx) Commit(ctx context.Context, last Script) error {
	t.stage.CompareAndSwap(0, commitAsked)
	return t.end(ctx, func() error {
		if err := t.checkLastStatement(ctx); err != nil {
			return err
		}
		if err := t.checkEarlierStatements(ctx); err != nil {
			return err
		}
		if err := t.runLast(ctx, last); err != nil {
			return err
		}
		t.stage.Store(commitSent)
		err := t.tx.Commit()
		if err == nil {
			t.stage.Store(commitDone)
		}
		return err
	})
}

var errIgnoredTimeout = errors.New("a statement in the transaction seems to have timed out waiting for a lock, and its error was ignored")

func (t *mysqlTx) checkLastStatement(ctx context.Context) error {
	result, err := run(ctx, t.tx, Statement{SQL: "SHOW ERRORS"})
	for _, row := range result.Rows {
		var number string
		if row.Scan(new(string), &number, new(string)) == nil && number == mysqlLockTimeout {
			return errIgnoredTimeout
		}
	}
	return err
}

// checkEarlierStatements can learn that one has failed, but not why. It counts as a timeout if the transaction
// has lasted as long as the session's limit, or if the server has seen a second of waiting, in case that limit was changed back.
func (t *mysqlTx) checkEarlierStatements(ctx context.Context) error {
	const margin = 100 * time.Millisecond // between the server's clock and ours
	lasted := time.Since(t.began) + margin
	if t.began.IsZero() || lasted < t.shortestTimeout {
		return nil
	}
	now, err := readCounters(ctx, t.tx)
	if err != nil || now.failures == t.before.failures {
		return err
	}
	var limit int64
	if err := t.tx.QueryRowContext(ctx, "SELECT @@innodb_lock_wait_timeout").Scan(&limit); err != nil {
		return err
	}
	if lasted >= time.Duration(limit)*time.Second || now.waited-t.before.waited+margin >= time.Second {
		return errIgnoredTimeout
	}
	return nil
}

// counters are the server's, and need no privilege.
type counters struct {
	failures int64         // of the session's statements
	commits  int64         // the session's COMMITs, and its usual statements that imply one
	tables   int64         // that the session has created or dropped
	waited   time.Duration // by all sessions, for row locks
}

func readCounters(ctx context.Context, q querier) (c counters, _ error) {
	result, err := run(ctx, q, Statement{SQL: `SHOW SESSION STATUS WHERE variable_name IN ('Handler_rollback', 'Innodb_row_lock_time', 'Com_commit',
		'Com_begin', 'Com_lock_tables', 'Com_truncate', 'Com_create_table', 'Com_alter_table', 'Com_rename_table', 'Com_drop_table', 'Com_create_index', 'Com_drop_index')`})
	for _, row := range result.Rows {
		var name string
		var value int64
		switch err = errors.Join(err, row.Scan(&name, &value)); name {
		case "Handler_rollback":
			c.failures = value
		case "Innodb_row_lock_time":
			c.waited = time.Duration(value) * time.Millisecond
		case "Com_create_table", "Com_drop_table":
			c.tables += value
		default:
			c.commits += value
		}
	}
	return c, err
}
