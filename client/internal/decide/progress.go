// Package decide holds the durable client's rules as pure functions, apart from HTTP and SQL.
// [Rules.Next] says what to do with an action; the other functions say what an event makes of it.
package decide

import (
	"cmp"
	"time"

	"github.com/idempotency/idempotency/internal/machine"
)

// A State is how far an action has come. Its values are stored.
type State string

// The states, in the only order in which an action passes through them.
const (
	Prepared     State = "prepared"
	Submitted    State = "submitted"
	Unknown      State = "unknown"
	Acknowledged State = "acknowledged"
	Terminal     State = "terminal"
	Rejected     State = "rejected"
)

var ranks = map[State]int{Prepared: 1, Submitted: 2, Unknown: 3, Acknowledged: 4, Terminal: 5, Rejected: 5}

// Valid reports whether s is one of the states.
func (s State) Valid() bool { return ranks[s] > 0 }

// Before reports whether an action can move from s to other.
func (s State) Before(other State) bool { return ranks[s] < ranks[other] }

// Final reports whether nothing comes after s.
func (s State) Final() bool { return s == Terminal || s == Rejected }

// A Category is the kind of an attempt's outcome. Its values are stored.
type Category string

// The categories.
const (
	Success        Category = "success"
	Accepted       Category = "accepted"
	Transport      Category = "transport"
	Authentication Category = "authentication"
	Validation     Category = "validation"
	RateLimit      Category = "rate_limit"
	InProgress     Category = "in_progress"
	Server         Category = "server"
)

// Progress is all that the rules know of an action. A zero time means "not so".
type Progress struct {
	State        State
	Attempts     int
	GrantedAfter int      // how many attempts there had been at the latest Grant
	NotRun       int      // how many of the attempts are known to have begun no run at the remote
	Category     Category // of the latest attempt
	Sequence     int64    // of the latest update

	// Declared is what all attempts that are marked or in doubt began under. It is nil if none has recorded that.
	Declared *machine.Policy
	// KeyLimit, if set, is all that the endpoint is known to allow for KeyLifetime. It is not stored.
	KeyLimit time.Duration

	// Ending is a final state that is known, but has yet to commit together with the user's own writes.
	Ending   State
	Reported bool // the final state came from an update, not from an attempt or the lack of one
	Halted   bool // another attempt would only get the same answer
	Missing  bool // a lookup has found nothing since the latest attempt ended

	Created   time.Time
	FirstSent time.Time // the start of the first attempt that may have reached the remote
	HeldUntil time.Time // the mark of an attempt that has no outcome yet
	NotBefore time.Time // the end of the backoff, or of Retry-After
	DoubtAt   time.Time // the end of the latest attempt that is in doubt

	Verdict    Verdict   // the one that waits, or was last obeyed or withdrawn
	VerdictDue time.Time // when the one that waits is obeyed

	UnknownSince   time.Time
	AlertHeldUntil time.Time
	Alerted        time.Time
}

// Marked reports whether an attempt has begun and has no outcome yet.
func (p Progress) Marked() bool { return !p.HeldUntil.IsZero() }

// InDoubt reports whether a past attempt may have taken effect, or may still.
func (p Progress) InDoubt() bool { return !p.DoubtAt.IsZero() }

// nextStart is the earliest that the next attempt can begin.
func (p Progress) nextStart(now time.Time) time.Time {
	if p.NotBefore.After(now) {
		return p.NotBefore
	}
	return now
}

// known is the state that the action has, or is about to get.
func (p Progress) known() State { return cmp.Or(p.Ending, p.State) }

// Rules are the user's settings.
type Rules struct {
	machine.Policy
	MaxAttempts   int
	KeepTryingFor time.Duration
	Timeout       time.Duration // of one attempt
	SendWithin    time.Duration
	MinBackoff    time.Duration
	MaxBackoff    time.Duration
	UnknownAfter  time.Duration
	VerdictDelay  time.Duration
}

// Grace is how much longer than an attempt its mark holds, so that the outcome can be recorded.
const Grace = 3 * time.Second
