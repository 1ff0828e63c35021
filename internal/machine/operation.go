package machine

// The other states of an operation.
const (
	Free      State = "free"      // the store has nothing
	Atomic    State = "atomic"    // it runs, and its claim is within the transaction that has all its effects
	Stepping  State = "stepping"  // it runs and has steps, and what became of each is known
	Unsettled State = "unsettled" // it runs, and a step is in doubt, held back, or without its result
	HalfDone  State = "half done" // it has steps, and nobody is running it
	Cleared   State = "cleared"   // an operator has allowed the next run
	Refusing  State = "refusing"  // it runs to undo its steps, and never goes forward again
	Refused   State = "refused"   // likewise, and nobody is running it
	Completed State = "completed"
)

// HasRun reports whether a run is under way in this state of an operation.
func (s State) HasRun() bool {
	return s == Running || s == Atomic || s == Repeating || s == Stepping || s == Unsettled || s == Refusing
}

// The other events of an operation.
const (
	CalledAtomic  Event = "called atomically"
	StepBegan     Event = "step began"
	StepUnsettled Event = "step unsettled"
	Succeeded     Event = "succeeded"
	Declined      Event = "declined"
	TimeUp        Event = "time up" // GiveUpAfter is over
	Undone        Event = "undone"  // every finished step is
	Failed        Event = "failed"  // with a server error
)

// The other actions of an operation. All that end a run roll its transaction back, except Commit.
const (
	Run      Action = "run"
	TakeOver Action = "take over" // and run again
	Busy     Action = "busy"      // answer that it is in progress, or wait
	Commit   Action = "commit"    // store the answer, in the run's transaction if it has one
	Complete Action = "complete"  // store the answer
	Release  Action = "release"   // put the entry back as the run found it
	Abandon  Action = "abandon"   // leave it unfinished
	Sleep    Action = "sleep"     // leave it unfinished, until a signal comes or a timeout is over
	Undo     Action = "undo"      // store the refusal, and undo the finished steps
	Withhold Action = "withhold"  // abandon it, and answer that the outcome is unknown
)

// Operation is the life of a request, or of a call to a function.
var Operation = Table{
	{Free, Called, Running, Run},
	{Free, CalledAtomic, Atomic, Run},
	{Running, Called, Running, Busy},
	{Completed, Called, Completed, Replay},
	{Cleared, Called, Repeating, TakeOver},
	{InDoubt, Called, InDoubt, Weigh},
	{InDoubt, SafeToRepeat, Repeating, TakeOver},
	{InDoubt, Found, Repeating, TakeOver},
	{InDoubt, UnsafeToRepeat, InDoubt, Refuse},
	{HalfDone, Called, HalfDone, Weigh},
	{HalfDone, SafeToRepeat, Stepping, TakeOver},
	{HalfDone, Found, Stepping, TakeOver},
	{HalfDone, UnsafeToRepeat, HalfDone, Refuse},
	{Waiting, Called, Stepping, TakeOver},
	{Refused, Called, Refused, Weigh},
	{Refused, SafeToRepeat, Refusing, TakeOver},
	{Refused, UnsafeToRepeat, Refused, Refuse},

	{Running, StepBegan, Stepping, Nothing},
	{Running, Succeeded, Completed, Commit},
	{Running, Declined, Completed, Complete},
	{Running, Failed, Completed, Complete},
	{Running, NoEffect, Free, Release},
	{Running, CutOff, InDoubt, Abandon},

	{Atomic, Succeeded, Completed, Commit},
	{Atomic, Declined, Completed, Complete},
	{Atomic, Failed, Completed, Complete},
	{Atomic, NoEffect, Free, Release},
	{Atomic, CutOff, Free, Release},

	{Repeating, StepBegan, Stepping, Nothing},
	{Repeating, Succeeded, Completed, Commit},
	{Repeating, Declined, Completed, Complete},
	{Repeating, Failed, Completed, Complete},
	{Repeating, TimeUp, Refusing, Undo},
	{Repeating, NoEffect, InDoubt, Release},
	{Repeating, CutOff, InDoubt, Abandon},

	{Stepping, StepBegan, Stepping, Nothing},
	{Stepping, StepUnsettled, Unsettled, Nothing},
	{Stepping, Succeeded, Completed, Commit},
	{Stepping, Declined, Refusing, Undo},
	{Stepping, TimeUp, Refusing, Undo},
	{Stepping, Awaits, Waiting, Sleep},
	{Stepping, Failed, HalfDone, Abandon},
	{Stepping, NoEffect, HalfDone, Abandon},
	{Stepping, CutOff, HalfDone, Abandon},

	{Unsettled, StepBegan, Unsettled, Nothing},
	{Unsettled, StepUnsettled, Unsettled, Nothing},
	{Unsettled, Succeeded, Completed, Commit},
	{Unsettled, Declined, HalfDone, Withhold},
	{Unsettled, TimeUp, HalfDone, Withhold},
	{Unsettled, Awaits, HalfDone, Abandon},
	{Unsettled, Failed, HalfDone, Abandon},
	{Unsettled, NoEffect, HalfDone, Abandon},
	{Unsettled, CutOff, HalfDone, Abandon},

	{Refusing, StepBegan, Refusing, Nothing},
	{Refusing, StepUnsettled, Refusing, Nothing},
	{Refusing, Declined, Refusing, Undo},
	{Refusing, Undone, Completed, Complete},
	{Refusing, CutOff, Refused, Withhold},
}

