package idempotency_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/release"
	"github.com/idempotency/idempotency/store"
)

func TestRedisNotesBesideTheFirstRelease(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	n, rdb := redisOwnNotes(t)
	old := release.Start(t, release.Options{Redis: "redis://" + rdb.Options().Addr})

	// begin has this release claim the request that the old server gets under key. It also returns a record for it.
	begin := func(key string, notes ...store.Note) (idempotency.Claim, []byte) {
		t.Helper()
		require.Equal(t, http.StatusCreated, old.Pay(t, key, release.Succeed).Status)
		c := redisClaim()
		c.ID = old.MustCall(t, "id", key)
		found, err := n.Acquire(ctx, c)
		require.NoError(t, err)
		require.NoError(t, n.Forget(ctx, c.ID))
		c.Fingerprint = found.Fingerprint
		n.acquire(c, idempotency.StateAcquired)
		for _, note := range notes {
			require.NoError(t, n.Annotate(ctx, c, note))
		}
		return c, found.Response
	}
	bare := func(c idempotency.Claim) {
		t.Helper()
		e := n.inspect(c.ID)
		require.Empty(t, e.Label)
		require.Empty(t, e.Notes)
		require.False(t, e.Listed)
		require.NotContains(t, n.unfinished(true), c.ID)
	}

	// Without steps, it is an ordinary lock. What the old release does to it leaves the notes out.
	for _, ending := range []release.Ending{release.Succeed, release.Panic, release.Free} {
		key := "note, " + string(ending)
		c, _ := begin(key, redisNote)
		require.Equal(t, http.StatusConflict, old.Pay(t, key, ending).Status)
		require.NoError(t, n.Abandon(ctx, c))
		if reply := old.Pay(t, key, ending); ending == release.Succeed {
			require.Contains(t, reply.Body, "recovered true")
		} else {
			require.Eventually(t, func() bool { return n.inspect(c.ID).State == idempotency.StateAbandoned }, time.Minute, time.Millisecond)
			require.Contains(t, n.unfinished(false), c.ID)
		}
		bare(c)
	}

	// With a step it is refused, live or not, until it is completed.
	c, record := begin("step", redisStep)
	runs := old.MustCall(t, "runs")
	refused := func() {
		t.Helper()
		reply := old.Pay(t, "step", release.Succeed)
		require.Equal(t, http.StatusInternalServerError, reply.Status)
		require.Contains(t, reply.Body, idempotency.ErrInvalidRecord.Code)
	}
	refused()
	require.NoError(t, n.Renew(ctx, c))
	require.NoError(t, n.Abandon(ctx, c))
	refused()
	require.NoError(t, n.Release(ctx, n.acquire(redisRival(c), idempotency.StateRecovered)))
	refused()
	require.NoError(t, n.Amend(ctx, store.Amendment{ID: c.ID, Version: n.inspect(c.ID).Version, Keep: time.Hour}))
	refused()
	c = n.acquire(redisRival(c), idempotency.StateRecovered)
	c.Retain = store.RetainAndList
	require.NoError(t, n.Complete(ctx, c, record))
	require.True(t, old.Pay(t, "step", release.Succeed).Replayed)
	require.Equal(t, runs, old.MustCall(t, "runs"))

	// Forgotten there and begun anew, it has no notes, even if it ends with the same bytes.
	old.MustCall(t, "forget", c.ID)
	require.Equal(t, "acquired", old.MustCall(t, "acquire", c.ID))
	bare(c)
	require.NoError(t, rdb.Set(ctx, redisPrefix+c.ID, "R"+string(c.Fingerprint[:])+string(record), c.CacheDuration+time.Minute).Err())
	bare(c)

	// An operator's note on a step makes a lock one that is refused.
	c, _ = begin("amended")
	require.NoError(t, n.Abandon(ctx, c))
	require.NoError(t, n.Amend(ctx, store.Amendment{ID: c.ID, Version: n.inspect(c.ID).Version, Notes: []store.Note{redisStep}, Keep: time.Hour}))
	require.Equal(t, http.StatusInternalServerError, old.Pay(t, "amended", release.Succeed).Status)

	for _, key := range rdb.Keys(ctx, "*").Val() {
		require.Positive(t, rdb.TTL(ctx, key).Val(), key)
	}
}
