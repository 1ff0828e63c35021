package once

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/engine"
	"github.com/idempotency/idempotency/internal/jsonvalue"
	"github.com/idempotency/idempotency/internal/machine"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/internal/request"
)

// A Func is a function that takes effect once for each key. It is safe for concurrent use.
type Func[In, Out any] struct {
	guard *Guard
	name  string
	fn    func(context.Context, In) (Out, error)
	options
}

// Define protects fn. Call it once for each name, at start-up. The name is part of each operation's ID.
//
// In and Out are stored as JSON. Everything that fn needs goes into In, the user
// and the tenant too: [Guard.Run] has nothing else to resume it with.
//
// A run that was cut off, or returned a plain error, may have taken effect. It is resumed if it had begun a [Step].
// Otherwise it is in doubt, and runs again only as opts allow, which mean what they mean for a step.
//
// Define panics if the name is not valid or is taken, if fn is nil, or if an option is wrong.
// The panic's value is an error that matches ErrInvalidConfig.
func Define[In, Out any](g *Guard, name string, fn func(context.Context, In) (Out, error), opts ...StepOption) *Func[In, Out] {
	o, err := resolve(reflect.TypeFor[Out](), opts)
	f := &Func[In, Out]{guard: g, name: name, fn: fn, options: o}
	switch err = errors.Join(checkName(name), err); {
	case err != nil:
	case g == nil || fn == nil:
		err = misuse("The Guard or the function is nil.")
	case o.Atomic && g.engine.CheckAtomic() != nil:
		err = g.engine.CheckAtomic()
	case o.undo != nil:
		err = misuse("Undo is an option of a step.")
	default:
		err = g.define(append([]string{name}, o.formerly...), &function{Declaration: o.Declaration, resume: f.resume})
	}
	if err != nil {
		panic(fmt.Errorf("once: cannot define %q: %w", name, err))
	}
	return f
}

// Do runs the function, unless a call with this scope and key has done so. The scope keeps users' keys apart, and
// may be empty. The key is 1 to 255 bytes, without control characters. Another input under the same key is ErrMismatch.
//
// What the function does decides what the next call gets:
//
//   - A result is stored, and its transaction commits with it. Every call gets the result as it decodes from JSON.
//     If it cannot be encoded or kept, later calls get ErrUnreplayable.
//   - An error from [Final] is stored, once the finished steps have been undone.
//   - [ErrWaiting] leaves the operation waiting for a signal, and Do returns the function's value beside it.
//   - An error after DoNotStore frees the key.
//   - Any other error, a panic or a crash leaves the operation unfinished, and Do's error then also matches
//     ErrOutcomeUnknown. [Define] says when the next call, or [Guard.Run], runs it again.
//
// Called from a protected handler or another function, Do counts as a repeatable step of that caller.
func (f *Func[In, Out]) Do(ctx context.Context, scope, key string, in In) (Out, error) {
	var o outcome[Out]
	id, former := f.ids(scope, key)
	req, err := f.request(scope, key, &in)
	if err == nil {
		req.ID, err = f.guard.engine.Reserve(ctx, id, former, req.Fingerprint)
	}
	if err != nil {
		err = fmt.Errorf("once: %s: %w", f.name, err)
		f.observe(ctx, &engine.Event{Function: f.name, Outcome: engine.Refused, Err: err})
		return o.value, err
	}
	req.Label.Guest = f.guard.guest(ctx, req.ID)
	caller, _ := engine.StepsFrom(ctx)
	called := false
	call := engine.Call{
		Name: f.name, ID: req.ID, Formerly: former, Fingerprint: req.Fingerprint,
		Encrypted: f.guard.cfg.Cipher != nil, Kept: f.guard.engine.Config().LeastKept(),
		Do: func(ctx context.Context, notFirst bool) (machine.State, notes.Result, error) {
			called, req.NotFirst = true, notFirst
			o = f.call(ctx, req, in)
			return o.state, o.result, o.err
		},
	}
	var result notes.Result
	if caller == nil {
		result, err = engine.CallAlone(ctx, call)
	} else {
		result, err = caller.Call(ctx, call)
	}
	if result.Kind == notes.Final || !called && err == nil { // or an earlier run of the caller has made this call
		return fromResult[Out](result, caller)
	}
	return o.value, err
}

