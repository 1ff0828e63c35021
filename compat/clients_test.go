package compat_test

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"

	"github.com/idempotency/idempotency/internal/test/faultproxy"
	"github.com/idempotency/idempotency/internal/test/testenv"
)

// TestClients sends one payment from each client to examples/payments, and loses the first response.
func TestClients(t *testing.T) {
	program := buildPayments(t)
	for name, pay := range map[string]func(t *testing.T, url string) (replayed string){
		"curl with JSON":      curl("-H", "Content-Type: application/json", "-d", `{"amount":1999}`),
		"curl with a form":    curl("-d", "amount=1999"),
		"curl with an upload": curl("-F", "amount=1999", "-F", "invoice=@go.mod"),
		"go-retryablehttp":    payWithRetryableHTTP,
		"stripe-go":           payWithStripe,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			addr := startPayments(t, program)
			proxy := faultproxy.New(t, addr)
			rule, dropped := faultproxy.Once(faultproxy.DropReply, "POST /")
			proxy.Set(rule)

			assert.NotEmpty(t, pay(t, "http://"+proxy.Addr()), "the client must end with a replay")
			assert.True(t, dropped.Load())
			assert.Equal(t, 1, charges(t, addr))
		})
	}
}

func curl(body ...string) func(*testing.T, string) string {
	return func(t *testing.T, url string) string {
		if _, err := exec.LookPath("curl"); err != nil {
			testenv.Missing(t, "curl")
		}
		// --retry alone does not cover a connection that is cut.
		args := append([]string{"--disable", "--noproxy", "*", "--silent", "--include",
			"--fail", "--retry", "3", "--retry-all-errors", "-H", "Idempotency-Key: order-1", url + "/payments"}, body...)
		out, err := exec.CommandContext(t.Context(), "curl", args...).Output()
		require.NoError(t, err)
		require.Contains(t, string(out), `"amount":1999`)
		_, rest, _ := strings.Cut(string(out), "Idempotency-Replayed: ")
		replayed, _, _ := strings.Cut(rest, "\r\n")
		return replayed
	}
}

func payWithRetryableHTTP(t *testing.T, url string) string {
	client := retryablehttp.NewClient()
	client.Logger, client.RetryWaitMin = nil, time.Millisecond
	req, err := retryablehttp.NewRequestWithContext(t.Context(), http.MethodPost, url+"/payments", []byte(`{"amount":1999}`))
	require.NoError(t, err)
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Idempotency-Key", "order-1")
	resp, err := client.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	require.Equal(t, http.StatusCreated, resp.StatusCode)
	return resp.Header.Get("Idempotency-Replayed")
}

// payWithStripe leaves the key to stripe-go, which makes one for each call.
func payWithStripe(t *testing.T, url string) string {
	backends := stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		URL:           new(url),
		HTTPClient:    &http.Client{Transport: new(http.Transport)},
		LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull},
	})
	client := stripe.NewClient("sk_test_example", stripe.WithBackends(backends))
	charge, err := client.V1Charges.Create(t.Context(), &stripe.ChargeCreateParams{Amount: new(int64(1999)), Currency: new("usd")})
	require.NoError(t, err)
	require.EqualValues(t, 1999, charge.Amount)
	return charge.LastResponse.Header.Get("Idempotency-Replayed")
}

func buildPayments(t *testing.T) string {
	program := filepath.Join(t.TempDir(), "payments.exe")
	out, err := exec.CommandContext(t.Context(), "go", "build", "-C", "..", "-buildvcs=false", "-ldflags=-s -w", "-o", program, "./examples/payments").CombinedOutput()
	require.NoError(t, err, "%s", out)
	return program
}

func startPayments(t *testing.T, program string) (addr string) {
	stdout, w, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _ = stdout.Close() })
	cmd := exec.Command(program, "-addr", "127.0.0.1:0")
	cmd.Stdout, cmd.Stderr = w, os.Stderr
	process, err := testenv.Start(cmd)
	_ = w.Close()
	require.NoError(t, err)
	t.Cleanup(process.Kill)

	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	return strings.TrimPrefix(strings.TrimSpace(line), "listening on http://")
}

func charges(t *testing.T, addr string) int {
	resp, err := http.Get("http://" + addr + "/charges")
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	var answer struct{ Charges int }
	require.NoError(t, json.Unmarshal(body, &answer))
	return answer.Charges
}
