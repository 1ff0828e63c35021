package engine

import (
	"context"
	"slices"

	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/store"
)

// withdrawClearance is for a run that ends after its lease. An operator may have taken it for dead, and cleared it or
// one of its steps. That verdict came too early, so unless a retry has acted on it, the operation is in doubt again.
func withdrawClearance(ctx context.Context, l *lock, run int) error {
	e, id := l.e, l.base.ID
	ctx, cancel := context.WithTimeout(ctx, e.cfg.StoreTimeout)
	defer cancel()
	entry, err := e.notebook.Inspect(ctx, id)
	if err != nil || entry.State != store.StateAbandoned || entry.Fingerprint != l.base.Fingerprint {
		return err
	}
	book, err := notes.Open(ctx, e.cipher, entry)
	if err != nil || book.History.Runs != run || !book.Cleared() {
		return err
	}
	var drafts []notes.Draft
	for _, step := range book.Steps {
		if step.End.Cleared && step.Run == run {
			drafts = append(drafts, notes.End{Run: run}.Draft(step.ID()))
		}
	}
	if len(drafts) == 0 && !slices.ContainsFunc(book.History.Verdicts, func(v notes.Verdict) bool { return v.Step == "" }) {
		return nil // its steps were only confirmed
	}
	book.History.ClearedFor = 0
	amendment := store.Amendment{ID: id, Version: entry.Version, Keep: l.claim().CacheDuration}
	for _, draft := range append(drafts, book.History.Draft()) {
		note, err := draft.Seal(ctx, e.cipher, id, entry.Fingerprint)
		if err != nil {
			return err
		}
		amendment.Notes = append(amendment.Notes, note)
	}
	e.Log().ErrorContext(ctx, "idempotency: a run that an operator had cleared has gone on; the operation is in doubt again", "id", id)
	return e.notebook.Amend(ctx, amendment)
}
