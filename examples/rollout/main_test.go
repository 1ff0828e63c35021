package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/pgxstore"
)

func TestMain(m *testing.M) { testenv.Main(m, nil) }

// post returns the status and the body. header is names and values in turn.
func post(t *testing.T, server *httptest.Server, client, key, body string, header ...string) string {
	req, err := http.NewRequest(http.MethodPost, server.URL+"/payments", strings.NewReader(body))
	require.NoError(t, err)
	req.Header.Set("Content-Type", "application/json")
	if client != "" {
		req.SetBasicAuth(client, "")
	}
	if key != "" {
		req.Header.Set("Idempotency-Key", key)
	}
	for i := 0; i < len(header); i += 2 {
		req.Header.Add(header[i], header[i+1])
	}
	req.Host = cmp.Or(req.Header.Get("Host"), "pay.example") // each deploy has another port
	resp, err := server.Client().Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return strings.TrimSpace(fmt.Sprint(resp.StatusCode, " ", string(text)))
}

// findings is a log that passes on what logDryRun finds.
type findings struct {
	slog.Handler
	found chan string
}

func (findings) Enabled(context.Context, slog.Level) bool { return true }

func (f findings) Handle(_ context.Context, r slog.Record) error {
	for attr := range r.Attrs {
		if attr.Key == "finding" {
			f.found <- attr.Value.String()
		}
	}
	return nil
}

func TestFromNothingToEnforced(t *testing.T) {
	log := findings{slog.DiscardHandler, make(chan string, 100)}
	slog.SetDefault(slog.New(log))
	pool := testdb.Postgres(t).Pool(t, 4)
	_, err := pool.Exec(t.Context(), schema)
	require.NoError(t, err)
	deploy := func(handler http.HandlerFunc, enforced ...string) *httptest.Server {
		store, err := pgxstore.New(t.Context(), pool, pgxstore.Config{})
		require.NoError(t, err)
		mux := http.NewServeMux()
		_, err = protect(mux, store, enforced, handler)
		require.NoError(t, err)
		server := httptest.NewServer(mux)
		t.Cleanup(server.Close)
		return server
	}
	// The handler as it was, which writes on the pool.
	unchanged := func(w http.ResponseWriter, r *http.Request) {
		var id int
		assert.NoError(t, pool.QueryRow(r.Context(), `INSERT INTO payments (client, cents) VALUES ('', 5) RETURNING id`).Scan(&id))
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, `{"id":%d}`, id)
	}
	const five, six = `{"cents":5}`, `{"cents":6}`

	server := deploy(unchanged)
	assert.Equal(t, `201 {"id":1}`, post(t, server, "acme", "a", five))
	for i, c := range []struct{ key, body, finding string }{
		{"a", five, "duplicate"}, {"a", six, "idempotency_mismatch"}, {"", five, "idempotency_key_missing"},
	} {
		assert.Equal(t, fmt.Sprintf(`201 {"id":%d}`, i+2), post(t, server, "acme", c.key, c.body), "a dry run refuses nothing")
		assert.Equal(t, c.finding, <-log.found)
	}

	server = deploy(unchanged, "acme")
	assert.Equal(t, `201 {"id":1}`, post(t, server, "acme", "a", five), "the dry run's record counts")
	assert.Regexp(t, "^422", post(t, server, "acme", "a", six))
	assert.Regexp(t, "^400", post(t, server, "acme", "", five))
	assert.Equal(t, `201 {"id":5}`, post(t, server, "laggard", "", five))

	server = deploy(pay, "acme")
	assert.Regexp(t, "^400", post(t, server, "acme", "b", `{"cents":0}`))
	assert.Equal(t, `201 {"id":6}`, post(t, server, "acme", "b", five))
	assert.Equal(t, `201 {"id":6}`, post(t, server, "acme", "b", five))
	assert.Equal(t, `201 {"id":7}`, post(t, server, "laggard", "", five))
	var rows int
	require.NoError(t, pool.QueryRow(t.Context(), `SELECT count(*) FROM payments`).Scan(&rows))
	assert.Equal(t, 7, rows, "Tx commits in a dry run too")
}

func TestRunStopsWhenTold(t *testing.T) {
	t.Setenv("DATABASE_URL", testdb.Postgres(t).DSN)
	ctx, stop := context.WithCancel(t.Context())
	slog.SetDefault(slog.New(slog.NewTextHandler(onListening(stop), nil)))
	require.NoError(t, run(ctx, "127.0.0.1:0", nil))
}

type onListening func()

func (f onListening) Write(line []byte) (int, error) {
	if strings.Contains(string(line), "listening on") {
		f()
	}
	return len(line), nil
}
