package once

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/idempotency/idempotency/internal/jsonvalue"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/refusal"
)

// toResult returns what to record of a function's or a step's return values, which is nothing
// for an error that is not final. The value comes back as a replay will have it.
func toResult[T any](value T, err error) (T, notes.Result) {
	var decoded T
	switch {
	case errors.Is(err, ErrFinal) && !errors.Is(err, refusal.OutcomeUnknown):
		return decoded, notes.Result{Kind: notes.Final, Data: []byte(err.Error())}
	case err != nil:
		return decoded, notes.Result{}
	}
	data, err := jsonvalue.Encode(&value, jsonvalue.AnyText)
	if err != nil || json.Unmarshal(data, &decoded) != nil {
		return value, notes.Result{Kind: notes.Lost}
	}
	return decoded, notes.Result{Kind: notes.Value, Data: data}
}

// fromResult returns a recorded value or final error.
func fromResult[T any](result notes.Result) (value T, _ error) {
	if result.Kind == notes.Final {
		return value, Final(errors.New(string(result.Data)))
	}
	if err := json.Unmarshal(result.Data, &value); err != nil {
		var zero T
		return zero, refusal.Because(refusal.Saying(refusal.Unreplayable, fmt.Sprintf("It has completed, but its result does not decode as a %T.", zero)), err)
	}
	return value, nil
}

// checkName checks the name of a function or a step, which goes into logs and onto the operator's page.
func checkName(name string) error {
	if strings.TrimSpace(name) == "" || len(name) > 255 || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return misuse("A name is 1 to 255 bytes of text, without control characters.")
	}
	return nil
}

func misuse(format string, args ...any) error {
	return refusal.Saying(refusal.InvalidConfig, fmt.Sprintf(format, args...))
}
