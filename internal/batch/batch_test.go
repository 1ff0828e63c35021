package batch_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/idempotency/idempotency/internal/batch"
)

const trip = time.Second

type arrival struct {
	reply string
	after time.Duration
}

// arrive sends the requests in their order, all at one moment. A batch does not answer "unanswered".
func arrive(ctx context.Context, patience time.Duration, requests ...string) []arrival {
	b := batch.Batcher[string, string]{Lanes: 1, Most: 3, Patience: patience, Together: func(ctx context.Context, calls []batch.Call[string, string]) {
		time.Sleep(trip)
		for i, c := range calls {
			switch c.Request {
			case "panic":
				panic("a bug")
			case "silent":
				<-ctx.Done()
				return
			case "unanswered":
			default:
				calls[i].Answer(c.Request + " together")
			}
		}
	}}
	arrivals, start := make([]arrival, len(requests)), time.Now()
	for i, request := range requests {
		go func() {
			reply, err := b.Do(ctx, request, func() (string, error) {
				time.Sleep(trip)
				return request + " alone", nil
			})
			if err != nil {
				reply = err.Error()
			}
			arrivals[i] = arrival{reply, time.Since(start)}
		}()
		synctest.Wait()
	}
	time.Sleep(time.Minute)
	synctest.Wait()
	return arrivals
}

func TestBatcher(t *testing.T) {
	for name, c := range map[string]struct {
		patience, timeout time.Duration
		requests          []string
		want              []arrival
	}{
		"a free lane":    {time.Hour, time.Hour, []string{"a", "b", "c"}, []arrival{{"a alone", trip}, {"b together", 2 * trip}, {"c together", 2 * trip}}},
		"a slow lane":    {trip / 10, time.Hour, []string{"a", "b"}, []arrival{{"a alone", trip}, {"b together", trip + trip/10}}},
		"a full batch":   {time.Hour, time.Hour, []string{"a", "b", "c", "d"}, []arrival{{"a alone", trip}, {"b together", trip}, {"c together", trip}, {"d together", trip}}},
		"no answer":      {time.Hour, time.Hour, []string{"a", "unanswered", "c"}, []arrival{{"a alone", trip}, {"unanswered alone", 3 * trip}, {"c together", 2 * trip}}},
		"a panic":        {time.Hour, time.Hour, []string{"a", "panic", "c"}, []arrival{{"a alone", trip}, {"panic alone", 3 * trip}, {"c alone", 3 * trip}}},
		"a silent trip":  {time.Hour, 9 * trip, []string{"a", "silent", "c"}, []arrival{{"a alone", trip}, {"silent alone", 6 * trip}, {"c alone", 6 * trip}}},
		"a caller's end": {time.Hour, trip / 2, []string{"a", "b"}, []arrival{{"a alone", trip}, {"context deadline exceeded", trip / 2}}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
				defer cancel()
				assert.Equal(t, c.want, arrive(ctx, c.patience, c.requests...))
			})
		})
	}
}

func TestReadingACallersValueEndsSharing(t *testing.T) {
	type (
		tenant struct{}
		unset  struct{}
	)
	var key any
	var cancelled []bool
	b := batch.Batcher[int, string]{Most: 1, Patience: time.Hour, Together: func(ctx context.Context, calls []batch.Call[int, string]) {
		ctx.Value(key)
		cancelled = append(cancelled, ctx.Err() != nil)
		calls[0].Answer("together")
	}}
	var replies []string
	for _, key = range []any{unset{}, tenant{}, unset{}} {
		reply, err := b.Do(context.WithValue(t.Context(), tenant{}, "a"), 0, func() (string, error) { return "alone", nil })
		assert.NoError(t, err)
		replies = append(replies, reply)
	}
	assert.Equal(t, []string{"together", "alone", "alone"}, replies)
	assert.Equal(t, []bool{false, true}, cancelled)
}
