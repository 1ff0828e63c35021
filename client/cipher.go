package client

import (
	"context"
	"encoding/binary"
	"fmt"
	"reflect"
	"strings"

	format "github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/keyring"
)

// An encrypted action has a ciphertext for its request, and one for each of its results. Each is in the
// column for that body, and the columns for its other parts are empty. The row is marked too: see encryptedMark.
type place string

const requestPlace place = "request"

var resultPlaces = [3]place{"result", "conflict", "confirmation"}

// results are in the order of resultPlaces.
func (r *record) results() [3]*Result { return [3]*Result{&r.result, &r.conflict.Result, &r.confirmed} }

// A sealer encrypts and decrypts the parts of one action.
type sealer struct {
	cipher           keyring.Cipher
	account, id, key string
}

func (j journal) sealer(id, key string) sealer { return sealer{j.cipher, j.account, id, key} }

// associatedData binds a ciphertext to its action and place. It has the key, since a pruned ID can name a new action.
func (s sealer) associatedData(p place) []byte {
	return []byte(strings.Join([]string{"idempotency client 1", s.account, s.id, s.key, string(p)}, "\x00"))
}

// seal encrypts the texts, each after its length, and then the body.
func (s sealer) seal(ctx context.Context, p place, body []byte, texts ...string) ([]byte, error) {
	var plaintext []byte
	for _, text := range texts {
		plaintext = append(binary.AppendUvarint(plaintext, uint64(len(text))), text...)
	}
	ciphertext, err := format.Cipher{AEAD: s.cipher, Timeout: lockWait}.Encrypt(ctx, append(plaintext, body...), s.associatedData(p))
	if err != nil {
		return nil, fmt.Errorf("Config.Cipher cannot encrypt the %s of action %q: %w", p, s.id, redact(err))
	}
	return ciphertext, nil
}

// open undoes seal.
func (s sealer) open(ctx context.Context, p place, ciphertext []byte, texts ...*string) (body []byte, err error) {
	if s.cipher == nil {
		return nil, noCipherError(s.id)
	}
	rest, err := format.Cipher{AEAD: s.cipher, Timeout: lockWait}.Decrypt(ctx, ciphertext, s.associatedData(p))
	if err != nil {
		return nil, fmt.Errorf("Config.Cipher cannot decrypt the %s of action %q: %w", p, s.id, redact(err))
	}
	for _, text := range texts {
		size, n := binary.Uvarint(rest)
		if n <= 0 || size > uint64(len(rest)-n) {
			return nil, fmt.Errorf("the %s of action %q decrypts to nonsense: %w", p, s.id, keyring.ErrUndecryptable)
		}
		*text, rest = string(rest[n:][:size]), rest[n:][size:]
	}
	if len(rest) == 0 {
		return nil, nil // as an empty body reads back from either database
	}
	return rest, nil
}

func noCipherError(id string) error {
	return fmt.Errorf("action %q is encrypted, and Config.Cipher is not set: %w", id, keyring.ErrUndecryptable)
}

// sealRequest leaves no URL, so even a reader that missed the row's mark would have nowhere to send it.
func (s sealer) sealRequest(ctx context.Context, r storedRequest) (storedRequest, error) {
	ciphertext, err := s.seal(ctx, requestPlace, r.body, r.method, r.url, r.host, r.header)
	return storedRequest{body: ciphertext}, err
}

// openRequest returns a plain request as it is. One from before the cipher stays plain when its result is encrypted.
func (s sealer) openRequest(ctx context.Context, stored storedRequest) (r storedRequest, err error) {
	if stored.url != "" {
		return stored, nil
	}
	r.body, err = s.open(ctx, requestPlace, stored.body, &r.method, &r.url, &r.host, &r.header)
	return r, err
}

// sealResults stores r's results in its columns. A plain action becomes an encrypted one with the first
// header or body that is saved for it. Until then, a client without the cipher can finish it.
func (s sealer) sealResults(ctx context.Context, r *record, before record) (err error) {
	var changed [3]bool
	for i, result := range r.results() {
		changed[i] = !reflect.DeepEqual(result, before.results()[i])
		r.encrypted = r.encrypted || s.cipher != nil && changed[i] && result.hasContents()
	}
	for i, result := range r.results() {
		if !changed[i] && r.encrypted == before.encrypted { // which saves a call to a KMS
			continue
		}
		stored := storedResult{encodeHeader(result.Header), result.Body}
		if r.encrypted && result.hasContents() {
			if stored.body, err = s.seal(ctx, resultPlaces[i], stored.body, stored.header); err != nil {
				return err
			}
			stored.header = ""
		}
		r.stored[i] = stored
	}
	return nil
}

// openResults refuses an encrypted action if there is no cipher, even with nothing to decrypt: its next result would be saved in the clear.
func (s sealer) openResults(ctx context.Context, r *record) (err error) {
	if r.encrypted && s.cipher == nil {
		return noCipherError(s.id)
	}
	for i, result := range r.results() {
		plain := r.stored[i]
		if r.encrypted && (len(plain.body) > 0 || plain.header != "") {
			if plain.body, err = s.open(ctx, resultPlaces[i], plain.body, &plain.header); err != nil {
				return err
			}
		}
		result.Body = plain.body
		if result.Header, err = decodeHeader(plain.header); err != nil {
			return err
		}
	}
	return nil
}
