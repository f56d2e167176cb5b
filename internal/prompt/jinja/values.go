package jinja

import (
	"math"
	"slices"
	"strconv"
	"unicode/utf8"
)

// A value is nil, a bool, an int, a float64, a Text, a []any, a *Dict, a *loop
// or one of these. Only a namespace ever changes.
type (
	// undefined holds the name that was not found.
	undefined string
	tuple     []any
	// generator is the result of map, select and their like. As in Python, it is
	// true even when empty.
	generator []any
	namespace struct{ *Dict }
	function  func(call) any
	// longInteger holds the digits of an integer that an int cannot. It is written
	// exactly, and otherwise counts as the nearest float.
	longInteger string
)

func is[T any](value any) bool {
	_, ok := value.(T)
	return ok
}

// kindOf names a value for an error.
func kindOf(value any) string {
	switch v := value.(type) {
	case nil:
		return "none"
	case undefined:
		return "the undefined " + string(v[:min(len(v), 80)])
	case bool, int, longInteger, float64:
		return "a number"
	case Text:
		return "a string"
	case []any, generator:
		return "a list"
	case tuple:
		return "a tuple"
	case *Dict:
		return "a dict"
	}
	return "an object"
}

// Dict keeps its keys in order. A nil *Dict is empty.
type Dict struct {
	keys, values []any
	// index is made once a search of keys would be slow.
	index map[any]int
}

// Object makes a Dict with one entry.
func Object(key string, value any) *Dict { return new(Dict).With(key, value) }

// With adds an entry to d, and returns d.
func (d *Dict) With(key string, value any) *Dict {
	d.set(Trusted(key), value)
	return d
}

func dictOf(keysAndValues ...any) *Dict {
	d := &Dict{}
	for pair := range slices.Chunk(keysAndValues, 2) {
		d.set(pair[0], pair[1])
	}
	return d
}

// identity is the same for keys that Python holds equal.
func identity(key any) any {
	switch k := key.(type) {
	case Text:
		return Text{s: k.s}
	case nil:
		return nil
	case undefined:
		return undefined("")
	}
	if n, ok := number(key); ok {
		return n
	}
	panic(fail("%s cannot be a key", kindOf(key)))
}

func (d *Dict) length() int {
	if d == nil {
		return 0
	}
	return len(d.keys)
}

func (d *Dict) position(key any) (int, bool) {
	wanted := identity(key)
	if d.index != nil {
		i, found := d.index[wanted]
		return i, found
	}
	i := slices.IndexFunc(d.keys, func(key any) bool { return identity(key) == wanted })
	return i, i >= 0
}

func (d *Dict) get(key any) (any, bool) {
	if text, ok := key.(Text); ok {
		return d.field(text.s)
	}
	if i, found := d.position(key); found {
		return d.values[i], true
	}
	return nil, false
}

// field is get for a string, and allocates nothing.
func (d *Dict) field(name string) (any, bool) {
	if d == nil {
		return nil, false
	}
	i, found := d.index[Text{s: name}]
	if d.index == nil {
		i = slices.IndexFunc(d.keys, func(key any) bool { return is[Text](key) && key.(Text).s == name })
		found = i >= 0
	}
	if !found {
		return nil, false
	}
	return d.values[i], true
}

func (d *Dict) set(key, value any) {
	const mostSearched = 16
	if i, found := d.position(key); found {
		d.values[i] = value
		return
	}
	d.keys, d.values = append(d.keys, key), append(d.values, value)
	if len(d.keys) <= mostSearched {
		return
	}
	if d.index == nil {
		d.index = map[any]int{}
	}
	for i := len(d.index); i < len(d.keys); i++ {
		d.index[identity(d.keys[i])] = i
	}
}

func (d *Dict) pairs() []any {
	pairs := make([]any, d.length())
	for i := range pairs {
		pairs[i] = tuple{d.keys[i], d.values[i]}
	}
	return pairs
}

func integer(value any) (int, bool) {
	if flag, ok := value.(bool); ok {
		if flag {
			return 1, true
		}
		return 0, true
	}
	n, ok := value.(int)
	return n, ok
}

func integerOf(digits string) any {
	if n, err := strconv.Atoi(digits); err == nil {
		return n
	}
	return longInteger(digits)
}

func number(value any) (float64, bool) {
	if digits, ok := value.(longInteger); ok {
		// More digits would take time, and be infinite all the same.
		const mostDigits = 400
		n, _ := strconv.ParseFloat(string(digits[:min(len(digits), mostDigits)]), 64)
		return n, true
	}
	if n, ok := integer(value); ok {
		return float64(n), true
	}
	n, ok := value.(float64)
	return n, ok
}

