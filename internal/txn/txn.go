// Package txn joins the engine to a store that can commit a record together with the user's own writes.
// They meet in the context, so a wrapper around the store that passes its context on changes nothing.
//
// Each run and each step has a [Slot], which keeps the state of its transaction. A store offers its
// [Database] to the Slot from Acquire, and the user's code may then begin the transaction. To commit it, the engine
// calls Complete or Annotate with a context from [Committing], in which the store finds it with [ToCommit].
package txn

import (
	"context"
	"log/slog"

	"github.com/idempotency/idempotency/store"
)

// A Database begins transactions for users' writes. It is comparable.
type Database interface {
	// Begin waits for the transaction within ctx, which does not bound its life.
	// For an operation it returns store.ErrLockLost unless the claim holds the lock.
	Begin(ctx context.Context, p Purpose) (Transaction, error)
	// Place says where its writes go.
	Place() Place
}

// A Purpose says what a transaction commits with.
type Purpose struct {
	Kind   Kind
	Claim  store.Claim // as the store saw it in Acquire; zero with Alone
	Logger *slog.Logger
}

// A Kind is a kind of Purpose.
type Kind uint8

// The kinds.
const (
	// WithRecord is an operation's transaction, which Complete commits. While it is open it stands in for the lease.
	WithRecord Kind = iota
	// WithNote is a step's, which Annotate commits. The lease is renewed beside it.
	WithNote
	// Alone is for a request without a record, and its steps.
	Alone
)

// A Transaction has begun. It is ended once, and each ending returns by its context's deadline.
type Transaction interface {
	// Commit ends one that is Alone. The store ends the other kinds itself, inside Slot.Commit.
	Commit(context.Context) error
	// Rollback undoes the user's writes. The claim keeps its lock, and with WithRecord has a fresh lease.
	// There is no error to report: a transaction that cannot be rolled back loses its connection.
	Rollback(context.Context)
}

// Key is the context key of the *Slot of the innermost run or step. Users' contexts have it, and those of store calls.
type Key struct{}

// From returns the Slot in ctx, or nil.
func From(ctx context.Context) *Slot {
	slot, _ := ctx.Value(Key{}).(*Slot)
	return slot
}

type commitKey struct{}

// Committing returns the context of the one store call that is to commit the transaction in slot.
func Committing(ctx context.Context, slot *Slot) context.Context {
	return context.WithValue(ctx, commitKey{}, slot)
}

// ToCommit returns the Slot whose transaction a call to Complete or Annotate must commit, or nil if it is a plain call.
func ToCommit(ctx context.Context, db Database, c store.Claim) *Slot {
	slot, _ := ctx.Value(commitKey{}).(*Slot)
	if slot == nil || slot.db != db || slot.purpose.Claim.Owner != c.Owner {
		return nil
	}
	return slot
}

// A Provider is embedded in a store, and shows its Database to a request that makes no call to Acquire.
// The method is not exported, and so adds nothing to the store's API.
type Provider struct{ db Database }

// Provide returns the Provider of db.
func Provide(db Database) Provider { return Provider{db} }

func (p Provider) database() Database { return p.db }

// DatabaseOf returns the Database of s or of a store that it wraps, or nil.
func DatabaseOf(s store.Store) Database {
	if p, ok := store.As[interface{ database() Database }](s); ok {
		return p.database()
	}
	return nil
}
