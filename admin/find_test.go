package admin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/keyring"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/store"
)

func (s *shop) found(q Query) (ids []string) {
	s.t.Helper()
	ops, err := s.Find(s.t.Context(), q)
	require.NoError(s.t, err)
	for _, op := range ops {
		ids = append(ids, op.ID)
	}
	return ids
}

func TestFind(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *shop) {
		c := &checkout{fail: true}
		inDoubt, completed := s.leave("doubt", c.run), s.leave("done", succeed)
		refund, _, function := s.refund()
		_, _ = refund.Do(t.Context(), "tenant", "k", "")
		for q, want := range map[Query]string{
			{Key: completed}: completed, {Key: "done", Scope: "user:42"}: completed, {Key: ` "done" `, Scope: " 42"}: completed,
			{Key: "doubt"}: inDoubt, {Key: c.key}: inDoubt, {Key: "k", Scope: "tenant"}: function,
			{Scope: "42"}: inDoubt, {Scope: "tenant"}: function, {Function: "refund"}: function, {Step: "charge"}: inDoubt,
			{Route: "/payments"}: inDoubt, {Route: "post /{any}"}: inDoubt, {Scope: digestOf("tenant")}: function,
		} {
			assert.Equal(t, []string{want}, s.found(q), q)
		}
		for _, q := range []Query{{Key: "doubt", Scope: "43"}, {Scope: "43"}, {Step: "reserve"}, {Route: "PUT /payments"}, {Function: "other"}} {
			assert.Empty(t, s.found(q), q)
		}

		_, err := once.Define(s.guard, "quick", func(context.Context, int) (int, error) { return 0, nil }).Do(t.Context(), "tenant", "q", 0)
		require.NoError(t, err)
		assert.Len(t, s.found(Query{Key: "q", Scope: "tenant", Function: "quick"}), 1)
		s.cfg.Functions = []string{"quick"}
		assert.Len(t, s.found(Query{Key: "q", Scope: "tenant"}), 1)
	})
}

// Users choose their keys, so a key can be the ID of somebody else's operation.
func TestFindKeepsToTheScope(t *testing.T) {
	s := newShop(t, Config{})
	refund, _, others := s.refund()
	_, _ = refund.Do(t.Context(), "tenant", "k", "")
	own := s.leave(others, crash)
	for scope, want := range map[string][]string{"42": {own}, "tenant": {others}, "": {others, own}} {
		assert.ElementsMatch(t, want, s.found(Query{Key: others, Scope: scope}), scope)
	}
}

func TestRequestAndFunctionShareAKey(t *testing.T) {
	inMemory(t, func(t *testing.T, s *shop) {
		s.pay("k", succeed)
		refund, _, _ := s.refund()
		_, _ = refund.Do(t.Context(), "user:42", "k", "")
		assert.Len(t, s.found(Query{Key: "k", Scope: "42"}), 2)
		_, page := s.serve().send(asBrowser, "?key=k&scope=42", "")
		assert.Contains(t, page, ">Request</a>")
		assert.Contains(t, page, ">Function <bdi>refund</bdi></a>")
	})
}

func TestFilterByAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, Config{})
		old := s.leave("old", crash)
		time.Sleep(2 * time.Hour)
		fresh := s.leave("new", crash)
		assert.Equal(t, []string{old}, s.found(Query{OlderThan: time.Hour}))
		assert.Equal(t, []string{fresh}, s.found(Query{NewerThan: time.Hour, Scope: "42"}))
	})
}

func TestPagingShowsEachDoubtOnce(t *testing.T) { onServers(t, testPaging) }

