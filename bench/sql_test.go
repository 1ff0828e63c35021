package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/keyring"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/pgxstore"
	"github.com/idempotency/idempotency/sqlstore"
)

// These tables are on PostgreSQL with fsync, and each row has a pool of its own and as many callers.
const connections = 16

// A contender is one row of a table.
type contender struct {
	name  string
	first func(ctx context.Context, key string) error // does the work for a new key
}

// takeTurns runs the rows in rounds, and reports the median of each one's rate, and of its ratio to the first row in the same round.
func takeTurns(b *testing.B, rows ...contender) {
	rounds, turn := sized(11), sized(500*time.Millisecond)
	rates, ratios := make([][]float64, len(rows)), make([][]float64, len(rows))
	for _, row := range rows {
		rate(b, row, turn) // opens connections and prepares statements
	}
	for round := range rounds {
		for n := range rows {
			i := (round + n) % len(rows)
			rates[i] = append(rates[i], rate(b, rows[i], turn))
		}
		for i := range rows {
			ratios[i] = append(ratios[i], rates[i][round]/rates[0][round])
		}
	}
	for i, row := range rows {
		b.Run(row.name, func(b *testing.B) {
			report(b, quantile(rates[i], 0.5), "op/s")
			report(b, quantile(ratios[i], 0.5), "ratio")
		})
	}
}

func rate(b *testing.B, row contender, d time.Duration) float64 {
	var done atomic.Int64
	var callers sync.WaitGroup
	start := time.Now()
	for range connections {
		callers.Go(func() {
			for ; time.Since(start) < d; done.Add(1) {
				if err := row.first(context.Background(), rand.Text()); err != nil {
					b.Errorf("%s: %v", row.name, err)
					return
				}
			}
		})
	}
	if callers.Wait(); b.Failed() {
		b.FailNow()
	}
	return float64(done.Load()) / time.Since(start).Seconds()
}

func orPanic[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

const insertOrder = `INSERT INTO orders (item, amount) VALUES ($1, $2)`

// shop returns a database with the table orders.
func shop(b *testing.B) testdb.Source {
	source := testdb.DurablePostgres(b)
	orPanic(source.Open(b).ExecContext(b.Context(), `CREATE TABLE orders (id BIGSERIAL PRIMARY KEY, item TEXT NOT NULL, amount BIGINT NOT NULL)`))
	return source
}

// doing returns a handler that does work.
func doing(work func(context.Context) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := work(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		pay(w, r)
	})
}

// requests sends each key to a handler that does work, under the middleware unless cfg has no Store.
func requests(b *testing.B, name string, cfg idempotency.Config, work func(context.Context) error) contender {
	if cfg.Store == nil {
		return sending(name, doing(work))
	}
	cfg.StoreTimeout = time.Minute
	return sending(name, middleware(b, cfg).Handler(doing(work)))
}

func sending(name string, h http.Handler) contender {
	body := order(200)
	return contender{name, func(ctx context.Context, key string) error {
		w, r := &writer{header: http.Header{}}, orPanic(http.NewRequestWithContext(ctx, http.MethodPost, "/payments", bytes.NewReader(body)))
		r.Header = http.Header{"Content-Type": {"application/json"}, "Idempotency-Key": {key}}
		if h.ServeHTTP(w, r); w.status != http.StatusCreated {
			return fmt.Errorf("got %d %s", w.status, w.body)
		}
		return nil
	}}
}

func inOwnTransaction(db *sql.DB) func(context.Context) error {
	return func(ctx context.Context) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, insertOrder, "mug", 990)
		return errors.Join(err, tx.Commit())
	}
}

func onSQLTx(ctx context.Context) error {
	tx, err := sqlstore.Tx(ctx)
	if err == nil {
		_, err = tx.ExecContext(ctx, insertOrder, "mug", 990)
	}
	return err
}

func onPgxTx(ctx context.Context) error {
	tx, err := pgxstore.Tx(ctx)
	if err == nil {
		_, err = tx.Exec(ctx, insertOrder, "mug", 990)
	}
	return err
}

func pgxStore(b *testing.B, source testdb.Source) idempotency.Store {
	return orPanic(pgxstore.New(b.Context(), tracedPool(b, source, connections), pgxstore.Config{}))
}

