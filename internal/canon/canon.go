// Package canon puts the parts of a request into the canonical forms that its fingerprint
// is taken from. The forms are a stored format. Each is self-delimiting, or comes last.
package canon

import (
	"encoding/binary"
	"mime"
	"strings"
)

// How the bytes that follow were read. The values are stored.
const (
	AsBytes     = 'b'
	AsJSON      = 'j'
	AsForm      = 'f'
	AsMultipart = 'm'
	AsCustom    = 'c'
)

// AppendText appends text behind its length, so that no choice of separators can confuse two lists.
func AppendText[T string | []byte](b []byte, text T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

// withRoom is slices.Grow without its excess, which is a second allocation under the race detector.
func withRoom[T any](s []T, n int) []T {
	if n <= cap(s)-len(s) {
		return s
	}
	return append(make([]T, 0, len(s)+n), s...)
}

// A MediaType is a Content-Type, less what makes no difference.
type MediaType struct {
	Text     string // the type and its remaining parameters, or else the header as it was sent
	Reading  byte   // AsJSON, AsForm, AsMultipart or AsBytes
	Boundary string // of a multipart type
	AsSent   bool   // the header is malformed, repeated or too long, and other parsers may still make something of it
}

// maxMediaType is the longest Content-Type that is parsed. Each parameter costs far more than its bytes.
const maxMediaType = 4 << 10

// ParseMediaType reads the lines of a Content-Type header.
func ParseMediaType(lines []string) MediaType {
	if len(lines) != 1 || len(lines[0]) > maxMediaType {
		return MediaType{Text: Lines(lines), Reading: AsBytes, AsSent: len(lines) > 0}
	}
	switch lines[0] { // the usual ones, without mime's allocations
	case "application/json", "application/json; charset=utf-8", "application/json; charset=UTF-8", "application/json;charset=UTF-8":
		return MediaType{Text: "application/json", Reading: AsJSON}
	case "application/x-www-form-urlencoded", "application/x-www-form-urlencoded; charset=UTF-8":
		return MediaType{Text: "application/x-www-form-urlencoded", Reading: AsForm}
	}
	name, params, err := mime.ParseMediaType(lines[0])
	if err != nil {
		return MediaType{Text: lines[0], Reading: AsBytes, AsSent: true}
	}

	t := MediaType{Reading: AsBytes}
	if strings.HasPrefix(name, "multipart/") {
		t.Boundary = params["boundary"]
	}
	delete(params, "boundary")
	charset := strings.ToLower(params["charset"])
	isUTF8 := charset == "" || charset == "utf-8"
	if params["charset"] = charset; isUTF8 {
		delete(params, "charset")
	}
	switch {
	case name == "application/json" || strings.HasSuffix(name, "+json"):
		// In another charset, an escape and the bytes that we would take it for are different letters.
		if isUTF8 {
			t.Reading = AsJSON
		}
	case name == "application/x-www-form-urlencoded":
		t.Reading = AsForm
	case name == "multipart/form-data":
		t.Reading = AsMultipart
	}
	if t.Text = mime.FormatMediaType(name, params); t.Text == "" {
		return MediaType{Text: lines[0], Reading: AsBytes, AsSent: true}
	}
	return t
}

// Lines joins the lines of a header that is compared as it was sent.
func Lines(lines []string) string { return strings.Join(lines, "\n") }
