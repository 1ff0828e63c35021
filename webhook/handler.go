package webhook

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"runtime/debug"
)

// Handler returns the endpoint for p's webhooks. It verifies each delivery, and then
// passes each of its events and fn to [Inbox.Process]. It answers:
//
//   - 200 once every event is committed, by this delivery or another;
//   - 400 if there is no event ID, and 413 if the body is over [Config.MaxBodyBytes];
//   - 401 if the signature is missing, wrong or stale;
//   - 500 if fn fails or panics, or the commit is not confirmed;
//   - 503 if the database is down, or the signature cannot be checked now.
//
// The cause of a 401, 500 or 503 goes to [Config.Logger], and not to the sender. fn's context
// has the request's values, and ends after [Config.Timeout], not when the provider hangs up.
//
// Each event of a batch has a transaction of its own. If fn fails for one, the others still
// commit, and the provider's resend runs only what is missing.
//
// Handler panics if fn is nil, or if p lacks a Name, Verify or ID.
func (in *Inbox) Handler(p Provider, fn func(context.Context, *sql.Tx, Event) error) http.Handler {
	switch {
	case isBlank(p.Name):
		panic("webhook: Provider.Name is empty")
	case p.Verify == nil:
		panic("webhook: Provider.Verify is nil")
	case p.ID == nil:
		panic("webhook: Provider.ID is nil")
	case fn == nil:
		panic("webhook: the work is nil")
	}
	if p.badSetting != nil {
		in.config.Logger.Error("webhook: every delivery will be refused", slog.String("provider", p.Name), slog.Any("error", p.badSetting))
	}
	return &handler{inbox: in, provider: p, work: fn}
}

type handler struct {
	inbox    *Inbox
	provider Provider
	work     func(context.Context, *sql.Tx, Event) error
}

// A refusal is any answer but 200.
type refusal struct {
	status int
	reply  string // for the sender
	cause  error  // for the log
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, events, refused := h.receive(w, r)
	if refused != nil {
		// Only a warning, since anyone can cause it.
		h.log(r.Context(), slog.LevelWarn, "webhook: delivery refused", refused)
	} else {
		refused = h.applyAll(r.Context(), events)
	}
	if refused != nil {
		http.Error(w, refused.reply, refused.status)
		return
	}
	h.acknowledge(w, r, body)
}

// receive turns a request into verified events. It never touches the database,
// so a forgery cannot use up an ID.
func (h *handler) receive(w http.ResponseWriter, r *http.Request) ([]byte, []Event, *refusal) {
	body, refused := readBody(w, r, h.inbox.config.MaxBodyBytes)
	if refused != nil {
		return nil, nil, refused
	}
	switch err := h.provider.Verify(r, body); {
	case errors.Is(err, ErrUnavailable):
		return nil, nil, &refusal{http.StatusServiceUnavailable, "the signature cannot be checked now; send the event again", err}
	case err != nil:
		return nil, nil, &refusal{http.StatusUnauthorized, "the signature is missing, wrong or stale", err}
	}
	events, err := h.provider.events(r, body)
	if err != nil {
		return nil, nil, &refusal{http.StatusBadRequest, err.Error(), err}
	}
	return body, events, nil
}

func readBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, *refusal) {
	if r.ContentLength > limit {
		return nil, tooLarge(limit)
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if over, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, tooLarge(over.Limit)
	}
	if err != nil {
		return nil, &refusal{http.StatusBadRequest, "the body could not be read to its end", err}
	}
	if len(body) == 0 && r.ContentLength > 0 {
		return nil, failed(errors.New("earlier middleware has read the body, which the signature check needs"))
	}
	return body, nil
}

func tooLarge(limit int64) *refusal {
	err := fmt.Errorf("the body is over the limit of %d bytes", limit)
	return &refusal{http.StatusRequestEntityTooLarge, err.Error(), err}
}

func failed(cause error) *refusal {
	return &refusal{http.StatusInternalServerError, "the event could not be processed; send it again", cause}
}

// applyAll applies events in order, logs each failure and returns the first. It goes on
// after work that failed, or one such event would hold back the rest in every resend.
func (h *handler) applyAll(ctx context.Context, events []Event) (first *refusal) {
	// Providers hang up after some seconds, and not all of them try again.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), h.inbox.config.Timeout)
	defer cancel()
	for _, ev := range events {
		refused := h.apply(ctx, ev)
		if refused == nil {
			continue
		}
		h.log(ctx, slog.LevelError, "webhook: event failed", refused,
			slog.String("event_id", storable(ev.ID)), slog.String("event_type", storable(ev.Type)))
		first = cmp.Or(first, refused)
		if refused.status == http.StatusServiceUnavailable {
			break // the database is down or the time is up, for the rest too
		}
	}
	return first
}

func (h *handler) apply(ctx context.Context, ev Event) *refusal {
	began := false
	err := contain(func() error {
		_, err := h.inbox.Process(ctx, ev, func(ctx context.Context, tx *sql.Tx, ev Event) error {
			began = true
			return h.work(ctx, tx, ev)
		})
		return err
	})
	switch {
	case err == nil:
		return nil
	case began:
		return failed(err)
	default:
		return &refusal{http.StatusServiceUnavailable, "the event cannot be recorded now; send it again", err}
	}
}

// contain turns a panic or a Goexit in fn into an error. Only a goroutine's end stops a Goexit.
func contain(fn func() error) error {
	done := make(chan error)
	go func() {
		err := errors.New("the work called runtime.Goexit")
		defer func() {
			if v := recover(); v != nil {
				err = fmt.Errorf("the work panicked: %v\n%s", v, debug.Stack())
			}
			done <- err
		}()
		err = fn()
	}()
	return <-done
}

// acknowledge sends the 200. By default it has no body: Twilio reads one as instructions.
func (h *handler) acknowledge(w http.ResponseWriter, r *http.Request, body []byte) {
	var contentType string
	var reply []byte
	if h.provider.Reply != nil {
		contentType, reply = h.provider.Reply(r, body)
		w.Header().Set("X-Content-Type-Options", "nosniff") // a reply may repeat the sender's text
	}
	w.Header().Set("Content-Type", cmp.Or(contentType, "text/plain; charset=utf-8"))
	w.WriteHeader(http.StatusOK)
	_, _ = w.Write(reply)
}

func (h *handler) log(ctx context.Context, level slog.Level, message string, refused *refusal, event ...slog.Attr) {
	attrs := append([]slog.Attr{slog.String("provider", h.provider.Name), slog.Int("status", refused.status)}, event...)
	h.inbox.config.Logger.LogAttrs(ctx, level, message, append(attrs, slog.Any("error", refused.cause))...)
}
