package rediskv

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idempotency/idempotency/internal/deadline"
)

// A client takes each call to the right server, and returns by its context's deadline.
type client struct {
	Options
	rdb     redis.UniversalClient // as it was given
	core    redis.UniversalClient // the client of go-redis inside rdb, or rdb if there is none
	servers sync.Map              // from an address to its *server
	failing atomic.Bool           // the last call failed

	sharded     atomic.Bool // a script's keys must be in one slot
	oneIndex    indexKeys
	slotIndexes func() indexKeys

	inFlight atomic.Int32 // calls that use a punctual client
	latest   atomic.Pointer[punctualClient]
}

// coreOf looks inside an AutoPipeliner, and inside a struct that embeds a client. go-redis has no method for
// the former, so this reads its field. If that is ever renamed, the client is unknown, and new keys are refused.
func coreOf(v reflect.Value) redis.UniversalClient {
	switch v.Kind() { //nolint:exhaustive // nothing else holds a client
	case reflect.Interface:
		return coreOf(v.Elem())
	case reflect.Pointer:
		switch core := reflect.NewAt(v.Type().Elem(), v.UnsafePointer()).Interface().(type) {
		case *redis.Client, *redis.ClusterClient, *redis.Ring, *redis.MultiDBClient:
			return core.(redis.UniversalClient)
		}
		return coreOf(v.Elem())
	case reflect.Struct:
		for field, value := range v.Fields() {
			if (field.Anonymous || field.Name == "pipeliner") && !value.IsZero() {
				if core := coreOf(value); core != nil {
					return core
				}
			}
		}
	}
	return nil
}

// switches says how the client turns to a server that lacks the records, if it may.
func (c *client) switches() error {
	var how string
	switch c.core.(type) {
	case *redis.Client, *redis.ClusterClient:
		return nil
	case *redis.Ring:
		how = "a redis.Ring sends keys to another server when one is down"
	case *redis.MultiDBClient:
		how = "a redis.MultiDBClient switches to another database when one is down"
	default:
		how = fmt.Sprintf("a %T is no client that the store knows, and may switch servers", c.rdb)
	}
	if c.AllowServerSwitch {
		return nil
	}
	return fmt.Errorf("%s, where the records are missing; use Cluster or Sentinel, or accept second runs with AllowServerSwitch", how)
}

func (c *client) cluster() (*redis.ClusterClient, bool) {
	cluster, ok := c.core.(*redis.ClusterClient)
	return cluster, ok
}

// masters returns the servers that hold the keys.
func (c *client) masters(ctx context.Context) ([]redis.UniversalClient, error) {
	switch core := c.core.(type) {
	case *redis.ClusterClient:
		return collect(ctx, core.ForEachMaster)
	case *redis.Ring:
		return collect(ctx, core.ForEachShard)
	}
	return []redis.UniversalClient{c.core}, nil
}

func collect(ctx context.Context, forEach func(context.Context, func(context.Context, *redis.Client) error) error) ([]redis.UniversalClient, error) {
	return deadline.Call(ctx, func() (nodes []redis.UniversalClient, err error) {
		var mu sync.Mutex
		err = forEach(ctx, func(_ context.Context, node *redis.Client) error {
			mu.Lock()
			defer mu.Unlock()
			nodes = append(nodes, node)
			return nil
		})
		return nodes, err
	})
}

// masterOf returns the server that holds a key.
func (c *client) masterOf(ctx context.Context, key string) (redis.UniversalClient, error) {
	switch core := c.core.(type) {
	case *redis.ClusterClient:
		return deadline.Call(ctx, func() (*redis.Client, error) { return core.MasterForKey(ctx, key) })
	case *redis.Ring:
		return core.GetShardClientForKey(key)
	}
	return c.core, nil
}

func (c *client) indexes() indexKeys {
	if c.sharded.Load() {
		return c.slotIndexes()
	}
	return c.oneIndex
}

