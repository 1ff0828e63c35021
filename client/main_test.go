package client_test

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
)

func TestMain(m *testing.M) {
	testenv.Main(m, testenv.Children{"victim": victim, "sharer": sharer})
}

// sized returns a test's usual size, or its full one under IDEMPOTENCY_FULL=1.
func sized(usual, full int) int {
	if testenv.Full() {
		return full
	}
	return usual
}

// A fixture is a journal. Each client that it makes has an account of its own, unless told otherwise.
type fixture struct {
	source testdb.Source
	db     *sql.DB
	logs   logBuffer
}

// onEach runs a test on every database.
func onEach(t *testing.T, test func(*testing.T, *fixture)) { on(t, testdb.Every, test) }

func onMySQL(t *testing.T, test func(*testing.T, *fixture)) {
	on(t, func(t *testing.T, fn func(*testing.T, testdb.Source)) { testdb.EachMySQL(t, fn) }, test)
}

func on(t *testing.T, each func(*testing.T, func(*testing.T, testdb.Source)), test func(*testing.T, *fixture)) {
	t.Parallel()
	each(t, func(t *testing.T, s testdb.Source) { test(t, &fixture{source: s, db: s.Open(t)}) })
}

// cheapest is PostgreSQL unless no server is wanted, since SQLite parses each statement anew.
func cheapest(t *testing.T) testdb.Source {
	if testing.Short() {
		return testdb.SQLite(t)
	}
	return testdb.PostgresSchema(t)
}

// onOne is for tests in which the database plays no part of its own.
func onOne(t *testing.T) *fixture {
	t.Parallel()
	s := cheapest(t)
	return &fixture{source: s, db: s.Open(t)}
}

// onAny is for tests whose statements others run on every database. A full test runs these there too.
func onAny(t *testing.T, test func(*testing.T, *fixture)) {
	if testenv.Full() {
		onEach(t, test)
	} else {
		test(t, onOne(t))
	}
}

func (f *fixture) client(t *testing.T, config client.Config) *client.Client {
	t.Helper()
	if config.Account == "" {
		config.Account = t.Name()
	}
	if config.MinBackoff == 0 {
		config.MinBackoff, config.MaxBackoff = time.Millisecond, 2*time.Millisecond
	}
	if config.HTTPClient == nil {
		transport := &http.Transport{MaxIdleConnsPerHost: 16}
		t.Cleanup(transport.CloseIdleConnections)
		config.HTTPClient = &http.Client{Transport: transport}
	}
	config.Logger = slog.New(slog.NewJSONHandler(&f.logs, &slog.HandlerOptions{Level: slog.LevelDebug}))
	c, err := client.New(t.Context(), f.db, config)
	require.NoError(t, err)
	return c
}

// age makes time pass, by moving every time in the journal into the past.
func (f *fixture) age(t *testing.T, d time.Duration) {
	t.Helper()
	var shifts []string
	for column := range strings.FieldsSeq(`created_at updated_at resolved_at due_at first_sent_at held_until
		not_before doubt_at unknown_since alert_held_until alerted_at verdict_due`) {
		shifts = append(shifts, fmt.Sprintf("%s = %[1]s - %d", column, d.Milliseconds()))
	}
	f.exec(t, "UPDATE idempotency_actions SET "+strings.Join(shifts, ", "))
	f.exec(t, fmt.Sprintf("UPDATE idempotency_action_verdicts SET given_at = given_at - %d, acted_at = acted_at - %[1]d", d.Milliseconds()))
}

func (f *fixture) exec(t *testing.T, statement string) {
	t.Helper()
	_, err := f.db.ExecContext(t.Context(), statement)
	require.NoError(t, err)
}

func (f *fixture) count(t *testing.T, from string) (n int) {
	t.Helper()
	require.NoError(t, f.db.QueryRowContext(t.Context(), "SELECT count(*) FROM "+from).Scan(&n))
	return n
}

func (f *fixture) inTx(t *testing.T, work func(*sql.Tx)) {
	t.Helper()
	tx, err := f.db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	defer func() { _ = tx.Rollback() }()
	work(tx)
	require.NoError(t, tx.Commit())
}

func (f *fixture) prepare(t *testing.T, c *client.Client, url string, ids ...string) {
	t.Helper()
	f.inTx(t, func(tx *sql.Tx) {
		for _, id := range ids {
			_, err := c.Prepare(t.Context(), tx, id, post(url, id))
			require.NoError(t, err)
		}
	})
}

func get(t *testing.T, c *client.Client, id string) client.Action {
	t.Helper()
	a, err := c.Get(t.Context(), id)
	require.NoError(t, err)
	return a
}

// running calls Run until the test ends.
func running(t *testing.T, c *client.Client) {
	done := make(chan error)
	go func() { done <- c.Run(t.Context()) }()
	t.Cleanup(func() { require.ErrorIs(t, <-done, context.Canceled) })
}

func post(url, body string) *http.Request {
	req, err := http.NewRequest(http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		panic(err)
	}
	return req
}

func names(n int) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = fmt.Sprintf("order-%05d", i)
	}
	return ids
}

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

// A remote gives its answers in turn, and the last one from then on.
type remote struct {
	*httptest.Server
	mu  sync.Mutex
	got []received
}

type received struct {
	*http.Request
	body string
}

func newRemote(t *testing.T, answers ...http.HandlerFunc) *remote {
	r := &remote{}
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		r.mu.Lock()
		answer := answers[min(len(r.got), len(answers)-1)]
		r.got = append(r.got, received{req, string(body)})
		r.mu.Unlock()
		answer(w, req)
	}))
	t.Cleanup(r.Close)
	return r
}

func (r *remote) requests() []received {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.got
}

// answer responds with a status, a body, and pairs of header names and values.
func answer(status int, body string, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

var created = answer(http.StatusCreated, "done")

func hangUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func notFound(context.Context, client.Action) (client.Update, bool, error) {
	return client.Update{}, false, nil
}

func finds(state client.State) func(context.Context, client.Action) (client.Update, bool, error) {
	return func(context.Context, client.Action) (client.Update, bool, error) {
		return client.Update{State: state}, true, nil
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }
