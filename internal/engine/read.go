package engine

import (
	"context"
	"errors"

	"github.com/idempotency/idempotency/internal/machine"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/store"
)

// Result returns the result of a function's operation, or says why there is none. It changes nothing. guest is as in notes.Label.
func (e *Engine) Result(ctx context.Context, id, guest string) (notes.Result, error) {
	p, err := e.inspect(ctx, id)
	switch {
	case err != nil:
		return notes.Result{}, readFailed(err)
	case p.entry.State == store.StateCompleted:
		result, owner, err := e.resultOf(ctx, p.entry)
		if owner != "" && owner != guest {
			return notes.Result{}, refusal.Saying(refusal.Duplicate, otherGuest)
		}
		return result, readFailed(err)
	case p.entry.State == store.StateLocked || e.holdings.has(id):
		return notes.Result{}, refusal.Because(refusal.InProgress, nil)
	case p.State() == machine.Waiting:
		return notes.Result{}, ErrWaiting
	}
	return notes.Result{}, refusal.Because(refusal.OutcomeUnknown, nil)
}

func (e *Engine) resultOf(ctx context.Context, entry store.Entry) (_ notes.Result, guest string, _ error) {
	content, err := e.cipher.Open(ctx, record.Place{ID: entry.ID, Fingerprint: entry.Fingerprint}, entry.Response)
	if err != nil {
		return notes.Result{}, "", err
	}
	result, err := notes.ResultFromRecord(content)
	return result, notes.GuestOf(content), err
}

func readFailed(err error) error {
	if err == nil || errors.Is(err, store.ErrNotFound) || errors.Is(err, ErrNoNotebook) {
		return err
	}
	return Refusal(err)
}

// Locate returns the ID of an operation whose function has had other names: the first of the former IDs that has it, or else id.
func (e *Engine) Locate(ctx context.Context, id string, former []string) (string, error) {
	for _, old := range former {
		switch p, err := e.inspectEntry(ctx, old); {
		case errors.Is(err, store.ErrNotFound):
		case err != nil:
			return "", readFailed(err)
		case !notes.IsMoved(p.entry):
			return old, nil
		}
	}
	return id, nil
}

// Reserve is Locate for a call that may begin the operation. It leaves a record under each former ID that is free,
// so that a server which still runs the function under that name refuses the key during a deploy.
func (e *Engine) Reserve(ctx context.Context, id string, former []string, fingerprint store.Fingerprint) (string, error) {
	for _, old := range former {
		claim := e.newClaim(old, fingerprint, e.cfg.CacheDuration)
		err := e.call(ctx, func(ctx context.Context) error {
			return e.cfg.Store.Complete(ctx, claim, notes.Moved(old, fingerprint))
		})
		if errors.Is(err, store.ErrLockLost) {
			return old, nil
		} else if err != nil {
			return "", Refusal(err)
		}
	}
	return id, nil
}
