package sqldb

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Statement is SQL with its arguments.
type Statement struct {
	SQL  string
	Args []any
}

// A Script is statements that run in one transaction.
//
// The first is its condition, unless it is DDL or the like: if it finds or changes no row, the rest is skipped.
// pgx sends them all at once, so PostgreSQL's scripts must be harmless without that. There, the last script
// of a transaction can divide by zero to fail the COMMIT that was sent with it.
type Script []Statement

// SQL returns a Script of one statement, with the placeholders of its own dialect.
func SQL(text string, args ...any) Script { return Script{{text, args}} }

func (s Statement) startsWith(words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.HasPrefix(s.SQL, word) })
}

func (s Statement) onlyReads() bool { return s.startsWith("SELECT", "EXPLAIN", "PRAGMA", "SHOW") }

// ReturnsRows reports whether the statement is a query.
func (s Statement) ReturnsRows() bool {
	return s.onlyReads() || s.startsWith("WITH") || strings.Contains(s.SQL, "RETURNING")
}

func (s Statement) isCondition() bool {
	return s.startsWith("SELECT", "WITH", "INSERT", "UPDATE", "DELETE")
}

// Args are the values of a script's parameters, by name. Each is nil, a string, a []byte, an integer, a bool or a driver.Valuer.
type Args map[string]any

// A template is a statement from a file, with the name of each of its arguments.
type template struct {
	sql    string
	params []string
}

// templates are the scripts of one file, by name.
type templates map[string][]template

func (a Args) value(param string) any {
	value, ok := a[param]
	if !ok {
		panic("sqldb: a script was given no :" + param)
	}
	return value
}

func (t templates) script(name string, value func(param string) any) Script {
	if t[name] == nil {
		panic("sqldb: no script is named " + name)
	}
	script := make(Script, len(t[name]))
	for i, statement := range t[name] {
		script[i] = Statement{statement.sql, make([]any, len(statement.params))}
		for j, param := range statement.params {
			script[i].Args[j] = value(param)
		}
	}
	return script
}

// parse reads a file in which each script follows a line "-- name: its_name".
func (d Dialect) parse(file string) templates {
	scripts := templates{}
	for _, section := range strings.Split("\n"+file, "\n-- name: ")[1:] {
		name, body, _ := strings.Cut(section, "\n")
		name = strings.TrimSpace(name)
		for _, text := range split(body) {
			scripts[name] = append(scripts[name], d.template(text))
		}
	}
	return scripts
}

// tokens are what split and template look for, after the quotes and casts in which those do not count.
var tokens = regexp.MustCompile(`(?s)'[^']*'|\$\$.*?\$\$|::|--[^\n]*|;|:[a-z]\w*`)

// split returns the statements in text, without comments.
func split(text string) (statements []string) {
	const end = "\x00"
	marked := tokens.ReplaceAllStringFunc(text, func(token string) string {
		switch {
		case token == ";":
			return end
		case strings.HasPrefix(token, "--"):
			return ""
		}
		return token
	})
	for statement := range strings.SplitSeq(marked, end) {
		if statement = strings.TrimSpace(statement); statement != "" {
			statements = append(statements, statement)
		}
	}
	return statements
}

// template puts the dialect's clock in place of :now, and its placeholders in place of other names.
func (d Dialect) template(text string) (t template) {
	syntax := dialects[d]
	t.sql = tokens.ReplaceAllStringFunc(text, func(token string) string {
		name, isName := strings.CutPrefix(token, ":")
		switch {
		case !isName || name == ":":
			return token
		case name == "now":
			return syntax.now
		case syntax.placeholder == "":
			t.params = append(t.params, name)
			return "?"
		case !slices.Contains(t.params, name):
			t.params = append(t.params, name)
		}
		return syntax.placeholder + strconv.Itoa(slices.Index(t.params, name)+1)
	})
	return t
}
