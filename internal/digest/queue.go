package digest

import (
	"context"
	"sync"
)

// A Queue bounds memory: it admits a few of the bodies that wait in files to be parsed.
// The zero value is ready.
type Queue struct {
	once   sync.Once
	places chan struct{}
}

func (q *Queue) enter(ctx context.Context) error {
	q.once.Do(func() { q.places = make(chan struct{}, 2) })
	select {
	case q.places <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (q *Queue) leave() { <-q.places }
