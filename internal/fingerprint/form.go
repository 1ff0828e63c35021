package fingerprint

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"maps"
	"net/url"
	"slices"
)

// maxFields is what net/url parses by default. As there, an empty field counts.
const maxFields = 10_000

// A field is a decoded name and what follows it, as offsets, which take less memory than slices.
type field struct{ start, nameEnd, end uint32 }

// appendForm appends a query or URL-encoded form, decoded and sorted by name; values of one
// name keep their order. ok is false, and b unchanged, if the form is malformed or has too many fields.
//
// It does not use url.ParseQuery, whose limits vary with Go's release and with GODEBUG.
func appendForm(b, form []byte) (_ []byte, ok bool) {
	if len(form) == 0 {
		return append(b, readAsForm), true
	}
	most := bytes.Count(form, []byte("&")) + 1
	if most > maxFields || bytes.Contains(form, []byte(";")) { // a separator to some parsers, and an error to Go's
		return b, false
	}
	fields, decoded := make([]field, 0, most), make([]byte, 0, len(form))
	for pair := range bytes.SplitSeq(form, []byte("&")) {
		if len(pair) == 0 {
			continue
		}
		name, _, _ := bytes.Cut(pair, []byte("="))
		start := len(decoded)
		if decoded, ok = appendUnescaped(decoded, name); !ok {
			return b, false
		}
		nameEnd := len(decoded)
		if decoded, ok = appendUnescaped(decoded, pair[len(name):]); !ok { // with its "=": some frameworks tell "a" from "a="
			return b, false
		}
		fields = append(fields, field{uint32(start), uint32(nameEnd), uint32(len(decoded))})
	}

	slices.SortFunc(fields, func(x, y field) int {
		return cmp.Or(bytes.Compare(decoded[x.start:x.nameEnd], decoded[y.start:y.nameEnd]), cmp.Compare(x.end, y.end))
	})
	b = append(append(make([]byte, 0, len(b)+1+len(decoded)+len(decoded)/64+2*len(fields)), b...), readAsForm)
	for _, f := range fields {
		b = appendText(appendText(b, decoded[f.start:f.nameEnd]), decoded[f.nameEnd:f.end])
	}
	return b, true
}

// appendUnescaped is url.QueryUnescape without its copies, which would break the bound on memory.
func appendUnescaped(b, text []byte) (_ []byte, ok bool) {
	for i := 0; i < len(text); i++ {
		c := [1]byte{text[i]}
		switch c[0] {
		case '+':
			c[0] = ' '
		case '%':
			if i += 2; i >= len(text) {
				return b, false
			}
			if _, err := hex.Decode(c[:], text[i-1:i+1]); err != nil {
				return b, false
			}
		}
		b = append(b, c[0])
	}
	return b, true
}

// appendParsedForm is appendForm for a form that net/http has parsed already.
// It has no limit, since no bytes are left to compare instead.
func appendParsedForm(b []byte, form url.Values) []byte {
	b = append(b, readAsForm)
	for _, name := range slices.Sorted(maps.Keys(form)) {
		for _, value := range form[name] {
			b = binary.AppendUvarint(appendText(b, name), uint64(1+len(value)))
			b = append(append(b, '='), value...)
		}
	}
	return b
}
