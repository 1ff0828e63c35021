package admin

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/store"
)

func golden[T any](t *testing.T, name string) (content T) {
	data, err := os.ReadFile("testdata/v1/" + name)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &content))
	return content
}

// A goldenAudit is a record as a store holds it.
type goldenAudit struct {
	ID                           string
	Fingerprint, Label, Response []byte
	Started                      time.Time
	Tags                         store.Tags
}

func TestStoredAuditRecordOpens(t *testing.T) {
	g := golden[goldenAudit](t, "audit.json")
	inMemory(t, func(t *testing.T, s *shop) {
		claim := store.Claim{
			ID: g.ID, Fingerprint: store.Fingerprint(g.Fingerprint), Label: string(g.Label), Started: g.Started, Tags: g.Tags,
			LockTTL: time.Minute, CacheDuration: time.Hour, Retain: store.RetainNotes,
		}
		if claim.Owner[0] = 1; s.index == nil {
			claim.Retain = store.RetainAndList
		}
		_, err := s.cfg.Store.Acquire(t.Context(), claim)
		require.NoError(t, err)
		require.NoError(t, s.cfg.Store.Complete(t.Context(), claim, g.Response))
		assert.Equal(t, []AuditRecord{{
			At: g.Started, By: "alice", Kind: KindConfirm, Reason: "asked the provider",
			ID: "00112233445566778899aabbccddeeff", Function: "checkout", Step: "charge", Status: 201,
		}}, s.audit(AuditQuery{By: "alice"}))
	})
}

type goldenTags struct {
	Namespace, Scope, Key, Function, Path string
	Tags                                  store.Tags
}

// Tags that changed would hide what is stored from every search and erasure.
func TestTagsStayAsTheyWereStored(t *testing.T) {
	all := golden[[]goldenTags](t, "tags.json")
	require.NotEmpty(t, all)
	for _, g := range all {
		assert.Equal(t, g.Tags, notes.Label{Namespace: g.Namespace, Scope: g.Scope, Key: g.Key, Function: g.Function, Path: g.Path}.Tags())
	}
}
