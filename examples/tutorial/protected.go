package main

import (
	"context"
	"database/sql"
	"net/http"
	"time"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/sqlstore"
)

// A crash is noticed after this long. The default is 30 seconds.
const lockTTL = 2 * time.Second

func protected(ctx context.Context, db *sql.DB) (http.Handler, error) {
	store, err := sqlstore.New(ctx, db, sqlstore.Config{})
	if err != nil {
		return nil, err
	}
	mw, err := newMiddleware(store)
	if err != nil {
		return nil, err
	}
	handler, err := unprotected(ctx, db)
	return mw.Handler(handler), err
}

func newMiddleware(store idempotency.Store) (*idempotency.Middleware, error) {
	return idempotency.New(idempotency.Config{
		Store:   store,
		UserID:  idempotency.UserFromHeader("Customer"), // keeps customers' keys apart
		LockTTL: lockTTL,
	})
}
