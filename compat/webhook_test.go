package compat_test

import (
	"crypto/hmac"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	paddle "github.com/PaddleHQ/paddle-go-sdk/v4"
	"github.com/google/go-github/v93/github"
	"github.com/slack-go/slack"
	"github.com/slack-go/slack/slackevents"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	stripewebhook "github.com/stripe/stripe-go/v85/webhook"
	twilio "github.com/twilio/twilio-go/client"

	"github.com/idempotency/idempotency/webhook"
)

const (
	webhookSecret      = "whsec_dGhlIGtleSBvZiB0aGVzZSB0ZXN0cw=="
	otherWebhookSecret = "whsec_YW5vdGhlciBrZXk="
)

var webhookBodies = []string{
	`{"id":"evt_1","object":"event","type":"invoice.paid"}`,
	"{\r\n  \"type\": \"invoice.paid\", \"note\": \"é 💶 <&> %s\",\r\n  \"object\": \"event\", \"id\": \"evt_1\"\r\n}\n",
}

// A webhookCase says how a delivery is signed and sent, and whether it is genuine.
type webhookCase struct {
	secret, suffix string
	age            time.Duration
	genuine        bool
}

func eachWebhookCase(t *testing.T, timed bool, fn func(t *testing.T, c webhookCase, body string)) {
	for name, c := range map[string]webhookCase{
		"genuine":      {webhookSecret, "", 0, true},
		"other secret": {otherWebhookSecret, "", 0, false},
		"changed body": {webhookSecret, " ", 0, false},
		"recent":       {webhookSecret, "", 3 * time.Minute, true},
		"stale":        {webhookSecret, "", 6 * time.Minute, !timed},
	} {
		t.Run(name, func(t *testing.T) {
			for _, body := range webhookBodies {
				fn(t, c, body)
			}
		})
	}
}

func webhookRequest(target, body string, header map[string]string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, target, strings.NewReader(body))
	for name, value := range header {
		r.Header.Set(name, value)
	}
	return r
}

func assertSameVerdict(t *testing.T, genuine, theirs bool, ours error) {
	t.Helper()
	assert.Equal(t, genuine, theirs, "the vendor's verdict")
	assert.Equal(t, genuine, ours == nil, "our verdict: %v", ours)
}

func assertEvent(t *testing.T, p webhook.Provider, r *http.Request, body, id, eventType string) {
	t.Helper()
	got, err := p.ID(r, []byte(body))
	require.NoError(t, err)
	assert.Equal(t, id, got)
	assert.Equal(t, eventType, p.Type(r, []byte(body)))
}

func TestWebhookStripe(t *testing.T) {
	p := webhook.Stripe(webhookSecret)
	eachWebhookCase(t, true, func(t *testing.T, c webhookCase, body string) {
		header := stripewebhook.GenerateTestSignedPayload(&stripewebhook.UnsignedPayload{
			Payload: []byte(body), Secret: c.secret, Timestamp: time.Now().Add(-c.age),
		}).Header
		body += c.suffix
		r := webhookRequest("/", body, map[string]string{"Stripe-Signature": header})
		event, err := stripewebhook.ConstructEventWithOptions([]byte(body), header, webhookSecret,
			stripewebhook.ConstructEventOptions{IgnoreAPIVersionMismatch: true})
		assertSameVerdict(t, c.genuine, err == nil, p.Verify(r, []byte(body)))
		if c.genuine {
			assertEvent(t, p, r, body, event.ID, string(event.Type))
		}
	})
}

func TestWebhookStandard(t *testing.T) {
	p := webhook.Standard(webhookSecret)
	verifier, err := standardwebhooks.NewWebhook(webhookSecret)
	require.NoError(t, err)
	eachWebhookCase(t, true, func(t *testing.T, c webhookCase, body string) {
		signer, err := standardwebhooks.NewWebhook(c.secret)
		require.NoError(t, err)
		at := time.Now().Add(-c.age)
		signature, err := signer.Sign("msg_1", at, []byte(body))
		require.NoError(t, err)
		body += c.suffix
		r := webhookRequest("/", body, map[string]string{
			standardwebhooks.HeaderWebhookID:        "msg_1",
			standardwebhooks.HeaderWebhookTimestamp: fmt.Sprint(at.Unix()),
			standardwebhooks.HeaderWebhookSignature: "v1,b2xk " + signature,
		})
		assertSameVerdict(t, c.genuine, verifier.Verify([]byte(body), r.Header) == nil, p.Verify(r, []byte(body)))
		assertEvent(t, p, r, body, "msg_1", "invoice.paid")
	})
}

// The other SDKs cannot sign, so the test does, and they judge its signature.

func TestWebhookGitHub(t *testing.T) {
	p := webhook.GitHub(webhookSecret)
	eachWebhookCase(t, false, func(t *testing.T, c webhookCase, payload string) {
		for contentType, body := range map[string]string{
			"application/json":                  payload,
			"application/x-www-form-urlencoded": "payload=" + url.QueryEscape(payload),
		} {
			mac := hmac.New(sha256.New, []byte(c.secret))
			mac.Write([]byte(body))
			body += c.suffix
			r := webhookRequest("/", body, map[string]string{
				"Content-Type":               contentType,
				github.SHA256SignatureHeader: fmt.Sprintf("sha256=%x", mac.Sum(nil)),
				github.DeliveryIDHeader:      "delivery-1",
				github.EventTypeHeader:       "push",
			})
			_, err := github.ValidatePayload(r, []byte(webhookSecret))
			assertSameVerdict(t, c.genuine, err == nil, p.Verify(r, []byte(body)))
			assertEvent(t, p, r, body, github.DeliveryID(r), github.WebHookType(r))
		}
	})
}

