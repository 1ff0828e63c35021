package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// Handler serves the page, and the same as JSON to curl or to a request that accepts application/json.
// It has one URL and only relative links, so it works under any prefix.
//
//	GET  ?                                the doubts, and the clients' actions
//	GET  ?id=ID                           one operation
//	POST action=find&key=K&scope=S        see [Query]; also as a GET
//	POST action=confirm&id=ID&reason=R    with step, status, body, contentType, location, runs and version; see [Verdict]
//	POST action=clear&id=ID&reason=R      with step, runs and version
//	POST action=retry&account=A&id=ID     the durable client's Retry
//
// A POST is a form or a JSON object. Whoever [Config.Operator] does not name gets 403, and so does a POST from another origin.
func (a *Admin) Handler() http.Handler {
	if a.cfg.Operator == nil {
		a.log().Error("idempotency: admin.Config.Operator is nil, so the page refuses everyone")
	}
	return &handler{admin: a}
}

type handler struct {
	admin   *Admin
	origins http.CrossOriginProtection
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range pageHeaders {
		w.Header().Set(name, value)
	}
	operator, err := h.authorize(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusForbidden)
		return
	}
	v := visit{Admin: h.admin, w: w, html: wantsHTML(r), page: page{Operator: operator, Namespace: h.admin.cfg.Namespace}}
	if r.Method != http.MethodGet && r.Method != http.MethodHead && r.Method != http.MethodPost {
		w.Header().Set("Allow", "GET, HEAD, POST")
		v.fail(requestError{http.StatusMethodNotAllowed, "use GET or POST"})
		return
	}
	if v.form, err = readForm(w, r); err != nil {
		v.fail(err)
		return
	}
	v.serve(r.Context(), r.Method == http.MethodPost)
}

func (h *handler) authorize(r *http.Request) (operator string, _ error) {
	if h.admin.cfg.Operator == nil {
		return "", errors.New("admin: Config.Operator is not set, so nobody may see this page")
	}
	name, ok := h.admin.cfg.Operator(r)
	if !ok || strings.TrimSpace(name) == "" {
		return "", errors.New("admin: this page is for operators")
	}
	return name, h.origins.Check(r)
}

// A visit is one request from an operator.
type visit struct {
	*Admin
	w    http.ResponseWriter
	html bool
	form form
	page page
}

// scanTimeout is how long a page waits for a pass over the store, before it shows what it has.
const scanTimeout = time.Minute

func (v *visit) serve(ctx context.Context, post bool) {
	switch action := strings.ToLower(v.form.text("action")); {
	case post && (action == "confirm" || action == "clear"):
		v.giveVerdict(ctx, action == "confirm")
	case post && action == "retry":
		v.retry(ctx)
	case action == "find", !post && action == "" && v.form.text("key") != "":
		v.showFound(ctx)
	case post || action != "":
		v.fail(badRequest("action must be find, or in a POST confirm, clear or retry"))
	case v.form.text("id") != "":
		v.showOperation(ctx, nil)
	default:
		v.showList(ctx, nil)
	}
}

// showOperation also shows why a verdict on it was refused, if one was.
func (v *visit) showOperation(ctx context.Context, refused error) {
	r, err := v.read(ctx, v.form.text("id"))
	if err != nil {
		v.fail(cmp.Or(refused, err))
		return
	}
	var typed form
	if errors.Is(refused, ErrInvalidVerdict) { // after any other refusal, the operator must think again
		typed = v.form
	}
	v.page.Operation = viewOf(r, typed)
	if n := len(r.Verdicts); n > 0 && v.form.text("settled") == r.Version {
		v.page.Notice = "The verdict is stored. " + r.Summary
	}
	v.respond(refused, r.Operation)
}

func (v *visit) giveVerdict(ctx context.Context, confirmed bool) {
	id := v.form.text("id")
	verdict, err := v.form.verdict(v.page.Operator, v.html)
	if err == nil {
		err = v.settle(context.WithoutCancel(ctx), id, verdict, confirmed)
	}
	if err != nil && v.html {
		v.showOperation(ctx, err)
		return
	} else if err != nil {
		v.fail(err)
		return
	}
	op, _ := v.Inspect(ctx, id) // the verdict is stored, even if this fails
	if op.ID = cmp.Or(op.ID, id); !v.html {
		v.respond(nil, op)
		return
	}
	// http.Redirect would resolve this against a path that has lost its prefix.
	v.w.Header().Set("Location", "?"+url.Values{"id": {op.ID}, "settled": {op.Version}}.Encode())
	v.w.WriteHeader(http.StatusSeeOther)
}

