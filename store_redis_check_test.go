package idempotency_test

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testredis"
)

// redisRefuses checks that a store with default options takes no new key and says why, but replays and ends what is there.
func redisRefuses(t *testing.T, rdb redis.UniversalClient, why string, waysOut ...idempotency.RedisOption) {
	t.Helper()
	prefix := idempotency.WithPrefix(redisOwnPrefix(t))
	allowed := redisNotes{t, idempotency.NewRedisStore(rdb, append(waysOut, prefix, idempotency.AllowNoPersistence())...)}
	require.NoError(t, allowed.Check(t.Context()))
	old := allowed.acquire(redisClaim(), idempotency.StateAcquired)

	n, c := redisNotes{t, idempotency.NewRedisStore(rdb, prefix)}, redisClaim()
	_, err := n.Acquire(t.Context(), c)
	require.ErrorContains(t, err, why)
	_, err = n.Inspect(t.Context(), c.ID)
	require.ErrorIs(t, err, idempotency.ErrNotFound)
	require.ErrorContains(t, n.Check(t.Context()), why)
	require.NoError(t, n.Complete(t.Context(), old, []byte("response")))
	n.acquire(redisRival(old), idempotency.StateCompleted)
}

func TestRedisF19RefusesAServerThatCanEvict(t *testing.T) {
	t.Parallel()
	_, rdb := redisOwnNotes(t)
	shop := redisServe(t, rdb)
	require.Equal(t, redisFirst("old"), shop.post("old"))
	for _, policy := range []string{"allkeys-lru", "allkeys-lfu", "allkeys-random", "volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"} {
		require.NoError(t, rdb.ConfigSet(t.Context(), "maxmemory-policy", policy).Err())
		redisRefuses(t, rdb, `maxmemory-policy is "`+policy, idempotency.AllowEviction())
	}

	// A store that is in use notices each change.
	becomes := func(status int) {
		require.Eventually(t, func() bool { return shop.post(redisClaim().ID).status == status }, time.Minute, 100*time.Millisecond)
	}
	becomes(503)
	require.Equal(t, redisReplay("old"), shop.post("old"))
	require.NoError(t, rdb.ConfigSet(t.Context(), "maxmemory-policy", "noeviction").Err())
	becomes(201)
}

func TestRedisServersThatHideThings(t *testing.T) {
	t.Parallel()
	t.Run("CONFIG", func(t *testing.T) {
		n, _ := redisOwnNotes(t, "--rename-command", "CONFIG", "", "--appendonly", "yes")
		require.NoError(t, n.Check(t.Context()))
		n.acquire(redisClaim(), idempotency.StateAcquired)
		_, rdb := redisOwnNotes(t, "--rename-command", "CONFIG", "", "--maxmemory-policy", "volatile-lru")
		redisRefuses(t, rdb, "volatile-lru", idempotency.AllowEviction())
	})
	t.Run("INFO", func(t *testing.T) {
		_, rdb := redisOwnNotes(t)
		require.NoError(t, rdb.Do(t.Context(), "ACL", "SETUSER", "default", "-info").Err())
		redisRefuses(t, rdb, "cannot read maxmemory-policy", idempotency.AllowEviction(), idempotency.WithReplicas(0))
		_, err := idempotency.NewRedisStore(rdb, idempotency.AllowEviction()).Acquire(t.Context(), redisClaim())
		require.ErrorContains(t, err, "WithReplicas")
	})
	t.Run("WAIT", func(t *testing.T) {
		master := testredis.Start(t)
		testredis.StartReplica(t, master)
		ctx, rdb := t.Context(), testredis.Client(t, master.Addr())
		require.NoError(t, rdb.Do(ctx, "ACL", "SETUSER", "default", "-wait").Err())
		s := idempotency.NewRedisStore(rdb)
		require.ErrorContains(t, s.Check(ctx), "WithReplicas(0)")
		_, err := s.Acquire(ctx, redisClaim())
		require.ErrorContains(t, err, "needs the command WAIT")
		require.Zero(t, rdb.DBSize(ctx).Val())
		redisNotes{t, idempotency.NewRedisStore(rdb, idempotency.WithReplicas(0))}.acquire(redisClaim(), idempotency.StateAcquired)
	})
}

