package webhook

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"
)

// GitHub returns the provider "github", given a webhook's secret. Any one of several
// secrets will do, which allows rotation; empty ones are ignored.
//
// The ID and type are the X-GitHub-Delivery and X-GitHub-Event headers. The signature covers
// only the body: whoever has seen a delivery can send it again, at any time, under another
// ID and type. GitHub does not retry a failed delivery by itself.
//
// Set the webhook's content type to application/json, or the payload is a form.
func GitHub(secrets ...string) Provider {
	keys := newKeyring(sha256.New, secrets, verbatim)
	return Provider{
		Name: "github",
		ID:   idFromHeader("X-GitHub-Delivery"),
		Type: typeFromHeader("X-GitHub-Event"),
		Verify: func(r *http.Request, body []byte) error {
			signatures := signaturesIn(headerItems(r, "X-Hub-Signature-256", ", \t"), "sha256=", hex.DecodeString)
			if len(signatures) == 0 {
				return errors.New("the X-Hub-Signature-256 header is missing, or is not sha256=<hex>")
			}
			return keys.check(signatures, "", body)
		},
	}
}
