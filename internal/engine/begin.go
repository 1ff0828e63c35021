package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/idempotency/idempotency/internal/machine"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/store"
)

// A Request describes the operation that a caller wants to run.
type Request struct {
	ID          string
	Fingerprint store.Fingerprint
	Label       notes.Label // the engine adds Started, Namespace and Policy
	Declaration
	// Mismatch describes the difference from the fingerprint that the operation has.
	Mismatch func(first, now store.Fingerprint) *refusal.Error

	Wait bool // for an original that is in flight
	// OnlyFirst forbids a takeover. Where there would be one, Begin returns nothing at all.
	OnlyFirst bool
	// NotFirst is for an operation that has run before. If it is gone, Begin answers Unreplayable.
	NotFirst bool
	// Resumes is the number of the run that Guard.Run has found abandoned, and 0 for any other caller.
	Resumes int
}

// A Declaration is what the user has said about repeating an operation or a step.
type Declaration struct {
	Policy machine.Policy
	// Find is there with Policy.Lookup. It returns the zero Result if it finds nothing.
	Find func(ctx context.Context, key string) (notes.Result, error)
	// Atomic says that every effect is on the transaction. Policy is then Repeatable.
	Atomic bool
	// GiveUpAfter is for a function. Zero is never.
	GiveUpAfter time.Duration
}

// Begin returns one of three things: a run, which has the lock and must be closed; the content of
// the operation's record, for record.Decode; or a refusal. It fills in event, as the run does later.
func (e *Engine) Begin(ctx context.Context, req Request, event *Event) (_ *Run, stored []byte, _ *refusal.Error) {
	event.ID = req.ID
	b := bid{lock: e.newLock(ctx), req: req, caller: ctx, event: event}
	found, err := b.getLock()
	if err == nil && found.State.HasLock() {
		return b.start(found), nil, nil
	}
	if event.InStore = b.inStore(); found.State != store.StateCompleted {
		b.takeBackCopy()
	}
	if err != nil {
		return nil, nil, b.refusal(err)
	}
	stored, refused := b.answer(found)
	return nil, stored, refused
}

// A bid is the state of one Request while it tries to get the lock.
type bid struct {
	*lock
	req        Request
	caller     context.Context
	event      *Event
	unanswered bool  // a claim may have arrived without our knowing
	past       *past // after a takeover, on a store that keeps notes
}

// getLock gets the lock, or finds what stands in the way.
func (b *bid) getLock() (store.Record, error) {
	e, label := b.e, &b.req.Label
	b.claim, b.req.Policy = e.newClaim(b.req.ID, b.req.Fingerprint, e.cfg.keepUnfinished()), e.declared(b.req.Policy)
	label.Policy, label.Rejects = new(b.req.Policy), e.cfg.OnAbandoned == reject
	if err := e.attach(b.ctx, &b.claim, label, time.Now()); err != nil {
		return store.Record{}, err
	}
	found, err := b.acquire(b.ctx)
	if b.req.Wait && b.inFlight(found) {
		found, err = b.wait(found)
	}
	if found.State == store.StateAcquired && b.req.NotFirst {
		b.giveBack()
		return store.Record{}, refusal.Because(refusal.Unreplayable, errGone)
	}
	return found, err
}

// acquire is one try at the lock. With an error, the Record is empty.
func (b *bid) acquire(ctx context.Context) (store.Record, error) {
	found, err := b.send(ctx, false)
	if (found.State == store.StateLocked || found.State == store.StateAbandoned) && b.releaseFailedClaims(ctx) {
		found, err = b.send(ctx, false)
	}
	switch {
	case found.State != store.StateAbandoned:
	case b.e.holdings.has(b.req.ID): // the store has missed our renewals, but we know better
		found.State = store.StateLocked
	case found.Fingerprint == b.req.Fingerprint:
		return b.takeOver(ctx, found)
	}
	return found, err
}

