package idempotency_test

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testenv"
)

const fpMiB = 1 << 20

// An fpRequest goes on the wire as it is written, which no HTTP client would allow.
type fpRequest struct {
	method, host, target string // POST, shop.test and /pay by default
	headers              []string
	body                 string
	chunked              bool
}

func fpBody(mediaType, body string) fpRequest {
	return fpRequest{headers: []string{"Content-Type: " + mediaType}, body: body}
}

func fpAt(target string) fpRequest { return fpRequest{target: target} }
func fpJSON(body string) fpRequest { return fpBody("application/json", body) }
func fpForm(body string) fpRequest { return fpBody("application/x-www-form-urlencoded", body) }

func fpUpload(boundary string, parts ...string) fpRequest {
	var body string
	for _, part := range parts {
		body += "--" + boundary + "\r\n" + part + "\r\n"
	}
	return fpBody("multipart/form-data; boundary="+boundary, body+"--"+boundary+"--\r\n")
}

func fpField(name, value string, headers ...string) string {
	return fpPart(`name="`+name+`"`, value, headers...)
}

func fpFile(filename, content string, headers ...string) string {
	return fpPart(`name="file"; filename="`+filename+`"`, content, headers...)
}

func fpPart(params, content string, headers ...string) string {
	return strings.Join(append([]string{"Content-Disposition: form-data; " + params}, headers...), "\r\n") + "\r\n\r\n" + content
}

func (r fpRequest) with(header string) fpRequest {
	r.headers = append([]string{header}, r.headers...)
	return r
}

func (r fpRequest) inChunks() fpRequest {
	r.chunked = true
	return r
}

func (r fpRequest) endingIn(end string) fpRequest {
	r.body = strings.TrimSuffix(r.body, "--\r\n") + end
	return r
}

func (r fpRequest) wire(key string) string {
	framing, body := "Content-Length: "+strconv.Itoa(len(r.body)), r.body
	if r.chunked {
		if framing, body = "Transfer-Encoding: chunked", "0\r\n\r\n"; r.body != "" {
			body = fmt.Sprintf("%x\r\n%s\r\n%s", len(r.body), r.body, body)
		}
	}
	lines := []string{
		cmp.Or(r.method, http.MethodPost) + " " + cmp.Or(r.target, "/pay") + " HTTP/1.1",
		"Host: " + cmp.Or(r.host, "shop.test"), "Idempotency-Key: " + key, framing,
	}
	return strings.Join(append(lines, r.headers...), "\r\n") + "\r\n\r\n" + body
}

// An fpServer counts its handler's runs.
type fpServer struct {
	address    string
	runs, keys atomic.Int32
}

type fpSetup struct {
	cfg     idempotency.Config
	earlier func(http.ResponseWriter, *http.Request) // what middleware before ours does
	outer   func(http.Handler) http.Handler
	handler http.HandlerFunc // by default it answers with the number of its run
}

func fpServe(t *testing.T, setup fpSetup) *fpServer {
	t.Helper()
	s := new(fpServer)
	setup.cfg.Scope, setup.cfg.Logger = cmp.Or(setup.cfg.Scope, idempotency.ScopeGlobal), slog.New(slog.DiscardHandler)
	if setup.cfg.Store == nil {
		setup.cfg.Store = idempotency.NewMemoryStore()
	}
	mw, err := idempotency.New(setup.cfg)
	require.NoError(t, err)
	h := mw.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if run := s.runs.Add(1); setup.handler == nil {
			fmt.Fprint(w, "run ", run)
		} else {
			setup.handler(w, r)
		}
	}))
	if setup.outer != nil {
		h = setup.outer(h)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if setup.earlier != nil {
			setup.earlier(w, r)
		}
		h.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	s.address = server.Listener.Addr().String()
	return s
}

// An fpAnswer has the status 0 if the server hung up.
type fpAnswer struct {
	status       int
	replayed     bool
	body         string
	Code, Detail string
}

func (s *fpServer) sendRaw(t *testing.T, wire string) (a fpAnswer) {
	t.Helper()
	conn, err := net.Dial("tcp", s.address)
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	go func() { _, _ = io.WriteString(conn, wire) }() // a refusal may come before the server has read it all
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return a
	}
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	if resp.Header.Get("Content-Type") == "application/problem+json" {
		require.NoError(t, json.Unmarshal(body, &a))
	}
	a.status, a.replayed, a.body = resp.StatusCode, resp.Header.Get("Idempotency-Replayed") != "", string(body)
	return a
}

func (s *fpServer) newKey() string { return strconv.Itoa(int(s.keys.Add(1))) }

