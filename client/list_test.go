package client_test

import (
	"fmt"
	"iter"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/client"
)

func summaries(t *testing.T, list iter.Seq2[client.Summary, error]) (all []client.Summary) {
	t.Helper()
	for s, err := range list {
		require.NoError(t, err)
		all = append(all, s)
	}
	return all
}

// strand adds unknown actions that are not due. The higher an action's number, the older it is, seven to a millisecond.
func (f *fixture) strand(t *testing.T, account string, n, resultSize int) {
	rows := make([]string, n)
	for i := range rows {
		rows[i] = fmt.Sprintf(`('%s', 'order-%d', '%[1]s-%[2]d', '', '', 'unknown', 1, %d, 1, 9000000000000, 1, 1, '%s', 'POST', 'http://127.0.0.1', '', '')`,
			account, i+1, 1000000-(i+1)/7, strings.Repeat("x", resultSize))
	}
	f.exec(t, `INSERT INTO idempotency_actions (account, id, idempotency_key, fingerprint, endpoint, state, attempts, created_at, updated_at,
		due_at, doubt_at, unknown_since, result_body, request_method, request_url, request_host, request_header) VALUES `+strings.Join(rows, ", "))
}

func TestListsAreWholeAndOldestFirst(t *testing.T) {
	onEach(t, func(t *testing.T, f *fixture) {
		f.db.SetMaxOpenConns(1) // so the calls in the loop show that the list holds none
		c := f.client(t, client.Config{Account: "ours"})
		f.strand(t, "ours", 270, 1)
		f.strand(t, "theirs", 3, 1)

		seen := map[string]bool{}
		var last client.Summary
		for s, err := range c.ListUnresolved(t.Context()) {
			require.NoError(t, err)
			require.False(t, seen[s.ID] || s.CreatedAt.Before(last.CreatedAt), s.ID)
			seen[s.ID], last = true, s
			if len(seen)%256 == 0 { // settle the last of a page, and contradict it
				for _, state := range []client.State{client.Rejected, client.Terminal} {
					_, err := c.Apply(t.Context(), s.ID, client.Update{State: state})
					require.NoError(t, err)
				}
			}
		}
		assert.Len(t, seen, 270)
		assert.Len(t, summaries(t, c.ListUnresolved(t.Context())), 269)
		conflicts := summaries(t, c.ListConflicts(t.Context()))
		require.Len(t, conflicts, 1)
		assert.Equal(t, "ours rejected terminal false", fmt.Sprint(conflicts[0].Account, " ", conflicts[0].State, " ", conflicts[0].Conflict, " ", conflicts[0].CanRetry))

		for _, err := range c.ListUnresolved(t.Context()) {
			require.NoError(t, err)
			break
		}
		require.NoError(t, f.db.Close())
		var errs []error
		for _, err := range c.ListUnresolved(t.Context()) {
			errs = append(errs, err)
		}
		require.Len(t, errs, 1)
		assert.ErrorContains(t, errs[0], "journal")
	})
}

// Not parallel, since it counts allocated bytes.
func TestListingLoadsNoBody(t *testing.T) {
	f := &fixture{db: cheapest(t).Open(t)}
	c := f.client(t, client.Config{Account: "ours"})
	total, resultSize := sized(50, 2000), 100<<10
	f.strand(t, "ours", total, resultSize)

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for _, err := range c.ListUnresolved(t.Context()) {
		require.NoError(t, err)
	}
	runtime.ReadMemStats(&after)
	allocated := int(after.TotalAlloc - before.TotalAlloc)
	t.Logf("%d actions: %d KiB allocated", total, allocated>>10)
	assert.Less(t, allocated, total*resultSize/5)
}

func TestEachListAndPollHasItsIndex(t *testing.T) {
	onEach(t, func(t *testing.T, f *fixture) {
		c := f.client(t, client.Config{Account: "ours"})
		explain := "EXPLAIN "
		if f.dialect() == "sqlite" { // whose planner does not look at the rows
			explain = "EXPLAIN QUERY PLAN "
		} else {
			f.strand(t, "ours", 2000, 1)
		}
		if f.source.IsPostgres() {
			f.exec(t, "ANALYZE idempotency_actions")
		}
		for index, query := range c.ListsByIndex() {
			plan := f.text(t, explain+query.SQL, query.Args...)
			assert.Contains(t, plan, index)
			assert.NotContains(t, plan, "filesort")
		}
	})
}
