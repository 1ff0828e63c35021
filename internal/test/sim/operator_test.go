package sim

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/admin"
)

// An operator settles what the list shows, with the truth from the provider. Its view is often old by then.
type operator struct {
	*process
	admin *admin.Admin
	dice  dice
}

func (w *world) newAdmin(s idempotency.Store) *admin.Admin {
	return must(admin.New(admin.Config{Store: s, Cipher: w.cipher, Logger: slog.New(slog.DiscardHandler)}))
}

func newOperator(w *world, name string) *operator {
	p := w.newProcess(name, notAServer)
	return &operator{p, w.newAdmin(p.link()), w.dice(name)}
}

// work looks at the list at the same times as the other operator, so that the two do race.
func (o *operator) work() {
	defer o.cancel()
	for shift := newDice(o.seed, 0, "shift"); ; {
		next := (o.now()/(3*o.lease) + 1) * 3 * o.lease
		if !sleep(o.over, next-o.now()+shift.upTo(o.latency)) {
			return
		}
		var doubts []admin.Operation
		for op, err := range o.admin.InDoubt(o.over) {
			if err == nil {
				doubts = append(doubts, op)
			}
		}
		doubts = append(doubts, o.readLog()...)
		if o.strikes(&o.dice, 4) {
			sleep(o.over, o.dice.upTo(2*o.lease))
		}
		for _, op := range doubts {
			if o.over.Err() == nil {
				o.settle(op)
			}
		}
		if k := pick(&o.dice, o.works...); o.strikes(&o.dice, o.codeFaults) && !k.isBare() { // a customer calls to cancel
			if op, err := o.admin.Inspect(o.over, o.idOf(k)); err == nil {
				o.fail(op, k)
			}
		}
	}
}

// readLog returns the requests that only the log names: AbandonedReject refuses them, though their only steps are completed functions.
func (o *operator) readLog() (refused []admin.Operation) {
	for _, k := range o.works {
		if o.rejects && k.isRequest && k.hasCalls() {
			if op, err := o.admin.Inspect(o.over, o.idOf(k)); err == nil && op.State == admin.StateAbandoned && !op.InDoubt {
				refused = append(refused, op)
			}
		}
	}
	return refused
}

// workOf undoes what plan has made of a work's number.
func (w *world) workOf(op admin.Operation) *work {
	pair, err := strconv.Atoi(strings.TrimPrefix(op.Key, "key-"))
	if err != nil { // a late Abandon has left an entry without a label
		return nil
	}
	return w.works[2*pair+int(op.Scope[len(op.Scope)-1]-'0')]
}

func (o *operator) settle(op admin.Operation) {
	k := o.workOf(op)
	if k == nil || op.State == admin.StateRunning || op.Signal != "" {
		return
	}
	// What a retry or Run can finish is mostly left to them, or nobody would notice if they did not.
	mustHelp := o.rejects || k.changes() || len(op.Reruns) >= maxAttempts || op.State == admin.StateCompleted || o.strikes(&o.dice, 6) ||
		slices.ContainsFunc(op.Verdicts, func(v admin.GivenVerdict) bool { return v.Kind == admin.KindFail && k.isBare() })
	for _, shown := range op.Steps {
		s := k.stepShown(shown)
		switch {
		case shown.State == admin.StepInDoubt && (mustHelp || !shown.Repeatable):
			o.settleStep(op, k, s, shown)
		case shown.Undoes != "" && shown.State == admin.StepDeclined:
			o.give(op, event{work: k, step: s, what: cleared}, admin.Verdict{Step: shown.Name})
		case shown.Undoes != "" && shown.Unreached && k.changes(): // it is undone by hand
			o.give(op, event{work: k, step: s, what: confirmed}, admin.Verdict{Step: shown.Name})
		default:
			continue
		}
		return
	}
	switch {
	case op.State == admin.StateCompleted:
		o.give(op, event{work: k, what: dismissed}, admin.Verdict{})
	case op.State == admin.StateCleared, op.State == admin.StateFailed, len(op.Steps) > 0 && !mustHelp:
	case k.isBare():
		o.settleBare(op, k, mustHelp)
	default:
		o.settleWhole(op, k)
	}
}

// stepShown returns a step without names for a call.
func (k *work) stepShown(shown admin.Step) *step {
	for _, s := range k.steps {
		if shown.Undoes != "" && slices.Contains(s.names[:], shown.Undoes) {
			return s.undo
		} else if slices.Contains(s.names[:], shown.Name) {
			return s
		}
	}
	return new(step)
}

