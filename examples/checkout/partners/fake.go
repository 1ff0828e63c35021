package partners

import (
	"crypto/rand"
	"io"
	"net/http"
	"slices"
	"sync"
)

// Broke is the customer whose card is declined.
const Broke = "broke"

// A Fake plays the provider and the carrier. The zero value is ready.
type Fake struct {
	mu                 sync.Mutex
	charges, shipments []entry
}

type entry struct{ id, key, customer string }

func (f *Fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	customer, key, reference := r.FormValue("customer"), r.Header.Get("Idempotency-Key"), r.FormValue("reference")
	var id string
	switch r.Method + " " + r.URL.Path {
	case "POST /charges":
		if customer == Broke {
			w.WriteHeader(http.StatusPaymentRequired)
			return
		}
		if id = find(f.charges, key); id == "" {
			id = "ch_" + rand.Text()[:8]
			f.charges = append(f.charges, entry{id, key, customer})
		}
	case "POST /shipments":
		id = "sh_" + rand.Text()[:8]
		f.shipments = append(f.shipments, entry{id, reference, customer})
	case "GET /shipments":
		id = find(f.shipments, reference)
	}
	if id == "" {
		w.WriteHeader(http.StatusNotFound)
	}
	_, _ = io.WriteString(w, id) // the caller may be dead
}

func find(entries []entry, key string) string {
	if i := slices.IndexFunc(entries, func(e entry) bool { return e.key == key }); i >= 0 && key != "" {
		return entries[i].id
	}
	return ""
}

// Of returns the IDs of a customer's charges and shipments.
func (f *Fake) Of(customer string) (charges, shipments []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	ids := func(entries []entry) (ids []string) {
		for _, e := range entries {
			if e.customer == customer {
				ids = append(ids, e.id)
			}
		}
		return ids
	}
	return ids(f.charges), ids(f.shipments)
}
