package client_test

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/client"
)

func TestADroppedConnectionDoesNotRepeatAnAttempt(t *testing.T) {
	f := onOne(t)
	for _, c := range []struct{ method, body, header, length string }{
		{"POST", "buy", "", "3"},
		{"POST", "", "", "0"},
		{"PUT", "", "X-Idempotency-Key", "0"},
		{"DELETE", "", "", ""},
		{"GET", "", "", ""},
	} {
		t.Run(c.method+" "+c.body, func(t *testing.T) {
			remote := newRemote(t, created, hangUp, created)
			cl := f.client(t, client.Config{Header: c.header})
			_, err := cl.Do(t.Context(), "warm", post(remote.URL, "open a connection to reuse"))
			require.NoError(t, err)

			req := post(remote.URL, c.body)
			req.Method = c.method
			tries := 0 // a second copy might reach the remote only after the checks
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GetConn: func(string) { tries++ }})
			a, err := cl.Do(ctx, "a", req)
			requireOutcome(t, client.ErrUnknown, err)
			assert.Equal(t, 1, tries)
			got := remote.requests()
			require.Len(t, got, 2)
			assert.Equal(t, c.length, got[1].Header.Get("Content-Length"))
			assert.Equal(t, a.Key, got[1].Header.Get("Idempotency-Key")+got[1].Header.Get("X-Idempotency-Key"))
		})
	}
}

// resetStreams speaks just enough HTTP/2 to count requests and end each with PROTOCOL_ERROR.
func resetStreams(conn net.Conn, requests *atomic.Int32) {
	defer conn.Close()
	const headers, rstStream, settings, protocolError = 1, 3, 4, 1
	_, _ = io.CopyN(io.Discard, conn, int64(len("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")))
	_, _ = conn.Write([]byte{0, 0, 0, settings, 0, 0, 0, 0, 0})
	for frame := make([]byte, 9); ; {
		if _, err := io.ReadFull(conn, frame); err != nil {
			return
		}
		_, _ = io.CopyN(io.Discard, conn, int64(binary.BigEndian.Uint32(frame)>>8))
		if frame[3] == headers {
			requests.Add(1)
			_, _ = conn.Write([]byte{0, 0, 4, rstStream, 0, frame[5], frame[6], frame[7], frame[8], 0, 0, 0, protocolError})
		}
	}
}

func TestAResetHTTP2StreamDoesNotRepeatAnAttempt(t *testing.T) {
	f := onOne(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	var requests atomic.Int32
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go resetStreams(conn, &requests)
		}
	}()
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	c := f.client(t, client.Config{HTTPClient: &http.Client{Transport: transport}})

	for i, body := range []string{"", "buy"} {
		_, err = c.Do(t.Context(), strconv.Itoa(i), post("http://"+listener.Addr().String(), body))
		requireOutcome(t, client.ErrUnknown, err)
		require.EqualValues(t, i+1, requests.Load())
	}
}

func TestOnlyAFailureToConnectProvesThatNothingWasSent(t *testing.T) {
	f := onOne(t)
	refused := &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	dialling := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return nil, refused }}
	a, err := f.client(t, client.Config{HTTPClient: &http.Client{Transport: dialling}}).Do(t.Context(), "a", post("http://127.0.0.1", ""))
	requireOutcome(t, client.ErrRejected, err)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	assert.Equal(t, 5, a.Attempts)
	assert.Zero(t, a.FirstSentAt)

	opaque := roundTripper(func(*http.Request) (*http.Response, error) { return nil, refused })
	_, err = f.client(t, client.Config{HTTPClient: &http.Client{Transport: opaque}}).Do(t.Context(), "b", post("http://127.0.0.1", ""))
	requireOutcome(t, client.ErrUnknown, err)
}

func TestTimeoutLimitsAnAttempt(t *testing.T) {
	f := onOne(t)
	silent := roundTripper(func(req *http.Request) (*http.Response, error) {
		<-req.Context().Done()
		return nil, req.Context().Err()
	})
	c := f.client(t, client.Config{MaxAttempts: 1, HTTPClient: &http.Client{Transport: silent, Timeout: 50 * time.Millisecond}})
	_, err := c.Do(t.Context(), "a", post("http://127.0.0.1", ""))
	timeout, ok := errors.AsType[net.Error](err)
	require.True(t, ok, "%v", err)
	assert.True(t, timeout.Timeout())
}

func TestAResultHasASizeLimit(t *testing.T) {
	onEach(t, func(t *testing.T, f *fixture) {
		endless := func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Large", strings.Repeat("x", 100<<10))
			w.Header().Set("Latin", "caf\xe9")
			for range 1 << 20 {
				if _, err := io.WriteString(w, strings.Repeat("\x00\xff", 512)); err != nil {
					return
				}
			}
			t.Error("the client read a gigabyte")
		}
		c := f.client(t, client.Config{MaxResponseBytes: 4})
		_, err := c.Do(t.Context(), "a", post(newRemote(t, endless).URL, ""))
		require.NoError(t, err)
		result := get(t, c, "a").Result
		assert.Equal(t, "\x00\xff\x00\xff", string(result.Body))
		assert.True(t, result.Truncated)
		assert.Empty(t, result.Header.Get("Large"))
		assert.Equal(t, "caf\xe9", result.Header.Get("Latin"))

		a, err := c.Apply(t.Context(), "a", client.Update{State: client.Terminal, Sequence: 1, Result: client.Result{Body: []byte("123456")}})
		require.NoError(t, err)
		assert.Equal(t, client.Result{Body: []byte("1234"), Truncated: true}, a.Result)
	})
}
