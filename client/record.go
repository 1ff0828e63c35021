package client

import (
	"cmp"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/idempotency/idempotency/client/internal/decide"
	"github.com/idempotency/idempotency/internal/sqldb"
)

// A record is an action's row, less its request, which only an attempt needs.
type record struct {
	decide.Progress
	account, id, key, fingerprint, endpoint string

	remoteRequestID        string
	result                 Result
	conflict               Update
	updated, resolved, due time.Time

	verdicts  int      // how many it has had
	confirmed Result   // of a confirmation that waits
	given     *Verdict // by this change, for the history
	acted     bool     // this change carries out the latest verdict

	// What the row holds for some of the fields above.
	declared  string          // as JSON
	stored    [3]storedResult // in the order of results
	encrypted bool

	now    time.Time // the database's clock when the row was read
	readAt time.Time // this process's clock, just before that
}

// A column is a name, and a pointer that serves both to scan and to write it.
type column struct {
	name  string
	field any
}

// columns are in the order in which the statements select them. A list leaves out the last five, which can be large.
func (r *record) columns() []column {
	return []column{
		{"created_at", (*millis)(&r.Created)},
		{"id", &r.id},
		{"now", (*millis)(&r.now)},
		{"account", &r.account},
		{"idempotency_key", &r.key},
		{"fingerprint", &r.fingerprint},
		{"endpoint", &r.endpoint},
		{"state", &r.State},
		{"attempts", &r.Attempts},
		{"not_run", &r.NotRun},
		{"declared", &r.declared},
		{"category", &r.Category},
		{"remote_request_id", &r.remoteRequestID},
		{"verdict", &r.Ending},
		{"reported", &r.Reported},
		{"halted", &r.Halted},
		{"missing", &r.Missing},
		{"updated_at", (*millis)(&r.updated)},
		{"resolved_at", (*millis)(&r.resolved)},
		{"due_at", (*millis)(&r.due)},
		{"first_sent_at", (*millis)(&r.FirstSent)},
		{"held_until", (*millis)(&r.HeldUntil)},
		{"not_before", (*millis)(&r.NotBefore)},
		{"doubt_at", (*millis)(&r.DoubtAt)},
		{"unknown_since", (*millis)(&r.UnknownSince)},
		{"alert_held_until", (*millis)(&r.AlertHeldUntil)},
		{"alerted_at", (*millis)(&r.Alerted)},
		{"result_sequence", &r.Sequence},
		{"result_status", &r.result.Status},
		{"result_truncated", &r.result.Truncated},
		{"conflict_state", &r.conflict.State},
		{"conflict_sequence", &r.conflict.Sequence},
		{"conflict_status", &r.conflict.Result.Status},
		{"conflict_truncated", &r.conflict.Result.Truncated},
		{"verdicts", &r.verdicts},
		{"verdict_kind", &r.Verdict},
		{"verdict_due", (*millis)(&r.VerdictDue)},
		{"confirmed_status", &r.confirmed.Status},
		{"result_header", &r.stored[0].header},
		{"result_body", &r.stored[0].body},
		{"conflict_header", &r.stored[1].header},
		{"conflict_body", &r.stored[1].body},
		{"confirmed_body", &r.stored[2].body},
	}
}

// Two columns hold a second thing. The ending of an encrypted action follows encryptedMark, so that a release
// without encryption refuses the row. Until there is a conflict, conflict_sequence holds GrantedAfter.
const encryptedMark = "encrypted:"

func scanRecord(readAt time.Time, row sqldb.Row) (record, error) {
	r := record{readAt: readAt}
	fields := make([]any, len(row))
	for i, c := range r.columns()[:len(row)] {
		fields[i] = c.field
	}
	if err := row.Scan(fields...); err != nil {
		return record{}, err
	}
	if r.conflict.State == "" {
		r.GrantedAfter, r.conflict.Sequence = int(r.conflict.Sequence), 0
	}
	if ending, ok := strings.CutPrefix(string(r.Ending), encryptedMark); ok {
		r.Ending, r.encrypted = decide.State(ending), true
	}
	r.KeyLimit = keyLimit(r.endpoint)
	unreadable := json.Unmarshal([]byte(cmp.Or(r.declared, "null")), &r.Declared) != nil
	// The rules would take a state that they do not know for one that may be sent.
	if unreadable || !r.State.Valid() || r.Ending != "" && !r.Ending.Final() || r.Waiting() && !r.Verdict.Valid() {
		return record{}, fmt.Errorf("action %q has a state that this release does not know", r.id)
	}
	return r, nil
}

// args undoes scanRecord.
func (r record) args() (_ sqldb.Args, err error) {
	if r.conflict.State == "" {
		r.conflict.Sequence = int64(r.GrantedAfter)
	}
	if r.encrypted {
		r.Ending = encryptedMark + r.Ending
	}
	declared, _ := json.Marshal(r.Declared) // it holds only numbers and bools
	r.declared = string(declared)
	args := sqldb.Args{}
	for _, c := range r.columns() {
		if args[c.name], err = driver.DefaultParameterConverter.ConvertValue(c.field); err != nil {
			return nil, err
		}
	}
	return args, nil
}

func actionOf(r record, err error) (Action, error) { return r.action(), err }

func (r record) action() Action {
	a := Action{
		ID: r.id, Key: r.key, State: State(r.State), Attempts: r.Attempts,
		Account: r.account, Endpoint: r.endpoint, Fingerprint: r.fingerprint,
		Category: Category(r.Category), RemoteRequestID: r.remoteRequestID, Result: r.result, Sequence: r.Sequence,
		CreatedAt: r.Created, UpdatedAt: r.updated, FirstSentAt: r.FirstSent,
		UnknownSince: r.UnknownSince, AlertedAt: r.Alerted, ResolvedAt: r.resolved,
	}
	if r.State.Before(decide.Acknowledged) {
		a.NextAttemptAt = r.NotBefore.Truncate(time.Millisecond)
	}
	if r.conflict.State != "" {
		a.Conflict = &r.conflict
	}
	return a
}

// A storedResult is the columns of a result's header and body.
type storedResult struct {
	header string
	body   []byte
}

// A storedRequest is a request's columns.
type storedRequest struct {
	method, url, host, header string
	body                      []byte
}

func storeRequest(r request) storedRequest {
	return storedRequest{r.method, r.url.String(), r.host, encodeHeader(r.header), r.body}
}

func (s storedRequest) parse() (r request, err error) {
	r = request{method: s.method, host: s.host, body: s.body}
	if r.header, err = decodeHeader(s.header); err == nil {
		r.url, err = parseURL(s.url)
	}
	return r, err
}

// millis is a time stored in Unix milliseconds. The zero time is NULL.
type millis time.Time

func (m *millis) Scan(src any) error {
	var n sql.NullInt64
	err := n.Scan(src)
	if *m = (millis{}); n.Valid {
		*m = millis(time.UnixMilli(n.Int64).UTC())
	}
	return err
}

func (m *millis) Value() (driver.Value, error) {
	if time.Time(*m).IsZero() {
		return nil, nil
	}
	return time.Time(*m).UnixMilli(), nil
}

// encodeHeader encodes a header like a form, which unlike JSON keeps bytes that are not UTF-8.
func encodeHeader(h http.Header) string { return url.Values(h).Encode() }

func decodeHeader(text string) (http.Header, error) {
	if text == "" {
		return nil, nil
	}
	values, err := url.ParseQuery(text)
	if err != nil {
		return nil, errors.New("a stored header is not URL-encoded")
	}
	return http.Header(values), nil
}
