package soak

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"slices"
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
	copies         int   // sent at once
	flow           *flow // nil for a plain request
	neverBack      bool  // it is sent once

	mu        sync.Mutex
	responses []response
	unknown   bool
	problems  []string
	putOff    bool // a copy has given up for now on an unfinished flow

	// These say how it ended, if no response did.
	listed bool
	lost   string
}

type response struct {
	body, run string
	replayed  bool
	receipt   *receipt // of a flow that was not declined
}

var padding = strings.Repeat("x", 1<<20+1) // enough to need a temporary file

func newOperation(n int, random *rand.Rand, set settings) *operation {
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	op := &operation{
		key: fmt.Sprint("op-", n), route: []string{rerun, rerun, wait, reject}[random.IntN(4)], size: 1 + random.IntN(500),
		panics: oneIn(50), hangUp: oneIn(10), copies: 1,
	}
	if oneIn(set.copiedOneIn) {
		op.copies = 3
	}
	if oneIn(4) {
		op.flow = newFlow(op.key, random, set.faultOneIn)
		op.route, op.panics = op.flow.route(), false
		op.neverBack = oneIn(10) || oneIn(3) && slices.ContainsFunc(op.flow.Steps, func(s step) bool { return s.Fault != "" })
		return op
	}
	if oneIn(set.largeOneIn) {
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
	} else if op.neverBack {
		c.send(ctx, op, random.IntN(3))
	}
	if op.neverBack {
		return
	}
	var copies sync.WaitGroup
	for range op.copies {
		first := random.IntN(3)
		copies.Go(func() { c.retry(ctx, op, first, 2) })
	}
	copies.Wait()
	c.retry(ctx, op, random.IntN(3), 1)
}

// patience bounds each wait. Only a failing test uses it up.
const patience = time.Minute

// retry sends until the answer is final. It puts a flow off once it has heard so often that it is unfinished.
func (c *clients) retry(ctx context.Context, op *operation, server, often int) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	longest := lease / 4
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, longest) {
		heard := c.send(ctx, op, server)
		if heard == final {
			return
		}
		if often -= count(heard == unfinished); often == 0 || ctx.Err() != nil {
			op.mu.Lock()
			defer op.mu.Unlock()
			if op.putOff = true; often != 0 {
				op.problems = append(op.problems, "no final answer")
			}
			return
		}
		if heard == unfinished { // each run refuses the verdicts on earlier views, so the operators need time between two
			longest = 4 * lease
		}
		server = (server + 1) % 3
		time.Sleep(pause)
	}
}

// A reply is what a client makes of one exchange.
type reply int

const (
	tryAgain reply = iota
	unfinished
	final
)

func (op *operation) body() io.Reader {
	if op.flow == nil {
		return strings.NewReader(padding[:op.size])
	}
	text, _ := json.Marshal(op.flow)
	return bytes.NewReader(text)
}

func (c *clients) send(ctx context.Context, op *operation, server int) reply {
	addr := c.fleet.servers[server].addr.Load()
	if addr == nil {
		return tryAgain
	}
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+*addr+op.route, op.body())
	req.Host = "shop.test"
	req.Header.Set("Idempotency-Key", op.key)
	req.Header.Set("Soak-Pause", op.pause.String())
	if op.panics {
		req.Header.Set("Soak-Panic", "once")
	}
	c.requests.Add(1)
	resp, err := c.http.Do(req)
	if err != nil {
		return tryAgain
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return tryAgain
	}
	var problem struct{ Code string }
	_ = json.Unmarshal(body, &problem) // a success has no code
	replayed := resp.Header.Get("Idempotency-Replayed") != ""
	var r receipt

	op.mu.Lock()
	defer op.mu.Unlock()
	switch {
	case problem.Code == idempotency.ErrInProgress.Code, problem.Code == idempotency.ErrStoreUnavailable.Code:
		return tryAgain
	case op.flow == nil && resp.StatusCode == http.StatusCreated:
		op.responses = append(op.responses, response{string(body), resp.Header.Get("Soak-Run"), replayed, nil})
	case op.flow != nil && resp.StatusCode == http.StatusCreated && json.Unmarshal(body, &r) == nil:
		op.responses = append(op.responses, response{fmt.Sprint(r.Effects), r.Run, replayed, &r})
	case op.flow != nil && resp.StatusCode == http.StatusPaymentRequired:
		op.responses = append(op.responses, response{body: "declined", replayed: replayed})
	case op.flow != nil && problem.Code == idempotency.ErrOutcomeUnknown.Code && !replayed:
		return unfinished
	case problem.Code == idempotency.ErrOutcomeUnknown.Code && op.route == reject:
		op.unknown = true
	default:
		op.problems = append(op.problems, fmt.Sprintf("%s: %s", resp.Status, body))
	}
	return final
}
