package admin

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/idempotency/idempotency/client"
)

// Handler serves the page, and the same as JSON to curl or to a request that accepts application/json.
// It has one URL and only relative links, so it works under any prefix.
//
//	GET  ?                               the doubts, and the clients' actions
//	GET  ?key=K&scope=S                  a search, with the fields of a [Query]; also as a POST with action=find
//	GET  ?id=ID                          one operation, or with account=A one action
//	GET  ?view=audit                     the verdicts, with from, to and by; format=csv exports them
//	POST action=confirm&id=ID&reason=R   a verdict, with the fields of a [Verdict]; likewise clear and fail
//	POST action=retry&account=A&id=ID    the durable client's Retry
//	POST action=erase&scope=S&reason=R   see [Admin.Erase]
//
// With preview=1 a verdict is only shown. With ids in place of id it is for each of them, and with all=1
// it is previewed for what a search finds.
//
// A POST is a form or a JSON object, and gets 400 for a field that its action does not take.
// Whoever [Config.Operator] does not name gets 403, and so does a POST from another origin.
func (a *Admin) Handler() http.Handler {
	if a.cfg.Operator == nil {
		a.log().Error("idempotency: admin.Config.Operator is nil, so the page refuses everyone")
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v := &visit{Admin: a, html: wantsHTML(r), post: r.Method == http.MethodPost, Namespace: a.cfg.Namespace, HasStore: a.notebook != nil}
		err := v.admit(w, r)
		if err == nil {
			v.View, err = v.serve(r.Context())
		}
		v.Error = message(err)
		v.respond(w, statusOf(err))
	})
}

// A visit is one request to the page. The templates read its exported fields.
type visit struct {
	*Admin
	html, post bool

	Operator, Namespace string
	HasStore            bool
	Form                form

	View                   view
	Notice, Warning, Error string
	Unsent                 bool     // the Form has a verdict that was refused
	Plan                   *planRow // the preview of the Form's verdict
	Unsearched             []string // by the search that led to an operation
}

// A view is what a visit leads to. Its Content is sent as JSON, or drawn by the template with its Name.
// The zero view has only the visit's error.
type view struct {
	Name    string
	Content any
}

// Two kinds of Content go out as they are.
type (
	redirect string // has the browser get a page, so that a reload posts nothing
	csvFile  []byte
)

var origins http.CrossOriginProtection

// admit checks who has sent the request, and reads its fields.
func (v *visit) admit(w http.ResponseWriter, r *http.Request) (err error) {
	if v.cfg.Operator == nil {
		return requestError{http.StatusForbidden, "Config.Operator is not set, so nobody may see this page"}
	}
	name, ok := v.cfg.Operator(r)
	if name = strings.TrimSpace(name); !ok || name == "" {
		return requestError{http.StatusForbidden, "this page is for operators"}
	} else if err := origins.Check(r); err != nil {
		return requestError{http.StatusForbidden, err.Error()}
	}
	if v.Operator = name; r.Method != http.MethodGet && r.Method != http.MethodHead && !v.post {
		w.Header().Set("Allow", "GET, HEAD, POST")
		return requestError{http.StatusMethodNotAllowed, "use GET or POST"}
	}
	v.Form, err = readForm(w, r)
	return err
}

// listTimeout is how long a page waits for a list, before it shows what it has.
const listTimeout = time.Minute

func (v *visit) serve(ctx context.Context) (view, error) {
	action, named := Kind(strings.ToLower(v.Form.text("action"))), v.Form.text("view")
	isVerdict := v.post && (action == KindConfirm || action == KindClear || action == KindFail)
	_, ofAction := v.Form["account"]
	lasting := context.WithoutCancel(ctx) // a closed tab must not cut a verdict or an erasure off
	limited, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	switch {
	case isVerdict && ofAction, v.post && action == KindRetry:
		return v.settleOne(lasting, actionPage{v}, action, v.Form.only("a verdict on an action", actionFields))
	case isVerdict && v.Form.text("id") != "":
		return v.settleOne(lasting, operationPage{v}, action, v.Form.only("a verdict on one operation", verdictFields, "id", "version"))
	case isVerdict:
		return v.settleMany(lasting, action)
	case v.post && action == KindErase:
		return v.erase(lasting)
	case action == "find":
		return v.find(limited, v.Form.only("a search", searchFields, "id", "after"))
	case v.post || action != "":
		return view{}, badRequest("action must be find, or in a POST confirm, clear, fail, retry or erase")
	case named == "erase":
		return view{"erase", eraseView{}}, nil
	case named == "audit" && v.Form.text("format") == "csv":
		return v.exportAudit(ctx)
	case named == "audit":
		return v.showAudit(limited)
	case ofAction && v.Form["id"] != "":
		return actionPage{v}.show(limited)
	case ofAction:
		return v.showActions(limited)
	case v.Form.text("id") != "" && v.Form.text("key") == "":
		return operationPage{v}.show(limited)
	}
	return v.find(limited, nil)
}

