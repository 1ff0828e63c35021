package decide

import (
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"
)

// TestAnyOrderOfEvents plays each seed's attempts, lookups, updates, delays and crashes
// against a remote that counts executions. A failure names its seed, which repeats it.
func TestAnyOrderOfEvents(t *testing.T) {
	seeds := uint64(5_000)
	if os.Getenv("IDEMPOTENCY_FULL") == "1" {
		seeds = 1_000_000
	}
	seen := map[string]int{}
	for seed := range seeds {
		w := newWorld(t, seed, seen)
		for range 60 {
			pick(w, w.step, w.step, w.step, w.deliver, w.deliver, w.passTime, w.land, w.report, w.crash, w.grant, w.judge)()
		}
		w.drain()
	}
	for _, event := range []string{"resent with a key", "resent without a key", "replayed", "landed late", "granted", "obeyed", "kept trying", "ended terminal", "ended rejected", "ended unknown"} {
		if seen[event] < 50 {
			t.Errorf("only %d runs had the event %q, so the test proves little", seen[event], event)
		}
	}
}

type world struct {
	t    *testing.T
	seed uint64
	rand *rand.Rand
	seen map[string]int

	rules   Rules
	now     time.Time
	p       Progress
	allowed int // attempts, by MaxAttempts and grants

	inFlight   []time.Time // for each request still on its way, the latest that it can land
	unrecorded []func()    // what live processes have learned and not yet written

	// The remote.
	declines, async bool
	arrivals        int
	executions      int
	keyUntil        time.Time
}

func pick[T any](w *world, choices ...T) T { return choices[w.rand.IntN(len(choices))] }

func newWorld(t *testing.T, seed uint64, seen map[string]int) *world {
	w := &world{t: t, seed: seed, rand: rand.New(rand.NewPCG(seed, 0)), seen: seen, now: t0, p: Progress{State: Prepared, Created: t0}}
	w.rules = keyed
	w.rules.VerdictDelay = time.Minute
	w.rules.Lookup = pick(w, true, false)
	w.rules.MaxAttempts = pick(w, 1, 2, 5)
	w.allowed = w.rules.MaxAttempts
	w.rules.KeyLifetime = pick(w, 0, 10*time.Minute, time.Hour)
	w.rules.SendWithin = pick(w, 0, 0, 2*time.Minute)
	w.rules.KeepTryingFor = pick(w, 0, 0, 20*time.Minute)
	w.declines, w.async = pick(w, false, false, true), pick(w, false, true)
	return w
}

func (w *world) require(ok bool, promise string) {
	if !ok {
		w.t.Fatalf("seed %d: %s\n%+v\n%+v", w.seed, promise, w.rules, w.p)
	}
}

// set is every write to the journal.
func (w *world) set(p Progress, effect Effect) {
	old := w.p
	w.p = p
	w.require(old.State == p.State || old.State.Before(p.State), "the state went back")
	w.require(effect != Contradicts, "the truth contradicts a final state")
	w.require(p.known() != Terminal || w.executions == 1, "terminal, though nothing happened")
	w.require(p.known() != Rejected || w.declines || w.executions+len(w.inFlight) == 0, "rejected, though it may have happened")
}

func (w *world) step() {
	before := w.p
	p, step := w.rules.Take(w.p, w.now)
	w.set(p, Late)
	switch step {
	case Send:
		w.require(before.known().Before(Acknowledged), "sent after it was acknowledged")
		w.require(!before.Waiting(), "sent while a verdict waits")
		w.require(!before.Marked(), "sent during another attempt")
		if p.Attempts > w.allowed {
			w.require(w.now.Sub(t0) < w.rules.KeepTryingFor, "sent too often")
			w.seen["kept trying"]++
		}
		w.require(w.rules.SendWithin == 0 || w.now.Sub(t0) < w.rules.SendWithin, "sent stale")
		w.require(!w.now.Before(before.NotBefore), "sent during a pause")
		if w.arrivals+len(w.inFlight) > 0 {
			w.require(w.rules.Deadline(p, w.now).Before(before.FirstSent.Add(w.rules.KeyLifetime)), "sent after the remote may have forgotten the key")
			w.seen["resent with a key"]++
		} else if before.State == Unknown && w.rules.KeyLifetime == 0 {
			w.seen["resent without a key"]++
		}
		w.send(p.Attempts)
	case Obey:
		w.seen["obeyed"]++
		w.allowed = max(w.allowed, p.GrantedAfter+w.rules.MaxAttempts)
	case Ask:
		w.lookUp()
	default:
	}
}

