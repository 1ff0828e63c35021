package testredis

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func await(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for start := time.Now(); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > patience {
			tb.Fatalf("gave up waiting for %s", what)
		}
	}
}

// StartReplica starts a replica of master, in its Cluster if it has one, and waits until it takes part in WAIT.
func StartReplica(tb testing.TB, master *Server) (replica *Server) {
	tb.Helper()
	ctx, client := tb.Context(), Client(tb, master.Addr())
	must(tb, client.ConfigSet(ctx, "repl-diskless-sync-delay", "0").Err())
	if id, err := client.ClusterMyID(ctx).Result(); err != nil {
		replica = Start(tb, "--replicaof", "127.0.0.1", fmt.Sprint(master.port))
	} else {
		replica = Start(tb, "--cluster-enabled", "yes", "--cluster-node-timeout", "60000")
		node := Client(tb, replica.Addr())
		must(tb, client.ClusterMeet(ctx, "127.0.0.1", fmt.Sprint(replica.port)).Err())
		await(tb, "a replica to meet its master", func() bool { return node.ClusterReplicate(ctx, id).Err() == nil })
	}
	await(tb, "the replica to catch up", func() bool { return client.Wait(ctx, 1, time.Millisecond).Val() > 0 })
	return replica
}

const slots = 16384

// A Cluster is three masters that share the slots.
type Cluster struct {
	Nodes [3]*redis.Client // one for each master
	ids   [3]string

	first *Server
}

// StartCluster starts a Cluster and waits until it takes commands.
func StartCluster(tb testing.TB) *Cluster {
	tb.Helper()
	ctx, c := tb.Context(), new(Cluster)
	for i := range c.Nodes {
		server := Start(tb, "--cluster-enabled", "yes", "--cluster-node-timeout", "60000", "--repl-diskless-sync-delay", "0")
		c.first = cmp.Or(c.first, server)
		node := Client(tb, server.Addr())
		c.Nodes[i] = node
		must(tb, node.Do(ctx, "CLUSTER", "SET-CONFIG-EPOCH", i+1).Err())
		must(tb, node.ClusterAddSlotsRange(ctx, i*slots/len(c.Nodes), (i+1)*slots/len(c.Nodes)-1).Err())
		id, err := node.ClusterMyID(ctx).Result()
		must(tb, err)
		c.ids[i] = id
		for _, earlier := range c.Nodes[:i] {
			must(tb, earlier.ClusterMeet(ctx, "127.0.0.1", fmt.Sprint(server.port)).Err())
		}
	}
	for _, node := range c.Nodes {
		await(tb, "the cluster to form", func() bool {
			info := node.ClusterInfo(ctx).Val()
			return strings.Contains(info, "cluster_state:ok") && strings.Contains(info, "cluster_known_nodes:3")
		})
	}
	return c
}

// Client returns a client with go-redis's default options, which is closed when the test ends.
func (c *Cluster) Client(tb testing.TB) *redis.ClusterClient {
	var addrs []string
	for _, node := range c.Nodes {
		addrs = append(addrs, node.Options().Addr)
	}
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs})
	tb.Cleanup(func() { _ = client.Close() })
	return client
}

// Slot returns the slot of a key, and the index of the node that had it at the start.
func (c *Cluster) Slot(tb testing.TB, key string) (slot, node int) {
	tb.Helper()
	n, err := c.Nodes[0].ClusterKeySlot(tb.Context(), key).Result()
	must(tb, err)
	for int(n) >= (node+1)*slots/len(c.Nodes) {
		node++
	}
	return int(n), node
}

// MoveSlot moves a slot from one node to another, as a resharding does, and returns the number of keys
// that it moved. It calls midway while some of the keys are on each node.
func (c *Cluster) MoveSlot(tb testing.TB, slot, from, to int, midway func()) (moved int) {
	tb.Helper()
	ctx, source, target := tb.Context(), c.Nodes[from], c.Nodes[to]
	must(tb, target.Do(ctx, "CLUSTER", "SETSLOT", slot, "IMPORTING", c.ids[from]).Err())
	must(tb, source.Do(ctx, "CLUSTER", "SETSLOT", slot, "MIGRATING", c.ids[to]).Err())
	host, port, _ := strings.Cut(target.Options().Addr, ":")
	for {
		keys, err := source.ClusterGetKeysInSlot(ctx, slot, 10).Result()
		must(tb, err)
		if len(keys) == 0 {
			break
		}
		args := []any{"MIGRATE", host, port, "", 0, patience.Milliseconds(), "KEYS"}
		for _, key := range keys {
			args = append(args, key)
		}
		must(tb, source.Do(ctx, args...).Err())
		if moved == 0 {
			midway()
		}
		moved += len(keys)
	}
	for _, node := range []int{to, from, 3 - to - from} {
		must(tb, c.Nodes[node].Do(ctx, "CLUSTER", "SETSLOT", slot, "NODE", c.ids[to]).Err())
	}
	return moved
}

// A Shard is the first master of a Cluster, with a replica.
type Shard struct {
	Replica *Server
	*Link   // between the two
	cluster *Cluster
	replica *redis.Client
}

