package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/store"
)

// An Erasure is what [Admin.Erase] has done, and what is left.
type Erasure struct {
	Erased int `json:"erased"`
	// Unfinished are the user's operations that are running, waiting or in doubt. Erase again when they have ended.
	Unfinished []Operation `json:"unfinished,omitempty"`
	// ExpiredBy is when the records that have no label, and so cannot be found by scope, will all have expired.
	ExpiredBy time.Time `json:"expiredBy"`
}

// Erase removes one user's responses, inputs, results and labels from every completed operation that has kept its label,
// as all do that outlive CacheDuration. Each leaves a marker, so its retry gets ErrUnreplayable and nothing runs again.
// So does an operation that was failed with nothing to undo, and a cleared request that took no effect.
//
// The scope must be whole, as in [Operation], such as "user:42". After an error some may be left, and it is safe to call again.
// For a store that is no [store.Index], the error matches [errors.ErrUnsupported].
func (a *Admin) Erase(ctx context.Context, scope string) (done Erasure, _ error) {
	if err := a.checkErase(scope); err != nil {
		return done, err
	}
	want := a.tags()
	want.Scope = notes.Tag(notes.Holder(scope))
	candidates, err := a.list(ctx, store.ShelfAll, want)
	var similar string // a scope that differs only in its kind
	for _, p := range candidates {
		r, failure := a.read(ctx, p.ID)
		switch {
		case ctx.Err() != nil:
			return done, ctx.Err()
		case failure != nil:
		case r.unreadable != nil && !r.hasLabel() && (r.entry.Label != "" || r.State == StateUnreadable):
			failure = r.unreadable // it may be this user's
		case r.Scope == scope && r.erasable():
			if failure = a.leaveMarker(ctx, r); failure == nil {
				done.Erased++
			}
		case r.Scope == scope:
			done.Unfinished = append(done.Unfinished, r.Operation)
		case notes.Holder(r.Scope) == scope:
			similar = r.Scope
		}
		if !errors.Is(failure, ErrNotFound) { // or else it has expired
			err = cmp.Or(err, failure)
		}
	}
	if done.Erased+len(done.Unfinished) == 0 && similar != "" && scope == notes.Holder(scope) {
		return done, fmt.Errorf("%w: no operation has that scope, but some have %q; give the whole scope", ErrInvalidQuery, similar)
	}
	last, expiryErr := a.index.LastExpiry(ctx)
	if expiryErr == nil {
		done.ExpiredBy = cmp.Or(last, time.Now())
	}
	a.log().WarnContext(ctx, "idempotency: erased a user's operations", "erased", done.Erased, "unfinished", len(done.Unfinished))
	if err = cmp.Or(err, expiryErr); err != nil {
		return done, fmt.Errorf("admin: the erasure is incomplete: %w", err)
	}
	return done, nil
}

func (a *Admin) checkErase(scope string) error {
	switch {
	case strings.TrimSpace(scope) == "":
		return fmt.Errorf(`%w: Erase needs a scope, such as "user:42"`, ErrInvalidQuery)
	case a.index == nil:
		return fmt.Errorf("admin: Erase needs a Config.Store that is a store.Index, to find a user's operations: %w", errors.ErrUnsupported)
	}
	return nil
}

// erasable reports whether a marker can take the operation's place, since nothing is left to settle, finish or undo.
// A cleared function is not erasable: Guard.Run is about to resume it, and its caller would take a marker for its effect.
func (r *reading) erasable() bool {
	switch {
	case r.InDoubt:
		return false
	case r.State == StateCleared:
		return r.Function == "" && r.Signal == "" && len(r.calledOpen) == 0 && r.firstStep(hasBegun) == nil
	}
	return r.State == StateCompleted || r.State == StateFailed
}

// leaveMarker replaces an operation with a marker, for as long as its record would have lasted.
func (a *Admin) leaveMarker(ctx context.Context, r *reading) (err error) {
	e, drafts := r.entry, r.book.Erased()
	if r.Function != "" && r.hasRefusal() { // so that a payment which comes after the refusal is still listed
		drafts = []notes.Draft{notes.Refusal{}.Draft()}
	}
	amendment := store.Amendment{ID: e.ID, Version: e.Version, Response: record.Encode(e.ID, e.Fingerprint, record.Response{}), Keep: timeLeft(e)}
	label := notes.Label{Started: r.label.Started, Namespace: r.label.Namespace, Function: r.label.Function, Uncounted: true}
	if amendment.Label, err = label.Seal(ctx, a.cipher, e.ID, e.Fingerprint); err != nil {
		return err
	}
	if amendment.Notes, err = sealAll(ctx, a.cipher, e, drafts); err != nil {
		return err
	}
	return a.amend(ctx, amendment)
}
