package once_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/admin"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/once"
)

var paymentRequired = status(http.StatusPaymentRequired).answer

func TestRefusalUndoesFinishedStepsLastFirst(t *testing.T) {
	everywhere(t, func(t *testing.T, s *shop) {
		const all = "reserve charge mail ship refund release"
		s.will("ship", declines, declines)
		steps := inOrder(s.takePayment(), s.step("mail"), s.step("ship", s.undo("recall")))
		p := s.function(steps)
		for range 2 {
			p.isRefused(t, errDeclined)
			s.did(all)
		}
		handler := s.site(inOrder(ignoring(steps), paymentRequired))
		for _, replayed := range []bool{false, true} {
			assert.Equal(t, reply{http.StatusPaymentRequired, "Payment Required\n", replayed}, handler.post("k", ""))
			s.did(all + " " + all)
		}
		assert.Empty(t, s.onCall().doubts())
	})
}

func TestNothingButARefusalUndoes(t *testing.T) {
	for name, ending := range map[string]work{
		"a result": script(), "an error": timesOut, "a panic": panics, "DoNotStore": doesNothing,
		"a refusal joined with an error": func(context.Context) error { return errors.Join(once.Final(errDeclined), errTimeout) },
		"a step's refusal, put up with":  ignoring((&effect{name: "coupon", work: declines}).do),
		"429":                            status(http.StatusTooManyRequests).answer,
		"402 after DoNotStore":           inOrder(saysDoNotStore, paymentRequired),
	} {
		inMemory(t, name, func(t *testing.T, s *shop) {
			survive(func() { _, _ = s.function(inOrder(s.takePayment(), ending)).pay(t, "k") })
			survive(func() { s.site(inOrder(s.takePayment(), ending)).post("k", "") })
			s.did("reserve charge reserve charge")
		})
	}
}

func TestRefusalUndoesTheStepsOfEarlierRuns(t *testing.T) {
	anywhere(t, func(t *testing.T, s *shop) {
		p := s.function(inOrder(s.takePayment(), script(timesOut, declines)))
		p.isNoAnswer(t)
		p.isRefused(t, errDeclined)
		s.did("reserve charge refund release")
	})
}

func TestRefusedOperationNeverGoesForwardAgain(t *testing.T) {
	for name, ship := range map[string]func(*shop) work{
		"a new step": func(s *shop) work { return s.step("ship") },
		"a new call": func(s *shop) work { return calls(newPayer(s.t, once.Config{}, s.step("ship")), 1) },
		"a result":   func(*shop) work { return script() },
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(t *testing.T, s *shop) {
				const all = "reserve charge refund refund release"
				s.will("refund", panics, nil, panics)
				flow := func(refusal work) work {
					return inOrder(s.takePayment(once.KeyLifetime(day)), script(refusal), ship(s))
				}
				p := s.function(flow(declines)) // the reason has gone by the second run
				survive(func() { _, _ = p.pay(t, "k") })
				p.isRefused(t, errDeclined)
				s.did(all)

				handler := s.site(flow(paymentRequired))
				survive(func() { handler.post("k", "") })
				for range 2 {
					r := handler.post("k", "")
					assert.Equal(t, "402 Payment Required\n", fmt.Sprint(r.status, " ", r.body))
				}
				s.did(all + " " + all)
			})
		})
	}
}

func TestUndoHasItsOwnKeyAndOptions(t *testing.T) {
	anywhere(t, func(t *testing.T, s *shop) {
		s.will("refund", timesOut)
		flow := inOrder(s.takePayment(once.KeyLifetime(day)), declines)
		s.function(flow).isNoAnswer(t)
		s.did("reserve charge refund")
		assert.ErrorIs(t, s.finish(flow), errDeclined)
		s.did("reserve charge refund refund release")
		refunds := s.keys["refund"]
		assert.Equal(t, refunds[0], refunds[1])
		assert.NotContains(t, slices.Concat(s.keys["charge"], s.keys["reserve"], s.keys["release"]), refunds[0])
	})
}

func TestUndoHasItsOwnTransaction(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, source testdb.Source) {
		l := newLedger(t, source)
		s := newShop(t, l.store, nil)
		s.will("refund", writes("refund"))
		s.will("release", inOrder(writes("release"), timesOut), writes("release"))
		p := s.function(inOrder(s.takePayment(), writes("order"), declines))
		counts := func() []int { return []int{l.count(t, "order"), l.count(t, "refund"), l.count(t, "release")} }
		p.isNoAnswer(t)
		assert.Equal(t, []int{0, 1, 0}, counts())
		p.isRefused(t, errDeclined)
		assert.Equal(t, []int{0, 1, 1}, counts())
	})
}

