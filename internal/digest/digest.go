// Package digest takes the two sums that make up a request's fingerprint:
// one of its target, and one of its content. They are a stored format.
package digest

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/idempotency/idempotency/internal/canon"
	"github.com/idempotency/idempotency/internal/jsonhash"
	"github.com/idempotency/idempotency/internal/spool"
)

// maxParsed is the largest JSON document or URL-encoded form that is compared by meaning.
const maxParsed = 10 << 20

// ErrBodyUsed means that too little is left of a body to tell it from another.
var ErrBodyUsed = errors.New("earlier middleware has read the body")

// Target hashes the method, host, path and query.
func Target(r *http.Request) [sha256.Size]byte {
	path, query := sentTarget(r)
	b := canon.AppendText(make([]byte, 0, 256), r.Method)
	b = canon.AppendText(canon.AppendText(b, strings.ToLower(r.Host)), path)
	b, ok := canon.AppendForm(b, []byte(query))
	if !ok {
		b = append(append(b, canon.AsBytes), query...)
	}
	return sha256.Sum256(b)
}

// CustomTarget hashes the method and the program's own name for the target. It never equals
// a sum from Target, which has another byte in the place of canon.AsCustom.
func CustomTarget(method, target string) [sha256.Size]byte {
	b := canon.AppendText(make([]byte, 0, 256), method)
	return sha256.Sum256(append(append(b, 0, 0, canon.AsCustom), target...))
}

// Custom hashes what the program has chosen to stand for the content.
func Custom(b []byte) [sha256.Size]byte { return sumOf([]byte{0, 0, canon.AsCustom}, b) }

// Path returns the path as the client sent it.
func Path(r *http.Request) string {
	path, _ := sentTarget(r)
	return path
}

// sentTarget returns the path and query as the client sent them. Routers rewrite r.URL, but not r.RequestURI.
func sentTarget(r *http.Request) (path, query string) {
	if r.RequestURI == "" { // made in this process
		return r.URL.EscapedPath(), r.URL.RawQuery
	}
	path, query, _ = strings.Cut(r.RequestURI, "?")
	if path != "" && path[0] != '/' {
		if _, rest, absolute := strings.Cut(path, "://"); absolute {
			_, rest, _ = strings.Cut(rest, "/")
			path = "/" + rest
		}
	}
	return path, query
}

// Content hashes the media type, the content coding, and the body: by meaning where
// that is beyond doubt, and otherwise byte for byte. used means that some of the body is missing.
// If the request's context ends while it waits in q, the error is the context's.
func Content(r *http.Request, body *spool.Body, used bool, q *Queue) (sum [sha256.Size]byte, err error) {
	mediaType, coding := canon.ParseMediaType(r.Header["Content-Type"]), canon.Lines(r.Header["Content-Encoding"])
	head := canon.AppendText(canon.AppendText(make([]byte, 0, 128), mediaType.Text), coding)
	empty := body.Size() == 0

	// The tail of a form is still a form, but whole JSON that is shorter than declared has only been rewritten.
	if coding == "" && !empty && (!used || mediaType.Reading == canon.AsJSON) {
		if sum, ok, err := meaningSum(r.Context(), head, mediaType, body, q); ok || err != nil {
			return sum, err
		}
	}
	// What earlier middleware has parsed is all that the handler will see.
	switch form := r.MultipartForm; {
	case !empty && body.Size() == r.ContentLength:
	case (mediaType.Reading == canon.AsMultipart || mediaType.AsSent) && form != nil && len(form.Value)+len(form.File) > 0:
		b, err := canon.AppendParsedMultipart(head, form)
		if err != nil {
			return sum, fmt.Errorf("%w: %w", spool.ErrDisk, err)
		}
		return sha256.Sum256(b), nil
	case (mediaType.Reading == canon.AsForm || mediaType.AsSent) && empty && len(r.PostForm) > 0:
		return sha256.Sum256(canon.AppendParsedForm(head, r.PostForm)), nil
	case used && (empty || coding == ""): // a small body can shrink when it is decompressed
		return sum, ErrBodyUsed
	}
	return bytesSum(canon.AppendText(append(head, canon.AsBytes), mediaType.Boundary), body)
}

// meaningSum reports false if the body has no meaning that we are sure of.
func meaningSum(ctx context.Context, head []byte, mediaType canon.MediaType, body *spool.Body, q *Queue) (sum [sha256.Size]byte, ok bool, err error) {
	if mediaType.Reading == canon.AsMultipart { // which is read as a stream, and so does not queue
		reader := body.Reader()
		b, ok := canon.AppendMultipart(head, &reader, mediaType.Boundary)
		return sha256.Sum256(b), ok, nil
	}
	if mediaType.Reading == canon.AsBytes || body.Size() > maxParsed {
		return sum, false, nil
	}
	data, inMemory := body.Bytes()
	if !inMemory {
		lane := q.laneFor(body.Size())
		if err := lane.enter(ctx); err != nil {
			return sum, false, err
		}
		defer lane.leave()
		reader := body.Reader()
		data = make([]byte, body.Size())
		if _, err := io.ReadFull(&reader, data); err != nil {
			return sum, false, err
		}
	}
	if mediaType.Reading == canon.AsJSON {
		sum, ok = jsonhash.Sum(append(head, canon.AsJSON), data)
		return sum, ok, nil
	}
	b, ok := canon.AppendForm(head, data)
	return sha256.Sum256(b), ok && utf8.Valid(data), nil
}

func bytesSum(head []byte, body *spool.Body) (sum [sha256.Size]byte, err error) {
	if data, inMemory := body.Bytes(); inMemory {
		return sumOf(head, data), nil
	}
	h, reader := sha256.New(), body.Reader()
	h.Write(append([]byte(nil), head...)) // a copy, or head would be on the heap for every request
	_, err = io.Copy(h, &reader)
	return [sha256.Size]byte(h.Sum(nil)), err
}

func sumOf(head, data []byte) (sum [sha256.Size]byte) {
	h := sha256.New()
	h.Write(head)
	h.Write(data)
	h.Sum(sum[:0])
	return sum
}
