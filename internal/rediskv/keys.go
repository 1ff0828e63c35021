package rediskv

import (
	"strconv"
	"strings"
)

// A keyspace is a prefix. Every key begins with it, since an ACL may allow no others.
type keyspace string

const (
	bookSuffix = ":notes"
	idSize     = 32
)

func (p keyspace) main(id string) string { return string(p) + id }

// index is the key of a set: the main keys of the resumable entries that are unfinished, and some that no longer are.
func (p keyspace) index() string { return string(p) + "resumable" }

// book is the key of an entry's book. It is in the main key's slot of a Cluster, whatever the prefix.
func (p keyspace) book(id string) string {
	prefix := string(p)
	if !strings.ContainsAny(prefix, "{}") {
		return prefix + "{" + prefix + id + "}" + bookSuffix
	}
	_, tag, _ := strings.Cut(prefix, "{")
	if strings.Index(tag, "}") > 0 {
		return prefix + id + bookSuffix
	}
	// Stray braces rule out a hash tag, so Redis hashes the whole key. One number in 16,384 gives the same slot.
	const slotMask = 16384 - 1
	ofMain := crc16(0, prefix+id)
	ofStem := crc16(ofMain, bookSuffix)
	var digits [16]byte
	for n := int64(0); ; n++ {
		if number := strconv.AppendInt(digits[:0], n, 36); (crc16(ofStem, number)^ofMain)&slotMask == 0 {
			return prefix + id + bookSuffix + string(number)
		}
	}
}

// crc16 continues the checksum from which Redis takes a key's slot: CRC-16/XMODEM.
func crc16[T string | []byte](crc uint16, text T) uint16 {
	for i := range len(text) {
		x := crc>>8 ^ uint16(text[i])
		x ^= x >> 4
		crc = crc<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return crc
}

// parse returns the ID in a main key or a book's key. The keys of a store with a longer prefix are neither.
func (p keyspace) parse(key string) (id string, isBook, ok bool) {
	rest, ok := strings.CutPrefix(key, string(p))
	rest = strings.TrimPrefix(rest, "{"+string(p))
	if !ok || len(rest) < idSize || strings.Trim(rest[:idSize], "0123456789abcdef") != "" {
		return "", false, false
	}
	id = rest[:idSize]
	isBook = key != p.main(id)
	return id, isBook, !isBook || key == p.book(id)
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// pattern is for SCAN's MATCH.
func (p keyspace) pattern(booksOnly bool) string {
	pattern := globEscaper.Replace(string(p)) + "*"
	if booksOnly {
		pattern += bookSuffix + "*"
	}
	return pattern
}
