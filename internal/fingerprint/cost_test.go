package fingerprint

import (
	"crypto/sha256"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/request"
	"github.com/idempotency/idempotency/internal/test/testenv"
)

func filled(tb testing.TB, q sample) *request.Body {
	body := request.NewBody(q.http(), 1<<30)
	tb.Cleanup(body.Close)
	require.NoError(tb, body.Fill())
	return body
}

func takeSums(tb testing.TB, q sample, body *request.Body) {
	r := q.http()
	_, err := Content(r, body, false, new(Queue))
	require.NoError(tb, err)
	Target(r)
}

// allocated counts all that f allocates, with nothing left in a pool from before.
func allocated(f func()) int {
	runtime.GC()
	runtime.GC()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestMemory(t *testing.T) {
	testenv.Slow(t)
	const fixed = 256 << 10
	warm := sample{mediaType: asJSON, body: `{"é":1,"è":2}`} // builds the table of letter cases
	takeSums(t, warm, filled(t, warm))
	sizes := []int{1_100_000}
	if testenv.Full() {
		sizes = append(sizes, 600_000, 10_000_000)
	}
	// Of each kind, the shapes that come nearest to the bound. A full test takes them all.
	nearest := []string{"json/empty names", "json/wide and malformed", "form/most tiny fields", "form/escapes", "query/most fields", "type/parameters", "multipart/preamble"}
	for _, size := range sizes {
		for _, shape := range shapes(size) {
			if !testenv.Full() && !slices.Contains(nearest, shape.name) {
				continue
			}
			// mime/multipart leaves a kilobyte of garbage for each part, which says nothing of what is held.
			if strings.HasPrefix(shape.name, "multipart/") && (size < 1<<20 || strings.HasSuffix(shape.name, " parts")) {
				continue
			}
			q := shape.make()
			assert.LessOrEqual(t, allocated(func() { takeSums(t, q, filled(t, q)) }), 5*q.size()+fixed, "%s of %d bytes", shape.name, q.size())
		}
	}
}

// BenchmarkShapes takes turns with the standard library's parser and with SHA-256 of the raw bytes,
// which every fingerprint needs, so that a busy machine slows all three alike.
func BenchmarkShapes(b *testing.B) {
	for _, shape := range shapes(10_000_000) {
		b.Run(shape.name, func(b *testing.B) {
			q := shape.make()
			body, raw := filled(b, q), []byte(q.query+q.mediaType+q.body)
			ways := []func(){func() { takeSums(b, q, body) }, q.parse, func() { sha256.Sum256(raw) }}
			best := []time.Duration{time.Hour, time.Hour, time.Hour}
			for b.Loop() {
				for i, way := range ways {
					start := time.Now()
					way()
					best[i] = min(best[i], time.Since(start))
				}
			}
			b.ReportMetric(0, "ns/op")
			for i, unit := range []string{"ms", "parser-ms", "sha256-ms"} {
				b.ReportMetric(best[i].Seconds()*1000, unit)
			}
			b.ReportMetric(float64(allocated(ways[0]))/float64(q.size()), "allocated/size")
		})
	}
}
