package rediskv

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/idempotency/idempotency/internal/deadline"
)

// check reads INFO, since managed servers forbid CONFIG.
func check(ctx context.Context, rdb redis.UniversalClient, replicas int) error {
	_, err := deadline.Call(ctx, func() (struct{}, error) { return struct{}{}, checkClient(ctx, rdb, replicas) })
	return err
}

func checkClient(ctx context.Context, rdb redis.UniversalClient, replicas int) error {
	switch rdb := rdb.(type) {
	case *redis.ClusterClient:
		return rdb.ForEachShard(ctx, func(ctx context.Context, node *redis.Client) (err error) {
			defer deadline.Recover(&err) // go-redis calls this on a goroutine of its own
			if err := checkServer(ctx, node, replicas); err != nil {
				return fmt.Errorf("%s: %w", node.Options().Addr, err)
			}
			return nil
		})
	case *redis.Ring:
		return errors.New("a redis.Ring sends keys to another server when one is down, where their records are missing; use Cluster or Sentinel")
	case *redis.MultiDBClient:
		return errors.New("a redis.MultiDBClient switches to another database when one is down, where the records are missing; use Cluster or Sentinel")
	}
	return checkServer(ctx, rdb, replicas)
}

func checkServer(ctx context.Context, server redis.UniversalClient, replicas int) error {
	info, err := server.Info(ctx, "memory").Result()
	if err != nil {
		return fmt.Errorf("cannot read maxmemory-policy from INFO: %w", err)
	}
	switch policy := infoField(info, "maxmemory_policy"); policy {
	case "noeviction":
	case "":
		return errors.New("INFO does not show maxmemory-policy; make sure in some other way that it is noeviction")
	default:
		return fmt.Errorf("maxmemory-policy is %q, which evicts records and so lets operations run twice; set it to noeviction", policy)
	}
	if replicas == 0 {
		return nil
	}
	return checkReplicas(ctx, server, replicas)
}

func checkReplicas(ctx context.Context, server redis.UniversalClient, replicas int) error {
	info, err := server.Info(ctx, "replication").Result()
	if err != nil {
		return fmt.Errorf("cannot read the number of replicas from INFO: %w", err)
	}
	if infoField(info, "role") == "slave" {
		return nil
	}
	if have, err := strconv.Atoi(infoField(info, "connected_slaves")); err == nil && have < replicas {
		return fmt.Errorf("WithReplicas(%d) refuses every new operation, since the master has %d replicas", replicas, have)
	}
	if err := server.Do(ctx, "wait", 0, 1).Err(); err != nil {
		return fmt.Errorf("WithReplicas needs the command WAIT: %w", err)
	}
	return nil
}

func infoField(info, name string) string {
	for line := range strings.Lines(info) {
		if value, ok := strings.CutPrefix(strings.TrimSpace(line), name+":"); ok {
			return value
		}
	}
	return ""
}

// IsForbidden reports whether Redis refused a command because of an ACL, or because it was renamed. The words differ between its versions.
func IsForbidden(err error) bool {
	if _, fromRedis := errors.AsType[redis.Error](err); !fromRedis {
		return false
	}
	text := strings.ToLower(err.Error())
	return slices.ContainsFunc([]string{"no permissions", "can't run this command", "unknown command", "unknown redis command"},
		func(words string) bool { return strings.Contains(text, words) })
}
