package crashtest_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/crashtest"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/internal/test/testredis"
	"github.com/idempotency/idempotency/keyring"
	"github.com/idempotency/idempotency/once"
)

func TestMain(m *testing.M) { testenv.Main(m, nil) }

type work = func(context.Context, *crashtest.Process) error

// scenario has a handler do the work, and expects a 200 and one POST to each path.
func scenario(cfg idempotency.Config, do work, paths ...string) crashtest.Scenario {
	provider := new(fakeProvider)
	request := httptest.NewRequest(http.MethodPost, "/", strings.NewReader("a body"))
	request.Header.Set("Idempotency-Key", rand.Text())
	return crashtest.Scenario{
		Store: cfg.Store, Remote: provider, Request: request, OneFault: !testenv.Full(),
		Handler: func(p *crashtest.Process) (http.Handler, error) {
			cfg := cfg
			cfg.Store, cfg.Logger, cfg.UserID = p.Store, p.Logger, idempotency.UserFromHeader("Authorization")
			mw, err := idempotency.New(cfg)
			if err != nil {
				return nil, err
			}
			protect := mw.RerunHandler
			if cfg.OnAbandoned == idempotency.AbandonedReject {
				protect = mw.Handler
			}
			return protect(answering(p, do)), nil
		},
		Check: func(o crashtest.Outcome) error {
			for _, path := range paths {
				if n := provider.count(path); n != 1 {
					return fmt.Errorf("%d %s", n, path[1:])
				}
			}
			if o.Status != http.StatusOK {
				return fmt.Errorf("status %d", o.Status)
			}
			return nil
		},
	}
}

func answering(p *crashtest.Process, do work) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := do(r.Context(), p); err != nil {
			idempotency.DoNotStore(r.Context())
			http.Error(w, err.Error(), http.StatusBadGateway)
		}
	})
}

func failures(t *testing.T, cfg idempotency.Config, do work, paths ...string) []string {
	return crashtest.Failures(t, func(*testing.T) crashtest.Scenario { return scenario(cfg, do, paths...) })
}

// ofOneFault leaves out the failures that take two.
func ofOneFault(failures []string) []string {
	return slices.DeleteFunc(failures, func(failure string) bool { return strings.Contains(failure, ", and then ") })
}

// step posts to /<name>s, with the key that sendKey makes of the step's.
func step(name string, sendKey func(string) string, opts ...once.StepOption) work {
	return func(ctx context.Context, p *crashtest.Process) error {
		_, err := once.Step(ctx, name, func(ctx context.Context, key string) (bool, error) {
			return call(ctx, p.Client, http.MethodPost, "/"+name+"s", sendKey(key))
		}, opts...)
		return err
	}
}

func sameKey(key string) string { return key }
func noKey(string) string       { return "" }
func randomKey(string) string   { return rand.Text() }

var charge = step("charge", sameKey, once.KeyLifetime(24*time.Hour))

// ship asks for its shipments at lookIn.
func ship(lookIn string) work {
	return func(ctx context.Context, p *crashtest.Process) error {
		return step("shipment", noKey, once.Lookup(func(ctx context.Context, _ string) (bool, bool, error) {
			found, err := call(ctx, p.Client, http.MethodGet, lookIn, "")
			return found, found, err
		}, 2*time.Hour))(ctx, p)
	}
}

func chargeAndShip(ctx context.Context, p *crashtest.Process) error {
	if err := charge(ctx, p); err != nil {
		return err
	}
	return ship("/shipments")(ctx, p)
}

func chargeWithoutStep(key func(string) string) work {
	return func(ctx context.Context, p *crashtest.Process) error {
		op, _ := idempotency.FromContext(ctx)
		_, err := call(ctx, p.Client, http.MethodPost, "/charges", key(op.ID))
		return err
	}
}

func TestANaiveHandlerFails(t *testing.T) {
	assert.Equal(t, []string{
		"killed right after POST /charges: 2 charges",
		"lost the reply after POST /charges: 2 charges",
		"killed after POST /charges, before the outcome of the request was stored: 2 charges",
	}, ofOneFault(failures(t, idempotency.Config{}, chargeWithoutStep(noKey), "/charges")))
}

