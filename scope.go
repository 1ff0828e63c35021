package idempotency

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"net"
	"net/http"
	"strings"
	"unicode"

	"github.com/idempotency/idempotency/internal/canon"
	"github.com/idempotency/idempotency/internal/spool"
	"github.com/idempotency/idempotency/internal/txn"
)

// An Operation is what one key stands for within one scope, however often it is requested.
type Operation struct {
	// Key is the client's key, unquoted.
	Key string
	// Scope is "user:42", "ip:192.0.2.1" or "global:".
	Scope string
	// ID is a digest of namespace, scope and key, in 32 hexadecimal digits.
	// It is in the logs, and fit to be a downstream API's idempotency key.
	ID string
	// Recovered means that an earlier run began and left no outcome: look before acting again.
	Recovered bool
}

// FromContext returns the operation that a handler is running.
// It reports false in a request that bypassed the middleware.
func FromContext(ctx context.Context) (Operation, bool) {
	run := runFrom(ctx)
	if run == nil {
		return Operation{}, false
	}
	return Operation{run.key.text, run.scope.kind + run.scope.name, run.lock.claim.ID, run.recovered}, true
}

// DoNotStore is the handler's word that nothing has happened: its response is sent but not
// stored, and the key is free for a retry. After a Recovered run the key stays abandoned,
// since the first outcome is still unknown. The transaction of sqlstore.Tx is rolled back,
// whatever the status. Outside an operation it does nothing.
func DoNotStore(ctx context.Context) {
	if run := runFrom(ctx); run != nil {
		run.doNotStore.Store(true)
	}
}

type runKey struct{}

// Value implements context.Context.
func (run *run) Value(key any) any {
	switch key {
	case runKey{}:
		return run
	case txn.Key{}:
		return run.slot
	}
	return run.Context.Value(key)
}

func runFrom(ctx context.Context) *run {
	run, _ := ctx.Value(runKey{}).(*run)
	return run
}

// UserFromHeader returns a [Config.UserID] that tells users apart by the digest of a header.
// A request without that header is a guest's.
//
// It is for fixed API keys. With a token that can be refreshed, a retry would come from a new user and run again.
func UserFromHeader(name string) func(*http.Request) (string, bool) {
	name = http.CanonicalHeaderKey(name)
	return func(r *http.Request) (string, bool) {
		credential := strings.TrimSpace(strings.Join(r.Header[name], "\n"))
		if credential == "" {
			return "", false
		}
		sum := sha256.Sum256([]byte(credential))
		return hex.EncodeToString(sum[:]), true
	}
}

// ID returns the ID of an operation, given its scope and key as in [Operation].
func (m *Middleware) ID(scope, key string) string {
	return m.id(keySpace{name: scope}, key)
}

const idSize = 16 // in bytes

// id is a stored format.
func (m *Middleware) id(scope keySpace, key string) string {
	b := canon.AppendText(make([]byte, 0, 192), m.cfg.Namespace)
	b = binary.AppendUvarint(b, uint64(len(scope.kind)+len(scope.name)))
	sum := sha256.Sum256(append(append(append(b, scope.kind...), scope.name...), key...))
	var id [2 * idSize]byte
	hex.Encode(id[:], sum[:idSize])
	return string(id[:])
}

// A keySpace is Operation.Scope in two parts, which most requests never need to join.
type keySpace struct{ kind, name string }

func (x *exchange) readScope() (scope keySpace, refusal *Error) {
	if x.m.cfg.Key == nil || !x.body.Touched() {
		return x.m.scope(x.r)
	}
	x.body.Lend(x.r, func(r *http.Request) { scope, refusal = x.m.scope(r) })
	return scope, refusal
}

func (m *Middleware) scope(r *http.Request) (keySpace, *Error) {
	if m.cfg.Scope == ScopeGlobal {
		return keySpace{kind: "global:"}, nil
	}
	if m.cfg.Scope == ScopeUser {
		if id, ok := m.cfg.UserID(r); ok && id == "" {
			return keySpace{}, saying(ErrInvalidConfig, "Config.UserID returned an empty id for a signed-in user. It must name the user, or return false for a guest.")
		} else if ok {
			return keySpace{"user:", id}, nil
		}
	}
	ip := m.cfg.ClientIP(r)
	if ip == "" {
		return keySpace{}, saying(ErrInvalidConfig, "The request has no client address, so its keys cannot be kept apart from others'. Config.ClientIP must return one.")
	}
	return keySpace{"ip:", ip}, nil
}

// doubtGuest warns, once, of the sign that authentication comes after the middleware.
func (x *exchange) doubtGuest() {
	if x.m.cfg.Scope != ScopeUser || x.scope.kind != "ip:" || x.r.Header["Authorization"] == nil {
		return
	}
	x.m.doubted.Do(func() {
		x.m.log().WarnContext(x.ctx, "idempotency: Config.UserID took a request with an Authorization header for a guest's; "+
			"guests at one address share keys and responses, so authenticate before the middleware", "id", x.claim.ID)
	})
}

func remoteIP(r *http.Request) string {
	if host, _, err := net.SplitHostPort(r.RemoteAddr); err == nil {
		return host
	}
	return r.RemoteAddr
}

