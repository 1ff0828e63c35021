package webhook

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"net/http"
)

// Shopify returns the provider "shopify", given an app's client secret, or the key that a shop's
// admin shows for its webhooks. Any one of several secrets will do, which allows rotation;
// empty ones are ignored.
//
// The ID and type are the X-Shopify-Webhook-Id and X-Shopify-Topic headers. The signature covers
// only the body: whoever has seen a delivery can send it again, at any time, under another ID,
// topic and shop. Where a second effect would do harm, set [Provider.ID] to read the body.
func Shopify(secrets ...string) Provider {
	keys := newKeyring(sha256.New, secrets, verbatim)
	return Provider{
		Name: "shopify",
		// Not a digest of the body, since two real events can have the same one.
		ID:   idFromHeader("X-Shopify-Webhook-Id"),
		Type: typeFromHeader("X-Shopify-Topic"),
		Verify: func(r *http.Request, body []byte) error {
			signatures := signaturesIn(headerItems(r, "X-Shopify-Hmac-Sha256", ", \t"), "", base64.StdEncoding.DecodeString)
			if len(signatures) == 0 {
				return errors.New("the X-Shopify-Hmac-Sha256 header is missing, or is not base64")
			}
			return keys.check(signatures, "", body)
		},
	}
}
