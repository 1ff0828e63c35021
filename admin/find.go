package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/idempotency/idempotency/internal/engine"
	"github.com/idempotency/idempotency/internal/notes"
	"github.com/idempotency/idempotency/store"
)

// A Page is a part of what a [Query] selects, oldest first.
type Page struct {
	Operations []Operation `json:"operations"`
	// The page covers the positions From to To, of Count. A long list is not read whole, and then has AtMost:
	// the three figures count what the store lists, of which a page leaves out what does not match.
	From   int  `json:"from"`
	To     int  `json:"to"`
	Count  int  `json:"count"`
	AtMost bool `json:"atMost,omitempty"`
	// Next is the After for the next page, and empty on the last. A page can be empty and still have one.
	Next string `json:"next,omitempty"`
	// Searched says where the search looked, and Unsearched where it could not, and why.
	// That nothing was found never shows that nothing ran.
	Searched   string   `json:"searched"`
	Unsearched []string `json:"unsearched,omitempty"`
}

const (
	pageSize = 50
	// readWhole is the length up to which a list is read whole, to count its matches.
	readWhole = 200
	// pageTime is how long a page goes on reading a long list with few matches.
	pageTime = 5 * time.Second
)

// Search returns a page of up to 50 operations. With an error, it returns what it has found until then.
// It is an error too if Config.Cipher fails for an operation that might match.
func (a *Admin) Search(ctx context.Context, q Query) (Page, error) {
	s, err := a.search(ctx, q, pageSize)
	return s.Page, err
}

// Find returns the operations of all pages of [Admin.Search], which also says what cannot be searched.
func (a *Admin) Find(ctx context.Context, q Query) ([]Operation, error) {
	s, err := a.search(ctx, q, math.MaxInt)
	return s.Operations, err
}

// A search lists the candidates for a Query, and reads them until its page is full.
type search struct {
	Page
	admin     *Admin
	query     Query
	size      int
	byStepKey bool

	candidates []store.Position
	named      map[string]notes.Label // the candidates whose IDs follow from the Query, with the scope and key that they then have
	matches    map[string]*reading    // of the candidates that have been read
	found      []*reading             // on the page
	err        error                  // which has ended the reading

	dueLeftOut             bool
	unlabelled, unreadable int
	cause                  error // why one was unreadable
}

// ofSteps begins the cursor of a search for a step's key.
const ofSteps = "steps_"

// search tries a key as a step's only if no operation has it, since that means reading each candidate.
func (a *Admin) search(ctx context.Context, q Query, size int) (*search, error) {
	s := &search{admin: a, query: q.trimmed(), size: size}
	s.query.After, s.byStepKey = strings.CutPrefix(q.After, ofSteps)
	err := s.run(ctx)
	if missed := s.Count == 0 || s.AtMost && len(s.found) == 0 && s.Next == ""; err == nil && missed && !s.byStepKey && stepKeyForm.MatchString(q.Key) {
		s = &search{admin: a, query: s.query, size: size, byStepKey: true, unreadable: s.unreadable, cause: s.cause}
		s.query.After = ""
		err = s.run(ctx)
	}
	if s.byStepKey && s.Next != "" {
		s.Next = ofSteps + s.Next
	}
	s.Searched, s.Unsearched = s.searched(), s.unsearched()
	if err == nil && s.cause != nil && !isDamage(s.cause) {
		err = fmt.Errorf("admin: the search is incomplete: %w", s.cause)
	}
	return s, err
}

// run reads the candidates after the cursor until the page is full, or its time is up. A short list is sifted first.
func (s *search) run(ctx context.Context) error {
	s.Operations, s.matches, s.named = []Operation{}, map[string]*reading{}, s.names()
	listErr := s.gather(ctx) // what the Query names can still be read
	if s.AtMost = len(s.candidates) > readWhole && s.size < math.MaxInt; !s.AtMost {
		s.candidates = slices.DeleteFunc(s.candidates, func(p store.Position) bool { return s.match(ctx, p.ID) == nil })
	}
	s.Count = len(s.candidates)
	start, err := indexAfter(s.candidates, s.query.After)
	for i, began := start, time.Now(); i < s.Count && err == nil; i++ {
		if len(s.found) == s.size || s.AtMost && i > start && time.Since(began) > pageTime {
			s.Next = cursorOf(s.candidates[i-1])
			break
		}
		if r := s.match(ctx, s.candidates[i].ID); r != nil {
			s.found, s.Operations = append(s.found, r), append(s.Operations, r.Operation)
		} else if s.err != nil {
			break
		}
		s.From, s.To = start+1, i+1
	}
	return cmp.Or(listErr, err, s.err)
}

// cursorOf names a position, so that the next page begins after it whatever has been settled meanwhile.
func cursorOf(p store.Position) string { return fmt.Sprintf("%d-%s", p.Started.UnixMicro(), p.ID) }

// indexAfter returns how many of the list come up to a cursor, which may be empty.
func indexAfter(list []store.Position, cursor string) (int, error) {
	if cursor == "" {
		return 0, nil
	}
	var micros int64
	var id string
	if _, err := fmt.Sscanf(cursor, "%d-%s", &micros, &id); err != nil {
		return 0, fmt.Errorf(`%w: "after" must be the "next" of the page before`, ErrInvalidQuery)
	}
	last := store.Position{ID: id, Started: time.UnixMicro(micros)}
	return sort.Search(len(list), func(i int) bool { return comparePositions(list[i], last) > 0 }), nil
}