func TestWebhookTwilio(t *testing.T) {
	validator := twilio.NewRequestValidator(webhookSecret)
	eachWebhookCase(t, false, func(t *testing.T, c webhookCase, text string) {
		for _, origin := range []struct{ public, signed string }{
			{"https://example.com", "https://example.com"},
			{"https://example.com", "https://example.com:443"},
			{"http://example.com", "http://example.com:80"},
			{"https://example.com:8443", "https://example.com:8443"},
			{"https://example.com:8443", "https://example.com"},
		} {
			for _, d := range []struct{ target, body, parameters string }{
				{"/sms?b=1&a=%20", "To=%2B1&a=&Body=" + url.QueryEscape(text), "Body" + text + "To+1a"},
				{fmt.Sprintf("/sms?bodySHA256=%x", sha256.Sum256([]byte(text))), text, ""},
			} {
				mac := hmac.New(sha1.New, []byte(c.secret))
				mac.Write([]byte(origin.signed + d.target + d.parameters))
				signature, body := base64.StdEncoding.EncodeToString(mac.Sum(nil)), d.body+c.suffix
				r := webhookRequest(d.target, body, map[string]string{"X-Twilio-Signature": signature})
				assertSameVerdict(t, c.genuine, validator.ValidateBody(origin.public+d.target, []byte(body), signature),
					webhook.Twilio(origin.public+"/sms", webhookSecret).Verify(r, []byte(body)))
			}
		}
	})
}

func TestWebhookPaddle(t *testing.T) {
	p := webhook.Paddle(webhookSecret)
	verifier := paddle.NewWebhookVerifier(webhookSecret, paddle.VerifierWithTimestampTolerance(5*time.Minute))
	eachWebhookCase(t, true, func(t *testing.T, c webhookCase, body string) {
		at, mac := time.Now().Add(-c.age).Unix(), hmac.New(sha256.New, []byte(c.secret))
		fmt.Fprintf(mac, "%d:%s", at, body)
		body += c.suffix
		r := webhookRequest("/", body, map[string]string{"Paddle-Signature": fmt.Sprintf("ts=%d;h1=%x", at, mac.Sum(nil))})
		ok, err := verifier.Verify(r)
		assertSameVerdict(t, c.genuine, ok && err == nil, p.Verify(r, []byte(body)))
	})

	body, err := json.Marshal(paddle.GenericEvent{EventID: "evt_1", EventType: paddle.EventTypeNameTransactionCompleted})
	require.NoError(t, err)
	assertEvent(t, p, webhookRequest("/", "", nil), string(body), "evt_1", "transaction.completed")
}

func TestWebhookSlack(t *testing.T) {
	p := webhook.Slack(webhookSecret)
	eachWebhookCase(t, true, func(t *testing.T, c webhookCase, body string) {
		at, mac := time.Now().Add(-c.age).Unix(), hmac.New(sha256.New, []byte(c.secret))
		fmt.Fprintf(mac, "v0:%d:%s", at, body)
		body += c.suffix
		r := webhookRequest("/", body, map[string]string{
			"X-Slack-Request-Timestamp": fmt.Sprint(at),
			"X-Slack-Signature":         fmt.Sprintf("v0=%x", mac.Sum(nil)),
		})
		verifier, err := slack.NewSecretsVerifier(r.Header, webhookSecret)
		if err == nil {
			fmt.Fprint(&verifier, body)
			err = verifier.Ensure()
		}
		assertSameVerdict(t, c.genuine, err == nil, p.Verify(r, []byte(body)))
	})
}

// The SDK's types write the bodies, so the members' names are not ours.
func TestWebhookSlackBodies(t *testing.T) {
	p, r := webhook.Slack(webhookSecret), webhookRequest("/", "", nil)
	inner := json.RawMessage(`{"type":"app_mention"}`)
	body, err := json.Marshal(slackevents.EventsAPICallbackEvent{Type: slackevents.CallbackEvent, EventID: "Ev1", InnerEvent: &inner})
	require.NoError(t, err)
	assertEvent(t, p, r, string(body), "Ev1", "app_mention")

	body, err = json.Marshal(slackevents.EventsAPIAppRateLimited{Type: slackevents.AppRateLimited, TeamID: "T1", MinuteRateLimited: 60})
	require.NoError(t, err)
	assertEvent(t, p, r, string(body), "app_rate_limited:T1:60", slackevents.AppRateLimited)

	body, err = json.Marshal(slackevents.EventsAPIURLVerificationEvent{Type: slackevents.URLVerification, Challenge: "3eZbrw1a"})
	require.NoError(t, err)
	_, reply := p.Reply(r, body)
	assert.Equal(t, "3eZbrw1a", string(reply))
}
