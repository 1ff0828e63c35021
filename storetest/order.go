package storetest

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"

	"github.com/idempotency/idempotency/once"
)

var errNoCourier = errors.New("no courier")

// orders runs the library itself on the store, in case the other promises have missed something that it needs.
var orders = promise{"Orders", "an operation waits for its signal, and then is wholly done or wholly undone", func(x *trial) {
	guard, err := once.New(once.Config{Store: x.store, Namespace: rand.Text(), StoreTimeout: patient, LockTTL: long, Logger: slog.New(slog.DiscardHandler)})
	x.returns("once.New", err, nil)
	var effects []string
	order := once.Define(guard, "order", func(ctx context.Context, deliverable bool) (string, error) {
		charge := func(context.Context, string) (string, error) { effects = append(effects, "charge"); return "ch_1", nil }
		refund := func(_ context.Context, _, id string) error { effects = append(effects, "refund "+id); return nil }
		if _, err := once.Step(ctx, "charge", charge, once.Undo(refund)); err != nil {
			return "", err
		}
		payer, err := once.Await[string](ctx, "paid", long)
		if err != nil {
			return "", err
		}
		return once.Step(ctx, "ship", func(context.Context, string) (string, error) {
			if !deliverable {
				return "", once.Final(errNoCourier)
			}
			effects = append(effects, "ship to "+payer)
			return "parcel", nil
		})
	})

	for key, o := range map[string]struct {
		deliverable bool
		err         error
		effects     []string
	}{
		"done":   {true, nil, []string{"charge", "ship to Ada"}},
		"undone": {false, errNoCourier, []string{"charge", "refund ch_1"}},
	} {
		const scope = "user:42"
		ctx := x.t.Context()
		effects = nil
		_, err := order.Do(ctx, scope, key, o.deliverable)
		x.returns("Do before the signal", err, once.ErrWaiting)
		_, err = order.Get(ctx, scope, key)
		x.returns("Get before the signal", err, once.ErrWaiting)
		for range 2 {
			x.returns("Signal", order.Signal(ctx, scope, key, "paid", "Ada"), nil)
			_, err = order.Do(ctx, scope, key, o.deliverable)
			x.returns("Do after the signal", err, o.err)
		}
		if !slices.Equal(effects, o.effects) {
			x.broken("the order that was to be %s had the effects %q; want %q", key, effects, o.effects)
		}
	}
	x.returns("Shutdown", guard.Shutdown(x.t.Context()), nil)
}}
