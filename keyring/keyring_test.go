package keyring_test

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/keyring"
)

var (
	oldKey = []byte("the old key, of thirty-two bytes")
	newKey = []byte("the new key, of thirty-two bytes")
	place  = []byte("order-1")
)

func ring(t *testing.T, keys ...[]byte) *keyring.Keyring {
	t.Helper()
	k, err := keyring.New(keys...)
	require.NoError(t, err)
	return k
}

func encrypt(t *testing.T, k keyring.Cipher, plaintext string) []byte {
	t.Helper()
	ciphertext, err := k.Encrypt([]byte(plaintext), place)
	require.NoError(t, err)
	return ciphertext
}

func TestTheFirstKeyEncryptsAndAllDecrypt(t *testing.T) {
	before, during, after := ring(t, oldKey), ring(t, newKey, oldKey), ring(t, newKey)
	for _, text := range []string{"", "card 4242"} {
		for _, c := range []struct{ from, to *keyring.Keyring }{{before, during}, {during, during}, {during, after}} {
			ciphertext := encrypt(t, c.from, text)
			assert.Len(t, ciphertext, len(text)+53)
			plaintext, err := c.to.Decrypt(ciphertext, place)
			require.NoError(t, err)
			assert.Equal(t, text, string(plaintext))
		}
		_, err := before.Decrypt(encrypt(t, during, text), place)
		assert.ErrorIs(t, err, keyring.ErrUndecryptable)
	}
}

func TestWhatWasChangedCutOrMovedDoesNotOpen(t *testing.T) {
	k := ring(t, oldKey)
	ciphertext := encrypt(t, k, "card 4242")
	_, err := k.Decrypt(ciphertext, []byte("order-2"))
	assert.ErrorIs(t, err, keyring.ErrUndecryptable)
	for i := range ciphertext {
		changed := bytes.Clone(ciphertext)
		changed[i] ^= 1
		for _, bad := range [][]byte{changed, ciphertext[:i]} {
			_, err := k.Decrypt(bad, place)
			require.ErrorIs(t, err, keyring.ErrUndecryptable, "byte %d", i)
		}
	}
}

func TestEachRecordHasItsOwnSalt(t *testing.T) {
	k := ring(t, oldKey)
	first, second := encrypt(t, k, "same"), encrypt(t, k, "same")
	assert.NotEqual(t, first[:25], second[:25])
}

func TestVersion1Opens(t *testing.T) {
	file, err := os.ReadFile("testdata/v1.json")
	require.NoError(t, err)
	var golden struct{ Key, AssociatedData, Plaintext, Ciphertext string }
	require.NoError(t, json.Unmarshal(file, &golden))
	ciphertext, err := hex.DecodeString(golden.Ciphertext)
	require.NoError(t, err)
	plaintext, err := ring(t, []byte(golden.Key)).Decrypt(ciphertext, []byte(golden.AssociatedData))
	require.NoError(t, err)
	assert.Equal(t, golden.Plaintext, string(plaintext))
}

func TestNewCopiesAndChecksItsKeys(t *testing.T) {
	given := bytes.Clone(oldKey)
	k := ring(t, given)
	clear(given)
	_, err := ring(t, oldKey).Decrypt(encrypt(t, k, "text"), place)
	require.NoError(t, err)

	_, err = keyring.New()
	assert.ErrorContains(t, err, "no key")
	_, err = keyring.New(oldKey, []byte(hex.EncodeToString(newKey)))
	assert.EqualError(t, err, "keyring: key 2 has 64 bytes and needs 32; if it is in hex or base64, decode it first")
	for _, empty := range []*keyring.Keyring{nil, {}} {
		_, err = empty.Encrypt(nil, nil)
		assert.ErrorContains(t, err, "keyring.New")
		_, err = empty.Decrypt(nil, nil)
		assert.ErrorContains(t, err, "keyring.New")
	}
}

func TestPrintingShowsNoKey(t *testing.T) {
	k := ring(t, oldKey)
	var out bytes.Buffer
	for _, value := range []any{k, *k, struct{ unexported keyring.Keyring }{*k}} {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%x", "%d", "%q"} {
			fmt.Fprintf(&out, verb, value)
		}
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "cipher", value)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "cipher", value)
	}
	for _, spelling := range []string{"the old key", "116 104 101 32", "0x74, 0x68, 0x65", "746865206f6c64", "dGhlIG9sZCBr"} {
		assert.NotContains(t, out.String(), spelling)
	}
}