func (v *visit) showFound(ctx context.Context) {
	q := Query{Key: cmp.Or(v.form["key"], v.form["id"]), Scope: v.form["scope"], Function: v.form["function"]}
	if v.page.Query = q; strings.TrimSpace(q.Key) == "" {
		v.fail(badRequest("give a key or an ID"))
		return
	}
	ctx, cancel := context.WithTimeout(ctx, scanTimeout)
	defer cancel()
	found, err := v.find(ctx, q)
	actions, actionsErr := v.findActions(ctx, strings.TrimSpace(q.Key))
	if err = cmp.Or(err, actionsErr); err == nil && len(found)+len(actions) == 0 {
		err = fmt.Errorf("%w; to find one that has completed, give its scope, and for a function its name", ErrNotFound)
	}
	if v.page.Actions = actions; len(found) == 1 && len(actions) == 0 {
		v.page.Operation = viewOf(found[0], nil)
	} else {
		v.page.Found = rowsOf(found)
	}
	v.respond(err, struct {
		Operations []Operation `json:"operations"`
		Actions    []actionRow `json:"actions,omitempty"`
		Error      string      `json:"error,omitempty"`
	}{operations(found), actions, message(err)})
}

// pageSize is the length of each list on the page.
const pageSize = 50

// An overview is the page's list. Each part of it fails by itself.
type overview struct {
	Count            int           `json:"count"`
	OldestAgeSeconds int64         `json:"oldestAgeSeconds"`
	OtherNamespaces  int           `json:"otherNamespaces,omitempty"`
	Operations       []Operation   `json:"operations"`
	Next             string        `json:"next,omitempty"`
	Error            string        `json:"error,omitempty"`
	Clients          []actionsView `json:"clients,omitempty"`

	Rows     []row `json:"-"`
	HasStore bool  `json:"-"`
}

// showList also shows why a Retry was refused, if one was.
func (v *visit) showList(ctx context.Context, refused error) {
	after, ok := parsePlace(v.form.text("after"))
	skip, err := v.form.number("skip")
	if err != nil || !ok {
		v.fail(badRequest("after and skip must be as in the link to the next page"))
		return
	}
	list, err := v.overview(ctx, after)
	for _, c := range v.cfg.Clients {
		actions, clientErr := listActions(ctx, c, skip)
		list.Clients, err = append(list.Clients, actions), cmp.Or(err, clientErr)
	}
	v.page.List, v.page.Later = &list, after != place{} || skip > 0
	if refused != nil || err == nil {
		v.respond(refused, list)
		return
	}
	v.log().ErrorContext(ctx, "idempotency: the operators' list is incomplete", "error", err)
	v.write(statusOf(err), list)
}

func (a *Admin) overview(ctx context.Context, after place) (overview, error) {
	scanCtx, cancel := context.WithTimeout(ctx, scanTimeout)
	defer cancel()
	s, err := a.survey(scanCtx, after, pageSize)
	var shown []*reading
	for r, readErr := range a.reread(ctx, s.oldest) {
		if err = cmp.Or(err, readErr); readErr == nil {
			shown = append(shown, r)
		}
	}
	list := overview{
		Count: s.Count, OldestAgeSeconds: int64(s.OldestAge.Seconds()), OtherNamespaces: s.elsewhere,
		Operations: operations(shown), Rows: rowsOf(shown), Error: message(err), HasStore: a.notebook != nil,
	}
	if s.more {
		list.Next = "?after=" + s.oldest[len(s.oldest)-1].String()
	}
	return list, err
}

// A requestError is a fault in the request itself.
type requestError struct {
	status int
	text   string
}

func (e requestError) Error() string { return e.text }

func badRequest(format string, args ...any) error {
	return requestError{http.StatusBadRequest, fmt.Sprintf(format, args...)}
}

func statusOf(err error) int {
	if e, ok := errors.AsType[requestError](err); ok {
		return e.status
	}
	switch {
	case err == nil:
		return http.StatusOK
	case errors.Is(err, ErrInvalidVerdict):
		return http.StatusBadRequest
	case errors.Is(err, ErrChanged), errors.Is(err, ErrNotInDoubt):
		return http.StatusConflict
	case errors.Is(err, ErrNotFound):
		return http.StatusNotFound
	}
	return http.StatusServiceUnavailable
}

// message is an error's text without the names of packages.
func message(err error) string {
	if err == nil {
		return ""
	}
	return strings.TrimPrefix(strings.TrimPrefix(err.Error(), "admin: "), "idempotency: ")
}

func (v *visit) fail(err error) {
	v.respond(err, struct {
		Error string `json:"error"`
	}{message(err)})
}

func (v *visit) respond(err error, asJSON any) {
	v.page.Error, v.page.NotFound = message(err), errors.Is(err, ErrNotFound)
	v.write(statusOf(err), asJSON)
}

func (v *visit) write(status int, asJSON any) {
	if !v.html {
		writeJSON(v.w, status, asJSON)
	} else if err := v.page.write(v.w, status); err != nil {
		v.log().Error("idempotency: cannot render the operators' page", "error", err)
	}
}
