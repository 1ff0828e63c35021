// Package soak is a test: three servers share one Redis while they are killed and frozen,
// Redis's replies are lost, handlers panic, and clients hang up and retry.
//
// It makes 800 operations, or 100,000 under IDEMPOTENCY_FULL=1, and prints its report with -v.
// IDEMPOTENCY_SEED chooses the operations and the faults; their timing is up to the machine.
package soak