func (s *fpServer) send(t *testing.T, r fpRequest) fpAnswer {
	t.Helper()
	return s.sendRaw(t, r.wire(s.newKey()))
}

// What differs between two requests.
const (
	fpNothing = ""
	fpTarget  = "target"
	fpContent = "content"
	fpBoth    = "target and content"
)

type fpPairs map[string][2]fpRequest

// check sends each pair under one key, and then the first again, which a 422 must not have harmed.
func (s *fpServer) check(t *testing.T, differs string, pairs fpPairs) {
	t.Helper()
	for name, pair := range pairs {
		t.Run(name, func(t *testing.T) {
			key, runs := s.newKey(), s.runs.Load()
			first := s.sendRaw(t, pair[0].wire(key))
			require.Equal(t, fpAnswer{status: http.StatusOK, body: first.body}, first)
			replay := fpAnswer{status: http.StatusOK, replayed: true, body: first.body}

			if second := s.sendRaw(t, pair[1].wire(key)); differs == fpNothing {
				assert.Equal(t, replay, second)
			} else {
				assert.Equal(t, http.StatusUnprocessableEntity, second.status)
				assert.Equal(t, idempotency.ErrMismatch.Code, second.Code)
				for _, half := range []string{fpTarget, fpContent} {
					assert.Equal(t, strings.Contains(differs, half), strings.Contains(second.Detail, half), second.Detail)
				}
				assert.Equal(t, replay, s.sendRaw(t, pair[0].wire(key)))
			}
			assert.Equal(t, runs+1, s.runs.Load(), "runs")
		})
	}
}

// refuses checks that a request does not run, and that its key stays free for next.
func (s *fpServer) refuses(t *testing.T, want *idempotency.Error, wire func(key string) string, next fpRequest) fpAnswer {
	t.Helper()
	key, runs := s.newKey(), s.runs.Load()
	a := s.sendRaw(t, wire(key))
	assert.Equal(t, want.Status, a.status)
	assert.Equal(t, want.Code, a.Code)
	assert.Equal(t, runs, s.runs.Load(), "runs")
	assert.Equal(t, http.StatusOK, s.sendRaw(t, next.wire(key)).status)
	assert.Equal(t, runs+1, s.runs.Load(), "runs")
	return a
}

func TestFingerprintTarget(t *testing.T) {
	s := fpServe(t, fpSetup{})
	s.check(t, fpNothing, fpPairs{
		"host's letter case": {{host: "shop.test"}, {host: "SHOP.Test"}},
		"absolute form":      {fpAt("/pay?a=1"), fpAt("http://shop.test/pay?a=1")},
		"absolute root":      {fpAt("/"), fpAt("http://shop.test")},
		"order of names":     {fpAt("/pay?a=1&b=2&a=3"), fpAt("/pay?b=2&a=1&a=3")},
		"plus for space":     {fpAt("/pay?a+b=c+d"), fpAt("/pay?a%20b=c%20d")},
		"escapes in a query": {fpAt("/pay?a=%2f"), fpAt("/pay?%61=/")},
		"empty query":        {fpAt("/pay"), fpAt("/pay?")},
		"malformed query":    {fpAt("/pay?a=%zz"), fpAt("/pay?a=%zz")},
		"other headers":      {fpAt("/pay").with("Accept: text/html"), fpAt("/pay").with("User-Agent: retry")},
	})
	s.check(t, fpTarget, fpPairs{
		"method":                {{method: http.MethodPost}, {method: http.MethodPut}},
		"host":                  {{host: "a.shop.test"}, {host: "b.shop.test"}},
		"port":                  {{host: "shop.test:1"}, {host: "shop.test:2"}},
		"path":                  {fpAt("/pay/1"), fpAt("/pay/2")},
		"path's letter case":    {fpAt("/pay"), fpAt("/Pay")},
		"trailing slash":        {fpAt("/pay"), fpAt("/pay/")},
		"escaped slash":         {fpAt("/a/b"), fpAt("/a%2Fb")},
		"escapes in a path":     {fpAt("/pay"), fpAt("/p%61y")},
		"dots in a path":        {fpAt("/pay"), fpAt("/x/../pay")},
		"URL in a path":         {fpAt("/to/http://a/pay"), fpAt("/to/http://b/pay")},
		"path or query":         {fpAt("/pay?a=1"), fpAt("/pay%3Fa=1")},
		"value":                 {fpAt("/pay?a=1"), fpAt("/pay?a=2")},
		"name's letter case":    {fpAt("/pay?a=1"), fpAt("/pay?A=1")},
		"order of values":       {fpAt("/pay?a=1&a=2"), fpAt("/pay?a=2&a=1")},
		"order under an escape": {fpAt("/pay?a=1&%61=2"), fpAt("/pay?%61=2&a=1")},
		"repeated value":        {fpAt("/pay?a=1"), fpAt("/pay?a=1&a=1")},
		"empty value or none":   {fpAt("/pay?a="), fpAt("/pay?a")},
		"escaped plus":          {fpAt("/pay?a=+"), fpAt("/pay?a=%2B")},
		"escaped ampersand":     {fpAt("/pay?a=1&b=2"), fpAt("/pay?a=1%26b=2")},
		"escaped equals sign":   {fpAt("/pay?a=b=c"), fpAt("/pay?a%3Db=c")},
		"malformed value":       {fpAt("/pay?a=%zz"), fpAt("/pay?a=%zy")},
		"malformed, reordered":  {fpAt("/pay?a=%zz&b=1"), fpAt("/pay?b=1&a=%zz")},
		"semicolon, reordered":  {fpAt("/pay?a=1;b=2&b=3"), fpAt("/pay?b=3&a=1;b=2")},
	})
	s.check(t, fpBoth, fpPairs{"query or body": {fpAt("/pay?a=1"), fpForm("a=1")}})

	stripped := fpServe(t, fpSetup{outer: func(h http.Handler) http.Handler {
		mux := http.NewServeMux()
		mux.Handle("/eu/", http.StripPrefix("/eu", h))
		mux.Handle("/us/", http.StripPrefix("/us", h))
		return mux
	}})
	stripped.check(t, fpTarget, fpPairs{"stripped prefix": {fpAt("/eu/pay"), fpAt("/us/pay")}})

	inProcess := fpServe(t, fpSetup{earlier: func(_ http.ResponseWriter, r *http.Request) { r.RequestURI = "" }})
	inProcess.check(t, fpNothing, fpPairs{"order without RequestURI": {fpAt("/pay?a=1&b=2"), fpAt("/pay?b=2&a=1")}})
	inProcess.check(t, fpTarget, fpPairs{
		"path without RequestURI":  {fpAt("/a/b"), fpAt("/a%2Fb")},
		"query without RequestURI": {fpAt("/pay?a=1"), fpAt("/pay?a=2")},
	})
}

