package jinja

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// filters is filled by init, since map calls other filters.
var filters map[string]func(call, any) any

func init() {
	count := func(_ call, v any) any { return length(v) }
	filters = map[string]func(call, any) any{
		"d": orDefault, "default": orDefault, "count": count, "length": count,
		"tojson": toJSON, "from_json": fromJSON,

		"abs": func(c call, v any) any {
			if c.compare(v, 0) < 0 {
				return c.operate("-", 0, v)
			}
			return v
		},
		"float": func(c call, v any) any {
			if n, ok := parseNumber(v); ok {
				return n
			}
			return c.optional(0, "default", 0.0)
		},
		"int":   asInteger,
		"round": round,

		"string":     func(c call, v any) any { return c.str(v) },
		"safe":       func(c call, v any) any { return c.str(v).asSafe() },
		"escape":     func(c call, v any) any { return c.str(v).escaped() },
		"lower":      func(c call, v any) any { return lower(c.str(v)) },
		"upper":      func(c call, v any) any { return upper(c.str(v)) },
		"capitalize": func(c call, v any) any { return capitalize(c.str(v)) },
		"title": func(c call, v any) any {
			return capitalizeWords(c.str(v), func(r rune) bool { return IsSpace(r) || strings.ContainsRune("-({[<", r) })
		},
		"trim":   func(c call, v any) any { return c.str(v).trimLeft(stripped(c)).trimRight(stripped(c)) },
		"indent": indent,
		"format": func(c call, v any) any { return c.percentFormat(c.str(v), c.positional) },
		"replace": func(c call, v any) any {
			return replace(c.str(v), c.str(c.required(0, "old")).s, c.str(c.required(1, "new")), c.integer(2, "count", -1))
		},

		"list":  func(c call, v any) any { return c.items(v) },
		"first": func(c call, v any) any { return c.item(c.items(v), 0) },
		"last":  func(c call, v any) any { return c.item(c.items(v), -1) },
		"join": func(c call, v any) any {
			return c.join(c.str(c.optional(0, "d", Text{})), c.pluck(c.items(v), c.optional(1, "attribute", nil)))
		},
		"reverse": func(c call, v any) any {
			if is[Text](v) {
				return c.slice(v, nil, nil, -1)
			}
			return generator(c.slice(c.items(v), nil, nil, -1).([]any))
		},
		"items": func(c call, v any) any {
			if is[undefined](v) {
				return generator{}
			}
			return generator(as[*Dict](c, v).pairs())
		},
		"sum": func(c call, v any) any {
			total := c.optional(1, "start", 0)
			for _, item := range c.pluck(c.items(v), c.optional(0, "attribute", nil)) {
				total = c.made(c.operate("+", total, item))
			}
			return total
		},
		"map":        mapItems,
		"select":     selecting(true, false),
		"reject":     selecting(false, false),
		"selectattr": selecting(true, true),
		"rejectattr": selecting(false, true),
		"unique":     unique,

		"min": func(c call, v any) any { return c.item(c.sorted(c.items(v), c.sortKeys(v, 0), false), 0) },
		"max": func(c call, v any) any { return c.item(c.sorted(c.items(v), c.sortKeys(v, 0), true), 0) },
		"sort": func(c call, v any) any {
			return c.sorted(c.items(v), c.sortKeys(v, 1), c.flag(0, "reverse"))
		},
		"dictsort": func(c call, v any) any {
			dict := as[*Dict](c, v)
			keys := dict.keys
			if c.str(c.optional(1, "by", nil)).s == "value" {
				keys = dict.values
			}
			return c.sorted(dict.pairs(), c.folded(keys, 0), c.flag(2, "reverse"))
		},
	}
}

func orDefault(c call, v any) any {
	if is[undefined](v) || c.flag(1, "boolean") && !isTrue(v) {
		return c.optional(0, "default_value", Text{})
	}
	return v
}

func parseNumber(v any) (float64, bool) {
	if t, ok := v.(Text); ok {
		n, err := strconv.ParseFloat(strings.TrimFunc(t.s, IsSpace), 64)
		return n, err == nil && !math.IsNaN(n)
	}
	return number(v)
}

// asInteger takes any size, since templates try it on a tool's result.
func asInteger(c call, v any) any {
	var digits string
	if is[Text](v) || is[int](v) || is[longInteger](v) {
		digits = strings.TrimFunc(c.str(v).s, IsSpace)
	}
	if !plainInteger.MatchString(digits) {
		n, ok := parseNumber(v)
		if !ok || math.IsInf(n, 0) {
			return c.optional(0, "default", 0)
		}
		digits = strconv.FormatFloat(math.Trunc(n), 'f', 0, 64)
	}
	return integerOf(digits)
}

