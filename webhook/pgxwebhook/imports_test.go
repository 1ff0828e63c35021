package pgxwebhook_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyThePgxPackagesLinkPgx(t *testing.T) {
	deps, err := exec.Command("go", "list", "-deps", "..", "../../client").Output()
	require.NoError(t, err)
	assert.Contains(t, string(deps), "database/sql")
	assert.NotContains(t, string(deps), "pgx")
}
