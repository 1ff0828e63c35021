package release

import (
	"bytes"
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/sqlstore"
	"github.com/idempotency/idempotency/webhook"
)

// Each package tests that its golden files open. This keeps those tests from being mended by an edit to the files.
func TestReleasedFilesAreUnchanged(t *testing.T) {
	for _, line := range lines(t, "testdata/v1/checksums.txt") {
		want, file, _ := strings.Cut(line, "  ")
		text, err := os.ReadFile(filepath.Join("../../..", file))
		require.NoError(t, err)
		text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")) // as git may check a migration out on Windows
		assert.Equal(t, want, fmt.Sprintf("%x", sha256.Sum256(text)), "%s is released; add a new file instead", file)
	}
}

// eachWay opens a golden file's database with migrations and without.
func eachWay(t *testing.T, prefix string, test func(t *testing.T, db *sql.DB, skipMigrations bool)) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, source testdb.Source) {
		db := source.Open(t)
		apply(t, db, prefix+dialect(source)+".sql")
		t.Run("SkipMigrations", func(t *testing.T) { test(t, db, true) })
		t.Run("migrated", func(t *testing.T) { test(t, db, false) })
	})
}

func TestReleasedRecordsOpen(t *testing.T) {
	eachWay(t, "sqlstore/testdata/v1/", func(t *testing.T, db *sql.DB, skipMigrations bool) {
		store, err := sqlstore.New(t.Context(), db, sqlstore.Config{SkipMigrations: skipMigrations})
		require.NoError(t, err)
		pruned, err := store.Prune(t.Context())
		require.NoError(t, err)
		assert.Zero(t, pruned)
		for id, want := range map[string]string{
			"510643abec446b71c29182774790b5d1": "completed 0100c90e00081b2f7061796d656e74732f31706169641f390457",
			"8791b5378bdf1ae1af1c2c3c5717048c": "locked ",
			"1b84d60ae29458096d7154978a054256": "locked ",
			"8d3ee310f5c6694887591a8e2a5efa12": "abandoned ",
		} {
			found, err := store.Acquire(t.Context(), idempotency.Claim{ID: id, Owner: [16]byte{1}, LockTTL: time.Minute, CacheDuration: time.Hour})
			require.NoError(t, err)
			assert.Equal(t, want, fmt.Sprintf("%v %x", found.State, found.Response))
			assert.Equal(t, "3a98c040c0a04e374d405b497c6f0b0b4837a6290848ed18ba7fea29087fdca7", hex.EncodeToString(found.Fingerprint[:]))
		}
	})
}

func TestReleasedEventsOpen(t *testing.T) {
	eachWay(t, "webhook/testdata/v1/", func(t *testing.T, db *sql.DB, skipMigrations bool) {
		inbox, err := webhook.New(t.Context(), db, webhook.Config{SkipMigrations: skipMigrations})
		require.NoError(t, err)
		for _, provider := range []string{"stripe", "github", "paypal", "twilio", "standard"} {
			applied, err := inbox.Process(t.Context(), webhook.Event{Provider: provider, ID: "evt_golden"},
				func(context.Context, *sql.Tx, webhook.Event) error { return nil })
			require.NoError(t, err)
			assert.False(t, applied, provider)
		}
	})
}

func TestReleasedJournalOpens(t *testing.T) {
	eachWay(t, "client/testdata/journal-v1.", func(t *testing.T, db *sql.DB, skipMigrations bool) {
		journal, err := client.New(t.Context(), db, client.Config{Account: "golden", SkipMigrations: skipMigrations})
		require.NoError(t, err)
		for _, state := range []client.State{client.Prepared, client.Submitted, client.Unknown, client.Acknowledged, client.Terminal, client.Rejected} {
			action, err := journal.Get(t.Context(), string(state))
			require.NoError(t, err)
			assert.Equal(t, state, action.State)
			if state == client.Terminal {
				assert.JSONEq(t, `{"order":7}`, string(action.Result.Body))
			}
		}
	})
}
