package client_test

import (
	"database/sql"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/internal/test/testdb"
)

func TestAnActionIsCommittedBeforeItIsSentAndSentOnce(t *testing.T) {
	onEach(t, func(t *testing.T, f *fixture) {
		f.db.SetMaxOpenConns(1) // so the handler's calls show that none is held while sending
		c := f.client(t, client.Config{Account: "acct_1"})
		const id = `order '7'; $1 é`
		remote := newRemote(t, func(w http.ResponseWriter, req *http.Request) {
			a, err := c.GetByKey(req.Context(), " "+strings.ToUpper(req.Header.Get("Idempotency-Key")))
			assert.NoError(t, err)
			assert.Equal(t, client.Submitted, a.State)
			_, err = c.Send(req.Context(), id)
			assert.ErrorIs(t, err, client.ErrUnknown, "it is under way elsewhere")
			answer(201, "done", "Request-Id", "req_9")(w, req)
		})
		req := post(remote.URL+"/orders?side=buy", "100")
		req.Host = "api.example"
		req.Header.Set("Note", "a&b=caf\xe9")

		first, err := c.Do(t.Context(), id, req)
		require.NoError(t, err)
		assert.Regexp(t, `^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`, first.Key)
		assert.Equal(t, "POST "+remote.URL+"/orders", first.Endpoint)
		assert.Equal(t, "done", string(first.Result.Body))
		assert.Equal(t, "req_9", first.RemoteRequestID)
		assert.NotZero(t, first.ResolvedAt)

		again, err := f.client(t, client.Config{Account: "acct_1"}).Do(t.Context(), id, req)
		require.NoError(t, err)
		assert.Equal(t, first, again)
		require.Len(t, remote.requests(), 1)
		got := remote.requests()[0]
		assert.Equal(t, "api.example/orders?side=buy a&b=caf\xe9 100", got.Host+got.RequestURI+" "+got.Header.Get("Note")+" "+got.body)
		assert.Contains(t, f.logs.String(), `"account":"acct_1","id":"`+id+`","key":"`+first.Key+`","endpoint":"`+first.Endpoint+
			`","attempt":1,"category":"success","status":201,"remote_request_id":"req_9"`)
	})
}

func TestTheSameIDWithAnotherRequestIsAMismatch(t *testing.T) {
	f := onOne(t)
	remote := newRemote(t, created)
	c := f.client(t, client.Config{})
	do := func(edit func(*http.Request)) error {
		req := post(remote.URL+"/orders?a=1&b=x+y", `{"a":1,"b":2}`)
		req.Header.Set("Content-Type", "application/json")
		edit(req)
		_, err := c.Do(t.Context(), "a", req)
		return err
	}
	require.NoError(t, do(func(*http.Request) {}))
	require.NoError(t, do(func(r *http.Request) {
		r.URL.RawQuery = "b=x%20y&a=1"
		r.Header = http.Header{"content-type": {"Application/JSON ; charset=UTF-8"}, "Traceparent": {"new"}}
	}))
	for part, edit := range map[string]func(*http.Request){
		"method":       func(r *http.Request) { r.Method = http.MethodPut },
		"host":         func(r *http.Request) { r.Host = "other" },
		"path":         func(r *http.Request) { r.URL.Path = "/refunds" },
		"query":        func(r *http.Request) { r.URL.RawQuery = "a=2&b=x+y" },
		"Content-Type": func(r *http.Request) { r.Header.Set("Content-Type", "text/plain") },
		"member order": func(r *http.Request) { r.Body = io.NopCloser(strings.NewReader(`{"b":2,"a":1}`)) },
	} {
		err := do(edit)
		requireOutcome(t, client.ErrMismatch, err)
		assert.ErrorContains(t, err, part)
	}
	assert.Len(t, remote.requests(), 1)
}

