package datalayers

import (
	"context"
	"database/sql"
	"errors"

	"gorm.io/gorm"

	"github.com/idempotency/idempotency/sqlstore"
)

func newStore(ctx context.Context, db *gorm.DB) (*sqlstore.Store, error) {
	pool, err := db.DB()
	if err != nil {
		return nil, err
	}
	return sqlstore.New(ctx, pool, sqlstore.Config{})
}

// gormTx returns db within the operation's transaction.
func gormTx(ctx context.Context, db *gorm.DB) (*gorm.DB, error) {
	tx, err := sqlstore.Tx(ctx)
	if err != nil {
		return nil, err
	}
	db = db.WithContext(ctx) // a copy, so the next line leaves the caller's db alone
	db.Statement.ConnPool = &borrowedTx{tx}
	return db, nil
}

// A borrowedTx is a transaction that GORM cannot end.
type borrowedTx struct{ *sql.Tx }

func (*borrowedTx) Commit() error {
	return errors.New("the idempotency store commits this transaction")
}
func (*borrowedTx) Rollback() error {
	return errors.New("the idempotency store rolls this transaction back")
}

type payment struct{ ID, Cents int64 }

func payWithGORM(ctx context.Context, db *gorm.DB, cents int64) (id int64, err error) {
	tx, err := gormTx(ctx, db)
	if err != nil {
		return 0, err
	}
	p := payment{Cents: cents}
	err = tx.Create(&p).Error
	return p.ID, err
}
