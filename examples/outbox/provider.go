package main

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"
)

// A provider is a mock payment provider whose replies are all lost. Its webhooks look like Stripe's.
type provider struct {
	apiKey, webhookSecret string

	mu   sync.Mutex
	keys []string // one for each request, so that a second send would show
}

func (p *provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Authorization") != "Bearer "+p.apiKey {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keys = append(p.keys, r.Header.Get("Idempotency-Key"))
	panic(http.ErrAbortHandler)
}

func (p *provider) charged() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.keys
}

// notify delivers the event for the first charge.
func (p *provider) notify(ctx context.Context, url string) (status string, err error) {
	keys := p.charged()
	if len(keys) == 0 {
		return "", errors.New("the provider has had no charge")
	}
	event := fmt.Sprintf(`{"id":"evt_1","type":"charge.succeeded","request":{"idempotency_key":%q}}`, keys[0])
	now := time.Now().Unix()
	mac := hmac.New(sha256.New, []byte(p.webhookSecret))
	fmt.Fprintf(mac, "%d.%s", now, event)
	status, _, err = post(ctx, url, event, "Stripe-Signature", fmt.Sprintf("t=%d,v1=%x", now, mac.Sum(nil)))
	return status, err
}
