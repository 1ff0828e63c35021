package storetest_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/idempotency/idempotency/store"
)

// A flawedNotebook keeps the contract of a Notebook but for the one mistake that its store's flaw names.
type flawedNotebook struct {
	*flawedStore
	writes int
	left   map[string]page // the last page of each ID, even if its entry has gone
}

type page struct {
	label             string
	resumable, listed bool
	notes             []store.Note
	version           int
	expires           time.Time // only a flaw reads it
}

func newFlawedNotebook(s *flawedStore) *flawedNotebook {
	n := &flawedNotebook{flawedStore: s, left: map[string]page{}}
	s.beforeWrite = n.turnPage
	return n
}

func (n *flawedNotebook) hasSteps(p page) bool {
	notes := p.notes
	if n.has("only the last note can be a step's") {
		notes = notes[max(0, len(notes)-1):]
	}
	return slices.ContainsFunc(notes, func(note store.Note) bool { return note.Step || n.has("every note is a step's") })
}

// turnPage gives an entry that is about to be written its page.
func (n *flawedNotebook) turnPage(method string, c store.Claim, before entry, e *entry) error {
	p, gone := before.page, before.state == 0
	if gone && n.has(method+" finds old notes") {
		p.notes = n.left[c.ID].notes
	}
	switch method {
	case "Acquire":
		if c.Label == "" && !gone && n.hasSteps(p) && !n.has("anyone takes over steps") {
			return store.ErrInvalidRecord
		}
		if gone || p.label == "" && !n.has("a takeover stores no label") || n.has("a takeover replaces the label") {
			p.label, p.resumable = c.Label, c.Resumable
		} else if n.has("a takeover replaces Resumable") {
			p.resumable = c.Resumable
		}
	case "Complete":
		if c.Retain == store.RetainNothing && !n.has("everything is retained") {
			p = page{version: p.version}
		}
		p.listed = c.Retain == store.RetainAndList || c.Retain == store.RetainNotes && n.has("RetainNotes lists")
	case "Abandon":
		if gone && n.has("a lost entry is resumable") {
			p.label, p.resumable = c.Label, c.Resumable
		}
	case "Forget":
		if n.hasSteps(p) && !n.has("Forget deletes steps") && (before.state != store.StateCompleted || !n.has("Forget deletes retained steps")) {
			return store.ErrHasSteps
		}
	case "Annotate", "Amend":
		p = e.page
	}
	if e.state == 0 {
		return nil
	}
	if n.has(method + " drops the notes") {
		p.notes = nil
	}
	if gone || !n.has(method+" does not extend the notes") {
		p.expires = e.expires
	}
	switch n.writes++; {
	case n.has("versions start again"):
		p.version++
	case gone || !n.has(method+" keeps the version"):
		p.version = n.writes
	}
	e.page, n.left[c.ID] = p, p
	return nil
}

func (n *flawedNotebook) Acquire(ctx context.Context, c store.Claim) (store.Record, error) {
	if !n.has("the label comes after the lock") {
		c.TakeOver = c.TakeOver || c.Label != "" && n.has("a Label takes over unasked")
		return n.flawedStore.Acquire(ctx, c)
	}
	label := c.Label
	c.Label = ""
	found, err := n.flawedStore.Acquire(ctx, c)
	if found.State == store.StateAcquired {
		time.Sleep(2 * time.Millisecond)
		n.mu.Lock()
		defer n.mu.Unlock()
		e := n.entries[c.ID]
		e.page.label = label
		n.entries[c.ID] = e
	}
	return found, err
}

func (n *flawedNotebook) write(p *page, note store.Note) {
	if !n.has("the caller sets Written") {
		note.Written = time.Now()
	}
	switch {
	case n.has("notes are text"):
		note.Value = []byte(strings.ToValidUTF8(string(note.Value), "?"))
	case n.has("names are cut short"):
		note.Name = note.Name[:min(len(note.Name), 63)]
	}
	p.notes = slices.Clone(p.notes)
	switch i := slices.IndexFunc(p.notes, func(old store.Note) bool { return old.Name == note.Name }); {
	case i < 0 || n.has("a name comes twice"):
		p.notes = append(p.notes, note)
	case n.has("a replaced note keeps its Written"):
		p.notes[i].Value = note.Value
	case !n.has("the first note stays"):
		p.notes[i] = note
	}
}

func (n *flawedNotebook) Annotate(ctx context.Context, c store.Claim, note store.Note) error {
	if n.has("64 KiB are too large") && len(note.Value) >= 64<<10 {
		return store.ErrResponseTooLarge
	}
	return n.change(ctx, "Annotate", c, func(e *entry, _ bool) error {
		if !n.holds("Annotate", c, e) {
			return store.ErrLockLost
		}
		p, expires := e.page, e.expires
		n.write(&p, note)
		n.put(e, c, e.state)
		switch e.page = p; {
		case n.has("Annotate leaves the expiry"):
			e.expires = expires.Add(1)
		case n.has("Annotate expires from now"):
			e.expires = time.Now().Add(c.CacheDuration)
		}
		return nil
	})
}

