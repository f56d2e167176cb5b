package schema

import (
	"slices"

	"bora/internal/grammar/shape"
)

const (
	// MaxAlternatives bounds the terms of one value.
	MaxAlternatives = 1024
	// maxApplied bounds how many schemas apply to one value through one another.
	maxApplied = 128
)

// assume narrows terms, which it may change, to the values of which a claim is true.
func (c *compiler) assume(terms []*term, what claim) []*term {
	switch what.verb {
	case satisfies:
		return c.apply(terms, what.about)
	case equals:
		return c.each(terms, func(t *term) []*term { return c.among(t, []*value{what.about}) })
	case differs:
		return c.each(terms, func(t *term) []*term { return c.unlike(t, what.about) })
	}
	c.meter.Spend(2 * len(terms))
	for _, t := range terms {
		t.excluded = append(t.excluded, what.about)
	}
	return terms
}

// each replaces each term by the terms that split makes of it.
func (c *compiler) each(terms []*term, split func(*term) []*term) (all []*term) {
	at := c.at
	for _, t := range terms {
		all = c.join(at, all, split(t)...)
	}
	return all
}

// join adds terms to a union that the keyword at makes.
func (c *compiler) join(at *value, union []*term, terms ...*term) []*term {
	for _, t := range terms {
		if t.kinds != 0 {
			union = append(union, t)
		}
	}
	if len(union) > MaxAlternatives {
		c.refuse(at, "is too complex: it gives one value more than %d alternatives", MaxAlternatives)
	}
	return union
}

// enter counts one more schema on the way to the same value, until the caller lowers c.applied.
func (c *compiler) enter(schema *value) {
	if schema.kind != objects && schema.kind != booleans {
		c.refuse(schema, "must be a schema: an object, true or false")
	}
	c.meter.Spend(5 + schema.weight)
	if c.applied++; c.applied > maxApplied {
		c.refuse(schema, "applies to one value through a loop of $ref, or through more than %d schemas", maxApplied)
	}
}

// keywords returns the members of a schema that count.
func (c *compiler) keywords(schema *value) []*value {
	if ref := schema.get("$ref"); ref != nil && c.refStandsAlone {
		return []*value{ref}
	}
	return schema.children
}

// apply narrows terms, which it may change, to the values that satisfy a schema.
func (c *compiler) apply(terms []*term, schema *value) []*term {
	c.enter(schema)
	defer func() { c.applied-- }()
	if schema.kind == booleans && !schema.isTrue() {
		return nil
	}
	keywords := c.keywords(schema)
	return c.each(terms, func(t *term) []*term {
		c.meter.Spend(schema.weight)
		oldItemRules, oldMemberRules := len(t.itemRules), len(t.memberRules)
		for _, c.at = range keywords {
			c.narrow(t, c.at)
		}
		if t.kinds == 0 {
			return nil
		}
		if t.kinds&objects != 0 && (!c.refStandsAlone || schema.get("$ref") == nil) {
			if rule := c.memberRule(schema); rule != nil {
				t.memberRules = append(t.memberRules, rule)
			}
		}
		// Properties are written in the order in which combine meets them. Conditions come last,
		// when it is best known which of them can hold.
		terms := []*term{t}
		for _, keyword := range keywords {
			terms = c.combine(terms, keyword)
		}
		if c.loose {
			return terms
		}
		for _, keyword := range keywords {
			terms = c.condition(terms, keyword)
		}
		for _, t := range terms {
			c.meter.Spend(len(keywords))
			for _, keyword := range keywords {
				t.unevaluated(keyword, oldItemRules, oldMemberRules)
			}
		}
		return terms
	})
}

// narrow applies a keyword that leaves no choice and holds no schema for the value itself.
func (c *compiler) narrow(t *term, v *value) {
	switch v.name {
	case "type":
		allowed, integer := c.types(v)
		t.kinds &= allowed
		t.numbers.Integer = t.numbers.Integer || integer
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum":
		if bound, lower := c.bound(v); bound.Value != nil {
			t.numbers.Limit(bound, lower)
		}
	case "multipleOf":
		t.numbers.MultipleOf(c.step(v))
	case "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties":
		if s, _, n, lower := c.counted(t, v); lower {
			s.atLeast(n)
		} else {
			s.atMost(n)
		}
	case "pattern":
		if t.kinds&texts != 0 {
			t.pattern = c.intersect(t.pattern, c.search(v, c.expect(v, texts).text))
		}
	case "format":
		if f, known := formats[c.expect(v, texts).text]; known && t.kinds&texts != 0 {
			if c.loose {
				t.pattern = c.intersect(t.pattern, f.outline())
			} else {
				c.held[f.written()] = true // by the program, for all schemas
				t.pattern = c.intersect(t.pattern, f.written())
				t.length.atMost(f.maxLength)
			}
		}
	case "prefixItems", "items", "additionalItems":
		t.itemRules = append(t.itemRules, c.itemRules(v)...)
	case "uniqueItems":
		if c.expect(v, booleans).isTrue() {
			t.unique = v
		}
	case "contains":
		c.contain(t, v)
	case "required":
		t.required = append(t.required, c.required(v)...)
	case "propertyNames":
		t.nameClaims = append(t.nameClaims, claim{about: v})
	case "discriminator":
		// OpenAPI's keyword. pydantic cannot read a union without its tag, even if that has a default.
		if tag := v.get("propertyName"); tag != nil && tag.kind == texts && v.parent.get("oneOf") != nil && !c.loose {
			t.required = append(t.required, tag.text)
		}
	case "$dynamicRef", "$recursiveRef":
		c.refuse(v, "cannot be enforced: use $ref")
	}
}

