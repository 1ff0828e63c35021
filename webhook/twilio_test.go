package webhook_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/webhook"
)

// Twilio signs the query as it is in the webhook's URL. A gateway may spell it another way.
func TestTwilioQueryRewrittenOnTheWay(t *testing.T) {
	const body = `{"type":"sent"}`
	digest := fmt.Sprintf("bodySHA256=%x", sha256.Sum256([]byte(body)))
	for _, c := range []struct {
		signed, arrived string
		ok              bool
	}{
		{"z=1&a=2", "a=2&z=1", true},
		{"to=a@b.example", "to=a%40b.example", true},
		{"to=a%40b.example", "to=a@b.example", true},
		{"q=a%20b&p=%2f&flag", "flag=&p=%2F&q=a+b", true},
		{"z=1&a=2&z=3", "a=2&z=1&z=3", true},
		{"z=1&a=2", "a=1&z=2", false},
		{"z=1&a=2", "a=2", false},
		{"z=1&a=2", "", false},
		{"z=1&a=2", "a=2&z=1&b=3", false},
		{"z=1&a=2", "a=2&z=1&z=1", false},
		{"z=1&a=2", "A=2&z=1", false},
		{"z=1&a=2", "z=1%26a=2", false},
		{"z=1&a=2", "a=2&z=1&b=%zz", false},
		{"z=1&a=2", "a=2&z=1&b=3;c=4", false},
		{"z=1&b=%zz", "z=1", false},
		{"z=1&z=2", "z=2&z=1", false},
		{"to=%2B1", "to=+1", false},
	} {
		public := "https://example.com/sms?" + c.signed
		p := webhook.Twilio(public, secret)
		for kind, d := range map[string]delivery{
			"form":      signTwilio(secret, "1", public+"To1", "/sms?"+c.arrived, "To=1"),
			"with port": signTwilio(secret, "1", "https://example.com:443/sms?"+c.signed+"To1", "/sms?"+c.arrived, "To=1"),
			"JSON":      signTwilio(secret, "1", public+"&"+digest, "/sms?"+digest+"&"+c.arrived, body),
		} {
			assert.Equal(t, c.ok, d.verify(p) == nil, "%s %+v", kind, c)
		}
	}

	const public = "https://example.com/sms?z=1&a=2"
	p := webhook.Twilio(public, secret)
	assert.Error(t, signTwilio(secret, "1", public, "/sms?a=2&z=1&"+digest, body).verify(p), "a digest that was not signed")
	assert.Error(t, signTwilio(secret, "1", public+"&"+digest, "/sms?a=2&z=1&"+digest+"&bodySHA256=0", body).verify(p))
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
