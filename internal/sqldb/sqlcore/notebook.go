package sqlcore

import (
	"cmp"
	"context"
	"crypto/rand"
	"iter"
	"slices"
	"time"

	"github.com/idempotency/idempotency/internal/sqldb"
	"github.com/idempotency/idempotency/internal/txn"
	"github.com/idempotency/idempotency/store"
)

// Annotate implements [store.Notebook].
func (s *Store) Annotate(ctx context.Context, c store.Claim, note store.Note) error {
	if len(note.Value) > s.db.MaxValue() {
		return store.ErrResponseTooLarge
	}
	switch slot := s.slotOf(c); {
	case slot == nil:
	case slot.IsStep():
		return slot.Commit(func(tx txn.Transaction) error { return tx.(*transaction).commitNote(ctx, c, note) })
	default:
		if tx, open := slot.Transaction().(*transaction); open {
			tx.addNote(note)
			return nil
		}
	}
	return s.underLock(ctx, "annotate", &params{Claim: c, note: note})
}

// putNotes is the script that stores notes, in a transaction that has their record locked.
func (s *Store) putNotes(id string, notebook int64, notes ...store.Note) (script sqldb.Script) {
	for _, note := range notes {
		script = append(script, s.script("put_note", &params{Claim: store.Claim{ID: id}, notebook: notebook, note: note})...)
	}
	return script
}

func isStep(note store.Note) bool { return note.Step }

// Inspect implements [store.Notebook].
func (s *Store) Inspect(ctx context.Context, id string) (store.Entry, error) {
	r, err := s.read(ctx, id, withNotes)
	if err != nil {
		return store.Entry{}, err
	}
	return r.entry(id)
}

func (r row) entry(id string) (store.Entry, error) {
	if r.gone() {
		return store.Entry{}, store.ErrNotFound
	}
	found, err := r.record(id)
	if err != nil {
		return store.Entry{}, err
	}
	var wakes time.Time
	if r.state.base() == abandoned && r.now < r.wakesAt {
		wakes = time.UnixMilli(r.wakesAt)
	}
	return store.Entry{
		ID: id, Record: found, Label: string(r.label), Notes: r.notes, Listed: r.listed, Held: r.held(), Version: r.version(),
		Now: time.UnixMilli(r.now), LeaseEnd: time.UnixMilli(r.leaseEndsAt), Expires: time.UnixMilli(r.expiresAt), Wakes: wakes,
	}, nil
}

// Amend implements [store.Notebook].
func (s *Store) Amend(ctx context.Context, a store.Amendment) error {
	return s.change(ctx, a.ID, recordOnly, func(r row) (sqldb.Script, error) {
		switch entry, err := r.entry(a.ID); {
		case err != nil:
			return nil, err
		case entry.State == store.StateLocked:
			return nil, store.ErrInProgress
		case entry.Version != a.Version:
			return nil, store.ErrChanged
		case len(a.Response) > s.db.MaxValue():
			return nil, store.ErrResponseTooLarge
		default:
			return s.amendment(r, entry.Record, a), nil
		}
	})
}

// amendment gives the row an owner that no claim has.
func (s *Store) amendment(r row, found store.Record, a store.Amendment) sqldb.Script {
	p := &params{state: completed, response: a.Response, notebook: r.keptNotebook()}
	p.Claim = store.Claim{ID: a.ID, CacheDuration: a.Keep, Label: cmp.Or(a.Label, string(r.label))}
	_, _ = rand.Read(p.Owner[:])
	switch {
	case a.Response != nil:
	case found.State == store.StateAbandoned:
		p.state, p.unlisted = abandoned.with(r.state.hasSteps() || slices.ContainsFunc(a.Notes, isStep)), a.Unlisted
	default:
		p.response = found.Response
	}
	if p.state == completed && a.Listed {
		p.Retain = store.RetainAndList
	}
	script := s.script("rewrite", p)
	if p.Retain = store.RetainNotes; a.Label != "" { // a new label takes the place of the notes too
		p.Retain = store.RetainNothing
	}
	if p.state == completed || a.Label != "" {
		script = append(script, s.script("tidy", p)...)
	}
	return append(script, s.putNotes(a.ID, p.notebook, a.Notes...)...)
}

// page is the number of entries that one statement lists.
const page = 500

// Unfinished implements [store.Notebook].
func (s *Store) Unfinished(ctx context.Context, resumable bool) iter.Seq2[store.Entry, error] {
	name := "unfinished"
	if resumable {
		name = "resumable"
	}
	return func(yield func(store.Entry, error) bool) {
		var afterTime int64
		var afterID string
		for more := true; more; {
			result, err := s.db.Run(ctx, s.db.Script(name, sqldb.Args{"after_time": afterTime, "after_id": afterID, "page": int64(page)}))
			if err != nil {
				yield(store.Entry{}, s.wrap(err))
				return
			}
			more = len(result.Rows) == page
			for _, values := range result.Rows {
				var r row
				damage := values.Scan(&afterTime, &afterID, &r.state, &r.owner, &r.notebook, &r.revision, &r.stepCommits)
				if damage == nil && !s.isAtWork(ctx, afterID, r) && !yield(store.Entry{ID: afterID, Version: r.version()}, nil) {
					return
				}
			}
		}
	}
}

// isAtWork reports whether a transaction stands in for the lease of a listed row, where the statement could not tell.
func (s *Store) isAtWork(ctx context.Context, id string, r row) bool {
	if s.db.Dialect() != sqldb.MySQL || !r.isLock() {
		return s.open.has(id)
	}
	open, err := s.inTransaction(ctx, id)
	return open && err == nil
}
