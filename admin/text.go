package admin

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// shown returns a user's text so that it cannot be misread. That is the text itself, or else a Go string literal in ASCII.
func shown(text string) string {
	plain := utf8.ValidString(text) && !strings.ContainsFunc(text, isInvisible) &&
		text == strings.TrimSpace(text) && !strings.HasPrefix(text, `"`)
	if plain {
		return text
	}
	return strconv.QuoteToASCII(text)
}

func isInvisible(r rune) bool {
	return !unicode.IsPrint(r) || unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector)
}

// quoted is [shown] for a text that needs quotes, and empty for any other.
func quoted(text string) string {
	if s := shown(text); s != text {
		return s
	}
	return ""
}

// unquoted undoes [shown].
func unquoted(text string) string {
	if literal := strings.TrimSpace(text); strings.HasPrefix(literal, `"`) {
		if s, err := strconv.Unquote(literal); err == nil {
			return s
		}
	}
	return text
}

// visibleJSON escapes what a terminal would hide, obey or turn around. The value stays the same.
func visibleJSON(value any) (escaped []byte, _ error) {
	text, err := json.MarshalIndent(value, "", "  ")
	for _, r := range string(text) + "\n" {
		if r < unicode.MaxASCII || !isInvisible(r) {
			escaped = utf8.AppendRune(escaped, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped, err
}

func quotedList(names []string) string {
	for i, name := range names {
		names[i] = strconv.Quote(name)
	}
	return strings.Join(names, ", ")
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func roughly(d time.Duration) string {
	switch {
	case d < time.Minute:
		return count(int(max(d, 0).Seconds()), "second")
	case d < 2*time.Hour:
		return count(int(d.Round(time.Minute).Minutes()), "minute")
	case d < 48*time.Hour:
		return count(int(d.Round(time.Hour).Hours()), "hour")
	}
	return count(int(d.Round(24*time.Hour).Hours()/24), "day")
}

func date(t time.Time) string { return t.UTC().Format("2 Jan 2006, 15:04:05 UTC") }

func sentence(s string) string {
	first, size := utf8.DecodeRuneInString(s)
	return string(unicode.ToUpper(first)) + strings.TrimSuffix(s[size:], ".") + "."
}

// inTextarea keeps a first line end, which a browser drops from a textarea or a pre.
func inTextarea(text string) string {
	if strings.IndexAny(text, "\r\n") == 0 {
		return "\n" + text
	}
	return text
}

var pastTense = map[Kind]string{KindConfirm: "confirmed", KindClear: "cleared", KindFail: "failed", KindRetry: "retried", KindErase: "erased"}
