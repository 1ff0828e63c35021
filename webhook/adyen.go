package webhook

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
)

// maxAdyenBytes is far above a real delivery. It bounds the parsing that anyone can cause,
// since the signatures are inside the body.
const maxAdyenBytes = 1 << 20

// Adyen returns the provider "adyen", for its standard webhooks in JSON, given the HMAC key in
// hex. Any one of several keys will do, which allows rotation; empty ones are ignored.
//
// A delivery is a batch of at most 1 MiB. Each NotificationRequestItem in it is an event, with
// that object as its payload. The ID is like "AUTHORISATION:7914073381342284:true", from
// eventCode, pspReference and success, and is unique within its merchantAccountCode. The type
// is eventCode. One item with a wrong signature refuses the whole delivery.
//
// An item's signature covers only pspReference, originalReference, merchantAccountCode,
// merchantReference, amount, eventCode and success. Whoever has seen an item can change
// the rest, such as additionalData and reason.
func Adyen(hmacKeys ...string) Provider {
	keys := newKeyring(sha256.New, hmacKeys, decodeAdyenKey)
	return Provider{
		Name:    "adyen",
		Verify:  func(_ *http.Request, body []byte) error { return verifyAdyen(keys, body) },
		Split:   func(_ *http.Request, body []byte) ([][]byte, error) { return adyenItems(body) },
		ID:      adyenID,
		account: textFromJSON("merchantAccountCode"),
		Type:    textFromJSON("eventCode"),
		// Adyen's older webhooks take no other body as an acknowledgement.
		Reply: func(*http.Request, []byte) (string, []byte) { return "", []byte("[accepted]") },
	}
}

func decodeAdyenKey(text string) ([]byte, error) {
	key, err := hex.DecodeString(strings.TrimSpace(text))
	if err != nil {
		return nil, errors.New("is not hex")
	}
	return key, nil
}

func verifyAdyen(keys keyring, body []byte) error {
	items, err := adyenItems(body)
	if err != nil {
		return err
	}
	for i, item := range items {
		if err := verifyAdyenItem(keys, item); err != nil {
			return fmt.Errorf("item %d of %d: %w", i+1, len(items), err)
		}
	}
	return nil
}

// adyenItems returns at least one item: a body without any has no signature either.
func adyenItems(body []byte) ([][]byte, error) {
	if len(body) > maxAdyenBytes {
		return nil, fmt.Errorf("the body is over the limit of %d bytes for Adyen", maxAdyenBytes)
	}
	envelope, err := parseObject(body)
	if err != nil {
		return nil, fmt.Errorf("%w; set the webhook's method at Adyen to JSON", err)
	}
	var wrappers []json.RawMessage
	if json.Unmarshal(envelope["notificationItems"], &wrappers) != nil || len(wrappers) == 0 {
		return nil, errors.New(`the body has no "notificationItems", so it is not a standard webhook`)
	}
	var items [][]byte
	for i, wrapper := range wrappers {
		members, _ := parseObject(wrapper)
		item, ok := members["NotificationRequestItem"]
		if !ok {
			return nil, fmt.Errorf(`item %d of %d has no "NotificationRequestItem"`, i+1, len(wrappers))
		}
		items = append(items, item)
	}
	return items, nil
}

func verifyAdyenItem(keys keyring, item []byte) error {
	members, err := unambiguousMembers(item, "pspReference", "originalReference", "merchantAccountCode",
		"merchantReference", "amount", "eventCode", "success", "additionalData")
	if err != nil {
		return err
	}
	encoded, _ := jsonString(members["additionalData"], "hmacSignature")
	signature, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(signature) == 0 {
		return errors.New("additionalData.hmacSignature is missing, or is not base64; generate an HMAC key for the webhook at Adyen")
	}
	signed, err := adyenSignedText(members)
	if err != nil {
		return err
	}
	return keys.check([][]byte{signature}, signed, nil)
}

// adyenSignedText joins the eight signed fields with colons. An absent field is empty.
func adyenSignedText(item jsonObject) (string, error) {
	amount, err := unambiguousMembers(item["amount"], "value", "currency")
	if err != nil {
		return "", err
	}
	var fields []string
	for _, name := range []string{
		"pspReference", "originalReference", "merchantAccountCode", "merchantReference", "value", "currency", "eventCode", "success",
	} {
		raw := item[name]
		if name == "value" || name == "currency" {
			raw = amount[name]
		}
		text, err := adyenField(name, raw)
		if err != nil {
			return "", err
		}
		fields = append(fields, text)
	}
	return strings.Join(fields, ":"), nil
}

func adyenField(name string, raw json.RawMessage) (text string, err error) {
	switch {
	case raw == nil || string(raw) == "null":
		return "", nil
	case name == "value":
		if json.Unmarshal(raw, &text) != nil { // Adyen sends a number or a string
			text = string(raw)
		}
		if _, err := strconv.ParseInt(text, 10, 64); err != nil {
			return "", errors.New(`"value" is not a whole number`)
		}
	case json.Unmarshal(raw, &text) != nil:
		return "", fmt.Errorf("%q is not a string", name)
	case name != "merchantReference" && strings.Contains(text, ":"):
		// Adyen does not escape colons. If two fields could hold them, text could be moved
		// from one to the next, and make a new event under the same signature.
		return "", fmt.Errorf("%q has a colon", name)
	}
	return text, nil
}

// adyenID is a stored format: a change would let old events run again.
func adyenID(_ *http.Request, item []byte) (string, error) {
	code, codeErr := jsonString(item, "eventCode")
	reference, referenceErr := jsonString(item, "pspReference")
	success, successErr := jsonString(item, "success")
	if cmp.Or(codeErr, referenceErr, successErr) != nil || isBlank(code) || isBlank(reference) || isBlank(success) {
		return "", errors.New("an item lacks eventCode, pspReference or success")
	}
	return code + ":" + reference + ":" + success, nil
}
