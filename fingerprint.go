package idempotency

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"

	"github.com/idempotency/idempotency/internal/digest"
	"github.com/idempotency/idempotency/internal/spool"
	"github.com/idempotency/idempotency/store"
)

// A Fingerprint identifies a request. Two requests are the same if their fingerprints are ==.
// The first half covers the target, and the second the content. It is a stored format.
type Fingerprint = store.Fingerprint

const half = len(Fingerprint{}) / 2

// mismatch says which half differs.
func mismatch(f, other Fingerprint) *Error {
	what := "content (body or media type)"
	if [half]byte(f[:]) != [half]byte(other[:]) {
		what = "target (method, host, path or query)"
		if [half]byte(f[half:]) != [half]byte(other[half:]) {
			what += " and content"
		}
	}
	return saying(ErrMismatch, "This idempotency key was first used for a request with a different " + what + ". Repeat that request, or use a new key.")
}

// fingerprint reads the whole body, so that the handler never starts on half a request.
func (x *exchange) fingerprint() (f Fingerprint, refusal *Error) {
	err := x.body.Fill()
	used := x.body.Size() < x.r.ContentLength // by earlier middleware, since a body that ends early is an error
	if errors.Is(err, http.ErrBodyReadAfterClose) && x.body.Size() == 0 {
		used, err = x.r.ContentLength != 0, nil
	}
	if err != nil {
		return f, bodyRefusal(err)
	}
	var content [sha256.Size]byte
	if custom := x.m.cfg.Fingerprint; custom != nil {
		var b []byte
		x.body.Lend(x.r, func(r *http.Request) { b, err = custom(r) })
		if err != nil && !errors.Is(err, spool.ErrDisk) {
			return f, because(saying(ErrUnreadableBody, "The request body is not in the form that this endpoint expects, and nothing was done. Correct it and send it again."), err)
		}
		content = digest.Custom(b)
	} else {
		content, err = digest.Content(x.r, x.body, used, &x.m.parsing)
		if err != nil && errors.Is(err, x.r.Context().Err()) {
			return f, because(errCancelled, err)
		}
	}
	if err != nil {
		return f, bodyRefusal(err)
	}
	target := digest.Target(x.r)
	copy(f[:half], target[:])
	copy(f[half:], content[:])
	return f, nil
}

func bodyRefusal(err error) *Error {
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return saying(ErrRequestTooLarge, fmt.Sprintf("The request body is over the limit of %d bytes, and nothing was done. Send a smaller one.", tooLarge.Limit))
	}
	switch {
	case errors.Is(err, digest.ErrBodyUsed):
		return saying(ErrInvalidConfig, "Earlier middleware has read the request body, so requests cannot be told apart. " +
			"It must put the body back, with a ContentLength that fits, or Config.Fingerprint must be set.")
	case errors.Is(err, spool.ErrDisk):
		return because(saying(ErrStoreUnavailable, "The server has no room for the request body, so this request was not run. Retry shortly with the same key."), err)
	}
	return because(ErrUnreadableBody, err)
}
