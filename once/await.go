package once

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/idempotency/idempotency/internal/engine"
	"github.com/idempotency/idempotency/internal/jsonvalue"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/store"
)

var (
	// ErrWaiting means that the operation waits for a signal. [Await] returns it, and the function passes it on.
	ErrWaiting = engine.ErrWaiting
	// ErrNotFound means that there is no operation with that scope and key: it never began, freed its key, or has expired.
	ErrNotFound = store.ErrNotFound
)

// handlerSteps is the context's key for the steps of a function that an adapter has made of a handler.
type handlerSteps struct{}

// Await returns the value that [Func.Signal] has stored under name. If there is none yet it returns [ErrWaiting], and the
// function must return that. [Func.Do] then gives its caller the function's value beside the error.
//
// A waiting operation holds no lock and is no doubt. When the signal comes, [Guard.Run] runs the function again from the
// top, and its finished steps return their results. The timeout counts from the first call. After it Await returns a
// final error, so a function that passes that on is refused, and its steps are undone.
//
// ctx is that of a function from [Define]. A name can be awaited once in an operation.
func Await[T any](ctx context.Context, name string, timeout time.Duration) (T, error) {
	var value, zero T
	steps, inStep := engine.StepsFrom(ctx)
	err := errors.Join(checkName(name), checkDuration("Await's timeout", timeout), checkResult[T]())
	switch {
	case err != nil:
	case inStep:
		err = misuse("It is within a step. Put it beside that one.")
	case steps == nil || !steps.InFunction() || ctx.Value(handlerSteps{}) == steps:
		err = misuse("Only a function can wait, since nothing could resume a handler. Call a function from once.Define, and wait in that.")
	}
	if err != nil {
		return zero, fmt.Errorf("once: cannot wait for %q: %w", name, err)
	}
	result, err := steps.Await(ctx, engine.Step{Name: name, Example: jsonvalue.Example[T](), Decode: decodeInto(&value)}, min(timeout, engine.Forever/2))
	return stepReturns(value, result, err, steps)
}

// Signal stores v for the operation's [Await] of that name, whether the operation is running, waiting or over.
// [Guard.Run] then resumes it within about LockTTL. v is stored as JSON, of at most MaxResponseBytes.
//
// The same value again is no error, and another under the same name is ErrMismatch. If there is no such operation,
// the error is [ErrNotFound]. A signal that comes after its timeout, or after the operation was refused, is listed for an operator.
func (f *Func[In, Out]) Signal(ctx context.Context, scope, key, name string, v any) error {
	value, fingerprint, err := jsonvalue.EncodeAny(v)
	switch limit := f.guard.engine.Config().MaxResponseBytes; {
	case err != nil:
		err = misuse("Its value cannot be stored as JSON: %v.", err)
	case int64(len(value.JSON)) > limit:
		err = refusal.Saying(refusal.RequestTooLarge, fmt.Sprintf("Its value is over Config.MaxResponseBytes, which is %d.", limit))
	default:
		err = checkName(name)
	}
	var id string
	e := f.guard.engine.Within(ctx)
	if err == nil {
		id, err = f.locate(ctx, e, scope, key)
	}
	if err == nil {
		result := notes.Result{Kind: notes.Value, Data: value.JSON, Extra: value.Extra, Input: fingerprint[:]}
		err = e.Signal(ctx, id, notes.Label{Scope: scope, Key: key}, notes.Signal{Name: name, Result: result})
	}
	if err != nil {
		return fmt.Errorf("once: %s: signal %q: %w", f.name, name, err)
	}
	return nil
}

// Get returns what has become of an operation, and runs nothing. That is its result or its final error, or else
// [ErrWaiting], ErrInProgress, ErrOutcomeUnknown or [ErrNotFound].
func (f *Func[In, Out]) Get(ctx context.Context, scope, key string) (zero Out, _ error) {
	e := f.guard.engine.Within(ctx)
	id, err := f.locate(ctx, e, scope, key)
	if err != nil {
		return zero, err
	}
	result, err := e.Result(ctx, id, f.guard.guest(ctx, id))
	if err != nil {
		return zero, f.unlessOvertaken(err, id, scope, key)
	}
	return fromResult[Out](result, nil)
}

func (f *Func[In, Out]) locate(ctx context.Context, e *engine.Engine, scope, key string) (string, error) {
	if err := checkKey(key); err != nil {
		return "", err
	}
	id, former := f.ids(scope, key)
	return e.Locate(ctx, id, former)
}
