package grammar

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// language lists texts, which are separated by " | ".
type language struct{ name, schema, takes, refuses string }

func (l language) check(t *testing.T) {
	t.Helper()
	g, judge, blame := compile(t, schemaOf(l.schema)), mustJudge(t, l.schema), blaming{t, l.name}
	for text := range strings.SplitSeq(l.takes, " | ") {
		if err := validate(judge, []byte(text)); err != nil || !accepts(g, text) {
			t.Errorf("%s: refuses %s (%v)", l.name, text, err)
		}
	}
	for text := range strings.SplitSeq(l.refuses, " | ") {
		if accepts(g, text) {
			t.Errorf("%s: takes %s", l.name, text)
		}
	}
	random := rand.New(rand.NewPCG(1, 4))
	for range 20 {
		if text, finished := wander(blame, g, random, 10); finished && validate(judge, text) != nil {
			blame.Fatalf("%s: %v", text, validate(judge, text))
		}
	}
}

func checkAll(t *testing.T, languages []language) {
	t.Parallel()
	for _, l := range languages {
		l.check(t)
	}
}

func TestJSONItself(t *testing.T) {
	indent := strings.Repeat(" ", tabColumns)
	checkAll(t, []language{
		{"white space", `{}`,
			"[1,2] | [1, 2] | { \"a\": [ ] } | {\n  \"a\": [\n\t\t1\n  ]\n} | [1,\n2 ] | [\n" + indent + "1]",
			" 1 | 1  | [1,  2] | [\n\n1] | [\t1] | [\r\n1] | [\n " + indent + "1] | [\n\t\t1] | [1, \n2] | [1 ,2] | {\"a\" :1} | [1,] | {\"a\"} | [1 2]"},
		{"strings", `{"type": "string"}`,
			`"" | "é日😀" | "\"\\\/\b\f\n\r\t" | "\u00e9\uFFFF" | "\ud83d\uDE00"`,
			`"\ud83d" | "\ude00" | "\ud83d\u0061" | "\ud83d\n" | "\x" | "\u12" | ` + "\"\n\" | \"\xc0\x80\" | \"\xed\xa0\x80\" | \"\xf4\x90\x80\x80\" | \"\xe6\x97\" | \"\x80\""},
		{"numbers", `{"type": "number"}`,
			"0 | -0.5 | 1.50 | 1e5 | -2.5E-07 | 1234567890123456789.1234567890123456789",
			"01 | - | 1. | .5 | +1 | 1e | 1e100 | -0 | 12345678901234567890 | 0.12345678901234567890"},
		{"integers", `{"type": "integer"}`,
			"0 | 9223372036854775807 | -9223372036854775808", "9223372036854775808 | -9223372036854775809 | 1.0 | 1e2"},
		{"names", `{"properties": {"a": {"type": "null"}, "é\n": false}}`,
			`{"a": null, "ab": 1, "": 2} | {"\u0062": 1}`,
			`{"a": 1} | {"\u0061": 1} | {"b": 1, "a": 1} | {"a": null, "a": null} | {"b": 1, "\u0062": 1} | {"\u00e9\n": 1} | {"é\u000a": 1}`},
	})
}

