package engine

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// These hold for every ending, whatever else is true of the run.
func TestDecideIsSafe(t *testing.T) {
	for _, answer := range []Answer{NoAnswer, Success, Decline, Failure} {
		for bits := range 1 << 6 {
			bit := func(n int) bool { return bits>>n&1 == 1 }
			e := Ending{Answer: answer, Unwanted: bit(0), Retracted: bit(1)}
			f := facts{doNotStore: bit(2), inTx: bit(3), hasSteps: bit(4), stepInDoubt: bit(4) && bit(5)}
			switch decide(e, f) {
			case release:
				assert.False(t, f.hasSteps, "a key with steps is freed: %+v %+v", e, f)
				assert.True(t, f.doNotStore || e.Unwanted && answer != NoAnswer, "a key is freed unasked: %+v %+v", e, f)
			case commit:
				assert.True(t, answer == Success && f.inTx && !e.Retracted && !f.doNotStore, "a commit without a success: %+v %+v", e, f)
			case complete:
				assert.False(t, answer == Success && f.inTx, "a success is stored without its writes: %+v %+v", e, f)
				assert.False(t, answer == NoAnswer || f.doNotStore, "nothing is stored as if it were something: %+v %+v", e, f)
				assert.False(t, answer != Success && f.stepInDoubt, "a no is stored although a step may have happened: %+v %+v", e, f)
			case abandon:
				assert.False(t, answer == Success && !e.Retracted && !f.doNotStore, "a success is lost: %+v %+v", e, f)
			}
		}
	}
}
