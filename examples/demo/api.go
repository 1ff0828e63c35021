package main

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"sync"
	"sync/atomic"
)

// An api charges every time that it is called. Calling it once is the middleware's job.
type api struct {
	charges atomic.Int64
	gate    sync.RWMutex // locked to keep a charge in flight
}

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var payment struct {
		ID       string `json:"id"`
		Amount   int64  `json:"amount"` // in cents
		Currency string `json:"currency"`
	}
	if err := json.NewDecoder(r.Body).Decode(&payment); err != nil {
		http.Error(w, "the body must be a payment in JSON", http.StatusBadRequest)
		return
	}
	a.gate.RLock()
	defer a.gate.RUnlock()
	a.charges.Add(1)
	payment.ID = "pay_" + rand.Text()

	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusCreated)
	_ = json.NewEncoder(w).Encode(payment) // a client that has gone will ask again
}
