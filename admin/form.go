package admin

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// A form is a request's fields, from its query and its body, by their names in lower case.
type form map[string]string

// postFields are all that a POST may have, since a misspelt field would give a verdict that nobody meant.
// "by" is ignored: the operator is whoever Config.Operator says.
var postFields = []string{
	"action", "id", "reason", "step", "status", "body", "contenttype", "location", "runs", "version",
	"account", "key", "scope", "function", "by",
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
	if err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	for name, values := range posted {
		field := strings.ToLower(name)
		switch {
		case !slices.Contains(postFields, field):
			return nil, badRequest("there is no field %.40q", name)
		case len(values) > 1 || seen[field]:
			return nil, badRequest("the field %q is given twice", field)
		}
		f[field], seen[field] = values[0], true
	}
	return f, nil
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
		if json.Unmarshal(raw, &text) != nil { // a number, or a body that is given as JSON and not as text
			text = string(raw)
		}
		values.Set(name, text)
	}
	return values, nil
}

func (f form) text(name string) string { return strings.TrimSpace(f[name]) }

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

func (f form) verdict(by string, fromBrowser bool) (Verdict, error) {
	if f.text("id") == "" {
		return Verdict{}, badRequest("id must be the operation's ID")
	}
	body := f["body"]
	if fromBrowser { // which sends each line end as CRLF
		body = strings.TrimSpace(strings.ReplaceAll(body, "\r\n", "\n"))
	}
	status, statusErr := f.number("status")
	runs, runsErr := f.number("runs")
	return Verdict{
		By: by, Reason: f["reason"], Step: f["step"], Runs: runs, Version: f.text("version"),
		Status: status, Body: []byte(body), ContentType: f.text("contenttype"), Location: f.text("location"),
	}, errors.Join(statusErr, runsErr)
}

// wantsHTML is false for curl and fetch, which accept */*, and for whoever asks for JSON.
func wantsHTML(r *http.Request) bool {
	accept := strings.ToLower(r.Header.Get("Accept"))
	if r.URL.Query().Get("format") == "json" {
		return false
	}
	return strings.Contains(accept, "text/html") || accept == "" && !strings.Contains(r.Header.Get("Content-Type"), "json")
}
