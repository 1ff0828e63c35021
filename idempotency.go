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
// A process can die between a side effect and its record. The next run is then told so,
// through [Operation.Recovered], or refused, under [AbandonedReject]. Package sqlstore
// closes that gap for side effects in a database.
package idempotency

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idempotency/idempotency/internal/backlog"
	"github.com/idempotency/idempotency/internal/capture"
	"github.com/idempotency/idempotency/internal/digest"
	"github.com/idempotency/idempotency/internal/framework"
	"github.com/idempotency/idempotency/internal/grace"
	"github.com/idempotency/idempotency/internal/lease"
	"github.com/idempotency/idempotency/internal/spool"
	"github.com/idempotency/idempotency/internal/txn"
	"github.com/idempotency/idempotency/internal/waiting"
)

// A Middleware protects handlers from running twice. It is safe for concurrent use.
// A route that needs other settings gets a Middleware of its own, with the same [Store].
type Middleware struct {
	cfg       Config
	instant   bool // the store never blocks, so its calls need no deadline
	leases    *lease.Keeper
	waiters   waiting.Rooms[awaited, answer]
	parsing   digest.Queue
	saves     backlog.Backlog
	takeBacks backlog.Backlog
	doubted   sync.Once // a guest has come with a credential
}

// New returns a Middleware. Its error matches [ErrInvalidConfig] and names each bad field.
func New(cfg Config) (*Middleware, error) {
	if err := cfg.resolve(); err != nil {
		return nil, err
	}
	_, instant := cfg.Store.(*MemoryStore)
	return &Middleware{cfg: cfg, instant: instant, leases: lease.NewKeeper(cfg.LockTTL)}, nil
}

// Handler protects next.
func (m *Middleware) Handler(next http.Handler) http.Handler {
	return &route{m, next, m.cfg.OnInFlight}
}

// WaitHandler is [Middleware.Handler] with [InFlightWait], whatever the Config says.
// It replaces Handler on a route: nested in one that rejects, it answers [ErrInvalidConfig].
func (m *Middleware) WaitHandler(next http.Handler) http.Handler {
	return &route{m, next, InFlightWait}
}

// RejectHandler is [Middleware.Handler] with [InFlightReject], whatever the Config says.
// It replaces Handler on a route: nested in one that waits, it answers [ErrInvalidConfig].
func (m *Middleware) RejectHandler(next http.Handler) http.Handler {
	return &route{m, next, InFlightReject}
}

type route struct {
	m          *Middleware
	next       http.Handler
	onInFlight InFlightPolicy
}

// An exchange is one request on its way through a route. It stays on its goroutine's stack.
type exchange struct {
	lock
	route *route
	w     http.ResponseWriter
	r     *http.Request
	body  *spool.Body
	key   clientKey
	scope keySpace
	slot  *txn.Slot
	event Event
}

func (rt *route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m := rt.m
	x := exchange{lock: lock{m: m}, route: rt, w: w, r: r}
	if !slices.Contains(m.cfg.Methods, r.Method) || m.cfg.Skip != nil && m.cfg.Skip(r) {
		x.pass()
		return
	}

	x.body = spool.New(r, m.cfg.MaxRequestBytes)
	defer x.body.Close()
	var refusal *Error
	x.key, refusal = x.readKey()
	if refusal == nil && (x.key.text == "" && m.cfg.IgnoreEmptyKey || runFrom(r.Context()).encloses(m, r, x.key)) {
		x.pass()
		return
	}

	if m.cfg.Observe != nil {
		defer x.observe()
	}
	if refusal == nil {
		refusal = x.protect()
	}
	if refusal != nil {
		x.refuse(refusal)
	}
	if x.event.Outcome == OutcomeReplayed || x.event.Outcome == OutcomeRefused {
		framework.StopHandler(w, r)
	}
}

