package record

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/idempotency/idempotency/internal/deadline"
	"github.com/idempotency/idempotency/keyring"
)

// ErrNoKey means that stored bytes are encrypted, and that trying again will not open them.
var ErrNoKey = errors.New("the record is encrypted, and Config.Cipher is missing or has no key for it")

// A Cipher encrypts what is stored, unless it is the zero value.
type Cipher struct {
	AEAD    keyring.Cipher
	Timeout time.Duration // of each call, which may be to a remote KMS
}

// Seal returns what to store for a record, label or note in version 1. It never falls back on plaintext.
func (c Cipher) Seal(ctx context.Context, p Place, plain []byte) ([]byte, error) {
	if c.AEAD == nil {
		return plain, nil
	}
	ciphertext, err := c.call(ctx, c.AEAD.Encrypt, p, plain)
	if err != nil {
		return nil, fmt.Errorf("Config.Cipher cannot encrypt: %w", err)
	}
	return p.appendChecksum(append(append(make([]byte, 0, len(ciphertext)+5), encrypted), ciphertext...)), nil
}

// Open returns the content of stored bytes. An error that is none of this package's may pass.
func (c Cipher) Open(ctx context.Context, p Place, stored []byte) ([]byte, error) {
	v, content, err := p.Check(stored)
	switch {
	case err != nil || v == version:
		return content, err
	case c.AEAD == nil:
		return nil, ErrNoKey
	}
	plain, err := c.call(ctx, c.AEAD.Decrypt, p, content)
	if errors.Is(err, keyring.ErrUndecryptable) {
		return nil, fmt.Errorf("%w: %w", ErrNoKey, err)
	} else if err != nil {
		return nil, fmt.Errorf("Config.Cipher cannot decrypt: %w", err)
	}
	if v, content, err = p.Check(plain); err == nil && v != version {
		return nil, ErrImpossible
	}
	return content, err
}

// call hands over a copy, since the cipher may outlive its deadline, or work in place.
func (c Cipher) call(ctx context.Context, method func(data, associated []byte) ([]byte, error), p Place, data []byte) ([]byte, error) {
	associated := p.append([]byte("idempotency record "))
	if _, local := c.AEAD.(*keyring.Keyring); local { // it does neither, and a goroutine would cost more than its work
		return method(data, associated)
	}
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	data = bytes.Clone(data)
	return deadline.Call(ctx, func() ([]byte, error) { return method(data, associated) })
}
