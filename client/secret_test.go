package client_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/client"
)

const secret = "planted0secret0Zq7"

func TestAPlantedSecretReachesNoJournalLogOrError(t *testing.T) {
	onEach(t, func(t *testing.T, f *fixture) {
		echo := func(status int) http.HandlerFunc {
			return func(w http.ResponseWriter, req *http.Request) {
				token := req.Header.Get("Authorization")
				assert.Equal(t, "Bearer "+secret+"1", token)
				answer(status, "visible-answer "+token+" "+req.RequestURI,
					"Set-Cookie", "session="+secret, "Debug", token, "Location", "/next?s="+secret)(w, req)
			}
		}
		badRedirect := answer(302, "", "Location", "%zz?s="+secret)
		remote := newRemote(t, echo(401), hangUp, echo(302), badRedirect, echo(307))
		var errs []error
		c := f.client(t, client.Config{
			MaxAttempts: 1,
			Authorize: func(req *http.Request, _ time.Time) error {
				req.Header.Set("Authorization", "Bearer "+secret+"1")
				req.URL.RawQuery += "&signature=" + secret + "2"
				if strings.HasSuffix(req.URL.Path, "5") {
					return &url.Error{Op: "Post", URL: "https://me:" + secret + "@127.0.0.1/token", Err: errors.New("down")}
				}
				return nil
			},
			Lookup: func(context.Context, client.Action) (client.Update, bool, error) {
				return client.Update{}, false, fmt.Errorf("ask: %w", &url.Error{Op: "Get", URL: remote.URL + "/" + secret + "?s=" + secret, Err: errors.New("down")})
			},
		})
		for _, id := range names(6) {
			_, err := c.Do(t.Context(), id, post(remote.URL+"/"+id+"?q=visible-query", "visible-body"))
			require.Error(t, err)
			errs = append(errs, err)
		}
		_, err := c.Apply(t.Context(), "order-00001", client.Update{State: client.Terminal, Result: client.Result{Header: http.Header{"set-cookie": {secret}}}})
		require.NoError(t, err)
		f.age(t, time.Hour)
		require.NoError(t, c.Reconcile(t.Context()))

		journal := f.dump(t)
		assert.Contains(t, journal, "visible-answer", "the search can find things")
		assert.Contains(t, journal, "visible-body")
		assert.False(t, strings.Contains(journal, secret), "the secret is in the journal") //nolint:testifylint // NotContains would print the file
		assert.NotContains(t, fmt.Sprintf("%+v", errs), secret)
		assert.Contains(t, f.logs.String(), "lookup failed")
		assert.NotContains(t, f.logs.String(), secret)
		assert.NotContains(t, f.logs.String(), "visible")
	})
}

// dump returns the bytes of the files that hold the journal, or on MySQL its values.
func (f *fixture) dump(t *testing.T) string {
	if f.source.IsPostgres() {
		f.exec(t, "CHECKPOINT")
		var file []byte
		require.NoError(t, f.db.QueryRow("SELECT pg_read_binary_file(pg_relation_filepath('idempotency_actions'))").Scan(&file))
		return string(file)
	}
	if f.source.IsMySQL() {
		return f.everything(t)
	}
	var path string
	require.NoError(t, f.db.QueryRow("SELECT file FROM pragma_database_list").Scan(&path))
	var all []byte
	for _, name := range []string{path, path + "-wal"} {
		file, err := os.ReadFile(filepath.Clean(name))
		require.NoError(t, err)
		all = append(all, file...)
	}
	return string(all)
}

func TestARequestWithCredentialsIsRefused(t *testing.T) {
	f := onOne(t)
	remote := newRemote(t, created)
	c := f.client(t, client.Config{})
	requests := []*http.Request{post(strings.Replace(remote.URL, "//", "//me:"+secret+"@", 1), "")}
	for name := range strings.FieldsSeq(`Authorization proxy-authorization Cookie X-API-Key api_key X-MBX-APIKEY X-Auth-Token
		X-Amz-Security-Token APCA-API-SECRET-KEY CB-ACCESS-KEY CB-ACCESS-SIGN OK-ACCESS-PASSPHRASE Ocp-Apim-Subscription-Key`) {
		req := post(remote.URL, "")
		req.Header[name] = []string{secret}
		requests = append(requests, req)
	}
	for _, req := range requests {
		_, err := c.Do(t.Context(), "a", req)
		require.ErrorContains(t, err, "Authorize", req.Header)
		assert.NotContains(t, err.Error(), secret)
	}
	assert.Zero(t, f.count(t, "idempotency_actions"))

	harmless := post(remote.URL, "")
	harmless.Header = http.Header{"Stripe-Account": {"acct_1"}, "X-Author": {"me"}, "X-Idempotency-Token": {"1"}, "Prefer": {"return=minimal"}}
	_, err := c.Do(t.Context(), "a", harmless)
	require.NoError(t, err)
}

func TestAnEchoHidesEachPartOfACredentialAndNothingElse(t *testing.T) {
	f := onOne(t)
	remote := newRemote(t, func(w http.ResponseWriter, req *http.Request) {
		assert.NoError(t, req.Header.Write(w))
		fmt.Fprintln(w, req.RequestURI, "no session "+secret+"1", `"`+secret+`\/5"`)
	})
	c := f.client(t, client.Config{Authorize: func(req *http.Request, _ time.Time) error {
		req.Header.Set("Cookie", "sid="+secret+"1; lang=en")
		req.Header.Set("Authorization", `OAuth oauth_token="`+secret+`2", oauth_version="1.0"`)
		req.URL.RawQuery += "&key=" + secret + "3&sig=" + secret + "4&client_token=" + req.Header.Get("Idempotency-Key")
		req.Header.Set("X-Api-Key", secret+"/5")
		return nil
	}})
	a, err := c.Do(t.Context(), "a", post(remote.URL+"?token=EC-60U79048BN", ""))
	require.NoError(t, err)
	assert.NotContains(t, string(a.Result.Body), secret)
	assert.Contains(t, string(a.Result.Body), "?token=EC-60U79048BN")
	assert.Contains(t, string(a.Result.Body), "client_token="+a.Key)
}
