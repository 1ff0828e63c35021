package engine

import (
	"errors"
	"fmt"

	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/internal/refusal"
)

var (
	// ErrFinal is once.ErrFinal.
	ErrFinal = errors.New("once: the error is final")
	// ErrNoNotebook says why a store has no steps, no Run and no list of doubts.
	ErrNoNotebook = fmt.Errorf("%w: the store keeps no notes; it must be a store.Notebook, or a wrapper whose Unwrap method leads to one", errors.ErrUnsupported)

	errRetracted = errors.New("the handler began a success, and then gave an error status or lost its client in mid-stream")
	errGone      = errors.New("the operation's record has expired")
	errWithheld  = refusal.Saying(refusal.OutcomeUnknown, "A part of this request may have taken effect, and its outcome is not known yet. "+
		"Retry with the same key, and find out before you use a new one.")
)

// Refusal is the refusal for an error from a store, a cipher, or the decoding of what was stored.
func Refusal(err error) *refusal.Error {
	if own, ok := err.(*refusal.Error); ok && (own.Is(refusal.OutcomeUnknown) || own.Is(refusal.Unreplayable)) { //nolint:errorlint // the engine's own is never wrapped
		return own
	}
	kind := refusal.StoreUnavailable
	switch {
	case errors.Is(err, refusal.CorruptRecord), errors.Is(err, record.ErrCorrupt):
		kind = refusal.CorruptRecord
	case errors.Is(err, refusal.InvalidRecord), errors.Is(err, record.ErrImpossible), errors.Is(err, record.ErrNewer), errors.Is(err, record.ErrNoKey):
		kind = refusal.InvalidRecord
	case errors.Is(err, refusal.InvalidConfig): // such as txn.ErrDeadlock, whose Detail says what to do
		kind, _ = errors.AsType[*refusal.Error](err)
	}
	return refusal.Because(kind, err)
}

// storeFailed makes a store's passing error match StoreUnavailable.
func storeFailed(err error) error {
	if !isTransient(err) {
		return err
	}
	return fmt.Errorf("%w: %w", refusal.Saying(refusal.StoreUnavailable, "the store failed"), err)
}

// notCommitted has the code of an outage, since the client does the same about it. It also
// matches OutcomeUnknown, which tells it from a refusal of something that never ran.
func notCommitted(cause error) *refusal.Error {
	e := refusal.Saying(refusal.StoreUnavailable, "The request's transaction could not be confirmed. Retry with the same key.")
	return refusal.Because(e, InDoubt(cause))
}

// mayBeResumed answers a function's claim that failed. If it has arrived and is not taken back in time, it looks like a crash.
func mayBeResumed(cause error) *refusal.Error {
	e := refusal.Saying(refusal.StoreUnavailable, "The idempotency store is unavailable. The call has not run, but may yet be resumed. Retry with the same key.")
	return refusal.Because(e, InDoubt(cause))
}

// InDoubt returns an error with err's text, for work that may have taken effect. It matches OutcomeUnknown
// and all that err matches, except ErrFinal: the work is not over, whatever it said.
func InDoubt(err error) error { return unfinished{err, refusal.OutcomeUnknown} }

// NotFinal returns an error with err's text, which matches all that err matches except ErrFinal.
func NotFinal(err error) error { return unfinished{err: err} }

// unfinished has no Unwrap, through which errors.Is would find ErrFinal.
type unfinished struct{ err, also error }

func (e unfinished) Error() string      { return e.err.Error() }
func (e unfinished) As(target any) bool { return errors.As(e.err, target) }

func (e unfinished) Is(target error) bool {
	return errors.Is(e.also, target) || !errors.Is(ErrFinal, target) && errors.Is(e.err, target)
}
