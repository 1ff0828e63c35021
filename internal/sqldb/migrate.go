package sqldb

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"sync"
)

// A Schema is the tables of one package. Either set of files may be one folder down.
type Schema struct {
	// Name is the package's row in idempotency_migrations.
	Name string
	// Migrations holds <dialect>/*.sql, which are applied in the order of their names. The user's own tool may have
	// applied one already, so each must be harmless a second time. Adding a column that exists counts as done.
	Migrations fs.FS
	// Statements holds <dialect>.sql. Its script "check" changes nothing, and fails
	// unless the latest migration has been applied and the tables may be used.
	Statements fs.FS
}

//go:embed statements
var ownStatements embed.FS

func find(files fs.FS, pattern string) []string {
	here, _ := fs.Glob(files, pattern)
	below, _ := fs.Glob(files, "*/"+pattern)
	return append(here, below...)
}

// parsed has each file once, since a test suite opens a store for every test.
var parsed sync.Map

func (d Dialect) load(files fs.FS) (templates, error) {
	names := find(files, string(d)+".sql")
	if len(names) == 0 {
		return nil, fmt.Errorf("unsupported database: there are no statements for %s", d)
	}
	text, err := fs.ReadFile(files, names[0])
	parse, _ := parsed.LoadOrStore(string(d)+string(text), sync.OnceValue(func() templates { return d.parse(string(text)) }))
	return parse.(func() templates)(), err
}

// prepareTables is the one policy for migrations: the tables are up to date and usable, or set-up fails.
func (db *DB) prepareTables(ctx context.Context, schema Schema, skipMigrations bool) error {
	var migrationErr error
	if !skipMigrations {
		busy := func(err error) bool { return isConflict(err) || State(err) == lockTimeout }
		migrationErr = retry(ctx, busy, func() error { return db.migrate(ctx, schema) })
	}
	// The tables' owner may have done what this role cannot.
	if state := State(migrationErr); migrationErr != nil && state != notPermitted && state != ReadOnly {
		return fmt.Errorf("cannot create or upgrade the tables: %w", migrationErr)
	}
	for _, check := range db.Script("check", nil) {
		if _, err := db.Run(ctx, Script{check}); err != nil {
			return fmt.Errorf("the tables are missing, out of date or closed to this role; have their owner apply the files in %s/migrations/%s "+
				"and grant access to them: %w", schema.Name, db.dialect, errors.Join(err, migrationErr))
		}
	}
	return nil
}

// migrate applies the files that are not noted as applied, all or nothing; but on MySQL each statement commits by itself.
func (db *DB) migrate(ctx context.Context, schema Schema) error {
	own, err := db.dialect.load(ownStatements)
	if err != nil {
		return err
	}
	files := find(schema.Migrations, string(db.dialect)+"/*.sql")
	args := Args{"package": schema.Name, "version": len(files)}.value
	// The usual start needs neither a lock nor the right to create tables.
	if applied, err := version(db.Run(ctx, own.script("version", args))); err == nil && applied >= len(files) {
		return nil
	}

	tx, _, err := db.driver.Begin(ctx, db.own, nil)
	if err != nil {
		return err
	}
	defer Close(ctx, tx) //nolint:errcheck // the first error is the one to report
	if err := runEach(ctx, tx, own.script("lock", args)); err != nil {
		return err
	}
	applied, err := version(tx.Run(ctx, own.script("version", args)))
	if err != nil || applied >= len(files) {
		return err
	}
	for _, name := range files[applied:] {
		if err := apply(ctx, tx, schema.Migrations, name); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return tx.Commit(ctx, own.script("set_version", args))
}

func version(result Result, err error) (applied int, _ error) {
	if err == nil && len(result.Rows) > 0 {
		err = result.Rows[0].Scan(&applied)
	}
	return applied, err
}

func apply(ctx context.Context, tx Tx, files fs.FS, name string) error {
	text, err := fs.ReadFile(files, name)
	if err != nil {
		return err
	}
	var script Script
	for _, statement := range split(string(text)) {
		script = append(script, Statement{SQL: statement})
	}
	return runEach(ctx, tx, script)
}

// runEach sends statements one by one, since each may need what the one before has made.
func runEach(ctx context.Context, tx Tx, script Script) error {
	for _, statement := range script {
		if _, err := tx.Run(ctx, Script{statement}); err != nil && !isAppliedAlready(err) {
			return err
		}
	}
	return nil
}

// isAppliedAlready is for SQLite and MySQL, which cannot add a column or an index only if it is missing.
func isAppliedAlready(err error) bool {
	return says(err, "duplicate column name") || says(err, "Duplicate column name") || says(err, "Duplicate key name")
}
