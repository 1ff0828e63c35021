package admin

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/store"
)

const (
	asCurl    = "*/*"
	asBrowser = "text/html,*/*;q=0.8"
)

type site struct {
	t   *testing.T
	url string
}

func (s *shop) serve() site {
	mux := http.NewServeMux()
	mux.Handle("/deep/ops/", http.StripPrefix("/deep/ops", s.Handler()))
	server := httptest.NewServer(mux)
	s.t.Cleanup(server.Close)
	return site{s.t, server.URL + "/deep/ops/"}
}

// send is a GET without a body, and otherwise a POST.
func (s site) send(accept, query, body string, header ...string) (int, string) {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	r, err := http.NewRequestWithContext(s.t.Context(), method, s.url+query, strings.NewReader(body))
	require.NoError(s.t, err)
	r.Header.Set("Accept", accept)
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	resp, err := http.DefaultClient.Do(r)
	require.NoError(s.t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(s.t, err)
	return resp.StatusCode, string(text)
}

func (s site) overview(query string) (list overview) {
	status, body := s.send(asCurl, query, "")
	require.Equal(s.t, 200, status, body)
	require.NoError(s.t, json.Unmarshal([]byte(body), &list))
	return list
}

// formOf returns the hidden fields of the page's first form for an action, with a reason.
func formOf(t *testing.T, page, action string) url.Values {
	_, rest, found := strings.Cut(page, `name="action" value="`+action+`"`)
	require.True(t, found, "no form for %s", action)
	rest, _, _ = strings.Cut(rest, "</form>")
	values := url.Values{"action": {action}, "reason": {"looked it up"}}
	for _, m := range regexp.MustCompile(`type="hidden" name="(\w+)" value="([^"]*)"`).FindAllStringSubmatch(rest, -1) {
		values.Set(m[1], html.UnescapeString(m[2]))
	}
	return values
}

func TestOnlyOperatorsSeeOrChangeAnything(t *testing.T) {
	s := newShop(t, Config{})
	id := s.leave("private-key", crash)
	verdict := "action=clear&reason=r&id=" + id
	for _, header := range [][]string{{"Sec-Fetch-Site", "cross-site"}, {"Origin", "https://other.test"}} {
		status, _ := s.serve().send(asBrowser, "", verdict, header...)
		assert.Equal(t, 403, status)
	}
	status, _ := s.serve().send(asCurl, "?"+verdict, "")
	assert.Equal(t, 400, status, "a GET changes nothing")

	for _, operator := range []func(*http.Request) (string, bool){
		nil, func(*http.Request) (string, bool) { return "eve", false }, func(*http.Request) (string, bool) { return " ", true },
	} {
		a, err := New(Config{Store: s.cfg.Store, Operator: operator, Logger: quiet})
		require.NoError(t, err)
		for _, body := range []string{"", verdict} {
			_, text := (&shop{Admin: a, t: t}).serve().send(asCurl, "", body)
			assert.True(t, json.Valid([]byte(text)), text)
			status, text := (&shop{Admin: a, t: t}).serve().send(asBrowser, "", body)
			assert.Equal(t, 403, status)
			assert.NotContains(t, text, "private-key")
		}
	}
	assert.Len(t, s.list(), 1)
}

func TestKeysStayTextAndBodiesStayHidden(t *testing.T) {
	s := newShop(t, Config{})
	const key = `<b>bold</b>&'{{.}}`
	ids := []string{s.leave(key, (&checkout{fail: true}).run), s.leave("done", succeed)}
	refund, _, function := s.refund()
	_, _ = refund.Do(t.Context(), "tenant", "k", "secret input")
	site := s.serve()
	for _, query := range []string{"", "?id=" + ids[0], "?id=" + ids[1], "?id=" + function, "?key=" + url.QueryEscape(key)} {
		for _, accept := range []string{asCurl, asBrowser} {
			status, body := site.send(accept, query, "")
			assert.Equal(t, 200, status)
			assert.NotContains(t, body, "<b>")
			assert.NotContains(t, body, "secret")
		}
	}
	ops := site.overview("").Operations
	assert.Contains(t, []string{ops[0].Key, ops[1].Key}, key)
}

func TestSettlingWithCurl(t *testing.T) {
	s := newShop(t, Config{})
	site, id := s.serve(), s.leave("k", crash)
	for _, c := range []struct {
		body   string
		status int
		want   string
	}{
		{"action=confirm&id=" + id, 400, "reason must"},
		{"action=confirm&reason=r", 400, "id must"},
		{"action=confirm&reason=r&status=ok&id=" + id, 400, "whole number"},
		{"action=confirm&reason=r&status=201&bdoy=x&id=" + id, 400, "bdoy"},
		{"action=confirm&action=clear&reason=r&id=" + id, 400, "twice"},
		{"action=confirm&reason=r&body=" + strings.Repeat("x", maxPost), 413, "too large"},
		{"action=forget&id=" + id, 400, "action must"},
		{"action=clear&reason=r&runs=2&id=" + id, 409, "changed"},
		{"action=find&key=other", 404, "only by its key together with its user"},
		{"action=find&scope=42&key=k", 200, id},
		{`{"action":"confirm","id":"` + id + `","Reason":"r","by":"mallory","status":201,"body":{"id":7}}`, 200, `"by": "alice"`},
		{"action=clear&reason=r&id=" + id, 409, "alice"},
	} {
		status, body := site.send(asCurl, "", c.body)
		assert.Equal(t, c.status, status, c.want)
		assert.Contains(t, body, c.want)
	}
	assert.JSONEq(t, `{"id":7}`, s.pay("k", crash).Body.String())
}

func TestOldPageIsRefusedAndASlipLosesNothing(t *testing.T) {
	s := newShop(t, Config{})
	site, id := s.serve(), s.leave("k", (&checkout{fail: true}).run)
	_, page := site.send(asBrowser, "?id="+id, "")
	confirm := formOf(t, page, "confirm")
	assert.Equal(t, []string{"1", "charge"}, []string{confirm.Get("runs"), confirm.Get("step")})

	confirm.Set("body", "[1999]")
	status, body := site.send(asBrowser, "", confirm.Encode())
	assert.Equal(t, 400, status)
	assert.Contains(t, body, ">[1999]</textarea>")
	assert.Contains(t, body, `value="looked it up"`)

	require.NoError(t, s.Clear(t.Context(), id, byBob.step("charge")))
	confirm.Set("body", `{"id":"ch_2"}`)
	status, body = site.send(asBrowser, "", confirm.Encode())
	assert.Equal(t, 409, status)
	assert.Regexp(t, `has changed.*bob cleared step "charge".*read the statement`, html.UnescapeString(body))
	assert.Contains(t, html.UnescapeString(body), `>{"id":"ch_2"}</textarea>`)
	assert.Len(t, s.inspect(id).Verdicts, 1)
}

func TestConfirmIsShownBeforeItCounts(t *testing.T) {
	s := newShop(t, Config{})
	site, request, steps := s.serve(), s.leave("request", crash), s.leave("steps", (&checkout{fail: true}).run)
	for _, c := range []struct{ id, status, body, want string }{
		{request, "", "", "409 idempotency_unreplayable"},
		{request, "201", "", "The body is empty."},
		{steps, "", "null", "The body is null"},
		{steps, "", "{ }", "will be zero: cents, id"},
		{request, "201", "\r\n two lines \r\n", "Content-Type: text/plain; charset=utf-8, and this body of 13 bytes"},
	} {
		_, page := site.send(asBrowser, "?id="+c.id, "")
		confirm := formOf(t, page, "confirm")
		confirm["status"], confirm["body"] = []string{c.status}, []string{c.body}
		for _, accept := range []string{asCurl, asBrowser} {
			status, preview := site.send(accept, "", confirm.Encode())
			assert.Equal(t, 200, status)
			assert.Contains(t, preview, strings.TrimSuffix(c.want, "13 bytes"))
			page = preview
		}
		assert.Contains(t, page, c.want)
		assert.Empty(t, s.inspect(c.id).Verdicts)
		if c.body == "\r\n two lines \r\n" {
			_, page = site.send(asBrowser, "", formOf(t, page, "confirm").Encode())
			assert.Contains(t, page, "The verdict is stored.")
		}
	}
	assert.Equal(t, "\n two lines \n", s.pay("request", crash).Body.String())
}

func TestOneVerdictForMany(t *testing.T) {
	inMemory(t, func(t *testing.T, s *shop) {
		site, other := s.serve(), s.leave("other", crash)
		var ids []string
		for i := range pageSize + 2 {
			ids = append(ids, s.leave(fmt.Sprint(i), (&checkout{fail: true}).run))
		}
		post := func(fields string) (bulk bulkView) {
			status, body := site.send(asCurl, "", "action=clear&step=charge&reason=outage&"+fields)
			require.Equal(t, 200, status, body)
			require.NoError(t, json.Unmarshal([]byte(body), &bulk))
			return bulk
		}
		preview := post("all=1")
		assert.Equal(t, []any{true, len(ids), 0}, []any{preview.Preview, preview.Given, preview.Refused})
		assert.Empty(t, s.audit(AuditQuery{}))

		require.NoError(t, s.Confirm(t.Context(), ids[0], byBob.step("charge").with(0, `{"id":"ch_1"}`)))
		for range 2 {
			given := post("ids=" + preview.IDs + "," + other)
			assert.Equal(t, []int{len(ids) - 1, 2}, []int{given.Given, given.Refused})
			i := slices.IndexFunc(given.Results, func(r planRow) bool { return r.Operation.ID == ids[0] })
			assert.Contains(t, given.Results[i].Error, "bob confirmed")
		}
		assert.Len(t, s.audit(AuditQuery{By: "alice"}), len(ids)-1)
		assert.Equal(t, StepNotDone, s.inspect(ids[1]).Steps[1].State)
	})
}

func TestLongAndFailingLists(t *testing.T) {
	st := troubled{idempotency.NewMemoryStore(), map[string]error{}}
	s := newShop(t, Config{Store: st})
	site := s.serve()
	_, page := site.send(asBrowser, "", "")
	assert.Contains(t, page, "Nothing is in doubt.")

	for i := range 2*pageSize + 1 {
		s.leave(fmt.Sprint(i), crash)
	}
	var paged []Operation
	for query := "?"; query != ""; {
		list := site.overview(query)
		assert.Equal(t, 2*pageSize+1, list.Count)
		assert.LessOrEqual(t, len(list.Operations), pageSize)
		paged, query = append(paged, list.Operations...), list.Next
	}
	for i, op := range s.list() {
		assert.Equal(t, op.ID, paged[i].ID)
	}
	assert.Len(t, paged, 2*pageSize+1)

	st.faults[paged[0].ID] = store.ErrCorruptRecord
	status, page := site.send(asBrowser, "?id="+paged[0].ID, "")
	assert.Equal(t, 200, status)
	assert.Contains(t, page, "It takes no verdict.")
	assert.NotContains(t, page, "until settled", "its expiry is not known")

	st.faults[paged[0].ID] = errCut
	status, page = site.send(asBrowser, "", "")
	assert.Equal(t, 503, status)
	assert.Contains(t, page, "This list is incomplete.")
}

// stranded returns a client whose action "payout-7" has used up its attempts on a remote that is down, but up afterwards.
func stranded(t *testing.T, account string, keyLifetime time.Duration) (_ *client.Client, sent *atomic.Int32) {
	return strandedWith(t, client.Config{Account: account, KeyLifetime: keyLifetime}, func(n int32) bool { return n == 1 })
}

func strandedWith(t *testing.T, cfg client.Config, fails func(request int32) bool) (_ *client.Client, sent *atomic.Int32) {
	sent = new(atomic.Int32)
	remote := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if fails(sent.Add(1)) {
			http.Error(w, "secret trace", http.StatusInternalServerError)
		}
	}))
	t.Cleanup(remote.Close)
	cfg.MaxAttempts, cfg.Logger = 1, quiet
	c, err := client.New(t.Context(), testdb.SQLite(t).Open(t), cfg)
	require.NoError(t, err)
	r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, remote.URL+"/payouts?secret=1", strings.NewReader("secret"))
	require.NoError(t, err)
	_, err = c.Do(t.Context(), "payout-7", r)
	require.ErrorIs(t, err, client.ErrUnknown)
	return c, sent
}

