package client

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/idempotency/idempotency/internal/sqldb"
)

// A VerdictQuery chooses verdicts. Each field is optional.
type VerdictQuery struct {
	ID, By   string    // the action and the operator
	From, To time.Time // From is included, and To is not
}

// Verdicts yields the account's verdicts and retries, oldest first. They are kept for [Config.VerdictRetention],
// also when their action has been pruned. It reads them in pages. An error is the last thing that it yields.
func (c *Client) Verdicts(ctx context.Context, q VerdictQuery) iter.Seq2[Verdict, error] {
	return func(yield func(Verdict, error) bool) {
		list := "verdicts"
		if isName(q.ID) {
			list = "verdicts_of_action"
		} else if q.ID != "" {
			return
		}
		err := c.journal.each(ctx, list, position{millis: q.From.UnixMilli()}, q.ID, func(row sqldb.Row) (bool, error) {
			var v Verdict
			switch err := row.Scan((*millis)(&v.At), new(string), &v.ID, &v.Key, &v.Kind, &v.By, &v.Reason, (*millis)(&v.ActedAt)); {
			case err != nil, !q.To.IsZero() && !v.At.Before(q.To):
				return false, journalError(err)
			case v.At.Before(q.From), q.By != "" && v.By != q.By:
				return true, nil
			}
			return yield(v, nil), nil
		})
		if err != nil {
			yield(Verdict{}, err)
		}
	}
}

// historyScript writes what has just happened to r's verdicts, in the transaction that saves r.
func (j journal) historyScript(r record) (script sqldb.Script) {
	// The ID names the action's latest verdict, and sorts after its earlier ones.
	args := sqldb.Args{"id": fmt.Sprintf("%s/%09d", r.key, r.verdicts), "at": r.now.UnixMilli()}
	if v := r.given; v != nil {
		args["action_id"], args["key"], args["kind"], args["by"], args["reason"] = r.id, r.key, string(v.Kind), v.By, v.Reason
		script = j.script("add_verdict", args)
	}
	if r.acted {
		script = append(script, j.script("verdict_acted", args)...)
	}
	return script
}
