package kills

import (
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/admin"
	"github.com/idempotency/idempotency/examples/tutorial/partners"
	"github.com/idempotency/idempotency/examples/tutorial/shop"
	"github.com/idempotency/idempotency/internal/engine"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/internal/test/teststore"
)

const (
	shoppers = 2
	stock    = 1_000_000
)

// No order is ever sent twice. What a kill cuts off is left to Guard.Run in later processes, which are killed too.
func TestEveryOrderEndsDoneOrUndone(t *testing.T) {
	testenv.Slow(t)
	kills := 6
	if testenv.Full() {
		kills = 334
	}
	teststore.On(t, append([]string{"postgres", "sqlite", "redis"}, teststore.MySQL...), func(t *testing.T, b teststore.Backend) {
		w := newWorld(t, b)
		// A life adapts to the machine's speed, so that it lasts for about one request or two.
		span, killed := 100*time.Millisecond, 0
		for ; killed < kills || len(w.cutAt) < 3; killed++ {
			require.Less(t, killed, kills+200, "the kills do not land in enough places: %v", w.cutAt)
			if w.liveFor(rand.N(span)) {
				span -= span / 5
			} else {
				span = min(span+span/3, 5*time.Second)
			}
			w.countCuts()
		}

		w.finish()
		t.Logf("%d kills; %d requests: %v; %d cuts were of a later run", killed, len(w.customers), w.check(), w.laterCuts)
		for _, place := range slices.Sorted(maps.Keys(w.cutAt)) {
			t.Logf("%5d cut %s", w.cutAt[place], place)
		}
	})
}

// A customer makes one request.
type customer struct {
	name, item string
	pays       bool
	status     int    // of the answer, if there was one
	version    string // of the order, at the last kill
}

// A world is all that outlives the shop's processes.
type world struct {
	t        *testing.T
	args     []string
	admin    *admin.Admin
	db       *sql.DB
	partners *partners.Fake
	client   *http.Client

	mu        sync.Mutex // guards these two while shoppers run
	customers []*customer
	open      []*customer // whose orders may not have ended

	cutAt     map[string]int
	laterCuts int
}

func newWorld(t *testing.T, b teststore.Backend) *world {
	w := &world{t: t, partners: partners.NewFake(log.New(io.Discard, "", 0)), cutAt: map[string]int{}}
	w.client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}} // or net/http would retry
	var err error
	w.admin, err = admin.New(admin.Config{Store: b.Store(t)})
	require.NoError(t, err)
	source := b.DB
	if source.Driver == "" || source.IsMySQL() { // the shop's SQL is not MySQL's
		source = testdb.SQLite(t)
	}
	w.db, w.args = source.Open(t), append([]string{source.Driver, source.DSN}, b.Args()...)
	_, err = w.db.Exec(fmt.Sprintf("%s; %s; UPDATE stock SET units = %d", shop.Schema, keysSchema, stock))
	require.NoError(t, err)
	return w
}

// start returns the address of a new process, and the way to kill it. Until then the provider sends it webhooks.
func (w *world) start() (url string, kill func()) {
	remote := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		time.Sleep(rand.N(2 * time.Millisecond))
		w.partners.ServeHTTP(rw, r)
		if r.URL.Path == "/charges" && !strings.HasSuffix(r.FormValue("customer"), "never pays") {
			w.partners.Confirm(r.FormValue("customer")) // so the webhook can overtake this reply
		}
		time.Sleep(rand.N(2 * time.Millisecond))
	}))
	w.t.Cleanup(remote.Close)
	child := testenv.StartChild(w.t, "shop", append([]string{remote.URL}, w.args...)...)
	url = child.Line(w.t)
	var delivering sync.WaitGroup
	delivering.Go(func() {
		for {
			select {
			case <-child.Exited():
				return
			case <-time.After(5 * time.Millisecond):
				_ = w.partners.Deliver(w.client, url+"/webhooks") // what fails is sent again
			}
		}
	})
	return url, func() {
		child.Kill()
		remote.Close() // so that no request takes longer than settleTime, however busy the machine is
		delivering.Wait()
	}
}

// liveFor has customers shop until the process is killed, and reports whether one was answered.
func (w *world) liveFor(life time.Duration) bool {
	url, kill := w.start()
	var shopping sync.WaitGroup
	var served atomic.Bool
	for range shoppers {
		shopping.Go(func() {
			for w.buy(url) {
				served.Store(true)
				time.Sleep(life / 2) // an order has most of its work still to come
			}
		})
	}
	time.Sleep(life)
	kill()
	shopping.Wait()
	return served.Load()
}