func TestABadRequestIsRefusedBeforeItIsJournalled(t *testing.T) {
	f := onOne(t)
	remote := newRemote(t, created)
	c := f.client(t, client.Config{MaxRequestBytes: 8})
	for cause, edit := range map[string]func(*http.Request){
		"its own Idempotency-Key": func(r *http.Request) { r.Header["idempotency-key"] = []string{"mine"} },
		"URL is nil":              func(r *http.Request) { r.URL = nil },
		"must begin with http":    func(r *http.Request) { r.URL.Scheme = "ftp" },
		"URL is malformed":        func(r *http.Request) { r.URL.RawQuery = "a=b c" },
		"URL is over":             func(r *http.Request) { r.URL.RawQuery = strings.Repeat("a", 1<<16) },
		"not an HTTP method":      func(r *http.Request) { r.Method = "BUY NOW" },
		"not a host":              func(r *http.Request) { r.Host = "a\r\nb" },
		"line break":              func(r *http.Request) { r.Header.Set("Note", "a\r\nAdmin: 1") },
		"header is over":          func(r *http.Request) { r.Header.Set("Note", strings.Repeat("a", 1<<16)) },
		"trailers":                func(r *http.Request) { r.Trailer = http.Header{"Sum": nil} },
		"ContentLength is 5":      func(r *http.Request) { r.ContentLength = 5 },
		"MaxRequestBytes":         func(r *http.Request) { r.Body, r.ContentLength = io.NopCloser(strings.NewReader("123456789")), -1 },
	} {
		req := post(remote.URL, "buy")
		edit(req)
		_, err := c.Do(t.Context(), "a", req)
		assert.ErrorContains(t, err, cause)
	}
	for _, id := range []string{"", " ", "a\x00", "\xff", strings.Repeat("a", 256)} {
		_, err := c.Do(t.Context(), id, post(remote.URL, ""))
		assert.ErrorContains(t, err, "ID must be")
	}
	assert.Zero(t, f.count(t, "idempotency_actions"))
	assert.Empty(t, remote.requests())
}

func TestABadConfigNamesItsField(t *testing.T) {
	f := onOne(t)
	for field, config := range map[string]client.Config{
		"Account": {Account: "a\n"}, "Header": {Header: "Key: "}, "HTTPClient": {HTTPClient: &http.Client{Timeout: -1}},
		"KeyLifetime": {KeyLifetime: -1}, "MaxAttempts": {MaxAttempts: -1}, "SendWithin": {SendWithin: -1},
		"MinBackoff": {MinBackoff: time.Minute, MaxBackoff: time.Second}, "MaxBackoff": {MaxBackoff: -1}, "UnknownAfter": {UnknownAfter: -1},
		"Concurrency": {Concurrency: -1}, "Retention": {Retention: -1},
		"MaxRequestBytes": {MaxRequestBytes: 1 << 40}, "MaxResponseBytes": {MaxResponseBytes: -1},
	} {
		_, err := client.New(t.Context(), f.db, config)
		assert.ErrorContains(t, err, "Config."+field)
	}
}

func TestAClientSeesOnlyItsAccount(t *testing.T) {
	onEach(t, func(t *testing.T, f *fixture) {
		remote := newRemote(t, created)
		ours, theirs := f.client(t, client.Config{Account: "ours"}), f.client(t, client.Config{Account: "theirs"})
		f.prepare(t, theirs, remote.URL, "a")

		_, err := ours.Get(t.Context(), "a")
		assert.ErrorIs(t, err, client.ErrNotFound)
		_, err = ours.GetByKey(t.Context(), get(t, theirs, "a").Key)
		assert.ErrorIs(t, err, client.ErrNotFound)
		_, err = ours.Send(t.Context(), "a")
		assert.ErrorIs(t, err, client.ErrNotFound)
		_, err = ours.Apply(t.Context(), "a", client.Update{State: client.Rejected})
		assert.ErrorIs(t, err, client.ErrNotFound)
		unresolved, err := ours.Unresolved(t.Context())
		require.NoError(t, err)
		assert.Empty(t, unresolved)
		require.NoError(t, ours.Reconcile(t.Context()))
		assert.Empty(t, remote.requests())

		_, err = ours.Do(t.Context(), "a", post(remote.URL, "another request"))
		require.NoError(t, err)
		assert.Equal(t, client.Prepared, get(t, theirs, "a").State)
	})
}

