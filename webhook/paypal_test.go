package webhook_test

import (
	"context"
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"hash/crc32"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/webhook"
)

const (
	webhookID = "8PT597110X687430L"
	certsURL  = "https://api.paypal.com/v1/notifications/certs/"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var paypalKey = sync.OnceValue(func() *rsa.PrivateKey { return must(rsa.GenerateKey(rand.Reader, 2048)) })

// certificate is valid for a year from the given time.
func certificate(key crypto.Signer, from time.Time) []byte {
	template := &x509.Certificate{NotBefore: from, NotAfter: from.AddDate(1, 0, 0)}
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func signPayPal(webhookID string, at time.Time, body string) delivery {
	id, timestamp := rand.Text(), at.UTC().Format(time.RFC3339)
	digest := sha256.Sum256([]byte(strings.Join([]string{id, timestamp, webhookID, fmt.Sprint(crc32.ChecksumIEEE([]byte(body)))}, "|")))
	signature := must(rsa.SignPKCS1v15(nil, paypalKey(), crypto.SHA256, digest[:]))
	return newDelivery(body, "PAYPAL-TRANSMISSION-ID", id, "PAYPAL-TRANSMISSION-TIME", timestamp, "PAYPAL-AUTH-ALGO", "SHA256withRSA",
		"PAYPAL-TRANSMISSION-SIG", base64.StdEncoding.EncodeToString(signature), "PAYPAL-CERT-URL", certsURL+"CERT-1")
}

func (d delivery) naming(certURL string) delivery { return d.with("Paypal-Cert-Url", certURL) }

// A mockPayPal is a TLS server on loopback, to which its client sends every request, whatever the host.
type mockPayPal struct {
	client  *http.Client
	fetches atomic.Int32
	down    atomic.Bool
}

func newMockPayPal(t *testing.T) *mockPayPal {
	m, hourAgo := new(mockPayPal), time.Now().Add(-time.Hour)
	_, otherKey, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	valid, notRSA := certificate(paypalKey(), hourAgo), certificate(otherKey, hourAgo)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.fetches.Add(1)
		switch name := path.Base(r.URL.Path); {
		case m.down.Load() || strings.HasPrefix(name, "missing"):
			http.Error(w, string(valid), http.StatusNotFound)
		case name == "moved":
			http.Redirect(w, r, "https://api-m.paypal.com/v1/notifications/certs/CERT-1", http.StatusFound)
		case name == "moved-away":
			http.Redirect(w, r, "https://example.com/v1/notifications/certs/CERT-1", http.StatusFound)
		case name == "loop":
			http.Redirect(w, r, certsURL+name, http.StatusFound)
		case name == "html":
			fmt.Fprint(w, "<html>")
		case name == "huge":
			fmt.Fprintf(w, "%70000s\n%s", "", valid)
		case name == "expired":
			_, _ = w.Write(certificate(paypalKey(), hourAgo.AddDate(-1, 0, -1)))
		case name == "early":
			_, _ = w.Write(certificate(paypalKey(), hourAgo.AddDate(0, 0, 1)))
		case name == "not-rsa":
			_, _ = w.Write(notRSA)
		default:
			fmt.Fprintf(w, "%s%s", valid, notRSA) // a chain
		}
	}))
	t.Cleanup(server.Close)
	m.client = server.Client()
	transport := m.client.Transport.(*http.Transport)
	transport.TLSClientConfig.ServerName = "example.com" // the name in httptest's certificate
	transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
	}
	return m
}

