package webhook_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/webhook"
)

// commaSeparated is a provider of a user's own, whose body is a list of IDs.
func commaSeparated() webhook.Provider {
	return webhook.Provider{
		Name:   "list",
		Verify: func(*http.Request, []byte) error { return nil },
		Split:  func(_ *http.Request, body []byte) ([][]byte, error) { return bytes.Split(body, []byte(",")), nil },
		ID:     func(_ *http.Request, part []byte) (string, error) { return string(part), nil },
		Reply:  func(*http.Request, []byte) (string, []byte) { return "text/xml", []byte("<done/>") },
	}
}

var allDone = reply{http.StatusOK, "<done/>"}

func TestBatchThatFailsHalfWay(t *testing.T) {
	t.Parallel()
	onAny(t, func(t *testing.T, src testdb.Source) {
		a := newApp(t, src, webhook.Config{})
		url := a.serve(commaSeparated(), func(ctx context.Context, tx *sql.Tx, ev webhook.Event) error {
			err := pay(ctx, tx, ev)
			switch ev.ID {
			case "fails":
				return errors.New("out of stock")
			case "panics":
				panic("out of range")
			}
			return err
		})
		batch := newDelivery("a,fails,b,panics,c")
		for range 2 {
			assert.Equal(t, reply{http.StatusInternalServerError, "the event could not be processed; send it again\n"}, batch.send(t, url))
			assert.Regexp(t, `^[^\n]*ERROR[^\n]*event_id=fails[^\n]*\n[^\n]*ERROR[^\n]*event_id=panics[^\n]*\n$`, a.log.take())
			assert.Equal(t, 3, a.count("payments"))
			assert.Zero(t, a.payments("fails")+a.payments("panics"))
		}
		assert.Equal(t, allDone, batch.send(t, a.serve(commaSeparated(), pay)))
		for id := range strings.SplitSeq(batch.body, ",") {
			assert.Equal(t, 1, a.payments(id), id)
		}
	})
}

func TestOverlappingBatchesAtOnce(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, src testdb.Source) {
		a := newApp(t, src, webhook.Config{})
		url := a.serve(commaSeparated(), pay)
		var replies []<-chan reply
		for _, body := range []string{"a,b,c", "c,b,a", "b,c,d", "d,a", "a,b,c", "d,c,b,a"} {
			replies = append(replies, newDelivery(body).start(t, url))
		}
		for _, got := range replies {
			assert.Equal(t, allDone, <-got)
		}
		assert.Equal(t, 4, a.count("payments"))
		assert.Equal(t, 4, a.count("processed_webhook_events"))
	})
}

func TestBatchHasOneTimeout(t *testing.T) {
	t.Parallel()
	a := newApp(t, testdb.SQLite(t), webhook.Config{Timeout: 100 * time.Millisecond})
	var runs atomic.Int32
	url := a.serve(commaSeparated(), func(ctx context.Context, _ *sql.Tx, _ webhook.Event) error {
		runs.Add(1)
		<-ctx.Done()
		return ctx.Err()
	})
	assert.GreaterOrEqual(t, newDelivery("a,b,c,d").send(t, url).status, http.StatusInternalServerError)
	assert.LessOrEqual(t, runs.Load(), int32(1))
	assert.Equal(t, 1, strings.Count(a.log.take(), "status=503"), "it stops once the time is up")
}

func TestMalformedBatchRecordsNothing(t *testing.T) {
	t.Parallel()
	a, p := newApp(t, testdb.SQLite(t), webhook.Config{}), commaSeparated()
	assert.Equal(t, reply{http.StatusBadRequest, "no event ID: it is empty\n"}, newDelivery("a,,b").send(t, a.serve(p, pay)))
	p.Split = func(_ *http.Request, body []byte) ([][]byte, error) { return [][]byte{body}, errors.New("cut short") }
	assert.Equal(t, reply{http.StatusBadRequest, "cannot find the events: cut short\n"}, newDelivery("a").send(t, a.serve(p, pay)))
	assert.Zero(t, a.count("processed_webhook_events"))
}

func TestReplyHeaders(t *testing.T) {
	t.Parallel()
	a := newApp(t, testdb.SQLite(t), webhook.Config{})
	headers := func(p webhook.Provider, d delivery) http.Header {
		w := httptest.NewRecorder()
		a.inbox.Replica().Handler(p, pay).ServeHTTP(w, d.request(t.Context(), "http://localhost"))
		return w.Header()
	}
	assert.Equal(t, "text/xml", headers(commaSeparated(), newDelivery("a")).Get("Content-Type"))
	assert.Equal(t, http.Header{"Content-Type": {"text/plain; charset=utf-8"}, "X-Content-Type-Options": {"nosniff"}},
		headers(webhook.Slack(secret), signSlack(secret, time.Now(), `{"type":"url_verification","challenge":"<html>"}`)))
}
