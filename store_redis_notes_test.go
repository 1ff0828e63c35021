package idempotency_test

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/faultproxy"
	"github.com/idempotency/idempotency/internal/test/testredis"
	"github.com/idempotency/idempotency/store"
)

var (
	redisStep = store.Note{Name: "step.charge", Value: []byte("begun"), Step: true}
	redisNote = store.Note{Name: "runs", Value: []byte("2")}
)

func redisClaim() idempotency.Claim {
	var id [16]byte
	_, _ = rand.Read(id[:])
	return redisRival(idempotency.Claim{ID: hex.EncodeToString(id[:]), LockTTL: time.Hour, CacheDuration: 24 * time.Hour, Label: "the label", Resumable: true})
}

// redisRival is another request for the same operation.
func redisRival(c idempotency.Claim) idempotency.Claim {
	_, _ = rand.Read(c.Owner[:])
	c.TakeOver = true
	return c
}

func redisBookKey(id string) string { return redisPrefix + "{" + redisPrefix + id + "}:notes" }

// redisNotes makes the calls that have to succeed.
type redisNotes struct {
	t *testing.T
	*idempotency.RedisStore
}

func redisOwnNotes(t *testing.T, args ...string) (redisNotes, *redis.Client) {
	rdb := testredis.Client(t, testredis.Start(t, args...).Addr())
	return redisNotes{t, idempotency.NewRedisStore(rdb)}, rdb
}

func (n redisNotes) acquire(c idempotency.Claim, want idempotency.State) idempotency.Claim {
	n.t.Helper()
	found, err := n.Acquire(n.t.Context(), c)
	require.NoError(n.t, err)
	require.Equal(n.t, want, found.State)
	return c
}

func (n redisNotes) abandonedWithStep(c idempotency.Claim) idempotency.Claim {
	n.t.Helper()
	n.acquire(c, idempotency.StateAcquired)
	require.NoError(n.t, n.Annotate(n.t.Context(), c, redisStep))
	require.NoError(n.t, n.Abandon(n.t.Context(), c))
	return c
}

func (n redisNotes) inspect(id string) store.Entry {
	n.t.Helper()
	e, err := n.Inspect(n.t.Context(), id)
	require.NoError(n.t, err)
	return e
}

