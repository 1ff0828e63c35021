package storetest

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/store"
)

// noted is a promise of store.Notebook.
func noted(name, text string, check func(notebookTrial)) promise {
	return promise{name, text, func(x *trial) {
		book, ok := store.As[store.Notebook](x.store)
		if !ok {
			x.t.Logf("not checked, since the store is no store.Notebook: %s", text)
			return
		}
		check(notebookTrial{x, book})
	}}
}

func runNotebook(t *testing.T, factory Factory, o options) {
	x := newTrial(t, factory, "a Notebook works, or goes on as a plain Store and answers errors.ErrUnsupported")
	book, ok := store.As[store.Notebook](x.store)
	if !ok {
		t.Log("not checked: the store is no store.Notebook, so it cannot keep steps or list what is in doubt")
		return
	}
	if err := (notebookTrial{x, book}).unsupported(); err != nil {
		t.Logf("not checked: the promises of store.Notebook, since the store answers: %v", err)
		return
	}
	shared := func(*testing.T) idempotency.Store { return x.store }
	for _, p := range slices.Concat(noteRules, amendRules, noteRaces) {
		p.run(t, shared)
	}
	// These spend their time asleep, so they overlap.
	together(len(noteLifetimes), func(i int) { noteLifetimes[i].run(t, shared) })
	t.Run("WithLabels", func(t *testing.T) {
		labelled := func(*testing.T) idempotency.Store { return labelling{x.store} }
		for _, p := range slices.Concat(rules, races) {
			p.run(t, labelled)
		}
		together(len(lifetimes), func(i int) { lifetimes[i].run(t, labelled) })
	})
	if o.stalled != nil {
		noteDeadlines.run(t, o.stalled)
	}
	if o.damage != nil {
		damagedNotes(o.damage).run(t, shared)
	}
}

// unsupported takes an operation through each method of a Notebook, and returns the first errors.ErrUnsupported.
// Other errors are left to the promise that they break.
func (x notebookTrial) unsupported() error {
	c := x.lock(newClaim().labelled(label).resumable().retaining(store.RetainAndList))
	annotateErr := x.annotate(c, memo)
	x.returns("Complete of a claim with a Label", x.complete(c, response), nil)
	x.replays("after Complete of a claim with a Label", c, response)
	e, inspectErr := x.inspect(c)
	amendErr := x.amend(amendment(c, e))
	listErr := x.each(false, func(store.Entry) bool { return true })
	for _, err := range []error{annotateErr, inspectErr, amendErr, listErr} {
		if errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	return nil
}

// A labelling store gives each claim a Label, since a Notebook may take another path for such claims.
type labelling struct{ inner idempotency.Store }

func withLabel(c store.Claim) store.Claim {
	return store.Claim(claim(c).labelled(label).resumable())
}

func (s labelling) Acquire(ctx context.Context, c store.Claim) (store.Record, error) {
	return s.inner.Acquire(ctx, withLabel(c))
}

func (s labelling) Renew(ctx context.Context, c store.Claim) error {
	return s.inner.Renew(ctx, withLabel(c))
}

func (s labelling) Complete(ctx context.Context, c store.Claim, response []byte) error {
	return s.inner.Complete(ctx, withLabel(c), response)
}

func (s labelling) Release(ctx context.Context, c store.Claim) error {
	return s.inner.Release(ctx, withLabel(c))
}

func (s labelling) Abandon(ctx context.Context, c store.Claim) error {
	return s.inner.Abandon(ctx, withLabel(c))
}

func (s labelling) Forget(ctx context.Context, id string) error { return s.inner.Forget(ctx, id) }

var noteDeadlines = noted("Deadlines", deadlines.text, func(x notebookTrial) {
	c := store.Claim(newClaim().labelled(label))
	// A server that does not answer has not said that it lacks anything.
	givesUp := func(method string, call func(context.Context) error) { x.givesUp(method, call, errors.ErrUnsupported) }
	givesUp("Acquire with a Label", func(ctx context.Context) error { _, err := x.store.Acquire(ctx, c); return err })
	givesUp("Annotate", func(ctx context.Context) error { return x.book.Annotate(ctx, c, step) })
	givesUp("Inspect", func(ctx context.Context) error { _, err := x.book.Inspect(ctx, c.ID); return err })
	givesUp("Amend", func(ctx context.Context) error {
		return x.book.Amend(ctx, store.Amendment{ID: c.ID, Version: "1", Keep: long})
	})
	givesUp("Unfinished", func(ctx context.Context) error {
		for _, err := range x.book.Unfinished(ctx, false) {
			return err
		}
		return nil
	})
})

func damagedNotes(damage func(*testing.T, idempotency.Store, string)) promise {
	return noted("Damaged", "an entry that makes no sense is reported, hides no other, and goes with its notes on Forget", func(x notebookTrial) {
		c, sound := x.givenUp(memo), x.givenUp(memo)
		a := x.amendmentOf(c)
		a.Response = response
		damage(x.t, x.store, c.ID)
		if _, err := x.inspect(c); !errors.Is(err, store.ErrCorruptRecord) && !errors.Is(err, store.ErrInvalidRecord) {
			x.broken("Inspect of a damaged entry returned %v", err)
		}
		if x.amend(a) == nil || x.annotate(rival(c), step) == nil {
			x.broken("Amend, or Annotate by another claim, succeeded on a damaged entry")
		}
		x.lists(false, listing{"an abandoned entry beside a damaged one", sound, true})
		x.returns("Forget of a damaged entry", x.forget(c), nil)
		x.startsAfresh("after Forget of a damaged entry", c)
	})
}
