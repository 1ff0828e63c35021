package engine

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/idempotency/idempotency/internal/machine"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/store"
)

// A past is what the store has of an operation's earlier runs.
type past struct {
	entry store.Entry
	label notes.Label
	notes.Book
	askedAt, answeredAt time.Time // on our clock, around the moment when the store's showed entry.Now

	state    machine.State // in which the run has found it
	found    notes.Result  // by the operation's Lookup
	deadline time.Time     // on our clock, of a run that is safe only until then
}

// inspect reads an entry, and decodes its label and notes.
func (e *Engine) inspect(ctx context.Context, id string) (*past, error) {
	p, err := e.inspectEntry(ctx, id)
	if err == nil {
		p.label, err = notes.OpenLabel(ctx, e.cipher, p.entry)
	}
	if err == nil {
		p.Book, err = notes.Open(ctx, e.cipher, p.entry)
	}
	return p, err
}

func (e *Engine) inspectEntry(ctx context.Context, id string) (*past, error) {
	p := &past{askedAt: time.Now()}
	if e.notebook == nil {
		return p, ErrNoNotebook
	}
	err := e.call(ctx, func(ctx context.Context) (err error) {
		p.entry, err = e.notebook.Inspect(ctx, id)
		return err
	})
	p.answeredAt = time.Now()
	return p, err
}

// storeTime returns the earliest and the latest that the store's clock can show now.
func (p *past) storeTime() (earliest, latest time.Time) {
	return p.entry.Now.Add(time.Since(p.answeredAt)), p.entry.Now.Add(time.Since(p.askedAt))
}

// timeLeft is what remains until the operation is given up.
func (p *past) timeLeft(d Declaration) time.Duration { return timeLeft(p.label, d) }

func timeLeft(label notes.Label, d Declaration) time.Duration {
	if d.GiveUpAfter == 0 {
		return Forever
	}
	return time.Until(label.Started.Add(d.GiveUpAfter))
}

// isOverdue reports whether to give the operation up. Without steps it must have taken no effect:
// one that is repeated only under its key, or that its Lookup has found, is settled by its result.
func (p *past) isOverdue(d Declaration) bool {
	return p.timeLeft(d) <= 0 && p.found.Kind == "" && (len(p.Steps) > 0 || p.deadline.IsZero())
}

// repeat says whether a run that declares policy may take over. missedAt is as for Policy.Repeat.
func (e *Engine) repeat(p *past, policy machine.Policy, missedAt time.Time) (machine.Safety, time.Duration) {
	_, now := p.storeTime()
	policy = machine.Resuming(p.State(), p.Declared(p.label, policy), e.cfg.OnAbandoned == reject)
	if ours := time.Now(); policy.KeyLifetime > 0 && ours.After(now) { // the label's time is a server's, so both clocks must agree
		now = ours
	}
	safety, at := policy.Repeat(p.Doubt(p.label, p.entry), missedAt, now)
	return safety, at.Sub(now)
}

// takeOver runs an abandoned operation again, if that is safe. It is a second claim,
// so that a late copy of an ordinary one can never do it.
func (b *bid) takeOver(ctx context.Context, abandoned store.Record) (store.Record, error) {
	p, err := b.e.inspect(ctx, b.req.ID)
	b.spent.Add(int64(time.Since(p.askedAt)))
	switch {
	case errors.Is(err, ErrNoNotebook), errors.Is(err, store.ErrNotFound):
		return b.takeOverUnseen(ctx, abandoned)
	case err != nil:
		return store.Record{}, err
	case p.entry.State != store.StateAbandoned || p.entry.Fingerprint != b.req.Fingerprint:
		return p.entry.Record, nil
	case b.isOtherGuest(p.label.Guest):
		return store.Record{}, refusal.Saying(refusal.OutcomeUnknown, otherGuest)
	case b.req.Resumes != 0 && b.req.Resumes != p.History.Runs: // another process was quicker
		return b.busy(), nil
	case p.entry.Held: // the store would refuse a takeover
		return store.Record{}, b.inDoubt(nil)
	}

	p.state = p.State()
	state, action := machine.Operation.Next(p.state, machine.Called)
	if action == machine.Weigh {
		var event machine.Event
		event, err = b.weigh(p)
		_, action = machine.Operation.Next(state, event)
	}
	switch {
	case action == machine.Refuse:
		return store.Record{}, b.inDoubt(err)
	case b.req.OnlyFirst:
		return abandoned, nil
	}
	found, err := b.send(ctx, true)
	if found.State != store.StateRecovered {
		return found, err
	}
	if err = b.noteRerun(ctx, p); err == nil {
		b.past = p
		return found, nil
	}
	if b.giveBack(); errors.Is(err, store.ErrLockLost) || errors.Is(err, store.ErrChanged) {
		return b.busy(), nil
	}
	return store.Record{}, err
}

