package crashtest

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/backoff"
	"github.com/idempotency/idempotency/internal/deadline"
	"github.com/idempotency/idempotency/internal/txn"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/store"
)

// pauses come before the retries, on the store's clock. Together they outlast any likely settle time.
var pauses = []time.Duration{time.Second, 10 * time.Second, time.Minute, 10 * time.Minute, time.Hour, 6 * time.Hour, 72 * time.Hour}

// patience is how long a trial may really take.
const patience = time.Minute

// timeToSave is how long a process that has answered may really take to repeat a failed store call in the background.
const timeToSave = 5 * time.Second

// maxRounds bounds the processes that follow the first, if the caller does not retry.
const maxRounds = 500

// A trial is one or two faults, and the recovery from them.
type trial struct {
	Scenario
	t       *testing.T
	body    []byte // of the Request
	records *records
	scripts []*script

	ctx     context.Context // of the user's code; it ends when the check is over
	running sync.WaitGroup
}

// runTrial returns what went wrong.
func runTrial(t *testing.T, scenario Scenario, scripts []*script) (err error) {
	if err := scenario.validate(); err != nil {
		return err
	}
	if scenario.Store == nil {
		scenario.Store = idempotency.NewMemoryStore()
	}
	tr := &trial{Scenario: scenario, t: t, scripts: scripts, records: &records{store: scenario.Store, operations: map[string]*operation{}}}
	tr.records.notebook, _ = store.As[store.Notebook](scenario.Store)
	if r := tr.Request; r != nil && r.Body != nil {
		if tr.body, err = io.ReadAll(r.Body); err != nil {
			return fmt.Errorf("crashtest: cannot read Scenario.Request: %w", err)
		}
		r.Body = io.NopCloser(bytes.NewReader(tr.body)) // the trials may share the request
	}

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var thaw context.CancelFunc
	tr.ctx, thaw = context.WithCancel(context.Background())
	defer func() {
		thaw() // the killed code ends now, before the test closes what it uses
		_, _ = deadline.Call(ctx, func() (none struct{}, _ error) { tr.running.Wait(); return none, nil })
	}()

	outcome, retry, err := tr.live(ctx, timeToSave, tr.call)
	for i := 0; err == nil && retry && tr.Guard == nil && i < len(pauses); i++ {
		tr.records.pass(pauses[i])
		outcome, retry, err = tr.live(ctx, timeToSave, tr.call)
	}
	if err == nil && tr.Guard != nil {
		err = tr.finish(ctx)
	}
	if err != nil {
		return err
	}
	return tr.judge(ctx, outcome)
}

// finish goes on without the caller: Guard.Run resumes what is unfinished, and what waits gets its signal or its timeout.
// The pauses grow while nothing happens.
func (tr *trial) finish(ctx context.Context) (err error) {
	var signal Outcome
	signalled, resend := 0, false // the number of waits at the last signal
	for round, idle := 0, 0; err == nil; round++ {
		switch now := tr.records.survey(); {
		case round == maxRounds:
			return errors.Join(errors.New("crashtest: the operation never ends, or Scenario.Signal keeps failing"), signal.Err)
		case tr.Signal != nil && (resend || now.waiting && now.waits > signalled):
			signal, resend, err = tr.live(ctx, 0, func(p *Process) (Outcome, error) { return p.answer(Outcome{Err: tr.Signal(tr.ctx, p)}) })
			signalled, idle = now.waits, 0
		case len(now.due) == 0, idle >= len(pauses) && !now.waiting:
			return nil
		default:
			tr.records.pass(pauses[min(idle, len(pauses)-1)] << max(idle-len(pauses)+1, 0))
			_, _, err = tr.live(ctx, timeToSave, tr.resume)
			if idle++; tr.records.survey().claims > now.claims {
				idle = 0
			}
		}
	}
	return err
}

func (tr *trial) judge(ctx context.Context, outcome Outcome) (err error) {
	if outcome.Doubt = tr.records.doubt(ctx, tr.Guard == nil); outcome.Doubt != "" && !tr.AllowDoubt {
		err = fmt.Errorf("%s, and no retry settles that. If a repeat is safe, declare it: with a step's options, also on once.Define, "+
			"or with Middleware.RerunHandler. If it may wait for an operator, set Scenario.AllowDoubt", outcome.Doubt)
	} else if err = tr.Check(outcome); err == nil {
		return nil
	}
	if outcome.Status != 0 || outcome.Err != nil {
		tr.t.Logf("the last answer: status %d, body %q, error %v", outcome.Status, outcome.Body, outcome.Err)
	}
	if len(tr.records.operations) == 0 {
		tr.t.Log("no call reached Process.Store: is it the Store in your Config, and does the request have a key?")
	}
	return err
}

