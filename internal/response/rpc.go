package response

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// gRPC, gRPC-Web and Connect's streams answer 200 whatever happens, and put the call's code in a
// header, a trailer or the body's last frame. This file finds the HTTP status that the code stands for.

// rpcCodes are Connect's names for gRPC's codes, in order.
var rpcCodes = []string{
	"ok", "canceled", "unknown", "invalid_argument", "deadline_exceeded", "not_found", "already_exists", "permission_denied", "resource_exhausted",
	"failed_precondition", "aborted", "out_of_range", "unimplemented", "internal", "unavailable", "data_loss", "unauthenticated",
}

// statusOfCode takes a code's name or number. As for a client, one that it does not know is a failure.
func statusOfCode(code string) int {
	if n, err := strconv.Atoi(strings.TrimSpace(code)); err == nil && 0 <= n && n < len(rpcCodes) {
		code = rpcCodes[n]
	}
	switch code {
	case "ok":
		return http.StatusOK
	case "invalid_argument", "not_found", "already_exists", "permission_denied", "failed_precondition", "out_of_range", "unauthenticated":
		return http.StatusBadRequest
	case "canceled", "resource_exhausted", "aborted": // these invite a retry
		return http.StatusTooManyRequests
	}
	return http.StatusInternalServerError
}

// grpcStatus returns the worst status that a Grpc-Status header or trailer stands for, or 0 if there is none.
func grpcStatus(h http.Header) (status int) {
	for name, values := range h {
		if strings.EqualFold(strings.TrimPrefix(name, http.TrailerPrefix), "Grpc-Status") {
			for _, code := range values {
				status = max(status, statusOfCode(code))
			}
		}
	}
	return status
}

// A frame is a byte of flags, a length in four bytes, and that much payload.
const (
	frameHead      = 5
	compressedFlag = 0x01
	connectEndFlag = 0x02
	grpcWebEndFlag = 0x80

	maxEndFrame = 1 << 20
)

// A frameReader follows a body as it is written, and keeps only its last frame, which has the code.
type frameReader struct {
	endFlag     byte
	isText      bool   // the frames are in base64
	bodyCoding  string // of the whole body, whose frames can then be read only at its end
	frameCoding string

	text  []byte // base64 that is short of a group of four
	skip  int64  // what is left of the current message
	frame []byte // the next frame's head, or the last frame
	lost  bool   // the body is not what its type says
}

// newFrameReader returns nil for a response that has no code in its body.
func newFrameReader(header http.Header) *frameReader {
	var f frameReader
	switch mediaType := strings.ToLower(header.Get("Content-Type")); {
	case strings.HasPrefix(mediaType, "application/grpc-web"):
		f.endFlag, f.frameCoding = grpcWebEndFlag, header.Get("Grpc-Encoding")
		f.isText = strings.HasPrefix(mediaType, "application/grpc-web-text")
	case strings.HasPrefix(mediaType, "application/connect+"):
		f.endFlag, f.frameCoding = connectEndFlag, header.Get("Connect-Content-Encoding")
	default:
		return nil
	}
	if f.bodyCoding = canonical(header.Get("Content-Encoding")); f.bodyCoding == "identity" {
		f.bodyCoding = ""
	}
	return new(f)
}

// Write never fails.
func (f *frameReader) Write(p []byte) (int, error) {
	switch {
	case f.bodyCoding != "":
	case f.isText:
		f.followText(p)
	default:
		f.follow(p)
	}
	return len(p), nil
}

// followText decodes group by group, since each flush may end in padding.
func (f *frameReader) followText(p []byte) {
	for _, c := range p {
		if c == '\r' || c == '\n' {
			continue
		}
		if f.text = append(f.text, c); len(f.text) == 4 {
			var group [3]byte
			n, err := base64.StdEncoding.Decode(group[:], f.text)
			f.text, f.lost = f.text[:0], f.lost || err != nil
			f.follow(group[:n])
		}
	}
}

func (f *frameReader) follow(p []byte) {
	for len(p) > 0 && !f.lost {
		switch {
		case f.skip > 0:
			n := min(f.skip, int64(len(p)))
			f.skip, p = f.skip-n, p[n:]
		case f.atEnd():
			f.frame, p = append(f.frame, p...), nil
			f.lost = len(f.frame) > maxEndFrame
		default:
			if f.frame, p = append(f.frame, p[0]), p[1:]; len(f.frame) == frameHead && !f.atEnd() {
				f.skip, f.frame = int64(binary.BigEndian.Uint32(f.frame[1:])), f.frame[:0]
			}
		}
	}
}

// atEnd reports whether the last frame has begun. f may be nil.
func (f *frameReader) atEnd() bool {
	return f != nil && !f.lost && len(f.frame) > 0 && f.frame[0]&f.endFlag != 0
}

// status returns the status that the last frame stands for, or 0 if there is none. kept is as much of the body
// as the Writer has. ok is false if there may be a code that cannot be read.
func (f *frameReader) status(kept []byte) (status int, ok bool) {
	if coding := f.bodyCoding; coding != "" {
		body, err := open(coding, kept)
		if f.bodyCoding = ""; err == nil {
			_, err = io.Copy(f, body)
		}
		f.lost = f.lost || err != nil
	}
	if !f.atEnd() {
		return 0, !f.lost && f.skip == 0 && len(f.frame) == 0
	}
	if len(f.frame) < frameHead || int64(len(f.frame)-frameHead) != int64(binary.BigEndian.Uint32(f.frame[1:])) {
		return 0, false
	}
	payload := f.frame[frameHead:]
	if f.frame[0]&compressedFlag != 0 {
		plain, err := open(canonical(f.frameCoding), payload)
		if err == nil {
			payload, err = io.ReadAll(io.LimitReader(plain, maxEndFrame))
		}
		if err != nil || len(payload) == maxEndFrame {
			return 0, false
		}
	}
	if f.endFlag == connectEndFlag {
		return statusOfEndOfStream(payload)
	}
	trailers := http.Header{}
	for line := range bytes.Lines(payload) {
		name, value, _ := strings.Cut(string(line), ":")
		trailers.Add(strings.TrimSpace(name), value)
	}
	return grpcStatus(trailers), true
}

func statusOfEndOfStream(payload []byte) (status int, ok bool) {
	var end struct{ Error *struct{ Code string } }
	if err := json.Unmarshal(payload, &end); err != nil || end.Error == nil {
		return 0, err == nil
	}
	if !slices.Contains(rpcCodes[1:], end.Error.Code) {
		return http.StatusInternalServerError, true
	}
	return statusOfCode(end.Error.Code), true
}