// takeOverUnseen is for a store that shows no notes, such as a wrapper that rewrites IDs. Only a declared repeat is safe then.
func (b *bid) takeOverUnseen(ctx context.Context, abandoned store.Record) (store.Record, error) {
	switch {
	case !b.req.Policy.Repeatable:
		return store.Record{}, b.inDoubt(nil)
	case b.req.OnlyFirst:
		return abandoned, nil
	}
	b.claim.Label = "" // so the store refuses an entry with steps, which this run would not see
	return b.send(ctx, true)
}

// weigh asks the operation's Lookup, if it has one, and then the rule for repeats. The error is the Lookup's.
func (b *bid) weigh(p *past) (_ machine.Event, err error) {
	if b.req.Atomic && len(p.Steps) > 0 { // which an atomic run cannot go on from
		return machine.UnsafeToRepeat, nil
	}
	var missedAt time.Time
	if b.req.Find != nil && p.Refusal == nil {
		asked, _ := p.storeTime()
		if p.found, err = b.req.Find(Outside(b.caller), b.req.ID); p.found.Kind != "" {
			return machine.Found, nil
		} else if err == nil {
			missedAt = asked
		}
	}
	switch safety, left := b.e.repeat(p, b.req.Policy, missedAt); safety {
	case machine.SafeUntil:
		p.deadline = time.Now().Add(left)
	case machine.Safe:
	default:
		return machine.UnsafeToRepeat, err
	}
	return machine.SafeToRepeat, nil
}

const inDoubtAdvice = "find out whether it took effect, and settle it with package admin, or with Forget if it took none; " +
	"if it is safe to repeat, declare that with RerunHandler, AbandonedRerun or an option of once.Define"

func (b *bid) inDoubt(cause error) error {
	log := b.e.Log()
	if cause != nil {
		log, cause = log.With("lookup_error", cause), NotFinal(cause)
	}
	if !b.req.OnlyFirst {
		log.WarnContext(b.ctx, "idempotency: refused to run an abandoned operation again", "id", b.req.ID, "advice", inDoubtAdvice)
	}
	return refusal.Because(refusal.OutcomeUnknown, cause)
}

// noteRerun makes sure that the notes are those that were weighed, now that nobody else can change them,
// and adds this run to their history.
func (b *bid) noteRerun(ctx context.Context, p *past) error {
	now, err := b.e.inspectEntry(ctx, b.req.ID)
	if b.spent.Add(int64(time.Since(now.askedAt))); err != nil {
		return err
	}
	if !sameNotes(p.entry, now.entry) || p.entry.Label != "" && p.entry.Label != now.entry.Label {
		return store.ErrChanged
	}
	p.Book = p.Rerun(p.label, b.req.Policy, now.entry.Now, p.entry.LeaseEnd, b.req.Resumes != 0)
	if !p.History.Overdue && p.isOverdue(b.req.Declaration) { // giving up gets attempts of its own
		p.History.Overdue, p.History.Attempts = true, min(p.History.Attempts, 1)
	}
	if err := b.annotate(ctx, p.History.Draft(), nil); err != nil {
		return err
	}
	err = b.freshen(ctx)
	if err == nil && !p.deadline.IsZero() && time.Until(p.deadline) <= 0 { // the process has stalled since it weighed the repeat
		return b.inDoubt(nil)
	}
	return err
}

func sameNotes(a, b store.Entry) bool {
	values := make(map[string][]byte, len(a.Notes))
	for _, note := range a.Notes {
		values[note.Name] = note.Value
	}
	return len(a.Notes) == len(b.Notes) && !slices.ContainsFunc(b.Notes, func(n store.Note) bool { return !bytes.Equal(values[n.Name], n.Value) })
}
