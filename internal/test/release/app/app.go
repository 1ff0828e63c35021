// Package app is a user's server. It uses only what the first release exported,
// since package release compiles this one file against that release too.
package app

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // driver "pgx"
	"github.com/redis/go-redis/v9"
	_ "modernc.org/sqlite" // driver "sqlite"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/sqlstore"
	"github.com/idempotency/idempotency/webhook"
)

type app struct {
	name, redisURL, driver, dsn string
	skipMigrations, tx, wrap    bool
	config                      idempotency.Config

	db        *sql.DB
	inbox     *webhook.Inbox
	journal   *client.Client
	mw        *idempotency.Middleware
	runs      atomic.Int64
	completes atomic.Int64
}

// Main prints the server's URL, and serves until the process is killed. release.Options explains the flags.
func Main(name string, args []string) error {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	a := &app{name: name, config: idempotency.Config{
		UserID:       func(*http.Request) (string, bool) { return "42", true },
		StoreTimeout: 30 * time.Second,
	}}
	flags := flag.NewFlagSet(name, flag.ExitOnError)
	flags.StringVar(&a.redisURL, "redis", "", "")
	flags.StringVar(&a.driver, "driver", "", "")
	flags.StringVar(&a.dsn, "dsn", "", "")
	flags.BoolVar(&a.skipMigrations, "skip-migrations", false, "")
	flags.BoolVar(&a.tx, "tx", false, "")
	flags.BoolVar(&a.wrap, "wrap", false, "")
	flags.StringVar(&a.config.Namespace, "namespace", "", "")
	flags.DurationVar(&a.config.LockTTL, "lock-ttl", 0, "")
	flags.StringVar((*string)(&a.config.OnAbandoned), "on-abandoned", "", "")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if err := a.open(context.Background()); err != nil {
		return err
	}

	mux := http.NewServeMux()
	mux.Handle("POST /payments", a.mw.Handler(http.HandlerFunc(a.pay)))
	mux.HandleFunc("POST /call/{name}", func(w http.ResponseWriter, r *http.Request) {
		result, err := a.call(r.Context(), r.PathValue("name"), r.FormValue("id"), r.FormValue("url"))
		if err != nil {
			w.WriteHeader(http.StatusInternalServerError)
			result = err.Error()
		}
		fmt.Fprint(w, result)
	})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println("http://" + listener.Addr().String())
	return http.Serve(listener, mux)
}

func (a *app) open(ctx context.Context) (err error) {
	if a.dsn != "" {
		if err := a.openSQL(ctx); err != nil {
			return err
		}
	}
	if a.redisURL != "" {
		options, err := redis.ParseURL(a.redisURL)
		if err != nil {
			return err
		}
		store := idempotency.NewRedisStore(redis.NewClient(options))
		if err := store.Check(ctx); err != nil {
			return err
		}
		a.config.Store = store
	}
	if a.wrap {
		a.config.Store = wrapper{a.config.Store, &a.completes}
	}
	a.mw, err = idempotency.New(a.config)
	return err
}

func (a *app) openSQL(ctx context.Context) (err error) {
	if a.db, err = sql.Open(a.driver, a.dsn); err != nil {
		return err
	}
	if _, err = a.db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS effects (id TEXT NOT NULL)`); err != nil {
		return err
	}
	if a.config.Store, err = sqlstore.New(ctx, a.db, sqlstore.Config{SkipMigrations: a.skipMigrations}); err != nil {
		return err
	}
	if a.inbox, err = webhook.New(ctx, a.db, webhook.Config{SkipMigrations: a.skipMigrations}); err != nil {
		return err
	}
	a.journal, err = client.New(ctx, a.db, client.Config{
		Account: "shop", KeyLifetime: 24 * time.Hour, SkipMigrations: a.skipMigrations,
		OnResolved: func(ctx context.Context, tx *sql.Tx, action client.Action) error { return record(ctx, tx, action.ID) },
	})
	return err
}

func record(ctx context.Context, tx *sql.Tx, id string) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO effects (id) VALUES ($1)`, id)
	return err
}

// pay ends as the Ending header says, which is no part of the fingerprint.
func (a *app) pay(w http.ResponseWriter, r *http.Request) {
	ctx := r.Context()
	op, _ := idempotency.FromContext(ctx)
	run := a.runs.Add(1)
	if a.tx {
		tx, err := sqlstore.Tx(ctx)
		if err == nil {
			err = record(ctx, tx, op.Key)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
	}
	switch r.Header.Get("Ending") {
	case "hang":
		fmt.Println("hanging")
		select {}
	case "panic":
		panic(http.ErrAbortHandler)
	case "free":
		idempotency.DoNotStore(ctx)
		w.WriteHeader(http.StatusBadRequest)
	default:
		w.Header().Set("Location", "/payments/"+op.ID)
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, "%s, run %d, recovered %t", a.name, run, op.Recovered)
	}
}

// call is documented at release.Server.Call.
func (a *app) call(ctx context.Context, name, id, url string) (string, error) {
	switch name {
	case "runs":
		return fmt.Sprint(a.runs.Load()), nil
	case "completes":
		return fmt.Sprint(a.completes.Load()), nil
	case "id":
		return a.mw.ID("user:42", id), nil
	case "forget":
		return "", a.mw.Forget(ctx, id)
	case "acquire":
		found, err := a.config.Store.Acquire(ctx, idempotency.Claim{ID: id, Owner: [16]byte{1}, LockTTL: time.Minute, CacheDuration: time.Hour})
		return found.State.String(), err
	case "event":
		applied, err := a.inbox.Process(ctx, webhook.Event{Provider: "queue", ID: id},
			func(ctx context.Context, tx *sql.Tx, ev webhook.Event) error { return record(ctx, tx, ev.ID) })
		return fmt.Sprint(applied), err
	case "reconcile":
		return "", a.journal.Reconcile(ctx)
	}
	action, err := a.callClient(ctx, name, id, url)
	return strings.TrimSpace(string(action.State) + " " + string(action.Result.Body)), err
}

func (a *app) callClient(ctx context.Context, name, id, url string) (action client.Action, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader("order"))
	if err != nil {
		return action, err
	}
	switch name {
	case "get":
		return a.journal.Get(ctx, id)
	case "send":
		return a.journal.Send(ctx, id)
	case "do":
		return a.journal.Do(ctx, id, req)
	case "prepare":
		tx, err := a.db.BeginTx(ctx, nil)
		if err != nil {
			return action, err
		}
		defer func() { _ = tx.Rollback() }()
		if action, err = a.journal.Prepare(ctx, tx, id, req); err != nil {
			return action, err
		}
		return action, tx.Commit()
	}
	return action, fmt.Errorf("there is no call %q", name)
}

// A wrapper has the six methods of the first release, and no Unwrap.
type wrapper struct {
	idempotency.Store
	completes *atomic.Int64
}

func (w wrapper) Complete(ctx context.Context, claim idempotency.Claim, response []byte) error {
	w.completes.Add(1)
	return w.Store.Complete(ctx, claim, response)
}