const fpAB, fpBA = `{"a":1,"b":2}`, `{"b":2,"a":1}`

func TestFingerprintMediaType(t *testing.T) {
	s, gzip := fpServe(t, fpSetup{}), "Content-Encoding: gzip"
	s.check(t, fpNothing, fpPairs{
		"letter case":         {fpJSON(fpAB), fpBody("Application/JSON", fpBA)},
		"charset":             {fpJSON(fpAB), fpBody(`application/json ;  CHARSET="Utf-8"`, fpBA)},
		"charset of text":     {fpBody("text/plain", "a"), fpBody("text/plain;charset=UTF-8", "a")},
		"order of parameters": {fpBody("text/csv; a=1; b=2", "a"), fpBody(`text/csv;B="2";a=1`, "a")},
		"framing":             {fpJSON(fpAB), fpJSON(fpBA).inChunks()},
		"framing of nothing":  {fpForm(""), fpForm("").inChunks()},
		"encoded":             {fpJSON(fpAB).with(gzip), fpJSON(fpAB).with(gzip)},
	})
	s.check(t, fpContent, fpPairs{
		"type":                 {fpJSON(fpAB), fpBody("text/plain", fpAB)},
		"type or none":         {fpJSON(fpAB), {body: fpAB}},
		"type without a body":  {fpJSON(""), fpForm("")},
		"two kinds of JSON":    {fpJSON(fpAB), fpBody("application/merge-patch+json", fpAB)},
		"another charset":      {fpBody("text/plain", "é"), fpBody("text/plain; charset=iso-8859-1", "é")},
		"parameter":            {fpBody("application/json; v=1", fpAB), fpBody("application/json; v=2", fpAB)},
		"case within a value":  {fpBody("application/soap+xml; action=pay", ""), fpBody("application/soap+xml; action=Pay", "")},
		"malformed types":      {fpBody("text/plain; a", "a"), fpBody("text/plain; b", "a")},
		"second type":          {fpJSON(fpAB), fpJSON(fpAB).with("Content-Type: application/json")},
		"encoding or none":     {fpJSON(fpAB), fpJSON(fpAB).with(gzip)},
		"two encodings":        {fpJSON(fpAB).with(gzip), fpJSON(fpAB).with("Content-Encoding: br")},
		"encoded twice":        {fpJSON(fpAB).with(gzip), fpJSON(fpAB).with(gzip).with(gzip)},
		"space in an encoding": {fpJSON(fpAB).with(gzip), fpJSON(fpAB).with("Content-Encoding: g zip")},
		"encoded, reordered":   {fpJSON(fpAB).with(gzip), fpJSON(fpBA).with(gzip)},
		"text, reordered":      {fpBody("text/plain", fpAB), fpBody("text/plain", fpBA)},
		"no type, reordered":   {{body: fpAB}, {body: fpBA}},
		"body or none":         {{}, {body: "\x00"}},
	})
}

