package admin

import "time"

// An Operation is what is known of one key. It has no input, body or result.
//
// A field that is not known is zero. The store has little more than the ID of an operation that
// has no label, or that completed in one run without steps.
type Operation struct {
	ID    string `json:"id"`
	Scope string `json:"scope,omitempty"`
	Key   string `json:"key,omitempty"`
	// QuotedScope and QuotedKey are set where those could be misread, as with invalid UTF-8 or a direction override.
	// Each is a Go string literal in ASCII, which a [Query] takes too.
	QuotedScope string `json:"quotedScope,omitempty"`
	QuotedKey   string `json:"quotedKey,omitempty"`
	// A request has a Method and a Path, without its query. A call to a once function has its name.
	Method   string `json:"method,omitempty"`
	Path     string `json:"path,omitempty"`
	Function string `json:"function,omitempty"`
	// Signal is set if this is no operation, but a signal with that name on its way to one.
	Signal string `json:"signal,omitempty"`

	State State `json:"state"`
	// InDoubt means that the operation is on the list. Summary says why, or why not, in words for a person.
	InDoubt bool   `json:"inDoubt"`
	Summary string `json:"summary"`
	// Problem says why some of the operation cannot be read, and what to do. It then takes no verdict.
	Problem string `json:"problem,omitempty"`
	// WaitsFor names the signals that it waits for, or the undos that are left.
	WaitsFor []string `json:"waitsFor,omitempty"`

	// StartedAt is when the first run began, and Reruns when the later ones did, up to the latest 20.
	// Runs is not known where a run may have left no trace, as under DryRun or CacheStatuses, or where only a response is kept.
	// It leaves out a run that freed the key, as with DoNotStore, and a retry that only ended a refusal, which Reruns has.
	StartedAt time.Time   `json:"startedAt,omitzero"`
	Runs      int         `json:"runs,omitempty"`
	Reruns    []time.Time `json:"reruns,omitempty"`
	// AbandonedAt is when the latest run was cut off, or when a later verdict was given.
	AbandonedAt time.Time `json:"abandonedAt,omitzero"`
	// ExpiresAt is when the store forgets the operation. A retry then runs like a new one.
	ExpiresAt time.Time `json:"expiresAt,omitzero"`

	// Status is that of a completed request's response. A function has 200 for a result, and 422 for a final error.
	Status int `json:"status,omitempty"`
	// FinalError is the text of a function's final error.
	FinalError string `json:"finalError,omitempty"`
	// Example is the JSON of the function's zero result, which shows the shape of a [Verdict.Body].
	Example string `json:"example,omitempty"`

	Steps    []Step         `json:"steps,omitempty"`    // in the order in which they began
	Verdicts []GivenVerdict `json:"verdicts,omitempty"` // oldest first

	// Version changes with whatever bears on a verdict, and so not with a retry that stops at a step in doubt. It is for [Verdict.Version].
	Version string `json:"version,omitempty"`
}

// A State says how far an operation has come.
type State string

// The states.
const (
	StateRunning    State = "running"    // under a live lease or an open transaction
	StateAbandoned  State = "abandoned"  // a run began and left no outcome
	StateCleared    State = "cleared"    // an operator has allowed the next run, and no step is in doubt
	StateWaiting    State = "waiting"    // for a signal
	StateUndoing    State = "undoing"    // it was refused, and its steps are not all undone
	StateFailed     State = "failed"     // an operator has refused it, and there is nothing to undo
	StateCompleted  State = "completed"  // it will not run again
	StateUnreadable State = "unreadable" // the store cannot make sense of the entry
)

// A Step is one once.Step of an operation, one call to a once function, one once.Await, or one undo.
type Step struct {
	Name string `json:"name"`
	// Undoes is set for an undo, whose Name is "undo" and this name of its step.
	Undoes string `json:"undoes,omitempty"`
	// Deadline is set for an Await, and is when it times out.
	Deadline time.Time `json:"deadline,omitzero"`
	State    StepState `json:"state"`
	// Key is what the step was given to pass on. Search for it at the provider.
	Key string `json:"key,omitempty"`
	// Operation is the ID of the function's own operation, if the step is a call. While that exists, settle it there.
	Operation string `json:"operation,omitempty"`
	// Example is as in [Operation].
	Example string `json:"example,omitempty"`

	Attempts  int       `json:"attempts"`
	StartedAt time.Time `json:"startedAt"`        // of the earliest attempt that is in doubt, or else of the latest
	EndedAt   time.Time `json:"endedAt,omitzero"` // of the latest attempt, or of its lease
	// Earlier are the attempts before the latest, oldest first, up to 20.
	Earlier []Attempt `json:"earlier,omitempty"`

	// Repeatable means that the step is in doubt, but that its options let the next run settle it.
	Repeatable bool `json:"repeatable,omitempty"`
	// Unreached means that the step is recorded, but that the latest run did not come to it. An undo can be unreached too.
	Unreached bool `json:"unreached,omitempty"`
}

// An Attempt is a try at a step that left no result.
type Attempt struct {
	StartedAt time.Time `json:"startedAt"`
	EndedAt   time.Time `json:"endedAt,omitzero"`
	State     StepState `json:"state"` // StepInDoubt or StepNotDone, as the attempt itself left the step
}

// A StepState says how far a step has come.
type StepState string

// The states of a step.
const (
	StepRunning    StepState = "running"
	StepWaiting    StepState = "waiting"     // for a signal
	StepInDoubt    StepState = "in_doubt"    // it may have taken effect
	StepNotDone    StepState = "not_done"    // it took no effect, by its own word or an operator's
	StepDone       StepState = "done"        // it has a result
	StepDeclined   StepState = "declined"    // it has an error from once.Final
	StepResultLost StepState = "result_lost" // it is done, and a later run gets ErrUnreplayable until it is confirmed with a Body
)

// A GivenVerdict is what is kept of a [Verdict].
type GivenVerdict struct {
	At        time.Time `json:"at"`
	By        string    `json:"by"`
	Reason    string    `json:"reason"`
	Kind      Kind      `json:"kind"`
	Confirmed bool      `json:"confirmed"` // the Kind is KindConfirm
	Step      string    `json:"step,omitempty"`
	Status    int       `json:"status,omitempty"` // of the response that was confirmed
}
