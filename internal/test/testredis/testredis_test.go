package testredis_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/internal/test/testredis"
)

func TestMain(m *testing.M) { testenv.Main(m, nil) }

func TestRestartKeepsPortAndDirectory(t *testing.T) {
	server := testredis.Start(t, "--appendonly", "yes", "--appendfsync", "always")
	require.NoError(t, testredis.Client(t, server.Addr()).Set(t.Context(), "k", "v", 0).Err())
	server.Restart(t)
	require.Equal(t, "v", testredis.Client(t, server.Addr()).Get(t.Context(), "k").Val())
}

func TestSharedIsOneServer(t *testing.T) {
	var first string
	t.Run("first user", func(t *testing.T) { first = testredis.Shared(t) })
	require.Equal(t, testredis.Shared(t), first)
	require.NoError(t, testredis.Client(t, first).Ping(t.Context()).Err())
}

func TestMiniFollowsTheWallClock(t *testing.T) {
	rdb := testredis.Client(t, testredis.Mini(t))
	run := func(script string) int {
		n, _ := rdb.Eval(t.Context(), script, nil).Int()
		return n
	}
	run(`redis.call('SET', 'short', 1, 'PX', 20) redis.call('SET', 'long', 1, 'PX', 3600000)`)
	require.Eventually(t, func() bool { return run(`return redis.call('PTTL', 'short')`) == -2 }, time.Minute, 5*time.Millisecond)
	require.Equal(t, 1, run(`return redis.call('EXISTS', 'long')`))
}