func (w *world) send(attempt int) {
	var o Outcome
	switch w.rand.IntN(7) {
	case 0:
		o = Outcome{Category: Transport, Unsent: true, Withdrawn: pick(w, true, false)}
	case 1: // from a gateway, or from a remote that checks the balance before the key
		o = Outcome{Category: pick(w, Authentication, Validation, RateLimit, Server), RetryAfter: pick(w, 0, time.Minute)}
	case 2: // the request is lost
		o = Outcome{Category: Transport}
	case 3: // the request is slow
		w.inFlight = append(w.inFlight, w.now.Add(w.rules.SettleTime-1))
		o = Outcome{Category: pick(w, Transport, Server, InProgress)}
	case 4: // the reply is lost
		w.arrive(w.now)
		o = Outcome{Category: pick(w, Transport, Server), Source: pick(w, OwnRun, OwnRun, OnlyRun)}
	default:
		o = w.arrive(w.now)
	}
	o.Attempt, o.Backoff = attempt, pick(w, time.Second, 3*time.Second, time.Minute)
	w.unrecorded = append(w.unrecorded, func() { w.set(w.rules.Attempted(w.p, o, w.now)) })
}

func (w *world) arrive(at time.Time) Outcome {
	o := Outcome{Category: Success}
	w.arrivals++
	if at.Before(w.keyUntil) {
		o.Source = pick(w, OnlyRun, LatestRun)
		w.seen["replayed"]++
	} else {
		w.keyUntil = at.Add(w.rules.KeyLifetime)
		if !w.declines {
			w.executions++
			w.require(w.executions == 1, "executed twice")
		}
	}
	switch {
	case w.async:
		o.Category = Accepted
	case w.declines:
		o.Category = Validation
	}
	return o
}

func (w *world) outcome() State {
	if w.declines {
		return Rejected
	}
	return Terminal
}

// news is a true update, though perhaps an old one.
func (w *world) news() func() {
	state, sequence := w.outcome(), w.rand.Int64N(3)
	if w.async {
		state = pick(w, Acknowledged, state)
	}
	return func() { w.set(Learn(w.p, state, sequence, w.now)) }
}

func (w *world) lookUp() {
	if w.arrivals > 0 {
		w.unrecorded = append(w.unrecorded, w.news())
		return
	}
	attempts, asked := w.p.Attempts, w.now
	w.unrecorded = append(w.unrecorded, func() { w.set(w.rules.NotFound(w.p, attempts, asked), Late) })
}

func (w *world) report() {
	if w.arrivals > 0 && w.rand.IntN(4) == 0 {
		w.unrecorded = append(w.unrecorded, pick(w, w.news(), func() {
			w.set(Learn(w.p, pick(w, Prepared, Submitted, Unknown), 0, w.now))
		}))
	}
}

func (w *world) deliver() {
	if len(w.unrecorded) > 0 {
		i := w.rand.IntN(len(w.unrecorded))
		w.unrecorded[i]()
		w.unrecorded = slices.Delete(w.unrecorded, i, i+1)
	}
}

func (w *world) grant() {
	if w.rand.IntN(4) > 0 {
		return
	}
	p, granted := w.rules.Grant(w.p, time.Time{}, w.now)
	w.set(p, Late)
	if granted {
		w.allowed = p.Attempts + w.rules.MaxAttempts
		w.seen["granted"]++
	}
}

// judge is an operator who tells the truth about what has arrived, when no request is on its way.
func (w *world) judge() {
	verdict := pick(w, Clear, Fail)
	if w.arrivals > 0 {
		verdict = map[State]Verdict{Terminal: Confirm, Rejected: Fail}[w.outcome()]
	}
	unheardOf := verdict == Fail && w.async && w.arrivals > 0 && w.p.State != Acknowledged // its acknowledgement would be a conflict
	if w.rand.IntN(8) == 0 && !unheardOf && len(w.inFlight) == 0 && w.rules.Allows(w.p, verdict, false, w.now) {
		w.set(w.rules.Give(w.p, verdict, w.now), Late)
	}
}

func (w *world) crash() { w.unrecorded = nil }

func (w *world) land() {
	if len(w.inFlight) > 0 && w.rand.IntN(3) == 0 {
		w.landFirst(w.now)
	}
}

func (w *world) landFirst(at time.Time) {
	w.inFlight = w.inFlight[1:]
	w.seen["landed late"]++
	w.arrive(at)
}

func (w *world) passTime() {
	w.advance(pick(w, time.Second, 2*time.Second, 15*time.Second, 31*time.Second, 4*time.Minute, 9*time.Minute))
}

func (w *world) advance(d time.Duration) {
	w.now = w.now.Add(d)
	for len(w.inFlight) > 0 && w.inFlight[0].Before(w.now) {
		w.landFirst(w.inFlight[0])
	}
}

// drain visits the action when it is due, with no more crashes. It must not be left in silence.
func (w *world) drain() {
	for range 5000 {
		w.step()
		for len(w.unrecorded) > 0 {
			w.deliver()
		}
		if _, alert := w.rules.ClaimAlert(w.p, w.now); alert {
			w.p.Alerted = w.now
		}
		idle := w.rules.Next(w.p, w.now) == Idle
		if w.p.State.Final() || idle && !w.p.Alerted.IsZero() {
			w.seen["ended "+string(w.p.State)]++
			return
		}
		w.advance(max(w.rules.Due(w.p, w.now).Sub(w.now), 0))
	}
	w.require(false, "neither final nor alerted")
}
