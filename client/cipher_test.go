package client_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/keyring"
)

// ring has a key for each letter.
func ring(t *testing.T, letters string) *keyring.Keyring {
	var keys [][]byte
	for _, letter := range letters {
		keys = append(keys, []byte(strings.Repeat(string(letter), 32)))
	}
	k, err := keyring.New(keys...)
	require.NoError(t, err)
	return k
}

// A flakyCipher fails as many calls of each kind as it is told to.
type flakyCipher struct {
	keyring.Cipher
	encryptFailures, decryptFailures, encrypted atomic.Int32
}

var errKMS = errors.New("the KMS is down")

func (c *flakyCipher) Encrypt(plaintext, associatedData []byte) ([]byte, error) {
	if c.encryptFailures.Add(-1) >= 0 {
		return plaintext, errKMS
	}
	if len(plaintext) > 4096 {
		return nil, errors.New("the KMS takes only 4 KiB")
	}
	c.encrypted.Add(1)
	return c.Cipher.Encrypt(plaintext, associatedData)
}

func (c *flakyCipher) Decrypt(ciphertext, associatedData []byte) ([]byte, error) {
	if c.decryptFailures.Add(-1) >= 0 {
		return ciphertext, errKMS
	}
	return c.Cipher.Decrypt(ciphertext, associatedData)
}

// everything returns every value in the journal.
func (f *fixture) everything(t *testing.T) string {
	return f.text(t, "SELECT * FROM idempotency_actions ORDER BY account, id")
}

func (f *fixture) text(t *testing.T, query string, args ...any) string {
	rows, err := f.db.QueryContext(t.Context(), query, args...)
	require.NoError(t, err)
	defer rows.Close()
	columns, err := rows.Columns()
	require.NoError(t, err)
	var text strings.Builder
	for rows.Next() {
		values := make([]any, len(columns))
		for i := range values {
			values[i] = new(sql.NullString)
		}
		require.NoError(t, rows.Scan(values...))
		for _, value := range values {
			text.WriteString(value.(*sql.NullString).String + "|")
		}
	}
	require.NoError(t, rows.Err())
	return text.String()
}

func personalRequest(url string) *http.Request {
	req := post(url+"/pay?name=personal-query", "personal-body")
	req.Header.Set("Note", "personal-header")
	return req
}

func TestAnEncryptedJournalHoldsNothingPersonal(t *testing.T) {
	onEach(t, func(t *testing.T, f *fixture) {
		remote := newRemote(t, answer(503, "personal-failure"), answer(201, "personal-result", "Note", "personal-note"))
		var told []string
		cipher := &flakyCipher{Cipher: ring(t, "a")}
		config := client.Config{KeyLifetime: time.Hour, Cipher: cipher,
			Lookup: func(_ context.Context, a client.Action) (client.Update, bool, error) {
				told = append(told, string(a.Result.Body))
				assert.NotContains(t, f.everything(t), "personal")
				return client.Update{}, false, nil
			},
			OnResolved: func(_ context.Context, _ *sql.Tx, a client.Action) error {
				told = append(told, string(a.Result.Body))
				return nil
			}}
		first, err := f.client(t, config).Do(t.Context(), "a", personalRequest(remote.URL))
		require.NoError(t, err)
		assert.Equal(t, []string{"personal-failure", "personal-result"}, told)
		assert.Equal(t, "personal-note", first.Result.Header.Get("Note"))
		assert.EqualValues(t, 3, cipher.encrypted.Load(), "the request and two results, each once")
		for _, got := range remote.requests() {
			assert.Equal(t, "POST /pay?name=personal-query personal-header personal-body "+first.Key,
				strings.Join([]string{got.Method, got.RequestURI, got.Header.Get("Note"), got.body, got.Header.Get("Idempotency-Key")}, " "))
		}

		config.Cipher = ring(t, "ba")
		rotated := f.client(t, config)
		again, err := rotated.Do(t.Context(), "a", personalRequest(remote.URL))
		require.NoError(t, err)
		assert.Equal(t, first, again)
		_, err = rotated.Do(t.Context(), "a", post(remote.URL+"/pay", "personal-body"))
		requireOutcome(t, client.ErrMismatch, err)
		assert.ErrorContains(t, err, "another query")

		conflict := client.Update{State: client.Rejected, Result: client.Result{Body: []byte("personal-conflict")}}
		_, err = rotated.Apply(t.Context(), "a", conflict)
		require.NoError(t, err)
		assert.Equal(t, &conflict, get(t, rotated, "a").Conflict)
		assert.NotContains(t, f.everything(t)+f.logs.String(), "personal")
		assert.Len(t, summaries(t, f.client(t, client.Config{}).ListConflicts(t.Context())), 1, "a list needs no cipher")
	})
}

