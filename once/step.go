package once

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/idempotency/idempotency/internal/engine"
	"github.com/idempotency/idempotency/internal/jsonvalue"
	"github.com/idempotency/idempotency/internal/notes"
)

// Step runs one effect of an operation, and records its result. When the operation runs again after
// a crash or an error, a step that is done returns that result, and fn is not called.
// ctx is that of a protected handler or of a function from [Define]. Anywhere else, Step runs nothing.
//
// fn gets a key that is the same in every run, to pass on as a provider's idempotency key. It must use the context
// that it is given, in which sqlstore.Tx is the step's own transaction and commits with its result.
// [Final] and DoNotStore mean what they mean for a function.
//
// After any other error, or a crash, the step is in doubt: it may have taken effect. Its error then also matches
// ErrOutcomeUnknown. The options say when it may run again. With none, it waits for an operator.
// When a repeat is refused, that proves nothing about the first attempt, unless the refusal is the provider's replay of it.
//
// Steps are known by name, and may run side by side, but not within each other. An operation has at most 1,000.
// A result is JSON, of at most MaxResponseBytes, and 16 MiB for all together.
// One that cannot be kept is still returned, but a later run gets ErrUnreplayable.
func Step[T any](ctx context.Context, name string, fn func(ctx context.Context, key string) (T, error), opts ...StepOption) (T, error) {
	var value, zero T
	steps, inStep := engine.StepsFrom(ctx)
	o, err := resolve[T](opts)
	switch err = errors.Join(checkName(name), err); {
	case err != nil:
	case fn == nil:
		err = misuse("Its function is nil.")
	case inStep:
		err = misuse("It is within another step. Put it beside that one.")
	case steps == nil:
		err = misuse("A step needs the context of a handler under the idempotency middleware, or of a function from once.Define.")
	}
	if err != nil {
		return zero, fmt.Errorf("once: step %q did not run: %w", name, err)
	}

	result, err := steps.Do(ctx, engine.Step{
		Name: name, Policy: o.policy, Example: jsonvalue.Example[T](),
		Run: func(ctx context.Context, key string) (result notes.Result, err error) {
			value, err = fn(ctx, key)
			value, result = toResult(value, err)
			return result, err
		},
		Find: func(ctx context.Context, key string) (result notes.Result, err error) {
			found, ok, err := o.find(ctx, key)
			if ok {
				value, result = toResult(found, err)
			}
			if result.Kind != "" {
				return result, nil
			}
			return result, err
		},
		Decode: func(data []byte) (err error) {
			value, err = fromResult[T](notes.Result{Kind: notes.Value, Data: data})
			return err
		},
	})
	switch {
	case err != nil:
		return zero, err
	case result.Kind == notes.Final:
		return fromResult[T](result)
	}
	return value, nil
}

// A StepOption says when a step in doubt may run again. With several, any one is enough, and a [Lookup] is asked first.
type StepOption struct {
	policy  notes.Policy
	find    any // a func(context.Context, string) (T, bool, error), for the T of the step
	invalid error
}

// Repeatable lets a step in doubt run again. It is for reads, and for work that is all on the step's transaction.
func Repeatable() StepOption { return StepOption{policy: notes.Policy{Repeatable: true}} }

// KeyLifetime lets a step in doubt run again with the same key, while the provider surely remembers that key.
// d is what the provider promises, and counts from the first attempt. A tenth of it, at most a minute, is kept as a margin.
func KeyLifetime(d time.Duration) StepOption {
	return StepOption{policy: notes.Policy{KeyLifetime: d}, invalid: checkDuration("KeyLifetime", d)}
}

// Lookup has a step in doubt ask the provider what became of its key. What find finds is the step's result;
// for a recorded refusal, it returns true and an error from [Final].
//
// A request can still be on its way after its sender has gone. So the step runs again only
// if find, called settleTime or more after the last attempt or its lease ended, finds nothing.
func Lookup[T any](find func(ctx context.Context, key string) (T, bool, error), settleTime time.Duration) StepOption {
	o := StepOption{policy: notes.Policy{Lookup: true, SettleTime: settleTime}, find: find}
	if find == nil {
		o.invalid = misuse("Lookup's function is nil.")
	} else if settleTime != 0 {
		o.invalid = checkDuration("Lookup's settleTime", settleTime)
	}
	return o
}

func checkDuration(what string, d time.Duration) error {
	if d < time.Millisecond {
		return misuse("%s is %v, which is below a millisecond. Write its unit, as in 24*time.Hour.", what, d)
	}
	return nil
}

type stepOptions[T any] struct {
	policy notes.Policy
	find   func(context.Context, string) (T, bool, error)
}

func resolve[T any](opts []StepOption) (o stepOptions[T], err error) {
	for _, opt := range opts {
		if opt.invalid != nil {
			return o, opt.invalid
		}
		o.policy.Repeatable = o.policy.Repeatable || opt.policy.Repeatable
		if opt.policy.KeyLifetime > 0 {
			o.policy.KeyLifetime = opt.policy.KeyLifetime
		}
		if opt.policy.Lookup {
			if o.find, o.policy.Lookup = opt.find.(func(context.Context, string) (T, bool, error)); !o.policy.Lookup {
				return o, misuse("Its Lookup is a %T, but must be a %T.", opt.find, o.find)
			}
			o.policy.SettleTime = opt.policy.SettleTime
		}
	}
	return o, nil
}
