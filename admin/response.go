package admin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"mime"
	"net/http"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/record"
)

// The limits on a Verdict, in bytes.
const (
	maxBy     = 255
	maxReason = 2000
	maxHeader = 2000
	maxBody   = 1 << 20
)

func hasResponse(v Verdict) bool {
	return v.Status != 0 || len(v.Body) > 0 || v.ContentType != "" || v.Location != ""
}

// checkWords checks what holds for a verdict on any operation.
func checkWords(kind Kind, v Verdict) error {
	switch {
	case v.By == "" || len(v.By) > maxBy:
		return invalid("by must name the operator, in at most %d bytes", maxBy)
	case v.Reason == "" || len(v.Reason) > maxReason:
		return invalid("reason must say how you know, in at most %d bytes; it has %d", maxReason, len(v.Reason))
	case !utf8.ValidString(v.By + " " + v.Reason):
		return invalid("by and reason must be valid UTF-8")
	case kind != KindConfirm && kind != KindClear && kind != KindFail:
		return invalid("its kind must be confirm, clear or fail")
	case kind == KindClear && hasResponse(v):
		return invalid("clear lets the operation run again, and takes no status or body; to give a response, use confirm")
	case len(v.Body) > maxBody:
		return invalid("body is over 1 MiB")
	}
	return nil
}

// responseOf returns what a request's retry is to get. It cannot be changed afterwards, so a likely slip is refused too.
func responseOf(v Verdict) (record.Response, error) {
	response := record.Response{Status: v.Status, Body: v.Body}
	switch {
	case !hasResponse(v):
		return record.Response{}, nil
	case v.Status == 0:
		return response, invalid("a request's response needs a status")
	case v.Status < 200 || v.Status > 599:
		return response, invalid("status is %d, and must be from 200 to 599", v.Status)
	case len(v.Body) > 0 && !record.BodyAllowed(v.Status):
		return response, invalid("a response with the status %d cannot have a body", v.Status)
	}
	contentType, err := contentTypeOf(v)
	if err != nil {
		return response, err
	}
	for _, f := range []record.Field{{Name: "Content-Type", Value: contentType}, {Name: "Location", Value: strings.TrimSpace(v.Location)}} {
		if len(f.Value) > maxHeader || strings.ContainsFunc(f.Value, unicode.IsControl) {
			return response, invalid("the %s must be one line of at most %d bytes", f.Name, maxHeader)
		}
		if f.Value != "" {
			response.Fields = append(response.Fields, f)
		}
	}
	return response, nil
}

// failedProblem is a failed request's response, unless the verdict has one. An operator's reason is not for a client.
const failedProblem = `{"title":"Unprocessable Entity","status":422,"code":"idempotency_refused",` +
	`"detail":"An operator has ended this request. It will not be completed."}`

// failedResult is what a failed step or function returns.
var failedResult = notes.Result{Kind: notes.Final, Data: []byte("once: an operator has ruled that this must not go on"), Verdict: true}

// refusalOf returns what the retry of a failed request is to get.
func refusalOf(v Verdict) (record.Response, error) {
	if !hasResponse(v) {
		v.Status, v.ContentType, v.Body = http.StatusUnprocessableEntity, "application/problem+json", []byte(failedProblem)
	} else if v.Status/100 != 4 {
		return record.Response{}, invalid("the status of a refusal must be from 400 to 499")
	}
	return responseOf(v)
}

func contentTypeOf(v Verdict) (string, error) {
	contentType, text := strings.TrimSpace(v.ContentType), bytes.TrimSpace(v.Body)
	switch {
	case contentType != "":
	case len(v.Body) == 0:
		return "", nil
	case json.Valid(text), bytes.HasPrefix(text, []byte("{")), bytes.HasPrefix(text, []byte("[")):
		contentType = "application/json"
	case utf8.Valid(text):
		contentType = "text/plain; charset=utf-8"
	default:
		contentType = "application/octet-stream"
	}
	mediaType, _, err := mime.ParseMediaType(contentType)
	if err != nil || !strings.Contains(mediaType, "/") {
		return "", invalid("contentType must be a media type, such as application/json")
	}
	if (mediaType == "application/json" || strings.HasSuffix(mediaType, "+json")) && !json.Valid(v.Body) {
		return "", invalid("body is not valid JSON; if it is not meant to be, give its contentType")
	}
	return contentType, nil
}

// A fit says how a result differs from its example.
type fit struct {
	missing []string // the members that the result lacks
	surplus bool     // it has a member that the example lacks, which may be an omitted one
}

// resultOf returns what a function or a step is to return.
func (f *fit) resultOf(v Verdict, example string) (notes.Result, error) {
	result := notes.Result{Kind: notes.Value, Data: v.Body, Verdict: true}
	switch {
	case v.Status != 0 && v.Status/100 != 2, v.ContentType != "", v.Location != "":
		return result, invalid("a function or a step has no status or headers; body is its result, in JSON")
	case len(v.Body) == 0:
		return notes.Result{Kind: notes.Lost, Verdict: true}, nil
	case !json.Valid(v.Body):
		return result, invalid("body must be the result in JSON, and is not valid JSON")
	}
	if problem := f.compare("the result", v.Body, []byte(example)); problem != "" {
		return result, invalid("body does not fit the shape %s: %s", example, problem)
	}
	if f.surplus {
		result.Extra = []byte(notes.Surplus)
	}
	return result, nil
}

// compare says where valid JSON has another kind than the example. A surplus member beside a missing one is a problem too:
// it is likely misspelt, and the retry would go on with a zero in its place.
func (f *fit) compare(name string, value, example json.RawMessage) (problem string) {
	if have, want := kindOf(value), kindOf(example); have != "" && want != "" && have != want {
		return fmt.Sprintf("%s must be %s, not %s", name, want, have)
	}
	var members, examples map[string]json.RawMessage
	if json.Unmarshal(example, &examples) != nil || json.Unmarshal(value, &members) != nil {
		return ""
	}
	missing, unknown := maps.Clone(examples), maps.Clone(members)
	for _, field := range slices.Sorted(maps.Keys(examples)) {
		for member, value := range members {
			if member == field || examples[member] == nil && strings.EqualFold(member, field) { // as encoding/json matches them
				problem = cmp.Or(problem, f.compare(fmt.Sprintf("%q", field), value, examples[field]))
				delete(missing, field)
				delete(unknown, member)
			}
		}
	}
	lacks := slices.Sorted(maps.Keys(missing))
	if problem == "" && len(lacks) > 0 && len(unknown) > 0 {
		return fmt.Sprintf("%s has %.40q but not %q; correct the name, or give both", name, slices.Sorted(maps.Keys(unknown))[0], lacks[0])
	}
	f.missing, f.surplus = append(f.missing, lacks...), f.surplus || len(unknown) > 0 && len(examples) > 0
	return problem
}

// kindOf is empty for null and for nothing, which fit anything.
func kindOf(value json.RawMessage) string {
	switch value = bytes.TrimSpace(value); {
	case len(value) == 0 || value[0] == 'n':
		return ""
	case value[0] == '{':
		return "an object"
	case value[0] == '[':
		return "an array"
	case value[0] == '"':
		return "a string"
	case value[0] == 't' || value[0] == 'f':
		return "true or false"
	}
	return "a number"
}
