package notes

import "github.com/idempotency/idempotency/internal/record"

// A Result ends a step or a function for good.
type Result struct {
	Kind    ResultKind `json:"kind"`
	Data    []byte     `json:"data,omitempty"`
	Input   []byte     `json:"input,omitempty"`   // the fingerprint of a function's call
	Verdict bool       `json:"verdict,omitempty"` // an operator gave it
}

// A ResultKind says what a Result's Data is.
type ResultKind string

// The kinds.
const (
	Value    ResultKind = "value"    // JSON
	Final    ResultKind = "final"    // the text of an error
	Lost     ResultKind = "lost"     // nothing: it was done, but its result could not be kept
	Unusable ResultKind = "unusable" // nothing: the step could not decode what an operator confirmed
)

// Withdrawn is no result. It takes the place of an Unusable one when an operator clears the step, since a note cannot be deleted.
var Withdrawn = Result{Verdict: true}

// Draft returns the note of a step's Result.
func (r Result) Draft(step StepID) Draft { return draft(string(step)+resultSuffix, true, r) }

// A function's record has the form of a response, with one of these statuses.
const (
	valueStatus = 200
	finalStatus = 422
)

// Record returns the record of a function's Result.
func (r Result) Record() record.Response {
	switch r.Kind {
	case Value:
		return record.Response{Status: valueStatus, Body: r.Data}
	case Final:
		return record.Response{Status: finalStatus, Body: r.Data}
	default:
		return record.Response{}
	}
}

// ResultFromRecord decodes the content of a function's record.
func ResultFromRecord(content []byte) (Result, error) {
	switch status, _, body, err := record.Decode(content, nil); {
	case err != nil:
		return Result{}, err
	case status == valueStatus:
		return Result{Kind: Value, Data: body}, nil
	case status == finalStatus:
		return Result{Kind: Final, Data: body}, nil
	}
	return Result{}, record.ErrImpossible
}
