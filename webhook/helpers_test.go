package webhook_test

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha1"
	"crypto/sha256"
	"database/sql"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/webhook"
)

func TestMain(m *testing.M) { testenv.Main(m, nil) }

// onAny is for tests in which the database plays no part of its own. A full test runs them on each.
func onAny(t *testing.T, fn func(*testing.T, testdb.Source)) {
	if testenv.Full() {
		testdb.Each(t, fn)
	} else {
		fn(t, testdb.SQLite(t))
	}
}

// secret suits every provider: Standard decodes it to standardKey, and the others use it as it is.
const (
	secret      = "whsec_dGhlIGtleSBvZiB0aGVzZSB0ZXN0cw=="
	standardKey = "the key of these tests"
)

type work = func(context.Context, *sql.Tx, webhook.Event) error

// pay is work whose effect can be counted.
func pay(ctx context.Context, tx *sql.Tx, ev webhook.Event) error {
	_, err := tx.ExecContext(ctx, fmt.Sprintf("INSERT INTO payments VALUES ('%x')", ev.ID))
	return err
}

// An app is one server's pool, inbox and log.
type app struct {
	t     *testing.T
	src   testdb.Source
	db    *sql.DB
	inbox *webhook.Inbox
	log   *logBuffer
}

func newApp(t *testing.T, src testdb.Source, config webhook.Config) *app {
	t.Helper()
	a := &app{t: t, src: src, db: src.Open(t), log: new(logBuffer)}
	config.Logger = slog.New(slog.NewTextHandler(a.log, nil))
	var err error
	a.inbox, err = webhook.New(t.Context(), a.db, config)
	require.NoError(t, err)
	a.exec("CREATE TABLE IF NOT EXISTS payments (event TEXT NOT NULL)")
	return a
}

// in returns the app for use in a subtest, with an empty log.
func (a app) in(t *testing.T) *app {
	a.t = t
	a.log.take()
	return &a
}

func (a *app) serve(p webhook.Provider, fn work) string {
	return listen(a.t, a.inbox.Replica().Handler(p, fn))
}

func (a *app) serveStripe(fn work) string { return a.serve(webhook.Stripe(secret), fn) }

func (a *app) exec(query string, args ...any) {
	a.t.Helper()
	_, err := a.db.ExecContext(a.t.Context(), a.src.SQL(query), args...)
	require.NoError(a.t, err)
}

func (a *app) count(from string, args ...any) (n int) {
	a.t.Helper()
	require.NoError(a.t, a.db.QueryRowContext(a.t.Context(), a.src.SQL("SELECT count(*) FROM "+from), args...).Scan(&n))
	return n
}

func (a *app) payments(id string) int {
	a.t.Helper()
	return a.count("payments WHERE event = $1", hex.EncodeToString([]byte(id)))
}

func (a *app) records(id string) int {
	a.t.Helper()
	return a.count("processed_webhook_events WHERE event_id = $1", id)
}

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.Write(p)
}

// take returns what has been logged since the last call.
func (l *logBuffer) take() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.buf.Reset()
	return l.buf.String()
}

func listen(t *testing.T, h http.Handler) string {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

// A delivery is a request that can be sent any number of times.
type delivery struct {
	target, body string
	header       http.Header
}

func newDelivery(body string, headers ...string) delivery {
	d := delivery{body: body, header: http.Header{}}
	for i := 0; i < len(headers); i += 2 {
		d.header.Add(headers[i], headers[i+1])
	}
	return d
}

// with returns a copy in which a header has these values, or none.
func (d delivery) with(name string, values ...string) delivery {
	d.header = d.header.Clone()
	d.header[http.CanonicalHeaderKey(name)] = values
	return d
}

func (d delivery) withBody(body string) delivery {
	d.body = body
	return d
}

func (d delivery) request(ctx context.Context, url string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url+d.target, strings.NewReader(d.body))
	if err != nil {
		panic(err)
	}
	req.Header = d.header.Clone()
	return req
}

func (d delivery) verify(p webhook.Provider) error {
	return p.Verify(d.request(context.Background(), "http://localhost"), []byte(d.body))
}

type reply struct {
	status int
	body   string
}

// httptest closes the default transport's idle connections, under the feet of parallel tests.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func do(t *testing.T, req *http.Request) reply {
	t.Helper()
	resp, err := client.Do(req)
	if !assert.NoError(t, err) {
		return reply{}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	assert.NoError(t, err)
	return reply{resp.StatusCode, string(body)}
}

func (d delivery) send(t *testing.T, url string) reply {
	t.Helper()
	return do(t, d.request(t.Context(), url))
}

// start sends in the background.
func (d delivery) start(t *testing.T, url string) <-chan reply {
	done := make(chan reply, 1)
	go func() { done <- d.send(t, url) }()
	return done
}

