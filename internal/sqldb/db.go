// Package sqldb is how the SQL store, the webhook inbox and the durable client reach a database.
//
// Each of them has its statements in one file for each dialect, and a [DB] runs those by name. A [Driver] hides whether
// the pool is database/sql's or pgx's. Migrations, conflicts and the ways of SQLite are dealt with here, once.
package sqldb

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/idempotency/idempotency/internal/backoff"
	"github.com/idempotency/idempotency/internal/txn"
)

// Options are the settings that every package's Config has.
type Options struct {
	SkipMigrations bool
	Isolation      sql.IsolationLevel // of the transactions that the user's code writes in
}

// A DB is one package's tables on a Driver. It is safe for concurrent use.
type DB struct {
	driver   Driver
	shared   Driver // begins the transactions that the user's code writes in
	maxValue int
	dialect  Dialect
	scripts  templates
	inside   Runner // only from Within

	isolation sql.IsolationLevel // as in Options
	// The library's own transactions are READ COMMITTED whatever the default, so that they never make the user's conflict.
	own, standard sql.IsolationLevel
}

// Open detects the database, brings the schema up to date and checks it.
func Open(ctx context.Context, driver Driver, schema Schema, options Options) (*DB, error) {
	dialect, err := detect(ctx, driver)
	if err != nil {
		return nil, err
	}
	db := &DB{driver: driver, dialect: dialect, isolation: options.Isolation, maxValue: 500 << 20}
	switch dialect {
	case SQLite:
		db.driver, err = newSQLite(ctx, driver.(sqlDriver))
		db.shared = db.driver
	case MySQL:
		err = db.setUpMySQL(ctx)
	default:
		db.shared, err = driver, db.readIsolation(ctx)
	}
	if err != nil {
		return nil, err
	}
	if err := db.tryIsolation(ctx); err != nil {
		return nil, fmt.Errorf("Config.Isolation is %v: %w", db.isolation, err)
	}
	if db.scripts, err = dialect.load(schema.Statements); err != nil {
		return nil, err
	}
	if err := db.prepareTables(ctx, schema, options.SkipMigrations); err != nil {
		return nil, err
	}
	return db, nil
}

func (db *DB) readIsolation(ctx context.Context) error {
	var name string
	err := ask(ctx, db.driver, "SHOW default_transaction_isolation", &name)
	db.own, db.standard = sql.LevelReadCommitted, isolationNamed(name)
	return err
}

func isolationNamed(name string) sql.IsolationLevel {
	switch name {
	case "repeatable read":
		return sql.LevelRepeatableRead
	case "serializable":
		return sql.LevelSerializable
	}
	return sql.LevelReadCommitted
}

// tryIsolation is needed because only the driver knows which levels it has.
func (db *DB) tryIsolation(ctx context.Context) error {
	if db.isolation == sql.LevelDefault {
		return nil
	}
	return Retry(ctx, func() error {
		tx, _, err := db.Begin(ctx, nil)
		if err != nil {
			return err
		}
		return tx.Rollback(ctx)
	})
}

// Dialect says which database it is.
func (db *DB) Dialect() Dialect { return db.dialect }

// MaxValue is the most bytes that one statement can carry.
func (db *DB) MaxValue() int { return db.maxValue }

// Place says where its writes go.
func (db *DB) Place() txn.Place { return db.driver.Place() }

// Isolation is the level of the transactions from Begin. On SQLite it means nothing.
func (db *DB) Isolation() sql.IsolationLevel {
	if db.isolation == sql.LevelDefault {
		return db.standard
	}
	return db.isolation
}

// Script returns the named script from the package's file. It panics if that, or one of its arguments, is missing.
func (db *DB) Script(name string, args Args) Script { return db.ScriptFrom(name, args.value) }

// ScriptFrom is Script, and asks for only those arguments that it needs.
func (db *DB) ScriptFrom(name string, value func(param string) any) Script {
	return db.scripts.script(name, value)
}

// Has reports whether the dialect's file has a script that only some need.
func (db *DB) Has(name string) bool { return db.scripts[name] != nil }

// Run runs a script and commits it. After a conflict it tries again.
func (db *DB) Run(ctx context.Context, script Script) (result Result, err error) {
	if db.inside != nil {
		return db.inside.Run(ctx, script)
	}
	if len(script) > 1 || db.own != db.standard && db.dialect != MySQL {
		err = db.Change(ctx, script, func(own Result) (Script, error) {
			result = own
			return nil, nil
		})
		return result, err
	}
	err = Retry(ctx, func() error {
		result, err = db.driver.Run(ctx, script[0])
		return err
	})
	return result, err
}

// Change runs first, and then what decide makes of its result, in one transaction. An error from decide rolls that back.
// After a conflict it starts again, so decide may be called more than once.
func (db *DB) Change(ctx context.Context, first Script, decide func(Result) (Script, error)) error {
	if db.inside != nil {
		return db.changeInside(ctx, first, decide)
	}
	return Retry(ctx, func() error {
		tx, result, err := db.driver.Begin(ctx, db.own, first)
		if err != nil {
			return err
		}
		last, err := decide(result)
		if err != nil {
			_ = tx.Rollback(ctx)
			return err
		}
		return tx.Commit(ctx, last)
	})
}

// Begin begins a transaction for the user's code to share, at Options.Isolation, and runs first in it.
// ctx bounds only that. It does not try again after a conflict.
//
// On SQLite, begin with a write: a transaction that has read cannot wait to become the writer.
func (db *DB) Begin(ctx context.Context, first Script) (Tx, Result, error) {
	return db.shared.Begin(ctx, db.isolation, first)
}

// PruneBatch is the number of rows that one transaction of a Prune deletes.
const PruneBatch = 500

// Prune calls batch, which deletes up to PruneBatch rows, until it comes up short. It returns the sum, also after an error.
func (db *DB) Prune(ctx context.Context, batch func() (deleted int64, err error)) (total int64, err error) {
	for {
		start := time.Now()
		deleted, err := batch()
		if err != nil {
			return total, err
		}
		if total += deleted; deleted < PruneBatch {
			return total, nil
		}
		// SQLite has one writer and no queue: without a gap, those who poll for it would starve.
		if db.dialect == SQLite && !backoff.Sleep(ctx, 2*time.Since(start)) {
			return total, ctx.Err()
		}
	}
}
