package storetest_test

import (
	"context"
	"iter"
	"testing"
	"time"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/store"
)

func TestIndexFlawsAreCaught(t *testing.T) {
	t.Parallel()
	catches(t, map[string][]string{
		"Notebook/EveryCall": {
			"a sleep is too short", "sleepers are no doubt", "a repeated Abandon puts it to sleep", "Unlisted is ignored",
		},
		"Notebook/AmendLabel": {"Label is ignored"},
		"Notebook/SleepEnds":  {"a sleep never ends"},
		"Notebook/Orders":     {"Amend drops its notes"},
		"Notebook/Tags":       {"tags are ignored"},
		"Notebook/LastExpiry": {"LastExpiry is now"},
	}, func(_, flaw string) idempotency.Store { return flawedIndex{idempotency.NewMemoryStore(), flaw} })
}

// A flawedIndex is the memory store, with the one mistake that flaw names.
type flawedIndex struct {
	*idempotency.MemoryStore
	flaw string
}

func (s flawedIndex) Abandon(ctx context.Context, c store.Claim) error {
	switch {
	case c.Sleep == 0:
	case s.flaw == "a sleep is too short":
		c.Sleep /= 2
	case s.flaw == "a sleep never ends":
		c.Sleep = c.CacheDuration
	case s.flaw == "a repeated Abandon puts it to sleep":
		c.Owner[0], c.TakeOver = c.Owner[0]^1, true
		if found, _ := s.Acquire(ctx, c); !found.State.HasLock() {
			c.Owner[0] ^= 1
		}
	}
	return s.MemoryStore.Abandon(ctx, c)
}

func (s flawedIndex) Amend(ctx context.Context, a store.Amendment) error {
	switch s.flaw {
	case "Amend drops its notes":
		a.Notes = nil
	case "Unlisted is ignored":
		a.Unlisted = false
	case "Label is ignored":
		a.Label = ""
	}
	return s.MemoryStore.Amend(ctx, a)
}

func (s flawedIndex) Unfinished(ctx context.Context, resumable bool) iter.Seq2[store.Entry, error] {
	return s.MemoryStore.Unfinished(ctx, resumable || s.flaw == "sleepers are no doubt")
}

func (s flawedIndex) List(ctx context.Context, shelf store.Shelf, want store.Tags) iter.Seq2[store.Position, error] {
	if s.flaw == "tags are ignored" {
		want = store.Tags{}
	}
	return s.MemoryStore.List(ctx, shelf, want)
}

func (s flawedIndex) LastExpiry(ctx context.Context) (time.Time, error) {
	if s.flaw == "LastExpiry is now" {
		return time.Now(), nil
	}
	return s.MemoryStore.LastExpiry(ctx)
}
