// Package grpcidem makes a retried gRPC call take effect once. It is a server interceptor for grpc-go.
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
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/once"
)

// Config configures an [Interceptor]. It needs UserID and Once.Store.
type Config struct {
	// UserID names the signed-in user, or returns false for a guest. Guests are told apart by their address,
	// and none gets what another did under other credentials in its metadata, or another client certificate.
	// The name must stay the same across retries, which a token that can be refreshed does not.
	// If one user acts for several organisations, it must include the organisation.
	UserID func(context.Context) (id string, ok bool)

	// Skip picks methods to pass through untouched, by names such as "/bank.v1.Bank/GetBalance".
	// gRPC's own services are always skipped, as are methods with idempotency_level = NO_SIDE_EFFECTS.
	Skip func(ctx context.Context, method string) bool
	// IgnoreEmptyKey lets a call without a key run, under a random key of its own. AIP-155 asks for that.
	IgnoreEmptyKey bool
	// Methods has the options of once.Define for each method that needs any, by its full name. With once.Atomic
	// or once.Repeatable, a call that was cut off or failed runs again. Without, it is in doubt unless it had begun a step.
	Methods map[string][]once.StepOption

	// Once has the Store, which is required, and the other settings. Its Credentials is ours to set.
	// Here DisconnectGrace is one minute by default, and follows
	// the call's deadline too. If it is negative, the handler's context ends with the call's.
	Once once.Config
}

// An Interceptor protects a server's unary methods. It is safe for concurrent use.
type Interceptor struct {
	cfg Config
	// The guard is never shared, so nobody can call its Run: a request is not stored, and only its client can resume it.
	guard   *once.Guard
	methods sync.Map // full name to func() (*method, error)
}

// New returns an Interceptor. Its error matches [idempotency.ErrInvalidConfig] and names the bad field.
func New(cfg Config) (*Interceptor, error) {
	if cfg.UserID == nil {
		return nil, saying(idempotency.ErrInvalidConfig, "Config.UserID is needed to keep users' keys apart; set it to a function that names the signed-in user")
	}
	cfg.Once.DisconnectGrace = cmp.Or(cfg.Once.DisconnectGrace, time.Minute)
	cfg.Once.Credentials = credentialsOf
	guard, err := once.New(cfg.Once)
	if err != nil {
		return nil, err
	}
	i := &Interceptor{cfg: cfg, guard: guard}
	for name := range cfg.Methods {
		if _, err := i.method(name); err != nil || isMisspelt(name) {
			return nil, errors.Join(saying(idempotency.ErrInvalidConfig,
				fmt.Sprintf(`Config.Methods[%q] needs a method's full name, such as "/bank.v1.Bank/Pay", and options that fit once.Define`, name)), err)
		}
	}
	return i, nil
}

// Shutdown waits for the saves that are being retried in the background.
// Call it after [grpc.Server.GracefulStop], and before closing the store's client.
func (i *Interceptor) Shutdown(ctx context.Context) error { return i.guard.Shutdown(ctx) }

// Unary is a [grpc.UnaryServerInterceptor]. Chain it after authentication and authorisation, which a replay would otherwise skip.
func (i *Interceptor) Unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	m, err := i.method(info.FullMethod)
	if err == nil && (m.readOnly || i.skips(ctx, info.FullMethod)) {
		return handler(ctx, req)
	}
	var id identity
	if err == nil {
		id, err = i.identify(ctx, req)
	}
	if err != nil {
		return nil, i.turnAway(ctx, err)
	}

	c := &call{handler: handler, req: req, held: heldMetadata{method: info.FullMethod}, identity: id, keyless: id.key == ""}
	if c.keyless {
		c.key = rand.Text()
	}
	detached, cancel := i.withoutDeadline(ctx)
	defer cancel()
	stored, err := m.function.Do(context.WithValue(detached, callKey{}, c), c.scope, c.key, c.request)
	switch unknown := errors.Is(err, idempotency.ErrOutcomeUnknown); {
	case c.answerStands(err):
		header, trailer := c.held.get()
		sendMetadata(ctx, header, trailer)
		return c.response, c.err
	case unknown && c.ran && !errors.Is(err, idempotency.ErrStoreUnavailable):
		return nil, i.refusal(ctx, codes.Unavailable, errUnfinished, cmp.Or(c.err, err))
	case !unknown && errors.Is(err, once.ErrFinal):
		stored, err = decodeFinal(err)
	}
	if err == nil {
		err = m.check(stored)
	}
	switch {
	case err == nil:
		return stored.replay(ctx)
	case ctx.Err() != nil:
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	return nil, i.refuse(ctx, err)
}

// Stream is a [grpc.StreamServerInterceptor]. A stream cannot be protected, so it refuses those that are not skipped.
func (i *Interceptor) Stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if isReadOnly(info.FullMethod) || i.skips(stream.Context(), info.FullMethod) {
		return handler(server, stream)
	}
	return i.turnAway(stream.Context(), errStream)
}

func (i *Interceptor) skips(ctx context.Context, name string) bool {
	return i.cfg.Skip != nil && i.cfg.Skip(ctx, name)
}

func (i *Interceptor) method(name string) (*method, error) {
	get, ok := i.methods.Load(name)
	if !ok {
		get, _ = i.methods.LoadOrStore(name, sync.OnceValues(func() (*method, error) { return newMethod(i.guard, name, i.cfg.Methods[name]) }))
	}
	return get.(func() (*method, error))()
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
