package client_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/client"
)

func TestOnlyASuccessIsASuccess(t *testing.T) {
	const done, open, failed = client.Terminal, client.Acknowledged, client.Rejected
	order := func(kind string, statuses ...string) string {
		var units []string
		for _, status := range statuses {
			units = append(units, `{"payments":{"`+kind+`":[{"id":"3C6","status":"`+status+`"}]}}`)
		}
		return `{"id":"5O1","status":"COMPLETED","purchase_units":[` + strings.Join(units, ",") + `]}`
	}
	f := onOne(t)
	plain := f.client(t, client.Config{MaxResponseBytes: 10}) // what is not kept is read all the same
	payPal := f.client(t, client.Config{Header: "PayPal-Request-Id"})
	for _, c := range []struct {
		sender     *client.Client
		path, body string
		want       client.State
	}{
		{plain, "/v71/payments", `{"pspReference":"88","resultCode":"Authorised"}`, done},
		{plain, "/v71/payments", `{"pspReference":"88", "resultCode" : "Refused","refusalReason":"Not enough balance"}`, failed},
		{plain, "/v71/payments", `{"resultCode":"Refused"}`, failed},
		{plain, "/v71/payments", gzipped(`{"resultCode":"Refused"}`), failed},
		{plain, "/v71/payments", `{"resultCode":"Error"}`, failed},
		{plain, "/v71/payments", `{"resultCode":"Cancelled"}`, failed},
		{plain, "/v71/payments", `{"resultCode":"Pending"}`, open},
		{plain, "/v71/payments", `{"resultCode":"Received"}`, open},
		{plain, "/v71/payments", `{"resultCode":"RedirectShopper","action":{"type":"redirect"}}`, open},
		{plain, "/v71/payments", `{"resultCode":"PartiallyAuthorised"}`, open},
		{plain, "/v71/payments", `{"pspReference":"88","resultCode":"SomethingNew"}`, open},
		{plain, "/v71/payments/88/refunds", `{"pspReference":"89","status":"received"}`, open},
		{plain, "/Payment/v68/capture", `{"pspReference":"89","response":"[capture-received]"}`, open},

		{plain, "/v1/payment_intents", `{"object":"payment_intent","status":"succeeded","last_payment_error":null}`, done},
		{plain, "/v1/payment_intents", `{"object":"payment_intent","status":"requires_capture"}`, done},
		{plain, "/v1/payment_intents", `{"object":"payment_intent","status":"requires_action"}`, open},
		{plain, "/v1/payment_intents", `{"object":"payment_intent","status":"processing"}`, open},
		{plain, "/v1/payment_intents", `{"object":"payment_intent","status":"requires_payment_method","last_payment_error":null}`, open},
		{plain, "/v1/payment_intents", `{"object":"payment_intent","status":"requires_payment_method","last_payment_error":{"code":"card_declined"}}`, failed},
		{plain, "/v1/payment_intents/pi_1/confirm", `{"id":"pi_1","object":"payment_intent","status":"canceled"}`, failed},
		{plain, "/v1/payment_intents/pi_1/cancel", `{"id":"pi_1","object":"payment_intent","status":"canceled"}`, done},
		{plain, "/v1/charges/ch_1", `{"id":"ch_1","object":"charge","status":"failed"}`, done},
		{plain, "/v1/refunds", `{"object":"refund","status":"failed"}`, failed},
		{plain, "/v1/payouts", `{"object":"payout","status":"pending"}`, open},
		{plain, "/v1/subscriptions", `{"object":"subscription","status":"incomplete"}`, open},
		{plain, "/v1/treasury/outbound_payments", `{"object":"treasury.outbound_payment","status":"processing"}`, open},
		{plain, "/v1/invoices/in_1/pay", `{"object":"invoice","status":"open"}`, open},
		{plain, "/v1/invoices", `{"object":"invoice","status":"draft"}`, done},

		{payPal, "/v2/checkout/orders/5O1/capture", order("captures", "COMPLETED"), done},
		{plain, "/v2/checkout/orders/5O1/capture", order("captures", "DECLINED"), failed},
		{payPal, "/v2/checkout/orders/5O1/capture", order("captures", "PENDING"), open},
		{payPal, "/v2/checkout/orders/5O1/capture", order("captures", "COMPLETED", "DECLINED"), open},
		{payPal, "/v2/checkout/orders/5O1/authorize", order("authorizations", "CREATED"), done},
		{payPal, "/v2/checkout/orders/5O1/authorize", order("authorizations", "DENIED"), failed},
		{payPal, "/v2/checkout/orders", `{"id":"5O1","status":"PAYER_ACTION_REQUIRED"}`, open},
		{payPal, "/v2/checkout/orders", `{"id":"5O1","status":"CREATED"}`, open},
		{payPal, "/v2/payments/captures/3C6/refund", `{"id":"1JU","status":"FAILED"}`, failed},
		{payPal, "/v2/payments/authorizations/0VF/void", `{"id":"0VF","status":"VOIDED"}`, done},
		{payPal, "/v1/payments/payouts", `{"batch_header":{"batch_status":"PENDING"}}`, open},

		{plain, "/v2/payments", `{"payment":{"status":"COMPLETED"}}`, done},
		{plain, "/v2/payments", `{"payment":{"status":"PENDING"}}`, open},
		{plain, "/v2/payments", `{"payment":{"status":"FAILED"},"errors":[{"category":"PAYMENT_METHOD_ERROR","code":"GENERIC_DECLINE"}]}`, failed},
		{plain, "/v2/payments/p1/cancel", `{"payment":{"status":"CANCELED"}}`, done},
		{plain, "/v2/refunds", `{"refund":{"status":"REJECTED"}}`, failed},
		{plain, "/v2/refunds", `{"errors":[{"category":"API_ERROR","code":"TEMPORARY_ERROR"}]}`, client.Unknown},

		{plain, "/orders", `{"status":"open","resultCode":"0000","payment":"card","note":{"resultCode":"Refused"}}`, done},
		{plain, "/orders", `[{"resultCode":"Refused"}]`, done},
	} {
		remote := newRemote(t, answer(200, c.body))
		a, _ := c.sender.Do(t.Context(), remote.URL, post(remote.URL+c.path, ""))
		assert.Equal(t, c.want, a.State, "%s %s", c.path, c.body)
	}

	a, _ := plain.Do(t.Context(), "unreadable", post(newRemote(t, answer(200, "\x1b\x52", "Content-Encoding", "br")).URL, ""))
	assert.Equal(t, open, a.State)
}

