package admin

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"time"

	"github.com/idempotency/idempotency/client"
)

// An actionsView is one page of a durable client's conflicts, and then of its unresolved actions.
type actionsView struct {
	Account string      `json:"account"`
	Count   int         `json:"count"`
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
	Attempts  int          `json:"attempts"`
	Status    int          `json:"status,omitempty"`
	CreatedAt time.Time    `json:"createdAt"`
	Stalled   bool         `json:"stalled,omitempty"`
	CanRetry  bool         `json:"canRetry,omitempty"`
	Summary   string       `json:"summary,omitempty"`
	Age       string       `json:"-"`
}

func listActions(ctx context.Context, c *client.Client, skip int) (actionsView, error) {
	ctx, cancel := context.WithTimeout(ctx, scanTimeout)
	defer cancel()
	view := actionsView{Account: c.Account(), Actions: []actionRow{}}
	for _, list := range []iter.Seq2[client.Summary, error]{c.ListConflicts(ctx), c.ListUnresolved(ctx)} {
		for s, err := range list {
			if err != nil {
				view.Error = err.Error()
				return view, err
			}
			if view.Count++; view.Count-skip > pageSize {
				view.Next = fmt.Sprintf("?skip=%d", skip+pageSize)
			} else if view.Count > skip {
				view.Actions = append(view.Actions, rowOfSummary(s))
			}
		}
	}
	return view, nil
}

// findActions returns the actions that have the text as their ID or their key, in any state.
func (a *Admin) findActions(ctx context.Context, text string) (found []actionRow, _ error) {
	for _, c := range a.cfg.Clients {
		action, err := c.Get(ctx, text)
		if errors.Is(err, client.ErrNotFound) {
			action, err = c.GetByKey(ctx, text)
		}
		if err == nil {
			found = append(found, rowOfAction(action))
		} else if !errors.Is(err, client.ErrNotFound) {
			return found, err
		}
	}
	return found, nil
}

func rowOfSummary(s client.Summary) actionRow {
	return actionRow{
		Account: s.Account, ID: s.ID, Key: s.Key, Endpoint: s.Endpoint, State: s.State, Conflict: s.Conflict, Attempts: s.Attempts, Status: s.Status,
		CreatedAt: s.CreatedAt, Stalled: s.Stalled, CanRetry: s.CanRetry, Summary: summarize(s), Age: roughly(time.Since(s.CreatedAt)),
	}
}

// rowOfAction has no Retry button, since only the list knows whether a repeat is safe.
func rowOfAction(a client.Action) actionRow {
	s := client.Summary{
		Account: a.Account, ID: a.ID, Key: a.Key, Endpoint: a.Endpoint, State: a.State,
		Attempts: a.Attempts, Status: a.Result.Status, CreatedAt: a.CreatedAt,
	}
	if a.Conflict != nil {
		s.Conflict = a.Conflict.State
	}
	row := rowOfSummary(s)
	if a.State == client.Unknown {
		row.Summary = "It may have taken effect. The list says whether it can be retried."
	}
	return row
}

func summarize(s client.Summary) string {
	switch {
	case s.Conflict != "":
		return fmt.Sprintf("It ended as %s, but a later update says %s. Check it at the provider.", s.State, s.Conflict)
	case s.State == client.Terminal:
		return "It took effect."
	case s.State == client.Rejected:
		return "It did not take effect, and will not."
	case s.Stalled && s.CanRetry:
		return "It may have taken effect, and its attempts are used up. A retry is safe."
	case s.Stalled:
		return "It may have taken effect, and is not safe to send again. Check it at the provider, and tell Client.Apply."
	case s.State == client.Unknown:
		return "It may have taken effect. The client is still finding out."
	case s.State == client.Acknowledged:
		return "The provider has it, and has yet to say how it ended."
	}
	return "The client is sending it, or will."
}

// retryTimeout bounds the wait for a Retry. The client's Run makes the attempts that are left.
const retryTimeout = 10 * time.Second

func (v *visit) retry(ctx context.Context) {
	action, err := v.retryAction(ctx, v.form["account"], v.form["id"])
	switch {
	case v.html && err == nil:
		v.page.Notice = fmt.Sprintf("%s is now %s, after %s.", action.ID, action.State, count(action.Attempts, "attempt"))
		v.showList(ctx, nil)
	case v.html:
		v.showList(ctx, err)
	case err != nil:
		v.fail(err)
	default:
		v.respond(nil, rowOfAction(action))
	}
}

// retryAction succeeds if the client has done what it could, whatever the provider answered.
func (v *visit) retryAction(ctx context.Context, account, id string) (client.Action, error) {
	i := slices.IndexFunc(v.cfg.Clients, func(c *client.Client) bool { return c.Account() == account })
	if i < 0 {
		return client.Action{}, badRequest("Config.Clients has no account %.40q", account)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), retryTimeout) // a closed tab must not cut an attempt off
	defer cancel()
	action, err := v.cfg.Clients[i].Retry(ctx, id)
	switch {
	case errors.Is(err, client.ErrNotFound):
		return action, requestError{http.StatusNotFound, "the account has no such action"}
	case errors.Is(err, client.ErrUnsafeRetry):
		return action, requestError{http.StatusConflict, "nothing was sent, since a repeat could take effect twice or too late"}
	case action.ID == "":
		return action, err
	}
	v.log().WarnContext(ctx, "idempotency: an operator has retried an action", "account", account, "id", id, "by", v.page.Operator, "state", action.State)
	return action, nil
}