func TestFingerprintJSON(t *testing.T) {
	s := fpServe(t, fpSetup{})
	nested := func(depth int, doc string) fpRequest {
		return fpJSON(strings.Repeat("[", depth-1) + doc + strings.Repeat("]", depth-1))
	}
	const latin1 = "application/json; charset=iso-8859-1"
	s.check(t, fpNothing, fpPairs{
		"member order": {fpJSON(`{"x":` + fpAB + `,"y":[` + fpAB + `]}`), fpJSON(`{"y":[` + fpBA + `],"x":` + fpBA + `}`)},
		"white space":  {fpJSON(fpAB), fpJSON("{\r\n\t\"a\" : 1, \"b\": 2\n}\n")},
		"escapes":      {fpJSON(`{"é":"/😀\n"}`), fpJSON(`{"\u00E9":"\/\ud83d\ude00\u000a"}`)},
		"+json":        {fpBody("application/vnd.api+json", fpAB), fpBody("application/vnd.api+json", fpBA)},
		"256 deep":     {nested(256, fpAB), nested(256, fpBA)},
		"257 deep":     {nested(257, fpAB), nested(257, fpAB)},
		"malformed":    {fpJSON(`{"a":`), fpJSON(`{"a":`)},
		"empty":        {fpJSON(""), fpJSON("")},
	})
	s.check(t, fpContent, fpPairs{
		"value":                     {fpJSON(`{"amount":100}`), fpJSON(`{"amount":101}`)},
		"array order":               {fpJSON(`[1,2]`), fpJSON(`[2,1]`)},
		"order of equal names":      {fpJSON(`{"a":1,"a":2}`), fpJSON(`{"a":2,"a":1}`)},
		"order of folded names":     {fpJSON(`{"sku":1,"ſKU":2}`), fpJSON(`{"ſKU":2,"sku":1}`)},
		"past a float's precision":  {fpJSON(`9007199254740992`), fpJSON(`9007199254740993`)},
		"number as written":         {fpJSON(`[1]`), fpJSON(`[1.0]`)},
		"null or absent":            {fpJSON(`{"a":null}`), fpJSON(`{}`)},
		"malformed, spaced":         {fpJSON(`{"a":1,}`), fpJSON(`{"a": 1,}`)},
		"second document":           {fpJSON(fpAB + `1`), fpJSON(fpAB + `2`)},
		"byte order mark":           {fpJSON(fpAB), fpJSON("\uFEFF" + fpAB)},
		"invalid UTF-8":             {fpJSON("\"\xff\""), fpJSON("\"\xfe\"")},
		"invalid UTF-8, spaced":     {fpJSON("\"\xff\""), fpJSON(" \"\xff\"")},
		"lone surrogate":            {fpJSON(`"\ud800"`), fpJSON(`"\ufffd"`)},
		"lone surrogate, respelled": {fpJSON(`"\ud800"`), fpJSON(`"\uD800"`)},
		"escape in another charset": {fpBody(latin1, `"é"`), fpBody(latin1, `"\u00e9"`)},
		"257 deep, reordered":       {nested(257, fpAB), nested(257, fpBA)},
		"its own canonical form":    {fpJSON(`"a"`), fpJSON("\xf5a")},
	})
}

func TestFingerprintForm(t *testing.T) {
	s := fpServe(t, fpSetup{})
	s.check(t, fpNothing, fpPairs{
		"order of names": {fpForm("a=1&b=2&a=3"), fpForm("b=2&a=1&a=3")},
		"escapes":        {fpForm("a=b+c&d=é"), fpForm("%61=b%20c&d=%C3%a9")},
		"malformed":      {fpForm("a=%"), fpForm("a=%")},
	})
	s.check(t, fpContent, fpPairs{
		"value":                    {fpForm("a=1"), fpForm("a=2")},
		"order of values":          {fpForm("a=1&a=2"), fpForm("a=2&a=1")},
		"escaped ampersand":        {fpForm("a=1&b=2"), fpForm("a=1%26b=2")},
		"final line break":         {fpForm("a=1"), fpForm("a=1\n")},
		"escaped invalid UTF-8":    {fpForm("a=%ff"), fpForm("a=%fe")},
		"malformed, reordered":     {fpForm("a=%&b=2"), fpForm("b=2&a=%")},
		"invalid UTF-8, reordered": {fpForm("a=\xff&b=2"), fpForm("b=2&a=\xff")},
	})
}

