// Package soak is a test: three servers share one Redis while they are killed and frozen, Redis's replies are lost,
// handlers, functions and steps fail, and clients hang up, retry or never come back. Each server resumes
// functions with Guard.Run, and two operators race to settle the doubts. A ledger of the effects shows each breach.
//
// It makes 1,200 operations, 100,000 under IDEMPOTENCY_FULL=1, or as many as IDEMPOTENCY_SOAK says,
// and prints its progress and its report with -v.
// IDEMPOTENCY_SEED chooses the operations and the faults; their timing is up to the machine.
package soak
