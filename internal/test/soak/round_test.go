package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/admin"
	"github.com/idempotency/idempotency/internal/engine"
)

// A round is some of the operations, from their first request until nothing more happens to them.
type round struct {
	settings
	first     int // the number of ops[0]
	ops       []*operation
	flows     map[string]*flow // by key
	clients   *clients
	operators *operators
}

func newRound(set settings, first int, c *clients, o *operators) *round {
	r := &round{settings: set, first: first, flows: map[string]*flow{}, clients: c, operators: o}
	for n := first; n < min(first+roundSize, set.operations); n++ {
		op := newOperation(n, rand.New(rand.NewPCG(set.seed, uint64(n))), set)
		if r.ops = append(r.ops, op); op.flow != nil {
			r.flows[op.key] = op.flow
		}
	}
	return r
}

func (r *round) play(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var all sync.WaitGroup
	defer all.Wait()
	defer cancel()
	busy, driven := context.WithCancel(ctx)
	defer driven()
	all.Go(func() { r.operators.work(ctx, busy, r.flows) })
	r.drive(t)
	driven()

	var comingBack sync.WaitGroup
	for i, op := range r.ops {
		if op.putOff {
			comingBack.Go(func() {
				r.clients.retry(ctx, op, i%3, -1)
				r.clients.retry(ctx, op, (i+1)%3, -1)
			})
		}
	}
	comingBack.Wait()
	r.awaitTheRest(t)
}

// drive performs the operations, and strikes the fleet between every so many of them.
func (r *round) drive(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	defer workers.Wait()
	defer cancel()
	var next atomic.Int64
	strikes := make(chan struct{}, len(r.ops)/r.strikeEvery)
	for range r.concurrency {
		workers.Go(func() {
			for n := int(next.Add(1) - 1); n < len(r.ops) && ctx.Err() == nil; n = int(next.Add(1) - 1) {
				if (n+1)%r.strikeEvery == 0 && n+1 < len(r.ops) {
					strikes <- struct{}{}
				}
				r.clients.perform(ctx, r.ops[n], rand.New(rand.NewPCG(r.seed+1, uint64(r.first+n))))
			}
		})
	}
	random := rand.New(rand.NewPCG(r.seed+2, uint64(r.first)))
	for n := range (len(r.ops) - 1) / r.strikeEvery {
		<-strikes
		r.clients.fleet.strike(t, n, random)
	}
	workers.Wait()
}

// awaitTheRest follows the operations that no client has seen end. Those that come to no proper end are lost.
func (r *round) awaitTheRest(t *testing.T) {
	open := slices.DeleteFunc(slices.Clone(r.ops), func(op *operation) bool { return !op.neverBack && !op.unknown })
	for giveUp := time.Now().Add(patience); len(open) > 0 && time.Now().Before(giveUp); time.Sleep(lease / 4) {
		listed := map[string]bool{}
		for _, doubt := range r.operators.list(r.operators.admins[0]) {
			listed[doubt.ID] = true
		}
		open = slices.DeleteFunc(open, func(op *operation) bool {
			op.lost = r.whatIsMissing(t, op, listed)
			return op.lost == ""
		})
	}
}

// whatIsMissing wants a function that began to finish, since it has Run and the operators. A request may also be listed.
func (r *round) whatIsMissing(t *testing.T, op *operation, listed map[string]bool) string {
	texts, err := r.operators.ledger.LRange(t.Context(), ledgerKey(op.key), 0, -1).Result()
	require.NoError(t, err)
	requestID := engine.RequestID("", "global:", op.key)
	if op.flow == nil {
		return r.missingOf(t, op, requestID, len(texts) > 0, listed)
	}
	lines, err := decode[line](texts)
	require.NoError(t, err)
	began := func(steps []step) bool {
		for i, e := range lines {
			if e.What == tookEffect && !isLate(lines, i) && slices.ContainsFunc(steps, func(s step) bool { return s.Name == e.Step }) {
				return true
			}
		}
		return false
	}
	function, handler := op.flow.split()
	return r.missingOf(t, op, engine.FunctionID("", policyName(op.flow.Strict), "", op.key), began(function), nil) +
		r.missingOf(t, op, requestID, began(handler), listed)
}

func (r *round) missingOf(t *testing.T, op *operation, id string, tookEffect bool, listed map[string]bool) string {
	found, err := r.operators.admins[0].Inspect(t.Context(), id)
	switch {
	case listed[id]:
		op.listed = true
	case errors.Is(err, admin.ErrNotFound) && !tookEffect:
	case found.State == admin.StateCompleted && !found.InDoubt:
	case found.State == admin.StateCleared && found.Function == "" && !tookEffect:
	default:
		return fmt.Sprintf("%+v, %v", found, err)
	}
	return ""
}
