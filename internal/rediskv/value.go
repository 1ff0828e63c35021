// Package rediskv is the Redis store: the formats of its keys, the scripts that change them, and the way they are sent.
//
// An operation has a main key. Its label and notes, if it has any, are in a second key; see book.go.
// The main key's value is a kind and then, if it is completed, the fingerprint and the record. For the other kinds it is
//
//	owner        16 bytes; with the kind before it, redislock's token
//	version      1 byte; from here on, redislock's metadata
//	keep         8 bytes, big-endian: the holder's CacheDuration in milliseconds
//	fingerprint  32 bytes
//	rest         in versions 3 and 4: 1 byte, and 8 for a sleeper's time to live when it wakes
//	checksum     4 bytes: CRC-32C of all that follows the kind
//
// A lock's key expires after its lease plus keep. So the lease is live, on Redis's own clock,
// while the time to live exceeds keep, and what is left after that is the evidence of a crash.
package rediskv

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/idempotency/idempotency/store"
)

// A kind is the first byte of a value. No two are one bit apart.
type kind byte

// The scripts spell the kinds out too.
const (
	locked    kind = 'L'
	takenOver kind = 'T' // locked, after an abandoned run
	abandoned kind = 'A'
	completed kind = 'R'
)

// A lock has the lowest version that can hold it, and a release refuses one that it does not know.
const (
	versionPlain          = 1
	versionStepped        = 2
	versionResting        = 3
	versionSteppedResting = 4
)

// A rest keeps an abandoned entry off a list.
type rest byte

const (
	noRest   rest = 0
	asleep   rest = 'z'
	unlisted rest = 'u'
)

const (
	tokenSize = 1 + 16
	lockSize  = tokenSize + 1 + 8 + 32 + crc32.Size
	restSize  = 1 + 8
)

var errNewer = fmt.Errorf("%w: it is in the format of a newer release", store.ErrInvalidRecord)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A lock is a value that is not completed, without its kind.
type lock struct {
	owner       [16]byte
	stepped     bool // there is a step's note
	keep        time.Duration
	fingerprint store.Fingerprint
	rest        rest
	awake       time.Duration // it sleeps while its time to live exceeds this
}

func lockOf(c store.Claim, stepped bool) lock {
	return lock{owner: c.Owner, stepped: stepped, keep: c.CacheDuration, fingerprint: c.Fingerprint}
}

func (l lock) value(k kind) []byte {
	version := byte(versionPlain)
	if l.stepped {
		version = versionStepped
	}
	if l.rest != noRest {
		version += versionResting - versionPlain
	}
	b := append(append(make([]byte, 0, lockSize), byte(k)), l.owner[:]...)
	b = binary.BigEndian.AppendUint64(append(b, version), uint64(l.keep.Milliseconds()))
	b = append(b, l.fingerprint[:]...)
	if l.rest != noRest {
		b = binary.BigEndian.AppendUint64(append(b, byte(l.rest)), uint64(l.awake.Milliseconds()))
	}
	return binary.BigEndian.AppendUint32(b, crc32.Checksum(b[1:], castagnoli))
}

func completedValue(fingerprint store.Fingerprint, response []byte) []byte {
	value := make([]byte, 0, 1+len(fingerprint)+len(response))
	return append(append(append(value, byte(completed)), fingerprint[:]...), response...)
}

// An entry is a decoded value.
type entry struct {
	kind     kind
	lock            // only its fingerprint, if completed
	live     bool   // the lease has not ended
	response []byte // if completed
}

func decode(value string, ttl time.Duration) (e entry, err error) {
	b := []byte(value)
	if len(b) < 1+len(e.fingerprint) {
		return entry{}, store.ErrCorruptRecord
	}
	switch e.kind = kind(b[0]); e.kind {
	case completed:
		e.fingerprint, e.response = [32]byte(b[1:]), b[1+len(e.fingerprint):]
		return e, nil
	case locked, takenOver, abandoned:
	default:
		return entry{}, store.ErrCorruptRecord
	}
	end, version := len(b)-crc32.Size, b[tokenSize]
	size := lockSize
	if version >= versionResting {
		size += restSize
	}
	switch {
	case binary.BigEndian.Uint32(b[end:]) != crc32.Checksum(b[1:end], castagnoli):
		return entry{}, store.ErrCorruptRecord
	case version > versionSteppedResting:
		return entry{}, errNewer
	case version < versionPlain || len(b) != size || ttl < 0: // without an expiry there is no lease
		return entry{}, store.ErrInvalidRecord
	}
	millis := func(at int) time.Duration { return time.Duration(binary.BigEndian.Uint64(b[at:])) * time.Millisecond }
	e.owner, e.keep, e.fingerprint = [16]byte(b[1:]), millis(tokenSize+1), [32]byte(b[tokenSize+1+8:])
	e.stepped = version == versionStepped || version == versionSteppedResting
	if version >= versionResting {
		e.rest, e.awake = rest(b[end-restSize]), millis(end-8)
	}
	e.live = e.kind != abandoned && ttl > e.keep
	return e, nil
}

// record is what a claim that does not hold the lock is told.
func (e entry) record() store.Record {
	state := store.StateAbandoned
	if e.kind == completed {
		state = store.StateCompleted
	} else if e.live {
		state = store.StateLocked
	}
	return store.Record{State: state, Fingerprint: e.fingerprint, Response: e.response}
}
