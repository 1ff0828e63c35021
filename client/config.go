package client

import (
	"cmp"
	"context"
	"database/sql"
	"log/slog"
	"net/http"
	"time"

	"github.com/idempotency/idempotency/client/internal/decide"
	"github.com/idempotency/idempotency/internal/machine"
	"github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/internal/setting"
	"github.com/idempotency/idempotency/keyring"
)

// Config describes one account at one remote. Every field is optional, but with neither
// KeyLifetime nor Lookup an uncertain attempt can only be settled by [Client.Apply] or [Client.Settle].
// An attempt is repeated only under the KeyLifetime, Lookup and SettleTime that were set when it began, and
// that are still set. Functions are called concurrently.
type Config struct {
	// Account separates the actions in a journal: IDs are unique within it, and a Client sees only its own.
	Account string

	// HTTPClient sends the attempts. Its Timeout, 30 seconds if it has none, limits each attempt
	// and each Lookup. Redirects are never followed. Its Transport must not retry requests.
	HTTPClient *http.Client

	// Header carries the key. The default is Idempotency-Key; PayPal's is PayPal-Request-Id.
	Header string

	// QuoteKey sends the key in double quotes, as the IETF's draft on Idempotency-Key wants.
	// An action keeps the header and the form that it was journalled with.
	QuoteKey bool

	// KeyLifetime is how long the remote remembers a key, from the first send. Zero means that it
	// does not. The key is relied on for at most nine tenths of this time, and a repeat is cut short then.
	KeyLifetime time.Duration

	// MaxAttempts limits an action's attempts, across calls and restarts. The default is 5.
	// A refused connection is an attempt, and so is a failure of Authorize. [Client.Retry] grants as many again.
	MaxAttempts int

	// KeepTryingFor outlasts an outage. Until an action is this old, Run goes on sending it after
	// MaxAttempts, which then only ends a caller's wait. It allows no repeat that is not safe, so
	// set it to KeyLifetime. Zero means that MaxAttempts is the end.
	KeepTryingFor time.Duration

	// MinBackoff and MaxBackoff bound the pause after an attempt, which doubles each time and has
	// jitter, and the pause between Run's lookups. The defaults are 500 ms and 30 seconds.
	MinBackoff, MaxBackoff time.Duration

	// SendWithin forbids attempts this long after the action was created, since a stale order is
	// worse than none. Zero means no limit.
	SendWithin time.Duration

	// Authorize adds credentials to each attempt's headers or URL; they reach neither the journal
	// nor the logs. It may read the body but not change it. serverNow is the time by the remote's
	// Date headers. After an error nothing is sent, and the attempt counts like a 401.
	Authorize func(req *http.Request, serverNow time.Time) error

	// Classify chooses a response's category, or returns "" for the default. Use it for an API that
	// reports failure inside a 200, or accepts with a 200 what it may yet reject. The default knows
	// how Stripe, PayPal, Square and Adyen do that.
	Classify func(Result) Category

	// Lookup asks the remote what became of an action: Acknowledged, Terminal or Rejected.
	// found false means that it never arrived, and may lead to another send: when unsure, return an error.
	Lookup func(context.Context, Action) (u Update, found bool, err error)

	// SettleTime is how long after an attempt a slow request may still land. Until then "not found"
	// cannot lead to a rejection, and allows another attempt only while the remote remembers the key.
	// The default is 30 seconds. If negative, "not found" counts at once.
	SettleTime time.Duration

	// OnResolved runs in the transaction that makes an action final, whoever learned the outcome.
	// Its error rolls that back and reaches the caller. It commits once but may run more often, so
	// it should only write through the transaction, and must not end it.
	OnResolved func(context.Context, *sql.Tx, Action) error

	// UnknownAfter is how long an action is unknown before the alert. The default is 5 minutes.
	UnknownAfter time.Duration

	// OnUnknown is the alert, which is also logged as an error. It also comes for an action that is still
	// only acknowledged after three weeks. It is called once for an action, and again only if the process dies
	// during the call or the call outlasts its context.
	OnUnknown func(context.Context, Action)

	// Concurrency is how many actions a Reconcile or a Run works on at once. The default is 8.
	Concurrency int

	// MaxRequestBytes limits a request's body; a larger one is refused. The default is 16 MiB.
	MaxRequestBytes int64

	// MaxResponseBytes limits a Result's body; a larger one is cut. The default is 1 MiB.
	MaxResponseBytes int64

	// Retention is how long Prune keeps a final action after its last change. Once it is gone, its
	// ID names a new action, which would be sent. The default is 100 days.
	Retention time.Duration

	// VerdictDelay is how long an operator's verdict waits before Run acts on it, so that a slip can be
	// corrected. The default is one minute. If negative, Run acts on it at its next pass.
	VerdictDelay time.Duration

	// VerdictRetention is how long Prune keeps a verdict. The default is 400 days.
	VerdictRetention time.Duration

	// Cipher encrypts each request, and the header and body of each result, in the journal. Actions
	// that were journalled without it still open. One that it cannot open is never sent.
	Cipher keyring.Cipher

	// SkipMigrations leaves the tables to your own tool, with the files in client/migrations.
	SkipMigrations bool

	// Logger gets each attempt and its outcome, never a query or a body. The default is [slog.Default].
	Logger *slog.Logger
}