func TestLaterRunOfARefusedOperationCommitsNothingOfItsOwn(t *testing.T) {
	l := newLedger(t, testdb.SQLite(t))
	s := newShop(t, l.store, nil)
	s.will("refund", timesOut)
	p := s.function(inOrder(s.takePayment(once.Repeatable()), script(declines), writes("order")))
	p.isNoAnswer(t)
	p.isRefused(t, errDeclined)
	assert.Zero(t, l.count(t, "order"))
}

func TestUndoOfAHandlerIsListedUntilItsRetry(t *testing.T) {
	anywhere(t, func(t *testing.T, s *shop) {
		s.will("refund", timesOut)
		handler := s.site(inOrder(s.takePayment(once.KeyLifetime(day)), paymentRequired))
		handler.post("k", "").isOutcomeUnknown(t)
		assert.Equal(t, "k", s.onCall().doubt().Key)
		assert.Equal(t, http.StatusPaymentRequired, handler.post("k", "").status)
		s.did("reserve charge refund refund release")
		assert.Empty(t, s.onCall().doubts())
	})
}

func TestRefusalThatIsFlushedWaitsForItsUndos(t *testing.T) {
	s := newShop(t, idempotency.NewMemoryStore(), nil)
	s.will("refund", timesOut)
	handler := s.site(nil)
	handler.handler = handler.mw.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = s.takePayment(once.Repeatable())(r.Context())
		http.Error(w, "declined", http.StatusPaymentRequired)
		_ = http.NewResponseController(w).Flush()
	}))
	handler.post("k", "").isOutcomeUnknown(t)
	assert.Equal(t, http.StatusPaymentRequired, handler.post("k", "").status)
	s.did("reserve charge refund refund release")
}

func TestUndoOutlivesItsCaller(t *testing.T) {
	inMemory(t, "cancelled", func(t *testing.T, s *shop) {
		ctx, cancel := context.WithCancel(t.Context())
		s.will("refund", func(ctx context.Context) error { cancel(); return takes(time.Second)(ctx) })
		flow := inOrder(s.takePayment(), declines)
		_ = calls(s.function(flow), 100)(ctx)
		assert.ErrorIs(t, s.finish(flow), errDeclined)
		s.did("reserve charge refund release")
	})
}

func TestStepInDoubtIsSettledBeforeAnythingIsUndone(t *testing.T) {
	for name, c := range map[string]struct {
		repeat work
		want   string
	}{
		"it took effect": {script(), "reserve charge charge refund release"},
		"it was refused": {declines, "reserve charge charge release"},
	} {
		t.Run("by its options, "+name, func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *shop) {
				s.will("charge", timesOut, c.repeat)
				p := s.function(inOrder(ignoring(s.takePayment()), declines))
				p.isNoAnswer(t)
				s.did("reserve charge")
				p.isRefused(t)
				s.did(c.want)
			})
		})
	}
	for want, verdict := range map[string]func(operator){
		"reserve charge refund release": func(o operator) { o.confirms("charge", `"done"`) },
		"reserve charge release":        func(o operator) { o.fails(o.doubt().ID, "charge") },
	} {
		t.Run("by an operator, "+want, func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *shop) {
				s.will("charge", timesOut)
				flow := inOrder(s.step("reserve", s.undo("release")), ignoring(s.step("charge", s.undo("refund"))), declines)
				p := s.function(flow)
				for range 2 {
					p.isNoAnswer(t)
				}
				s.did("reserve charge")
				verdict(s.onCall())
				assert.ErrorIs(t, s.finish(flow), errDeclined)
				s.did(want)
			})
		})
	}
}

func TestUndoNeverGuessesALostResult(t *testing.T) {
	inMemory(t, "too large", func(t *testing.T, s *shop) {
		cfg := s.config()
		cfg.MaxResponseBytes = 3
		p := newPayer(t, cfg, inOrder(ignoring(s.step("charge", s.undo("refund"))), script(timesOut), declines))
		p.isNoAnswer(t)
		p.isNoAnswer(t)
		s.did("charge")
		assert.Contains(t, s.onCall().doubt().Summary, "charge")
	})
}

