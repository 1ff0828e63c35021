// Package grpcidem makes a retried gRPC call take effect once. It is a unary server interceptor for grpc-go.
//
// The key is the call's idempotency-key metadata, or its message's request_id field (AIP-155). The first call
// with a key runs the handler, and a retry gets the same response or status. In the handler, once.Step, sqlstore.Tx,
// pgxstore.Tx, idempotency.FromContext and idempotency.DoNotStore work as they do in a once function.
package grpcidem

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/once"
)

// Config configures an [Interceptor]. It needs UserID.
type Config struct {
	// UserID names the signed-in user, or returns false for a guest. Guests at one address share keys and responses.
	// The name must stay the same across retries, which a token that can be refreshed does not.
	// If one user acts for several organisations, it must include the organisation.
	UserID func(context.Context) (id string, ok bool)

	// Skip picks methods to pass through untouched, by names such as "/bank.v1.Bank/GetBalance".
	// gRPC's own services are always skipped, as are methods with idempotency_level = NO_SIDE_EFFECTS.
	Skip func(ctx context.Context, method string) bool
	// IgnoreEmptyKey lets a call without a key run, under a random key of its own.
	IgnoreEmptyKey bool

	// Once has the store and the other settings. Here DisconnectGrace is one minute by default, and follows
	// the call's deadline too. If it is negative, the handler's context ends with the call's.
	Once once.Config
}

// An Interceptor protects a server's unary methods. It is safe for concurrent use.
type Interceptor struct {
	cfg Config
	// The guard is never shared, so nobody can call its Run: a request is not stored, and only its client can resume it.
	guard   *once.Guard
	methods sync.Map // full name to func() *method
}

// New returns an Interceptor. Its error matches [idempotency.ErrInvalidConfig] and names the bad field.
func New(cfg Config) (*Interceptor, error) {
	if cfg.UserID == nil {
		return nil, refusal.BadField("UserID", "is needed to keep users' keys apart; set it to a function that names the signed-in user")
	}
	cfg.Once.DisconnectGrace = cmp.Or(cfg.Once.DisconnectGrace, time.Minute)
	guard, err := once.New(cfg.Once)
	if err != nil {
		return nil, err
	}
	return &Interceptor{cfg: cfg, guard: guard}, nil
}

// Shutdown waits for the saves that are being retried in the background.
// Call it after [grpc.Server.GracefulStop], and before closing the store's client.
func (i *Interceptor) Shutdown(ctx context.Context) error { return i.guard.Shutdown(ctx) }

// Unary is a [grpc.UnaryServerInterceptor]. Chain it after authentication and authorisation, which a replay would otherwise skip.
func (i *Interceptor) Unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	m := i.method(info.FullMethod)
	if m.readOnly || i.cfg.Skip != nil && i.cfg.Skip(ctx, info.FullMethod) {
		return handler(ctx, req)
	}
	scope, key, in, err := i.identify(ctx, req)
	if err != nil {
		i.observeRefusal(ctx, err)
		return nil, refuse(ctx, err)
	}

	c := &call{handler: handler, req: req, held: heldMetadata{method: info.FullMethod}}
	detached, cancel := i.withoutDeadline(ctx)
	defer cancel()
	stored, err := m.function.Do(context.WithValue(detached, callKey{}, c), scope, key, in)
	if c.ran {
		return c.answer(ctx, err)
	}
	if errors.Is(err, once.ErrFinal) {
		stored, err = decodeFinal(err)
	}
	switch {
	case err == nil:
		return m.replay(ctx, stored)
	case ctx.Err() != nil:
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	return nil, refuse(ctx, err)
}

func (i *Interceptor) method(name string) *method {
	get, ok := i.methods.Load(name)
	if !ok {
		get, _ = i.methods.LoadOrStore(name, sync.OnceValue(func() *method { return newMethod(i.guard, name) }))
	}
	return get.(func() *method)()
}

// identify works out which operation a call is, and what it asks for.
func (i *Interceptor) identify(ctx context.Context, req any) (scope, key string, in input, err error) {
	message, ok := asMessage(req)
	if !ok {
		return "", "", in, refusal.Saying(idempotency.ErrInvalidConfig, "This method's request is no protobuf message. Config.Skip must leave it out.")
	}
	if key, err = readKey(metadata.ValueFromIncomingContext(ctx, keyMetadata), message.ProtoReflect()); err != nil {
		return "", "", in, err
	}
	if key == "" {
		if !i.cfg.IgnoreEmptyKey {
			return "", "", in, errMissingKey
		}
		key = rand.Text()
	}
	if scope, err = readScope(ctx, i.cfg.UserID); err != nil {
		return "", "", in, err
	}
	in, err = fingerprint(message.ProtoReflect())
	return scope, key, in, err
}

func (i *Interceptor) observeRefusal(ctx context.Context, err error) {
	if observe := i.cfg.Once.Observe; observe != nil {
		observe(ctx, idempotency.Event{Outcome: idempotency.OutcomeRefused, Err: err})
	}
}

// withoutDeadline turns the call's deadline into a cancellation, after which the handler has its grace.
// A client that times out will retry, and should then find an outcome and not work that was cut in half.
func (i *Interceptor) withoutDeadline(ctx context.Context) (context.Context, func()) {
	if _, has := ctx.Deadline(); !has || ctx.Err() != nil || i.cfg.Once.DisconnectGrace < 0 {
		return ctx, func() {}
	}
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, cancel)
	return detached, func() {
		stop()
		cancel()
	}
}
