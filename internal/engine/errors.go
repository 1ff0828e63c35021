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
	// ErrFailure makes a final error that matches it a Failure, and not a Decline. It is for an adapter's INTERNAL.
	ErrFailure = errors.New("the server has failed")
	// ErrNoNotebook says why a store has no steps, no Run and no list of doubts.
	ErrNoNotebook = fmt.Errorf("%w: the store keeps no notes; it must be a store.Notebook, or a wrapper whose Unwrap method leads to one", errors.ErrUnsupported)

	errRetracted = errors.New("the handler began a success, and then gave an error status or lost its client in mid-stream")
	errGone      = errors.New("the operation's record has expired")
	errNotDue    = errors.New("the operation has changed since it was found")
)

// Refusal is the refusal for an error from a store, a cipher, or the decoding of what was stored.
func Refusal(err error) *refusal.Error {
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

// notCommitted has the code of an outage, since the client does the same about it. It also
// matches OutcomeUnknown, which tells it from a refusal of something that never ran.
func notCommitted(cause error) *refusal.Error {
	e := refusal.Saying(refusal.StoreUnavailable, "The request's transaction could not be confirmed. Retry with the same key.")
	return refusal.Because(e, inDoubt{cause})
}

// mayBeResumed answers a function's claim that failed. If it has arrived and is not taken back in time, it looks like a crash.
func mayBeResumed(cause error) *refusal.Error {
	e := refusal.Saying(refusal.StoreUnavailable, "The idempotency store is unavailable. The call has not run, but may yet be resumed. Retry with the same key.")
	return refusal.Because(e, inDoubt{cause})
}

// InDoubt returns an error with err's text, for work that may have taken effect. It matches OutcomeUnknown
// and all that err matches, except ErrFinal: the work is not over, whatever it said.
func InDoubt(err error) error { return inDoubt{err} }

// inDoubt has no Unwrap, through which errors.Is would find ErrFinal.
type inDoubt struct{ err error }

func (e inDoubt) Error() string      { return e.err.Error() }
func (e inDoubt) As(target any) bool { return errors.As(e.err, target) }

func (e inDoubt) Is(target error) bool {
	return refusal.OutcomeUnknown.Is(target) || !errors.Is(ErrFinal, target) && errors.Is(e.err, target)
}
