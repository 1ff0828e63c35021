package rediskv

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idempotency/idempotency/internal/deadline"
	"github.com/idempotency/idempotency/store"
)

// A band is a stretch of the index's scores. index.lua, which describes the members, spells the numbers out.
// All that Run has to look at is one range: the hints of functions, the next two bands, and the sleepers that are due.
type band int64

const (
	bandHints             band = iota // 0 for a running request, 1 for a function, 2 for an entry that changed during a move
	bandResumable                     // abandoned, by when
	bandResumableUnlisted             // likewise
	bandAsleep                        // by when they wake
	bandOther                         // abandoned, by when; or completed and listed, by when they expire
	bandOtherUnlisted
	bandExpiry
	bandScope // these three by the tag, and then by a hash of the ID
	bandKey
	bandTarget
)

const (
	bandWidth = 1 << 44
	tagWidth  = 1 << 28
)

// A span is a range of scores, with both ends.
type span struct{ from, to int64 }

func (b band) at(n int64) int64  { return int64(b)*bandWidth + n }
func (b band) upTo(n int64) span { return span{b.at(0), b.at(n)} }
func (b band) all() span         { return b.upTo(bandWidth - 1) }

func (b band) tagged(tag uint16) span {
	from := b.at(int64(tag) * tagWidth)
	return span{from, from + tagWidth - 1}
}

// A position is an entry's four tags, and the microsecond at which it started, or 0.
type position [16]byte

func positionOf(c store.Claim) (p position) {
	for i, tag := range [...]uint16{c.Tags.Namespace, c.Tags.Scope, c.Tags.Key, c.Tags.Target} {
		binary.BigEndian.PutUint16(p[2*i:], tag)
	}
	if !c.Started.IsZero() {
		binary.BigEndian.PutUint64(p[8:], uint64(c.Started.UnixMicro()))
	}
	return p
}

func (p position) tags() store.Tags {
	tag := binary.BigEndian.Uint16
	return store.Tags{Namespace: tag(p[0:]), Scope: tag(p[2:]), Key: tag(p[4:]), Target: tag(p[6:])}
}

func (p position) started() time.Time { return time.UnixMicro(int64(binary.BigEndian.Uint64(p[8:]))) }

// A member is an entry as the index has it. It may be out of date until it has been verified.
type member struct {
	id    string
	place string // empty for a hint
	score int64
}

func memberOf(z redis.Z) member {
	text, _ := z.Member.(string)
	m := member{id: text[max(len(text)-idSize, 0):], score: int64(z.Score)}
	if m.score > bandHints.all().to {
		m.place = text[1:]
	}
	return m
}

func (m member) position() (p position) {
	copy(p[:], m.place)
	return p
}

// An indexReader reads the index for one call of Unfinished or List.
type indexReader struct {
	*Store
	shards []indexShard
	now    int64 // on Redis's clock, in milliseconds
}

// An indexShard is one key of the index.
type indexShard struct {
	server redis.UniversalClient
	key    string
}

// now reads Redis's clock, in milliseconds. It names an entry's keys, and so finds out whether the server is sharded.
func (s *Store) now(ctx context.Context) (int64, error) {
	keys := s.keys(strings.Repeat("0", idSize))
	if s.via.sharded.Load() {
		keys = keys[:1]
	}
	return s.via.send(ctx, call{script: aloneScript, keys: keys, args: []any{"now"}}).Int64()
}

func (s *Store) readIndex(ctx context.Context) (*indexReader, error) {
	now, err := s.now(ctx)
	if err != nil {
		return nil, err
	}
	r := &indexReader{Store: s, now: now}
	servers, keys := []redis.UniversalClient{s.via.core}, []string(s.via.indexes())
	if _, isRing := s.via.core.(*redis.Ring); isRing { // each of its servers has a key of that name
		servers, err = s.via.masters(ctx)
	} else if len(keys) > 1 {
		// Asking each of a Cluster's slots costs more than scanning a few keys.
		var all []string
		if all, err = s.fewKeys(ctx); err == nil {
			keys = slices.DeleteFunc(all, func(key string) bool { return s.via.indexes().of(key) != key })
		} else if errors.Is(err, errManyKeys) {
			err = nil
		}
	}
	for _, server := range servers {
		for _, key := range keys {
			r.shards = append(r.shards, indexShard{server, key})
		}
	}
	return r, err
}