// send sends the claim once. One that fails may have arrived all the same, and is taken back in the background.
func (b *bid) send(ctx context.Context, takeOver bool) (found store.Record, err error) {
	if b.e.takeBacks.full() {
		return found, errTooManyTakeBacks
	}
	b.claim.TakeOver, b.claim.Atomic, b.claim.CacheDuration = takeOver, b.req.Atomic && !takeOver, b.e.cfg.keepUnfinished()
	if b.claim.Atomic { // it is never unfinished
		b.claim.CacheDuration = b.e.cfg.CacheDuration
	}
	claim, sent := b.claim, time.Now()
	claim.Tx = b.tx
	mayHaveArrived := !claim.Atomic // also if the store panics; an atomic claim ends with its transaction
	defer func() {
		if mayHaveArrived {
			b.unanswered = true
			b.e.takeBack(b.ctx, b.claim)
		}
	}()
	err = b.call(ctx, func(ctx context.Context) (err error) {
		found, err = b.e.cfg.Store.Acquire(ctx, claim)
		return err
	})
	if err != nil && (errors.Is(err, store.ErrStoreFull) || !Refusal(err).Is(refusal.StoreUnavailable)) {
		mayHaveArrived = false
		return store.Record{}, err
	}
	if claim.Atomic {
		if err == nil && found.State.HasLock() && !b.tx.Open() {
			b.giveBack()
			return store.Record{}, refusal.BadField("Store", "has begun no transaction for an atomic run; a wrapper must pass on the whole Claim")
		}
		return found, err
	}
	if b.resent = b.resent || found.Resent; err == nil && found.State.HasLock() {
		b.lease.confirm(sent.Add(claim.LockTTL))
		err = b.freshen(ctx)
	}
	if mayHaveArrived = err != nil && !errors.Is(err, store.ErrLockLost); mayHaveArrived {
		return store.Record{}, err
	} else if err != nil {
		return b.busy(), nil
	}
	return found, nil
}

// freshen renews a lease that slow replies have used up, so that the run does not begin when another may have taken over.
func (b *bid) freshen(ctx context.Context) error {
	for renewals := 0; b.lease.left() < b.claim.LockTTL-renewalInterval(b.claim.LockTTL); renewals++ {
		if renewals > 0 && b.lease.left() > 0 {
			break
		} else if renewals == maxRenewals {
			return errors.New("the store takes longer than LockTTL to answer")
		}
		end := time.Now().Add(b.lease.left())
		if err := b.call(ctx, b.renew); err != nil {
			return err
		}
		// Whoever has seen the lease lapse may have looked for this run's effect already, and would repeat it on that word.
		if b.req.Policy.Lookup && !time.Now().Before(end) {
			return errors.New("the lease lapsed before the run could begin")
		}
	}
	return nil
}

// releaseFailedClaims releases this process's failed claims for the ID now, since one of them may hold the lock.
func (b *bid) releaseFailedClaims(ctx context.Context) (released bool) {
	for _, failed := range b.e.takeBacks.waiting(b.req.ID) {
		if b.e.release(ctx, failed) != nil {
			break
		}
		released = true
	}
	return released
}

// giveBack releases a lock under which nothing has run.
func (b *bid) giveBack() {
	b.rollBack(b.tx)
	if b.call(b.ctx, b.release) != nil {
		b.e.takeBack(b.ctx, b.claim)
	}
	b.unlock()
}

func (b *bid) busy() store.Record {
	return store.Record{State: store.StateLocked, Fingerprint: b.req.Fingerprint}
}

func (b *bid) inFlight(found store.Record) bool {
	return found.State == store.StateLocked && found.Fingerprint == b.req.Fingerprint
}