// ids returns the ID of an operation under the function's name, and under each of its former names.
func (f *Func[In, Out]) ids(scope, key string) (id string, former []string) {
	for _, name := range f.formerly {
		former = append(former, engine.FunctionID(f.guard.cfg.Namespace, name, scope, key))
	}
	return engine.FunctionID(f.guard.cfg.Namespace, f.name, scope, key), former
}

// unlessOvertaken is for an error in reading the operation with this ID. A former name's ID may have
// looked taken, just before a duplicate began the operation under the function's own name.
func (f *Func[In, Out]) unlessOvertaken(err error, id, scope, key string) error {
	if own, _ := f.ids(scope, key); id != own && errors.Is(err, notes.ErrMoved) {
		return refusal.Because(refusal.InProgress, nil)
	}
	return err
}

func checkKey(key string) error {
	if key == "" {
		return refusal.Saying(refusal.MissingKey, "The key is empty. Pass a unique one, and the same one with each retry.")
	}
	if err := request.CheckKey(key); err != nil {
		return err
	}
	return nil
}

func (f *Func[In, Out]) request(scope, key string, in *In) (req engine.Request, _ error) {
	cfg := &f.guard.cfg
	if err := checkKey(key); err != nil {
		return req, err
	}
	if err := checkResult[Out](); err != nil {
		return req, err
	}
	input, fingerprint, err := jsonvalue.EncodeInput(in)
	if err != nil {
		return req, misuse("Its input cannot be stored as JSON: %v.", err)
	}
	if int64(len(input.JSON)+len(input.Extra)) > cfg.MaxRequestBytes {
		return req, refusal.Saying(refusal.RequestTooLarge, fmt.Sprintf("The input is over Config.MaxRequestBytes, which is %d.", cfg.MaxRequestBytes))
	}
	return engine.Request{
		Fingerprint: fingerprint, Declaration: f.Declaration,
		Label: notes.Label{
			Scope: scope, Key: key, Function: f.name, Example: jsonvalue.Example[Out](),
			Input: string(input.JSON), InputExtra: string(input.Extra),
		},
		Mismatch: engine.FunctionMismatch, Wait: cfg.OnInFlight == idempotency.InFlightWait,
	}, nil
}

// resume runs an abandoned operation again, from the input in its label.
// An input that no longer decodes fails under the lock, so that the attempt counts.
func (f *Func[In, Out]) resume(ctx context.Context, req engine.Request) error {
	in, err := jsonvalue.DecodeInput[In](jsonvalue.Value{JSON: []byte(req.Label.Input), Extra: []byte(req.Label.InputExtra)})
	if err != nil {
		failing := *f
		failing.fn = func(context.Context, In) (out Out, _ error) {
			return out, fmt.Errorf("the stored input does not decode as a %T: %w", in, err)
		}
		f = &failing
	}
	return f.call(ctx, req, in).err
}

// An outcome is what one call of a function has come to.
type outcome[Out any] struct {
	value  Out
	err    error
	state  machine.State // of the operation, if the function ran
	result notes.Result  // if the operation has ended for good
	again  bool          // another run can now get further
}

// call runs the function, or replays it. If a run shows that a step which it held back is no renamed one, another follows at once.
func (f *Func[In, Out]) call(ctx context.Context, req engine.Request, in In) outcome[Out] {
	o := f.callOnce(ctx, req, in)
	for o.again && ctx.Err() == nil {
		if req.NotFirst = true; req.Resumes != 0 {
			req.Resumes++
		}
		if o = f.callOnce(ctx, req, in); o.err != nil && o.state == "" && o.result.Kind == "" {
			o.err = engine.InDoubt(o.err)
		}
	}
	return o
}

