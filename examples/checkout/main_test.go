package main

import (
	"crypto/rand"
	"database/sql"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/crashtest"
	"github.com/idempotency/idempotency/examples/checkout/partners"
)

func TestCheckoutSurvivesCrashes(t *testing.T) {
	db, store := open(t)
	crashtest.Run(t, func(t *testing.T) crashtest.Scenario {
		_, err := db.Exec(`DELETE FROM orders; UPDATE stock SET units = 100`)
		require.NoError(t, err)
		fake := new(partners.Fake)
		return crashtest.Scenario{
			Store: store, Remote: fake, Request: buy("ann"),
			Handler: func(p *crashtest.Process) (http.Handler, error) {
				handler, _, err := newServer(p.Store, partners.Client{HTTP: p.Client, URL: "http://partners.test"}, p.Logger)
				return handler, err
			},
			Check: func(o crashtest.Outcome) error {
				if got := count(t, db, fake, "ann"); got != (effects{1, 1, 1, 1}) || o.Status != http.StatusCreated {
					return fmt.Errorf("%+v, and status %d", got, o.Status)
				}
				return nil
			},
		}
	})
}

func TestADeclinedCardFreesTheStock(t *testing.T) {
	db, store := open(t)
	fake := new(partners.Fake)
	remote := httptest.NewServer(fake)
	defer remote.Close()
	handler, _, err := newServer(store, partners.Client{HTTP: remote.Client(), URL: remote.URL}, slog.Default())
	require.NoError(t, err)

	response := httptest.NewRecorder()
	handler.ServeHTTP(response, buy(partners.Broke))
	assert.Equal(t, http.StatusPaymentRequired, response.Code)
	assert.Zero(t, count(t, db, fake, partners.Broke))
}

func open(t *testing.T) (*sql.DB, idempotency.Store) {
	db, err := sql.Open("sqlite", ":memory:")
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	db.SetMaxOpenConns(1)
	store, err := openStore(t.Context(), db)
	require.NoError(t, err)
	return db, store
}

func buy(customer string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/checkout?item=book", nil)
	r.Header.Set("Customer", customer)
	r.Header.Set("Idempotency-Key", rand.Text()) // a new one, since the trials share the store
	return r
}

type effects struct{ reserved, charges, shipments, orders int }

func count(t *testing.T, db *sql.DB, fake *partners.Fake, customer string) effects {
	charges, shipments := fake.Of(customer)
	e := effects{charges: len(charges), shipments: len(shipments)}
	require.NoError(t, db.QueryRow(`SELECT 100 - units, (SELECT count(*) FROM orders) FROM stock`).Scan(&e.reserved, &e.orders))
	return e
}