func (w *world) buy(url string) (answered bool) {
	w.mu.Lock()
	n := len(w.customers)
	c := &customer{name: fmt.Sprint("customer ", n), item: "book", pays: n%7 != 0}
	if !c.pays {
		c.name += " never pays"
	}
	if n%3 == 1 {
		c.item = "piano"
	}
	w.customers, w.open = append(w.customers, c), append(w.open, c)
	w.mu.Unlock()

	req, _ := http.NewRequest(http.MethodPost, url+"/orders?item="+c.item, nil) // the URL is valid
	req.Header.Set("Customer", c.name)
	req.Header.Set("Idempotency-Key", "cart")
	resp, err := w.client.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	c.status = resp.StatusCode
	return true
}

// order returns a customer's order. Its State is empty if it never began.
func (w *world) order(c *customer) admin.Operation {
	op, err := w.admin.Inspect(w.t.Context(), engine.FunctionID("", "order", c.name, "cart"))
	if !errors.Is(err, admin.ErrNotFound) {
		require.NoError(w.t, err)
	}
	return op
}

// countCuts reads from the store where the last kill has found each order that was running.
func (w *world) countCuts() {
	w.open = slices.DeleteFunc(w.open, func(c *customer) bool {
		op := w.order(c)
		if op.State == admin.StateRunning && op.Version != c.version {
			w.cutAt[place(op)]++
			if op.Runs > 1 {
				w.laterCuts++
			}
		}
		c.version = op.Version
		return op.State == admin.StateCompleted
	})
}

func place(op admin.Operation) string {
	if len(op.Steps) == 0 {
		return "before the first step"
	}
	last := op.Steps[len(op.Steps)-1]
	if last.State == admin.StepRunning || last.State == admin.StepInDoubt {
		return "inside " + last.Name
	}
	return "after " + last.Name
}

// finish lets one process live until it has had every webhook, and each order has ended or waits for an operator.
func (w *world) finish() {
	_, kill := w.start()
	defer kill()
	giveUp := time.Now().Add(time.Minute)
	for _, c := range w.customers {
		for op := w.order(c); !hasEnded(c, op); op = w.order(c) {
			require.False(w.t, time.Now().After(giveUp), "the order of %s has not ended, or its payment is lost: %+v", c.name, op)
			time.Sleep(50 * time.Millisecond)
		}
	}
}

func hasEnded(c *customer, op admin.Operation) bool {
	switch {
	case op.State == "":
		return true
	case op.State != admin.StateCompleted:
		return op.InDoubt && strings.Contains(op.Summary, "attempts")
	}
	// An order for a book that was paid is refused only if the payment came late, and that must be listed.
	return op.Status == http.StatusOK || op.InDoubt || !c.pays || c.item != "book"
}

// check returns how many orders have ended in each way.
func (w *world) check() map[string]int {
	t, ends, shipped, unfinished := w.t, map[string]int{}, 0, 0
	for _, c := range w.customers {
		op, books := w.order(c), w.partners.Of(c.name)
		var end string
		switch {
		case op.State == "":
			end = "never began"
			assert.Zero(t, books, c.name)
			assert.NotContains(t, []int{http.StatusOK, http.StatusAccepted}, c.status, c.name)
		case op.State != admin.StateCompleted:
			end = "listed: " + op.Summary
			unfinished++
			assert.LessOrEqual(t, max(books.Charges, books.Refunds+books.Parcels), 1, "%s: %+v", c.name, books)
		case op.Status == http.StatusOK:
			end = "shipped"
			shipped++
			assert.Equal(t, partners.Books{Charges: 1, Parcels: 1}, books, c.name)
			assert.True(t, c.pays, c.name)
			assert.False(t, op.InDoubt, op.Summary)
		default:
			end = "refunded"
			assert.Equal(t, partners.Books{Charges: 1, Refunds: 1}, books, c.name)
			if op.InDoubt {
				end = "refunded, and listed for a late payment"
				assert.Contains(t, op.Summary, "paid", c.name)
			}
		}
		ends[end]++
	}

	var reserved int
	require.NoError(t, w.db.QueryRow(fmt.Sprintf(`SELECT sum(%d - units) FROM stock`, stock)).Scan(&reserved))
	assert.GreaterOrEqual(t, reserved, shipped, "units reserved")
	assert.LessOrEqual(t, reserved, shipped+unfinished, "units reserved")
	return ends
}
