package sqlcore_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/sqlcore"
	"github.com/idempotency/idempotency/internal/stray"
	"github.com/idempotency/idempotency/internal/test/faultproxy"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/pgxstore"
	"github.com/idempotency/idempotency/sqlstore"
	"github.com/idempotency/idempotency/store"
	"github.com/idempotency/idempotency/storetest"
)

type gatherer interface {
	store.Store
	store.Notebook
	Gather(calls int, patience time.Duration)
}

func open(t *testing.T, db *sql.DB) gatherer {
	s, err := sqlstore.New(t.Context(), db, sqlstore.Config{})
	require.NoError(t, err)
	return s
}

func claims(ids ...string) (all []store.Claim) {
	for i, id := range ids {
		c := store.Claim{ID: id, LockTTL: time.Minute, CacheDuration: time.Duration(i+1) * time.Hour, Label: "of " + id, Resumable: i%2 == 0}
		_, _ = rand.Read(c.Owner[:])
		_, _ = rand.Read(c.Fingerprint[:])
		all = append(all, c)
	}
	return all
}

// together has all the calls meet in one batch.
func together(s gatherer, all []store.Claim, call func(store.Claim)) {
	s.Gather(len(all), time.Hour)
	var wg sync.WaitGroup
	for _, c := range all {
		wg.Go(func() { call(c) })
	}
	wg.Wait()
}

func acquireAll(t *testing.T, s gatherer, all []store.Claim) {
	together(s, all, func(c store.Claim) {
		found, err := s.Acquire(t.Context(), c)
		assert.NoError(t, err)
		assert.Equal(t, store.StateAcquired, found.State, c.ID)
	})
}

func count(t *testing.T, db *sql.DB, query string) (n int) {
	require.NoError(t, db.QueryRowContext(t.Context(), query).Scan(&n))
	return n
}

func TestSharedStatementsKeepTheContract(t *testing.T) {
	t.Parallel()
	db := testdb.Postgres(t).Open(t)
	storetest.Run(t, func(t *testing.T) store.Store {
		s := open(t, db)
		s.Gather(8, 0)
		return s
	})
}

func TestCallsThatArriveTogetherShareACommit(t *testing.T) {
	t.Parallel()
	for name, connect := range map[string]func(*testing.T, testdb.Source) gatherer{
		"sqlstore":     func(t *testing.T, source testdb.Source) gatherer { return open(t, source.Open(t)) },
		"serializable": func(t *testing.T, source testdb.Source) gatherer { return open(t, source.Serializable().Open(t)) },
		"pgbouncer": func(t *testing.T, source testdb.Source) gatherer {
			source = source.PgBouncer(t, 2)
			source.DSN += "&default_query_exec_mode=exec"
			return open(t, source.Open(t))
		},
		"simple protocol": func(t *testing.T, source testdb.Source) gatherer {
			source.DSN += "&default_query_exec_mode=simple_protocol"
			return open(t, source.Open(t))
		},
		"pgxstore": func(t *testing.T, source testdb.Source) gatherer {
			s, err := pgxstore.New(t.Context(), source.Pool(t, 4), pgxstore.Config{})
			require.NoError(t, err)
			return s
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, source := t.Context(), testdb.Postgres(t)
			s, db := connect(t, source), source.Open(t)
			const commits = `SELECT count(DISTINCT xmin::text) FROM idempotency_records`
			all := claims(`a","b`, `c\`, `NULL`, `{d}`, ` é'; -- `)

			acquireAll(t, s, all)
			assert.Equal(t, 1, count(t, db, commits))
			assert.Equal(t, 3, count(t, db, `SELECT count(*) FROM idempotency_notes WHERE name = ''`), "the resumable ones")

			together(s, all, func(c store.Claim) {
				assert.NoError(t, s.Annotate(ctx, c, store.Note{Name: "n", Value: []byte("\x00" + c.ID), Step: c.Resumable}))
			})
			assert.Equal(t, 1, count(t, db, commits))
			assert.Equal(t, 3, count(t, db, `SELECT count(*) FROM idempotency_records WHERE state = 'locked+steps'`))
			for _, c := range all {
				e, err := s.Inspect(ctx, c.ID)
				require.NoError(t, err)
				require.Len(t, e.Notes, 1)
				assert.Equal(t, []string{c.Label, "\x00" + c.ID}, []string{e.Label, string(e.Notes[0].Value)})
				assert.Equal(t, c.Fingerprint, e.Fingerprint)
				assert.Equal(t, c.CacheDuration, e.Expires.Sub(e.LeaseEnd))
			}

			together(s, all, func(c store.Claim) { assert.NoError(t, s.Complete(ctx, c, []byte("for "+c.ID))) })
			assert.Equal(t, 1, count(t, db, commits))
			assert.Zero(t, count(t, db, `SELECT count(*) FROM idempotency_notes`))

			together(s, all, func(c store.Claim) {
				found, err := s.Acquire(ctx, claims(c.ID)[0])
				assert.NoError(t, err)
				assert.Equal(t, store.Record{State: store.StateCompleted, Fingerprint: c.Fingerprint, Response: []byte("for " + c.ID)}, found)
			})
		})
	}
}

