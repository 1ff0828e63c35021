package client_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	_ "modernc.org/sqlite"

	"github.com/idempotency/idempotency/client"
)

// openJournal returns a database in memory. A real journal must outlive the process.
func openJournal() *sql.DB {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		log.Panic(err)
	}
	db.SetMaxOpenConns(1) // each connection would have a database of its own
	return db
}

// startAPI starts a remote that loses its first few replies.
func startAPI(lost int32) *httptest.Server {
	var requests atomic.Int32
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) <= lost {
			panic(http.ErrAbortHandler)
		}
		fmt.Fprint(w, `{"id":"pay_1"}`)
	}))
}

func Example() {
	ctx, db, api, token := context.Background(), openJournal(), startAPI(1), "test-token"
	defer db.Close()
	defer api.Close()

	c, err := client.New(ctx, db, client.Config{
		Account:       "acct_1",
		KeyLifetime:   24 * time.Hour, // how long the API remembers a key
		KeepTryingFor: 24 * time.Hour, // how long Run retries in an outage
		Authorize: func(req *http.Request, _ time.Time) error {
			req.Header.Set("Authorization", "Bearer "+token)
			return nil
		},
	})
	if err != nil {
		log.Panic(err)
	}
	req, err := http.NewRequest(http.MethodPost, api.URL+"/payments", strings.NewReader("amount=500"))
	if err != nil {
		log.Panic(err)
	}

	action, err := c.Do(ctx, "pay-invoice-42", req)
	switch {
	case err == nil && action.State == client.Acknowledged:
		fmt.Println("accepted, but not paid yet: a webhook or Lookup will tell")
	case err == nil:
		fmt.Printf("%s after %d attempts: %s\n", action.State, action.Attempts, action.Result.Body)
	case errors.Is(err, client.ErrRejected):
		fmt.Println("not paid, and it will not be")
	case errors.Is(err, client.ErrUnknown) && action.ID == "":
		fmt.Println("perhaps not journalled: call Do again, with the same ID")
	case errors.Is(err, client.ErrUnknown), errors.Is(err, client.ErrPending):
		fmt.Println("not settled: leave it to Run, and do not pay under another ID")
	default:
		log.Panic(err)
	}
	// Output: terminal after 2 attempts: {"id":"pay_1"}
}

func ExampleClient_Prepare() {
	ctx, db, api := context.Background(), openJournal(), startAPI(1)
	defer db.Close()
	defer api.Close()
	if _, err := db.ExecContext(ctx, "CREATE TABLE orders (id TEXT, payment TEXT)"); err != nil {
		log.Panic(err)
	}
	c, err := client.New(ctx, db, client.Config{
		KeyLifetime: 24 * time.Hour,
		OnResolved: func(ctx context.Context, tx *sql.Tx, a client.Action) error {
			_, err := tx.ExecContext(ctx, "UPDATE orders SET payment = $1 WHERE id = $2", a.State, a.ID)
			return err
		},
	})
	if err != nil {
		log.Panic(err)
	}

	// The order and the intent to charge for it commit together.
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		log.Panic(err)
	}
	if _, err := tx.ExecContext(ctx, "INSERT INTO orders VALUES ('order-1', 'due')"); err != nil {
		log.Panic(err)
	}
	if _, err := c.Prepare(ctx, tx, "order-1", post(api.URL+"/payments", "amount=500")); err != nil {
		log.Panic(err)
	}
	if err := tx.Commit(); err != nil {
		log.Panic(err)
	}

	if _, err := c.Send(ctx, "order-1"); err != nil { // after a crash, Run would send it
		log.Panic(err)
	}
	var payment string
	if err := db.QueryRowContext(ctx, "SELECT payment FROM orders").Scan(&payment); err != nil {
		log.Panic(err)
	}
	fmt.Println(payment)
	// Output: terminal
}

// The remote has no keys, so a lost reply cannot be retried. News from elsewhere settles the action.
func ExampleClient_Apply() {
	ctx, db, api := context.Background(), openJournal(), startAPI(1)
	defer db.Close()
	defer api.Close()
	c, err := client.New(ctx, db, client.Config{})
	if err != nil {
		log.Panic(err)
	}
	action, err := c.Do(ctx, "order-1", post(api.URL+"/orders", "buy=10"))
	fmt.Println(action.State, errors.Is(err, client.ErrUnknown))

	action, err = c.Apply(ctx, "order-1", client.Update{
		State:  client.Terminal,
		Result: client.Result{Body: []byte("on the statement of 3 March")},
	})
	fmt.Println(action.State, err)

	action, err = c.Apply(ctx, "order-1", client.Update{State: client.Acknowledged}) // late, and ignored
	fmt.Println(action.State, err)
	// Output:
	// unknown true
	// terminal <nil>
	// terminal <nil>
}