// live runs one process from its start to its end. Its error means that the trial cannot go on.
// A panic fails only the process's work, as it does in a server.
func (tr *trial) live(ctx context.Context, linger time.Duration, main func(*Process) (Outcome, error)) (outcome Outcome, retry bool, err error) {
	p := tr.start(ctx)
	tr.running.Add(1)
	outcome, err = deadline.Call(p.life, func() (outcome Outcome, _ error) {
		defer tr.running.Done()
		defer deadline.Recover(&outcome.Err)
		return main(p)
	})
	if retry = invitesRetry(outcome); p.dead() && errors.Is(err, p.life.Err()) {
		retry, err = true, nil
	}
	saving, cancel := context.WithTimeout(p.life, linger)
	defer cancel()
	backoff.Policy{First: 100 * time.Microsecond, Longest: 10 * time.Millisecond}.Retry(saving, func() bool {
		return !slices.ContainsFunc(tr.records.survey().locks, func(l *lock) bool { return !l.atomic })
	})
	if endErr := p.end(ctx); endErr != nil {
		return outcome, false, fmt.Errorf("crashtest: still waiting after %v, perhaps for a mutex or a transaction "+
			"that the killed code holds outside its Process: %w", patience, endErr)
	}
	return outcome, retry, errors.Join(err, tr.records.expire())
}

func (tr *trial) start(ctx context.Context) *Process {
	p := &Process{thawed: tr.ctx.Done()}
	if i := slices.IndexFunc(tr.scripts, func(s *script) bool { return !s.hasStruck() }); i >= 0 {
		p.script = tr.scripts[i]
	}
	p.life, p.die = context.WithCancel(ctx)
	p.Logger = slog.New(slog.NewTextHandler(lifeLog{p, tr.t.Output()}, nil))
	p.Client = &http.Client{Transport: transport{p, tr.Remote}}
	if tr.DB != nil {
		p.DB = sql.OpenDB(connector{p, tr.DB})
		tr.t.Cleanup(func() { _ = p.DB.Close() })
	}
	plain := plainStore{p, tr.records}
	switch database, ok := store.As[txn.Provider](tr.Store); {
	case tr.records.notebook == nil:
		p.Store = plain
	case ok:
		p.Store = sqlStore{notebookStore{plain}, database}
	default:
		p.Store = notebookStore{plain}
	}
	return p
}

// failedToStart is for an error from one of the Scenario's builders, which may only have met the fault.
func failedToStart(builder string, err error) (Outcome, error) {
	if errors.As(err, new(lostError)) {
		return Outcome{Err: err}, nil
	}
	return Outcome{}, fmt.Errorf("crashtest: Scenario.%s has failed: %w", builder, err)
}

// resume has Guard.Run look once, and finish what it finds.
func (tr *trial) resume(p *Process) (Outcome, error) {
	guard, err := tr.Guard(p)
	if err == nil {
		err = guard.Run(context.WithValue(tr.ctx, oneLook{}, true))
	}
	if !errors.Is(err, errLooked) {
		return failedToStart("Guard", err)
	}
	return Outcome{}, nil
}

// call is the caller's first attempt, or a retry.
func (tr *trial) call(p *Process) (Outcome, error) {
	if tr.Call != nil {
		return p.answer(Outcome{Err: tr.Call(tr.ctx, p)})
	}
	handler, err := tr.Handler(p)
	if err != nil {
		return failedToStart("Handler", err)
	}

	// The request's own context may have the values that authentication would add.
	ctx, cancel := context.WithCancel(tr.Request.Context())
	defer cancel()
	defer context.AfterFunc(tr.ctx, cancel)()
	r, w := tr.Request.Clone(ctx), httptest.NewRecorder()
	r.Body = io.NopCloser(bytes.NewReader(tr.body))
	handler.ServeHTTP(w, r)
	return p.answer(Outcome{Status: w.Code, Body: w.Body.String()})
}

// answer is the last point at which a process can die.
func (p *Process) answer(o Outcome) (Outcome, error) {
	_ = p.Do(answered, func() error { return nil })
	return o, nil
}

func invitesRetry(o Outcome) bool {
	notNow := []int{http.StatusRequestTimeout, http.StatusConflict, http.StatusTooEarly, http.StatusTooManyRequests}
	return o.Err != nil && !errors.Is(o.Err, once.ErrFinal) || o.Status >= http.StatusInternalServerError || slices.Contains(notNow, o.Status)
}
