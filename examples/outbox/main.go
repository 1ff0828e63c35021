// Outbox follows one order through the whole chain. The customer's request, sent twice, writes
// the order and prepares the charge in one transaction. The provider executes the charge, but its
// reply is lost. Its webhook, delivered twice, settles the charge. The order is paid once.
package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"time"

	_ "modernc.org/sqlite"

	"github.com/idempotency/idempotency/client"
)

func main() {
	db, err := sql.Open("sqlite", ":memory:") // a real shop needs a file, or PostgreSQL
	if err != nil {
		log.Fatal(err)
	}
	db.SetMaxOpenConns(1)
	if err := run(context.Background(), db, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, db *sql.DB, out io.Writer) error {
	provider := &provider{apiKey: rand.Text(), webhookSecret: rand.Text()}
	providerServer := httptest.NewServer(provider)
	defer providerServer.Close()
	shop, err := newShop(ctx, db, providerServer.URL, provider.apiKey, provider.webhookSecret)
	if err != nil {
		return err
	}
	shopServer := httptest.NewServer(shop.routes)
	defer shopServer.Close()

	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	background.Go(func() { _ = shop.charges.Run(ctx) }) // it ends only with ctx

	var orderID string
	for range 2 {
		status, body, err := post(ctx, shopServer.URL+"/orders", "", "Idempotency-Key", "basket-1")
		if err != nil {
			return err
		}
		orderID = body
		fmt.Fprintln(out, "the customer checks out:", status)
	}

	for charge := (client.Action{}); charge.State != client.Unknown; time.Sleep(20 * time.Millisecond) {
		if charge, err = shop.charges.Get(ctx, orderID); err != nil {
			return err
		}
	}
	fmt.Fprintln(out, "the provider's reply is lost: the charge is unknown")

	for range 2 {
		status, err := provider.notify(ctx, shopServer.URL+"/webhooks")
		if err != nil {
			return err
		}
		fmt.Fprintln(out, "the provider sends its webhook:", status)
	}

	charge, err := shop.charges.Get(ctx, orderID)
	if err != nil {
		return err
	}
	var orders, paid int
	if err := db.QueryRowContext(ctx, `SELECT count(*), sum(paid_cents) FROM orders`).Scan(&orders, &paid); err != nil {
		return err
	}
	fmt.Fprintf(out, "the charge is %s; orders: %d, charges: %d, cents paid: %d\n", charge.State, orders, len(provider.charged()), paid)
	return nil
}

func post(ctx context.Context, url, body, header, value string) (status, reply string, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return "", "", err
	}
	req.Header.Set(header, value)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return resp.Status, string(text), err
}
