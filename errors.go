package idempotency

import (
	"encoding/json"
	"errors"
	"net/http"

	refused "github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/store"
)

// An Error is a refusal. It matches the sentinel that has its Code under [errors.Is].
type Error = refused.Error

// The refusals. Each is a template: the [Error] of a request may have a more precise Detail.
var (
	// ErrMissingKey refuses a request without a key.
	ErrMissingKey = refused.MissingKey
	// ErrInvalidKey refuses a key that is blank, too long, ambiguous, or has a control character.
	ErrInvalidKey = refused.InvalidKey
	// ErrUnreadableBody refuses a body that ends early, or that [Config.Fingerprint] fails on.
	ErrUnreadableBody = refused.UnreadableBody
	// ErrInProgress refuses a duplicate of a request that is still running.
	ErrInProgress = refused.InProgress
	// ErrDuplicate refuses a duplicate of a completed request under [DuplicateReject].
	ErrDuplicate = refused.Duplicate
	// ErrUnreplayable refuses a duplicate of a completed request whose response was not kept.
	ErrUnreplayable = refused.Unreplayable
	// ErrOutcomeUnknown answers an abandoned run, and under [AbandonedReject] its duplicates.
	ErrOutcomeUnknown = refused.OutcomeUnknown
	// ErrRequestTooLarge refuses a body over [Config.MaxRequestBytes] or an outer [http.MaxBytesReader].
	ErrRequestTooLarge = refused.RequestTooLarge
	// ErrMismatch refuses a key that was first used for a different request.
	ErrMismatch = refused.Mismatch
	// ErrInvalidConfig is the error of [New], and refuses a request that shows a mistake in the server's set-up.
	ErrInvalidConfig = refused.InvalidConfig
	// ErrCorruptRecord refuses a key whose record cannot be decoded. [Middleware.Forget] clears it.
	ErrCorruptRecord = refused.CorruptRecord
	// ErrInvalidRecord refuses a key whose record holds impossible values, or is in a newer format.
	ErrInvalidRecord = refused.InvalidRecord
	// ErrStoreUnavailable refuses a request while the store is down, slow or full.
	ErrStoreUnavailable = refused.StoreUnavailable
)

// What a [Store] reports, beside [ErrInProgress], [ErrCorruptRecord] and [ErrInvalidRecord].
var (
	// ErrLockLost means that a run no longer has its lock. It is the cause with which the handler's context is then cancelled.
	ErrLockLost = store.ErrLockLost
	// ErrNotFound means that there is no operation to forget.
	ErrNotFound = store.ErrNotFound
	// ErrStoreFull means that the store has no room for a new operation.
	ErrStoreFull = store.ErrStoreFull
	// ErrResponseTooLarge means that the store will never take this response. A completion marker is saved instead.
	ErrResponseTooLarge = store.ErrResponseTooLarge
)

var (
	errNested = saying(ErrInvalidConfig, "Two idempotency handlers with different settings are nested around this request, " +
		"and the inner one's would be ignored. Wrap each route once.")
	errBeforeAuth = saying(ErrInvalidConfig, "An idempotency handler runs before this request's authentication, " +
		"so users' keys are not kept apart. Put it after the authentication only.")
	errRegretted    = errors.New("the handler began a success, and then gave an error status or lost its client in mid-stream")
	errNotCommitted = saying(ErrStoreUnavailable, "The request's transaction could not be confirmed. Retry with the same key.")
	errCancelled    = saying(ErrStoreUnavailable, "The request was cancelled before it took effect. Retry with the same key.")
)

var saying, because = refused.Saying, refused.Because

// WriteProblem writes err as application/problem+json (RFC 9457). It is the default [Config.ErrorHandler].
func WriteProblem(w http.ResponseWriter, _ *http.Request, err *Error) {
	h := w.Header()
	h.Del("Content-Length")
	h.Set("Content-Type", "application/problem+json")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	w.WriteHeader(err.Status)
	// A client that cannot be written to cannot be told so.
	_ = json.NewEncoder(w).Encode(struct {
		Type   string `json:"type"`
		Title  string `json:"title"`
		Status int    `json:"status"`
		Detail string `json:"detail"`
		Code   string `json:"code"`
	}{"about:blank", http.StatusText(err.Status), err.Status, err.Detail, err.Code})
}

// storeRefusal is the refusal for an error from a store.
func storeRefusal(err error) *Error {
	for _, known := range []*Error{ErrCorruptRecord, ErrInvalidRecord} {
		if errors.Is(err, known) {
			return because(known, err)
		}
	}
	return because(ErrStoreUnavailable, err)
}

// refuse answers with err, and logs it if the fault is the server's.
func (x *exchange) refuse(err *Error) {
	err = because(err, err.Unwrap()) // the ErrorHandler's own copy
	if x.event.Err = err; x.event.Outcome == "" {
		x.event.Outcome = OutcomeRefused
	}
	if err.Status >= http.StatusInternalServerError {
		x.m.log().ErrorContext(x.r.Context(), "idempotency: refused a request",
			"id", x.claim.ID, "code", err.Code, "detail", err.Detail, "error", err.Unwrap())
	}
	if err.Is(ErrInProgress) || err.Is(ErrStoreUnavailable) {
		x.w.Header().Set("Retry-After", "1")
	}
	x.m.cfg.ErrorHandler(x.w, x.r, err)
}
