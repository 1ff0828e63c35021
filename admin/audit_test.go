package admin

import (
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/store"
)

func (s *shop) audit(q AuditQuery) []AuditRecord {
	s.t.Helper()
	records, err := s.Audit(s.t.Context(), q)
	require.NoError(s.t, err)
	return records
}

func TestAuditListsByTimeAndOperator(t *testing.T) {
	onServers(t, func(t *testing.T, s *shop) {
		first, second := s.leave("1", crash), s.leave("2", (&checkout{fail: true}).run)
		require.NoError(t, s.Confirm(t.Context(), first, byAlice.with(201, "secret")))
		between := time.Now()
		require.NoError(t, s.Clear(t.Context(), second, byBob.step("charge")))
		require.Error(t, s.Clear(t.Context(), first, byBob))

		all := s.audit(AuditQuery{})
		require.Len(t, all, 2)
		assert.Equal(t, []AuditRecord{
			{At: all[0].At, By: "alice", Kind: KindConfirm, Reason: byAlice.Reason, ID: first, Status: 201},
			{At: all[1].At, By: "bob", Kind: KindClear, Reason: byBob.Reason, ID: second, Step: "charge"},
		}, all)
		assert.Equal(t, all[1:], s.audit(AuditQuery{By: "bob"}))
		assert.Equal(t, all[1:], s.audit(AuditQuery{From: between}))
		assert.Equal(t, all[:1], s.audit(AuditQuery{To: all[1].At}))
		assert.Len(t, s.list(), 1, "a record is no operation")
		assert.Empty(t, newShop(t, Config{Store: s.cfg.Store, Namespace: "other"}).audit(AuditQuery{}))
	})
}

func TestAuditOutlastsTheOperation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, Config{})
		id := s.leave("k", crash)
		require.NoError(t, s.Clear(t.Context(), id, byAlice))
		s.pay("k", succeed)
		time.Sleep(400*24*time.Hour - time.Second)
		_, err := s.Inspect(t.Context(), id)
		assert.ErrorIs(t, err, ErrNotFound)
		assert.Len(t, s.audit(AuditQuery{}), 1)
		time.Sleep(time.Minute)
		assert.Empty(t, s.audit(AuditQuery{}))
	})
}

func TestAuditPagesPartNoRecordsOfOneTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, Config{})
		for i := range pageSize + 10 {
			if i%7 == 0 {
				time.Sleep(time.Microsecond)
			}
			require.NoError(t, s.Clear(t.Context(), s.leave(fmt.Sprint(i), crash), byAlice))
		}
		var got []AuditRecord
		var sizes []int
		for query := "?view=audit"; query != ""; {
			var view auditView
			w := httptest.NewRecorder()
			s.Handler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/"+query+"&format=json", nil))
			require.NoError(t, json.Unmarshal(w.Body.Bytes(), &view))
			got, sizes, query = append(got, view.Verdicts...), append(sizes, len(view.Verdicts)), view.Next
		}
		assert.Equal(t, []int{56, 4}, sizes)
		assert.Equal(t, s.audit(AuditQuery{}), got)
	})
}

func TestAuditIsShownAndExported(t *testing.T) {
	s := newShop(t, Config{})
	require.NoError(t, s.Clear(t.Context(), s.leave("k", crash), Verdict{By: "alice", Reason: `=1+1, "x"`}))
	site, today := s.serve(), time.Now().UTC().Format(time.DateOnly)
	_, page := site.send(asBrowser, "?view=audit&by=alice&to="+today, "")
	assert.Contains(t, page, "</strong> cleared it")

	_, body := site.send(asBrowser, "?view=audit&format=csv", "")
	rows, err := csv.NewReader(strings.NewReader(body)).ReadAll()
	require.NoError(t, err)
	require.Len(t, rows, 2)
	assert.Equal(t, []string{"alice", "clear", `'=1+1, "x"`}, rows[1][1:4])

	status, _ := site.send(asCurl, "?view=audit&from=yesterday", "")
	assert.Equal(t, 400, status)
}

