package batch

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"bora/internal/textfile"
)

// object is a JSON object of the input, whose keys are taken one by one. null is as good as absent,
// since data sets fill their gaps so. All the objects of a line keep its first error.
type object struct {
	// path is empty, or ends in a dot.
	path   string
	fields map[string]json.RawMessage
	first  *error
}

func parseObject(line []byte) *object {
	o := &object{first: new(error)}
	o.fail(textfile.ParseObject(line, &o.fields))
	return o.tidied()
}

// tidied reads a spreadsheet's Text as text.
func (o *object) tidied() *object {
	for key, value := range o.fields {
		if lower := strings.ToLower(key); string(value) == "null" {
			delete(o.fields, key)
		} else if !o.has(lower) {
			o.fields[lower] = value
		}
	}
	return o
}

func (o *object) err() error     { return *o.first }
func (o *object) fail(err error) { *o.first = cmp.Or(*o.first, err) }

func (o *object) failAt(key, format string, arguments ...any) {
	o.fail(fmt.Errorf("%s%s: %s", o.path, key, fmt.Sprintf(format, arguments...)))
}

func (o *object) has(key string) bool      { return o.fields[key] != nil && string(o.fields[key]) != "null" }
func (o *object) isList(key string) bool   { return bytes.HasPrefix(o.fields[key], []byte("[")) }
func (o *object) isString(key string) bool { return bytes.HasPrefix(o.fields[key], []byte(`"`)) }

func (o *object) isEmpty(key string) bool {
	return string(o.fields[key]) == "false" || len(bytes.Trim(o.fields[key], "[]{}\" \t")) == 0
}

// take reports whether the key was there.
func (o *object) take(key string, into any) bool {
	value, found := o.fields[key]
	if !found {
		return false
	}
	delete(o.fields, key)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](json.Unmarshal(value, into)); ok {
		o.failAt(key, "cannot be or hold a JSON %s", mismatch.Value)
	}
	return true
}

func (o *object) require(key string, into any) {
	if !o.take(key, into) {
		o.failAt(key, "is missing")
	}
}

func (o *object) child(name string, fields map[string]json.RawMessage) *object {
	return (&object{o.path + name + ".", fields, o.first}).tidied()
}

// within reads the object under a key, and reports whether there was one.
func (o *object) within(key string, read func(*object)) bool {
	var fields map[string]json.RawMessage
	found := o.take(key, &fields)
	if found {
		read(o.child(key, fields))
	}
	return found
}

// each reads the objects of a list.
func (o *object) each(key string, read func(*object)) {
	var list []map[string]json.RawMessage
	o.take(key, &list)
	for i, fields := range list {
		read(o.child(fmt.Sprintf("%s[%d]", key, i), fields))
	}
}

// refuseUnread fails if one of keys is left that holds something, unless that is a text which the
// words that were read have too. Data sets often repeat a chat's first message under prompt.
func (o *object) refuseUnread(keys []string, read ...string) {
	for _, key := range keys {
		if o.isEmpty(key) {
			continue
		}
		var text string
		isRead := func(words string) bool { return strings.Contains(words, strings.TrimSpace(text)) }
		if json.Unmarshal(o.fields[key], &text) != nil || !slices.ContainsFunc(read, isRead) {
			o.failAt(key, "would not reach the model from here: move what it holds into the input, or remove it")
		}
	}
}