// protect runs the handler, replays its response, or says why it does neither.
func (x *exchange) protect() (refusal *Error) {
	if x.key.text == "" {
		return x.m.missingKey()
	}
	if x.scope, refusal = x.readScope(); refusal != nil {
		return refusal
	}
	fingerprint, refusal := x.fingerprint()
	if refusal != nil {
		return refusal
	}
	x.makeClaim(fingerprint)
	x.doubtGuest()

	found, err := x.acquire()
	if x.route.onInFlight == InFlightWait && x.inFlight(found) {
		found, err = x.wait(found)
	}
	switch {
	case err != nil:
		return storeRefusal(err)
	case found.State.HasLock():
		return x.run(found.State == StateRecovered)
	case found.State == StateCompleted:
		return x.answerCompleted(found)
	case found.State != StateLocked && found.State != StateAbandoned:
		return because(ErrInvalidRecord, fmt.Errorf("the store reported %v", found.State))
	case found.Fingerprint != fingerprint:
		return mismatch(found.Fingerprint, fingerprint)
	case found.State == StateLocked:
		return ErrInProgress
	}
	x.m.log().WarnContext(x.ctx, "idempotency: refused to run an abandoned operation again", "id", x.claim.ID)
	return ErrOutcomeUnknown
}

// acquire gets the lock, or finds what stands in the way. Taking over is a
// second claim, so that a stray copy of an ordinary one can never do it.
func (x *exchange) acquire() (Record, error) {
	found, err := x.bid(false)
	switch {
	case found.State != StateAbandoned:
	case x.m.leases.Holds(x.claim.ID): // the store has missed our renewals, but we know better
		found.State = StateLocked
	case x.m.cfg.OnAbandoned == AbandonedRerun && found.Fingerprint == x.claim.Fingerprint:
		return x.bid(true)
	}
	return found, err
}

// awaited is what waiters have in common, and answer is what one of them finds for all.
type (
	awaited struct {
		id          string
		fingerprint Fingerprint
	}
	answer struct {
		Record
		err error
	}
)

func (x *exchange) inFlight(found Record) bool {
	return found.State == StateLocked && found.Fingerprint == x.claim.Fingerprint
}

// wait acquires again and again until the original is no longer in flight, or time is up.
func (x *exchange) wait(original Record) (Record, error) {
	start := time.Now()
	ctx, cancel := context.WithTimeout(x.r.Context(), x.m.cfg.WaitTimeout)
	defer cancel()
	a, ok := x.m.waiters.Wait(ctx, awaited{x.claim.ID, x.claim.Fingerprint}, func() (answer, waiting.News) {
		switch found, err := x.acquire(); {
		case x.inFlight(found):
			return answer{}, waiting.None
		case found.State.HasLock():
			return answer{found, nil}, waiting.ForMe
		default:
			return answer{found, err}, waiting.ForAll
		}
	})
	if x.event.Waited = time.Since(start); !ok {
		return original, nil
	}
	return a.Record, a.err
}

// A run is one call of the handler, under the lock. It is also the handler's context.
type run struct {
	grace.Context
	lock       lock
	onInFlight InFlightPolicy
	key        clientKey
	keyLine    string // the request's Config.Header, even if the key came from elsewhere
	scope      keySpace
	recovered  bool
	slot       *txn.Slot

	request http.Request
	body    spool.Reader
	writer  capture.Writer
	lease   lease.Lease

	doNotStore atomic.Bool
	misnested  atomic.Bool // an inner route has refused this request for its settings
	returned   atomic.Bool // the handler has ended, in whatever way

	record   []byte // set once the handler has ended or hijacked
	tooLarge bool   // the store refused the record, which is now a marker
	saving   bool   // a background save has taken these fields and the lease over
}

