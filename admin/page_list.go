package admin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/store"
)

// An overview is the page of a list or a search. Each part of it fails by itself.
type overview struct {
	Page
	Next             string        `json:"next,omitempty"` // a relative URL
	OldestAgeSeconds int64         `json:"oldestAgeSeconds"`
	OtherNamespaces  int           `json:"otherNamespaces,omitempty"`
	Error            string        `json:"error,omitempty"`
	Actions          []actionRow   `json:"actions,omitempty"` // that have the Key
	Clients          []actionsView `json:"clients,omitempty"`

	Found                []*reading `json:"-"`
	Query                Query      `json:"-"`
	Link                 string     `json:"-"` // to the first page
	IsSearch, Incomplete bool       `json:"-"`
}

// find shows a list or a search, unless its fields were refused.
func (v *visit) find(ctx context.Context, refused error) (view, error) {
	q, err := v.Form.query()
	if err = cmp.Or(refused, err); err != nil {
		return view{}, err
	}
	if v.Form["key"] = q.Key; v.post {
		v.Form["scope"] = v.scopeForLink(ctx, q)
	}
	fields := v.Form.pick(searchFields...)
	if v.post && v.html {
		return view{Content: redirect(fields.link())}, nil
	}
	s, err := v.search(ctx, q, pageSize)
	list := overview{Page: s.Page, Found: s.found, Query: q, Link: fields.link(), IsSearch: q != Query{Waiting: q.Waiting, After: q.After}}
	if s.Count > 0 && !s.candidates[0].Started.IsZero() {
		list.OldestAgeSeconds = int64(max(time.Since(s.candidates[0].Started), 0).Seconds())
	}
	if s.Next != "" {
		list.Next = fields.link("after", s.Next)
	}
	if q.Key != "" {
		err = cmp.Or(err, v.findActions(ctx, q, &list))
	}
	if list.Error, list.Incomplete = message(err), err != nil; q == (Query{}) {
		err = cmp.Or(err, v.addOthers(ctx, s, &list))
	}
	switch isAll := err == nil && q.Key != "" && s.Next == "" && q.After == "" && len(list.Actions) == 0; {
	case statusOf(err) == http.StatusServiceUnavailable:
		v.log().Error("idempotency: the operators' list is incomplete", "error", err)
	case isAll && len(s.found) == 0:
		err = requestError{http.StatusNotFound, "nothing was found in what could be searched"}
		list.Error = message(err)
	case isAll && len(s.found) == 1 && v.html:
		v.Unsearched = s.Unsearched
		return view{"operation", s.found[0]}, nil
	}
	return view{"list", list}, err
}

// addOthers adds what the first page shows beside the doubts.
func (v *visit) addOthers(ctx context.Context, s *search, list *overview) (err error) {
	if !s.AtMost && !list.Incomplete && v.index != nil { // a short list may mean that Config.Namespace is wrong
		if all, _ := v.list(ctx, store.ShelfOpen, store.Tags{}); len(all) > s.Count {
			own, ownErr := v.list(ctx, store.ShelfOpen, v.tags())
			audit, auditErr := v.list(ctx, store.ShelfOpen, store.Tags{Namespace: v.auditLabel("").Tags().Namespace})
			if ownErr == nil && auditErr == nil {
				list.OtherNamespaces = max(len(all)-len(inOrder(append(own, audit...))), 0)
			}
		}
	}
	for _, c := range v.cfg.Clients {
		actions, clientErr := listActions(ctx, c, "")
		list.Clients, err = append(list.Clients, actions), cmp.Or(err, clientErr)
	}
	return err
}

