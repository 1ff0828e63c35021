package jsonvalue

import (
	"encoding/json"
	"reflect"
	"sync"

	"github.com/idempotency/idempotency/internal/deadline"
)

const maxExample = 512

var examples sync.Map // reflect.Type to string

// Example returns the JSON of a zero T, which shows an operator the shape of a result. It is empty if there is no short one.
func Example[T any]() string {
	t := reflect.TypeFor[T]()
	example, ok := examples.Load(t)
	if !ok {
		data, err := encodeZero(t)
		if example = string(data); err != nil || len(data) > maxExample || example == "null" {
			example = ""
		}
		examples.Store(t, example)
	}
	return example.(string)
}

func encodeZero(t reflect.Type) (_ []byte, err error) {
	defer deadline.Recover(&err) // a MarshalJSON method need not expect a zero value
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return json.Marshal(reflect.New(t).Interface())
}
