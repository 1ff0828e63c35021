package release

import (
	"database/sql"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/test/release/app"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
)

func TestMain(m *testing.M) {
	testenv.Main(m, testenv.Children{"current": func(args []string) error { return app.Main("current", args) }})
}

// A starter is Start or startCurrent.
type starter func(testing.TB, Options) Server

// startCurrent starts the same server as Start, compiled against this checkout.
func startCurrent(tb testing.TB, o Options) Server {
	tb.Helper()
	p := testenv.StartChild(tb, "current", o.flags()...)
	return Server{p, p.Line(tb)}
}

func on(source testdb.Source) Options { return Options{Driver: source.Driver, DSN: source.DSN} }

func dialect(source testdb.Source) string {
	if source.IsPostgres() {
		return "postgres"
	}
	return "sqlite"
}

// apply runs a file of SQL, by its path in the checkout.
func apply(t *testing.T, db *sql.DB, file string) {
	statements, err := os.ReadFile(filepath.Join("../../..", file))
	require.NoError(t, err)
	_, err = db.ExecContext(t.Context(), string(statements))
	require.NoError(t, err, file)
}

// effects counts the committed effects that have this ID.
func effects(t *testing.T, o Options, id string) (n int) {
	db := testdb.Source{Driver: o.Driver, DSN: o.DSN}.Open(t)
	defer db.Close()
	require.NoError(t, db.QueryRowContext(t.Context(), `SELECT count(*) FROM effects WHERE id = $1`, id).Scan(&n))
	return n
}
