package sqlstore_test

import (
	"context"
	"database/sql"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/pgxstore"
	"github.com/idempotency/idempotency/sqlstore"
	"github.com/idempotency/idempotency/store"
)

// A backend is a database, and the way to use it. These tests run on pgxstore too, since it has the same rules.
type backend struct {
	testdb.Source
	native bool // through pgxstore
}

func each(t *testing.T, test func(*testing.T, backend)) {
	eachMySQL(t, test)
	eachButMySQL(t, test)
}

func eachButMySQL(t *testing.T, test func(*testing.T, backend)) {
	t.Run("sqlite", func(t *testing.T) { t.Parallel(); test(t, backend{Source: testdb.SQLite(t)}) })
	eachPostgres(t, test)
}

func eachMySQL(t *testing.T, test func(*testing.T, backend), flags ...string) {
	testdb.EachMySQL(t, func(t *testing.T, source testdb.Source) {
		test(t, backend{Source: source.With("multiStatements=true&sql_mode='ANSI_QUOTES'")}) // for the tests' own SQL
	}, flags...)
}

// eachServer is each database that has more than one writer.
func eachServer(t *testing.T, test func(*testing.T, backend)) {
	eachMySQL(t, test)
	eachPostgres(t, test)
}

func eachPostgres(t *testing.T, test func(*testing.T, backend)) {
	t.Parallel()
	t.Run("postgres", func(t *testing.T) { t.Parallel(); test(t, backend{Source: testdb.PostgresSchema(t)}) })
	t.Run("pgxstore", func(t *testing.T) { t.Parallel(); test(t, backend{Source: testdb.PostgresSchema(t), native: true}) })
}

// anyOne is for a rule in which no database and no driver has a say. A full test runs it on each all the same.
func anyOne(t *testing.T, test func(*testing.T, backend)) {
	if testenv.Full() {
		each(t, test)
		return
	}
	t.Parallel()
	test(t, backend{Source: testdb.PostgresSchema(t)})
}

// eachDialect is for a rule of the statements, in which no driver has a say.
func eachDialect(t *testing.T, test func(*testing.T, backend)) {
	if testenv.Full() {
		each(t, test)
		return
	}
	t.Parallel()
	eachMySQL(t, test)
	t.Run("sqlite", func(t *testing.T) { t.Parallel(); test(t, backend{Source: testdb.SQLite(t)}) })
	t.Run("postgres", func(t *testing.T) { t.Parallel(); test(t, backend{Source: testdb.PostgresSchema(t)}) })
}

// eachSchema adds the set-up in which a transaction has other statements.
func eachSchema(t *testing.T, test func(*testing.T, backend)) {
	each(t, test)
	t.Run("serializable", func(t *testing.T) {
		t.Parallel()
		test(t, backend{Source: testdb.PostgresSchema(t), native: true}.Serializable())
	})
}

func (b backend) Via(addr string) backend {
	b.Source = b.Source.Via(addr)
	return b
}

// showingCommits returns what a proxy sees of each commit, and the backend for that.
func (b backend) showingCommits() (backend, string) {
	if b.IsMySQL() {
		return b, "\x03COMMIT"
	}
	b.Source = b.With("default_query_exec_mode=exec")
	return b, "commit\x00"
}

func (b backend) Serializable() backend {
	b.Source = b.Source.Serializable()
	return b
}

func (b backend) Open(t *testing.T) *database { return b.open(t, 16) }

// single opens a pool of one connection, which shows any that is held too long.
func single(t *testing.T, b backend) *database { return b.open(t, 1) }

func (b backend) open(t *testing.T, size int) *database {
	if b.native {
		pool := b.Pool(t, size)
		db := stdlib.OpenDBFromPool(pool)
		t.Cleanup(func() { _ = db.Close() })
		return &database{db, pool, b.Source}
	}
	db := b.Source.Open(t)
	db.SetMaxOpenConns(size)
	return &database{db, nil, b.Source}
}

// A database is one pool.
type database struct {
	*sql.DB
	pool   *pgxpool.Pool // under DB, for pgxstore
	source testdb.Source
}

func (db *database) Close() error {
	err := db.DB.Close()
	if db.pool != nil {
		db.pool.Close()
	}
	return err
}

type anyStore interface {
	store.Store
	store.Notebook
	Prune(context.Context) (int64, error)
}

func (db *database) newStore(t *testing.T, config sqlstore.Config) (anyStore, error) {
	if db.pool == nil {
		return sqlstore.New(t.Context(), db.DB, config)
	}
	native := pgxstore.Config{SkipMigrations: config.SkipMigrations, Logger: config.Logger}
	if config.Isolation != sql.LevelDefault {
		native.Isolation = pgx.TxIsoLevel(strings.ToLower(config.Isolation.String()))
	}
	return pgxstore.New(t.Context(), db.pool, native)
}

func newStore(t *testing.T, db *database) anyStore {
	t.Helper()
	s, err := db.newStore(t, sqlstore.Config{})
	require.NoError(t, err)
	return s
}

func (db *database) text(t *testing.T, query string) (text string) {
	t.Helper()
	require.NoError(t, db.QueryRowContext(t.Context(), query).Scan(&text))
	return text
}

func (db *database) exec(t *testing.T, query string) {
	t.Helper()
	_, err := db.ExecContext(t.Context(), query)
	require.NoError(t, err)
}

// A transaction is from either package's Tx.
type transaction struct {
	sql *sql.Tx
	pgx pgx.Tx
}

// begin does what the error says, if it has asked the wrong package.
func begin(ctx context.Context) (tx transaction, err error) {
	if tx.sql, err = sqlstore.Tx(ctx); err != nil && strings.Contains(err.Error(), "call pgxstore.Tx") {
		tx.pgx, err = pgxstore.Tx(ctx)
	}
	return tx, err
}

func (tx transaction) exec(ctx context.Context, query string) (err error) {
	if tx.sql != nil {
		_, err = tx.sql.ExecContext(ctx, query)
	} else {
		_, err = tx.pgx.Exec(ctx, query)
	}
	return err
}

// text returns one value, or the error's text.
func (tx transaction) text(ctx context.Context, query string) (text string) {
	var err error
	if tx.sql != nil {
		err = tx.sql.QueryRowContext(ctx, query).Scan(&text)
	} else {
		err = tx.pgx.QueryRow(ctx, query).Scan(&text)
	}
	if err != nil {
		return err.Error()
	}
	return text
}

func (tx transaction) commit() error {
	if tx.sql != nil {
		return tx.sql.Commit()
	}
	return tx.pgx.Commit(context.Background())
}

func (tx transaction) rollback() error {
	if tx.sql != nil {
		return tx.sql.Rollback()
	}
	return tx.pgx.Rollback(context.Background())
}

// awaitLockWait returns when a session is waiting for a lock.
func (db *database) awaitLockWait(t *testing.T) {
	waiting := `SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND pid IN (SELECT pid FROM pg_locks WHERE relation = 'idempotency_records'::regclass)`
	if db.source.IsMySQL() {
		waiting = `SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE 'SELECT lease%'`
	}
	require.Eventually(t, func() bool { return db.text(t, waiting) == "1" }, patience, 5*time.Millisecond)
}
