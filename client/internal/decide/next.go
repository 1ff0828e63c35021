package decide

import (
	"time"

	"github.com/idempotency/idempotency/internal/backoff"
	"github.com/idempotency/idempotency/internal/machine"
)

// A Step is the next thing to do with an action.
type Step string

// The steps.
const (
	Done    Step = "done"    // nothing, ever
	Idle    Step = "idle"    // nothing: only an update or a verdict can move it on
	Busy    Step = "busy"    // nothing: an attempt is under way elsewhere
	Wait    Step = "wait"    // nothing until Rules.Wake
	Ask     Step = "ask"     // look it up, then Learn or Rules.NotFound
	Send    Step = "send"    // commit the mark, send, then Rules.Attempted
	Expire  Step = "expire"  // count a dead process's mark as an uncertain attempt
	GiveUp  Step = "give up" // reject it: nothing happened, and nothing more will be sent
	Resolve Step = "resolve" // make the ending final
	Obey    Step = "obey"    // carry out an operator's verdict
)

// Next is the decision table. The first row that matches wins.
func (r Rules) Next(p Progress, now time.Time) Step {
	spent := r.spent(p, now)
	safeToRepeat := !spent && r.remembered(p, now)

	switch {
	case p.Waiting() && (now.Before(p.VerdictDue) || now.Before(p.HeldUntil)):
		return Idle
	case p.Waiting():
		return Obey

	case p.State.Final():
		return Done
	case p.Ending != "":
		return Resolve

	case p.State == Acknowledged && r.Lookup:
		return Ask
	case p.State == Acknowledged:
		return Idle

	case p.Marked() && now.Before(p.HeldUntil):
		return Busy
	case p.Marked():
		return Expire

	case p.InDoubt() && r.Lookup && (!p.Missing || !safeToRepeat):
		return Ask
	case p.InDoubt() && !safeToRepeat:
		return Idle

	case spent:
		return GiveUp
	case now.Before(p.NotBefore):
		return Wait
	default:
		return Send
	}
}

// Take carries out the part of the next step that needs nothing but the journal.
func (r Rules) Take(p Progress, now time.Time) (Progress, Step) {
	step := r.Next(p, now)
	switch step {
	case Send:
		p.Declared = new(r.policy(p))
		p.State = forward(p.State, Submitted)
		p.Attempts++
		p.HeldUntil = now.Add(r.Timeout + Grace)
		if p.FirstSent.IsZero() {
			p.FirstSent = now
		}
	case Expire:
		p = expire(p)
	case Obey:
		p = obey(p)
	case GiveUp:
		p = conclude(p, Rejected)
	case Resolve:
		p = Finalize(p)
	case Done, Idle, Busy, Wait, Ask:
	}
	return p, step
}

func expire(p Progress) Progress {
	p = doubt(p, Unknown, p.HeldUntil)
	p.HeldUntil, p.Category = time.Time{}, Transport
	return p
}

// spent reports whether there will be no more attempts, safe or not.
func (r Rules) spent(p Progress, now time.Time) bool {
	return p.Halted || r.OutOfAttempts(p, now) || r.Stale(p, now)
}

// Stalled reports whether the action is in doubt, and no repeat will come to settle it.
func (r Rules) Stalled(p Progress, now time.Time) bool {
	return p.InDoubt() && !p.Marked() && (r.spent(p, now) || !r.remembered(p, now))
}

// Stale reports whether it is too late to send the action.
func (r Rules) Stale(p Progress, now time.Time) bool {
	return r.SendWithin > 0 && !now.Before(p.Created.Add(r.SendWithin))
}

// policy is what holds for the next attempt: what is declared now, and was declared for each attempt in doubt.
func (r Rules) policy(p Progress) machine.Policy {
	policy := r.Policy
	if p.KeyLimit > 0 {
		policy.KeyLifetime = min(policy.KeyLifetime, p.KeyLimit)
	}
	if p.Declared != nil && p.InDoubt() {
		return p.Declared.And(policy)
	}
	return policy
}

