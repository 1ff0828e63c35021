package sqlstore_test

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/faultproxy"
	"github.com/idempotency/idempotency/sqlstore"
)

func TestSuccessCommitsWhateverCacheStatusesSays(t *testing.T) {
	eachSchema(t, func(t *testing.T, source backend) {
		s := newShop(t, single(t, source), idempotency.Config{CacheStatuses: idempotency.ClientError}, func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithCancel(r.Context())
			first, err := begin(ctx)
			assert.NoError(t, err)
			cancel()
			payThen(func(_ http.ResponseWriter, _ *http.Request, tx transaction) {
				assert.Same(t, cmp.Or[any](first.pgx, first.sql), cmp.Or[any](tx.pgx, tx.sql))
			})(w, r)
		})
		s.paidOnce("k", post(s.url, "k"))
		assert.Empty(t, s.logged())
	})
}

func TestFailureRollsBack(t *testing.T) {
	eachSchema(t, func(t *testing.T, source backend) {
		cfg := idempotency.Config{CacheStatuses: idempotency.Success | idempotency.ClientError}
		s := newShop(t, single(t, source), cfg, payThen(func(w http.ResponseWriter, r *http.Request, _ transaction) {
			switch key := r.Header.Get("Idempotency-Key"); key {
			case "panic":
				panic(key)
			case "DoNotStore":
				idempotency.DoNotStore(r.Context())
			default:
				status, _ := strconv.Atoi(key)
				w.WriteHeader(status)
			}
		}))
		for _, key := range []string{"panic", "DoNotStore", "500"} {
			post(s.url, key)
			assert.Empty(t, s.payments(key), key)
			s.paidOnce(key, retry(s.url, key))
		}
		assert.Equal(t, 1, strings.Count(s.logged(), "a success with DoNotStore"))
		assert.Equal(t, http.StatusBadRequest, post(s.url, "400").status)
		assert.True(t, retry(s.url, "400").replayed)
		assert.Empty(t, s.payments("400"))
	})
}

func TestNoSuccessWithoutItsCommit(t *testing.T) {
	eachSchema(t, func(t *testing.T, source backend) {
		if source.IsMySQL() {
			return // it has no constraint that fails at the commit
		}
		abort := `INSERT OR ROLLBACK INTO payments (id, key) VALUES ('x', NULL)`
		if source.IsPostgres() {
			abort = `SELECT 1/0`
		} else {
			source.DSN += "&_pragma=foreign_keys(1)"
		}
		s := newShop(t, single(t, source), idempotency.Config{}, payThen(func(w http.ResponseWriter, r *http.Request, tx transaction) {
			key := r.Header.Get("Idempotency-Key")
			if key == "aborted" {
				err := tx.exec(r.Context(), abort)
				assert.Error(t, err)
				return
			}
			err := tx.exec(r.Context(), `INSERT INTO refunds VALUES ('no such payment')`)
			assert.NoError(t, err)
			switch key {
			case "flushed":
				w.(http.Flusher).Flush()
			case "flushed with a length":
				w.Header().Set("Content-Length", "2")
				fmt.Fprint(w, "ok")
				w.(http.Flusher).Flush()
			case "flushed without a body":
				w.WriteHeader(http.StatusNoContent)
				w.(http.Flusher).Flush()
			case "hijacked":
				_, _, err := http.NewResponseController(w).Hijack()
				assert.Error(t, err)
			}
		}))
		s.exec(`CREATE TABLE refunds (payment TEXT REFERENCES payments DEFERRABLE INITIALLY DEFERRED)`)

		for key, cut := range map[string]bool{
			"aborted": false, "commit fails": false, "flushed without a body": false, "flushed": true, "flushed with a length": true, "hijacked": true,
		} {
			if r := post(s.url, key); cut {
				assert.Error(t, r.err, key)
			} else {
				r.isRefusal(t, idempotency.ErrStoreUnavailable)
			}
			assert.Empty(t, s.payments(key), key)
			s.paidOnce(key, retry(s.url, key))
		}
	})
}

