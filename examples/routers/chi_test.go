package main

import (
	"net/http"
	"testing"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/routertest"
)

func TestChi(t *testing.T) {
	routertest.Run(t, func(cfg idempotency.Config, b *routertest.Bank) (http.Handler, error) {
		cfg.UserID = accountID
		return newChi(cfg, b)
	})
}
