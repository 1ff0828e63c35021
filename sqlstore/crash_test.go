package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/pgxstore"
	"github.com/idempotency/idempotency/sqlstore"
)

func childStore(driver, dsn string, native bool) (idempotency.Store, error) {
	if native {
		pool, err := pgxpool.New(context.Background(), dsn+"&pool_max_conns=16")
		if err != nil {
			return nil, err
		}
		return pgxstore.New(context.Background(), pool, pgxstore.Config{})
	}
	db, err := sql.Open(driver, dsn)
	if err != nil {
		return nil, err
	}
	db.SetMaxIdleConns(16)
	return sqlstore.New(context.Background(), db, sqlstore.Config{})
}

func childServer(args []string) error {
	store, err := childStore(args[0], args[1], args[2] == "true")
	if err != nil {
		return err
	}
	cfg, protect := idempotency.Config{Store: store, Scope: idempotency.ScopeGlobal, Logger: slog.New(slog.DiscardHandler)}, (*idempotency.Middleware).RerunHandler
	if cfg.LockTTL = 50 * time.Millisecond; args[3] == "atomic" { // no retry may have to wait for a lease
		cfg.LockTTL, protect = time.Hour, (*idempotency.Middleware).AtomicHandler
	}
	mw, err := idempotency.New(cfg)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println("http://" + listener.Addr().String())
	return http.Serve(listener, protect(mw, payThen(func(http.ResponseWriter, *http.Request, transaction) { time.Sleep(rand.N(2 * time.Millisecond)) })))
}

func TestKilledAtRandomMoments(t *testing.T) { eachDialect(t, killedAtRandomMoments("ordinary")) }

func TestAtomicKilledAtRandomMoments(t *testing.T) { each(t, killedAtRandomMoments("atomic")) }

func killedAtRandomMoments(mode string) func(*testing.T, backend) {
	return func(t *testing.T, source backend) {
		kills, keys := size(6, 110), size(60, 1000)
		books := newShop(t, source.Open(t), idempotency.Config{}, pay)

		// Each server gets its share of the keys, so that every kill meets requests.
		var url atomic.Pointer[string]
		var cut, replayed atomic.Int32
		todo, progress, replies := make(chan int, keys), make(chan struct{}, keys), make([]reply, keys)
		var clients sync.WaitGroup
		for range 8 {
			clients.Go(func() {
				for key := range todo {
					for deadline := time.Now().Add(4 * patience); replies[key].status != http.StatusCreated && time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
						if to := url.Load(); to != nil {
							if replies[key] = post(*to, strconv.Itoa(key)); replies[key].err != nil {
								cut.Add(1)
							}
						}
					}
					progress <- struct{}{}
				}
			})
		}
		random, given, done := rand.New(rand.NewPCG(1, 2)), 0, 0
		for round := range kills + 1 {
			child := testenv.StartChild(t, "server", source.Driver, source.DSN, strconv.FormatBool(source.native), mode)
			url.Store(new(child.Line(t)))
			for ; given < keys*(round+1)/(kills+1); given++ {
				todo <- given
			}
			if round < kills {
				for ; done < given-8; done++ {
					<-progress
				}
				time.Sleep(time.Duration(random.Int64N(int64(10 * time.Millisecond))))
				url.Store(nil)
				child.Kill()
			}
		}
		close(todo)
		clients.Wait()

		for key, r := range replies {
			require.Equal(t, http.StatusCreated, r.status, r.body)
			require.Equal(t, []string{r.body}, books.payments(strconv.Itoa(key)))
			if r.replayed {
				replayed.Add(1)
			}
		}
		assert.Positive(t, cut.Load(), "no kill met a request")
		t.Logf("%d kills cut %d requests; each of %d keys has one row, and %d clients learned of it by replay", kills, cut.Load(), keys, replayed.Load())
	}
}
