package client_test

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/webhook"
)

func TestAHooksErrorIsNotTakenForTheActionsOutcome(t *testing.T) {
	f := onOne(t)
	remote := newRemote(t, hangUp)
	cause := &fs.PathError{Err: errLedger}
	others := errors.Join(client.ErrRejected, client.ErrMismatch, client.ErrNotFound, cause)
	c := f.client(t, client.Config{
		Lookup: func(context.Context, client.Action) (client.Update, bool, error) {
			return client.Update{}, false, others
		},
		OnResolved: func(context.Context, *sql.Tx, client.Action) error { return others },
	})
	_, doErr := c.Do(t.Context(), "a", post(remote.URL, ""))
	requireOutcome(t, client.ErrUnknown, doErr)
	_, applyErr := c.Apply(t.Context(), "a", client.Update{State: client.Terminal})
	_, authorizeErr := f.client(t, client.Config{Authorize: func(*http.Request, time.Time) error { return others }}).
		Do(t.Context(), "b", post(remote.URL, ""))
	requireOutcome(t, client.ErrPending, authorizeErr)

	for _, err := range []error{doErr, applyErr, authorizeErr} {
		require.NotErrorIs(t, err, client.ErrNotFound)
		require.ErrorIs(t, err, errLedger)
		found, _ := errors.AsType[*fs.PathError](err)
		assert.Same(t, cause, found)
	}
}

func TestAPanicInReconcileIsAnErrorAndLosesNothing(t *testing.T) {
	f := onOne(t)
	f.db.SetMaxOpenConns(1)
	const oops = "oops at https://127.0.0.1/?s=" + secret
	for name, c := range map[string]struct {
		config client.Config
		first  http.HandlerFunc
	}{
		"Authorize":  {client.Config{Authorize: func(*http.Request, time.Time) error { panic(oops) }}, created},
		"Classify":   {client.Config{Classify: func(client.Result) client.Category { panic(oops) }}, created},
		"Lookup":     {client.Config{Lookup: func(context.Context, client.Action) (client.Update, bool, error) { panic(oops) }}, hangUp},
		"OnResolved": {client.Config{OnResolved: func(context.Context, *sql.Tx, client.Action) error { panic(oops) }}, created},
		"OnUnknown":  {client.Config{UnknownAfter: time.Millisecond, OnUnknown: func(context.Context, client.Action) { panic(oops) }}, hangUp},
	} {
		t.Run(name, func(t *testing.T) {
			c.config.KeyLifetime, c.config.MaxAttempts = time.Hour, 1
			broken := f.client(t, c.config)
			f.prepare(t, broken, newRemote(t, c.first, created).URL, "a")
			err := broken.Reconcile(t.Context())
			f.age(t, time.Second)
			err = errors.Join(err, broken.Reconcile(t.Context()))
			require.ErrorContains(t, err, "panic: oops")
			assert.NotContains(t, err.Error(), secret)

			f.age(t, time.Minute)
			mended := f.client(t, client.Config{KeyLifetime: time.Hour})
			require.NoError(t, mended.Reconcile(t.Context()))
			assert.Equal(t, client.Terminal, get(t, mended, "a").State)
		})
	}
}

func TestApplyTxIsUndoneWhenOnResolvedPanics(t *testing.T) {
	onEach(t, func(t *testing.T, f *fixture) {
		c := f.client(t, client.Config{OnResolved: func(context.Context, *sql.Tx, client.Action) error { panic("oops") }})
		f.prepare(t, c, "http://127.0.0.1", "a")
		f.inTx(t, func(tx *sql.Tx) {
			assert.Panics(t, func() { _, _ = c.ApplyTx(t.Context(), tx, "a", client.Update{State: client.Terminal}) })
		})
		assert.Equal(t, client.Prepared, get(t, c, "a").State)
	})
}

func TestGetInsideAWorkOrOnResolvedNeedsNoSecondConnection(t *testing.T) {
	onEach(t, func(t *testing.T, f *fixture) {
		f.db.SetMaxOpenConns(1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var c *client.Client
		c = f.client(t, client.Config{OnResolved: func(ctx context.Context, _ *sql.Tx, a client.Action) error {
			_, err := c.Get(ctx, a.ID)
			return err
		}})
		f.prepare(t, c, "http://127.0.0.1", "a", "b")
		_, err := c.Apply(ctx, "b", client.Update{State: client.Rejected})
		require.NoError(t, err)

		key := get(t, c, "a").Key
		inbox, err := webhook.New(ctx, f.db, webhook.Config{})
		require.NoError(t, err)
		outliving := make(chan context.Context, 1)
		_, err = inbox.Process(ctx, webhook.Event{Provider: "p", ID: "1"}, func(ctx context.Context, tx *sql.Tx, _ webhook.Event) error {
			outliving <- ctx
			a, err := c.GetByKey(ctx, key)
			if err == nil {
				_, err = c.ApplyTx(ctx, tx, a.ID, client.Update{State: client.Terminal})
			}
			return err
		})
		require.NoError(t, err)
		a, err := c.Get(<-outliving, "a")
		require.NoError(t, err)
		assert.Equal(t, client.Terminal, a.State)
	})
}
