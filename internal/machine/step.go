package machine

// The other states of a step.
const (
	NotDone   State = "not done"  // it has not begun, or took no effect
	Recording State = "recording" // it has a result, which the store has not confirmed
	Adopting  State = "adopting"  // likewise, and that result is a signal or what a Lookup has found
	Done      State = "done"      // it has a result or a final error, and never runs again
)

// The other events of a step.
const (
	Admitted  Event = "admitted"  // it cannot be a recorded step under another name
	Held      Event = "held"      // it may be one, or cannot go on for another reason
	Disproved Event = "disproved" // no attempt has taken effect
	Marked    Event = "marked"
	Answered  Event = "answered" // with a result or a final error
	Recorded  Event = "recorded"
	Unsaved   Event = "unsaved"
)

// The other actions of a step.
const (
	Admit   Action = "admit"    // see whether it may begin
	Mark    Action = "mark"     // store that it is about to begin
	Call    Action = "call"     // call its code
	Record  Action = "record"   // store its result, in its transaction if it has one
	NoteEnd Action = "note end" // store that the attempt is over, and return its error
	Look    Action = "look"     // at the clock, and then for the signal
	Return  Action = "return"   // its result, or why it did not run
)

// Step is the life of a step within an operation.
var Step = Table{
	{NotDone, Called, NotDone, Admit},
	{NotDone, Admitted, Running, Mark},
	{NotDone, Held, NotDone, Return},
	{Done, Called, Done, Replay},
	{InDoubt, Called, InDoubt, Weigh},
	{InDoubt, SafeToRepeat, Repeating, Mark},
	{InDoubt, Found, Adopting, Record},
	{InDoubt, Disproved, NotDone, NoteEnd},
	{InDoubt, UnsafeToRepeat, InDoubt, Refuse},

	{NotDone, Awaits, Waiting, Mark},
	{Waiting, Marked, Waiting, Look},
	{Waiting, NoEffect, NotDone, NoteEnd},
	{Waiting, Called, Waiting, Look},
	{Waiting, Found, Adopting, Record},
	{Waiting, Held, Waiting, Return},

	{Running, Marked, Running, Call},
	{Running, Answered, Recording, Record},
	{Running, NoEffect, NotDone, NoteEnd},
	{Running, Disproved, NotDone, NoteEnd},
	{Running, CutOff, InDoubt, NoteEnd},

	{Repeating, Marked, Repeating, Call},
	{Repeating, Answered, Recording, Record},
	{Repeating, NoEffect, InDoubt, NoteEnd},
	{Repeating, Disproved, NotDone, NoteEnd},
	{Repeating, CutOff, InDoubt, NoteEnd},

	{Recording, Recorded, Done, Return},
	{Recording, Unsaved, InDoubt, Refuse},
	{Adopting, Recorded, Done, Replay},
	{Adopting, Unsaved, InDoubt, Refuse},
}