// send finds out by the first refusal that one address hides several shards.
func (c *client) send(ctx context.Context, call call) *redis.Cmd {
	reply := c.dispatch(ctx, call)
	if len(call.keys) == 3 && refusedWith(reply.Err(), "CROSSSLOT") {
		c.sharded.Store(true)
		call.keys = []string{call.keys[0], call.keys[1], c.indexes().of(call.keys[0])}
		return c.dispatch(ctx, call)
	}
	return reply
}

func (c *client) dispatch(ctx context.Context, call call) *redis.Cmd {
	switch {
	case call.script == nil:
		return c.sendOnce(ctx, call)
	case call.durable && c.Replicas != 0:
		return c.sendDurably(ctx, call)
	}
	return c.sendPlainly(ctx, call)
}

// sendPlainly saves a goroutine where it can: go-redis then keeps the deadline, but does not notice a cancellation.
// So it takes one while the server is failing, when a call may be stuck until Shutdown cancels it.
func (c *client) sendPlainly(ctx context.Context, call call) (reply *redis.Cmd) {
	until, timed := ctx.Deadline()
	single, isSingle := c.rdb.(*redis.Client)
	if isSingle && timed && !c.failing.Load() {
		crowded := c.inFlight.Add(1) > crowd
		defer c.inFlight.Add(-1)
		reply = call.run(ctx, c.punctual(single, crowded))
	} else {
		reply = aside(ctx, func() *redis.Cmd { return call.run(ctx, c.routeFor(call)) })
	}
	err := reply.Err()
	if failing := err != nil; failing != c.failing.Load() {
		c.failing.Store(failing)
	}
	if err != nil && timed && !time.Now().Before(until) && !errors.Is(err, context.DeadlineExceeded) {
		return failed(fmt.Errorf("%w: %w", context.DeadlineExceeded, err))
	}
	return reply
}

// routeFor keeps a large call out of an AutoPipeliner, since Redis may hang up on it and on all that share its pipeline.
func (c *client) routeFor(call call) redis.UniversalClient {
	if _, shared := c.rdb.(*redis.AutoPipeliner); shared {
		for _, arg := range call.args {
			if bytes, _ := arg.([]byte); len(bytes) > leastLimit {
				return c.core
			}
		}
	}
	return c.rdb
}

func (c *client) sendOnce(ctx context.Context, call call) *redis.Cmd {
	all := []any{"eval", call.source, len(call.keys)}
	for _, key := range call.keys {
		all = append(all, key)
	}
	return aside(ctx, func() *redis.Cmd {
		cmd := redis.NewCmd(ctx, append(all, call.args...)...)
		cmd.SetFirstKeyPos(3)
		if err := c.core.Process(ctx, sentOnce{cmd}); err != nil {
			return failed(err)
		}
		return cmd
	})
}

// aside holds f to ctx, which go-redis ignores by default, at the price of a goroutine.
func aside(ctx context.Context, f func() *redis.Cmd) *redis.Cmd {
	reply, err := deadline.Call(ctx, func() (*redis.Cmd, error) { return f(), nil })
	if err != nil {
		return failed(err)
	}
	return reply
}

// A punctualClient has the connections and hooks of another, and keeps to a context's deadline.
type punctualClient struct {
	*redis.Client
	made time.Time
}

const crowd = 8 // calls at once

// punctual makes a punctualClient for each call, since it would miss a hook that is added later. A crowd shares one for a moment.
func (c *client) punctual(server *redis.Client, crowded bool) *redis.Client {
	if latest := c.latest.Load(); crowded && latest != nil && time.Since(latest.made) < 5*time.Millisecond {
		return latest.Client
	}
	was := server.Options()
	if was.ContextTimeoutEnabled && was.ReadTimeout >= 0 && was.WriteTimeout >= 0 { // negative sets no deadline at all
		return server
	}
	server = server.WithTimeout(max(was.ReadTimeout, 0))
	own := server.Options() // a copy, which nobody else has
	own.ContextTimeoutEnabled, own.WriteTimeout = true, max(was.WriteTimeout, 0)
	c.latest.Store(&punctualClient{server, time.Now()})
	return server
}
