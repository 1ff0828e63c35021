package grpcidem

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/refusal"
)

const (
	errorDomain = "idempotency"
	retryAfter  = time.Second // as in the middleware's Retry-After
	// pushback tells gRPC's retry policy how long to wait.
	pushback = "grpc-retry-pushback-ms"
)

// refusalCodes has the code of each refusal that is not INTERNAL.
var refusalCodes = map[string]codes.Code{
	idempotency.ErrMissingKey.Code:       codes.InvalidArgument,
	idempotency.ErrInvalidKey.Code:       codes.InvalidArgument,
	idempotency.ErrMismatch.Code:         codes.InvalidArgument,
	idempotency.ErrRequestTooLarge.Code:  codes.InvalidArgument,
	idempotency.ErrInProgress.Code:       codes.Aborted,
	idempotency.ErrStoreUnavailable.Code: codes.Unavailable,
	idempotency.ErrDuplicate.Code:        codes.AlreadyExists,
	idempotency.ErrUnreplayable.Code:     codes.AlreadyExists,
	idempotency.ErrOutcomeUnknown.Code:   codes.Unknown, // FAILED_PRECONDITION would be read as "nothing happened"
}

// refuse returns the status for an error of package once. Its text is the refusal's Detail, and never a store's.
func refuse(ctx context.Context, err error) error {
	refused, ok := errors.AsType[*idempotency.Error](err)
	if !ok {
		refused = refusal.Saying(idempotency.ErrInvalidConfig, "The handler's answer could not be used. Tell the server's operator.")
	}
	code, ok := refusalCodes[refused.Code]
	if !ok {
		code = codes.Internal
	}
	return newRefusalError(ctx, code, refused, err)
}

// refuseUnfinished answers for a handler that has left its operation half done.
func refuseUnfinished(ctx context.Context, cause error) error {
	return newRefusalError(ctx, codes.Unavailable, refusal.Saying(idempotency.ErrOutcomeUnknown,
		"The call did not finish, and may have taken effect in part. Retry with the same key."), cause)
}

// A refusalError gives the client a status, and outer interceptors the cause to log.
type refusalError struct {
	status *status.Status
	cause  error
}

// newRefusalError sets no header: gRPC does not retry a call that has received one.
func newRefusalError(ctx context.Context, code codes.Code, refused *idempotency.Error, cause error) error {
	details := []protoadapt.MessageV1{&errdetails.ErrorInfo{Domain: errorDomain, Reason: strings.ToUpper(refused.Code)}}
	if code == codes.Aborted || code == codes.Unavailable {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(retryAfter)})
		sendMetadata(ctx, nil, metadata.Pairs(pushback, strconv.FormatInt(retryAfter.Milliseconds(), 10)))
	}
	s, _ := status.New(code, refused.Detail).WithDetails(details...) // it fails only for OK
	return &refusalError{s, cause}
}

func (e *refusalError) GRPCStatus() *status.Status { return e.status }
func (e *refusalError) Error() string              { return e.status.Err().Error() }
func (e *refusalError) Unwrap() error              { return e.cause }
