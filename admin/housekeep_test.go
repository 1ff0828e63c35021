package admin

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

type pruneFunc func(context.Context) (int64, error)

func (f pruneFunc) Prune(ctx context.Context) (int64, error) { return f(ctx) }

func TestHousekeepCarriesOnAfterFaults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logs logBuffer
		var rounds []time.Duration
		start := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Hour)
		defer cancel()
		Housekeep(ctx, slog.New(slog.NewTextHandler(&logs, nil)),
			nil,
			pruneFunc(func(context.Context) (int64, error) { return 0, errCut }),
			pruneFunc(func(context.Context) (int64, error) { rounds = append(rounds, time.Since(start)); return 3, nil }))

		assert.GreaterOrEqual(t, len(rounds), 5)
		assert.LessOrEqual(t, rounds[0], time.Minute)
		assert.InDelta(t, 45, (rounds[2] - rounds[1]).Minutes(), 15)
		assert.NotEqual(t, rounds[2]-rounds[1], rounds[3]-rounds[2])
		assert.Equal(t, len(rounds), strings.Count(logs.String(), "deleted=3"))
		assert.Equal(t, 2*len(rounds), strings.Count(logs.String(), "cannot prune"))
	})
}
