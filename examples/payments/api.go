package main

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"mime"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/idempotency/idempotency"
)

const maxBody = 1 << 20

type payment struct {
	ID       string `json:"id"`
	Amount   int64  `json:"amount"` // in cents
	Currency string `json:"currency"`
}

type api struct {
	ledger ledger
	delay  time.Duration // makes a charge slow enough to watch
}

// pay charges every time that it is called. Calling it once is the middleware's job.
func (a *api) pay(w http.ResponseWriter, r *http.Request) {
	p, err := readPayment(r)
	if err != nil {
		idempotency.DoNotStore(r.Context()) // nothing has happened, so the corrected request may use the same key
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	time.Sleep(a.delay)
	p.ID = "pay_" + rand.Text()
	if err := a.ledger.charge(r.Context(), p); err != nil {
		slog.ErrorContext(r.Context(), "cannot charge", "error", err)
		idempotency.DoNotStore(r.Context()) // safe only because a ledger that fails has charged nothing
		http.Error(w, "Nothing was charged. Retry with the same key.", http.StatusServiceUnavailable)
		return
	}
	writeJSON(w, http.StatusCreated, p)
}

func (a *api) charges(w http.ResponseWriter, r *http.Request) {
	n, err := a.ledger.count(r.Context())
	if err != nil {
		slog.ErrorContext(r.Context(), "cannot count the charges", "error", err)
		http.Error(w, "The ledger is unavailable.", http.StatusServiceUnavailable)
		return
	}
	writeJSON(w, http.StatusOK, map[string]int64{"charges": n})
}

var currencyCode = regexp.MustCompile(`^[A-Za-z]{3}$`)

func readPayment(r *http.Request) (p payment, err error) {
	if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType == "application/json" {
		var body []byte
		if body, err = io.ReadAll(r.Body); err == nil {
			err = json.Unmarshal(body, &p)
		}
	} else { // a form, URL-encoded or multipart
		p.Amount, err = strconv.ParseInt(r.PostFormValue("amount"), 10, 64)
		p.Currency = r.PostFormValue("currency")
	}
	if err != nil || p.Amount <= 0 {
		return p, errors.New("amount must be a positive whole number of cents, in a form or in a body of type application/json")
	}
	if p.Currency = cmp.Or(p.Currency, "usd"); !currencyCode.MatchString(p.Currency) {
		return p, errors.New("currency must be a three-letter code, such as usd")
	}
	p.Currency = strings.ToLower(p.Currency)
	return p, nil
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // a client that has gone will ask again
}