// A clientKey is a valid key. The zero value is none.
type clientKey struct{ sent, text string }

const maxKeyBytes = 255

// readKey finds the request's key, if it has one.
func (x *exchange) readKey() (clientKey, *Error) {
	cfg := &x.m.cfg
	if cfg.Key != nil {
		var sent string
		x.body.Lend(x.r, func(r *http.Request) { sent = cfg.Key(r) })
		if x.body.Touched() {
			if err := x.body.Fill(); err != nil {
				return clientKey{}, bodyRefusal(err)
			}
		}
		if sent == "" {
			return clientKey{}, nil
		}
		return parseKey(sent)
	}
	var first clientKey
	for i, line := range x.r.Header[cfg.Header] {
		key, err := parseKey(line)
		switch {
		case err != nil:
			return clientKey{}, err
		case i == 0:
			first = key
		case key.text != first.text:
			return clientKey{}, saying(ErrInvalidKey, "The request has two different " + cfg.Header + " headers. Send one.")
		}
	}
	return first, nil
}

func (m *Middleware) missingKey() *Error {
	if m.cfg.Key != nil {
		return ErrMissingKey
	}
	return saying(ErrMissingKey, "This request needs the " + m.cfg.Header + " header. Send a unique value, and the same one with each retry.")
}

func parseKey(sent string) (clientKey, *Error) {
	sent = strings.Trim(sent, " \t")
	text, ok := unquote(sent)
	var flaw string
	switch {
	case !ok:
		flaw = `begins with a quote but is not a quoted string, in which only \" and \\ are escapes`
	case len(text) > maxKeyBytes:
		flaw = "is longer than 255 bytes"
	case strings.TrimSpace(text) == "":
		flaw = "is blank"
	case hasControl(text):
		flaw = "has a control character"
	default:
		return clientKey{sent, text}, nil
	}
	return clientKey{}, saying(ErrInvalidKey, "The idempotency key " + flaw + ". Send a short unique value, such as a UUID.")
}

func hasControl(text string) bool {
	for _, r := range text {
		if (r < ' ' || r > '~') && unicode.IsControl(r) {
			return true
		}
	}
	return false
}

// unquote undoes the quoted form of the IETF draft (RFC 9651, section 3.3.3).
func unquote(sent string) (text string, ok bool) {
	if !strings.HasPrefix(sent, `"`) {
		return sent, true
	}
	b := make([]byte, 0, maxKeyBytes)
	for i := 1; i < len(sent); i++ {
		switch sent[i] {
		case '"':
			return string(b), i == len(sent)-1
		case '\\':
			if i++; i == len(sent) || sent[i] != '"' && sent[i] != '\\' {
				return "", false
			}
		}
		b = append(b, sent[i])
	}
	return "", false
}

// keyLine is the first line of Config.Header, by which a nested route knows the request again.
func (x *exchange) keyLine() string { return firstLine(x.r.Header[x.m.cfg.Header]) }

func firstLine(lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return lines[0]
}

// isRequest reports whether r looks like the request that run began with, and not like a sub-request of it.
func (run *run) isRequest(r *http.Request) bool {
	return r.Method == run.request.Method && r.RequestURI == run.request.RequestURI &&
		firstLine(r.Header[run.lock.m.cfg.Header]) == run.keyLine
}

// encloses reports whether a request that has reached m from within run's handler belongs to run's operation.
// Another Middleware may find another key in the same request, and any may find none in a body that has been read.
func (run *run) encloses(m *Middleware, r *http.Request, key clientKey) bool {
	if run == nil || run.returned.Load() {
		return false
	}
	return key.text == run.key.text || run.isRequest(r) && (m != run.lock.m || key.text == "")
}

// pass hands on a request that needs no operation of its own: it is exempt, or an outer route has made one.
func (x *exchange) pass() {
	r, outer := x.r, runFrom(x.r.Context())
	switch {
	case outer == nil:
	case !outer.encloses(x.m, r, x.key): // a sub-request must not act on the operation that sent it
		r = r.WithContext(context.WithValue(context.WithValue(r.Context(), runKey{}, nil), txn.Key{}, nil))
	case outer.lock.m != x.m || outer.onInFlight != x.route.onInFlight:
		x.refuseWithin(outer, errNested)
		return
	case x.body != nil && x.hasOtherUser(outer):
		x.refuseWithin(outer, errBeforeAuth)
		return
	}
	if x.body != nil && x.body.Touched() {
		x.body.Lend(r, func(r *http.Request) { x.route.next.ServeHTTP(x.w, r) })
		return
	}
	defer spool.RemoveUploads(r, x.r)
	x.route.next.ServeHTTP(x.w, r)
}

func (x *exchange) hasOtherUser(outer *run) bool {
	scope, _ := x.readScope()
	return scope.kind == "user:" && scope != outer.scope
}

// refuseWithin refuses a request that outer is running, and has its key freed if it passes the refusal on.
func (x *exchange) refuseWithin(outer *run, err *Error) {
	if outer.isRequest(x.r) { // a handler that sends sub-requests may have acted already
		outer.misnested.Store(true)
	}
	x.refuse(err)
}
