package decide

import "time"

// A Verdict is an operator's word on an action. Its values are stored.
type Verdict string

// The verdicts that wait before they are obeyed, so that a slip can be corrected.
const (
	Confirm Verdict = "confirm" // it took effect
	Clear   Verdict = "clear"   // it took no effect, and may be sent again
	Fail    Verdict = "fail"    // it took no effect, and must not be sent again
)

// Valid reports whether v is one of the verdicts.
func (v Verdict) Valid() bool { return v == Confirm || v == Clear || v == Fail }

// Waiting reports whether a verdict has been given and not yet obeyed.
func (p Progress) Waiting() bool { return !p.VerdictDue.IsZero() }

// Withdraw drops a verdict that is waiting.
func Withdraw(p Progress) Progress {
	if p.Waiting() {
		p.Verdict, p.VerdictDue = "withdrawn", time.Time{}
	}
	return p
}

// Allows reports whether the verdict can be given now. conflict says that an update has contradicted the final state.
func (r Rules) Allows(p Progress, v Verdict, conflict bool, now time.Time) bool {
	p = r.expired(p, now)
	switch {
	case !v.Valid():
		return false
	case conflict, p.known() == Acknowledged: // its caller has had an answer, so it is never sent again
		return v != Clear
	default: // nobody can know that an attempt under way takes no effect
		return p.InDoubt() && (v == Confirm || !p.Marked())
	}
}

// Give records a verdict that Allows has allowed, in place of any that is waiting.
func (r Rules) Give(p Progress, v Verdict, now time.Time) Progress {
	p = r.expired(p, now)
	p.Verdict, p.VerdictDue = v, now.Add(r.VerdictDelay)
	if settled := p.DoubtAt.Add(r.policy(p).SettleTime); v != Confirm && settled.After(p.VerdictDue) {
		p.VerdictDue = settled // a slow request may still land
	}
	return p
}

// expired counts a dead process's mark as an uncertain attempt.
func (r Rules) expired(p Progress, now time.Time) Progress {
	if r.Next(Withdraw(p), now) == Expire {
		return expire(p)
	}
	return p
}

func obey(p Progress) Progress {
	p.VerdictDue, p.HeldUntil = time.Time{}, time.Time{}
	if p.Verdict == Clear {
		p.DoubtAt, p.Halted, p.GrantedAfter = time.Time{}, false, p.Attempts
		p.UnknownSince, p.Alerted = time.Time{}, time.Time{} // another doubt gets its own alert
		return p
	}
	ending := Rejected
	if p.Verdict == Confirm {
		ending = Terminal
	}
	p.Reported = p.State == Acknowledged // otherwise the remote's acknowledgement of a failed action is a conflict
	if p.State.Final() {
		p.State = ending
		return p
	}
	return conclude(p, ending)
}
