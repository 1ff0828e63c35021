package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/idempotency/idempotency/client"
)

// An actionsView is one page of a durable client's conflicts, and then of its unresolved actions.
type actionsView struct {
	Account string      `json:"account"`
	Count   int         `json:"count"` // on this page and the later ones
	Actions []actionRow `json:"actions"`
	Next    string      `json:"next,omitempty"`
	Error   string      `json:"error,omitempty"`
}

type actionRow struct {
	Account   string       `json:"account"`
	ID        string       `json:"id"`
	Key       string       `json:"key"`
	Endpoint  string       `json:"endpoint"`
	State     client.State `json:"state"`
	Conflict  client.State `json:"conflict,omitempty"`
	Outcome   client.State `json:"outcome,omitempty"` // for which OnResolved has yet to succeed
	Attempts  int          `json:"attempts"`
	Status    int          `json:"status,omitempty"`
	CreatedAt time.Time    `json:"createdAt"`
	Stalled   bool         `json:"stalled,omitempty"`
	CanRetry  bool         `json:"canRetry,omitempty"`
	Summary   string       `json:"summary,omitempty"`

	Version  string               `json:"version"`
	Allowed  []client.VerdictKind `json:"allowed,omitempty"`
	Verdicts []GivenVerdict       `json:"verdicts,omitempty"`
	Error    string               `json:"error,omitempty"` // of a retry
}

// Age is how long ago the action was recorded.
func (a actionRow) Age() string { return roughly(time.Since(a.CreatedAt)) }

// Target has the fields of a verdict on the action as it is.
func (a actionRow) Target() form { return form{"account": a.Account, "id": a.ID, "version": a.Version} }

// A cursor into a client's actions begins with the name of one of its two lists.
const (
	inConflicts  = "conflicts."
	inUnresolved = "unresolved."
)

func listActions(ctx context.Context, c *client.Client, after string) (actionsView, error) {
	view, last := actionsView{Account: c.Account(), Actions: []actionRow{}}, ""
	lists := []string{inConflicts, inUnresolved}
	if strings.HasPrefix(after, inUnresolved) {
		lists = lists[1:]
	}
	for _, list := range lists {
		q := client.Query{Conflicts: list == inConflicts, After: strings.TrimPrefix(after, list)}
		for s, err := range c.List(ctx, q) {
			if err != nil {
				view.Error = message(err)
				return view, err
			}
			if view.Count++; view.Count <= pageSize {
				view.Actions, last = append(view.Actions, actionRowOf(s)), list+s.Cursor
			}
		}
		after = ""
	}
	if view.Count > pageSize {
		view.Next = form{"account": c.Account(), "after": last}.link()
	}
	return view, nil
}

// findActions adds the actions that have the Query's key as their ID or their key, in any state.
func (a *Admin) findActions(ctx context.Context, q Query, list *overview) error {
	for _, c := range a.cfg.Clients {
		for _, text := range q.keys() {
			for s, err := range c.List(ctx, client.Query{Text: text}) {
				if err != nil {
					return err
				}
				list.Actions = append(list.Actions, actionRowOf(s))
			}
		}
	}
	return nil
}

func actionRowOf(s client.Summary) actionRow {
	return actionRow{
		Account: s.Account, ID: s.ID, Key: s.Key, Endpoint: s.Endpoint, State: s.State, Conflict: s.Conflict, Outcome: s.Outcome,
		Attempts: s.Attempts, Status: s.Status, CreatedAt: s.CreatedAt, Stalled: s.Stalled, CanRetry: s.CanRetry, Summary: summarize(s),
		Version: s.Revision, Allowed: s.Allowed,
	}
}

func summarize(s client.Summary) string {
	switch {
	case s.Verdict != "":
		return fmt.Sprintf("The verdict %q counts from %s. Until the client acts on it, another can replace it.", s.Verdict, date(s.VerdictDue))
	case s.Conflict != "":
		return fmt.Sprintf("It ended as %s, but a later update says %s. Check it at the provider.", s.State, s.Conflict)
	case s.State == client.Terminal:
		return "It took effect."
	case s.State == client.Rejected:
		return "It did not take effect, and will not."
	case s.Outcome != "":
		return fmt.Sprintf("It ended as %s, but OnResolved has not succeeded, so your own records do not say so. See the log.", s.Outcome)
	case s.Stalled && s.CanRetry:
		return "It may have taken effect, and its attempts are used up. A retry is safe."
	case s.Stalled:
		return "It may have taken effect, and is not safe to send again. Check it at the provider."
	case s.State == client.Unknown:
		return "It may have taken effect. The client is still finding out."
	case s.State == client.Acknowledged:
		return "The provider has it, and has yet to say how it ended."
	}
	return "The client is sending it, or will."
}

func (v *visit) client() (*client.Client, error) {
	i := slices.IndexFunc(v.cfg.Clients, func(c *client.Client) bool { return c.Account() == v.Form["account"] })
	if i < 0 {
		return nil, badRequest("Config.Clients has no account %.40q", v.Form["account"])
	}
	return v.cfg.Clients[i], nil
}

func (v *visit) showActions(ctx context.Context) (view, error) {
	c, err := v.client()
	if err != nil {
		return view{}, err
	}
	actions, err := listActions(ctx, c, v.Form.text("after"))
	return view{"clients", overview{Clients: []actionsView{actions}}}, err
}

