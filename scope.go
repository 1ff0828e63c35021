package idempotency

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/idempotency/idempotency/internal/engine"
	"github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/internal/request"
)

// An Operation is what one key stands for within one scope, however often it is requested.
type Operation struct {
	// Key is the client's key, unquoted.
	Key string
	// Scope is "user:42", "ip:192.0.2.1" or "global:". A once function has the scope that its caller gave.
	Scope string
	// ID is a digest of namespace, scope and key, in 32 hexadecimal digits.
	// It is in the logs, and fit to be a downstream API's idempotency key.
	ID string
	// Recovered means that an earlier run began and left no outcome: look before acting again.
	// Within a step, it says that of the step.
	Recovered bool
}

// FromContext returns the operation that a handler or a once function is running.
// It reports false in a request that runs without a record.
func FromContext(ctx context.Context) (Operation, bool) {
	op, ok := engine.FromContext(ctx)
	return Operation(op), ok
}

// UserFromHeader returns a [Config.UserID] that tells users apart by a header. A request without that header is
// a guest's. The user's name, as in [Operation.Scope], is the SHA-256 of the header in hexadecimal.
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

// readKey finds the request's key, if it has one.
func readKey(cfg *Config, r *http.Request, body *request.Body) (request.Key, *Error) {
	if cfg.Key == nil {
		return request.KeyFromLines(cfg.Header, r.Header[cfg.Header])
	}
	var sent string
	body.Lend(r, func(r *http.Request) { sent = cfg.Key(r) })
	if body.Touched() {
		if err := body.Fill(); err != nil {
			return request.Key{}, bodyRefusal(err)
		}
	}
	if sent == "" {
		return request.Key{}, nil
	}
	return request.ParseKey(sent)
}

func missingKey(cfg *Config) *Error {
	if cfg.Key != nil {
		return ErrMissingKey
	}
	return refusal.Saying(ErrMissingKey, "This request needs the "+cfg.Header+" header. Send a unique value, and the same one with each retry.")
}

// How a scope begins.
const (
	userScope   = "user:"
	ipScope     = "ip:"
	globalScope = "global:"
)

// readScope says whose key it is.
func readScope(cfg *Config, r *http.Request, body *request.Body) (scope string, refused *Error) {
	if cfg.Key == nil || !body.Touched() {
		return scopeOf(cfg, r)
	}
	body.Lend(r, func(r *http.Request) { scope, refused = scopeOf(cfg, r) })
	return scope, refused
}

func scopeOf(cfg *Config, r *http.Request) (string, *Error) {
	if cfg.Scope == ScopeGlobal {
		return globalScope, nil
	}
	if cfg.Scope == ScopeUser {
		if id, ok := cfg.UserID(r); ok && id == "" {
			return "", refusal.Saying(ErrInvalidConfig, "Config.UserID returned an empty id for a signed-in user. It must name the user, or return false for a guest.")
		} else if ok {
			return userScope + id, nil
		}
	}
	ip := clientIP(cfg, r)
	if ip == "" {
		return "", refusal.Saying(ErrInvalidConfig, "The request has no client address, so its keys cannot be kept apart from others'. Config.ClientIP must return one.")
	}
	return ipScope + ip, nil
}

// clientIP leaves the port out, since a retry comes from another.
func clientIP(cfg *Config, r *http.Request) string {
	address := r.RemoteAddr
	if cfg.ClientIP != nil {
		address = cfg.ClientIP(r)
		if _, err := netip.ParseAddrPort(address); err != nil {
			return address
		}
	}
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return address
}

type exchangeKey struct{}

// Value implements context.Context. Through it, a route within the handler finds this exchange.
func (x *exchange) Value(key any) any {
	if key == (exchangeKey{}) {
		return x
	}
	return x.Run.Value(key)
}

// passWithin hands on a request that needs no operation of its own: it is exempt, or outer has made one.
func (x *exchange) passWithin(outer *exchange) {
	m, r := x.route.m, x.r
	if encloses(outer, x) {
		switch refused := checkNesting(outer, x); {
		case refused == nil:
		case m.cfg.DryRun != nil && x.isDryRun():
			m.engine.LogRefusal(r.Context(), outer.event.ID, refused)
		default:
			if isSameRequest(outer, r) { // a handler that sends sub-requests may have acted already
				outer.misnested.Store(true)
			}
			x.answer(refused)
			return
		}
	} else if outer.Recorded() || !isSameRequest(outer, r) { // a sub-request must not act on the operation that sent it
		r = r.WithContext(context.WithValue(engine.Outside(r.Context()), exchangeKey{}, nil))
		defer request.RemoveUploads(r, x.r)
	}
	x.withBody(r, func(r *http.Request) { x.route.next.ServeHTTP(x.w, r) })
}

// encloses reports whether a request from within outer's handler belongs to outer's operation. outer may be nil.
func encloses(outer, inner *exchange) bool {
	if outer == nil || outer.Over() {
		return false
	}
	sameMiddleware, hasKey := inner.route.m == outer.route.m, inner.key.Text != ""
	if outer.keyless || !outer.Recorded() && !sameMiddleware { // outer protects nothing, so any other route may
		return sameMiddleware && !hasKey && isSameRequest(outer, inner.r)
	}
	// Another Middleware may find another key in the same request, and any may find none in a body that has been read.
	return hasKey && inner.key.Text == outer.key.Text || isSameRequest(outer, inner.r) && (!sameMiddleware || !hasKey)
}

// isSameRequest reports whether r looks like the request that outer began with, and not like a sub-request of it.
func isSameRequest(outer *exchange, r *http.Request) bool {
	return r.Method == outer.r.Method && r.RequestURI == outer.r.RequestURI && r.Header.Get(outer.route.m.cfg.Header) == outer.keyLine
}

// checkNesting refuses a route whose settings, or whose user, outer's operation would ignore.
func checkNesting(outer, inner *exchange) *Error {
	switch {
	case !outer.Recorded():
	case outer.route.m != inner.route.m || outer.route.routeRules != inner.route.routeRules:
		return errNested
	case inner.body != nil:
		if scope, _ := readScope(&inner.route.m.cfg, inner.r, inner.body); strings.HasPrefix(scope, userScope) && scope != outer.scope {
			return errBeforeAuth
		}
	}
	return nil
}