func (n *flawedNotebook) view(id string, e entry) store.Entry {
	now := time.Now()
	found := store.Entry{
		ID: id, Record: store.Record{State: store.StateAbandoned, Fingerprint: e.fingerprint, Response: e.response},
		Label: e.page.label, Notes: e.page.notes, Listed: e.page.listed, Version: fmt.Sprint(e.page.version),
		Now: now, LeaseEnd: e.leaseEnd, Expires: e.expires,
	}
	switch {
	case e.state == store.StateCompleted:
		found.State = e.state
	case now.Before(e.leaseEnd), e.state.HasLock() && n.has("Inspect does not see a lease end"):
		found.State = store.StateLocked
	}
	switch {
	case now.After(e.page.expires):
		found.Notes = nil
	case n.has("the version has the time left"):
		found.Version += fmt.Sprint(time.Until(e.expires).Milliseconds())
	case n.has("labels are cut short"):
		found.Label = found.Label[:min(len(found.Label), 255)]
	}
	return found
}

func (n *flawedNotebook) Inspect(ctx context.Context, id string) (found store.Entry, err error) {
	err = n.change(ctx, "Inspect", store.Claim{ID: id}, func(e *entry, gone bool) error {
		if gone {
			return store.ErrNotFound
		}
		if found = n.view(id, *e); n.has("Inspect in two steps") {
			found.Version = n.view(id, n.entries[id]).Version
		}
		return nil
	})
	if ctx.Err() != nil && n.has("a timeout is unsupported") {
		err = errors.ErrUnsupported
	}
	return found, err
}

func (n *flawedNotebook) Amend(ctx context.Context, a store.Amendment) error {
	return n.change(ctx, "Amend", store.Claim{ID: a.ID}, func(e *entry, gone bool) error {
		now := time.Now()
		switch {
		case gone:
			return store.ErrNotFound
		case now.Before(e.leaseEnd) && !n.has("Amend breaks a live lock"):
			return store.ErrInProgress
		case a.Version != n.view(a.ID, *e).Version && !n.has("Amend takes any version"):
			return store.ErrChanged
		case a.Response != nil && (e.state != store.StateCompleted || !n.has("Amend cannot correct a response")):
			e.state, e.response = store.StateCompleted, a.Response
		case e.state != store.StateCompleted && !n.has("Amend leaves the hold"), n.has("Amend reopens a completed entry"):
			e.state = store.StateAbandoned
		}
		if n.has("Amend replaces all notes") {
			e.page.notes = nil
		}
		for _, note := range a.Notes {
			n.write(&e.page, note)
		}
		if !n.has("Amend ignores Listed") {
			e.page.listed = a.Listed
		}
		if !n.has("Amend leaves LeaseEnd") {
			e.leaseEnd = now
		}
		n.puts++
		if until := now.Add(a.Keep + n.puts); until.After(e.expires) || !n.has("Amend never shortens") {
			e.expires = until
		}
		return nil
	})
}

func (n *flawedNotebook) unfinished(resumable bool) (list []store.Entry, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(n.entries)) {
		e := n.entries[id]
		found := n.view(id, e)
		abandoned := found.State == store.StateAbandoned || found.State == store.StateLocked && n.has("live leases are listed")
		switch {
		case e.damaged && n.has("damage ends the list"):
			return nil, store.ErrCorruptRecord
		case e.damaged, found.Now.After(e.expires) && !n.has("expired entries are listed"):
		case e.state.HasLock() && n.has("crashes are not listed"), e.page.label == "" && n.has("only labels are listed"):
		case abandoned && (e.page.resumable || n.has("everything is resumable")), !resumable && abandoned,
			found.Listed && (!resumable || n.has("a listed entry is resumable")):
			if n.has("the list has no versions") {
				found.Version = ""
			}
			list = append(list, found)
		}
	}
	return list, nil
}

func (n *flawedNotebook) Unfinished(ctx context.Context, resumable bool) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		const pageSize = 100
		list, err := n.unfinished(resumable)
		if n.stalled && !n.has("a timeout is an empty list") {
			<-ctx.Done()
			err = ctx.Err()
		}
		if err != nil {
			yield(store.Entry{}, err)
			return
		}
		for i := 0; i < len(list) && yield(list[i], nil); {
			switch i++; {
			case i%pageSize != 0:
			case n.has("only one page is listed"):
				return
			case n.has("pages go by offset"):
				list, _ = n.unfinished(resumable)
			}
		}
	}
}
