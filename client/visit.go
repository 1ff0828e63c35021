package client

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/idempotency/idempotency/client/internal/decide"
	"github.com/idempotency/idempotency/internal/backoff"
	"github.com/idempotency/idempotency/keyring"
)

// A visit takes one action as far as it can go now, for a caller or for Reconcile.
type visit struct {
	*Client
	r      record // as last read or written
	caller bool   // someone waits for the outcome, so pauses are sat out

	attempted    bool  // this visit has made an attempt
	asked        bool  // Lookup has been called since this visit's latest attempt
	unauthorized int   // attempts of this visit that failed authentication
	cause        error // why the latest attempt, lookup or pause came to nothing
}

// send visits an action for a caller, and says what became of it.
func (c *Client) send(ctx context.Context, r record) (Action, error) {
	v := visit{Client: c, r: r, caller: true}
	err := v.run(ctx)
	return v.r.action(), v.conclusion(ctx, err)
}

// run follows the decision table. Its errors are the journal's and OnResolved's.
func (v *visit) run(ctx context.Context) (err error) {
	for err == nil {
		switch v.rules.Next(v.r.Progress, v.r.now) {
		case decide.Send:
			// Past MaxAttempts, a visit makes one attempt and sits out no pause. The rest is Run's.
			if v.unauthorized >= 2 || v.attempted && v.rules.UsedUp(v.r.Progress) || ended(ctx) {
				return nil
			}
			err = v.attempt(ctx)
		case decide.Ask:
			if v.asked || v.caller && v.r.State == decide.Acknowledged || ended(ctx) {
				return nil
			}
			err = v.lookUp(ctx)
		case decide.Wait:
			if !v.caller || v.rules.UsedUp(v.r.Progress) || !v.pause(ctx) {
				return nil
			}
			err = v.see(v.journal.byID(ctx, v.journal.alone(), v.r.id))
		case decide.Expire, decide.GiveUp, decide.Resolve, decide.Obey:
			err = v.tidy(ctx)
		case decide.Done, decide.Idle, decide.Busy:
			return nil
		}
	}
	return err
}

func ended(ctx context.Context) bool { return ctx.Err() != nil }

// attempt marks an attempt, sends it, and records its outcome.
func (v *visit) attempt(ctx context.Context) error {
	req, err := v.journal.request(ctx, v.journal.alone(), v.r)
	if err != nil {
		return err
	}
	var step decide.Step
	err = v.edit(ctx, func(r *record) { r.Progress, step = v.rules.Take(r.Progress, r.now) })
	if err != nil || step != decide.Send { // another got there first
		return err
	}

	reply := v.roundTrip(ctx, v.r, req)
	reply.Withdrawn, reply.Backoff = ended(ctx), v.rules.Backoff(reply.Attempt)
	v.logAttempt(ctx, reply)
	v.attempted, v.cause = true, reply.err
	v.asked = reply.Category == decide.Accepted // that is as fresh as a lookup
	if reply.Category == decide.Authentication {
		v.unauthorized++
	}

	var effect decide.Effect
	mark := v.r.HeldUntil.UnixMilli()
	err = v.remember(ctx, func(r *record) {
		if reply.Unsent && r.HeldUntil.UnixMilli() != mark { // its number may have gone to another attempt
			return
		}
		r.Progress, effect = v.rules.Attempted(r.Progress, reply.Outcome, r.now)
		if reply.requestID != "" {
			r.remoteRequestID = reply.requestID
		}
		if !reply.result.empty() {
			v.keep(r, reply.update(), effect)
		}
	})
	if err != nil {
		return err
	}
	v.logConflict(ctx, v.r, effect)
	if v.rules.Stranded(v.r.Progress, v.r.now) {
		v.logStranded(ctx)
	}
	return nil
}

func (v *visit) logStranded(ctx context.Context) {
	v.log(ctx, slog.LevelError, "idempotency: an action's attempts are used up, and its outcome is unknown", v.r, slog.Int("attempts", v.r.Attempts))
}

