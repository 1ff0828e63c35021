package client

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/idempotency/idempotency/client/internal/bridge"
	"github.com/idempotency/idempotency/client/internal/decide"
	"github.com/idempotency/idempotency/internal/sqldb"
)

// A Client sends one account's actions and keeps their journal. It is safe for concurrent use,
// and any number of Clients, in any number of processes, may share an account.
type Client struct {
	config  Config
	rules   decide.Rules
	journal journal
	clocks  *remoteClocks

	// These two differ with the driver.
	onResolved func(context.Context, sqldb.Tx, Action) error // or nil
	adopt      func(*sql.Tx) (sqldb.Tx, error)
}

// New returns a Client whose journal is in db, which is PostgreSQL, MySQL, MariaDB or SQLite.
// It creates or upgrades the tables, unless [Config.SkipMigrations] is set.
func New(ctx context.Context, db *sql.DB, config Config) (*Client, error) {
	driver, err := sqldb.FromSQL(db)
	if err != nil {
		return nil, fmt.Errorf("client: %w", err)
	}
	var onResolved func(context.Context, sqldb.Tx, Action) error
	if config.OnResolved != nil {
		onResolved = func(ctx context.Context, tx sqldb.Tx, a Action) error {
			return config.OnResolved(ctx, tx.Handle().(*sql.Tx), a)
		}
	}
	c, err := open(ctx, driver, config, onResolved)
	if err != nil {
		return nil, err
	}
	return adopting(c, sqldb.Adopt), nil
}

func init() { bridge.Open, bridge.Adopting = open, adopting }

// open returns a Client that takes no *sql.Tx.
func open(ctx context.Context, driver sqldb.Driver, config Config, onResolved func(context.Context, sqldb.Tx, Action) error) (*Client, error) {
	if err := config.resolve(); err != nil {
		return nil, fmt.Errorf("client: %w", err)
	}
	schema := sqldb.Schema{Name: "client", Migrations: files, Statements: files}
	db, err := sqldb.Open(ctx, driver, schema, sqldb.Options{SkipMigrations: config.SkipMigrations})
	if err != nil {
		return nil, fmt.Errorf("client: %w", err)
	}
	if room := int64(db.MaxValue()); room < maxStoredBytes { // one statement carries a request, or three results, and their headers
		config.MaxRequestBytes, config.MaxResponseBytes = min(config.MaxRequestBytes, room/4*3), min(config.MaxResponseBytes, room/4)
	}
	refuse := func(*sql.Tx) (sqldb.Tx, error) {
		return nil, errors.New("client: this Client is pgxclient's, and needs a pgx.Tx")
	}
	return &Client{config, config.rules(), journal{db, config.Account, config.Cipher}, new(remoteClocks), onResolved, refuse}, nil
}

// adopting returns a copy of c that finds the user's transaction with adopt.
func adopting(c *Client, adopt func(*sql.Tx) (sqldb.Tx, error)) *Client {
	bound := *c
	bound.adopt = adopt
	return &bound
}

// Account returns [Config.Account].
func (c *Client) Account() string { return c.config.Account }

// Do journals req as the action named id and sends it, retrying while that is safe. The same id
// again resumes the action or returns its result; with another request it is [ErrMismatch].
//
// The error is nil if the action is Acknowledged or Terminal. Otherwise it is [ErrRejected],
// [ErrUnknown] or [ErrPending], or says why the id or the request was refused before anything
// was journalled. ctx ends the call but not the action, which Reconcile takes up.
// But if the Action has no ID, it may not be in the journal: after ErrUnknown, call Do again.
// Do reads and closes req's body, and ignores req's own context.
//
// Inside a transaction use [Client.Prepare]. Do returns an error where it could only wait for that transaction.
func (c *Client) Do(ctx context.Context, id string, req *http.Request) (Action, error) {
	request, err := c.capture(id, req)
	if err = cmp.Or(err, c.journal.checkWrite(ctx)); err != nil {
		return Action{}, err
	}
	r, err := c.create(ctx, connection{c.journal.db, lockWaitOf(id)}, id, request)
	switch {
	case errors.Is(err, ErrMismatch):
		return r.action(), err
	case err != nil: // the journal may hold the action all the same, from this call or an earlier one
		return Action{}, fmt.Errorf("%w: %q may not be in the journal, so call Do again: %w", ErrUnknown, id, err)
	}
	return c.send(ctx, r)
}

// Prepare journals req as the action named id in tx, so that it commits with the caller's own
// writes or not at all. After the commit [Client.Send] sends it, or [Client.Run] does within about
// a second. The same id again returns the action as it stands, or [ErrMismatch].
func (c *Client) Prepare(ctx context.Context, tx *sql.Tx, id string, req *http.Request) (Action, error) {
	request, err := c.capture(id, req)
	if err != nil {
		return Action{}, err
	}
	own, err := c.join(ctx, tx)
	if err != nil {
		return Action{}, err
	}
	preparedSlot(id).Store(id)
	return actionOf(c.create(ctx, own, id, request))
}

