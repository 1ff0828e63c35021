package soak

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/idempotency/idempotency"
)

const (
	lease      = 400 * time.Millisecond
	clockSlack = 5 * time.Millisecond
)

// The routes.
const (
	rerun  = "/rerun"
	wait   = "/wait"
	reject = "/reject"
)

// A run is the handler's side effect: one line in its key's ledger, which no fault touches.
type run struct {
	ID           string
	Recovered    bool
	Arrived, Ran time.Time
}

// unsavedKey is the set of runs whose response went out while Observe said that it was not stored.
const unsavedKey = "unsaved"

type visit struct {
	arrived  time.Time
	run      string
	replayed bool
}

type visitKey struct{}

// visitOf returns an empty visit in a function that Run has resumed.
func visitOf(ctx context.Context) *visit {
	if v, ok := ctx.Value(visitKey{}).(*visit); ok {
		return v
	}
	return new(visit)
}

// observe is called before net/http sends the response.
func observe(ctx context.Context, l ledger, e idempotency.Event) {
	v := visitOf(ctx)
	v.replayed = e.Outcome == idempotency.OutcomeReplayed
	if v.run != "" && (e.Outcome == idempotency.OutcomeUnsaved || e.Outcome == idempotency.OutcomeLockLost) {
		l.SAdd(context.WithoutCancel(ctx), unsavedKey, v.run)
	}
}

// pay charges, unless it is told that an earlier run may have: then it looks that charge up, as the docs ask.
func pay(ledger ledger, w http.ResponseWriter, r *http.Request) {
	ctx := context.WithoutCancel(r.Context())
	op, _ := idempotency.FromContext(ctx)
	v := visitOf(ctx)
	size, err := io.Copy(io.Discard, r.Body)
	this := run{rand.Text(), op.Recovered, v.arrived, time.Now()}
	line, _ := json.Marshal(this)
	runs, pushErr := ledger.RPush(ctx, ledgerKey(op.Key), line).Result()
	charge := this
	if runs > 1 {
		var first run
		line, _ = ledger.LIndex(ctx, ledgerKey(op.Key), 0).Bytes()
		if err = errors.Join(err, json.Unmarshal(line, &first)); this.Recovered || this.overtakenBy(first) {
			charge = first
		}
	}
	if err := errors.Join(err, pushErr); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	if r.Header.Get("Soak-Panic") != "" && runs == 1 {
		panic(http.ErrAbortHandler)
	}
	pause, _ := time.ParseDuration(r.Header.Get("Soak-Pause"))
	time.Sleep(pause)
	v.run = this.ID
	w.Header().Set("Soak-Run", this.ID)
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintf(w, "%s: charge %s for %d bytes", op.Key, charge.ID, size)
}

// overtakenBy reports that r had the lock first, but was frozen past its lease before it got to the ledger.
func (r run) overtakenBy(other run) bool { return other.Recovered && r.Arrived.Before(other.Ran) }

// withinLeaseOf reports that r ran before the lease of other can have ended.
func (r run) withinLeaseOf(other run) bool {
	return r.Ran.Sub(other.Arrived) < lease-clockSlack
}

// leftovers are what a server still has after it has shut down.
type leftovers struct {
	Goroutines string
	Files      []string // temporary ones
	HeapGrowth int64
}

func heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// serve is a child process. It prints its address, and after an interrupt its leftovers.
func serve(args []string) error {
	storeAddr, ledgerAddr, tempDir := args[0], args[1], args[2]
	logging.Disable()
	if err := os.Setenv("TMPDIR", tempDir); err != nil {
		return err
	}
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	goroutines, heapBefore := goleak.IgnoreCurrent(), heap()

	rdb := redis.NewClient(&redis.Options{Addr: storeAddr})
	ledger := openLedger(ledgerAddr)
	config := idempotency.Config{
		Store: idempotency.NewRedisStore(rdb), Scope: idempotency.ScopeGlobal, LockTTL: lease, StoreTimeout: time.Second,
		Logger:  slog.New(withdrawalLog{slog.DiscardHandler, ledger}),
		Observe: func(r *http.Request, e idempotency.Event) { observe(r.Context(), ledger, e) },
	}
	lenient, err := idempotency.New(config)
	lenientShop, lenientShopErr := newShop(ledger, config)
	config.OnAbandoned = idempotency.AbandonedReject
	strict, strictErr := idempotency.New(config)
	strictShop, strictShopErr := newShop(ledger, config)
	listener, listenErr := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(err, strictErr, lenientShopErr, strictShopErr, listenErr); err != nil {
		return err
	}

	mux, handler := http.NewServeMux(), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { pay(ledger, w, r) })
	mux.Handle(rerun, lenient.Handler(handler))
	mux.Handle(wait, lenient.WaitHandler(handler))
	mux.Handle(reject, strict.Handler(handler))
	mux.Handle("/steps/lenient", lenient.Handler(http.HandlerFunc(lenientShop.steps)))
	mux.Handle("/steps/strict", strict.Handler(http.HandlerFunc(strictShop.steps)))
	mux.HandleFunc("/call/lenient", lenientShop.call)
	mux.HandleFunc("/call/strict", strictShop.call)
	shops := []*shop{lenientShop, strictShop}
	var resuming sync.WaitGroup
	for _, s := range shops {
		resuming.Go(func() { _ = s.guard.Run(interrupted) }) // if it stops early, functions stay unfinished
	}
	server := &http.Server{ErrorLog: log.New(os.Stderr, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mux.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), visitKey{}, &visit{arrived: time.Now()})))
	})}
	go func() { _ = server.Serve(listener) }()
	fmt.Println(listener.Addr())

	<-interrupted.Done()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	err = server.Shutdown(ctx)
	resuming.Wait()
	for _, s := range shops {
		s.onItsWay.Wait()
		err = errors.Join(err, s.guard.Shutdown(ctx))
	}
	if err := errors.Join(err, lenient.Shutdown(ctx), strict.Shutdown(ctx), rdb.Close(), ledger.Close()); err != nil {
		return err
	}
	left := leftovers{Files: openFiles(tempDir)}
	for err = goleak.Find(goroutines); err != nil && ctx.Err() == nil; {
		err = goleak.Find(goroutines) // which itself waits a little
	}
	if err != nil {
		left.Goroutines = err.Error()
	}
	left.HeapGrowth = heap() - heapBefore
	runtime.KeepAlive(mux)
	return json.NewEncoder(os.Stdout).Encode(left)
}

// openFiles finds, on Linux, the files that were deleted from dir but not closed.
func openFiles(dir string) (open []string) {
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	for _, descriptor := range descriptors {
		if path, _ := os.Readlink(descriptor); strings.HasPrefix(path, dir) {
			open = append(open, path)
		}
	}
	return open
}
