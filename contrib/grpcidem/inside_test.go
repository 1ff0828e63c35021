package grpcidem

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/admin"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/sqlstore"
)

func ledger(t *testing.T) (*sql.DB, Config) {
	db := testdb.SQLite(t).Open(t)
	_, err := db.Exec(`CREATE TABLE ledger (run INTEGER)`)
	require.NoError(t, err)
	store, err := sqlstore.New(t.Context(), db, sqlstore.Config{})
	require.NoError(t, err)
	return db, Config{Once: once.Config{Store: store}}
}

func book(ctx context.Context, run int32) (*sql.Tx, error) {
	tx, err := sqlstore.Tx(ctx)
	if err == nil {
		_, err = tx.ExecContext(ctx, `INSERT INTO ledger VALUES (?)`, run)
	}
	return tx, err
}

func booked(t *testing.T, db *sql.DB) (runs string) {
	require.NoError(t, db.QueryRow(`SELECT coalesce(group_concat(run), '') FROM ledger`).Scan(&runs))
	return runs
}

func TestOnlyASuccessCommits(t *testing.T) {
	t.Parallel()
	db, cfg := ledger(t)
	cfg.Methods, cfg.Once.LockTTL = repeatPay, 6*time.Second // which keeps both pushbacks to a second
	b := newBank(t, cfg, func(ctx context.Context, run int32) error {
		tx, err := book(ctx, run)
		switch {
		case err != nil:
			return err
		case run == 1:
			return status.Error(codes.Unavailable, "not now")
		case run == 2: // its header must not go out with the refusal, or gRPC would not retry
			return errors.Join(grpc.SendHeader(ctx, metadata.Pairs("paid", "yes")), tx.Rollback())
		case run == 4:
			return status.Error(codes.FailedPrecondition, "declined")
		}
		return nil
	}, grpc.WithDefaultServiceConfig(retryPolicy))
	r := b.pay(t)
	require.NoError(t, r.err)
	assert.Equal(t, "pay_3", r.id)
	assert.Empty(t, r.header["paid"])
	assert.Equal(t, codes.FailedPrecondition, status.Code(b.call(t.Context(), "Pay", `{"request_id":"second"}`).err))
	assert.Equal(t, "3", booked(t, db))

	require.NoError(t, db.Close())
	b = newBank(t, cfg, nil)
	r = b.pay(t)
	r.assertRefused(t, codes.Unavailable, "IDEMPOTENCY_STORE_UNAVAILABLE")
	assert.NotContains(t, r.err.Error(), "sql")
}

func TestAtomicMethod(t *testing.T) {
	t.Parallel()
	db, cfg := ledger(t)
	cfg.Methods = map[string][]once.StepOption{"/bank.Bank/Pay": {once.Atomic()}}
	b := newBank(t, cfg, func(ctx context.Context, run int32) error {
		if _, err := book(ctx, run); err != nil || run == 2 {
			return err
		}
		return status.Error(map[int32]codes.Code{1: codes.ResourceExhausted, 3: codes.FailedPrecondition}[run], "no")
	})
	assert.Equal(t, codes.ResourceExhausted, status.Code(b.pay(t).err))
	for range 2 {
		assert.Equal(t, "pay_2", b.pay(t).id)
		assert.Equal(t, codes.FailedPrecondition, status.Code(b.call(t.Context(), "Pay", invoice).err))
	}
	b.call(t.Context(), "Pay", invoice, "cookie", "s=bob").assertRefused(t, codes.AlreadyExists, "IDEMPOTENCY_DUPLICATE")
	assert.Equal(t, "2", booked(t, db))
	assert.EqualValues(t, 3, b.runs.Load())

	_, err := New(Config{UserID: userFromMetadata, Methods: cfg.Methods, Once: once.Config{Store: idempotency.NewMemoryStore()}})
	assert.ErrorContains(t, err, "transactions")
}

func TestDoNotStoreFreesTheKey(t *testing.T) {
	b := newBank(t, Config{}, func(ctx context.Context, run int32) error {
		if run > 1 {
			return nil
		}
		idempotency.DoNotStore(ctx)
		return status.Error(codes.InvalidArgument, "no amount")
	})
	assert.Equal(t, codes.InvalidArgument, status.Code(b.call(t.Context(), "Pay", `{"request_id":"k"}`, "user", "ann").err))
	assert.Equal(t, "pay_2", b.pay(t).id)
}

