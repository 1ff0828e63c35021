package once_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/teststore"
	"github.com/idempotency/idempotency/keyring"
	"github.com/idempotency/idempotency/once"
	"github.com/idempotency/idempotency/store"
)

func keys(t *testing.T, names string) *keyring.Keyring {
	t.Helper()
	var all [][]byte
	for _, name := range []byte(names) {
		all = append(all, bytes.Repeat([]byte{name}, 32))
	}
	ring, err := keyring.New(all...)
	require.NoError(t, err)
	return ring
}

// stored returns all that a store has for an operation.
func stored(t *testing.T, s idempotency.Store, id string) string {
	entry := inspect(t, s, id)
	all := entry.Label + string(entry.Response)
	for _, note := range entry.Notes {
		all += note.Name + string(note.Value)
	}
	return all
}

func TestNothingIsStoredInTheClear(t *testing.T) {
	const secret, base64Secret = "secret", "ZWNyZXQ"
	teststore.On(t, teststore.Any, func(t *testing.T, b teststore.Backend) {
		for name, ciphers := range map[string][2]idempotency.Cipher{"both": {keys(t, "a"), keys(t, "a")}, "function": {nil, keys(t, "a")}, "none": {}} {
			st, after := b.Store(t), script(timesOut)
			var id string
			f := once.Define(newGuard(t, once.Config{Store: st, Cipher: ciphers[1]}), "pay", func(ctx context.Context, in string) (string, error) {
				op, _ := idempotency.FromContext(ctx)
				id = op.ID
				out, _ := once.Step(ctx, secret, func(context.Context, string) (string, error) { return "a" + in, nil })
				return out, after(ctx)
			})
			s := newSite(t, idempotency.Config{Store: st, Cipher: ciphers[0]}, func(ctx context.Context) error {
				_, err := f.Do(ctx, secret, secret+name, secret)
				return err
			})
			s.post(name, "")
			require.Equal(t, http.StatusOK, s.post(name, "").status)
			require.True(t, s.post(name, "").replayed)
			for _, text := range []string{stored(t, st, id), stored(t, st, s.mw.ID("global:", name))} {
				assert.Equal(t, name == "none", strings.Contains(text, secret) || strings.Contains(text, base64Secret), name)
			}
			assert.Equal(t, name != "both", strings.Contains(stored(t, st, s.mw.ID("global:", name)), "global:"), name)
		}
	})
}

// A flakyCipher is a KMS that can be down or silent.
type flakyCipher struct {
	idempotency.Cipher
	down, silent atomic.Bool
}

var errKMS = errors.New("the KMS is down")

func (c *flakyCipher) reach() error {
	if c.silent.Load() {
		time.Sleep(time.Minute)
	}
	if c.down.Load() {
		return errKMS
	}
	return nil
}

func (c *flakyCipher) Encrypt(plaintext, associated []byte) ([]byte, error) {
	if err := c.reach(); err != nil {
		return nil, err
	}
	return c.Cipher.Encrypt(plaintext, associated)
}

func (c *flakyCipher) Decrypt(ciphertext, associated []byte) ([]byte, error) {
	if err := c.reach(); err != nil {
		return nil, err
	}
	return c.Cipher.Decrypt(ciphertext, associated)
}

func TestWhatCannotBeOpenedNeverRuns(t *testing.T) {
	teststore.On(t, teststore.Any, func(t *testing.T, b teststore.Backend) {
		step, down := effect{name: "charge"}, &flakyCipher{Cipher: keys(t, "a")}
		down.down.Store(true)
		with := func(cipher idempotency.Cipher, work func(context.Context) error) *site {
			return newSite(t, idempotency.Config{Store: b.Store(t), Cipher: cipher}, work)
		}
		with(nil, status(http.StatusCreated).answer).post("plain", "")
		with(keys(t, "a"), status(http.StatusCreated).answer).post("completed", "")
		with(keys(t, "a"), inOrder(step.do, timesOut)).post("unfinished", "")
		for _, key := range []string{"completed", "unfinished"} {
			assert.Contains(t, with(nil, panics).post(key, "").body, idempotency.ErrInvalidRecord.Code)
			assert.Contains(t, with(keys(t, "b"), panics).post(key, "").body, idempotency.ErrInvalidRecord.Code)
			assert.Contains(t, with(down, panics).post(key, "").body, idempotency.ErrStoreUnavailable.Code)
		}
		rotated := with(keys(t, "ba"), inOrder(step.do, status(http.StatusCreated).answer))
		for _, key := range []string{"plain", "completed", "unfinished"} {
			r := rotated.post(key, "")
			assert.Equal(t, reply{http.StatusCreated, "Created\n", key != "unfinished"}, r)
		}
		assert.Equal(t, 1, step.attempts())
	})
}

func TestSaveWhoseCipherFailsIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, kms := idempotency.NewMemoryStore(), &flakyCipher{Cipher: keys(t, "a")}
		var id string
		p := newPayer(t, once.Config{Store: st, Cipher: kms, StoreTimeout: time.Second}, func(ctx context.Context) error {
			op, _ := idempotency.FromContext(ctx)
			id = op.ID
			kms.down.Store(true)
			return nil
		})
		first := p.mustPay(t, "k")
		time.Sleep(5 * time.Minute) // ten leases
		assert.Equal(t, store.StateLocked, inspect(t, st, id).State)
		kms.down.Store(false)
		require.NoError(t, p.guard.Shutdown(t.Context()))
		assert.Equal(t, first, p.mustPay(t, "k"))
		assert.NotContains(t, stored(t, st, id), "receipt")

		kms.silent.Store(true)
		start := time.Now()
		p.fails(t, "k", idempotency.ErrStoreUnavailable)
		assert.Equal(t, time.Second, time.Since(start))
		time.Sleep(time.Minute)
	})
}

// A boundCipher notes the associated data of each ciphertext.
type boundCipher struct {
	idempotency.Cipher
	places chan string
}

func (c boundCipher) Encrypt(plaintext, associated []byte) ([]byte, error) {
	c.places <- string(associated)
	return c.Cipher.Encrypt(plaintext, associated)
}

func TestEachCiphertextIsBoundToItsOwnPlace(t *testing.T) {
	cipher := boundCipher{keys(t, "a"), make(chan string, 100)}
	p := newPayer(t, once.Config{Cipher: cipher}, inOrder((&effect{name: "a"}).do, (&effect{name: "b"}).do))
	for i := range 2 {
		p.mustPay(t, fmt.Sprint(i))
	}
	close(cipher.places)
	places := map[string]bool{}
	for place := range cipher.places {
		assert.False(t, places[place])
		places[place] = true
	}
	assert.Len(t, places, 2*6, "a label, two marks, two results and a record")
}
