package storetest

import (
	"slices"
	"time"

	"github.com/idempotency/idempotency/store"
)

const (
	brief = 80 * time.Millisecond // a duration that is watched to its end
	early = 5 * time.Millisecond  // how much sooner it may end, for rounding
	late  = 3 * time.Second       // how much later
	month = 30 * 24 * time.Hour
	year  = 365 * 24 * time.Hour
)

// lifetimes are the promises about time. They compare clock readings from before and
// after the calls, so a pause of the test, however long, is never blamed on the store.
var lifetimes = []promise{
	{"LeaseEnds", "a lease lasts for its holder's LockTTL, from Acquire or Renew, whatever other claims ask for", func(x *trial) {
		x.must(x.begin(acquire.with(lease(brief))).lasts(brief, duplicate.with(keep(2*long)), abandoned, locked))
		x.must(x.begin(crash, takeOver.with(lease(brief), keep(2*long))).lasts(brief, takeOver, recovered, locked))
		x.must(x.begin(acquire).later(renew.with(lease(brief))).lasts(brief, duplicate, abandoned, locked))
		hasty := takeOver.with(lease(instant), keep(instant))
		x.begin(acquire.with(keep(instant))).later(hasty).later(hasty)
	}},
	{"AbandonedExpires", "an abandoned entry stays for its claim's CacheDuration, from the end of the lease or from Abandon", func(x *trial) {
		x.must(x.begin(acquire.with(lease(brief), keep(brief))).lasts(2*brief, duplicate, acquired, locked, abandoned))
		x.must(x.begin(acquire).later(abandon.with(keep(brief))).lasts(brief, probe, acquired, abandoned))
	}},
	{"CompletedExpires", "a response stays for its claim's CacheDuration from Complete, however often it is replayed", func(x *trial) {
		x.must(x.begin(acquire).later(complete.with(keep(brief))).lasts(brief, probe, acquired, completed))
		hasty := duplicate.with(keep(instant))
		x.begin(crash, complete).later(hasty).later(hasty)
	}},
	{"RepeatsDoNotExtend", "a repeated Complete changes nothing, not even a time", func(x *trial) {
		x.inTime(3*brief, func(d time.Duration) bool {
			o := x.begin(acquire, complete.with(keep(d)))
			time.Sleep(2 * d / 3)
			x.returns("Complete, repeated,", o.ask(complete.with(keep(d))).err, nil)
			if time.Since(o.last.from) > d-early {
				return false
			}
			time.Sleep(time.Until(o.last.to.Add(d + d/3)))
			o.model().state = gone
			o.do(duplicate)
			return true
		})
	}},
	{"Extensions", "Renew, Annotate and each other call that extends an entry move its expiry, and that of its label and notes", func(x *trial) {
		extensions := []call{renew, abandon, complete.with(retaining(store.RetainAndList)), takeOver}
		if x.as != asStore {
			extensions = append(extensions, annotate(memo).with(lease(instant)), amend)
		}
		var all []*operation
		var end time.Time // of the short durations
		for _, extend := range extensions {
			x.inTime(brief, func(d time.Duration) bool {
				o, began, calls := x.begin(), time.Now(), []call{crash.with(keep(d))}
				if x.as != asStore {
					calls = append(calls, annotate(step).with(lease(instant), keep(d)))
				}
				err := o.try(append(calls, extend)...)
				if time.Since(began) > d-early {
					return false
				}
				x.must(err)
				all, end = append(all, o), slices.MaxFunc([]time.Time{end, time.Now().Add(d)}, time.Time.Compare)
				return true
			})
		}
		time.Sleep(time.Until(end) + 2*early)
		for _, o := range all {
			o.check()
		}
		x.lists(all...)
	}},
	{"LongDurations", "a claim may ask for up to 50 years", func(x *trial) {
		for _, d := range []time.Duration{month, 50 * year} {
			o := x.begin()
			for _, c := range []call{acquire, renew, complete} {
				o.do(c.with(lease(d), keep(d))).check()
			}
		}
	}},
}

var noteLifetimes = []promise{
	{"VersionRests", "Version does not change when a lease ends", func(x *trial) {
		o := x.begin(acquire.with(lease(brief)), annotate(memo).with(lease(brief)))
		before := o.ask(inspect).found.Version
		time.Sleep(brief)
		x.must(o.lasts(0, probe, abandoned, locked))
		if version := o.ask(inspect).found.Version; version != before {
			x.broken("Inspect reported the Version %q, and later %q", before, version)
		}
	}},
	{"SleepEnds", "an entry wakes by itself, no sooner than Sleep says, and keeps its Version", func(x *trial) {
		o := x.begin(acquire, annotate(step), abandon.with(sleep(brief)))
		before := o.ask(inspect).found
		for asked := time.Now(); !o.ask(inspect).found.Wakes.IsZero(); asked = time.Now() {
			if asked.Sub(o.last.to) > brief+late {
				x.broken("an entry was to sleep for %v, but after %v Inspect still reported Wakes", brief, asked.Sub(o.last.to))
			}
			time.Sleep(early)
		}
		if age := time.Since(o.last.from); age < brief-early && before.Wakes.IsZero() {
			x.t.Log("not checked: the store ignores Claim.Sleep, so Run looks at each waiting operation in each poll")
		} else if age < brief-early {
			x.broken("an entry was to sleep for %v, but was awake after %v", brief, age)
		}
		x.lists(o.later(inspect))
		if o.model().version != before.Version {
			x.broken("Inspect reported the Version %q, and after the sleep %q", before.Version, o.model().version)
		}
	}},
}

// A span is the time within which the store took a step.
type span struct{ from, to time.Time }

func (s span) plus(d time.Duration) span { return span{s.from.Add(d), s.to.Add(d)} }

// later makes a call after a pause that tells its time from that of the call before.
func (o *operation) later(c call) *operation {
	time.Sleep(4 * early)
	return o.do(c)
}

// lasts polls with a claim, to check that the entry gives way to the state next, d after its last change. Until then it is in one of states.
func (o *operation) lasts(d time.Duration, claim call, next store.State, states ...store.State) error {
	for {
		time.Sleep(min(d+instant, early))
		r := o.ask(claim)
		switch age, over := time.Since(o.last.from), !slices.Contains(states, r.found.State); {
		case r.err != nil, over && (age < d-early || r.found.State != next), !over && r.took.from.Sub(o.last.to) > d+late:
			return o.failure("%s at the age of %v; want %v until %v, and then %v", r.outcome(), age, states, d, next)
		case over:
			return nil
		}
	}
}

// inTime calls try with longer and longer durations, until it reports that the machine was fast enough.
func (x *trial) inTime(d time.Duration, try func(time.Duration) bool) {
	for ; !try(d); d *= 2 {
		if d > patient {
			x.t.Fatalf("the store is too slow to check that %s", x.promise)
		}
	}
}
