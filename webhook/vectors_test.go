package webhook_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"hash/crc32"
	"math/big"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/webhook"
)

// The signatures in this file were made by the providers, and not by our own idea of their schemes.

// assertVector checks that d is accepted, and is refused with one thing in its body changed.
func assertVector(t *testing.T, p webhook.Provider, d delivery, old, changed string) {
	t.Helper()
	assert.NoError(t, d.verify(p))
	assert.ErrorContains(t, d.withBody(strings.Replace(d.body, old, changed, 1)).verify(p), "match")
}

// From Adyen's page "Verify HMAC signatures".
func TestAdyenVector(t *testing.T) {
	p := webhook.Adyen("44782DEF547AAA06C910C43932B1EB0C71FC68D9D0C057550C48EC2ACF6BA056")
	assertVector(t, p, adyenBatch(`{"pspReference": "7914073381342284", "merchantAccountCode": "TestMerchant",
		"merchantReference": "TestPayment-1407325143704", "amount": {"value": 1130, "currency": "EUR"},
		"eventCode": "AUTHORISATION", "success": "true",
		"additionalData": {"hmacSignature": "coqCmt/IZ4E3CzPvMY8zTjQVL5hYJUiBRg8UU+iCWo0="}}`), "1130", "1131")
}

// From Square's page "Verify and Validate an Event Notification".
func TestSquareVector(t *testing.T) {
	d := newDelivery(`{"hello":"world"}`, "x-square-hmacsha256-signature", "2kRE5qRU2tR+tBGlDwMEw2avJ7QM4ikPYD/PJ3bd9Og=")
	assertVector(t, webhook.Square("https://example.com/webhook", "asdf1234"), d, ":", ": ")
}

// From Slack's page "Verifying requests from Slack".
func TestSlackVector(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Unix(1531420618, 0)))
		d := newDelivery("token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V"+
			"&channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-collect&text="+
			"&response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554%2F96rGlfmibIGlgcZRskXaIFfN"+
			"&trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c",
			"X-Slack-Request-Timestamp", "1531420618",
			"X-Slack-Signature", "v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503")
		assertVector(t, webhook.Slack("8f742231b10e8888abcd99yyyzzz85a5"), d, "text=", "text=1")
	})
}

// A signature by PayPal's sandbox, and its public key, as recorded in the tests of PayPal's Java SDK.
// PayPal signs only a body's CRC-32, so a short body with the same checksum stands in for the real one.
const (
	paypalModulus = "hk0EEavi3s7O0rXkPQ3zWbW8gGISd0iP43Je+8Ydo3uqgSjoF6C0Ih+T7kM9Vq/fa3TqcfEM5FFJBf8AxYrC1POfRknDTMZF2jvyMNoOvEKrGI/boZp" +
		"R71LK0ZQuLzXGbqzIcPE+PYcr75lVEITX7CdblXhup40XINGxhduFmEuf6qpqamGFXEW6PnKgVIK7lRrahp6wFRySLp8uPYBmIY9oJdCzNJMgR6kH+q" +
		"CTGexoFYM/bthn7UoI2qpgaxR54OPdlalGLCZ95cU1av4cz4gvuT4w+0E67PJVefNInjTbxitRzmbmfDmy4EACE5f5MvQl+/3fxh2J8esdBU8qZw=="
	paypalSignature = "K7DF5+hOyGS6v0xTZ9PkEO+BFNQmpryxw2hFlXbHgmxpu+883ldEC9HcL6ccEmB8sfy80y/Q3qcZZL1MR8Qi0e1ysylVj/yROgKK6zBsQPoNmgXC8yT" +
		"iNoAjULuhk5Aoau0Itk3nrkgAfji1zvADlErMFM9VZe2nDvhM3nDMLjCi/K5fRjWp3eGo6Nx17GX/WIEibeKDyS+YdJMex3i+KO4aWmm9zznC/FJ5Y/" +
		"ntd0MxOJNrM0r0f3y7c3e3sO5pB3oPgN6KzKVS5P6AWHqtS8acD3DjgCKZ1uqKz7q954G1aBz2/m0wRGOFFsv0/D3FE2uIheRRmoQtVSOAX7Aupg=="
	paypalChecksum = 3674300368
	paypalBody     = `{"id":"WH-0000001110100111101000011110001100000000"}`
)

func TestPayPalVector(t *testing.T) {
	require.Equal(t, uint32(paypalChecksum), crc32.ChecksumIEEE([]byte(paypalBody)))
	signedAt := time.Date(2019, 8, 29, 10, 49, 33, 0, time.UTC)
	key := &rsa.PublicKey{N: new(big.Int).SetBytes(must(base64.StdEncoding.DecodeString(paypalModulus))), E: 65537}
	template := &x509.Certificate{NotBefore: signedAt.Add(-time.Hour), NotAfter: signedAt.Add(time.Hour)}
	cert := &pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, key, paypalKey()))}

	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(signedAt))
		p := webhook.PayPal(webhook.PayPalConfig{WebhookID: "0FV983392A0531201", Client: &http.Client{Transport: serving{cert}}})
		assertVector(t, p, newDelivery(paypalBody,
			"Paypal-Transmission-Id", "afa30d40-ca4a-11e9-ab68-7d4e2605c70c",
			"Paypal-Transmission-Time", "2019-08-29T10:49:33Z",
			"Paypal-Transmission-Sig", paypalSignature,
			"Paypal-Auth-Algo", "SHA256withRSA",
			"Paypal-Cert-Url", "https://api.sandbox.paypal.com/v1/notifications/certs/CERT-360caa42-fca2a594-1d93a270"), "WH", "wh")
	})
}

// serving answers every request with a certificate, from memory.
type serving struct{ cert *pem.Block }

func (s serving) RoundTrip(*http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	err := pem.Encode(w, s.cert)
	return w.Result(), err
}
