package idempotency_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testenv"
)

func compressed(t *testing.T, coding string, content io.Reader) []byte {
	var b bytes.Buffer
	var w io.WriteCloser = gzip.NewWriter(&b)
	if coding == "deflate" {
		w = zlib.NewWriter(&b)
	}
	_, err := io.Copy(w, content)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return b.Bytes()
}

func answersIn(coding string, body []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", coding)
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		w.Header().Set("Content-Type", "text/plain")
		w.Header().Set("ETag", `"of the compressed bytes"`)
		_, _ = w.Write(body)
	}
}

func TestReplayIsReadableWhateverTheRetryAccepts(t *testing.T) {
	const text = "a receipt"
	for _, coding := range []string{"gzip", "X-Gzip", "deflate"} {
		body := compressed(t, coding, strings.NewReader(text))
		h := protect(t, idempotency.Config{}).Handler(answersIn(coding, body))
		call(h, header("Accept-Encoding", "gzip, deflate"))
		for accepted, lines := range map[bool][][]string{
			true:  {{"gzip,deflate"}, {"br", "GZIP;q=0.5 , Deflate"}, {"*"}, {"identity;q=0, *;q=0.1"}},
			false: {nil, {""}, {"identity"}, {"br"}, {"gzip;q=0, deflate; Q=0.000"}, {"*, gzip;q=0, deflate;q=0"}, {"*;q=0"}},
		} {
			for _, accept := range lines {
				r, _ := call(h, header("Accept-Encoding", accept...))
				if assert.True(t, r.replayed()); accepted {
					assert.Equal(t, string(body), r.body, "%q", accept)
					assert.Equal(t, coding, r.header.Get("Content-Encoding"))
				} else {
					assert.Equal(t, text, r.body, "%q", accept)
					assert.Equal(t, http.Header{"Content-Type": {"text/plain"}, "Idempotency-Replayed": {"k"}}, r.header)
				}
			}
		}
	}
}

func TestReplayThatDoesNotDecompressGoesAsItWas(t *testing.T) {
	body := compressed(t, "gzip", strings.NewReader("a receipt"))
	h := protect(t, idempotency.Config{}).Handler(answersIn("gzip", body[:len(body)-1]))
	first, _ := call(h)
	r, _ := call(h)
	assert.Equal(t, "gzip", r.replays(t, first).header.Get("Content-Encoding"))
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestReplayIsDecompressedInBoundedMemory(t *testing.T) {
	const size = 32 << 20
	testenv.Slow(t)
	member := compressed(t, "gzip", io.LimitReader(zeros{}, 1<<20)) // a gzip stream may have many
	s := serve(t, idempotency.Config{}, answersIn("gzip", bytes.Repeat(member, size>>20)))
	s.post("k", header("Accept-Encoding", "gzip")).isFirst(t, http.StatusOK)
	assert.Less(t, heapGrowth(func() {
		resp, err := httpClient.Do(newRequest(s.url, "k", header("Accept-Encoding", "identity")))
		require.NoError(t, err)
		defer resp.Body.Close()
		n, err := io.Copy(io.Discard, resp.Body)
		require.NoError(t, err)
		assert.EqualValues(t, size, n)
	}), int64(16<<20))
}
