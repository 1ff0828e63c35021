package rediskv

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idempotency/idempotency/internal/deadline"
	"github.com/idempotency/idempotency/store"
)

// A Store is a [store.Store], a [store.Notebook] and a [store.Index].
type Store struct {
	via     *client
	space   keyspace
	sweeper sweeper
}

// Options are what the options of the same names in package idempotency set.
type Options struct {
	Prefix                                               string
	Replicas                                             int
	AllowEviction, AllowServerSwitch, AllowNoPersistence bool
}

// AnyReplica as Options.Replicas waits for one replica where the master has any.
const AnyReplica = -1

// New returns a store on rdb. It sends nothing yet.
func New(rdb redis.UniversalClient, o Options) *Store {
	via := &client{Options: o, rdb: rdb, core: coreOf(reflect.ValueOf(rdb))}
	if via.core == nil {
		via.core = rdb
	}
	_, isCluster := via.cluster()
	via.sharded.Store(isCluster)
	via.oneIndex, via.slotIndexes = indexKeys{keyspace(o.Prefix).index()}, sync.OnceValue(keyspace(o.Prefix).slotIndexes)
	return &Store{via: via, space: keyspace(o.Prefix)}
}

// keys returns a script's keys.
func (s *Store) keys(id string) []string {
	main := s.space.main(id)
	return []string{main, s.space.book(id), s.via.indexes().of(main)}
}

// holder returns a call of holder.lua, for any action but complete.
func (s *Store) holder(action string, c store.Claim, ttl time.Duration, newBook []byte, more ...any) call {
	plain := lockOf(c, false)
	if action == "abandon" && c.Sleep > 0 {
		plain.rest, plain.awake = asleep, max(c.CacheDuration-c.Sleep, 0)
	}
	stepped := plain
	stepped.stepped = true
	args := []any{c.Owner[:], ttl.Milliseconds(), plain.value(locked), action, stepped.value(locked), newBook}
	adds := action == "confirm" || action == "annotate" // to the book, before something runs
	return call{script: holderScript, keys: s.keys(c.ID), args: append(args, more...), durable: adds, bookFollows: !adds}
}

// Acquire implements [store.Store].
func (s *Store) Acquire(ctx context.Context, c store.Claim) (store.Record, error) {
	master, err := s.via.masterOf(ctx, s.space.main(c.ID))
	if err != nil {
		return store.Record{}, explain(err)
	}
	terms, err := s.via.terms(ctx, master)
	if err != nil {
		return store.Record{}, explain(err)
	}
	o := &obtainer{via: s.via, refusal: terms.refusal}
	for range 20 {
		switch found, err := s.acquire(ctx, c, o, terms.replicas > 0); {
		case err == nil:
			if found.State == store.StateAcquired {
				s.sweepEarly()
			}
			found.Resent = o.unanswered > 0
			return found, nil
		case errors.Is(err, errUnreplicated):
			_ = s.Release(ctx, c) // so that a prompt retry finds the key free; the caller takes the claim back too
			return store.Record{}, err
		case !errors.Is(err, store.ErrLockLost): // or else someone was quicker
			return store.Record{}, err
		}
	}
	return store.Record{}, errors.New("redis: the entry keeps changing, or a hook rewrites the keys of some commands and not of others")
}

func (s *Store) acquire(ctx context.Context, c store.Claim, o *obtainer, replicated bool) (store.Record, error) {
	keys := s.keys(c.ID)
	e, err := o.obtain(ctx, c, keys)
	bookDue := isMoving(err)
	if bookDue {
		e, err = o.obtain(ctx, c, keys[:1])
	}
	if err != nil {
		return store.Record{}, err
	}
	found := e.record()
	switch own := e.owner == c.Owner; {
	case own && e.kind == locked:
		found.State = store.StateAcquired
	case own && e.kind == takenOver:
		found.State = store.StateRecovered
	case found.State == store.StateAbandoned && c.TakeOver && c.Fingerprint == e.fingerprint && !own:
		found.State = store.StateRecovered
		return found, s.takeOver(ctx, c, e)
	}
	if !found.State.HasLock() || !bookDue && !replicated {
		return found, nil
	}
	// Only a claim that has the lock waits for replicas, so replays go on without them.
	// If a failover or a takeover has come between, the confirmation is refused, and the claim begins again.
	confirm := s.holder("confirm", c, c.LockTTL+c.CacheDuration, o.book)
	if !bookDue {
		confirm.keys = keys[:1]
	}
	return found, outcome(s.via.insist(ctx, confirm))
}

