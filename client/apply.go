package client

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"time"

	"github.com/idempotency/idempotency/client/internal/decide"
	"github.com/idempotency/idempotency/internal/sqldb"
)

// Apply records news of an action, from polling, a stream or an operator, and returns the action.
// Updates may come twice and in any order: a late one is ignored, and is no error. One that
// contradicts a final state changes only [Action.Conflict], and is logged as an error.
func (c *Client) Apply(ctx context.Context, id string, u Update) (Action, error) {
	return c.apply(ctx, u, func(edit func(*record)) (record, error) { return c.change(ctx, id, edit) })
}

// ApplyTx is [Client.Apply] within tx, such as a webhook's. It needs no other connection.
// If [Config.OnResolved] fails or panics, tx is left as it was before the call.
func (c *Client) ApplyTx(ctx context.Context, tx *sql.Tx, id string, u Update) (Action, error) {
	own, err := c.join(ctx, tx)
	if err != nil {
		return Action{}, err
	}
	return c.apply(ctx, u, func(edit func(*record)) (r record, err error) {
		err = inSavepoint(ctx, own, "idempotency_apply", func() (err error) {
			if r, err = c.journal.read(ctx, own, "lock", id); err == nil {
				r, err = c.changeLocked(ctx, own, r, edit)
			}
			return err
		})
		return r, err
	})
}

// inSavepoint undoes what fn has written if it fails or panics. It fails itself if the database has rolled tx back meanwhile.
func inSavepoint(ctx context.Context, tx sqldb.Tx, name string, fn func() error) (err error) {
	if _, err := tx.Run(ctx, sqldb.SQL("SAVEPOINT "+name)); err != nil {
		return journalError(err)
	}
	release := sqldb.SQL("RELEASE SAVEPOINT " + name)
	end := append(sqldb.SQL("ROLLBACK TO SAVEPOINT "+name), release...)
	defer func() {
		if _, endErr := tx.Run(context.WithoutCancel(ctx), end); endErr != nil {
			err = errors.Join(err, fmt.Errorf("client: the transaction has failed, perhaps by an error that was ignored: %w", endErr))
		}
	}()
	if err = fn(); err == nil {
		end = release
	}
	return err
}

func (c *Client) apply(ctx context.Context, u Update, change func(edit func(*record)) (record, error)) (Action, error) {
	if !decide.State(u.State).Valid() {
		return Action{}, fmt.Errorf("client: Update.State is %.40q; use %q, %q or %q", u.State, Acknowledged, Terminal, Rejected)
	}
	var effect decide.Effect
	r, err := change(func(r *record) {
		effect = c.learn(r, u)
		r.Progress = decide.Finalize(r.Progress)
	})
	if err != nil {
		return Action{}, err
	}
	c.logConflict(ctx, r, effect)
	return r.action(), nil
}

func (c *Client) learn(r *record, u Update) (effect decide.Effect) {
	// An update with no content should not erase the acknowledgement, which has the remote's ID for the order.
	if r.State == decide.Acknowledged && u.Result.empty() {
		u.Result = r.result
	}
	r.Progress, effect = decide.Learn(r.Progress, decide.State(u.State), u.Sequence, r.now)
	c.keep(r, u, effect)
	return effect
}

// keep puts an update's result where its effect says that it belongs.
func (c *Client) keep(r *record, u Update, effect decide.Effect) {
	u.Result = u.Result.storable(c.config.MaxResponseBytes)
	switch effect {
	case decide.Latest:
		r.result = u.Result
	case decide.Contradicts:
		if u.State != r.conflict.State { // the operator has not seen this
			r.Progress = decide.Withdraw(r.Progress)
		}
		r.conflict = u
	case decide.Late:
	}
}

func (c *Client) logConflict(ctx context.Context, r record, effect decide.Effect) {
	if effect == decide.Contradicts {
		c.log(ctx, slog.LevelError, "idempotency: an update contradicts an action's final state", r,
			slog.String("state", string(r.State)), slog.String("update", string(r.conflict.State)))
	}
}

// change is changeLocked in a transaction of its own. edit may run more than once.
func (c *Client) change(ctx context.Context, id string, edit func(*record)) (r record, err error) {
	if err := cmp.Or(c.journal.checkWrite(ctx), checkName(id)); err != nil {
		return record{}, err
	}
	err = sqldb.Retry(ctx, func() error {
		var tx sqldb.Tx
		var locked sqldb.Result
		var readAt time.Time
		err := waitAtMost(ctx, lockWait, func(ctx context.Context) error {
			return sqldb.Retry(ctx, func() (err error) {
				readAt = time.Now()
				tx, locked, err = c.journal.db.Begin(ctx, c.journal.script("lock", sqldb.Args{"id": id}))
				return err
			})
		})
		if err != nil {
			return journalError(err)
		}
		defer sqldb.Close(ctx, tx)
		if len(locked.Rows) == 0 {
			return fmt.Errorf("%w: %q", ErrNotFound, id)
		}
		if r, err = c.journal.open(ctx, readAt, locked.Rows[0]); err != nil {
			return err
		}
		if r, err = c.changeLocked(ctx, tx, r, edit); err != nil {
			return err
		}
		return journalError(tx.Commit(ctx, nil))
	})
	return r, err
}

// changeLocked is the only way that an action changes: edit it, save it, and run OnResolved if that has made it final.
func (c *Client) changeLocked(ctx context.Context, tx sqldb.Tx, r record, edit func(*record)) (record, error) {
	before := r
	edit(&r)
	if c.onResolved == nil { // an outcome has nothing to wait for
		r.Progress = decide.Finalize(r.Progress)
	}
	if !r.Waiting() {
		r.confirmed = Result{}
	}
	resolving := r.State.Final() && r.resolved.IsZero()
	if resolving {
		r.resolved = r.now
	}
	if !reflect.DeepEqual(before, r) { // a late update leaves no trace, and does not put off Prune
		r.updated = r.now
	}
	r.due = c.rules.Due(r.Progress, r.now)
	if err := c.journal.save(ctx, tx, r, before); err != nil {
		return record{}, err
	}
	if resolving && c.onResolved != nil {
		err := inSavepoint(ctx, tx, "idempotency_resolve", func() error {
			ctx, takeBack := c.journal.db.Lend(ctx, tx)
			defer takeBack()
			return c.onResolved(ctx, tx, r.action())
		})
		if err != nil {
			return record{}, fmt.Errorf("client: OnResolved for action %q: %w", r.id, redact(err))
		}
	}
	return r, nil
}
