package pgxclient_test

import (
	"context"
	"log"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/client/pgxclient"
)

func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, "postgres://localhost/shop")
	if err != nil {
		log.Panic(err)
	}
	defer pool.Close()

	charges, err := pgxclient.New(ctx, pool, pgxclient.Config{
		Config: client.Config{Account: "stripe", KeyLifetime: 24 * time.Hour},
		OnResolved: func(ctx context.Context, tx pgx.Tx, a client.Action) error {
			_, err := tx.Exec(ctx, `UPDATE orders SET state = $1 WHERE id = $2`, a.State, a.ID)
			return err
		},
	})
	if err != nil {
		log.Panic(err)
	}
	log.Print(charges.Run(ctx))
}
