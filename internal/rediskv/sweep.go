package rediskv

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idempotency/idempotency/internal/deadline"
)

// Earlier releases kept no index. This file finds what they stored, and files it.

// adoptResumable empties the set in which they kept their unfinished functions. On a Cluster they kept none.
func (s *Store) adoptResumable(ctx context.Context) error {
	if _, isCluster := s.via.cluster(); isCluster {
		return s.awaitSweep(ctx)
	}
	members := func(master redis.Cmdable, cursor uint64) *redis.ScanCmd {
		return master.SScan(ctx, s.space.oldIndex(), cursor, "", batchOfKeys)
	}
	return s.via.eachPage(ctx, members, func(master redis.Cmdable, keys []string) error {
		if err := s.adopt(ctx, keys); err != nil || len(keys) == 0 {
			return err
		}
		_, err := deadline.Call(ctx, func() (int64, error) { return master.SRem(ctx, s.space.oldIndex(), keys).Result() })
		return err
	})
}

// adoptAll looks at every key if there are few, and otherwise leaves it to a sweep.
func (s *Store) adoptAll(ctx context.Context) error {
	keys, err := s.fewKeys(ctx)
	if errors.Is(err, errManyKeys) {
		return s.awaitSweep(ctx)
	} else if err != nil {
		return err
	}
	return s.adopt(ctx, keys)
}

// adopt files the entries among some keys. It leaves out plain records, which are nearly all, and books with a position.
func (s *Store) adopt(ctx context.Context, keys []string) error {
	ids := s.space.idsOf(keys)
	heads, err := pipelined(ctx, s.via.core, func(pipe redis.Pipeliner) {
		for _, id := range ids {
			pipe.GetRange(ctx, s.space.main(id), 0, 0)
			pipe.GetRange(ctx, s.space.book(id), 0, headerSize)
		}
	})
	if err != nil {
		return err
	}
	var members []member
	for i, id := range ids { // an entry that could not be read is verified, which reports the error
		kind := heads[2*i].(*redis.StringCmd).Val()
		book, err := heads[2*i+1].(*redis.StringCmd).Result()
		plain, positioned := kind == string(completed) && book == "" && err == nil, len(book) > headerSize && book[headerSize] == positionItem
		if !plain && !positioned {
			members = append(members, member{id: id})
		}
	}
	return s.verify(ctx, members, nil)
}

// A sweeper runs at most one sweep of all keys at a time.
type sweeper struct {
	claims  atomic.Int64 // that have made an entry
	ended   atomic.Int64 // sweeps
	running sync.Mutex
	err     error // of the last sweep, under running
}

// sweepEarly has the first sweep happen once the store is in real use, so that an operator need not wait for it.
func (s *Store) sweepEarly() {
	if s.sweeper.claims.Add(1) == 2000 {
		go s.sweepIfDue(context.Background()) //nolint:errcheck // after an error, the first search sees to it
	}
}

// awaitSweep waits for the first sweep, and only begins the later ones.
func (s *Store) awaitSweep(ctx context.Context) error {
	swept, err := s.sweepIfDue(ctx)
	if swept || err != nil {
		return err
	}
	if _, err = deadline.Call(ctx, func() (bool, error) { return true, s.sweep(ctx) }); err != nil && ctx.Err() != nil {
		return fmt.Errorf("the index is being built, which reads every key once; try again shortly: %w", err)
	}
	return err
}

// sweepIfDue reports whether a sweep has ever ended, and begins one unless it is too soon or another process has.
// The servers of an earlier release go on storing entries while they are being replaced, so it is repeated after growing pauses.
func (s *Store) sweepIfDue(ctx context.Context) (swept bool, err error) {
	pause := 10 * time.Minute
	mark, err := deadline.Call(ctx, func() (string, error) { return s.via.core.Get(ctx, s.space.sweepMark()).Result() })
	if swept = err == nil; swept {
		first, _ := strconv.ParseInt(mark, 10, 64) // a damaged mark counts as an old one
		pause = max(pause, 10*min(time.Since(time.Unix(first, 0)), 30*24*time.Hour))
	} else if !errors.Is(err, redis.Nil) {
		return false, err
	}
	if s.via.setIfFree(ctx, s.space.sweepMark()+":pause", pause) {
		go s.sweep(ctx) //nolint:errcheck // it is repeated
	}
	return swept, nil
}

// sweep makes a sweep, or waits for the one under way. It outlasts ctx, since it can take longer than any one call.
func (s *Store) sweep(ctx context.Context) error {
	ended := s.sweeper.ended.Load()
	s.sweeper.running.Lock()
	defer s.sweeper.running.Unlock()
	if s.sweeper.ended.Load() != ended {
		return s.sweeper.err
	}
	defer s.sweeper.ended.Add(1)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 6*time.Hour)
	defer cancel()
	if s.sweeper.err = s.scan(ctx, func(keys []string) error { return s.adopt(ctx, keys) }); s.sweeper.err == nil {
		s.via.setIfFree(ctx, s.space.sweepMark(), 0) // a Redis that is out of memory refuses it, but the entries are filed
	}
	return s.sweeper.err
}

// setIfFree stores the time under a key that does not exist, and reports whether it did.
func (c *client) setIfFree(ctx context.Context, key string, ttl time.Duration) bool {
	_, err := deadline.Call(ctx, func() (string, error) {
		return c.core.SetArgs(ctx, key, time.Now().Unix(), redis.SetArgs{Mode: "NX", TTL: ttl}).Result()
	})
	return err == nil
}

var errManyKeys = errors.New("there are too many keys to look at them all")

// fewKeys returns all of the store's keys, or errManyKeys if that takes more than a few pages.
func (s *Store) fewKeys(ctx context.Context) (all []string, _ error) {
	masters, err := s.via.masters(ctx)
	if err != nil {
		return nil, err
	}
	pages := 0
	err = s.scan(ctx, func(keys []string) error {
		if pages++; pages > 4+len(masters) {
			return errManyKeys
		}
		all = append(all, keys...)
		return nil
	})
	slices.Sort(all)
	return slices.Compact(all), err
}

// scan passes all of the store's keys to use, in pages.
func (s *Store) scan(ctx context.Context, use func(keys []string) error) error {
	keys := func(master redis.Cmdable, cursor uint64) *redis.ScanCmd {
		return master.Scan(ctx, cursor, s.space.pattern(), batchOfKeys)
	}
	return s.via.eachPage(ctx, keys, func(_ redis.Cmdable, keys []string) error { return use(keys) })
}

// eachPage follows a scan to its end on each master.
func (c *client) eachPage(ctx context.Context, next func(master redis.Cmdable, cursor uint64) *redis.ScanCmd, use func(redis.Cmdable, []string) error) error {
	masters, err := c.masters(ctx)
	for _, master := range masters {
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			page, err := deadline.Call(ctx, func() (*redis.ScanCmd, error) { page := next(master, cursor); return page, page.Err() })
			if err != nil {
				return err
			}
			var keys []string
			keys, cursor = page.Val()
			if err := use(master, keys); err != nil {
				return err
			}
		}
	}
	return err
}