func TestAPreparedActionIsSentOnlyIfItCommits(t *testing.T) {
	onEach(t, func(t *testing.T, f *fixture) {
		remote := newRemote(t, created)
		c := f.client(t, client.Config{})
		tx, err := f.db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		_, err = c.Prepare(t.Context(), tx, "a", post(remote.URL, "rolled back"))
		require.NoError(t, err)
		_, err = c.Send(t.Context(), "a")
		assert.ErrorIs(t, err, client.ErrNotFound)
		require.NoError(t, c.Reconcile(t.Context()))
		require.NoError(t, tx.Rollback())

		f.inTx(t, func(tx *sql.Tx) {
			first, err := c.Prepare(t.Context(), tx, "a", post(remote.URL, "committed"))
			require.NoError(t, err)
			again, err := c.Prepare(t.Context(), tx, "a", post(remote.URL, "committed"))
			require.NoError(t, err)
			assert.Equal(t, first, again)
			_, err = c.Prepare(t.Context(), tx, "a", post(remote.URL, "other"))
			assert.ErrorIs(t, err, client.ErrMismatch)
		})
		_, err = c.Send(t.Context(), "a")
		require.NoError(t, err)
		require.Len(t, remote.requests(), 1)
		assert.Equal(t, "committed", remote.requests()[0].body)
	})
}

func TestConcurrentCallsSendOnce(t *testing.T) {
	onEach(t, func(t *testing.T, f *fixture) {
		if f.source.IsPostgres() {
			f.db = f.source.Serializable().Open(t)
		}
		remote := newRemote(t, created)
		c := f.client(t, client.Config{})
		for _, id := range names(2) {
			var calls sync.WaitGroup
			for range 8 {
				calls.Go(func() {
					if _, err := c.Do(t.Context(), id, post(remote.URL, id)); err != nil {
						assert.ErrorContains(t, err, "under way elsewhere")
					}
				})
			}
			calls.Wait()
			assert.Equal(t, client.Terminal, get(t, c, id).State)
		}
		assert.Len(t, remote.requests(), 2)
	})
}

func TestAnAnswerOutlastsAShortOutageOfTheJournal(t *testing.T) {
	t.Parallel()
	for outage, want := range map[time.Duration]error{5 * time.Second: nil, time.Hour: client.ErrUnknown} {
		source := testdb.SQLite(t)
		synctest.Test(t, func(t *testing.T) {
			f, sent := &fixture{source: source, db: source.Open(t)}, 0
			remote := roundTripper(func(*http.Request) (*http.Response, error) {
				sent++
				f.exec(t, "ALTER TABLE idempotency_actions RENAME TO away")
				time.AfterFunc(outage, func() { f.exec(t, "ALTER TABLE away RENAME TO idempotency_actions") })
				return &http.Response{StatusCode: http.StatusCreated, Body: http.NoBody}, nil
			})
			c := f.client(t, client.Config{HTTPClient: &http.Client{Transport: remote}})
			for range 2 {
				_, err := c.Do(t.Context(), "a", post("http://127.0.0.1", ""))
				requireOutcome(t, want, err)
			}
			if want != nil {
				assert.ErrorContains(t, c.Reconcile(t.Context()), "journal")
			}
			assert.Equal(t, 1, sent)
		})
	}
}

func TestAStateFromANewerReleaseIsNotSent(t *testing.T) {
	f := onOne(t)
	remote := newRemote(t, created)
	c := f.client(t, client.Config{})
	f.prepare(t, c, remote.URL, "a", "b")
	f.exec(t, "UPDATE idempotency_actions SET state = 'withdrawn' WHERE id = 'a'")
	assert.ErrorContains(t, c.Reconcile(t.Context()), "does not know")
	require.Len(t, remote.requests(), 1)
	assert.Equal(t, "b", remote.requests()[0].body)
}