func TestStreamCommitsWithItsMarker(t *testing.T) {
	anyOne(t, func(t *testing.T, source backend) {
		s := newShop(t, single(t, source), idempotency.Config{}, payThen(func(w http.ResponseWriter, r *http.Request, _ transaction) {
			if r.Header.Get("Idempotency-Key") == "flushed" {
				w.(http.Flusher).Flush()
			} else if conn, _, err := w.(http.Hijacker).Hijack(); assert.NoError(t, err) {
				_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
				_ = conn.Close()
			}
		}))
		for _, key := range []string{"flushed", "hijacked"} {
			require.NoError(t, post(s.url, key).err)
			assert.Len(t, s.payments(key), 1)
			post(s.url, key).isRefusal(t, idempotency.ErrUnreplayable)
		}
	})
}

func TestHandlerEndsTheTransactionItself(t *testing.T) {
	eachSchema(t, func(t *testing.T, source backend) {
		db := single(t, source)
		if source.IsMySQL() { // there the connection is held until the handler returns
			db = source.open(t, 2)
		}
		shopThat := func(cfg idempotency.Config, then func(http.ResponseWriter, *http.Request, transaction)) *shop {
			s := newShop(t, db, cfg, payThen(then))
			t.Cleanup(func() { assert.Contains(t, s.logged(), "the handler ended the transaction") })
			return s
		}

		s := shopThat(idempotency.Config{}, func(_ http.ResponseWriter, _ *http.Request, tx transaction) { _ = tx.rollback() })
		post(s.url, "rollback").isRefusal(t, idempotency.ErrStoreUnavailable)
		s.paidOnce("rollback", retry(s.url, "rollback"))

		s = shopThat(idempotency.Config{}, func(_ http.ResponseWriter, _ *http.Request, tx transaction) {
			assert.NoError(t, tx.commit())
			assert.Contains(t, post(s.url, "commit").body, idempotency.ErrInProgress.Code)
		})
		s.paidOnce("commit", post(s.url, "commit"))

		s = shopThat(idempotency.Config{}, func(w http.ResponseWriter, _ *http.Request, tx transaction) {
			_ = tx.commit()
			w.WriteHeader(http.StatusBadGateway)
		})
		post(s.url, "commit, then fail")
		assert.Equal(t, http.StatusBadGateway, retry(s.url, "commit, then fail").status)
		assert.Len(t, s.payments("commit, then fail"), 1)

		s = shopThat(idempotency.Config{LockTTL: 50 * time.Millisecond}, func(_ http.ResponseWriter, r *http.Request, tx transaction) {
			_ = tx.commit()
			if idempotency.DoNotStore(r.Context()); r.Header.Get("Idempotency-Key") == "commit, then panic" {
				panic("late")
			}
		})
		for _, key := range []string{"commit, then panic", "commit, then DoNotStore"} {
			post(s.url, key)
			retry(s.url, key).isRefusal(t, idempotency.ErrUnreplayable)
			assert.Len(t, s.payments(key), 1)
		}
	})
}

func TestTransactionOutlastsTheLease(t *testing.T) {
	eachSchema(t, func(t *testing.T, source backend) {
		begun, finish := make(chan struct{}), make(chan struct{})
		cfg := idempotency.Config{LockTTL: 30 * time.Millisecond, CacheDuration: time.Hour}
		s := newShop(t, source.Open(t), cfg, payThen(func(_ http.ResponseWriter, r *http.Request, _ transaction) {
			close(begun)
			<-finish
			assert.NoError(t, r.Context().Err())
		}))
		otherStore := newStore(t, source.Open(t))
		other := newShop(t, source.Open(t), idempotency.Config{Store: otherStore, StoreTimeout: 500 * time.Millisecond}, pay)
		first := start(s.url, "k")
		<-begun
		time.Sleep(4 * cfg.LockTTL)

		post(s.url, "k").isRefusal(t, idempotency.ErrInProgress)
		if source.Driver != "sqlite" {
			retryUnavailable(other.url, "k").isRefusal(t, idempotency.ErrInProgress)
			mw, err := idempotency.New(idempotency.Config{Store: otherStore, Scope: idempotency.ScopeGlobal, StoreTimeout: patience})
			require.NoError(t, err)
			assert.ErrorIs(t, mw.Forget(t.Context(), mw.ID("global:", "k")), idempotency.ErrInProgress)
		} else {
			post(other.url, "k").isRefusal(t, idempotency.ErrStoreUnavailable)
		}
		close(finish)
		s.paidOnce("k", <-first)
	})
}