// lookUp asks the remote what became of the action, and records the answer.
func (v *visit) lookUp(ctx context.Context) error {
	v.asked = true
	before := v.r
	limited, cancel := context.WithTimeout(ctx, v.rules.Timeout)
	u, found, err := v.config.Lookup(limited, before.action())
	cancel()
	switch {
	case err != nil:
	case found && decide.State(u.State).Before(decide.Acknowledged):
		err = fmt.Errorf("it found the action, so Update.State must be %q, %q or %q, not %.40q", Acknowledged, Terminal, Rejected, u.State)
	case !found && before.State == decide.Acknowledged:
		err = errors.New("it did not find an action that the remote has acknowledged")
	}
	if err != nil {
		v.cause = fmt.Errorf("Config.Lookup: %w", redact(err))
		v.log(ctx, slog.LevelWarn, "idempotency: lookup failed", before, slog.String("error", v.cause.Error()))
		return nil
	}

	effect := decide.Late
	err = v.remember(ctx, func(r *record) {
		if found {
			effect = v.learn(r, u)
		} else {
			r.Progress = v.rules.NotFound(r.Progress, before.Attempts, before.now)
		}
	})
	if err != nil {
		return err
	}
	if found {
		v.cause = nil
	}
	v.log(ctx, slog.LevelInfo, "idempotency: lookup", v.r, slog.Bool("found", found), slog.String("state", string(u.State)))
	v.logConflict(ctx, v.r, effect)
	return nil
}

// tidy takes a step that needs nothing but the journal.
func (v *visit) tidy(ctx context.Context) error {
	var taken decide.Step
	err := v.remember(ctx, func(r *record) {
		taken = ""
		// The table may say otherwise by now, and a mark must not be left without its attempt.
		before := r.State
		if p, step := v.rules.Take(r.Progress, r.now); step != decide.Send {
			r.Progress, taken = p, step
		}
		if taken == decide.Obey {
			r.obeyed(before)
		}
	})
	switch {
	case err != nil:
	case taken == decide.Expire:
		v.log(ctx, slog.LevelWarn, "idempotency: an attempt was left without an outcome", v.r, slog.Int("attempt", v.r.Attempts))
	case taken == decide.Obey:
		v.log(ctx, slog.LevelInfo, "idempotency: acted on a verdict", v.r, slog.String("verdict", string(v.r.Verdict)))
	case taken == decide.GiveUp:
		v.log(ctx, slog.LevelWarn, "idempotency: gave up on an action that had no effect", v.r, slog.Int("attempts", v.r.Attempts))
	}
	return err
}

// longestPause keeps a Retry-After of hours from holding a caller who has set no deadline.
const longestPause = time.Minute

// pause sleeps until the next attempt. It reports false if the call should end instead.
func (v *visit) pause(ctx context.Context) bool {
	d := v.rules.Wake(v.r.Progress).Sub(v.r.now) - time.Since(v.r.readAt)
	limit := max(longestPause, v.config.MaxBackoff)
	if deadline, ok := ctx.Deadline(); ok {
		limit = time.Until(deadline)
	}
	return d <= limit && backoff.Sleep(ctx, max(d, time.Millisecond))
}

// see takes in the action as it has been read or written, unless that has failed.
func (v *visit) see(r record, err error) error {
	if err == nil {
		v.r = r
	}
	return err
}

func (v *visit) edit(ctx context.Context, edit func(*record)) error {
	return v.see(v.change(ctx, v.r.id, edit))
}

// rememberWithin bounds a write that goes on after its caller has left, or that waits for the database or the cipher to come back.
const rememberWithin = 10 * time.Second

var rememberPauses = backoff.Policy{First: 20 * time.Millisecond, Longest: time.Second}

