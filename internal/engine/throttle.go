package engine

import (
	"sync"
	"time"
)

// A throttle lets one log line through every ten seconds. The zero value is ready.
type throttle struct {
	mu      sync.Mutex
	next    time.Time
	skipped int
}

// allow reports whether to log, and how many lines were held back since the last.
func (t *throttle) allow() (skipped int, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Now().Before(t.next) {
		t.skipped++
		return 0, false
	}
	skipped, t.skipped, t.next = t.skipped, 0, time.Now().Add(10*time.Second)
	return skipped, true
}
