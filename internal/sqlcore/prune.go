package sqlcore

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/idempotency/idempotency/internal/backoff"
	"github.com/idempotency/idempotency/store"
)

// A pruner deletes what has expired.
type pruner struct{ t *table }

// Prune deletes expired records in small batches, and then the rows that belonged to them. It returns the number of records.
func (p pruner) Prune(ctx context.Context) (deleted int64, err error) {
	t := p.t
	err = p.repeat(ctx, func() (more bool, err error) {
		// The log comes before the commit, so that no crash makes a deletion silent.
		rows, err := t.atomically(ctx, t.records.prune, args{}, func(_ Tx, rows []Row) error {
			for _, v := range rows {
				if v.bool(2) {
					cmp.Or(t.Logger, slog.Default()).WarnContext(ctx, "idempotency: Prune is deleting an expired operation that nobody has settled",
						"id", v.text(0), "state", v.text(1))
				}
			}
			return nil
		})
		if err == nil {
			deleted += int64(len(rows))
		}
		return len(rows) == page, err
	})
	for _, s := range []sweep{t.note.sweepNotes, t.note.sweepCommits} {
		if err == nil && t.notes {
			err = p.sweep(ctx, s)
		}
	}
	return deleted, err
}

func (p pruner) sweep(ctx context.Context, s sweep) error {
	after := ""
	return p.repeat(ctx, func() (more bool, err error) {
		a := args{Claim: store.Claim{ID: after}}
		rows, err := p.t.read(ctx, s.next, &a)
		if err != nil || rows[0][0] == nil {
			return false, err
		}
		after = rows[0].text(0)
		a.lastID = after
		_, err = p.t.write(ctx, s.delete, a)
		return true, err
	})
}

func (p pruner) repeat(ctx context.Context, batch func() (more bool, err error)) error {
	for {
		start := time.Now()
		if more, err := batch(); err != nil || !more {
			return err
		}
		// SQLite has one writer and no queue: without a gap, those who poll for it would starve.
		if p.t.isSQLite() && !backoff.Sleep(ctx, 2*time.Since(start)) {
			return p.t.wrap(ctx.Err())
		}
	}
}