func TestPayPalsVaultIsNotRepeatedAfterThreeHours(t *testing.T) {
	f := onOne(t)
	c := f.client(t, client.Config{Header: "PayPal-Request-Id", KeyLifetime: 6 * time.Hour, MaxAttempts: 1})
	for path, want := range map[string]error{"/v3/vault/payment-tokens": client.ErrUnsafeRetry, "/v2/checkout/orders": nil} {
		_, _ = c.Do(t.Context(), path, post(newRemote(t, hangUp, created).URL+path, ""))
		f.age(t, 3*time.Hour)
		_, err := c.Retry(t.Context(), path)
		assert.ErrorIs(t, err, want, path)
	}
}

func TestAQuotedKeyStaysQuoted(t *testing.T) {
	f := onOne(t)
	remote := newRemote(t, hangUp, created)
	config := client.Config{KeyLifetime: time.Hour, Authorize: func(*http.Request, time.Time) error { return nil }}
	quoting := config
	quoting.QuoteKey = true
	f.prepare(t, f.client(t, quoting), remote.URL, "a")
	a, err := f.client(t, config).Do(t.Context(), "a", post(remote.URL, "a"))
	require.NoError(t, err)
	require.Len(t, remote.requests(), 2)
	for _, req := range remote.requests() {
		assert.Equal(t, `"`+a.Key+`"`, req.Header.Get("Idempotency-Key"))
	}
}
