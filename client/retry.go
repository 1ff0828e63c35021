package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/idempotency/idempotency/client/internal/decide"
)

// Retry gives an unresolved action [Config.MaxAttempts] new attempts, and sends it now under its
// own key. It returns what [Client.Send] does, and leaves to Run the attempts that it does not make.
//
// Retry never risks a second effect. If an attempt is in doubt and the remote may have forgotten
// the key, it sends only after [Config.Lookup] has ruled that attempt out. With no Lookup, or
// after [Config.SendWithin], it sends nothing, and its error matches both [ErrUnsafeRetry] and [ErrUnknown].
// It also sends nothing for an action that is acknowledged, final or being sent elsewhere, or has a verdict waiting.
//
// The history has it with no operator. [Client.Settle] records who and why.
func (c *Client) Retry(ctx context.Context, id string) (Action, error) {
	return c.retry(ctx, id, Verdict{Kind: VerdictRetry})
}

func (c *Client) retry(ctx context.Context, id string, verdict Verdict) (Action, error) {
	var stale, granted bool
	r, err := c.change(ctx, id, func(r *record) {
		// A call of Retry has no revision, so only an operator replaces an operator's verdict.
		if stale, granted = r.changedSince(verdict), false; stale {
			return
		}
		var notBefore time.Time // our own backoff is cut short, but not a pause that the remote asked for
		if r.Category != decide.Transport && r.result.Header.Get("Retry-After") != "" {
			notBefore = r.NotBefore
		}
		p, ok := c.rules.Grant(decide.Withdraw(r.Progress), notBefore, r.now)
		if granted = ok || r.Ending != ""; granted { // with an ending, what is retried is OnResolved
			r.Progress, r.acted = p, true
			r.give(verdict)
		}
	})
	v := visit{Client: c, r: r, caller: true}
	switch {
	case errors.Is(err, ErrNotFound):
		return Action{}, err
	case err != nil:
		return Action{}, fmt.Errorf("%w: %w", ErrUnknown, err)
	case stale && verdict.By != "":
		return r.action(), cmp.Or(c.staleness(ctx, r, verdict), v.conclusion(ctx, nil))
	case granted:
		c.log(ctx, slog.LevelInfo, "idempotency: new attempts are granted", r, slog.Int("attempts", r.Attempts), slog.String("by", verdict.By))
		return c.send(ctx, r)
	}
	err = v.conclusion(ctx, v.run(ctx))
	if v.r.InDoubt() && !v.r.Marked() {
		err = fmt.Errorf("%w: %w", ErrUnsafeRetry, err)
	}
	return v.r.action(), err
}