// takeOver returns ErrLockLost if the entry is no longer the one that was seen.
func (s *Store) takeOver(ctx context.Context, c store.Claim, seen entry) error {
	was, err := s.intact(ctx, c.ID)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return store.ErrLockLost
	case err != nil:
		return err
	case was.live || was.kind == completed || was.lock != seen.lock:
		return store.ErrLockLost
	case was.stepped && c.Label == "":
		return fmt.Errorf("%w: the operation has steps, and the caller does not read them", store.ErrInvalidRecord)
	}
	b := was.book
	if b.binding = c.Owner; b.label == "" {
		b.label, b.listing = c.Label, bookOf(c).listing
	}
	args := was.replacedBy(lockOf(c, was.stepped).value(takenOver), c.LockTTL+c.CacheDuration, b.encodeIfAny(), nil)
	return outcome(s.via.insist(ctx, call{script: replaceScript, keys: s.keys(c.ID), args: args, durable: true}))
}

func (s *Store) snapshot(ctx context.Context, id string) (snapshot, error) {
	reply := s.via.insist(ctx, call{script: snapshotScript, keys: s.keys(id)[:2], args: []any{"whole", ""}})
	if err := reply.Err(); err != nil {
		return snapshot{}, explain(err)
	}
	return snapshotOf(reply)
}

// intact is snapshot for those who cannot go on with a damaged entry.
func (s *Store) intact(ctx context.Context, id string) (snapshot, error) {
	was, err := s.snapshot(ctx, id)
	return was, cmp.Or(err, was.damage)
}

// Renew implements [store.Store].
func (s *Store) Renew(ctx context.Context, c store.Claim) error {
	return outcome(s.via.insist(ctx, s.holder("renew", c, c.LockTTL+c.CacheDuration, nil)))
}

// Complete implements [store.Store].
func (s *Store) Complete(ctx context.Context, c store.Claim, response []byte) error {
	if len(response) > mostSize {
		return store.ErrResponseTooLarge
	}
	value, owner := completedValue(c.Fingerprint, response), c.Owner
	complete := call{script: holderScript, keys: s.keys(c.ID), durable: true, bookFollows: c.Retain == store.RetainNothing}
	complete.args = []any{owner[:], c.CacheDuration.Milliseconds(), value}
	if c.Retain != store.RetainNothing {
		b := bookOf(c)
		b.complete(value, c.Retain == store.RetainAndList)
		complete.args = append(complete.args, "complete", b.encode())
	}
	return s.blameSize(ctx, c.ID, len(value), outcome(s.via.insist(ctx, complete)))
}

// Release implements [store.Store].
func (s *Store) Release(ctx context.Context, c store.Claim) error {
	return explain(s.via.insist(ctx, s.holder("release", c, c.CacheDuration, nil)).Err())
}

// Abandon implements [store.Store].
func (s *Store) Abandon(ctx context.Context, c store.Claim) error {
	ifGone := bookOf(c)
	ifGone.listing = ordinary // an entry that is gone took its steps with it, so it is not resumable
	return explain(s.via.insist(ctx, s.holder("abandon", c, c.CacheDuration, ifGone.encodeIfAny())).Err())
}

