package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/idempotency/idempotency/client/internal/decide"
)

// The errors of [Client.Settle]. Nothing was recorded or sent.
var (
	// ErrStale means that the action has changed since the operator saw it, in a way that bears on the verdict.
	ErrStale = errors.New("client: the action has changed")
	// ErrInvalidVerdict means that the verdict is incomplete, or does not fit the action's state.
	ErrInvalidVerdict = errors.New("client: the verdict cannot be given")
)

// A VerdictKind is what an operator has decided.
type VerdictKind string

// The kinds. [Summary.Allowed] says which of them fit an action.
const (
	VerdictConfirm VerdictKind = "confirm" // it took effect: Terminal
	VerdictClear   VerdictKind = "clear"   // it took no effect: send it again, under the same key
	VerdictFail    VerdictKind = "fail"    // it took no effect, and must not be sent again: Rejected
	VerdictRetry   VerdictKind = "retry"   // [Client.Retry], which repeats only where that is safe
)

// A Verdict is an operator's word on an action.
type Verdict struct {
	Kind VerdictKind
	// By and Reason are required, and hold up to 255 and 4,096 bytes. They are not encrypted.
	By, Reason string
	// Result is the status and body that a confirmed action gets, if any. The history does not keep it.
	Result Result
	// Revision is [Summary.Revision] as the operator saw it.
	// It is required once the action has had a verdict, other than a retry.
	Revision string

	// [Client.Verdicts] fills in the rest. ActedAt is zero for a verdict that waits, or was replaced or overtaken by news.
	ID, Key     string
	At, ActedAt time.Time
}

const maxReasonBytes = 4096

func (v Verdict) check(maxBodyBytes int64) error {
	var problem string
	switch {
	case !isName(v.By):
		problem = "By " + nameRule
	case strings.TrimSpace(v.Reason) == "" || len(v.Reason) > maxReasonBytes || !utf8.ValidString(v.Reason) || strings.Contains(v.Reason, "\x00"):
		problem = "Reason must be 1 to 4,096 bytes of text"
	case v.Kind != VerdictConfirm && !v.Result.empty(), len(v.Result.Header) > 0:
		problem = "Result is only for the status and body of a confirmation"
	case int64(len(v.Result.Body)) > maxBodyBytes:
		problem = "Result.Body is over Config.MaxResponseBytes"
	case v.Result.Status < 0 || v.Result.Status > 999:
		problem = "Result.Status is no HTTP status"
	default:
		return nil
	}
	return fmt.Errorf("%w: Verdict.%s", ErrInvalidVerdict, problem)
}

// Settle records an operator's verdict on an action that is in doubt, acknowledged or in conflict.
//
// [Client.Run] acts on it after [Config.VerdictDelay]. Until then nothing is sent, one with the new Revision replaces it,
// and news from the remote overrules it. Settling a conflict corrects the state, but does not run OnResolved again.
//
// [VerdictRetry] acts at once, and returns what [Client.Retry] does.
// The same verdict with the same Revision, as after a double click, counts once and sends nothing.
func (c *Client) Settle(ctx context.Context, id string, v Verdict) (Action, error) {
	if err := v.check(c.config.MaxResponseBytes); err != nil {
		return Action{}, err
	}
	if v.Kind == VerdictRetry {
		return c.retry(ctx, id, v)
	}
	var stale, given bool
	r, err := c.change(ctx, id, func(r *record) {
		stale = r.changedSince(v)
		if given = !stale && c.allows(*r, v.Kind); given {
			r.Progress, r.confirmed = c.rules.Give(r.Progress, decide.Verdict(v.Kind), r.now), v.Result.storable(c.config.MaxResponseBytes)
			r.give(v)
		}
	})
	switch {
	case err != nil:
		return Action{}, err
	case stale:
		return r.action(), c.staleness(ctx, r, v)
	case !given:
		return r.action(), c.misfit(r, v.Kind)
	}
	c.log(ctx, slog.LevelWarn, "idempotency: an operator has given a verdict on an action", r, slog.String("verdict", string(v.Kind)), slog.String("by", v.By))
	return r.action(), nil
}

// CheckVerdict returns the error with which [Client.Settle] would refuse the verdict now, and changes nothing.
// For a retry that the action does not allow, that is [ErrInvalidVerdict].
func (c *Client) CheckVerdict(ctx context.Context, id string, v Verdict) error {
	if err := v.check(c.config.MaxResponseBytes); err != nil {
		return err
	}
	switch r, err := c.journal.byID(ctx, c.journal.alone(), id); {
	case err != nil:
		return err
	case r.changedSince(v):
		return c.staleness(ctx, r, v)
	case !c.allows(r, v.Kind):
		return c.misfit(r, v.Kind)
	}
	return nil
}