func TestPruneRemovesOnlyOldFinalActions(t *testing.T) {
	onEach(t, func(t *testing.T, f *fixture) {
		c, other := f.client(t, client.Config{Retention: time.Hour}), f.client(t, client.Config{Account: "other"})
		add := func(c *client.Client, id string, state client.State) {
			f.prepare(t, c, "http://127.0.0.1", id)
			_, err := c.Apply(t.Context(), id, client.Update{State: state})
			require.NoError(t, err)
		}
		for _, state := range []client.State{client.Prepared, client.Submitted, client.Unknown, client.Acknowledged, client.Terminal, client.Rejected} {
			add(c, string(state), state)
		}
		add(other, "terminal", client.Terminal)
		f.age(t, 2*time.Hour)
		add(c, "recent", client.Terminal)

		pruned, err := c.Prune(t.Context())
		require.NoError(t, err)
		assert.EqualValues(t, 2, pruned)
		assert.Equal(t, 6, f.count(t, "idempotency_actions"))
		unresolved, err := c.Unresolved(t.Context())
		require.NoError(t, err)
		assert.Len(t, unresolved, 4)
		assert.Equal(t, client.Terminal, get(t, c, "recent").State)
	})
}

func TestTheUsersOwnToolCanApplyTheMigrations(t *testing.T) {
	onEach(t, func(t *testing.T, f *fixture) {
		_, err := client.New(t.Context(), f.db, client.Config{SkipMigrations: true})
		require.ErrorContains(t, err, "client/migrations/"+f.dialect())

		files, err := filepath.Glob("migrations/" + f.dialect() + "/*.sql")
		require.NoError(t, err)
		for _, file := range files {
			f.execFile(t, file)
		}
		_, err = f.client(t, client.Config{SkipMigrations: true}).Do(t.Context(), "a", post(newRemote(t, created).URL, ""))
		require.NoError(t, err)
		assert.Equal(t, client.Terminal, get(t, f.client(t, client.Config{}), "a").State)
	})
}

func (f *fixture) dialect() string {
	if f.source.IsPostgres() {
		return "postgres"
	}
	if f.source.IsMySQL() {
		return "mysql"
	}
	return "sqlite"
}

func (f *fixture) execFile(t *testing.T, name string) {
	t.Helper()
	statements, err := os.ReadFile(name)
	require.NoError(t, err)
	source := f.source
	if source.IsMySQL() {
		source = source.With("multiStatements=true")
	}
	_, err = source.Open(t).ExecContext(t.Context(), string(statements))
	require.NoError(t, err)
}

func TestAHeaderThatChangesTheMeaningIsAMismatch(t *testing.T) {
	f := onOne(t)
	remote := newRemote(t, created)
	c := f.client(t, client.Config{})
	do := func(id string, header http.Header) error {
		req := post(remote.URL, "")
		req.Header = header
		_, err := c.Do(t.Context(), id, req)
		return err
	}
	for _, name := range []string{"Stripe-Account", "Stripe-Context", "Stripe-Version", "Square-Version", "If-Match", "X-Tenant"} {
		require.NoError(t, do(name, http.Header{name: {"first"}}))
		require.NoError(t, do(name, http.Header{strings.ToLower(name): {"first "}}))
		for _, header := range []http.Header{{name: {"second"}}, {}} {
			err := do(name, header)
			requireOutcome(t, client.ErrMismatch, err)
			assert.ErrorContains(t, err, name)
			assert.NotContains(t, err.Error(), "second")
		}
	}
	require.NoError(t, do("a", nil))
	requireOutcome(t, client.ErrMismatch, do("a", http.Header{"Stripe-Account": {"acct_b"}}))
	for name := range strings.FieldsSeq(`Traceparent Tracestate Baggage X-B3-Sampled X-Amzn-Trace-Id X-Request-Id X-Correlation-Id
		User-Agent Accept Accept-Encoding Date X-Timestamp X-Retry-Count X-Datadog-Parent-Id X-Stripe-Client-Telemetry`) {
		assert.NoError(t, do("a", http.Header{name: {"new"}}))
	}
	assert.Len(t, remote.requests(), 7)
}