// flaky fails an Acquire before it, and an Amend before or after it.
type flaky struct {
	*idempotency.MemoryStore
	acquire, beforeAmend, afterAmend error
}

func (s *flaky) Acquire(ctx context.Context, c store.Claim) (store.Record, error) {
	if s.acquire != nil {
		return store.Record{}, s.acquire
	}
	return s.MemoryStore.Acquire(ctx, c)
}

func (s *flaky) Amend(ctx context.Context, a store.Amendment) error {
	if s.beforeAmend != nil {
		return s.beforeAmend
	}
	return errors.Join(s.MemoryStore.Amend(ctx, a), s.afterAmend)
}

func TestNoVerdictCountsWithoutItsRecord(t *testing.T) {
	for _, c := range []struct {
		st        flaky
		counts    bool
		uncertain []bool
	}{
		{flaky{acquire: errCut}, false, nil},
		{flaky{beforeAmend: store.ErrResponseTooLarge}, false, nil},
		{flaky{beforeAmend: errCut}, false, []bool{true}},
		{flaky{afterAmend: errCut}, true, []bool{false}},
	} {
		c.st.MemoryStore = idempotency.NewMemoryStore()
		s := newShop(t, Config{Store: c.st.MemoryStore})
		id := s.leave("k", crash)
		assert.Error(t, newShop(t, Config{Store: &c.st}).Clear(t.Context(), id, byAlice))
		assert.Equal(t, c.counts, len(s.list()) == 0)
		var uncertain []bool
		for _, r := range s.audit(AuditQuery{}) {
			uncertain = append(uncertain, r.Uncertain)
		}
		assert.Equal(t, c.uncertain, uncertain)
		assert.Zero(t, s.serve().overview("").OtherNamespaces, "a record is no operation")
	}
}

func TestErase(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *shop) {
		if s.index == nil {
			_, err := s.Erase(t.Context(), "user:42")
			assert.ErrorIs(t, err, errors.ErrUnsupported)
			return
		}
		c := &checkout{fail: true}
		resumed, unfinished := s.leave("secret key", c.run), s.leave("unfinished", crash)
		require.NoError(t, s.Confirm(t.Context(), resumed, byAlice.step("charge").with(0, `{"id":"secret","cents":1}`)))
		require.Equal(t, 201, s.pay("secret key", c.run).Code)
		s.pay("plain", succeed)
		runs := 0
		f := once.Define(s.guard, "f", func(context.Context, string) (string, error) { runs++; return "", errCut })
		for _, scope := range []string{"user:42", "ip:42"} {
			_, _ = f.Do(t.Context(), scope, "secret key", "secret input")
			require.NoError(t, s.Confirm(t.Context(), s.found(Query{Scope: scope, Function: "f"})[0], byAlice.with(0, `"secret result"`)))
		}
		own := s.found(Query{Scope: "user:42", Key: "secret key"})
		require.Len(t, own, 2)

		_, err := s.Erase(t.Context(), "42")
		assert.ErrorContains(t, err, "give the whole scope")
		done, err := s.Erase(t.Context(), "user:42")
		require.NoError(t, err)
		require.Len(t, done.Unfinished, 1)
		assert.Equal(t, []any{2, unfinished}, []any{done.Erased, done.Unfinished[0].ID})
		assert.WithinDuration(t, time.Now().Add(24*time.Hour), done.ExpiredBy, time.Hour)

		for _, id := range own {
			entry, err := s.notebook.Inspect(t.Context(), id)
			require.NoError(t, err)
			stored := entry.Label + string(entry.Response)
			for _, note := range entry.Notes {
				stored += string(note.Value)
			}
			assert.NotRegexp(t, `secret|user:42|/payments|"data"`, stored)
		}
		assert.Contains(t, s.pay("secret key", crash).Body.String(), idempotency.ErrUnreplayable.Code)
		_, err = f.Do(t.Context(), "user:42", "secret key", "secret input")
		assert.ErrorIs(t, err, idempotency.ErrUnreplayable)
		got, err := f.Do(t.Context(), "ip:42", "secret key", "secret input")
		assert.Equal(t, []any{"secret result", nil, 2}, []any{got, err, runs})
		assert.ErrorIs(t, s.mw.Forget(t.Context(), resumed), store.ErrHasSteps)
		assert.Len(t, s.audit(AuditQuery{}), 3)
	})
}

