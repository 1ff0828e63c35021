// Package faultproxy is a TCP proxy on loopback that loses and delays what passes through it.
package faultproxy

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// A Fault is what happens to the bytes that a client has just sent.
type Fault int

// The faults.
const (
	Pass        Fault = iota
	DropRequest       // cut the connection; the server gets nothing
	DropReply         // pass them on, and cut the connection when the server answers
	MuteReply         // pass them on, and deliver nothing more on this connection
	Swallow           // the server gets nothing, and the connection stays open
)

// A Rule chooses the fault for one read from a client. It may block, to delay those bytes.
type Rule func(request []byte) Fault

// Always applies a fault to everything.
func Always(fault Fault) Rule { return func([]byte) Fault { return fault } }

// Once applies a fault to the first request that contains text, and sets hit when it has.
func Once(fault Fault, text string) (rule Rule, hit *atomic.Bool) {
	hit = new(atomic.Bool)
	return func(request []byte) Fault {
		if bytes.Contains(request, []byte(text)) && hit.CompareAndSwap(false, true) {
			return fault
		}
		return Pass
	}, hit
}

// A Proxy forwards connections to one address.
type Proxy struct {
	listener   net.Listener
	target     string
	rule       atomic.Pointer[Rule]
	roundTrips atomic.Int64

	mu    sync.Mutex
	links map[*link]bool // nil once the test has ended
}

type link struct {
	client, server net.Conn
	reply          atomic.Int32 // the Fault for what the server sends
	asked          atomic.Bool  // the client has sent since the server last did
}

func (l *link) cut() {
	_ = l.client.Close()
	_ = l.server.Close()
}

// New starts a proxy to target, and stops it when the test ends.
func New(tb testing.TB, target string) *Proxy {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	p := &Proxy{listener: listener, target: target, links: map[*link]bool{}}
	p.Set(nil)
	go p.accept()
	tb.Cleanup(func() {
		_ = listener.Close()
		p.mu.Lock()
		defer p.mu.Unlock()
		for l := range p.links {
			l.cut()
		}
		p.links = nil
	})
	return p
}

// Addr is the address for clients to dial.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Set replaces the rule. With nil, everything passes.
func (p *Proxy) Set(rule Rule) {
	if rule == nil {
		rule = Always(Pass)
	}
	p.rule.Store(&rule)
}

// CutAll closes the connections that are open now.
func (p *Proxy) CutAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.cut()
	}
}

// RoundTrips counts the times that a client has sent something and then been answered.
func (p *Proxy) RoundTrips() int { return int(p.roundTrips.Load()) }

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		go p.serve(client)
	}
}

func (p *Proxy) serve(client net.Conn) {
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server}
	defer l.cut()
	p.mu.Lock()
	if p.links == nil {
		p.mu.Unlock()
		return
	}
	p.links[l] = true
	p.mu.Unlock()

	go p.replies(l)
	p.requests(l)

	p.mu.Lock()
	delete(p.links, l)
	p.mu.Unlock()
}

func (p *Proxy) requests(l *link) {
	buf := make([]byte, 64<<10)
	for {
		n, err := l.client.Read(buf)
		if err != nil {
			return
		}
		switch fault := (*p.rule.Load())(buf[:n]); fault {
		case DropRequest:
			return
		case Swallow:
			continue
		case DropReply, MuteReply:
			l.reply.Store(int32(fault))
		case Pass:
		}
		l.asked.Store(true)
		if _, err := l.server.Write(buf[:n]); err != nil {
			return
		}
	}
}

func (p *Proxy) replies(l *link) {
	defer l.cut()
	buf := make([]byte, 64<<10)
	for {
		n, err := l.server.Read(buf)
		fault := Fault(l.reply.Load())
		if err != nil || fault == DropReply {
			return
		}
		if fault == MuteReply {
			continue
		}
		if l.asked.Swap(false) {
			p.roundTrips.Add(1)
		}
		if _, err := l.client.Write(buf[:n]); err != nil {
			return
		}
	}
}