// maxStoredBytes keeps a row of three bodies under the 1 GB that the databases allow.
const maxStoredBytes = 256 << 20

// resolve checks the fields, and fills in their defaults.
func (c *Config) resolve() error {
	httpClient := *cmp.Or(c.HTTPClient, &http.Client{})
	httpClient.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	c.HTTPClient = &httpClient
	c.Header = http.CanonicalHeaderKey(cmp.Or(c.Header, refusal.KeyHeader))
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.SettleTime = max(cmp.Or(c.SettleTime, 30*time.Second), 0)
	c.VerdictDelay = max(cmp.Or(c.VerdictDelay, time.Minute), 0)

	err := cmp.Or(
		setting.Duration("HTTPClient.Timeout", &httpClient.Timeout, 30*time.Second),
		setting.Duration("KeyLifetime", &c.KeyLifetime, 0),
		setting.Amount("MaxAttempts", &c.MaxAttempts, 5),
		setting.Duration("KeepTryingFor", &c.KeepTryingFor, 0),
		setting.Duration("MaxBackoff", &c.MaxBackoff, max(30*time.Second, c.MinBackoff)),
		setting.Duration("MinBackoff", &c.MinBackoff, min(500*time.Millisecond, c.MaxBackoff)),
		setting.Duration("SendWithin", &c.SendWithin, 0),
		setting.Duration("SettleTime", &c.SettleTime, 0),
		setting.Duration("UnknownAfter", &c.UnknownAfter, 5*time.Minute),
		setting.Amount("Concurrency", &c.Concurrency, 8),
		setting.Amount("MaxRequestBytes", &c.MaxRequestBytes, 16<<20),
		setting.Amount("MaxResponseBytes", &c.MaxResponseBytes, 1<<20),
		setting.Duration("Retention", &c.Retention, 100*24*time.Hour),
		setting.Duration("VerdictDelay", &c.VerdictDelay, 0),
		setting.Duration("VerdictRetention", &c.VerdictRetention, 400*24*time.Hour),
	)
	switch {
	case err != nil:
		return err
	case c.Account != "" && !isName(c.Account):
		return refusal.BadField("Account", nameRule)
	case !refusal.IsToken(c.Header):
		return refusal.BadField("Header", "%q is not a header name", c.Header)
	case c.MinBackoff > c.MaxBackoff:
		return refusal.BadField("MinBackoff", "is greater than Config.MaxBackoff")
	case c.MaxRequestBytes > maxStoredBytes:
		return refusal.BadField("MaxRequestBytes", "is over 256 MiB, which is all that the journal holds")
	case c.MaxResponseBytes > maxStoredBytes:
		return refusal.BadField("MaxResponseBytes", "is over 256 MiB, which is all that the journal holds")
	}
	return nil
}

func (c *Config) rules() decide.Rules {
	return decide.Rules{
		Policy:        machine.Policy{KeyLifetime: reliedOn(c.KeyLifetime), Lookup: c.Lookup != nil, SettleTime: c.SettleTime},
		MaxAttempts:   c.MaxAttempts,
		KeepTryingFor: c.KeepTryingFor,
		Timeout:       c.HTTPClient.Timeout,
		SendWithin:    c.SendWithin,
		MinBackoff:    c.MinBackoff,
		MaxBackoff:    c.MaxBackoff,
		UnknownAfter:  c.UnknownAfter,
		VerdictDelay:  c.VerdictDelay,
	}
}

// reliedOn leaves the last tenth of a key's lifetime for slow delivery, and for clocks that disagree.
func reliedOn(keyLifetime time.Duration) time.Duration { return keyLifetime - keyLifetime/10 }
