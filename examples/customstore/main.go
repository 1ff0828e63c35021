// Command customstore sends a payment, its retry and a changed amount through the middleware,
// on a store of its own. To use another database, keep store.go and entry.go, and write a [Table].
// Keep notebook.go too if you need steps or package admin.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"

	"github.com/idempotency/idempotency"
)

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	mw, err := idempotency.New(idempotency.Config{
		Store:  Store{Table: newMapTable()},
		UserID: idempotency.UserFromHeader("X-Api-Key"),
	})
	if err != nil {
		return err
	}
	var charges atomic.Int64
	server := httptest.NewServer(mw.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", fmt.Sprintf("/payments/%d", charges.Add(1)))
		w.WriteHeader(http.StatusCreated)
	})))
	defer server.Close()

	for _, body := range []string{"amount=100", "amount=100", "amount=999"} {
		req, err := http.NewRequest(http.MethodPost, server.URL+"/payments", strings.NewReader(body))
		if err != nil {
			return err
		}
		req.Header.Set("X-Api-Key", "demo")
		req.Header.Set("Idempotency-Key", "order-1")
		resp, err := server.Client().Do(req)
		if err != nil {
			return err
		}
		resp.Body.Close()
		fmt.Fprintf(out, "%s: %d location=%q charges=%d\n", body, resp.StatusCode, resp.Header.Get("Location"), charges.Load())
	}
	return nil
}