func TestKeywords(t *testing.T) {
	checkAll(t, []language{
		{"order", `{"required": ["z", "b"], "properties": {"b": {}, "a": {}}, "allOf": [{"properties": {"c": {}}}]}`,
			`{"b": 1, "a": 1, "c": 1, "z": 1, "other": 1} | {"b": 1, "z": 1}`, `{"z": 1, "b": 1} | {"b": 1} | {"b": 1, "other": 1, "z": 1}`},
		{"lengths count characters", `{"type": "string", "minLength": 2, "maxLength": 2}`, `"😀é" | "\ud83d\ude00\n"`, `"😀" | "abc"`},
		{"a pattern with lengths", `{"type": "string", "pattern": "^(abc)+$", "minLength": 4, "maxLength": 8}`, `"abcabc"`, `"abc" | "abcabcabc"`},
		{"a bound that a float64 must keep", `{"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}`,
			"0.5 | 0.999999999999999 | 0.0000000000000000001", "0 | 0.0 | 1 | 0.9999999999999999999 | 5e-1"},
		{"a bound of zero", `{"type": "number", "minimum": 0}`, "0 | 1e-05", "-1 | -1e-05"},
		{"bounds beyond int64", `{"type": "integer", "minimum": 9300000000000000000}`, "9300000000000000000", "9299999999999999999"},
		{"multipleOf", `{"type": "number", "allOf": [{"multipleOf": 0.04}, {"multipleOf": 0.06}], "minimum": -0.2}`, "-0.12 | 0 | 1.200 | 3", "-0.24 | 0.04 | 0.121"},
		{"draft 4", `{"$schema": "http://json-schema.org/draft-04/schema#", "type": "array", "additionalItems": false,
			"items": [{"$ref": "#small", "type": "string"}], "definitions": {"a": {"id": "#small", "type": "integer", "maximum": 3, "exclusiveMaximum": true}}}`,
			"[] | [2]", `[3] | [1, 1] | ["a"]`},
		{"addresses", `{"$id": "https://example.com/a/root", "type": "array", "prefixItems": [{"$ref": "b/inner"}, {"$ref": "#/$defs/x~1%25"}, {"$ref": "b/inner#n"}],
			"$defs": {"x/%": {"const": 2}, "i": {"$id": "b/inner", "$ref": "#/$defs/x", "$defs": {"x": {"const": 1}, "y": {"$anchor": "n", "const": 3}}}}}`,
			"[1, 2, 3]", "[2] | [1, 1] | [1, 2, 2]"},
		{"enum", `{"enum": [1, 12, 2.50, "a", "ab", null, [1, {"x": true}]]}`, `1 | 12 | 2.5 | 2.50 | "ab" | [ 1, {"x": true}]`, `2 | "abc" | [1] | [1, {"x": true, "y": 1}] | true`},
		{"oneOf that overlaps", `{"type": "integer", "oneOf": [{"multipleOf": 2}, {"multipleOf": 3}]}`, "2 | 9", "6 | 5 | 0"},
		{"oneOf of required", `{"type": "object", "properties": {"a": {}, "b": {}}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}`, `{"a": 1} | {"b": 1}`, `{} | {"a": 1, "b": 1}`},
		{"oneOf of formats", `{"type": "string", "oneOf": [{"format": "ipv4"}, {"format": "ipv6"}]}`, `"1.2.3.4" | "::1"`, `"a"`},
		{"not", `{"not": {"anyOf": [{"enum": ["a", 1, [1]]}, {"type": "object"}]}}`, `"ab" | 1.5 | [2] | [1, 1]`, `"a" | "\u0061" | 1 | 1.0 | 1e0 | 1.0000000000000000001 | [1] | {}`},
		{"if", `{"type": "object", "properties": {"k": {"enum": [1, 2]}, "v": {}}, "required": ["k"],
			"if": {"properties": {"k": {"const": 1}}}, "then": {"required": ["v"]}, "else": {"properties": {"v": false}}}`, `{"k": 1, "v": 0} | {"k": 2}`, `{"k": 1} | {"k": 2, "v": 0}`},
		{"contains", `{"type": "array", "contains": {"const": 1}, "minContains": 2, "maxItems": 3}`, "[1, 1] | [0, 1, 1] | [1, 0, 1]", "[1] | [1, 0, 0]"},
		{"unevaluatedProperties", `{"type": "object", "allOf": [{"properties": {"a": {}}}], "unevaluatedProperties": false}`, `{"a": 1}`, `{"b": 1}`},
		{"minProperties", `{"type": "object", "minProperties": 2, "maxProperties": 2}`, `{"a": 1, "b": 1}`, `{"a": 1} | {"a": 1, "a": 1} | {"a": 1, "b": 1, "c": 1}`},
		{"few names", `{"type": "object", "properties": {"a": {"const": 1}}, "propertyNames": {"pattern": "^[ab]$"}}`, `{"a": 1, "b": 2}`, `{"a": 2} | {"c": 1}`},
		{"an optional member that nothing fits", `{"type": "object", "properties": {"a": {"type": "array", "minItems": 1, "items": {"$ref": "#/properties/a"}}}, "additionalProperties": false}`, `{}`, `{"a": []}`},
		{"what asserts nothing", `{"type": "string", "format": "colour", "contentEncoding": "base64", "x-rule": {"type": 5}, "$defs": {"unused": {"$dynamicRef": "#"}}}`, `"?"`, `1`},
	})
}