// repeat asks whether the attempts in doubt may be repeated at the given time.
func (r Rules) repeat(p Progress, missedAt, at time.Time) (machine.Safety, time.Time) {
	return r.policy(p).Repeat(machine.Doubt{Since: p.FirstSent, Ended: p.DoubtAt}, missedAt, at)
}

// remembered reports whether the remote will still know the key when the next attempt has had its time.
// Where the lifetime is short, the attempt may get less than its Timeout: see Deadline.
func (r Rules) remembered(p Progress, now time.Time) bool {
	safety, _ := r.repeat(p, time.Time{}, p.nextStart(now).Add(min(r.Timeout, r.policy(p).KeyLifetime/4)))
	return safety == machine.SafeUntil
}

// Deadline is when the attempt that was marked at now must be over: before its mark expires, and the key if it relies on that.
func (r Rules) Deadline(p Progress, now time.Time) time.Time {
	deadline := p.HeldUntil.Add(-Grace / 2)
	if _, keyEnd := r.repeat(p, time.Time{}, now); p.InDoubt() && keyEnd.Before(deadline) {
		return keyEnd
	}
	return deadline
}

// Wake is the end of a Wait.
func (r Rules) Wake(p Progress) time.Time {
	if r.Stale(p, p.NotBefore) {
		return p.Created.Add(r.SendWithin)
	}
	return p.NotBefore
}

// HeadStart is how long the periodic pass leaves an action that can be sent to the caller who made it so.
const HeadStart = 250 * time.Millisecond

// Due is when the periodic pass should next visit the action. Safety never depends on it.
func (r Rules) Due(p Progress, now time.Time) time.Time {
	age := now.Sub(p.Created)
	due := now
	switch r.Next(p, now) {
	case Busy:
		return p.HeldUntil
	case Wait:
		due = r.Wake(p)
	case Idle:
		due = now.Add(max(age, r.MinBackoff))
	case Ask, Resolve:
		due = now.Add(min(max(age/4, r.MinBackoff), r.MaxBackoff))
	case Send:
		due = now.Add(HeadStart)
		if p.Category == Authentication {
			due = due.Add(r.pauses().Limit(p.Attempts - 1))
		}
	case Done, Expire, GiveUp, Obey:
	}
	if settled := p.DoubtAt.Add(r.policy(p).SettleTime); settled.After(now) && settled.Before(due) {
		due = settled
	}
	if alert, owed := r.alertAt(p); owed && alert.Before(due) {
		due = alert
	}
	return due
}

// ClaimAlert reports whether the alert is to be raised now. If so it keeps others from raising it
// for a while, but not for ever: a process that dies before it sets Alerted must not lose the alert.
func (r Rules) ClaimAlert(p Progress, now time.Time) (Progress, bool) {
	if at, owed := r.alertAt(p); !owed || now.Before(at) {
		return p, false
	}
	p.AlertHeldUntil = now.Add(r.Timeout + Grace)
	return p, true
}

// longestOpen is longer than a bank debit takes. An action that is still only acknowledged by then has probably lost its webhook.
const longestOpen = 21 * 24 * time.Hour

func (r Rules) alertAt(p Progress) (at time.Time, owed bool) {
	at, owed = p.UnknownSince.Add(r.UnknownAfter), p.InDoubt()
	if p.known() == Acknowledged {
		at, owed = p.Created.Add(longestOpen), true
	}
	if p.AlertHeldUntil.After(at) {
		at = p.AlertHeldUntil
	}
	return at, owed && p.Alerted.IsZero()
}

// Backoff returns a random pause for after that many attempts, from MinBackoff to MaxBackoff.
func (r Rules) Backoff(attempts int) time.Duration {
	return max(r.pauses().Pause(attempts-1), r.MinBackoff)
}

// pauses begin at twice MinBackoff, since a pause may be half of its limit.
func (r Rules) pauses() backoff.Policy {
	return backoff.Policy{First: 2 * min(r.MinBackoff, r.MaxBackoff/2), Longest: r.MaxBackoff}
}
