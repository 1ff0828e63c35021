package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/once"
)

// A shop is what outlives a server: the store, the provider's charges and the orders.
type shop struct {
	store   *idempotency.MemoryStore
	out     io.Writer
	ordered chan struct{}

	mu               sync.Mutex
	charges          map[string]string // by idempotency key
	reserved, orders int
}

// A server is a simulated process. When it crashes it stops where it is, and no longer renews its lock.
type server struct {
	*idempotency.MemoryStore
	crashed atomic.Bool
}

func (s *server) Renew(ctx context.Context, c idempotency.Claim) error {
	if s.crashed.Load() {
		return errors.New("the server has crashed")
	}
	return s.MemoryStore.Renew(ctx, c)
}

// start defines the checkout on a server. afterCharge is where a crash can come.
func (s *shop) start(on *server, name string, afterCharge func()) (*once.Guard, *once.Func[int, string], error) {
	guard, err := once.New(once.Config{Store: on, LockTTL: 400 * time.Millisecond, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, nil, err
	}
	do := func(effect func() string) {
		s.mu.Lock()
		defer s.mu.Unlock()
		fmt.Fprintf(s.out, "   %s: %s\n", name, effect())
	}
	return guard, once.Define(guard, "checkout", func(ctx context.Context, cents int) (string, error) {
		_, err := once.Step(ctx, "reserve", func(context.Context, string) (bool, error) {
			do(func() string { s.reserved++; return "reserves the stock" })
			return true, nil
		})
		if err != nil {
			return "", err
		}
		charge, err := once.Step(ctx, "charge", func(_ context.Context, key string) (id string, _ error) {
			do(func() (told string) { id, told = s.charge(key, cents); return told })
			afterCharge()
			return id, nil
		}, once.KeyLifetime(24*time.Hour))
		if err != nil {
			return "", err
		}
		return once.Step(ctx, "order", func(context.Context, string) (string, error) {
			do(func() string { s.orders++; return "writes the order, paid with " + charge })
			s.ordered <- struct{}{}
			return charge, nil
		})
	}), nil
}

// charge is the provider, which remembers keys.
func (s *shop) charge(key string, cents int) (id, told string) {
	if id, seen := s.charges[key]; seen {
		return id, fmt.Sprintf("asks again with key %.8s, and the provider replays %s", key, id)
	}
	id = fmt.Sprint("ch_", len(s.charges)+1)
	s.charges[key] = id
	return id, fmt.Sprintf("charges %d cents with key %.8s: %s", cents, key, id)
}

// crashAndFinish has one server crash after the charge, and another finish its checkout.
func crashAndFinish(ctx context.Context, out io.Writer) error {
	fmt.Fprintln(out, "\n5. A checkout crashes after the charge, nobody retries, and it finishes once")
	s := &shop{store: idempotency.NewMemoryStore(), out: out, ordered: make(chan struct{}, 2), charges: map[string]string{}}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()

	first := &server{MemoryStore: s.store}
	down, crash := context.WithCancel(ctx)
	defer crash()
	_, checkout, err := s.start(first, "server A", func() {
		first.crashed.Store(true)
		crash()
		<-ctx.Done()
	})
	if err != nil {
		return err
	}
	running.Go(func() { _, _ = checkout.Do(ctx, "ann", "cart-1", 1999) }) // it never answers
	<-down.Done()
	fmt.Fprintln(out, "   server A: CRASHES (simulated), before it can record the charge")

	guard, _, err := s.start(&server{MemoryStore: s.store}, "server B", func() {})
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "   server B: waits in guard.Run until A's lock runs out")
	running.Go(func() { _ = guard.Run(ctx) }) // it ends only with ctx

	select {
	case <-s.ordered:
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	fmt.Fprintf(out, "   reservations: %d, charges: %d, orders: %d\n", s.reserved, len(s.charges), s.orders)
	if s.reserved != 1 || len(s.charges) != 1 || s.orders != 1 {
		return errors.New("the checkout did not finish once")
	}
	return nil
}