func sequence(value any) ([]any, bool) {
	switch v := value.(type) {
	case []any:
		return v, true
	case tuple:
		return v, true
	case generator:
		return v, true
	}
	return nil, false
}

// like gives items the type of a tuple, if model is one.
func like(model any, items []any) any {
	if is[tuple](model) {
		return tuple(items)
	}
	return items
}

func isTrue(value any) bool {
	switch v := value.(type) {
	case bool:
		return v
	case nil, undefined:
		return false
	case Text:
		return v.s != ""
	case []any, tuple, *Dict:
		return length(v) > 0
	}
	n, ok := number(value)
	return !ok || n != 0
}

func length(value any) int {
	switch v := value.(type) {
	case Text:
		return utf8.RuneCountInString(v.s)
	case *Dict:
		return v.length()
	case undefined:
		return 0
	}
	items, ok := sequence(value)
	if !ok {
		panic(fail("%s has no length", kindOf(value)))
	}
	return len(items)
}

// items returns what a loop over value sees. The caller must not change them.
func (r *run) items(value any) []any {
	switch v := value.(type) {
	case Text:
		return r.made(v.characters()).([]any)
	case *Dict:
		return v.keys
	case undefined:
		return nil
	}
	items, ok := sequence(value)
	if !ok {
		panic(fail("cannot loop over %s", kindOf(value)))
	}
	return items
}

// attribute is value.name, where a method goes before an entry.
func attribute(value any, name string) any {
	var found any
	var ok bool
	switch v := value.(type) {
	case undefined:
		panic(fail("cannot read %.80s of %s", name, kindOf(v)))
	case Text:
		found, ok = bind(textMethods, name, v)
	case []any:
		found, ok = bind(listMethods, name, v)
	case *Dict:
		if found, ok = bind(dictMethods, name, v); !ok {
			found, ok = v.field(name)
		}
	case namespace:
		found, ok = v.field(name)
	case *loop:
		return v.attribute(name)
	}
	if !ok {
		return undefined(name)
	}
	return found
}

// item is value[key], where an entry goes before a method.
func (r *run) item(value, key any) any {
	r.tick(sizeOf(key))
	if dict, ok := value.(*Dict); ok {
		if found, ok := dict.get(key); ok {
			return found
		}
	}
	if name, ok := key.(Text); ok {
		return attribute(value, name.s)
	}
	if is[undefined](value) {
		panic(fail("cannot read an item of %s", kindOf(value)))
	}
	items, isSequence := sequence(value)
	if index, ok := integer(key); ok && (isSequence || is[Text](value)) {
		count := length(value)
		if index < 0 {
			index += count
		}
		switch {
		case index < 0 || index >= count:
		case isSequence:
			return items[index]
		default:
			return r.slice(value, index, index+1, nil)
		}
	}
	return undefined("item")
}

// slice is value[start:stop:stride].
func (r *run) slice(value, start, stop, stride any) any {
	items, isSequence := sequence(value)
	text, isText := value.(Text)
	if !isSequence && !isText {
		panic(fail("cannot slice %s", kindOf(value)))
	}
	r.tick(len(text.s))
	first, end, step := sliceBounds(length(value), start, stop, stride)
	switch {
	case step == 1 && isText:
		return text.slice(text.offset(first), text.offset(max(first, end)))
	case step == 1:
		return like(value, items[first:max(first, end)])
	case isText:
		items = text.characters()
	}
	picked := []any{}
	for i := first; step > 0 && i < end || step < 0 && i > end; i += step {
		picked = append(picked, items[i])
	}
	if isText {
		return r.join(Text{}, picked)
	}
	return like(value, picked)
}

// sliceBounds is Python's slice.indices.
func sliceBounds(count int, start, stop, stride any) (first, end, step int) {
	read := func(bound any, fallback int) int {
		n, ok := integer(bound)
		if !ok && bound != nil {
			panic(fail("%s cannot bound a slice", kindOf(bound)))
		} else if !ok {
			return fallback
		}
		return min(max(n, -math.MaxInt32), math.MaxInt32)
	}
	low, high, before, beyond := 0, count, -math.MaxInt32, math.MaxInt32
	if step = read(stride, 1); step == 0 {
		panic(fail("a slice's step cannot be 0"))
	} else if step < 0 {
		low, high, before, beyond = -1, count-1, beyond, before
	}
	clamp := func(index int) int {
		if index < 0 {
			index += count
		}
		return min(max(index, low), high)
	}
	return clamp(read(start, before)), clamp(read(stop, beyond)), step
}