// run calls the handler, saves its response, and only then sends it.
func (x *exchange) run(recovered bool) *Error {
	cfg := &x.m.cfg
	if x.event.Recovered = recovered; recovered {
		x.m.log().WarnContext(x.ctx, "idempotency: running an abandoned operation again", "id", x.claim.ID)
	}
	run := &run{
		lock: x.lock, onInFlight: x.route.onInFlight, key: x.key, keyLine: x.keyLine(), scope: x.scope,
		recovered: recovered, slot: x.slot, body: x.body.Reader(),
	}
	run.Init(x.r.Context(), cfg.DisconnectGrace)
	run.request = *x.r.WithContext(run)
	spool.Attach(&run.request, &run.body)
	run.writer.Init(x.w, run, capture.Options{Limit: cfg.MaxResponseBytes, KeepStreams: cfg.ReplayStreams, Head: x.r.Method == http.MethodHead})
	x.m.leases.Hold(&run.lease, x.claim.ID, run)
	defer x.cleanUp(run)

	x.route.next.ServeHTTP(&run.writer, &run.request)
	run.returned.Store(true)

	refusal := x.settle(run, run.writer.Finish())
	switch {
	case refusal == nil:
		run.writer.Send()
	case !run.writer.Discard():
		if x.event.Err = refusal; run.writer.Cut(x.r) {
			panic(http.ErrAbortHandler)
		}
		return nil
	}
	return refusal
}

// settle records how the run ended. A refusal replaces the handler's response.
func (x *exchange) settle(run *run, result capture.Result) *Error {
	failed := result.Status >= http.StatusBadRequest
	free := run.doNotStore.Load() || failed && run.misnested.Load()
	inTx := x.slot.Seal()
	if result.Streamed && run.Err() != nil { // the handler may have stopped half-way
		result.Whole, result.Regretted = false, result.Regretted || x.slot.Open()
	}
	switch {
	case result.Silent && run.Err() != nil:
		return x.giveUp(run, free)
	case result.Silent && framework.RespondsItself(x.w):
		return x.bypassed(run, free, inTx)
	case inTx && !free && !failed:
		return x.commit(run, result)
	case free && !failed && x.slot.Open(): // right for an error inside a 200, and otherwise a lost write
		x.m.log().WarnContext(x.ctx, "idempotency: rolling back the transaction of a success with DoNotStore", "id", x.claim.ID)
		fallthrough
	case free || !x.m.cfg.CacheStatuses.has(result.Status):
		x.finish(run, OutcomeReleased, Store.Release)
	default:
		x.finish(run, run.keep(result), run.complete)
	}
	if inTx && x.event.Outcome == OutcomeLockLost {
		return ErrInProgress // this run was rolled back, so the answer is the other's to give
	}
	return nil
}

// commit ends a success that has a transaction. It is tried once, and no success goes out without it.
func (x *exchange) commit(run *run, result capture.Result) *Error {
	outcome, err := run.keep(result), errRegretted
	if !result.Regretted {
		err = x.timed(run.complete)
	}
	if err != nil {
		x.m.log().ErrorContext(x.ctx, "idempotency: the handler's transaction did not commit", "id", x.claim.ID, "error", err)
		x.finish(run, OutcomeAbandoned, Store.Abandon)
		return because(errNotCommitted, err)
	}
	x.event.Outcome = outcome
	run.unlock()
	return nil
}

// cleanUp also runs when the handler panics or calls Goexit, and lets that travel on.
func (x *exchange) cleanUp(run *run) {
	defer func() {
		if !run.saving {
			run.unlock()
		}
		run.Cancel(context.Canceled)
		run.writer.Close()
		spool.RemoveUploads(&run.request, x.r)
	}()
	if !run.returned.Swap(true) {
		run.writer.Finish()
		if inTx := x.slot.Seal(); !run.writer.Discard() && inTx {
			run.writer.Cut(x.r) // outer middleware may recover, and end the stream as if it were whole
		}
		x.finish(run, OutcomeAbandoned, Store.Abandon)
	}
}

func (x *exchange) observe() {
	x.event.ID = x.claim.ID
	x.m.cfg.Observe(x.r, x.event)
}

// What the run's Writer asks of it.

func (run *run) ClientGone() bool { return run.ParentEnded() }
func (run *run) Streaming()       { run.EndGrace() }
func (run *run) MustHold() bool   { return run.slot.Seal() }

// Hijacked commits now, since nothing can hold back what the handler sends next.
func (run *run) Hijacked() error {
	if !run.slot.Seal() || run.doNotStore.Load() {
		return nil
	}
	run.lock.m.leases.Drop(&run.lease)
	run.record = marker(run.lock.claim)
	return run.lock.call(run.lock.ctx, run.complete)
}
