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

// oldIndex is the key of the set in which earlier releases kept the main keys of unfinished functions.
func (p keyspace) oldIndex() string { return string(p) + "resumable" }

// sweepMark is the key that says when the entries of earlier releases were first put into the index.
func (p keyspace) sweepMark() string { return string(p) + "swept" }

const slotMask = 16384 - 1

// indexKeys are the keys of the index: one, or on a Cluster one for each slot, so that a script can change it with an entry.
type indexKeys []string

func (p keyspace) index() string { return string(p) + "index" }

// slotIndexes includes the plain index, which a call may use before the store has found out that the server is sharded.
func (p keyspace) slotIndexes() indexKeys {
	stem := p.index()
	if hashTag(stem) != "" {
		return indexKeys{stem}
	}
	keys := make(indexKeys, slotMask+1)
	keys[crc16(0, stem)&slotMask] = stem
	ofStem := crc16(0, stem+":")
	var digits [16]byte
	for n, missing := int64(0), len(keys)-1; missing > 0; n++ {
		number := strconv.AppendInt(digits[:0], n, 36)
		if slot := crc16(ofStem, number) & slotMask; keys[slot] == "" {
			keys[slot] = stem + ":" + string(number)
			missing--
		}
	}
	return keys
}

// of returns the index for a main key.
func (k indexKeys) of(main string) string {
	if len(k) == 1 {
		return k[0]
	}
	return k[crc16(0, main)&slotMask]
}

// hashTag returns the part of a key by which Redis chooses its slot, or "" if it takes the whole key.
func hashTag(key string) string {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed {
		return tag
	}
	return ""
}

// book is the key of an entry's book. It is in the main key's slot of a Cluster, whatever the prefix.
func (p keyspace) book(id string) string {
	prefix := string(p)
	if !strings.ContainsAny(prefix, "{}") {
		return prefix + "{" + prefix + id + "}" + bookSuffix
	}
	if hashTag(prefix) != "" {
		return prefix + id + bookSuffix
	}
	// Stray braces rule out a hash tag, so Redis hashes the whole key. One number in 16,384 gives the same slot.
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

// idsOf returns the IDs in the main keys among some keys. The keys of a store with a longer prefix have none.
func (p keyspace) idsOf(keys []string) (ids []string) {
	for _, key := range keys {
		if id, ok := strings.CutPrefix(key, string(p)); ok && len(id) == idSize && strings.Trim(id, "0123456789abcdef") == "" {
			ids = append(ids, id)
		}
	}
	return ids
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// pattern is for SCAN's MATCH.
func (p keyspace) pattern() string { return globEscaper.Replace(string(p)) + "*" }