// scopeForLink returns what may stand for a typed scope in a URL. Under UserFromHeader an operator types a credential,
// so that is the text itself only if it cannot be one, or if the store has it as a scope.
func (v *visit) scopeForLink(ctx context.Context, q Query) string {
	holder := notes.Holder(unquoted(strings.TrimSpace(q.Scope)))
	_, isDigest := q.scopeDigest()
	_, numberErr := strconv.ParseUint(holder, 10, 32)
	_, addressErr := netip.ParseAddr(holder)
	if q.Scope == "" || isDigest || numberErr == nil || addressErr == nil {
		return q.Scope
	}
	s, _ := v.search(ctx, Query{Key: q.Key, Scope: q.Scope, Function: q.Function}, pageSize) // the page's own search reports a failure
	scope := digestOf(q.Scope)
	for _, r := range s.found {
		if notes.Holder(r.Scope) == holder {
			return q.Scope
		}
		scope = cmp.Or(r.Scope, scope)
	}
	return scope
}

// An auditView is a page of the audit.
type auditView struct {
	Verdicts []AuditRecord `json:"verdicts"`
	Next     string        `json:"next,omitempty"`
	Error    string        `json:"error,omitempty"`

	Export string `json:"-"`
}

func (v *visit) showAudit(ctx context.Context) (view, error) {
	fields := v.Form.pick("view", "from", "to", "by")
	page := auditView{Verdicts: []AuditRecord{}, Export: fields.link("format", "csv")}
	var records []AuditRecord
	q, err := v.Form.auditQuery()
	if err == nil {
		records, err = v.firstAudited(ctx, q, pageSize)
	}
	for i, r := range records {
		if i >= pageSize && r.At.After(records[i-1].At) { // the next page begins at a time, so the records of one time stay together
			page.Next = fields.link("after", r.At.UTC().Format(time.RFC3339Nano))
			break
		}
		page.Verdicts = append(page.Verdicts, r)
	}
	page.Error = message(err)
	return view{"audit", page}, err
}

// exportAudit sends all of the records or none, so that a file is never cut short unnoticed.
func (v *visit) exportAudit(ctx context.Context) (view, error) {
	q, err := v.Form.auditQuery()
	if err != nil {
		return view{}, err
	}
	records, err := v.Audit(ctx, q)
	rows := [][]string{{"at", "by", "kind", "reason", "id", "action", "account", "function", "step", "status", "uncertain"}}
	for _, r := range records {
		rows = append(rows, []string{
			r.At.UTC().Format(time.RFC3339Nano), cell(r.By), string(r.Kind), cell(r.Reason), cell(r.ID), strconv.FormatBool(r.Action),
			cell(r.Account), cell(r.Function), cell(r.Step), strconv.Itoa(r.Status), strconv.FormatBool(r.Uncertain),
		})
	}
	var file bytes.Buffer
	if err = cmp.Or(err, csv.NewWriter(&file).WriteAll(rows)); err != nil {
		return view{}, err
	}
	return view{Content: csvFile(file.Bytes())}, nil
}

// cell keeps a spreadsheet from taking a text for a formula.
func cell(text string) string {
	if text = shown(text); strings.IndexAny(text, "=+-@'") == 0 {
		return "'" + text
	}
	return text
}

// An eraseView is the form for an erasure, and what the latest one has done.
type eraseView struct {
	*Erasure
	Error string `json:"error,omitempty"`
}

// erase stores who erases and why, but not whom, before it erases.
func (v *visit) erase(ctx context.Context) (view, error) {
	var page eraseView
	scope, reason := unquoted(v.Form.text("scope")), v.Form.text("reason")
	err := cmp.Or(v.Form.only("an erasure", nil, "scope", "reason"), v.checkErase(scope))
	if reason == "" || len(reason) > maxReason {
		err = cmp.Or(err, badRequest("reason must say why, in at most %d bytes", maxReason))
	}
	if err == nil {
		rec := AuditRecord{By: v.Operator, Kind: KindErase, Reason: strings.ReplaceAll(reason, scope, "(the user)")}
		v.log().WarnContext(ctx, "idempotency: an operator has asked for an erasure", "by", rec.By, "reason", rec.Reason)
		err = v.audited(ctx, rec, func(string) error {
			done, err := v.Erase(ctx, scope)
			if err == nil || done.Erased > 0 {
				page.Erasure = &done
			}
			if err != nil && !errors.Is(err, ErrInvalidQuery) {
				return also{err, errUncertain}
			}
			return err
		})
	}
	page.Error = message(err)
	return view{"erase", page}, err
}
