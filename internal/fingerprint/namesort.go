package fingerprint

import "slices"

// This file sorts the names of a JSON object, whatever a sender has made of them.
// It reads each name once, a piece at a time, and only as far as it takes to tell it from the rest.
// A sort by comparisons would decode a long or common beginning again and again.

const (
	// pieceSize is the number of bytes in a namePiece.
	pieceSize = 5

	indexBits = 64 - 8*pieceSize - 1
	goesOn    = 1 << indexBits
)

// A namePiece is the next few bytes of a name, in a form that sorts as the names must.
type namePiece uint64

// newPiece makes a namePiece of the top pieceSize bytes of v. more is false if the name has ended.
func newPiece(v uint64, more bool) namePiece {
	p := namePiece(v &^ (2*goesOn - 1))
	if more {
		p |= goesOn
	}
	return p
}

// A sortEntry is a name's index below its latest piece, so that plain numbers are all that is sorted.
type sortEntry uint64

// Index is the name's place before the sort.
func (e sortEntry) Index() int { return int(e & (goesOn - 1)) }

func (e sortEntry) ties(other sortEntry) bool { return e^other < goesOn }

// sortByName fills order with the indexes of len(order) names, of which there must be under eight million.
// Equal names keep their order. Each call of next returns the next piece of the name with index i.
func sortByName(order []sortEntry, next func(i int) namePiece) {
	for i := range order {
		order[i] = sortEntry(i)
	}
	if len(order) > 1 {
		settle(order, next)
	}
}

// settle sorts names that are equal so far.
func settle(run []sortEntry, next func(i int) namePiece) {
	for {
		for n, e := range run {
			run[n] = sortEntry(next(e.Index())) | sortEntry(e.Index())
		}
		slices.Sort(run)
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
