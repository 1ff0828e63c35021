package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/idempotency/idempotency/internal/backoff"
	"github.com/idempotency/idempotency/store"
)

// A Verdict is an operator's word on an operation, or on one of its steps.
type Verdict struct {
	// By and Reason are required, and are stored and logged. They have at most 255 and 2,000 bytes.
	By, Reason string
	// Step names the step or the undo to settle. It is required while a step is in doubt.
	Step string

	// Status and Body are for Confirm. For a request they are the response that its retry gets. For a function or
	// a step, Body is the result in JSON, and no Status is needed. Without either, the retry gets ErrUnreplayable.
	// Body has at most 1 MiB. Fail takes them too, for a request's refusal: a 4xx, which by default is 422.
	Status int
	Body   []byte
	// ContentType and Location are headers of a request's response. The default ContentType is JSON or plain text, as Body is.
	ContentType, Location string

	// Version, if set, must still be that of the [Operation] or of a [Plan], so that a verdict on an old view is refused.
	// It is required to replace an earlier verdict, which is possible until a run has acted on that,
	// and to give an earlier one anew in the same words.
	Version string
	// Runs, if set, refuses the verdict after a later run, or with a Step after a later attempt at it.
	Runs int
}

func (v Verdict) trimmed() Verdict {
	v.By, v.Reason, v.Version = strings.TrimSpace(v.By), strings.TrimSpace(v.Reason), strings.TrimSpace(v.Version)
	return v
}

// A Kind says what a verdict is.
type Kind string

// The kinds.
const (
	KindConfirm Kind = "confirm"
	KindClear   Kind = "clear"
	KindFail    Kind = "fail"
	KindRetry   Kind = "retry" // only of an outgoing action
	KindErase   Kind = "erase" // only in the audit: an erasure on the page
)

// Confirm records that an operation took effect. It never runs again, and its retry gets the verdict's response.
// That is final, since a retry may have it at once. With a Step, it records that of the step, and the operation can resume.
//
// An operation that has completed keeps its response, and only leaves the list.
//
// To give the same verdict again changes nothing, and is no error unless a new doubt has followed it.
// A refusal matches one of this package's errors.
// After any other error the verdict may have been stored: give it again with its Version, or inspect the operation.
func (a *Admin) Confirm(ctx context.Context, id string, v Verdict) error {
	return a.settle(ctx, KindConfirm, id, v)
}

// Clear records that an operation, or with a Step that step, took no effect. Its retry then runs, even under
// AbandonedReject, and once.Guard.Run resumes a function. Finished steps stay finished.
// An undo is tried again, with a new key if it was refused.
//
// An operation that has completed does not run again, and only leaves the list. The errors are those of [Admin.Confirm].
func (a *Admin) Clear(ctx context.Context, id string, v Verdict) error {
	return a.settle(ctx, KindClear, id, v)
}

// Fail records that an operation must not go on: it is refused, and its finished steps are undone.
// With a Step, it records that the step took no effect, and has it return a final error.
//
// It also ends an operation that is waiting. The errors are those of [Admin.Confirm].
func (a *Admin) Fail(ctx context.Context, id string, v Verdict) error {
	return a.settle(ctx, KindFail, id, v)
}

// A Plan is what a verdict would do to one operation.
type Plan struct {
	Operation Operation `json:"operation,omitzero"`
	Kind      Kind      `json:"kind"`
	Verdict   Verdict   `json:"-"` // with the Version that was read
	// Effect says what the retry or the next step will get, and Body is its body. Warning points to a likely slip, such as an empty result.
	Effect  string `json:"effect,omitempty"`
	Body    string `json:"body,omitempty"`
	Warning string `json:"warning,omitempty"`
	Err     error  `json:"-"` // why the verdict is refused, or has failed
}

// Preview returns what one verdict would do to each of the operations, and changes nothing.
func (a *Admin) Preview(ctx context.Context, kind Kind, v Verdict, ids ...string) []Plan {
	plans := make([]Plan, len(ids))
	for i, id := range ids {
		s, err := a.plan(ctx, kind, id, v)
		plans[i] = Plan{Operation: Operation{ID: id}, Kind: kind, Verdict: s.Verdict, Err: err}
		if s.on != nil {
			plans[i].Operation = s.on.Operation
		}
		if err == nil {
			plans[i].Verdict.Version = cmp.Or(s.Version, s.on.version(s.step))
			plans[i].Effect, plans[i].Warning, plans[i].Body = s.effect(), s.warning(), cmp.Or(string(s.response.Body), string(s.Body))
		}
	}
	return plans
}

