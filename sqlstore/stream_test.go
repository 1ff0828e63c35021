package sqlstore_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
)

func recovering(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			if recover() != nil {
				w.WriteHeader(http.StatusInternalServerError)
			}
		}()
		next.ServeHTTP(w, r)
	})
}

func (s *shop) dial(proto, key string) net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	require.NoError(s.t, conn.SetDeadline(time.Now().Add(patience)))
	fmt.Fprintf(conn, "POST / %s\r\nHost: shop.example\r\nContent-Length: 0\r\nIdempotency-Key: %s\r\n\r\n", proto, key)
	return conn
}

func TestUncommittedStreamIsCutEvenUnderRecovery(t *testing.T) {
	anyOne(t, func(t *testing.T, source backend) {
		s := newShop(t, source.Open(t), idempotency.Config{}, payThen(func(w http.ResponseWriter, r *http.Request, tx transaction) {
			w.(http.Flusher).Flush()
			switch ending, _, _ := strings.Cut(r.Header.Get("Idempotency-Key"), " "); ending {
			case "panic":
				panic(ending)
			case "error":
				http.Error(w, "too late", http.StatusInternalServerError)
			default:
				_ = tx.rollback()
			}
		}), recovering)
		for _, proto := range []string{"HTTP/1.1", "HTTP/1.0"} {
			for _, ending := range []string{"panic", "error", "rollback"} {
				key := ending + " " + proto
				resp, err := http.ReadResponse(bufio.NewReader(s.dial(proto, key)), nil)
				if err == nil {
					_, err = io.ReadAll(resp.Body)
					_ = resp.Body.Close()
				}
				assert.Error(t, err, key)
				s.paidOnce(key, retry(s.url, key))
			}
		}
	})
}

func TestStreamThatLosesItsClientRollsBack(t *testing.T) {
	anyOne(t, func(t *testing.T, source backend) {
		s := newShop(t, source.Open(t), idempotency.Config{}, payThen(func(w http.ResponseWriter, r *http.Request, _ transaction) {
			w.(http.Flusher).Flush()
			<-r.Context().Done() // the rest of its statements would fail
		}))
		conn := s.dial("HTTP/1.1", "k")
		_, err := conn.Read(make([]byte, 1))
		require.NoError(t, err)
		require.NoError(t, conn.Close())
		s.paidOnce("k", retry(s.url, "k"))
	})
}

func TestErrorAfterASuccessStatusRollsBack(t *testing.T) {
	anyOne(t, func(t *testing.T, source backend) {
		s := newShop(t, source.Open(t), idempotency.Config{}, recovering(payThen(func(w http.ResponseWriter, _ *http.Request, _ transaction) {
			w.WriteHeader(http.StatusCreated)
			panic("half-way")
		})).ServeHTTP)
		post(s.url, "k").isRefusal(t, idempotency.ErrStoreUnavailable)
		s.paidOnce("k", retry(s.url, "k"))
	})
}
