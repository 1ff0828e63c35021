package release

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/idempotency/idempotency/internal/test/testenv"
)

// Options set a server up. Every request is from the user "42", under the default Scope.
type Options struct {
	Redis          string // a redis:// URL, for the middleware's store
	Driver, DSN    string // as in a testdb.Source: for the inbox, the client's journal and, without Redis, the store
	SkipMigrations bool
	Tx             bool // the handler adds its key to the table effects, on sqlstore.Tx
	Wrap           bool // the store is inside a wrapper without Unwrap

	Namespace   string
	LockTTL     time.Duration
	OnAbandoned string
}

func (o Options) flags() []string {
	return []string{
		"-redis=" + o.Redis, "-driver=" + o.Driver, "-dsn=" + o.DSN,
		fmt.Sprint("-skip-migrations=", o.SkipMigrations), fmt.Sprint("-tx=", o.Tx), fmt.Sprint("-wrap=", o.Wrap),
		"-namespace=" + o.Namespace, "-lock-ttl=" + o.LockTTL.String(), "-on-abandoned=" + o.OnAbandoned,
	}
}

// A Server is package app in a process of its own. Server{URL: u}.Pay sends the same request to a test's own server.
type Server struct {
	*testenv.Process
	URL string
}

// Start starts a server of the first release, and kills it when the test ends.
func Start(tb testing.TB, o Options) Server {
	tb.Helper()
	path, err := program()
	if errors.Is(err, errNoHistory) {
		testenv.Missing(tb, err.Error())
	} else if err != nil {
		tb.Fatal(err)
	}
	p := testenv.StartProgram(tb, exec.Command(path, o.flags()...))
	return Server{p, p.Line(tb)}
}

// An Ending is what the handler does after its work.
type Ending string

// The endings.
const (
	Succeed Ending = "succeed" // 201, with a body such as "release, run 1, recovered false"
	Panic   Ending = "panic"
	Free    Ending = "free" // 400, with DoNotStore
	hang    Ending = "hang"
)

// A Reply is a response. It has Status 0, and the error in Body, if the connection was cut.
type Reply struct {
	Status         int
	Location, Body string
	Replayed       bool
}

// Pay sends POST /payments to the host shop.test, so that its fingerprint is the same at every server.
func (s Server) Pay(tb testing.TB, key string, ending Ending) Reply {
	return s.pay(tb, key, ending, `{"amount":1999}`)
}

func (s Server) pay(tb testing.TB, key string, ending Ending, body string) Reply {
	return s.post(tb, "/payments", body, http.Header{
		"Idempotency-Key": {key}, "Ending": {string(ending)}, "Content-Type": {"application/json"},
	})
}

// Hang sends Pay's request, and returns once the handler is running. It runs until the server is killed.
func (s Server) Hang(tb testing.TB, key string) {
	tb.Helper()
	go func() {
		s.Pay(tb, key, hang)
		s.Kill() // if the request was refused, this fails the test at once
	}()
	s.Line(tb)
}

// Call calls the library in the server's process. An error has the text of the library's.
//
//	runs, completes      how often the handler, or the wrapper's Complete, was called
//	id KEY               the operation's ID
//	forget ID            Middleware.Forget
//	acquire ID           the state that Store.Acquire reports, to a claim that does not take over
//	event ID             whether Inbox.Process applied the event of the provider "queue"
//	prepare, do ID URL   the client's method, for the account "shop" and a POST of "order": the state and the result's body
//	send, get ID         likewise
//	reconcile            Client.Reconcile
//
// An applied event and a resolved action add their ID to the table effects.
func (s Server) Call(tb testing.TB, name string, args ...string) (string, error) {
	form := url.Values{}
	for i, arg := range args {
		form.Set([]string{"id", "url"}[i], arg)
	}
	reply := s.post(tb, "/call/"+name+"?"+form.Encode(), "", http.Header{})
	if reply.Status != http.StatusOK {
		return "", errors.New(reply.Body)
	}
	return reply.Body, nil
}

// MustCall is Call for a call that has to succeed.
func (s Server) MustCall(tb testing.TB, name string, args ...string) string {
	tb.Helper()
	result, err := s.Call(tb, name, args...)
	if err != nil {
		tb.Fatalf("%s %q: %v", name, args, err)
	}
	return result
}

func (s Server) post(tb testing.TB, target, body string, header http.Header) Reply {
	req, err := http.NewRequestWithContext(tb.Context(), http.MethodPost, s.URL+target, strings.NewReader(body))
	if err != nil {
		return Reply{Body: err.Error()}
	}
	req.Host, req.Header = "shop.test", header
	req.Close = true // on a reused connection, the Transport would retry by itself
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return Reply{Body: err.Error()}
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		return Reply{Body: err.Error()}
	}
	return Reply{resp.StatusCode, resp.Header.Get("Location"), string(text), resp.Header.Get("Idempotency-Replayed") != ""}
}