func TestOneClaimForAKeyWinsInABatch(t *testing.T) {
	t.Parallel()
	s := open(t, testdb.Postgres(t).Open(t))
	all, winners := claims("k", "k", "k", "k"), make(chan store.Claim, 4)
	together(s, all, func(c store.Claim) {
		if found, err := s.Acquire(t.Context(), c); assert.NoError(t, err) && found.State.HasLock() {
			winners <- c
		}
	})
	require.Len(t, winners, 1)
	winner := <-winners
	only := func(c store.Claim, err error) { assert.Equal(t, c == winner, err == nil, "%v", err) }
	together(s, all, func(c store.Claim) { only(c, s.Annotate(t.Context(), c, store.Note{Name: "n", Value: c.Owner[:]})) })
	together(s, all, func(c store.Claim) { only(c, s.Complete(t.Context(), c, c.Owner[:])) })
}

func TestOnlyTheOwnerWritesInABatch(t *testing.T) {
	t.Parallel()
	s := open(t, testdb.Postgres(t).Open(t))
	owners := claims("a", "b")
	acquireAll(t, s, owners)
	mixed := []store.Claim{owners[0], claims("b")[0]}
	want := map[string]error{"b": store.ErrLockLost}
	together(s, mixed, func(c store.Claim) {
		assert.ErrorIs(t, s.Annotate(t.Context(), c, store.Note{Name: "n", Value: []byte("v")}), want[c.ID])
	})
	together(s, mixed, func(c store.Claim) { assert.ErrorIs(t, s.Complete(t.Context(), c, []byte("r")), want[c.ID]) })
}

func TestLockedRowHoldsUpOnlyItsOwnCall(t *testing.T) {
	t.Parallel()
	db := testdb.Postgres(t).Open(t)
	s, all := open(t, db), claims("free", "locked")
	acquireAll(t, s, all)
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	_, err = tx.ExecContext(t.Context(), `SELECT 1 FROM idempotency_records WHERE id = 'locked' FOR UPDATE`)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	together(s, all, func(c store.Claim) {
		if assert.NoError(t, s.Complete(ctx, c, []byte("r"))); c.ID == "free" {
			assert.NoError(t, tx.Rollback())
		}
	})
	assert.Zero(t, count(t, db, `SELECT setting::int FROM pg_settings WHERE name = 'lock_timeout'`), "the limit outlasts its statement")
}

func TestBadCallFailsOnlyItself(t *testing.T) {
	t.Parallel()
	s := open(t, testdb.Postgres(t).Open(t))
	together(s, claims("good", "bad\x00"), func(c store.Claim) {
		var strayed atomic.Bool
		found, err := s.Acquire(stray.Watch(t.Context(), &strayed), c)
		assert.Equal(t, c.ID == "good", err == nil && found.State == store.StateAcquired, "%v", err)
		assert.False(t, strayed.Load(), "the server has refused the statement")
	})
}

