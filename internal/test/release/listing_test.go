package release

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// load returns the released packages as the module in dir has them.
func load(t *testing.T, dir string) (packages []*types.Package) {
	paths := []string{module, module + "/sqlstore", module + "/storetest", module + "/webhook", module + "/client"}
	out, err := run(dir, "go", append([]string{"list", "-export", "-f", "{{.Export}}"}, paths...)...)
	require.NoError(t, err)
	compiled := strings.Split(strings.TrimSpace(out), "\n")
	imports := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(compiled[slices.Index(paths, path)])
	})
	for _, path := range paths {
		pkg, err := imports.Import(path)
		require.NoError(t, err)
		packages = append(packages, pkg)
	}
	return packages
}

// broken describes each released fact that is no longer true of packages.
func broken(released []string, packages []*types.Package) (faults []string) {
	find := func(facts []string, subject string) int {
		return slices.IndexFunc(facts, func(fact string) bool { return strings.HasPrefix(fact, subject+":") })
	}
	now := list(packages, func(name string) bool { return find(released, "type "+name) >= 0 })
	for _, fact := range released {
		subject, _, _ := strings.Cut(fact, ":")
		if i := find(now, subject); i < 0 {
			faults = append(faults, "no longer true: "+fact)
		} else if now[i] != fact {
			faults = append(faults, fmt.Sprintf("changed:\n was %s\n now %s", fact, now[i]))
		}
	}
	return faults
}

// A listing is what a program can rely on, as facts of the form "subject: description".
type listing struct {
	// A type goes by the name that the release gave it, wherever it is declared, so an alias changes no fact.
	names map[*types.TypeName]string
	facts []string
}

func list(packages []*types.Package, released func(typeName string) bool) []string {
	l := listing{names: map[*types.TypeName]string{}}
	var exported []types.Object
	for _, pkg := range packages {
		for _, name := range pkg.Scope().Names() {
			if token.IsExported(name) {
				exported = append(exported, pkg.Scope().Lookup(name))
			}
		}
	}
	for _, obj := range exported {
		_, isType := obj.(*types.TypeName)
		if named, ok := types.Unalias(obj.Type()).(*types.Named); ok && isType && released(nameOf(obj)) {
			l.names[named.Obj()] = nameOf(obj)
		}
	}
	for _, obj := range exported {
		switch name := nameOf(obj); obj := obj.(type) {
		case *types.Const:
			l.add("const %s: %s = %s", name, l.text(obj.Type()), obj.Val().ExactString())
		case *types.Var:
			l.add("var %s: %s", name, l.text(obj.Type()))
		case *types.Func:
			l.add("func %s: %s", name, l.text(obj.Type()))
		case *types.TypeName:
			l.addType(name, obj.Type())
		}
	}
	return l.facts
}

func nameOf(obj types.Object) string { return obj.Pkg().Name() + "." + obj.Name() }

func (l *listing) add(format string, args ...any) {
	l.facts = append(l.facts, fmt.Sprintf(format, args...))
}

func (l *listing) addType(name string, t types.Type) {
	if same := l.text(t); same != name { // two types have become one, which a type switch can tell
		l.add("type %s: the same as %s", name, same)
		return
	}
	switch under := t.Underlying().(type) {
	case *types.Interface: // users implement it, so its methods are one fact
		var methods []string
		for m := range under.Methods() {
			methods = append(methods, m.Name()+" "+l.text(m.Type()))
		}
		l.add("type %s: interface{%s}", name, strings.Join(methods, "; "))
		return
	case *types.Struct:
		l.add("type %s: struct", name)
		if types.Comparable(t) {
			l.add("comparable %s: yes", name)
		}
		for field := range under.Fields() { // not promoted ones, which a literal cannot set
			if field.Exported() {
				l.add("field %s.%s: %s", name, field.Name(), l.text(field.Type()))
			}
		}
	default:
		l.add("type %s: %s", name, l.text(under))
	}
	for prefix, receiver := range []types.Type{t, types.NewPointer(t)} {
		for m := range types.NewMethodSet(receiver).Methods() {
			if m.Obj().Exported() {
				l.add("method %s%s.%s: %s", strings.Repeat("*", prefix), name, m.Obj().Name(), l.text(m.Type()))
			}
		}
	}
}

// text spells a type without the names of its parameters.
func (l *listing) text(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		if name, ok := l.names[t.Obj()]; ok && t.TypeParams() == nil {
			return name
		} else if t.Obj().Pkg() != nil && !t.Obj().Exported() {
			return "unexported"
		}
		return t.String()
	case *types.Basic:
		return types.Typ[t.Kind()].Name() // byte is uint8
	case *types.Pointer:
		return "*" + l.text(t.Elem())
	case *types.Slice:
		return "[]" + l.text(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), l.text(t.Elem()))
	case *types.Signature:
		if t.TypeParams() != nil {
			return t.String()
		}
		return strings.TrimSuffix("func"+l.tuple(t.Params(), t.Variadic())+" "+l.tuple(t.Results(), false), " ()")
	default:
		return t.String()
	}
}

func (l *listing) tuple(tuple *types.Tuple, variadic bool) string {
	var parts []string
	for v := range tuple.Variables() {
		parts = append(parts, l.text(v.Type()))
	}
	if last := len(parts) - 1; variadic {
		parts[last] = "..." + strings.TrimPrefix(parts[last], "[]")
	}
	return "(" + strings.Join(parts, ", ") + ")"
}
