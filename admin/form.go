package admin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A form is a request's fields, from its query and its body, by their names in lower case.
type form map[string]string

// What each kind of POST reads, beside its action.
var (
	searchFields  = []string{"key", "scope", "function", "route", "step", "olderThan", "newerThan", "waiting"}
	verdictFields = []string{"reason", "step", "status", "body", "contentType", "location", "runs", "preview"}
	actionFields  = []string{"account", "id", "reason", "status", "body", "version", "preview"}
	postFields    = slices.Concat(searchFields, verdictFields, actionFields, []string{"after", "ids", "all"})
)

// only refuses a field that would be ignored, since whoever sent it relies on it.
func (f form) only(what string, fields []string, more ...string) error {
	for _, name := range postFields {
		given := f.text(name) != ""
		if name == "preview" || name == "all" || name == "waiting" {
			given = f.flag(name)
		}
		if given && !slices.Contains(fields, name) && !slices.Contains(more, name) {
			return badRequest("%s takes no field %q, so nothing was done", what, strings.ToLower(name))
		}
	}
	return nil
}

// maxPost leaves room for a body in which each byte is escaped.
const maxPost = 3*maxBody + 64<<10

func readForm(w http.ResponseWriter, r *http.Request) (form, error) {
	f := form{}
	for name, values := range r.URL.Query() {
		f[strings.ToLower(name)] = values[0]
	}
	if r.Method != http.MethodPost {
		return f, nil
	}
	posted, err := readPost(w, r)
	seen := map[string]bool{}
	for name, values := range posted {
		field := strings.ToLower(name)
		known := slices.ContainsFunc(postFields, func(known string) bool { return strings.ToLower(known) == field })
		switch {
		case !known && field != "action" && field != "by": // "by" is ignored: the operator is whoever Config.Operator says
			return nil, badRequest("there is no field %.40q", name) // a misspelt one would give a verdict that nobody meant
		case len(values) > 1 && field != "ids" || seen[field]: // ids come once for each ticked box
			return nil, badRequest("the field %q is given twice", field)
		}
		f[field], seen[field] = strings.Join(values, ","), true
	}
	return f, err
}

// readPost tells JSON from a form by its first byte, since curl calls both a form.
func readPost(w http.ResponseWriter, r *http.Request) (url.Values, error) {
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxPost))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, requestError{http.StatusRequestEntityTooLarge, "the request is too large; a verdict's body has at most 1 MiB"}
	} else if err != nil {
		return nil, badRequest("the request could not be read to its end")
	}
	if len(data) == 0 {
		return r.PostForm, nil // earlier middleware may have parsed it
	}
	if !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		values, err := url.ParseQuery(string(data))
		if err != nil || strings.HasPrefix(r.Header.Get("Content-Type"), "multipart/") {
			return nil, badRequest("send a URL-encoded form, as curl's --data-urlencode does, or a JSON object")
		}
		return values, nil
	}
	var members map[string]json.RawMessage
	if err := json.Unmarshal(data, &members); err != nil {
		return nil, badRequest("the request is not valid JSON: %v", err)
	}
	values := url.Values{}
	for name, raw := range members {
		var text string
		var list []string
		if name == "ids" && json.Unmarshal(raw, &list) == nil {
			text = strings.Join(list, ",")
		} else if json.Unmarshal(raw, &text) != nil { // a number, or a body that is given as JSON and not as text
			text = string(raw)
		}
		values.Set(name, text)
	}
	return values, nil
}

func (f form) text(name string) string { return strings.TrimSpace(f[strings.ToLower(name)]) }

func (f form) number(name string) (int, error) {
	if f.text(name) == "" {
		return 0, nil
	}
	n, err := strconv.Atoi(f.text(name))
	if err != nil || n < 0 {
		return 0, invalid("%s must be a whole number", name)
	}
	return n, nil
}

// flag is false for a field that is missing, empty, "0" or "false".
func (f form) flag(name string) bool {
	return !slices.Contains([]string{"", "0", "false"}, strings.ToLower(f.text(name)))
}

// age reads a duration such as "90m", or a number of days such as "3d".
func (f form) age(name string) (time.Duration, error) {
	text, unit := strings.ReplaceAll(strings.ToLower(f.text(name)), " ", ""), time.Duration(1)
	if days, ok := strings.CutSuffix(text, "d"); ok {
		text, unit = days+"h", 24
	}
	d, err := time.ParseDuration(cmp.Or(text, "0"))
	if err != nil || d < 0 || d > math.MaxInt64/unit {
		return 0, badRequest("%s must be a number with its unit, such as 30m, 2h or 3d", name)
	}
	return d * unit, nil
}

// moment reads a time. One without a zone is in UTC, and a date alone is its start plus ofDay.
func (f form) moment(name string, ofDay time.Duration) (time.Time, error) {
	text := strings.ReplaceAll(f.text(name), " ", "+") // which a query makes of a zone's plus
	if day, err := time.Parse(time.DateOnly, text); err == nil {
		return day.Add(ofDay), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if t, err := time.Parse(layout, text); err == nil || text == "" {
			return t, nil
		}
	}
	return time.Time{}, badRequest("%s must be a date or a time, such as 2026-03-01 or 2026-03-01T14:00:00Z", name)
}

func (f form) query() (Query, error) {
	older, olderErr := f.age("olderThan")
	newer, newerErr := f.age("newerThan")
	return Query{
		Key: cmp.Or(f["key"], f["id"]), Scope: f["scope"], Function: f["function"], Route: f["route"], Step: f["step"],
		OlderThan: older, NewerThan: newer, Waiting: f.flag("waiting"), After: f.text("after"),
	}.trimmed(), cmp.Or(olderErr, newerErr)
}

func (f form) auditQuery() (AuditQuery, error) {
	from, fromErr := f.moment("from", 0)
	after, afterErr := f.moment("after", 0)
	to, toErr := f.moment("to", 24*time.Hour) // that day is included
	return AuditQuery{From: cmp.Or(after, from), To: to, By: f["by"]}, cmp.Or(fromErr, afterErr, toErr)
}

// pick returns those of the fields that are set.
func (f form) pick(fields ...string) form {
	picked := form{}
	for _, name := range fields {
		if value := f[strings.ToLower(name)]; value != "" {
			picked[name] = value
		}
	}
	return picked
}

// link returns a relative URL with the fields, and then the pairs of a name and a value.
func (f form) link(pairs ...string) string {
	values := url.Values{}
	for name, value := range f {
		values.Set(name, value)
	}
	for pair := range slices.Chunk(pairs, 2) {
		values.Set(pair[0], pair[1])
	}
	return "?" + values.Encode()
}

func (f form) verdict(by string, fromBrowser bool) (Verdict, error) {
	body := f["body"]
	if fromBrowser { // which sends each line end as CRLF
		body = strings.ReplaceAll(body, "\r\n", "\n")
	}
	status, statusErr := f.number("status")
	runs, runsErr := f.number("runs")
	return Verdict{
		By: by, Reason: f["reason"], Step: f["step"], Runs: runs, Version: f["version"],
		Status: status, Body: []byte(body), ContentType: f.text("contenttype"), Location: f.text("location"),
	}.trimmed(), cmp.Or(statusErr, runsErr)
}

// wantsHTML is false for curl and fetch, which accept */*, and for whoever asks for JSON.
func wantsHTML(r *http.Request) bool {
	accept := strings.ToLower(r.Header.Get("Accept"))
	if r.URL.Query().Get("format") == "json" {
		return false
	}
	return strings.Contains(accept, "text/html") || accept == "" && !strings.Contains(r.Header.Get("Content-Type"), "json")
}
