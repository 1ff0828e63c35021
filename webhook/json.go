package webhook

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A jsonObject is a map since a struct's "id" would match "ID" too.
type jsonObject map[string]json.RawMessage

func parseObject(body []byte) (jsonObject, error) {
	var members jsonObject
	if err := json.Unmarshal(body, &members); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("the body is not valid JSON in UTF-8, at byte %d", syntax.Offset)
		}
		return nil, errors.New("the body is not a JSON object")
	}
	return members, nil
}

// jsonString returns a top-level member.
func jsonString(body []byte, name string) (string, error) {
	members, err := parseObject(body)
	if err != nil {
		return "", err
	}
	raw, ok := members[name]
	if !ok {
		return "", fmt.Errorf("the body has no member %q", name)
	}
	var value string
	if json.Unmarshal(raw, &value) != nil {
		return "", fmt.Errorf("the body's %q is not a string", name)
	}
	return value, nil
}

// unambiguousMembers returns the named members of an object, for JSON whose bytes are not
// signed. It refuses one that is repeated or in another letter case, because the work's
// decoder could then read another value than the one that was verified.
// An object that is absent or null has no members.
func unambiguousMembers(object []byte, names ...string) (jsonObject, error) {
	members := jsonObject{}
	if len(object) == 0 || string(object) == "null" {
		return members, nil
	}
	errNotObject := fmt.Errorf("%q is not in a JSON object", names[0])
	decoder := json.NewDecoder(bytes.NewReader(object))
	if open, err := decoder.Token(); err != nil || open != json.Delim('{') {
		return nil, errNotObject
	}
	for decoder.More() {
		token, err := decoder.Token()
		name, ok := token.(string)
		var value json.RawMessage
		if err != nil || !ok || decoder.Decode(&value) != nil {
			return nil, errNotObject
		}
		i := slices.IndexFunc(names, func(wanted string) bool { return strings.EqualFold(wanted, name) })
		if i < 0 {
			continue
		}
		if name != names[i] || members[name] != nil {
			return nil, fmt.Errorf("%q is repeated, or is in another letter case", names[i])
		}
		members[name] = value
	}
	return members, nil
}