func TestHalfDoneCallsResume(t *testing.T) {
	for name, c := range map[string]struct{ step, handler error }{
		"a fault after a step":              {nil, status.Error(codes.Internal, "the ledger is down")},
		"a plain error after a step":        {nil, errors.New("the ledger is down")},
		"a decline with a step in doubt":    {errors.New("timeout"), status.Error(codes.FailedPrecondition, "declined")},
		"no quota with a step in doubt":     {errors.New("timeout"), status.Error(codes.ResourceExhausted, "over the limit")},
		"a decline joined with a fault":     {nil, errors.Join(once.Final(errors.New("declined")), errors.New("the refund timed out"))},
		"the error of a step that is in it": {errors.New("timeout"), nil},
	} {
		t.Run(name, func(t *testing.T) {
			var charges atomic.Int32
			b := newBank(t, Config{}, func(ctx context.Context, run int32) error {
				_, err := once.Step(ctx, "charge", func(context.Context, string) (int32, error) {
					if run == 1 && c.step != nil {
						return 0, c.step
					}
					return charges.Add(1), nil
				}, once.KeyLifetime(time.Hour))
				if run == 1 && c.handler != nil {
					return c.handler
				}
				return err
			})
			b.pay(t).assertRefused(t, codes.Unavailable, "IDEMPOTENCY_OUTCOME_UNKNOWN")
			assert.Equal(t, "pay_2", b.pay(t).id)
			assert.EqualValues(t, 1, charges.Load())
		})
	}
}

func TestDeclineAfterAStepIsReplayed(t *testing.T) {
	b := newBank(t, Config{}, func(ctx context.Context, _ int32) error {
		_, err := once.Step(ctx, "charge", func(context.Context, string) (int, error) { return 0, once.Final(errors.New("declined")) })
		return status.Error(codes.FailedPrecondition, err.Error())
	})
	assert.Equal(t, codes.FailedPrecondition, status.Code(b.pay(t).err))
	assert.True(t, b.pay(t).replayed())
}

// A guard on the same store resumes its own function, and in doing so passes over the abandoned call.
func TestRunLeavesCallsAlone(t *testing.T) {
	store := idempotency.NewMemoryStore()
	b := newBank(t, Config{Once: once.Config{Store: store}, Methods: repeatPay}, func(context.Context, int32) error { return status.Error(codes.Unavailable, "not now") })
	require.Error(t, b.pay(t).err)

	guard, err := once.New(once.Config{Store: store, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	_, err = once.Define(guard, "own", func(ctx context.Context, _ int) (int, error) {
		if op, _ := idempotency.FromContext(ctx); op.Recovered {
			stop()
		}
		return 0, errors.New("not now")
	}, once.Repeatable()).Do(ctx, "", "k", 1)
	require.Error(t, err)
	require.ErrorIs(t, guard.Run(ctx), context.Canceled)
	assert.EqualValues(t, 1, b.runs.Load())
}

func TestFailedCallWithoutAKeyIsNoDoubt(t *testing.T) {
	store := idempotency.NewMemoryStore()
	b := newBank(t, Config{IgnoreEmptyKey: true, Once: once.Config{Store: store}}, func(context.Context, int32) error { return status.Error(codes.Unavailable, "not now") })
	assert.Equal(t, "not now", status.Convert(b.call(t.Context(), "Pay", `{}`).err).Message())
	ops, err := admin.New(admin.Config{Store: store})
	require.NoError(t, err)
	stats, err := ops.Stats(t.Context())
	require.NoError(t, err)
	assert.Zero(t, stats.Count)
}

func TestAnOperatorConfirmsACall(t *testing.T) {
	// abandon leaves a call in doubt, and returns how to give a verdict on it.
	abandon := func() (*bank, func(body string)) {
		store := idempotency.NewMemoryStore()
		b := newBank(t, Config{Once: once.Config{Store: store}}, func(context.Context, int32) error { return status.Error(codes.Unavailable, "not now") })
		require.Error(t, b.pay(t).err)
		ops, err := admin.New(admin.Config{Store: store, Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		found, err := ops.Find(t.Context(), admin.Query{Scope: "ann", Key: "k"})
		require.NoError(t, err)
		require.Len(t, found, 1)
		assert.Equal(t, "/bank.Bank/Pay", found[0].Function)
		assert.Contains(t, found[0].Example, `"@type"`)
		return b, func(body string) {
			require.NoError(t, ops.Confirm(t.Context(), found[0].ID, admin.Verdict{By: "ops", Reason: "seen at the bank", Body: []byte(body)}))
		}
	}

	b, confirm := abandon()
	confirm(`{"@type": "bank.Paiment", "id": "pay_9"}`)
	b.pay(t).assertRefused(t, codes.AlreadyExists, "IDEMPOTENCY_UNREPLAYABLE")
	confirm(`{"@type": "type.googleapis.com/bank.Payment", "id": "pay_9", "status": 0}`)
	assert.Equal(t, "pay_9", b.pay(t).id)
	assert.EqualValues(t, 1, b.runs.Load())

	b, confirm = abandon()
	confirm(`{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "another message"}`)
	b.pay(t).assertRefused(t, codes.AlreadyExists, "IDEMPOTENCY_UNREPLAYABLE")
}
