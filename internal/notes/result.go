package notes

import (
	"bytes"
	"fmt"

	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/store"
)

// A Result ends a step or a function for good.
type Result struct {
	Kind    ResultKind `json:"kind"`
	Data    []byte     `json:"data,omitempty"`
	Extra   []byte     `json:"extra,omitempty"`   // what Data cannot say: a value's time zones, or the errors that a final one wraps
	Input   []byte     `json:"input,omitempty"`   // the fingerprint of a function's call
	Verdict bool       `json:"verdict,omitempty"` // an operator gave it
	Mark    *Mark      `json:"mark,omitempty"`    // of an atomic step, which writes none before it begins
}

// A ResultKind says what a Result's Data is.
type ResultKind string

// The kinds.
const (
	Value ResultKind = "value" // JSON
	Final ResultKind = "final" // the text of an error
	Lost  ResultKind = "lost"  // nothing: it was done, but its result could not be kept
)

// unusable was stored in place of a confirmed result that did not decode. It is read as Lost.
const unusable ResultKind = "unusable"

// Surplus is the Extra of a value that an operator has given with members that its type may lack, as a provider shows it.
const Surplus = "surplus"

// Withdrawn is no result. A verdict stores it in place of one, since a note cannot be deleted.
var Withdrawn = Result{Verdict: true}

// Draft returns the note of a step's Result.
func (r Result) Draft(step StepID) Draft { return draft(string(step)+resultSuffix, true, r) }

// A function's record has the form of a response, with one of these statuses.
const (
	valueStatus = 200
	finalStatus = 422
	// MovedStatus is no result: the function has been renamed, and has the operation under its new name.
	MovedStatus = 301
)

// ErrMoved is for the record from Moved.
var ErrMoved = fmt.Errorf("%w: the function has been renamed, and has this key under its new name", record.ErrImpossible)

// Moved returns the record that keeps a function's former name from being used for an operation. It says nothing, and stays in the clear.
func Moved(id string, fingerprint [32]byte) []byte {
	return record.Encode(id, fingerprint, record.Response{Status: MovedStatus})
}

// IsMoved reports whether an entry has the record from Moved, and so says nothing of how far its operation has come.
func IsMoved(e store.Entry) bool { return bytes.Equal(e.Response, Moved(e.ID, e.Fingerprint)) }

const extraField = "Extra"

// Record returns the record of a function's Result.
func (r Result) Record() (response record.Response) {
	switch r.Kind {
	case Value:
		response = record.Response{Status: valueStatus, Body: r.Data}
	case Final:
		response = record.Response{Status: finalStatus, Body: r.Data}
	default:
		return response
	}
	if len(r.Extra) > 0 {
		response.Fields = []record.Field{{Op: record.Set, Name: extraField, Value: string(r.Extra)}}
	}
	return response
}

// ResultFromRecord decodes the content of a function's record.
func ResultFromRecord(content []byte) (Result, error) {
	status, fields, body, err := record.Decode(content, nil)
	result := Result{Data: body}
	for _, field := range fields {
		if field.Name == extraField {
			result.Extra = []byte(field.Value)
		}
	}
	switch {
	case err != nil:
		return Result{}, err
	case status == 0:
		result.Kind = Lost
	case status == valueStatus:
		result.Kind = Value
	case status == finalStatus:
		result.Kind = Final
	case status == MovedStatus:
		return Result{}, ErrMoved
	default:
		return Result{}, record.ErrImpossible
	}
	return result, nil
}