// stuckUndo returns the name under which the operator sees the undo of the charge.
func stuckUndo(t *testing.T, op admin.Operation) string {
	t.Helper()
	i := slices.IndexFunc(op.Steps, func(s admin.Step) bool { return s.State == admin.StepInDoubt || s.State == admin.StepDeclined })
	require.GreaterOrEqual(t, i, 0, "%+v", op.Steps)
	assert.Contains(t, op.Summary, "charge")
	return op.Steps[i].Name
}

func TestUndoThatCannotGoOnWaitsForAnOperator(t *testing.T) {
	for name, c := range map[string]struct {
		refund  work
		verdict func(o operator, undo string)
		want    string
		keys    int
	}{
		"refused, and tried again":    {declines, operator.clears, "refund refund release", 2},
		"in doubt, and tried again":   {timesOut, operator.clears, "refund refund release", 1},
		"refused, and done by hand":   {declines, func(o operator, undo string) { o.confirms(undo, "") }, "refund release", 1},
		"in doubt, and then is found": {timesOut, func(o operator, undo string) { o.confirms(undo, "") }, "refund release", 1},
	} {
		t.Run(name, func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *shop) {
				s.will("refund", c.refund)
				soldOut := errors.New("sold out")
				flow := inOrder(s.takePayment(), func(context.Context) error { return once.Final(soldOut) })
				p := s.function(flow)
				for range 2 {
					p.isNoAnswer(t)
				}
				assert.ErrorIs(t, p.get(t), idempotency.ErrOutcomeUnknown)
				assert.Len(t, s.keys["refund"], 1, "the charge's KeyLifetime is not the refund's")

				c.verdict(s.onCall(), stuckUndo(t, s.onCall().doubt()))
				assert.ErrorIs(t, s.finish(flow), soldOut)
				s.did("reserve charge " + c.want)
				assert.Len(t, slices.Compact(s.keys["refund"]), c.keys)
				assert.Empty(t, s.onCall().doubts())
			})
		})
	}
}

func TestUndoThatALaterRunCannotReachIsListed(t *testing.T) {
	for name, later := range map[string]func(*shop) work{
		"it refuses earlier": func(*shop) work { return declines },
		"the Undo has gone":  func(s *shop) work { return inOrder(s.step("charge"), declines) },
	} {
		t.Run(name, func(t *testing.T) {
			anywhere(t, func(t *testing.T, s *shop) {
				s.function(inOrder(s.step("charge", s.undo("refund")), timesOut)).isNoAnswer(t)
				s.function(later(s)).isNoAnswer(t)
				s.did("charge")
				assert.Contains(t, s.onCall().doubt().Summary, "charge")
			})
		})
	}
}

func TestUndoOfTheWrongTypeIsRefusedBeforeItsStep(t *testing.T) {
	s := newShop(t, idempotency.NewMemoryStore(), nil)
	for key, undo := range map[string]once.StepOption{
		"another type": once.Undo(func(context.Context, string, int) error { return nil }),
		"nil":          once.Undo[string](nil),
		"a bad option": s.undo("refund", once.KeyLifetime(86400)),
		"an Undo's":    s.undo("refund", s.undo("charge again")),
		"GiveUpAfter":  once.GiveUpAfter(day),
	} {
		assert.ErrorIs(t, s.function(s.step("charge", undo)).failure(t, key), idempotency.ErrInvalidConfig, key)
	}
	s.did("")
}