func TestFingerprintMultipart(t *testing.T) {
	s := fpServe(t, fpSetup{})
	a, b, file := fpField("a", "1"), fpField("b", "2"), fpFile("a.txt", "text", "Content-Type: text/plain")
	one := func(part string) fpRequest { return fpUpload("B", part) }
	s.check(t, fpNothing, fpPairs{
		"boundary":          {fpUpload("B", a, file), fpUpload("other", a, file)},
		"order of names":    {fpUpload("B", a, b, file), fpUpload("B", file, b, a)},
		"spelling of heads": {one(file), one("content-type: Text/Plain; charset=utf-8\r\ncontent-disposition: form-data;filename=a.txt;name=file\r\n\r\ntext")},
		"no last CRLF":      {one(a), one(a).endingIn("--")},
		"no parts":          {fpUpload("B"), fpUpload("other")},
		"cut short":         {one(a).endingIn(""), one(a).endingIn("")},
	})
	const printable = "Content-Transfer-Encoding: quoted-printable"
	s.check(t, fpContent, fpPairs{
		"field name":        {one(fpField("a", "1")), one(fpField("b", "1"))},
		"value":             {one(fpField("a", "1")), one(fpField("a", "2"))},
		"swapped values":    {fpUpload("B", a, b), fpUpload("B", fpField("a", "2"), fpField("b", "1"))},
		"order within name": {fpUpload("B", a, fpField("a", "2")), fpUpload("B", fpField("a", "2"), a)},
		"repeated part":     {one(a), fpUpload("B", a, a)},
		"content":           {one(fpFile("a", "text")), one(fpFile("a", "texT"))},
		"size":              {one(fpFile("a", "")), one(fpFile("a", "\x00"))},
		"file name":         {one(fpFile("a", "")), one(fpFile("b", ""))},
		"file's path":       {one(fpFile("in/a", "")), one(fpFile("out/a", ""))},
		"backslashes":       {one(fpFile(`\\host\a`, "")), one(fpFile(`\host\a`, ""))},
		"file or field":     {one(fpFile("", "")), one(fpField("file", ""))},
		"name beside name*": {one(fpPart(`name=f; filename=a; filename*=UTF-8''x`, "")), one(fpPart(`name=f; filename=b; filename*=UTF-8''x`, ""))},
		"name in sections":  {one(fpPart(`name=f; filename=a; filename*0=x`, "")), one(fpPart(`name=f; filename=b; filename*0=x`, ""))},
		"part's type":       {one(file), one(fpFile("a.txt", "text", "Content-Type: text/csv"))},
		"transfer encoding": {one(fpField("a", "=31")), one(fpField("a", "=31", printable))},
		"encoded content":   {one(fpField("a", "1", printable)), one(fpField("a", "=31", printable))},
		"JSON in a part":    {one(fpField("a", fpAB, "Content-Type: application/json")), one(fpField("a", fpBA, "Content-Type: application/json"))},

		"cut short or whole":      {one(a), one(a).endingIn("")},
		"cut short in a head":     {one(a), one(a).endingIn("\r\nContent-Type: text/plain\r\n")},
		"cut short, new boundary": {one(a).endingIn(""), fpUpload("other", a).endingIn("")},
		"another reading":         {fpBody("multipart/mixed; boundary=B", one(a).body), fpBody("multipart/mixed; boundary=C", one(a).body)},
	})
}

func TestFingerprintLargeBodies(t *testing.T) {
	testenv.Slow(t)
	s := fpServe(t, fpSetup{})
	sized := func(size int, start, end string) string {
		return start + strings.Repeat("x", size-len(start)-len(end)) + end
	}
	asJSON := func(size int) [2]fpRequest {
		return [2]fpRequest{fpJSON(sized(size, `{"a":"`, `","b":1}`)), fpJSON(sized(size, `{"b":1,"a":"`, `"}`))}
	}
	asForm := func(size int) [2]fpRequest {
		return [2]fpRequest{fpForm(sized(size, "a=", "&b=1")), fpForm(sized(size, "b=1&a=", ""))}
	}
	one, two := sized(fpMiB+1, "", "1"), sized(fpMiB+1, "", "2")
	s.check(t, fpNothing, fpPairs{
		"JSON of 10 MiB":      asJSON(10 * fpMiB),
		"form in a file":      asForm(fpMiB + 1),
		"upload in a file":    {fpUpload("B", fpFile("a", one)), fpUpload("other", fpFile("a", one))},
		"JSON in file or not": {fpJSON(fpAB), fpJSON(fpBA + strings.Repeat(" ", fpMiB))},
		"framing":             {{body: one}, {body: one, chunked: true}},
	})
	s.check(t, fpContent, fpPairs{
		"JSON over 10 MiB":    asJSON(10*fpMiB + 1),
		"last byte":           {{body: one}, {body: two}},
		"last byte of JSON":   {fpJSON(`"` + one + `"`), fpJSON(`"` + two + `"`)},
		"last byte of a file": {fpUpload("B", fpFile("a", one)), fpUpload("B", fpFile("a", two))},
	})

	if testenv.Full() {
		file := fpFile("a", sized(60*fpMiB, "", ""))
		s.check(t, fpNothing, fpPairs{"form of 10 MiB": asForm(10 * fpMiB), "upload of 60 MiB": {fpUpload("B", file), fpUpload("other", file)}})
		s.check(t, fpContent, fpPairs{"form over 10 MiB": asForm(10*fpMiB + 1)})
	}
}

