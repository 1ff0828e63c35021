// Package idempotency makes a retried HTTP request take effect once.
//
// A client that times out cannot know whether its payment went through, so it sends it again.
// If both copies carry one Idempotency-Key header, a [Middleware] runs the handler for the
// first, stores the response, and replays it to the rest. A copy that arrives while the first
// is running gets 409, and a different request under the same key gets 422.
//
// Authentication and authorization go before the middleware, since a replay skips
// everything inside it. Keys are kept apart by user, through [Config.UserID].
//
// A process can crash between a side effect and its record. The operation is then in doubt: its retries get 409
// until an operator settles it, unless a repeat is declared safe with [Middleware.RerunHandler]. Packages sqlstore and
// pgxstore close that gap for writes to a database, and the steps of package once for calls to other services.
package idempotency

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/idempotency/idempotency/internal/engine"
	"github.com/idempotency/idempotency/internal/fingerprint"
	"github.com/idempotency/idempotency/internal/machine"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/internal/request"
	"github.com/idempotency/idempotency/internal/response"
)

// A Middleware protects handlers from running twice. It is safe for concurrent use.
// A route that needs other settings gets a Middleware of its own, with the same [Store].
type Middleware struct {
	cfg     Config
	engine  *engine.Engine
	parsing fingerprint.Queue
}

// New returns a Middleware. Its error matches [ErrInvalidConfig] and names each bad field.
func New(cfg Config) (*Middleware, error) {
	ownErr := cfg.resolve()
	e, err := engine.New(cfg.forEngine())
	if err := errors.Join(err, ownErr); err != nil {
		return nil, err
	}
	return &Middleware{cfg: cfg, engine: e}, nil
}

// Handler protects next.
func (m *Middleware) Handler(next http.Handler) http.Handler {
	return &route{m, next, routeRules{onInFlight: m.cfg.OnInFlight}}
}

// WaitHandler is [Middleware.Handler] with [InFlightWait], whatever the Config says.
// It replaces Handler on a route: nested in one that rejects, it answers [ErrInvalidConfig].
func (m *Middleware) WaitHandler(next http.Handler) http.Handler {
	return m.handlerWith(next, routeRules{onInFlight: InFlightWait})
}

// RejectHandler is [Middleware.Handler] with [InFlightReject], whatever the Config says.
// It replaces Handler on a route: nested in one that waits, it answers [ErrInvalidConfig].
func (m *Middleware) RejectHandler(next http.Handler) http.Handler {
	return m.handlerWith(next, routeRules{onInFlight: InFlightReject})
}

// RerunHandler is [Middleware.Handler] with [AbandonedRerun], whatever the Config says. By it you declare that next is safe to
// run again after a crash: it passes [Operation.ID] on as its provider's key, or looks before it acts when Recovered is set.
// It replaces Handler on a route, and combines with a WaitHandler or RejectHandler that it directly wraps or is wrapped by.
func (m *Middleware) RerunHandler(next http.Handler) http.Handler {
	return m.handlerWith(next, routeRules{onInFlight: m.cfg.OnInFlight, repeat: rerun})
}

// AtomicHandler is [Middleware.Handler] for a handler whose every effect is on the Tx of package sqlstore or pgxstore.
// The key is claimed within that transaction, so the request takes effect exactly once, with one commit.
// A crash or a panic leaves nothing, and the retry runs at once. The handler can have no steps, and call no function of package once.
//
// It replaces Handler on a route, and combines as RerunHandler does. On a store without transactions
// it panics, with an error that matches [ErrInvalidConfig].
func (m *Middleware) AtomicHandler(next http.Handler) http.Handler {
	if err := m.engine.CheckAtomic(); err != nil {
		panic(err)
	}
	return m.handlerWith(next, routeRules{onInFlight: m.cfg.OnInFlight, repeat: atomically})
}

