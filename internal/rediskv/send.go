package rediskv

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idempotency/idempotency/internal/backoff"
	"github.com/idempotency/idempotency/internal/deadline"
)

// aside holds f to ctx, which go-redis ignores by default, at the price of a goroutine.
func aside(ctx context.Context, f func() *redis.Cmd) *redis.Cmd {
	reply, err := deadline.Call(ctx, func() (*redis.Cmd, error) { return f(), nil })
	if err != nil {
		return failed(err)
	}
	return reply
}

// A sender takes each call to the right server, and returns by its context's deadline.
type sender struct {
	rdb      redis.UniversalClient
	single   *redis.Client        // rdb, if it is for one server or Sentinel
	cluster  *redis.ClusterClient // rdb, if it is for a Cluster
	replicas int
	invalid  error

	quick   *batcher
	waiting sync.Map // from a master's address to the *batcher of the calls that wait for its replicas
}

func newSender(rdb redis.UniversalClient, replicas int) *sender {
	s := &sender{rdb: rdb, replicas: replicas, quick: newBatcher(2, time.Millisecond, 0)}
	s.single, _ = rdb.(*redis.Client)
	s.cluster, _ = rdb.(*redis.ClusterClient)
	if replicas < 0 {
		s.invalid = fmt.Errorf("WithReplicas(%d): the number cannot be negative", replicas)
	} else if replicas > 0 && s.single == nil && s.cluster == nil {
		s.invalid = fmt.Errorf("WithReplicas needs a *redis.Client or a *redis.ClusterClient, and not a %T", rdb)
	}
	return s
}

func (s *sender) send(ctx context.Context, c call) *redis.Cmd {
	expireWith(ctx, c.args)
	switch wait := c.durable && s.replicas > 0; {
	case s.invalid != nil:
		return failed(s.invalid)
	case wait && s.cluster != nil:
		return s.sendToMaster(ctx, c)
	case wait:
		return s.waiterFor(s.single).send(ctx, s.single, c)
	case s.single != nil:
		return s.quick.send(ctx, s.single, c)
	}
	// A Cluster's pipeline is as slow as its slowest node, so these calls go one by one.
	return aside(ctx, func() *redis.Cmd { return c.run(ctx, s.rdb) })
}

// A WAIT holds its connection for as long as the replicas lag, so few are under way at once.
func (s *sender) waiterFor(master *redis.Client) *batcher {
	addr := master.Options().Addr
	b, ok := s.waiting.Load(addr)
	if !ok {
		b, _ = s.waiting.LoadOrStore(addr, newBatcher(4, 250*time.Millisecond, s.replicas))
	}
	return b.(*batcher)
}

const masterAttempts = 4

// sendToMaster follows a Cluster's redirects by itself, since go-redis would not keep WAIT on the script's connection.
func (s *sender) sendToMaster(ctx context.Context, c call) (reply *redis.Cmd) {
	redirect := ""
	for attempt := range masterAttempts {
		master, err := s.master(ctx, c.keys[0], redirect)
		if err != nil {
			return failed(err)
		} else if master == nil { // go-redis learns of a new node when that has its first slot
			return reply
		}
		reply = s.waiterFor(master).send(ctx, master, c)
		if err = reply.Err(); err == nil || errors.Is(err, errUnreplicated) {
			return reply
		}
		if redirect, c.asking = redis.IsAskError(err); c.asking {
			continue
		}
		if redirect, _ = redis.IsMovedError(err); redirect != "" {
			continue
		}
		if _, answered := errors.AsType[redis.Error](err); answered {
			return reply
		}
		if s.cluster.ReloadState(ctx); !backoff.Sleep(ctx, movePauses.Pause(attempt)) {
			return reply
		}
	}
	return reply
}

// master returns the master of a key, or the one that a redirect names, or nil if none has that address.
func (s *sender) master(ctx context.Context, key, redirect string) (*redis.Client, error) {
	if redirect == "" {
		return deadline.Call(ctx, func() (*redis.Client, error) { return s.cluster.MasterForKey(ctx, key) })
	}
	masters, err := s.masters(ctx)
	for _, master := range masters {
		if master.Options().Addr == redirect || master.NodeAddress() == redirect {
			return master, nil
		}
	}
	return nil, err
}

// masters asks a Cluster for its masters.
func (s *sender) masters(ctx context.Context) ([]*redis.Client, error) {
	return deadline.Call(ctx, func() (masters []*redis.Client, err error) {
		var mu sync.Mutex
		err = s.cluster.ForEachMaster(ctx, func(_ context.Context, master *redis.Client) error {
			mu.Lock()
			defer mu.Unlock()
			masters = append(masters, master)
			return nil
		})
		return masters, err
	})
}

// sendOnce runs a script that must not be sent again after a lost reply.
func (s *sender) sendOnce(ctx context.Context, source string, keys []string, args []any) *redis.Cmd {
	expireWith(ctx, args)
	all := []any{"eval", source, len(keys)}
	for _, key := range keys {
		all = append(all, key)
	}
	return aside(ctx, func() *redis.Cmd {
		cmd := redis.NewCmd(ctx, append(all, args...)...)
		cmd.SetFirstKeyPos(3)
		if err := s.rdb.Process(ctx, sentOnce{cmd}); err != nil {
			return failed(err)
		}
		return cmd
	})
}

type sentOnce struct{ *redis.Cmd }

func (sentOnce) NoRetry() bool { return true }
