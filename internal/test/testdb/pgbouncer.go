package testdb

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/idempotency/idempotency/internal/test/testenv"
)

// PgBouncer returns the same PostgreSQL database, behind a PgBouncer in transaction mode that has size connections to it.
func (s Source) PgBouncer(tb testing.TB, size int) Source {
	tb.Helper()
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		if program, err = exec.LookPath("/usr/sbin/pgbouncer"); err != nil {
			testenv.Missing(tb, "pgbouncer")
		}
	}
	check := func(err error) {
		if err != nil {
			tb.Fatalf("cannot start PgBouncer: %v", err)
		}
	}
	port, err := testenv.FreePort()
	check(err)
	dir, err := os.MkdirTemp("", "pgbouncer-")
	check(err)
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	config := fmt.Sprintf("[databases]\n* = host=127.0.0.1 port=%s user=test\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = %d\n"+
		"unix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = %d\n", s.url().Port(), port, size)
	check(os.WriteFile(filepath.Join(dir, "pgbouncer.ini"), []byte(config), 0o644))

	cmd := exec.Command(program, "-q", "pgbouncer.ini")
	cmd.Dir = dir
	check(testenv.DropRoot(cmd, dir))
	bouncer, addr := testenv.StartProgram(tb, cmd), "127.0.0.1:"+strconv.Itoa(port)
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
		select {
		case <-bouncer.Exited():
			tb.Fatal("PgBouncer ended as it started")
		case <-time.After(20 * time.Millisecond):
		}
		if conn, err := net.Dial("tcp", addr); err == nil {
			_ = conn.Close()
			return s.Via(addr)
		}
	}
	tb.Fatal("PgBouncer did not listen within a minute")
	return Source{}
}
