package webhook_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/test/faultproxy"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/webhook"
)

// eachSetting adds to testdb.Each the settings under which a conflict is an error, not a wait.
func eachSetting(t *testing.T, fn func(*testing.T, testdb.Source)) {
	testdb.Each(t, fn)
	testdb.EachMySQL(t, func(t *testing.T, src testdb.Source) { fn(t, src.With("clientFoundRows=true&interpolateParams=true")) })
	t.Run("postgres serializable", func(t *testing.T) { t.Parallel(); fn(t, testdb.Postgres(t).Serializable()) })
	t.Run("sqlite without busy_timeout", func(t *testing.T) {
		t.Parallel()
		src := testdb.SQLite(t)
		src.DSN = strings.Replace(src.DSN, "busy_timeout(5000)", "busy_timeout(0)", 1)
		fn(t, src)
	})
}

// A gate is work that pays, and then keeps its transaction open until it is told what to return.
type gate struct {
	entered chan struct{}
	result  chan error
}

func newGate() gate { return gate{make(chan struct{}, 64), make(chan error, 64)} }

func (g gate) work(ctx context.Context, tx *sql.Tx, ev webhook.Event) error {
	err := pay(ctx, tx, ev)
	g.entered <- struct{}{}
	select {
	case result := <-g.result:
		return errors.Join(err, result)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// awaitWaiter returns once a delivery to a is held up by another server's transaction.
func (a *app) awaitWaiter(src testdb.Source) {
	// Without a busy timeout, SQLite's waiter has a connection only for a moment. So each that it gives back is counted.
	if !src.IsPostgres() && !src.IsMySQL() {
		a.db.SetMaxIdleConns(0)
	}
	closed := a.db.Stats().MaxIdleClosed
	until(a.t, func() bool {
		if src.IsPostgres() {
			return a.count("pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'") > 0
		}
		if src.IsMySQL() {
			return a.count("information_schema.processlist WHERE db = DATABASE() AND info LIKE 'SELECT 1 FROM processed%'") > 0
		}
		return a.db.Stats().InUse > 0 || a.db.Stats().MaxIdleClosed > closed
	})
}

func TestManyDeliveriesOverTwoServers(t *testing.T) {
	t.Parallel()
	deliveries := 10
	if testenv.Full() {
		deliveries = 50
	}
	eachSetting(t, func(t *testing.T, src testdb.Source) {
		apps := []*app{newApp(t, src, webhook.Config{}), newApp(t, src, webhook.Config{})}
		for _, pool := range []int{4, 1} {
			id := fmt.Sprint("evt_pool_", pool)
			var runs atomic.Int32
			var arrived sync.WaitGroup
			arrived.Add(deliveries)
			var urls []string
			for _, a := range apps {
				a.db.SetMaxOpenConns(pool)
				handler := a.inbox.Replica().Handler(webhook.Stripe(secret), func(ctx context.Context, tx *sql.Tx, ev webhook.Event) error {
					runs.Add(1)
					arrived.Wait()
					return pay(ctx, tx, ev)
				})
				urls = append(urls, listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					arrived.Done()
					handler.ServeHTTP(w, r)
				})))
			}
			var replies []<-chan reply
			for i := range deliveries {
				replies = append(replies, stripeEvent(id).start(t, urls[i%2]))
			}
			for _, r := range replies {
				assert.Equal(t, http.StatusOK, (<-r).status)
				assert.Equal(t, 1, apps[0].payments(id))
			}
			assert.EqualValues(t, 1, runs.Load())
		}
	})
}

func TestDuplicateWaitsForTheFirst(t *testing.T) {
	t.Parallel()
	eachSetting(t, func(t *testing.T, src testdb.Source) {
		one, two := newApp(t, src, webhook.Config{}), newApp(t, src, webhook.Config{})
		for id, c := range map[string]struct {
			result error
			status int
		}{
			"commits": {nil, http.StatusOK},
			"fails":   {errors.New("no"), http.StatusInternalServerError},
		} {
			g := newGate()
			first := stripeEvent(id).start(t, one.serveStripe(g.work))
			<-g.entered
			duplicate := stripeEvent(id).start(t, two.serveStripe(pay))
			two.awaitWaiter(src)
			assert.Empty(t, duplicate, "answered while the first was uncommitted")

			g.result <- c.result
			assert.Equal(t, c.status, (<-first).status, id)
			assert.Equal(t, http.StatusOK, (<-duplicate).status, id)
			assert.Equal(t, 1, two.payments(id), id)
		}
	})
}

