package sqlstore_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/internal/test/faultproxy"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/keyring"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/store"
)

// newAtomicShop is newShop with AtomicHandler. Its lease is so long that no test could wait for it.
func newAtomicShop(t *testing.T, db *database, cfg idempotency.Config, h http.HandlerFunc) *shop {
	t.Helper()
	cfg.LockTTL = time.Hour
	return openShop(t, db, cfg, func(mw *idempotency.Middleware) http.Handler { return mw.AtomicHandler(h) })
}

// eachLevel adds to each the levels at which a snapshot can be older than a lock, and PgBouncer.
func eachLevel(t *testing.T, test func(*testing.T, backend)) {
	each(t, test)
	t.Run("repeatable read", func(t *testing.T) {
		t.Parallel()
		test(t, backend{Source: testdb.PostgresSchema(t).With("default_transaction_isolation=repeatable%20read"), native: true})
	})
	t.Run("serializable", func(t *testing.T) {
		t.Parallel()
		test(t, backend{Source: testdb.PostgresSchema(t), native: true}.Serializable())
	})
	t.Run("PgBouncer", func(t *testing.T) {
		t.Parallel()
		source := testdb.Postgres(t).PgBouncer(t, 4)
		source.DSN += "&default_query_exec_mode=exec"
		test(t, backend{Source: source, native: true})
	})
}

func TestAtomicEndings(t *testing.T) {
	eachLevel(t, func(t *testing.T, source backend) {
		s := newAtomicShop(t, single(t, source), idempotency.Config{}, payThen(func(w http.ResponseWriter, r *http.Request, tx transaction) {
			switch key := r.Header.Get("Idempotency-Key"); key {
			case "panic":
				panic(key)
			case "DoNotStore":
				idempotency.DoNotStore(r.Context())
				w.WriteHeader(http.StatusServiceUnavailable)
			case "rollback":
				assert.NoError(t, tx.rollback())
			case "ROLLBACK":
				assert.NoError(t, tx.exec(r.Context(), key))
			case "commit":
				assert.NoError(t, tx.commit())
			case "commit, then panic":
				assert.NoError(t, tx.commit())
				panic(key)
			case "commit, then decline":
				assert.NoError(t, tx.commit())
				w.WriteHeader(http.StatusPaymentRequired)
			case "declined":
				w.WriteHeader(http.StatusPaymentRequired)
			case "declined after an error":
				assert.Error(t, tx.exec(r.Context(), `INSERT INTO payments VALUES ('x', NULL)`))
				w.WriteHeader(http.StatusPaymentRequired)
			case "declined after a rollback":
				assert.NoError(t, tx.rollback())
				w.WriteHeader(http.StatusPaymentRequired)
			}
		}))
		for _, key := range []string{"panic", "DoNotStore", "rollback", "ROLLBACK"} {
			assert.NotEqual(t, http.StatusCreated, post(s.url, key).status, key)
			assert.Equal(t, "0", s.db.text(t, `SELECT (SELECT count(*) FROM idempotency_records) + (SELECT count(*) FROM payments)`), key)
		}
		for _, key := range []string{"panic", "DoNotStore", "rollback", "ROLLBACK"} {
			s.paidOnce(key, post(s.url, key, "X-Retry"))
		}
		for _, key := range []string{"plain", "commit"} {
			s.paidOnce(key, post(s.url, key))
		}
		post(s.url+"/other", "plain").isRefusal(t, idempotency.ErrMismatch)
		for _, key := range []string{"commit, then panic", "commit, then decline"} {
			assert.NotEqual(t, http.StatusPaymentRequired, post(s.url, key).status, "it has paid")
			post(s.url, key, "X-Retry").isRefusal(t, idempotency.ErrUnreplayable)
			assert.Len(t, s.payments(key), 1)
		}

		for _, key := range []string{"declined", "declined after an error", "declined after a rollback"} {
			assert.Equal(t, http.StatusPaymentRequired, post(s.url, key).status, key)
			again := post(s.url, key, "X-Retry")
			assert.Equal(t, http.StatusPaymentRequired, again.status, key)
			assert.True(t, again.replayed, key)
			assert.Empty(t, s.payments(key), key)
		}

		s.exec(`UPDATE idempotency_records SET expires_at = 1; DELETE FROM payments`)
		s.paidOnce("plain", post(s.url, "plain"))
	})
}

