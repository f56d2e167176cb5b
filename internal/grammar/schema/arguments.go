package schema

import (
	"math/big"

	"bora/internal/grammar/dfa"
	"bora/internal/grammar/quota"
	"bora/internal/grammar/shape"
)

// This file reads what keywords are given, and refuses what is malformed.

var kindNames = map[kinds]string{booleans: "true or false", numbers: "a number", texts: "a string", arrays: "an array", objects: "an object"}

func (c *compiler) expect(v *value, kind kinds) *value {
	if v.kind != kind {
		c.refuse(v, "must be %s", kindNames[kind])
	}
	c.meter.Spend(2 * v.weight)
	return v
}

func (c *compiler) refuse(at *value, format string, args ...any) {
	c.at = at
	quota.Refuse(format, args...)
}

func (c *compiler) spendOnNumber(v *value) {
	bits := v.number().Num().BitLen() + v.number().Denom().BitLen()
	c.meter.Spend(50 + 2*bits)
}

func (c *compiler) number(v *value) *big.Rat {
	c.spendOnNumber(c.expect(v, numbers))
	return v.number()
}

// count reads a length. One that no reply can reach stays below Unbounded, so that it may be negated.
func (c *compiler) count(v *value) int32 {
	const beyondAnyReply = 1 << 30
	n := c.number(v)
	if !n.IsInt() || n.Sign() < 0 {
		c.refuse(v, "must be a whole number that is not negative")
	}
	if !n.Num().IsInt64() {
		return beyondAnyReply
	}
	return int32(min(n.Num().Int64(), beyondAnyReply))
}

func (c *compiler) strings(v *value) []string {
	names := make([]string, len(c.expect(v, arrays).children))
	for i, name := range v.children {
		names[i] = c.expect(name, texts).text
	}
	return names
}

// required reads that keyword. As true or false it is about its own property: see combine.
func (c *compiler) required(v *value) []string {
	if v.kind == booleans {
		return nil
	}
	return c.strings(v)
}

var typeNames = map[string]kinds{"null": nulls, "boolean": booleans, "number": numbers, "string": texts, "array": arrays, "object": objects}

// types reads type. With integer, the numbers among them are only the whole ones.
func (c *compiler) types(v *value) (allowed kinds, integer bool) {
	names := []string{v.text}
	if v.kind != texts {
		names = c.strings(v)
	}
	for _, name := range names {
		if name == "integer" {
			integer = true
		} else if allowed |= typeNames[name]; typeNames[name] == 0 {
			c.refuse(v, "has %.80q, which is not a type of JSON Schema", name)
		}
	}
	if integer && allowed&numbers == 0 {
		return allowed | numbers, true
	}
	return allowed, false
}

// bound reads one of the four keywords that bound a number. It has no Value for draft 4's flags.
func (c *compiler) bound(v *value) (b shape.Bound, lower bool) {
	lower = v.name == "minimum" || v.name == "exclusiveMinimum"
	switch v.name {
	case "minimum":
		b.Exclusive = v.parent.get("exclusiveMinimum").isTrue()
	case "maximum":
		b.Exclusive = v.parent.get("exclusiveMaximum").isTrue()
	default:
		if b.Exclusive = true; v.kind == booleans {
			return b, lower
		}
	}
	b.Value = c.number(v)
	return b, lower
}

func (c *compiler) step(v *value) *big.Rat {
	if c.number(v).Sign() <= 0 {
		c.refuse(v, "must be more than 0")
	}
	return v.number()
}

// search compiles a pattern, which at holds.
func (c *compiler) search(at *value, pattern string) *dfa.DFA {
	if c.meter.Spend(len(pattern) / 8); c.patterns[pattern] == nil {
		c.at = at
		c.patterns[pattern] = dfa.Search(c.meter, pattern)
	}
	return c.patterns[pattern]
}

func (c *compiler) intersect(a, b *dfa.DFA) *dfa.DFA {
	pair := [2]*dfa.DFA{a, b}
	if c.products[pair] == nil {
		c.products[pair] = dfa.Intersect(c.meter, a, b)
	}
	return c.products[pair]
}

// subtract gives what a accepts and b does not.
func (c *compiler) subtract(a, b *dfa.DFA) *dfa.DFA {
	if c.complements[b] == nil {
		c.complements[b] = dfa.Complement(c.meter, b)
	}
	return c.intersect(a, c.complements[b])
}

// itemRules reads prefixItems, items or additionalItems.
func (c *compiler) itemRules(v *value) (rules []itemRule) {
	if v.name == "prefixItems" || v.name == "items" && v.kind == arrays {
		for i, schema := range c.expect(v, arrays).children {
			rules = append(rules, itemRule{int32(i), int32(i) + 1, claim{about: schema}})
		}
		return rules
	}
	prefix := v.parent.get("prefixItems")
	if v.name == "additionalItems" {
		if prefix = v.parent.get("items"); prefix == nil || prefix.kind != arrays {
			return nil
		}
	}
	rest := itemRule{end: shape.Unbounded, claim: claim{about: v}}
	if prefix != nil {
		rest.first = int32(len(prefix.children))
	}
	return []itemRule{rest}
}

// memberRule reads what a schema says of an object's members, or returns nil.
func (c *compiler) memberRule(schema *value) *memberRule {
	properties, patterns, rest := schema.get("properties"), schema.get("patternProperties"), schema.get("additionalProperties")
	if properties == nil && patterns == nil && rest == nil {
		return nil
	}
	rule := &memberRule{properties: properties, rest: claim{about: rest}}
	if patterns != nil {
		for _, member := range c.expect(patterns, objects).children {
			rule.patterns = append(rule.patterns, patternRule{c.search(member, member.name), member})
		}
	}
	return rule
}

// minContains is how many items must match the keyword contains.
func (c *compiler) minContains(contains *value) int32 {
	if least := contains.parent.get("minContains"); least != nil {
		return c.count(least)
	}
	return 1
}

// counted reads a keyword that bounds a count. It returns the span of t that it bounds.
func (c *compiler) counted(t *term, v *value) (s *span, of kinds, n int32, lower bool) {
	n, lower = c.count(v), v.name[:3] == "min"
	switch v.name[3:] {
	case "Length":
		return &t.length, texts, n, lower
	case "Items":
		return &t.items, arrays, n, lower
	}
	return &t.members, objects, n, lower
}
