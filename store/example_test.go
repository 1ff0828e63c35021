package store_test

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/store"
)

type countingStore struct {
	store.Store
	claims atomic.Int64
}

func (s *countingStore) Acquire(ctx context.Context, c store.Claim) (store.Record, error) {
	s.claims.Add(1)
	return s.Store.Acquire(ctx, c)
}

func (s *countingStore) Unwrap() store.Store { return s.Store }

// A wrapper keeps the optional interfaces of the store inside it by having a method Unwrap.
func ExampleAs() {
	wrapper := &countingStore{Store: idempotency.NewMemoryStore()}
	notebook, ok := store.As[store.Notebook](wrapper)
	fmt.Printf("%T %t\n", notebook, ok)
	// Output: *idempotency.MemoryStore true
}
