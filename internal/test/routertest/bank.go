package routertest

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"sync"

	"github.com/idempotency/idempotency"
)

// Cursed is the amount whose first run panics.
const Cursed = 666

// ErrDeclined is the error of an amount over 100000.
var ErrDeclined = errors.New("the amount is too large")

// A Bank notes each call's operation, and the payments that it is asked to refund.
type Bank struct {
	mu       sync.Mutex
	ops      []idempotency.Operation
	refunded []string
}

func (b *Bank) note(ctx context.Context, refunded ...string) idempotency.Operation {
	b.mu.Lock()
	defer b.mu.Unlock()
	op, _ := idempotency.FromContext(ctx)
	b.ops, b.refunded = append(b.ops, op), append(b.refunded, refunded...)
	return op
}

// Charge returns a new payment's ID.
func (b *Bank) Charge(ctx context.Context, amount int64) (string, error) {
	if op := b.note(ctx); amount == Cursed && !op.Recovered {
		panic("after the charge")
	}
	if amount > 100_000 {
		return "", ErrDeclined
	}
	return "pay_" + rand.Text(), nil
}

// Refund notes id.
func (b *Bank) Refund(ctx context.Context, id string) { b.note(ctx, id) }

// Runs returns the operation of each call so far.
func (b *Bank) Runs() []idempotency.Operation {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.ops
}

// Refunds returns the ID of each refund so far.
func (b *Bank) Refunds() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.refunded
}

type userKey struct{}

// SignIn puts Alice or Bob in the request's context, where the Config.UserID that Run gives looks.
func SignIn(r *http.Request) (*http.Request, bool) {
	user, ok := map[string]string{"Bearer alice-token": "alice", "Bearer bob-token": "bob"}[r.Header.Get("Authorization")]
	return r.WithContext(context.WithValue(r.Context(), userKey{}, user)), ok
}

func userID(r *http.Request) (string, bool) {
	user, ok := r.Context().Value(userKey{}).(string)
	return user, ok
}
