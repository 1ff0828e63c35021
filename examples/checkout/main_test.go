package main

import (
	"crypto/rand"
	"database/sql"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/crashtest"
	"github.com/idempotency/idempotency/examples/checkout/partners"
)

// A result is what one checkout has done.
type result struct{ status, reserved, charges, shipments, orders int }

func TestCheckoutSurvivesCrashes(t *testing.T) {
	crashTest(t, "ann", result{status: http.StatusCreated, reserved: 1, charges: 1, shipments: 1, orders: 1})
}

func TestADeclinedCardFreesTheStock(t *testing.T) {
	crashTest(t, partners.Broke, result{status: http.StatusPaymentRequired})
}

func crashTest(t *testing.T, customer string, want result) {
	db, err := sql.Open("sqlite", ":memory:")
	require.NoError(t, err)
	defer db.Close()
	db.SetMaxOpenConns(1)
	store, err := openStore(t.Context(), db)
	require.NoError(t, err)

	crashtest.Run(t, func(t *testing.T) crashtest.Scenario {
		_, err := db.Exec(`DELETE FROM orders; UPDATE stock SET units = 100`)
		require.NoError(t, err)
		fake := new(partners.Fake)
		request := httptest.NewRequest(http.MethodPost, "/checkout?item=book", nil)
		request.Header.Set("Customer", customer)
		request.Header.Set("Idempotency-Key", rand.Text()) // the trials share the store

		return crashtest.Scenario{
			Store: store, Remote: fake, Request: request,
			Handler: func(p *crashtest.Process) (http.Handler, error) {
				handler, _, err := newServer(p.Store, partners.Client{HTTP: p.Client, URL: "http://partners.test"}, p.Logger)
				return handler, err
			},
			Check: func(o crashtest.Outcome) error {
				charges, shipments := fake.Of(customer)
				got := result{status: o.Status, charges: len(charges), shipments: len(shipments)}
				err := db.QueryRow(`SELECT 100 - units, (SELECT count(*) FROM orders) FROM stock`).Scan(&got.reserved, &got.orders)
				if err == nil && got != want {
					return fmt.Errorf("%+v", got)
				}
				return err
			},
		}
	})
}
