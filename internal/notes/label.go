package notes

import (
	"context"
	"encoding/binary"
	"sync"
	"time"

	"github.com/idempotency/idempotency/internal/record"
	"github.com/idempotency/idempotency/store"
)

// A Label says what an operation is. It is stored as Started in Unix milliseconds, and then
// each text after its length, all numbers as uvarints. Later versions may add to its end.
type Label struct {
	Started               time.Time // on the server's clock
	Namespace, Scope, Key string
	Method, Path          string // of a request
	Function              string
	Input                 string // the function's, in JSON
	Example               string // the JSON of its zero result, which shows an operator the shape; may be empty
}

const (
	labelName = "label"
	maxPath   = 1 << 10
)

func (l *Label) texts() [8]*string {
	return [...]*string{&l.Namespace, &l.Scope, &l.Key, &l.Method, &l.Path, &l.Function, &l.Input, &l.Example}
}

// Every request needs a label, and the checksum would put a buffer on the stack onto the heap.
var labelBuffers = sync.Pool{New: func() any { return new([512]byte) }}

// Seal returns the Label as a claim carries it.
func (l Label) Seal(ctx context.Context, cipher record.Cipher, id string, fingerprint store.Fingerprint) (string, error) {
	buffer := labelBuffers.Get().(*[512]byte)
	defer labelBuffers.Put(buffer)
	l.Path = l.Path[:min(len(l.Path), maxPath)]
	b := binary.AppendUvarint(record.Begin(buffer[:0]), uint64(l.Started.UnixMilli()))
	for _, text := range l.texts() {
		b = append(binary.AppendUvarint(b, uint64(len(*text))), *text...)
	}
	place := record.Place{ID: id, Fingerprint: fingerprint, Name: labelName}
	b, err := cipher.Seal(ctx, place, place.End(b))
	return string(b), err
}

// OpenLabel returns the Label of an entry, which is zero if it has none.
func OpenLabel(ctx context.Context, cipher record.Cipher, e store.Entry) (l Label, err error) {
	if e.Label == "" {
		return l, nil
	}
	b, err := cipher.Open(ctx, record.Place{ID: e.ID, Fingerprint: e.Fingerprint, Name: labelName}, []byte(e.Label))
	if err != nil {
		return l, err
	}
	started, n := binary.Uvarint(b)
	if n <= 0 {
		return l, record.ErrImpossible
	}
	l.Started, b = time.UnixMilli(int64(started)), b[n:]
	for _, text := range l.texts() {
		size, n := binary.Uvarint(b)
		if n <= 0 || size > uint64(len(b)-n) {
			return Label{}, record.ErrImpossible
		}
		*text, b = string(b[n:n+int(size)]), b[n+int(size):]
	}
	return l, nil
}