// The validator takes neither of these as a schema of 2020-12.
func TestKeywordsOfOtherDialects(t *testing.T) {
	g := compile(t, schemaOf(`{"type": "object", "properties": {"a": {"required": true}, "b": {"required": false}}}`))
	if !accepts(g, `{"a": 1}`) || accepts(g, `{"b": 1}`) {
		t.Error("required: true must require its property, and false must not")
	}
	g = compile(t, schemaOf(`{"items": [{"type": "null"}], "additionalItems": false, "dependencies": {"a": ["b"]}}`))
	if !accepts(g, `[null]`) || accepts(g, `[null, null]`) || accepts(g, `{"a": 1}`) {
		t.Error("draft 7's keywords must hold without a $schema")
	}
}

func TestUniqueItems(t *testing.T) {
	unique := func(items string, least int) string {
		return fmt.Sprintf(`{"type": "array", "uniqueItems": true, "minItems": %d, "items": %s}`, least, items)
	}
	checkAll(t, []language{
		{"any scalars", unique(`{}`, 0), `[1, "1", true, null, "null", 1.5]`, `[1, 1.0] | [1, 1e0] | ["a", "\u0061"] | [null, null] | [0, -0] | [[], []]`},
		{"all of an enum", unique(`{"enum": ["a", "ab", 1.0, 12]}`, 4), `[12, "ab", 1, "a"]`, `[12, "a", 1, 1.0]`},
		{"all of a range", unique(`{"type": "integer", "minimum": -1, "maximum": 11}`, 13), `[1, 11, 10, 0, -1, 2, 3, 4, 5, 6, 7, 8, 9]`, `[1]`},
		{"all of a pattern", unique(`{"type": "string", "pattern": "^[aé😀]{0,2}$"}`, 13),
			`["", "a", "aa", "aé", "a😀", "éa", "éé", "é😀", "é", "😀😀", "😀", "😀a", "😀é"]`, `[""]`},
		{"short strings", unique(`{"type": ["string", "null"], "maxLength": 1}`, 0), `["a", "", null, "b"]`, `["a", "b", "a"] | ["", ""]`},
		{"a few strings and null", unique(`{"type": ["string", "null"], "pattern": "^(abab|c)$"}`, 3), `["abab", "c", null]`, `["c", "abab", "c"]`},
		{"dates", unique(`{"type": "string", "format": "date"}`, 0), `["2024-02-29", "2024-02-28"]`, `["2024-02-29", "2024-02-29"]`},
	})
}

func TestFormats(t *testing.T) {
	var languages []language
	for _, f := range [][3]string{
		{"date", "2000-02-29 | 2023-12-31", "1900-02-29 | 2023-04-31 | 0000-01-01"},
		{"time", "23:59:59.5+01:00", "24:00:00Z | 10:00:00"},
		{"date-time", "2024-01-01T00:00:00Z", "2024-01-01 00:00:00Z"},
		{"duration", "P1Y2M3DT4H5M6S | P2W | PT1S", "P | PT | P1W1D"},
		{"email", "a.b+c@example.com", "a..b@example.com | a@b | " + strings.Repeat("a", 65) + "@example.com"},
		{"hostname", "a-b.example | localhost", "-a | a..b | " + strings.Repeat("a", 64) + " | " + strings.Repeat("a.", 127) + "a"},
		{"ipv4", "255.0.10.1", "256.0.0.1 | 01.1.1.1"},
		{"ipv6", ":: | 1::8 | 1:2:3:4:5:6:7:8 | ::ffff:1.2.3.4 | 1:2:3:4:5:6:7::", "1::2::3 | 1:2:3:4:5:6:7 | 1:2:3:4::5:6:7:8"},
		{"uuid", "123e4567-e89b-12d3-A456-426614174000", "123e4567e89b12d3a456426614174000"},
		{"uuid4", "123e4567-e89b-42d3-a456-426614174000", "123e4567-e89b-12d3-a456-426614174000"},
		{"uri", "https://u@example.com:80/a%20b?c=d#e | urn:a:b | http://[::1]/", "/a | http://a b | a:%2"},
		{"uri-reference", "../a?b | #a", "a b"},
		{"uri-template", "https://example.com/{a}/{+b,c}", "{a"},
		{"json-pointer", "/a~1b/0", "a | /~2"},
		{"relative-json-pointer", "0# | 1/a", "01"},
		{"regex", "^(ab|[a-z_]+){1,3}$", "( | a** | [z-a]"},
	} {
		quoted := func(texts string) string { return `"` + strings.ReplaceAll(texts, " | ", `" | "`) + `"` }
		languages = append(languages, language{f[0], `{"type": "string", "format": "` + f[0] + `"}`, quoted(f[1]), quoted(f[2])})
	}
	checkAll(t, languages)
}

