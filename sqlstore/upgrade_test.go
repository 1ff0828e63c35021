package sqlstore_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/sqlstore"
	"github.com/idempotency/idempotency/store"
)

// The files are what the second release stored.
func TestGoldenNotes(t *testing.T) {
	eachButMySQL(t, func(t *testing.T, source backend) {
		db := source.Open(t)
		execFiles(t, db, "testdata/v2/"+dialect(source)+".sql")
		s := newStore(t, db)
		pruned, err := s.Prune(t.Context())
		require.NoError(t, err)
		assert.Zero(t, pruned)
		for id, want := range map[string]string{
			"labelled":          "locked label",
			"locked+steps":      "abandoned label a.mark",
			"recovered+steps":   "locked label a.mark",
			"abandoned+steps":   "abandoned label a.mark",
			"listed":            "completed label response a.mark",
			"rewritten":         "abandoned",
			"response aside":    "completed response",
			"step's own commit": "abandoned label a.mark",
		} {
			entry, err := s.Inspect(t.Context(), id)
			require.NoError(t, err, id)
			got := entry.State.String() + " " + entry.Label + " " + string(entry.Response)
			for _, note := range entry.Notes {
				assert.Equal(t, store.Note{Name: "a.mark", Value: []byte("value"), Step: true, Written: time.UnixMilli(1798225200000)}, note)
				got += " " + note.Name
			}
			assert.Equal(t, want, strings.Join(strings.Fields(got), " "), id)
		}
		assert.ElementsMatch(t, []string{"locked+steps", "abandoned+steps", "listed", "rewritten", "step's own commit"}, unfinished(t, s, false))
		assert.Equal(t, []string{"abandoned+steps"}, unfinished(t, s, true))
	})
}

func TestMissingMigrationOrPermissionIsOneClearError(t *testing.T) {
	t.Parallel()
	source := backend{Source: testdb.Postgres(t)}
	owner := source.Open(t)
	execFiles(t, owner, "testdata/v2/postgres.sql")
	owner.exec(t, `CREATE ROLE app LOGIN; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO app`)
	t.Cleanup(func() { _, _ = owner.Exec(`DROP OWNED BY app; DROP ROLE app`) })
	source.DSN = strings.Replace(source.DSN, "test@", "app@", 1)
	app := source.Open(t)
	const advice = "have their owner apply the files in sqlstore/migrations/postgres and grant access"

	_, err := app.newStore(t, sqlstore.Config{})
	require.ErrorContains(t, err, advice)
	execFiles(t, owner, "migrations/postgres/*.sql")
	_, err = app.newStore(t, sqlstore.Config{})
	require.NoError(t, err, "the owner's own tool has done it")
	owner.exec(t, `REVOKE DELETE ON idempotency_notes FROM app`)
	_, err = app.newStore(t, sqlstore.Config{})
	require.ErrorContains(t, err, advice)
}

func TestFilesThatTheUsersToolHasAppliedAreHarmless(t *testing.T) {
	eachDialect(t, func(t *testing.T, source backend) {
		db := source.Open(t)
		execFiles(t, db, "migrations/"+dialect(source)+"/*.sql")
		s := newShop(t, db, idempotency.Config{}, pay)
		s.paidOnce("k", post(s.url, "k"))
	})
}

func TestMigrationThatWaitsLetsRequestsThrough(t *testing.T) {
	t.Parallel()
	source := backend{Source: testdb.Postgres(t)}
	s := newShop(t, source.Open(t), idempotency.Config{}, pay)
	s.exec(`DELETE FROM idempotency_migrations`)
	long := startRun(t, newStoreAsItIs(t, s.db), newClaim("long", 1))
	long.write(long.slot, "")

	migrated := make(chan error, 1)
	go func() {
		_, err := source.Open(t).newStore(t, sqlstore.Config{})
		migrated <- err
	}()
	s.db.awaitLockWait(t)
	s.paidOnce("k", post(s.url, "k"))
	require.NoError(t, long.complete())
	assert.NoError(t, <-migrated)
}

func newStoreAsItIs(t *testing.T, db *database) anyStore {
	s, err := db.newStore(t, sqlstore.Config{SkipMigrations: true})
	require.NoError(t, err)
	return s
}

// On PostgreSQL, the second release kept the trace of a handler's own Commit beside its record.
func TestOwnCommitUnderTheSecondReleaseNeverRunsAgain(t *testing.T) {
	t.Parallel()
	db := backend{Source: testdb.PostgresSchema(t)}.Open(t)
	execFiles(t, db, "testdata/v2/postgres.sql")
	db.exec(t, `UPDATE idempotency_commits SET retain = NULL, response = NULL WHERE id = 'response aside'`)
	entry, err := newStore(t, db).Inspect(t.Context(), "response aside")
	require.NoError(t, err)
	assert.Equal(t, store.StateCompleted, entry.State)
}
