package webhook

import (
	"cmp"
	"crypto"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"net/http"
	"strings"
	"time"

	"github.com/idempotency/idempotency/internal/setting"
)

// PayPalConfig is what [PayPal] needs. Only WebhookID is required.
type PayPalConfig struct {
	// WebhookID is the ID that PayPal gave your webhook, not an event's. PayPal signs every
	// merchant's events with one key, and only this tells yours from theirs.
	WebhookID string

	// Client fetches PayPal's certificates, which are trusted for having come over its TLS.
	// Its CheckRedirect is not used. The default is [http.DefaultClient].
	Client *http.Client

	// Tolerance is how far the transmission time may be from this server's clock.
	// The default is five minutes. If it lacks its unit, [Inbox.Handler] panics.
	Tolerance time.Duration
}

// PayPal returns the provider "paypal". It checks signatures against the certificate that a
// delivery names, which it fetches from PayPal's API hosts only, and keeps for a day.
//
// The ID and type are the body's "id" and "event_type". PayPal signs only a CRC-32 of the
// body, so whoever has seen a delivery can forge another while its time is within the
// tolerance. Fetch the resource from PayPal before you move money.
func PayPal(config PayPalConfig) Provider {
	config.WebhookID, config.Tolerance = strings.TrimSpace(config.WebhookID), cmp.Or(config.Tolerance, tolerance)
	badSetting := setting.Unit("PayPalConfig.Tolerance", config.Tolerance)
	if config.Tolerance < 0 {
		badSetting = fmt.Errorf("PayPalConfig.Tolerance is %v; it cannot be negative", config.Tolerance)
	}
	certs := newPayPalCerts(cmp.Or(config.Client, http.DefaultClient))
	return Provider{
		Name:       "paypal",
		ID:         idFromJSON("id"),
		Type:       textFromJSON("event_type"),
		badSetting: badSetting,
		Verify: func(r *http.Request, body []byte) error {
			if badSetting != nil {
				return badSetting
			}
			return verifyPayPal(config, certs, r, body)
		},
	}
}

func verifyPayPal(config PayPalConfig, certs *paypalCerts, r *http.Request, body []byte) error {
	if config.WebhookID == "" {
		return errors.New("PayPalConfig.WebhookID is empty")
	}
	id, idErr := header(r, "Paypal-Transmission-Id")
	timestamp, timeErr := header(r, "Paypal-Transmission-Time")
	encoded, signatureErr := header(r, "Paypal-Transmission-Sig")
	certURL, certErr := header(r, "Paypal-Cert-Url")
	if err := cmp.Or(idErr, timeErr, signatureErr, certErr); err != nil {
		return err
	}

	// All that can be checked without the network comes first.
	if algorithm := r.Header.Get("Paypal-Auth-Algo"); algorithm != "" && !strings.EqualFold(algorithm, "SHA256withRSA") {
		return errors.New("the Paypal-Auth-Algo header is not SHA256withRSA")
	}
	signature, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return errors.New("the Paypal-Transmission-Sig header is not base64")
	}
	signedAt, err := time.Parse(time.RFC3339, timestamp)
	if err != nil {
		return errors.New("the Paypal-Transmission-Time header is not an RFC 3339 time")
	}
	if err := checkTime(signedAt, config.Tolerance); err != nil {
		return err
	}

	key, err := certs.key(r.Context(), certURL)
	if err != nil {
		return err
	}
	digest := sha256.Sum256(fmt.Appendf(nil, "%s|%s|%s|%d", id, timestamp, config.WebhookID, crc32.ChecksumIEEE(body)))
	if rsa.VerifyPKCS1v15(key, crypto.SHA256, digest[:], signature) != nil {
		return errors.New("the signature does not match; or PayPalConfig.WebhookID is another webhook's")
	}
	return nil
}