// A slowSaver lets something happen between the rollback and the save.
type slowSaver struct {
	idempotency.Store
	meanwhile func()
}

func (s slowSaver) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	s.meanwhile()
	return s.Store.Complete(ctx, c, response)
}

func TestDeclinedIsNeverAlsoPaid(t *testing.T) {
	eachDialect(t, func(t *testing.T, source backend) {
		db := source.Open(t)
		other := newShop(t, db, idempotency.Config{}, pay)
		endLeases := func() { other.exec(`UPDATE idempotency_records SET lease_ends_at = 0`) }
		declining := func(meanwhile func()) *shop {
			return newShop(t, db, idempotency.Config{Store: slowSaver{newStore(t, db), meanwhile}, LockTTL: time.Hour}, func(w http.ResponseWriter, r *http.Request) {
				endLeases() // as a long transaction would
				payThen(func(w http.ResponseWriter, _ *http.Request, _ transaction) {
					w.WriteHeader(http.StatusPaymentRequired)
				})(w, r)
			})
		}

		s := declining(func() { assert.Equal(t, http.StatusConflict, post(other.url, "renewed").status) })
		assert.Equal(t, http.StatusPaymentRequired, post(s.url, "renewed").status)
		assert.Empty(t, s.payments("renewed"))

		s = declining(func() { endLeases(); post(other.url, "stalled") })
		post(s.url, "stalled").isRefusal(t, idempotency.ErrInProgress)
		s.paidOnce("stalled", retry(s.url, "stalled"))
	})
}

// retryUnavailable allows for a machine that is too busy to answer within a short StoreTimeout.
func retryUnavailable(url, key string) (r reply) {
	for range 20 {
		if r = post(url, key); r.status != http.StatusServiceUnavailable {
			break
		}
	}
	return r
}

func TestDuplicatesNeverWaitForTheTransaction(t *testing.T) { eachServer(t, duplicatesNeverWait) }

func duplicatesNeverWait(t *testing.T, source backend) {
	begun, finish := make(chan struct{}), make(chan struct{})
	s := newShop(t, source.Open(t), idempotency.Config{}, payThen(func(http.ResponseWriter, *http.Request, transaction) { close(begun); <-finish }))

	// This duplicate's insert arrives when the original's transaction has one.
	proxy := faultproxy.New(t, source.Addr())
	late := newShop(t, source.Via(proxy.Addr()).Open(t), idempotency.Config{}, pay)
	var first <-chan reply
	startFirst := sync.OnceFunc(func() {
		first = start(s.url, "k")
		<-begun
	})
	isInsert, _ := faultproxy.Once(faultproxy.Swallow, "INSERT")
	proxy.Set(func(request []byte) faultproxy.Fault {
		if isInsert(request) != faultproxy.Pass {
			startFirst()
		}
		return faultproxy.Pass
	})
	duplicate := post(late.url, "k")
	startFirst()
	close(finish)
	duplicate.isRefusal(t, idempotency.ErrInProgress)
	s.paidOnce("k", <-first)
}

func TestTxAfterTheLockIsLost(t *testing.T) {
	eachSchema(t, func(t *testing.T, source backend) {
		var s *shop
		s = newShop(t, source.Open(t), idempotency.Config{}, func(w http.ResponseWriter, r *http.Request) {
			s.exec(`UPDATE idempotency_records SET lease_ends_at = 0`)
			other := newShop(t, source.Open(t), idempotency.Config{}, pay)
			assert.Equal(t, http.StatusCreated, post(other.url, "k").status)
			pay(w, r)
		})
		assert.Contains(t, post(s.url, "k").body, idempotency.ErrLockLost.Error())
		s.paidOnce("k", post(s.url, "k"))
	})
}

