package idempotency_test

// The faults of docs/guarantees.md that come from what clients, handlers and other middleware do.

import (
	"bufio"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/internal/test/teststore"
)

func upload(boundary, file string) edit {
	return content("multipart/form-data; boundary="+boundary, "--"+boundary+"\r\n"+
		`Content-Disposition: form-data; name="invoice"; filename="a.pdf"`+"\r\n\r\n"+file+"\r\n--"+boundary+"--\r\n")
}

func TestF10AnotherRequestUnderOneKey(t *testing.T) {
	teststore.On(t, teststore.All, func(t *testing.T, b teststore.Backend) {
		g, usual := newGate(t), upload("b", "100")
		s := serve(t, idempotency.Config{Store: b.Store(t)}, func(w http.ResponseWriter, r *http.Request) {
			switch op, _ := idempotency.FromContext(r.Context()); op.Key {
			case "in flight":
				g.before(charge)(w, r)
			case "abandoned":
				panics(w, r)
			}
		})
		s.start("in flight", usual)
		receive(t, g.entered)
		s.post("completed", usual).isFirst(t, http.StatusOK)
		require.Error(t, s.post("abandoned", usual).err)

		for _, key := range []string{"in flight", "completed", "abandoned"} {
			for _, other := range []struct {
				edit edit
				half string
			}{
				{method(http.MethodPut), "target"},
				{func(r *http.Request) { r.Host = "other.example" }, "target"},
				{target("/refunds", ""), "target"},
				{target("/payments", "capture=false"), "target"},
				{header("Content-Type", "text/plain"), "content"},
				{content("application/json", `{}`), "content"},
				{upload("b", "200"), "content"},
			} {
				r := s.post(key, usual, other.edit).isRefusal(t, idempotency.ErrMismatch)
				assert.Contains(t, r.problem().Detail, "different "+other.half)
			}
		}
		s.ran(3, 0)
	})
}

func TestF11SameRequestSpeltAnotherWay(t *testing.T) {
	s := serve(t, idempotency.Config{}, charge)
	first := s.post("json", content("application/json", `{"a":9007199254740992,"b":"é"}`)).isFirst(t, http.StatusCreated)
	s.post("json", content("Application/JSON; charset=utf-8", `{ "b": "\u00e9", "a": 9007199254740992 }`)).replays(t, first)
	s.post("json", content("application/json", `{"a":9007199254740993,"b":"é"}`)).isRefusal(t, idempotency.ErrMismatch)

	first = s.post("upload", upload("one", "100")).isFirst(t, http.StatusCreated)
	s.post("upload", upload("another", "100")).replays(t, first)
	s.ran(2, 0)
}

func TestF12TwoUsersOneKey(t *testing.T) {
	teststore.On(t, teststore.All, func(t *testing.T, b teststore.Backend) {
		s := serve(t, idempotency.Config{Store: b.Store(t)}, charge)
		one := s.post("k", header("X-User", "1")).isFirst(t, http.StatusCreated)
		two := s.post("k", header("X-User", "2")).isFirst(t, http.StatusCreated)
		guest := s.post("k").isFirst(t, http.StatusCreated)
		s.post("k", header("X-User", "1")).replays(t, one)
		s.post("k", header("X-User", "2")).replays(t, two)
		s.post("k").replays(t, guest)
		s.ran(3, 0)
	})
}

func TestF13Cookie(t *testing.T) {
	s := serve(t, idempotency.Config{}, func(w http.ResponseWriter, r *http.Request) {
		http.SetCookie(w, &http.Cookie{Name: "session", Value: "secret"})
		w.Header()["set-cookie"] = []string{"other=secret"}
		charge(w, r)
	})
	first := s.post("k").isFirst(t, http.StatusCreated)
	assert.Len(t, first.header.Values("Set-Cookie"), 2)
	assert.Empty(t, s.post("k").replays(t, first).header.Values("Set-Cookie"))
}

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func digest(r io.Reader) string {
	h := sha256.New()
	n, err := io.Copy(h, r)
	return fmt.Sprintf("%d bytes, %x, error %v", n, h.Sum(nil), err)
}

// heapGrowth returns the most that the live heap grows while f runs.
func heapGrowth(f func()) (growth int64) {
	live := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before, done := live(), make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(20 * time.Millisecond):
				growth = max(growth, live()-before)
			}
		}
	})
	func() { defer close(done); f() }()
	wg.Wait()
	return growth
}