func TestGiveUpAfter(t *testing.T) {
	t.Run("Run undoes what is unfinished", func(t *testing.T) {
		anywhere(t, func(t *testing.T, s *shop) {
			flow, giveUp := inOrder(s.takePayment(), timesOut), once.GiveUpAfter(2*time.Second)
			_, _ = s.function(flow, giveUp).pay(t, "k")
			assert.ErrorIs(t, s.finish(flow, giveUp), once.ErrFinal)
			s.did("reserve charge refund release")
			assert.Empty(t, s.onCall().doubts())
		})
	})
	giveUp := once.GiveUpAfter(3 * day)
	inMemory(t, "also when the attempts are used up by then", func(t *testing.T, s *shop) {
		p := newPayer(t, once.Config{Store: s.store, MaxAttempts: 2}, inOrder(s.takePayment(), timesOut), once.GiveUpAfter(time.Hour))
		p.isNoAnswer(t)
		p.run(t)
		time.Sleep(59 * time.Minute)
		p.ran(t, 3, 2)
		s.did("reserve charge")
		time.Sleep(5 * time.Minute)
		s.did("reserve charge refund release")
		p.isRefused(t)
	})
	inMemory(t, "also while it waits", func(t *testing.T, s *shop) {
		p := s.function(inOrder(s.takePayment(), awaits("paid", 30*day)), giveUp)
		p.fails(t, "k", once.ErrWaiting)
		time.Sleep(3*day - time.Minute)
		p.run(t)
		time.Sleep(5 * time.Minute)
		s.did("reserve charge refund release")
	})
	inMemory(t, "a late retry does not go on", func(t *testing.T, s *shop) {
		p := s.function(inOrder(s.takePayment(), script(timesOut), s.step("ship")), giveUp)
		p.isNoAnswer(t)
		time.Sleep(3*day + time.Minute)
		p.isRefused(t)
		s.did("reserve charge refund release")
	})
	inMemory(t, "a step in doubt is not guessed at", func(t *testing.T, s *shop) {
		s.will("ship", timesOut)
		p := s.function(inOrder(s.takePayment(), s.step("ship")), giveUp)
		p.isNoAnswer(t)
		time.Sleep(3 * day)
		p.run(t)
		time.Sleep(time.Hour)
		p.isNoAnswer(t)
		s.did("reserve charge ship")
		s.onCall().clears("ship")
		time.Sleep(time.Hour)
		s.did("reserve charge ship refund release")
	})
	inMemory(t, "nor is a run without steps", func(t *testing.T, s *shop) {
		p := s.function(timesOut, giveUp)
		p.isNoAnswer(t)
		time.Sleep(3 * day)
		p.run(t)
		time.Sleep(time.Hour)
		p.isNoAnswer(t)
		assert.Len(t, s.onCall().doubts(), 1)
	})
	inMemory(t, "a result stands", func(t *testing.T, s *shop) {
		p := s.function(s.takePayment(), giveUp)
		first := p.mustPay(t, "k")
		time.Sleep(4 * day)
		assert.Equal(t, first, p.mustPay(t, "k"))
		s.did("reserve charge")
	})
}

func TestFailOfAStepGivesItAFinalError(t *testing.T) {
	anywhere(t, func(t *testing.T, s *shop) {
		s.will("ship", timesOut)
		flow := inOrder(s.takePayment(), s.step("ship", s.undo("recall")))
		s.function(flow).isNoAnswer(t)
		s.onCall().fails(s.onCall().doubt().ID, "ship")
		err := s.finish(flow)
		assert.ErrorIs(t, err, once.ErrFinal)
		assert.NotContains(t, err.Error(), "fraud", "the operator's reason is not for the customer")
		s.did("reserve charge ship refund release")
		assert.Empty(t, s.onCall().doubts())
	})
}

func TestFailOfAnOperationRefusesAndUndoesIt(t *testing.T) {
	everywhere(t, func(t *testing.T, s *shop) {
		flow := func() work { return inOrder(s.takePayment(), script(timesOut), s.step("ship")) }
		function := flow()
		s.function(function).isNoAnswer(t)
		s.onCall().fails(s.onCall().doubt().ID, "")
		assert.ErrorIs(t, s.finish(function), once.ErrFinal)
		s.did("reserve charge refund release")

		handler := s.site(flow())
		handler.post("k", "")
		s.onCall().fails(s.onCall().doubt().ID, "")
		first := handler.post("k", "")
		assert.Equal(t, 4, first.status/100)
		assert.NotContains(t, first.body, idempotency.ErrOutcomeUnknown.Code)
		assert.Equal(t, first.body, handler.post("k", "").body)
		s.did("reserve charge refund release reserve charge refund release")
		assert.Empty(t, s.onCall().doubts())
	})
}

func TestFailNeverRunsWorkThatHasNoSteps(t *testing.T) {
	inMemory(t, "a function", func(t *testing.T, s *shop) {
		p := s.function(timesOut)
		p.isNoAnswer(t)
		s.onCall().fails(s.onCall().doubt().ID, "")
		p.isRefused(t)
		p.ran(t, 1, 0)
	})
	inMemory(t, "a handler", func(t *testing.T, s *shop) {
		handler := s.site(panics)
		survive(func() { handler.post("k", "") })
		s.onCall().fails(s.onCall().doubt().ID, "")
		assert.Equal(t, 4, handler.post("k", "").status/100)
		assert.EqualValues(t, 1, handler.runs.Load())
	})
}
