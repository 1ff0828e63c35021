package testdb

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/idempotency/idempotency/internal/test/testenv"
)

var (
	sharedServer  = sync.OnceValues(func() (string, error) { return startPostgres("--fsync=off", "--full_page_writes=off", "--jit=off") })
	durableServer = sync.OnceValues(func() (string, error) { return startPostgres() })
	databases     atomic.Int64
)

// Postgres returns a new database on the test binary's server.
func Postgres(tb testing.TB) Source {
	tb.Helper()
	return source(create(tb, sharedServer, "DATABASE"))
}

// PostgresSchema is Postgres at a fraction of the cost, for a test that only needs tables of its own.
// Other tests share its database, and it cannot go through PgBouncer.
func PostgresSchema(tb testing.TB) Source {
	tb.Helper()
	addr, name := create(tb, sharedServer, "SCHEMA")
	return source(addr, "postgres").With("search_path=" + name)
}

// DurablePostgres is Postgres on a server with fsync, for benchmarks.
func DurablePostgres(tb testing.TB) Source {
	tb.Helper()
	return source(create(tb, durableServer, "DATABASE"))
}

func create(tb testing.TB, server func() (string, error), kind string) (addr, name string) {
	tb.Helper()
	testenv.Server(tb)
	if postgresBin() == "" {
		testenv.Missing(tb, "PostgreSQL's initdb and postgres (on PATH, or in IDEMPOTENCY_POSTGRES_BIN)")
	}
	addr, err := server()
	if err != nil {
		tb.Fatalf("cannot start PostgreSQL: %v", err)
	}
	name = "test" + strconv.FormatInt(databases.Add(1), 10)
	if err := admin(addr, "CREATE "+kind+" "+name); err != nil {
		tb.Fatal(err)
	}
	return addr, name
}

// Addr is the host and port of a source's server.
func (s Source) Addr() string {
	if s.IsMySQL() {
		return mysqlAddress.FindStringSubmatch(s.DSN)[1]
	}
	return s.url().Host
}

// Via returns the same database, reached through a proxy at addr.
func (s Source) Via(addr string) Source {
	return Source{s.Driver, strings.Replace(s.DSN, s.Addr(), addr, 1)}
}

// Serializable returns the same PostgreSQL database with SERIALIZABLE as each connection's default.
func (s Source) Serializable() Source {
	return Source{s.Driver, s.DSN + "&default_transaction_isolation=serializable"}
}

func (s Source) url() *url.URL {
	u, err := url.Parse(s.DSN)
	if err != nil {
		panic(err)
	}
	return u
}

func source(addr, database string) Source {
	return Source{"pgx", "postgres://test@" + addr + "/" + database + "?sslmode=disable"}
}

func admin(addr, statement string) error {
	db, err := sql.Open("pgx", source(addr, "postgres").DSN)
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.ExecContext(context.Background(), statement)
	return err
}

func postgresBin() string {
	if dir := os.Getenv("IDEMPOTENCY_POSTGRES_BIN"); dir != "" {
		return dir
	}
	if path, err := exec.LookPath("initdb"); err == nil {
		return filepath.Dir(path)
	}
	// Debian keeps the server's programs off PATH.
	if paths, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(paths) > 0 {
		return filepath.Dir(paths[len(paths)-1])
	}
	return ""
}

func startPostgres(settings ...string) (addr string, err error) {
	dir, err := os.MkdirTemp("", "testdb-")
	if err != nil {
		return "", err
	}
	var server *testenv.Process
	testenv.AtExit(func() {
		if server != nil {
			server.Stop(syscall.SIGQUIT)
		}
		_ = os.RemoveAll(dir)
	})
	var log bytes.Buffer
	command := func(name string, args ...string) (*exec.Cmd, error) {
		cmd := exec.Command(filepath.Join(postgresBin(), name), append([]string{"-D", dir}, args...)...)
		cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &log, &log
		return cmd, testenv.DropRoot(cmd, dir)
	}

	initdb, err := command("initdb", "--username=test", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
	if err != nil {
		return "", err
	}
	if err := initdb.Run(); err != nil {
		return "", fmt.Errorf("initdb: %w\n%s", err, &log)
	}
	port, err := testenv.FreePort()
	if err != nil {
		return "", err
	}
	postgres, err := command("postgres", append(settings, "-h", "127.0.0.1", "-p", strconv.Itoa(port), "-k", "", "--max_connections=400", "--log_min_messages=fatal")...)
	if err != nil {
		return "", err
	}
	if server, err = testenv.Start(postgres); err != nil {
		return "", err
	}
	addr = "127.0.0.1:" + strconv.Itoa(port)
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
		if admin(addr, "SELECT 1") == nil {
			return addr, nil
		}
		select {
		case <-server.Exited():
			return "", fmt.Errorf("postgres ended:\n%s", &log)
		case <-time.After(20 * time.Millisecond):
		}
	}
	return "", errors.New("postgres did not answer within a minute")
}
