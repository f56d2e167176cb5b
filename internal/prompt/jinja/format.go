package jinja

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
)

// str is Python's.
func (r *run) str(value any) Text {
	switch v := value.(type) {
	case Text:
		return v
	case undefined:
		return Text{}
	}
	p := printer{run: r, comma: Trusted(", "), colon: Trusted(": ")}
	p.value(value, 0)
	return p.text()
}

func toJSON(c call, value any) any {
	p := printer{
		run: c.run, json: true, ensureASCII: c.flag(0, "ensure_ascii"), sortKeys: c.flag(3, "sort_keys"),
		comma: Trusted(", "), colon: Trusted(": "),
	}
	if indent := c.optional(1, "indent", nil); indent != nil {
		p.indent, p.comma = new(c.indentation(indent)), Trusted(",")
	}
	if separators := c.optional(2, "separators", nil); separators != nil {
		pair := c.pair(separators)
		p.comma, p.colon = as[Text](c, pair[0]), as[Text](c, pair[1])
	}
	p.value(value, 0)
	return p.text()
}

// printer writes what Python's repr does, or its json.dumps.
type printer struct {
	*run
	builder
	json, ensureASCII, sortKeys bool
	indent                      *Text
	comma, colon                Text
}

func (p *printer) either(python, json string) string {
	if p.json {
		return json
	}
	return python
}

func (p *printer) value(value any, level int) {
	p.tick(0)
	switch v := value.(type) {
	case nil:
		p.addTrusted(p.either("None", "null"))
	case bool:
		word := strconv.FormatBool(v)
		p.addTrusted(p.either(strings.ToUpper(word[:1])+word[1:], word))
	case int:
		p.addTrusted(strconv.Itoa(v))
	case longInteger:
		p.addTrusted(string(v))
	case float64:
		p.addTrusted(p.float(v))
	case Text:
		p.quote(v)
	case []any:
		p.container("[", v, "]", level, p.value)
	case tuple:
		closing := ")"
		if len(v) == 1 {
			closing = ",)"
		}
		p.container(p.either("(", "["), v, p.either(closing, "]"), level, p.value)
	case *Dict:
		pairs := v.pairs()
		if p.sortKeys {
			pairs = call{run: p.run}.sorted(pairs, v.keys, false)
		}
		p.container("{", pairs, "}", level, p.entry)
	default:
		if p.json || !is[undefined](v) {
			panic(fail("cannot write %s", kindOf(v)))
		}
		p.addTrusted("Undefined")
	}
}

func (p *printer) float(n float64) string {
	switch size := math.Abs(n); {
	case math.IsNaN(n):
		return p.either("nan", "NaN")
	case math.IsInf(n, 1):
		return p.either("inf", "Infinity")
	case math.IsInf(n, -1):
		return p.either("-inf", "-Infinity")
	case size != 0 && size < 1e-4 || size >= 1e16:
		return strconv.FormatFloat(n, 'e', -1, 64)
	case n == math.Trunc(n):
		return strconv.FormatFloat(n, 'f', 1, 64)
	}
	return strconv.FormatFloat(n, 'f', -1, 64)
}

func (p *printer) container(opening string, items []any, closing string, level int, write func(item any, level int)) {
	p.enter()
	defer p.leave()
	p.addTrusted(opening)
	for i, item := range items {
		if i > 0 {
			p.add(p.comma)
		}
		p.newLine(level + 1)
		write(item, level+1)
	}
	if len(items) > 0 {
		p.newLine(level)
	}
	p.addTrusted(closing)
}

func (p *printer) entry(pair any, level int) {
	key, value := pair.(tuple)[0], pair.(tuple)[1]
	if p.json && !is[Text](key) {
		key = toJSON(call{run: p.run}, key)
	}
	p.value(key, level)
	p.add(p.colon)
	p.value(value, level)
}

func (p *printer) newLine(level int) {
	if p.indent == nil {
		return
	}
	p.addTrusted("\n")
	for range level {
		p.add(*p.indent)
	}
}

func (p *printer) quote(t Text) {
	mark := `"`
	if !p.json && (!strings.Contains(t.s, "'") || strings.Contains(t.s, `"`)) {
		mark = "'"
	}
	p.tick(len(t.s))
	escaped, escapes := mark+"\\\n\r\t"+p.either("", "\b\f"), mark+`\nrtbf`
	p.addTrusted(mark)
	p.add(t.respelt(func(s string) string {
		var b strings.Builder
		for _, r := range s {
			checkSize(b.Len(), 1)
			if i := strings.IndexRune(escaped, r); i >= 0 {
				b.WriteString(`\` + escapes[i:i+1])
			} else {
				p.character(&b, r)
			}
		}
		return b.String()
	}))
	p.addTrusted(mark)
}

func (p *printer) character(b *strings.Builder, r rune) {
	switch {
	case p.json && (r < ' ' || p.ensureASCII && r > '~'):
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(b, `\u%04x`, unit)
		}
	case p.json || unicode.IsPrint(r):
		b.WriteRune(r)
	case r <= 0xFF:
		fmt.Fprintf(b, `\x%02x`, r)
	case r <= 0xFFFF:
		fmt.Fprintf(b, `\u%04x`, r)
	default:
		fmt.Fprintf(b, `\U%08x`, r)
	}
}

// percentFormat is Python's %, for %s, %d and %%.
func (r *run) percentFormat(format Text, values []any) Text {
	var b builder
	for at := strings.IndexByte(format.s, '%'); at >= 0; at = strings.IndexByte(format.s, '%') {
		b.add(format.upTo(at))
		switch directive := format.s[at:min(at+2, len(format.s))]; {
		case directive == "%%":
			b.add(format.slice(at, at+1))
		case len(values) > 0 && (directive == "%s" || directive == "%d" && is[int](values[0])):
			b.add(r.str(values[0]))
			values = values[1:]
		default:
			panic(fail("the format %q is not supported, or lacks its value", directive))
		}
		format = format.from(at + 2)
	}
	if len(values) > 0 {
		panic(fail("a format has too many values"))
	}
	b.add(format)
	return b.text()
}

// braceFormat is str.format, for {}, {0}, {name} and doubled braces.
func braceFormat(c call, format Text) any {
	var b builder
	for unnumbered := 0; strings.ContainsAny(format.s, "{}"); {
		at := strings.IndexAny(format.s, "{}")
		b.add(format.upTo(at))
		if format = format.from(at); strings.HasPrefix(format.s, "{{") || strings.HasPrefix(format.s, "}}") {
			b.add(format.upTo(1))
			format = format.from(2)
			continue
		}
		field, _, closed := strings.Cut(format.s[1:], "}")
		place, err := strconv.Atoi(field)
		if field == "" {
			place = unnumbered
			unnumbered++
		} else if err != nil || place < 0 {
			place = len(c.positional)
		}
		value, given := c.given(place, field)
		if !given || !closed || format.s[0] != '{' {
			panic(fail("the format %.20q is not supported, or lacks its value", format.s))
		}
		b.add(c.str(value))
		format = format.from(len(field) + 2)
	}
	b.add(format)
	return b.text()
}
