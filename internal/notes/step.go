package notes

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/idempotency/idempotency/internal/machine"
	"github.com/idempotency/idempotency/store"
)

// A Mark says that an attempt at a step is about to begin.
type Mark struct {
	Name     string         `json:"name"`
	Kind     Kind           `json:"kind,omitempty"`
	Function string         `json:"function,omitempty"` // the ID of the function's own operation, if the step is a call to one
	Run      int            `json:"run"`
	Order    int            `json:"order"`             // among the operation's steps, by their first attempts
	Attempts int            `json:"attempts"`          // with this one
	Policy   machine.Policy `json:"policy,omitzero"`   // what this attempt and all those in doubt have declared
	Example  string         `json:"example,omitempty"` // as in Label
	Earlier  machine.Doubt  `json:"earlier,omitzero"`  // what earlier attempts have left, if anything
	Past     []Attempt      `json:"past,omitempty"`    // the latest of those attempts, for an operator

	Atomic     bool          `json:"atomic,omitempty"` // without a result, this attempt has had no effect
	HasUndo    bool          `json:"hasUndo,omitempty"`
	Generation int           `json:"generation,omitempty"` // how often an operator has given an undo a new key
	Timeout    time.Duration `json:"timeout,omitempty"`    // of an Await
}

// An Attempt is one that left no result.
type Attempt struct {
	Began    time.Time `json:"began"`
	Ended    time.Time `json:"ended,omitzero"`
	NoEffect bool      `json:"noEffect,omitempty"` // by its own word
}

const maxPast = 20

// A Kind says what a Mark is of.
type Kind string

// The kinds.
const (
	StepKind  Kind = ""      // a step, or a call to a function
	UndoKind  Kind = "undo"  // the undo of the step with that name
	AwaitKind Kind = "await" // an Await
)

// An End says that the attempt of one run is over, without a result.
type End struct {
	Run       int  `json:"run"`
	NoEffect  bool `json:"undone,omitempty"`    // nothing happened in this attempt
	Disproved bool `json:"disproved,omitempty"` // nor in any other, as the run has found
	Cleared   bool `json:"cleared,omitempty"`   // nor in any other, by an operator's verdict
	NewKey    bool `json:"newKey,omitempty"`    // with Cleared: the provider has stored a refusal under the old key
}

// A StepID names the notes of one step.
type StepID string

// ID tells a call to a function from a step, whatever that is named.
func (m Mark) ID() StepID {
	text := cmp.Or(string(m.Kind), "step") + " " + m.Name
	if m.Function != "" {
		text = "function " + m.Function
	}
	sum := sha256.Sum256([]byte(text))
	return StepID(hex.EncodeToString(sum[:16]))
}

// Draft returns the note.
func (m Mark) Draft() Draft {
	if m.Kind == AwaitKind { // a release that does not know this name refuses the operation
		return draft(string(m.ID())+awaitSuffix, true, m)
	}
	return draft(string(m.ID())+markSuffix, true, m)
}

// Key returns the key that the step's code is given. No step's name has a control character, so an undo's is its own.
func (m Mark) Key(id string, fingerprint store.Fingerprint) string {
	if m.Kind == UndoKind {
		return StepKey(id, fingerprint, fmt.Sprintf("\x00undo %d %s", m.Generation, m.Name))
	}
	return StepKey(id, fingerprint, m.Name)
}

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
func (s Step) Done() bool { return s.Result.Kind != "" }

// Doubt returns the time in which the step may have taken effect, and false if it is not in doubt.
func (s Step) Doubt() (machine.Doubt, bool) {
	switch {
	case s.Run == 0 || s.Kind == AwaitKind || s.Done() || s.End.Cleared || s.End.Disproved:
		return machine.Doubt{}, false
	case s.End.NoEffect || s.Atomic:
		return s.Earlier, !s.Earlier.Since.IsZero()
	case s.Earlier.Since.IsZero():
		return machine.Doubt{Since: s.Began, Ended: s.Ended}, true
	}
	return machine.Doubt{Since: s.Earlier.Since, Ended: s.Ended}, true
}

// State is the state of a step that nobody is running.
func (s Step) State() machine.State {
	if s.Done() {
		return machine.Done
	}
	if _, inDoubt := s.Doubt(); inDoubt {
		return machine.InDoubt
	}
	if s.Kind == AwaitKind && s.Run > 0 {
		return machine.Waiting
	}
	return machine.NotDone
}

// Deadline is when an Await times out.
func (s Step) Deadline() time.Time { return s.Began.Add(s.Timeout) }

// InDoubt reports whether nobody knows if the step took effect.
func (s Step) InDoubt() bool { return s.State() == machine.InDoubt }

// MayHaveTakenEffect reports whether the step is in doubt, or took effect.
func (s Step) MayHaveTakenEffect() bool { return s.InDoubt() || s.TookEffect() }

// NeedsOperator reports whether the step is in doubt and no run can settle it, or is an undo that was refused.
func (s Step) NeedsOperator(now time.Time) bool {
	doubt, inDoubt := s.Doubt()
	safety, _ := s.Policy.Repeat(doubt, time.Time{}, now)
	return inDoubt && safety == machine.Unsafe || s.Kind == UndoKind && s.Result.Kind == Final
}

// Next returns the Mark of the attempt that follows, given what the code of that attempt declares.
func (s Step) Next(declared Mark, run int) Mark {
	declared.Run, declared.Attempts, declared.Generation = run, s.Attempts+1, s.Generation
	if s.Run > 0 {
		declared.Past = append(slices.Clone(s.Past[max(len(s.Past)-maxPast+1, 0):]), Attempt{s.Began, s.Ended, s.End.NoEffect || s.Atomic})
	}
	if s.End.NewKey {
		declared.Generation++
	}
	if doubt, inDoubt := s.Doubt(); inDoubt {
		declared.Earlier, declared.Policy, declared.HasUndo = doubt, s.Policy.And(declared.Policy), declared.HasUndo || s.HasUndo
	}
	return declared
}

// StepKey returns the key of a step, in the form of a UUID, which every provider takes. It is a stored format.
func StepKey(id string, fingerprint store.Fingerprint, name string) string {
	b := sha256.Sum256([]byte("idempotency step " + id + string(fingerprint[:]) + name))
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80 // version 4, which is the one that validators know
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:16])
}
