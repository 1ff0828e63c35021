package release

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testredis"
	"github.com/idempotency/idempotency/internal/test/teststore"
	"github.com/idempotency/idempotency/keyring"
	"github.com/idempotency/idempotency/once"
)

// The first server makes the tables. So in one direction this checkout migrates them under
// a running release, and in the other the release starts on tables that this checkout has migrated.
func TestSideBySide(t *testing.T) {
	t.Parallel()
	for name, order := range map[string][2]starter{"release first": {Start, startCurrent}, "current first": {startCurrent, Start}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			t.Run("redis", func(t *testing.T) {
				t.Parallel()
				checkReleasedBehaviour(t, Options{Redis: "redis://" + testredis.Shared(t), Namespace: name}, order[0], order[1])
			})
			for mode, tx := range map[string]bool{"Tx": true, "no Tx": false} {
				t.Run(mode, func(t *testing.T) {
					t.Parallel()
					testdb.Each(t, func(t *testing.T, source testdb.Source) {
						o := on(source)
						o.Tx = tx
						checkReleasedBehaviour(t, o, order[0], order[1])
					})
				})
			}
		})
	}
}

// The release knows nothing of steps or ciphers, so it must not run an operation that has either.
func TestReleaseRefusesStepsAndCiphertext(t *testing.T) {
	t.Parallel()
	check := func(t *testing.T, o Options, store idempotency.Store) {
		cipher, err := keyring.New(make([]byte, 32))
		require.NoError(t, err)
		o.Namespace = t.Name()
		old := Start(t, o)
		for key, c := range map[string]struct {
			cipher  idempotency.Cipher
			status  int
			refused bool
		}{"unfinished": {nil, 500, true}, "encrypted": {cipher, 201, true}, "finished": {nil, 201, false}} {
			mw, err := idempotency.New(idempotency.Config{
				Store: store, Namespace: o.Namespace, Cipher: c.cipher, StoreTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler),
				UserID: func(*http.Request) (string, bool) { return "42", true },
			})
			require.NoError(t, err)
			current := httptest.NewServer(mw.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_, err := once.Step(r.Context(), "charge", func(context.Context, string) (int, error) { return 1, nil })
				assert.NoError(t, err)
				w.WriteHeader(c.status)
			})))
			first := Server{URL: current.URL}.Pay(t, key, Succeed)
			current.Close()
			require.Equal(t, c.status, first.Status)
			if c.refused {
				assertRefused(t, idempotency.ErrInvalidRecord, old.Pay(t, key, Succeed))
			} else {
				assertReplays(t, old, key, first)
			}
		}
		assert.Equal(t, "0", old.MustCall(t, "runs"))
	}
	t.Run("redis", func(t *testing.T) {
		addr := testredis.Shared(t)
		check(t, Options{Redis: "redis://" + addr}, idempotency.NewRedisStore(testredis.Client(t, addr)))
	})
	testdb.Each(t, func(t *testing.T, source testdb.Source) {
		check(t, on(source), teststore.Backend{DB: source}.Store(t))
	})
}
