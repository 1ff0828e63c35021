package grpcidem

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/once"
)

func TestGuestGetsNothingOfAnothersCall(t *testing.T) {
	for _, name := range []string{"authorization", "cookie", "grpcgateway-cookie"} {
		for state, answer := range map[string]error{
			"completed": nil, "declined": status.Error(codes.FailedPrecondition, "private"), "unfinished": status.Error(codes.Unavailable, "not now"),
		} {
			t.Run(name+" "+state, func(t *testing.T) {
				var b *bank
				others := func(code codes.Code, reason string) {
					for _, pairs := range [][]string{{name, "s=bob"}, nil} {
						r := b.call(t.Context(), "Pay", invoice, pairs...)
						r.assertRefused(t, code, reason)
						assert.NotContains(t, fmt.Sprint(r), "private")
					}
				}
				b = newBank(t, Config{Methods: repeatPay}, func(ctx context.Context, run int32) error {
					if run > 1 {
						return nil
					}
					others(codes.Aborted, "IDEMPOTENCY_IN_PROGRESS")
					assert.NoError(t, grpc.SetTrailer(ctx, metadata.Pairs("note", "private")))
					return answer
				})
				first := b.call(t.Context(), "Pay", invoice, name, "s=ann; theme=dark")
				if state == "unfinished" {
					others(codes.Unknown, "IDEMPOTENCY_OUTCOME_UNKNOWN")
				} else {
					others(codes.AlreadyExists, "IDEMPOTENCY_DUPLICATE")
				}
				assert.EqualValues(t, 1, b.runs.Load())

				same := []string{name, "theme=dark", name, "s=ann"} // as a proxy may split cookies
				if name == "authorization" {
					same = []string{name, "s=ann;  theme=dark"}
				}
				again := b.call(t.Context(), "Pay", invoice, same...)
				if state == "unfinished" {
					assert.Equal(t, "pay_2", again.id)
					return
				}
				assert.True(t, again.replayed())
				assert.Equal(t, fmt.Sprint(first.id, first.err), fmt.Sprint(again.id, again.err))
			})
		}
	}
}

func TestGuestWithoutCredentialsIsBoundToo(t *testing.T) {
	b := newBank(t, Config{}, nil)
	require.NoError(t, b.call(t.Context(), "Pay", invoice).err)
	b.call(t.Context(), "Pay", invoice, "cookie", "s=bob").assertRefused(t, codes.AlreadyExists, "IDEMPOTENCY_DUPLICATE")
}

func TestUserMayRefreshItsToken(t *testing.T) {
	b := newBank(t, Config{}, nil)
	for _, token := range []string{"old", "new"} {
		assert.Equal(t, "pay_1", b.call(t.Context(), "Pay", invoice, "user", "ann", "authorization", token).id)
	}
}

func TestGuestsCallThatWasStoredWithoutCredentialsOpens(t *testing.T) {
	data, err := os.ReadFile("testdata/v1.json")
	require.NoError(t, err)
	var golden struct{ Request, Input, Response json.RawMessage }
	require.NoError(t, json.Unmarshal(data, &golden))
	cfg := once.Config{Store: idempotency.NewMemoryStore()}
	guard, err := once.New(cfg)
	require.NoError(t, err)
	_, err = once.Define(guard, "/bank.Bank/Pay", func(context.Context, json.RawMessage) (json.RawMessage, error) { return golden.Response, nil }).
		Do(t.Context(), "ip:127.0.0.1", "k", golden.Input)
	require.NoError(t, err)

	b := newBank(t, Config{Once: cfg}, nil)
	assert.Equal(t, "pay_1", b.call(t.Context(), "Pay", string(golden.Request), "cookie", "s=ann").id)
	assert.Zero(t, b.runs.Load())
}

func TestGuestIsBoundToItsClientCertificate(t *testing.T) {
	i, err := New(Config{UserID: userFromMetadata, Once: once.Config{Store: idempotency.NewMemoryStore()}})
	require.NoError(t, err)
	call := func(certificate, authorization string) codes.Code {
		state := tls.ConnectionState{PeerCertificates: []*x509.Certificate{{Raw: []byte(certificate)}}}
		ctx := peer.NewContext(t.Context(), &peer.Peer{Addr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}, AuthInfo: credentials.TLSInfo{State: state}})
		ctx = metadata.NewIncomingContext(ctx, metadata.Pairs("authorization", authorization))
		_, err := i.Unary(ctx, message("PayRequest", invoice), &grpc.UnaryServerInfo{FullMethod: "/bank.Bank/Pay"},
			func(context.Context, any) (any, error) { return message("Payment", "{}"), nil })
		return status.Code(err)
	}
	require.Equal(t, codes.OK, call("ann", "Bearer x"))
	assert.Equal(t, codes.AlreadyExists, call("bob", "Bearer x"))
	assert.Equal(t, codes.OK, call("ann", "bearer  x"))
}
