package main

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
)

// A bank is the side effects behind every router.
type bank interface {
	// Charge fails only if the payment is declined.
	Charge(ctx context.Context, amount int64) (id string, err error)
	Refund(ctx context.Context, id string)
}

type order struct {
	Amount int64 `json:"amount"`
}

type receipt struct {
	ID string `json:"id"`
}

var errDeclined = errors.New("the amount must be between 1 and 100000")

type loggingBank struct{}

func (loggingBank) Charge(ctx context.Context, amount int64) (string, error) {
	if amount < 1 || amount > 100_000 {
		return "", errDeclined
	}
	slog.InfoContext(ctx, "charged", "amount", amount)
	return "pay_" + rand.Text(), nil
}

func (loggingBank) Refund(ctx context.Context, id string) {
	slog.InfoContext(ctx, "refunded", "payment", id)
}
