package admin

import (
	"context"
	"slices"
	"time"

	"github.com/idempotency/idempotency/internal/machine"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/store"
)

// seal returns the amendment that stores a verdict whose plan was accepted.
func (s *settlement) seal(ctx context.Context, cipher record.Cipher, auditID string) (_ store.Amendment, err error) {
	r, entry := s.on, s.on.entry
	amendment := store.Amendment{ID: entry.ID, Version: entry.Version, Listed: s.staysListed(), Unlisted: s.leavesNoDoubt(), Keep: keepAfterVerdict(entry)}
	drafts := s.wholeDrafts()
	if s.step != whole {
		drafts = append(s.stepDrafts(), s.holds()...)
	}
	// A function's record can expire before its caller resumes, and the call must stay done.
	drafts = slices.Concat(drafts, r.calledDone, []notes.Draft{s.history(auditID).Draft()})
	if amendment.Notes, err = sealAll(ctx, cipher, entry, drafts); err != nil || !s.completes() {
		return amendment, err
	}
	if amendment.Response = s.record(); len(amendment.Response) > record.MarkerSize { // a marker says nothing, and stays in the clear as the engine's does
		amendment.Response, err = cipher.Seal(ctx, record.Place{ID: entry.ID, Fingerprint: entry.Fingerprint}, amendment.Response)
	}
	return amendment, err
}

// completes reports whether the verdict gives the operation its record.
func (s *settlement) completes() bool {
	return s.kind == KindConfirm && s.step == whole && !s.onlyRecords()
}

// record returns what a verdict on the whole operation has its retry get.
func (s *settlement) record() []byte {
	r, response := s.on, s.response
	switch {
	case s.endsAsRefused():
		return r.book.Refusal.Record
	case r.Function != "" && s.kind == KindFail:
		response = failedResult.Record()
	case r.Function != "":
		response = s.result.Record()
	}
	return r.label.Encode(r.ID, r.entry.Fingerprint, response)
}

func sealAll(ctx context.Context, cipher record.Cipher, e store.Entry, drafts []notes.Draft) (sealed []store.Note, _ error) {
	for _, draft := range drafts {
		note, err := draft.Seal(ctx, cipher, e.ID, e.Fingerprint)
		if err != nil {
			return nil, err
		}
		sealed = append(sealed, note)
	}
	return sealed, nil
}

func (s *settlement) history(auditID string) notes.History {
	r := s.on
	v := notes.Verdict{
		At: r.entry.Now, By: s.By, Reason: s.Reason, Confirmed: s.kind == KindConfirm, Failed: s.kind == KindFail, Step: s.stepName(),
		Status: s.response.Status, Run: r.book.History.Runs, Audit: auditID, Digest: s.digest(), On: s.Version,
	}
	if s.step != whole {
		v.StepID, v.Mends = r.book.Steps[s.step].ID(), s.lacksResult()
		if pending, replaces := r.pendingVerdict(s.step); replaces {
			v.Mends = pending.Mends
		}
	}
	book := r.book
	if !s.releasesHeld() {
		book.Stop.Held = nil
	}
	history := book.WithVerdict(v)
	if r.State == StateCompleted && !s.completes() || s.endsAsRefused() {
		history.ClearedFor = r.book.History.ClearedFor // or the engine would take the response for an operator's, which may be replaced
	}
	return history
}

// releasesHeld is false for a Clear that takes a Fail back, whose operator may not have seen the hold.
func (s *settlement) releasesHeld() bool {
	return s.kind == KindClear && s.step == whole && s.on.isHeld() && !s.on.failIsPending()
}

func (s *settlement) wholeDrafts() (drafts []notes.Draft) {
	if stop := s.on.book.Stop; s.releasesHeld() {
		stop.Held, stop.Unreached = nil, nil
		drafts = append(drafts, stop.Draft())
	}
	if s.kind == KindFail {
		drafts = append(drafts, notes.Refusal{Record: s.record()}.Draft())
	} else if s.on.failIsPending() {
		drafts = append(drafts, notes.NoRefusal)
	}
	return drafts
}

