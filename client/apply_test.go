package client_test

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/client"
)

func update(state client.State, sequence int64, body string) client.Update {
	return client.Update{State: state, Sequence: sequence, Result: client.Result{Body: []byte(body)}}
}

func TestUpdatesOnlyMoveAnActionForward(t *testing.T) {
	onAny(t, func(t *testing.T, f *fixture) {
		c := f.client(t, client.Config{})
		f.prepare(t, c, "http://127.0.0.1", "a")
		for _, step := range []struct {
			update client.Update
			want   string
		}{
			{update(client.Acknowledged, 0, "new"), "acknowledged new"},
			{update(client.Acknowledged, 0, "open"), "acknowledged open"},
			{update(client.Acknowledged, 3, "30%"), "acknowledged 30%"},
			{update(client.Acknowledged, 2, "20%"), "acknowledged 30%"},
			{update(client.Acknowledged, 3, "again"), "acknowledged 30%"},
			{update(client.Unknown, 9, "late"), "acknowledged 30%"},
			{update(client.Terminal, 1, "filled"), "terminal filled"},
			{update(client.Acknowledged, 9, "90%"), "terminal filled"},
			{update(client.Terminal, 0, "again"), "terminal filled"},
			{update(client.Terminal, 2, "with fees"), "terminal with fees"},
		} {
			a, err := c.Apply(t.Context(), "a", step.update)
			require.NoError(t, err)
			assert.Equal(t, step.want, string(a.State)+" "+string(a.Result.Body))
			assert.Nil(t, a.Conflict)
		}
		assert.NotContains(t, f.logs.String(), "ERROR")

		f.age(t, time.Hour)
		before := get(t, c, "a")
		after, err := c.Apply(t.Context(), "a", update(client.Acknowledged, 99, "late"))
		require.NoError(t, err)
		assert.Equal(t, before, after)

		denial := update(client.Rejected, 5, "busted")
		_, err = c.Apply(t.Context(), "a", denial)
		require.NoError(t, err)
		a := get(t, c, "a")
		assert.Equal(t, "terminal with fees", string(a.State)+" "+string(a.Result.Body))
		assert.Equal(t, &denial, a.Conflict)
		assert.Contains(t, f.logs.String(), `"level":"ERROR","msg":"idempotency: an update contradicts`)

		_, err = c.Apply(t.Context(), "a", client.Update{State: "Filled"})
		assert.ErrorContains(t, err, `Update.State is "Filled"`)
	})
}

func TestAnAcknowledgementContradictsOnlyOurOwnRejection(t *testing.T) {
	f := onOne(t)
	remote := newRemote(t, answer(400, ""))
	c := f.client(t, client.Config{})
	f.prepare(t, c, remote.URL, "ours", "theirs")
	_, err := c.Send(t.Context(), "ours")
	requireOutcome(t, client.ErrRejected, err)
	_, err = c.Apply(t.Context(), "theirs", client.Update{State: client.Rejected})
	require.NoError(t, err)

	for id, want := range map[string]error{"ours": client.ErrUnknown, "theirs": client.ErrRejected} {
		a, err := c.Apply(t.Context(), id, client.Update{State: client.Acknowledged})
		require.NoError(t, err)
		assert.Equal(t, id == "ours", a.Conflict != nil)
		_, err = c.Send(t.Context(), id)
		requireOutcome(t, want, err)
	}
}

func TestAnUpdateMayOvertakeTheResponse(t *testing.T) {
	f := onOne(t)
	c := f.client(t, client.Config{KeyLifetime: time.Hour})
	overtaken := func(id string, state client.State, then http.HandlerFunc) (client.Action, error) {
		remote := newRemote(t, func(w http.ResponseWriter, req *http.Request) {
			_, err := c.Apply(req.Context(), id, update(state, 0, "from the stream"))
			assert.NoError(t, err)
			then(w, req)
		})
		return c.Do(t.Context(), id, post(remote.URL, ""))
	}
	for id, then := range map[string]http.HandlerFunc{"lost": hangUp, "accepted": answer(202, "queued")} {
		a, err := overtaken(id, client.Terminal, then)
		require.NoError(t, err)
		assert.Equal(t, "terminal from the stream", string(a.State)+" "+string(a.Result.Body))
		assert.Equal(t, 1, a.Attempts)
	}
	a, err := overtaken("denied", client.Rejected, created)
	requireOutcome(t, client.ErrUnknown, err)
	require.NotNil(t, a.Conflict)
	assert.Equal(t, "done", string(a.Conflict.Result.Body))
}

