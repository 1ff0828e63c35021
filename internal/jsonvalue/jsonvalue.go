// Package jsonvalue encodes users' values, and refuses those that encoding/json would silently make look alike.
package jsonvalue

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"
)

// A TextRule says what Encode does with a string that is not UTF-8.
type TextRule bool

// The rules.
const (
	AnyText   TextRule = false // its bad bytes become U+FFFD
	ValidText TextRule = true  // it is an error
)

// Encode is json.Marshal, except that a struct whose fields JSON cannot see is an error.
func Encode[T any](value *T, rule TextRule) ([]byte, error) {
	data, err := json.Marshal(value) // first, since it finds cycles
	if err != nil {
		return nil, err
	}
	return data, check(reflect.ValueOf(value), rule)
}

var (
	jsonMarshaler = reflect.TypeFor[json.Marshaler]()
	textMarshaler = reflect.TypeFor[encoding.TextMarshaler]()
)

func encodesItself(v reflect.Value) bool {
	t := v.Type()
	if v.CanAddr() {
		t = reflect.PointerTo(t)
	}
	return t.Implements(jsonMarshaler) || t.Implements(textMarshaler)
}

func check(v reflect.Value, rule TextRule) (err error) {
	if !v.IsValid() || v.Kind() <= reflect.Complex128 {
		return nil
	}
	if v.Kind() != reflect.Pointer && v.Kind() != reflect.Interface && encodesItself(v) {
		return checkPromoted(v)
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return check(v.Elem(), rule)
	case reflect.String:
		if rule == ValidText && !utf8.ValidString(v.String()) {
			return errors.New("it has a string that is not UTF-8; use []byte for binary data")
		}
	case reflect.Slice, reflect.Array:
		for i := 0; i < v.Len() && err == nil && v.Type().Elem().Kind() > reflect.Complex128; i++ {
			err = check(v.Index(i), rule)
		}
	case reflect.Map:
		for entries := v.MapRange(); err == nil && entries.Next(); {
			err = errors.Join(check(entries.Key(), rule), check(entries.Value(), rule))
		}
	case reflect.Struct:
		fields := fieldWalk{rule: rule, names: map[fieldName]bool{}}
		if err = fields.check(v, 0); err == nil && fields.hidden && len(fields.names) == 0 {
			return fmt.Errorf("%v has no field that JSON can see; export its fields, or give it a MarshalJSON method", v.Type())
		}
	default:
	}
	return err
}

// checkPromoted refuses a struct that has its encoding from an embedded field, such as a time.Time, and so loses its other fields.
func checkPromoted(v reflect.Value) error {
	if v.Kind() != reflect.Struct || !v.CanInterface() {
		return nil
	}
	exported := 0
	for field := range v.Type().Fields() {
		if field.IsExported() && field.Tag.Get("json") != "-" && field.Type.Size() > 0 {
			exported++
		}
	}
	for field, value := range v.Fields() {
		if exported > 1 && field.Anonymous && field.IsExported() && bytes.Equal(marshal(v), marshal(value)) {
			return fmt.Errorf("%v is encoded as its embedded %v alone; give that field a name", v.Type(), field.Type)
		}
	}
	return nil
}

func marshal(v reflect.Value) []byte {
	if v.CanAddr() {
		v = v.Addr()
	}
	data, _ := json.Marshal(v.Interface())
	return data
}

// A fieldWalk goes through the fields of a struct, and of those embedded in it.
type fieldWalk struct {
	rule   TextRule
	names  map[fieldName]bool // of the fields that JSON sees
	hidden bool               // it misses one
}

type fieldName struct {
	name  string
	depth int
}

func (w *fieldWalk) check(v reflect.Value, depth int) (err error) {
	for i := 0; i < v.NumField() && err == nil; i++ {
		field, value := v.Type().Field(i), v.Field(i)
		tag := field.Tag.Get("json")
		tagged, _, _ := strings.Cut(tag, ",")
		switch inner, name := reflect.Indirect(value), (fieldName{cmp.Or(tagged, field.Name), depth}); {
		case field.Type.Size() == 0:
		case tag == "-":
			w.hidden = true
		case field.Anonymous && inner.Kind() == reflect.Struct && tagged == "":
			err = w.check(inner, depth+1)
		case !field.IsExported() && (!field.Anonymous || inner.Kind() != reflect.Struct):
			w.hidden = w.hidden || !field.Anonymous || inner.IsValid()
		case w.names[name]:
			return fmt.Errorf("two fields have the JSON name %q, so JSON drops one or both; give each a name of its own", name.name)
		default:
			w.names[name], err = true, check(value, w.rule)
		}
	}
	return err
}
