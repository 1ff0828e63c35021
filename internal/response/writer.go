// Package response holds a handler's response back until it has been saved, or lets it stream
// if the handler insists. It also says what the response means, and replays a stored one.
package response

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"

	"github.com/idempotency/idempotency/internal/record"
)

var errLateWrite = errors.New("idempotency: the ResponseWriter was used after its handler returned")

// A Run is told when a response leaves the Writer's hands.
type Run interface {
	// ClientGone reports whether nobody is left to stream to.
	ClientGone() bool
	// MayStream reports whether a response with this status may go out before the run has ended.
	MayStream(status int) bool
	// Streaming is called before the first byte goes out.
	Streaming()
	// MustHold is called before a stream would be whole in the client's eyes.
	// If it returns true, the end waits for Send.
	MustHold() bool
	// Hijacked is called before the handler gets the connection, which an error closes instead.
	Hijacked() error
}

// Options are the Writer's settings for one request.
type Options struct {
	Limit       int64 // of a body that is held
	KeepStreams bool  // keep a copy of a flushed body, up to Limit
	Head        bool  // the request is a HEAD
}

// A delivery says how a response gets to the client.
type delivery uint8

const (
	holding   delivery = iota // it waits for Send
	streaming                 // it goes out as it is written
	hijacked                  // the handler has the connection
)

// A Writer is the handler's http.ResponseWriter. It shares the header map of the writer
// that it wraps. After the handler, call Finish, and then Send or Discard.
type Writer struct {
	// mu guards all fields against a goroutine that outlives its handler.
	mu       sync.Mutex
	dst      http.ResponseWriter
	run      Run
	opts     Options
	delivery delivery

	outer    http.Header // a copy of the map before the handler
	header   http.Header // a copy at WriteHeader
	trailers http.Header // as of Finish
	status   int
	declared int64 // Content-Length, or -1
	written  int64
	body     []byte
	held     []byte       // the end of a stream that waits for Send
	frames   *frameReader // nil unless the body is an RPC's frames

	partial   bool // body is not the whole response
	late      bool // the handler changed the map after WriteHeader
	interim   bool // it sent a 1xx
	lateError bool
	finished  bool
	silent    bool // it finished without writing
}

// Init readies a zero Writer.
func (w *Writer) Init(dst http.ResponseWriter, run Run, opts Options) {
	w.dst, w.run, w.opts, w.declared, w.outer = dst, run, opts, -1, dst.Header().Clone()
}

// Header implements http.ResponseWriter.
func (w *Writer) Header() http.Header {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.finished {
		return http.Header{}
	}
	return w.dst.Header()
}

// WriteHeader implements http.ResponseWriter.
func (w *Writer) WriteHeader(status int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.finished || w.delivery == hijacked:
	case w.status != 0:
		w.lateError = w.lateError || status >= http.StatusBadRequest
	case status < 100 || status > 999:
		panic(fmt.Sprintf("invalid WriteHeader code %v", status)) // now, as net/http would, and not after the save
	case status < http.StatusOK && status != http.StatusSwitchingProtocols:
		w.sendInterim(status)
	default:
		w.setStatus(status)
	}
}

// sendInterim passes a 1xx on. What outer middleware sets in answer to it is not the handler's.
func (w *Writer) sendInterim(status int) {
	h := w.dst.Header()
	before := h.Clone()
	w.interim = true
	w.dst.WriteHeader(status)
	for _, f := range changes(before, h) {
		if f.Op != record.Delete {
			w.outer[f.Name] = slices.Clone(h[f.Name])
		}
	}
}

func (w *Writer) setStatus(status int) {
	if w.status != 0 {
		return
	}
	w.status, w.header = status, w.dst.Header().Clone()
	if length := w.header["Content-Length"]; len(length) > 0 {
		if n, err := strconv.ParseInt(length[0], 10, 64); err == nil && n >= 0 {
			w.declared = n
		}
	}
	w.frames = newFrameReader(w.header)
}

// begin starts a write or a flush.
func (w *Writer) begin() error {
	if w.finished {
		return errLateWrite
	}
	if w.delivery == hijacked {
		return http.ErrHijacked
	}
	w.setStatus(http.StatusOK)
	return nil
}

