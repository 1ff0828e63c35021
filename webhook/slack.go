package webhook

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
)

// Slack returns the provider "slack", for the Events API, given an app's signing secret.
// Any one of several secrets will do, which allows rotation; empty ones are ignored.
//
// The ID is the body's "event_id", and the type is that of its "event", such as "app_mention".
// The signature covers the body and a timestamp, which must be within five minutes of this
// server's clock. A signed url_verification gets its challenge back, and is not an event.
// Slash commands and interactions have no ID, and get a 400.
func Slack(signingSecrets ...string) Provider {
	keys := newKeyring(sha256.New, signingSecrets, verbatim)
	return Provider{
		Name:  "slack",
		Split: slackEvents,
		ID:    slackID,
		Type:  slackType,
		Reply: slackReply,
		Verify: func(r *http.Request, body []byte) error {
			timestamp, err := header(r, "X-Slack-Request-Timestamp")
			if err != nil {
				return err
			}
			return cmp.Or(keys.checkHeader(r, "X-Slack-Signature", "v0=", inHex, "v0:"+timestamp+":", body), checkUnixTime(timestamp))
		},
	}
}

func slackEvents(_ *http.Request, body []byte) ([][]byte, error) {
	if slackEnvelopeType(body) == "url_verification" {
		_, err := jsonString(body, "challenge")
		return nil, err
	}
	return [][]byte{body}, nil
}

func slackReply(_ *http.Request, body []byte) (contentType string, reply []byte) {
	if slackEnvelopeType(body) != "url_verification" {
		return "", nil
	}
	challenge, _ := jsonString(body, "challenge") // slackEvents has checked it
	return "", []byte(challenge)
}

// slackID is a stored format: a change would let old events run again.
func slackID(r *http.Request, body []byte) (string, error) {
	if slackEnvelopeType(body) != "app_rate_limited" {
		return idFromJSON("event_id")(r, body)
	}
	// This notice, that Slack is dropping events, has no event_id. It is about one workspace and minute.
	members, _ := parseObject(body)
	team, err := jsonString(body, "team_id")
	if err != nil || members["minute_rate_limited"] == nil {
		return "", errors.New("app_rate_limited lacks team_id or minute_rate_limited")
	}
	return fmt.Sprintf("app_rate_limited:%s:%s", team, members["minute_rate_limited"]), nil
}

func slackType(_ *http.Request, body []byte) string {
	members, _ := parseObject(body)
	inner, _ := jsonString(members["event"], "type")
	return cmp.Or(inner, slackEnvelopeType(body))
}

func slackEnvelopeType(body []byte) string {
	envelopeType, _ := jsonString(body, "type")
	return envelopeType
}
