// Rollout is a payments API on pgx that turns idempotency keys on client by client. docs/rollout.md goes through it.
//
//	DATABASE_URL=postgres://localhost/shop go run ./examples/rollout -enforce acme
//	curl -i -u acme: -H 'Idempotency-Key: 1' --json '{"cents":500}' 127.0.0.1:8080/payments
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idempotency/idempotency/admin"
	"github.com/idempotency/idempotency/pgxstore"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "address to listen on")
	enforce := flag.String("enforce", "", "the clients whose keys are enforced, separated by commas")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *addr, strings.Fields(strings.ReplaceAll(*enforce, ",", " ")))
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, addr string, enforced []string) error {
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, schema); err != nil {
		return err
	}
	store, err := pgxstore.New(ctx, pool, pgxstore.Config{})
	if err != nil {
		return err
	}
	go admin.Housekeep(ctx, nil, store)
	mux := http.NewServeMux()
	mw, err := protect(mux, store, enforced, http.HandlerFunc(pay))
	if err != nil {
		return err
	}

	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	log.Printf("listening on %s", listener.Addr())
	server, failed := &http.Server{Handler: mux, ReadTimeout: 30 * time.Second}, make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	return errors.Join(server.Shutdown(ctx), mw.Shutdown(ctx))
}