// AddReplicas gives each master a replica, and waits until they have caught up.
func (c *Cluster) AddReplicas(tb testing.TB) *Shard {
	tb.Helper()
	ctx, s := tb.Context(), &Shard{Link: newLink(tb, c.first), cluster: c}
	must(tb, c.Nodes[0].ConfigSet(ctx, "cluster-announce-bus-port", fmt.Sprint(c.first.port+10000)).Err())
	must(tb, c.Nodes[0].ConfigSet(ctx, "cluster-announce-port", fmt.Sprint(s.port)).Err())
	var replicas [len(c.Nodes)]*redis.Client
	for i := range replicas {
		server := Start(tb, "--cluster-enabled", "yes", "--cluster-node-timeout", "60000")
		s.Replica, replicas[i] = cmp.Or(s.Replica, server), Client(tb, server.Addr())
		for _, master := range c.Nodes {
			must(tb, master.ClusterMeet(ctx, "127.0.0.1", fmt.Sprint(server.port)).Err())
		}
	}
	s.replica = replicas[0]
	await(tb, "the first master's new port", func() bool {
		return strings.Contains(s.replica.ClusterNodes(ctx).Val(), fmt.Sprintf(":%d@", s.port))
	})
	for i, replica := range replicas {
		await(tb, "a replica to meet its master", func() bool { return replica.ClusterReplicate(ctx, c.ids[i]).Err() == nil })
	}
	for _, replica := range replicas {
		await(tb, "a replica to catch up", func() bool {
			return strings.Contains(replica.Info(ctx, "replication").Val(), "master_link_status:up") &&
				strings.Contains(replica.ClusterInfo(ctx).Val(), "cluster_state:ok")
		})
	}
	return s
}

// Failover kills the master, and waits until the other masters know that the replica has its slots.
func (s *Shard) Failover(tb testing.TB) {
	tb.Helper()
	s.cluster.first.Kill()
	s.cut()
	must(tb, s.replica.Do(tb.Context(), "CLUSTER", "FAILOVER", "TAKEOVER").Err())
	promoted := regexp.MustCompile(fmt.Sprintf(`:%d@\S+ master .* connected \d`, s.Replica.port))
	for _, node := range s.cluster.Nodes[1:] {
		await(tb, "the failover", func() bool {
			return promoted.MatchString(node.ClusterNodes(tb.Context()).Val())
		})
	}
}

const masterName = "main"

// A Sentinel is a master, its replica, and one sentinel that watches them.
type Sentinel struct {
	Master, Replica *Server // as at the start
	*Link                   // between them
	sentinel        *Server
	watcher         *redis.SentinelClient
}

// StartSentinel starts the three, and waits until a failover is possible.
func StartSentinel(tb testing.TB) *Sentinel {
	tb.Helper()
	ctx, s := tb.Context(), new(Sentinel)
	s.Master = Start(tb, "--repl-diskless-sync-delay", "0")
	s.Link = newLink(tb, s.Master)
	s.Replica = Start(tb, "--replicaof", "127.0.0.1", fmt.Sprint(s.port))
	s.Sync(tb)
	// Until Failover, no pause of a loaded machine counts as a failure.
	s.sentinel = start(tb, fmt.Sprintf("sentinel monitor %[1]s 127.0.0.1 %[2]d 1\nsentinel down-after-milliseconds %[1]s 600000\n"+
		"sentinel failover-timeout %[1]s 5000", masterName, s.port), "--sentinel")
	s.watcher = redis.NewSentinelClient(&redis.Options{Addr: s.sentinel.Addr()})
	tb.Cleanup(func() { _ = s.watcher.Close() })
	await(tb, "the sentinel to find the replica", func() bool {
		replicas := s.watcher.Replicas(ctx, masterName).Val()
		return len(replicas) == 1 && replicas[0]["master-link-status"] == "ok"
	})
	return s
}

// Client returns a client with go-redis's default options, which is closed when the test ends.
func (s *Sentinel) Client(tb testing.TB) *redis.Client {
	client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: masterName, SentinelAddrs: []string{s.sentinel.Addr()}})
	tb.Cleanup(func() { _ = client.Close() })
	return client
}

// Sync waits until the replica has all that the master has been sent.
func (s *Sentinel) Sync(tb testing.TB) {
	tb.Helper()
	master, replica, mark := Client(tb, s.Master.Addr()), Client(tb, s.Replica.Addr()), time.Now().String()
	must(tb, master.Set(tb.Context(), "testredis:sync", mark, 0).Err())
	await(tb, "the replica to catch up", func() bool { return replica.Get(tb.Context(), "testredis:sync").Val() == mark })
}

// Failover kills the master, and waits until the sentinel has promoted the replica.
func (s *Sentinel) Failover(tb testing.TB) {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), patience)
	defer cancel()
	s.Master.Kill()
	s.cut()
	// The sentinel also rules out a replica whose link has been down for ten times this long.
	must(tb, s.watcher.Set(ctx, masterName, "down-after-milliseconds", "1500").Err())
	await(tb, "the failover", func() bool {
		return strings.Join(s.watcher.GetMasterAddrByName(ctx, masterName).Val(), ":") == s.Replica.Addr()
	})
}
