package testdb

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql" // driver "mysql"

	"github.com/idempotency/idempotency/internal/test/testenv"
)

// mysqlServers start a server for each program and set of flags, once.
var mysqlServers sync.Map

// MariaDB returns a new database on the test binary's MariaDB. Other flags give another server.
func MariaDB(tb testing.TB, flags ...string) Source {
	tb.Helper()
	testenv.Server(tb)
	program, err := exec.LookPath("mariadbd")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/mariadbd")
	}
	if err != nil {
		testenv.Missing(tb, "mariadbd")
	}
	return newMySQLDatabase(tb, program, flags)
}

// MySQL is MariaDB for the mysqld that IDEMPOTENCY_MYSQL_SERVER names.
func MySQL(tb testing.TB, flags ...string) Source {
	tb.Helper()
	testenv.Server(tb)
	program := os.Getenv("IDEMPOTENCY_MYSQL_SERVER")
	if program == "" {
		testenv.Missing(tb, "MySQL 8's mysqld (in IDEMPOTENCY_MYSQL_SERVER)")
	}
	return newMySQLDatabase(tb, program, append([]string{"--mysqlx=off"}, flags...))
}

// Durable are the flags of a MySQL or MariaDB with fsync, for benchmarks.
var Durable = []string{"--innodb-flush-log-at-trx-commit=1", "--innodb-doublewrite=1"}

// carefree are the flags of every other server. Without them, it waits for the disk several times to create a table.
var carefree = []string{
	"--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=0", "--innodb-flush-method=nosync", "--innodb-file-per-table=0", "--loose-debug-no-sync",
}

// MySQLNames are "mariadb" and, in a full test or where its server is named, "mysql".
func MySQLNames() []string {
	if testenv.Full() || os.Getenv("IDEMPOTENCY_MYSQL_SERVER") != "" {
		return []string{"mariadb", "mysql"}
	}
	return []string{"mariadb"}
}

// EachMySQL runs fn as a parallel subtest for each of MySQLNames.
func EachMySQL(t *testing.T, fn func(*testing.T, Source), flags ...string) {
	servers := map[string]func(testing.TB, ...string) Source{"mariadb": MariaDB, "mysql": MySQL}
	for _, name := range MySQLNames() {
		t.Run(name, func(t *testing.T) { t.Parallel(); fn(t, servers[name](t, flags...)) })
	}
}

// Every is Each and EachMySQL.
func Every(t *testing.T, fn func(*testing.T, Source)) {
	Each(t, fn)
	EachMySQL(t, fn)
}

// IsMySQL reports whether the source is on MySQL or MariaDB.
func (s Source) IsMySQL() bool { return s.Driver == "mysql" }

// With returns the source with one more parameter. On MySQL, one that the driver does not know sets a session's variable.
func (s Source) With(parameter string) Source { return Source{s.Driver, s.DSN + "&" + parameter} }

var (
	placeholder  = regexp.MustCompile(`\$\d+`)
	mysqlAddress = regexp.MustCompile(`@tcp\((.*?)\)`)
)

// SQL returns a query with the source's placeholders. Those of query are $1, $2 and so on, each once and in order.
func (s Source) SQL(query string) string {
	if s.IsMySQL() {
		return placeholder.ReplaceAllString(query, "?")
	}
	return query
}

func mysqlSource(network, addr, database string) Source {
	return Source{"mysql", "root@" + network + "(" + addr + ")/" + database + "?tls=false"}
}

func newMySQLDatabase(tb testing.TB, program string, flags []string) Source {
	tb.Helper()
	start, _ := mysqlServers.LoadOrStore(fmt.Sprint(program, flags), sync.OnceValues(func() (mysqlServer, error) { return startMySQL(program, flags) }))
	server, err := start.(func() (mysqlServer, error))()
	if err != nil {
		tb.Fatalf("cannot start %s: %v", program, err)
	}
	name := "test" + strconv.FormatInt(databases.Add(1), 10)
	if err := server.exec("CREATE DATABASE " + name); err != nil {
		tb.Fatal(err)
	}
	return mysqlSource("tcp", server.addr, name)
}

type mysqlServer struct{ socket, addr string }

// exec goes through the socket, which no other server can have.
func (s mysqlServer) exec(statement string) error {
	db, err := sql.Open("mysql", mysqlSource("unix", s.socket, "").DSN)
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.ExecContext(context.Background(), statement)
	return err
}

func startMySQL(program string, flags []string) (s mysqlServer, err error) {
	dir, err := os.MkdirTemp("", "testdb-")
	if err != nil {
		return s, err
	}
	var server *testenv.Process
	testenv.AtExit(func() {
		if server != nil {
			server.Stop(syscall.SIGKILL)
		}
		_ = os.RemoveAll(dir)
	})
	common := []string{
		"--no-defaults", "--datadir=" + filepath.Join(dir, "data"), "--tmpdir=" + dir, "--performance-schema=off", "--skip-log-bin",
		"--innodb-use-native-aio=0", "--innodb-log-file-size=16M",
	}
	if !slices.Contains(flags, Durable[0]) {
		common = append(common, carefree...)
	}
	var log bytes.Buffer
	command := func(program string, args ...string) (*exec.Cmd, error) {
		cmd := exec.Command(program, slices.Concat(common, args)...)
		cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &log, &log
		return cmd, testenv.DropRoot(cmd, dir)
	}

	installer, args := program, []string{"--initialize-insecure"}
	if filepath.Base(program) == "mariadbd" {
		installer, args = "mariadb-install-db", []string{"--auth-root-authentication-method=normal", "--skip-test-db"}
	}
	install, err := command(installer, args...)
	if err != nil {
		return s, err
	}
	if err := install.Run(); err != nil {
		return s, fmt.Errorf("%s: %w\n%s", installer, err, &log)
	}
	port, err := testenv.FreePort()
	if err != nil {
		return s, err
	}
	s = mysqlServer{filepath.Join(dir, "socket"), "127.0.0.1:" + strconv.Itoa(port)}
	mysqld, err := command(program, append([]string{"--socket=" + s.socket, "--bind-address=127.0.0.1", "--port=" + strconv.Itoa(port), "--max-connections=400"}, flags...)...)
	if err != nil {
		return s, err
	}
	if server, err = testenv.Start(mysqld); err != nil {
		return s, err
	}
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); {
		if err = s.exec("SELECT 1"); err == nil {
			return s, nil
		}
		select {
		case <-server.Exited():
			return s, fmt.Errorf("it ended:\n%s", &log)
		case <-time.After(50 * time.Millisecond):
		}
	}
	return s, fmt.Errorf("it did not answer within two minutes: %w", err)
}