// Not parallel, since it weighs the heap.
func TestF14LargeAndFlushed(t *testing.T) {
	testenv.Slow(t)
	down, up := int64(32<<20), int64(32<<20)
	if testenv.Full() {
		down, up = 100<<20, 60<<20
	}
	wantDown, wantUp := digest(noise(down)), digest(noise(up))
	for _, name := range teststore.Any { // large bodies never reach a store
		t.Run(name, func(t *testing.T) {
			store, g := teststore.New(t, name).Store(t), newGate(t)
			mux := http.NewServeMux()
			mux.HandleFunc("/down", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, noise(down)) })
			mux.HandleFunc("/up", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, digest(r.Body)) })
			mux.HandleFunc("/payments", func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprintln(w, "early")
				w.(http.Flusher).Flush()
				g.before(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "late") })(w, r)
			})
			s := serve(t, idempotency.Config{Store: store}, mux.ServeHTTP)

			resp, err := httpClient.Do(newRequest(s.url, "flushed"))
			require.NoError(t, err)
			defer resp.Body.Close()
			stream := bufio.NewReader(resp.Body)
			line, _ := stream.ReadString('\n')
			g.open()
			rest, _ := io.ReadAll(stream)
			assert.Equal(t, "early\nlate", line+string(rest))
			s.retry("flushed").isRefusal(t, idempotency.ErrUnreplayable)

			large := func(r *http.Request) { r.URL.Path, r.Body, r.ContentLength = "/up", io.NopCloser(noise(up)), up }
			assert.Less(t, heapGrowth(func() {
				resp, err := httpClient.Do(newRequest(s.url, "down", target("/down", "")))
				require.NoError(t, err)
				defer resp.Body.Close()
				assert.Equal(t, wantDown, digest(resp.Body))
				s.retry("down", target("/down", "")).isRefusal(t, idempotency.ErrUnreplayable)

				first := s.post("up", large).isFirst(t, http.StatusOK)
				assert.Equal(t, wantUp, first.body)
				s.post("up", large).replays(t, first)
			}), int64(16<<20))
			s.ran(3, 0)
		})
	}
}

type gzipWriter struct {
	http.ResponseWriter
	body io.Writer
}

func (w gzipWriter) Write(p []byte) (int, error) { return w.body.Write(p) }

func TestF15OuterMiddleware(t *testing.T) {
	s := newServer(t, idempotency.Config{})
	protected := s.mw.Handler(s.counting(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Add("Vary", "Accept-Language")
		charge(w, r)
	}))
	s.listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Request-Id", r.Header.Get("X-Request-Id"))
		w.Header().Set("Access-Control-Allow-Origin", r.Header.Get("Origin"))
		w.Header().Add("Vary", "Origin")
		if r.Header.Get("Accept-Encoding") == "gzip" {
			w.Header().Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(w)
			defer zipped.Close()
			w = gzipWriter{w, zipped}
		}
		protected.ServeHTTP(w, r)
	}))
	first := s.post("k", header("X-Request-Id", "1"), header("Origin", "https://one.example")).isFirst(t, http.StatusCreated)
	for _, encodings := range [][]string{nil /* Transport asks for gzip */, {"identity"}} {
		r := s.post("k", header("X-Request-Id", "2"), header("Origin", "https://two.example"), header("Accept-Encoding", encodings...)).replays(t, first)
		assert.Equal(t, []string{"2"}, r.header["X-Request-Id"])
		assert.Equal(t, []string{"https://two.example"}, r.header["Access-Control-Allow-Origin"])
		assert.Equal(t, []string{"Origin", "Accept-Language"}, r.header["Vary"])
		assert.Empty(t, r.header["Content-Encoding"])
	}
}

// unusual are handlers whose response must be the same bare, wrapped and replayed.
var unusual = map[string]http.HandlerFunc{
	"103 then 201": func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Link", "</a.css>; rel=preload")
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(http.StatusCreated)
	},
	"trailers": func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Trailer", "X-Sum")
		fmt.Fprint(w, "body")
		w.Header().Set("X-Sum", "4")
		w.Header().Add(http.TrailerPrefix+"X-Late", "a")
		w.Header().Add(http.TrailerPrefix+"X-Late", "b")
	},
	"204":     func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent); fmt.Fprint(w, "x") },
	"nothing": func(http.ResponseWriter, *http.Request) {},
	"only a header": func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["X-Many"] = []string{"a", "", "a"}
	},
	"sniffed type": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") },
	"no type": func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Content-Type"] = nil
		fmt.Fprint(w, "<html>")
	},
	"header too late": func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusAccepted)
		w.Header().Set("X-Late", "1")
		w.WriteHeader(http.StatusTeapot)
	},
	"redirect": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/orders/1", http.StatusSeeOther) },
	"binary":   func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, noise(100_000)) },
}

func TestF16UnusualResponses(t *testing.T) {
	pick := func(w http.ResponseWriter, r *http.Request) { unusual[r.Header.Get("Idempotency-Key")](w, r) }
	s, bare := serve(t, idempotency.Config{}, pick), (&server{t: t}).listen(http.HandlerFunc(pick))
	for key := range unusual {
		hints := 0
		trace := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
			Got1xxResponse: func(int, textproto.MIMEHeader) error { hints++; return nil },
		})
		want := bare.post(key)
		first := s.post(key, until(trace)).isFirst(t, want.status)
		replay := s.post(key).replays(t, first)
		for _, r := range []reply{want, first, replay} {
			r.header.Del("Date")
			r.header.Del("Idempotency-Replayed")
			assert.Equal(t, want, r, key)
		}
		assert.Equal(t, key == "103 then 201", hints == 1)
	}
	s.ran(len(unusual), 0)
}

