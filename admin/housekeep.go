package admin

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/idempotency/idempotency/internal/backoff"
	"github.com/idempotency/idempotency/internal/deadline"
)

// A Pruner deletes its expired rows, and returns their number. The SQL stores, the webhook inbox and the durable client are Pruners.
type Pruner interface {
	Prune(context.Context) (int64, error)
}

const pruneTimeout = 15 * time.Minute

// Housekeep prunes each of the pruners within a minute, and then at least hourly, until ctx ends. Every server may run it.
//
//	go admin.Housekeep(ctx, nil, store, inbox, payments)
//
// It logs what it has deleted and what has failed, and carries on. A nil logger is [slog.Default].
func Housekeep(ctx context.Context, logger *slog.Logger, pruners ...Pruner) {
	// Each pause is cut by up to half, at random, so that servers that start together do not prune together.
	for pause := time.Minute; backoff.Sleep(ctx, backoff.Policy{First: pause, Longest: pause}.Pause(0)); pause = time.Hour {
		for _, p := range pruners {
			log := cmp.Or(logger, slog.Default()).With("pruner", fmt.Sprintf("%T", p))
			switch deleted, err := prune(ctx, p); {
			case ctx.Err() != nil:
				return
			case err != nil:
				log.ErrorContext(ctx, "idempotency: cannot prune", "deleted", deleted, "error", err)
			case deleted > 0:
				log.InfoContext(ctx, "idempotency: pruned expired rows", "deleted", deleted)
			}
		}
	}
}

func prune(ctx context.Context, p Pruner) (_ int64, err error) {
	defer deadline.Recover(&err)
	ctx, cancel := context.WithTimeout(ctx, pruneTimeout)
	defer cancel()
	return p.Prune(ctx)
}
