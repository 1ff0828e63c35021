package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/idempotency/idempotency/internal/sqldb"
)

// A Summary is an action without its headers and bodies, for lists. [Client.Get] has the rest.
// Fields that an [Action] has too mean the same.
type Summary struct {
	Account, ID, Key string
	Endpoint         string
	State            State
	Attempts         int
	Category         Category
	Status           int // of the action's Result
	RemoteRequestID  string

	// Conflict is the state of an update that contradicted the final one, or "".
	Conflict State
	// Stalled means that the action is in doubt and that Run will not send it again, as things stand.
	Stalled bool
	// CanRetry means that [Client.Retry] would grant new attempts now, because a repeat is safe or
	// Lookup can show that it is. Retry checks again.
	CanRetry bool
	// Outcome is the final state of an action whose OnResolved has yet to succeed, or "".
	Outcome State

	// Allowed are the verdicts that [Client.Settle] would take now, and Revision is for [Verdict.Revision].
	Allowed  []VerdictKind
	Revision string
	// Verdict is the one that waits until VerdictDue, or "".
	Verdict    VerdictKind
	VerdictDue time.Time

	// Cursor is for [Query.After].
	Cursor string

	CreatedAt     time.Time
	UpdatedAt     time.Time
	FirstSentAt   time.Time
	NextAttemptAt time.Time
	UnknownSince  time.Time
	AlertedAt     time.Time
}

// A Query chooses actions. The zero value chooses those that are not final.
type Query struct {
	Text      string // an action's ID or key; it finds one in any state, and the other fields do not count
	Conflicts bool   // choose those whose final state an update has contradicted
	After     string // the Cursor of the last action on the page before
}

// ListUnresolved is [Client.List] for the actions that are not final.
func (c *Client) ListUnresolved(ctx context.Context) iter.Seq2[Summary, error] {
	return c.List(ctx, Query{})
}

// ListConflicts is [Client.List] for the conflicts, which need [Client.Settle].
func (c *Client) ListConflicts(ctx context.Context) iter.Seq2[Summary, error] {
	return c.List(ctx, Query{Conflicts: true})
}

// Unresolved returns the actions that are not final, oldest first, with all their results
// in memory at once. For more than a few, use [Client.ListUnresolved].
func (c *Client) Unresolved(ctx context.Context) (all []Action, _ error) {
	for s, err := range c.ListUnresolved(ctx) {
		if err != nil {
			return nil, err
		}
		r, err := c.journal.byID(ctx, c.journal.alone(), s.ID)
		if err != nil {
			return nil, err
		}
		if !r.State.Final() {
			all = append(all, r.action())
		}
	}
	return all, nil
}

// List yields all of the chosen actions, oldest first. It reads them in pages, holds no connection
// in between, and needs no Cipher. An error is the last thing that it yields.
func (c *Client) List(ctx context.Context, q Query) iter.Seq2[Summary, error] {
	return func(yield func(Summary, error) bool) {
		visit := func(row sqldb.Row) (bool, error) {
			r, err := scanRecord(time.Now(), row)
			return err == nil && yield(c.summary(r), nil), err
		}
		after, err := parseCursor(q.After)
		switch {
		case err != nil:
		case q.Text != "":
			err = c.journal.search(ctx, q.Text, visit)
		case q.Conflicts:
			err = c.journal.each(ctx, conflicts, after, "", visit)
		default:
			err = c.journal.each(ctx, unresolved, after, "", visit)
		}
		if err != nil {
			yield(Summary{}, err)
		}
	}
}

func parseCursor(cursor string) (p position, err error) {
	if cursor == "" {
		return p, nil
	}
	millis, id, _ := strings.Cut(cursor, ":")
	if p.millis, err = strconv.ParseInt(millis, 10, 64); err != nil || !isName(id) {
		return p, errors.New("client: Query.After is no Summary.Cursor")
	}
	return position{p.millis, id}, nil
}

func (c *Client) summary(r record) Summary {
	a := r.action()
	_, canRetry := c.rules.Grant(r.Progress, time.Time{}, r.now)
	s := Summary{
		Account: a.Account, ID: a.ID, Key: a.Key, Endpoint: a.Endpoint, State: a.State, Attempts: a.Attempts,
		Category: a.Category, Status: a.Result.Status, RemoteRequestID: a.RemoteRequestID,
		Conflict: r.conflict.State, Stalled: c.rules.Stalled(r.Progress, r.now), CanRetry: canRetry,
		CreatedAt: a.CreatedAt, UpdatedAt: a.UpdatedAt, FirstSentAt: a.FirstSentAt,
		NextAttemptAt: a.NextAttemptAt, UnknownSince: a.UnknownSince, AlertedAt: a.AlertedAt,
		Outcome: State(r.Ending), Allowed: c.allowed(r), Revision: r.revision(), Cursor: fmt.Sprintf("%d:%s", r.Created.UnixMilli(), r.id),
	}
	if r.Waiting() {
		s.Verdict, s.VerdictDue = VerdictKind(r.Verdict), r.VerdictDue
	}
	return s
}