const (
	indexPage      = 2000 // members in one reply
	batchOfKeys    = 1000 // plain commands in one pipeline
	batchOfScripts = 200
)

// A cursor is how far one shard has been read. It goes by score, since members come and go meanwhile.
type cursor struct {
	indexShard
	from, count int64
}

// read passes the members in a span to use, in pages. A member may come twice.
func (r *indexReader) read(ctx context.Context, in span, use func([]member) error) error {
	var queue []cursor
	for _, shard := range r.shards {
		queue = append(queue, cursor{shard, in.from, indexPage})
	}
	for len(queue) > 0 {
		n := 1
		for n < min(len(queue), batchOfKeys) && queue[n].server == queue[0].server {
			n++
		}
		batch := queue[:n]
		queue = queue[n:]
		replies, err := deadline.Call(ctx, func() ([]redis.Cmder, error) {
			pipe := batch[0].server.Pipeline()
			for _, c := range batch {
				pipe.ZRangeByScoreWithScores(ctx, c.key, &redis.ZRangeBy{Min: strconv.FormatInt(c.from, 10), Max: strconv.FormatInt(in.to, 10), Count: c.count})
			}
			return pipe.Exec(ctx)
		})
		if err != nil {
			return err
		}
		var page []member
		for i, c := range batch {
			found := replies[i].(*redis.ZSliceCmd).Val()
			for _, z := range found {
				page = append(page, memberOf(z))
			}
			if int64(len(found)) == c.count {
				last := int64(found[len(found)-1].Score)
				if last == c.from { // they all have one score, as hints do
					c.count *= 4
				}
				queue = append(queue, cursor{c.indexShard, last, c.count})
			}
		}
		if err := use(page); err != nil {
			return err
		}
	}
	return nil
}

// verify reads the entries of some members, and mends the index by them. It passes those that exist to use, unless that is nil.
// filed is false if a Cluster's move kept the entry from its index.
func (s *Store) verify(ctx context.Context, members []member, use func(m member, s snapshot, filed bool) error) error {
	for batch := range slices.Chunk(members, batchOfScripts) {
		heads := func(m member) call {
			return call{script: snapshotScript, keys: s.keys(m.id), args: []any{"heads", m.place}}
		}
		replies, err := pipelined(ctx, s.via.core, func(pipe redis.Pipeliner) {
			for _, m := range batch {
				c := heads(m)
				c.script.EvalSha(ctx, pipe, c.keys, c.args...)
			}
		})
		if err != nil {
			return err
		}
		for i, m := range batch {
			reply := replies[i].(*redis.Cmd)
			if reply.Val() == nil {
				reply = s.via.send(ctx, heads(m))
			}
			filed := !isMoving(reply.Err())
			if !filed {
				reply = s.via.insist(ctx, call{script: snapshotScript, keys: s.keys(m.id)[:2], args: heads(m).args})
			}
			found, err := snapshotOf(reply)
			if err == nil && use != nil {
				err = use(m, found, filed)
			}
			if err != nil && !errors.Is(err, store.ErrNotFound) {
				return err
			}
		}
	}
	return nil
}

// pipelined sends what fill queues in one round trip. Each reply has its own error.
func pipelined(ctx context.Context, to redis.Cmdable, fill func(redis.Pipeliner)) ([]redis.Cmder, error) {
	return deadline.Call(ctx, func() ([]redis.Cmder, error) {
		pipe := to.Pipeline()
		fill(pipe)
		replies, _ := pipe.Exec(ctx)
		return replies, nil
	})
}
