package sqldb

import (
	"context"
	"database/sql"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/idempotency/idempotency/internal/txn"
)

// A sqliteDriver is a sqlDriver that makes up for what SQLite lacks.
type sqliteDriver struct {
	sqlDriver
	file string
	// turn queues our writes. SQLite has those who wait for it poll, so that some would starve.
	turn chan struct{}
	// With synchronous=NORMAL, a power cut can undo a commit. Ours are then made with FULL.
	syncsLate bool
}

func newSQLite(ctx context.Context, inner sqlDriver) (Driver, error) {
	const normal = 1
	d := sqliteDriver{sqlDriver: inner, turn: make(chan struct{}, 1)}
	var synchronous int
	err := ask(ctx, inner, `SELECT file, synchronous FROM pragma_database_list, pragma_synchronous WHERE name = 'main'`, &d.file, &synchronous)
	if d.file == "" { // in memory, and known only by its pool
		d.file = fmt.Sprintf("%p", inner.db)
	}
	d.syncsLate = synchronous == normal
	return d, err
}

func (d sqliteDriver) Place() txn.Place {
	place := d.sqlDriver.Place()
	place.File = d.file
	return place
}

func (d sqliteDriver) Run(ctx context.Context, statement Statement) (Result, error) {
	if statement.onlyReads() {
		return d.sqlDriver.Run(ctx, statement)
	}
	return bounded(ctx, func() (Result, error) {
		conn, giveBack, err := d.borrow(ctx)
		if err != nil {
			return Result{}, err
		}
		defer giveBack()
		return run(ctx, conn, statement)
	}, nil)
}

// borrow waits for the turn to write, and returns a connection whose commits are durable.
func (d sqliteDriver) borrow(ctx context.Context) (conn *sql.Conn, giveBack func(), err error) {
	select {
	case d.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	if conn, err = d.db.Conn(ctx); err != nil {
		<-d.turn
		return nil, nil, err
	}
	giveBack = func() {
		if d.syncsLate {
			_, _ = conn.ExecContext(context.WithoutCancel(ctx), "PRAGMA synchronous = NORMAL")
		}
		_ = conn.Close()
		<-d.turn
	}
	if d.syncsLate {
		if _, err := conn.ExecContext(ctx, "PRAGMA synchronous = FULL"); err != nil {
			giveBack()
			return nil, nil, err
		}
	}
	return conn, giveBack, nil
}

// Begin guards against SQLite's rolling a transaction back by itself, as it can after an error or a timeout.
// database/sql does not notice, and each later statement would commit alone. Here those commits are refused, and the *sql.Tx ends.
func (d sqliteDriver) Begin(ctx context.Context, level sql.IsolationLevel, first Script) (Tx, Result, error) {
	return d.begin(ctx, first, func() (*sqlTx, error) {
		conn, giveBack, err := d.borrow(ctx)
		if err != nil {
			return nil, err
		}
		life := context.WithoutCancel(ctx)
		tx, err := conn.BeginTx(life, &sql.TxOptions{Isolation: level})
		if err != nil {
			giveBack()
			return nil, err
		}
		release := sync.OnceFunc(func() {
			_ = tx.Rollback()
			_, _ = conn.ExecContext(life, "ROLLBACK") // some drivers leave the transaction open when its COMMIT fails
			setHooks(conn, nil, nil)
			giveBack()
		})
		var rolledBack atomic.Bool
		setHooks(conn, func() (refuse bool) {
			go release()
			return rolledBack.Load()
		}, func() {
			rolledBack.Store(true)
			go release()
		})
		return &sqlTx{tx: tx, release: release}, nil
	})
}

// setHooks sets or removes SQLite's commit and rollback hooks, if the driver offers them as modernc.org/sqlite
// and github.com/mattn/go-sqlite3 do. Their methods have the same names but differ in type, hence the reflection.
func setHooks(conn *sql.Conn, onCommit func() (refuse bool), onRollback func()) {
	_ = conn.Raw(func(raw any) error {
		commit, rollback := reflect.ValueOf(raw).MethodByName("RegisterCommitHook"), reflect.ValueOf(raw).MethodByName("RegisterRollbackHook")
		if !commit.IsValid() || !rollback.IsValid() {
			return nil
		}
		hook := reflect.Zero(commit.Type().In(0))
		if onCommit != nil {
			code := hook.Type().Out(0)
			hook = reflect.MakeFunc(hook.Type(), func([]reflect.Value) []reflect.Value {
				if onCommit() {
					return []reflect.Value{reflect.ValueOf(1).Convert(code)}
				}
				return []reflect.Value{reflect.Zero(code)}
			})
		}
		commit.Call([]reflect.Value{hook})
		rollback.Call([]reflect.Value{reflect.ValueOf(onRollback)})
		return nil
	})
}
