package idempotency_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idempotency/idempotency"
)

// accountID stands for what your authentication has found out.
func accountID(*http.Request) (id string, signedIn bool) { return "42", true }

// must is for settings that are known to be valid.
func must(mw *idempotency.Middleware, err error) *idempotency.Middleware {
	if err != nil {
		log.Fatal(err)
	}
	return mw
}

var quiet = slog.New(slog.DiscardHandler)

// send prints the response to a POST.
func send(h http.Handler, key, body string) {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/payments", strings.NewReader(body))
	r.Header.Set("Content-Type", "application/json")
	if key != "" {
		r.Header.Set("Idempotency-Key", key)
	}
	defer func() {
		if recover() != nil {
			fmt.Println("no response")
		}
	}()
	h.ServeHTTP(w, r)
	text := strings.TrimSpace(w.Body.String())
	if _, code, problem := strings.Cut(text, `"code":`); problem {
		text = strings.Trim(code, `"}`)
	}
	if w.Header().Get("Idempotency-Replayed") != "" {
		text += " (replayed)"
	}
	fmt.Println(w.Code, text)
}

func newPayHandler() http.Handler {
	var n int
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		n++
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, "charge %d", n)
	})
}

func Example() {
	mux, pay := http.NewServeMux(), newPayHandler()

	mw, err := idempotency.New(idempotency.Config{Store: idempotency.NewMemoryStore(), UserID: accountID})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("POST /payments", mw.Handler(pay))

	send(mux, "a1", `{"amount": 100, "currency": "eur"}`)
	send(mux, "a1", `{"currency":"eur","amount":100}`)
	send(mux, "a1", `{"amount": 999, "currency": "eur"}`)
	send(mux, "", `{"amount": 100, "currency": "eur"}`)
	// Output:
	// 201 charge 1
	// 201 charge 1 (replayed)
	// 422 idempotency_mismatch
	// 400 idempotency_key_missing
}

// Keys are optional, only POST and PATCH are protected, and a 5xx can be retried.
// That is looser than the default: a handler that fails after its side effect repeats it.
func ExampleConfig_looserPolicy() {
	store := idempotency.NewMemoryStore()
	mw, err := idempotency.New(idempotency.Config{
		Store:          store,
		UserID:         accountID,
		IgnoreEmptyKey: true,
		Methods:        []string{http.MethodPost, http.MethodPatch},
		CacheStatuses:  idempotency.Success | idempotency.Redirection | idempotency.ClientError,
	})
	if err != nil {
		log.Fatal(err)
	}
	h := mw.Handler(newPayHandler())
	send(h, "", `{}`)
	send(h, "", `{}`)
	// Output:
	// 201 charge 1
	// 201 charge 2
}

func ExampleConfig_errorHandler() {
	store := idempotency.NewMemoryStore()
	mw := must(idempotency.New(idempotency.Config{
		Store:  store,
		UserID: accountID,
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err *idempotency.Error) {
			if errors.Is(err, idempotency.ErrMissingKey) {
				http.Error(w, "Please update your app.", err.Status)
				return
			}
			idempotency.WriteProblem(w, r, err)
		},
	}))
	send(mw.Handler(newPayHandler()), "", `{}`)
	// Output: 400 Please update your app.
}

func ExampleConfig_observe() {
	store := idempotency.NewMemoryStore()
	mw := must(idempotency.New(idempotency.Config{
		Store:   store,
		UserID:  accountID,
		Observe: func(_ *http.Request, e idempotency.Event) { fmt.Print(e.Outcome, ": ") },
	}))
	h := mw.Handler(newPayHandler())
	send(h, "a1", `{}`)
	send(h, "a1", `{}`)
	// Output:
	// stored: 201 charge 1
	// replayed: 201 charge 1 (replayed)
}

// The key comes from the body, and only the order counts as the request's content.
func ExampleConfig_keyAndFingerprint() {
	store := idempotency.NewMemoryStore()
	fields := func(r *http.Request) (key, order string, err error) {
		_, err = fmt.Fscan(r.Body, &key, &order)
		return key, order, err
	}
	mw := must(idempotency.New(idempotency.Config{
		Store:  store,
		UserID: accountID,
		Key:    func(r *http.Request) string { key, _, _ := fields(r); return key },
		Fingerprint: func(r *http.Request) ([]byte, error) {
			_, order, err := fields(r)
			return []byte(order), err
		},
	}))
	h := mw.Handler(newPayHandler())
	send(h, "", "a1 order-7 sent-at-12:00")
	send(h, "", "a1 order-7 sent-at-12:01")
	send(h, "", "a1 order-8 sent-at-12:02")
	// Output:
	// 201 charge 1
	// 201 charge 1 (replayed)
	// 422 idempotency_mismatch
}