// handlerWith returns a route with rules. If next is a route that sets only the other rule, they become one.
func (m *Middleware) handlerWith(next http.Handler, rules routeRules) http.Handler {
	inner, ok := next.(*route)
	switch {
	case !ok || inner.m != m || (inner.repeat == undeclared) == (rules.repeat == undeclared):
		return &route{m, next, rules}
	case inner.repeat == undeclared:
		rules.onInFlight = inner.onInFlight
	default:
		rules.repeat = inner.repeat
	}
	return &route{m, inner.next, rules}
}

// ID returns the ID of an operation, given its scope and key as in [Operation].
func (m *Middleware) ID(scope, key string) string {
	return engine.RequestID(m.cfg.Namespace, scope, key)
}

// Forget deletes the record of an operation, so that its key runs again. It is for an operator who has found out
// that the operation did not take effect. id is as in [Operation] and the logs; see [Middleware.ID].
// It returns [ErrNotFound], or [ErrInProgress] under a live lock. It refuses an operation that has steps,
// which would run again: settle that with a verdict from package admin.
func (m *Middleware) Forget(ctx context.Context, id string) error { return m.engine.Forget(ctx, id) }

// Shutdown waits for the saves that are being retried in the background. Call it after
// [http.Server.Shutdown], and before closing the store's client. If ctx ends first it
// gives up, logs the ID of each operation whose outcome is lost, and returns an error.
func (m *Middleware) Shutdown(ctx context.Context) error { return m.engine.Shutdown(ctx) }

// DoNotStore is the handler's word that nothing has happened: its response is sent but not
// stored, and the key is free for a retry. After a Recovered run or a step the operation stays
// unfinished instead, since something may have happened before. The transaction of sqlstore.Tx is rolled back,
// whatever the status. Within a once function or a step, it speaks of that alone. Elsewhere it does nothing.
func DoNotStore(ctx context.Context) { engine.DoNotStore(ctx) }

type route struct {
	m    *Middleware
	next http.Handler
	routeRules
}

// routeRules are the settings that a route can have of its own.
type routeRules struct {
	onInFlight InFlightPolicy
	repeat     repeatRule
}

// A repeatRule is what a route declares about a repeat after a crash.
type repeatRule uint8

const (
	undeclared repeatRule = iota
	rerun
	atomically
)

func (r repeatRule) declaration() engine.Declaration {
	return engine.Declaration{Policy: machine.Policy{Repeatable: r != undeclared}, Atomic: r == atomically}
}

func (rt *route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	cfg := &rt.m.cfg
	covered := slices.Contains(cfg.Methods, r.Method) && (cfg.Skip == nil || !cfg.Skip(r))
	outer, _ := r.Context().Value(exchangeKey{}).(*exchange)
	if !covered && outer == nil {
		rt.next.ServeHTTP(w, r)
		return
	}
	x := &exchange{route: rt, w: w, r: r, keyLine: r.Header.Get(cfg.Header)}
	if !covered {
		x.passWithin(outer)
		return
	}

	x.body = request.NewBody(r, cfg.MaxRequestBytes)
	defer x.body.Close()
	var refused *Error
	x.key, refused = readKey(cfg, r, x.body)
	switch {
	case refused == nil && encloses(outer, x):
		x.passWithin(outer)
	case refused == nil && x.key.Text == "" && cfg.IgnoreEmptyKey:
		x.keyless = true
		x.answer(x.runUnrecorded())
	default:
		x.protect(refused)
	}
}

// An exchange is one request on its way through a route. While the handler runs, it is the handler's context.
type exchange struct {
	*engine.Run // nil until the handler runs

	route    *route
	w        http.ResponseWriter
	r        *http.Request
	body     *request.Body // nil if the route does not cover the request
	key      request.Key
	keyLine  string // the request's Config.Header, even if the key came from elsewhere
	keyless  bool   // under IgnoreEmptyKey
	scope    string
	event    engine.Event
	endTrace func(engine.Event) // nil until it has an operation

	// What the handler is given.
	request http.Request
	reader  request.Reader
	writer  response.Writer

	misnested atomic.Bool // an inner route has refused this request for its settings
}

