package admin

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/internal/engine"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/store"
)

// An AuditRecord is one verdict, or one erasure on the page. It has no scope, key, path or body, so it outlasts [Admin.Erase].
type AuditRecord struct {
	At     time.Time `json:"at"`
	By     string    `json:"by"`
	Kind   Kind      `json:"kind"`
	Reason string    `json:"reason"`

	// ID is the operation's, or with Action that of an outgoing action of the Account. An erasure has none.
	ID       string `json:"id"`
	Action   bool   `json:"action,omitempty"`
	Account  string `json:"account,omitempty"`
	Function string `json:"function,omitempty"`
	Step     string `json:"step,omitempty"`
	Status   int    `json:"status,omitempty"` // of the response that was confirmed

	// Uncertain means that the store failed while the verdict was given, and that nothing shows whether it counted.
	Uncertain bool `json:"uncertain,omitempty"`
}

// An AuditQuery selects the verdicts that were given at From or later, before To, and by the operator By. Each is optional.
type AuditQuery struct {
	From, To time.Time
	By       string
}

// Audit returns the verdicts on operations and on the clients' actions, oldest first.
// With an error, it returns the records that could be read.
func (a *Admin) Audit(ctx context.Context, q AuditQuery) ([]AuditRecord, error) {
	return a.firstAudited(ctx, q, math.MaxInt)
}

// firstAudited may stop once it has enough records, and one that is later than those.
func (a *Admin) firstAudited(ctx context.Context, q AuditQuery, enough int) ([]AuditRecord, error) {
	q.By = strings.TrimSpace(q.By)
	records, err := a.storedAudit(ctx, q, enough)
	for _, c := range a.cfg.Clients {
		for v, clientErr := range c.Verdicts(ctx, client.VerdictQuery{By: q.By, From: q.From, To: q.To}) {
			if err = cmp.Or(err, clientErr); clientErr == nil && q.covers(v.At) {
				records = append(records, AuditRecord{At: v.At, By: v.By, Kind: Kind(v.Kind), Reason: v.Reason, ID: v.ID, Action: true, Account: c.Account()})
			}
		}
	}
	slices.SortStableFunc(records, func(r, s AuditRecord) int { return r.At.Compare(s.At) })
	if err != nil {
		err = fmt.Errorf("admin: the audit may be incomplete: %w", err)
	}
	return records, err
}

func (a *Admin) storedAudit(ctx context.Context, q AuditQuery, enough int) (records []AuditRecord, _ error) {
	label := a.auditLabel(q.By)
	want := label.Tags()
	if q.By == "" {
		want.Scope = 0
	}
	list, incomplete := a.list(ctx, store.ShelfAll, want)
	for _, p := range list {
		if n := len(records); n > enough && records[n-1].At.After(records[enough-1].At) {
			break
		} else if !q.covers(p.Started) {
			continue
		}
		switch r, err := a.readEntry(ctx, p.ID); {
		case errors.Is(err, ErrNotFound):
		case err != nil || ctx.Err() != nil:
			return records, cmp.Or(err, ctx.Err())
		case r.State == StateUnreadable, r.isAudit() && r.unreadable != nil:
			incomplete = r.unreadable
		case r.isAudit() && r.label.Namespace == label.Namespace && (q.By == "" || q.By == r.audited.By):
			r.audited.Uncertain = r.State != StateCompleted && !a.counted(ctx, r.audited.ID, p.ID)
			records = append(records, r.audited)
		}
	}
	return records, incomplete
}

func (q AuditQuery) covers(at time.Time) bool {
	return !at.Before(q.From.Truncate(time.Microsecond)) && (q.To.IsZero() || at.Before(q.To))
}

// A verdict's record is the label of an entry of its own, which has this fingerprint. The entry is locked
// before the verdict is stored and completed after it, so no verdict counts without its record.
var auditFingerprint = store.Fingerprint(sha256.Sum256([]byte("idempotency verdict")))

func (r *reading) isAudit() bool { return r.entry.Fingerprint == auditFingerprint }

func (a *Admin) auditLabel(by string) notes.Label {
	return notes.Label{Namespace: "\x00verdicts of " + a.cfg.Namespace, Scope: by}
}

// decodeAudit reads the record from the label.
func (r *reading) decodeAudit() error {
	if json.Unmarshal([]byte(r.label.Input), &r.audited) != nil {
		return record.ErrImpossible
	}
	r.StartedAt = r.audited.At // the label's own time has only milliseconds
	return nil
}

// counted reports whether an operation's history has the verdict with that record.
func (a *Admin) counted(ctx context.Context, operationID, auditID string) bool {
	r, err := a.readEntry(ctx, operationID)
	return err == nil && r.hasVerdict(auditID)
}

var errUncertain = errors.New("admin: it may or may not have been stored, so inspect the operation")

// audited stores a record, and then does what that says. After an error the record is taken back, unless that is errUncertain.
func (a *Admin) audited(ctx context.Context, rec AuditRecord, do func(auditID string) error) error {
	claim, err := a.claimAudit(ctx, rec)
	if err != nil {
		err = fmt.Errorf("admin: nothing was done, since the audit record cannot be stored: %w", err)
	} else {
		err = do(claim.ID)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	var endErr error
	switch {
	case err == nil:
		endErr = a.cfg.Store.Complete(ctx, claim, record.Encode(claim.ID, auditFingerprint, record.Response{}))
	case errors.Is(err, errUncertain):
		endErr = a.cfg.Store.Abandon(ctx, claim)
	default:
		endErr = a.cfg.Store.Release(ctx, claim)
	}
	if endErr != nil { // the record is stored either way
		a.log().WarnContext(ctx, "idempotency: the audit may show a verdict as uncertain", "error", endErr)
	}
	return err
}

func (a *Admin) claimAudit(ctx context.Context, rec AuditRecord) (c store.Claim, err error) {
	rec.At = time.Now().UTC().Truncate(time.Microsecond)
	content, _ := json.Marshal(rec) // it has only texts, numbers and the present time
	label := a.auditLabel(rec.By)
	label.Started, label.Input = rec.At, string(content)
	c = store.Claim{
		Fingerprint: auditFingerprint, Started: rec.At, Tags: label.Tags(), LockTTL: time.Minute, Retain: store.RetainNotes,
		CacheDuration: min(a.cfg.AuditDuration, engine.Forever).Truncate(time.Millisecond),
	}
	_, _ = rand.Read(c.Owner[:]) // it never fails
	if c.ID = hex.EncodeToString(c.Owner[:]); a.index == nil {
		c.Retain = store.RetainAndList // or nothing would find it
	}
	if c.Label, err = label.Seal(ctx, a.cipher, c.ID, auditFingerprint); err != nil {
		return c, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := a.cfg.Store.Acquire(ctx, c)
	if err == nil && found.State != store.StateAcquired {
		err = fmt.Errorf("the store reported %v", found.State)
	}
	return c, err
}
