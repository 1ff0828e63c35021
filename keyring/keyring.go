// Package keyring encrypts what this module stores, with keys that you hold.
//
// A [Keyring] is one [Cipher]. A KMS is another: the interface has the two methods of Tink's AEAD.
//
// To rotate a key, first give every server the new key after the old one, and then put it first.
// Drop the old key once no record that it encrypted is needed.
package keyring

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
)

// A Cipher encrypts and authenticates. Decrypt fails unless it is given the associated data that
// Encrypt was. Both are called concurrently, and neither may change its arguments.
type Cipher interface {
	Encrypt(plaintext, associatedData []byte) ([]byte, error)
	Decrypt(ciphertext, associatedData []byte) ([]byte, error)
}

// ErrUndecryptable means that no key of a [Cipher] opens a ciphertext, so trying again is of no use.
// Any other error of Decrypt is taken for an outage, which may pass.
var ErrUndecryptable = errors.New("keyring: no key opens this ciphertext")

// A ciphertext is the version, a random salt, and then AES-256-GCM's nonce, text and tag.
//
// One GCM key is good for about 2³² messages. So each message has a key of its own, which
// HKDF-SHA-256 derives from the keyring's key and the salt.
const (
	version    = 1
	headerSize = 1 + 24
	keySize    = 32
	purpose    = "idempotency keyring 1"
)

// A Keyring is a [Cipher] whose first key encrypts, and all of whose keys decrypt. A key may encrypt
// any number of records. It is safe for concurrent use, and printing it shows no key.
type Keyring struct {
	keys []key
}

// A key returns the cipher for one salt. Its bytes are in a closure, where no printer can reach them.
type key func(salt []byte) (cipher.AEAD, error)

// New returns a Keyring with copies of the keys. Each is 32 random bytes.
func New(keys ...[]byte) (*Keyring, error) {
	if len(keys) == 0 {
		return nil, errNoKey
	}
	var ring Keyring
	for i, secret := range keys {
		if len(secret) != keySize {
			return nil, fmt.Errorf("keyring: key %d has %d bytes and needs %d; if it is in hex or base64, decode it first", i+1, len(secret), keySize)
		}
		ring.keys = append(ring.keys, newKey(bytes.Clone(secret)))
	}
	return &ring, nil
}

var errNoKey = errors.New("keyring: there is no key; pass at least one to keyring.New")

func newKey(secret []byte) key {
	return func(salt []byte) (cipher.AEAD, error) {
		derived, err := hkdf.Key(sha256.New, secret, salt, purpose, keySize)
		if err != nil {
			return nil, err
		}
		block, err := aes.NewCipher(derived)
		if err != nil {
			return nil, err
		}
		return cipher.NewGCMWithRandomNonce(block)
	}
}

// Encrypt encrypts with the first key. The result is 53 bytes longer than plaintext.
func (k *Keyring) Encrypt(plaintext, associatedData []byte) ([]byte, error) {
	if k == nil || len(k.keys) == 0 {
		return nil, errNoKey
	}
	header := [headerSize]byte{version}
	_, _ = rand.Read(header[1:]) // it never fails
	aead, err := k.keys[0](header[1:])
	if err != nil {
		return nil, fmt.Errorf("keyring: %w", err)
	}
	ciphertext := append(make([]byte, 0, headerSize+len(plaintext)+aead.Overhead()), header[:]...)
	return aead.Seal(ciphertext, nil, plaintext, associatedData), nil
}

// Decrypt tries each key in turn. If none fits, its error matches [ErrUndecryptable].
func (k *Keyring) Decrypt(ciphertext, associatedData []byte) ([]byte, error) {
	if k == nil || len(k.keys) == 0 {
		return nil, errNoKey
	}
	if len(ciphertext) < headerSize || ciphertext[0] != version {
		return nil, fmt.Errorf("%w: it is not in a format that this release knows", ErrUndecryptable)
	}
	for _, key := range k.keys {
		aead, err := key(ciphertext[1:headerSize])
		if err != nil {
			return nil, fmt.Errorf("keyring: %w", err)
		}
		if plaintext, err := aead.Open(nil, nil, ciphertext[headerSize:], associatedData); err == nil {
			return plaintext, nil
		}
	}
	return nil, fmt.Errorf("%w: its key is missing, or it was changed or moved", ErrUndecryptable)
}
