package crashtest

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"net/http/httptest"

	"github.com/idempotency/idempotency/internal/deadline"
)

// A transport is one process's way to other services.
type transport struct {
	p      *Process
	remote http.Handler
}

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	var body []byte
	if r.Body != nil {
		var err error
		body, err = io.ReadAll(r.Body)
		if _ = r.Body.Close(); err != nil {
			return nil, err
		}
	}
	var resp *http.Response
	// The query is left out of the name, since it may hold a secret.
	err := t.p.Do(r.Method+" "+cmp.Or(r.URL.EscapedPath(), "/"), func() (err error) {
		switch {
		case r.Context().Err() != nil:
			return context.Cause(r.Context())
		case t.remote != nil:
			resp, err = t.serve(r, body) //nolint:bodyclose // it is the caller's
		default:
			resp, err = t.send(r, body) //nolint:bodyclose // likewise
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	resp.Request = r
	return resp, nil
}

// serve gives the remote none of the values in the caller's context, as a network would not.
func (t transport) serve(r *http.Request, body []byte) (_ *http.Response, err error) {
	defer deadline.Recover(&err)
	ctx, cancel := context.WithCancel(t.p.life)
	defer cancel()
	defer context.AfterFunc(r.Context(), cancel)()
	arrived, w := httptest.NewRequestWithContext(ctx, r.Method, r.URL.RequestURI(), bytes.NewReader(body)), httptest.NewRecorder()
	arrived.Host, arrived.Header = cmp.Or(r.Host, r.URL.Host), r.Header.Clone()
	t.remote.ServeHTTP(w, arrived)
	return w.Result(), nil
}

// send reads the whole response, so that the call is over when it returns. A death closes its connection.
func (t transport) send(r *http.Request, body []byte) (*http.Response, error) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(t.p.life, cancel)()
	if r = r.Clone(ctx); r.Body != nil && r.Body != http.NoBody {
		r.Body = io.NopCloser(bytes.NewReader(body))
	}
	resp, err := http.DefaultTransport.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	resp.Body = io.NopCloser(bytes.NewReader(reply))
	return resp, err
}
