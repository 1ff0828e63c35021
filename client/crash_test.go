package client_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/internal/test/testenv"
)

var quiet = slog.New(slog.DiscardHandler)

// An exchange executes every order that reaches it, and counts them. An order's body is its ID.
type exchange struct {
	*httptest.Server
	mu         sync.Mutex
	executions map[string]int
	rand       *rand.Rand
	epoch      int // a request from an earlier one has been on its way for longer than SettleTime, and is lost
}

// newExchange loses one request in every lossy, and as many replies. protect may add keys to it.
func newExchange(t *testing.T, lossy int, protect func(http.Handler) http.Handler) *exchange {
	e := &exchange{executions: map[string]int{}, rand: rand.New(rand.NewPCG(1, 2))}
	execute := protect(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		id, err := io.ReadAll(req.Body)
		if err != nil {
			hangUp(w, req)
		}
		e.executions[string(id)]++
		w.WriteHeader(http.StatusCreated)
	}))
	e.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		e.mu.Lock()
		defer e.mu.Unlock()
		if req.Method == http.MethodGet {
			_, _ = fmt.Fprint(w, e.executions[req.URL.Query().Get("id")])
			return
		}
		fate := e.rand.IntN(lossy)
		if epoch, _ := strconv.Atoi(req.Header.Get("Epoch")); fate == 1 || epoch < e.epoch {
			hangUp(w, req)
		}
		if fate == 2 {
			execute.ServeHTTP(httptest.NewRecorder(), req)
			hangUp(w, req)
		}
		execute.ServeHTTP(w, req)
	}))
	t.Cleanup(e.Close)
	return e
}

func unprotected(h http.Handler) http.Handler { return h }

func (e *exchange) nextEpoch() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.epoch++
	return e.epoch
}

func (e *exchange) executed(id string) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.executions[id]
}

// configFor returns the settings for a remote of the kind "keys" or "lookup".
func configFor(kind, url string) client.Config {
	config := client.Config{Account: "desk", MinBackoff: time.Millisecond, MaxAttempts: 3, Logger: quiet}
	if kind == "keys" {
		config.KeyLifetime = 24 * time.Hour
		return config
	}
	config.Lookup = func(_ context.Context, a client.Action) (client.Update, bool, error) {
		if a.ID[len(a.ID)-1] == '7' {
			return client.Update{}, false, errors.New("the exchange cannot tell")
		}
		resp, err := http.Get(url + "?id=" + a.ID)
		if err != nil {
			return client.Update{}, false, err
		}
		defer resp.Body.Close()
		count, err := io.ReadAll(resp.Body)
		return client.Update{State: client.Terminal}, string(count) != "0", err
	}
	return config
}

func childClient(driver, dsn string, config client.Config) (*client.Client, error) {
	db, err := sql.Open(driver, dsn)
	if err != nil {
		return nil, err
	}
	return client.New(context.Background(), db, config)
}

// victim places orders, four at a time. The last one to be placed stops at the given
// moment and asks to be killed, while the others are wherever they happen to be.
func victim(args []string) error {
	driver, dsn, kind, url, moment, ids := args[0], args[1], args[2], args[3], args[4], args[5:]
	type doomed struct{}
	stopAt := func(ctx context.Context, now string) {
		if now == moment && ctx.Value(doomed{}) != nil {
			fmt.Println(now)
			time.Sleep(time.Hour)
		}
	}
	config := configFor(kind, url)
	config.HTTPClient = &http.Client{Transport: roundTripper(func(req *http.Request) (*http.Response, error) {
		ctx := req.Context()
		stopAt(ctx, "before sending")
		resp, err := http.DefaultTransport.RoundTrip(req.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
			WroteRequest: func(httptrace.WroteRequestInfo) { go stopAt(ctx, "after sending") },
		})))
		stopAt(ctx, "before recording")
		if ctx.Value(doomed{}) != nil {
			time.Sleep(time.Hour)
		}
		return resp, err
	})}
	c, err := childClient(driver, dsn, config)
	if err != nil {
		return err
	}
	slots := make(chan struct{}, 4)
	for i, id := range ids {
		ctx := context.Background()
		if i == len(ids)-1 {
			ctx = context.WithValue(ctx, doomed{}, true)
		}
		slots <- struct{}{}
		go func() {
			_, _ = c.Do(ctx, id, post(url, id)) // the journal has the outcome
			<-slots
		}()
	}
	time.Sleep(time.Hour)
	return errors.New("not killed")
}

func TestLossesAndKillsAtAnExchangeWithoutKeys(t *testing.T) {
	onAny(t, func(t *testing.T, f *fixture) { f.lossesAndKills(t, "lookup", unprotected) })
}