func TestEraseOnThePage(t *testing.T) {
	s := newShop(t, Config{})
	s.pay("done", new(checkout).run)
	s.pay("cut", crash)
	site := s.serve()
	for _, request := range [][2]string{{"?action=erase&scope=user:42&reason=r", ""}, {"", "action=erase&scope=user:42"}, {"", "action=erase&reason=r"}} {
		status, _ := site.send(asCurl, request[0], request[1])
		assert.Equal(t, 400, status)
	}
	assert.Equal(t, 201, s.pay("done", crash).Code)

	_, page := site.send(asBrowser, "?view=erase", "")
	erase := formOf(t, page, "erase")
	erase.Set("scope", "user:42")
	_, page = site.send(asBrowser, "", erase.Encode())
	assert.Regexp(t, `(?s)1 operation erased.*unfinished.*cut`, page)
	assert.Equal(t, 409, s.pay("done", crash).Code)
	_, body := site.send(asCurl, "", erase.Encode())
	assert.Contains(t, body, `"erased": 0`)
}

func TestEraseAfterAFailOrAClear(t *testing.T) {
	inMemory(t, func(t *testing.T, s *shop) {
		if s.index == nil {
			return
		}
		failed, cleared, halfDone := s.leave("secret 1", crash), s.leave("secret 2", crash), s.leave("half", (&checkout{fail: true}).run)
		require.NoError(t, s.Fail(t.Context(), failed, byAlice.with(402, "secret")))
		require.NoError(t, s.Clear(t.Context(), cleared, byAlice))
		require.NoError(t, s.Clear(t.Context(), halfDone, byAlice.step("charge")))
		done, err := s.Erase(t.Context(), "user:42")
		require.NoError(t, err)
		require.Len(t, done.Unfinished, 1)
		assert.Equal(t, []any{2, halfDone}, []any{done.Erased, done.Unfinished[0].ID})
		for key, id := range map[string]string{"secret 1": failed, "secret 2": cleared} {
			entry, err := s.notebook.Inspect(t.Context(), id)
			require.NoError(t, err)
			assert.NotContains(t, entry.Label+string(entry.Response), "secret")
			assert.Empty(t, entry.Notes)
			assert.Contains(t, s.pay(key, succeed).Body.String(), idempotency.ErrUnreplayable.Code)
		}
	})
}

func TestErasureIsAuditedWithoutItsUser(t *testing.T) {
	s := newShop(t, Config{})
	s.pay("done", new(checkout).run)
	site := s.serve()
	for _, request := range []string{"scope=user:42&preview=1", "scope=42"} {
		status, _ := site.send(asCurl, "", "action=erase&reason=r&"+request)
		assert.Equal(t, 400, status)
	}
	assert.Equal(t, 201, s.pay("done", crash).Code)
	site.send(asCurl, "", "action=erase&scope=user:42&reason=user:42 asked")
	records := s.audit(AuditQuery{})
	require.Len(t, records, 1)
	assert.Equal(t, AuditRecord{At: records[0].At, By: "alice", Kind: KindErase, Reason: "(the user) asked"}, records[0])
	_, page := site.send(asBrowser, "?view=audit", "")
	assert.Contains(t, page, "One user’s data")
}