var plainInteger = regexp.MustCompile(`^-?[1-9]\d*$`)

func round(c call, v any) any {
	n, ok := number(v)
	if !ok {
		panic(fail("cannot round %s", kindOf(v)))
	}
	digits := min(c.integer(0, "precision", 0), 20)
	scale := math.Pow10(digits)
	switch method := c.str(c.optional(1, "method", nil)).s; {
	case method == "ceil":
		return math.Ceil(n*scale) / scale
	case method == "floor":
		return math.Floor(n*scale) / scale
	case !is[float64](v):
		return toInteger(math.Round(math.RoundToEven(n*min(scale, 1)) / min(scale, 1)))
	case digits < 0:
		return math.RoundToEven(n*scale) / scale
	}
	// Scaling would round twice.
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(n, 'f', digits, 64), 64)
	return rounded
}

// indentation reads a width, or takes a string as it is.
func (c call) indentation(width any) Text {
	if t, ok := width.(Text); ok {
		return t
	}
	return as[Text](c, c.operate("*", Trusted(" "), width))
}

func indent(c call, v any) any {
	margin := c.indentation(c.optional(0, "width", 4))
	var b builder
	for i, line := range splitLines(concat(as[Text](c, v), Trusted("\n")), false) {
		if i > 0 {
			b.addTrusted("\n")
		}
		if i == 0 && c.flag(1, "first") || i > 0 && (isTrue(line) || c.flag(2, "blank")) {
			b.add(margin)
		}
		b.add(line.(Text))
	}
	return b.text()
}

// pluck returns what a path such as "function.name" leads to in each item. A
// nil path leads to the item.
func (c call) pluck(items []any, path any) []any {
	keys := []any{path}
	switch p := path.(type) {
	case nil:
		return items
	case Text:
		keys = nil
		for name := range strings.SplitSeq(p.s, ".") {
			checkSize(len(keys), itemBytes)
			if index, err := strconv.Atoi(name); err == nil {
				keys = append(keys, index)
			} else {
				keys = append(keys, Trusted(name))
			}
		}
	}
	plucked := slices.Clone(items)
	for i := range plucked {
		for _, key := range keys {
			plucked[i] = c.item(plucked[i], key)
		}
	}
	return plucked
}

func mapItems(c call, v any) any {
	if !isTrue(v) {
		return generator{}
	}
	path, byPath := c.named.field("attribute")
	mapped := slices.Clone(c.pluck(c.items(v), path))
	for i, item := range mapped {
		if !byPath {
			mapped[i] = c.after(0).filter(item)
		} else if fallback := c.optional(0, "default", nil); fallback != nil && is[undefined](item) {
			mapped[i] = fallback
		}
	}
	return generator(mapped)
}

// selecting keeps the items whose test gives wanted.
func selecting(wanted, byPath bool) func(call, any) any {
	return func(c call, v any) any {
		kept := generator{}
		if !isTrue(v) {
			return kept
		}
		items := c.items(v)
		tested, place := items, 0
		if byPath {
			tested, place = c.pluck(items, c.required(0, "")), 1
		}
		holds := isTrue
		if place < len(c.positional) {
			holds = c.after(place).test
		}
		for i, item := range items {
			if holds(tested[i]) == wanted {
				kept = append(kept, item)
			}
		}
		return kept
	}
}

// folded puts strings in lower case, unless the argument case_sensitive, at this place, is true.
func (c call) folded(keys []any, place int) []any {
	if c.flag(place, "case_sensitive") {
		return keys
	}
	keys = slices.Clone(keys)
	for i, key := range keys {
		if t, ok := key.(Text); ok {
			keys[i] = c.made(Trusted(strings.ToLower(t.s)))
		}
	}
	return keys
}

// sortKeys reads the arguments case_sensitive, at this place, and attribute, at the next.
func (c call) sortKeys(v any, place int) []any {
	return c.folded(c.pluck(c.items(v), c.optional(place+1, "attribute", nil)), place)
}

func (c call) sorted(items, keys []any, descending bool) []any {
	order := make([]int, len(items))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int {
		if descending {
			a, b = b, a
		}
		return c.compare(keys[a], keys[b])
	})
	sorted := make([]any, len(items))
	for i, from := range order {
		sorted[i] = items[from]
	}
	return sorted
}

func unique(c call, v any) any {
	items, first := c.items(v), &Dict{}
	for i, key := range c.sortKeys(v, 0) {
		if !c.isIn(key, first) {
			first.set(key, items[i])
		}
	}
	return generator(first.values)
}