func TestAPlainActionOpensAndItsNextResultIsEncrypted(t *testing.T) {
	onAny(t, func(t *testing.T, f *fixture) {
		remote := newRemote(t, answer(202, "old"), answer(201, "personal-result"))
		plain, encrypting := f.client(t, client.Config{}), f.client(t, client.Config{Cipher: ring(t, "a")})
		_, err := plain.Do(t.Context(), "acknowledged", post(remote.URL, "buy"))
		require.NoError(t, err)
		f.prepare(t, plain, remote.URL, "prepared")

		f.age(t, time.Hour)
		require.NoError(t, encrypting.Reconcile(t.Context()))
		assert.Equal(t, "prepared", remote.requests()[1].body)
		assert.Equal(t, "personal-result", string(get(t, encrypting, "prepared").Result.Body))
		assert.NotContains(t, f.everything(t), "personal")
		assert.Equal(t, "old", string(get(t, encrypting, "acknowledged").Result.Body))
		assert.Equal(t, "old", string(get(t, plain, "acknowledged").Result.Body))
	})
}

func TestWhatCannotBeOpenedIsNeitherSentNorChanged(t *testing.T) {
	f := onOne(t)
	remote := newRemote(t, created)
	f.prepare(t, f.client(t, client.Config{Cipher: ring(t, "a")}), remote.URL, "a")
	down := &flakyCipher{Cipher: ring(t, "a")}
	down.decryptFailures.Store(100)
	before := f.everything(t)
	for _, c := range []struct {
		cipher keyring.Cipher
		cause  error
	}{{nil, keyring.ErrUndecryptable}, {ring(t, "b"), keyring.ErrUndecryptable}, {down, errKMS}} {
		sender := f.client(t, client.Config{Cipher: c.cipher})
		_, err := sender.Do(t.Context(), "a", post(remote.URL, "a"))
		requireOutcome(t, client.ErrUnknown, err)
		assert.ErrorIs(t, err, c.cause)
		assert.ErrorContains(t, err, "Config.Cipher")
	}
	_, err := f.client(t, client.Config{}).Apply(t.Context(), "a", client.Update{State: client.Terminal, Result: client.Result{Body: []byte("personal")}})
	assert.ErrorIs(t, err, keyring.ErrUndecryptable)
	assert.Equal(t, before, f.everything(t))
	assert.Empty(t, remote.requests())
}

func TestRunReportsWhatItCannotOpenOnceAndGoesOn(t *testing.T) {
	testenv.Slow(t)
	f := onOne(t)
	sent := make(chan struct{})
	remote := newRemote(t, func(http.ResponseWriter, *http.Request) { sent <- struct{}{} })
	f.prepare(t, f.client(t, client.Config{Cipher: ring(t, "a")}), remote.URL, "encrypted")
	c := f.client(t, client.Config{Concurrency: 1})
	running(t, c)
	for _, id := range []string{"first", "second"} { // each pass meets the older action first
		f.prepare(t, c, remote.URL, id)
		<-sent
	}
	assert.Equal(t, 1, strings.Count(f.logs.String(), "Config.Cipher is not set"))
}