// Forget implements [store.Store].
func (s *Store) Forget(ctx context.Context, id string) error {
	for {
		was, err := s.snapshot(ctx, id)
		switch {
		case err != nil:
			return err
		case was.live:
			return store.ErrInProgress
		case was.book.hasSteps():
			return store.ErrHasSteps
		}
		// A second deletion would report that the entry had changed, and this loop would go on to delete a newer run.
		err = outcome(s.via.insist(ctx, call{source: indexSource + replaceSource, keys: s.keys(id), args: was.replacedBy(nil, 0, nil, nil)}))
		if !errors.Is(err, store.ErrLockLost) {
			return err
		}
	}
}

// Annotate implements [store.Notebook]. It renews the lease.
func (s *Store) Annotate(ctx context.Context, c store.Claim, n store.Note) error {
	if len(n.Value) > mostSize {
		return store.ErrResponseTooLarge
	}
	item := appendNote(nil, n)
	annotate := s.holder("annotate", c, c.LockTTL+c.CacheDuration, book{binding: c.Owner, listing: ordinary}.encode(), item)
	return s.blameSize(ctx, c.ID, len(item), outcome(s.via.insist(ctx, annotate)))
}

// Inspect implements [store.Notebook].
func (s *Store) Inspect(ctx context.Context, id string) (store.Entry, error) {
	now, err := s.intact(ctx, id)
	if err != nil {
		return store.Entry{}, err
	}
	return now.inspected(id), nil
}

// Amend implements [store.Notebook].
func (s *Store) Amend(ctx context.Context, a store.Amendment) error {
	for {
		if err := s.amend(ctx, a); !errors.Is(err, store.ErrLockLost) { // or else the next snapshot shows what has changed
			return err
		}
	}
}

func (s *Store) amend(ctx context.Context, a store.Amendment) error {
	was, err := s.intact(ctx, a.ID)
	switch {
	case err != nil:
		return err
	case was.live:
		return store.ErrInProgress
	case was.version != a.Version:
		return store.ErrChanged
	}
	b := was.book
	_, _ = rand.Read(b.token[:]) // it never fails
	if a.Label != "" {
		b.label, b.notes = a.Label, nil
	}
	for _, n := range a.Notes {
		n.Written = was.now
		b.notes = append(b.notes, n)
	}
	b.notes = latest(b.notes)
	value := []byte(was.value)
	if a.Response != nil {
		value = completedValue(was.fingerprint, a.Response)
	}
	if kind(value[0]) == completed {
		b.complete(value, a.Listed)
	} else {
		l := lock{owner: was.owner, stepped: b.hasSteps(), keep: a.Keep, fingerprint: was.fingerprint}
		if a.Unlisted {
			l.rest = unlisted
		}
		b.binding, value = was.owner, l.value(abandoned)
	}
	text := b.encode()
	args := was.replacedBy(value, a.Keep, text, b.token[:])
	err = outcome(s.via.insist(ctx, call{script: replaceScript, keys: s.keys(a.ID), args: args, durable: true}))
	return s.blameSize(ctx, a.ID, max(len(value), len(text)), err)
}

const (
	mostSize   = 500 << 20 // Redis takes strings of up to 512 MiB
	leastLimit = 1 << 20   // the lowest that proto-max-bulk-len can be
)

// blameSize finds out whether a call failed because of proto-max-bulk-len. Redis hangs up on a longer argument,
// which looks like any other broken connection; but it also refuses to read a bit that far into a string.
func (s *Store) blameSize(ctx context.Context, id string, size int, err error) error {
	if err == nil || errors.Is(err, store.ErrLockLost) {
		return err
	}
	over := strings.Contains(err.Error(), "exceeds maximum allowed size")
	if !over && size > leastLimit {
		_, probe := deadline.Call(ctx, func() (int64, error) { return s.via.rdb.GetBit(ctx, s.space.main(id), 8*int64(size-1)).Result() })
		over = redis.HasErrorPrefix(probe, "bit offset")
	}
	if over {
		return fmt.Errorf("%w: it is over proto-max-bulk-len", store.ErrResponseTooLarge)
	}
	return err
}
