package sqlcore

import (
	"slices"
	"sync"

	"github.com/idempotency/idempotency/store"
)

// openTransactions are one store's, by the IDs of their operations.
type openTransactions struct {
	mu   sync.Mutex
	byID map[string][]*transaction

	atomics sync.Map // the *transaction of each atomic run, which on SQLite is here while it waits to begin
}

func (o *openTransactions) add(tx *transaction) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.byID[tx.claim.ID] = append(o.byID[tx.claim.ID], tx)
}

func (o *openTransactions) remove(tx *transaction) {
	id := tx.claim.ID
	o.atomics.CompareAndDelete(id, tx)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byID[id] = slices.DeleteFunc(o.byID[id], func(other *transaction) bool { return other == tx }); len(o.byID[id]) == 0 {
		delete(o.byID, id)
	}
}

func (o *openTransactions) has(id string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.byID[id]) > 0
}

func (o *openTransactions) isEmpty() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.byID) == 0
}

func (o *openTransactions) of(c store.Claim) []*transaction {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(o.byID[c.ID]), func(tx *transaction) bool { return tx.claim.Owner != c.Owner })
}

// orphan tells the steps that are still at work that their run is giving up its lock. Above READ COMMITTED they could not see it.
func (o *openTransactions) orphan(c store.Claim) {
	for _, tx := range o.of(c) {
		tx.orphaned.Store(true)
	}
}