func fpEcho(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%d %v %s", r.ContentLength, err, body)
}

func TestFingerprintCustom(t *testing.T) {
	s := fpServe(t, fpSetup{handler: fpEcho, cfg: idempotency.Config{
		MaxRequestBytes: 100,
		Fingerprint: func(r *http.Request) ([]byte, error) {
			defer r.Body.Close()
			var payment struct{ Amount json.Number }
			if err := json.NewDecoder(r.Body).Decode(&payment); err != nil {
				return nil, fmt.Errorf("an internal matter: %w", err)
			}
			return []byte(payment.Amount + json.Number(r.Header.Get("Currency"))), nil
		},
	}})
	five := fpJSON(`{"amount":5,"attempt":1}`)
	assert.Equal(t, "24 <nil> "+five.body, s.send(t, five).body)
	s.check(t, fpNothing, fpPairs{
		"what it leaves out": {five, fpJSON(`{"amount":5,"attempt":2}`)},
		"media type":         {five, fpBody("text/plain", five.body)},
	})
	s.check(t, fpContent, fpPairs{
		"what it reads": {five, fpJSON(`{"amount":6,"attempt":1}`)},
		"a header":      {five.with("Currency: eur"), five.with("Currency: usd")},
	})
	s.check(t, fpTarget, fpPairs{"path": {five, {target: "/refund", body: five.body}}})

	assert.NotContains(t, s.refuses(t, idempotency.ErrUnreadableBody, fpJSON(`{`).wire, five).body, "internal")
	s.refuses(t, idempotency.ErrRequestTooLarge, fpJSON(five.body+strings.Repeat(" ", 100)).inChunks().wire, five)
}

func TestFingerprintLeavesTheBodyAsSent(t *testing.T) {
	s := fpServe(t, fpSetup{handler: fpEcho})
	large := strings.Repeat("0123456789abcde", fpMiB/10)
	for _, r := range []fpRequest{
		{}, fpJSON("{ \"b\": 1.0, \"a\": \"\\u00e9\" }\n"), fpJSON(`{"a":`), fpForm("b=%31&&a=+"), {body: "\x00\xff\r\n"},
		fpUpload("B", fpField("b", "1"), fpFile("a", "text")), fpJSON(fpBA).with("Content-Encoding: gzip"),
		{body: large[:fpMiB]}, {body: large[:fpMiB+1]}, fpJSON(`{"b":"` + large + `", "a":1}`), fpUpload("B", fpFile("a", large)),
	} {
		for length, r := range map[int]fpRequest{len(r.body): r, -1: r.inChunks()} {
			got, want := s.send(t, r).body, fmt.Sprintf("%d <nil> %s", length, r.body)
			if got != want {
				t.Errorf("the handler read %d bytes, %.80q, not %d, %.80q", len(got), got, len(want), want)
			}
		}
	}
}

