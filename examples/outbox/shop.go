package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/sqlstore"
	"github.com/idempotency/idempotency/webhook"
)

const priceCents = 2500

type shop struct {
	routes      *http.ServeMux
	charges     *client.Client
	providerURL string
}

func newShop(ctx context.Context, db *sql.DB, providerURL, apiKey, webhookSecret string) (*shop, error) {
	_, err := db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS orders (
		id TEXT PRIMARY KEY, status TEXT NOT NULL, price_cents INTEGER NOT NULL, paid_cents INTEGER NOT NULL)`)
	if err != nil {
		return nil, err
	}
	store, err := sqlstore.New(ctx, db, sqlstore.Config{})
	if err != nil {
		return nil, err
	}
	mw, err := idempotency.New(idempotency.Config{
		Store:        store,
		Scope:        idempotency.ScopeIP, // this shop has only guests
		StoreTimeout: 30 * time.Second,    // its one connection is shared with Run
	})
	if err != nil {
		return nil, err
	}
	inbox, err := webhook.New(ctx, db, webhook.Config{})
	if err != nil {
		return nil, err
	}
	charges, err := client.New(ctx, db, client.Config{
		Account:     "provider",
		KeyLifetime: 24 * time.Hour,
		MinBackoff:  time.Hour, // so that the webhook comes before a retry, which would settle it too
		Authorize: func(req *http.Request, _ time.Time) error {
			req.Header.Set("Authorization", "Bearer "+apiKey)
			return nil
		},
		OnResolved: closeOrder,
		Logger:     slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return nil, err
	}

	s := &shop{routes: http.NewServeMux(), charges: charges, providerURL: providerURL}
	s.routes.Handle("POST /orders", mw.Handler(http.HandlerFunc(s.checkOut)))
	s.routes.Handle("POST /webhooks", inbox.Handler(webhook.Stripe(webhookSecret), s.onEvent))
	return s, nil
}

func (s *shop) checkOut(w http.ResponseWriter, r *http.Request) {
	id := "order-" + rand.Text()
	if err := s.createOrder(r.Context(), id); err != nil {
		slog.ErrorContext(r.Context(), "cannot create an order", "error", err)
		idempotency.DoNotStore(r.Context()) // it is rolled back, so the customer may try again
		http.Error(w, "try again", http.StatusServiceUnavailable)
		return
	}
	w.WriteHeader(http.StatusAccepted)
	_, _ = io.WriteString(w, id)
}

// createOrder writes the order and its charge, which commit with the stored response. Run then sends the charge.
func (s *shop) createOrder(ctx context.Context, id string) error {
	form := url.Values{"amount": {strconv.Itoa(priceCents)}, "currency": {"eur"}}
	charge, err := http.NewRequest(http.MethodPost, s.providerURL+"/v1/charges", strings.NewReader(form.Encode()))
	if err != nil {
		return err
	}
	charge.Header.Set("Content-Type", "application/x-www-form-urlencoded")

	tx, err := sqlstore.Tx(ctx)
	if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `INSERT INTO orders VALUES ($1, 'open', $2, 0)`, id, priceCents); err != nil {
		return err
	}
	_, err = s.charges.Prepare(ctx, tx, id, charge)
	return err
}

// onEvent settles the charge that an event is about, in the transaction that records the event.
func (s *shop) onEvent(ctx context.Context, tx *sql.Tx, ev webhook.Event) error {
	state, wanted := map[string]client.State{"charge.succeeded": client.Terminal, "charge.failed": client.Rejected}[ev.Type]
	if !wanted {
		return nil
	}
	var event struct {
		Request struct {
			Key string `json:"idempotency_key"`
		} `json:"request"`
	}
	if err := json.Unmarshal(ev.Payload, &event); err != nil {
		return err
	}

	charge, err := s.charges.GetByKeyTx(ctx, tx, event.Request.Key)
	if errors.Is(err, client.ErrNotFound) {
		return nil // not a charge of ours
	} else if err != nil {
		return err
	}
	_, err = s.charges.ApplyTx(ctx, tx, charge.ID, client.Update{State: state, Result: client.Result{Body: ev.Payload}})
	return err
}

// closeOrder commits once for each charge, whether a reply or a webhook brought the outcome.
func closeOrder(ctx context.Context, tx *sql.Tx, charge client.Action) error {
	update := `UPDATE orders SET status = 'paid', paid_cents = paid_cents + price_cents WHERE id = $1`
	if charge.State == client.Rejected {
		update = `UPDATE orders SET status = 'declined' WHERE id = $1`
	}
	_, err := tx.ExecContext(ctx, update, charge.ID)
	return err
}