func (w *Writer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.begin(); err != nil || len(p) == 0 {
		return 0, err
	}
	if !record.BodyAllowed(w.status) {
		return 0, http.ErrBodyNotAllowed
	}
	if w.declared >= 0 && w.written+int64(len(p)) > w.declared {
		return 0, http.ErrContentLength
	}
	if w.opts.Head {
		return len(p), nil
	}
	if w.written+int64(len(p)) > w.opts.Limit {
		w.partial = true
		if err := w.stream(); err != nil {
			return 0, err
		}
	}
	w.written += int64(len(p))
	if w.frames != nil {
		_, _ = w.frames.Write(p)
	}
	if !w.partial || w.delivery == holding {
		w.body = append(w.body, p...)
	}
	if w.delivery == streaming {
		return w.pass(p)
	}
	return len(p), nil
}

// stream stops holding the response back, if the run allows that.
func (w *Writer) stream() error {
	if w.delivery != holding || !w.run.MayStream(w.status) {
		return nil
	}
	w.delivery, w.partial = streaming, w.partial || !w.opts.KeepStreams
	w.run.Streaming()
	w.noteLateChanges()
	w.sendHeader()
	_, err := w.pass(w.body)
	return err
}

// pass streams p, whose bytes written counts already.
func (w *Writer) pass(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if w.frames.atEnd() { // the client would take the call for ended
		w.held = append(w.held, p...)
		return len(p), nil
	}
	now := p
	if len(w.held) > 0 { // it was no last frame after all
		now, w.held = slices.Concat(w.held, p), nil
	}
	if last := len(now) - 1; w.written == w.declared && w.run.MustHold() {
		now, w.held = now[:last], []byte{now[last]}
	}
	if n, err := w.dst.Write(now); err != nil {
		w.partial = true
		return min(n, len(p)), err
	}
	return len(p), nil
}

// Flush implements http.Flusher.
func (w *Writer) Flush() { _ = w.FlushError() }

// FlushError is what http.ResponseController calls.
func (w *Writer) FlushError() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.begin(); err != nil {
		return err
	}
	if w.delivery == holding {
		if w.opts.KeepStreams && w.run.ClientGone() {
			return nil // go on recording, for the client's retry
		}
		if w.frames.atEnd() || grpcStatus(w.header) != 0 {
			return nil // the call has ended, and its code must not go out before it is saved
		}
		if w.bodyless() && w.run.MustHold() {
			return nil // the header alone would be the whole response
		}
		if _, typed := w.header["Content-Type"]; !typed && len(w.body) == 0 && w.opts.KeepStreams {
			w.header["Content-Type"] = nil // net/http has nothing to guess one from; nor may the replay
		}
	}
	if err := w.stream(); err != nil || w.delivery == holding {
		return err
	}
	err := http.NewResponseController(w.dst).Flush()
	w.partial = w.partial || err != nil && !errors.Is(err, http.ErrNotSupported)
	return err
}

func (w *Writer) bodyless() bool {
	return w.opts.Head || w.declared == 0 || !record.BodyAllowed(w.status)
}

// Hijack implements http.Hijacker.
func (w *Writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.finished {
		return nil, nil, errLateWrite
	}
	if w.status != 0 {
		if w.status != http.StatusSwitchingProtocols && w.run.MustHold() {
			return nil, nil, errors.New("idempotency: cannot hijack a response that has begun in a transaction")
		}
		if err := w.stream(); err != nil {
			return nil, nil, err
		}
	}
	conn, rw, err := http.NewResponseController(w.dst).Hijack()
	if err != nil {
		return nil, nil, err
	}
	w.delivery, w.partial = hijacked, true
	w.run.Streaming()
	if err := w.run.Hijacked(); err != nil {
		_ = conn.Close()
		return nil, nil, err
	}
	return conn, rw, nil
}

// Unwrap lets http.ResponseController set deadlines. It finds this Writer's own Flush and Hijack first.
func (w *Writer) Unwrap() http.ResponseWriter { return w.dst }
