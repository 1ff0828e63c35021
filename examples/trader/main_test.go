package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/internal/test/testenv"
)

func TestMain(m *testing.M) {
	testenv.Main(m, testenv.Children{"trader": func(args []string) error {
		return run(context.Background(), args[0], args[1:], os.Stdout)
	}})
}

func TestEachOrderIsExecutedOnceAcrossAKill(t *testing.T) {
	dir := t.TempDir()
	trader := func(args ...string) string {
		var out strings.Builder
		require.NoError(t, run(t.Context(), dir, args, &out))
		return out.String()
	}
	child := testenv.StartChild(t, "trader", dir, "run")
	for !strings.HasPrefix(child.Line(t), "placed order-3") {
		t.Log("an earlier order is placed")
	}
	child.Kill()

	// On a slow machine a run may end with alerts for orders that the next one settles.
	var output string
	for runs := 0; runs == 0 || strings.Count(trader("list"), "\n") > 1; runs++ {
		require.Less(t, runs, 100, output)
		output += trader("run")
	}
	assert.Contains(t, output, "ALERT: order-7 is unknown")
	assert.Contains(t, trader("list"), "order-7: unknown")

	assert.Equal(t, "order-7: terminal\n", trader("resolve", "order-7", "Terminal"))
	assert.Empty(t, trader("list"))
	_, settlements, _ := strings.Cut(trader("run"), "placed order-8: terminal\n")
	assert.Equal(t, `settled order-1: terminal, from polling
settled order-2: terminal, from the stream
settled order-3: terminal, from polling
settled order-4: terminal, from the stream
settled order-5: terminal, from polling
settled order-6: terminal, from polling
settled order-7: terminal, from an operator
settled order-8: terminal, from the stream
`, settlements)

	books, err := openSQLite(filepath.Join(dir, "exchange.db"))
	require.NoError(t, err)
	defer books.Close()
	var executions, distinct int
	require.NoError(t, books.QueryRow("SELECT count(*), count(DISTINCT id) FROM executions").Scan(&executions, &distinct))
	assert.Equal(t, []int{orders, orders}, []int{executions, distinct})

	assert.ErrorContains(t, run(t.Context(), dir, []string{"resolve", "order-7", "rejected"}, t.Output()), "already terminal")
	assert.ErrorContains(t, run(t.Context(), dir, []string{"resolve", "order-7", "done"}, t.Output()), "terminal or rejected")
	assert.ErrorIs(t, run(t.Context(), dir, []string{"resolve", "order-9", "rejected"}, t.Output()), client.ErrNotFound)
	assert.ErrorContains(t, run(t.Context(), dir, nil, t.Output()), "usage")
}
