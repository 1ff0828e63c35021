package grpcidem

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/engine"
	"github.com/idempotency/idempotency/once"
)

// A call is one RPC on its way to the handler. It reaches the once function in the context, since it is never stored.
type call struct {
	handler grpc.UnaryHandler
	req     any
	held    heldMetadata

	ran      bool
	response any
	err      error // the handler's own
}

type callKey struct{}

// run calls the handler, and puts its answer in the terms of package once.
func (c *call) run(ctx context.Context) (outcome, error) {
	c.ran = true
	c.response, c.err = c.handler(grpc.NewContextWithServerTransportStream(ctx, &c.held), c.req)
	var o outcome
	o.header, o.trailer = c.held.get()
	if c.err == nil {
		o.response, _ = asMessage(c.response)
		return o, nil
	}

	o.status = statusOf(c.err)
	final := errors.Is(c.err, once.ErrFinal)
	if !final && (invitesRetry(o.status) || isPassing(c.err)) {
		return outcome{}, &handlerError{text: c.err.Error()}
	}
	// Of a final error only the text is kept, so the text is the outcome.
	text, err := json.Marshal(o)
	if err != nil {
		return outcome{}, &handlerError{text: c.err.Error()}
	}
	failure := !final && slices.Contains([]codes.Code{codes.Unknown, codes.Internal, codes.DataLoss}, o.status.Code())
	return outcome{}, once.Final(&handlerError{string(text), failure})
}

// answer is for a call whose handler has run. err is that of the once function.
func (c *call) answer(ctx context.Context, err error) (any, error) {
	_, handlers := errors.AsType[*handlerError](err)
	switch {
	case err != nil && !handlers: // such as a transaction that did not commit
		return nil, refuse(ctx, err)
	case errors.Is(err, idempotency.ErrOutcomeUnknown) && !invitesRetry(statusOf(c.err)):
		// The handler's status would pass for the end of an operation that is half done.
		return nil, refuseUnfinished(ctx, c.err)
	}
	header, trailer := c.held.get()
	sendMetadata(ctx, header, trailer)
	return c.response, c.err
}

// A handlerError stands for the handler's error within package once.
type handlerError struct {
	text    string
	failure bool // the server's fault, which settles nothing once a step has begun
}

func (e *handlerError) Error() string        { return e.text }
func (e *handlerError) Is(target error) bool { return e.failure && target == engine.ErrFailure }

// statusOf returns the status that grpc-go sends for err.
func statusOf(err error) *status.Status {
	if s, ok := status.FromError(err); ok {
		return s
	}
	return status.FromContextError(err)
}

func invitesRetry(s *status.Status) bool {
	switch s.Code() {
	case codes.Unavailable, codes.Aborted, codes.DeadlineExceeded, codes.Canceled, codes.ResourceExhausted:
		return true
	default:
		return slices.ContainsFunc(s.Details(), func(detail any) bool {
			_, ok := detail.(*errdetails.RetryInfo)
			return ok
		})
	}
}

// isPassing spots an error of this library, from a step or a transaction, that a retry may not meet.
func isPassing(err error) bool {
	return errors.Is(err, idempotency.ErrStoreUnavailable) || errors.Is(err, idempotency.ErrOutcomeUnknown) ||
		errors.Is(err, idempotency.ErrInProgress) || errors.Is(err, idempotency.ErrLockLost)
}

// heldMetadata keeps the handler's headers and trailers back until its outcome is stored.
// It implements [grpc.ServerTransportStream].
type heldMetadata struct {
	method string

	mu              sync.Mutex
	header, trailer metadata.MD
}

func (h *heldMetadata) Method() string                  { return h.method }
func (h *heldMetadata) SendHeader(md metadata.MD) error { return h.add(&h.header, md) }
func (h *heldMetadata) SetHeader(md metadata.MD) error  { return h.add(&h.header, md) }
func (h *heldMetadata) SetTrailer(md metadata.MD) error { return h.add(&h.trailer, md) }

func (h *heldMetadata) add(to *metadata.MD, md metadata.MD) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	*to = metadata.Join(*to, md)
	return nil
}

func (h *heldMetadata) get() (header, trailer metadata.MD) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.header, h.trailer
}
