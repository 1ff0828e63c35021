package sqlstore_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
)

// An ownComplete is a wrapper without Unwrap.
type ownComplete struct {
	idempotency.Store
	complete func(pass func() error, response []byte) error
}

func (s ownComplete) Complete(ctx context.Context, c idempotency.Claim, response []byte) error {
	return s.complete(func() error { return s.Store.Complete(ctx, c, response) }, response)
}

func TestWrapperThatPanicsLeaksNoTransaction(t *testing.T) {
	anyOne(t, func(t *testing.T, source backend) {
		db, armed := single(t, source), new(atomic.Bool)
		s := newShop(t, db, idempotency.Config{Store: ownComplete{newStore(t, db), func(pass func() error, _ []byte) error {
			if armed.Swap(false) {
				panic("in Complete")
			}
			return pass()
		}}}, pay)
		for i := range 4 {
			key := strconv.Itoa(i)
			armed.Store(true)
			require.Error(t, post(s.url, key).err, "the panic must travel on")
			require.Zero(t, db.Stats().InUse)
			assert.Empty(t, s.payments(key))
			s.paidOnce(key, post(s.url, key))
		}
	})
}

func TestWrapperCannotReportACommitThatWasNone(t *testing.T) {
	anyOne(t, func(t *testing.T, source backend) {
		db := single(t, source)
		s := newShop(t, db, idempotency.Config{Store: ownComplete{newStore(t, db), func(func() error, []byte) error { return nil }}}, pay)
		post(s.url, "k").isRefusal(t, idempotency.ErrStoreUnavailable)
		assert.Empty(t, s.payments("k"))
	})
}

func TestErrorHandlerCanTellAFailedCommitFromARefusal(t *testing.T) {
	anyOne(t, func(t *testing.T, source backend) {
		db := single(t, source)
		s := newShop(t, db, idempotency.Config{ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err *idempotency.Error) {
			fmt.Fprint(w, err.Code, " ", errors.Is(err, idempotency.ErrStoreUnavailable), errors.Is(err, idempotency.ErrOutcomeUnknown))
		}}, payThen(func(_ http.ResponseWriter, _ *http.Request, tx transaction) { _ = tx.rollback() }))
		assert.Equal(t, "idempotency_store_unavailable true true", post(s.url, "k").body)
		require.NoError(t, db.Close())
		assert.Equal(t, "idempotency_store_unavailable true false", post(s.url, "k").body)
	})
}

func TestCommitOfAMarkerIsUnreplayable(t *testing.T) {
	anyOne(t, func(t *testing.T, source backend) {
		db, outcomes := single(t, source), make(chan idempotency.Outcome, 2)
		s := newShop(t, db, idempotency.Config{
			Store: ownComplete{newStore(t, db), func(pass func() error, response []byte) error {
				if len(response) > 64 {
					return idempotency.ErrResponseTooLarge
				}
				return pass()
			}},
			Observe: func(_ *http.Request, e idempotency.Event) { outcomes <- e.Outcome },
		}, pay)
		key := strings.Repeat("k", 64)
		assert.Equal(t, http.StatusCreated, post(s.url, key).status)
		assert.Equal(t, idempotency.OutcomeUnreplayable, <-outcomes)
		assert.Len(t, s.payments(key), 1)
	})
}
