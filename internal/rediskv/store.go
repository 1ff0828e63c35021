package rediskv

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idempotency/idempotency/internal/deadline"
	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/store"
)

// A Store has the methods of a [store.Store] and a [store.Notebook]. It reports damage with the errors of package record.
type Store struct {
	via   *sender
	space keyspace
}

// New returns a store whose claims, notes and outcomes wait for a number of replicas.
func New(rdb redis.UniversalClient, prefix string, replicas int) *Store {
	return &Store{newSender(rdb, replicas), keyspace(prefix)}
}

// CheckOptions says what is wrong with the arguments of New, if anything.
func (s *Store) CheckOptions() error { return s.via.invalid }

// Check reports a setting that loses keys silently, or under which nothing can run.
func (s *Store) Check(ctx context.Context) error { return check(ctx, s.via.rdb, s.via.replicas) }

// keys returns a script's keys. A Cluster has no index, since that would be in another slot.
func (s *Store) keys(id string, indexed bool) []string {
	if indexed && s.via.cluster == nil {
		return []string{s.space.main(id), s.space.book(id), s.space.index()}
	}
	return []string{s.space.main(id), s.space.book(id)}
}

// holder returns a call whose script begins with readLock.
func (s *Store) holder(script *redis.Script, c store.Claim, ttl time.Duration, more ...any) call {
	args := []any{c.Owner[:], ttl.Milliseconds(), lockOf(c, false).value(locked), lockOf(c, true).value(locked)}
	return call{script: script, keys: s.keys(c.ID, c.Resumable), args: append(args, more...)}
}

// Acquire is that of [store.Store].
func (s *Store) Acquire(ctx context.Context, c store.Claim) (store.Record, error) {
	for {
		found, err := s.acquire(ctx, c)
		if errors.Is(err, errUnreplicated) {
			_ = s.Release(ctx, c) // so that a prompt retry finds the key free; the caller takes the claim back too
		}
		if !errors.Is(err, store.ErrLockLost) { // or else someone was quicker
			return found, err
		}
	}
}

func (s *Store) acquire(ctx context.Context, c store.Claim) (store.Record, error) {
	keys := s.keys(c.ID, c.Resumable)
	if c.Label == "" && !c.Resumable {
		keys = keys[:1]
	}
	e, err := obtain(ctx, s.via, c, keys)
	bookDue := len(keys) > 1 && isMoving(err)
	if bookDue {
		e, err = obtain(ctx, s.via, c, keys[:1])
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
		return recordIf(found, s.takeOver(ctx, c, e))
	}
	if !found.State.HasLock() || !bookDue && s.via.replicas == 0 {
		return found, nil
	}
	// Only a claim that has the lock waits for replicas, so replays go on without them.
	// If a failover or a takeover has come between, the confirmation is refused, and the claim begins again.
	confirm := call{script: confirmScript, keys: keys[:1], args: []any{c.Owner[:], (c.LockTTL + c.CacheDuration).Milliseconds()}, durable: true}
	if b := bookOf(c); bookDue {
		confirm.keys, confirm.args = keys, append(confirm.args, b.encode())
	}
	return recordIf(found, outcome(withBook(ctx, s.via, confirm)))
}

func recordIf(found store.Record, err error) (store.Record, error) {
	if err != nil {
		return store.Record{}, err
	}
	return found, nil
}

// takeOver returns ErrLockLost if the entry is no longer the one that was seen.
func (s *Store) takeOver(ctx context.Context, c store.Claim, seen entry) error {
	// Whoever is not allowed to read the clock cannot inspect steps either, and must not take them over.
	was, err := s.snapshot(ctx, c.ID, seen.stepped)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return store.ErrLockLost
	case err != nil:
		return err
	case was.damage != nil:
		return was.damage
	case was.live || was.kind == completed || was.lock != seen.lock:
		return store.ErrLockLost
	case was.stepped && c.Label == "":
		return fmt.Errorf("%w: the operation has steps, and the caller does not read them", record.ErrNewer)
	}
	b := was.book
	if b.binding = c.Owner; b.label == "" {
		b.label, b.listing = c.Label, bookOf(c).listing
	}
	var text []byte
	if b.label != "" || b.listing != ordinary || len(b.notes) > 0 {
		text = b.encode()
	}
	args := append(was.guard(), lockOf(c, was.stepped).value(takenOver), (c.LockTTL + c.CacheDuration).Milliseconds(), text, "")
	return outcome(withBook(ctx, s.via, call{script: replaceScript, keys: s.keys(c.ID, b.listing == resumable), args: args, durable: true}))
}

func (s *Store) snapshot(ctx context.Context, id string, clock bool) (snapshot, error) {
	return snapshotOf(withBook(ctx, s.via, call{script: snapshotScript, keys: s.keys(id, false), args: []any{clock}, bulky: true}))
}

// Renew is that of [store.Store].
func (s *Store) Renew(ctx context.Context, c store.Claim) error {
	return outcome(evenWithoutBook(ctx, s.via, s.holder(renewScript, c, c.LockTTL+c.CacheDuration)))
}

