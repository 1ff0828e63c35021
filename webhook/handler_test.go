package webhook_test

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/webhook"
)

// A sender is a provider, and the other side that signs for it.
type sender struct {
	provider, withoutSecret webhook.Provider
	signature               string // the header's name
	timed                   bool
	sign                    func(id string, at time.Time, body string) delivery
}

func senders(t *testing.T) map[string]sender {
	paypal := newMockPayPal(t)
	standard := func(family string) sender {
		return sender{webhook.Standard(secret), webhook.Standard(), family + "-signature", true,
			func(id string, at time.Time, body string) delivery {
				return signStandard(family, standardKey, id, at, body)
			}}
	}
	return map[string]sender{
		"stripe": {webhook.Stripe(secret), webhook.Stripe(), "Stripe-Signature", true,
			func(_ string, at time.Time, body string) delivery { return signStripe(secret, at, body) }},
		"github": {webhook.GitHub(secret), webhook.GitHub(), "X-Hub-Signature-256", false,
			func(id string, _ time.Time, body string) delivery { return signGitHub(secret, id, body) }},
		"twilio": {webhook.Twilio("https://example.com/sms", secret), webhook.Twilio("https://example.com/sms"), "X-Twilio-Signature", false,
			func(id string, _ time.Time, body string) delivery { return signTwilioJSON(secret, id, body) }},
		"paypal": {paypal.provider(), webhook.PayPal(webhook.PayPalConfig{Client: paypal.client}), "Paypal-Transmission-Sig", true,
			func(_ string, at time.Time, body string) delivery { return signPayPal(webhookID, at, body) }},
		"shopify": {webhook.Shopify(secret), webhook.Shopify(), "X-Shopify-Hmac-Sha256", false,
			func(id string, _ time.Time, body string) delivery { return signShopify(secret, id, body) }},
		"slack": {webhook.Slack(secret), webhook.Slack(), "X-Slack-Signature", true,
			func(_ string, at time.Time, body string) delivery { return signSlack(secret, at, body) }},
		"square": {webhook.Square(squareURL, secret), webhook.Square(squareURL), "X-Square-Hmacsha256-Signature", false,
			func(_ string, _ time.Time, body string) delivery { return signSquare(secret, squareURL, body) }},
		"paddle": {webhook.Paddle(secret), webhook.Paddle(), "Paddle-Signature", true,
			func(_ string, at time.Time, body string) delivery { return signPaddle(secret, at, body) }},
		"standard": standard("webhook"),
		"svix":     standard("svix"),
	}
}

func TestEachProviderOverHTTP(t *testing.T) {
	t.Parallel()
	onAny(t, func(t *testing.T, src testdb.Source) {
		a := newApp(t, src, webhook.Config{})
		for name, s := range senders(t) {
			t.Run(name, func(t *testing.T) {
				a, id, now := a.in(t), "evt_"+name, time.Now()
				idMember, typeMember := "id", "type"
				if name == "slack" || name == "square" || name == "paddle" {
					idMember = "event_id"
				}
				if name == "paypal" || name == "paddle" {
					typeMember = "event_type"
				}
				body := fmt.Sprintf(`{%q:%q,%q:"invoice.paid","amount":100}`, idMember, id, typeMember)
				seen := make(chan webhook.Event, 16)
				fn := func(ctx context.Context, tx *sql.Tx, ev webhook.Event) error {
					seen <- ev
					return pay(ctx, tx, ev)
				}
				url, genuine := a.serve(s.provider, fn), s.sign(id, now, body)

				forgeries := map[string]delivery{
					"no signature":        genuine.with(s.signature),
					"garbled signature":   genuine.with(s.signature, "t=,v1=zz v1,=="),
					"another's signature": genuine.with(s.signature, s.sign(id, now, "{}").header.Get(s.signature)),
					"changed body":        genuine.withBody(strings.Replace(body, "100", "900", 1)),
				}
				if s.timed {
					forgeries["old"] = s.sign(id, now.Add(-time.Hour), body)
					forgeries["from the future"] = s.sign(id, now.Add(time.Hour), body)
				}
				for what, forgery := range forgeries {
					assert.Equal(t, http.StatusUnauthorized, forgery.send(t, url).status, what)
				}
				assert.Equal(t, http.StatusUnauthorized, genuine.send(t, a.serve(s.withoutSecret, fn)).status)
				assert.Zero(t, a.records(id), "a forgery used up the ID")
				log := a.log.take()
				assert.Equal(t, len(forgeries)+1, strings.Count(log, "delivery refused"))
				for _, private := range []string{secret, standardKey, genuine.header.Get(s.signature), "amount"} {
					assert.NotContains(t, log, private)
				}

				assert.Equal(t, reply{http.StatusOK, ""}, genuine.send(t, url))
				assert.Equal(t, 1, a.payments(id), "200 came before the commit")
				duplicate := s.sign(id, now.Add(time.Second), fmt.Sprintf(`{ "retry": 2, %q: %q }`, idMember, id))
				assert.Equal(t, reply{http.StatusOK, ""}, duplicate.send(t, url))

				require.Len(t, seen, 1)
				assert.Equal(t, webhook.Event{Provider: s.provider.Name, ID: id, Type: "invoice.paid", Payload: []byte(body)}, <-seen)
				assert.Equal(t, 1, a.count("processed_webhook_events WHERE provider = $1 AND event_id = $2 AND event_type = 'invoice.paid'",
					strings.Replace(name, "svix", "standard", 1), id))
			})
		}
	})
}

