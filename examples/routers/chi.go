package main

import (
	"encoding/json"
	"net/http"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/idempotency/idempotency"
)

func newChi(cfg idempotency.Config, b bank) (http.Handler, error) {
	mw, err := idempotency.New(cfg)
	if err != nil {
		return nil, err
	}
	router := chi.NewRouter()
	router.Use(middleware.Recoverer, authenticate, mw.Handler)
	router.Post("/payments", pay(b))
	router.Delete("/payments/{id}", refund(b))
	return router, nil
}

func pay(b bank) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var o order
		if err := json.NewDecoder(r.Body).Decode(&o); err != nil {
			http.Error(w, "the body must be an order in JSON", http.StatusBadRequest)
			return
		}
		id, err := b.Charge(r.Context(), o.Amount)
		if err != nil {
			http.Error(w, err.Error(), http.StatusPaymentRequired)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusCreated)
		_ = json.NewEncoder(w).Encode(receipt{id}) // a client that has gone will ask again
	}
}

func refund(b bank) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		b.Refund(r.Context(), r.PathValue("id"))
		w.WriteHeader(http.StatusNoContent)
	}
}