// settleWhole is for an operation with no step in doubt. A Clear would let a renamed step run again under its other name,
// unless every server has Formerly.
func (o *operator) settleWhole(op admin.Operation, k *work) {
	mayRunAgain := slices.ContainsFunc(op.Steps, func(shown admin.Step) bool {
		s := k.stepShown(shown)
		return shown.State != admin.StepNotDone && s.isRenamed() && (!s.formerly || o.isStormy())
	})
	switch {
	case failIsPending(op) && !o.strikes(&o.dice, 2): // a Clear would take it back
	case op.State == admin.StateUndoing, !mayRunAgain && !o.dice.oneIn(5):
		o.give(op, event{work: k, what: cleared}, admin.Verdict{})
	case mayRunAgain && o.dice.oneIn(2):
		o.give(op, event{work: k, what: confirmed}, byHandVerdict(k, http.StatusCreated))
	default:
		o.fail(op, k)
	}
}

func failIsPending(op admin.Operation) bool {
	if op.State != admin.StateUndoing || len(op.Verdicts) == 0 {
		return false
	}
	last := op.Verdicts[len(op.Verdicts)-1]
	return last.Kind == admin.KindFail && last.Step == "" && !slices.ContainsFunc(op.Reruns, last.At.Before)
}

func (o *operator) fail(op admin.Operation, k *work) {
	var v admin.Verdict
	if k.isRequest {
		v = byHandVerdict(k, http.StatusPaymentRequired)
	}
	o.give(op, event{work: k, what: failed}, v)
}

func (o *operator) settleStep(op admin.Operation, k *work, s *step, shown admin.Step) {
	if shown.Operation != "" { // it is refused while the function has an operation to settle
		o.give(op, event{work: k, what: cleared}, admin.Verdict{Step: shown.Operation})
		return
	}
	if time.Since(shown.EndedAt) < o.settleTime {
		return
	}
	v, effect := admin.Verdict{Step: shown.Name}, o.search(s, shown.Key)
	switch {
	case effect == 0 && s.undoes == nil && op.State != admin.StateCompleted && o.dice.oneIn(4):
		o.give(op, event{work: k, step: s, what: failed}, v)
	case effect == 0:
		o.give(op, event{work: k, step: s, what: cleared}, v)
	case s.undoes != nil:
		o.give(op, event{work: k, step: s, what: confirmed}, v)
	default:
		v.Body = []byte(strconv.Itoa(effect))
		o.confirm(op, event{work: k, step: s}, v)
	}
}

func (o *operator) settleBare(op admin.Operation, k *work, mustHelp bool) {
	s := k.steps[0]
	switch {
	case time.Since(op.AbandonedAt) < o.settleTime, s.options[0]&(repeatable|lookedUp) != 0 && !mustHelp:
	case o.search(s, op.ID) != 0:
		o.confirm(op, event{work: k, step: s}, byHandVerdict(k, http.StatusCreated))
	case o.dice.oneIn(5):
		o.fail(op, k)
	default:
		o.give(op, event{work: k, step: s, what: cleared}, admin.Verdict{})
	}
}

func byHandVerdict(k *work, status int) admin.Verdict {
	v := admin.Verdict{Body: must(json.Marshal(receipt{k.number, byHand}))}
	if k.isRequest {
		v.Status = status
	}
	return v
}

// confirm sometimes clears by mistake first, and then tries to put that right before a run acts on it.
func (o *operator) confirm(op admin.Operation, e event, v admin.Verdict) {
	if e.what = confirmed; o.strikes(&o.dice, 4) {
		e.what = slipped
		if !o.give(op, e, admin.Verdict{Step: v.Step}) || !sleep(o.over, o.dice.upTo(o.lease/2)) {
			return
		}
		var err error
		op, err = o.admin.Inspect(o.over, op.ID)
		stillCleared := slices.ContainsFunc(op.Steps, func(s admin.Step) bool { return s.Name == v.Step && s.State == admin.StepNotDone })
		if e.what = replaced; err != nil || !stillCleared && (v.Step != "" || op.State != admin.StateCleared) {
			return
		}
	}
	o.give(op, e, v)
}

// give records a verdict unless it was surely refused, and reports whether it was surely stored.
func (o *operator) give(op admin.Operation, e event, v admin.Verdict) bool {
	v.By, v.Reason, v.Version = o.name, "as I found at "+o.now().String(), op.Version
	give := o.admin.Confirm
	switch e.what {
	case cleared, slipped:
		give = o.admin.Clear
	case failed:
		give = o.admin.Fail
	}
	e.kind, e.id, e.at = judged, op.ID, o.now()
	switch err := give(o.over, op.ID, v); {
	case errors.Is(err, admin.ErrChanged), errors.Is(err, admin.ErrNotInDoubt), errors.Is(err, admin.ErrNotFound), errors.Is(err, admin.ErrInvalidVerdict):
	case err == nil:
		e.key = op.Version
		fallthrough
	default:
		e.until = o.now()
		o.record(e)
	}
	return e.key != ""
}