func TestNoEventID(t *testing.T) {
	t.Parallel()
	onAny(t, func(t *testing.T, src testdb.Source) {
		a := newApp(t, src, webhook.Config{})
		url := a.serveStripe(pay)
		for body, cause := range map[string]string{
			``:                      "not valid JSON",
			`{"id":"evt_1"`:         "not valid JSON",
			`["evt_1"]`:             "not a JSON object",
			`{"data":{"id":"ch"}}`:  `no member "id"`,
			`{"ID":"evt_1"}`:        `no member "id"`,
			`{"id":7}`:              "not a string",
			`{"id":null}`:           "empty",
			`{"id":" "}`:            "empty",
			`{"id":"evt_\ud800"}`:   "not valid Unicode",
			"{\"id\":\"evt_\xff\"}": "not valid Unicode",
		} {
			got := signStripe(secret, time.Now(), body).send(t, url)
			assert.Equal(t, http.StatusBadRequest, got.status, body)
			assert.Contains(t, got.body, cause, body)
		}

		github := a.serve(webhook.GitHub(secret), pay)
		assert.Equal(t, reply{http.StatusBadRequest, "no event ID: the X-GitHub-Delivery header is missing\n"},
			signGitHub(secret, "", "{}").send(t, github))
		assert.Equal(t, reply{http.StatusBadRequest, "no event ID: the X-GitHub-Delivery header has two different values\n"},
			signGitHub(secret, "", "{}").with("X-GitHub-Delivery", "a", "b").send(t, github))
		assert.Equal(t, http.StatusBadRequest,
			signTwilioJSON(secret, "", "{}").send(t, a.serve(webhook.Twilio("https://example.com", secret), pay)).status)

		_, err := a.inbox.Process(t.Context(), webhook.Event{Provider: "queue"}, pay)
		require.ErrorContains(t, err, "Event.ID")
		_, err = a.inbox.Process(t.Context(), webhook.Event{ID: "1"}, pay)
		require.ErrorContains(t, err, "Event.Provider")
		_, err = a.inbox.Process(t.Context(), webhook.Event{Provider: "queue", ID: "1"}, nil)
		require.ErrorContains(t, err, "work is nil")
		assert.Zero(t, a.count("processed_webhook_events"))
		assert.Zero(t, a.count("payments"))
	})
}

func TestOneEventHoweverItsJSONIsWritten(t *testing.T) {
	t.Parallel()
	a := newApp(t, testdb.SQLite(t), webhook.Config{})
	url := a.serveStripe(pay)
	for _, body := range []string{
		`{"data":{"id":"ch_1"},"type":{"odd":true},"id":"evt_1"}`,
		"\r\n{\r\n\t\"id\" : \"evt_1\"\r\n}\r\n",
		`{"\u0069d":"evt\u005f1"}`,
		`{"id":"evt_1","Id":"evt_2"}`,
	} {
		assert.Equal(t, http.StatusOK, signStripe(secret, time.Now(), body).send(t, url).status, body)
	}
	assert.Equal(t, 1, a.payments("evt_1"))
	assert.Equal(t, 1, a.count("payments"))
}

// announce sends a request's head and what there is of its body, and no more.
func announce(t *testing.T, url string, length int, body string) int {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
	require.NoError(t, err)
	defer conn.Close()
	_, err = fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n%s", length, body)
	require.NoError(t, err)
	require.NoError(t, conn.(*net.TCPConn).CloseWrite())
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	defer resp.Body.Close()
	return resp.StatusCode
}

func TestBodyLimits(t *testing.T) {
	t.Parallel()
	onAny(t, func(t *testing.T, src testdb.Source) {
		a := newApp(t, src, webhook.Config{MaxBodyBytes: 100})
		handler := a.inbox.Replica().Handler(webhook.Stripe(secret), pay)
		url := listen(t, handler)
		padded := func(n int) delivery { return signStripe(secret, time.Now(), fmt.Sprintf("%*s", n, eventJSON("evt_1"))) }

		assert.Equal(t, reply{http.StatusRequestEntityTooLarge, "the body is over the limit of 100 bytes\n"}, padded(101).send(t, url))
		chunked := padded(101).request(t.Context(), url)
		chunked.ContentLength = -1
		assert.Equal(t, http.StatusRequestEntityTooLarge, do(t, chunked).status)
		assert.Equal(t, reply{http.StatusRequestEntityTooLarge, "the body is over the limit of 50 bytes\n"},
			padded(100).send(t, listen(t, http.MaxBytesHandler(handler, 50))))
		assert.Equal(t, http.StatusBadRequest, announce(t, url, 100, "half"))

		byDefault := newApp(t, src, webhook.Config{}).serveStripe(pay)
		assert.Equal(t, http.StatusRequestEntityTooLarge, announce(t, byDefault, 32<<20+1, ""), "refused unread")
		assert.Equal(t, http.StatusBadRequest, announce(t, byDefault, 32<<20, ""), "within the limit, but cut short")

		greedy := listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			handler.ServeHTTP(w, r)
		}))
		assert.Equal(t, http.StatusInternalServerError, padded(100).send(t, greedy).status)
		assert.Contains(t, a.log.take(), "earlier middleware has read the body")

		assert.Zero(t, a.records("evt_1"))
		assert.Equal(t, http.StatusOK, padded(100).send(t, url).status)
		assert.Equal(t, 1, a.payments("evt_1"))
	})
}

