// Package datalayers shows sqlc's generated code and GORM in the transaction that commits with an operation's record.
// Each function is for a protected handler, a once function or a step to call.
package datalayers

//go:generate go run github.com/sqlc-dev/sqlc/cmd/sqlc@v1.31.1 generate

import (
	"context"

	"github.com/idempotency/idempotency/examples/datalayers/pgxqueries"
	"github.com/idempotency/idempotency/examples/datalayers/sqlqueries"
	"github.com/idempotency/idempotency/pgxstore"
	"github.com/idempotency/idempotency/sqlstore"
)

func payWithSqlcOnPgx(ctx context.Context, cents int64) (id int64, err error) {
	tx, err := pgxstore.Tx(ctx)
	if err != nil {
		return 0, err
	}
	return pgxqueries.New(tx).CreatePayment(ctx, cents)
}

func payWithSqlcOnSQL(ctx context.Context, cents int64) (id int64, err error) {
	tx, err := sqlstore.Tx(ctx)
	if err != nil {
		return 0, err
	}
	return sqlqueries.New(tx).CreatePayment(ctx, cents)
}
