package webhook

import (
	"context"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"sync"
	"time"
)

const (
	maxCerts         = 16
	maxCertBytes     = 64 << 10
	maxCertRedirects = 3
	certLifetime     = 24 * time.Hour // so that a certificate that PayPal withdraws stops working
	certFetchTimeout = 10 * time.Second
)

// paypalCertURL is all that we will fetch. The sender names the URL, so with anything looser
// it could supply a certificate of its own, or aim this server's requests.
var paypalCertURL = regexp.MustCompile(`^https://api(-m)?(\.sandbox)?\.paypal\.com(:443)?/v1/notifications/certs/[\w-][\w.-]{0,200}$`)

// paypalCerts fetches and caches PayPal's signing certificates, by URL.
type paypalCerts struct {
	client http.Client

	mu      sync.Mutex
	fetches map[string]*certFetch // those that have succeeded, or are under way
}

// A certFetch is written by the delivery that began it, until done is closed.
type certFetch struct {
	began time.Time
	done  chan struct{}
	cert  *x509.Certificate
	err   error
}

func newPayPalCerts(client *http.Client) *paypalCerts {
	c := &paypalCerts{client: *client, fetches: map[string]*certFetch{}}
	c.client.CheckRedirect = func(next *http.Request, via []*http.Request) error {
		if len(via) > maxCertRedirects || !paypalCertURL.MatchString(next.URL.String()) {
			return http.ErrUseLastResponse
		}
		return nil
	}
	return c
}

// key returns the public key of the certificate at url, if that is PayPal's and valid now.
func (c *paypalCerts) key(ctx context.Context, url string) (*rsa.PublicKey, error) {
	if !paypalCertURL.MatchString(url) {
		return nil, errors.New("the Paypal-Cert-Url header is not under https://api.paypal.com/v1/notifications/certs/, nor its api-m or sandbox twin")
	}
	cert, err := c.get(ctx, url)
	if err != nil {
		return nil, fmt.Errorf("PayPal's certificate is %w: %w", ErrUnavailable, err)
	}
	if now := time.Now(); now.Before(cert.NotBefore) || now.After(cert.NotAfter) {
		return nil, fmt.Errorf("the certificate is valid only from %v to %v", cert.NotBefore, cert.NotAfter)
	}
	key, ok := cert.PublicKey.(*rsa.PublicKey)
	if !ok {
		return nil, errors.New("the certificate's key is not RSA")
	}
	return key, nil
}

func (c *paypalCerts) get(ctx context.Context, url string) (*x509.Certificate, error) {
	c.mu.Lock()
	if f := c.fetches[url]; f != nil && time.Since(f.began) < certLifetime {
		c.mu.Unlock()
		<-f.done
		return f.cert, f.err
	}
	f := &certFetch{began: time.Now(), done: make(chan struct{}), err: errors.New("the HTTP client panicked")}
	c.fetches[url] = f
	c.mu.Unlock()
	defer c.finish(url, f)
	f.cert, f.err = c.fetch(ctx, url)
	return f.cert, f.err
}

func (c *paypalCerts) finish(url string, f *certFetch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(f.done)
	if f.err != nil { // so made-up URLs evict nothing
		delete(c.fetches, url)
	} else if len(c.fetches) > maxCerts { // PayPal has only a few, so start afresh
		c.fetches = map[string]*certFetch{url: f}
	}
}

func (c *paypalCerts) fetch(ctx context.Context, url string) (*x509.Certificate, error) {
	// Other deliveries may be waiting for this, so it outlasts the one that began it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), certFetchTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := c.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %d", url, resp.StatusCode)
	}
	text, err := io.ReadAll(io.LimitReader(resp.Body, maxCertBytes))
	if err != nil {
		return nil, err
	}
	block, _ := pem.Decode(text) // the signer's comes first, then its issuers'
	if block == nil {
		return nil, fmt.Errorf("%s has no PEM certificate in its first %d bytes", url, maxCertBytes)
	}
	return x509.ParseCertificate(block.Bytes)
}