func (c *compiler) contain(t *term, v *value) {
	if c.loose || t.kinds&arrays == 0 || t.contains == v {
		return
	}
	if most := v.parent.get("maxContains"); most != nil {
		c.refuse(most, "cannot be enforced")
	}
	if c.minContains(v) == 0 {
		return
	}
	if t.contains != nil {
		c.refuse(v, "cannot be enforced beside another contains")
	}
	t.contains = v
	t.items.atLeast(c.minContains(v))
}

// combine applies a keyword that names properties or holds other schemas for the same value.
func (c *compiler) combine(terms []*term, v *value) []*term {
	c.at = v
	switch v.name {
	case "properties":
		for _, t := range terms {
			for _, member := range c.expect(v, objects).children {
				t.declared = append(t.declared, member.name)
				// Draft 3's way to require a property lives on in schemas that are written by hand.
				if member.get("required").isTrue() && !c.loose {
					t.required = append(t.required, member.name)
				}
			}
		}
	case "$ref":
		return c.apply(terms, c.target(v))
	case "allOf":
		for _, schema := range c.expect(v, arrays).children {
			terms = c.apply(terms, schema)
		}
	case "anyOf", "oneOf":
		return c.each(terms, func(t *term) []*term { return c.choose(t, v) })
	case "not":
		return c.assume(terms, claim{v, violates})
	case "const":
		return c.assume(terms, claim{v, equals})
	case "enum":
		return c.each(terms, func(t *term) []*term { return c.among(t, c.expect(v, arrays).children) })
	}
	return terms
}

// choose applies anyOf or oneOf.
func (c *compiler) choose(t *term, v *value) (union []*term) {
	options := c.expect(v, arrays).children
	for i, option := range options {
		chosen := c.apply([]*term{c.fork(t, anything)}, option)
		if v.name == "oneOf" && !c.loose {
			for _, u := range chosen {
				c.meter.Spend(len(options))
				u.excluded = slices.Concat(u.excluded, options[:i], options[i+1:])
			}
		}
		union = c.join(v, union, chosen...)
	}
	return union
}

// among narrows t to the given values.
func (c *compiler) among(t *term, values []*value) (union []*term) {
	for _, v := range values {
		if v.kind&t.kinds&^scalars == 0 {
			continue
		}
		u, size := c.fork(t, v.kind), int32(len(v.children))
		c.meter.Spend(5 * v.weight)
		for i, child := range v.children {
			if v.kind == arrays {
				u.demandItem(int32(i), claim{child, equals})
			} else {
				u.demand(child.name, claim{child, equals})
			}
		}
		u.items.atMost(size)
		u.members.atMost(size)
		union = c.join(c.at, union, u)
	}
	c.restrict(t, values)
	return append(union, t)
}

// condition applies a keyword that asks something only of some values.
func (c *compiler) condition(terms []*term, v *value) []*term {
	c.at = v
	switch v.name {
	case "if":
		then, otherwise := v.parent.get("then"), v.parent.get("else")
		if then == nil && otherwise == nil {
			break
		}
		return c.each(terms, func(t *term) (union []*term) {
			if c.overlap(t, v) != 0 {
				union = c.applyAll(c.fork(t, anything), v, then)
				t.excluded = append(t.excluded, v)
			}
			return append(union, c.applyAll(t, otherwise)...)
		})
	case "dependencies", "dependentRequired", "dependentSchemas":
		for _, dependency := range c.expect(v, objects).children {
			c.at = v
			terms = c.each(terms, func(t *term) []*term { return c.depend(t, dependency) })
		}
	}
	return terms
}

// applyAll applies the schemas that are not nil.
func (c *compiler) applyAll(t *term, schemas ...*value) []*term {
	terms := []*term{t}
	for _, schema := range schemas {
		if schema != nil {
			terms = c.apply(terms, schema)
		}
	}
	return terms
}

// depend splits t by whether the member that a dependency is named for is there.
func (c *compiler) depend(t *term, dependency *value) []*term {
	if t.kinds&objects == 0 {
		return []*term{t}
	}
	with := c.fork(t, objects)
	with.required = append(with.required, dependency.name)
	union := []*term{with}
	if dependency.kind == arrays {
		with.required = append(with.required, c.strings(dependency)...)
	} else {
		union = c.apply(union, dependency)
	}
	t.forbid(dependency.name)
	return c.inhabitedOnly(append(union, t))
}

// unevaluated applies a keyword about what the rules after the old ones leave out. Of an anyOf it
// sees only the option that t has taken, so it may constrain more than it must, but never less.
func (t *term) unevaluated(v *value, oldItemRules, oldMemberRules int) {
	switch v.name {
	case "unevaluatedProperties":
		t.memberRules = append(t.memberRules, &memberRule{rest: claim{about: v}, evaluated: t.memberRules[oldMemberRules:]})
	case "unevaluatedItems":
		rest := itemRule{end: shape.Unbounded, claim: claim{about: v}}
		for _, rule := range t.itemRules[oldItemRules:] {
			if rule.verb == satisfies {
				rest.first = max(rest.first, rule.end)
			}
		}
		t.itemRules = append(t.itemRules, rest)
	}
}
