package storetest_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/storetest"
)

// newStore is a plain Store for a subtest, or else one whose Notebook only Unwrap leads to.
func newStore(subtest, flaw string) idempotency.Store {
	s := &flawedStore{flaw: flaw, stalled: strings.HasSuffix(subtest, "Deadlines"), entries: map[string]entry{}}
	if subtest == "Full" {
		s.limit = 20
	}
	if strings.HasPrefix(subtest, "Notebook") {
		return wrapper{newFlawedNotebook(s), s}
	}
	return s
}

type wrapper struct {
	idempotency.Store
	inner *flawedStore
}

func (w wrapper) Unwrap() idempotency.Store { return w.Store }

func damage(_ *testing.T, store idempotency.Store, id string) {
	if w, ok := store.(wrapper); ok {
		store = w.inner
	}
	s := store.(*flawedStore)
	e := s.entries[id]
	e.damaged = true
	s.entries[id] = e
}

func TestAWrappedNotebookPasses(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	of := func(subtest string) storetest.Factory {
		return func(*testing.T) idempotency.Store { return newStore(subtest, "") }
	}
	storetest.Run(t, of("Notebook"), storetest.WithSmall(of("Full")), storetest.WithStalled(of("Notebook/Deadlines")), storetest.WithDamage(damage))
}

func TestFlawsAreCaught(t *testing.T) {
	t.Parallel()
	catches(t, storeFlaws, newStore)
	catches(t, notebookFlaws, newStore)
}

// catches checks that each subtest passes without a flaw, and fails on each of its own. Time is simulated.
func catches(t *testing.T, caughtBy map[string][]string, newStore func(subtest, flaw string) idempotency.Store) {
	testenv.Slow(t)
	for subtest, flaws := range caughtBy {
		synctest.Test(t, func(t *testing.T) {
			assert.NoError(t, storetest.Try(t, subtest, newStore(subtest, ""), damage), subtest)
			for _, flaw := range flaws {
				err := storetest.Try(t, subtest, newStore(subtest, flaw), damage)
				assert.ErrorContains(t, err, "broken promise: ", "%s misses the flaw %q", subtest, flaw)
			}
			time.Sleep(time.Minute) // for the calls that ignore their deadline
		})
	}
}

// These list the flaws that each subtest must catch.

var storeFlaws = map[string][]string{
	"EveryCall": {
		"TakeOver steals", "the claim's fingerprint is echoed", "Acquire without an owner check", "a claim conflicts with itself",
		"a repeated takeover is new", "Acquire needs a live lease", "a crash is forgotten", "leases never end", "takeover unasked",
		"takeover with any fingerprint", "takeover by the same owner", "responses are text", "Complete cannot be repeated",
		"Release forgets a crash", "Abandon keeps the hold", "Renew without an owner check", "Complete without an owner check",
		"Release without an owner check", "Abandon without an owner check", "owners compare by prefix", "Renew needs a live lease",
		"Complete needs a live lease", "Release needs a live lease", "Abandon needs a live lease", "Renew makes an entry",
		"Complete needs an entry", "Abandon needs an entry", "Forget breaks a live lock", "a repeated claim renews",
		"Acquire sees expired entries", "Renew sees expired entries", "Complete sees expired entries", "Abandon sees expired entries",
		"Forget sees expired entries",
	},
	"IDsAreApart":        {"IDs are cut short"},
	"ResponsesAreOpaque": {"responses are cut at 64 KiB", "64 bytes are too large", "a buffer is reused"},
	"LeaseEnds":          {"leases round down to seconds", "Renew does nothing"},
	"Extensions":         {"Renew leaves the expiry"},
	"AbandonedExpires":   {"a crash expires from Acquire"},
	"CompletedExpires":   {"a replay extends"},
	"RepeatsDoNotExtend": {"a repeated Complete extends"},
	"LongDurations":      {"milliseconds in 32 bits"},
	"AcquireIsAtomic":    {"Acquire in two steps"},
	"TakeOverIsAtomic":   {"Acquire in two steps"},
	"CompleteIsAtomic":   {"Complete in two steps"},
	"RenewIsAtomic":      {"Renew in two steps"},
	"ReleaseIsAtomic":    {"Release in two steps"},
	"AbandonIsAtomic":    {"Abandon in two steps"},
	"ForgetIsAtomic":     {"Forget in two steps"},
	"Deadlines":          {"Acquire ignores its deadline", "Forget ignores its deadline", "a timeout is a lost lock"},
	"Full":               {"eviction"},
	"Damaged":            {"damage is a miss", "damage cannot be forgotten"},
}

