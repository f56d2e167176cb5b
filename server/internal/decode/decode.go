// Package decode reads JSON requests field by field, so that a fault names its
// field, null means unset, and unknown fields are noticed. The first fault sticks
// and later reads return nothing, which leaves one check at the end. A document
// belongs to one goroutine.
package decode

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"bora/internal/textfile"
	"bora/server/internal/fault"
)

// maxUnknown bounds the unknown fields that one document reports.
const maxUnknown = 128

type document struct {
	err     error
	unknown []string
}

// Document hands the JSON object in data to read. It returns the paths of the
// fields that neither read nor unreadFields knows, without list indexes, and the first fault.
func Document(data []byte, read func(*Object)) (unknown []string, err error) {
	if data, err = Text(data); err != nil {
		return nil, err
	}
	if !json.Valid(data) {
		syntax, _ := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(any)))
		return nil, fault.Invalid("body", "is not valid JSON: %v, at byte %d", syntax, syntax.Offset)
	}
	root := Value{doc: &document{}, raw: bytes.TrimSpace(data)}
	if !root.IsObject() {
		return nil, fault.Invalid("body", "must be a JSON object")
	}
	root.Object(read)
	return root.doc.unknown, root.doc.err
}

// Text decodes a body as any file is decoded. encoding/json would replace bad bytes, and so change the prompt.
func Text(body []byte) ([]byte, error) {
	text, err := textfile.DecodeBytes(body)
	if err != nil {
		return nil, fault.Invalid("body", "%v", err)
	}
	return text, nil
}

// Object is a JSON object whose fields are taken one by one.
type Object struct {
	doc  *document
	path string
	// fields holds those not yet taken.
	fields map[string]json.RawMessage
}

var listIndex = regexp.MustCompile(`\[\d+\]`)

func (o *Object) visit(read func(*Object)) {
	read(o)
	for _, name := range o.Remaining() {
		if o.doc.err != nil {
			return
		}
		if o.settle(name) || len(o.doc.unknown) == maxUnknown {
			continue
		}
		path := listIndex.ReplaceAllString(o.pathOf(name), "[]")
		if !slices.Contains(o.doc.unknown, path) {
			o.doc.unknown = append(o.doc.unknown, path)
		}
	}
}

func (o *Object) pathOf(name string) string {
	if o.path == "" {
		return fault.Clip(name)
	}
	return o.path + "." + fault.Clip(name)
}

// Take returns a field, which may be unset, and marks it as known.
func (o *Object) Take(name string) Value {
	defer delete(o.fields, name)
	return o.Peek(name)
}

// Peek returns a field, and leaves it to be taken.
func (o *Object) Peek(name string) Value {
	return Value{doc: o.doc, path: o.pathOf(name), raw: o.fields[name]}
}

// Require is Take for a field that must be set.
func (o *Object) Require(name string) Value { return o.Take(name).Required() }

// TakeEither returns whichever of a field's two names is set, or else the first.
func (o *Object) TakeEither(name, alias string) Value {
	value, other := o.Take(name), o.Take(alias)
	if !other.IsSet() {
		return value
	}
	if value.IsSet() && !bytes.Equal(value.raw, other.raw) {
		other.Fail("means the same as %s, but has another value", name)
	}
	return other
}

// Ignore marks fields as known, though they change nothing here.
func (o *Object) Ignore(names ...string) {
	for _, name := range names {
		delete(o.fields, name)
	}
}

// Remaining returns the names of the fields not yet taken, sorted.
func (o *Object) Remaining() []string { return slices.Sorted(maps.Keys(o.fields)) }

// RefuseRemaining makes a fault of any field that is set but unknown, where others are only reported.
func (o *Object) RefuseRemaining() {
	for _, name := range o.Remaining() {
		if known, value := o.settle(name), o.Take(name); !known && value.IsSet() {
			value.Fail("is not a known setting")
		}
	}
}

// Repeats takes fields that may only say again what the request's path has said.
func (o *Object) Repeats(said string, names ...string) {
	for _, name := range names {
		if value := o.Take(name); !value.IsZero() && Or(value.Text(), "") != said {
			value.Fail("differs from the path's %q, which decides", fault.Clip(said))
		}
	}
}

// Object hands the value to read, unless it is unset.
func (v Value) Object(read func(*Object)) {
	if v.is(v.IsObject(), "an object") {
		object := &Object{doc: v.doc, path: v.path, fields: fieldsOf(v.raw)}
		object.visit(read)
	}
}

// Each hands a list's elements to read, until there is a fault. None may be null, and
// there may be at most limit of them.
func (v Value) Each(limit int, read func(Value)) {
	if !v.is(v.IsList(), "a list") {
		return
	}
	index := 0
	for element := range parts(v.raw) {
		if index == limit {
			v.Fail("is over the limit of %d entries", limit)
		}
		if v.doc.err != nil {
			return
		}
		read(Value{doc: v.doc, path: v.path + "[" + strconv.Itoa(index) + "]", raw: element}.Required())
		index++
	}
}

// unquote replaces a string field with the JSON inside it, if accept takes that.
func (o *Object) unquote(name string, accept func(Value) bool) {
	var text string
	if json.Unmarshal(o.fields[name], &text) != nil {
		return
	}
	if inner := bytes.TrimSpace([]byte(text)); json.Valid(inner) && accept(Value{raw: inner}) {
		o.fields[name] = inner
	}
}
