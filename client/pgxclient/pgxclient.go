// Package pgxclient is package client on a pgx pool: its transactions are each a pgx.Tx.
//
// The settings, the rules and the journal are those of package client, so the two can serve one database side by side.
package pgxclient

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/client/internal/bridge"
	"github.com/idempotency/idempotency/internal/sqldb"
	"github.com/idempotency/idempotency/internal/sqldb/pgxdb"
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
}

var (
	open     = bridge.Open.(func(context.Context, sqldb.Driver, client.Config, func(context.Context, sqldb.Tx, client.Action) error) (*client.Client, error))
	adopting = bridge.Adopting.(func(*client.Client, func(*sql.Tx) (sqldb.Tx, error)) *client.Client)
)

// New is [client.New] on pool.
func New(ctx context.Context, pool *pgxpool.Pool, config Config) (*Client, error) {
	if config.Config.OnResolved != nil {
		return nil, errors.New("pgxclient: Config.Config.OnResolved takes a *sql.Tx; set Config.OnResolved instead")
	}
	driver, err := pgxdb.New(ctx, pool)
	if err != nil {
		return nil, fmt.Errorf("pgxclient: %w", err)
	}
	var onResolved func(context.Context, sqldb.Tx, client.Action) error
	if config.OnResolved != nil {
		onResolved = func(ctx context.Context, tx sqldb.Tx, a client.Action) error {
			return config.OnResolved(ctx, tx.Handle().(pgx.Tx), a)
		}
	}
	c, err := open(ctx, driver, config.Config, onResolved)
	if err != nil {
		return nil, err
	}
	return &Client{c}, nil
}

// Prepare is [client.Client.Prepare]: it journals req in tx, so that it commits with the caller's own writes or not at all.
func (c *Client) Prepare(ctx context.Context, tx pgx.Tx, id string, req *http.Request) (client.Action, error) {
	return c.in(tx).Prepare(ctx, nil, id, req)
}

// ApplyTx is [client.Client.ApplyTx]: it records news of an action in tx.
func (c *Client) ApplyTx(ctx context.Context, tx pgx.Tx, id string, u client.Update) (client.Action, error) {
	return c.in(tx).ApplyTx(ctx, nil, id, u)
}

// GetTx is [client.Client.GetTx].
func (c *Client) GetTx(ctx context.Context, tx pgx.Tx, id string) (client.Action, error) {
	return c.in(tx).GetTx(ctx, nil, id)
}

// GetByKeyTx is [client.Client.GetByKeyTx].
func (c *Client) GetByKeyTx(ctx context.Context, tx pgx.Tx, key string) (client.Action, error) {
	return c.in(tx).GetByKeyTx(ctx, nil, key)
}

// in returns a client that uses tx in place of the *sql.Tx that it is given.
func (c *Client) in(tx pgx.Tx) *client.Client {
	return adopting(c.Client, func(*sql.Tx) (sqldb.Tx, error) { return pgxdb.Adopt(tx) })
}