func TestACiphertextOpensOnlyInItsOwnPlace(t *testing.T) {
	for name, move := range map[string]string{
		"another action's result":  `result_body = (SELECT result_body FROM idempotency_actions WHERE id = 'b')`,
		"its request as result":    `result_body = request_body`,
		"its conflict as result":   `result_body = conflict_body`,
		"another account":          `account = 'other'`,
		"an earlier use of its ID": `idempotency_key = 'new'`,
	} {
		t.Run(name, func(t *testing.T) {
			f := onOne(t)
			c := f.client(t, client.Config{Cipher: ring(t, "a")})
			f.prepare(t, c, "http://127.0.0.1", "a", "b")
			for _, id := range []string{"a", "b"} {
				for _, state := range []client.State{client.Terminal, client.Rejected} {
					_, err := c.Apply(t.Context(), id, client.Update{State: state, Result: client.Result{Body: []byte(id)}})
					require.NoError(t, err)
				}
			}
			f.exec(t, "UPDATE idempotency_actions SET "+move+" WHERE id = 'a'")
			if name == "another account" {
				c = f.client(t, client.Config{Account: "other", Cipher: ring(t, "a")})
			}
			_, err := c.Get(t.Context(), "a")
			assert.ErrorIs(t, err, keyring.ErrUndecryptable)
		})
	}
}

func TestAFailingCipherStoresNoPlaintext(t *testing.T) {
	f := onOne(t)
	cipher := &flakyCipher{Cipher: ring(t, "a")}
	c := f.client(t, client.Config{Cipher: cipher})
	remote := newRemote(t, func(w http.ResponseWriter, req *http.Request) {
		cipher.encryptFailures.Store(3)
		answer(201, "personal-result")(w, req)
	})

	cipher.encryptFailures.Store(1)
	_, err := c.Do(t.Context(), "a", personalRequest(remote.URL))
	requireOutcome(t, client.ErrUnknown, err)
	assert.ErrorIs(t, err, errKMS)
	assert.Empty(t, f.everything(t))

	a, err := c.Do(t.Context(), "a", personalRequest(remote.URL))
	require.NoError(t, err, "the save of the response is retried")
	assert.Equal(t, "personal-result", string(a.Result.Body))
	assert.Len(t, remote.requests(), 1)

	cipher.encryptFailures.Store(1)
	_, err = c.Apply(t.Context(), "a", client.Update{State: client.Rejected, Result: client.Result{Body: []byte("personal")}})
	assert.ErrorIs(t, err, errKMS)
	assert.NotContains(t, f.everything(t), "personal")
}

func TestAVersion2JournalIsResumed(t *testing.T) {
	on(t, testdb.Each, func(t *testing.T, f *fixture) {
		f.loadGolden(t, "v2")

		var sent []string
		remote := roundTripper(func(req *http.Request) (*http.Response, error) {
			body, err := io.ReadAll(req.Body)
			sent = append(sent, fmt.Sprintf("%s %s %s %s", req.Method, req.URL.Query().Get("id"), req.Header.Get("Api-Version"), body))
			return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, err
		})
		c := f.client(t, client.Config{Account: "golden", KeyLifetime: 24 * time.Hour, MaxAttempts: 1, Concurrency: 1,
			Cipher: ring(t, "a"), HTTPClient: &http.Client{Transport: remote}})
		a := get(t, c, "contradicted")
		assert.Equal(t, client.Result{Status: 201, Header: http.Header{"Request-Id": {"req_1"}}, Body: []byte(`{"order":7}`)}, a.Result)
		assert.Equal(t, &client.Update{State: client.Rejected, Sequence: 3, Result: client.Result{Body: []byte("void")}}, a.Conflict)

		require.NoError(t, c.Reconcile(t.Context()))
		assert.ElementsMatch(t, []string{`POST prepared 1 {"quantity": 10}`, `POST granted 1 {"quantity": 10}`}, sent)
		assert.Equal(t, 3, f.count(t, "idempotency_actions WHERE state = 'terminal'"))
	})
}

func TestAKMSProtectsBodiesOfAnySize(t *testing.T) {
	f, large := onOne(t), strings.Repeat("personal", 1000)
	remote := newRemote(t, answer(201, large))
	c := f.client(t, client.Config{Cipher: &flakyCipher{Cipher: ring(t, "a")}})
	_, err := c.Do(t.Context(), "a", post(remote.URL, large))
	require.NoError(t, err)
	assert.Equal(t, large, remote.requests()[0].body)
	assert.Equal(t, large, string(get(t, c, "a").Result.Body))
	assert.NotContains(t, f.everything(t), "personal")
}
