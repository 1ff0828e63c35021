package testredis

import (
	"bytes"
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idempotency/idempotency/internal/backoff"
)

// A Link is a proxy that stands for a master. It can hold back what the master sends to its replica, and nothing else.
type Link struct {
	port int
	lag  atomic.Int64
	cut  context.CancelFunc // loses what is held back
}

func newLink(tb testing.TB, master *Server) *Link {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(tb, err)
	ctx, cut := context.WithCancel(tb.Context())
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	l := &Link{port: listener.Addr().(*net.TCPAddr).Port, cut: cut}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go l.serve(ctx, client, master.Addr())
		}
	}()
	return l
}

// Lag keeps the replica that far behind from now on.
func (l *Link) Lag(d time.Duration) { l.lag.Store(int64(d)) }

func (l *Link) serve(ctx context.Context, client net.Conn, master string) {
	defer client.Close()
	server, err := net.Dial("tcp", master)
	if err != nil {
		return
	}
	defer server.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var isReplica atomic.Bool
	go func() {
		defer stop()
		eachRead(client, func(data []byte) {
			if bytes.Contains(data, []byte("PSYNC")) {
				isReplica.Store(true)
			}
			_, _ = server.Write(data)
		})
	}()
	type delivery struct {
		data []byte
		due  time.Time
	}
	line := make(chan delivery, 1<<12)
	go func() {
		defer stop()
		eachRead(server, func(data []byte) {
			if !isReplica.Load() {
				_, _ = client.Write(data)
				return
			}
			select {
			case line <- delivery{bytes.Clone(data), time.Now().Add(time.Duration(l.lag.Load()))}:
			case <-ctx.Done():
			}
		})
	}()
	for {
		select {
		case d := <-line:
			if !backoff.Sleep(ctx, time.Until(d.due)) {
				return
			}
			_, _ = client.Write(d.data)
		case <-ctx.Done():
			return
		}
	}
}

func eachRead(conn net.Conn, use func([]byte)) {
	buf := make([]byte, 32<<10)
	for {
		n, err := conn.Read(buf)
		if err != nil {
			return
		}
		use(buf[:n])
	}
}
