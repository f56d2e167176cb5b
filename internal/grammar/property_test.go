package grammar

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

var (
	randomSchemas = flag.Int("schemas", 500, "how many random schemas each property test takes")
	firstSeed     = flag.Int("seed", 0, "the seed of the first random schema")
)

// author writes random schemas and values from so few names and numbers that they often meet.
type author struct {
	*rand.Rand
	// exact leaves out the keywords for which valid values may be left out.
	exact bool
}

func (a author) name() string { return pick(a.Rand, `"a"`, `"b"`, `"c"`, `"ab"`) }

func (a author) number() string {
	return pick(a.Rand, "0", "1", "2", "3", "-1", "-2", "10", "12", "0.5", "2.5", "-0.25", "100")
}

func (a author) list(open string, least, most int, item func() string) string {
	var items []string
	for range least + a.IntN(most-least+1) {
		// Keys must differ, and so must the items of required and enum.
		next := item()
		key, _, _ := strings.Cut(next, ": ")
		if !slices.ContainsFunc(items, func(old string) bool { return old == next || open == "{" && strings.HasPrefix(old, key) }) {
			items = append(items, next)
		}
	}
	return open + strings.Join(items, ", ") + string(open[0]+2)
}

func (a author) value(depth int) string {
	switch a.IntN(3 + 2*min(depth, 1)) {
	case 0:
		return a.number()
	case 1:
		return pick(a.Rand, `""`, `"a"`, `"b"`, `"ab"`, `"abc"`, `"é"`, `"a\n"`, `"😀b"`, `"12"`)
	case 2:
		return pick(a.Rand, "null", "true", "false", a.number())
	case 3:
		items := make([]string, a.IntN(4))
		for i := range items {
			items[i] = a.value(depth - 1)
		}
		return "[" + strings.Join(items, ",") + "]"
	}
	return a.list("{", 0, 3, func() string { return a.name() + ": " + a.value(depth-1) })
}

func (a author) pattern() string {
	return pick(a.Rand, `"^a"`, `"b$"`, `"^[ab]+$"`, `"^(ab)*$"`, `"c"`, `"^.{2}$"`, `"^\\d*$"`, `"^(a|bc|é)$"`, `"[^a]"`)
}

// document has definitions that may refer to each other, and to the whole, within items and members.
func (a author) document() string {
	return fmt.Sprintf(`{"$defs": {"x": %s, "y": %s}, "allOf": [%s]}`, a.schema(2, false), a.schema(1, false), a.schema(3, true))
}

func (a author) schema(depth int, mayRefer bool) string {
	if a.IntN(12) == 0 {
		return pick(a.Rand, "true", "true", "false")
	}
	// Most keywords of a schema are about one type.
	topic := a.IntN(5)
	return a.list("{", 1, 4, func() string {
		if a.IntN(3) == 0 {
			return a.logic(depth, mayRefer)
		}
		return a.keyword(topic, depth)
	})
}

