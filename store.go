package idempotency

import (
	"github.com/idempotency/idempotency/internal/engine"
	"github.com/idempotency/idempotency/store"
)

// A Store is where locks and records live: a [MemoryStore], a [RedisStore], the store of package sqlstore
// or pgxstore, or your own. It does atomic bookkeeping on opaque bytes, with one entry for each operation:
//
//	type Store interface {
//		Acquire(context.Context, Claim) (Record, error)         // lock it, or report what stands in the way
//		Renew(context.Context, Claim) error                     // extend the lock's lease
//		Complete(context.Context, Claim, response []byte) error // store the response
//		Release(context.Context, Claim) error                   // undo Acquire
//		Abandon(context.Context, Claim) error                   // note that the run left no outcome
//		Forget(ctx context.Context, id string) error            // delete the entry
//	}
//
// [store.Store] has the rules of each method, and package storetest checks them. Store never gains a method.
// Steps and the operator's tools need the optional [store.Notebook] too.
//
// A wrapper around a Store passes on the context and the whole Claim. With a method Unwrap() Store it also keeps
// the optional interfaces of the store inside it. A wrapper that rewrites IDs or bytes must not have that method.
type Store = store.Store

// A Claim is one request's bid to run an operation. See [store.Claim].
type Claim = store.Claim

// A Record is what a Store's Acquire found: a State, the entry's Fingerprint, and perhaps a Response. See [store.Record].
type Record = store.Record

// A State is the kind of a [Record]. The zero value is not valid.
type State = store.State

// The states. With the first two, the claim has the lock.
const (
	StateAcquired  = store.StateAcquired  // there was no entry
	StateRecovered = store.StateRecovered // an abandoned entry was taken over
	StateLocked    = store.StateLocked    // another claim has a live lease
	StateAbandoned = store.StateAbandoned // a run began and left no outcome
	StateCompleted = store.StateCompleted // there is a response
)

// selfCheck lets New report a mistake in the making of one of this package's stores.
type selfCheck = engine.SelfCheck
