// Package once makes any function take effect once, and finishes what a crash leaves half done.
//
// [Define] protects a function as the middleware protects a handler: the first call with a key runs it, and
// later calls get its result. [Step] records one effect within a function or a protected handler, so that a
// retry goes on from where a crash cut it off. [Guard.Run] is that retry, for a caller who never comes back.
//
// Refusals match the sentinels of package idempotency, whose FromContext and DoNotStore work here too.
package once

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/engine"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/request"
	"github.com/idempotency/idempotency/internal/setting"
)

// Config configures a [Guard]. Only Store is required.
type Config struct {
	// Store is where locks, inputs and results live. All processes must share it, and the middleware can.
	Store idempotency.Store
	// Namespace separates applications or environments that share a store or a downstream account.
	Namespace string
	// Cipher encrypts inputs and results. See package keyring.
	Cipher idempotency.Cipher
	// Credentials is for an adapter whose functions are a server's handlers, which cannot [Await]. It returns the call's header
	// and TLS state, and whether others share its scope, as guests at one address do. Another's call under the same key is then refused.
	Credentials func(context.Context) (_ http.Header, _ *tls.ConnectionState, shared bool)

	// CacheDuration is how long a result is kept. The default is 15 days, which outlasts what common queues keep.
	CacheDuration time.Duration
	// DoubtDuration is how long an unfinished operation is kept. By default it is kept until it ends or is settled.
	DoubtDuration time.Duration

	// OnDuplicate is what a duplicate of a completed call gets. The default is its result.
	OnDuplicate idempotency.DuplicatePolicy
	// OnInFlight is what a duplicate of a running call gets. The default is ErrInProgress at once.
	OnInFlight idempotency.InFlightPolicy
	// OnAbandoned is what follows a run that left no outcome, for a function without options.
	// By default it is resumed if it had begun a step, and is otherwise in doubt.
	OnAbandoned idempotency.AbandonedPolicy

	// LockTTL is the lock's lease. It is renewed while the function runs, so it only
	// bounds the recovery from a crash. The default is 30 seconds.
	LockTTL time.Duration
	// WaitTimeout is the longest wait under InFlightWait. The default is 2 seconds.
	WaitTimeout time.Duration
	// StoreTimeout is the longest wait for one store call. The default is 2 seconds.
	StoreTimeout time.Duration
	// DisconnectGrace is how long the context of a function, and that of a step that has begun, stay live after their
	// caller's is cancelled. By default a step has a minute and a function nothing. Negative is none. A deadline always holds.
	DisconnectGrace time.Duration
	// AttemptTimeout is the deadline of each attempt by [Guard.Run]. The default is ten times LockTTL.
	AttemptTimeout time.Duration

	// MaxRequestBytes is the largest input, as JSON. The default is 1 MiB.
	MaxRequestBytes int64
	// MaxResponseBytes is the largest result to keep, of a function or a step. The default is 1 MiB.
	MaxResponseBytes int64
	// MaxAttempts is how often [Guard.Run] resumes one operation before it leaves it to an operator. The default is 10.
	MaxAttempts int

	// Observe is called at the end of each call to a function, and each attempt by Run, also one that panics.
	Observe func(context.Context, idempotency.Event)
	// Trace is told of each run, step and undo. Package otelidem has one for OpenTelemetry.
	Trace idempotency.Tracer
	// Logger is told of faults and recoveries, and never of keys, inputs or results. The default is [slog.Default].
	Logger *slog.Logger
}

// A Guard protects the functions that are defined on it. It is safe for concurrent use.
type Guard struct {
	cfg    Config
	engine *engine.Engine

	mu        sync.Mutex
	functions map[string]*function
}

// A function is a Func as Run knows it.
type function struct {
	engine.Declaration
	resume func(context.Context, engine.Request) error
	places chan struct{} // one for each attempt that is under way
}

// New returns a Guard. Its error matches [idempotency.ErrInvalidConfig] and names each bad field.
func New(cfg Config) (*Guard, error) {
	e, err := engine.New(engine.Config{
		Store: cfg.Store, Namespace: cfg.Namespace, Cipher: cfg.Cipher, Logger: cfg.Logger, Trace: engine.Tracing(cfg.Trace),
		OnDuplicate: string(cfg.OnDuplicate), OnAbandoned: string(cfg.OnAbandoned),
		CacheDuration: cmp.Or(cfg.CacheDuration, 15*24*time.Hour), DoubtDuration: cfg.DoubtDuration, LockTTL: cfg.LockTTL,
		WaitTimeout: cfg.WaitTimeout, StoreTimeout: cfg.StoreTimeout,
		RunGrace: cmp.Or(cfg.DisconnectGrace, -1), StepGrace: cfg.DisconnectGrace, MaxResponseBytes: cfg.MaxResponseBytes,
	})
	err = errors.Join(err,
		setting.Choose("OnInFlight", &cfg.OnInFlight, idempotency.InFlightReject, idempotency.InFlightWait),
		setting.Amount("MaxRequestBytes", &cfg.MaxRequestBytes, 1<<20),
		setting.Amount("MaxAttempts", &cfg.MaxAttempts, 10),
		setting.Duration("AttemptTimeout", &cfg.AttemptTimeout, 0))
	if err != nil {
		return nil, err
	}
	cfg.AttemptTimeout = cmp.Or(cfg.AttemptTimeout, 10*min(e.Config().LockTTL, engine.Forever/10))
	return &Guard{cfg: cfg, engine: e, functions: map[string]*function{}}, nil
}

// Shutdown waits for the saves that are being retried in the background. Call it when no call is left and Run
// has returned, and before closing the store's client. If ctx ends first it gives up,
// logs the ID of each operation whose outcome is lost, and returns an error.
func (g *Guard) Shutdown(ctx context.Context) error { return g.engine.Shutdown(ctx) }

func (g *Guard) define(names []string, f *function) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	for i, name := range names {
		if g.functions[name] != nil || slices.Contains(names[:i], name) {
			return misuse("The Guard has a function with the name %q already. Define each function once, at start-up.", name)
		}
	}
	f.places = make(chan struct{}, maxResuming)
	for _, name := range names {
		g.functions[name] = f
	}
	return nil
}

// guest returns the Guest of a label.
func (g *Guard) guest(ctx context.Context, id string) string {
	if g.cfg.Credentials != nil {
		if header, state, shared := g.cfg.Credentials(ctx); shared {
			return notes.GuestDigest(id, request.Credentials(header, state))
		}
	}
	return ""
}

func (g *Guard) function(name string) *function {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.functions[name]
}

func (g *Guard) declared(name string) (engine.Declaration, bool) {
	if f := g.function(name); f != nil {
		return f.Declaration, true
	}
	return engine.Declaration{}, false
}
