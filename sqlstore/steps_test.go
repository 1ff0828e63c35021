package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/faultproxy"
	"github.com/idempotency/idempotency/internal/txn"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/sqlstore"
	"github.com/idempotency/idempotency/store"
)

// eachIsolation gives test a shop for its books, and a store at each level that matters.
func eachIsolation(t *testing.T, test func(*testing.T, *shop, anyStore)) {
	eachServer(t, func(t *testing.T, source backend) {
		books := newShop(t, source.Open(t), idempotency.Config{}, pay)
		for _, level := range []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable} {
			t.Run(level.String(), func(t *testing.T) {
				books.exec(`DELETE FROM payments; DELETE FROM idempotency_records; DELETE FROM idempotency_commits`)
				s, err := books.db.newStore(t, sqlstore.Config{Isolation: level})
				require.NoError(t, err)
				test(t, books, s)
			})
		}
	})
}

func TestStepsBesideEachOther(t *testing.T) {
	eachIsolation(t, func(t *testing.T, books *shop, s anyStore) {
		r := startRun(t, s, newClaim("op", 1))
		r.claim.CacheDuration = 720 * time.Hour
		a, b := r.mark("a"), r.mark("b")
		assert.Equal(t, "locked+steps", books.db.text(t, `SELECT state FROM idempotency_records`))
		assert.Greater(t, time.Until(r.inspect().Expires), 700*time.Hour)

		r.write(a, "a")
		r.write(b, "b")
		if !books.db.source.IsMySQL() {
			assert.Equal(t, "0", books.db.text(t, `SELECT count(*) FROM pg_locks l JOIN pg_stat_activity a USING (pid)
			WHERE mode = 'SIReadLock' AND state = 'idle in transaction' AND relation IN (SELECT oid FROM pg_class WHERE relnamespace = current_schema()::regnamespace)`), "unrelated keys would conflict")
		}
		require.NoError(t, s.Renew(within(t.Context(), r.slot), r.claim))
		r.mark("c").Seal()
		before := r.inspect().Version
		require.NoError(t, r.record(b, "b"))
		assert.NotEqual(t, before, r.inspect().Version)
		require.NoError(t, r.record(a, "a"))
		assert.ElementsMatch(t, []string{"opa", "opb"}, books.payments("op"))
		assert.Len(t, r.inspect().Notes, 5)

		r.write(r.slot, "own")
		require.NoError(t, r.complete())
		assert.Len(t, books.payments("op"), 3)
		assert.Equal(t, "completed", books.db.text(t, `SELECT state FROM idempotency_records`))
		assert.Equal(t, "0", books.db.text(t, `SELECT count(*) FROM idempotency_notes`))
	})
}

func TestRenewalDoesNotFailTheCommitThatItMeets(t *testing.T) {
	eachPostgres(t, func(t *testing.T, source backend) {
		proxy := faultproxy.New(t, source.Addr())
		books := newShop(t, source.Serializable().Via(proxy.Addr()).Open(t), idempotency.Config{}, pay)
		r := startRun(t, newStore(t, books.db), newClaim("op", 1))
		r.write(r.slot, "own")
		var renewed atomic.Bool
		proxy.Set(func([]byte) faultproxy.Fault {
			if !renewed.Swap(true) {
				assert.NoError(t, r.store.Renew(t.Context(), r.claim))
			}
			return faultproxy.Pass
		})
		assert.NoError(t, r.complete())
		assert.Len(t, books.payments("op"), 1)
	})
}

func TestStepCommitsOnlyUnderTheLock(t *testing.T) {
	eachIsolation(t, func(t *testing.T, books *shop, s anyStore) {
		r := startRun(t, s, newClaim("op", 1))
		open, late := r.mark("open"), r.mark("late")
		r.write(open, "open")
		books.exec(endLeases)
		assert.Equal(t, store.StateLocked, r.rival(), "a step's transaction stands in for the lease")
		assert.Empty(t, unfinished(t, s, false))

		require.NoError(t, s.Abandon(t.Context(), r.claim))
		assert.ErrorIs(t, r.record(open, "open"), store.ErrLockLost)
		assert.Equal(t, store.StateRecovered, r.rival())
		_, err := begin(within(t.Context(), late))
		assert.ErrorIs(t, err, store.ErrLockLost)
		assert.Empty(t, books.payments("op"))
		assert.Len(t, r.inspect().Notes, 2)
	})
}

