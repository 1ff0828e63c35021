// The provider charges a card at once, but takes five seconds to say so.
package main

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"log"
	"net/http"
	"sync"
	"time"
)

var charges sync.Map // their IDs, by idempotency key

func charge(w http.ResponseWriter, r *http.Request) {
	key := cmp.Or(r.Header.Get("Idempotency-Key"), rand.Text())
	id, seen := charges.LoadOrStore(key, "ch_"+rand.Text()[:6])
	if !seen {
		log.Printf("CHARGED %q: %s", r.FormValue("customer"), id)
		time.Sleep(5 * time.Second)
	}
	fmt.Fprint(w, id)
}

func main() {
	log.Fatal(http.ListenAndServe("localhost:8081", http.HandlerFunc(charge)))
}
