package webhook_test

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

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
				"slack":    signSlack(secret, at, "{}").verify(webhook.Slack(secret)),
				"paddle":   signPaddle(secret, at, "{}").verify(webhook.Paddle(secret)),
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
		"shopify":  {webhook.Shopify, func(key string) delivery { return signShopify(key, "1", "{}") }, secret},
		"slack":    {webhook.Slack, func(key string) delivery { return signSlack(key, time.Now(), "{}") }, secret},
		"paddle":   {webhook.Paddle, func(key string) delivery { return signPaddle(key, time.Now(), "{}") }, secret},
		"square": {func(keys ...string) webhook.Provider { return webhook.Square(squareURL, keys...) },
			func(key string) delivery { return signSquare(key, squareURL, "{}") }, secret},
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
	for _, form := range []string{strings.TrimPrefix(secret, "whsec_"), strings.TrimRight(secret, "="), " " + secret + "\r\n", "v1," + secret, " v1," + secret + "\n"} {
		assert.NoError(t, d.verify(webhook.Standard(form)), form)
	}
	for _, empty := range []string{"whsec_", "v1,", "v1,whsec_"} {
		assert.ErrorContains(t, signStandard("webhook", "", "1", time.Now(), "{}").verify(webhook.Standard(empty)), "no usable secret")
	}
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

func TestPaddleHeader(t *testing.T) {
	p, d := webhook.Paddle(secret), signPaddle(secret, time.Now(), "{}")
	stamp, ours, _ := strings.Cut(d.header.Get("Paddle-Signature"), ";")
	other := "h1=" + strings.Repeat("0", 64)
	for _, line := range []string{stamp + ";" + ours + ";" + other, stamp + ";" + other + ";" + ours, ours + "; h2=zz; " + stamp + ";"} {
		assert.NoError(t, d.with("Paddle-Signature", line).verify(p), line)
	}
	old := signPaddle(secret, time.Now().Add(-time.Hour), "{}").header.Get("Paddle-Signature")
	for _, line := range []string{stamp, ours, stamp + ";" + other, stamp + ";h2" + ours[2:], old + ";" + stamp, stamp + ";" + old} {
		assert.Error(t, d.with("Paddle-Signature", line).verify(p), line)
	}
}

func TestSquareURLs(t *testing.T) {
	for _, public := range []string{"https://example.com", "https://example.com:443/a/", "https://example.com/a?z=%40&a=1"} {
		d := signSquare(secret, public, "{}")
		d.target = "/rewritten?by=gateway"
		assert.NoError(t, d.verify(webhook.Square(public, secret)), public)
		assert.ErrorContains(t, d.verify(webhook.Square(public+"/", secret)), "not exactly the one that Square has")
	}
	for _, public := range []string{"", "/square", secret} {
		err := signSquare(secret, public, "{}").verify(webhook.Square(public, secret))
		assert.EqualError(t, err, "the public URL given to Square is not like https://example.com/path")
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
