package response

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/idempotency/idempotency/internal/record"
)

// restore makes h a copy of saved.
func restore(h, saved http.Header) {
	clear(h)
	maps.Copy(h, saved.Clone())
}

// Lists reports whether the lines of a comma-separated header hold name.
func Lists(lines []string, name string) bool {
	for _, line := range lines {
		for item := range strings.SplitSeq(line, ",") {
			if strings.EqualFold(strings.TrimSpace(item), name) {
				return true
			}
		}
	}
	return false
}

// trailersOf returns the entries of h that net/http sends after the body.
func trailersOf(h http.Header, declared []string) (trailers http.Header) {
	for name, values := range h {
		if strings.HasPrefix(name, http.TrailerPrefix) || Lists(declared, name) {
			if trailers == nil {
				trailers = http.Header{}
			}
			trailers[name] = slices.Clone(values)
		}
	}
	return trailers
}

// changes returns the fields that lead from before to after, by name.
func changes(before, after http.Header) (fields []record.Field) {
	for name, values := range after {
		old, existed := before[name]
		op := record.Set
		switch {
		case existed && slices.Equal(old, values), strings.HasPrefix(name, http.TrailerPrefix):
			continue
		case len(values) == 0:
			fields = append(fields, record.Field{Op: record.Suppress, Name: name})
		case len(old) > 0 && len(old) < len(values) && slices.Equal(old, values[:len(old)]):
			op, values = record.Add, values[len(old):]
		case !existed && (name == "Vary" || name == "Link"):
			op = record.Add // outer middleware may have something for these lists next time
		}
		for _, value := range values {
			fields = append(fields, record.Field{Op: op, Name: name, Value: value})
			op = record.Add
		}
	}
	for name := range before {
		if _, kept := after[name]; !kept {
			fields = append(fields, record.Field{Op: record.Delete, Name: name})
		}
	}
	sortByName(fields)
	return fields
}

func sortByName(fields []record.Field) {
	slices.SortStableFunc(fields, func(a, b record.Field) int { return strings.Compare(a.Name, b.Name) })
}
