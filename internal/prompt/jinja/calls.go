package jinja

import (
	"fmt"
	"slices"
	"strings"
)

// call holds the arguments of a function, method, filter or test.
type call struct {
	*run
	name       string
	positional []any
	named      *Dict
}

// given returns the argument with this place, or else with this name.
func (c call) given(place int, name string) (any, bool) {
	if place < len(c.positional) {
		return c.positional[place], true
	}
	return c.named.field(name)
}

func (c call) optional(place int, name string, fallback any) any {
	if value, ok := c.given(place, name); ok {
		return value
	}
	return fallback
}

func (c call) required(place int, name string) any {
	value, ok := c.given(place, name)
	if !ok {
		panic(fail("%s lacks its argument %d", c.name, place+1))
	}
	return value
}

func (c call) flag(place int, name string) bool { return isTrue(c.optional(place, name, false)) }

func (c call) text(place int, name string) Text { return as[Text](c, c.required(place, name)) }

func (c call) integer(place int, name string, fallback int) int {
	value := c.optional(place, name, fallback)
	if n, ok := integer(value); ok {
		return n
	}
	return as[int](c, value)
}

func (c call) pair(value any) []any {
	items := c.items(value)
	if len(items) != 2 {
		panic(fail("%s takes a pair, not %d items", c.name, len(items)))
	}
	return items
}

// as refuses an argument of another type.
func as[T any](c call, value any) T {
	typed, ok := value.(T)
	if !ok {
		panic(fail("%s takes %s, not %s", c.name, kindOf(typed), kindOf(value)))
	}
	return typed
}

// after is the call of the filter or test that one of c's arguments names, with those that follow.
func (c call) after(place int) call {
	return call{c.run, c.text(place, "").s, c.positional[min(place+1, len(c.positional)):], c.named}
}

func (c call) invoke(callee any) any {
	if l, ok := callee.(*loop); ok && l.recur != nil {
		callee = l.recur
	}
	f, ok := callee.(function)
	if !ok {
		panic(fail("cannot call %s", kindOf(callee)))
	}
	return f(c)
}

func (c call) filter(value any) any {
	apply, ok := filters[c.name]
	if !ok {
		panic(fail("the filter %.40s is not supported", c.name))
	}
	c.enter() // map names a filter, which may be map
	defer c.leave()
	c.tick(sizeOf(value))
	return c.made(apply(c, value))
}

func (c call) test(value any) bool {
	holds, ok := tests[c.name]
	if !ok {
		panic(fail("the test %.40s is not supported", c.name))
	}
	c.tick(sizeOf(value))
	return holds(c, value)
}

func bind[T any](methods map[string]func(call, T) any, name string, self T) (function, bool) {
	method, ok := methods[name]
	if !ok {
		return nil, false
	}
	return func(c call) any {
		c.name = name
		c.tick(sizeOf(self))
		return method(c, self)
	}, true
}

var functions = map[string]function{
	"dict":      func(c call) any { return c.entries() },
	"namespace": func(c call) any { return namespace{c.entries()} },
	"range":     rangeList,
	"raise_exception": func(c call) any {
		const keptBytes = 400 // it may quote a whole message
		message := c.str(c.optional(0, "message", Text{})).s
		panic(&Exception{strings.ToValidUTF8(message[:min(len(message), keptBytes)], "")})
	},
	"strftime_now": func(c call) any {
		c.name = "strftime_now"
		return c.text(0, "format").respelt(func(format string) string { return strftime(c.Now, format) })
	},
}

// entries reads the arguments of dict.
func (c call) entries() *Dict {
	c.name = "dict"
	first := c.optional(0, "", tuple{})
	if dict, ok := first.(*Dict); ok {
		first = dict.pairs()
	}
	dict := &Dict{}
	for _, entry := range slices.Concat(c.items(first), c.named.pairs()) {
		pair := c.pair(entry)
		c.tick(sizeOf(pair[0]))
		dict.set(pair[0], pair[1])
	}
	return dict
}

func rangeList(c call) any {
	if c.name = "range"; len(c.positional) == 1 {
		c.positional = []any{0, c.positional[0]}
	}
	stop, step := c.integer(1, "", 0), c.integer(2, "", 1)
	if step == 0 {
		panic(fail("a range's step cannot be 0"))
	}
	list := []any{}
	for i := c.integer(0, "", 0); step > 0 && i < stop || step < 0 && i > stop; i += step {
		if list = append(list, i); len(list) > maxRange {
			panic(failure{fmt.Errorf("%w: a range has more than %d items", ErrLimit, maxRange)})
		}
	}
	return list
}

var tests = func() map[string]func(call, any) bool {
	isSequence := func(v any) bool {
		return is[Text](v) || is[[]any](v) || is[tuple](v) || is[*Dict](v) || is[undefined](v)
	}
	all := map[string]func(call, any) bool{
		"divisibleby": func(c call, v any) bool { return !isTrue(c.operate("%", v, c.required(0, "num"))) },
		"even":        func(c call, v any) bool { return c.equal(c.operate("%", v, 2), 0) },
		"odd":         func(c call, v any) bool { return c.equal(c.operate("%", v, 2), 1) },
		"lower":       func(c call, v any) bool { return isLower(c.str(v).s) },
		"upper":       func(c call, v any) bool { return isUpper(c.str(v).s) },
		"sameas": func(c call, v any) bool {
			other := c.required(0, "other")
			return is[bool](v) == is[bool](other) && c.equal(v, other)
		},
	}
	for name, holds := range map[string]func(any) bool{
		"boolean": is[bool], "float": is[float64], "string": is[Text], "mapping": is[*Dict],
		"undefined": is[undefined], "sequence": isSequence,
		"defined":  func(v any) bool { return !is[undefined](v) },
		"none":     func(v any) bool { return v == nil },
		"true":     func(v any) bool { return is[bool](v) && v.(bool) },
		"false":    func(v any) bool { return is[bool](v) && !v.(bool) },
		"integer":  func(v any) bool { return is[int](v) || is[longInteger](v) },
		"number":   func(v any) bool { return is[bool](v) || is[int](v) || is[longInteger](v) || is[float64](v) },
		"iterable": func(v any) bool { return isSequence(v) || is[generator](v) },
		"callable": func(v any) bool { return is[function](v) || is[undefined](v) },
	} {
		all[name] = func(_ call, v any) bool { return holds(v) }
	}
	for _, names := range [][]string{
		{"==", "eq", "equalto"}, {"!=", "ne"}, {"<", "lt", "lessthan"}, {"<=", "le"}, {">", "gt", "greaterthan"}, {">=", "ge"}, {"in"},
	} {
		for _, name := range names {
			all[name] = func(c call, v any) bool { return comparisons[names[0]](c.run, v, c.required(0, "")) }
		}
	}
	return all
}()
