package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m, nil) }

func TestTheOrderIsPaidOnce(t *testing.T) {
	testdb.Each(t, func(t *testing.T, source testdb.Source) {
		db := source.Open(t)
		db.SetMaxOpenConns(1)
		var out strings.Builder
		require.NoError(t, run(t.Context(), db, &out))
		assert.Equal(t, `the customer checks out: 202 Accepted
the customer checks out: 202 Accepted
the provider's reply is lost: the charge is unknown
the provider sends its webhook: 200 OK
the provider sends its webhook: 200 OK
the charge is terminal; orders: 1, charges: 1, cents paid: 2500
`, out.String())
	})
}