// protect runs the handler, replays its response, or says why it does neither.
func (x *exchange) protect(refused *Error) {
	m := x.route.m
	defer func() {
		if x.endTrace != nil {
			x.endTrace(x.event)
		}
		if m.cfg.Observe != nil {
			m.cfg.Observe(x.r, Event(x.event))
		}
	}()
	dryRun := m.cfg.DryRun != nil && x.isDryRun()
	var stored []byte
	if refused == nil {
		stored, refused = x.begin(dryRun)
	}
	switch {
	case x.Run != nil:
		refused = x.serve()
	case dryRun:
		if x.event.Outcome = OutcomeDryRun; refused != nil {
			x.event.Err = refusal.Because(refused, refused.Unwrap())
			m.engine.LogRefusal(x.r.Context(), x.event.ID, refused)
		}
		refused = x.runUnrecorded()
	case refused == nil:
		if refused = replay(x.w, x.r, stored, x.key.Sent); refused == nil {
			x.event.Outcome = OutcomeReplayed
		}
	}
	if x.answer(refused); x.Run == nil {
		response.StopHandler(x.w, x.r)
	}
}

// begin works out which operation the request is, and asks the engine for its lock.
func (x *exchange) begin(dryRun bool) (stored []byte, refused *Error) {
	m := x.route.m
	if x.key.Text == "" {
		return nil, missingKey(&m.cfg)
	}
	if x.scope, refused = readScope(&m.cfg, x.r, x.body); refused != nil {
		return nil, refused
	}
	req := engine.Request{
		ID:          m.ID(x.scope, x.key.Text),
		Label:       notes.Label{Scope: x.scope, Key: x.key.Text, Method: x.r.Method, Path: fingerprint.Path(x.r)},
		Declaration: x.route.repeat.declaration(),
		Mismatch:    mismatch, Wait: x.route.onInFlight == InFlightWait && !dryRun, OnlyFirst: dryRun,
	}
	if req.Fingerprint, refused = fingerprintOf(&m.cfg, x.r, x.body, &m.parsing); refused != nil {
		return nil, refused
	}
	req.Label.Uncounted = m.cfg.DryRun != nil || m.cfg.CacheStatuses != allStatuses
	if strings.HasPrefix(x.scope, ipScope) {
		req.Label.Guest = notes.GuestDigest(req.ID, request.Credentials(x.r.Header, x.r.TLS))
	}
	var ctx context.Context
	ctx, x.endTrace = m.engine.TraceRun(x.r.Context(), &req)
	x.Run, stored, refused = m.engine.Begin(ctx, req, &x.event)
	return stored, refused
}

// runUnrecorded runs the handler with no lock and no record. Steps and transactions work all the same.
func (x *exchange) runUnrecorded() *Error {
	x.Run = x.route.m.engine.Unrecorded(x.r.Context(), x.route.repeat.declaration())
	return x.serve()
}

func (x *exchange) handlersRequest() *http.Request {
	x.request = *x.r.WithContext(x)
	if x.Recorded() {
		x.reader = x.body.Reader()
		request.Attach(&x.request, &x.reader)
	} else if x.body.Touched() {
		request.Attach(&x.request, x.body.Rest())
	}
	return &x.request
}

// serve calls the handler, has its response saved, and only then sends it. A refusal replaces the response.
func (x *exchange) serve() *Error {
	cfg, returned := &x.route.m.cfg, false
	x.writer.Init(x.w, x, response.Options{
		Limit: x.route.m.engine.Config().MaxResponseBytes, KeepStreams: cfg.ReplayStreams && x.Recorded(), Head: x.r.Method == http.MethodHead,
	})
	defer request.RemoveUploads(&x.request, x.r)
	defer x.Close()
	defer func() {
		if !returned { // the handler or the store has panicked
			x.writer.Finish()
			if inTx := x.SealTx(); !x.writer.Discard() && inTx {
				x.writer.Cut(x.r) // outer middleware may recover, and end the stream as if it were whole
			}
		}
	}()

	if !x.SkipsUserCode() {
		x.route.next.ServeHTTP(&x.writer, x.handlersRequest())
	}
	end := x.end(x.writer.Finish())
	switch returned = true; {
	case end.Stored != nil: // an earlier run or an operator has refused the request, and all is undone now
		x.writer.Discard()
		return replay(x.w, x.r, end.Stored, x.key.Sent)
	case end.Refusal == nil:
		x.writer.Send()
	case !x.writer.Discard():
		if x.event.Err = end.Refusal; x.writer.Cut(x.r) {
			panic(http.ErrAbortHandler)
		}
		return nil
	}
	return end.Refusal
}

