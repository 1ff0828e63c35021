// Package sqlstore is an [idempotency.Store] on PostgreSQL, or on SQLite for one host.
//
// A handler that does its writes on [Tx] has them committed together with its stored response.
// Whenever the process dies, both exist or neither does.
//
// The package imports no driver. Open the database with the one that you use already.
package sqlstore

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"sync"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/internal/sqldb"
	"github.com/idempotency/idempotency/internal/txn"
)

// Config configures a [Store]. The zero value works.
type Config struct {
	// Isolation is the level of the transactions that [Tx] begins. The default is the connection's.
	Isolation sql.IsolationLevel
	// SkipMigrations leaves the table to your own tool, with the files in this package's
	// migrations folder. [New] then only checks that they have been applied.
	SkipMigrations bool
}

// A Store keeps its records in the table idempotency_records, which any number of processes can share.
// Apart from [Tx], a first request costs three statements, and a replay one that writes nothing.
type Store struct {
	db        *sql.DB
	dialect   sqldb.Dialect
	isolation sql.IsolationLevel
	query     queries
	writer    chan struct{} // on SQLite, the turn to write
	open      sync.Map      // ID to *transaction, for this Store's that are open
}

// New returns a Store on db, which is PostgreSQL or SQLite. It creates or upgrades
// the table, which is safe when many servers start at once.
func New(ctx context.Context, db *sql.DB, config Config) (*Store, error) {
	dialect, err := sqldb.Open(ctx, db, schema, config.SkipMigrations)
	if err != nil {
		return nil, fmt.Errorf("sqlstore: %w", err)
	}
	if err := sqldb.CheckIsolation(ctx, db, config.Isolation); err != nil {
		return nil, fmt.Errorf("sqlstore: %w", err)
	}
	s := &Store{db: db, dialect: dialect, isolation: config.Isolation, query: queriesFor(dialect)}
	if dialect == sqldb.SQLite {
		s.writer = make(chan struct{}, 1)
	}
	return s, nil
}

// Prune deletes expired records in small batches, and returns their number. Call it now
// and then to keep the table small. An expired record counts as gone even if it is still there.
func (s *Store) Prune(ctx context.Context) (int64, error) {
	n, err := sqldb.Prune(ctx, s.db, s.dialect, s.query.prune)
	return n, wrap(err)
}

// Acquire implements [idempotency.Store].
func (s *Store) Acquire(ctx context.Context, c idempotency.Claim) (idempotency.Record, error) {
	for {
		r, err := s.inspect(ctx, c.ID)
		if err != nil {
			return idempotency.Record{}, err
		}
		next := locked
		if !r.gone() {
			found, err := r.report(c)
			if err != nil || !r.yieldsTo(c, found) {
				s.offerTx(ctx, c, found.State)
				return found, err
			}
			next = recovered
		}
		now, err := s.write(ctx, s.query.lock, append(values(c, locked, nil), string(next), string(r.state), r.owner, r.leaseEndsAt)...)
		if err != nil {
			return idempotency.Record{}, err
		}
		if now != "" { // otherwise someone else was quicker
			s.offerTx(ctx, c, lockStates[now])
			return idempotency.Record{State: lockStates[now]}, nil
		}
	}
}

var lockStates = map[state]idempotency.State{locked: idempotency.StateAcquired, recovered: idempotency.StateRecovered}

// report says what the row is to a claim.
func (r row) report(c idempotency.Claim) (found idempotency.Record, err error) {
	if len(r.fingerprint) != len(c.Fingerprint) || len(r.owner) != len(c.Owner) {
		return found, fmt.Errorf("%w (sqlstore: its fingerprint or owner has the wrong length)", idempotency.ErrCorruptRecord)
	}
	switch found.Fingerprint = idempotency.Fingerprint(r.fingerprint); {
	case r.state == completed:
		found.State, found.Response = idempotency.StateCompleted, r.response
	case r.isLock() && bytes.Equal(r.owner, c.Owner[:]):
		found.State = lockStates[r.state]
	case r.live():
		found.State = idempotency.StateLocked
	case r.state == committed:
		found.State, found.Response = idempotency.StateCompleted, record.Encode(c.ID, found.Fingerprint, record.Response{})
	case r.isLock() || r.state == abandoned:
		found.State = idempotency.StateAbandoned
	default:
		err = fmt.Errorf("%w (sqlstore: its state is %q)", idempotency.ErrInvalidRecord, r.state)
	}
	return found, err
}

func (r row) yieldsTo(c idempotency.Claim, found idempotency.Record) bool {
	return c.TakeOver && found.State == idempotency.StateAbandoned && found.Fingerprint == c.Fingerprint && !bytes.Equal(r.owner, c.Owner[:])
}

// inspect reads a row. If its lease has ended, a transaction may be standing in for it.
func (s *Store) inspect(ctx context.Context, id string) (row, error) {
	r, err := s.read(ctx, id)
	if err != nil || !r.isLock() || r.live() {
		return r, err
	}
	if _, r.inTransaction = s.open.Load(id); r.inTransaction {
		return r, nil
	}
	busy, err := s.write(ctx, s.query.probe, id)
	if r.inTransaction = busy != ""; r.inTransaction || err != nil {
		return r, err
	}
	return s.read(ctx, id) // one may have committed just now
}

// Renew implements [idempotency.Store].
func (s *Store) Renew(ctx context.Context, c idempotency.Claim) error {
	return stillHeld(s.write(ctx, s.query.renew, c.ID, c.Owner[:], c.LockTTL.Milliseconds(), (c.LockTTL + c.CacheDuration).Milliseconds()))
}

func stillHeld(now state, err error) error {
	if err == nil && now == "" {
		return idempotency.ErrLockLost
	}
	return err
}

// maxResponse is well within what both databases take in one value.
const maxResponse = 500 << 20

// Complete implements [idempotency.Store].
func (s *Store) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	if len(response) > maxResponse {
		return idempotency.ErrResponseTooLarge
	}
	if slot := txn.ToCommit(ctx, database{s}, c); slot != nil {
		return slot.Commit(func(t txn.Transaction) error { return t.(*transaction).commit(ctx, response) })
	}
	return stillHeld(s.write(ctx, s.query.end, values(c, completed, response)...))
}

// Release implements [idempotency.Store].
func (s *Store) Release(ctx context.Context, c idempotency.Claim) error {
	was, err := s.write(ctx, s.query.unlock, c.ID, c.Owner[:])
	if err == nil && was == "" {
		_, err = s.write(ctx, s.query.giveUp, c.ID, c.Owner[:], c.CacheDuration.Milliseconds())
	}
	return err
}

// Abandon implements [idempotency.Store].
func (s *Store) Abandon(ctx context.Context, c idempotency.Claim) error {
	_, err := s.write(ctx, s.query.end, values(c, abandoned, nil)...)
	return err
}

// Forget implements [idempotency.Store].
func (s *Store) Forget(ctx context.Context, id string) error {
	for {
		r, err := s.inspect(ctx, id)
		switch {
		case err != nil:
			return err
		case !r.exists():
			return idempotency.ErrNotFound
		case r.live() && !r.gone():
			return idempotency.ErrInProgress
		}
		// An expired row is deleted too, or a takeover that read it in time could still recover it.
		switch was, err := s.write(ctx, s.query.forget, id, string(r.state), r.owner, r.leaseEndsAt); {
		case err != nil:
			return err
		case was == "": // someone else was quicker
		case r.gone():
			return idempotency.ErrNotFound
		default:
			return nil
		}
	}
}