func TestStepEndsTheTransactionItself(t *testing.T) {
	each(t, func(t *testing.T, source backend) {
		books := newShop(t, single(t, source), idempotency.Config{}, pay)
		guard, err := once.New(once.Config{Store: newStore(t, books.db), StoreTimeout: patience, Logger: slog.New(slog.NewTextHandler(books, nil))})
		require.NoError(t, err)
		t.Cleanup(func() { _ = guard.Shutdown(context.Background()) })
		do := once.Define(guard, "do", func(ctx context.Context, key string) (string, error) {
			return once.Step(ctx, "pay", func(ctx context.Context, _ string) (string, error) {
				tx, id, err := insert(ctx)
				if op, _ := idempotency.FromContext(ctx); err != nil || op.Recovered {
					return id, err
				}
				switch key {
				case "rollback":
					return id, tx.rollback()
				case "ROLLBACK":
					return id, tx.exec(ctx, key)
				case "commit":
					return id, tx.commit()
				}
				return "", errors.Join(tx.commit(), errors.New("too late"))
			}, once.Repeatable())
		})
		call := func(key string) error {
			_, err := do.Do(t.Context(), "", key, key)
			return err
		}

		for _, key := range []string{"rollback", "ROLLBACK"} {
			assert.Error(t, call(key))
			assert.Empty(t, books.payments(key))
			assert.NoError(t, call(key))
			assert.Len(t, books.payments(key), 1)
		}
		assert.Contains(t, books.logged(), "the step ended the transaction")

		assert.NoError(t, call("commit"))
		assert.NoError(t, call("commit"))
		assert.Len(t, books.payments("commit"), 1)

		assert.ErrorContains(t, call("commit, then fail"), "too late")
		assert.ErrorIs(t, call("commit, then fail"), idempotency.ErrOutcomeUnknown)
		assert.Len(t, books.payments("commit, then fail"), 1)
		assert.Len(t, unfinished(t, newStore(t, books.db), false), 1, "for an operator")
		assert.Empty(t, unfinished(t, newStore(t, books.db), true))
	})
}

func TestCrashAfterACommitByTheUsersCode(t *testing.T) {
	each(t, func(t *testing.T, source backend) {
		books := newShop(t, source.Open(t), idempotency.Config{}, pay)
		s, restarted := newStore(t, books.db), newStore(t, books.db)
		handler, step := startRun(t, s, newClaim("handler", 1)), startRun(t, s, newClaim("step", 1))
		require.NoError(t, handler.write(handler.slot, "").commit())
		require.NoError(t, step.write(step.mark("a"), "").commit())

		books.exec(endLeases)
		handler.store, step.store = restarted, restarted
		_, err := restarted.Prune(t.Context())
		require.NoError(t, err)
		assert.Equal(t, store.StateCompleted, handler.rival())
		assert.Equal(t, store.StateAbandoned, step.rival())

		verdict := store.Amendment{ID: "step", Version: step.inspect().Version, Notes: []store.Note{stepNote("a.result")}, Keep: time.Hour}
		require.NoError(t, restarted.Amend(t.Context(), verdict))
		assert.Equal(t, store.StateRecovered, step.rival())
	})
}

func TestWriteThatCouldOnlyDeadlock(t *testing.T) {
	eachDialect(t, func(t *testing.T, source backend) {
		db := single(t, source)
		if source.Driver == "sqlite" {
			db = source.Open(t)
		}
		s := newStore(t, newShop(t, db, idempotency.Config{}, pay).db)
		r := startRun(t, s, newClaim("op", 1))
		r.write(r.slot, "own")
		ctx, cancel := context.WithTimeout(within(t.Context(), r.slot), patience)
		defer cancel()
		assert.NoError(t, s.Annotate(ctx, r.in(r.slot), stepNote("a")), "it is written with the record")
		nested := newClaim("function", 2)
		nested.Tx = txn.NewSlot(r.slot, patience, nil)
		_, err := s.Acquire(ctx, nested)
		assert.ErrorIs(t, err, txn.ErrDeadlock)

		r.claim.Retain = store.RetainNotes
		require.NoError(t, r.complete())
		assert.Len(t, r.inspect().Notes, 1)
		assert.Equal(t, "1", db.text(t, `SELECT count(*) FROM idempotency_records`))
	})
}

