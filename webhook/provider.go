package webhook

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"unicode/utf8"
)

// A Provider says how to verify one sender's deliveries and tell its events apart. Take one
// from a function such as [Stripe] and change what you need, or fill in your own. Printing
// one of this package's shows none of its secrets.
//
// The functions are called concurrently. r.Body has been read by then: use body, and leave it unchanged.
type Provider struct {
	// Name is the space in which event IDs are unique. Each of an Inbox's handlers needs its own.
	// Under a new name, events that were processed under the old one can take effect again.
	Name string

	// Verify returns nil if the delivery is the provider's own. An error is logged, and is
	// a 401, or a 503 if it wraps [ErrUnavailable].
	Verify func(r *http.Request, body []byte) error

	// ID returns what every delivery of this event has in common, and no other event has.
	// It is called after Verify. An empty ID or an error is a 400, whose body has the error's text.
	ID func(r *http.Request, body []byte) (string, error)

	// Type returns [Event.Type]. It may be nil.
	Type func(r *http.Request, body []byte) string

	// Split is for deliveries that are not always one event: batches, and handshakes, which
	// hold none. It is called after Verify, and returns each event's [Event.Payload]. ID and Type
	// then get that in place of the body. An error is a 400, whose body has the error's
	// text. If Split is nil, the whole body is one event.
	Split func(r *http.Request, body []byte) ([][]byte, error)

	// Reply returns the body of the 200, and its Content-Type, which is plain text if empty.
	// It is called once all of a delivery's events are committed, also for a duplicate.
	// If Reply is nil, the 200 has no body.
	Reply func(r *http.Request, body []byte) (contentType string, reply []byte)

	// account returns which of the provider's accounts an ID is unique in. It is nil but for Adyen.
	account func(r *http.Request, body []byte) string
	// badSetting is for Handler to refuse, since a constructor returns no error.
	badSetting error
}

// A delivered event has the account that its ID is unique in, or "".
type delivered struct {
	Event
	account string
}

// events returns the events in a verified delivery. If one has no ID, it returns none.
func (p Provider) events(r *http.Request, body []byte) ([]delivered, error) {
	payloads := [][]byte{body}
	if p.Split != nil {
		var err error
		if payloads, err = p.Split(r, body); err != nil {
			return nil, fmt.Errorf("cannot find the events: %w", err)
		}
	}
	events := make([]delivered, len(payloads))
	for i, payload := range payloads {
		id, err := p.ID(r, payload)
		if err == nil && isBlank(id) {
			err = errors.New("it is empty")
		}
		if err != nil {
			return nil, fmt.Errorf("no event ID: %w", err)
		}
		events[i].Event = Event{Provider: p.Name, ID: id, Payload: payload}
		if p.account != nil {
			events[i].account = p.account(r, payload)
		}
		if p.Type != nil {
			events[i].Type = p.Type(r, payload)
		}
	}
	return events, nil
}

func idFromHeader(name string) func(*http.Request, []byte) (string, error) {
	return func(r *http.Request, _ []byte) (string, error) { return header(r, name) }
}

func idFromJSON(name string) func(*http.Request, []byte) (string, error) {
	return func(_ *http.Request, body []byte) (string, error) {
		id, err := jsonString(body, name)
		// The decoder turns all bad Unicode into U+FFFD, which would make two events one.
		if strings.ContainsRune(id, utf8.RuneError) {
			return "", fmt.Errorf("the body's %q is not valid Unicode", name)
		}
		return id, err
	}
}

func textFromJSON(name string) func(*http.Request, []byte) string {
	return func(_ *http.Request, body []byte) string {
		text, _ := jsonString(body, name) // it may be absent
		return text
	}
}

// header returns a header that must be there, with one value.
func header(r *http.Request, name string) (string, error) {
	value := r.Header.Get(name)
	if value == "" {
		return "", fmt.Errorf("the %s header is missing", name)
	}
	for _, other := range r.Header.Values(name) {
		if other != value {
			return "", fmt.Errorf("the %s header has two different values", name)
		}
	}
	return value, nil
}