// Complete is that of [store.Store].
func (s *Store) Complete(ctx context.Context, c store.Claim, response []byte) error {
	if len(response) > mostSize {
		return store.ErrResponseTooLarge
	}
	value, send := completedValue(c.Fingerprint, response), evenWithoutBook
	args := []any{c.Owner[:], c.CacheDuration.Milliseconds(), value}
	if c.Retain != store.RetainNothing {
		b := bookOf(c)
		b.complete(value, c.Retain == store.RetainAndList)
		args, send = append(args, b.encode()), withBook
	}
	err := outcome(send(ctx, s.via, call{script: completeScript, keys: s.keys(c.ID, c.Resumable), args: args, durable: true}))
	return s.blameSize(ctx, c.ID, len(value), err)
}

// Release is that of [store.Store].
func (s *Store) Release(ctx context.Context, c store.Claim) error {
	return evenWithoutBook(ctx, s.via, s.holder(releaseScript, c, c.CacheDuration)).Err()
}

// Abandon is that of [store.Store].
func (s *Store) Abandon(ctx context.Context, c store.Claim) error {
	var text []byte
	if c.Label != "" { // an entry that is gone took its steps with it, so it is not resumable
		text = (&book{binding: c.Owner, listing: ordinary, label: c.Label}).encode()
	}
	return evenWithoutBook(ctx, s.via, s.holder(abandonScript, c, c.CacheDuration, text)).Err()
}

// Forget is that of [store.Store].
func (s *Store) Forget(ctx context.Context, id string) error {
	for {
		was, err := s.snapshot(ctx, id, false)
		switch {
		case err != nil:
			return err
		case was.live:
			return store.ErrInProgress
		case was.book.hasSteps():
			return store.ErrHasSteps
		}
		// A second deletion would report that the entry had changed, and this loop would go on to delete a newer run.
		err = outcome(s.via.sendOnce(ctx, forgetSource, s.keys(id, was.book.listing == resumable), was.guard()))
		if !errors.Is(err, store.ErrLockLost) {
			return err
		}
	}
}

// Annotate is that of [store.Notebook]. It renews the lease.
func (s *Store) Annotate(ctx context.Context, c store.Claim, n store.Note) error {
	if len(n.Value) > mostSize {
		return store.ErrResponseTooLarge
	}
	item, empty := appendNote(nil, n), book{binding: c.Owner, listing: ordinary}
	annotate := s.holder(annotateScript, c, c.LockTTL+c.CacheDuration, item, empty.encode())
	annotate.durable = true
	return s.blameSize(ctx, c.ID, len(item), outcome(withBook(ctx, s.via, annotate)))
}

// Inspect is that of [store.Notebook].
func (s *Store) Inspect(ctx context.Context, id string) (store.Entry, error) {
	now, err := s.snapshot(ctx, id, true)
	if err != nil {
		return store.Entry{}, err
	} else if now.damage != nil {
		return store.Entry{}, now.damage
	}
	return now.inspected(id), nil
}

// Amend is that of [store.Notebook].
func (s *Store) Amend(ctx context.Context, a store.Amendment) error {
	for {
		if err := s.amend(ctx, a); !errors.Is(err, store.ErrLockLost) { // or else the next snapshot shows what has changed
			return err
		}
	}
}

func (s *Store) amend(ctx context.Context, a store.Amendment) error {
	was, err := s.snapshot(ctx, a.ID, true)
	switch {
	case err != nil:
		return err
	case was.damage != nil:
		return was.damage
	case was.live:
		return store.ErrInProgress
	case was.version != a.Version:
		return store.ErrChanged
	}
	b := was.book
	_, _ = rand.Read(b.token[:]) // it never fails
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
		b.binding, value = was.owner, []byte(lock{was.owner, b.hasSteps(), a.Keep, was.fingerprint}.value(abandoned))
	}
	text := b.encode()
	args := append(was.guard(), value, a.Keep.Milliseconds(), text, b.token[:])
	err = outcome(withBook(ctx, s.via, call{script: replaceScript, keys: s.keys(a.ID, was.book.listing == resumable), args: args, durable: true}))
	return s.blameSize(ctx, a.ID, max(len(value), len(text)), err)
}

// Unfinished is that of [store.Notebook].
func (s *Store) Unfinished(ctx context.Context, onlyResumable bool) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		l := lister{s, onlyResumable, func(e store.Entry) bool { return yield(e, nil) }}
		if err := l.list(ctx); err != nil && !errors.Is(err, errStopped) {
			yield(store.Entry{}, err)
		}
	}
}

// outcome decodes the reply of a script that changes an entry. Any refusal is ErrLockLost.
func outcome(cmd *redis.Cmd) error {
	switch reply, err := cmd.Int64(); {
	case err != nil:
		return err
	case reply == replyRefused:
		return store.ErrLockLost
	case reply == replyNotesLost:
		return errNotesLost
	}
	return nil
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