func (f *Func[In, Out]) callOnce(ctx context.Context, req engine.Request, in In) (o outcome[Out]) {
	e, event := f.guard.engine, &engine.Event{ID: req.ID, Function: f.name, Outcome: engine.Refused}
	defer f.observe(ctx, event)
	ctx, endTrace := e.TraceRun(ctx, &req)
	defer func() { endTrace(*event) }()
	if ctx.Err() != nil {
		event.Err = context.Cause(ctx)
		return outcome[Out]{err: event.Err}
	}
	run, stored, refused := e.Begin(ctx, req, event)
	if run != nil {
		defer run.Close()
		return f.run(run, in)
	}
	if refused != nil {
		e.LogRefusal(ctx, req.ID, refused)
		event.Err = refusal.Because(refused, refused.Unwrap()) // the caller's own copy
		if o.err = event.Err; refused.Is(refusal.Unreplayable) || refused.Is(refusal.Duplicate) {
			o.result.Kind = notes.Lost
		}
		return o
	}

	if o.result, o.err = notes.ResultFromRecord(stored); o.err != nil {
		event.Err = f.unlessOvertaken(engine.Refusal(o.err), req.ID, req.Label.Scope, req.Label.Key)
		return outcome[Out]{err: event.Err}
	}
	if o.value, o.err = fromResult[Out](o.result, nil); o.err != nil && o.result.Kind == notes.Value {
		e.Log().ErrorContext(ctx, "idempotency: a stored result does not fit its function", "id", req.ID, "function", f.name,
			"error", errors.Join(o.err, e.ReportUnusable(ctx, req.ID)))
		event.Err, o.result = o.err, notes.Result{Kind: notes.Lost}
		return o
	}
	event.Outcome = engine.Replayed
	return o
}

// run calls the function, unless its Lookup has found its result, and ends the run with that.
func (f *Func[In, Out]) run(run *engine.Run, in In) outcome[Out] {
	var value Out
	var err error
	result, found := run.Found()
	if found {
		value, err = fromResult[Out](result, nil)
	} else if !run.SkipsUserCode() {
		steps, _ := engine.StepsFrom(run)
		ctx := context.Context(run)
		if f.guard.cfg.Credentials != nil {
			ctx = context.WithValue(ctx, handlerSteps{}, steps)
		}
		if value, err = f.fn(ctx, in); !isWaiting(err) {
			value, result, err = toResult(value, err, steps)
		}
	}
	kept := result
	if int64(len(result.Data)) > f.guard.engine.Config().MaxResponseBytes {
		kept = notes.Result{Kind: notes.Lost}
	}

	end := run.End(machine.Ending{Answer: answerOf(result, err)}, kept.Record())
	o, refused := outcome[Out]{err: err, state: end.State, again: end.Admitted}, end.Refusal
	if end.Stored != nil {
		if result, err = notes.ResultFromRecord(end.Stored); err == nil {
			value, err = fromResult[Out](result, nil)
		}
	}
	switch {
	case refused != nil:
		o.err = refusal.Because(refused, refused.Unwrap()) // the caller's own copy
	case o.state == machine.Waiting && !end.Unconfirmed:
		return outcome[Out]{value: value, err: engine.NotFinal(err), state: o.state}
	case err != nil && end.StepUnsettled && o.state != machine.Completed:
		o.err = engine.InDoubt(unsettled{err})
	case err != nil && end.Unconfirmed:
		o.err, o.state = engine.InDoubt(err), machine.InDoubt
	case o.state == machine.Completed:
		o.value, o.result, o.err = value, result, err
	case err == nil && run.SealTx():
		o.err = fmt.Errorf("once: %s: %w", f.name, engine.ErrRolledBack)
	case err == nil:
		o.value = value
	}
	if refused == nil && o.err != nil && o.state != machine.Free && o.state != machine.Completed {
		o.err = engine.InDoubt(o.err)
	}
	return o
}

// unsettled is the error of a function that has left a step unsettled. It has the text of the function's own.
type unsettled struct{ error }

func (e unsettled) Unwrap() []error { return []error{refusal.OutcomeUnknown, e.error} }

func isWaiting(err error) bool {
	return err != nil && wholly(err, func(err error) bool { return err == ErrWaiting }) //nolint:errorlint // wholly walks the tree
}

func answerOf(result notes.Result, err error) machine.Answer {
	_, failed := errors.AsType[failure](err)
	switch {
	case isWaiting(err):
		return machine.Wait
	case result.Kind == "":
		return machine.NoAnswer
	case result.Kind != notes.Final:
		return machine.Success
	case failed:
		return machine.Failure
	}
	return machine.Decline
}

func (f *Func[In, Out]) observe(ctx context.Context, event *engine.Event) {
	if observe := f.guard.cfg.Observe; observe != nil {
		observe(ctx, idempotency.Event(*event))
	}
}
