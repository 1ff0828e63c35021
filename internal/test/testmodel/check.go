package testmodel

import (
	"cmp"
	"context"
	cryptorand "crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testenv"
)

const (
	clients = 4
	steps   = 15 // of each client in a history, which stays short enough to read
)

// Check has several clients make seeded random calls on one ID at once, many times over, and fails
// unless each history is linearizable. It makes 2,400 calls, or 60,000 under IDEMPOTENCY_FULL.
func Check(tb testing.TB, store idempotency.Store) {
	tb.Helper()
	histories := 40
	if testenv.Full() {
		histories = 1000
	}
	if err := verify(tb.Context(), store, histories); err != nil {
		tb.Fatal(err)
	}
}

func verify(ctx context.Context, store idempotency.Store, histories int) error {
	for seed := range uint64(histories) {
		history, err := record(ctx, store, seed)
		if err != nil {
			return err
		}
		if !porcupine.CheckOperations(model, history) {
			slices.SortFunc(history, func(a, b porcupine.Operation) int { return cmp.Compare(a.Call, b.Call) })
			var lines strings.Builder
			for _, op := range history {
				lines.WriteString("\n" + describe(op))
			}
			return fmt.Errorf("no order of these calls keeps the Store contract:%s", &lines)
		}
	}
	return nil
}

func record(ctx context.Context, store idempotency.Store, seed uint64) ([]porcupine.Operation, error) {
	var id [16]byte
	_, _ = cryptorand.Read(id[:])
	var (
		history [clients][]porcupine.Operation
		errs    [clients]error
		clock   atomic.Int64 // orders events even where the real clock is coarse
		group   sync.WaitGroup
	)
	for client := range clients {
		group.Go(func() {
			random := rand.New(rand.NewPCG(seed, uint64(client)))
			var c call
			var r result
			for step := range steps {
				c = next(random, c, r, 1+client*steps+step)
				from := clock.Add(1)
				if r, errs[client] = perform(ctx, store, hex.EncodeToString(id[:]), c); errs[client] != nil {
					return
				}
				history[client] = append(history[client], porcupine.Operation{ClientId: client, Input: c, Call: from, Output: r, Return: clock.Add(1)})
				if c.shortLease && hasLock(r.state) {
					time.Sleep(time.Duration(random.IntN(3)) * time.Millisecond) // let some leases end
				}
			}
		})
	}
	group.Wait()
	return slices.Concat(history[:]...), errors.Join(errs[:]...)
}

// next mostly goes on with a claim that has the lock, and mostly makes a new claim otherwise.
func next(random *rand.Rand, last call, r result, newOwner int) call {
	holding := hasLock(r.state) || last.method == renew && r.err == nil
	switch {
	case r.state == idempotency.StateCompleted && random.IntN(2) == 0:
		last.method = forget
		return last
	case holding || last.owner != 0 && random.IntN(3) == 0:
		methods := []method{acquire, renew, complete, complete, release, release, abandon, abandon, forget}
		last.method, last.takeOver = methods[random.IntN(len(methods))], random.IntN(2) == 0
		return last
	}
	return call{
		method: acquire, owner: newOwner, response: fmt.Sprint("response of ", newOwner),
		fingerprint: byte(1 + random.IntN(6)/5), takeOver: random.IntN(3) > 0,
		shortLease: random.IntN(2) == 0, shortKeep: random.IntN(8) == 0,
	}
}

func duration(short bool) time.Duration {
	if short {
		return time.Millisecond
	}
	return time.Hour
}

// perform returns an error only if it is none of the contract's.
func perform(ctx context.Context, store idempotency.Store, id string, c call) (r result, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	claim := idempotency.Claim{
		ID: id, Fingerprint: idempotency.Fingerprint{c.fingerprint}, TakeOver: c.takeOver,
		LockTTL: duration(c.shortLease), CacheDuration: duration(c.shortKeep),
	}
	binary.BigEndian.PutUint64(claim.Owner[:], uint64(c.owner))
	switch c.method {
	case acquire:
		var found idempotency.Record
		found, err = store.Acquire(ctx, claim)
		if r.state = found.State; !hasLock(found.State) {
			r.fingerprint = found.Fingerprint[0]
		}
		if found.State == idempotency.StateCompleted {
			r.response = string(found.Response)
		}
	case renew:
		err = store.Renew(ctx, claim)
	case complete:
		err = store.Complete(ctx, claim, []byte(c.response))
	case release:
		err = store.Release(ctx, claim)
	case abandon:
		err = store.Abandon(ctx, claim)
	case forget:
		err = store.Forget(ctx, id)
	}
	for _, sentinel := range []error{nil, idempotency.ErrLockLost, idempotency.ErrNotFound, idempotency.ErrInProgress} {
		if errors.Is(err, sentinel) {
			r.err = sentinel
			return r, nil
		}
	}
	return r, fmt.Errorf("%s: %w", c.method, err)
}
