package otelidem

import (
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/admin"
	"github.com/idempotency/idempotency/internal/test/testenv"
)

func TestAlertsUnderPromtool(t *testing.T) {
	if _, err := exec.LookPath("promtool"); err != nil {
		testenv.Missing(t, "promtool")
	}
	for _, args := range [][]string{{"check", "rules", "alerts.yml"}, {"test", "rules", "testdata/alerts_test.yml"}} {
		out, err := exec.CommandContext(t.Context(), "promtool", args...).CombinedOutput()
		assert.NoError(t, err, "%s", out)
	}
}

// A rule about a series that does not exist passes promtool, and never fires.
func TestAlertsNameRealSeries(t *testing.T) {
	rules, err := os.ReadFile("alerts.yml")
	require.NoError(t, err)
	names := regexp.MustCompile(`idempotency_\w+`).FindAllString(string(rules), -1)
	require.NotEmpty(t, names)

	provider, scrape := newProvider(t)
	w := serve(t, idempotency.Config{Observe: New(provider).Observe}, pay, scrape)
	newDoubtGauges(provider, nil).record(t.Context(), admin.Stats{}, nil)
	w.pay("tea")
	metrics := w.send(http.MethodGet, "/metrics", "")
	for _, name := range names {
		assert.Regexp(t, `(?m)^`+name+`[{ ]`, metrics)
	}
}
