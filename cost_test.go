//go:build !race

// The race detector allocates, and makes sync.Pool forget.

package idempotency_test

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/idempotency/idempotency"
)

type discardingWriter http.Header

func (w discardingWriter) Header() http.Header         { return http.Header(w) }
func (w discardingWriter) WriteHeader(int)             {}
func (w discardingWriter) Write(p []byte) (int, error) { return len(p), nil }

func TestAllocations(t *testing.T) {
	const body, runs = `{"currency":"eur","amount":100,"items":[{"sku":"a","n":1}]}`, 20_000
	response, mediaType := make([]byte, 256), []string{"application/json"}
	h := protect(t, idempotency.Config{IgnoreEmptyKey: true}).Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Content-Type"] = mediaType
		_, _ = w.Write(response)
	}))
	keys := make([]string, runs+1)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	allocations := func(edits ...edit) int {
		w, r, reader, i := discardingWriter{}, newRequest("", "", append(edits, content("application/json", body), until(t.Context()))...), new(strings.Reader), 0
		closer := io.NopCloser(reader)
		return int(testing.AllocsPerRun(runs, func() {
			clear(w)
			reader.Reset(body)
			if line := r.Header["Idempotency-Key"]; line != nil {
				line[0] = keys[i]
			}
			r.Body, i = closer, i+1
			h.ServeHTTP(w, r)
		}))
	}
	assert.LessOrEqual(t, allocations(header("Idempotency-Key", "")), 9, "a first request; Fiber's takes 11")
	assert.LessOrEqual(t, allocations(header("Idempotency-Key", "")), 5, "a replay; Fiber's takes 8")
	assert.Zero(t, allocations(method(http.MethodGet)), "another method")
	assert.LessOrEqual(t, allocations(), 3, "no key, whose handler can still use steps")
}
