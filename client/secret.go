package client

import (
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// credentialName matches the names under which APIs take credentials, in lower case and without separators.
var credentialName = regexp.MustCompile(`authorization$|authentication$|auth$|authassertion|cookie|secret|password|passphrase|credential|` +
	`(api|access|auth|app|application|private|subscription|functions)key|(token|signature|sign|jwt)$`)

var separators = strings.NewReplacer("-", "", "_", "")

func isCredential(name string) bool {
	name = separators.Replace(strings.ToLower(name))
	return credentialName.MatchString(name) && !strings.Contains(name, "idempoten")
}

// secrets are the credentials of one attempt, which a remote may echo in its response.
type secrets []string

const hidden = "[redacted]"

// longParameter matches a value within a Cookie or a signature's list that is long enough to be its secret.
var longParameter = regexp.MustCompile(`="?([^\s",;]{16,})`)

// secretsOf returns the credentials in req, which Authorize has made of stored.
func secretsOf(req *http.Request, stored request, key string) secrets {
	var found secrets
	add := func(value string) {
		if scheme, rest, ok := strings.Cut(value, " "); ok && !strings.Contains(scheme, "=") { // as in "Bearer …"
			value = strings.TrimSpace(rest)
		}
		values := []string{value}
		for _, match := range longParameter.FindAllStringSubmatch(value, -1) {
			values = append(values, match[1])
		}
		for _, value := range values {
			if len(value) >= 8 && value != key { // a short value would match by chance, and spoil the result
				found = append(found, value, url.QueryEscape(value), strings.ReplaceAll(value, "/", `\/`))
			}
		}
	}
	given := stored.url.Query()
	for _, fields := range []map[string][]string{req.Header, req.URL.Query()} {
		for name, values := range fields {
			// What the caller gave is in the journal anyway, and may be an order's own "token".
			if !slices.Equal(values, given[name]) && (isCredential(name) || strings.EqualFold(name, "key") || strings.EqualFold(name, "sig")) {
				for _, value := range values {
					add(value)
				}
			}
		}
	}
	user, password, _ := req.BasicAuth()
	if req.URL.User != nil {
		user = req.URL.User.Username()
		password, _ = req.URL.User.Password()
	}
	if password == "" { // the user is then the API key, as at Stripe
		password = user
	}
	add(password)
	return found
}

func (s secrets) hide(text string) string {
	for _, secret := range s {
		text = strings.ReplaceAll(text, secret, hidden)
	}
	return text
}

func (s secrets) hideError(err error) error { return &redacted{s.hide(err.Error()), err} }

func (s secrets) hideResult(r Result) Result {
	r.Header = r.Header.Clone()
	for name, values := range r.Header {
		for i, value := range values {
			if name == "Location" && r.Status >= 300 { // a redirect tends to repeat the signed query
				value, _, _ = strings.Cut(value, "?")
			}
			values[i] = s.hide(value)
		}
	}
	if len(s) > 0 {
		r.Body = []byte(s.hide(string(r.Body)))
	}
	return r
}

var (
	urlInText   = regexp.MustCompile(`(?i)(https?://)(?:[^\s"/]*@)?([^\s"/?#]*)[^\s"]*`)
	queryInText = regexp.MustCompile(`\?[^\s"]*=[^\s"]*`)
)

// redact cuts each URL in an error's text down to its host. A *url.Error, from an attempt
// or from the user's own functions, quotes the URL with its signature.
func redact(err error) error {
	text := urlInText.ReplaceAllString(err.Error(), "$1$2")
	return &redacted{queryInText.ReplaceAllString(text, "?"+hidden), err}
}

// A redacted error has another text than its cause, which errors.Is and errors.As still reach.
// They do not reach this package's own errors in it: an ErrRejected or ErrNotFound that one of the
// user's functions passes on is about some other action, and must not be taken for this one's.
type redacted struct {
	text  string
	cause error
}

func (e *redacted) Error() string { return e.text }

func (e *redacted) As(target any) bool { return errors.As(e.cause, target) }

func (e *redacted) Is(target error) bool {
	ours := []error{ErrRejected, ErrUnknown, ErrPending, ErrMismatch, ErrNotFound, ErrAttemptsUsedUp, ErrUnsafeRetry, errJournal}
	return !slices.Contains(ours, target) && errors.Is(e.cause, target)
}