// Duplicates come to two processes, in both modes, while the original succeeds or is declined.
func TestAtomicStormRunsEachKeyOnce(t *testing.T) {
	eachLevel(t, func(t *testing.T, source backend) {
		keys := size(6, 60)
		runs := make([]atomic.Int32, keys)
		h := payThen(func(w http.ResponseWriter, r *http.Request, tx transaction) {
			key, _ := strconv.Atoi(r.Header.Get("Idempotency-Key"))
			if runs[key].Add(1); key%2 == 1 {
				assert.Error(t, tx.exec(r.Context(), `INSERT INTO payments VALUES ('x', NULL)`))
				w.WriteHeader(http.StatusPaymentRequired)
			}
		})
		shops := []*shop{
			newAtomicShop(t, source.open(t, 4), idempotency.Config{}, h),
			newAtomicShop(t, source.open(t, 4), idempotency.Config{OnInFlight: idempotency.InFlightWait}, h),
			newShop(t, source.open(t, 4), idempotency.Config{}, h),
		}
		for key := range keys {
			var wg sync.WaitGroup
			for i := range 6 {
				wg.Go(func() {
					r := post(shops[(key/2+i)%3].url, strconv.Itoa(key))
					for r.status == http.StatusConflict && r.header.Get("Retry-After") != "" {
						time.Sleep(time.Millisecond)
						r = post(shops[(key/2+i)%3].url, strconv.Itoa(key))
					}
					assert.Equal(t, []int{http.StatusCreated, http.StatusPaymentRequired}[key%2], r.status, r.body)
				})
			}
			wg.Wait()
			assert.EqualValues(t, 1, runs[key].Load(), key)
			assert.Len(t, shops[0].payments(strconv.Itoa(key)), 1-key%2)
		}
	})
}

func TestAtomicDuplicatesAndReplaysNeverWait(t *testing.T) {
	eachLevel(t, func(t *testing.T, source backend) {
		begun, finish := make(chan struct{}), make(chan struct{})
		db := source.open(t, 2) // the original has the only place for a transaction
		shared := newStore(t, db)
		s := newAtomicShop(t, db, idempotency.Config{Store: shared}, payThen(func(http.ResponseWriter, *http.Request, transaction) {
			close(begun)
			<-finish
		}))
		others := []*shop{s, newShop(t, db, idempotency.Config{Store: shared}, pay)}
		if source.Driver != "sqlite" { // on SQLite, another process waits for the writer
			others = append(others, newAtomicShop(t, source.Open(t), idempotency.Config{}, pay), newShop(t, source.Open(t), idempotency.Config{}, pay))
		}
		s.paidOnce("earlier", post(s.url, "earlier", "X-Retry"))
		first := start(s.url, "k")
		<-begun
		for _, other := range others {
			post(other.url, "k").isRefusal(t, idempotency.ErrInProgress)
			assert.True(t, post(other.url, "earlier").replayed)
		}
		close(finish)
		s.paidOnce("k", <-first)
	})
}

func TestAtomicRespectsWhatTheOrdinaryModeLeft(t *testing.T) {
	eachDialect(t, func(t *testing.T, source backend) {
		db := source.Open(t)
		crash := payThen(func(http.ResponseWriter, *http.Request, transaction) { panic("cut off") })
		s := newAtomicShop(t, db, idempotency.Config{}, pay)

		post(openShop(t, db, idempotency.Config{}, func(mw *idempotency.Middleware) http.Handler { return mw.Handler(crash) }).url, "in doubt")
		post(s.url, "in doubt").isRefusal(t, idempotency.ErrOutcomeUnknown)
		post(newShop(t, db, idempotency.Config{}, crash).url, "declared safe")
		s.paidOnce("declared safe", post(s.url, "declared safe"))
	})
}

func TestAtomicUnrelatedKeysDoNotConflict(t *testing.T) {
	eachLevel(t, func(t *testing.T, source backend) {
		s := newAtomicShop(t, source.open(t, 8), idempotency.Config{}, pay)
		var wg sync.WaitGroup
		for client := range size(8, 12) {
			wg.Go(func() {
				for i := range size(2, 20) {
					r := post(s.url, fmt.Sprint(client, "-", i))
					assert.Equal(t, http.StatusCreated, r.status, r.body)
				}
			})
		}
		wg.Wait()
	})
}

func TestAtomicCommitOrItsReplyIsLost(t *testing.T) {
	eachServer(t, func(t *testing.T, source backend) {
		source, commit := source.showingCommits()
		for key, fault := range map[string]faultproxy.Fault{"reply": faultproxy.DropReply, "request": faultproxy.DropRequest} {
			proxy := faultproxy.New(t, source.Addr())
			s := newAtomicShop(t, source.Via(proxy.Addr()).Open(t), idempotency.Config{}, pay)
			rule, _ := faultproxy.Once(fault, commit)
			proxy.Set(rule)
			post(s.url, key).isRefusal(t, idempotency.ErrStoreUnavailable)
			r := retry(s.url, key)
			assert.Equal(t, fault == faultproxy.DropReply, r.replayed, key)
			s.paidOnce(key, r)
		}
	})
}

func TestAtomicRoundTripsAndReplay(t *testing.T) {
	eachPostgres(t, func(t *testing.T, source backend) {
		proxy := faultproxy.New(t, source.Addr())
		s := newAtomicShop(t, single(t, source.Via(proxy.Addr())), idempotency.Config{}, pay)
		trips := 100
		for key := range 4 {
			before := proxy.RoundTrips()
			require.Equal(t, http.StatusCreated, post(s.url, strconv.Itoa(key)).status)
			trips = min(trips, proxy.RoundTrips()-before)
		}
		assert.Equal(t, map[bool]int{false: 6, true: 3}[source.native], trips, "with one INSERT on Tx")

		const stamp = `SELECT string_agg(xmin::text || xmax::text, '') FROM idempotency_records`
		before := s.db.text(t, stamp)
		assert.True(t, post(s.url, "0").replayed)
		assert.Equal(t, before, s.db.text(t, stamp), "the row was written or locked")
		s.exec(`SET default_transaction_read_only = on`)
		assert.True(t, post(s.url, "0").replayed)
		post(s.url, "new").isRefusal(t, idempotency.ErrStoreUnavailable)
	})
}