func (s *search) gather(ctx context.Context) (err error) {
	unlisted, now := maps.Clone(s.named), time.Now()
	for _, want := range s.wanted() {
		for _, shelf := range s.shelves() {
			listed, listErr := s.admin.list(ctx, shelf, want)
			if s.query.Waiting && shelf == store.ShelfOpen && len(listed) > readWhole && s.admin.index != nil {
				s.dueLeftOut, listed = true, nil
			}
			err = cmp.Or(err, listErr)
			for _, p := range listed {
				if delete(unlisted, p.ID); s.query.hasAge(now.Sub(p.Started)) {
					s.candidates = append(s.candidates, p)
				}
			}
		}
	}
	for id := range unlisted {
		s.candidates = append(s.candidates, store.Position{ID: id})
	}
	s.candidates = inOrder(s.candidates)
	return err
}

func (s *search) shelves() []store.Shelf {
	switch q := s.query; {
	case q.Scope != "", q.Key != "" && !s.byStepKey:
		return []store.Shelf{store.ShelfAll}
	case s.byStepKey, q.Waiting: // one whose wait is over is on the open shelf
		return []store.Shelf{store.ShelfOpen, store.ShelfAsleep}
	}
	return []store.Shelf{store.ShelfOpen}
}

// wanted returns the tags for each way to read the Query.
func (s *search) wanted() (all []store.Tags) {
	for _, scope := range s.query.scopeTags() {
		want := store.Tags{Namespace: s.admin.tags().Namespace, Scope: scope, Target: s.query.targetTag()}
		for _, key := range s.query.keys() {
			if s.query.Key != "" && !s.byStepKey {
				want.Key = notes.Tag(key)
			}
			all = append(all, want)
		}
	}
	return slices.Compact(all)
}

// names returns the IDs that the Key can stand for. They lead to records that have no label.
func (s *search) names() map[string]notes.Label {
	q, cfg, named := s.query, s.admin.cfg, map[string]notes.Label{}
	if q.Key == "" || s.byStepKey {
		return named
	}
	if id, err := engine.ParseID(q.Key); err == nil {
		named[id] = notes.Label{}
	}
	for _, key := range q.keys() {
		for _, scope := range q.scopes() {
			named[engine.RequestID(cfg.Namespace, scope, key)] = notes.Label{Scope: scope, Key: key}
			for _, function := range append([]string{q.Function}, cfg.Functions...) {
				if function != "" {
					named[engine.FunctionID(cfg.Namespace, function, scope, key)] = notes.Label{Scope: scope, Key: key, Function: function}
				}
			}
		}
	}
	return named
}

// match returns nil for a candidate that the Query does not select. It reads none twice, and none after an error.
func (s *search) match(ctx context.Context, id string) *reading {
	if r := s.matches[id]; r != nil || s.err != nil {
		return r
	}
	name, named := s.named[id]
	r, err := s.admin.readAs(ctx, id, name)
	switch {
	case errors.Is(err, ErrNotFound):
	case err != nil || ctx.Err() != nil:
		s.err = cmp.Or(err, ctx.Err())
	case s.selects(r, named):
		s.matches[id] = r
	case !s.query.readsLabels():
		s.admin.unlist(ctx, r)
	case r.unreadable != nil:
		if s.unreadable++; s.cause == nil || isDamage(s.cause) {
			s.cause = r.unreadable
		}
	case r.entry.Label == "":
		s.unlabelled++
	}
	return s.matches[id]
}

func (s *search) selects(r *reading, named bool) bool {
	hasStepKey := func(step Step) bool { return strings.EqualFold(step.Key, strings.TrimSpace(s.query.Key)) }
	switch q := s.query; {
	case named && r.entry.Label == "":
		return true // nothing is known that could rule it out
	case !q.narrows(r.Operation):
		return false
	case s.byStepKey:
		return slices.ContainsFunc(r.Steps, hasStepKey)
	case q.Key != "":
		return named || slices.Contains(q.keys(), r.Key)
	case q.Scope != "" || q.Waiting:
		return r.InDoubt || r.State != StateCompleted
	}
	return r.InDoubt
}

func (s *search) searched() string {
	switch q := s.query; {
	case q.Waiting:
		return "The operations that wait for a signal were searched."
	case s.byStepKey:
		return "The operations' keys and their steps' keys were searched."
	case q.Key != "":
		return "The operations' keys and IDs were searched."
	case q.Scope != "":
		return "This user's unfinished operations were searched."
	}
	return "The operations in doubt were searched."
}

func (s *search) unsearched() (gaps []string) {
	q := s.query
	_, byDigest := q.scopeDigest()
	for _, gap := range []struct {
		applies bool
		text    string
	}{
		{s.unreadable > 0, fmt.Sprintf("%s could not be read. %s", count(s.unreadable, "operation"), adviceFor(s.cause))},
		{s.unlabelled > 0, fmt.Sprintf("%s without a label could not be searched, except by ID or by key and user.", count(s.unlabelled, "operation"))},
		{s.admin.index == nil && q.Key+q.Scope != "", "The store has no index, so only a key with its user finds an operation that is running or has completed."},
		{s.dueLeftOut, "Operations whose wait is over were not searched, since so many are in doubt. Add a function or a user."},
		{s.byStepKey && q.Scope == "", "Steps of operations that are running or have completed were not searched. Add the user."},
		{s.byStepKey, "An operation that completed in one run may not have kept its steps."},
		{q.Key != "" && q.Scope == "", "An operation that completed in one run is found only by its key together with its user."},
		{q.Key != "" && byDigest, "This link has only a digest of the user. Enter the user to find an operation that has completed since it was made."},
		{q.Key != "", "A function that completed in one run is found only with its name."},
		{q.Key != "", "Nothing is kept of an operation that freed its key, or whose record has expired."},
	} {
		if gap.applies {
			gaps = append(gaps, gap.text)
		}
	}
	return gaps
}
