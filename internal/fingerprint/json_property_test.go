package fingerprint

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/test/testenv"
)

// compareWithModel checks that JSON accepts what encoding/json does, and that two
// documents match if and only if they mean the same to it.
func compareWithModel(t *testing.T, a, b []byte) (match bool) {
	t.Helper()
	var sums [2][sha256.Size]byte
	var meanings [2]node
	both := true
	for i, doc := range [][]byte{a, b} {
		var ok, want bool
		sums[i], ok = JSON([]byte("prefix"), slices.Clip(doc))
		if meanings[i], want = parse(doc); ok != want {
			t.Fatalf("JSON(%q) reports %v", doc, ok)
		}
		if ok && sums[i] != sha256.Sum256([]byte("prefix"+meanings[i].form(false))) {
			t.Fatalf("JSON(%q) is not the digest of %q", doc, meanings[i].form(false))
		}
		both = both && ok
	}
	if match = both && sums[0] == sums[1]; both && match != reflect.DeepEqual(meanings[0], meanings[1]) {
		t.Fatalf("match is %v for %q and %q", match, a, b)
	}
	return match
}

// Few and alike, so that they meet: in letter case, in their first eight bytes, and in Unicode's folding.
var (
	texts = []string{
		"", "a", "A", "a\x00", "b", "_", "`", "{", "@", "k", "K", "\u212A", "s", "\u017F", "ß", "ẞ", "σ", "ς", "Σ", "ı", "İ", "i",
		"amount", "AMOUNT", "metadata", "metadata_a", "METADATA_B", "metadataé", "metadatÉ", "metadaté", "1", "true", "null",
		`"`, `\`, `\ud800`, `","`, "/", "\b\f\n\r\t", "\x7f", "\uFFFD", "😀", "𐐀", "𐐨", "a text of more than thirty-two bytes",
	}
	scalars = []json.Token{
		true, false, nil, json.Number("0"), json.Number("-0"), json.Number("1"), json.Number("11"), json.Number("1.0"),
		json.Number("1e0"), json.Number("1E+0"), json.Number("9007199254740992"), json.Number("9007199254740993"),
	}
)

type generator struct{ *rand.Rand }

func pick[T any](g generator, from []T) T { return from[g.IntN(len(from))] }

func (g generator) node(depth int) node {
	n := node{name: pick(g, texts)}
	switch kind := g.IntN(100); {
	case kind < 20*depth:
		n.token = pick(g, []json.Delim{'{', '{', '['})
		size := g.IntN(5)
		if g.IntN(20) == 0 {
			size, depth = 28+g.IntN(10), 1 // around the point at which the way of sorting changes
		}
		for range size {
			n.children = append(n.children, g.node(depth-1))
		}
	case kind == 99:
		n.token = strings.Repeat("x", 990+g.IntN(40)) // around the size at which an object becomes a digest
	case kind%2 == 0:
		n.token = pick(g, texts)
	default:
		n.token = pick(g, scalars)
	}
	return n
}

// spell writes n in one of the ways that mean the same.
func (g generator) spell(b []byte, n node) []byte {
	b = g.space(b)
	switch token := n.token.(type) {
	case nil:
		b = append(b, "null"...)
	case string:
		b = g.quote(b, token)
	case json.Delim:
		b = g.space(append(b, byte(token)))
		children := slices.Clone(n.children)
		for i := 0; token == '{' && len(children) > 1 && i < 4*len(children); i++ {
			if j := g.IntN(len(children) - 1); !strings.EqualFold(children[j].name, children[j+1].name) {
				children[j], children[j+1] = children[j+1], children[j]
			}
		}
		for i, child := range children {
			if i > 0 {
				b = append(b, ',')
			}
			if token == '{' {
				b = append(g.space(g.quote(g.space(b), child.name)), ':')
			}
			b = g.spell(b, child)
		}
		b = append(b, byte(token)+'}'-'{')
	default:
		b = fmt.Append(b, token)
	}
	return g.space(b)
}

func (g generator) space(b []byte) []byte {
	return append(b, pick(g, []string{"", "", "", "", "", " ", "\t", "\r\n  "})...)
}

func (g generator) quote(b []byte, text string) []byte {
	b = append(b, '"')
	for _, r := range text {
		switch {
		case len(text) < 100 && g.IntN(6) == 0:
			for _, unit := range utf16.Encode([]rune{r}) {
				b = fmt.Appendf(b, pick(g, []string{`\u%04x`, `\u%04X`}), unit)
			}
		case r < ' ' || r == '"' || r == '\\':
			quoted, _ := json.Marshal(string(r))
			b = append(b, quoted[1:len(quoted)-1]...)
		case r == '/' && g.IntN(2) == 0:
			b = append(b, `\/`...)
		default:
			b = append(b, string(r)...)
		}
	}
	return append(b, '"')
}

// change makes one small change, which may or may not matter.
func (g generator) change(n node) node {
	if len(n.children) == 0 {
		return g.node(0)
	}
	n.children = slices.Clone(n.children)
	switch i, j := g.IntN(len(n.children)), g.IntN(len(n.children)); g.IntN(8) {
	case 0:
		n.children[i], n.children[j] = n.children[j], n.children[i]
	case 1:
		n.children[i].name = pick(g, texts)
	case 2:
		n.children = slices.Insert(n.children, i, n.children[j])
	case 3:
		n.children = slices.Replace(n.children, i, i+1, n.children[i].children...)
	default:
		n.children[i] = g.change(n.children[i])
	}
	return n
}

func TestAgainstEncodingJSON(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(1, 2))}
	rounds := 100
	if testenv.Full() {
		rounds = 3000
	}
	harmless := 0
	for range rounds {
		n := g.node(5)
		doc := g.spell(nil, n)
		if again := g.spell(nil, n); !compareWithModel(t, doc, again) {
			t.Fatalf("two spellings of one value differ: %q and %q", doc, again)
		}
		if compareWithModel(t, doc, g.spell(nil, g.change(n))) {
			harmless++
		}
		damaged := slices.Clone(doc)
		damaged[g.IntN(len(doc))] = pick(g, []byte("{}[]\",:\\ 0-.eud\x00\x1f\xc3\xf5"))
		compareWithModel(t, damaged, doc[:g.IntN(len(doc))])
	}
	require.Positive(t, harmless, "the changes should be of both kinds")
	require.Less(t, harmless, rounds/2, "the changes should be of both kinds")
}

func FuzzJSON(f *testing.F) {
	for _, pair := range slices.Concat(samePairs, differentPairs) {
		f.Add([]byte(pair[0]), []byte(pair[1]))
	}
	for _, doc := range refused {
		f.Add([]byte(doc), []byte("0"))
	}
	f.Add(payment(200), []byte(`[`+string(payment(1500))+`]`))
	f.Fuzz(func(t *testing.T, a, b []byte) { compareWithModel(t, a, b) })
}
