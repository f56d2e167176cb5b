package decode

import (
	"bytes"
	"encoding/json"
	"math"
	"strconv"
	"strings"

	"bora/server/internal/fault"
)

// Value is a field or a list's element. Its typed readers return nil when it is
// unset, and record a fault when it has another type.
type Value struct {
	doc  *document
	path string
	// raw is valid JSON, unless the document has a fault.
	raw json.RawMessage
}

// Path is how a fault names the value.
func (v Value) Path() string { return v.path }

// Fail records a fault of this value, unless the document has one already.
func (v Value) Fail(format string, args ...any) {
	if v.doc.err == nil {
		v.doc.err = fault.Invalid(v.path, format, args...)
	}
}

// IsSet is false for a missing field and for null.
func (v Value) IsSet() bool { return len(v.raw) > 0 && v.raw[0] != 'n' }

// Required records a fault if the value is unset.
func (v Value) Required() Value {
	if !v.IsSet() {
		v.Fail("is required")
	}
	return v
}

func (v Value) startsWith(anyOf string) bool {
	return len(v.raw) > 0 && strings.IndexByte(anyOf, v.raw[0]) >= 0
}

// IsString reports whether the value is a string.
func (v Value) IsString() bool { return v.startsWith(`"`) }

// IsBool reports whether the value is true or false.
func (v Value) IsBool() bool { return v.startsWith("tf") }

// IsList reports whether the value is a list.
func (v Value) IsList() bool { return v.startsWith("[") }

// IsObject reports whether the value is an object.
func (v Value) IsObject() bool { return v.startsWith("{") }

// IsNegative reports whether the value is a number with a minus sign.
func (v Value) IsNegative() bool { return v.startsWith("-") }

// IsNumberList reports whether the value is a list that begins with a number.
func (v Value) IsNumberList() bool {
	return v.IsList() && Value{raw: bytes.TrimSpace(v.raw[1:])}.startsWith("-0123456789")
}

// IsZero reports whether the value is unset, false, 0, "", [] or {}.
func (v Value) IsZero() bool {
	if v.IsList() || v.IsObject() || v.IsString() {
		inside := v.raw[1 : len(v.raw)-1]
		return len(inside) == 0 || !v.IsString() && len(bytes.TrimSpace(inside)) == 0
	}
	return !v.IsSet() || v.Equals("false") || v.Equals("0")
}

// Equals compares the value with compact JSON. Numbers are compared by value.
func (v Value) Equals(literal string) bool {
	if want, err := strconv.ParseFloat(literal, 64); err == nil {
		got, err := strconv.ParseFloat(string(v.raw), 64)
		return err == nil && got == want
	}
	var compact bytes.Buffer
	return json.Compact(&compact, v.raw) == nil && compact.String() == literal
}

// is reports whether the value can be read, and records a fault if it is set but does not match.
func (v Value) is(matches bool, want string) bool {
	if v.IsSet() && !matches {
		v.Fail("must be %s", want)
	}
	return v.IsSet() && v.doc.err == nil
}

func scalar[T any](v Value, want string) *T {
	var value T
	if !v.IsSet() || !v.is(json.Unmarshal(v.raw, &value) == nil, want) {
		return nil
	}
	return &value
}

func (v Value) text(want string) *string {
	if !v.is(v.IsString(), want) {
		return nil
	}
	return new(textOf(v.raw))
}

// Or returns what value points to, or fallback if it is nil.
func Or[T any](value *T, fallback T) T {
	if value == nil {
		return fallback
	}
	return *value
}

// Bool reads true or false.
func (v Value) Bool() *bool { return scalar[bool](v, "true or false") }

// Float reads a finite number.
func (v Value) Float() *float64 { return scalar[float64](v, "a number") }

// Text reads a string.
func (v Value) Text() *string { return v.text("a string") }

// TextUnlessZero reads a string, which clients may turn off with an empty value of any type.
func (v Value) TextUnlessZero() string {
	if v.IsZero() {
		return ""
	}
	return Or(v.Text(), "")
}

// RawObject reads an object as it was sent.
func (v Value) RawObject() json.RawMessage {
	if v.IsObject() {
		return v.raw
	}
	if v.IsSet() {
		v.Fail("must be an object")
	}
	return nil
}

// Int64 reads a whole number, which may be written as 64.0 or 1e3.
func (v Value) Int64() *int64 {
	if !v.IsSet() {
		return nil
	}
	if exact, err := strconv.ParseInt(string(v.raw), 10, 64); err == nil {
		return &exact
	}
	// Past 2^53 a float may have been rounded to another whole number.
	if number, err := strconv.ParseFloat(string(v.raw), 64); err == nil && number == math.Trunc(number) && math.Abs(number) < 1<<53 {
		return new(int64(number))
	}
	v.Fail("must be a whole number of at most 64 bits")
	return nil
}

// Int reads a whole number that fits the gRPC interface's 32 bits.
func (v Value) Int() *int {
	number := v.Int64()
	if number == nil {
		return nil
	}
	if *number < math.MinInt32 || *number > math.MaxInt32 {
		v.Fail("%d is out of range", *number)
		return nil
	}
	return new(int(*number))
}

// Texts reads a list of at most limit strings, or one string. An empty list is not nil.
func (v Value) Texts(limit int) []string {
	if !v.IsSet() {
		return nil
	}
	if !v.IsList() {
		return []string{Or(v.text("a string or a list of strings"), "")}
	}
	texts := []string{}
	v.Each(limit, func(element Value) { texts = append(texts, Or(element.Text(), "")) })
	return texts
}

// TokenIDs reads a list of whole numbers. An empty list is not nil.
func (v Value) TokenIDs() []int32 {
	if !v.IsSet() {
		return nil
	}
	ids := []int32{}
	if v.is(v.IsList(), "a list") {
		plain := true
		for element := range parts(v.raw) {
			id, err := strconv.ParseInt(string(element), 10, 32)
			if plain = err == nil; !plain {
				break
			}
			ids = append(ids, int32(id))
		}
		if plain {
			return ids
		}
	}
	// This way takes 64.0 too, and names an element at fault.
	ids = ids[:0]
	v.Each(math.MaxInt, func(element Value) { ids = append(ids, int32(Or(element.Int(), 0))) })
	return ids
}