func (a author) keyword(topic, depth int) string {
	count := func(keywords ...string) string { return fmt.Sprintf(`"%s": %d`, pick(a.Rand, keywords...), a.IntN(4)) }
	child := func() string { return a.schema(depth-1, true) }
	if a.IntN(4) == 0 || depth <= 0 && topic >= 2 {
		return `"type": ` + [...]string{pick(a.Rand, `"integer"`, `"number"`), `"string"`, `"array"`, `"object"`, `["object", "null", "integer"]`}[topic]
	}
	switch choice := a.IntN(8); {
	case topic == 0 && choice < 2:
		return `"multipleOf": ` + pick(a.Rand, "1", "2", "3", "0.5", "0.25", "1.5", "10")
	case topic == 0:
		return pick(a.Rand, `"minimum": `, `"maximum": `, `"exclusiveMinimum": `, `"exclusiveMaximum": `) + a.number()
	case topic == 1 && choice == 0 && !a.exact:
		return `"format": ` + pick(a.Rand, `"date"`, `"ipv4"`, `"hostname"`, `"json-pointer"`)
	case topic == 1 && choice < 4:
		return `"pattern": ` + a.pattern()
	case topic == 1:
		return count("minLength", "maxLength")
	case topic == 2 && choice < 2:
		return `"items": ` + child()
	case topic == 2 && choice == 2:
		return `"prefixItems": ` + a.list("[", 1, 2, child)
	case topic == 2 && choice == 3:
		return pick(a.Rand, `"contains": `+child(), count("minContains"))
	case topic == 2 && choice == 4 && !a.exact:
		return pick(a.Rand, `"uniqueItems": true`, `"uniqueItems": true`, `"unevaluatedItems": `+child())
	case topic == 2:
		return count("minItems", "maxItems")
	case choice < 2:
		return `"properties": ` + a.list("{", 1, 3, func() string { return a.name() + ": " + child() })
	case choice == 2:
		return `"required": ` + a.list("[", 1, 2, a.name)
	case choice == 3:
		return `"additionalProperties": ` + pick(a.Rand, "false", child())
	case choice == 4:
		return `"patternProperties": ` + a.list("{", 1, 2, func() string { return a.pattern() + ": " + child() })
	case choice == 5:
		return pick(a.Rand, `"propertyNames": {`+a.keyword(1, 0)+`}`, `"propertyNames": {"enum": `+a.list("[", 1, 3, a.name)+`}`,
			`"dependentRequired": {`+a.name()+`: [`+a.name()+`]}`, `"dependentSchemas": {`+a.name()+`: `+a.schema(depth-1, false)+`}`)
	case a.exact:
		return count("maxProperties")
	case choice == 6:
		return `"unevaluatedProperties": ` + pick(a.Rand, "false", child())
	}
	return count("minProperties", "maxProperties")
}

func (a author) logic(depth int, mayRefer bool) string {
	same := func() string { return a.schema(depth-1, mayRefer) }
	switch choice := a.IntN(9); {
	case choice == 0 && mayRefer:
		return `"$ref": ` + pick(a.Rand, `"#/$defs/x"`, `"#/$defs/y"`)
	case choice == 1 || depth <= 0:
		return pick(a.Rand, `"const": `+a.value(1), `"enum": `+a.list("[", 1, 5, func() string { return a.value(1) }), `"title": "x"`)
	case choice < 5 || a.exact:
		return pick(a.Rand, `"anyOf": `, `"anyOf": `, `"allOf": `) + a.list("[", 1, 3, same)
	case choice < 7:
		return `"oneOf": ` + a.list("[", 2, 3, same)
	case choice == 7:
		return `"not": ` + same()
	}
	return fmt.Sprintf(`"allOf": [{"if": %s, %s: %s}, {"if": %s, "then": %s, "else": %s}]`, same(), pick(a.Rand, `"then"`, `"else"`), same(), same(), same(), same())
}

// mutate puts a random value in the place of a part of text, or drops or repeats a part.
func (a author) mutate(text string) string {
	from := a.IntN(len(text))
	to := min(from+a.IntN(6), len(text))
	return text[:from] + pick(a.Rand, "", a.value(1), a.name(), ","+a.value(0), text[from:to]+text[from:to], `\u0061`) + text[to:]
}

