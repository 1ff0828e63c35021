package pgxstore

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idempotency/idempotency/internal/sqlcore"
)

// A session implements [sqlcore.Tx].
type session struct {
	conn  *pgxpool.Conn
	user  *userTx
	taken bool // from the user
}

// take ends the user's access, and reports whether the transaction was still open. Whoever ends it releases the connection.
func (s *session) take() bool {
	s.taken = s.taken || !s.user.ended.Swap(true)
	return s.taken
}

func (s *session) Lend() {}

func (s *session) Query(ctx context.Context, statement sqlcore.Statement) ([]sqlcore.Row, error) {
	return collect(s.conn.Query(ctx, statement.SQL, statement.Args...))
}

func (s *session) Exec(ctx context.Context, statement sqlcore.Statement) (int64, error) {
	if s.user.ended.Load() && !s.taken {
		return 0, sqlcore.ErrEnded
	}
	tag, err := s.conn.Exec(ctx, statement.SQL, statement.Args...)
	return tag.RowsAffected(), err
}

// Commit sends the last statement and COMMIT in one round trip.
func (s *session) Commit(ctx context.Context, last sqlcore.Statement) error {
	if !s.take() {
		return sqlcore.ErrEnded
	}
	var batch pgx.Batch
	if last.SQL != "" {
		batch.Queue(last.SQL, last.Args...)
	}
	batch.Queue("commit")
	return s.conn.SendBatch(ctx, &batch).Close()
}

func (s *session) Close(ctx context.Context) {
	if !s.take() {
		return
	}
	defer s.conn.Release() // which closes a connection that is busy, or still in a transaction
	if conn := s.conn.Conn().PgConn(); conn.TxStatus() != 'I' && !conn.IsBusy() {
		_, _ = s.conn.Exec(ctx, "rollback")
	}
}
