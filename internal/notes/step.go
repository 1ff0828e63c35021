package notes

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/idempotency/idempotency/store"
)

// A Policy says when a step in doubt may run again.
type Policy struct {
	Repeatable  bool          `json:"repeatable,omitempty"`
	KeyLifetime time.Duration `json:"keyLifetime,omitempty"`
	Lookup      bool          `json:"lookup,omitempty"`
	SettleTime  time.Duration `json:"settleTime,omitempty"`
}

// KeyTrustedUntil is how long the remote surely remembers the key. The margin is for a request that is on its way.
func (p Policy) KeyTrustedUntil(d Doubt) time.Time {
	return d.Since.Add(p.KeyLifetime - min(p.KeyLifetime/10, time.Minute))
}

// A Mark says that an attempt at a step is about to begin.
type Mark struct {
	Name     string `json:"name"`
	Function string `json:"function,omitempty"` // the ID of the function's own operation, if the step is a call to one
	Run      int    `json:"run"`
	Order    int    `json:"order"`    // among the operation's steps, by their first attempts
	Attempts int    `json:"attempts"` // with this one
	Policy   Policy `json:"policy,omitzero"`
	Example  string `json:"example,omitempty"` // as in Label
	Earlier  Doubt  `json:"earlier,omitzero"`  // what earlier attempts have left, if anything
}

// A Doubt is the time in which a step may have taken effect.
type Doubt struct {
	Since time.Time `json:"since"` // the start of the first attempt that left no result
	Ended time.Time `json:"ended"` // the end of the last, or of its lease
}

// An End says that the attempt of one run is over, without a result.
type End struct {
	Run     int  `json:"run"`
	Undone  bool `json:"undone,omitempty"`  // nothing happened in this attempt
	Cleared bool `json:"cleared,omitempty"` // nor in any other, by an operator's verdict
}

// A StepID names the notes of one step.
type StepID string

// ID tells a call to a function from a step, whatever that is named.
func (m Mark) ID() StepID {
	text := "step " + m.Name
	if m.Function != "" {
		text = "function " + m.Function
	}
	sum := sha256.Sum256([]byte(text))
	return StepID(hex.EncodeToString(sum[:16]))
}

// Draft returns the note.
func (m Mark) Draft() Draft { return draft(string(m.ID())+markSuffix, true, m) }

// Draft returns the note.
func (e End) Draft(step StepID) Draft { return draft(string(step)+endSuffix, true, e) }

// A Step is all that the notes say of one step.
type Step struct {
	Mark
	End    End    // zero unless it is of the Mark's run
	Result Result // zero if there is none
	// When the three notes were written. Without an End, Ended is when the lease ended, if it has.
	Began, Ended, Finished time.Time
}

// Done reports whether the step has ended for good.
func (s Step) Done() bool { return s.Result.Kind != "" && s.Result.Kind != Unusable }

// Doubt returns the time in which the step may have taken effect, and false if it is not in doubt.
func (s Step) Doubt() (Doubt, bool) {
	switch {
	case s.Run == 0 || s.Done() || s.End.Cleared && s.Result.Kind == "":
		return Doubt{}, false
	case s.End.Undone && s.Result.Kind == "":
		return s.Earlier, !s.Earlier.Since.IsZero()
	case s.Earlier.Since.IsZero():
		return Doubt{s.Began, s.Ended}, true
	}
	return Doubt{s.Earlier.Since, s.Ended}, true
}

// InDoubt reports whether nobody knows if the step took effect.
func (s Step) InDoubt() bool {
	_, inDoubt := s.Doubt()
	return inDoubt
}

// NeedsOperator reports whether the step is in doubt, and no run can settle it.
func (s Step) NeedsOperator(now time.Time) bool {
	doubt, inDoubt := s.Doubt()
	return inDoubt && (s.Result.Kind == Unusable ||
		!s.Policy.Repeatable && !s.Policy.Lookup && !now.Before(s.Policy.KeyTrustedUntil(doubt)))
}

// StepKey returns the key of a step, in the form of a UUID, which every provider takes. It is a stored format.
func StepKey(id string, fingerprint store.Fingerprint, name string) string {
	b := sha256.Sum256([]byte("idempotency step " + id + string(fingerprint[:]) + name))
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80 // version 4, which is the one that validators know
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:16])
}
