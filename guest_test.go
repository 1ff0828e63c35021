package idempotency_test

// Guests behind one address share their keys, but never their responses.

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/admin"
	"github.com/idempotency/idempotency/internal/test/teststore"
)

// twoGuests are what two guests may send, who have nothing else to tell them apart.
var twoGuests = map[string][2]edit{
	"Authorization":        {header("Authorization", "Bearer ann"), header("Authorization", "Bearer bob")},
	"a session header":     {header("X-Session-Id", "ann"), header("X-Session-Id", "bob")},
	"Cookie":               {header("Cookie", "session=ann"), header("Cookie", "session=bob")},
	"a second Cookie line": {header("Cookie", "theme=dark", "session=ann"), header("Cookie", "theme=dark", "session=bob")},
	"one and the other":    {header("Authorization", "session=ann"), header("Cookie", "session=ann")},
	"one and none":         {header("Cookie", "session=ann"), header("Accept", "*/*")},
	"none and one":         {header("Accept", "*/*"), header("Cookie", "session=bob")},
}

func private(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Location", "/private")
	w.WriteHeader(http.StatusCreated)
	fmt.Fprint(w, "private ", charges.Add(1))
}

func (r reply) showsNothing(t *testing.T) {
	t.Helper()
	require.NoError(t, r.err)
	require.Equal(t, http.StatusConflict, r.status, r.body)
	assert.NotContains(t, fmt.Sprint(r.header, r.body), "private")
	assert.False(t, r.replayed())
}

func TestGuestNeverGetsAnothersResponse(t *testing.T) {
	for name, guests := range twoGuests {
		ann, bob := guests[0], guests[1]
		t.Run(name, func(t *testing.T) {
			for _, scope := range []idempotency.Scope{idempotency.ScopeUser, idempotency.ScopeIP} {
				g := newGate(t)
				s := serve(t, idempotency.Config{Scope: scope}, g.before(private))
				pending := s.start("k", ann)
				receive(t, g.entered)
				s.post("k", bob).showsNothing(t)
				g.open()
				first := receive(t, pending).isFirst(t, http.StatusCreated)
				s.post("k", bob).showsNothing(t)
				s.post("k", ann).replays(t, first)
				s.ran(1, 0)
			}
		})
	}
}

func TestGuestNeverTakesOverAnothersRun(t *testing.T) {
	teststore.On(t, teststore.Any, func(t *testing.T, b teststore.Backend) {
		st := b.Store(t)
		for key, guests := range twoGuests {
			ann, bob := guests[0], guests[1]
			s := serve(t, idempotency.Config{Store: st, OnAbandoned: rerun}, firstThen(panics, private))
			require.Error(t, s.post(key, ann).err)
			s.post(key, bob).showsNothing(t)
			s.post(key, ann).isFirst(t, http.StatusCreated)
			s.post(key, bob).showsNothing(t)
			s.ran(2, 1)
		}
	})
}

func TestGuestNeverWaitsForAnothersResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ann, bob := twoGuests["Cookie"][0], twoGuests["Cookie"][1]
		cfg := idempotency.Config{Store: idempotency.NewMemoryStore(), ClientIP: func(*http.Request) string { return "192.0.2.1" }}
		here, there := newServer(t, cfg).mw.WaitHandler(after(time.Second, private)), newServer(t, cfg).mw.WaitHandler(http.HandlerFunc(private))
		original := callLater(here, ann)
		anns, bobs := []<-chan reply{callLater(there, ann)}, []<-chan reply{callLater(here, bob), callLater(there, bob)}
		anns = append(anns, callLater(here, ann), callLater(there, ann))
		first := <-original
		for _, r := range anns {
			(<-r).replays(t, first)
		}
		for _, r := range bobs {
			(<-r).showsNothing(t)
		}
	})
}

func TestGuestNeverGetsTheResponseOfAnothersVerdict(t *testing.T) {
	memory, ann, bob := idempotency.NewMemoryStore(), twoGuests["Cookie"][0], twoGuests["Cookie"][1]
	s := serve(t, idempotency.Config{Store: memory}, panics)
	require.Error(t, s.post("k", ann).err)
	operator, err := admin.New(admin.Config{Store: memory, Logger: quiet})
	require.NoError(t, err)
	verdict := admin.Verdict{By: "eve", Reason: "it was charged", Status: http.StatusCreated, Body: []byte("private")}
	require.NoError(t, operator.Confirm(t.Context(), s.mw.ID("ip:127.0.0.1", "k"), verdict))
	s.post("k", bob).showsNothing(t)
	s.post("k", ann).replays(t, reply{status: http.StatusCreated, body: "private"})
}

func TestCredentialsThatDoNotCount(t *testing.T) {
	ann, bob := twoGuests["Authorization"][0], twoGuests["Authorization"][1]
	for name, c := range map[string]struct {
		scope        idempotency.Scope
		first, retry []edit
	}{
		"a user's refreshed token":  {first: []edit{header("X-User", "1"), ann}, retry: []edit{header("X-User", "1"), bob}},
		"a trusted sender's":        {scope: idempotency.ScopeGlobal, first: []edit{ann}, retry: []edit{bob}},
		"cookies on separate lines": {first: []edit{header("Cookie", "a=1; b=2")}, retry: []edit{header("Cookie", "a=1", "b=2")}},
		"cookies in another order":  {first: []edit{header("Cookie", "a=1; b=2")}, retry: []edit{header("Cookie", "b=2; a=1")}},
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, idempotency.Config{Scope: c.scope}, charge)
			first := s.post("k", c.first...).isFirst(t, http.StatusCreated)
			s.post("k", c.retry...).replays(t, first)
		})
	}
}

func TestGuestsCredentialIsNeitherStoredNorLogged(t *testing.T) {
	memory := idempotency.NewMemoryStore()
	s := serve(t, idempotency.Config{Store: memory}, firstThen(panics, charge))
	for _, key := range []string{"abandoned", "completed"} {
		s.post(key, header("Authorization", "Bearer secret"), header("Cookie", "session=secret"))
		s.post(key, header("Cookie", "session=another-secret"))
		entry, err := memory.Inspect(t.Context(), s.mw.ID("ip:127.0.0.1", key))
		require.NoError(t, err)
		assert.NotContains(t, fmt.Sprintf("%s %s %v", entry.Label, entry.Response, s.log.String()), "secret")
	}
}

// The file has what a release stored for a guest with a cookie, when records did not yet say whose they were.
func TestGoldenRecordOfAGuestReplays(t *testing.T) {
	data, err := os.ReadFile("testdata/v2/guest.json")
	require.NoError(t, err)
	var stored struct {
		ID                  string
		Fingerprint, Record []byte
	}
	require.NoError(t, json.Unmarshal(data, &stored))
	memory := idempotency.NewMemoryStore()
	claim := idempotency.Claim{ID: stored.ID, Fingerprint: idempotency.Fingerprint(stored.Fingerprint), LockTTL: time.Hour, CacheDuration: time.Hour}
	require.NoError(t, memory.Complete(t.Context(), claim, stored.Record))
	serve(t, idempotency.Config{Store: memory}, charge).post("k", header("Cookie", "session=ann")).
		replays(t, reply{status: http.StatusCreated, body: "private 1"})
}