func ExampleMiddleware_WaitHandler() {
	store := idempotency.NewMemoryStore()
	mw := must(idempotency.New(idempotency.Config{Store: store, UserID: accountID, WaitTimeout: time.Minute}))
	started := make(chan struct{})
	h := mw.WaitHandler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		close(started)
		time.Sleep(20 * time.Millisecond)
		fmt.Fprint(w, "report")
	}))

	original := httptest.NewRequest(http.MethodPost, "/payments", strings.NewReader(`{}`))
	original.Header = http.Header{"Idempotency-Key": {"a1"}, "Content-Type": {"application/json"}}
	go h.ServeHTTP(httptest.NewRecorder(), original)
	<-started
	send(h, "a1", `{}`)
	// Output: 200 report (replayed)
}

func ExampleFromContext() {
	store := idempotency.NewMemoryStore()
	charged := map[string]bool{} // the card provider's books
	mw := must(idempotency.New(idempotency.Config{Store: store, UserID: accountID, Logger: quiet}))
	h := mw.RerunHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		op, _ := idempotency.FromContext(r.Context())
		if op.Recovered && charged[op.ID] {
			fmt.Fprint(w, "charged already")
			return
		}
		charged[op.ID] = true
		panic("a crash after the side effect")
	}))
	send(h, "a1", `{}`)
	send(h, "a1", `{}`)
	// Output:
	// no response
	// 200 charged already
}

func ExampleDoNotStore() {
	store := idempotency.NewMemoryStore()
	busy, pay := true, newPayHandler()
	h := must(idempotency.New(idempotency.Config{Store: store, UserID: accountID})).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if busy {
			idempotency.DoNotStore(r.Context()) // nothing has happened, so a retry may run
			http.Error(w, "try again", http.StatusTooManyRequests)
			return
		}
		pay.ServeHTTP(w, r)
	}))
	send(h, "a1", `{}`)
	busy = false
	send(h, "a1", `{}`)
	// Output:
	// 429 try again
	// 201 charge 1
}

func ExampleMiddleware_Forget() {
	store := idempotency.NewMemoryStore()
	ctx := context.Background()
	mw := must(idempotency.New(idempotency.Config{Store: store, UserID: accountID, Logger: quiet}))
	send(mw.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("a crash") })), "a1", `{}`)
	h := mw.Handler(newPayHandler())
	send(h, "a1", `{}`)

	// An operator has found that the card was not charged.
	if err := mw.Forget(ctx, mw.ID("user:42", "a1")); err != nil {
		log.Fatal(err)
	}
	send(h, "a1", `{}`)
	// Output:
	// no response
	// 409 idempotency_outcome_unknown
	// 201 charge 1
}

func ExampleUserFromHeader() {
	store := idempotency.NewMemoryStore()
	h := must(idempotency.New(idempotency.Config{Store: store, UserID: idempotency.UserFromHeader("X-API-Key")})).Handler(newPayHandler())
	for _, apiKey := range []string{"sk_one", "sk_two", "sk_one"} {
		send(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.Header.Set("X-API-Key", apiKey)
			h.ServeHTTP(w, r)
		}), "a1", `{}`)
	}
	// Output:
	// 201 charge 1
	// 201 charge 2
	// 201 charge 1 (replayed)
}

func ExampleWithMaxBytes() {
	store := idempotency.NewMemoryStore(idempotency.WithMaxBytes(300))
	h := must(idempotency.New(idempotency.Config{Store: store, UserID: accountID, Logger: quiet})).Handler(newPayHandler())
	send(h, "a1", `{}`)
	send(h, "a2", `{}`)
	send(h, "a1", `{}`)
	// Output:
	// 201 charge 1
	// 503 idempotency_store_unavailable
	// 201 charge 1 (replayed)
}

// This example needs a Redis server.
func ExampleNewRedisStore_autoPipeliner() {
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	shared, err := rdb.AutoPipelineWithOptions(&redis.AutoPipelineOptions{Unordered: true, MaxConcurrentBatches: 4, MaxBatchSize: 32})
	if err != nil {
		log.Fatal(err)
	}
	store := idempotency.NewRedisStore(shared)
	if err := store.Check(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// This example needs a Redis server.
func ExampleMiddleware_Shutdown() {
	ctx, server := context.Background(), &http.Server{}

	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	store := idempotency.NewRedisStore(rdb)
	if err := store.Check(ctx); err != nil { // an evicting Redis would forget payments
		log.Fatal(err)
	}
	mw, err := idempotency.New(idempotency.Config{Store: store, UserID: accountID})
	if err != nil {
		log.Fatal(err)
	}

	server.Handler = mw.Handler(newPayHandler())
	// On the way out, in this order:
	if err := errors.Join(server.Shutdown(ctx), mw.Shutdown(ctx), rdb.Close()); err != nil {
		log.Fatal(err)
	}
}
