// Package invalid is the error for a fault of a request or of the settings, with the checks
// that most often raise it. Any goroutine may call it.
package invalid

import "fmt"

// Error blames one field.
type Error struct {
	// Field is spelled as in the gRPC interface, such as "max_output_tokens". A
	// protocol with another name for it substitutes its own.
	Field  string
	Reason string
}

func (e *Error) Error() string { return e.Field + ": " + e.Reason }

// Field returns an *Error with a formatted reason.
func Field(field, format string, args ...any) error {
	return &Error{Field: field, Reason: fmt.Sprintf(format, args...)}
}

// OutOfRange returns nil for a value that is unset, or from low to high. rule says that in words.
func OutOfRange[T int | float64](field string, value *T, low, high T, rule string) error {
	// Written so that NaN fails.
	if value == nil || *value >= low && *value <= high {
		return nil
	}
	return Field(field, "must be %s, but is %v", rule, *value)
}

// OverLimit returns nil for a count of units that is at most limit.
func OverLimit(field string, count, limit int, unit string) error {
	if count > limit {
		return Field(field, "has %d %s, and the limit is %d", count, unit, limit)
	}
	return nil
}

// UnknownToken keeps an id without an embedding from reaching the device.
func UnknownToken(field string, ids []int32, vocabulary int) error {
	for _, id := range ids {
		if id < 0 || int(id) >= vocabulary {
			return Field(field, "has the token id %d, but the model's ids are 0 to %d", id, vocabulary-1)
		}
	}
	return nil
}
