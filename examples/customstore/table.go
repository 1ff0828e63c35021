package main

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/idempotency/idempotency"
)

// A Table is all that a [Store] needs from a database, and the part to write for yours.
type Table interface {
	// Update reads the entry for id and the database's clock, calls change, and writes its result,
	// as one atomic step even if there is no entry yet. After a conflict it may start again.
	// It returns change's error or its own, by the deadline of ctx.
	Update(ctx context.Context, id string, change Change) error
}

// A Change returns the entry to write, the zero Entry to delete it, or nil to leave it as it is.
type Change func(e Entry, now time.Time) (*Entry, error)

// A mapTable stands in for a database. It keeps expired entries; a real one would delete them
// with a time to live or a periodic job.
type mapTable struct {
	mu      sync.Mutex
	entries map[string]Entry
}

func newMapTable() *mapTable { return &mapTable{entries: map[string]Entry{}} }

func (t *mapTable) Update(_ context.Context, id string, change Change) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	write, err := change(t.entries[id], time.Now())
	switch {
	case err != nil || write == nil:
		return err
	case write.State == 0:
		delete(t.entries, id)
	default:
		t.entries[id] = *write
	}
	return nil
}

// OpenIDs is only for notebook.go. A real table would answer from an index.
func (t *mapTable) OpenIDs(_ context.Context, after string, limit int) (ids []string, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, e := range t.entries {
		if id > after && (e.State != idempotency.StateCompleted || e.Page.Listed) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids[:min(limit, len(ids))], nil
}