// None of the refused bodies ever ends, so a server that waited for the end would not answer.
func TestFingerprintRequestTooLarge(t *testing.T) {
	testenv.Slow(t)
	unfinished := func(framing, body string) func(string) string {
		return func(key string) string {
			return "POST /pay HTTP/1.1\r\nHost: shop.test\r\nIdempotency-Key: " + key + "\r\n" + framing + "\r\n\r\n" + body
		}
	}
	atLimit := fpRequest{body: strings.Repeat("x", 1000)}
	endless := unfinished("Transfer-Encoding: chunked", "40000000\r\n"+strings.Repeat("x", 300<<10)) // net/http drains 256 KiB

	t.Run("by default", func(t *testing.T) {
		a := fpServe(t, fpSetup{}).refuses(t, idempotency.ErrRequestTooLarge, unfinished("Content-Length: 67108865", ""), atLimit)
		assert.Contains(t, a.Detail, "67108864 bytes")
	})
	t.Run("MaxRequestBytes", func(t *testing.T) {
		s := fpServe(t, fpSetup{cfg: idempotency.Config{MaxRequestBytes: 1000}})
		s.refuses(t, idempotency.ErrRequestTooLarge, unfinished("Content-Length: 1001\r\nExpect: 100-continue", ""), atLimit)
		s.refuses(t, idempotency.ErrRequestTooLarge, fpRequest{body: atLimit.body + "x", chunked: true}.wire, atLimit.inChunks())
		assert.Contains(t, s.refuses(t, idempotency.ErrRequestTooLarge, endless, atLimit).Detail, "1000 bytes")
	})
	t.Run("MaxBytesReader", func(t *testing.T) {
		s := fpServe(t, fpSetup{outer: func(h http.Handler) http.Handler { return http.MaxBytesHandler(h, 1000) }})
		s.refuses(t, idempotency.ErrRequestTooLarge, unfinished("Content-Length: 1000000", atLimit.body+"x"), atLimit)
		assert.Contains(t, s.refuses(t, idempotency.ErrRequestTooLarge, endless, atLimit).Detail, "1000 bytes")
	})
}

func fpUseTempDir(t *testing.T, dir string) {
	t.Setenv("TMPDIR", dir)
	t.Setenv("TMP", dir)
}

// fpFilesIn lists the files in dir and, on Linux, those that have lost their names but are still open.
func fpFilesIn(dir string) []string {
	files, _ := filepath.Glob(filepath.Join(dir, "*"))
	open, _ := filepath.Glob("/proc/self/fd/*")
	for _, fd := range open {
		if path, _ := os.Readlink(fd); strings.Contains(path, dir) {
			files = append(files, path)
		}
	}
	return files
}

func TestFingerprintLeavesNoTemporaryFile(t *testing.T) {
	dir := t.TempDir()
	fpUseTempDir(t, dir)
	parse := func(r *http.Request) {
		assert.NoError(t, r.ParseMultipartForm(0)) // net/http makes a file of its own
		assert.NotEmpty(t, fpFilesIn(dir))
	}
	ended := make(chan struct{}, 1)
	s := fpServe(t, fpSetup{
		outer: func(h http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				defer func() { ended <- struct{}{} }()
				h.ServeHTTP(w, r)
			})
		},
		cfg: idempotency.Config{MaxRequestBytes: fpMiB + 1000, Fingerprint: func(r *http.Request) ([]byte, error) {
			switch parse(r); r.URL.Path {
			case "/fingerprint-panics":
				panic(http.ErrAbortHandler)
			case "/fingerprint-fails":
				return nil, errors.New("no")
			}
			return nil, nil
		}},
		handler: func(_ http.ResponseWriter, r *http.Request) {
			switch parse(r); r.URL.Path {
			case "/panics":
				panic(http.ErrAbortHandler)
			case "/exits":
				runtime.Goexit()
			}
		},
	})
	upload := func(target, key string, size int) string {
		r := fpUpload("B", fpFile("a", strings.Repeat("x", size))).inChunks()
		r.target = target
		return r.wire(key)
	}
	for _, step := range []struct {
		name, wire string
		status     int
	}{
		{"a run", upload("/pay", "1", fpMiB), http.StatusOK},
		{"a replay", upload("/pay", "1", fpMiB), http.StatusOK},
		{"a mismatch", upload("/refund", "1", fpMiB), http.StatusUnprocessableEntity},
		{"a panic", upload("/panics", "2", fpMiB), 0},
		{"Goexit", upload("/exits", "3", fpMiB), 0},
		{"a panic in Fingerprint", upload("/fingerprint-panics", "4", fpMiB), 0},
		{"an error from Fingerprint", upload("/fingerprint-fails", "5", fpMiB), http.StatusBadRequest},
		{"a body over the limit", upload("/pay", "6", fpMiB+1000), http.StatusRequestEntityTooLarge},
		{"a broken chunk", strings.TrimSuffix(upload("/pay", "7", fpMiB), "0\r\n\r\n") + "?\r\n", http.StatusBadRequest},
	} {
		assert.Equal(t, step.status, s.sendRaw(t, step.wire).status, step.name)
		<-ended
		assert.Empty(t, fpFilesIn(dir), step.name)
	}
	assert.EqualValues(t, 3, s.runs.Load())
}

func TestFingerprintWithoutATemporaryDirectory(t *testing.T) {
	fpUseTempDir(t, filepath.Join(t.TempDir(), "missing"))
	body := strings.Repeat("x", fpMiB)
	a := fpServe(t, fpSetup{}).refuses(t, idempotency.ErrStoreUnavailable, fpRequest{body: body + "x", chunked: true}.wire, fpRequest{body: body})
	assert.NotContains(t, a.body, "missing")
}

