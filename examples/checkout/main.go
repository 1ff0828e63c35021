// Checkout reserves stock, charges a card, books a shipment and writes an order. Kill it at any point, and
// start it again: each checkout that began is finished once. The code to read is shop/shop.go.
//
//	go run ./examples/checkout -fake -addr localhost:8081   # the provider and the carrier
//	go run ./examples/checkout
//	curl localhost:8080/checkout -H 'Customer: ann' -H 'Idempotency-Key: cart-1' -d item=book
package main

import (
	"context"
	"database/sql"
	"flag"
	"log"
	"log/slog"
	"net/http"
	"time"

	_ "modernc.org/sqlite"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/examples/checkout/partners"
	"github.com/idempotency/idempotency/examples/checkout/shop"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/sqlstore"
)

func main() {
	addr := flag.String("addr", "localhost:8080", "where to listen")
	file := flag.String("db", "checkout.db", "the SQLite file")
	partnersURL := flag.String("partners", "http://localhost:8081", "the address of the provider and the carrier")
	fake := flag.Bool("fake", false, "be the provider and the carrier")
	flag.Parse()
	if *fake {
		log.Fatal(http.ListenAndServe(*addr, new(partners.Fake)))
	}

	ctx := context.Background()
	db, err := sql.Open("sqlite", *file+"?_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)")
	if err != nil {
		log.Fatal(err)
	}
	store, err := openStore(ctx, db)
	if err != nil {
		log.Fatal(err)
	}
	handler, guard, err := newServer(store, partners.Client{HTTP: &http.Client{Timeout: 10 * time.Second}, URL: *partnersURL}, slog.Default())
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(guard.Run(ctx)) }()
	log.Fatal(http.ListenAndServe(*addr, handler))
}

func openStore(ctx context.Context, db *sql.DB) (*sqlstore.Store, error) {
	if _, err := db.ExecContext(ctx, shop.Schema); err != nil {
		return nil, err
	}
	return sqlstore.New(ctx, db, sqlstore.Config{})
}

func newServer(store idempotency.Store, client partners.Client, logger *slog.Logger) (http.Handler, *once.Guard, error) {
	mw, err := idempotency.New(idempotency.Config{Store: store, Logger: logger, UserID: shop.Customer})
	if err != nil {
		return nil, nil, err
	}
	guard, err := once.New(once.Config{Store: store, Logger: logger})
	if err != nil {
		return nil, nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("POST /checkout", shop.Shop{Ledger: shop.OnTx{}, Partners: client, SettleTime: time.Minute}.Handler(mw, guard))
	return mux, guard, nil
}