func TestSubtleMistakesFail(t *testing.T) {
	const twoCharges = "killed after POST /charges, before step charge was recorded: 2 charges"
	for name, c := range map[string]struct {
		do         work
		path, want string
	}{
		"a random key":             {step("charge", randomKey, once.KeyLifetime(time.Hour)), "/charges", twoCharges},
		"Repeatable without a key": {step("charge", noKey, once.Repeatable()), "/charges", twoCharges},
		"a Lookup that cannot find": {ship("/parcels"), "/shipments",
			"killed after POST /shipments, before step shipment was recorded: 2 shipments"},
		"a KeyLifetime within the lease": {step("charge", sameKey, once.KeyLifetime(20*time.Second)), "/charges",
			"killed right after POST /charges: step charge is in doubt"},
		"no option": {step("charge", sameKey), "/charges", "killed right after POST /charges: step charge is in doubt, and no retry settles that"},
		"DoNotStore after a timeout": {func(ctx context.Context, p *crashtest.Process) error {
			_, err := once.Step(ctx, "charge", func(ctx context.Context, _ string) (bool, error) {
				ok, err := call(ctx, p.Client, http.MethodPost, "/charges", "")
				if err != nil {
					idempotency.DoNotStore(ctx)
				}
				return ok, err
			})
			return err
		}, "/charges", "lost the reply after POST /charges: 2 charges"},
		"a random name": {func(ctx context.Context, p *crashtest.Process) error {
			return step("charge"+rand.Text(), sameKey, once.Repeatable())(ctx, p)
		}, "/charge", "is recorded, but the last run did not reach it"},
	} {
		t.Run(name, func(t *testing.T) {
			var cfg idempotency.Config
			if name == "a random name" {
				cfg.StoreTimeout = 10 * time.Millisecond // for so long each retry waits for the old name to come
			}
			assert.Contains(t, strings.Join(failures(t, cfg, c.do, c.path), "\n"), c.want)
		})
	}
}

// The lease is 30 seconds and the settle time two hours, and nobody waits for them.
func TestARightHandlerPasses(t *testing.T) {
	cipher, err := keyring.New(make([]byte, 32))
	require.NoError(t, err)
	for name, config := range map[string]func(*testing.T) idempotency.Config{
		"memory": func(*testing.T) idempotency.Config { return idempotency.Config{} },
		"cipher": func(*testing.T) idempotency.Config { return idempotency.Config{Cipher: cipher} },
		"redis": func(t *testing.T) idempotency.Config {
			return idempotency.Config{Store: idempotency.NewRedisStore(testredis.Client(t, testredis.Shared(t)))}
		},
	} {
		t.Run(name, func(t *testing.T) {
			cfg, trials := config(t), 0
			crashtest.Run(t, func(t *testing.T) crashtest.Scenario {
				if !strings.Contains(t.Name(), "and_then") {
					trials++
				}
				return scenario(cfg, chargeAndShip, "/charges", "/shipments")
			})
			assert.Equal(t, 1+4*8+1, trials, "one without a fault, four for each call, and one for the answer")
		})
	}
}

func TestAStoreThatIsNoNotebook(t *testing.T) {
	cfg := idempotency.Config{Store: struct{ idempotency.Store }{idempotency.NewMemoryStore()}}
	assert.Empty(t, failures(t, cfg, chargeWithoutStep(sameKey), "/charges"))
	assert.Contains(t, failures(t, cfg, chargeWithoutStep(randomKey), "/charges"), "killed right after POST /charges: 2 charges")

	cfg.OnAbandoned = idempotency.AbandonedReject
	assert.Contains(t, strings.Join(failures(t, cfg, chargeWithoutStep(sameKey), "/charges"), "\n"),
		"killed right after POST /charges: the operation is unfinished")
}

func TestAHandlerThatDeclaresNothingIsLeftInDoubt(t *testing.T) {
	found := strings.Join(failures(t, idempotency.Config{OnAbandoned: idempotency.AbandonedReject}, chargeWithoutStep(noKey), "/charges"), "\n")
	assert.Regexp(t, "killed right after the request was claimed: the request is unfinished.*RerunHandler", found)
}

func TestAllowDoubtLeavesItToTheCheck(t *testing.T) {
	doubts := map[string]int{}
	crashtest.Run(t, func(*testing.T) crashtest.Scenario {
		s := scenario(idempotency.Config{}, step("charge", noKey))
		s.AllowDoubt, s.Check = true, func(o crashtest.Outcome) error { doubts[o.Doubt]++; return nil }
		return s
	})
	assert.Equal(t, []string{"", "step charge is in doubt"}, slices.Sorted(maps.Keys(doubts)))
}

func TestParallelSteps(t *testing.T) {
	both := func(first work) work {
		return func(ctx context.Context, p *crashtest.Process) error {
			var errs [2]error
			var steps sync.WaitGroup
			steps.Go(func() { errs[0] = first(ctx, p) })
			steps.Go(func() { errs[1] = ship("/shipments")(ctx, p) })
			steps.Wait()
			return errors.Join(errs[:]...)
		}
	}
	assert.Empty(t, failures(t, idempotency.Config{}, both(charge), "/charges", "/shipments"))
	assert.Contains(t, failures(t, idempotency.Config{}, both(step("charge", noKey, once.Repeatable())), "/charges", "/shipments"),
		"killed right after POST /charges: 2 charges")
}