func TestTxOnlyWithinAnOperation(t *testing.T) {
	each(t, func(t *testing.T, source backend) {
		_, err := sqlstore.Tx(t.Context())
		assert.ErrorContains(t, err, "sqlstore.Store")

		db, kept := single(t, source), make(chan context.Context, 1)
		s := newShop(t, db, idempotency.Config{Store: idempotency.NewMemoryStore()}, pay)
		assert.Contains(t, post(s.url, "k").body, "sqlstore.Store")

		s = newShop(t, db, idempotency.Config{}, func(_ http.ResponseWriter, r *http.Request) {
			conn, err := db.Conn(r.Context()) // so the middleware holds none
			if assert.NoError(t, err) {
				ctx, cancel := context.WithTimeout(r.Context(), 10*time.Millisecond)
				defer cancel()
				_, err = begin(ctx)
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				assert.NoError(t, conn.Close())
			}
			kept <- context.WithoutCancel(r.Context())
		})
		assert.Equal(t, http.StatusOK, post(s.url, "k").status)
		_, err = begin(<-kept)
		assert.ErrorContains(t, err, "after the response")
	})
}

func TestUnrelatedKeysDoNotConflict(t *testing.T) {
	check := func(t *testing.T, db *database, config sqlstore.Config, level string) {
		store, err := db.newStore(t, config)
		require.NoError(t, err)
		s := newShop(t, db, idempotency.Config{Store: store}, payThen(func(_ http.ResponseWriter, r *http.Request, tx transaction) {
			if level != "" {
				assert.Equal(t, level, tx.text(r.Context(), `SHOW transaction_isolation`))
			}
		}))
		var wg sync.WaitGroup
		for client := range size(8, 20) {
			wg.Go(func() {
				for i := range size(3, 20) {
					r := post(s.url, fmt.Sprint(t.Name(), client, "-", i))
					assert.Equal(t, http.StatusCreated, r.status, r.body)
				}
			})
		}
		wg.Wait()
	}
	each(t, func(t *testing.T, source backend) {
		t.Run("one connection", func(t *testing.T) { check(t, single(t, source), sqlstore.Config{}, "") })
		if !source.IsPostgres() {
			t.Run("many", func(t *testing.T) { check(t, source.Open(t), sqlstore.Config{}, "") })
			return
		}
		t.Run("serializable connections", func(t *testing.T) { check(t, source.Serializable().Open(t), sqlstore.Config{}, "serializable") })
		t.Run("serializable Config", func(t *testing.T) {
			check(t, source.Open(t), sqlstore.Config{Isolation: sql.LevelSerializable}, "serializable")
		})
	})
}

func TestCommitOrItsReplyIsLost(t *testing.T) { eachServer(t, commitOrItsReplyIsLost) }

func commitOrItsReplyIsLost(t *testing.T, source backend) {
	source, commit := source.showingCommits()
	for key, fault := range map[string]faultproxy.Fault{"reply": faultproxy.DropReply, "silence": faultproxy.MuteReply, "request": faultproxy.DropRequest} {
		proxy := faultproxy.New(t, source.Addr())
		rule, hit := faultproxy.Once(fault, commit)
		s := newShop(t, source.Via(proxy.Addr()).Open(t), idempotency.Config{StoreTimeout: 2 * time.Second},
			payThen(func(http.ResponseWriter, *http.Request, transaction) { proxy.Set(rule) }))
		for range 20 {
			if post(s.url, key).isRefusal(t, idempotency.ErrStoreUnavailable); hit.Load() {
				break
			}
		}
		r := retry(s.url, key)
		assert.Equal(t, fault != faultproxy.DropRequest, r.replayed, key)
		s.paidOnce(key, r)
	}
}