// An actionPage is a visit to one action.
type actionPage struct{ *visit }

func (p actionPage) read(ctx context.Context) (*client.Client, actionRow, error) {
	c, err := p.client()
	if err != nil {
		return nil, actionRow{}, err
	}
	for s, err := range c.List(ctx, client.Query{Text: cmp.Or(p.Form["id"], " ")}) {
		if err != nil || s.ID == p.Form["id"] { // another action may have that as its key
			return c, actionRowOf(s), err
		}
	}
	return c, actionRow{}, requestError{http.StatusNotFound, "the account has no such action"}
}

func (p actionPage) show(ctx context.Context) (view, error) {
	c, row, err := p.read(ctx)
	if err != nil {
		return view{}, err
	}
	for g, err := range c.Verdicts(ctx, client.VerdictQuery{ID: row.ID}) {
		if err != nil {
			return view{}, err
		}
		row.Verdicts = append(row.Verdicts, GivenVerdict{At: g.At, By: g.By, Reason: g.Reason, Kind: Kind(g.Kind), Confirmed: g.Kind == client.VerdictConfirm})
	}
	switch row.Error = p.Warning; {
	case !p.follows(row.Verdicts):
	case Kind(p.Form.text("settled")) != KindRetry:
		p.Notice = "The verdict is stored. " + row.Summary
	case row.State == client.Terminal:
		p.Notice = fmt.Sprintf("%s is now %s, after %s.", shown(row.ID), row.State, count(row.Attempts, "attempt"))
	default:
		p.Warning = fmt.Sprintf("The retry has not succeeded: %s is %s, after %s. %s", shown(row.ID), row.State, count(row.Attempts, "attempt"), row.Summary)
	}
	return view{"action", row}, nil
}

// Question offers a retry first, since that needs no knowledge.
func (a actionRow) Question(typed form) question {
	q := question{Title: "Did it take effect?", Key: a.Key, Target: a.Target()}
	for _, kind := range []Kind{KindRetry, KindConfirm, KindClear, KindFail} {
		if slices.Contains(a.Allowed, client.VerdictKind(kind)) {
			q.offer(a.choice(kind), typed)
		}
	}
	return q
}

func (a actionRow) choice(kind Kind) choice {
	c := choice{Kind: kind, Response: kind == KindConfirm}
	switch {
	case kind == KindRetry && a.Outcome != "":
		c.Title, c.Effect = "Run OnResolved again", "Nothing is sent. OnResolved runs again at once."
	case kind == KindRetry:
		c.Title, c.Effect = "Send it again, safely", "It is sent at once, in a way that cannot take effect twice."
	case kind == KindConfirm:
		c.Title, c.Effect = "It took effect", "It is never sent again. OnResolved is told that it took effect."
	case kind == KindClear:
		c.Title, c.Effect = "It took no effect: send it again", "It is sent again. If it did take effect, that may happen twice."
	default:
		c.Title, c.Effect = "It took no effect: give it up", "It is never sent again. OnResolved is told that it was rejected."
	}
	if a.Conflict != "" && kind != KindRetry {
		c.Effect = "This ends the conflict. OnResolved does not run again, so correct your own records."
	}
	return c
}

func (p actionPage) preview(ctx context.Context, kind Kind, verdict Verdict) planRow {
	c, row, err := p.read(ctx)
	if err == nil {
		err = c.CheckVerdict(ctx, row.ID, actionVerdict(kind, verdict))
	}
	plan := planRowOf(Plan{Kind: kind, Effect: row.choice(kind).Effect, Body: string(verdict.Body), Err: err})
	if plan.Action, plan.Version = &row, cmp.Or(verdict.Version, row.Version); kind == KindConfirm && !hasResponse(verdict) {
		plan.Warning = "The verdict gives it no status and no body."
	} else if kind == KindConfirm {
		plan.Effect += fmt.Sprintf(" It gets the status %d, and %s.", verdict.Status, describeBody(verdict.Body))
		plan.Warning = warnOfBody(verdict.Body)
	}
	return plan
}

// retryTimeout bounds the wait for a retry. The client's Run makes the attempts that are left.
const retryTimeout = 10 * time.Second

// give returns no error for a retry that was made and has failed. That is the visit's Warning.
func (p actionPage) give(ctx context.Context, kind Kind, verdict Verdict) (form, error) {
	c, row, err := p.read(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, retryTimeout)
	defer cancel()
	action, err := c.Settle(ctx, row.ID, actionVerdict(kind, verdict))
	refused := errors.Is(err, client.ErrUnsafeRetry) || errors.Is(err, client.ErrStale) || errors.Is(err, client.ErrInvalidVerdict)
	if err != nil && (kind != KindRetry || refused || action.ID == "") {
		return nil, err
	}
	p.Warning = message(err)
	p.log().WarnContext(ctx, "idempotency: an operator has given a verdict on an action",
		"account", row.Account, "id", row.ID, "by", verdict.By, "kind", kind, "state", action.State)
	return form{"account": row.Account, "id": row.ID}, nil
}

func actionVerdict(kind Kind, v Verdict) client.Verdict {
	if kind == KindRetry {
		v.Reason = cmp.Or(v.Reason, "(no reason was given)")
	}
	return client.Verdict{
		Kind: client.VerdictKind(kind), By: v.By, Reason: v.Reason, Revision: v.Version, Result: client.Result{Status: v.Status, Body: v.Body},
	}
}