func TestStatementWithNoAnswerFailsNobodyAndIsReported(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]faultproxy.Fault{"cut": faultproxy.DropRequest, "silent": faultproxy.Swallow} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source := testdb.Postgres(t)
			proxy := faultproxy.New(t, source.Addr())
			s := open(t, source.Via(proxy.Addr()).Open(t))
			rule, _ := faultproxy.Once(fault, `"first","second"`)
			proxy.Set(rule)
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			together(s, claims("first", "second"), func(c store.Claim) {
				var strayed atomic.Bool
				found, err := s.Acquire(stray.Watch(ctx, &strayed), c)
				assert.NoError(t, err)
				assert.Equal(t, store.StateAcquired, found.State)
				assert.True(t, strayed.Load())
			})
		})
	}
}

func TestClaimIsNotSentAfterItsCallerHasLeft(t *testing.T) {
	t.Parallel()
	db := testdb.Postgres(t).Open(t)
	s := open(t, db)
	db.SetMaxOpenConns(1)
	only, err := db.Conn(t.Context())
	require.NoError(t, err)
	awaitWaiters := func(n int64) {
		assert.Eventually(t, func() bool { return db.Stats().WaitCount >= n }, 10*time.Second, time.Millisecond)
	}
	leaving, leave := context.WithCancel(t.Context())
	defer leave()
	go func() {
		awaitWaiters(1) // the batch
		leave()
		awaitWaiters(2) // the other call, alone
		_ = only.Close()
	}()
	together(s, claims("leaves", "stays"), func(c store.Claim) {
		ctx, want := t.Context(), error(nil)
		if c.ID == "leaves" {
			ctx, want = leaving, context.Canceled
		}
		_, err := s.Acquire(ctx, c)
		assert.ErrorIs(t, err, want)
	})
	assert.Equal(t, 1, count(t, db, `SELECT count(*) FROM idempotency_records`))
}

func TestDriverThatChoosesASchemaByContextSharesNothing(t *testing.T) {
	t.Parallel()
	type tenant struct{}
	for name, connect := range map[string]func(*testing.T, *pgxpool.Pool) gatherer{
		"sqlstore": func(t *testing.T, pool *pgxpool.Pool) gatherer { return open(t, stdlib.OpenDBFromPool(pool)) },
		"pgxstore": func(t *testing.T, pool *pgxpool.Pool) gatherer {
			s, err := pgxstore.New(t.Context(), pool, pgxstore.Config{})
			require.NoError(t, err)
			return s
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source := testdb.Postgres(t)
			config, err := pgxpool.ParseConfig(source.DSN)
			require.NoError(t, err)
			config.PrepareConn = func(ctx context.Context, conn *pgx.Conn) (bool, error) {
				schema, _ := ctx.Value(tenant{}).(string)
				_, err := conn.Exec(context.WithoutCancel(ctx), `SELECT set_config('search_path', $1, false)`, cmp.Or(schema, "public"))
				return true, err
			}
			pool, err := pgxpool.NewWithConfig(t.Context(), config)
			require.NoError(t, err)
			t.Cleanup(pool.Close)
			s, db, all := connect(t, pool), source.Open(t), claims("a", "b")
			for _, c := range all {
				_, err := db.ExecContext(t.Context(), `CREATE SCHEMA `+c.ID)
				require.NoError(t, err)
				_, err = pgxstore.New(context.WithValue(t.Context(), tenant{}, c.ID), pool, pgxstore.Config{})
				require.NoError(t, err)
			}

			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			together(s, all, func(c store.Claim) {
				_, err := s.Acquire(context.WithValue(ctx, tenant{}, c.ID), c)
				assert.NoError(t, err)
			})
			for _, c := range all {
				var ids string
				require.NoError(t, db.QueryRowContext(t.Context(), `SELECT coalesce(string_agg(id, ' '), '') FROM `+c.ID+`.idempotency_records`).Scan(&ids))
				assert.Equal(t, c.ID, ids)
			}
		})
	}
}

// A connection keeps its plans while the tables grow.
func TestSharedStatementsUseIndexesOnNewTables(t *testing.T) {
	t.Parallel()
	db := testdb.Postgres(t).Open(t)
	open(t, db)
	for _, statement := range sqlcore.Shared() {
		var plan string
		require.NoError(t, db.QueryRowContext(t.Context(), `EXPLAIN (FORMAT YAML) `+statement.SQL, statement.Args...).Scan(&plan))
		assert.Contains(t, plan, "Index Name")
		assert.NotContains(t, plan, "Seq Scan", statement.SQL)
	}
}