// wait acquires again and again until the original is no longer in flight, or time is up.
func (b *bid) wait(original store.Record) (store.Record, error) {
	start := time.Now()
	ctx, cancel := context.WithTimeout(b.ctx, b.e.cfg.WaitTimeout)
	defer cancel()
	defer context.AfterFunc(b.caller, cancel)()
	p, ok := b.e.waiters.wait(ctx, awaited{b.req.ID, b.req.Fingerprint}, func() (polled, news) {
		b.startAfresh()
		switch found, err := b.acquire(ctx); {
		case b.inFlight(found), err != nil && (ctx.Err() != nil || time.Since(start) >= b.e.cfg.WaitTimeout):
			return polled{}, noNews // a poll that this waiter's time cut short is no news for the others
		case found.State == store.StateCompleted, err != nil && Refusal(err).Is(refusal.StoreUnavailable):
			return polled{found, err}, newsForAll
		default:
			return polled{found, err}, newsForMe
		}
	})
	if b.event.Waited = time.Since(start); !ok {
		return original, nil
	}
	return p.Record, p.err
}

// startAfresh gives the next try a claim and a transaction of its own. The last may have been given back, and its release be on its way.
func (b *bid) startAfresh() {
	b.takeBackCopy()
	last := b.lock
	b.lock = b.e.newLock(b.caller)
	b.claim = last.claim
	b.claim.Owner = newOwner()
	b.spent.Store(last.spent.Load())
}

// refusal is for a bid that ended in an error.
func (b *bid) refusal(err error) *refusal.Error {
	refused := Refusal(err)
	if refused.Is(refusal.StoreUnavailable) && b.unanswered && b.claim.Resumable {
		return mayBeResumed(err)
	}
	return refused
}

// answer is for a bid that has found an entry and not its lock.
func (b *bid) answer(found store.Record) (stored []byte, _ *refusal.Error) {
	state := machine.Running // an abandoned entry comes here only if it is not this bid's to take over
	if found.State == store.StateCompleted {
		state = machine.Completed
	} else if found.State != store.StateLocked && found.State != store.StateAbandoned {
		return nil, refusal.Because(refusal.InvalidRecord, fmt.Errorf("the store reported %v", found.State))
	}
	switch _, action := machine.Operation.Next(state, machine.Called); {
	case action == machine.Replay:
		return b.open(found)
	case found.Fingerprint != b.req.Fingerprint:
		return nil, b.req.Mismatch(found.Fingerprint, b.req.Fingerprint)
	case found.State == store.StateAbandoned && b.req.OnlyFirst:
		return nil, nil
	}
	return nil, refusal.InProgress
}

// open returns the content of a completed operation's record.
func (b *bid) open(found store.Record) ([]byte, *refusal.Error) {
	place := b.place()
	place.Fingerprint = found.Fingerprint
	if found.Fingerprint != b.req.Fingerprint {
		// The checksum comes first, or a damaged fingerprint would pass for a mismatch.
		if _, _, err := place.Check(found.Response); err != nil {
			return nil, Refusal(err)
		}
		return nil, b.req.Mismatch(found.Fingerprint, b.req.Fingerprint)
	}
	content, err := b.e.cipher.Open(b.ctx, place, found.Response)
	switch {
	case err != nil:
		return nil, Refusal(err)
	case b.req.Label.Guest != "" && b.isOtherGuest(notes.GuestOf(content)):
		return nil, refusal.Saying(refusal.Duplicate, otherGuest)
	case b.e.cfg.OnDuplicate == reject:
		return nil, refusal.Duplicate
	case bytes.Equal(content, []byte{0, 0}): // a completion marker
		return nil, refusal.Unreplayable
	}
	return content, nil
}

const otherGuest = "This idempotency key was first used from this address with other credentials or cookies. If that request was yours, " +
	"it may have taken effect: repeat it unchanged, or find out what became of it. Otherwise use a key of your own."

// isOtherGuest reports whether what is stored belongs to a guest with other credentials. What earlier releases stored does not say.
func (b *bid) isOtherGuest(stored string) bool { return stored != "" && stored != b.req.Label.Guest }

// declared returns the policy of an operation, which is OnAbandoned's unless it has its own.
func (e *Engine) declared(own machine.Policy) machine.Policy {
	if own.IsZero() && e.cfg.OnAbandoned == abandonedRerun {
		return machine.Policy{Repeatable: true}
	}
	return own
}
