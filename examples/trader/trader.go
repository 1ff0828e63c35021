package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/idempotency/idempotency/client"
)

const orders = 8

type trader struct {
	db        *sql.DB
	client    *client.Client
	transport http.RoundTripper
	out       *log.Logger
}

func newTrader(ctx context.Context, db *sql.DB, transport http.RoundTripper, out io.Writer) (*trader, error) {
	t := &trader{db: db, transport: transport, out: log.New(out, "", 0)}
	_, err := db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS settlements (id TEXT, state TEXT, source TEXT)`)
	if err != nil {
		return nil, err
	}
	// No KeyLifetime, since the exchange has no keys. The times suit a demonstration.
	t.client, err = client.New(ctx, db, client.Config{
		Account:      "desk-1",
		HTTPClient:   &http.Client{Transport: transport, Timeout: 2 * time.Second},
		MinBackoff:   50 * time.Millisecond,
		SettleTime:   500 * time.Millisecond,
		SendWithin:   10 * time.Minute,
		Lookup:       t.lookUp,
		OnResolved:   settle,
		UnknownAfter: 2 * time.Second,
		OnUnknown: func(_ context.Context, a client.Action) {
			t.out.Printf("ALERT: %s is unknown; ask the exchange, then: trader resolve %[1]s terminal|rejected", a.ID)
		},
		Logger: slog.New(slog.DiscardHandler),
	})
	return t, err
}

// trade places the day's orders. Their IDs are the same on every run, so a restart resumes them.
func (t *trader) trade(ctx context.Context) error {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	background.Go(func() { stop(t.client.Run(ctx)) })
	background.Go(func() { stop(t.follow(ctx)) })

	for n := 1; n <= orders; n++ {
		if err := t.place(ctx, fmt.Sprintf("order-%d", n)); err != nil {
			return err
		}
	}
	for {
		unresolved, err := t.client.Unresolved(ctx)
		if err != nil {
			return errors.Join(context.Cause(ctx), err)
		}
		if !slices.ContainsFunc(unresolved, func(a client.Action) bool { return a.AlertedAt.IsZero() }) {
			return t.printSettlements(ctx)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (t *trader) place(ctx context.Context, id string) error {
	form := url.Values{"id": {id}, "symbol": {"ACME"}, "quantity": {"10"}}
	req, err := http.NewRequest(http.MethodPost, exchangeURL+"/orders", strings.NewReader(form.Encode()))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	a, err := t.client.Do(ctx, id, req)
	if a.ID == "" || errors.Is(err, client.ErrMismatch) {
		return err
	}
	t.out.Printf("placed %s: %s", id, a.State) // Run and the stream take it from here
	return nil
}

func (t *trader) lookUp(ctx context.Context, a client.Action) (client.Update, bool, error) {
	resp, err := t.get(ctx, "/orders/"+url.PathEscape(a.ID))
	if err != nil {
		return client.Update{}, false, err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusNotFound:
		return client.Update{}, false, nil
	case http.StatusOK:
		var r report
		err := json.NewDecoder(resp.Body).Decode(&r)
		return r.update("polling"), true, err
	default: // not the same as "not found", which would place the order again
		return client.Update{}, false, errors.New(resp.Status)
	}
}

// follow applies the stream's updates in whatever order they come.
func (t *trader) follow(ctx context.Context) error {
	resp, err := t.get(ctx, "/stream")
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	for stream := json.NewDecoder(resp.Body); ; {
		var r report
		if err := stream.Decode(&r); err != nil {
			return err
		}
		if _, err := t.client.Apply(ctx, r.ID, r.update("the stream")); err != nil {
			return err
		}
	}
}

func (t *trader) get(ctx context.Context, path string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, exchangeURL+path, nil)
	if err != nil {
		return nil, err
	}
	return t.transport.RoundTrip(req)
}

func (r report) update(source string) client.Update {
	state := client.Acknowledged
	if r.Status == "filled" {
		state = client.Terminal
	}
	return client.Update{State: state, Sequence: r.Sequence, Result: client.Result{Body: []byte(source)}}
}

// settle commits once for each order, whoever learns its outcome.
func settle(ctx context.Context, tx *sql.Tx, a client.Action) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO settlements VALUES (?, ?, ?)`, a.ID, a.State, string(a.Result.Body))
	return err
}

func (t *trader) printSettlements(ctx context.Context) error {
	rows, err := t.db.QueryContext(ctx, `SELECT id, state, source FROM settlements ORDER BY id`)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var id, state, source string
		if err := rows.Scan(&id, &state, &source); err != nil {
			return err
		}
		t.out.Printf("settled %s: %s, from %s", id, state, source)
	}
	return rows.Err()
}

func (t *trader) list(ctx context.Context) error {
	for a, err := range t.client.ListUnresolved(ctx) {
		if err != nil {
			return err
		}
		t.out.Printf("%s: %s, attempts: %d", a.ID, a.State, a.Attempts)
	}
	return nil
}

func (t *trader) resolve(ctx context.Context, id string, state client.State) error {
	if state != client.Terminal && state != client.Rejected {
		return fmt.Errorf("the state must be terminal or rejected, not %q", state)
	}
	a, err := t.client.Apply(ctx, id, client.Update{State: state, Result: client.Result{Body: []byte("an operator")}})
	if err != nil {
		return err
	}
	if a.State != state {
		return fmt.Errorf("%s is already %s; the contradiction is on record", id, a.State)
	}
	t.out.Printf("%s: %s", id, a.State)
	return nil
}