func TestDuplicateThatWaitsTooLongIsNot200(t *testing.T) {
	t.Parallel()
	testdb.Every(t, func(t *testing.T, src testdb.Source) {
		src.DSN = strings.Replace(src.DSN, "busy_timeout(5000)", "busy_timeout(50)", 1)
		one, two := newApp(t, src, webhook.Config{}), newApp(t, src, webhook.Config{Timeout: 100 * time.Millisecond})
		g := newGate()
		first := stripeEvent("evt_1").start(t, one.serveStripe(g.work))
		<-g.entered
		assert.Equal(t, http.StatusServiceUnavailable, stripeEvent("evt_1").send(t, two.serveStripe(pay)).status)
		assert.Contains(t, two.log.take(), "deadline exceeded")
		g.result <- nil
		assert.Equal(t, http.StatusOK, (<-first).status)
		assert.Equal(t, 1, one.payments("evt_1"))
	})
}

func TestUnrelatedEventsDoNotConflictAtSerializable(t *testing.T) {
	t.Parallel()
	a := newApp(t, testdb.Postgres(t), webhook.Config{Isolation: sql.LevelSerializable})
	g := newGate()
	url := a.serveStripe(func(ctx context.Context, tx *sql.Tx, ev webhook.Event) error {
		var level string
		assert.NoError(t, tx.QueryRowContext(ctx, "SHOW transaction_isolation").Scan(&level))
		assert.Equal(t, "serializable", level)
		return g.work(ctx, tx, ev)
	})
	var replies []<-chan reply
	for i := range 8 {
		replies = append(replies, stripeEvent(fmt.Sprint("evt_", i)).start(t, url))
		<-g.entered
	}
	close(g.result)
	for _, r := range replies {
		assert.Equal(t, http.StatusOK, (<-r).status)
	}
	assert.Equal(t, 8, a.count("payments"))
}

func TestWorkThatGoesWrong(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, src testdb.Source) {
		a := newApp(t, src, webhook.Config{})
		a.db.SetMaxOpenConns(1) // a leaked transaction would stop everything after it
		a.exec("CREATE TABLE things (n INTEGER PRIMARY KEY, parent INTEGER REFERENCES things DEFERRABLE INITIALLY DEFERRED)")
		abort := "INSERT INTO things (n) VALUES (1), (1)"
		if !src.IsPostgres() {
			a.exec("PRAGMA foreign_keys = ON")
			abort = "INSERT OR ROLLBACK INTO things (n) VALUES (1), (1)"
		}
		ignoring := func(statements ...string) func(*sql.Tx) error {
			return func(tx *sql.Tx) error {
				for _, statement := range statements {
					_, _ = tx.Exec(statement)
				}
				return nil
			}
		}
		private := errors.New("private detail")

		for name, c := range map[string]struct {
			afterPaying func(*sql.Tx) error
			logged      string
			committed   int
		}{
			"error":             {func(*sql.Tx) error { return private }, "private detail", 0},
			"ErrUnavailable":    {func(*sql.Tx) error { return webhook.ErrUnavailable }, "unavailable", 0},
			"panic":             {func(*sql.Tx) error { panic(private) }, "panicked: private detail", 0},
			"ErrAbortHandler":   {func(*sql.Tx) error { panic(http.ErrAbortHandler) }, "panicked", 0},
			"Goexit":            {func(*sql.Tx) error { runtime.Goexit(); return nil }, "Goexit", 0},
			"Rollback":          {(*sql.Tx).Rollback, "called Commit or Rollback", 0},
			"Commit":            {(*sql.Tx).Commit, "called Commit or Rollback", 1},
			"Commit and error":  {func(tx *sql.Tx) error { return errors.Join(tx.Commit(), private) }, "will not run again", 1},
			"swallowed error":   {ignoring(abort), "did it ignore an error?", 0},
			"ROLLBACK":          {ignoring("ROLLBACK"), "has ended early", 0},
			"ROLLBACK, BEGIN":   {ignoring("ROLLBACK", "BEGIN"), "has ended early", 0},
			"refused at COMMIT": {ignoring("INSERT INTO things VALUES (1, 2)"), "commit was not confirmed", 0},
		} {
			t.Run(name, func(t *testing.T) {
				a := a.in(t)
				got := stripeEvent(name).send(t, a.serveStripe(func(ctx context.Context, tx *sql.Tx, ev webhook.Event) error {
					assert.NoError(t, pay(ctx, tx, ev))
					return c.afterPaying(tx)
				}))
				assert.Equal(t, reply{http.StatusInternalServerError, "the event could not be processed; send it again\n"}, got)
				assert.Contains(t, a.log.take(), c.logged)
				assert.Equal(t, c.committed, a.payments(name))
				assert.Equal(t, c.committed, a.records(name))

				assert.Equal(t, http.StatusOK, stripeEvent(name).send(t, a.serveStripe(pay)).status)
				assert.Equal(t, 1, a.payments(name))
			})
		}
	})
}