// ledger returns an OnResolved that adds a row to the table "ledger", and then returns *failure.
func (f *fixture) ledger(t *testing.T, failure *error) func(context.Context, *sql.Tx, client.Action) error {
	f.exec(t, "CREATE TABLE ledger (id TEXT, state TEXT)")
	return func(ctx context.Context, tx *sql.Tx, a client.Action) error {
		_, err := tx.ExecContext(ctx, f.source.SQL("INSERT INTO ledger VALUES ($1, $2)"), a.ID, string(a.State))
		return errors.Join(err, *failure)
	}
}

var errLedger = errors.New("the ledger is closed")

func TestOnResolvedCommitsWithTheFinalState(t *testing.T) {
	onEach(t, func(t *testing.T, f *fixture) {
		f.db.SetMaxOpenConns(1)
		failure := errLedger
		c := f.client(t, client.Config{OnResolved: f.ledger(t, &failure), Lookup: finds(client.Terminal)})
		remote := newRemote(t, created, answer(400, ""), hangUp)
		for _, id := range []string{"answered", "refused", "looked up"} {
			a, err := c.Do(t.Context(), id, post(remote.URL, id))
			requireOutcome(t, client.ErrUnknown, err)
			require.ErrorIs(t, err, errLedger)
			assert.Zero(t, a.ResolvedAt)
		}
		_, err := c.Apply(t.Context(), "answered", client.Update{State: client.Terminal})
		require.ErrorIs(t, err, errLedger)
		require.ErrorIs(t, c.Reconcile(t.Context()), errLedger)
		assert.Zero(t, f.count(t, "ledger"))

		// The outcomes were kept, so neither a key nor a lookup is needed to finish.
		failure = nil
		f.exec(t, "DROP TABLE ledger")
		c = f.client(t, client.Config{OnResolved: f.ledger(t, &failure)})
		require.NoError(t, c.Reconcile(t.Context()))
		require.NoError(t, c.Reconcile(t.Context()))
		assert.Equal(t, 2, f.count(t, "ledger WHERE state = 'terminal'"))
		assert.Equal(t, 1, f.count(t, "ledger WHERE state = 'rejected'"))
		assert.Len(t, remote.requests(), 3)
	})
}

func TestOnResolvedRunsOnceHoweverManyLearnTheOutcome(t *testing.T) {
	onEach(t, func(t *testing.T, f *fixture) {
		c := f.client(t, client.Config{OnResolved: f.ledger(t, new(error))})
		f.prepare(t, c, "http://127.0.0.1", "a")
		var calls sync.WaitGroup
		for i := range int64(12) {
			calls.Go(func() {
				_, err := c.Apply(t.Context(), "a", update(client.Terminal, i, ""))
				assert.NoError(t, err)
			})
		}
		calls.Wait()
		assert.Equal(t, 1, f.count(t, "ledger"))
		assert.EqualValues(t, 11, get(t, c, "a").Sequence)
	})
}

func TestAWebhooksWorkNeedsOnlyItsOwnTransaction(t *testing.T) {
	onEach(t, func(t *testing.T, f *fixture) {
		f.db.SetMaxOpenConns(1)
		var failure error
		c := f.client(t, client.Config{OnResolved: f.ledger(t, &failure)})
		f.prepare(t, c, "http://127.0.0.1", "a")
		key := get(t, c, "a").Key

		for rows, want := range []struct {
			err   error
			state client.State
		}{{errLedger, client.Prepared}, {nil, client.Terminal}} {
			failure = want.err
			f.inTx(t, func(tx *sql.Tx) { // commits even after an error
				_, err := c.GetByKeyTx(t.Context(), tx, "not\x00ours")
				require.ErrorIs(t, err, client.ErrNotFound)
				a, err := c.GetByKeyTx(t.Context(), tx, key)
				require.NoError(t, err)
				_, err = c.ApplyTx(t.Context(), tx, a.ID, client.Update{State: client.Terminal})
				require.ErrorIs(t, err, want.err)
				a, err = c.GetTx(t.Context(), tx, "a")
				require.NoError(t, err)
				assert.Equal(t, want.state, a.State)
			})
			assert.Equal(t, want.state, get(t, c, "a").State)
			assert.Equal(t, rows, f.count(t, "ledger"))
		}
	})
}
