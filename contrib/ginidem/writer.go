package ginidem

import (
	"bufio"
	"cmp"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"
)

// A writer is a gin.ResponseWriter that writes to w.
type writer struct {
	gin.ResponseWriter // for CloseNotify and Pusher
	w                  http.ResponseWriter
	status             int // 0 until it is set
	size               int // -1 until the header is written
}

func (g *writer) Header() http.Header         { return g.w.Header() }
func (g *writer) Status() int                 { return cmp.Or(g.status, g.ResponseWriter.Status()) }
func (g *writer) Size() int                   { return g.size }
func (g *writer) Written() bool               { return g.size >= 0 }
func (g *writer) Unwrap() http.ResponseWriter { return g.w }

func (g *writer) WriteHeader(status int) {
	if status > 0 && !g.Written() {
		g.status = status
	}
}

func (g *writer) WriteHeaderNow() {
	if !g.Written() {
		g.size = 0
		g.w.WriteHeader(g.Status())
	}
}

func (g *writer) Write(p []byte) (int, error) {
	g.WriteHeaderNow()
	n, err := g.w.Write(p)
	g.size += n
	return n, err
}

func (g *writer) WriteString(s string) (int, error) { return g.Write([]byte(s)) }

func (g *writer) Flush() {
	g.WriteHeaderNow()
	_ = http.NewResponseController(g.w).Flush() // Gin's Flush has no way to report an error
}

func (g *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	g.size = max(g.size, 0)
	return http.NewResponseController(g.w).Hijack()
}