func TestProcess(t *testing.T) {
	t.Parallel()
	testdb.Every(t, func(t *testing.T, src testdb.Source) {
		a := newApp(t, src, webhook.Config{})
		a.db.SetMaxOpenConns(1)
		ev, failure := webhook.Event{Provider: "stripe", ID: "evt_1"}, errors.New("no")

		ran, err := a.inbox.Process(t.Context(), ev, func(context.Context, *sql.Tx, webhook.Event) error { return failure })
		assert.False(t, ran)
		assert.Same(t, failure, err)
		assert.PanicsWithValue(t, failure, func() {
			_, _ = a.inbox.Process(t.Context(), ev, func(context.Context, *sql.Tx, webhook.Event) error { panic(failure) })
		})
		ctx, cancel := context.WithCancel(t.Context())
		ran, err = a.inbox.Process(ctx, ev, func(ctx context.Context, tx *sql.Tx, ev webhook.Event) error {
			defer cancel()
			return pay(ctx, tx, ev)
		})
		assert.False(t, ran)
		require.ErrorIs(t, err, context.Canceled)

		_, err = a.inbox.Process(t.Context(), ev, func(ctx context.Context, _ *sql.Tx, ev webhook.Event) error {
			_, err := a.inbox.Process(ctx, ev, pay)
			return err
		})
		require.ErrorContains(t, err, "deadlock")

		for _, want := range []bool{true, false} {
			ran, err = a.inbox.Process(t.Context(), ev, pay)
			require.NoError(t, err)
			assert.Equal(t, want, ran)
		}
		assert.Equal(t, http.StatusOK, stripeEvent("evt_1").send(t, a.serveStripe(pay)).status)
		assert.Equal(t, 1, a.payments("evt_1"), "Process and Handler share their records")
	})
}

func TestWorkOutlastsTheProvider(t *testing.T) {
	t.Parallel()
	onAny(t, func(t *testing.T, src testdb.Source) {
		a := newApp(t, src, webhook.Config{})
		type requestKey struct{}
		sending, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		handler := a.inbox.Replica().Handler(webhook.Stripe(secret), func(ctx context.Context, tx *sql.Tx, ev webhook.Event) error {
			hangUp()
			<-ctx.Value(requestKey{}).(*http.Request).Context().Done()
			return pay(ctx, tx, ev)
		})
		served := make(chan struct{})
		url := listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer close(served)
			handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), requestKey{}, r)))
		}))
		if resp, err := client.Do(stripeEvent("evt_1").request(sending, url)); !assert.ErrorIs(t, err, context.Canceled) {
			resp.Body.Close()
		}
		<-served
		assert.Equal(t, 1, a.payments("evt_1"))
	})
}

func TestWorkPastTheTimeLimit(t *testing.T) {
	t.Parallel()
	testdb.Every(t, func(t *testing.T, src testdb.Source) {
		a := newApp(t, src, webhook.Config{Timeout: 200 * time.Millisecond})
		url := a.serveStripe(func(ctx context.Context, tx *sql.Tx, ev webhook.Event) error {
			err := pay(ctx, tx, ev)
			<-ctx.Done()
			return err
		})
		// On a busy machine the time can run out before the work begins, which is a 503.
		until(t, func() bool { return stripeEvent("evt_1").send(t, url).status == http.StatusInternalServerError })
		assert.NotContains(t, a.log.take(), "called Commit", "the work is blamed for our rollback")
		assert.Zero(t, a.payments("evt_1"))

		assert.Equal(t, http.StatusOK, stripeEvent("evt_1").send(t, newApp(t, src, webhook.Config{}).serveStripe(pay)).status)
		assert.Equal(t, 1, a.payments("evt_1"))
	})
}

