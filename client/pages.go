package client

import (
	"context"
	"iter"
)

// A filter chooses actions, and the column that orders them. Each has an index with the same condition.
type filter struct {
	where, order string
}

var (
	unresolved   = filter{`resolved_at IS NULL`, "created_at"}
	contradicted = filter{`conflict_state <> ''`, "created_at"}
	dueFirst     = filter{`resolved_at IS NULL AND attempts = 0 AND due_at <= {now}`, "due_at"}
	dueAgain     = filter{`resolved_at IS NULL AND attempts > 0 AND due_at <= {now}`, "due_at"}
)

const pageSize = 256

// query selects the page that follows the position ($2, $3) in the account $1.
func (f filter) query(columns string) string {
	return `SELECT ` + columns + ` FROM idempotency_actions
		WHERE account = $1 AND ` + f.where + ` AND (` + f.order + `, id) > ($2, $3)
		ORDER BY ` + f.order + `, id LIMIT $4`
}

// pages yields the rows of one page after another. read gets the last row so far, and at first the zero value.
func pages[Row any](ctx context.Context, read func(after Row) ([]Row, error)) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		var last Row
		for {
			page, err := retry(ctx, func() ([]Row, error) { return read(last) })
			if err != nil {
				yield(last, err)
				return
			}
			for _, last = range page {
				if !yield(last, nil) {
					return
				}
			}
			if len(page) < pageSize {
				return
			}
		}
	}
}