func TestAtomicKeepsTheOtherRules(t *testing.T) {
	db := backend{Source: testdb.SQLite(t)}.Open(t)
	cipher, err := keyring.New(make([]byte, 32))
	require.NoError(t, err)
	journal, err := client.New(t.Context(), db.DB, client.Config{Account: "a"})
	require.NoError(t, err)
	outcomes := make(chan idempotency.Outcome, 8)
	s := newAtomicShop(t, db, idempotency.Config{Cipher: cipher, Observe: func(_ *http.Request, e idempotency.Event) { outcomes <- e.Outcome }},
		payThen(func(w http.ResponseWriter, r *http.Request, tx transaction) {
			_, err := once.Step(r.Context(), "step", payInStep)
			assert.ErrorIs(t, err, idempotency.ErrInvalidConfig)
			assert.ErrorContains(t, err, "atomic")
			key := r.Header.Get("Idempotency-Key")
			req, _ := http.NewRequestWithContext(r.Context(), http.MethodPost, "http://127.0.0.1/never-sent", nil)
			_, err = journal.Prepare(r.Context(), tx.sql, key, req)
			if assert.NoError(t, err); key == "declined" {
				w.WriteHeader(http.StatusPaymentRequired)
			}
		}))
	s.paidOnce("secret", post(s.url, "secret"))
	assert.Equal(t, []idempotency.Outcome{idempotency.OutcomeStored, idempotency.OutcomeReplayed}, []idempotency.Outcome{<-outcomes, <-outcomes})
	assert.NotContains(t, db.text(t, `SELECT response FROM idempotency_records`), "secret")
	post(s.url, "declined")
	assert.Equal(t, "secret", db.text(t, `SELECT group_concat(id) FROM idempotency_actions`))

	mw, err := idempotency.New(idempotency.Config{Store: idempotency.NewMemoryStore(), Scope: idempotency.ScopeGlobal})
	require.NoError(t, err)
	assert.Panics(t, func() { mw.AtomicHandler(pay) })
}

func TestAtomicFunctionsAndSteps(t *testing.T) {
	eachLevel(t, func(t *testing.T, source backend) {
		books := newShop(t, single(t, source), idempotency.Config{}, pay)
		guard := newGuard(t, newStore(t, books.db))
		failed, declined := errors.New("failed"), errors.New("declined")
		var failure error
		work := func(ctx context.Context, _ string) (string, error) {
			_, id, err := insert(ctx)
			return id, errors.Join(err, failure)
		}
		function := once.Define(guard, "function", work, once.Atomic())
		stepped := once.Define(guard, "stepped", func(ctx context.Context, _ string) (string, error) {
			if _, err := once.Step(ctx, "first", payInStep, once.Atomic()); err != nil {
				return "", err
			}
			assert.Contains(t, books.db.text(t, `SELECT state FROM idempotency_records WHERE state <> 'completed'`), "+steps")
			return once.Step(ctx, "second", work, once.Atomic())
		})
		for f, rows := range map[*once.Func[string, string]]int{function: 1, stepped: 2} {
			key := strconv.Itoa(rows)
			failure = failed
			_, err := f.Do(t.Context(), "", key, "")
			require.ErrorIs(t, err, failed)
			assert.Len(t, books.payments(key), rows-1)

			failure = nil
			first, err := f.Do(t.Context(), "", key, "")
			require.NoError(t, err)
			again, err := f.Do(t.Context(), "", key, "")
			require.NoError(t, err)
			assert.Equal(t, first, again)
			assert.Len(t, books.payments(key), rows)
		}

		for _, failure = range []error{once.Final(declined), nil} {
			_, err := function.Do(t.Context(), "", "declined", "")
			assert.ErrorContains(t, err, "declined")
			assert.Empty(t, books.payments("declined"))
		}
	})
}

func TestAtomicClaimCanKeepNotes(t *testing.T) {
	eachDialect(t, func(t *testing.T, source backend) {
		claim := newClaim("op", 1)
		claim.Atomic, claim.TakeOver, claim.Retain = true, false, store.RetainAndList
		r := startRun(t, newStore(t, single(t, source)), claim)
		require.NoError(t, r.store.Annotate(t.Context(), r.in(r.slot), store.Note{Name: "stop", Value: []byte("1")}))
		require.NoError(t, r.complete())
		entry := r.inspect()
		assert.Equal(t, "label response 1", fmt.Sprintf("%s %s %d", entry.Label, entry.Response, len(entry.Notes)))
		assert.Equal(t, []string{"op"}, unfinished(t, r.store, false))
	})
}
