package main

import (
	"strings"
	"testing"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/storetest"
)

func TestStore(t *testing.T) {
	table := newMapTable()
	check(t, table, Store{Table: table})
}

func TestNotebook(t *testing.T) {
	table := newMapTable()
	check(t, table, Notebook{Table: table})
}

func check(t *testing.T, table *mapTable, store idempotency.Store) {
	t.Parallel()
	storetest.Run(t, func(*testing.T) idempotency.Store { return store },
		storetest.WithDamage(func(_ *testing.T, _ idempotency.Store, id string) {
			table.mu.Lock()
			defer table.mu.Unlock()
			table.entries[id] = Entry{Unreadable: true}
		}))
}

func TestRetryIsReplayed(t *testing.T) {
	var out strings.Builder
	if err := run(&out); err != nil {
		t.Fatal(err)
	}
	const want = `amount=100: 201 location="/payments/1" charges=1
amount=100: 201 location="/payments/1" charges=1
amount=999: 422 location="" charges=1
`
	if out.String() != want {
		t.Errorf("got:\n%swant:\n%s", &out, want)
	}
}
