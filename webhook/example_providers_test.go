package webhook_test

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/idempotency/idempotency/webhook"
)

// announcing returns p's endpoint on a new inbox, with work that prints the event.
func announcing(db *sql.DB, p webhook.Provider) http.Handler {
	inbox, err := webhook.New(context.Background(), db, webhook.Config{})
	if err != nil {
		log.Panic(err)
	}
	return inbox.Handler(p, func(_ context.Context, _ *sql.Tx, ev webhook.Event) error {
		fmt.Printf("work on %s %s %q\n", ev.Provider, ev.ID, ev.Type)
		return nil
	})
}

// While a secret is being replaced, both are good.
func ExampleStripe() {
	db, newSecret, oldSecret := openShop(), "whsec_new", "whsec_old"
	defer db.Close()

	handler := announcing(db, webhook.Stripe(newSecret, oldSecret))
	for _, key := range []string{"a guess", oldSecret, newSecret} {
		event := signStripe(key, time.Now(), `{"id": "evt_1", "type": "invoice.paid"}`)
		fmt.Println("status", deliver(handler, "/", event))
	}
	// Output:
	// status 401
	// work on stripe evt_1 "invoice.paid"
	// status 200
	// status 200
}

func ExampleGitHub() {
	db := openShop()
	defer db.Close()

	handler := announcing(db, webhook.GitHub(secret))
	event := signGitHub(secret, "delivery-1", `{"ref": "refs/heads/main"}`).with("X-GitHub-Event", "push")
	fmt.Println("status", deliver(handler, "/", event))
	fmt.Println("redelivered", deliver(handler, "/", event))
	// Output:
	// work on github delivery-1 "push"
	// status 200
	// redelivered 200
}

func ExamplePayPal() {
	db := openShop()
	defer db.Close()

	handler := announcing(db, webhook.PayPal(webhook.PayPalConfig{
		WebhookID: webhookID,
		Client:    inMemoryPayPal(new(int)), // leave this out to fetch PayPal's own certificates
	}))
	for _, addressee := range []string{"another merchant's webhook", webhookID} {
		event := signPayPal(addressee, time.Now(), `{"id": "WH-1", "event_type": "PAYMENT.CAPTURE.COMPLETED"}`)
		fmt.Println("status", deliver(handler, "/", event))
	}
	// Output:
	// status 401
	// work on paypal WH-1 "PAYMENT.CAPTURE.COMPLETED"
	// status 200
}

// The server is behind a proxy, and sees neither the host nor the path that Twilio signed.
func ExampleTwilio() {
	db := openShop()
	defer db.Close()

	handler := announcing(db, webhook.Twilio("https://example.com/hooks/sms", secret))
	event := signTwilio(secret, "token-1", "https://example.com/hooks/smsBodyHello", "", "Body=Hello")
	fmt.Println("status", deliver(handler, "/sms", event))
	// Output:
	// work on twilio token-1 ""
	// status 200
}

func ExampleStandard() {
	db := openShop()
	defer db.Close()

	mailer := webhook.Standard(secret)
	mailer.Name = "mailer" // each sender has IDs of its own

	event := signStandard("webhook", standardKey, "msg_1", time.Now(), `{"type": "email.bounced"}`)
	fmt.Println("status", deliver(announcing(db, mailer), "/", event))
	// Output:
	// work on mailer msg_1 "email.bounced"
	// status 200
}

// Each item of a batch is an event.
func ExampleAdyen() {
	db := openShop()
	defer db.Close()

	handler := announcing(db, webhook.Adyen(adyenKey))
	fmt.Println("status", deliver(handler, "/", adyenBatch(authorised("a"), authorised("b"))))
	fmt.Println("status", deliver(handler, "/", adyenBatch(authorised("b"), authorised("c"))))
	// Output:
	// work on adyen AUTHORISATION:a:true "AUTHORISATION"
	// work on adyen AUTHORISATION:b:true "AUTHORISATION"
	// status 200
	// work on adyen AUTHORISATION:c:true "AUTHORISATION"
	// status 200
}

func ExampleSlack() {
	db := openShop()
	defer db.Close()

	handler := announcing(db, webhook.Slack(secret))
	fmt.Println("reply", answer(handler, signSlack(secret, time.Now(), `{"type": "url_verification", "challenge": "3eZbrw1a"}`)))
	event := signSlack(secret, time.Now(), `{"type": "event_callback", "event_id": "Ev1", "event": {"type": "app_mention"}}`)
	fmt.Println("status", deliver(handler, "/", event))
	// Output:
	// reply 3eZbrw1a
	// work on slack Ev1 "app_mention"
	// status 200
}

// Shopify does not sign its ID header. On an endpoint for one topic, such as orders/create,
// the order's own ID is signed, and says which event this is.
func ExampleShopify() {
	db := openShop()
	defer db.Close()

	shopify := webhook.Shopify(secret)
	shopify.ID = func(_ *http.Request, body []byte) (string, error) {
		var order struct{ ID json.Number }
		if json.Unmarshal(body, &order) != nil || order.ID == "" {
			return "", errors.New("the body has no id")
		}
		return "order:" + order.ID.String(), nil
	}

	handler := announcing(db, shopify)
	event := signShopify(secret, "delivery-1", `{"id": 820982911946154508}`).with("X-Shopify-Topic", "orders/create")
	fmt.Println("status", deliver(handler, "/", event))
	fmt.Println("under another ID", deliver(handler, "/", event.with("X-Shopify-Webhook-Id", "made up")))
	// Output:
	// work on shopify order:820982911946154508 "orders/create"
	// status 200
	// under another ID 200
}

func ExampleSquare() {
	db := openShop()
	defer db.Close()

	handler := announcing(db, webhook.Square("https://example.com/square", secret))
	event := signSquare(secret, "https://example.com/square", `{"event_id": "6a8f5f28", "type": "payment.updated"}`)
	fmt.Println("status", deliver(handler, "/", event))
	// Output:
	// work on square 6a8f5f28 "payment.updated"
	// status 200
}

func ExamplePaddle() {
	db := openShop()
	defer db.Close()

	event := signPaddle(secret, time.Now(), `{"event_id": "evt_01", "event_type": "transaction.completed"}`)
	fmt.Println("status", deliver(announcing(db, webhook.Paddle(secret)), "/", event))
	// Output:
	// work on paddle evt_01 "transaction.completed"
	// status 200
}

// A sender that puts one event on each line, and wants an answer in JSON.
func ExampleProvider_batches() {
	db := openShop()
	defer db.Close()

	p := webhook.Stripe(secret) // this sender signs as Stripe does
	p.Name = "warehouse"
	p.Split = func(_ *http.Request, body []byte) ([][]byte, error) {
		return bytes.Split(bytes.TrimSpace(body), []byte("\n")), nil // one event on each line
	}
	p.Reply = func(*http.Request, []byte) (contentType string, reply []byte) {
		return "application/json", []byte(`{"received": true}`)
	}

	fmt.Println(answer(announcing(db, p), signStripe(secret, time.Now(), "{\"id\": \"1\"}\n{\"id\": \"2\"}\n")))
	// Output:
	// work on warehouse 1 ""
	// work on warehouse 2 ""
	// {"received": true}
}

func answer(h http.Handler, d delivery) string {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, d.request(context.Background(), "http://localhost"))
	return w.Body.String()
}
