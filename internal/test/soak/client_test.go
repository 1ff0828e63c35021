package soak

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idempotency/idempotency"
)

// An operation is one key: how its client behaves, and what that client saw.
type operation struct {
	key, route     string
	size           int
	pause          time.Duration
	panics, hangUp bool
	copies         int // sent at once

	mu        sync.Mutex
	responses []response
	unknown   bool
	problems  []string
}

type response struct {
	body, run string
	replayed  bool
}

var padding = strings.Repeat("x", 1<<20+1) // enough to need a temporary file

func newOperation(n int, random *rand.Rand) *operation {
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	op := &operation{
		key: fmt.Sprint("op-", n), route: []string{rerun, rerun, wait, reject}[random.IntN(4)], size: 1 + random.IntN(500),
		panics: oneIn(50), hangUp: oneIn(10), copies: 1,
	}
	if oneIn(4) {
		op.copies = 3
	}
	if oneIn(200) {
		op.size = len(padding)
	}
	if oneIn(200) {
		op.pause = 2 * lease
	} else if oneIn(3) {
		op.pause = time.Duration(random.IntN(20)) * time.Millisecond
	}
	return op
}

type clients struct {
	fleet             *fleet
	http              *http.Client
	requests, hangUps atomic.Int64
}

// perform sends an operation until each copy has a final answer, and then once more.
func (c *clients) perform(ctx context.Context, op *operation, random *rand.Rand) {
	if op.hangUp {
		c.hangUps.Add(1)
		ctx, hangUp := context.WithCancel(ctx)
		after := time.Duration(random.IntN(3000)) * time.Microsecond
		trace := &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { time.AfterFunc(after, hangUp) }}
		c.send(httptrace.WithClientTrace(ctx, trace), op, random.IntN(3))
		hangUp()
	}
	var copies sync.WaitGroup
	for range op.copies {
		first := random.IntN(3)
		copies.Go(func() { c.retry(ctx, op, first) })
	}
	copies.Wait()
	c.retry(ctx, op, random.IntN(3))
}

func (c *clients) retry(ctx context.Context, op *operation, server int) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for pause := 5 * time.Millisecond; !c.send(ctx, op, server); pause = min(2*pause, lease/4) {
		if server = (server + 1) % 3; ctx.Err() != nil {
			op.mu.Lock()
			defer op.mu.Unlock()
			op.problems = append(op.problems, "no final answer")
			return
		}
		time.Sleep(pause)
	}
}

// send reports whether the answer is final.
func (c *clients) send(ctx context.Context, op *operation, server int) bool {
	addr := c.fleet.servers[server].addr.Load()
	if addr == nil {
		return false
	}
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+*addr+op.route, strings.NewReader(padding[:op.size]))
	req.Host = "shop.test"
	req.Header.Set("Idempotency-Key", op.key)
	req.Header.Set("Soak-Pause", op.pause.String())
	if op.panics {
		req.Header.Set("Soak-Panic", "once")
	}
	c.requests.Add(1)
	resp, err := c.http.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return false
	}
	var problem struct{ Code string }
	_ = json.Unmarshal(body, &problem) // a success has no code

	op.mu.Lock()
	defer op.mu.Unlock()
	switch {
	case problem.Code == idempotency.ErrInProgress.Code, problem.Code == idempotency.ErrStoreUnavailable.Code:
		return false
	case resp.StatusCode == http.StatusCreated:
		op.responses = append(op.responses, response{string(body), resp.Header.Get("Soak-Run"), resp.Header.Get("Idempotency-Replayed") != ""})
	case problem.Code == idempotency.ErrOutcomeUnknown.Code && op.route == reject:
		op.unknown = true
	default:
		op.problems = append(op.problems, fmt.Sprintf("%s: %s", resp.Status, body))
	}
	return true
}
