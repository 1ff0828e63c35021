package idempotency

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/idempotency/idempotency/internal/engine"
	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/internal/rediskv"
	"github.com/idempotency/idempotency/store"
)

// A RedisStore is a [Store] and a [store.Notebook] on Redis 6.2 or later, or Valkey: a single server, Sentinel or Cluster.
// A first request costs two round trips, and a replay one.
//
// Redis must not evict keys; see [RedisStore.Check]. A failover can lose the latest records, and their
// operations can then run again without Recovered, unless the store was made [WithReplicas].
type RedisStore struct {
	selfCheck
	kv       *rediskv.Store
	prefix   string
	replicas int
}

var _ store.Notebook = (*RedisStore)(nil)

// A RedisOption configures a [RedisStore].
type RedisOption func(*RedisStore)

// WithPrefix sets how each Redis key begins. The default is "idempotency:".
func WithPrefix(prefix string) RedisOption {
	return func(s *RedisStore) { s.prefix = prefix }
}

// WithReplicas keeps a failover from running an operation twice unnoticed. Nothing runs until n replicas
// have its claim or its step's mark, and otherwise the answer is 503. Outcomes wait for the replicas too.
// The default is 0, which does not wait. The client must be a [redis.Client] or a [redis.ClusterClient].
func WithReplicas(n int) RedisOption {
	return func(s *RedisStore) { s.replicas = n }
}

// NewRedisStore returns a store on client, whose default options will do. Closing client is up to the caller.
func NewRedisStore(client redis.UniversalClient, opts ...RedisOption) *RedisStore {
	s := &RedisStore{selfCheck: engine.Made(""), prefix: "idempotency:"}
	for _, opt := range opts {
		opt(s)
	}
	if client == nil || reflect.ValueOf(client).IsZero() {
		s.selfCheck = engine.Made("has no Redis client; pass one to NewRedisStore")
		return s
	}
	s.kv = rediskv.New(client, s.prefix, s.replicas)
	if err := s.kv.CheckOptions(); err != nil {
		s.selfCheck = engine.Made("cannot work: " + err.Error())
	}
	return s
}

// Check reports settings under which Redis drops records silently while it runs: a maxmemory-policy that evicts,
// on any node of a Cluster, or a client that is a Ring or a MultiDBClient. It also reports a master with fewer
// replicas than [WithReplicas] asks for. Call it at start-up. It does not need the CONFIG command, and does not judge persistence.
func (s *RedisStore) Check(ctx context.Context) error {
	if err := engine.CheckStore(s); err != nil {
		return err
	}
	if err := s.kv.Check(ctx); err != nil {
		return fmt.Errorf("idempotency: Redis: %w", err)
	}
	return nil
}

// Acquire implements [Store].
func (s *RedisStore) Acquire(ctx context.Context, c Claim) (Record, error) {
	found, err := s.kv.Acquire(ctx, c)
	return found, redisError(err)
}

// Renew implements [Store].
func (s *RedisStore) Renew(ctx context.Context, c Claim) error {
	return redisError(s.kv.Renew(ctx, c))
}

// Complete implements [Store].
func (s *RedisStore) Complete(ctx context.Context, c Claim, response []byte) error {
	return redisError(s.kv.Complete(ctx, c, response))
}

// Release implements [Store].
func (s *RedisStore) Release(ctx context.Context, c Claim) error {
	return redisError(s.kv.Release(ctx, c))
}

// Abandon implements [Store].
func (s *RedisStore) Abandon(ctx context.Context, c Claim) error {
	return redisError(s.kv.Abandon(ctx, c))
}

// Forget implements [Store].
func (s *RedisStore) Forget(ctx context.Context, id string) error {
	return redisError(s.kv.Forget(ctx, id))
}

// Annotate implements [store.Notebook]. It renews the lease.
func (s *RedisStore) Annotate(ctx context.Context, c Claim, note store.Note) error {
	return redisNotebookError(s.kv.Annotate(ctx, c, note))
}

// Inspect implements [store.Notebook].
func (s *RedisStore) Inspect(ctx context.Context, id string) (store.Entry, error) {
	entry, err := s.kv.Inspect(ctx, id)
	return entry, redisNotebookError(err)
}

// Amend implements [store.Notebook].
func (s *RedisStore) Amend(ctx context.Context, a store.Amendment) error {
	return redisNotebookError(s.kv.Amend(ctx, a))
}

// Unfinished implements [store.Notebook]. It reads an index for the resumable entries of a single server
// or Sentinel. Otherwise it scans all keys, at no more than 200,000 a second.
func (s *RedisStore) Unfinished(ctx context.Context, resumable bool) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		for entry, err := range s.kv.Unfinished(ctx, resumable) {
			if !yield(entry, redisNotebookError(err)) {
				return
			}
		}
	}
}

// redisError puts an error into the words of the contract.
func redisError(err error) error {
	var kind error
	switch {
	case err == nil, errors.Is(err, ErrLockLost), errors.Is(err, ErrNotFound), errors.Is(err, ErrInProgress),
		errors.Is(err, ErrResponseTooLarge), errors.Is(err, store.ErrChanged), errors.Is(err, store.ErrHasSteps):
		return err
	case errors.Is(err, record.ErrCorrupt):
		kind = ErrCorruptRecord
	case errors.Is(err, record.ErrImpossible), errors.Is(err, record.ErrNewer):
		kind = ErrInvalidRecord
	case strings.Contains(err.Error(), "OOM command not allowed"): // Redis 6.2 puts more in front
		kind = ErrStoreFull
	case strings.Contains(err.Error(), "CROSSSLOT"):
		return fmt.Errorf("redis: this server is sharded; use a *redis.ClusterClient, or a prefix with a hash tag: %w", err)
	default:
		return fmt.Errorf("redis: %w", err)
	}
	return fmt.Errorf("%w (redis: %w)", kind, err)
}

// redisNotebookError also knows a command that is forbidden, which the error names.
func redisNotebookError(err error) error {
	if err != nil && rediskv.IsForbidden(err) {
		return fmt.Errorf("%w: steps and package admin need the full Redis ACL of docs/stores.md (redis: %w)", errors.ErrUnsupported, err)
	}
	return redisError(err)
}
