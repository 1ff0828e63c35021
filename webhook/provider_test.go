package webhook_test

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/webhook"
)

func TestTimestampsWithinFiveMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		paypal := webhook.PayPal(webhook.PayPalConfig{WebhookID: webhookID, Client: inMemoryPayPal(new(int))})
		for off, ok := range map[time.Duration]bool{-301: false, -300: true, 0: true, 300: true, 301: false} {
			at := time.Now().Add(off * time.Second)
			for name, err := range map[string]error{
				"stripe":   signStripe(secret, at, "{}").verify(webhook.Stripe(secret)),
				"standard": signStandard("webhook", standardKey, "1", at, "{}").verify(webhook.Standard(secret)),
				"paypal":   signPayPal(webhookID, at, "{}").verify(paypal),
			} {
				if ok {
					assert.NoError(t, err, name)
				} else {
					assert.ErrorContains(t, err, "5m1s from this server's clock", name)
				}
			}
		}
		for _, seconds := range []int64{math.MinInt64, math.MaxInt64, time.Now().Unix() + 1<<55} {
			assert.ErrorContains(t, signStripe(secret, time.Unix(seconds, 0), "{}").verify(webhook.Stripe(secret)), "timestamp")
		}
	})
}

func TestSecrets(t *testing.T) {
	for name, c := range map[string]struct {
		provider func(...string) webhook.Provider
		sign     func(key string) delivery
		key      string
	}{
		"stripe":   {webhook.Stripe, func(key string) delivery { return signStripe(key, time.Now(), "{}") }, secret},
		"github":   {webhook.GitHub, func(key string) delivery { return signGitHub(key, "1", "{}") }, secret},
		"standard": {webhook.Standard, func(key string) delivery { return signStandard("webhook", key, "1", time.Now(), "{}") }, standardKey},
		"twilio": {func(tokens ...string) webhook.Provider { return webhook.Twilio("https://example.com", tokens...) },
			func(key string) delivery { return signTwilioJSON(key, "1", "{}") }, secret},
	} {
		t.Run(name, func(t *testing.T) {
			assert.NoError(t, c.sign(c.key).verify(c.provider("", "b2xk", secret, "bmV3")))
			assert.ErrorContains(t, c.sign(c.key).verify(c.provider("b2xk")), "no signature matches")
			assert.ErrorContains(t, c.sign("").verify(c.provider("", secret)), "no signature matches")
			for _, empty := range []string{"", " ", "\n"} {
				assert.ErrorContains(t, c.sign(empty).verify(c.provider(empty)), "no usable secret")
			}
			if name != "standard" {
				assert.Error(t, c.sign(standardKey).verify(c.provider(secret)), "only Standard decodes a secret")
				assert.ErrorContains(t, c.sign(secret).verify(c.provider(secret+"\n")), "secret 1 begins or ends with white space")
			}
		})
	}
}

func TestStandardSecretForms(t *testing.T) {
	d := signStandard("webhook", standardKey, "1", time.Now(), "{}")
	for _, form := range []string{strings.TrimPrefix(secret, "whsec_"), strings.TrimRight(secret, "="), " " + secret + "\r\n"} {
		assert.NoError(t, d.verify(webhook.Standard(form)), form)
	}
	assert.ErrorContains(t, signStandard("webhook", "", "1", time.Now(), "{}").verify(webhook.Standard("whsec_")), "no usable secret")
	err := d.verify(webhook.Standard("", "whsec_not*base64"))
	assert.ErrorContains(t, err, "secret 2 is not base64")
	assert.NotContains(t, err.Error(), "not*")
}

func TestStripeHeader(t *testing.T) {
	p, d := webhook.Stripe(secret), signStripe(secret, time.Now(), "{}")
	stamp, hex, _ := strings.Cut(d.header.Get("Stripe-Signature"), ",v1=")
	for _, lines := range [][]string{
		{"v1=" + hex + "," + stamp},
		{stamp + ", v0=00, v1=zz, v1=00, v1=" + strings.ToUpper(hex)},
		{stamp, "v1=" + hex},
	} {
		assert.NoError(t, d.with("Stripe-Signature", lines...).verify(p), lines)
	}
	old := signStripe(secret, time.Now().Add(-time.Hour), "{}").header.Get("Stripe-Signature")
	for _, line := range []string{
		stamp + ",v0=" + hex, stamp + ",v1=", stamp + ",v1=" + hex[:62], "v1=" + hex,
		old + "," + stamp, stamp + "," + old, // a fresh time beside an old signature
	} {
		assert.Error(t, d.with("Stripe-Signature", line).verify(p), line)
	}
}

