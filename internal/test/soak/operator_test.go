package soak

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/admin"
	"github.com/idempotency/idempotency/internal/backoff"
	"github.com/idempotency/idempotency/internal/test/testredis"
)

// operators are two people on call. They settle the flows that nothing else can, with the truth from the ledger.
type operators struct {
	t      *testing.T
	admins [2]*admin.Admin
	ledger ledger

	confirmed, cleared, refused atomic.Int64
}

func newOperators(t *testing.T, redisAddr string, l ledger) *operators {
	o := &operators{t: t, ledger: l}
	for i := range o.admins {
		var err error
		o.admins[i], err = admin.New(admin.Config{Store: idempotency.NewRedisStore(testredis.Client(t, redisAddr)), Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
	}
	return o
}

func (o *operators) list(a *admin.Admin) (doubts []admin.Operation) {
	for op, err := range a.InDoubt(context.Background()) {
		assert.NoError(o.t, err)
		doubts = append(doubts, op)
	}
	return doubts
}

// work goes through the list again and again, until ctx ends. Both read it before either acts, so that they do race.
// A list is a scan of Redis, so while the clients are busy they rest for longer than it took.
func (o *operators) work(ctx, busy context.Context, flows map[string]*flow) {
	for backoff.Sleep(ctx, lease/4) {
		var listed, both sync.WaitGroup
		start := time.Now()
		listed.Add(len(o.admins))
		for _, a := range o.admins {
			both.Go(func() {
				doubts := o.list(a)
				listed.Done()
				listed.Wait()
				for _, op := range doubts {
					if f := flows[op.Key]; f != nil && op.State == admin.StateAbandoned {
						o.settle(a, op, f)
					}
				}
			})
		}
		both.Wait()
		backoff.Sleep(busy, min(10*time.Since(start), 10*lease))
	}
}

func (o *operators) settle(a *admin.Admin, op admin.Operation, f *flow) {
	inDoubt := false
	for _, s := range op.Steps {
		inDoubt = inDoubt || s.State == admin.StepInDoubt
		switch {
		case s.State != admin.StepInDoubt, s.Repeatable && !f.Strict:
		case s.Operation != "":
			if !s.Repeatable && f.Strict { // the function was never called
				o.give(a, op, admin.Verdict{Step: s.Name}, admin.ErrInvalidVerdict)
			}
		case !s.Repeatable || time.Since(s.EndedAt) >= settleTime:
			v := admin.Verdict{Step: s.Name}
			if id, found := o.look(f, s.Name); found {
				v.Body, _ = json.Marshal(id)
			}
			o.give(a, op, v, nil)
		}
	}
	if inDoubt || !f.Strict {
		return
	}
	function, steps := f.split()
	if op.Function != "" {
		steps = function
	}
	var v admin.Verdict
	if steps[0].Kind == noStep {
		if id, found := o.look(f, steps[0].Name); found {
			v.Status = http.StatusCreated
			v.Body, _ = json.Marshal(receipt{Key: f.Key, Effects: []string{id}, Run: "an operator's"})
		}
	}
	o.give(a, op, v, admin.ErrInvalidVerdict) // a run that was only slow may have begun a step since
}

func (o *operators) look(f *flow, step string) (id string, found bool) {
	id, found, err := o.ledger.look(f.Key, step)
	assert.NoError(o.t, err)
	return id, found
}

// give confirms if v has a Body, and otherwise clears. alsoStale is one more refusal that an old view explains.
func (o *operators) give(a *admin.Admin, op admin.Operation, v admin.Verdict, alsoStale error) {
	v.By, v.Reason, v.Runs = "operator", "the ledger says so", op.Runs
	give, count := a.Clear, &o.cleared
	if v.Body != nil {
		give, count = a.Confirm, &o.confirmed
	}
	switch err := give(context.Background(), op.ID, v); {
	case err == nil:
		count.Add(1)
		_, err = o.ledger.add(op.Key, line{What: verdictWon, At: time.Now(), Step: v.Step, Value: string(v.Body), Operation: op.ID, Runs: op.Runs})
		assert.NoError(o.t, err)
	case errors.Is(err, admin.ErrChanged), errors.Is(err, admin.ErrNotInDoubt), errors.Is(err, admin.ErrNotFound), errors.Is(err, alsoStale):
		o.refused.Add(1)
	default:
		assert.NoError(o.t, err, "a verdict on %+v", op)
	}
}
