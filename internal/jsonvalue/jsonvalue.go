// Package jsonvalue encodes users' values, and refuses those that encoding/json would silently make look alike.
package jsonvalue

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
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
	if v.CanAddr() && t.Kind() != reflect.Pointer && t.Kind() != reflect.Interface {
		t = reflect.PointerTo(t)
	}
	return t.Implements(jsonMarshaler) || t.Implements(textMarshaler)
}

func check(v reflect.Value, rule TextRule) (err error) {
	if !v.IsValid() || v.Kind() <= reflect.Complex128 || encodesItself(v) {
		return nil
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
		seen, hidden, err := checkFields(v, rule)
		if err == nil && hidden && !seen {
			return fmt.Errorf("%v has no field that JSON can see; export its fields, or give it a MarshalJSON method", v.Type())
		}
		return err
	default:
	}
	return err
}

// checkFields also reports whether JSON sees a field of v, and whether it misses one.
func checkFields(v reflect.Value, rule TextRule) (seen, hidden bool, err error) {
	for i := 0; i < v.NumField() && err == nil; i++ {
		field, value := v.Type().Field(i), v.Field(i)
		tag := field.Tag.Get("json")
		switch inner := reflect.Indirect(value); {
		case field.Type.Size() == 0:
		case tag == "-":
			hidden = true
		case field.Anonymous && inner.Kind() == reflect.Struct && (tag == "" || !field.IsExported()): // its fields count as v's own
			var s, h bool
			s, h, err = checkFields(inner, rule)
			seen, hidden = seen || s, hidden || h
		case field.IsExported():
			seen, err = true, check(value, rule)
		case !field.Anonymous || inner.IsValid():
			hidden = true
		}
	}
	return seen, hidden, err
}