func TestFingerprintAfterTheFormWasParsed(t *testing.T) {
	a, file := fpField("a", "1"), fpFile("in/a.txt", "text")
	for name, then := range map[string]func(*http.Request){
		"left alone": func(*http.Request) {},
		"closed":     func(r *http.Request) { r.Body.Close() },
		"removed":    func(r *http.Request) { r.Body.Close(); r.Body, r.ContentLength = http.NoBody, 0 },
	} {
		t.Run(name, func(t *testing.T) {
			s := fpServe(t, fpSetup{
				earlier: func(_ http.ResponseWriter, r *http.Request) {
					_ = r.ParseMultipartForm(0) // which parses other forms too
					then(r)
				},
				handler: func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Form["a"]) },
			})
			assert.Equal(t, "[1]", s.send(t, fpForm("a=1")).body)
			assert.Equal(t, "[1]", s.send(t, fpUpload("B", a, file)).body)
			s.check(t, fpNothing, fpPairs{
				"order":    {fpForm("a=1&b=2"), fpForm("b=2&a=1").inChunks()},
				"boundary": {fpUpload("B", a, file), fpUpload("other", file, a).inChunks()},
			})
			epilogue := "--\r\n" + strings.Repeat("\r\n", 4<<10) + fpUpload("B", a).body
			s.check(t, fpContent, fpPairs{
				"value":            {fpForm("a=1"), fpForm("a=2")},
				"value, in chunks": {fpForm("a=1").inChunks(), fpForm("a=2").inChunks()},
				"order of values":  {fpForm("a=1&a=2"), fpForm("a=2&a=1")},
				"field":            {fpUpload("B", a, file), fpUpload("B", fpField("a", "2"), file)},
				"file":             {fpUpload("B", file).inChunks(), fpUpload("B", fpFile("in/a.txt", "texT")).inChunks()},
				"file's path":      {fpUpload("B", file), fpUpload("B", fpFile("out/a.txt", "text"))},
				"one unread tail":  {fpUpload("B", a).endingIn(epilogue), fpUpload("B", file).endingIn(epilogue)},
			})
		})
	}
}

func TestFingerprintAfterTheBodyWasRead(t *testing.T) {
	bodies := []fpRequest{fpJSON(fpAB), fpForm("a=1&b=2"), fpUpload("B", fpField("a", "1")), {body: "some text"}}
	drain := func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }
	for name, earlier := range map[string]func(http.ResponseWriter, *http.Request){
		"whole":        drain,
		"in part":      func(_ http.ResponseWriter, r *http.Request) { _, _ = io.CopyN(io.Discard, r.Body, 4) },
		"then closed":  func(w http.ResponseWriter, r *http.Request) { drain(w, r); r.Body.Close() },
		"then parsed":  func(w http.ResponseWriter, r *http.Request) { drain(w, r); _ = r.ParseMultipartForm(0) },
		"part by part": func(w http.ResponseWriter, r *http.Request) { _, _ = r.MultipartReader(); drain(w, r) },
	} {
		t.Run(name, func(t *testing.T) {
			s := fpServe(t, fpSetup{earlier: earlier})
			for _, r := range bodies {
				assert.Contains(t, s.refuses(t, idempotency.ErrInvalidConfig, r.wire, fpRequest{}).Detail, "put the body back")
				if name != "in part" {
					s.refuses(t, idempotency.ErrInvalidConfig, r.inChunks().wire, fpRequest{})
				}
			}
		})
	}

	t.Run("with Config.Fingerprint", func(t *testing.T) {
		s := fpServe(t, fpSetup{earlier: drain, cfg: idempotency.Config{
			Fingerprint: func(r *http.Request) ([]byte, error) { return []byte(r.Header.Get("Digest")), nil },
		}})
		s.check(t, fpContent, fpPairs{"digest": {fpJSON("1").with("Digest: 1"), fpJSON("2").with("Digest: 2")}})
	})

	// The body comes back without its padding, and with the length that it had.
	t.Run("and put back", func(t *testing.T) {
		s := fpServe(t, fpSetup{earlier: func(_ http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(bytes.Trim(body, "~")))
		}})
		gzip := "Content-Encoding: gzip"
		s.check(t, fpNothing, fpPairs{
			"as it was": {fpForm("a=1&b=2"), fpForm("b=2&a=1")},
			"rewritten": {fpJSON(fpAB + "~"), fpJSON(fpBA + strings.Repeat("~", fpMiB))},
		})
		s.check(t, fpContent, fpPairs{"decompressed": {fpForm("a=1~").with(gzip), fpForm("a=2~").with(gzip)}})
	})
}
