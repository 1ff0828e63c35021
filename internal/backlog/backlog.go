// Package backlog retries in the background the store calls that a request could not wait for.
package backlog

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// A Backlog is a set of jobs, each with a goroutine. The zero value is ready.
type Backlog struct {
	mu   sync.Mutex
	jobs map[*job]struct{}
}

type job struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// Go runs f in the background. Its context ends with ctx, after lifetime, or at Stop.
func (b *Backlog) Go(ctx context.Context, lifetime time.Duration, f func(context.Context)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.jobs == nil {
		b.jobs = map[*job]struct{}{}
	}
	ctx, cancel := context.WithTimeout(ctx, lifetime)
	j := &job{cancel, make(chan struct{})}
	b.jobs[j] = struct{}{}
	go func() {
		f(ctx)
		cancel()
		b.mu.Lock()
		delete(b.jobs, j)
		b.mu.Unlock()
		close(j.done)
	}()
}

// Wait returns when no job is left, or ctx has ended.
func (b *Backlog) Wait(ctx context.Context) {
	for jobs := b.list(); len(jobs) > 0; jobs = b.list() {
		for _, j := range jobs {
			select {
			case <-j.done:
			case <-ctx.Done():
				return
			}
		}
	}
}

// Stop cancels the jobs that are running, waits for them, and returns their number.
func (b *Backlog) Stop() int {
	jobs := b.list()
	for _, j := range jobs {
		j.cancel()
	}
	for _, j := range jobs {
		<-j.done
	}
	return len(jobs)
}

func (b *Backlog) list() []*job {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Keys(b.jobs))
}
