// Package admin shows the operations whose outcome nobody knows, and lets a person settle them.
//
// When the library cannot tell whether something took effect, it refuses to repeat it. [Admin.InDoubt] lists those
// operations. An operator finds out what happened, usually at the provider, and says so with [Admin.Confirm],
// [Admin.Clear] or [Admin.Fail]. [Admin.Audit] lists those verdicts. [Admin.Handler] serves the same as a page, and as JSON.
package admin

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/internal/engine"
	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/internal/refusal"
	"github.com/idempotency/idempotency/internal/setting"
	"github.com/idempotency/idempotency/keyring"
	"github.com/idempotency/idempotency/store"
)

// Config configures an [Admin]. Store, Namespace and Cipher must be those of the middleware and of package once.
type Config struct {
	// Store must be a [store.Notebook], as the memory, Redis and SQL stores are. It is required, unless there are Clients.
	Store store.Store
	// Namespace selects the operations. Those that do not say which namespace they are in are always shown.
	Namespace string
	// Cipher opens what is encrypted, and encrypts verdicts.
	Cipher keyring.Cipher

	// Operator names the member of staff who has sent a request, or returns false. Without it, nobody sees the page.
	Operator func(*http.Request) (name string, ok bool)
	// Clients are the durable clients whose unresolved actions and conflicts the page lists, one for each account.
	Clients []*client.Client
	// Functions are the names given to once.Define. With them, [Admin.Find] needs no name to find a call that has completed.
	Functions []string
	// AuditDuration is how long the record of a verdict on an operation is kept. The default is 400 days.
	AuditDuration time.Duration

	// Logger is told of each verdict, with its operator and reason. The default is [slog.Default].
	Logger *slog.Logger
}

// An Admin reads and settles the operations of one store. It is safe for concurrent use, in any number of processes.
type Admin struct {
	cfg      Config
	notebook store.Notebook // nil if there are only Clients
	index    store.Index    // nil if the store is none
	cipher   record.Cipher
}

// Why a verdict is refused. Nothing has changed after any of them.
var (
	// ErrNotFound means that the store has no such operation. It may have freed its key, or expired.
	ErrNotFound = store.ErrNotFound
	// ErrChanged means that a retry or another operator came first.
	ErrChanged = store.ErrChanged
	// ErrNotInDoubt means that the operation or step is running, has ended, or has been settled.
	ErrNotInDoubt = errors.New("admin: not in doubt")
	// ErrInvalidVerdict means that the verdict is incomplete, or does not fit the operation.
	ErrInvalidVerdict = errors.New("admin: the verdict is not valid")
)

// ErrInvalidQuery means that a search or an erasure cannot be made as it was asked for.
var ErrInvalidQuery = errors.New("admin: the query is not valid")

// callTimeout bounds each call to the store or the cipher.
const callTimeout = 10 * time.Second

// New returns an Admin. Its error matches idempotency.ErrInvalidConfig and names each bad field.
// For a store that keeps no notes, it also matches [errors.ErrUnsupported].
func New(cfg Config) (*Admin, error) {
	cfg.Clients, cfg.Functions = slices.Clone(cfg.Clients), slices.Clone(cfg.Functions)
	a := &Admin{cfg: cfg, cipher: record.Cipher{AEAD: cfg.Cipher, Timeout: callTimeout}}
	durationErr := setting.Duration("AuditDuration", &a.cfg.AuditDuration, 400*24*time.Hour)
	if err := errors.Join(a.openStore(), durationErr, engine.CheckCipher(cfg.Cipher), checkClients(cfg.Clients)); err != nil {
		return nil, err
	}
	return a, nil
}

func (a *Admin) openStore() error {
	s := a.cfg.Store
	if s == nil && len(a.cfg.Clients) > 0 {
		return nil
	} else if err := engine.CheckStore(s); err != nil {
		return err
	}
	a.index, _ = store.As[store.Index](s)
	if a.notebook, _ = store.As[store.Notebook](s); a.notebook == nil {
		return fmt.Errorf("%w: %w", refusal.BadField("Store", "is a %T", s), engine.ErrNoNotebook)
	}
	return nil
}

func checkClients(clients []*client.Client) error {
	accounts := map[string]bool{}
	for _, c := range clients {
		if c == nil {
			return refusal.BadField("Clients", "has a nil client")
		}
		if accounts[c.Account()] {
			return refusal.BadField("Clients", "has the account %q twice", c.Account())
		}
		accounts[c.Account()] = true
	}
	return nil
}

func (a *Admin) log() *slog.Logger { return cmp.Or(a.cfg.Logger, slog.Default()) }
