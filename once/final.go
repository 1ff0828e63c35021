package once

import "github.com/idempotency/idempotency/internal/engine"

// ErrFinal matches an error from [Final], in the first call and in each replay.
var ErrFinal = engine.ErrFinal

// Final marks err as an outcome, such as a declined card, and not as a failure to reach one.
// The function or step that returns it does not run again: later calls get an error with the same text.
// Its transaction is rolled back. Final(nil) is nil. An error that matches ErrOutcomeUnknown cannot be made final.
func Final(err error) error {
	if err == nil {
		return nil
	}
	return finalError{err}
}

type finalError struct{ error }

func (e finalError) Unwrap() error        { return e.error }
func (e finalError) Is(target error) bool { return target == ErrFinal }
