// Package sqlcore is the SQL store, which packages sqlstore and pgxstore put on their pools. Its SQL is in the folder statements.
//
// An operation is a row of idempotency_records, and its notes are rows of idempotency_notes. The holder of a lock changes
// them with single scripts that check the owner. Anyone else locks the row, reads it and decides: see [Store.change].
//
// While a transaction from Tx is open, it keeps that row from being locked, and so stands in for the lease. It leaves
// a trace, in the record or in idempotency_commits, so that a Commit by the user's own code never leads to a second run.
package sqlcore

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/idempotency/idempotency/internal/sqldb"
	"github.com/idempotency/idempotency/internal/txn"
	"github.com/idempotency/idempotency/sqlstore/migrations"
	"github.com/idempotency/idempotency/store"
)

//go:embed statements
var statements embed.FS

var schema = sqldb.Schema{Name: "sqlstore", Migrations: migrations.FS, Statements: statements}

// A Store is a [store.Store], a [store.Notebook] and a [store.Index].
type Store struct {
	provision
	pkg    string // for messages
	db     *sqldb.DB
	logger *slog.Logger // nil is slog.Default
	open   *openTransactions
}

type provision = txn.Provision

// New returns the Store of the named package.
func New(ctx context.Context, pkg string, driver sqldb.Driver, options sqldb.Options, logger *slog.Logger) (*Store, error) {
	db, err := sqldb.Open(ctx, driver, schema, options)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", pkg, err)
	}
	s := &Store{pkg: pkg, db: db, logger: logger, open: &openTransactions{byID: map[string][]*transaction{}}}
	s.provision = txn.Provide(database{store: s}, s.within)
	return s, nil
}

// Acquire implements [store.Store].
func (s *Store) Acquire(ctx context.Context, c store.Claim) (store.Record, error) {
	if c.Tx.Blocks(s.db.Place().ForReading()) {
		return store.Record{}, txn.ErrDeadlock
	}
	// A wrapper may pass the claim to two stores. The first has the transaction.
	offered, taken := c.Tx.Database().(database)
	mayOffer := c.Tx != nil && (!taken || offered.store == s)
	if c.Atomic && !c.TakeOver && mayOffer {
		return s.acquireAtomic(ctx, c)
	}
	found, err := s.claim(ctx, c)
	if err == nil && found.State == 0 {
		found, err = s.contend(ctx, c)
	}
	if err != nil {
		return store.Record{}, err
	}
	if found.State.HasLock() && mayOffer {
		c.Tx.Offer(database{s, c})
	}
	return found, nil
}

// claim settles a first request, a replay or an early duplicate, on PostgreSQL in one statement. Otherwise it returns no state.
func (s *Store) claim(ctx context.Context, c store.Claim) (store.Record, error) {
	name := "peek"
	if s.db.Has("claim") {
		if name = "claim"; c.Resumable {
			name = "claim_resumable"
		}
	}
	r, err := s.glance(ctx, name, c)
	switch {
	case sqldb.State(err) == sqldb.ReadOnly: // it can still replay
		return store.Record{}, nil
	case err != nil:
		return store.Record{}, err
	case r.answers():
		return r.report(c)
	case c.Tx.Blocks(s.db.Place()):
		return store.Record{}, txn.ErrDeadlock
	case r.exists():
		return store.Record{}, nil
	}
	if rival := s.atomicRival(c.ID); rival.State != 0 {
		return rival, nil
	}
	if err = s.insert(ctx, s.replacement(r, c, locked, nil)); errors.Is(err, errBusy) {
		return store.Record{}, nil
	}
	return store.Record{State: store.StateAcquired}, err
}

// contend is for a row that is abandoned, has expired, or has just changed.
func (s *Store) contend(ctx context.Context, c store.Claim) (found store.Record, err error) {
	err = s.change(ctx, c.ID, recordOnly, func(r row) (_ sqldb.Script, err error) {
		if r.gone() {
			found = store.Record{State: store.StateAcquired}
			return s.replacement(r, c, locked, nil), nil
		}
		found, err = r.report(c)
		if err != nil || !c.TakeOver || found.State != store.StateAbandoned || found.Fingerprint != c.Fingerprint || r.ownedBy(c) || r.held() {
			return nil, err
		}
		found = store.Record{State: store.StateRecovered}
		return s.takeover(r, c)
	})
	return orInProgress(c, found, err)
}

// orInProgress is for a claim that has found the row, or its absence, locked. Whose request that is cannot be seen.
func orInProgress(c store.Claim, found store.Record, err error) (store.Record, error) {
	if errors.Is(err, store.ErrInProgress) {
		return store.Record{State: store.StateLocked, Fingerprint: c.Fingerprint}, nil
	}
	return found, err
}

