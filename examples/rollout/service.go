package main

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"slices"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/pgxstore"
)

const schema = `CREATE TABLE IF NOT EXISTS payments (id BIGSERIAL PRIMARY KEY, client TEXT NOT NULL, cents BIGINT NOT NULL)`

func protect(mux *http.ServeMux, store idempotency.Store, enforced []string, pay http.Handler) (*idempotency.Middleware, error) {
	mw, err := idempotency.New(idempotency.Config{
		Store:  store,
		UserID: clientID,
		DryRun: func(r *http.Request) bool {
			client, _ := clientID(r)
			return !slices.Contains(enforced, client)
		},
		Observe: logDryRun,
	})
	if err != nil {
		return nil, err
	}
	mux.Handle("POST /payments", authenticate(mw.Handler(pay)))
	return mw, nil
}

func logDryRun(r *http.Request, e idempotency.Event) {
	if e.Outcome != idempotency.OutcomeDryRun {
		return
	}
	finding := "duplicate"
	if refusal, ok := errors.AsType[*idempotency.Error](e.Err); ok {
		finding = refusal.Code
	}
	client, _ := clientID(r)
	slog.InfoContext(r.Context(), "dry run", "client", client, "route", r.Pattern, "finding", finding)
}

type payment struct {
	Cents  int64  `json:"cents,omitzero"`
	SentAt string `json:"sent_at,omitzero"`
}

func pay(w http.ResponseWriter, r *http.Request) {
	ctx := r.Context()
	client, _ := clientID(r)
	var p payment
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<20)).Decode(&p); err != nil || p.Cents <= 0 {
		idempotency.DoNotStore(ctx)
		http.Error(w, `the body must be JSON with a positive "cents"`, http.StatusBadRequest)
		return
	}

	var id int64
	tx, err := pgxstore.Tx(ctx)
	if err == nil {
		err = tx.QueryRow(ctx, `INSERT INTO payments (client, cents) VALUES ($1, $2) RETURNING id`, client, p.Cents).Scan(&id)
	}
	if err != nil {
		slog.ErrorContext(ctx, "cannot book a payment", "error", err)
		idempotency.DoNotStore(ctx) // all is rolled back, so the retry may run
		http.Error(w, "try again", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusCreated)
	_ = json.NewEncoder(w).Encode(map[string]int64{"id": id})
}

// authenticate stands in for yours. It believes any name.
func authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, ok := clientID(r); !ok {
			http.Error(w, "sign in", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func clientID(r *http.Request) (string, bool) {
	name, _, _ := r.BasicAuth()
	return name, name != ""
}
