package once_test

// Steps and functions within a handler.

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/teststore"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/store"
)

func ignoring(work func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error { _ = work(ctx); return nil }
}

func TestWhichStatusEndsAnOperationWithSteps(t *testing.T) {
	for code, ends := range map[status]struct{ done, inDoubt bool }{
		200: {true, true}, 303: {true, true}, 402: {true, false}, 404: {true, false}, 409: {true, false}, 408: {}, 425: {}, 429: {}, 500: {}, 503: {},
	} {
		for work, want := range map[*effect]bool{{name: "charge"}: ends.done, {name: "charge", work: timesOut}: ends.inDoubt} {
			s := newSite(t, idempotency.Config{CacheStatuses: idempotency.ServerError}, inOrder(ignoring(work.do), code.answer))
			if first := s.post("k", ""); work.work == nil || code/100 != 4 {
				assert.EqualValues(t, code, first.status)
			}
			assert.Equal(t, want, s.post("k", "").replayed, "%d", code)
			assert.Equal(t, http.StatusUnprocessableEntity, s.post("k", "another").status, "the key is never free")
			assert.Equal(t, 1, work.attempts())
		}
	}
}

func TestNothingFreesTheKeyOnceAStepHasBegun(t *testing.T) {
	teststore.On(t, teststore.Any, func(t *testing.T, b teststore.Backend) {
		step := effect{name: "charge"}
		s := newSite(t, idempotency.Config{Store: b.Store(t)}, inOrder(script(nil, doesNothing), step.do, script(doesNothing)))
		reject := newSite(t, idempotency.Config{Store: b.Store(t), OnAbandoned: idempotency.AbandonedReject}, panics)
		for range 2 { // after the step, and in a later run before it
			assert.Equal(t, http.StatusInternalServerError, s.post("k", "").status)
			assert.Contains(t, reject.post("k", "").body, idempotency.ErrOutcomeUnknown.Code)
			assert.ErrorContains(t, s.mw.Forget(t.Context(), s.mw.ID("global:", "k")), "admin")
		}
		assert.Equal(t, http.StatusOK, s.post("k", "").status)
		assert.Equal(t, 1, step.attempts())
	})
}

func inspect(t *testing.T, s idempotency.Store, id string) store.Entry {
	t.Helper()
	entry, err := s.(store.Notebook).Inspect(t.Context(), id)
	require.NoError(t, err)
	return entry
}

func TestWhatAnEndedOperationKeeps(t *testing.T) {
	teststore.On(t, teststore.All, func(t *testing.T, b teststore.Backend) {
		charge := func() func(context.Context) error { return (&effect{name: "charge"}).do }
		for key, c := range map[string]struct {
			work         func(context.Context) error
			notes        bool
			days         time.Duration
			listedAndLog string
		}{
			"no step":          {work: script(), days: 1},
			"went well":        {work: charge(), notes: true, days: 1},
			"no step, crashed": {work: func(context.Context) error { panic("crash") }, notes: true, days: 30},
			"ran twice":        {work: inOrder(charge(), script(timesOut)), notes: true, days: 1},
			"unfinished":       {work: inOrder(charge(), timesOut), notes: true, days: 30},
			"step in doubt":    {work: ignoring((&effect{name: "mail", work: timesOut}).do), notes: true, days: 30, listedAndLog: "in_doubt=[mail]"},
			"cart expired":     {work: script(inOrder(charge(), timesOut), status(http.StatusGone).answer), notes: true, days: 30, listedAndLog: "unreached=[charge]"},
		} {
			st := b.Store(t)
			s := newSite(t, idempotency.Config{Store: st, DoubtDuration: 30 * day}, c.work)
			for range 2 {
				func() {
					defer func() { _ = recover() }()
					s.post(key, "")
				}()
			}
			entry := inspect(t, st, s.mw.ID("global:", key))
			assert.Equal(t, c.notes, entry.Label != "" || len(entry.Notes) > 0, key)
			assert.InDelta(t, c.days*day, entry.Expires.Sub(entry.Now), float64(time.Hour), key)
			assert.Equal(t, c.listedAndLog != "", entry.Listed, key)
			assert.Contains(t, s.log.String(), c.listedAndLog)
		}
	})
}

func calls(p *payer, amount int) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := p.Do(ctx, "user:1", "k", amount)
		return err
	}
}