var notebookFlaws = map[string][]string{
	"Notebook/EveryCall": {
		"Inspect does not see a lease end", "a takeover replaces the label", "a takeover replaces Resumable", "a takeover stores no label",
		"a name comes twice", "the first note stays", "notes are text", "Annotate without an owner check", "Annotate needs a live lease",
		"Abandon keeps the hold", "Renew drops the notes", "Abandon drops the notes", "Acquire drops the notes", "Release drops the notes",
		"anyone takes over steps", "every note is a step's", "only the last note can be a step's", "everything is retained",
		"Complete drops the notes", "RetainNotes lists", "Forget deletes steps", "Forget deletes retained steps",
		"Acquire finds old notes", "Amend breaks a live lock", "Amend takes any version", "Amend replaces all notes",
		"Amend reopens a completed entry", "Amend cannot correct a response", "Amend ignores Listed", "Amend leaves the hold",
		"live leases are listed", "crashes are not listed", "only labels are listed", "everything is resumable",
		"a listed entry is resumable", "the list has no versions", "the caller sets Written", "a replaced note keeps its Written",
		"Amend leaves LeaseEnd", "Annotate leaves the expiry", "Renew leaves the expiry", "Amend never shortens",
		"Complete finds old notes", "Abandon finds old notes", "a lost entry is resumable", "expired entries are listed",
		"Annotate sees expired entries", "Inspect sees expired entries", "Amend sees expired entries", "Annotate expires from now",
		"a Label takes over unasked",
	},
	"Notebook/NotesAreOpaque": {"64 KiB are too large", "names are cut short", "labels are cut short"},
	"Notebook/Version": {
		"Acquire keeps the version", "Annotate keeps the version", "Complete keeps the version", "Amend keeps the version",
		"versions start again",
	},
	"Notebook/UnfinishedInPages": {"only one page is listed", "pages go by offset"},
	"Notebook/LabelIsAtomic":     {"the label comes after the lock"},
	"Notebook/NotesSideBySide":   {"Annotate in two steps", "Renew in two steps"},
	"Notebook/InspectIsAtomic":   {"Inspect in two steps"},
	"Notebook/AnnotateIsAtomic":  {"Annotate in two steps", "Acquire in two steps"},
	"Notebook/StepOrForget":      {"Forget in two steps"},
	"Notebook/AmendIsAtomic":     {"Amend in two steps"},
	"Notebook/AmendOrTakeOver":   {"Amend in two steps", "Acquire in two steps"},
	"Notebook/AmendOrComplete":   {"Amend in two steps", "Complete in two steps"},
	"Notebook/Extensions": {
		"Renew does not extend the notes", "Abandon does not extend the notes", "Complete does not extend the notes",
		"Acquire does not extend the notes", "Amend does not extend the notes",
	},
	"Notebook/VersionRests":    {"the version has the time left"},
	"Notebook/Deadlines":       {"Amend ignores its deadline", "a timeout is unsupported", "a timeout is an empty list"},
	"Notebook/Damaged":         {"damage is a miss", "damage ends the list"},
	"Notebook/StepOrNoLabel":   {"Acquire in two steps"},
	"Notebook/AmendOrRenew":    {"Amend in two steps"},
	"Notebook/AmendOrAnnotate": {"Amend in two steps"},
}
