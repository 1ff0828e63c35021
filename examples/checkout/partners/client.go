// Package partners has a payment provider that takes idempotency keys, a carrier that does not, and their client.
package partners

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/idempotency/idempotency/once"
)

// A Client calls the provider and the carrier, which here share one address.
type Client struct {
	HTTP *http.Client
	URL  string
}

// Charge returns the ID of a charge. A declined card is a final error.
func (c Client) Charge(ctx context.Context, key, customer string, cents int) (string, error) {
	status, id, err := c.call(ctx, http.MethodPost, "/charges", key, url.Values{"customer": {customer}, "cents": {strconv.Itoa(cents)}})
	if status == http.StatusPaymentRequired {
		return "", once.Final(errors.New("the card was declined"))
	}
	return id, err
}

// Book returns the ID of a new shipment, each time that it is called.
func (c Client) Book(ctx context.Context, reference, customer string) (string, error) {
	_, id, err := c.call(ctx, http.MethodPost, "/shipments", "", url.Values{"reference": {reference}, "customer": {customer}})
	return id, err
}

// FindBooking returns the ID of the shipment with a reference, if there is one.
func (c Client) FindBooking(ctx context.Context, reference string) (id string, found bool, err error) {
	status, id, err := c.call(ctx, http.MethodGet, "/shipments", "", url.Values{"reference": {reference}})
	if status == http.StatusNotFound {
		return "", false, nil
	}
	return id, err == nil, err
}

func (c Client) call(ctx context.Context, method, path, key string, query url.Values) (status int, body string, _ error) {
	req, err := http.NewRequestWithContext(ctx, method, c.URL+path+"?"+query.Encode(), nil)
	if err != nil {
		return 0, "", err
	}
	if key != "" {
		req.Header.Set("Idempotency-Key", key)
	}
	resp, err := c.HTTP.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s", method, path, resp.Status)
	}
	return resp.StatusCode, string(text), err
}