func TestGitHubHeader(t *testing.T) {
	p, d := webhook.GitHub(secret), signGitHub(secret, "1", "{}")
	signature := d.header.Get("X-Hub-Signature-256")
	assert.NoError(t, d.with("X-Hub-Signature-256", "sha256=00", signature).verify(p))
	assert.Error(t, d.with("X-Hub-Signature-256", "sha256=").verify(p))
	assert.ErrorContains(t, d.with("X-Hub-Signature-256").with("X-Hub-Signature", signature).verify(p), "X-Hub-Signature-256 header is missing")
}

func TestStandardHeaders(t *testing.T) {
	p, now := webhook.Standard(secret), time.Now()
	d := signStandard("webhook", standardKey, "msg_1", now, "{}")
	signature := d.header.Get("Webhook-Signature")
	assert.NoError(t, d.with("Webhook-Signature", "v1a,AAAA v1,AAAA  "+signature).verify(p))
	assert.Error(t, d.with("Webhook-Signature", "v2"+signature[2:]).verify(p))
	assert.Error(t, d.with("Webhook-Id", "msg_2").verify(p))
	assert.Error(t, d.with("Webhook-Timestamp", fmt.Sprint(now.Unix()+1)).verify(p))
	assert.ErrorContains(t, d.with("Webhook-Id").verify(p), "webhook-id header is missing")
	assert.ErrorContains(t, d.with("Webhook-Timestamp").verify(p), "webhook-timestamp header is missing")

	// An unsigned ID of the other family must not become the event's.
	assert.Error(t, signStandard("svix", standardKey, "msg_1", now, "{}").with("Webhook-Id", "msg_2").verify(p))
	id, err := p.ID(d.with("Svix-Id", "msg_2").request(t.Context(), "http://localhost"), nil)
	assert.NoError(t, err)
	assert.Equal(t, "msg_1", id)
}

func TestTwilioURLs(t *testing.T) {
	for _, c := range []struct {
		public, target, signed string
		ok                     bool
	}{
		{"https://example.com/sms", "/sms", "https://example.com/sms", true},
		{"https://example.com/sms", "/sms", "https://example.com:443/sms", true},
		{"http://example.com/sms", "/sms", "http://example.com:80/sms", true},
		{"https://example.com:8443/sms", "/sms", "https://example.com:8443/sms", true},
		{"https://[::1]:8443/sms", "/sms", "https://[::1]/sms", true},
		{"https://u:p@example.com/sms?a=1#rc=3", "/rewritten?a=1", "https://example.com/sms?a=1", true},
		{"https://example.com", "/a%2Fb?z=%20&a=+", "https://example.com/a%2Fb?z=%20&a=+", true},
		{"https://example.com/", "/sms", "https://example.com/sms", true},
		{"https://example.com/sms", "/sms", "http://example.com/sms", false},
		{"https://example.com/sms", "/sms", "http://localhost/sms", false},
		{"https://example.com/sms", "/voice", "https://example.com/voice", false},
		{"https://example.com/sms", "/sms?a=2", "https://example.com/sms?a=1", false},
	} {
		err := signTwilio(secret, "1", c.signed+"To1", c.target, "To=1").verify(webhook.Twilio(c.public, secret))
		assert.Equal(t, c.ok, err == nil, "%+v: %v", c, err)
	}
	for _, public := range []string{"", "example.com/sms", "https://", "https://u:" + secret + "@%zz"} {
		err := signTwilioJSON(secret, "1", "{}").verify(webhook.Twilio(public, secret))
		assert.EqualError(t, err, "the public URL given to Twilio is not like https://example.com/path")
	}
}

func TestTwilioBodies(t *testing.T) {
	t.Parallel()
	const url = "https://example.com/hooks/sms"
	p := webhook.Twilio("https://example.com", secret)
	d := signTwilio(secret, "1", url+"Bodyé &xMediaaMediabTo+1aa", "/hooks/sms", "a=a&To=%2B1&Media=b&Body=%C3%A9+%26x&Media=a&Media=b")
	assert.NoError(t, d.verify(p))
	assert.Error(t, d.withBody(d.body+"&To=2").verify(p), "a second value is signed too")
	assert.ErrorContains(t, d.withBody(d.body+"&%zz").verify(p), "not a form")

	bare := signTwilio(secret, "1", url, "/hooks/sms", "")
	assert.NoError(t, bare.verify(p))
	assert.Error(t, bare.withBody(`{"paid":true}`).with("Content-Type", "application/json").verify(p), "an unsigned JSON body")
	assert.Error(t, signTwilio(secret, "1", url+"?bodySHA256=", "/hooks/sms?bodySHA256=", "{}").verify(p))
	get := bare.request(t.Context(), "http://localhost")
	get.Method = http.MethodGet
	assert.ErrorContains(t, p.Verify(get, nil), "not POST")

	a := newApp(t, testdb.SQLite(t), webhook.Config{})
	assert.Equal(t, http.StatusOK, d.send(t, listen(t, http.StripPrefix("/hooks", a.inbox.Handler(p, pay)))).status)
}
