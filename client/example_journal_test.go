package client_test

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/keyring"
)

// A provider's event carries the key, and settles the action in the transaction that records the event.
func ExampleClient_ApplyTx() {
	ctx, db, api := context.Background(), openJournal(), startAPI(1)
	defer db.Close()
	defer api.Close()
	c, err := client.New(ctx, db, client.Config{})
	if err != nil {
		log.Panic(err)
	}
	lost, _ := c.Do(ctx, "order-1", post(api.URL+"/payments", "amount=500"))
	keyInEvent := lost.Key

	tx, err := db.BeginTx(ctx, nil) // a webhook's work is given one
	if err != nil {
		log.Panic(err)
	}
	action, err := c.GetByKeyTx(ctx, tx, keyInEvent)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(action.ID, action.State)
	if action, err = c.ApplyTx(ctx, tx, action.ID, client.Update{State: client.Terminal}); err != nil {
		log.Panic(err)
	}
	fmt.Println(action.ID, action.State, tx.Commit())
	// Output:
	// order-1 unknown
	// order-1 terminal <nil>
}

// The remote has neither keys nor a lookup, so a lost reply ends in an alert.
func ExampleClient_Run() {
	db, api, alerts := openJournal(), startAPI(1), make(chan client.Action, 1)
	defer db.Close()
	defer api.Close()
	ctx, stop := context.WithCancel(context.Background())
	c, err := client.New(ctx, db, client.Config{
		UnknownAfter: time.Millisecond,
		OnUnknown:    func(_ context.Context, a client.Action) { alerts <- a },
	})
	if err != nil {
		log.Panic(err)
	}
	stopped := make(chan error)
	go func() { stopped <- c.Run(ctx) }()

	if _, err := c.Do(ctx, "order-1", post(api.URL+"/orders", "buy=10")); !errors.Is(err, client.ErrUnknown) {
		log.Panic(err)
	}
	alert := <-alerts
	fmt.Println("alert:", alert.ID, "is", alert.State)
	stop()
	fmt.Println(<-stopped)
	// Output:
	// alert: order-1 is unknown
	// context canceled
}

func ExampleClient_ListUnresolved() {
	ctx, db, api := context.Background(), openJournal(), startAPI(1)
	defer db.Close()
	defer api.Close()
	c, err := client.New(ctx, db, client.Config{})
	if err != nil {
		log.Panic(err)
	}
	for _, id := range []string{"order-1", "order-2"} {
		_, _ = c.Do(ctx, id, post(api.URL+"/orders", "buy=10")) // the first reply is lost
	}

	for a, err := range c.ListUnresolved(ctx) {
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(a.ID, a.State, "can retry:", a.CanRetry)
	}
	// Output: order-1 unknown can retry: false
}

func ExampleClient_Retry() {
	ctx, db, api := context.Background(), openJournal(), startAPI(1)
	defer db.Close()
	defer api.Close()
	c, err := client.New(ctx, db, client.Config{KeyLifetime: 24 * time.Hour, MaxAttempts: 1})
	if err != nil {
		log.Panic(err)
	}
	_, err = c.Do(ctx, "order-1", post(api.URL+"/orders", "buy=10")) // the reply is lost
	fmt.Println(errors.Is(err, client.ErrAttemptsUsedUp))

	action, err := c.Retry(ctx, "order-1")
	if errors.Is(err, client.ErrUnsafeRetry) {
		fmt.Println("nothing was sent: find it at the remote, and call Apply")
	}
	fmt.Println(action.State, action.Attempts)
	// Output:
	// true
	// terminal 2
}

func ExampleClient_Prune() {
	ctx, db, api := context.Background(), openJournal(), startAPI(1)
	defer db.Close()
	defer api.Close()
	c, err := client.New(ctx, db, client.Config{Retention: time.Millisecond}) // yours should be months
	if err != nil {
		log.Panic(err)
	}
	for _, id := range []string{"order-1", "order-2"} {
		action, _ := c.Do(ctx, id, post(api.URL+"/orders", "buy=10"))
		fmt.Println(id, action.State)
	}
	time.Sleep(5 * time.Millisecond)

	pruned, err := c.Prune(ctx) // what is not final stays, however old
	fmt.Println("pruned", pruned, err)
	// Output:
	// order-1 unknown
	// order-2 terminal
	// pruned 1 <nil>
}

func ExampleConfig_cipher() {
	ctx, db, api := context.Background(), openJournal(), startAPI(0)
	defer db.Close()
	defer api.Close()
	key := []byte("32 random bytes, from your vault")

	ring, err := keyring.New(key)
	if err != nil {
		log.Panic(err)
	}
	c, err := client.New(ctx, db, client.Config{KeyLifetime: 24 * time.Hour, Cipher: ring})
	if err != nil {
		log.Panic(err)
	}
	action, err := c.Do(ctx, "order-1", post(api.URL+"/payments", "name=Ada"))
	fmt.Printf("%s %v\n", action.Result.Body, err)
	// Output: {"id":"pay_1"} <nil>
}

// An order that could not leave in time is rejected, not sent late.
func ExampleConfig_sendWithin() {
	ctx, db := context.Background(), openJournal()
	api := httptest.NewServer(answer(http.StatusTooManyRequests, "", "Retry-After", "3600"))
	defer db.Close()
	defer api.Close()

	c, err := client.New(ctx, db, client.Config{SendWithin: 100 * time.Millisecond})
	if err != nil {
		log.Panic(err)
	}
	action, err := c.Do(ctx, "order-1", post(api.URL+"/orders", "buy=10"))
	fmt.Println(action.State, errors.Is(err, client.ErrRejected))
	// Output: rejected true
}

// This remote's clock is an hour ahead. It refuses the first signature, and the second has its time.
func ExampleConfig_authorize() {
	ctx, db, apiSecret := context.Background(), openJournal(), []byte("test-secret")
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		now := time.Now().Add(time.Hour)
		w.Header().Set("Date", now.UTC().Format(http.TimeFormat))
		if signed, err := time.Parse(time.RFC3339, req.Header.Get("Timestamp")); err != nil || now.Sub(signed).Abs() > time.Minute {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer db.Close()
	defer api.Close()

	c, err := client.New(ctx, db, client.Config{
		Authorize: func(req *http.Request, serverNow time.Time) error {
			timestamp := serverNow.UTC().Format(time.RFC3339)
			mac := hmac.New(sha256.New, apiSecret)
			mac.Write([]byte(timestamp))
			_, err := io.Copy(mac, req.Body)
			req.Header.Set("Timestamp", timestamp)
			req.Header.Set("Signature", fmt.Sprintf("%x", mac.Sum(nil)))
			return err
		},
	})
	if err != nil {
		log.Panic(err)
	}
	action, err := c.Do(ctx, "order-1", post(api.URL+"/orders", "buy=10"))
	fmt.Println(action.State, action.Attempts, err)
	// Output: terminal 2 <nil>
}
