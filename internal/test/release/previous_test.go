package release

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/internal/test/teststore"
	"github.com/idempotency/idempotency/keyring"
	"github.com/idempotency/idempotency/once"
)

const previousRelease = "45212db"

// buildPrevious returns the path of testdata/previous, built against the previous release.
func buildPrevious(t *testing.T) string {
	testenv.Slow(t)
	release, dir := testenv.Commit(t, "../../..", previousRelease), t.TempDir()
	source, err := filepath.Abs("testdata/previous/main.go")
	require.NoError(t, err)
	// The program must seem to be inside that module, to import its internal packages.
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {filepath.Join(release, "previous", "main.go"): source}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600))
	build := exec.CommandContext(t.Context(), "go", "build", "-C", release, "-buildvcs=false", "-overlay", filepath.Join(dir, "overlay.json"),
		"-gcflags=github.com/idempotency/idempotency/...=-N -l -dwarf=false", "-ldflags=-s -w", "-o", filepath.Join(dir, "previous.exe"), "./previous")
	build.Env = append(os.Environ(), "GOWORK=off")
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return filepath.Join(dir, "previous.exe")
}

// A server of the previous release runs any function again that it takes for abandoned, and replays whatever it can decode.
func TestThePreviousReleaseRefusesWhatItCannotRead(t *testing.T) {
	program := buildPrevious(t)
	cipher, err := keyring.New(make([]byte, 32))
	require.NoError(t, err)
	kms := struct{ keyring.Cipher }{cipher} // any cipher but a Keyring wraps a data key
	paid := func(context.Context, int) (string, error) { return "paid", nil }
	halfDone := func(ctx context.Context, _ int) (string, error) {
		return once.Step(ctx, "charge", func(context.Context, string) (string, error) { return "", errors.New("timeout") })
	}
	halfUndone := func(ctx context.Context, _ int) (string, error) {
		refund := func(context.Context, string, string) error { return errors.New("timeout") }
		_, err := once.Step(ctx, "charge", func(context.Context, string) (string, error) { return "charged", nil }, once.Undo(refund))
		assert.NoError(t, err)
		return "", once.Final(errors.New("no courier"))
	}
	waiting := func(ctx context.Context, _ int) (string, error) { return once.Await[string](ctx, "paid", time.Hour) }
	cases := []struct {
		key    string
		cipher keyring.Cipher
		order  func(context.Context, int) (string, error)
		want   string
	}{
		{"plain", nil, paid, "paid"},
		{"keyring", cipher, paid, "paid"},
		{"data key", kms, paid, "refused"},
		{"data key, unfinished", kms, halfDone, "refused"},
		{"half undone", nil, halfUndone, "refused"},
		{"waiting", nil, waiting, "refused"},
	}
	teststore.On(t, []string{"redis", "sqlite"}, func(t *testing.T, b teststore.Backend) {
		store, args, want := b.Store(t), b.Args(), []string{}
		for _, c := range cases {
			guard, err := once.New(once.Config{Store: store, Cipher: c.cipher, Logger: slog.New(slog.DiscardHandler)})
			require.NoError(t, err)
			_, _ = once.Define(guard, "order", c.order).Do(t.Context(), "", c.key, 1) // the old server's answer shows what was stored
			args, want = append(args, c.key), append(want, c.want)
		}
		output, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
		require.NoError(t, err, "%s", output)
		assert.Equal(t, want, strings.Split(strings.TrimSpace(string(output)), "\n"))
	})
}
