package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"github.com/idempotency/idempotency/client/internal/decide"
	"github.com/idempotency/idempotency/internal/backoff"
	"github.com/idempotency/idempotency/internal/sqldb"
	"github.com/idempotency/idempotency/keyring"
)

// Reconcile makes one pass over the unresolved actions, [Config.Concurrency] at a time. It looks
// up those that are unknown or acknowledged, sends those that may be sent now, rejects those that
// ran out of attempts or time with no effect, and acts on the verdicts and alerts that are due.
//
// An action that stays unresolved is no error, nor is a failed Lookup, which is logged. An error
// of the journal or of OnResolved, or a panic in a function of the [Config], does not stop the pass;
// the first is returned at its end.
func (c *Client) Reconcile(ctx context.Context) error {
	if err := c.journal.checkWrite(ctx); err != nil {
		return err
	}
	var mu sync.Mutex
	var first error
	var failed int
	w := c.newWorkers(func(_ string, err error) {
		mu.Lock()
		defer mu.Unlock()
		first = cmp.Or(first, err)
		failed++
	})
	err := cmp.Or(w.pass(ctx, unresolved), w.pass(ctx, dueVerdicts))
	w.running.Wait()
	if failed > 1 {
		first = fmt.Errorf("%w (and %d more actions failed)", first, failed-1)
	}
	return errors.Join(first, cmp.Or(err, ctx.Err()))
}

// runInterval, with decide.HeadStart, keeps the wait of a prepared action under a second.
const runInterval = 500 * time.Millisecond

// Run reconciles every unresolved action at the start, and from then on each one as it falls due.
// It logs errors and carries on. When ctx ends, Run cuts short its attempts, records them,
// and returns ctx's error.
func (c *Client) Run(ctx context.Context) error {
	report := func(id string, err error) {
		if err != nil && ctx.Err() == nil {
			c.config.Logger.LogAttrs(ctx, slog.LevelError, "idempotency: cannot reconcile",
				slog.String("account", c.config.Account), slog.String("id", id), slog.String("error", err.Error()))
		}
	}
	w := c.newWorkers(report)
	repeat := func(list string) {
		for backoff.Sleep(ctx, runInterval) {
			report("", w.pass(ctx, list))
		}
	}
	// New actions queue apart, so that they do not wait behind a backlog of old ones.
	w.running.Go(func() { repeat(dueFirst) })
	w.running.Go(func() { repeat(dueVerdicts) })
	report("", w.pass(ctx, unresolved))
	repeat(dueAgain)
	w.running.Wait()
	return ctx.Err()
}

// workers visit actions, a bounded number at a time.
type workers struct {
	client  *Client
	report  func(id string, err error)
	slots   chan struct{}
	running sync.WaitGroup
	busy    sync.Map // the IDs being visited, so that a stuck action takes one slot however many passes meet it
}

func (c *Client) newWorkers(report func(id string, err error)) *workers {
	return &workers{client: c, report: report, slots: make(chan struct{}, c.config.Concurrency)}
}

// pass starts a visit to each of the chosen actions. It does not wait for the last ones to end.
func (w *workers) pass(ctx context.Context, list string) error {
	return w.client.journal.each(ctx, list, position{}, "", func(row sqldb.Row) (bool, error) {
		var id string
		if err := row[1:2].Scan(&id); err != nil {
			return false, journalError(err)
		}
		select {
		case w.slots <- struct{}{}:
			w.running.Go(func() { w.visit(ctx, id) })
			return true, nil
		case <-ctx.Done():
			return false, ctx.Err()
		}
	})
}

// visit visits an action in the slot that the caller has taken.
func (w *workers) visit(ctx context.Context, id string) {
	defer func() { <-w.slots }()
	if _, busy := w.busy.LoadOrStore(id, true); busy {
		return
	}
	var err error
	defer func() {
		// One that this client cannot decrypt stays due, for a client that can. It is passed over for a while here, or it would fill the log.
		if errors.Is(err, keyring.ErrUndecryptable) {
			time.AfterFunc(time.Minute, func() { w.busy.Delete(id) })
		} else {
			w.busy.Delete(id)
		}
	}()
	if err = w.client.reconcile(ctx, id); err != nil {
		w.report(id, err)
	}
}

func (c *Client) reconcile(ctx context.Context, id string) error {
	r, err := c.journal.byID(ctx, c.journal.alone(), id)
	if errors.Is(err, ErrNotFound) { // resolved and pruned since the page was read
		return nil
	} else if err != nil {
		return err
	}
	v := visit{Client: c, r: r}
	err = contain(ctx, v.run)
	if v.r.State.Final() || ctx.Err() != nil {
		return err
	}
	return cmp.Or(err, contain(ctx, v.leave))
}

// contain turns a panic in one of the user's functions into an error. Nobody else can recover it
// on a worker's goroutine, and the same action would end the process again after each restart.
func contain(ctx context.Context, step func(context.Context) error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = redact(fmt.Errorf("client: panic: %v\n%s", v, debug.Stack()))
		}
	}()
	return step(ctx)
}

// leave raises the alert if it is due, and sees that the action has a time for its next visit.
func (v *visit) leave(ctx context.Context) error {
	now := v.r.now.Add(time.Since(v.r.readAt))
	_, alert := v.rules.ClaimAlert(v.r.Progress, now)
	if !alert && v.r.due.After(now) {
		return nil
	}
	var lapsed bool // an attempt fell due, and was not made while that was allowed
	err := v.edit(ctx, func(r *record) {
		lapsed = v.rules.Stranded(r.Progress, r.now) && !v.rules.Stranded(r.Progress, r.due)
		r.Progress, alert = v.rules.ClaimAlert(r.Progress, r.now)
	})
	if err == nil && lapsed {
		v.logStranded(ctx)
	}
	if err != nil || !alert {
		return err
	}
	v.log(ctx, slog.LevelError, "idempotency: an action's outcome is still unknown", v.r,
		slog.String("state", string(v.r.State)), slog.Time("since", cmp.Or(v.r.UnknownSince, v.r.Created)), slog.Int("attempts", v.r.Attempts))
	if v.config.OnUnknown != nil {
		limited, cancel := context.WithTimeout(ctx, v.rules.Timeout+decide.Grace/2)
		defer cancel()
		v.config.OnUnknown(limited, v.r.action())
		if err := ctx.Err(); err != nil { // it may have been cut short, and twice is better than never
			return err
		}
	}
	return v.remember(ctx, func(r *record) { r.Alerted = r.now })
}
