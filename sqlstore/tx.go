package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/deadline"
	"github.com/idempotency/idempotency/internal/sqldb"
	"github.com/idempotency/idempotency/internal/txn"
)

var (
	errNoOperation = errors.New("sqlstore: Tx needs the context of a request that the idempotency middleware is running on an sqlstore.Store")
	errRolledBack  = errors.New("the database has rolled the transaction back")
)

// Tx returns the transaction of the operation that a handler is running, and begins it on the first call.
//
// The middleware ends it: do not call Commit or Rollback. A response below 400 commits it together with
// the record, and reaches the client only then. A status from 400 up, a panic and
// [idempotency.DoNotStore] roll it back.
//
// ctx is the request's context, or derived from it. It bounds only the wait for the transaction to begin.
func Tx(ctx context.Context) (*sql.Tx, error) {
	slot := txn.From(ctx)
	if _, ok := slot.Database().(database); !ok {
		return nil, errNoOperation
	}
	t, err := slot.Begin(ctx)
	if err != nil {
		return nil, fmt.Errorf("sqlstore: cannot begin the transaction: %w", err)
	}
	return t.(*transaction).session.Tx, nil
}

type database struct{ *Store }

func (d database) Place() txn.Place {
	return txn.Place{Pool: d.db, MaxConns: d.db.Stats().MaxOpenConnections}
}

func (d database) Begin(ctx context.Context, p txn.Purpose) (txn.Transaction, error) {
	if p.Kind != txn.WithRecord {
		return nil, errNoOperation
	}
	t := &transaction{store: d.Store, claim: p.Claim, log: p.Logger}
	err := sqldb.Retry(ctx, func() (err error) {
		t.session, err = t.begin(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	d.open.Store(t.claim.ID, t)
	return t, nil
}

// A transaction implements txn.Transaction.
type transaction struct {
	store   *Store
	claim   idempotency.Claim
	log     *slog.Logger
	session session
}

// A session is a transaction with a context of its own, since database/sql rolls back when that ends.
type session struct {
	*sql.Tx
	ctx context.Context
	cut context.CancelFunc
}

// offerTx lets the handler begin a transaction, if the claim has the lock.
func (s *Store) offerTx(ctx context.Context, c idempotency.Claim, state idempotency.State) {
	if state.HasLock() {
		txn.From(ctx).Offer(database{s}, c)
	}
}

// begin takes the row's lock, which stands in for the lease from then on.
func (t *transaction) begin(ctx context.Context) (s session, err error) {
	if err := t.store.takeTurn(ctx); err != nil {
		return s, err
	}
	defer t.store.endTurn()
	s.ctx, s.cut = context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, s.cut)

	var now state
	if s.Tx, err = t.store.db.BeginTx(s.ctx, &sql.TxOptions{Isolation: t.store.isolation}); err == nil {
		now, err = change(s.ctx, s.Tx, t.store.query.begin, values(t.claim, locked, nil)...)
	}
	switch {
	case !stop():
		err = ctx.Err()
	case err == nil && now != committed:
		err = idempotency.ErrLockLost
	case err == nil:
		return s, nil
	}
	_ = s.rollback()
	return session{}, err
}

func (s session) rollback() error {
	defer s.cut()
	if s.Tx == nil {
		return nil
	}
	return s.Rollback()
}

func (t *transaction) end(ctx context.Context, ending func(session) error) error {
	_, err := deadline.Call(ctx, func() (struct{}, error) { return struct{}{}, ending(t.session) })
	t.session.cut()
	t.store.open.CompareAndDelete(t.claim.ID, t)
	return wrap(err)
}

func (t *transaction) Commit(ctx context.Context) error { return t.end(ctx, session.Commit) }

// Rollback has no error to report: a transaction that cannot be rolled back loses its connection.
func (t *transaction) Rollback(ctx context.Context) {
	_ = t.end(ctx, func(s session) error {
		_, err := s.ExecContext(s.ctx, rollBackAndRenew(t.store.dialect, t.claim))
		if errors.Is(err, sql.ErrTxDone) && ctx.Err() == nil {
			t.logMistake(ctx, "Commit or Rollback")
		}
		return s.Rollback()
	})
}

func (t *transaction) commit(ctx context.Context, response []byte) error {
	query, args := t.store.query.commit, append(values(t.claim, abandoned, nil), response)
	return t.end(ctx, func(s session) error {
		now, err := change(s.ctx, s.Tx, query, args...)
		if now == completed {
			return s.Commit()
		}
		_ = s.Rollback()
		switch {
		case err == nil:
			return errRolledBack
		case !errors.Is(err, sql.ErrTxDone) || ctx.Err() != nil:
			return err
		}
		// The handler has ended the transaction, and only the row can tell how.
		switch now, err = t.store.write(ctx, query, args...); {
		case now == completed:
			t.logMistake(ctx, "Commit")
			return nil
		case err != nil:
			t.logMistake(ctx, "Commit or Rollback")
			return err
		}
		t.logMistake(ctx, "Rollback (perhaps in a defer) or a Commit that failed")
		return errors.New("the handler has rolled the transaction back")
	})
}

func (t *transaction) logMistake(ctx context.Context, called string) {
	t.log.ErrorContext(ctx, "idempotency: the handler ended the transaction from sqlstore.Tx; leave that to the middleware",
		"id", t.claim.ID, "called", called)
}
