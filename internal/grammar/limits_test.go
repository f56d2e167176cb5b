package grammar

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"bora/internal/grammar/dfa"
	"bora/internal/grammar/schema"
	"bora/internal/invalid"
)

// listOf joins count copies of format, each with its number for %[1]d and the next for %[2]d.
func listOf(count int, format string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = strings.NewReplacer("%[1]d", fmt.Sprint(i), "%[2]d", fmt.Sprint(i+1)).Replace(format)
	}
	return strings.Join(items, ",")
}

func checkRefusal(t *testing.T, e Expr, want string) {
	t.Helper()
	_, err := Compile(t.Context(), testVocabulary(), e)
	if refusal := (*invalid.Error)(nil); !errors.As(err, &refusal) || !strings.Contains(err.Error(), want) {
		t.Errorf("got %.300v, and want %s", err, want)
	}
}

func TestRefusalsNameTheKeywordAndItsPath(t *testing.T) {
	for _, c := range [][2]string{
		{`{"type": `, "schema: is not JSON"},
		{"\"\xff\"", "schema: is not valid UTF-8"},
		{`{"type": "null", "type": "string"}`, `has the key "type" twice`},
		{`[]`, "schema: must be a schema"},
		{`{"$schema": "http://json-schema.org/draft-03/schema#"}`, "draft 3"},
		{`{"properties": {"a/b": {"type": "text"}}}`, `schema: #/properties/a~1b/type has "text"`},
		{`{"properties": []}`, "#/properties must be an object"},
		{`{"items": 1}`, "#/items must be a schema"},
		{`{"required": "a"}`, "#/required must be an array"},
		{`{"minLength": -1}`, "#/minLength must be a whole number"},
		{`{"multipleOf": 0}`, "#/multipleOf must be more than 0"},
		{`{"items": {"multipleOf": 1e-30}}`, "#/items has a multipleOf that needs more than 19 digits"},
		{`{"minimum": 1e999999999}`, "#/minimum has a number"},
		{`{"$ref": "https://example.com/schema"}`, `#/$ref leads to "https://example.com/schema", outside the schema`},
		{`{"items": {"$ref": "other.json#/a"}}`, "#/items/$ref leads to \"other.json#/a\", outside"},
		{`{"$ref": "#/$defs/a"}`, "which the schema does not have"},
		{`{"$ref": "#"}`, "a loop of $ref"},
		{`{"not": {"$ref": "#"}}`, "a loop of $ref"},
		{`{"anyOf": [{"$dynamicRef": "#a"}]}`, "#/anyOf/0/$dynamicRef cannot be enforced"},
		{`{"not": {"$recursiveRef": "#"}}`, "#/not/$recursiveRef cannot be enforced"},
		{`{"contains": {}, "maxContains": 1}`, "#/maxContains cannot be enforced"},
		{`{"contains": {}, "allOf": [{"contains": {}}]}`, "#/allOf/0/contains cannot be enforced"},
		{`{"contains": {}, "prefixItems": [{}]}`, "#/contains cannot be enforced"},
		{`{"uniqueItems": true, "items": {"type": "object"}}`, "#/uniqueItems cannot be enforced for items that are arrays or objects"},
		{`{"uniqueItems": true, "prefixItems": [{}]}`, "#/uniqueItems cannot be enforced where"},
		{`{"uniqueItems": true, "items": {"anyOf": [{"const": 1}, {"type": "number"}]}}`, "several kinds of numbers"},
		{`{"uniqueItems": true, "items": {"anyOf": [{"const": "a"}, {"type": "string", "maxLength": 1}]}}`, "several kinds of strings"},
		{`{"minProperties": 2, "propertyNames": {"maxLength": 1}}`, "has a minProperties that cannot be enforced"},
		{`{"pattern": "(a"}`, "#/pattern is not a regular expression that can be enforced: missing closing )"},
		{`{"patternProperties": {"(?<=a)": {}}}`, "#/patternProperties/(?<=a) has a lookbehind"},
		{`{"pattern": "(a)\\1"}`, "#/pattern has a backreference"},
		{`{"pattern": "[^]a]"}`, "dialects read differently"},
		{`{"pattern": "a{1001}"}`, "at most 1000"},
		{`false`, "schema: is satisfied by no value"},
		{`{"type": "object", "required": ["a"], "properties": {"a": {"type": "integer", "minimum": 0.2, "maximum": 0.8}}}`, "#/properties/a is satisfied by no value"},
		{`{"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#"}}}`, "is satisfied by no value"},
		{`{"type": "string", "pattern": "^(aa)*$", "minLength": 3, "maxLength": 3}`, "is satisfied by no value"},
		{`{"type": "array", "uniqueItems": true, "minItems": 3, "items": {"type": "boolean"}}`, "is satisfied by no value"},
		{`{"type": "array", "uniqueItems": true, "minItems": 4, "items": {"type": "string", "pattern": "^[ab]?$"}}`, "is satisfied by no value"},
		{`{"oneOf": [{"type": "string"}, {"type": "string"}]}`, "is satisfied by no value"},
	} {
		checkRefusal(t, schemaOf(c[0]), c[1])
	}
	checkRefusal(t, Arguments("tools[1]", []byte(`{"type": "string"}`)), "tools[1]: is satisfied by no object")
	checkRefusal(t, Regex("regex", `a^`), "regex: matches no text")
	checkRefusal(t, Named("choice", OneOf()), "choice: has nothing to choose from")
	checkRefusal(t, Named("choice", Sequence(Literal("\xff"), Regex("regex", "a"))), "choice: is not valid UTF-8")
	checkRefusal(t, Token(1<<20), "has the token id")
	checkRefusal(t, Repeat(Literal("a"), 2, 1), "at least 2 and at most 1")
}

