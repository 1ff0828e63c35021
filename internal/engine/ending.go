package engine

import "github.com/idempotency/idempotency/internal/record"

// An Ending is what a run's code answered. [decide] says what becomes of it.
type Ending struct {
	Answer Answer
	// Response is what to store. The zero value leaves a completion marker.
	Response record.Response
	// Unwanted means that the settings say not to store such an answer.
	Unwanted bool
	// Retracted means that a Success was followed by signs that it was none.
	Retracted bool
}

// An Answer is the kind of an Ending.
type Answer uint8

// The answers.
const (
	NoAnswer Answer = iota // it gave up, or returned an error that settles nothing
	Success                // a status below 400, or a result
	Decline                // a no that would be the same next time: most 4xx, or once.Final
	Failure                // any other error status
)

// The facts are what a run has done, beside its answer.
type facts struct {
	doNotStore  bool
	inTx        bool // its transaction has begun
	hasSteps    bool
	stepInDoubt bool
}

// An action is a run's last call to the store. All but commit roll the transaction back first.
type action uint8

const (
	abandon  action = iota // leave it unfinished: the next run has Recovered, or is refused
	release                // free the key
	complete               // store the response
	commit                 // store it in the transaction, and commit that
)

// decide is the one place where a run's ending is decided. A run that never comes here, as after a panic, is abandoned.
func decide(e Ending, f facts) action {
	switch {
	case f.doNotStore && !f.hasSteps:
		return release
	case f.doNotStore, e.Answer == NoAnswer:
		return abandon
	case e.Answer == Success && e.Retracted && (f.inTx || f.hasSteps):
		return abandon
	case e.Answer == Success && f.inTx:
		return commit
	case f.hasSteps && (e.Answer == Success || e.Answer == Decline && !f.stepInDoubt):
		return complete
	case f.hasSteps: // half done, so the retry resumes
		return abandon
	case e.Unwanted:
		return release
	}
	return complete
}