func (m *mockPayPal) provider() webhook.Provider {
	return webhook.PayPal(webhook.PayPalConfig{WebhookID: webhookID, Client: m.client})
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// inMemoryPayPal is for synctest's clock, which stands still while a socket is open.
func inMemoryPayPal(fetches *int) *http.Client {
	cert := certificate(paypalKey(), time.Now())
	return &http.Client{Transport: roundTripFunc(func(r *http.Request) (*http.Response, error) {
		*fetches++
		switch path.Base(r.URL.Path) {
		case "slow":
			time.Sleep(time.Second)
		case "silent":
			<-r.Context().Done()
		}
		w := httptest.NewRecorder()
		_, _ = w.Write(cert)
		return w.Result(), r.Context().Err()
	})}
}

func TestPayPalCertificateOutage(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, src testdb.Source) {
		a, paypal := newApp(t, src, webhook.Config{}), newMockPayPal(t)
		url, d := a.serve(paypal.provider(), pay), signPayPal(webhookID, time.Now(), eventJSON("WH-1"))
		paypal.down.Store(true)
		assert.Equal(t, http.StatusServiceUnavailable, d.send(t, url).status)
		assert.Zero(t, a.records("WH-1"))

		paypal.down.Store(false)
		assert.Equal(t, http.StatusOK, d.send(t, url).status, "the failure was cached")
		paypal.down.Store(true)
		assert.Equal(t, http.StatusOK, d.send(t, url).status, "the certificate was not cached")
		assert.Equal(t, 1, a.payments("WH-1"))
	})
}

func TestPayPalFetchesOnlyFromPayPal(t *testing.T) {
	t.Parallel()
	paypal := newMockPayPal(t)
	p, d := paypal.provider(), signPayPal(webhookID, time.Now(), "{}")
	const cert = "/v1/notifications/certs/CERT-360caa42-fca2a594-a5cafa77"
	for _, url := range []string{
		"http://api.paypal.com" + cert, "https://example.com" + cert, "https://api.paypal.com.example.com" + cert,
		"https://api.paypal.com@example.com" + cert, "https://api-paypal.com" + cert, "https://www.paypal.com" + cert,
		"https://api.paypal.com:8443" + cert, "https://example.com/https://api.paypal.com" + cert, "https://api.paypal.com/uploads/cert",
		certsURL + "..", certsURL + "a/../../b", certsURL + "%2e%2e", certsURL + "a?b", certsURL + strings.Repeat("a", 500),
	} {
		assert.ErrorContains(t, d.naming(url).verify(p), "Paypal-Cert-Url header is not under", url)
	}
	assert.Zero(t, paypal.fetches.Load())

	require.ErrorIs(t, d.naming(certsURL+"moved-away").verify(p), webhook.ErrUnavailable)
	assert.EqualValues(t, 1, paypal.fetches.Load(), "followed a redirect off PayPal's hosts")
	assert.NoError(t, d.naming(certsURL+"moved").verify(p))
	assert.Nil(t, paypal.client.CheckRedirect, "the user's client was changed")

	for _, host := range []string{"api", "api-m", "api.sandbox", "api-m.sandbox"} {
		assert.NoError(t, d.naming("https://"+host+".paypal.com"+cert).verify(p), host)
	}
}

func TestPayPalRefusals(t *testing.T) {
	t.Parallel()
	paypal, now := newMockPayPal(t), time.Now()
	p, d := paypal.provider(), signPayPal(webhookID, now, "{}")
	for cause, bad := range map[string]delivery{
		"another webhook's":   signPayPal("ANOTHER", now, "{}"),
		"does not match":      d.with("Paypal-Transmission-Id", "other"),
		"signature does not":  d.with("Paypal-Transmission-Time", now.Add(time.Second).Format(time.RFC3339)),
		"not an RFC 3339":     d.with("Paypal-Transmission-Time", "today"),
		"not SHA256withRSA":   d.with("Paypal-Auth-Algo", "SHA1withRSA"),
		"Cert-Url header is ": d.with("Paypal-Cert-Url"),
		"valid only from":     d.naming(certsURL + "expired"),
		"is valid only":       d.naming(certsURL + "early"),
		"not RSA":             d.naming(certsURL + "not-rsa"),
	} {
		err := bad.verify(p)
		assert.ErrorContains(t, err, cause)
		assert.NotErrorIs(t, err, webhook.ErrUnavailable, cause)
	}
	for _, name := range []string{"missing", "html", "huge", "loop"} {
		assert.ErrorIs(t, d.naming(certsURL+name).verify(p), webhook.ErrUnavailable, name)
	}

	config := webhook.PayPalConfig{Client: paypal.client}
	assert.ErrorContains(t, signPayPal("", now, "{}").verify(webhook.PayPal(config)), "PayPalConfig.WebhookID")
	config.WebhookID, config.Tolerance = webhookID, -1
	assert.ErrorContains(t, d.verify(webhook.PayPal(config)), "PayPalConfig.Tolerance")
	config.Tolerance = 2 * time.Hour
	assert.NoError(t, signPayPal(webhookID, now.Add(-time.Hour), "{}").verify(webhook.PayPal(config)))
}