var (
	//go:embed page.html
	pageHTML string
	//go:embed page.css
	pageCSS string
	// A browser takes each line end as LF.
	styleDigest = sha256.Sum256([]byte(strings.ReplaceAll(pageCSS, "\r\n", "\n")))
)

// The style is part of the page, so that there is no second URL. The policy allows nothing else.
var pageHeaders = map[string]string{
	"Content-Security-Policy": "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(styleDigest[:]) +
		"'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
	"Cache-Control":          "no-store",
	"Referrer-Policy":        "same-origin",
	"X-Content-Type-Options": "nosniff",
}

var pageTemplate = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page").Funcs(template.FuncMap{
		"style":    func() template.CSS { return template.CSS(pageCSS) },
		"words":    func(s StepState) string { return strings.ReplaceAll(string(s), "_", " ") },
		"past":     func(k Kind) string { return pastTense[k] },
		"button":   func(k Kind) string { return strings.TrimSuffix(sentence(string(k)), ".") },
		"isDigest": func(scope string) bool { return strings.HasPrefix(scope, digestPrefix) },
		"date":     date, "count": count, "sentence": sentence, "shown": shown, "textarea": inTextarea,
	}).Option("missingkey=zero").Parse(pageHTML))
})

func (v *visit) respond(w http.ResponseWriter, status int) {
	for name, value := range pageHeaders {
		w.Header().Set(name, value)
	}
	if link, ok := v.View.Content.(redirect); ok {
		w.Header().Set("Location", string(link)) // http.Redirect would resolve it against a path that has lost its prefix
		w.WriteHeader(http.StatusSeeOther)
		return
	}
	body, contentType, err := v.render(w.Header())
	if err != nil {
		v.log().Error("idempotency: cannot render the operators' page", "error", err)
		http.Error(w, "admin: the page cannot be rendered", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // whoever has gone can ask again
}

func (v *visit) render(header http.Header) (body []byte, contentType string, err error) {
	switch file, isFile := v.View.Content.(csvFile); {
	case isFile:
		header.Set("Content-Disposition", `attachment; filename="verdicts.csv"`)
		return file, "text/csv; charset=utf-8", nil
	case v.html && v.Operator == "":
		return []byte("admin: " + v.Error + "\n"), "text/plain; charset=utf-8", nil
	case v.html:
		var page bytes.Buffer
		for _, name := range []string{"top", cmp.Or(v.View.Name, "nothing"), "bottom"} {
			err = cmp.Or(err, pageTemplate().ExecuteTemplate(&page, name, v))
		}
		return page.Bytes(), "text/html; charset=utf-8", err
	case v.View.Content == nil:
		v.View.Content = form{"error": v.Error}
	}
	body, err = visibleJSON(v.View.Content)
	return body, "application/json", err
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
	case errors.Is(err, ErrInvalidVerdict), errors.Is(err, ErrInvalidQuery), errors.Is(err, client.ErrInvalidVerdict):
		return http.StatusBadRequest
	case errors.Is(err, ErrChanged), errors.Is(err, ErrNotInDoubt), errors.Is(err, client.ErrStale), errors.Is(err, client.ErrUnsafeRetry):
		return http.StatusConflict
	case errors.Is(err, ErrNotFound), errors.Is(err, client.ErrNotFound):
		return http.StatusNotFound
	}
	return http.StatusServiceUnavailable
}

// message is an error's text without the name of its package.
func message(err error) string {
	if err == nil {
		return ""
	}
	text := err.Error()
	for _, prefix := range []string{"admin: ", "client: ", "idempotency: "} {
		text = strings.TrimPrefix(text, prefix)
	}
	return text
}