// join returns the user's transaction, to write in. It refuses one that the database has ended by itself.
func (c *Client) join(ctx context.Context, tx *sql.Tx) (sqldb.Tx, error) {
	own, err := c.adopt(tx)
	if db := c.journal.db; err == nil && db.Has("in_transaction") {
		if _, err := own.Run(ctx, db.Script("in_transaction", nil)); err != nil {
			return nil, fmt.Errorf("client: the transaction has ended, as it does after a deadlock: %w", err)
		}
	}
	return own, err
}

// Send sends a prepared action now, or resumes it. It returns what [Client.Do] does, or
// [ErrNotFound], also for an action whose transaction has not committed.
func (c *Client) Send(ctx context.Context, id string) (Action, error) {
	r, err := c.journal.byID(ctx, c.journal.alone(), id)
	switch {
	case errors.Is(err, ErrNotFound): // perhaps because the caller's own transaction has it
		return Action{}, errors.Join(err, c.journal.checkWrite(ctx))
	case err != nil:
		return Action{}, fmt.Errorf("%w: %w", ErrUnknown, err)
	}
	return c.send(ctx, r)
}

// Get returns the action named id, or [ErrNotFound]. Given the context of a webhook's work
// or of [Config.OnResolved], on the same *sql.DB, it reads through that transaction.
func (c *Client) Get(ctx context.Context, id string) (Action, error) {
	return c.get(ctx, c.journal.byID, id)
}

// GetByKey is [Client.Get] for the action that has the key, which providers' events carry.
func (c *Client) GetByKey(ctx context.Context, key string) (Action, error) {
	return c.get(ctx, c.journal.byKey, key)
}

// GetTx is [Client.Get] within tx. It needs no other connection.
func (c *Client) GetTx(ctx context.Context, tx *sql.Tx, id string) (Action, error) {
	return c.getTx(ctx, tx, c.journal.byID, id)
}

// GetByKeyTx is [Client.GetByKey] within tx, such as a webhook's. It needs no other connection.
func (c *Client) GetByKeyTx(ctx context.Context, tx *sql.Tx, key string) (Action, error) {
	return c.getTx(ctx, tx, c.journal.byKey, key)
}

// Prune deletes the account's final actions that have not changed for [Config.Retention], and returns their number.
// It keeps those in conflict, and deletes verdicts after [Config.VerdictRetention]. It works in small
// batches, and any number of processes may call it. Nothing but disk space depends on it.
func (c *Client) Prune(ctx context.Context) (int64, error) {
	if err := c.journal.checkWrite(ctx); err != nil {
		return 0, err
	}
	n, err := c.journal.prune(ctx, "prune", c.config.Retention)
	if err == nil {
		_, err = c.journal.prune(ctx, "prune_verdicts", c.config.VerdictRetention)
	}
	return n, err
}

// create journals a new action, or returns the one that has the ID.
func (c *Client) create(ctx context.Context, q sqldb.Runner, id string, req request) (record, error) {
	key, keyed := newKey(), req
	keyed.header = req.header.Clone()
	keyed.header.Set(c.config.Header, key) // journalled, so that a change of the Config cannot lose or alter the key
	if c.config.QuoteKey {
		keyed.header.Set(c.config.Header, `"`+key+`"`)
	}
	r, err := c.journal.insert(ctx, q, id, key, keyed)
	if err != nil || r.key == key {
		return r, err
	}
	first, err := c.journal.request(ctx, q, r)
	if err != nil {
		return record{}, err
	}
	if part := req.difference(first, r.key); part != "" {
		return r, fmt.Errorf("%w: action %q has another %s", ErrMismatch, id, part)
	}
	return r, nil
}

// A finder reads an action by its ID or its key.
type finder func(context.Context, sqldb.Runner, string) (record, error)

// get reads through the transaction of a callback that ctx is within, which may have the pool's only
// connection. Sending never does, as it must see only what has committed.
func (c *Client) get(ctx context.Context, find finder, name string) (Action, error) {
	if tx := c.journal.db.Lent(ctx); tx != nil {
		if r, err := find(ctx, tx, name); !errors.Is(err, sql.ErrTxDone) {
			return r.action(), err
		}
	}
	return actionOf(find(ctx, c.journal.alone(), name))
}

func (c *Client) getTx(ctx context.Context, tx *sql.Tx, find finder, name string) (Action, error) {
	own, err := c.adopt(tx)
	if err != nil {
		return Action{}, err
	}
	return actionOf(find(ctx, own, name))
}

func (c *Client) log(ctx context.Context, level slog.Level, message string, r record, attrs ...slog.Attr) {
	c.config.Logger.LogAttrs(ctx, level, message, append([]slog.Attr{
		slog.String("account", r.account),
		slog.String("id", r.id),
		slog.String("key", r.key),
		slog.String("endpoint", r.endpoint),
	}, attrs...)...)
}