func testPaging(t *testing.T, s *shop) {
	var want []string
	doubts, position := pageSize+4, "51–54 of 54"
	if testenv.Full() {
		doubts, position = 5000, "51–100 of up to 5000"
	} else if _, isCheap := s.cfg.Store.(*idempotency.MemoryStore); isCheap {
		doubts, position = readWhole+1, "51–100 of up to 201"
	}
	for i := range doubts {
		want = append(want, s.leave(fmt.Sprint(i), crash))
	}
	site := s.serve()
	assert.ElementsMatch(t, want, s.found(Query{Scope: "42"}))
	_, page := site.send(asBrowser, site.overview("?scope=42").Next, "")
	assert.Contains(t, page, position)

	var got []string
	cleared := 0
	for query := "?"; query != ""; {
		list := site.overview(query)
		if s.index != nil { // or a long list counts what was cleared too
			assert.Equal(t, []int{len(want) - cleared, len(got) - cleared + 1}, []int{list.Count, list.From})
		}
		for i, op := range list.Operations {
			if got = append(got, op.ID); i%10 == 9 { // also the one that the next page begins after
				require.NoError(t, s.Clear(t.Context(), op.ID, byAlice))
				cleared++
			}
		}
		query = list.Next
	}
	assert.ElementsMatch(t, want, got)
}

// slowStore takes a second for each entry.
type slowStore struct{ *idempotency.MemoryStore }

func (s slowStore) Inspect(ctx context.Context, id string) (store.Entry, error) {
	time.Sleep(time.Second)
	return s.MemoryStore.Inspect(ctx, id)
}

func TestLongSearchGoesOnInTheNextPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, Config{Store: slowStore{idempotency.NewMemoryStore()}})
		for i := range readWhole {
			s.leave(fmt.Sprint(i), crash)
		}
		time.Sleep(time.Second)
		c := &checkout{fail: true}
		want := s.leave("last", c.run)
		for _, q := range []Query{{Step: "charge"}, {Key: c.key}} {
			page, err := s.Search(t.Context(), q)
			require.Empty(t, page.Operations)
			for err == nil && page.Next != "" {
				q.After = page.Next
				page, err = s.Search(t.Context(), q)
			}
			require.NoError(t, err)
			require.Len(t, page.Operations, 1)
			assert.Equal(t, want, page.Operations[0].ID)
		}
	})
}

func TestSearchForAStepKeySaysWhatItCovered(t *testing.T) {
	s := newShop(t, Config{})
	var key string
	s.pay("k", func(ctx context.Context) error {
		_, err := once.Step(ctx, "charge", func(_ context.Context, k string) (int, error) {
			key = k
			assert.Len(t, s.found(Query{Key: key, Scope: "42"}), 1, "while it runs")
			return 1, nil
		})
		return err
	})
	for _, accept := range []string{asCurl, asBrowser} {
		status, body := s.serve().send(accept, "?key="+key, "")
		assert.Equal(t, 404, status)
		assert.Contains(t, body, "running or have completed were not searched")
		assert.NotContains(t, body, "never ran")
	}
}

// A kms is a Cipher that can be down.
type kms struct {
	keyring.Cipher
	down atomic.Bool
}

func newKMS(t *testing.T) *kms {
	ring, err := keyring.New(bytes.Repeat([]byte{1}, 32))
	require.NoError(t, err)
	return &kms{Cipher: ring}
}

func (k *kms) Decrypt(ciphertext, associated []byte) ([]byte, error) {
	if k.down.Load() {
		return nil, errCut
	}
	return k.Cipher.Decrypt(ciphertext, associated)
}

func TestKeyServiceIsDown(t *testing.T) {
	cipher := newKMS(t)
	s := newShop(t, Config{Cipher: cipher})
	id := s.leave("k", crash)
	cipher.down.Store(true)
	s = newShop(t, s.cfg)

	_, err := s.Find(t.Context(), Query{Key: "k"})
	assert.ErrorIs(t, err, errCut)
	for query, want := range map[string]int{"?key=k": 503, "?scope=42": 503, "?id=" + id: 200} {
		for _, accept := range []string{asCurl, asBrowser} {
			status, body := s.serve().send(accept, query, "")
			assert.Equal(t, want, status, query)
			assert.Contains(t, body, "Try again later")
			assert.NotRegexp(t, "Forget|Nothing was found", body)
		}
	}
}

