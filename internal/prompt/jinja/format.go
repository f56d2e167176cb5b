package jinja

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/nikolalohinski/gonja/v2/exec"
)

// jsonWriter writes what Python's json.dumps does.
type jsonWriter struct {
	strings.Builder
	ensureASCII, sortKeys bool
	indent                *string
	comma, colon          string
	verbatim              string
}

func toJSON(e *exec.Evaluator, in *exec.Value, arguments *exec.VarArgs) *exec.Value {
	if in.IsError() {
		return in
	}
	w := jsonWriter{
		ensureASCII: arguments.GetKeywordArgument("ensure_ascii", arguments.First().IsTrue()).IsTrue(),
		sortKeys:    arguments.GetKeywordArgument("sort_keys", false).IsTrue(),
		comma:       ", ",
		colon:       ": ",
		verbatim:    runOf(e.Environment).Verbatim,
	}
	if indent := arguments.GetKeywordArgument("indent", nil); indent.IsInteger() {
		checkProduct(indent.Integer(), 1)
		w.indent, w.comma = new(strings.Repeat(" ", max(0, indent.Integer()))), ","
	} else if indent.IsString() {
		w.indent, w.comma = new(indent.String()), ","
	}
	if separators := arguments.GetKeywordArgument("separators", nil); separators.IsList() && separators.Len() == 2 {
		w.comma, w.colon = separators.Index(0).String(), separators.Index(1).String()
	}
	w.value(in, 0)
	return exec.AsValue(w.String())
}

func (w *jsonWriter) value(v *exec.Value, depth int) {
	switch {
	case v.IsNil():
		w.WriteString("null")
	case v.IsBool():
		fmt.Fprint(w, v.Bool())
	case v.IsNumber():
		w.WriteString(v.String())
	case v.IsList():
		w.container(v, "[", "]", depth)
	case v.IsDict():
		w.container(v, "{", "}", depth)
	default:
		w.quote(v.String())
	}
}

func (w *jsonWriter) container(v *exec.Value, opening, closing string, depth int) {
	var entries []exec.Pair // a list's items are keys without values
	v.Iterate(func(_, _ int, key, value *exec.Value) bool {
		entries = append(entries, exec.Pair{Key: key, Value: value})
		return true
	}, func() {})
	if w.sortKeys && v.IsDict() {
		slices.SortFunc(entries, func(a, b exec.Pair) int { return strings.Compare(a.Key.String(), b.Key.String()) })
	}
	w.WriteString(opening)
	for i, entry := range entries {
		if i > 0 {
			w.WriteString(w.comma)
		}
		w.newLine(depth + 1)
		if entry.Value == nil {
			w.value(entry.Key, depth+1)
			continue
		}
		w.quote(entry.Key.String())
		w.WriteString(w.colon)
		w.value(entry.Value, depth+1)
	}
	if len(entries) > 0 {
		w.newLine(depth)
	}
	w.WriteString(closing)
}

func (w *jsonWriter) newLine(depth int) {
	checkProduct(w.Len(), 1)
	if w.indent != nil {
		checkProduct(depth, len(*w.indent))
		w.WriteString("\n" + strings.Repeat(*w.indent, depth))
	}
}

func (w *jsonWriter) quote(s string) {
	const escaped, escapes = "\"\\\b\f\n\r\t", `"\bfnrt`
	w.WriteByte('"')
	for _, r := range s {
		if i := strings.IndexRune(escaped, r); i >= 0 {
			w.WriteString(`\` + escapes[i:i+1])
		} else if r < ' ' || w.ensureASCII && r > '~' && !strings.ContainsRune(w.verbatim, r) {
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(w, `\u%04x`, unit)
			}
		} else {
			w.WriteRune(r)
		}
	}
	w.WriteByte('"')
}

// timeLayouts gives strftime's directives as Go's layouts.
var timeLayouts = map[string]string{
	"Y": "2006", "y": "06", "m": "01", "-m": "1", "B": "January", "b": "Jan",
	"d": "02", "-d": "2", "e": "_2", "j": "002", "A": "Monday", "a": "Mon", "F": time.DateOnly,
	"H": "15", "I": "03", "-I": "3", "M": "04", "S": "05", "p": "PM", "T": time.TimeOnly, "%": "%",
	// transformers formats a time that has no zone.
	"Z": "", "z": "",
}

func strftime(now time.Time, format string) (string, error) {
	var result strings.Builder
	for {
		literal, rest, found := strings.Cut(format, "%")
		result.WriteString(literal)
		if !found {
			return result.String(), nil
		}
		length := min(len(rest), 1)
		if strings.HasPrefix(rest, "-") {
			length = min(len(rest), 2)
		}
		layout, ok := timeLayouts[rest[:length]]
		if !ok {
			return "", fmt.Errorf("the directive %%%s is not supported", rest[:length])
		}
		result.WriteString(now.Format(layout))
		format = rest[length:]
	}
}