func TestAdjustedProviders(t *testing.T) {
	t.Parallel()
	onAny(t, func(t *testing.T, src testdb.Source) {
		a := newApp(t, src, webhook.Config{})
		second, byOrder := webhook.Stripe(secret), webhook.Stripe(secret)
		second.Name = "stripe-ledger"
		byOrder.ID = func(*http.Request, []byte) (string, error) { return "order_7", nil }
		byOrder.Type = nil
		for _, p := range []webhook.Provider{webhook.Stripe(secret), second, byOrder} {
			url := a.serve(p, pay)
			for _, id := range []string{"evt_1", "evt_2", "evt_1"} {
				assert.Equal(t, http.StatusOK, stripeEvent(id).send(t, url).status)
			}
		}
		assert.Equal(t, 2, a.payments("evt_1"), "once under each name")
		assert.Equal(t, 1, a.payments("order_7"))

		own := second
		own.Verify = func(*http.Request, []byte) error { return errors.New("private detail") }
		got := stripeEvent("evt_3").send(t, a.serve(own, pay))
		assert.Equal(t, http.StatusUnauthorized, got.status)
		assert.NotContains(t, got.body, "private detail")
	})
}

func TestHandlerNamesWhatIsMissing(t *testing.T) {
	t.Parallel()
	a, p := newApp(t, testdb.SQLite(t), webhook.Config{}), webhook.Stripe(secret)
	for want, partial := range map[string]webhook.Provider{
		"webhook: Provider.Name is empty": {Verify: p.Verify, ID: p.ID},
		"webhook: Provider.Verify is nil": {Name: p.Name, ID: p.ID},
		"webhook: Provider.ID is nil":     {Name: p.Name, Verify: p.Verify},
	} {
		assert.PanicsWithValue(t, want, func() { a.inbox.Handler(partial, pay) })
	}
	assert.PanicsWithValue(t, "webhook: the work is nil", func() { a.inbox.Handler(p, nil) })
}

func TestPrintingShowsNoSecret(t *testing.T) {
	t.Parallel()
	a := newApp(t, testdb.SQLite(t), webhook.Config{})
	for name, s := range senders(t) {
		printed := fmt.Sprintf("%v %+[1]v %#[1]v %+v %#[2]v", s.provider, a.inbox.Replica().Handler(s.provider, pay))
		assert.Contains(t, printed, s.provider.Name)
		for _, private := range []string{secret, standardKey, webhookID, strings.Trim(fmt.Sprintf("%d", []byte(secret)), "[]")} {
			assert.NotContains(t, printed, private, name)
		}
	}
}

func TestTwoHandlersForOneProvider(t *testing.T) {
	t.Parallel()
	a, stripe := newApp(t, testdb.SQLite(t), webhook.Config{}), webhook.Stripe(secret)
	first := listen(t, a.inbox.Handler(stripe, pay))
	assert.Contains(t, panicOf(func() { a.inbox.Handler(stripe, pay) }), "a Name of its own")
	stripe.Name = "stripe-ledger"
	second := listen(t, a.inbox.Handler(stripe, pay))
	for _, url := range []string{first, second, first, second} {
		assert.Equal(t, http.StatusOK, stripeEvent("evt_1").send(t, url).status)
	}
	assert.Equal(t, 2, a.payments("evt_1"))
}

func TestShopifyHeadersWithoutX(t *testing.T) {
	t.Parallel()
	a := newApp(t, testdb.SQLite(t), webhook.Config{})
	url, prefixed, bare := a.serve(webhook.Shopify(secret), pay), signShopify(secret, "1", "{}"), newDelivery("{}")
	for name, values := range prefixed.header {
		bare = bare.with(strings.TrimPrefix(name, "X-"), values...)
	}
	assert.Equal(t, http.StatusUnauthorized, bare.withBody("[]").send(t, url).status)
	assert.Equal(t, http.StatusOK, bare.send(t, url).status)
	assert.Equal(t, http.StatusOK, prefixed.send(t, url).status)
	assert.Equal(t, 1, a.payments("1"))
	assert.Equal(t, 1, a.count("processed_webhook_events WHERE event_type = 'invoice.paid'"))
}