func TestRandomSchemasAllowOnlyValidTexts(t *testing.T) {
	t.Parallel()
	var compiled, finished, mutantsTaken, mutantsRefused int
	for seed := *firstSeed; seed < *firstSeed+*randomSchemas; seed++ {
		a := author{Rand: rand.New(rand.NewPCG(uint64(seed), 1))}
		schema := a.document()
		g, err := Compile(t.Context(), testVocabulary(), schemaOf(schema))
		if err != nil {
			continue
		}
		compiled++
		judge := mustJudge(t, schema)
		blame := blaming{t, fmt.Sprintf("seed %d: %s", seed, schema)}
		for range 6 {
			text, ok := wander(blame, g, a.Rand, 40)
			if !ok {
				continue
			}
			if finished++; validate(judge, text) != nil {
				blame.Fatalf("%s: %v", text, validate(judge, text))
			}
			for range 10 {
				if mutant := pick(a.Rand, a.mutate(string(text)), a.value(2)); !accepts(g, mutant) {
					mutantsRefused++
				} else if mutantsTaken++; validate(judge, []byte(mutant)) != nil {
					blame.Fatalf("%s: %v", mutant, validate(judge, []byte(mutant)))
				}
			}
		}
	}
	t.Logf("%d schemas, %d texts, %d mutants taken and %d refused", compiled, finished, mutantsTaken, mutantsRefused)
	if compiled < *randomSchemas/2 || finished < 4*compiled || min(mutantsTaken, mutantsRefused) < finished {
		t.Error("too few for the test to mean much")
	}
}

func TestRandomSchemasAllowEveryValidValueInSomeOrder(t *testing.T) {
	t.Parallel()
	var valid int
	for seed := *firstSeed; seed < *firstSeed+*randomSchemas; seed++ {
		a := author{Rand: rand.New(rand.NewPCG(uint64(seed), 2)), exact: true}
		schema := a.document()
		g, err := Compile(t.Context(), testVocabulary(), schemaOf(schema))
		if err != nil && strings.Contains(err.Error(), "cannot be enforced") {
			continue
		}
		judge := mustJudge(t, schema)
		for range 40 {
			text := a.value(2)
			if validate(judge, []byte(text)) != nil {
				continue
			}
			if valid++; err != nil || !acceptsInSomeOrder(g, text) {
				t.Fatalf("seed %d: %s refuses %s (%v)", seed, schema, text, err)
			}
		}
	}
	if valid < 10**randomSchemas {
		t.Errorf("only %d values were valid", valid)
	}
}

// acceptsInSomeOrder tries each order of each object's members.
func acceptsInSomeOrder(g *Grammar, text string) bool {
	return slices.ContainsFunc(afterValueInAnyOrder(g, []State{g.Start()}, json.RawMessage(text)), g.Complete)
}

func afterValueInAnyOrder(g *Grammar, states []State, value json.RawMessage) []State {
	after := func(states []State, text string) (next []State) {
		for _, s := range states[:min(len(states), 50)] {
			if s, ok := g.NextText(s, []byte(text)); ok {
				next = append(next, s)
			}
		}
		return next
	}
	var items []json.RawMessage
	var members map[string]json.RawMessage
	if value[0] == '[' && json.Unmarshal(value, &items) == nil {
		states = after(states, "[")
		for i, item := range items {
			states = afterValueInAnyOrder(g, after(states, ","[:min(i, 1)]), item)
		}
		return after(states, "]")
	} else if value[0] != '{' || json.Unmarshal(value, &members) != nil {
		return after(states, string(value))
	}
	var rest func(states []State, done []string) []State
	rest = func(states []State, done []string) (ends []State) {
		if len(done) == len(members) {
			return after(states, "}")
		}
		for name, member := range members {
			if len(states) > 0 && len(ends) < 50 && !slices.Contains(done, name) {
				quoted, _ := json.Marshal(name)
				named := after(states, ","[:min(len(done), 1)]+string(quoted)+":")
				ends = append(ends, rest(afterValueInAnyOrder(g, named, member), append(slices.Clip(done), name))...)
			}
		}
		return ends
	}
	return rest(after(states, "{"), nil)
}

// blaming says in each failure what was being tested.
type blaming struct {
	testing.TB
	subject string
}

func (b blaming) Fatal(args ...any) { b.Helper(); b.Fatalf("%s", fmt.Sprint(args...)) }

func (b blaming) Fatalf(format string, args ...any) {
	b.Helper()
	b.TB.Fatalf("%s\n%s", b.subject, fmt.Sprintf(format, args...))
}
