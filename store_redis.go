package idempotency

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/internal/rediskv"
)

// A RedisStore is a [Store] on Redis 6.2 or later, or Valkey: a single server, Sentinel or Cluster.
// A first request costs two round trips, and a replay one.
//
// Redis must not evict keys; see [RedisStore.Check]. Its replication is asynchronous, so a failover
// can lose the latest records, and their operations can then run again without Recovered.
type RedisStore struct {
	kv     *rediskv.Client
	prefix string
}

// A RedisOption configures a [RedisStore].
type RedisOption func(*RedisStore)

// WithPrefix sets what comes before the ID in each Redis key. The default is "idempotency:".
func WithPrefix(prefix string) RedisOption {
	return func(s *RedisStore) { s.prefix = prefix }
}

// NewRedisStore returns a store on client, whose default options will do. Closing client is up to the caller.
func NewRedisStore(client redis.UniversalClient, opts ...RedisOption) *RedisStore {
	s := &RedisStore{prefix: "idempotency:"}
	if client != nil && !reflect.ValueOf(client).IsZero() {
		s.kv = rediskv.New(client)
	}
	for _, opt := range opts {
		opt(s)
	}
	return s
}

func (s *RedisStore) flaw() string {
	if s.kv == nil {
		return "has no Redis client; pass one to NewRedisStore"
	}
	return ""
}

// Check reports settings under which Redis drops records silently while it runs: a maxmemory-policy
// that evicts, on any node of a Cluster, or a client that is a Ring. Call it at start-up.
// It does not need the CONFIG command, and does not judge persistence or replication.
func (s *RedisStore) Check(ctx context.Context) error {
	if err := checkStore(s); err != nil {
		return err
	}
	if err := s.kv.Check(ctx); err != nil {
		return fmt.Errorf("idempotency: Redis: %w", err)
	}
	return nil
}

func redisLock(c Claim) rediskv.Lock {
	return rediskv.Lock{Owner: c.Owner, Keep: c.CacheDuration, Fingerprint: c.Fingerprint}
}

// Acquire implements [Store].
func (s *RedisStore) Acquire(ctx context.Context, c Claim) (Record, error) {
	for key := s.prefix + c.ID; ; {
		e, err := s.kv.Obtain(ctx, key, redisLock(c), c.LockTTL)
		if err != nil {
			return Record{}, redisError(err)
		}
		state := StateAbandoned
		switch own := e.Owner == c.Owner; {
		case e.Kind == rediskv.Completed:
			state = StateCompleted
		case own && e.Kind == rediskv.Locked:
			state = StateAcquired
		case own && e.Kind == rediskv.TakenOver:
			state = StateRecovered
		case e.Live:
			state = StateLocked
		case c.TakeOver && c.Fingerprint == e.Fingerprint && !own:
			state = StateRecovered
			if taken, err := s.kv.TakeOver(ctx, key, e, redisLock(c), c.LockTTL); err != nil {
				return Record{}, redisError(err)
			} else if !taken {
				continue // someone else was quicker
			}
		}
		return Record{State: state, Fingerprint: e.Fingerprint, Response: e.Response}, nil
	}
}

// Renew implements [Store].
func (s *RedisStore) Renew(ctx context.Context, c Claim) error {
	return stillHeld(s.kv.Renew(ctx, s.prefix+c.ID, redisLock(c), c.LockTTL))
}

// Complete implements [Store].
func (s *RedisStore) Complete(ctx context.Context, c Claim, response []byte) error {
	if len(response) > 500<<20 { // Redis takes strings of up to 512 MiB
		return ErrResponseTooLarge
	}
	return stillHeld(s.kv.Complete(ctx, s.prefix+c.ID, redisLock(c), response))
}

// Release implements [Store].
func (s *RedisStore) Release(ctx context.Context, c Claim) error {
	return redisError(s.kv.Release(ctx, s.prefix+c.ID, redisLock(c)))
}

// Abandon implements [Store].
func (s *RedisStore) Abandon(ctx context.Context, c Claim) error {
	return redisError(s.kv.Abandon(ctx, s.prefix+c.ID, redisLock(c)))
}

// Forget implements [Store].
func (s *RedisStore) Forget(ctx context.Context, id string) error {
	for key := s.prefix + id; ; {
		e, err := s.kv.Inspect(ctx, key)
		switch err := redisError(err); {
		case errors.Is(err, rediskv.ErrNoEntry):
			return ErrNotFound
		case err != nil && !errors.Is(err, ErrCorruptRecord) && !errors.Is(err, ErrInvalidRecord):
			return err
		case e.Live:
			return ErrInProgress
		}
		if deleted, err := s.kv.Delete(ctx, key, e); deleted || err != nil {
			return redisError(err)
		}
	}
}

func stillHeld(held bool, err error) error {
	if err == nil && !held {
		return ErrLockLost
	}
	return redisError(err)
}

// redisError puts an error into the words of the contract.
func redisError(err error) error {
	var kind error
	switch {
	case err == nil:
		return nil
	case errors.Is(err, record.ErrCorrupt):
		kind = ErrCorruptRecord
	case errors.Is(err, record.ErrImpossible), errors.Is(err, record.ErrNewer):
		kind = ErrInvalidRecord
	case strings.Contains(err.Error(), "OOM command not allowed"): // Redis 6.2 puts more in front
		kind = ErrStoreFull
	case errors.Is(err, rediskv.ErrTooLarge):
		kind = ErrResponseTooLarge
	default:
		return fmt.Errorf("redis: %w", err)
	}
	return fmt.Errorf("%w (redis: %w)", kind, err)
}