// The schemas are as pydantic 2.12 and zod 4 write them, without titles.
func TestClientsSchemas(t *testing.T) {
	checkAll(t, []language{
		{"a recursive model with a tagged union", `{"$defs": {
			"Cat": {"properties": {"kind": {"const": "cat", "default": "cat", "type": "string"}, "lives": {"default": 9, "maximum": 9, "minimum": 1, "type": "integer"}}, "type": "object"},
			"Dog": {"properties": {"kind": {"const": "dog", "default": "dog", "type": "string"}}, "type": "object"},
			"Tree": {"properties": {
				"pet": {"discriminator": {"mapping": {"cat": "#/$defs/Cat", "dog": "#/$defs/Dog"}, "propertyName": "kind"}, "oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}]},
				"parent": {"anyOf": [{"$ref": "#/$defs/Tree"}, {"type": "null"}], "default": null}}, "required": ["pet"], "type": "object"}}, "$ref": "#/$defs/Tree"}`,
			`{"pet": {"kind": "cat", "lives": 3}, "parent": {"pet": {"kind": "dog"}, "parent": null}}`, `{"pet": {}} | {"pet": {"lives": 0}} | {"pet": {"kind": "cat", "lives": 0}}`},
		{"Decimal", `{"anyOf": [{"type": "number"}, {"pattern": "^(?!^[-+.]*$)[+-]?0*(?:\\d{0,3}|(?=[\\d.]{1,6}0*$)\\d{0,3}\\.\\d{0,2}0*$)", "type": "string"}]}`, `1.5 | "-123.45" | "007"`, `"" | "." | "+" | "-."`},
		{"a dict with an Enum's keys", `{"$defs": {"Mood": {"enum": ["calm", "angry"], "type": "string"}}, "additionalProperties": {"type": "number"}, "propertyNames": {"$ref": "#/$defs/Mood"}, "type": "object"}`,
			`{"calm": 1, "angry": 2} | {"angry": 2}`, `{"sad": 1} | {"calm": 1, "calm": 1}`},
		{"zod's duration", `{"type": "string", "format": "duration", "pattern": "^P(?:(\\d+W)|(?!.*W)(?=\\d|T\\d)(\\d+Y)?(\\d+M)?(\\d+D)?(T(?=\\d)(\\d+H)?(\\d+M)?(\\d+([.,]\\d+)?S)?)?)$"}`, `"P1DT2H" | "P3W"`, `"P" | "P1WT1H"`},
	})
}

func TestArgumentsHaveOnlyThePropertiesThatAreDeclaredOrAllowed(t *testing.T) {
	const extra, nested = `{"a": {}, "b": 1}`, `{"a": {"b": 1}}`
	for _, c := range []struct {
		parameters, text string
		takes            bool
	}{
		{`{"properties": {"a": {}}}`, extra, false},
		{`{"properties": {"a": {}}}`, nested, true},
		{`{"properties": {}}`, nested, false},
		{`{"properties": {"a": {"properties": {"c": {}}}}}`, nested, false},
		{`{"properties": {"a": {"properties": {}}}}`, nested, true},
		{`{"allOf": [{"properties": {"a": {}}}, {"required": ["b"]}]}`, extra, true},
		{`{"properties": {"a": {}}, "additionalProperties": true}`, extra, true},
		{`{"properties": {"a": {}}, "patternProperties": {"^b": {}}}`, extra, true},
		{`{"properties": {"a": {}}, "minProperties": 2}`, extra, true},
		{`{"type": "object"}`, extra, true},
	} {
		if got := accepts(compile(t, Arguments("tools", []byte(c.parameters))), c.text); got != c.takes {
			t.Errorf("%s of %s: got %v", c.text, c.parameters, got)
		}
	}
}
