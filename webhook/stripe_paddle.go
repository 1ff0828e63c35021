package webhook

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"strings"
)

// Stripe returns the provider "stripe", given an endpoint's signing secret, whsec_ and all.
// Any one of several secrets will do, which allows rotation; empty ones are ignored.
//
// The ID and type are the body's "id" and "type". The signature covers the body and a
// timestamp, which must be within five minutes of this server's clock.
func Stripe(secrets ...string) Provider {
	scheme := stampedScheme{header: "Stripe-Signature", time: "t=", separator: ",", signature: "v1=", joint: "."}
	return Provider{Name: "stripe", Verify: scheme.verifier(secrets), ID: idFromJSON("id"), Type: textFromJSON("type")}
}

// Paddle returns the provider "paddle", for Paddle Billing, given a notification destination's
// secret key, pdl_ntfset_ and all. Any one of several secrets will do, which allows rotation;
// empty ones are ignored.
//
// The ID and type are the body's "event_id" and "event_type". The signature covers the body
// and a timestamp, which must be within five minutes of this server's clock.
func Paddle(secrets ...string) Provider {
	scheme := stampedScheme{header: "Paddle-Signature", time: "ts=", separator: ";", signature: "h1=", joint: ":"}
	return Provider{Name: "paddle", Verify: scheme.verifier(secrets), ID: idFromJSON("event_id"), Type: textFromJSON("event_type")}
}

// A stampedScheme has a timestamp and signatures in one header, each behind its label.
// What is signed is the timestamp, the joint and the body.
type stampedScheme struct{ header, time, separator, signature, joint string }

func (s stampedScheme) verifier(secrets []string) func(*http.Request, []byte) error {
	keys := newKeyring(sha256.New, secrets, verbatim)
	return func(r *http.Request, body []byte) error {
		items := headerItems(r, s.header, s.separator+", \t")
		var timestamp string
		for _, item := range items {
			if text, ok := strings.CutPrefix(item, s.time); ok {
				timestamp = text
			}
		}
		signatures := signaturesIn(items, s.signature, hex.DecodeString)
		if timestamp == "" || len(signatures) == 0 {
			return fmt.Errorf("the %s header is missing, or is not %s<seconds>%s%s<hex>", s.header, s.time, s.separator, s.signature)
		}
		return cmp.Or(keys.check(signatures, timestamp+s.joint, body), checkUnixTime(timestamp))
	}
}
