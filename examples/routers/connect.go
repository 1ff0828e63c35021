package main

import (
	"context"
	"errors"
	"net/http"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/idempotency/idempotency"
)

const (
	payProcedure    = "/bank.v1.Bank/Pay"
	refundProcedure = "/bank.v1.Bank/Refund"
)

func newConnect(cfg idempotency.Config, b bank) (http.Handler, error) {
	cfg.ReplayStreams = true // gRPC and gRPC-Web flush even a unary response
	cfg.ErrorHandler = writeConnectError
	mw, err := idempotency.New(cfg)
	if err != nil {
		return nil, err
	}
	path, service := newBankHandler(b)
	mux := http.NewServeMux()
	mux.Handle(path, authenticate(mw.Handler(service)))
	return mux, nil
}

var connectErrors = connect.NewErrorWriter()

// writeConnectError refuses in the caller's own protocol, since an RPC client cannot read problem+json.
func writeConnectError(w http.ResponseWriter, r *http.Request, refusal *idempotency.Error) {
	code := connect.CodeInternal
	switch {
	case errors.Is(refusal, idempotency.ErrInProgress), errors.Is(refusal, idempotency.ErrStoreUnavailable):
		code = connect.CodeUnavailable // the one code that tells a client to send the same call again
	case errors.Is(refusal, idempotency.ErrOutcomeUnknown):
		code = connect.CodeUnknown
	case refusal.Status == http.StatusConflict:
		code = connect.CodeAlreadyExists
	case refusal.Status < http.StatusInternalServerError:
		code = connect.CodeInvalidArgument
	}
	err := connect.NewError(code, errors.New(refusal.Detail))
	err.Meta().Set("Idempotency-Error", refusal.Code)
	_ = connectErrors.Write(w, r, err) // a client that has gone will ask again
}

// newBankHandler stands for the constructor that protoc-gen-connect-go generates.
func newBankHandler(b bank) (string, http.Handler) {
	mux := http.NewServeMux()
	mux.Handle(payProcedure, connect.NewUnaryHandlerSimple(payProcedure,
		func(ctx context.Context, amount *wrapperspb.Int64Value) (*wrapperspb.StringValue, error) {
			id, err := b.Charge(ctx, amount.GetValue())
			if err != nil {
				return nil, connect.NewError(connect.CodeFailedPrecondition, err)
			}
			return wrapperspb.String(id), nil
		}))
	mux.Handle(refundProcedure, connect.NewUnaryHandlerSimple(refundProcedure,
		func(ctx context.Context, id *wrapperspb.StringValue) (*emptypb.Empty, error) {
			b.Refund(ctx, id.GetValue())
			return new(emptypb.Empty), nil
		}))
	return "/bank.v1.Bank/", mux
}
