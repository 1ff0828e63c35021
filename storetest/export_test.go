package storetest

import (
	"slices"
	"strings"
	"testing"

	"github.com/idempotency/idempotency/store"
)

// Try checks the promise of one subtest, such as "Notebook/Version", and returns how it was broken.
func Try(t *testing.T, subtest string, s store.Store, damage func(*testing.T, store.Store, string)) error {
	as := asStore
	name, ofNotebook := strings.CutPrefix(subtest, "Notebook/")
	if ofNotebook {
		as = asNotebook
	}
	all := slices.Concat(rules, lifetimes, races, noteRules, noteLifetimes, noteRaces, []promise{pages, orders, deadlines, fullness, damaged(damage)})
	return all[slices.IndexFunc(all, func(p promise) bool { return p.name == name })].try(t, s, as)
}