// An Answer is the kind of thing that a handler or function has answered.
type Answer uint8

// The answers.
const (
	NoAnswer Answer = iota // it gave up, or returned an error that settles nothing
	Success                // a status below 400, or a result
	Decline                // most 4xx, or once.Final
	Conflict               // a 409, which is a Decline unless a step has failed
	Wait                   // once.ErrWaiting
	Failure                // a server error, or a 4xx that asks for a retry
)

// An Ending is all that is known of how a run has ended.
type Ending struct {
	Answer     Answer
	Unwanted   bool // the settings say not to store such an answer
	Retracted  bool // a Success was followed by signs that it was none
	DoNotStore bool
	Overdue    bool // the run began after GiveUpAfter
	InTx       bool // the run's transaction has begun
	StepFailed bool // a step gave no result in this run
	StepHeld   bool // one was kept from beginning, since it may be a recorded step under another name
}

// Event says what the Ending means for an operation in the given state.
func (e Ending) Event(state State) Event {
	hasSteps := state == Stepping || state == Unsettled
	switch {
	case state == Refusing:
		return Declined
	case e.Overdue && (e.DoNotStore || e.StepFailed || e.Answer != Success && e.Answer != Decline):
		return TimeUp
	case state == Unsettled && (e.Answer == Decline || e.Answer == Conflict || e.Answer == Success && e.StepHeld):
		return Declined // whatever else was said, the client must not believe it
	case e.DoNotStore:
		return NoEffect
	case e.Answer == Wait && hasSteps:
		return Awaits
	case e.Answer == NoAnswer, e.Answer == Wait, e.Answer == Success && e.Retracted && (e.InTx || hasSteps):
		return CutOff
	case e.Answer == Success && (e.InTx || !e.Unwanted || hasSteps):
		return Succeeded
	case e.Unwanted && !hasSteps:
		return NoEffect
	case e.Answer == Decline, e.Answer == Conflict && !e.StepFailed:
		return Declined
	}
	return Failed
}

// Resuming returns the Policy under which an unfinished operation runs again. Steps guard their own effects,
// so where nothing is declared, an operation that has steps resumes unless the settings reject that.
func Resuming(state State, declared Policy, rejected bool) Policy {
	if declared.IsZero() && state != InDoubt && !rejected {
		return Policy{Repeatable: true}
	}
	return declared
}