func TestStepsSideBySideUnderTheMiddleware(t *testing.T) {
	check := func(t *testing.T, source backend) {
		s := newShop(t, source.Open(t), idempotency.Config{}, func(w http.ResponseWriter, r *http.Request) {
			var wg sync.WaitGroup
			for i := range 6 {
				wg.Go(func() {
					_, err := once.Step(r.Context(), fmt.Sprint("step", i), func(ctx context.Context, key string) (bool, error) {
						tx, err := begin(ctx)
						if err != nil {
							return false, err
						}
						return true, tx.exec(ctx, payment(key, "steps"))
					})
					assert.NoError(t, err)
				})
			}
			wg.Wait()
			pay(w, r)
		})
		s.paidOnce("k", post(s.url, "k"))
		assert.Len(t, s.payments("steps"), 6)
		assert.Equal(t, "0", s.db.text(t, `SELECT count(*) FROM idempotency_commits`))
		assert.Empty(t, s.logged())
	}
	eachSchema(t, check)
}

func TestTxWithoutARecord(t *testing.T) {
	eachSchema(t, func(t *testing.T, source backend) {
		s := newShop(t, single(t, source), idempotency.Config{IgnoreEmptyKey: true}, payThen(func(w http.ResponseWriter, r *http.Request, tx transaction) {
			switch r.URL.Path {
			case "/fail":
				w.WriteHeader(http.StatusConflict)
			case "/commit":
				assert.NoError(t, tx.commit())
			case "/rollback":
				assert.NoError(t, tx.rollback())
			case "/ROLLBACK":
				assert.NoError(t, tx.exec(r.Context(), `ROLLBACK`))
			}
		}))
		var paid []string
		for path, want := range map[string]int{"/": 201, "/commit": 201, "/fail": 409, "/rollback": 503, "/ROLLBACK": 503} {
			r := post(s.url+path, "")
			if assert.Equal(t, want, r.status, path); want == http.StatusCreated {
				paid = append(paid, r.body)
			}
		}
		assert.ElementsMatch(t, paid, s.payments(""))
		assert.Equal(t, "0", s.db.text(t, `SELECT count(*) FROM idempotency_records`))
	})
}

// The step's snapshot is older than the takeover for which it waits.
func TestStepThatMeetsATakeoverDoesNotBegin(t *testing.T) {
	eachIsolation(t, func(t *testing.T, books *shop, s anyStore) {
		step := startRun(t, s, newClaim("op", 1)).mark("a")
		takeover, err := books.db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		_, err = takeover.ExecContext(t.Context(), `SELECT 1 FROM idempotency_records FOR UPDATE; UPDATE idempotency_records SET owner = '0123456789abcdef'`)
		require.NoError(t, err)
		begun := make(chan error)
		go func() {
			_, err := begin(within(t.Context(), step))
			begun <- err
		}()
		books.db.awaitLockWait(t)
		require.NoError(t, takeover.Commit())
		assert.ErrorIs(t, <-begun, store.ErrLockLost)
		step.Rollback(t.Context())
	})
}

func TestStepsTransactionKeepsOtherProcessesOut(t *testing.T) {
	eachIsolation(t, func(t *testing.T, books *shop, s anyStore) {
		r := startRun(t, s, newClaim("op", 1))
		step := r.mark("a")
		r.write(step, "a")
		books.exec(endLeases)
		other := *r
		other.store = newStore(t, books.db)
		assert.Equal(t, store.StateLocked, other.rival())
		assert.Empty(t, unfinished(t, other.store, false))
		step.Rollback(t.Context())
		assert.Equal(t, []string{"op"}, unfinished(t, other.store, false))
		assert.Equal(t, store.StateRecovered, other.rival())
	})
}