func TestSearchHasALinkWithoutTheCredential(t *testing.T) {
	s := newShop(t, Config{})
	mw, err := idempotency.New(idempotency.Config{Store: s.cfg.Store, Logger: quiet, UserID: idempotency.UserFromHeader("X-Api-Key")})
	require.NoError(t, err)
	pay := func(credential, key string, h http.HandlerFunc) {
		defer func() { _ = recover() }()
		r := httptest.NewRequest(http.MethodPost, "/", nil)
		r.Header = http.Header{"Idempotency-Key": {key}, "X-Api-Key": {credential}}
		mw.Handler(h).ServeHTTP(httptest.NewRecorder(), r)
	}
	link := func(fields string) string {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", strings.NewReader("action=find&"+fields))
		s.Handler().ServeHTTP(w, r)
		require.Equal(t, http.StatusSeeOther, w.Code)
		assert.NotContains(t, w.Header().Get("Location"), "sk_")
		return w.Header().Get("Location")
	}
	pay("sk_1", "paid", func(http.ResponseWriter, *http.Request) {})
	paid, early, tenant := link("scope=sk_1&key=paid"), link("scope=sk_2"), link("scope=tenant")
	pay("sk_2", "cut", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	refund, _, _ := s.refund()
	_, _ = refund.Do(t.Context(), "tenant", "k", "")
	for link, key := range map[string]string{paid: "paid", early: "cut", tenant: "k"} {
		ops := s.serve().overview(link).Operations
		require.Len(t, ops, 1, link)
		assert.Equal(t, key, ops[0].Key)
	}
	assert.Equal(t, "?scope=tenant", link("scope=tenant"))
}

func TestOddKeysAreQuotedAndFound(t *testing.T) {
	s := newShop(t, Config{})
	site := s.serve()
	for key, want := range map[string]string{
		"pay-\u202e1001": `"pay-\u202e1001"`, "pay-\xff": `"pay-\xff"`, "pay\u200b-1": `"pay\u200b-1"`, "pay\u3164": `"pay\u3164"`, "zahlung-ä": "zahlung-ä",
	} {
		id := s.leave(key, crash)
		_, page := site.send(asBrowser, "?id="+id, "")
		assert.Contains(t, html.UnescapeString(page), "<bdi>"+want+"</bdi>")
		assert.NotContains(t, page, "\u202e")
		assert.Equal(t, quoted(key), s.inspect(id).QuotedKey)
		for _, typed := range []string{key, want} {
			assert.Equal(t, id, site.overview("?key=" + url.QueryEscape(typed)).Operations[0].ID)
		}
	}
}

// Entries without tags, as earlier releases stored them, are candidates for every search.
func TestStepKeyIsFoundAmongManyOldEntries(t *testing.T) {
	s, c := newShop(t, Config{}), &checkout{fail: true}
	for i := range readWhole + 1 {
		claim := store.Claim{ID: s.mw.ID("old", fmt.Sprint(i)), LockTTL: time.Minute, CacheDuration: time.Hour}
		require.NoError(t, s.cfg.Store.Abandon(t.Context(), claim))
	}
	id := s.leave("k", c.run)
	page, err := s.Search(t.Context(), Query{Key: c.key})
	require.NoError(t, err)
	require.Len(t, page.Operations, 1)
	assert.Equal(t, id, page.Operations[0].ID)
}

func TestJSONHasNothingThatATerminalObeys(t *testing.T) {
	s := newShop(t, Config{})
	const key, text = "pay-\u202e1\U000e0041-ä", "no \u009b2J\x7f funds"
	f := once.Define(s.guard, "f", func(context.Context, int) (int, error) { return 0, once.Final(errors.New(text)) })
	_, _ = f.Do(t.Context(), "", key, 0)
	site, query := s.serve(), "?function=f&key="+url.QueryEscape(key)
	_, body := site.send(asCurl, query, "")
	assert.NotRegexp(t, "[\x7f\u009b\u202e\U000e0041]", body)
	assert.Contains(t, body, "ä")
	op := site.overview(query).Operations[0]
	assert.Equal(t, []string{key, text}, []string{op.Key, op.FinalError})
}