func TestPayPalCacheIsBounded(t *testing.T) {
	t.Parallel()
	paypal := newMockPayPal(t)
	p, d := paypal.provider(), signPayPal(webhookID, time.Now(), "{}")
	fetched := func(name string) bool {
		before := paypal.fetches.Load()
		_ = d.naming(certsURL + name).verify(p)
		return paypal.fetches.Load() > before
	}
	assert.True(t, fetched("first"))
	for i := range 2 * webhook.MaxCerts {
		assert.True(t, fetched(fmt.Sprint("missing-", i)))
	}
	assert.False(t, fetched("first"), "made-up URLs pushed it out")
	for i := range webhook.MaxCerts {
		assert.True(t, fetched(fmt.Sprint("CERT-", i)))
	}
	assert.False(t, fetched(fmt.Sprint("CERT-", webhook.MaxCerts-1)))
	assert.True(t, fetched("first"), "the cache grew past its limit")
}

func TestPayPalFetchesInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var fetches int
		p := webhook.PayPal(webhook.PayPalConfig{WebhookID: webhookID, Client: inMemoryPayPal(&fetches)})
		d := signPayPal(webhookID, time.Now(), "{}").naming(certsURL + "slow")
		gone, hangUp := context.WithCancel(t.Context())
		hangUp()
		var wg sync.WaitGroup
		wg.Go(func() { assert.NoError(t, p.Verify(d.request(gone, "http://localhost"), []byte(d.body))) })
		synctest.Wait()
		for range 50 {
			wg.Go(func() { assert.NoError(t, d.verify(p)) })
		}
		wg.Wait()
		assert.Equal(t, 1, fetches, "deliveries at once share a fetch")

		time.Sleep(24 * time.Hour)
		d = signPayPal(webhookID, time.Now(), "{}")
		assert.NoError(t, d.naming(certsURL+"slow").verify(p))
		assert.Equal(t, 2, fetches, "a certificate is kept for a day")
		assert.ErrorIs(t, d.naming(certsURL+"silent").verify(p), webhook.ErrUnavailable)
	})
}

func TestPayPalToleranceWithoutAUnit(t *testing.T) {
	t.Parallel()
	a, config := newApp(t, testdb.SQLite(t), webhook.Config{}), webhook.PayPalConfig{WebhookID: webhookID, Client: newMockPayPal(t).client}
	for _, fine := range []time.Duration{0, time.Millisecond, time.Hour} {
		config.Tolerance = fine
		assert.NotPanics(t, func() { a.serve(webhook.PayPal(config), pay) }, fine)
	}
	for _, mistaken := range []time.Duration{-time.Hour, 600, time.Millisecond - 1} {
		config.Tolerance = mistaken
		p := webhook.PayPal(config)
		assert.Contains(t, panicOf(func() { a.inbox.Handler(p, pay) }), "PayPalConfig.Tolerance")
		assert.ErrorContains(t, signPayPal(webhookID, time.Now(), eventJSON("WH-1")).verify(p), "PayPalConfig.Tolerance")
	}
}
