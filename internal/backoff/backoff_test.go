package backoff

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

var policy = Policy{First: time.Second, Longest: 5 * time.Second}

func TestPausesDoubleUpToTheLongest(t *testing.T) {
	for earlier, seconds := range map[int]time.Duration{0: 1, 1: 2, 2: 4, 3: 5, 63: 5, 1000: 5} {
		limit := seconds * time.Second
		assert.Equal(t, limit, policy.Limit(earlier))
		assert.InDelta(t, 3*limit/4, policy.Pause(earlier), float64(limit/4))
	}
}

func TestRetryEndsWithSuccessOrItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tries := 0
		assert.True(t, policy.Retry(t.Context(), func() bool { tries++; return tries == 3 }))
		assert.Equal(t, 3, tries)

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		assert.False(t, policy.Retry(ctx, func() bool { return false }))
	})
}
