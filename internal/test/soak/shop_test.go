package soak

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/once"
)

var (
	errDeclined = errors.New("declined")
	errTimeout  = errors.New("the provider did not answer")
)

// A shop is the user's code that performs flows, under one policy for abandoned runs.
type shop struct {
	ledger   ledger
	guard    *once.Guard
	function *once.Func[flow, receipt]
	onItsWay sync.WaitGroup // delayed effects
}

func newShop(l ledger, from idempotency.Config) (s *shop, err error) {
	s = &shop{ledger: l}
	s.guard, err = once.New(once.Config{
		Store: from.Store, OnAbandoned: from.OnAbandoned, LockTTL: from.LockTTL, StoreTimeout: from.StoreTimeout, Logger: from.Logger,
		Observe: func(ctx context.Context, e idempotency.Event) { observe(ctx, l, e) },
	})
	if err != nil {
		return nil, err
	}
	s.function = once.Define(s.guard, policyName(from.OnAbandoned == idempotency.AbandonedReject), func(ctx context.Context, f flow) (receipt, error) {
		steps, _ := f.split()
		return s.perform(ctx, &f, steps, f.Shape == inFunction)
	})
	return s, nil
}

// call is an unprotected handler.
func (s *shop) call(w http.ResponseWriter, r *http.Request) {
	var f flow
	if json.NewDecoder(r.Body).Decode(&f) != nil {
		panic(http.ErrAbortHandler) // the client has hung up
	}
	result, err := s.function.Do(r.Context(), "", f.Key, f)
	if visitOf(r.Context()).replayed {
		w.Header().Set("Idempotency-Replayed", "true")
	}
	answer(w, result, err)
}

// steps is a protected handler.
func (s *shop) steps(w http.ResponseWriter, r *http.Request) {
	var f flow
	var called, result receipt
	ctx, err := r.Context(), json.NewDecoder(r.Body).Decode(&f)
	if err == nil && f.Shape == inBoth {
		called, err = s.function.Do(ctx, "", f.Key, f)
	}
	_, steps := f.split()
	if err == nil {
		result, err = s.perform(ctx, &f, steps, true)
	}
	switch {
	case err == nil, errors.Is(err, once.ErrFinal), errors.Is(err, idempotency.ErrOutcomeUnknown):
	case steps[0].Kind == noStep:
		panic(http.ErrAbortHandler) // a handler's only way to leave no outcome
	default:
		idempotency.DoNotStore(ctx)
	}
	result.Effects = append(called.Effects, result.Effects...)
	answer(w, result, err)
}

func answer(w http.ResponseWriter, result receipt, err error) {
	retryAs := func(e *idempotency.Error) {
		w.WriteHeader(http.StatusServiceUnavailable)
		_ = json.NewEncoder(w).Encode(map[string]string{"code": e.Code, "detail": err.Error()})
	}
	switch {
	case err == nil:
		w.WriteHeader(http.StatusCreated)
		_ = json.NewEncoder(w).Encode(result)
	case errors.Is(err, once.ErrFinal):
		w.WriteHeader(http.StatusPaymentRequired)
	case errors.Is(err, idempotency.ErrUnreplayable), errors.Is(err, idempotency.ErrMismatch), errors.Is(err, idempotency.ErrInvalidConfig):
		http.Error(w, err.Error(), http.StatusTeapot) // no fault explains these
	case errors.Is(err, idempotency.ErrInProgress):
		retryAs(idempotency.ErrInProgress)
	default:
		retryAs(idempotency.ErrOutcomeUnknown)
	}
}

// A performance is one run of a flow's handler or function.
type performance struct {
	*shop
	key   string
	since time.Time
}