// Give gives the verdicts of the plans that have no Err, and returns the plans, each with the Err of its own verdict.
// An operation that has changed since its preview is refused.
func (a *Admin) Give(ctx context.Context, plans []Plan) []Plan {
	given := make([]Plan, len(plans))
	for i, p := range plans {
		if p.Err == nil {
			p.Err = a.settle(ctx, p.Kind, p.Operation.ID, p.Verdict)
		}
		given[i] = p
	}
	return given
}

// A retry that only stops at a step in doubt holds the lock for a moment. A verdict waits this long for such retries.
const patience = 3 * time.Second

var pauses = backoff.Policy{First: 2 * time.Millisecond, Longest: 50 * time.Millisecond}

// plan reads the operation, and works out what the verdict does to it.
func (a *Admin) plan(ctx context.Context, kind Kind, id string, v Verdict) (s *settlement, err error) {
	for n, began := 0, time.Now(); ; n++ {
		s = &settlement{Verdict: v.trimmed(), kind: kind, step: whole}
		if s.on, err = a.read(ctx, id); err != nil {
			return s, err
		}
		if s.step = s.findStep(); time.Since(began) >= s.patience() || !backoff.Sleep(ctx, pauses.Pause(n)) {
			return s, s.plan()
		}
	}
}

// settle stores the verdict's audit record, and then the verdict.
func (a *Admin) settle(ctx context.Context, kind Kind, id string, v Verdict) error {
	s, err := a.plan(ctx, kind, id, v)
	if err != nil || s.repeated {
		return err
	}
	rec := AuditRecord{By: s.By, Kind: kind, Reason: s.Reason, ID: s.on.ID, Function: s.on.Function, Step: s.stepName(), Status: s.response.Status}
	log := a.log().With("id", rec.ID, "kind", kind, "confirmed", kind == KindConfirm, "step", rec.Step, "by", s.By, "reason", s.Reason)
	switch err = a.audited(ctx, rec, func(auditID string) error { return a.store(ctx, s, auditID) }); {
	case err == nil:
		log.WarnContext(ctx, "idempotency: an operator has given a verdict")
	case errors.Is(err, errUncertain):
		log.ErrorContext(ctx, "idempotency: a verdict may not have been stored", "error", err)
	case errors.Is(err, errRepeated):
		return nil
	}
	return err
}

var errRepeated = errors.New("admin: another copy of the verdict came first")

// store amends the entry as it was read, so whoever changes it first wins. After a change that
// does not bear on the verdict it tries again, and after any other the new plan says who has won.
func (a *Admin) store(ctx context.Context, s *settlement, auditID string) error {
	pinned := s.Verdict
	pinned.Version = s.on.version(s.step)
	for began := time.Now(); ; {
		amendment, err := s.seal(ctx, a.cipher, auditID)
		if err != nil {
			return fmt.Errorf("admin: the verdict was not stored: %w", err)
		}
		switch err = a.amend(ctx, amendment); {
		case err == nil, errors.Is(err, ErrNotFound):
			return err
		case errors.Is(err, store.ErrResponseTooLarge):
			return invalid("it is too large for the store")
		case !errors.Is(err, ErrChanged) && !errors.Is(err, store.ErrInProgress):
			return fmt.Errorf("%w: %w", errUncertain, err)
		}
		s, err = a.plan(ctx, s.kind, s.on.ID, pinned)
		switch {
		case s.on != nil && s.on.hasVerdict(auditID):
			return nil // the store sent the amendment twice
		case errors.Is(err, ErrNotInDoubt):
			return also{err, ErrChanged}
		case err != nil:
			return err
		case s.repeated:
			return errRepeated
		case time.Since(began) > patience:
			return fmt.Errorf("%w: its retries leave no gap, so try again", ErrChanged)
		}
	}
}

func (a *Admin) amend(ctx context.Context, amendment store.Amendment) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return a.notebook.Amend(ctx, amendment)
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalidVerdict, fmt.Sprintf(format, args...))
}

// An also is an error that matches a second one too, without that one's text.
type also struct {
	error
	second error
}

func (e also) Unwrap() []error { return []error{e.error, e.second} }