// remember is edit for what has been learned, which must not be lost because ctx has ended, because
// another transaction has the action, or in a short outage. An edit that commits twice does no harm.
func (v *visit) remember(ctx context.Context, edit func(*record)) error {
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		backoff.Sleep(detached, rememberWithin)
		cancel()
	})()
	var err error
	start := time.Now()
	rememberPauses.Retry(detached, func() bool {
		err = v.edit(detached, edit)
		mayPass := errors.Is(err, errJournal) && !errors.Is(err, keyring.ErrUndecryptable)
		return !mayPass || time.Since(start) > rememberWithin && !errors.Is(err, errHeld)
	})
	return err
}

// conclusion is the error that tells a caller what became of the action. err is run's.
func (v *visit) conclusion(ctx context.Context, err error) error {
	r := v.r
	kind, reason := ErrPending, errors.New("it has had no effect yet")
	switch {
	case r.State == decide.Terminal, r.State == decide.Acknowledged && err == nil:
		return nil
	case r.State == decide.Rejected && r.conflict.State != "":
		kind, reason = ErrUnknown, fmt.Errorf("it was rejected, but then reported %s", r.conflict.State)
	case r.State == decide.Rejected:
		kind, reason = ErrRejected, v.whyRejected()
	case r.Ending != "":
		kind, reason = ErrUnknown, fmt.Errorf("it cannot be made %s yet", r.Ending)
	case err != nil: // what was last read may be out of date
		kind, reason = ErrUnknown, errors.New("its progress is not recorded")
	case r.Waiting():
		kind, reason = ErrUnknown, fmt.Errorf("an operator's verdict %q waits until %s", r.Verdict, r.VerdictDue.Format(time.RFC3339))
	case r.Marked():
		kind, reason = ErrUnknown, errors.New("an attempt is under way elsewhere")
	case v.rules.Stalled(r.Progress, r.now):
		kind, reason = ErrUnknown, fmt.Errorf("an attempt may have taken effect, and %w", v.whyStalled())
	case r.InDoubt():
		kind, reason = ErrUnknown, errors.New("an attempt may have taken effect")
	}

	conclusion := fmt.Errorf("%w: %q: %w", kind, r.id, reason)
	cause := v.cause
	if cause == nil && r.result.Status >= 300 {
		cause = statusError(r.result.Status)
	}
	for _, cause := range []error{cause, err, ctx.Err()} {
		if cause != nil && !errors.Is(conclusion, cause) {
			conclusion = fmt.Errorf("%w: %w", conclusion, cause)
		}
	}
	return conclusion
}

func (v *visit) whyRejected() error {
	switch r := v.r; {
	case r.Verdict == decide.Fail:
		return errors.New("an operator's verdict says so")
	case r.Reported:
		return errors.New("an update says so")
	case r.Category == decide.Validation:
		return errors.New("the remote refused it")
	case v.rules.OutOfAttempts(r.Progress, r.resolved):
		return fmt.Errorf("it had no effect, and %w", ErrAttemptsUsedUp)
	case v.rules.Stale(r.Progress, r.resolved):
		return errors.New("Config.SendWithin passed with no effect")
	default:
		return errors.New("the remote has recorded its failure")
	}
}

func (v *visit) whyStalled() error {
	switch r := v.r; {
	case v.rules.OutOfAttempts(r.Progress, r.now):
		return fmt.Errorf("%w, so Run will not send it again; see Client.Retry", ErrAttemptsUsedUp)
	case r.Halted:
		return errors.New("a repeat gets the same answer")
	case v.rules.Stale(r.Progress, r.now):
		return errors.New("Config.SendWithin has passed")
	default:
		return errors.New("the remote may not know its key (Config.KeyLifetime)")
	}
}

func (v *visit) logAttempt(ctx context.Context, reply reply) {
	level, attrs := slog.LevelInfo, []slog.Attr{
		slog.Int("attempt", reply.Attempt),
		slog.String("category", string(reply.Category)),
		slog.Int("status", reply.result.Status),
		slog.String("remote_request_id", reply.requestID),
		slog.Bool("replayed", reply.Replayed()),
	}
	if reply.err != nil {
		level, attrs = slog.LevelWarn, append(attrs, slog.String("error", reply.err.Error()))
	}
	v.log(ctx, level, "idempotency: attempt", v.r, attrs...)
}
