package idempotency_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
)

func TestSentinels(t *testing.T) {
	manual, err := os.ReadFile("docs/errors.md")
	require.NoError(t, err)
	sentinels := map[string]*idempotency.Error{
		"400 | `idempotency_key_missing`":       idempotency.ErrMissingKey,
		"400 | `idempotency_key_invalid`":       idempotency.ErrInvalidKey,
		"400 | `idempotency_body_unreadable`":   idempotency.ErrUnreadableBody,
		"409 | `idempotency_in_progress`":       idempotency.ErrInProgress,
		"409 | `idempotency_duplicate`":         idempotency.ErrDuplicate,
		"409 | `idempotency_unreplayable`":      idempotency.ErrUnreplayable,
		"409 | `idempotency_outcome_unknown`":   idempotency.ErrOutcomeUnknown,
		"413 | `idempotency_request_too_large`": idempotency.ErrRequestTooLarge,
		"422 | `idempotency_mismatch`":          idempotency.ErrMismatch,
		"500 | `idempotency_config_invalid`":    idempotency.ErrInvalidConfig,
		"500 | `idempotency_record_corrupt`":    idempotency.ErrCorruptRecord,
		"500 | `idempotency_record_invalid`":    idempotency.ErrInvalidRecord,
		"503 | `idempotency_store_unavailable`": idempotency.ErrStoreUnavailable,
	}
	for want, sentinel := range sentinels {
		assert.Equal(t, want, fmt.Sprintf("%d | `%s`", sentinel.Status, sentinel.Code))
		assert.Contains(t, string(manual), want)
		for _, other := range sentinels {
			assert.Equal(t, sentinel == other, errors.Is(sentinel, other))
		}
	}
}

func TestProblem(t *testing.T) {
	r := serve(t, idempotency.Config{}, charge).post("")
	assert.Equal(t, "application/problem+json", r.header.Get("Content-Type"))
	assert.JSONEq(t, `{"type":"about:blank", "title":"Bad Request", "status":400, "code":"idempotency_key_missing",
		"detail":"This request needs the Idempotency-Key header. Send a unique value, and the same one with each retry."}`, r.body)
}

func TestErrorHandler(t *testing.T) {
	g := newGate(t)
	s := serve(t, idempotency.Config{ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err *idempotency.Error) {
		err.Status = http.StatusTooManyRequests
		http.Error(w, fmt.Sprint(errors.Is(err, idempotency.ErrInProgress), " ", w.Header().Get("Retry-After")), err.Status)
	}}, g.before(charge))
	s.start("k")
	receive(t, g.entered)
	assert.Equal(t, "true 1\n", s.post("k").isFirst(t, http.StatusTooManyRequests).body)
	assert.Equal(t, http.StatusConflict, idempotency.ErrInProgress.Status, "the handler gets a copy")
}

func TestMismatchNeverInvitesASecondPayment(t *testing.T) {
	s := serve(t, idempotency.Config{}, charge)
	s.post("k")
	for _, detail := range []string{idempotency.ErrMismatch.Detail, s.post("k", method(http.MethodPut)).problem().Detail} {
		assert.Contains(t, detail, "may have taken effect")
		assert.NotContains(t, detail, "or use a new key")
	}
}

func TestErrorHandlerCanReadTheBody(t *testing.T) {
	s := serve(t, idempotency.Config{MaxRequestBytes: 2 << 20, ErrorHandler: func(w http.ResponseWriter, r *http.Request, refusal *idempotency.Error) {
		body, err := io.ReadAll(r.Body)
		fmt.Fprint(w, refusal.Status, " ", len(body), " ", err)
	}}, charge)
	s.post("k")
	assert.Equal(t, "422 5 <nil>", s.post("k", content("text/plain", "other")).body)
	assert.Equal(t, "422 1500000 <nil>", s.post("k", content("text/plain", strings.Repeat("x", 1_500_000))).body)
	assert.Equal(t, "400 5 <nil>", s.post("", content("text/plain", "other")).body)
}