// end tells the engine what the handler answered.
func (x *exchange) end(result response.Result) engine.End {
	m, inTx := x.route.m, x.SealTx()
	if !x.Recorded() && !inTx || x.Undoing() {
		ending, _ := endingOf(result, circumstances{}, allStatuses)
		return x.End(ending, record.Response{})
	}
	if result.Status >= http.StatusBadRequest && x.misnested.Load() {
		DoNotStore(x)
	}
	cancelled := result.Silent && x.Err() != nil || result.Streamed && (x.Err() != nil || x.CallerGone())
	bypassed := result.Silent && !cancelled && response.RespondsItself(x.w)
	ending, keep := endingOf(result, circumstances{cancelled, bypassed, inTx}, m.cfg.CacheStatuses)
	var kept record.Response
	if keep {
		kept = toReplay(&x.writer, m.cfg.OmitHeaders)
	}
	end := x.End(ending, kept)

	// Without a word from the handler, net/http would send an empty 200.
	switch free := x.SaidDoNotStore(); {
	case bypassed:
		m.engine.Log().ErrorContext(x.r.Context(), "idempotency: the "+response.FrameworkAdvice, "id", x.event.ID)
		if end.Refusal = nil; !response.HasResponded(x.w) || !free && inTx {
			end.Refusal = refusal.Saying(ErrInvalidConfig, "The server's "+response.FrameworkAdvice+".")
		}
	case !result.Silent || !cancelled:
	case errors.Is(context.Cause(x), ErrLockLost):
		x.event.Outcome, end.Refusal = OutcomeLockLost, ErrInProgress
	case x.Recorded() && end.State != machine.Free:
		end.Refusal = ErrOutcomeUnknown
	default:
		end.Refusal = errCancelled
	}
	return end
}

// answer sends a refusal, if there is one.
func (x *exchange) answer(refused *Error) {
	if refused == nil {
		return
	}
	m := x.route.m
	refused = refusal.Because(refused, refused.Unwrap()) // the ErrorHandler's own copy
	if x.event.Err = refused; x.event.Outcome == "" {
		x.event.Outcome = OutcomeRefused
	}
	m.engine.LogRefusal(x.r.Context(), x.event.ID, refused)
	if refused.Is(ErrInProgress) || refused.Is(ErrStoreUnavailable) {
		x.w.Header().Set("Retry-After", "1")
	}
	x.withBody(x.r, func(r *http.Request) { m.cfg.ErrorHandler(x.w, r, refused) })
}

// withBody calls f with a request whose body can be read from its start.
func (x *exchange) withBody(r *http.Request, f func(*http.Request)) {
	if x.body != nil && x.body.Touched() {
		x.body.Lend(r, f)
	} else {
		f(r)
	}
}

func (x *exchange) isDryRun() (dry bool) {
	x.withBody(x.r, func(r *http.Request) { dry = x.route.m.cfg.DryRun(r) })
	return dry
}

// What the Writer asks of its exchange, beside the Run's own methods.

func (x *exchange) ClientGone() bool { return x.CallerGone() }
func (x *exchange) Streaming()       { x.EndGrace() }
func (x *exchange) MustHold() bool   { return x.SealTx() }
func (x *exchange) Hijacked() error  { return x.CommitNow() }

// MayStream holds back a refusal after a step, which must wait for the undos, or may have to be withheld.
func (x *exchange) MayStream(status int) bool {
	return !x.Undoing() && (status/100 != 4 || !x.HasSteps())
}
