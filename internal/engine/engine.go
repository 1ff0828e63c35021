// Package engine makes an operation take effect once. It knows nothing of HTTP:
// the middleware and package once are adapters around it.
//
//	run, stored, refused := e.Begin(ctx, request, &event)
//	if run != nil {
//		defer run.Close()
//		… the user's code, with run as its context …
//		end := run.End(ending, response)
//	}
//
// Package machine makes the decisions, and the engine carries them out. begin.go gets the lock, takeover.go gets it from
// an abandoned run, run.go holds it, and end.go gives it up. attempt.go runs a step, and call.go a call to a function.
package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/idempotency/idempotency/internal/backoff"
	"github.com/idempotency/idempotency/internal/deadline"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/internal/txn"
	"github.com/idempotency/idempotency/store"
)

// retries spaces out the calls to a store that has failed.
var retries = backoff.Policy{First: 10 * time.Millisecond, Longest: 500 * time.Millisecond}

// An Engine is safe for concurrent use.
type Engine struct {
	cfg      Config
	cipher   record.Cipher
	notebook store.Notebook // nil if the store is none
	database txn.Provider   // likewise

	holdings  holdings
	waiters   waiters
	saves     backlog
	takeBacks takeBacks
	outageLog throttle
}

// New returns an Engine. Its error matches InvalidConfig and names each bad field.
func New(cfg Config) (*Engine, error) {
	if err := cfg.resolve(); err != nil {
		return nil, err
	}
	e := &Engine{
		cfg: cfg, cipher: record.Cipher{AEAD: cfg.Cipher, Timeout: cfg.StoreTimeout},
		holdings:  holdings{byID: map[string]int{}},
		waiters:   waiters{rooms: map[awaited]*room{}},
		takeBacks: takeBacks{turns: make(chan struct{}, maxReleasing), byID: map[string][]*store.Claim{}},
	}
	e.notebook, _ = store.As[store.Notebook](cfg.Store)
	e.database, _ = store.As[txn.Provider](cfg.Store)
	return e, nil
}

// Config returns the settings, with their defaults.
func (e *Engine) Config() *Config { return &e.cfg }

// Log returns the logger.
func (e *Engine) Log() *slog.Logger { return e.cfg.log() }

// CheckAtomic refuses the atomic mode on a store without transactions.
func (e *Engine) CheckAtomic() error {
	if e.database == nil {
		return refusal.BadField("Store", "is a %T, which has no transactions; the atomic mode needs the store of sqlstore or pgxstore, "+
			"or a wrapper whose Unwrap method leads to one", e.cfg.Store)
	}
	return nil
}

// newClaim returns a claim with an owner of its own.
func (e *Engine) newClaim(id string, fingerprint store.Fingerprint, keep time.Duration) store.Claim {
	return store.Claim{ID: id, Owner: newOwner(), Fingerprint: fingerprint, LockTTL: e.cfg.LockTTL, CacheDuration: keep}
}

func newOwner() (owner [16]byte) {
	_, _ = rand.Read(owner[:]) // it never fails
	return owner
}

// attach completes a label, and has the claim carry it.
func (e *Engine) attach(ctx context.Context, claim *store.Claim, label *notes.Label, started time.Time) (err error) {
	if label.Started, label.Namespace = started, e.cfg.Namespace; e.notebook != nil {
		claim.Started, claim.Tags, claim.Resumable = started, label.Tags(), label.Function != "" || label.Signal != ""
		claim.Label, err = label.Seal(ctx, e.cipher, claim.ID, claim.Fingerprint)
	}
	return err
}

// Forget deletes an entry. It returns the errors of store.Store's Forget, or one that matches StoreUnavailable.
func (e *Engine) Forget(ctx context.Context, id string) error {
	id, err := ParseID(id)
	if err != nil {
		return err
	}
	if e.holdings.has(id) {
		return store.ErrInProgress
	}
	err = e.call(ctx, func(ctx context.Context) error { return e.cfg.Store.Forget(ctx, id) })
	if err == nil || errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrInProgress) || errors.Is(err, store.ErrHasSteps) {
		return err
	}
	return storeFailed(err)
}

// Shutdown waits for the saves that are being retried in the background, and gives them up when ctx ends.
func (e *Engine) Shutdown(ctx context.Context) error {
	lost := e.saves.drain(ctx)
	over, cancel := context.WithCancel(ctx)
	cancel()
	e.takeBacks.jobs.drain(over) // a claim that has arrived will count as an abandoned run, which is the safe side
	if lost > 0 {
		return fmt.Errorf("idempotency: gave up on %d unsaved operations, which will count as abandoned: %w", lost, context.Cause(ctx))
	}
	return nil
}

// LogRefusal logs a refusal if the fault is the server's. An outage gets a line now and then, and not one for each request.
func (e *Engine) LogRefusal(ctx context.Context, id string, err *refusal.Error) {
	if err.Status < 500 {
		return
	}
	attrs := []slog.Attr{slog.String("id", id), slog.String("code", err.Code), slog.String("detail", err.Detail), slog.Any("error", err.Unwrap())}
	if err.Is(refusal.StoreUnavailable) {
		skipped, ok := e.outageLog.allow()
		if !ok {
			return
		}
		attrs = append(attrs, slog.Int("unlogged", skipped))
	}
	e.Log().LogAttrs(ctx, slog.LevelError, "idempotency: refused a request", attrs...)
}

// inBackground makes an error of a panic in a store or a wrapper around it, which would otherwise end the process.
func inBackground(f func() error) (err error) {
	defer deadline.Recover(&err)
	return f()
}

// call makes a call to the store within StoreTimeout.
func (e *Engine) call(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, e.cfg.StoreTimeout)
	defer cancel()
	return call(ctx)
}
