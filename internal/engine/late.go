package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/idempotency/idempotency/internal/machine"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/store"
)

// afterLease follows a save that was made when the lease may have been over. An operator may have taken the run for dead,
// and cleared or failed it or one of its steps. That verdict came too early, so unless a retry has acted on it, the doubt is back.
func (s *save) afterLease(ctx context.Context) {
	if s.action == machine.Release || s.lock.e.notebook == nil {
		return
	}
	withdraw := func() error { return s.withdrawClear(ctx) }
	if err := inBackground(func() error { return s.lock.insist(ctx, withdraw) }); err != nil {
		s.lock.e.Log().WarnContext(ctx, "idempotency: cannot see whether an operator has cleared a run that went on", "id", s.claim.ID, "error", err)
	}
}

func (s *save) withdrawClear(ctx context.Context) error {
	e := s.lock.e
	p, err := e.inspect(ctx, s.claim.ID)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err != nil || p.entry.State != store.StateAbandoned || p.entry.Fingerprint != s.claim.Fingerprint || p.History.Runs != s.run || !p.Cleared() {
		return err
	}
	var drafts []notes.Draft
	for _, step := range p.Steps {
		failed := step.Result.Kind == notes.Final && step.Result.Verdict
		if step.Run != s.run || !step.End.Cleared && !failed {
			continue
		}
		if step.End.Cleared {
			drafts = append(drafts, notes.End{Run: s.run}.Draft(step.ID()))
		}
		if failed {
			drafts = append(drafts, notes.Withdrawn.Draft(step.ID()))
		}
		if failed || p.Refusal != nil && step.Kind != notes.UndoKind { // it was not to go on, so no option repeats it
			step.Policy = machine.Policy{}
			drafts = append(drafts, step.Draft())
		}
	}
	if p.Refusal != nil && len(p.Steps) == 0 { // only an operator refuses an operation that has no steps
		drafts = append(drafts, notes.NoRefusal)
		p.History.Policy = new(machine.Policy) // likewise
	}
	if len(drafts) == 0 && (p.Refusal != nil || !slices.ContainsFunc(p.History.Verdicts, func(v notes.Verdict) bool { return v.Step == "" })) {
		return nil // its steps were only confirmed, or are all known and to be undone
	}
	p.History.ClearedFor = 0
	e.Log().ErrorContext(ctx, "idempotency: a run that an operator had cleared has gone on; the operation is in doubt again", "id", s.claim.ID)
	return e.amend(ctx, p.entry, store.Amendment{Keep: e.cfg.keepUnfinished()}, append(drafts, p.History.Draft())...)
}

// ReportUnusable puts an operation back on the operator's list, if a verdict gave it the result that its function cannot decode.
func (e *Engine) ReportUnusable(ctx context.Context, id string) error {
	if e.notebook == nil {
		return nil
	}
	p, err := e.inspect(ctx, id)
	h := p.History
	if err != nil || p.entry.State != store.StateCompleted || h.Unusable || len(h.Verdicts) == 0 || h.ClearedFor <= h.Runs {
		return err
	}
	h.Unusable = true
	return e.amend(ctx, p.entry, store.Amendment{Listed: true, Keep: e.cfg.keepListed()}, h.Draft())
}

// amend adds notes to an entry that nobody is running, unless it has changed since it was read.
func (e *Engine) amend(ctx context.Context, entry store.Entry, a store.Amendment, drafts ...notes.Draft) error {
	if entry.Held { // any amendment would end the hold, which is for a verdict to do
		return store.ErrInProgress
	}
	a.ID, a.Version = entry.ID, entry.Version
	for _, draft := range drafts {
		note, err := draft.Seal(ctx, e.cipher, entry.ID, entry.Fingerprint)
		if err != nil {
			return err
		}
		a.Notes = append(a.Notes, note)
	}
	return e.call(ctx, func(ctx context.Context) error { return e.notebook.Amend(ctx, a) })
}
