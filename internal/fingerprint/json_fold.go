package fingerprint

import (
	"encoding/binary"
	"math/bits"
	"sync"
	"unicode"
	"unicode/utf8"
)

// foldedPiece returns the first piece of the case-folded name that text begins with, and how much of text
// it has used up. The name ends at a tag, and text has at least a word of bytes.
// Each byte is raised by one, so that the end of a name sorts before a NUL.
func foldedPiece(text []byte) (_ namePiece, size int) {
	v := binary.BigEndian.Uint64(text)
	size = min(bits.LeadingZeros64(v&highs)>>3, pieceSize)
	if size < pieceSize && text[size] < firstTag {
		return foldedUnicodePiece(text)
	}
	v &^= highs
	lower := (v + (0x80-'a')*ones) &^ (v + (0x7F-'z')*ones) & highs
	v = (v - lower>>2 + ones) &^ (^uint64(0) >> (8 * uint(size)))
	return newPiece(v, size == pieceSize), size
}

// A rune that does not fit whole is not used up, and so begins the next piece too.
func foldedUnicodePiece(text []byte) (_ namePiece, size int) {
	var v uint64
	folds, n := foldTable(), 0
	for n < pieceSize && text[size] < firstTag {
		folded := binary.BigEndian.Uint32(text[size:]) // past the table, a rune has four bytes and no case
		r, width := utf8.DecodeRune(text[size:])
		if int(r) < len(folds) {
			folded = folds[r]
		}
		v |= uint64(folded) << 32 >> (8 * uint(n))
		if n += max(bits.LeadingZeros32(^folded), 1); n <= pieceSize {
			size += width
		}
	}
	return newPiece((v+ones)&^(^uint64(0)>>(8*uint(n))), n >= pieceSize), size
}

// foldTable has, for each rune, the UTF-8 of the least of those that strings.EqualFold takes for it.
// unicode.SimpleFold is too slow to call for each letter.
var foldTable = sync.OnceValue(func() *[1 << 17]uint32 {
	var folds [1 << 17]uint32
	for r := range rune(len(folds)) {
		least := r
		for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
			least = min(least, other)
		}
		var encoded [utf8.UTFMax]byte
		utf8.EncodeRune(encoded[:], least)
		folds[r] = binary.BigEndian.Uint32(encoded[:])
	}
	return &folds
})
