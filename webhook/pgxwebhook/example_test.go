package pgxwebhook_test

import (
	"context"
	"log"
	"net/http"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idempotency/idempotency/webhook"
	"github.com/idempotency/idempotency/webhook/pgxwebhook"
)

func Example() {
	ctx, mux, secret := context.Background(), http.NewServeMux(), "whsec_..."
	pool, err := pgxpool.New(ctx, "postgres://localhost/shop")
	if err != nil {
		log.Panic(err)
	}
	defer pool.Close()

	inbox, err := pgxwebhook.New(ctx, pool, webhook.Config{})
	if err != nil {
		log.Panic(err)
	}
	fulfil := func(ctx context.Context, tx pgx.Tx, ev webhook.Event) error {
		_, err := tx.Exec(ctx, "INSERT INTO shipments (event) VALUES ($1)", ev.ID)
		return err
	}
	mux.Handle("POST /webhooks/stripe", inbox.Handler(webhook.Stripe(secret), fulfil))
}