func TestUnfinishedFunctionKeepsItsHandlerUnfinished(t *testing.T) {
	for name, cfg := range map[string]func() idempotency.Config{
		"with notes": func() idempotency.Config { return idempotency.Config{} },
		"without": func() idempotency.Config {
			return idempotency.Config{Store: plainStore{idempotency.NewMemoryStore()}, OnAbandoned: rerun}
		},
	} {
		for _, code := range []status{http.StatusInternalServerError, http.StatusBadRequest} {
			bubble(t, fmt.Sprint(name, int(code)), func(t *testing.T) {
				p := newPayer(t, once.Config{OnAbandoned: rerun}, script(timesOut))
				s := newSite(t, cfg(), func(ctx context.Context) error {
					if err := calls(p, 100)(ctx); err != nil {
						assert.ErrorIs(t, err, idempotency.ErrOutcomeUnknown)
						return code
					}
					return nil
				})
				assert.NotContains(t, []int{http.StatusOK, http.StatusBadRequest}, s.post("k", "").status)
				p.run(t)
				time.Sleep(time.Minute)
				p.ran(t, 2, 1)
				assert.Equal(t, http.StatusOK, s.post("k", "").status)
				p.ran(t, 2, 1)
			})
		}
	}
}

func TestAnswerToAMarkThatFailedIsNotStored(t *testing.T) {
	for name, first := range map[string]func(*testing.T) func(context.Context) error{
		"a step": func(*testing.T) func(context.Context) error { return (&effect{name: "charge"}).do },
		"a call": func(t *testing.T) func(context.Context) error { return calls(newPayer(t, once.Config{}, nil), 100) },
	} {
		bubble(t, name, func(t *testing.T) {
			down, work := newDownStore(), first(t)
			s := newSite(t, idempotency.Config{Store: down}, inOrder(script(down.fail), func(ctx context.Context) error {
				defer down.cut.Store(false)
				return work(ctx)
			}))
			assert.Equal(t, http.StatusInternalServerError, s.post("k", "").status)
			assert.Equal(t, http.StatusOK, s.post("k", "").status)
		})
	}
}

func TestFunctionThatHasEndedLetsItsHandlerDecline(t *testing.T) {
	for name, work := range map[string]func(context.Context) error{"final": declines, "nothing happened": doesNothing, "result": nil} {
		p := newPayer(t, once.Config{}, work)
		s := newSite(t, idempotency.Config{}, inOrder(ignoring(calls(p, 100)), ignoring(calls(p, 200)), status(http.StatusPaymentRequired).answer))
		s.post("k", "")
		assert.True(t, s.post("k", "").replayed, name)
		assert.Empty(t, s.log.String(), name)
	}
}

func TestHandlerRemembersAFunctionLongerThanItsRecordLasts(t *testing.T) {
	for limit, want := range map[int64]int{0: http.StatusOK, 5: http.StatusInternalServerError} {
		synctest.Test(t, func(t *testing.T) {
			p, amount := newPayer(t, once.Config{CacheDuration: day}, nil), 100
			var err error
			s := newSite(t, idempotency.Config{MaxResponseBytes: limit}, inOrder(func(ctx context.Context) error {
				err = inOrder(calls(p, amount), calls(p, amount))(ctx)
				return err
			}, script(timesOut)))
			s.post("k", "")
			time.Sleep(48 * time.Hour)
			amount = 200
			s.post("k", "")
			assert.ErrorIs(t, err, idempotency.ErrMismatch)
			amount = 100
			assert.Equal(t, want, s.post("k", "").status)
			assert.Equal(t, want != http.StatusOK, errors.Is(err, idempotency.ErrUnreplayable))
			p.ran(t, 1, 0)
		})
	}
}

func TestStepsInARequestWithoutARecord(t *testing.T) {
	teststore.On(t, teststore.Any, func(t *testing.T, b teststore.Backend) {
		step := effect{name: "charge"}
		s := newSite(t, idempotency.Config{Store: b.Store(t), IgnoreEmptyKey: true, DryRun: func(*http.Request) bool { return true }}, step.do)
		keys := map[string]bool{}
		for i, key := range []string{"", "", "k", "k", "k"} {
			assert.Equal(t, reply{status: http.StatusOK}, s.post(key, ""))
			keys[step.keys[i]] = true
		}
		assert.Len(t, keys, 5)
	})
}
