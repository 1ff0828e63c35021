package main

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
)

// A provider does whatever it is asked, also twice. It notes each key, so that an operator can search for it.
type provider struct {
	mu      sync.Mutex
	faults  map[string]fault // of the next call, by effect
	records []string
}

type receipt struct {
	ID string `json:"id"`
}

type fault int

const (
	crashBefore fault = iota + 1
	crashAfter
	requestLost
	replyLost
)

var errTimeout = errors.New("the provider timed out")

func (p *provider) next(effect string, f fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults = map[string]fault{effect: f}
}

func (p *provider) do(effect, key string) (receipt, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f, id := p.faults[effect], fmt.Sprintf("%s_%d", effect[:2], len(p.records)+1)
	delete(p.faults, effect)
	if f != crashBefore && f != requestLost {
		p.records = append(p.records, fmt.Sprintf("%-6s  %-6s  key %s", id, effect, key))
	}
	switch f {
	case crashBefore, crashAfter:
		panic(http.ErrAbortHandler)
	case requestLost, replyLost:
		return receipt{}, errTimeout
	}
	return receipt{id}, nil
}

func (p *provider) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, record := range p.records {
		fmt.Fprintln(w, record)
	}
}