func (c *Client) misfit(r record, kind VerdictKind) error {
	return fmt.Errorf("%w: action %q is %s, and allows %q, not %.40q", ErrInvalidVerdict, r.id, r.situation(), c.allowed(r), kind)
}

func (c *Client) allows(r record, kind VerdictKind) bool {
	if kind == VerdictRetry {
		_, granted := c.rules.Grant(decide.Withdraw(r.Progress), time.Time{}, r.now)
		return granted || r.Ending != ""
	}
	return c.rules.Allows(r.Progress, decide.Verdict(kind), r.conflict.State != "", r.now)
}

func (c *Client) allowed(r record) (kinds []VerdictKind) {
	for _, kind := range []VerdictKind{VerdictConfirm, VerdictClear, VerdictFail, VerdictRetry} {
		if c.allows(r, kind) {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

func (r record) situation() string {
	switch {
	case r.conflict.State != "":
		return fmt.Sprintf("%s, but reported %s", r.State, r.conflict.State)
	case r.Ending != "":
		return fmt.Sprintf("%s as soon as OnResolved succeeds", r.Ending)
	case r.Marked() && r.State.Before(decide.Acknowledged):
		return fmt.Sprintf("being sent, in attempt %d", r.Attempts)
	}
	return fmt.Sprintf("%s after attempt %d", r.State, r.Attempts)
}

// revision holds all that can bear on a verdict. The attempts are last, because they do not bear on every kind.
func (r record) revision() string {
	return fmt.Sprintf("%d.%s.%s.%s.%.8s/%d", r.verdicts, r.State, r.Ending, r.conflict.State, r.key, r.Attempts)
}

// changedSince reports whether the verdict is stale. Another attempt may take effect, but cannot undo one that did.
func (r record) changedSince(v Verdict) bool {
	if v.Revision == "" { // its operator may not know of the last one, or this may be that one again
		return r.Waiting() || r.Verdict != "" && v.Kind != VerdictRetry
	}
	seen, current := v.Revision, r.revision()
	if v.Kind == VerdictConfirm || v.Kind == VerdictRetry {
		seen, _, _ = strings.Cut(seen, "/")
		current, _, _ = strings.Cut(current, "/")
	}
	return seen != current
}

// staleness says who or what came first. It is nil if that was the same verdict, and neither another nor a new doubt has followed.
func (c *Client) staleness(ctx context.Context, r record, v Verdict) error {
	seen, advice := r.verdicts-1, "; to give this verdict all the same, give the revision (on the page, the version)"
	if v.Revision != "" {
		if _, err := fmt.Sscanf(v.Revision, "%d.", &seen); err != nil || seen >= r.verdicts {
			return fmt.Errorf("%w: %q is now %s", ErrStale, r.id, r.situation())
		}
		advice = ""
	}
	var last Verdict
	for given, err := range c.Verdicts(ctx, VerdictQuery{ID: r.id}) {
		if err != nil {
			return fmt.Errorf("%w: %w", ErrStale, err)
		}
		last = given
	}
	sameWords := last.Kind == v.Kind && last.By == v.By && last.Reason == v.Reason
	sameBody := bytes.Equal(v.Result.Body, r.confirmed.Body) || !r.Waiting() && bytes.Equal(v.Result.Body, r.result.Body)
	spent := v.Kind != VerdictRetry && (r.InDoubt() || r.conflict.State != "")
	stands := r.Waiting() || !last.ActedAt.IsZero() && !spent
	if seen+1 == r.verdicts && stands && sameWords && sameBody {
		return nil
	}
	return fmt.Errorf("%w: %q gave the verdict %q at %s, because %q, and %q is now %s%s",
		ErrStale, last.By, last.Kind, last.At.Format(time.RFC3339), last.Reason, r.id, r.situation(), advice)
}

// give notes a verdict for the history.
func (r *record) give(v Verdict) {
	r.verdicts++
	r.given = &v
}

// obeyed does to the results what the rules have just done to the state, which was before.
func (r *record) obeyed(before decide.State) {
	switch {
	case !r.confirmed.empty():
		r.result = r.confirmed
	case r.State != before: // the conflict was right
		r.result = r.conflict.Result
	case r.Verdict == decide.Confirm && !before.Final() && before != decide.Acknowledged:
		r.result = Result{} // it is the failure of some attempt
	}
	r.conflict, r.acted = Update{}, true
}
