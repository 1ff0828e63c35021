package ginidem

import (
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"

	"github.com/idempotency/idempotency"
	rt "github.com/idempotency/idempotency/internal/test/routertest"
)

// Each test has an adapter with one of the usual mistakes, and shows what the middleware does about it.

func TestTrapChainNotAborted(t *testing.T) {
	mw, _ := rt.Watched(t)
	b := new(rt.Bank)
	url := rt.Serve(t, route(func(c *gin.Context) {
		outer := c.Writer
		mw.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			c.Writer, c.Request = &writer{ResponseWriter: outer, w: w, size: -1}, r
			c.Next()
		})).ServeHTTP(outer, c.Request)
	}, pay(b)))

	rt.Post(t, url, rt.Payment)
	rt.Post(t, url, rt.Payment)
	rt.Post(t, url, `{"amount":5}`)
	assert.Len(t, b.Runs(), 1, "the handler cannot read the body of a request that has been answered")
}

func TestTrapWriterNotReplaced(t *testing.T) {
	mw, alarm := rt.Watched(t)
	b := new(rt.Bank)
	url := rt.Serve(t, route(func(c *gin.Context) {
		mw.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			c.Request = r
			c.Next()
		})).ServeHTTP(c.Writer, c.Request)
		c.Abort()
	}, pay(b)))

	first := rt.Post(t, url, rt.Payment)
	assert.Equal(t, http.StatusCreated, first.Status)
	assert.Regexp(t, `^\{"id":"pay_\w+"\}$`, first.Body)
	rt.AssertRefused(t, idempotency.ErrUnreplayable, rt.Post(t, url, rt.Payment))
	assert.True(t, alarm.Load())
	assert.Len(t, b.Runs(), 1)
}

func TestTrapStatusNotWritten(t *testing.T) {
	mw, alarm := rt.Watched(t)
	url := rt.Serve(t, route(func(c *gin.Context) {
		outer := c.Writer
		mw.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			c.Writer, c.Request = &writer{ResponseWriter: outer, w: w, size: -1}, r
			c.Next()
		})).ServeHTTP(outer, c.Request)
		c.Abort()
	}, func(c *gin.Context) { c.Status(http.StatusPaymentRequired) }))

	rt.AssertRefused(t, idempotency.ErrInvalidConfig, rt.Post(t, url, rt.Payment))
	rt.AssertRefused(t, idempotency.ErrUnreplayable, rt.Post(t, url, rt.Payment))
	assert.True(t, alarm.Load())
}