// hostile has inputs that would take without end, and the limit that each meets.
var hostile = []struct {
	e     Expr
	limit string
}{
	{schemaOf(`{"title": "` + strings.Repeat("a", schema.MaxBytes) + `"}`), "bytes, and the limit is"},
	{schemaOf(strings.Repeat(`{"not":`, schema.MaxDepth+1) + "true" + strings.Repeat("}", schema.MaxDepth+1)), "nested more than"},
	{schemaOf(`{"allOf": [` + listOf(40, `{"anyOf": [{"required": ["a%[1]d"]}, {"required": ["b%[1]d"]}]}`) + `]}`), "alternatives"},
	{schemaOf(`{"$ref": "#/$defs/0", "$defs": {` + listOf(60, `"%[1]d": {"required": ["a", "b"], "allOf": [{"$ref": "#/$defs/%[2]d"}, {"$ref": "#/$defs/%[2]d"}]}`) + `, "60": {}}}`), "limit of work"},
	// The sets of schemas that apply to a member are those of (a|b)*a(a|b){30}.
	{schemaOf(`{"properties": {"a": {"allOf": [{"$ref": "#"}, {"$ref": "#/$defs/0"}]}, "b": {"$ref": "#"}}, "$defs": {` +
		listOf(30, `"%[1]d": {"additionalProperties": {"$ref": "#/$defs/%[2]d"}}`) + `, "30": {}}}`), "too complex"},
	{schemaOf(`{"oneOf": [` + listOf(1000, `{"type": "integer", "minimum": %[1]d, "maximum": %[1]d}`) + `]}`), "limit of work"},
	{schemaOf(`{"patternProperties": {` + listOf(10, `"^.{%[1]d}a": {}`) + `}}`), "overlap in more than"},
	{schemaOf(`{"type": "string", "pattern": "^(aa)*$", "minLength": 1e9, "maxLength": 1e9}`), "limit of work"},
	{schemaOf(`{"type": "array", "uniqueItems": true, "minItems": 1e9}`), "limit of work"},
	{schemaOf(`{"enum": [` + listOf(100_000, `%[1]de300`) + `]}`), "too complex"},
	{Regex("regex", `(a|b)*a(a|b){30}`), "states"},
	{Regex("regex", strings.Repeat(`(?=.*a.{20})`, 100)+".*"), "too complex"},
	{Regex("regex", strings.Repeat(`(a?){1000}`, 500)), "too complex"},
	{Regex("regex", strings.Repeat(`\pL`, 10_000)), "limit of work"},
	{Regex("regex", "(?i)"+strings.Repeat(`[B-\x{1e942}]`, 2000)), "limit of work"},
	{Regex("regex", strings.Repeat("a", dfa.MaxPatternBytes+1)), "bytes, and the limit is"},
	{Repeat(Repeat(Literal("a"), 0, 1<<30), 0, 1<<30), "MiB"},
}

func TestHostileInputsMeetALimit(t *testing.T) {
	t.Parallel()
	for _, c := range hostile {
		checkRefusal(t, c.e, c.limit)
	}
}

func BenchmarkRefusingHostileInputs(b *testing.B) {
	for i, c := range hostile {
		b.Run(fmt.Sprint(i), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, _ = Compile(b.Context(), testVocabulary(), c.e)
			}
		})
	}
}

func TestCompileEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Compile(ctx, testVocabulary(), schemaOf(`{}`)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

// nested has count kinds of array that hold each other, and that no text tells apart.
func nested(count int) Expr {
	return schemaOf(`{"anyOf": [` + listOf(count, `{"type": "array", "items": {"$ref": "#"}, "maxItems": 1%[1]d}`) + `]}`)
}

func TestNestedUnionsDoNotMultiplyCursors(t *testing.T) {
	g := compile(t, nested(3))
	s, _ := g.NextText(g.Start(), []byte(strings.Repeat("[", 50)))
	checkMask(t, g, s, allowed(t, g, s), nil)
	if len(s.cursors) != 3 || !accepts(g, strings.Repeat("[", 50)+"[],[]"+strings.Repeat("]", 50)) {
		t.Errorf("%d cursors", len(s.cursors))
	}
	if deep := strings.Repeat("[", 100_000) + strings.Repeat("]", 100_000); !accepts(compile(t, nested(1)), deep) {
		t.Error("depth alone must meet no limit")
	}
}

func TestAUnionWhoseTagComesLastMayNestDeep(t *testing.T) {
	const depth = 50
	g := compile(t, schemaOf(`{"anyOf": [{"type": "null"}, `+
		listOf(20, `{"type": "object", "properties": {"of": {"$ref": "#"}, "op": {"const": %[1]d}}, "required": ["of", "op"]}`)+`]}`))
	opening := strings.Repeat(`{"of": `, depth)
	s, _ := g.NextText(g.Start(), []byte(opening))
	checkMask(t, g, s, allowed(t, g, s), nil)
	if !accepts(g, opening+"null"+strings.Repeat(`, "op": 19}, "op": 3}`, depth/2)) {
		t.Error("the value is refused")
	}
}

func TestMasksFailPastTheLimits(t *testing.T) {
	for name, c := range map[string]struct{ kinds, depth int }{"work": {1000, 1}, "memory": {3, 10_000}} {
		g := compile(t, nested(c.kinds))
		s, ok := g.NextText(g.Start(), []byte(strings.Repeat("[", c.depth)))
		some, err := g.Mask(s, make([]uint32, g.vocabulary.words()))
		if refusal := (*invalid.Error)(nil); !ok || some || !errors.As(err, &refusal) || refusal.Field != "schema" {
			t.Errorf("%s: got %v", name, err)
		}
	}
	g := compile(t, Literal("a"))
	if _, err := g.Mask(g.Start(), nil); err == nil {
		t.Error("a mask that is too short must be an error")
	}
}

// heldBy measures the memory that what build returns keeps alive.
func heldBy(build func() any) int {
	const copies = 20
	var before, after runtime.MemStats
	kept := make([]any, copies)
	runtime.GC()
	runtime.ReadMemStats(&before)
	for i := range kept {
		kept[i] = build()
	}
	runtime.GC()
	runtime.ReadMemStats(&after)
	runtime.KeepAlive(kept)
	return (int(after.HeapAlloc) - int(before.HeapAlloc)) / copies
}

// This test is not parallel, so the heap is its own.
func TestBytesIsHonest(t *testing.T) {
	for _, e := range []Expr{
		schemaOf(`{"description": "` + strings.Repeat("long ", 10_000) + `", "properties": {` + listOf(100, `"name%[1]d": {"type": "string"}`) + `}}`),
		schemaOf(`{"properties": {` + listOf(30, `"%[1]d": {"pattern": "^[a-z]{%[1]d}$", "maxLength": 50, "minimum": %[1]d, "items": {"enum": [1, "a"]}}`) + `}}`),
		schemaOf(`{"enum": [` + listOf(1000, `"value %[1]d"`) + `]}`),
		Repeat(Sequence(Literal("a"), Regex("regex", "b*")), 0, 100),
	} {
		if held, said := heldBy(func() any { return compile(t, e) }), compile(t, e).Bytes(); held > said || said > 4*held {
			t.Errorf("holds %d bytes, and says %d", held, said)
		}
	}
	g, depth := compile(t, nested(10)), 0
	held := heldBy(func() any {
		s := g.Start()
		depth = 0
		for next := s; !next.overflowed; next, _ = g.Next(s, '[') {
			s, depth = next, depth+1
		}
		return s
	})
	if held -= depth * frameBytes; held > g.StateBytes() || held < g.StateBytes()/2 {
		t.Errorf("the largest state holds %d bytes, and StateBytes is %d", held, g.StateBytes())
	}
}
