package grpcidem

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/once"
)

func TestOnlyGRPCsOwnServicesAreExemptByName(t *testing.T) {
	guard, err := once.New(once.Config{})
	require.NoError(t, err)
	for name, exempt := range map[string]bool{
		"/grpc.health.v1.Health/Check": true, "/grpc.channelz.v1.Channelz/GetServers": true,
		"/grpc.Payments/Pay": false, "/grpc.testing.TestService/UnaryCall": false, "/grpc.health.Insurance/Claim": false,
	} {
		assert.Equal(t, exempt, newMethod(guard, name).readOnly, name)
	}
}
