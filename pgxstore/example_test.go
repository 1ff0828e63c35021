package pgxstore_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/pgxstore"
)

func placeOrder(w http.ResponseWriter, r *http.Request) {
	var id int64
	tx, err := pgxstore.Tx(r.Context())
	if err == nil {
		err = tx.QueryRow(r.Context(), `INSERT INTO orders (item) VALUES ($1) RETURNING id`, r.FormValue("item")).Scan(&id)
	}
	if err != nil {
		idempotency.DoNotStore(r.Context()) // the transaction is rolled back, so a retry may run
		http.Error(w, "try again", http.StatusServiceUnavailable)
		return
	}
	w.WriteHeader(http.StatusCreated) // commits the order together with this response
	fmt.Fprintf(w, "order %d", id)
}

func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	store, err := pgxstore.New(ctx, pool, pgxstore.Config{})
	if err != nil {
		log.Fatal(err)
	}
	mw, err := idempotency.New(idempotency.Config{Store: store, UserID: idempotency.UserFromHeader("X-API-Key")})
	if err != nil {
		log.Fatal(err)
	}
	http.Handle("POST /orders", mw.Handler(http.HandlerFunc(placeOrder)))
}
