package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/crashtest"
	"github.com/idempotency/idempotency/examples/tutorial/partners"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/once"
)

func openForTrials(t *testing.T) (*sql.DB, idempotency.Store) {
	db := testdb.SQLite(t)
	conn, store, err := open(t.Context(), strings.Split(db.DSN, "?")[0])
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	conn.SetMaxOpenConns(1)
	_, err = conn.Exec(`PRAGMA synchronous = OFF`)
	require.NoError(t, err)
	return conn, store
}

func request(customer, path string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, path, nil)
	r.Header.Set("Customer", customer)
	r.Header.Set("Idempotency-Key", rand.Text()) // a new one, since the trials share the store
	return r
}

// A direct transport takes a request straight to a handler.
type direct struct{ http.Handler }

func (d direct) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	d.ServeHTTP(w, r)
	return w.Result(), nil
}

func TestOrderSurvivesCrashes(t *testing.T) {
	testenv.Slow(t)
	for name, c := range map[string]struct {
		customer, item string
		pays           bool
		want           partners.Books
	}{
		"shipped":             {"ann", "book", true, partners.Books{Charges: 1, Parcels: 1}},
		"the courier refuses": {"ann", "piano", true, partners.Books{Charges: 1, Refunds: 1}},
		"never paid":          {"ann", "book", false, partners.Books{Charges: 1, Refunds: 1}},
		"declined":            {partners.Broke, "book", false, partners.Books{}},
	} {
		if c.item != "piano" && !testenv.Full() { // that order goes through every step and every undo
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, store := openForTrials(t)
			crashtest.Run(t, func(t *testing.T) crashtest.Scenario {
				_, err := db.Exec(`UPDATE stock SET units = 100`)
				require.NoError(t, err)
				fake := newFake()
				start := func(p *crashtest.Process) (http.Handler, *once.Guard, error) {
					return newServer(t.Context(), db, p.Store, partners.Client{HTTP: p.Client, URL: "http://partners.test"}, p.Logger)
				}
				return crashtest.Scenario{
					Store: store, Remote: fake, Request: request(c.customer, "/orders?item="+c.item),
					OneFault: !testenv.Full(),
					Handler: func(p *crashtest.Process) (http.Handler, error) {
						handler, _, err := start(p)
						return handler, err
					},
					Guard: func(p *crashtest.Process) (*once.Guard, error) {
						_, guard, err := start(p)
						return guard, err
					},
					Signal: func(_ context.Context, p *crashtest.Process) error {
						handler, _, err := start(p)
						if err != nil || !c.pays {
							return err
						}
						fake.Confirm(c.customer)
						return fake.Deliver(&http.Client{Transport: direct{handler}}, "http://shop.test/webhooks")
					},
					Check: func(crashtest.Outcome) error {
						var reserved int
						require.NoError(t, db.QueryRow(`SELECT sum(100 - units) FROM stock`).Scan(&reserved))
						books := fake.Of(c.customer)
						if neverBegan := books == (partners.Books{}); reserved != books.Parcels || books != c.want && !neverBegan {
							return fmt.Errorf("%+v, and %d reserved", books, reserved)
						}
						return nil
					},
				}
			})
		})
	}
}