// until waits for a state that gives no signal.
func until(t *testing.T, reached func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !reached(); time.Sleep(2 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "still waiting after a minute")
	}
}

func panicOf(f func()) (text string) {
	defer func() { text = fmt.Sprint(recover()) }()
	f()
	return ""
}

func mac(h func() hash.Hash, key, text string) []byte {
	m := hmac.New(h, []byte(key))
	m.Write([]byte(text))
	return m.Sum(nil)
}

func eventJSON(id string) string { return fmt.Sprintf(`{"id":%q,"type":"invoice.paid"}`, id) }

func stripeEvent(id string) delivery { return signStripe(secret, time.Now(), eventJSON(id)) }

func signStripe(key string, at time.Time, body string) delivery {
	signature := mac(sha256.New, key, fmt.Sprintf("%d.%s", at.Unix(), body))
	return newDelivery(body, "Stripe-Signature", fmt.Sprintf("t=%d,v1=%x", at.Unix(), signature))
}

func signGitHub(key, id, body string) delivery {
	return newDelivery(body, "X-GitHub-Delivery", id, "X-GitHub-Event", "invoice.paid",
		"X-Hub-Signature-256", fmt.Sprintf("sha256=%x", mac(sha256.New, key, body)))
}

func signStandard(family, key, id string, at time.Time, body string) delivery {
	signature := mac(sha256.New, key, fmt.Sprintf("%s.%d.%s", id, at.Unix(), body))
	return newDelivery(body, family+"-id", id, family+"-timestamp", fmt.Sprint(at.Unix()),
		family+"-signature", "v1,"+base64.StdEncoding.EncodeToString(signature))
}

// signTwilio signs the given text, which each test spells out.
func signTwilio(key, id, signed, target, body string) delivery {
	d := newDelivery(body, "I-Twilio-Idempotency-Token", id,
		"X-Twilio-Signature", base64.StdEncoding.EncodeToString(mac(sha1.New, key, signed)))
	d.target = target
	return d
}

func signTwilioJSON(key, id, body string) delivery {
	target := fmt.Sprintf("/sms?bodySHA256=%x", sha256.Sum256([]byte(body)))
	return signTwilio(key, id, "https://example.com"+target, target, body)
}

func signShopify(key, id, body string) delivery {
	return newDelivery(body, "X-Shopify-Webhook-Id", id, "X-Shopify-Topic", "invoice.paid",
		"X-Shopify-Hmac-SHA256", base64.StdEncoding.EncodeToString(mac(sha256.New, key, body)))
}

func signSlack(key string, at time.Time, body string) delivery {
	signature := mac(sha256.New, key, fmt.Sprintf("v0:%d:%s", at.Unix(), body))
	return newDelivery(body, "X-Slack-Request-Timestamp", fmt.Sprint(at.Unix()), "X-Slack-Signature", fmt.Sprintf("v0=%x", signature))
}

const squareURL = "https://example.com/square"

func signSquare(key, url, body string) delivery {
	return newDelivery(body, "x-square-hmacsha256-signature", base64.StdEncoding.EncodeToString(mac(sha256.New, key, url+body)))
}

func signPaddle(key string, at time.Time, body string) delivery {
	signature := mac(sha256.New, key, fmt.Sprintf("%d:%s", at.Unix(), body))
	return newDelivery(body, "Paddle-Signature", fmt.Sprintf("ts=%d;h1=%x", at.Unix(), signature))
}

// adyenKey is standardKey in hex.
var adyenKey = hex.EncodeToString([]byte(standardKey))

// signAdyen adds to an item's members the signature of the given text, which each test spells out.
func signAdyen(key, signed, members string) string {
	return fmt.Sprintf(`{%s,"additionalData":{"hmacSignature":%q}}`, members, base64.StdEncoding.EncodeToString(mac(sha256.New, key, signed)))
}

func adyenItem(eventCode, pspReference, success string) string {
	return signAdyen(standardKey, fmt.Sprintf("%s:first:Shop:order-7:100:EUR:%s:%s", pspReference, eventCode, success),
		fmt.Sprintf(`"pspReference":%q,"originalReference":"first","merchantAccountCode":"Shop","merchantReference":"order-7",`+
			`"amount":{"value":100,"currency":"EUR"},"eventCode":%q,"success":%q`, pspReference, eventCode, success))
}

func adyenBatch(items ...string) delivery {
	wrapped := make([]string, len(items))
	for i, item := range items {
		wrapped[i] = `{"NotificationRequestItem": ` + item + ` }`
	}
	return newDelivery(`{"live":"false","notificationItems":[` + strings.Join(wrapped, ",") + `]}`)
}