// byHand is the least that any protection costs: one bare statement to claim and one to complete, with no middleware.
func byHand(b *testing.B, inTransaction bool) contender {
	const complete = `UPDATE idempotency_records SET state = 'completed', response = $2, expires_at = $3 WHERE id = $1`
	db := tracedDB(b, shop(b))
	orPanic(sqlstore.New(b.Context(), db, sqlstore.Config{}))
	return requests(b, "by hand", idempotency.Config{}, func(ctx context.Context) error {
		id, now := rand.Text(), time.Now().UnixMilli()
		orPanic(db.ExecContext(ctx, `INSERT INTO idempotency_records VALUES ($1, 'locked', $2, $2, $3, $3) ON CONFLICT DO NOTHING`, id, []byte(id), now))
		tx := orPanic(db.BeginTx(ctx, nil))
		orPanic(tx.ExecContext(ctx, insertOrder, "mug", 990))
		if inTransaction {
			orPanic(tx.ExecContext(ctx, complete, id, response, now+1))
			return tx.Commit()
		}
		err := tx.Commit()
		orPanic(db.ExecContext(ctx, complete, id, response, now+1))
		return err
	})
}

// BenchmarkSQLOnTx has one INSERT on Tx.
func BenchmarkSQLOnTx(b *testing.B) {
	takeTurns(b,
		requests(b, "unprotected", idempotency.Config{}, inOwnTransaction(tracedDB(b, shop(b)))),
		byHand(b, true),
		requests(b, "sqlstore", idempotency.Config{Store: sqlStore(b, shop(b))}, onSQLTx),
		requests(b, "sqlstore+Cipher", idempotency.Config{Store: sqlStore(b, shop(b)), Cipher: orPanic(keyring.New([]byte(rand.Text() + "-bench")))}, onSQLTx),
		requests(b, "pgxstore", idempotency.Config{Store: pgxStore(b, shop(b))}, onPgxTx),
	)
}

// BenchmarkSQLOwnTransaction has the same INSERT in a transaction that the handler begins and commits.
func BenchmarkSQLOwnTransaction(b *testing.B) {
	db, pool := tracedDB(b, shop(b)), tracedPool(b, shop(b), connections)
	takeTurns(b,
		requests(b, "unprotected", idempotency.Config{}, inOwnTransaction(tracedDB(b, shop(b)))),
		byHand(b, false),
		requests(b, "sqlstore", idempotency.Config{Store: orPanic(sqlstore.New(b.Context(), db, sqlstore.Config{}))}, inOwnTransaction(db)),
		requests(b, "pgxstore", idempotency.Config{Store: orPanic(pgxstore.New(b.Context(), pool, pgxstore.Config{}))}, func(ctx context.Context) error {
			return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				_, err := tx.Exec(ctx, insertOrder, "mug", 990)
				return err
			})
		}),
	)
}

var stepNames = []string{"reserve", "charge", "ship"}

func onceSteps(name string, store idempotency.Store, work func(context.Context) error, opts ...once.StepOption) contender {
	checkout := once.Define(orPanic(once.New(once.Config{Store: store, StoreTimeout: time.Minute})), "checkout", func(ctx context.Context, cart string) (result string, err error) {
		for _, step := range stepNames {
			if result, err = once.Step(ctx, step, func(ctx context.Context, _ string) (string, error) { return cart, work(ctx) }, opts...); err != nil {
				break
			}
		}
		return result, err
	}, once.Repeatable()) // as every workflow of DBOS is
	return contender{name, func(ctx context.Context, key string) error {
		_, err := checkout.Do(ctx, "user:42", key, "cart 7")
		return err
	}}
}

func dbosCheckout(ctx dbos.Context, cart string) (result string, err error) {
	for _, step := range stepNames {
		if result, err = dbos.RunAsStep(ctx, func(context.Context) (string, error) { return cart, nil }, dbos.WithStepName(step)); err != nil {
			break
		}
	}
	return result, err
}

func newDBOS(b *testing.B) (dbos.Context, *pgxpool.Pool) {
	pool := tracedPool(b, shop(b), connections+1) // it listens on one
	return orPanic(dbos.NewContext(context.Background(), dbos.Config{AppName: "bench", SystemDBPool: pool, Logger: slog.New(slog.DiscardHandler)})), pool
}

func dbosWorkflow(b *testing.B, app dbos.Context, workflow dbos.Workflow[string, string]) contender {
	dbos.RegisterWorkflow(app, workflow)
	if err := dbos.Launch(app); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = dbos.Shutdown(app, 10*time.Second) })
	return contender{"dbos", func(_ context.Context, key string) error {
		handle, err := dbos.RunWorkflow(app, workflow, "cart 7", dbos.WithWorkflowID(key))
		if err == nil {
			_, err = handle.GetResult()
		}
		return err
	}}
}

// BenchmarkSQLSteps has a function of three steps that do nothing, beside the same workflow on DBOS Transact.
func BenchmarkSQLSteps(b *testing.B) {
	app, _ := newDBOS(b)
	nothing := func(context.Context) error { return nil }
	takeTurns(b, dbosWorkflow(b, app, dbosCheckout), onceSteps("sqlstore", sqlStore(b, shop(b)), nothing), onceSteps("pgxstore", pgxStore(b, shop(b)), nothing))
}