// lossesAndKills checks that the journal ends up telling the truth about each order, and that none ran twice.
func (f *fixture) lossesAndKills(t *testing.T, kind string, protect func(http.Handler) http.Handler) {
	e := newExchange(t, 5, protect)
	const batch = 20
	ids := names(sized(60, 1000))
	for i := 0; i < len(ids); i += batch {
		moment := []string{"before sending", "after sending", "before recording"}[i/batch%3]
		// Like a restarted service, it begins with the orders that it may not have finished.
		args := append([]string{f.source.Driver, f.source.DSN, kind, e.URL, moment}, ids[max(i-5, 0):i+batch]...)
		child := testenv.StartChild(t, "victim", args...)
		require.Equal(t, moment, child.Line(t))
		child.Kill()
	}

	var alerted sync.Map
	var epoch int
	config := configFor(kind, e.URL)
	config.OnUnknown = func(_ context.Context, a client.Action) { alerted.Store(a.ID, true) }
	config.Authorize = func(req *http.Request, _ time.Time) error {
		req.Header.Set("Epoch", strconv.Itoa(epoch))
		return nil
	}
	c := f.client(t, config)
	for _, id := range ids {
		if _, err := c.Get(t.Context(), id); errors.Is(err, client.ErrNotFound) { // killed even before the journal had it
			require.Zero(t, e.executed(id))
			f.prepare(t, c, e.URL, id)
		}
	}
	for range config.MaxAttempts + 2 {
		epoch = e.nextEpoch()
		f.age(t, 10*time.Minute)
		require.NoError(t, c.Reconcile(t.Context()))
	}

	states := map[client.State]int{}
	for _, id := range ids {
		state := get(t, c, id).State
		states[state]++
		_, alert := alerted.Load(id)
		executions := e.executed(id)
		assert.True(t, state == client.Terminal && executions == 1 ||
			state == client.Rejected && executions == 0 ||
			state == client.Unknown && executions <= 1 && alert,
			"%s is %s after %d executions; alert: %v", id, state, executions, alert)
	}
	t.Logf("%d kills: %v", len(ids)/batch, states)
	assert.Greater(t, states[client.Terminal], len(ids)/2)
}

// sharer places every order and reconciles, in step with another process that does the same.
func sharer(args []string) error {
	driver, dsn, url, ids := args[0], args[1], args[2], args[3:]
	c, err := childClient(driver, dsn, client.Config{Account: "desk", Logger: quiet})
	if err != nil {
		return err
	}
	resp, err := http.Get(url + "/start")
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	ctx := context.Background()
	for _, id := range ids[:len(ids)/2] {
		if _, err := c.Do(ctx, id, post(url, id)); err != nil && !errors.Is(err, client.ErrUnknown) {
			return err
		}
	}
	if err := c.Reconcile(ctx); err != nil {
		return err
	}
	fmt.Println("done")
	return nil
}

func TestTwoProcessesShareAJournal(t *testing.T) {
	onEach(t, func(t *testing.T, f *fixture) {
		var both sync.WaitGroup
		both.Add(2)
		meet := func(http.ResponseWriter, *http.Request) { both.Done(); both.Wait() }
		remote := newRemote(t, meet, meet, created)
		ids := names(sized(10, 1000))
		c := f.client(t, client.Config{Account: "desk"})
		f.prepare(t, c, remote.URL, ids[len(ids)/2:]...)

		args := append([]string{f.source.Driver, f.source.DSN, remote.URL}, ids...)
		for _, child := range []*testenv.Process{testenv.StartChild(t, "sharer", args...), testenv.StartChild(t, "sharer", args...)} {
			require.Equal(t, "done", child.Line(t))
		}
		var sent []string
		for _, req := range remote.requests()[2:] {
			sent = append(sent, req.body)
		}
		assert.ElementsMatch(t, ids, sent)
		assert.Equal(t, len(ids), f.count(t, "idempotency_actions WHERE state = 'terminal' AND attempts = 1"))
	})
}

func TestAStalledSenderSendsNothingAfterItsMarkExpires(t *testing.T) {
	testenv.Slow(t)
	f := onOne(t)
	remote := newRemote(t, created)
	const timeout = 200 * time.Millisecond
	other := f.client(t, client.Config{Lookup: notFound, SettleTime: -1})
	stalled := f.client(t, client.Config{Lookup: notFound, SettleTime: -1, HTTPClient: &http.Client{Timeout: timeout}, Authorize: func(*http.Request, time.Time) error {
		_, err := other.Send(t.Context(), "a")
		requireOutcome(t, client.ErrUnknown, err)
		assert.Equal(t, 1, f.count(t, fmt.Sprintf("idempotency_actions WHERE held_until - updated_at BETWEEN %d AND %[1]d + 5000", timeout.Milliseconds())))

		require.Eventually(t, func() bool {
			_, err := other.Send(t.Context(), "a")
			return err == nil
		}, time.Minute, 100*time.Millisecond)
		return nil
	}})
	a, err := stalled.Do(t.Context(), "a", post(remote.URL, ""))
	require.NoError(t, err)
	assert.Equal(t, 2, a.Attempts)
	assert.Len(t, remote.requests(), 1)
}

// An attempt that never left gives its number back, so another can have the same by the time that a save is repeated.
func TestAnUnsentAttemptLeavesAnothersMarkAlone(t *testing.T) {
	f := onOne(t)
	c := f.client(t, client.Config{Authorize: func(*http.Request, time.Time) error {
		f.exec(t, "UPDATE idempotency_actions SET held_until = held_until + 1000")
		return errors.New("no token")
	}})
	a, err := c.Do(t.Context(), "a", post(newRemote(t, created).URL, ""))
	assert.ErrorContains(t, err, "under way elsewhere")
	assert.Equal(t, 1, a.Attempts)
}