func TestActionsAndRetry(t *testing.T) {
	t.Parallel()
	safe, safeSent := stranded(t, "stripe", 24*time.Hour)
	unsafe, unsafeSent := stranded(t, "bank", 0)
	s := newShop(t, Config{Clients: []*client.Client{unsafe, safe}})
	site := s.serve()
	_, page := site.send(asBrowser, "", "")
	assert.NotContains(t, page, "secret")
	assert.Equal(t, 1, strings.Count(page, ">Retry</button>"))

	status, _ := site.send(asCurl, "", "action=retry&account=bank&id=payout-7")
	assert.Equal(t, 409, status)
	status, page = site.send(asBrowser, "", formOf(t, page, "retry").Encode())
	assert.Equal(t, 200, status)
	assert.Contains(t, page, "payout-7 is now terminal, after 2 attempts.")
	assert.Equal(t, []int32{2, 1}, []int32{safeSent.Load(), unsafeSent.Load()})
	assert.Contains(t, s.logs.String(), "account=stripe id=payout-7 by=alice")

	contradict(t, safe)
	clients := site.overview("").Clients
	assert.Equal(t, []any{client.Unknown, client.Rejected}, []any{clients[0].Actions[0].State, clients[1].Actions[0].Conflict})
}

func TestRetryThatFailsSaysSoAndIsSentOnce(t *testing.T) {
	t.Parallel()
	failing := client.Config{OnResolved: func(context.Context, *sql.Tx, client.Action) error { return errCut }}
	for _, cfg := range []client.Config{{}, failing} {
		cfg.KeyLifetime = 24 * time.Hour
		c, sent := strandedWith(t, cfg, func(n int32) bool { return n == 1 || cfg.OnResolved == nil })
		site := newShop(t, Config{Clients: []*client.Client{c}}).serve()
		_, list := site.send(asBrowser, "", "")
		for range 2 {
			_, page := site.send(asBrowser, "", formOf(t, list, "retry").Encode())
			assert.Contains(t, page, "The retry has not succeeded")
			assert.NotContains(t, page, "notice good")
			assert.EqualValues(t, 2, sent.Load())
		}
	}
}

