package once_test

// What the tests of undoing, waiting and deploys share.

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/admin"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/internal/test/teststore"
	"github.com/idempotency/idempotency/once"
)

type work = func(context.Context) error

// A shop is what outlives the processes of one test: the store, and what its steps have done.
type shop struct {
	t      *testing.T
	store  idempotency.Store
	cipher idempotency.Cipher

	mu      sync.Mutex
	effects []string            // the names of the steps and undos that were attempted, in order
	keys    map[string][]string // by those names
	faults  map[string]work     // likewise
}

func newShop(t *testing.T, s idempotency.Store, cipher idempotency.Cipher) *shop {
	return &shop{t: t, store: s, cipher: cipher, keys: map[string][]string{}, faults: map[string]work{}}
}

// everywhere runs a test on each store, and on two of them with a Cipher too. Users' tests have miniredis, so it is one.
func everywhere(t *testing.T, test func(*testing.T, *shop)) {
	names := slices.Concat(teststore.All, []string{"miniredis", "memory+cipher", "sqlite+cipher"})
	onEach(t, slices.Compact(names), test) // All ends with miniredis in a full test
}

// anywhere is everywhere for a test that asks nothing new of a store. Only a full test runs it outside memory.
func anywhere(t *testing.T, test func(*testing.T, *shop)) {
	if testenv.Full() {
		everywhere(t, test)
	} else {
		onEach(t, []string{"memory", "memory+cipher"}, test)
	}
}

func onEach(t *testing.T, names []string, test func(*testing.T, *shop)) {
	t.Parallel()
	var all sync.WaitGroup // all at once, since much of it is waiting
	for _, name := range names {
		backend, encrypted := strings.CutSuffix(name, "+cipher")
		run := func(t *testing.T) {
			s := newShop(t, teststore.New(t, backend).Store(t), nil)
			if encrypted {
				s.cipher = keys(t, "a")
			}
			test(t, s)
		}
		switch {
		case backend == "memory":
			bubble(t, name, run)
		case !testing.Short():
			all.Go(func() { t.Run(name, run) })
		}
	}
	all.Wait()
}

// inMemory runs a test of hours or days.
func inMemory(t *testing.T, name string, test func(*testing.T, *shop)) {
	bubble(t, name, func(t *testing.T) { test(t, newShop(t, idempotency.NewMemoryStore(), nil)) })
}

// will has the attempts at a step or an undo do each of these in turn, and then succeed.
func (s *shop) will(name string, attempts ...work) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[name] = script(attempts...)
}

func (s *shop) attempt(ctx context.Context, name, key string) error {
	s.mu.Lock()
	s.effects, s.keys[name] = append(s.effects, name), append(s.keys[name], key)
	fault := s.faults[name]
	s.mu.Unlock()
	if fault == nil {
		return nil
	}
	return fault(ctx)
}

// step has the result "done".
func (s *shop) step(name string, opts ...once.StepOption) work {
	return func(ctx context.Context) error {
		_, err := once.Step(ctx, name, func(ctx context.Context, key string) (string, error) { return "done", s.attempt(ctx, name, key) }, opts...)
		return err
	}
}

func (s *shop) undo(name string, opts ...once.StepOption) once.StepOption {
	return once.Undo(func(ctx context.Context, key, result string) error {
		assert.Equal(s.t, "done", result, "what %s is to undo", name)
		return s.attempt(ctx, name, key)
	}, opts...)
}

// takePayment is two steps that can be undone. The options are those of the refund.
func (s *shop) takePayment(opts ...once.StepOption) work {
	return inOrder(
		s.step("reserve", once.Repeatable(), s.undo("release", once.Repeatable())),
		s.step("charge", once.KeyLifetime(day), s.undo("refund", opts...)))
}

func (s *shop) done() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.effects, " ")
}

func (s *shop) did(want string) {
	s.t.Helper()
	require.Equal(s.t, want, s.done())
}

func (s *shop) config() once.Config { return once.Config{Store: s.store, Cipher: s.cipher} }

// function starts a process.
func (s *shop) function(w work, opts ...once.StepOption) *payer {
	return newPayer(s.t, s.config(), w, opts...)
}

func (s *shop) site(w work) *site {
	return newSite(s.t, idempotency.Config{Store: s.store, Cipher: s.cipher}, w)
}

// finish has the Run of a new process end the operation with the key "k", and returns its error.
func (s *shop) finish(w work, opts ...once.StepOption) (err error) {
	s.t.Helper()
	cfg := s.config()
	cfg.LockTTL = time.Second
	p := newPayer(s.t, cfg, w, opts...)
	ctx, stop := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { _ = p.guard.Run(ctx) })
	eventually(s.t, func() bool { err = p.get(s.t); return err == nil || errors.Is(err, once.ErrFinal) })
	return err
}

func (p *payer) get(t *testing.T) error {
	_, err := p.Get(t.Context(), "user:1", "k")
	return err
}

func (s *shop) onCall() operator {
	a, err := admin.New(admin.Config{Store: s.store, Cipher: s.cipher, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(s.t, err)
	return operator{a, s.t}
}

// fails says that a step of an operation must not go on, or with "" the operation itself.
func (o operator) fails(id, step string) {
	o.t.Helper()
	require.NoError(o.t, o.Fail(o.t.Context(), id, admin.Verdict{By: "ann", Reason: "it is fraud", Step: step}))
}

// confirms says that a step of the listed operation took effect.
func (o operator) confirms(step, result string) {
	o.t.Helper()
	require.NoError(o.t, o.Confirm(o.t.Context(), o.doubt().ID, admin.Verdict{By: "ann", Reason: "the provider has it", Step: step, Body: []byte(result)}))
}

// isNoAnswer calls, and expects to be told neither yes nor no.
func (p *payer) isNoAnswer(t *testing.T) {
	t.Helper()
	err := p.failure(t, "k", idempotency.ErrOutcomeUnknown)
	require.NotErrorIs(t, err, once.ErrFinal)
}

// isRefused calls, and expects a final error.
func (p *payer) isRefused(t *testing.T, want ...error) {
	t.Helper()
	require.NotErrorIs(t, p.failure(t, "k", append(want, once.ErrFinal)...), idempotency.ErrOutcomeUnknown)
}