// The remote has no keys, but can be asked about an order.
func ExampleClient_Reconcile() {
	ctx, db, api := context.Background(), openJournal(), startAPI(1)
	defer db.Close()
	defer api.Close()
	searchIsUp := false
	c, err := client.New(ctx, db, client.Config{
		Lookup: func(context.Context, client.Action) (client.Update, bool, error) {
			if !searchIsUp {
				return client.Update{}, false, errors.New("the order search is down")
			}
			return client.Update{State: client.Terminal}, true, nil
		},
	})
	if err != nil {
		log.Panic(err)
	}
	action, _ := c.Do(ctx, "order-1", post(api.URL+"/orders", "buy=10"))
	fmt.Println(action.State)

	searchIsUp = true
	if err := c.Reconcile(ctx); err != nil {
		log.Panic(err)
	}
	action, err = c.Get(ctx, "order-1")
	fmt.Println(action.State, action.Attempts, err)
	// Output:
	// unknown
	// terminal 1 <nil>
}

func ExampleConfig_stripe() {
	ctx, db, api, secretKey := context.Background(), openJournal(), startAPI(0), "test-key"
	defer db.Close()
	defer api.Close()

	c, err := client.New(ctx, db, client.Config{
		Account:       "stripe",
		KeyLifetime:   24 * time.Hour,
		KeepTryingFor: 24 * time.Hour,
		Authorize: func(req *http.Request, _ time.Time) error {
			req.Header.Set("Authorization", "Bearer "+secretKey)
			return nil
		},
	})
	if err != nil {
		log.Panic(err)
	}
	action, err := c.Do(ctx, "refund-7", post(api.URL+"/v1/refunds", "charge=ch_1"))
	fmt.Println(action.State, err)
	// Output: terminal <nil>
}

func ExampleConfig_payPal() {
	ctx, db, api := context.Background(), openJournal(), startAPI(0)
	defer db.Close()
	defer api.Close()
	accessToken := func(context.Context) (string, error) { return "test-token", nil }

	c, err := client.New(ctx, db, client.Config{
		Account:       "paypal",
		Header:        "PayPal-Request-Id",
		KeyLifetime:   6 * time.Hour,
		KeepTryingFor: 6 * time.Hour,
		Authorize: func(req *http.Request, _ time.Time) error {
			token, err := accessToken(req.Context())
			req.Header.Set("Authorization", "Bearer "+token)
			return err
		},
	})
	if err != nil {
		log.Panic(err)
	}
	action, err := c.Do(ctx, "capture-7", post(api.URL+"/v2/checkout/orders/7/capture", "{}"))
	fmt.Println(action.State, err)
	// Output: terminal <nil>
}

// Square takes its key in the body, which the journal keeps and every attempt repeats.
func ExampleConfig_square() {
	ctx, db, api, accessToken := context.Background(), openJournal(), startAPI(0), "test-token"
	defer db.Close()
	defer api.Close()

	c, err := client.New(ctx, db, client.Config{
		Account:       "square",
		KeyLifetime:   time.Hour,
		KeepTryingFor: time.Hour,
		Authorize: func(req *http.Request, _ time.Time) error {
			req.Header.Set("Authorization", "Bearer "+accessToken)
			return nil
		},
	})
	if err != nil {
		log.Panic(err)
	}
	id := "pay-invoice-42"
	body, err := json.Marshal(map[string]any{
		"idempotency_key": id,
		"source_id":       "cnon:card-nonce-ok",
		"amount_money":    map[string]any{"amount": 500, "currency": "USD"},
	})
	if err != nil {
		log.Panic(err)
	}
	req := post(api.URL+"/v2/payments", string(body))
	req.Header.Set("Content-Type", "application/json")
	action, err := c.Do(ctx, id, req)
	fmt.Println(action.State, err)
	// Output: terminal <nil>
}

// This remote reports a refusal inside a 200.
func ExampleConfig_classify() {
	ctx, db := context.Background(), openJournal()
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Order-Status", "refused")
	}))
	defer db.Close()
	defer api.Close()

	c, err := client.New(ctx, db, client.Config{
		Classify: func(r client.Result) client.Category {
			if r.Header.Get("Order-Status") == "refused" {
				return client.CategoryValidation
			}
			return "" // the default
		},
	})
	if err != nil {
		log.Panic(err)
	}
	action, err := c.Do(ctx, "order-1", post(api.URL+"/orders", "buy=10"))
	fmt.Println(action.State, errors.Is(err, client.ErrRejected))
	// Output: rejected true
}

// The remote has no keys, so an operator looks for the order there.
func ExampleClient_Settle() {
	ctx, db, api := context.Background(), openJournal(), startAPI(1)
	defer db.Close()
	defer api.Close()
	c, err := client.New(ctx, db, client.Config{VerdictDelay: -1})
	if err != nil {
		log.Panic(err)
	}
	action, _ := c.Do(ctx, "order-1", post(api.URL+"/orders", "buy=10"))
	fmt.Println(action.State)

	_, err = c.Settle(ctx, "order-1", client.Verdict{Kind: client.VerdictConfirm, By: "ana", Reason: "on the statement of 3 March"})
	if err != nil {
		log.Panic(err)
	}
	action, err = c.Send(ctx, "order-1") // or leave it to Run
	fmt.Println(action.State, err)
	// Output:
	// unknown
	// terminal <nil>
}