func TestConnectionCutAtEachStep(t *testing.T) {
	t.Parallel()
	src := testdb.Postgres(t)
	proxy := faultproxy.New(t, src.Addr())
	direct, a := newApp(t, src, webhook.Config{}), newApp(t, src.Via(proxy.Addr()), webhook.Config{})
	url := a.serveStripe(pay)
	for id, c := range map[string]struct {
		fault             faultproxy.Fault
		at                string
		status, committed int
	}{
		"reply_to_claim":  {faultproxy.DropReply, "reply_to_claim", http.StatusServiceUnavailable, 0},
		"reply_to_check":  {faultproxy.DropReply, "RELEASE", http.StatusInternalServerError, 0},
		"COMMIT":          {faultproxy.DropRequest, "commit\x00", http.StatusInternalServerError, 0},
		"reply_to_COMMIT": {faultproxy.DropReply, "commit\x00", http.StatusInternalServerError, 1},
	} {
		rule, hit := faultproxy.Once(c.fault, c.at)
		proxy.Set(rule)
		assert.Equal(t, c.status, stripeEvent(id).send(t, url).status, id)
		require.True(t, hit.Load(), id)
		assert.Equal(t, c.committed, direct.payments(id), id)

		assert.Equal(t, http.StatusOK, stripeEvent(id).send(t, url).status, id)
		assert.Equal(t, 1, direct.payments(id), id)
	}
}

func TestDatabaseDown(t *testing.T) {
	t.Parallel()
	testdb.Every(t, func(t *testing.T, src testdb.Source) {
		direct := newApp(t, src, webhook.Config{})
		var a *app
		if src.Driver != "sqlite" {
			proxy := faultproxy.New(t, src.Addr())
			a = newApp(t, src.Via(proxy.Addr()), webhook.Config{})
			proxy.Set(faultproxy.Always(faultproxy.DropRequest))
		} else {
			a = newApp(t, src, webhook.Config{})
			require.NoError(t, a.db.Close())
		}
		never := func(context.Context, *sql.Tx, webhook.Event) error { t.Error("the work ran"); return nil }

		assert.Equal(t, reply{http.StatusServiceUnavailable, "the event cannot be recorded now; send it again\n"},
			stripeEvent("evt_1").send(t, a.serveStripe(never)))
		assert.Contains(t, a.log.take(), "event_id=evt_1")
		_, err := a.inbox.Process(t.Context(), webhook.Event{Provider: "stripe", ID: "evt_1"}, never)
		require.ErrorIs(t, err, webhook.ErrUnavailable)
		_, err = a.inbox.Prune(t.Context())
		require.ErrorContains(t, err, "cannot prune")
		_, err = webhook.New(t.Context(), a.db, webhook.Config{})
		require.ErrorContains(t, err, "cannot reach the database")

		assert.Equal(t, http.StatusOK, stripeEvent("evt_1").send(t, direct.serveStripe(pay)).status)
		assert.Equal(t, 1, direct.payments("evt_1"))
	})
}

func TestBadConfigNamesTheField(t *testing.T) {
	t.Parallel()
	db := testdb.Postgres(t).Open(t)
	for _, c := range []struct {
		field  string
		config webhook.Config
	}{
		{"Retention", webhook.Config{Retention: -time.Hour}},
		{"Retention", webhook.Config{Retention: 30}},
		{"Retention", webhook.Config{Retention: 30 * 86400}},
		{"Timeout", webhook.Config{Timeout: 60}},
		{"Timeout", webhook.Config{Timeout: -time.Second}},
		{"MaxBodyBytes", webhook.Config{MaxBodyBytes: -1}},
		{"Isolation", webhook.Config{Isolation: sql.LevelLinearizable}},
	} {
		_, err := webhook.New(t.Context(), db, c.config)
		assert.ErrorContains(t, err, "Config."+c.field)
	}
	_, err := webhook.New(t.Context(), nil, webhook.Config{})
	assert.ErrorContains(t, err, "nil")
}
