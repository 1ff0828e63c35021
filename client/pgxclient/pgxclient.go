// Package pgxclient is package client on a pgx pool: its transactions are each a pgx.Tx.
//
// The settings, the rules and the journal are those of package client, so the two can serve one database side by side.
package pgxclient

import (
	"context"
	"database/sql"
	"errors"
	"net/http"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/internal/pgxdb"
)

// Config is [client.Config] with an OnResolved for pgx.
type Config struct {
	client.Config
	// OnResolved runs in the transaction that makes an action final. It takes the place of the one in Config, and has its rules.
	OnResolved func(context.Context, pgx.Tx, client.Action) error
}

// A Client has the methods of [client.Client]. Those that take a transaction take a pgx.Tx, which must be on the journal's database.
type Client struct {
	*client.Client
	pool *pgxpool.Pool
}

// New is [client.New] on pool. Call it once for each account, at start-up.
func New(ctx context.Context, pool *pgxpool.Pool, config Config) (*Client, error) {
	switch {
	case pool == nil:
		return nil, errors.New("pgxclient: the *pgxpool.Pool is nil")
	case config.Config.OnResolved != nil:
		return nil, errors.New("pgxclient: Config.Config.OnResolved takes a *sql.Tx; set Config.OnResolved instead")
	case config.OnResolved != nil:
		config.Config.OnResolved = func(ctx context.Context, _ *sql.Tx, a client.Action) error {
			return config.OnResolved(ctx, pgxdb.Lent(ctx, pool), a)
		}
	}
	db := pgxdb.Open(pool)
	c, err := client.New(ctx, db, config.Config)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &Client{c, pool}, nil
}

// Prepare is [client.Client.Prepare]: it journals req in tx, so that it commits with the caller's own writes or not at all.
func (c *Client) Prepare(ctx context.Context, tx pgx.Tx, id string, req *http.Request) (client.Action, error) {
	return c.Client.Prepare(pgxdb.Lend(ctx, c.pool, tx), nil, id, req)
}

// ApplyTx is [client.Client.ApplyTx]: it records news of an action in tx.
func (c *Client) ApplyTx(ctx context.Context, tx pgx.Tx, id string, u client.Update) (client.Action, error) {
	return c.Client.ApplyTx(pgxdb.Lend(ctx, c.pool, tx), nil, id, u)
}

// GetTx is [client.Client.GetTx].
func (c *Client) GetTx(ctx context.Context, tx pgx.Tx, id string) (client.Action, error) {
	return c.Client.GetTx(pgxdb.Lend(ctx, c.pool, tx), nil, id)
}

// GetByKeyTx is [client.Client.GetByKeyTx].
func (c *Client) GetByKeyTx(ctx context.Context, tx pgx.Tx, key string) (client.Action, error) {
	return c.Client.GetByKeyTx(pgxdb.Lend(ctx, c.pool, tx), nil, key)
}
