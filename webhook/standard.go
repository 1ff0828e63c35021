package webhook

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// Standard returns the provider "standard", for senders that follow Standard Webhooks or use
// Svix. Give each such sender a Name of its own. A secret is base64, with or without whsec_
// or v1,whsec_ before it. Any one of several will do, which allows rotation; empty ones are ignored.
//
// The ID is the webhook-id or svix-id header, and the type is the body's "type". The signature
// covers the ID, the body and a timestamp, which must be within five minutes of this
// server's clock. Asymmetric (v1a) signatures are not supported.
func Standard(secrets ...string) Provider {
	keys := newKeyring(sha256.New, secrets, decodeStandardSecret)
	return Provider{
		Name: "standard",
		ID:   func(r *http.Request, _ []byte) (string, error) { return header(r, standardPrefix(r)+"id") },
		Type: textFromJSON("type"),
		Verify: func(r *http.Request, body []byte) error {
			prefix := standardPrefix(r)
			id, idErr := header(r, prefix+"id")
			timestamp, timeErr := header(r, prefix+"timestamp")
			if err := cmp.Or(idErr, timeErr); err != nil {
				return err
			}
			signatures := signaturesIn(headerItems(r, prefix+"signature", " \t"), "v1,", base64.StdEncoding.DecodeString)
			if len(signatures) == 0 {
				return fmt.Errorf("the %ssignature header is missing, or is not v1,<base64>", prefix)
			}
			return cmp.Or(keys.check(signatures, id+"."+timestamp+".", body), checkUnixTime(timestamp))
		},
	}
}

// standardPrefix picks one family of headers, so that the ID that is recorded is the one that was verified.
func standardPrefix(r *http.Request) string {
	if r.Header.Get("Webhook-Id") == "" && r.Header.Get("Svix-Id") != "" {
		return "svix-"
	}
	return "webhook-"
}

func decodeStandardSecret(secret string) ([]byte, error) {
	text := strings.TrimPrefix(strings.TrimSpace(secret), "v1,")
	text = strings.TrimPrefix(text, "whsec_")
	key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "="))
	if err != nil {
		return nil, errors.New("is not base64")
	}
	return key, nil
}
