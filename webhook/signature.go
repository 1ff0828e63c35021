package webhook

import (
	"crypto/hmac"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// tolerance is how far a signed timestamp may be from our clock, either way.
const tolerance = 5 * time.Minute

// A keyring checks HMAC signatures against each of a provider's secrets.
// It lives only in closures, where printing a Provider cannot reach it.
type keyring struct {
	hash func() hash.Hash
	keys [][]byte
	// mismatch is the error when no key fits. It names any secret that looks mistyped.
	mismatch error
}

// newKeyring leaves out empty secrets: an unset variable must not become a key that everyone knows.
func newKeyring(h func() hash.Hash, secrets []string, decode func(string) ([]byte, error)) keyring {
	k := keyring{hash: h}
	var hints string
	for i, secret := range secrets {
		key, err := decode(secret)
		switch {
		case err != nil:
			hints += fmt.Sprintf("; secret %d %v", i+1, err)
		case len(key) > 0 && !isBlank(secret):
			k.keys = append(k.keys, key)
			if secret != strings.TrimSpace(secret) {
				hints += fmt.Sprintf("; secret %d begins or ends with white space", i+1)
			}
		}
	}
	if len(k.keys) == 0 {
		k.mismatch = errors.New("the provider has no usable secret, and an empty one does not count" + hints)
	} else {
		k.mismatch = errors.New("no signature matches a secret" + hints)
	}
	return k
}

func verbatim(secret string) ([]byte, error) { return []byte(secret), nil }

// check returns nil if any of the signatures is any key's HMAC of prefix and body.
func (k keyring) check(signatures [][]byte, prefix string, body []byte) error {
	for _, key := range k.keys {
		mac := hmac.New(k.hash, key)
		mac.Write([]byte(prefix))
		mac.Write(body)
		want := mac.Sum(nil)
		for _, signature := range signatures {
			if hmac.Equal(signature, want) {
				return nil
			}
		}
	}
	return k.mismatch
}

// An encoding is how a provider writes a signature.
type encoding struct {
	name   string
	decode func(string) ([]byte, error)
}

var (
	inHex    = encoding{"hex", hex.DecodeString}
	inBase64 = encoding{"base64", base64.StdEncoding.DecodeString}
)

// checkHeader is check for the signatures that follow label in a header.
func (k keyring) checkHeader(r *http.Request, name, label string, e encoding, prefix string, body []byte) error {
	signatures := signaturesIn(headerItems(r, name, ", \t"), label, e.decode)
	if len(signatures) == 0 {
		return fmt.Errorf("the %s header is missing, or is not %s<%s>", name, label, e.name)
	}
	return k.check(signatures, prefix, body)
}

// headerItems splits all lines of a header at the given characters.
func headerItems(r *http.Request, name, separators string) []string {
	return strings.FieldsFunc(strings.Join(r.Header.Values(name), separators), func(c rune) bool {
		return strings.ContainsRune(separators, c)
	})
}

// signaturesIn decodes the items that begin with label. It passes over the rest, which
// may be of a scheme that the provider has added since.
func signaturesIn(items []string, label string, decode func(string) ([]byte, error)) [][]byte {
	var signatures [][]byte
	for _, item := range items {
		if text, ok := strings.CutPrefix(item, label); ok {
			if signature, err := decode(text); err == nil {
				signatures = append(signatures, signature)
			}
		}
	}
	return signatures
}

// parsePublicURL is for the providers that sign the URL they call.
func parsePublicURL(provider, text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || (u.Scheme != "https" && u.Scheme != "http") || u.Hostname() == "" {
		// Not quoted: it may hold a password, or be the secret in the wrong place.
		return nil, fmt.Errorf("the public URL given to %s is not like https://example.com/path", provider)
	}
	return u, nil
}

func checkUnixTime(timestamp string) error {
	seconds, err := strconv.ParseInt(timestamp, 10, 64)
	if err != nil {
		return errors.New("the timestamp is not a whole number of seconds")
	}
	return checkTime(time.Unix(seconds, 0), tolerance)
}

func checkTime(signed time.Time, limit time.Duration) error {
	if off := time.Since(signed).Abs(); off > limit {
		return fmt.Errorf("the timestamp is %v from this server's clock, and the limit is %v", off.Round(time.Second), limit)
	}
	return nil
}
