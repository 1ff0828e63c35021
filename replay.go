package idempotency

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/idempotency/idempotency/internal/capture"
	"github.com/idempotency/idempotency/internal/framework"
	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/internal/wire"
)

// neverStored are the headers that belong to one client, one moment or one connection.
var neverStored = []string{
	"Set-Cookie", "Set-Cookie2", "Date", "Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authentication-Info",
	"Proxy-Authorization", "Proxy-Connection", "Te", "Transfer-Encoding", "Upgrade",
}

// keep makes the run's record: the handler's response if it is whole, and otherwise a marker.
func (run *run) keep(result capture.Result) Outcome {
	if !result.Whole {
		run.record = marker(run.lock.claim)
		return OutcomeUnreplayable
	}
	response, connection := run.writer.Response()
	response.Fields = slices.DeleteFunc(response.Fields, func(f record.Field) bool {
		name := strings.TrimPrefix(f.Name, http.TrailerPrefix)
		return hasName(neverStored, name) || hasName(run.lock.m.cfg.OmitHeaders, name) || capture.Lists(connection, name)
	})
	run.record = record.Encode(run.lock.claim.ID, run.lock.claim.Fingerprint, response)
	return OutcomeStored
}

func hasName(names []string, name string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return len(n) == len(name) && strings.EqualFold(n, name) })
}

// marker returns the record of an operation that has completed but cannot be replayed.
func marker(claim Claim) []byte {
	return record.Encode(claim.ID, claim.Fingerprint, record.Response{})
}

// giveUp ends a run whose handler saw its context end and wrote nothing, which net/http would send as 200.
func (x *exchange) giveUp(run *run, free bool) *Error {
	lost := errors.Is(context.Cause(run), ErrLockLost)
	if free {
		x.finish(run, OutcomeReleased, Store.Release)
	} else {
		x.finish(run, OutcomeAbandoned, Store.Abandon)
	}
	switch {
	case lost:
		x.event.Outcome = OutcomeLockLost
		return ErrInProgress
	case !free || run.recovered:
		return ErrOutcomeUnknown
	}
	return errCancelled
}

// bypassed ends a run whose response, if it had one, went to a framework instead. Its client must not get an empty 200.
func (x *exchange) bypassed(run *run, free, inTx bool) *Error {
	x.m.log().ErrorContext(x.ctx, "idempotency: the "+framework.Advice, "id", x.claim.ID)
	switch {
	case free:
		x.finish(run, OutcomeReleased, Store.Release)
	case inTx:
		x.finish(run, OutcomeAbandoned, Store.Abandon)
	default:
		x.finish(run, run.keep(capture.Result{}), run.complete)
	}
	if framework.HasResponded(x.w) && (free || !inTx) {
		return nil
	}
	return saying(ErrInvalidConfig, "The server's " + framework.Advice + ".")
}

// answerCompleted answers a request for an operation that has completed.
func (x *exchange) answerCompleted(found Record) *Error {
	// The checksum comes first, or a damaged fingerprint would pass for a mismatch.
	status, fields, body, err := record.Decode(x.claim.ID, found.Fingerprint, found.Response, make([]record.Field, 0, 8))
	switch {
	case errors.Is(err, record.ErrCorrupt):
		return because(ErrCorruptRecord, err)
	case err != nil:
		return because(ErrInvalidRecord, err)
	case found.Fingerprint != x.claim.Fingerprint:
		return mismatch(found.Fingerprint, x.claim.Fingerprint)
	case x.m.cfg.OnDuplicate == DuplicateReject:
		return ErrDuplicate
	case status == 0: // a completion marker
		return ErrUnreplayable
	}
	x.event.Outcome = OutcomeReplayed
	replay(x.w, status, fields, body, x.key.sent)
	return nil
}

// replay sends a stored response on top of the headers that outer middleware has set for this request.
func replay(w http.ResponseWriter, status int, fields []record.Field, body []byte, key string) {
	h := w.Header()
	values := make([]string, len(fields)+1) // one allocation for all
	set := func(name, value string) {
		values[0] = value
		h[name], values = values[:1:1], values[1:]
	}
	var trailers http.Header
	for _, f := range fields {
		switch f.Op {
		case record.Set:
			set(f.Name, f.Value)
		case record.Add:
			h[f.Name] = append(slices.Clip(h[f.Name]), f.Value)
		case record.Delete:
			delete(h, f.Name)
		case record.Suppress:
			h[f.Name] = nil
		case record.Trailer:
			if trailers == nil {
				trailers = http.Header{}
			}
			trailers[f.Name] = append(trailers[f.Name], f.Value)
			if strings.HasPrefix(f.Name, http.TrailerPrefix) {
				h[f.Name] = trailers[f.Name] // undeclared, so HTTP/1.1 must know of it before the body
			}
		}
	}
	set(wire.ReplayedHeader, key)
	w.WriteHeader(status)
	if len(body) > 0 {
		_, _ = w.Write(body) // a client that has gone will ask again
	}
	for name, values := range trailers {
		h[name] = values
	}
}
