package release

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
)

// apiFile is what list returns for the first release. Its checksum is pinned, like a golden file's.
const apiFile = "testdata/v1/api.txt"

func lines(t *testing.T, file string) []string {
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	return strings.Split(strings.TrimSpace(string(text)), "\n")
}

func TestReleasedAPIStillHolds(t *testing.T) {
	t.Parallel()
	for _, fault := range broken(lines(t, apiFile), load(t, "../../..")) {
		t.Error(fault)
	}
}

// Clients' programs read these, so they are as fixed as constants.
func TestRefusalsKeepTheirStatusAndCode(t *testing.T) {
	for _, c := range []struct {
		refusal *idempotency.Error
		status  int
		code    string
	}{
		{idempotency.ErrMissingKey, http.StatusBadRequest, "idempotency_key_missing"},
		{idempotency.ErrInvalidKey, http.StatusBadRequest, "idempotency_key_invalid"},
		{idempotency.ErrUnreadableBody, http.StatusBadRequest, "idempotency_body_unreadable"},
		{idempotency.ErrInProgress, http.StatusConflict, "idempotency_in_progress"},
		{idempotency.ErrDuplicate, http.StatusConflict, "idempotency_duplicate"},
		{idempotency.ErrUnreplayable, http.StatusConflict, "idempotency_unreplayable"},
		{idempotency.ErrOutcomeUnknown, http.StatusConflict, "idempotency_outcome_unknown"},
		{idempotency.ErrRequestTooLarge, http.StatusRequestEntityTooLarge, "idempotency_request_too_large"},
		{idempotency.ErrMismatch, http.StatusUnprocessableEntity, "idempotency_mismatch"},
		{idempotency.ErrInvalidConfig, http.StatusInternalServerError, "idempotency_config_invalid"},
		{idempotency.ErrCorruptRecord, http.StatusInternalServerError, "idempotency_record_corrupt"},
		{idempotency.ErrInvalidRecord, http.StatusInternalServerError, "idempotency_record_invalid"},
		{idempotency.ErrStoreUnavailable, http.StatusServiceUnavailable, "idempotency_store_unavailable"},
	} {
		assert.Equal(t, c.code, c.refusal.Code)
		assert.Equal(t, c.status, c.refusal.Status, c.code)
	}
}

func TestWhatCountsAsABreak(t *testing.T) {
	const released = `package p
		type State uint8
		const Done State = 1
		type Claim struct{ ID string }
		func (Claim) Valid() bool
		type Store interface{ Get(Claim) State }
		func New(s Store, opts ...func(*Claim)) error { return nil }
		var Default Store`
	check := func(source string) []*types.Package {
		fset := token.NewFileSet()
		file, err := parser.ParseFile(fset, "p.go", source, 0)
		require.NoError(t, err)
		pkg, err := new(types.Config).Check(module+"/p", fset, []*ast.File{file}, nil)
		require.NoError(t, err)
		return []*types.Package{pkg}
	}
	facts := list(check(released), func(string) bool { return true })

	for _, c := range []struct{ old, new, lost string }{
		{"type State uint8", "type State = state; type state uint8", ""},
		{"type State uint8", "type State = Also; type Also uint8", ""},
		{"ID string", "ID string; Step int", ""},
		{"s Store, opts", "store Store, options", ""},
		{"var Default Store", "", "var p.Default"},
		{"var Default Store", "var Default Claim", "var p.Default"},
		{"type State uint8", "type State uint16", "type p.State"},
		{"type State uint8", "type State = uint8", "type p.State"},
		{"State = 1", "State = 2", "const p.Done"},
		{"Done State", "Done", "const p.Done"},
		{"ID string", "ID [2]byte", "field p.Claim.ID"},
		{"ID string }", "inner }; type inner struct{ ID string }", "field p.Claim.ID"},
		{"ID string", "ID string; steps []int", "comparable p.Claim"},
		{"(Claim) Valid", "(*Claim) Valid", "method p.Claim.Valid"},
		{"Get(Claim) State", "Get(Claim) State; Put()", "type p.Store"},
		{"Get(Claim) State", "Get(Claim) State; sealed()", "type p.Store"},
		{"...func", "[]func", "func p.New"},
		{"func New(", "func New[T any](", "func p.New"},
	} {
		require.Contains(t, released, c.old)
		faults := broken(facts, check(strings.Replace(released, c.old, c.new, 1)))
		if c.lost == "" {
			assert.Empty(t, faults, c.new)
		} else {
			assert.Contains(t, fmt.Sprint(faults), c.lost, c.new)
		}
	}
}