func (s *Store) takeover(r row, c store.Claim) (sqldb.Script, error) {
	if r.state.hasSteps() && c.Label == "" {
		return nil, fmt.Errorf("%w (it has steps, which this server cannot read: a wrapper around its store needs Unwrap)", store.ErrInvalidRecord)
	}
	p := &params{Claim: c, state: recovered.with(r.state.hasSteps()), notebook: r.keptNotebook()}
	p.Label, p.Retain = cmp.Or(string(r.label), c.Label), store.RetainNothing
	script := s.script("rewrite", p)
	if c.Resumable && len(r.label) == 0 { // a note without a name marks an unfinished function
		script = append(script, s.putNotes(c.ID, p.notebook, store.Note{})...)
	}
	return script, nil
}

// Renew implements [store.Store].
func (s *Store) Renew(ctx context.Context, c store.Claim) error {
	if slices.ContainsFunc(s.open.of(c), (*transaction).blocksRenewal) {
		return nil
	}
	return s.underLock(ctx, "renew", &params{Claim: c})
}

var errTxDropped = errors.New("the record cannot be stored without its open transaction; a wrapper around the store must pass on the whole Claim")

// Complete implements [store.Store].
func (s *Store) Complete(ctx context.Context, c store.Claim, response []byte) error {
	if len(response) > s.db.MaxValue() {
		return store.ErrResponseTooLarge
	}
	if slot := s.slotOf(c); slot != nil {
		return slot.Commit(func(tx txn.Transaction) error {
			if tx := tx.(*transaction); tx.kind == atomicRun {
				return tx.commitAtomic(ctx, c, response)
			}
			return tx.(*transaction).commitRecord(ctx, c, response)
		})
	}
	if slices.ContainsFunc(s.open.of(c), func(tx *transaction) bool { return tx.kind != ofStep }) {
		return s.wrap(errTxDropped)
	}
	s.open.orphan(c)
	return s.complete(ctx, c, response)
}

// complete stores a response outside any transaction of the user's.
func (s *Store) complete(ctx context.Context, c store.Claim, response []byte) error {
	p := &params{Claim: c, response: response}
	if c.Retain == store.RetainNothing && !c.Resumable {
		if done, err := s.try(ctx, "complete_plain", p); done || err != nil {
			return err
		}
	}
	if done, err := s.try(ctx, "complete", p); done || err != nil {
		return err
	}
	err := s.change(ctx, c.ID, recordOnly, func(r row) (sqldb.Script, error) {
		switch {
		case r.gone():
			return s.replacement(r, ended(c), completed, response), nil
		case r.state == completed && bytes.Equal(r.response, response) && bytes.Equal(r.fingerprint, c.Fingerprint[:]):
			return nil, nil
		}
		return nil, store.ErrLockLost
	})
	if errors.Is(err, store.ErrInProgress) {
		return store.ErrLockLost
	}
	return err
}

// ended is the claim for a record that is made at the end of its run, because the first one is gone.
func ended(c store.Claim) store.Claim {
	c.LockTTL, c.Label, c.Resumable = 0, "", false
	return c
}

// Release implements [store.Store].
func (s *Store) Release(ctx context.Context, c store.Claim) error {
	s.open.orphan(c)
	done, err := s.try(ctx, "release_first", &params{Claim: c})
	if !done && err == nil {
		_, err = s.try(ctx, "release_recovered", &params{Claim: c})
	}
	return err
}

// Abandon implements [store.Store].
func (s *Store) Abandon(ctx context.Context, c store.Claim) error {
	s.open.orphan(c)
	if done, err := s.try(ctx, "abandon", &params{Claim: c}); done || err != nil || c.Atomic {
		return err
	}
	c.Retain = store.RetainNothing
	return s.change(ctx, c.ID, recordOnly, func(r row) (sqldb.Script, error) {
		if r.gone() {
			return s.replacement(r, ended(c), abandoned, nil), nil
		}
		return nil, nil
	})
}

// Forget implements [store.Store].
func (s *Store) Forget(ctx context.Context, id string) error {
	expired := false
	err := s.change(ctx, id, withNotes, func(r row) (sqldb.Script, error) {
		switch expired = r.gone(); {
		case !r.exists():
			return nil, store.ErrNotFound
		case expired:
		case r.live():
			return nil, store.ErrInProgress
		case r.state.hasSteps() || slices.ContainsFunc(r.notes, isStep):
			return nil, store.ErrHasSteps
		}
		return s.script("delete", about(id)), nil
	})
	if err == nil && expired {
		return store.ErrNotFound
	}
	return err
}
