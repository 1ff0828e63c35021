package crashtest_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/crashtest"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/keyring"
	"github.com/idempotency/idempotency/once"
)

// A shop has an order that charges, waits for the payment, and ships.
type shop struct {
	cipher       idempotency.Cipher
	refundOption []once.StepOption
	refundKey    func(string) string
	courier      work
	prepaid      bool // it does not wait
}

func (s shop) start(p *crashtest.Process) (*once.Guard, *once.Func[int, bool], error) {
	guard, err := once.New(once.Config{Store: p.Store, Logger: p.Logger, Cipher: s.cipher})
	if err != nil {
		return nil, nil, err
	}
	refund := once.Undo(func(ctx context.Context, key string, _ bool) error {
		_, err := call(ctx, p.Client, http.MethodPost, "/refunds", s.refundKey(key))
		return err
	}, s.refundOption...)
	return guard, once.Define(guard, "order", func(ctx context.Context, _ int) (bool, error) {
		if err := step("charge", sameKey, once.KeyLifetime(24*time.Hour), refund)(ctx, p); err != nil {
			return false, err
		}
		if s.prepaid {
			return true, s.courier(ctx, p)
		} else if _, err := once.Await[bool](ctx, "paid", 30*24*time.Hour); err != nil {
			return false, err
		}
		return true, s.courier(ctx, p)
	}, once.Repeatable()), nil
}

// scenario expects the order to end with one POST to the path after its charge, unless it never began.
func (s shop) scenario(pays bool, path string) crashtest.Scenario {
	provider := new(fakeProvider)
	return crashtest.Scenario{
		Remote: provider, OneFault: !testenv.Full(),
		Call: func(ctx context.Context, p *crashtest.Process) error {
			_, order, err := s.start(p)
			if err == nil {
				_, err = order.Do(ctx, "ann", "cart", 2500)
			}
			return err
		},
		Guard: func(p *crashtest.Process) (*once.Guard, error) {
			guard, _, err := s.start(p)
			return guard, err
		},
		Signal: func(ctx context.Context, p *crashtest.Process) error {
			_, order, err := s.start(p)
			if err == nil && pays {
				err = order.Signal(ctx, "ann", "cart", "paid", true)
			}
			return err
		},
		Check: func(crashtest.Outcome) error {
			if n := provider.count("/charges"); n > 1 || provider.count(path) != n || len(provider.paths) != 2*n {
				return fmt.Errorf("the provider has %v", provider.paths)
			}
			return nil
		},
	}
}

func refuses(context.Context, *crashtest.Process) error { return once.Final(errors.New("too heavy")) }

func TestRunEndsAnOrderThatNobodyRetries(t *testing.T) {
	cipher, err := keyring.New(make([]byte, 32))
	require.NoError(t, err)
	for name, c := range map[string]struct {
		cipher  idempotency.Cipher
		courier work
		pays    bool
		path    string
	}{
		"shipped":            {nil, ship("/shipments"), true, "/shipments"},
		"refused, encrypted": {cipher, refuses, true, "/refunds"},
		"never paid":         {nil, ship("/shipments"), false, "/refunds"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, ended := shop{c.cipher, []once.StepOption{once.KeyLifetime(24 * time.Hour)}, sameKey, c.courier, false}, 0
			trials := 0
			crashtest.Run(t, func(t *testing.T) crashtest.Scenario {
				scenario := s.scenario(c.pays, c.path)
				t.Cleanup(func() { trials++; ended += scenario.Remote.(*fakeProvider).count(c.path) })
				return scenario
			})
			assert.InDelta(t, trials, ended, 3, "only a fault at the first claim keeps an order from beginning")
		})
	}
}

func TestRunIsKilledWhileItRecoversAnUndo(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	s, twice := shop{nil, []once.StepOption{once.KeyLifetime(24 * time.Hour)}, sameKey, refuses, true}, 0
	crashtest.Run(t, func(t *testing.T) crashtest.Scenario {
		twice += strings.Count(t.Name(), "and_then_killed_right_after_POST_/refunds")
		scenario := s.scenario(false, "/refunds")
		scenario.OneFault = false
		return scenario
	})
	assert.Positive(t, twice)
}

func TestMistakesInAnUndoFail(t *testing.T) {
	t.Parallel()
	for want, s := range map[string]shop{
		"killed right after POST /refunds: the undo of step charge is in doubt":           {refundKey: sameKey},
		"killed right after POST /refunds: the provider has [/charges /refunds /refunds]": {refundKey: noKey, refundOption: []once.StepOption{once.Repeatable()}},
	} {
		s.courier, s.prepaid = refuses, true
		found := crashtest.Failures(t, func(*testing.T) crashtest.Scenario {
			scenario := s.scenario(true, "/refunds")
			scenario.OneFault = true
			return scenario
		})
		assert.Contains(t, strings.Join(found, "\n"), want)
	}
}

func TestASignalThatKeepsFailingIsReported(t *testing.T) {
	found := crashtest.Failures(t, func(*testing.T) crashtest.Scenario {
		s := shop{refundKey: sameKey}.scenario(true, "/shipments")
		s.Signal = func(context.Context, *crashtest.Process) error { return errors.New("a wrong signature") }
		return s
	})
	assert.Contains(t, strings.Join(found, "\n"), "a wrong signature")
}