func TestRedisRefusesAClientThatSwitchesServers(t *testing.T) {
	t.Parallel()
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": testredis.Shared(t), "b": testredis.Start(t).Addr()}})
	defer ring.Close()
	multi, err := redis.NewMultiDBClient(t.Context(), &redis.MultiDBOptions{
		Clients: []redis.MultiDBClientConfig{{Options: &redis.Options{Addr: testredis.Shared(t)}}},
	})
	require.NoError(t, err)
	defer multi.Close()
	for name, clients := range map[string][]redis.UniversalClient{
		"redis.Ring":          {ring, struct{ *redis.Ring }{ring}},
		"redis.MultiDBClient": {multi, redisAuto(t, multi), &struct{ redis.UniversalClient }{redisAuto(t, multi)}},
	} {
		for _, rdb := range clients {
			redisRefuses(t, rdb, name, idempotency.AllowServerSwitch())
		}
	}
}

func TestRedisGoesOnWaitingForAReplicaThatItHasJustLost(t *testing.T) {
	t.Parallel()
	master := testredis.Start(t)
	replica := testredis.StartReplica(t, master)
	rdb := redis.NewClient(&redis.Options{Addr: master.Addr(), ReadTimeout: time.Second}) // which limits each WAIT
	defer rdb.Close()
	ctx, s := t.Context(), idempotency.NewRedisStore(rdb)
	require.NoError(t, s.Check(ctx))
	require.NoError(t, testredis.Client(t, replica.Addr()).Do(ctx, "REPLICAOF", "NO", "ONE").Err())
	require.Eventually(t, func() bool { return s.Check(ctx) != nil }, time.Minute, time.Millisecond)
	_, err := s.Acquire(ctx, redisClaim())
	require.ErrorContains(t, err, "0 of 1 confirmed it")
}

func TestRedisCheck(t *testing.T) {
	t.Parallel()
	check := func(rdb redis.UniversalClient, opts ...idempotency.RedisOption) error {
		return idempotency.NewRedisStore(rdb, opts...).Check(t.Context())
	}
	require.ErrorIs(t, check(nil), idempotency.ErrInvalidConfig)
	require.ErrorIs(t, check((*redis.Client)(nil)), idempotency.ErrInvalidConfig)
	mini := testredis.Client(t, testredis.Mini(t))
	require.NoError(t, check(mini))
	require.ErrorIs(t, check(mini, idempotency.WithReplicas(-1)), idempotency.ErrInvalidConfig)

	server := testredis.Start(t)
	rdb := testredis.Client(t, server.Addr())
	require.ErrorContains(t, check(rdb), "neither AOF nor a replica")
	require.NoError(t, check(rdb, idempotency.AllowNoPersistence()))
	require.ErrorContains(t, check(rdb, idempotency.WithReplicas(2)), "the master has 0 replicas")
	server.Freeze(t)
	require.ErrorIs(t, idempotency.NewRedisStore(rdb).Check(redisTimed(t, 20*time.Millisecond)), context.DeadlineExceeded)
}

func redisDocumentedACL(t *testing.T) string {
	page, err := os.ReadFile("docs/stores.md")
	require.NoError(t, err)
	return regexp.MustCompile("~idempotency:\\*[^`]*").FindString(string(page))
}

func TestRedisNamesTheCommandsThatItNeeds(t *testing.T) {
	t.Parallel()
	acl := redisDocumentedACL(t)
	_, admin := redisOwnNotes(t)
	for _, command := range []string{"evalsha", "get", "msetnx", "time", "append", "getrange"} {
		n, c := idempotency.NewRedisStore(redisLimitedUser(t, admin, acl+" -"+command)), redisClaim()
		_, err := n.Acquire(t.Context(), c)
		if err == nil {
			err = n.Annotate(t.Context(), c, redisStep)
		}
		require.ErrorContains(t, err, "ACL must allow the store's keys and "+strings.Join(strings.Fields(acl)[1:], " "), command)
	}
}
