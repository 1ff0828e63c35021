package response

import (
	"crypto/tls"
	"maps"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/idempotency/idempotency/internal/record"
)

// A Result is what the handler did with the Writer.
type Result struct {
	// Status is 0 if the handler took the connection before it gave one.
	// For an RPC's error within a 200, it is the status that the error's code stands for.
	Status   int
	Silent   bool // it wrote nothing, not even a status
	Streamed bool // the client may have some of the response already
	Whole    bool // Response holds all of it
	// LateError means that it gave an error status after another, which HTTP cannot take back,
	// or that it may have given an RPC's error in a form that cannot be read.
	LateError bool
}

// Finish ends the handler's use of the Writer.
func (w *Writer) Finish() Result {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.finished = true
	if w.delivery == hijacked {
		return Result{Status: w.status, Streamed: true}
	}
	silent := w.status == 0
	w.setStatus(http.StatusOK)
	w.noteLateChanges()
	w.silent = silent
	short := w.written < w.declared && !w.bodyless()
	result := Result{Status: w.status, Silent: silent, Streamed: w.delivery == streaming, Whole: !w.partial && !short, LateError: w.lateError}
	if w.status < http.StatusBadRequest {
		result.Status = max(w.status, grpcStatus(w.header), grpcStatus(w.dst.Header()))
		if w.frames != nil && w.written > 0 {
			status, readable := w.frames.status(w.body)
			result.Status, result.LateError = max(result.Status, status), w.lateError || !readable
		}
	}
	return result
}

// noteLateChanges looks at what has happened to the map since WriteHeader, of which only trailers count.
func (w *Writer) noteLateChanges() {
	w.late = !maps.EqualFunc(w.header, w.dst.Header(), slices.Equal)
	w.trailers = trailersOf(w.dst.Header(), w.header["Trailer"])
}

// Response returns the response, with the handler's own headers and trailers only. connection is the Connection header.
func (w *Writer) Response() (_ record.Response, connection []string) {
	fields := changes(w.outer, w.header)
	if w.interim { // httputil.ReverseProxy clears the map after a 1xx, which says nothing about the response
		fields = slices.DeleteFunc(fields, func(f record.Field) bool { return f.Op == record.Delete })
	}
	headers := len(fields)
	for name, values := range w.trailers {
		if _, outer := w.outer[name]; outer {
			continue
		}
		for _, value := range values {
			fields = append(fields, record.Field{Op: record.Trailer, Name: name, Value: value})
		}
	}
	sortByName(fields[headers:])
	return record.Response{Status: w.status, Fields: fields, Body: w.body}, w.header["Connection"]
}

// sendHeader sends the header as it was at WriteHeader.
func (w *Writer) sendHeader() {
	h := w.dst.Header()
	if w.late {
		restore(h, w.header)
		maps.Copy(h, trailersOf(w.trailers, nil)) // HTTP/1.1 leaves room only for undeclared trailers that it knows of by now
	}
	w.dst.WriteHeader(w.status)
	if w.delivery == streaming {
		maps.Copy(h, w.trailers)
	}
}

// Send sends what has been held back. A client that has gone will ask again, so errors are of no use.
func (w *Writer) Send() {
	switch {
	case w.silent:
	case w.delivery == holding:
		w.sendHeader()
		if len(w.body) > 0 {
			_, _ = w.dst.Write(w.body)
		}
		maps.Copy(w.dst.Header(), w.trailers)
	case len(w.held) > 0:
		_, _ = w.dst.Write(w.held)
	}
}

// Discard takes back the handler's headers, so that another response can be sent in its place.
// It reports false if it is too late for that.
func (w *Writer) Discard() bool {
	if w.delivery == holding {
		restore(w.dst.Header(), w.outer)
	}
	return w.delivery == holding
}

// Cut breaks off the stream that answers r, so that the client cannot take it for whole.
// It reports false if the connection is the handler's.
func (w *Writer) Cut(r *http.Request) bool {
	if w.delivery == hijacked {
		return false
	}
	control := http.NewResponseController(w.dst)
	err := control.SetWriteDeadline(time.Unix(1, 0))
	// In HTTP/1.0 a closed connection is the proper end of a stream, and only a reset is not.
	if r.ProtoMajor == 1 && (err != nil || r.ProtoMinor == 0) {
		if conn, _, err := control.Hijack(); err == nil {
			reset(conn)
		}
	}
	return true
}

func reset(conn net.Conn) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}
