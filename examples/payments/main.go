// Payments is an API that charges once, however often a payment is retried.
//
//	go run ./examples/payments                                # records in memory
//	go run ./examples/payments -redis redis://127.0.0.1:6379  # records shared by many servers
//	go run ./examples/payments -db payments.db                # records that commit with the charge
//
// POST /payments takes an amount in cents and a currency, as JSON or as a form. GET /charges counts the charges:
// all of them with -db, and otherwise those of this process.
//
// The host is part of a request's fingerprint. To try two copies on one store, send both the same Host header.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/idempotency/idempotency"
)

type options struct {
	addr, redisURL, db string
	delay              time.Duration
}

func main() {
	var opts options
	flag.StringVar(&opts.addr, "addr", "127.0.0.1:8080", "address to listen on")
	flag.StringVar(&opts.redisURL, "redis", "", "keep records in the Redis at this `URL`")
	flag.StringVar(&opts.db, "db", "", "keep records and charges in this SQLite `file`, or at this postgres:// URL")
	flag.DurationVar(&opts.delay, "delay", 0, "make each charge take this long, to see what a duplicate gets meanwhile")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatal("payments takes only flags; see -help")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := run(ctx, opts, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, opts options, out io.Writer) error {
	b, err := openBackend(ctx, opts)
	if err != nil {
		return err
	}
	defer b.Close()

	mw, err := idempotency.New(idempotency.Config{
		Store:       b.store,
		OnAbandoned: b.onAbandoned,
		// Each API key has its own key space, and so has each guest's address.
		// A real API checks the credential before the middleware sees it.
		UserID:          idempotency.UserFromHeader("Authorization"),
		MaxRequestBytes: maxBody,
	})
	if err != nil {
		return err
	}

	api := &api{ledger: b.ledger, delay: opts.delay}
	mux := http.NewServeMux()
	mux.Handle("POST /payments", mw.Handler(http.HandlerFunc(api.pay)))
	mux.Handle("POST /v1/charges", mw.Handler(http.HandlerFunc(api.pay))) // where Stripe's libraries send theirs
	mux.HandleFunc("GET /charges", api.charges)

	listener, err := net.Listen("tcp", opts.addr)
	if err != nil {
		return err
	}
	url := "http://" + listener.Addr().String()
	fmt.Fprintln(out, "listening on", url)
	fmt.Fprintf(out, "try this twice: curl -i %s/payments -H 'Idempotency-Key: order-1' -d amount=1999 -d currency=usd\n", url)
	fmt.Fprintf(out, "and then:       curl %s/charges\n", url)
	return serve(ctx, listener, mux, mw)
}

// serve answers requests until ctx ends, and then lets the work in progress finish.
func serve(ctx context.Context, listener net.Listener, handler http.Handler, mw *idempotency.Middleware) (err error) {
	server := &http.Server{Handler: handler, ReadTimeout: 30 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}

	// First the handlers finish, then the saves that they left. Only then may the store's client close.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	return errors.Join(err, server.Shutdown(ctx), mw.Shutdown(ctx))
}