func (n redisNotes) unfinished(resumable bool) []string {
	n.t.Helper()
	var ids []string
	for e, err := range n.Unfinished(n.t.Context(), resumable) {
		require.NoError(n.t, err)
		ids = append(ids, e.ID)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func TestRedisLeavesNoKeyBehind(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	n, rdb := redisOwnNotes(t)
	keys := func() []string { return rdb.Keys(ctx, "*").Val() }

	c := n.acquire(redisClaim(), idempotency.StateAcquired)
	require.NoError(t, n.Release(ctx, c))
	require.Empty(t, keys())
	require.NoError(t, n.Abandon(ctx, n.acquire(c, idempotency.StateAcquired)))
	require.NoError(t, n.Forget(ctx, c.ID))
	require.Empty(t, keys())

	c = n.acquire(redisRival(n.abandonedWithStep(c)), idempotency.StateRecovered)
	c.CacheDuration *= 30
	require.NoError(t, n.Renew(ctx, c))
	require.Len(t, keys(), 3)
	for _, key := range []string{redisPrefix + c.ID, redisBookKey(c.ID)} {
		require.InDelta(t, 30*24+1, rdb.TTL(ctx, key).Val().Hours(), 0.1, key)
	}
	require.NoError(t, n.Complete(ctx, c, []byte("response")))
	require.Equal(t, []string{redisPrefix + c.ID}, keys())
	require.Equal(t, "R"+string(c.Fingerprint[:])+"response", rdb.Get(ctx, keys()[0]).Val())

	expired := n.acquire(redisClaim(), idempotency.StateAcquired)
	require.NoError(t, rdb.Del(ctx, redisPrefix+expired.ID, redisBookKey(expired.ID)).Err())
	require.Empty(t, n.unfinished(true))
	require.Len(t, keys(), 1, "a poll tidies the index")
}

func TestRedisRefusesStepsWhoseNotesAreLost(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	n, rdb := redisOwnNotes(t)
	lost := func(what string, damage func(key, book string) error) {
		t.Helper()
		c := n.abandonedWithStep(redisClaim())
		require.NoError(t, damage(redisBookKey(c.ID), rdb.Get(ctx, redisBookKey(c.ID)).Val()))
		_, err := n.Inspect(ctx, c.ID)
		require.ErrorIs(t, err, idempotency.ErrCorruptRecord, what)
		_, err = n.Acquire(ctx, redisRival(c))
		require.ErrorIs(t, err, idempotency.ErrCorruptRecord, what)
		require.Equal(t, []string{c.ID}, n.unfinished(false), what)
		require.NoError(t, n.Forget(ctx, c.ID), what)
		require.Zero(t, rdb.Exists(ctx, redisPrefix+c.ID, redisBookKey(c.ID)).Val(), what)
	}
	lost("deleted", func(key, _ string) error { return rdb.Del(ctx, key).Err() })
	lost("another type", func(key, _ string) error { rdb.Del(ctx, key); return rdb.LPush(ctx, key, "x").Err() })
	for cut := 1; cut <= 81; cut++ {
		lost(fmt.Sprint("cut by ", cut), func(key, book string) error { return rdb.Set(ctx, key, book[:len(book)-cut], time.Hour).Err() })
	}
	lost("changed", func(key, book string) error {
		return rdb.Set(ctx, key, strings.Replace(book, "begun", "ended", 1), time.Hour).Err()
	})

	c := n.acquire(redisClaim(), idempotency.StateAcquired)
	require.NoError(t, n.Annotate(ctx, c, redisStep))
	require.NoError(t, rdb.Del(ctx, redisBookKey(c.ID)).Err())
	require.ErrorIs(t, n.Annotate(ctx, c, redisStep), idempotency.ErrCorruptRecord, "the holder must not begin them anew")
}

func redisLimitedUser(t *testing.T, admin *redis.Client, rule string) *redis.Client {
	t.Helper()
	name := rand.Text()
	args := []any{"ACL", "SETUSER", name, "on", ">secret"}
	for word := range strings.FieldsSeq(rule) {
		args = append(args, word)
	}
	require.NoError(t, admin.Do(t.Context(), args...).Err())
	rdb := redis.NewClient(&redis.Options{Addr: admin.Options().Addr, Username: name, Password: "secret"})
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

func TestRedisNotesOutOfMemory(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	n, rdb := redisOwnNotes(t)
	ending, stopping := n.acquire(redisClaim(), idempotency.StateAcquired), n.acquire(redisClaim(), idempotency.StateAcquired)
	doubt := n.abandonedWithStep(redisClaim())
	require.NoError(t, rdb.ConfigSet(ctx, "maxmemory", "1").Err())

	for _, c := range []idempotency.Claim{redisClaim(), redisRival(doubt)} {
		_, err := n.Acquire(ctx, c)
		require.ErrorIs(t, err, idempotency.ErrStoreFull)
	}
	require.EqualValues(t, 7, rdb.DBSize(ctx).Val(), "a refused claim leaves nothing")
	ending.CacheDuration, ending.Retain = time.Hour, store.RetainAndList
	require.NoError(t, n.Renew(ctx, ending))
	require.NoError(t, n.Annotate(ctx, ending, redisStep))
	require.NoError(t, n.Complete(ctx, ending, []byte("response")))
	n.acquire(redisRival(ending), idempotency.StateCompleted)
	require.NoError(t, n.Abandon(ctx, stopping))
	require.NoError(t, n.Amend(ctx, store.Amendment{ID: doubt.ID, Version: n.inspect(doubt.ID).Version, Response: []byte("verdict"), Keep: time.Hour}))
	require.Equal(t, []string{stopping.ID}, n.unfinished(true))
	require.ElementsMatch(t, []string{ending.ID, stopping.ID}, n.unfinished(false))
}

func TestRedisCostOfNotes(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	direct, rdb := redisOwnNotes(t)
	proxy := faultproxy.New(t, rdb.Options().Addr)
	n := redisNotes{t, idempotency.NewRedisStore(testredis.Client(t, proxy.Addr()))}
	n.abandonedWithStep(redisClaim()) // connects, and loads the scripts

	before := proxy.RoundTrips()
	c := n.acquire(redisClaim(), idempotency.StateAcquired)
	for range 100 {
		require.NoError(t, n.Annotate(ctx, c, redisStep))
	}
	require.Equal(t, 101, proxy.RoundTrips()-before)
	require.NoError(t, n.Abandon(ctx, c))
	n.acquire(redisRival(c), idempotency.StateRecovered)
	require.Less(t, rdb.StrLen(ctx, redisBookKey(c.ID)).Val(), int64(100), "a takeover drops the notes that were replaced")

	require.NoError(t, rdb.ConfigResetStat(ctx).Err())
	require.Len(t, direct.unfinished(true), 1)
	require.NotContains(t, rdb.Info(ctx, "commandstats").Val(), "cmdstat_scan")
}

func TestRedisNoteOverTheServersLimit(t *testing.T) {
	t.Parallel()
	n, _ := redisOwnNotes(t, "--proto-max-bulk-len", "1mb")
	c := n.acquire(redisClaim(), idempotency.StateAcquired)
	annotate := func(size int) error {
		return n.Annotate(t.Context(), c, store.Note{Name: "a", Value: make([]byte, size)})
	}
	require.ErrorIs(t, annotate(2<<20), idempotency.ErrResponseTooLarge)
	require.NoError(t, annotate(600<<10))
	require.ErrorIs(t, annotate(600<<10), idempotency.ErrResponseTooLarge)
	require.Len(t, n.inspect(c.ID).Notes, 1)
}

func TestRedisAmendAfterALostReply(t *testing.T) {
	t.Parallel()
	direct, rdb := redisOwnNotes(t)
	proxy := faultproxy.New(t, rdb.Options().Addr)
	n := redisNotes{t, idempotency.NewRedisStore(testredis.Client(t, proxy.Addr()))}
	c := direct.acquire(redisRival(direct.abandonedWithStep(redisClaim())), idempotency.StateRecovered) // loads the script
	require.NoError(t, n.Abandon(t.Context(), c))
	lose, lost := faultproxy.Once(faultproxy.DropReply, "verdict")
	proxy.Set(lose)
	require.NoError(t, n.Amend(t.Context(), store.Amendment{ID: c.ID, Version: n.inspect(c.ID).Version, Response: []byte("verdict"), Keep: time.Hour}))
	require.True(t, lost.Load())
	require.Equal(t, "verdict", string(n.inspect(c.ID).Response))
}

func TestRedisGoldenNotes(t *testing.T) {
	t.Parallel()
	var golden map[string]map[string]string // from a state to its keys and their values
	file, err := os.ReadFile("testdata/v2/redis.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(file, &golden))
	written := time.Date(2026, 1, 2, 3, 4, 5, 6000, time.UTC)
	ctx, mini := context.Background(), miniredis.RunT(t)
	mini.SetTime(written)
	n := redisNotes{t, idempotency.NewRedisStore(testredis.Client(t, mini.Addr()))}
	c := redisClaim()
	c.ID, c.Owner, c.Fingerprint = "bd47eee38b30bbb4d185b44ce9b047b8", [16]byte([]byte("the first owner.")), idempotency.Fingerprint{1, 2, 3}

	writes := func(state string, err error) {
		t.Helper()
		require.NoError(t, err)
		values := map[string]string{}
		for _, key := range mini.Keys() {
			if value, err := mini.Get(key); err == nil {
				values[key] = hex.EncodeToString([]byte(value))
			}
		}
		want := maps.Clone(golden[state])
		delete(want, redisPrefix+"resumable") // it is only read
		assert.Equal(t, want, values, state)
	}
	n.acquire(c, idempotency.StateAcquired)
	writes("labelled", nil)
	writes("with a note", n.Annotate(ctx, c, redisNote))
	writes("with a step", n.Annotate(ctx, c, redisStep))
	c.Retain = store.RetainAndList
	writes("completed and listed", n.Complete(ctx, c, []byte("response")))

	notes := []store.Note{redisNote, redisStep}
	notes[0].Written, notes[1].Written = written.Local(), written.Local()
	for state, want := range map[string][]store.Note{"labelled": nil, "with a note": notes[:1], "with a step": notes, "completed and listed": notes} {
		mini.FlushAll()
		for key, text := range golden[state] {
			if value, err := hex.DecodeString(text); err == nil {
				require.NoError(t, mini.Set(key, string(value)))
			} else {
				_, _ = mini.SetAdd(key, text)
			}
			mini.SetTTL(key, time.Hour)
		}
		e, done := n.inspect(c.ID), state == "completed and listed"
		assert.Equal(t, "the label", e.Label, state)
		assert.ElementsMatch(t, want, e.Notes, state)
		assert.Equal(t, done, e.Listed, state)
		assert.Equal(t, done, len(n.unfinished(true)) == 0, state)
	}
}
