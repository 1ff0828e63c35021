// Package pgxwebhook is package webhook on a pgx pool: the work gets a pgx.Tx.
//
// The providers, the settings, the rules and the table are those of package webhook, so the two can serve one database side by side.
package pgxwebhook

import (
	"context"
	"database/sql"
	"errors"
	"net/http"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idempotency/idempotency/internal/pgxdb"
	"github.com/idempotency/idempotency/webhook"
)

// An Inbox applies events once. It is safe for concurrent use.
//
// Unlike a *sql.Tx, a pgx.Tx does not end with its context. Work that ignores its context keeps its event locked until it returns.
type Inbox struct {
	inbox *webhook.Inbox
	pool  *pgxpool.Pool
}

// New is [webhook.New] on pool. Call it once, at start-up.
func New(ctx context.Context, pool *pgxpool.Pool, config webhook.Config) (*Inbox, error) {
	if pool == nil {
		return nil, errors.New("pgxwebhook: the *pgxpool.Pool is nil")
	}
	db := pgxdb.Open(pool)
	inbox, err := webhook.New(ctx, db, config)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &Inbox{inbox, pool}, nil
}

// Handler is [webhook.Inbox.Handler]: it verifies each delivery, and runs fn once for each event.
func (in *Inbox) Handler(p webhook.Provider, fn func(context.Context, pgx.Tx, webhook.Event) error) http.Handler {
	return in.inbox.Handler(p, in.adapt(fn))
}

// Process is [webhook.Inbox.Process]: it runs fn in a transaction that also records ev, unless ev is recorded already.
func (in *Inbox) Process(ctx context.Context, ev webhook.Event, fn func(context.Context, pgx.Tx, webhook.Event) error) (bool, error) {
	return in.inbox.Process(ctx, ev, in.adapt(fn))
}

// Prune is [webhook.Inbox.Prune].
func (in *Inbox) Prune(ctx context.Context) (int64, error) { return in.inbox.Prune(ctx) }

func (in *Inbox) adapt(fn func(context.Context, pgx.Tx, webhook.Event) error) func(context.Context, *sql.Tx, webhook.Event) error {
	if fn == nil {
		return nil
	}
	return func(ctx context.Context, _ *sql.Tx, ev webhook.Event) error {
		return fn(ctx, pgxdb.Lent(ctx, in.pool), ev)
	}
}