func TestActionTakesAVerdict(t *testing.T) {
	t.Parallel()
	c, sent := stranded(t, "bank", 0)
	a, err := New(Config{Clients: []*client.Client{c}, Logger: quiet, Operator: func(*http.Request) (string, bool) { return "alice", true }})
	require.NoError(t, err)
	s := &shop{Admin: a, t: t}
	site := s.serve()
	_, old := site.send(asBrowser, "?account=bank&id=payout-7", "")
	_, page := site.send(asBrowser, "", formOf(t, old, "clear").Encode())
	assert.Contains(t, page, "The verdict is stored.")

	stale := formOf(t, old, "fail")
	stale.Del("preview")
	status, body := site.send(asBrowser, "", stale.Encode())
	assert.Equal(t, 409, status)
	assert.Contains(t, body, "What you typed")

	_, page = site.send(asBrowser, "", formOf(t, page, "confirm").Encode())
	assert.Contains(t, page, "Check this before it counts")
	_, page = site.send(asBrowser, "", formOf(t, page, "confirm").Encode())
	assert.Regexp(t, `(?s)alice.* cleared it.*alice.* confirmed it`, page)
	records := s.audit(AuditQuery{By: "alice"})
	require.Len(t, records, 2)
	assert.Equal(t, AuditRecord{At: records[1].At, By: "alice", Kind: KindConfirm, Reason: "looked it up", ID: "payout-7", Action: true, Account: "bank"}, records[1])
	assert.EqualValues(t, 1, sent.Load())
}

func TestActionIsFoundByItsIDOrKey(t *testing.T) {
	t.Parallel()
	c, _ := stranded(t, "stripe", 24*time.Hour)
	action, err := c.Retry(t.Context(), "payout-7")
	require.NoError(t, err)
	site := newShop(t, Config{Clients: []*client.Client{c}}).serve()
	for _, accept := range []string{asCurl, asBrowser} {
		for _, key := range []string{action.ID, action.Key} {
			status, body := site.send(accept, "", "action=find&key="+key)
			assert.Equal(t, 200, status)
			assert.Contains(t, body, "It took effect.")
			assert.Contains(t, body, action.Key)
			assert.NotContains(t, body, "secret")
		}
		for _, key := range []string{"other", "%00%ff", strings.Repeat("k", 5000)} {
			status, _ := site.send(accept, "", "action=find&key="+key)
			assert.Equal(t, 404, status)
		}
	}
}

// contradict says of the action that took effect that it did not.
func contradict(t *testing.T, c *client.Client) {
	_, err := c.Apply(t.Context(), "payout-7", client.Update{State: client.Rejected})
	require.NoError(t, err)
}