// perform does the steps. The outermost run is the one whose answer the client gets.
func (s *shop) perform(ctx context.Context, f *flow, steps []step, outermost bool) (receipt, error) {
	v, op := visitOf(ctx), operationOf(ctx)
	p := performance{s, f.Key, v.arrived}
	if v.arrived.IsZero() && steps[0].Kind != noStep {
		p.since = time.Now() // Run's claim was earlier, but each step's mark renews the lease
	}
	result := receipt{Key: f.Key, Effects: make([]string, len(steps)), Run: rand.Text()}
	errs, lines := make([]error, len(steps)), make([]line, len(steps))
	defer func() {
		if op.Recovered {
			lines = append(lines, line{What: reran, At: time.Now(), Operation: op.ID})
		}
		if lines = slices.DeleteFunc(lines, func(e line) bool { return e.What == "" }); len(lines) > 0 {
			_, _ = s.ledger.add(f.Key, lines...) // the effects' own writes report a ledger that is down
		}
	}()
	do := func(i int) {
		step := steps[i]
		result.Effects[i], errs[i] = p.do(ctx, step)
		if step.Kind != noStep && (errs[i] == nil || errors.Is(errs[i], once.ErrFinal)) {
			lines[i] = line{What: finished, At: time.Now(), Step: step.Name, Value: result.Effects[i]}
		}
		if step.Fault == failsAfter && errs[i] == nil && s.ledger.strikes(f.Key, step) {
			errs[i] = errTimeout
		}
	}
	var sideBySide sync.WaitGroup
	for i := range steps {
		if f.SideBySide {
			sideBySide.Go(func() { do(i) })
		} else if do(i); errs[i] != nil {
			break
		}
	}
	sideBySide.Wait()
	if outermost {
		v.run = result.Run
	}
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil && !errors.Is(err, once.ErrFinal) }); i >= 0 {
		return receipt{}, errs[i]
	}
	return result, cmp.Or(errs...)
}

func operationOf(ctx context.Context) idempotency.Operation {
	op, _ := idempotency.FromContext(ctx)
	return op
}

func (p performance) do(ctx context.Context, s step) (string, error) {
	var options []once.StepOption
	switch s.Kind {
	case noStep:
		return p.attempt(ctx, s, operationOf(ctx).ID)
	case noOption:
	case repeatable:
		options = append(options, once.Repeatable())
	case keyed:
		options = append(options, once.KeyLifetime(time.Hour))
	case lookedUp:
		find := func(context.Context, string) (string, bool, error) { return p.ledger.look(p.key, s.Name) }
		options = append(options, once.Lookup(find, settleTime))
	}
	return once.Step(ctx, s.Name, func(ctx context.Context, key string) (string, error) { return p.attempt(ctx, s, key) }, options...)
}

// attempt is one call to the provider. Like a real one, it cannot be called back once it is on its way.
func (p performance) attempt(ctx context.Context, s step, stepKey string) (string, error) {
	this := line{What: tookEffect, At: time.Now(), Step: s.Name, Value: rand.Text(), Since: p.since, StepKey: stepKey, Recovered: operationOf(ctx).Recovered}
	if s.Declines {
		this.What = declined
	}
	var striking fault
	if s.Fault != failsAfter && p.ledger.strikes(p.key, s) {
		striking = s.Fault
	}
	switch striking { //nolint:exhaustive // the others come after the effect
	case undone:
		idempotency.DoNotStore(ctx)
		return "", errTimeout
	case lostRequest:
		return "", errTimeout
	case delayed:
		p.onItsWay.Go(func() {
			time.Sleep(settleTime / 2)
			_, _ = p.ledger.add(p.key, this)
		})
		return "", errTimeout
	}
	lines, err := p.ledger.add(p.key, this)
	switch {
	case err != nil:
		return "", fmt.Errorf("the ledger: %w", err)
	case striking == lostAnswer:
		return "", errTimeout
	case striking == panicked:
		panic(http.ErrAbortHandler)
	case striking == slow:
		time.Sleep(2 * lease)
	}
	if s.Declines {
		return "", once.Final(errDeclined)
	}
	if s.Kind == keyed || s.Kind == noStep { // the provider replays its answer to that key
		this = lines[slices.IndexFunc(lines, func(e line) bool { return e.Step == s.Name && e.StepKey == stepKey })]
	}
	return this.Value, nil
}