func TestF17RetryTheMomentTheResponseArrives(t *testing.T) {
	teststore.On(t, teststore.All, func(t *testing.T, b teststore.Backend) {
		// With a length, and past net/http's buffer, the client has all of it before the handler returns.
		whole := func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "65536")
			_, _ = w.Write(make([]byte, 65536))
			time.Sleep(time.Millisecond)
		}
		one, other := serve(t, idempotency.Config{Store: b.Store(t)}, whole), serve(t, idempotency.Config{Store: b.Store(t)}, whole)
		for i := range 5 {
			first := one.post(strconv.Itoa(i)).isFirst(t, http.StatusOK)
			other.post(strconv.Itoa(i)).replays(t, first)
		}
	})
}

func TestF21UploadStopsHalfWay(t *testing.T) {
	s := serve(t, idempotency.Config{}, charge)
	for _, rest := range []string{"Content-Length: 100\r\n\r\nhalf", "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"} {
		conn, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
		require.NoError(t, err)
		defer conn.Close()
		fmt.Fprint(conn, "POST /payments HTTP/1.1\r\nHost: api.example\r\nIdempotency-Key: k\r\n"+rest)
		require.NoError(t, conn.(*net.TCPConn).CloseWrite())
		answer, _ := io.ReadAll(conn)
		assert.Contains(t, string(answer), "400 Bad Request")
		assert.Contains(t, string(answer), idempotency.ErrUnreadableBody.Code)
	}
	s.ran(0, 0)
	s.post("k").isFirst(t, http.StatusCreated)
	s.ran(1, 0)
}

func TestF22AppliedTwice(t *testing.T) {
	s := newServer(t, idempotency.Config{})
	s.listen(s.mw.Handler(s.mw.Handler(s.counting(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }))))
	first := s.post("k").isFirst(t, http.StatusOK)
	assert.Contains(t, first.body, "amount")
	s.post("k").replays(t, first)
	s.ran(1, 0)
}

func TestF23FormIsParsedAlready(t *testing.T) {
	s := newServer(t, idempotency.Config{})
	protected := s.mw.Handler(s.counting(charge))
	s.listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.FormValue("csrf")
		protected.ServeHTTP(w, r)
	}))
	const form = "application/x-www-form-urlencoded"
	for key, bodies := range map[string][3]edit{
		"form":   {content(form, "a=1&b=2"), content(form, "b=2&a=1"), content(form, "a=1&b=3")},
		"upload": {upload("x", "100"), upload("y", "100"), upload("x", "200")},
	} {
		first := s.post(key, bodies[0]).isFirst(t, http.StatusCreated)
		s.post(key, bodies[1]).replays(t, first)
		s.post(key, bodies[2]).isRefusal(t, idempotency.ErrMismatch)
	}
	s.ran(2, 0)
}

type countedStore struct {
	idempotency.Store
	acquired atomic.Int64
}

func (s *countedStore) Acquire(ctx context.Context, c idempotency.Claim) (idempotency.Record, error) {
	defer s.acquired.Add(1)
	return s.Store.Acquire(ctx, c)
}

// Not parallel, since it counts goroutines.
func TestF24ThousandWaiters(t *testing.T) {
	testenv.Slow(t)
	for _, name := range teststore.All {
		t.Run(name, func(t *testing.T) {
			b, g := teststore.New(t, name), newGate(t)
			store := &countedStore{Store: b.Store(t)}
			owner := serve(t, idempotency.Config{Store: b.Store(t), LockTTL: time.Hour}, g.before(charge))
			s := serve(t, idempotency.Config{Store: store, OnInFlight: idempotency.InFlightWait, WaitTimeout: time.Hour}, charge)
			// miniredis has a goroutine for each connection of the pool, and pgx for each that was once slow to write to.
			defer goleak.VerifyNone(t, goleak.IgnoreCurrent(), goleak.IgnoreAnyFunction("github.com/go-sql-driver/mysql.(*mysqlConn).startWatcher.func1"), goleak.IgnoreAnyFunction("github.com/alicebob/miniredis/v2/server.(*Server).servePeer"),
				goleak.IgnoreAnyFunction("github.com/alicebob/miniredis/v2/server.readArray"),
				goleak.IgnoreAnyFunction("github.com/jackc/pgx/v5/pgconn/internal/bgreader.(*BGReader).bgRead"))

			original := owner.start("k")
			receive(t, g.entered)
			waiters := make([]<-chan reply, 1000)
			if name == "miniredis" || !testenv.Full() { // TestWaiting has a thousand without a network
				waiters = waiters[:100]
			}
			for i := range waiters {
				waiters[i] = s.start("k")
			}
			eventually(t, func() bool { return store.acquired.Load() >= int64(len(waiters)) })
			start := time.Now()
			time.Sleep(300 * time.Millisecond)
			g.open()
			first := receive(t, original).isFirst(t, http.StatusCreated)
			for _, waiter := range waiters {
				receive(t, waiter).replays(t, first)
			}
			polls := store.acquired.Load() - int64(len(waiters))
			assert.Less(t, polls, int64(len(waiters)/2), "in %v", time.Since(start))
			s.ran(0, 0)
		})
	}
}