func TestTheDeadDoNothing(t *testing.T) {
	killed := 0
	crashtest.Run(t, func(t *testing.T) crashtest.Scenario {
		var started, deferred, cleanUps, late atomic.Int32
		var checked atomic.Bool
		s := scenario(idempotency.Config{}, func(ctx context.Context, p *crashtest.Process) error {
			started.Add(1)
			defer func() {
				deferred.Add(1)
				_ = recover()
				if checked.Load() {
					cleanUps.Add(1)
					_ = p.Do("clean-up", func() error { late.Add(1); return nil })
					_, _ = call(context.Background(), p.Client, http.MethodPost, "/charges", "")
				}
			}()
			return charge(ctx, p)
		}, "/charges")
		check, frozen := s.Check, int32(0)
		s.Check = func(o crashtest.Outcome) error {
			frozen = started.Load() - deferred.Load()
			if !strings.Contains(t.Name(), "and_then") {
				killed += int(frozen)
			}
			checked.Store(true)
			return check(o)
		}
		t.Cleanup(func() {
			assert.Equal(t, frozen, cleanUps.Load(), "the killed code ends after the check")
			assert.Zero(t, late.Load())
			assert.NoError(t, check(crashtest.Outcome{Status: http.StatusOK}))
		})
		return s
	})
	assert.Equal(t, 6, killed, "before and after the mark, the call and the result")
}

// It looks before it charges again, but a recovery forgets to leave the reference that it looks for.
func TestASecondCrashFindsAMistakeInTheRecovery(t *testing.T) {
	testenv.Slow(t)
	found := crashtest.Failures(t, func(*testing.T) crashtest.Scenario {
		s := scenario(idempotency.Config{}, func(ctx context.Context, p *crashtest.Process) (err error) {
			path, charged := "/charges/1", false
			if op, _ := idempotency.FromContext(ctx); op.Recovered {
				charged, err = call(ctx, p.Client, http.MethodGet, path, "")
				path = "/charges"
			}
			if !charged && err == nil {
				if _, err = call(ctx, p.Client, http.MethodPost, path, ""); err != nil {
					panic(err) // the outcome is unknown
				}
			}
			return err
		}, "/charges")
		s.OneFault = false
		return s
	})
	assert.Equal(t, []string{"killed right after the request was claimed, and then killed right after POST /charges: 2 charges"}, found)
}

func TestARealServerAndARandomPath(t *testing.T) {
	found := crashtest.Failures(t, func(t *testing.T) crashtest.Scenario {
		var charges atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { charges.Add(1) }))
		t.Cleanup(server.Close)
		return crashtest.Scenario{
			Call: func(_ context.Context, p *crashtest.Process) error {
				resp, err := p.Client.Post(server.URL+"/charges/"+rand.Text()+"?token=secret", "text/plain", strings.NewReader("25"))
				if err != nil {
					return err
				}
				return resp.Body.Close()
			},
			Check: func(o crashtest.Outcome) error {
				if n := charges.Load(); n != 1 {
					return fmt.Errorf("%d charges", n)
				}
				return o.Err
			},
		}
	})
	require.Len(t, found, 3)
	assert.Regexp(t, `^killed after POST /charges/\w+, before the caller was answered: 2 charges$`, found[2])
}

func TestEachAttemptGetsTheWholeRequest(t *testing.T) {
	request := httptest.NewRequest(http.MethodPost, "/", strings.NewReader("a body"))
	crashtest.Run(t, func(*testing.T) crashtest.Scenario {
		return crashtest.Scenario{
			Request: request,
			Handler: func(*crashtest.Process) (http.Handler, error) {
				return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }), nil
			},
			Check: func(o crashtest.Outcome) error {
				if o.Body != "a body" {
					return fmt.Errorf("the body %q", o.Body)
				}
				return nil
			},
		}
	})
}

func TestMistakesInTheScenario(t *testing.T) {
	nothing := func(context.Context, *crashtest.Process) error { return nil }
	for want, change := range map[string]func(*crashtest.Scenario){
		"set one of Scenario.Handler and Scenario.Call": func(s *crashtest.Scenario) { s.Call = nothing },
		"Scenario.Request go together":                  func(s *crashtest.Scenario) { s.Request = nil },
		"Scenario.Signal needs Scenario.Guard":          func(s *crashtest.Scenario) { s.Signal = nothing },
		"Scenario.Check is nil":                         func(s *crashtest.Scenario) { s.Check = nil },
		"with no fault: status 400":                     func(s *crashtest.Scenario) { s.Request.Header.Del("Idempotency-Key") },
		"Scenario.Handler has failed: no config": func(s *crashtest.Scenario) {
			s.Handler = func(*crashtest.Process) (http.Handler, error) { return nil, errors.New("no config") }
		},
	} {
		found := crashtest.Failures(t, func(*testing.T) crashtest.Scenario {
			s := scenario(idempotency.Config{}, nothing)
			change(&s)
			return s
		})
		assert.Len(t, found, 1)
		assert.Contains(t, cmp.Or(found...), want)
	}
}
