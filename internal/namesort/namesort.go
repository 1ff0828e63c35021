// Package namesort sorts the names of a JSON object or a form, whatever a sender has made of them.
// It reads each name once, a piece at a time, and only as far as it takes to tell it from the rest.
// A sort by comparisons would decode a long or common beginning again and again.
package namesort

import (
	"math/bits"
	"slices"
)

const (
	// PieceSize is the number of bytes in a Piece.
	PieceSize = 5

	indexBits = 64 - 8*PieceSize - 1
	goesOn    = 1 << indexBits
)

// A Piece is the next few bytes of a name, in a form that sorts as the names must.
type Piece uint64

// NewPiece makes a Piece of the top PieceSize bytes of v. more is false if the name has ended.
func NewPiece(v uint64, more bool) Piece {
	p := Piece(v &^ (2*goesOn - 1))
	if more {
		p |= goesOn
	}
	return p
}

// An Entry is a name's index below its latest piece, so that plain numbers are all that is sorted.
type Entry uint64

// Index is the name's place before the sort.
func (e Entry) Index() int { return int(e & (goesOn - 1)) }

func (e Entry) ties(other Entry) bool { return e^other < goesOn }

// Sort fills order with the indexes of len(order) names, of which there must be under eight million.
// Equal names keep their order. Each call of next returns the next piece of the name with index i.
func Sort(order []Entry, next func(i int) Piece) {
	for i := range order {
		order[i] = Entry(i)
	}
	if len(order) > 1 {
		settle(order, next)
	}
}

// settle sorts names that are equal so far.
func settle(run []Entry, next func(i int) Piece) {
	for {
		for n, e := range run {
			run[n] = Entry(next(e.Index())) | Entry(e.Index())
		}
		sortEntries(run)
		// A loop, since a call for each piece of two long names would fill the stack.
		if run[0]&goesOn == 0 || !run[0].ties(run[len(run)-1]) {
			break
		}
	}
	for len(run) > 1 {
		n := 1
		for n < len(run) && run[n].ties(run[0]) {
			n++
		}
		if n > 1 && run[0]&goesOn != 0 {
			settle(run[:n], next)
		}
		run = run[n:]
	}
}

// sortEntries splits a long list by the first byte's worth of bits in which its entries differ.
// For a million that takes half the time of slices.Sort.
func sortEntries(list []Entry) {
	if len(list) <= 128 {
		slices.Sort(list)
		return
	}
	if slices.IsSorted(list) {
		return
	}
	var differing Entry
	for _, e := range list {
		differing |= e ^ list[0]
	}
	shift := uint(max(bits.Len64(uint64(differing))-8, 0))
	var next, ends [256]int32 // of each bucket: its first place that is not settled, and its end
	for _, e := range list {
		ends[byte(e>>shift)]++
	}
	for b := 1; b < len(ends); b++ {
		next[b], ends[b] = ends[b-1], ends[b-1]+ends[b]
	}
	start := int32(0)
	for b, end := range ends {
		for next[b] < end {
			for i := next[b]; i < end; i++ { // each swap settles one entry
				home := &next[byte(list[i]>>shift)]
				list[i], list[*home] = list[*home], list[i]
				*home++
			}
		}
		if end-start > 1 {
			sortEntries(list[start:end])
		}
		start = end
	}
}