func (s *settlement) stepDrafts() (drafts []notes.Draft) {
	step := s.on.book.Steps[s.step]
	if stop := s.on.book.Stop; slices.Contains(stop.Undecodable, step.ID()) {
		stop.Undecodable = slices.DeleteFunc(slices.Clone(stop.Undecodable), func(id notes.StepID) bool { return id == step.ID() })
		drafts = append(drafts, stop.Draft())
	}
	cleared := notes.End{Run: step.Run, Cleared: true, NewKey: s.onUndo() && (step.Result.Kind == notes.Final || step.End.NewKey)}
	switch {
	case s.kind == KindFail:
		return append(drafts, failedResult.Draft(step.ID()))
	case s.kind == KindConfirm && s.onUndo():
		if step.Run == 0 { // no run has come to it
			step.Run = s.on.book.History.Runs
			drafts = append(drafts, step.Draft())
		} else if cleared.NewKey { // for a Clear that replaces this verdict
			drafts = append(drafts, cleared.Draft(step.ID()))
		}
		return append(drafts, notes.Result{Kind: notes.Value, Data: []byte("null"), Verdict: true}.Draft(step.ID()))
	case s.kind == KindConfirm && s.intake() == takesNothing:
		return append(drafts, notes.Result{Kind: notes.Lost, Verdict: true}.Draft(step.ID()))
	case s.kind == KindConfirm:
		return append(drafts, s.result.Draft(step.ID()))
	case step.Done(): // by a refusal of the undo, or by the verdict that this one replaces
		drafts = append(drafts, notes.Withdrawn.Draft(step.ID()))
	}
	return append(drafts, cleared.Draft(step.ID()))
}

// holds takes the options from the other steps in doubt, so that no run repeats them.
// Any amendment ends the store's hold, which may be for one of those.
func (s *settlement) holds() (drafts []notes.Draft) {
	for i, step := range s.on.book.Steps {
		if s.on.entry.Held && i != s.step && step.InDoubt() && step.Function == "" {
			step.Policy = machine.Policy{}
			step.Earlier, _ = step.Doubt()
			drafts = append(drafts, step.Draft())
		}
	}
	return drafts
}

// others reports whether a step that the verdict is not on matches.
func (s *settlement) others(match func(Step) bool) bool {
	for i, step := range s.on.Steps {
		if i != s.step && match(step) {
			return true
		}
	}
	return false
}

// staysListed reports whether a completed operation needs another verdict.
func (s *settlement) staysListed() bool {
	r := s.on
	if s.completes() {
		return len(r.book.LateSignals(s.endsAsRefused())) > 0
	}
	return r.State == StateCompleted && s.step != whole && (s.others(isInDoubt) || s.others(isUnreached) || len(r.lateSignals()) > 0)
}

// leavesNoDoubt reports whether the verdict leaves the operation unfinished, with nothing more for an operator to do.
func (s *settlement) leavesNoDoubt() bool {
	switch r := s.on; {
	case r.State == StateCompleted, s.kind == KindConfirm, r.isRefused():
		return false
	case s.kind == KindFail:
		return s.step == whole && len(r.book.ToUndo()) == 0
	}
	return s.on.onlyCalled() || !s.others(hasBegun)
}

// keepAfterVerdict starts the time for which a doubt is kept anew, and gives the retry at least a day.
func keepAfterVerdict(e store.Entry) time.Duration {
	keep := max(e.Expires.Sub(e.Now), 24*time.Hour)
	if e.State == store.StateAbandoned && !e.LeaseEnd.IsZero() {
		keep = max(keep, e.Expires.Sub(e.LeaseEnd))
	}
	return (keep + time.Millisecond - 1).Truncate(time.Millisecond)
}
