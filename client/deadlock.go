package client

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"sync/atomic"
	"time"

	"github.com/idempotency/idempotency/internal/sqldb"
	"github.com/idempotency/idempotency/internal/txn"
)

var errDeadlock = errors.New("this call would deadlock, because the caller's open transaction has the pool's only connection " +
	"or is SQLite's only writer; in a transaction use Prepare, ApplyTx, GetTx or GetByKeyTx, and make other calls outside it")

// checkWrite refuses a write on a connection of the client's own, if it could only wait for a transaction that ctx is within.
func (j journal) checkWrite(ctx context.Context) error {
	if txn.Blocks(ctx, j.db.Place()) {
		return fmt.Errorf("client: %w", errDeadlock)
	}
	return nil
}

// A connection runs scripts outside any transaction of the caller's, and does not wait for one for ever.
type connection struct {
	db    *sqldb.DB
	limit time.Duration
}

func (j journal) alone() connection { return connection{j.db, lockWait} }

func (c connection) Run(ctx context.Context, script sqldb.Script) (result sqldb.Result, err error) {
	if txn.Blocks(ctx, c.db.Place().ForReading()) {
		return result, errDeadlock
	}
	err = waitAtMost(ctx, c.limit, func(ctx context.Context) (err error) {
		result, err = c.db.Run(ctx, script)
		return err
	})
	return result, err
}

// A transaction that the user has begun is in no context, and a row's lock is known only to the
// database. So a call that waits for its caller's own locks can only be ended by a time limit.
const (
	lockWait         = 10 * time.Second
	preparedLockWait = 2 * time.Second // for an ID that this process has prepared
)

var errHeld = errors.New("the database is slow, or a transaction that is still open holds the action or the connection; " +
	"after Prepare or ApplyTx, commit first")

// waitAtMost gives fn a time limit. If that or ctx's deadline ends it, the error names the likely cause.
func waitAtMost(ctx context.Context, limit time.Duration, fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := fn(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("%w: %w", errHeld, err)
	}
	return err
}

// prepared holds the latest IDs that this process has prepared. It forgets one when another takes its slot.
var prepared [1024]atomic.Value

func preparedSlot(id string) *atomic.Value {
	return &prepared[crc32.ChecksumIEEE([]byte(id))%uint32(len(prepared))]
}

func lockWaitOf(id string) time.Duration {
	if preparedSlot(id).Load() == id {
		return preparedLockWait
	}
	return lockWait
}
