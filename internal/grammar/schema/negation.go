package schema

import (
	"math/big"
	"slices"

	"bora/internal/grammar/shape"
)

// A value violates a schema if it fails any one keyword, so a negation is a union of ways to fail.
// To leave a way out loses valid values, but never lets an invalid one through. That is what
// happens to a way that a term cannot express, and to those past maxWays.

// maxWays bounds the terms that one term is split into, as each slows every mask.
const maxWays = 16

// settle returns the part of t that violates all the schemas that it excludes.
func (c *compiler) settle(t *term) []*term {
	excluded := t.excluded
	t.excluded = nil
	terms := []*term{t}
	for _, schema := range excluded {
		var rest []*term
		for _, t := range terms {
			if len(rest) < maxWays {
				rest = append(rest, c.exclude(t, schema)...)
			}
		}
		terms = rest[:min(len(rest), maxWays)]
	}
	return terms
}

// exclude returns the part of t that violates a schema. t has no exclusions waiting.
func (c *compiler) exclude(t *term, schema *value) (union []*term) {
	c.enter(schema)
	defer func() { c.applied-- }()
	shared := c.overlap(t, schema)
	if shared == 0 {
		return []*term{t}
	}
	if t.kinds&^shared != 0 {
		union = append(union, c.fork(t, ^shared))
	}
	t = c.fork(t, shared)
	if name, found := c.foreignRequirement(t, schema); found {
		// This way keeps all of t but the objects with a member that t does not speak of.
		without := c.fork(t, objects)
		without.forbid(name)
		union, t.kinds = append(union, without), t.kinds&^objects
	}
	for _, keyword := range c.keywords(schema) {
		if t.kinds == 0 || len(union) >= maxWays {
			break
		}
		c.at = keyword
		for _, way := range c.inhabitedOnly(c.fail(t, keyword)) {
			union = append(union, c.settle(way)...)
		}
	}
	return union
}

// foreignRequirement finds a name that schema requires, and that t's objects do not speak of.
func (c *compiler) foreignRequirement(t *term, schema *value) (name string, found bool) {
	required := schema.get("required")
	if t.kinds&objects == 0 || len(t.declared)+len(t.required) == 0 || !slices.Contains(c.keywords(schema), required) {
		return "", false
	}
	for _, name := range c.required(required) {
		c.meter.Spend((len(t.declared) + len(t.required)) * (1 + len(name)/64))
		if !slices.Contains(t.declared, name) && !slices.Contains(t.required, name) {
			return name, true
		}
	}
	return "", false
}

// ways collects the ways in which a term can fail a keyword.
type ways struct {
	*compiler
	from  *term
	terms []*term
}

// add starts another way, which only values of some kinds can take.
func (w *ways) add(of kinds) *term {
	t := w.fork(w.from, of)
	w.terms = append(w.terms, t)
	return t
}

// violate adds the way of violating all of schemas.
func (w *ways) violate(schemas ...*value) {
	t := w.add(anything)
	t.excluded = append(t.excluded, schemas...)
}

// fail returns parts of t that fail a keyword. It leaves t as it is.
func (c *compiler) fail(t *term, v *value) []*term {
	w := &ways{compiler: c, from: t}
	w.failScalar(v)
	w.failLogic(v)
	if t.kinds&arrays != 0 {
		w.failArray(v)
	}
	if t.kinds&objects != 0 {
		w.failObject(v)
	}
	return w.terms
}

func (w *ways) failScalar(v *value) {
	switch v.name {
	case "type":
		allowed, integer := w.types(v)
		w.add(^allowed)
		if integer {
			w.notMultiple(big.NewRat(1, 1))
		}
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum":
		if bound, lower := w.bound(v); bound.Value != nil {
			w.add(numbers).numbers.Limit(shape.Bound{Value: bound.Value, Exclusive: !bound.Exclusive}, !lower)
		}
	case "multipleOf":
		w.notMultiple(w.step(v))
	case "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties":
		t := w.add(anything)
		s, of, n, lower := w.counted(t, v)
		if t.kinds &= of; lower {
			s.atMost(n - 1)
		} else {
			s.atLeast(n + 1)
		}
	case "pattern":
		if w.from.kinds&texts != 0 {
			w.add(texts).pattern = w.subtract(w.from.pattern, w.search(v, v.text))
		}
	case "format":
		if f, known := formats[v.text]; known && w.from.kinds&texts != 0 {
			w.add(texts).pattern = w.subtract(w.from.pattern, f.outline())
		}
	case "const":
		w.terms = w.unlike(w.fork(w.from, anything), v)
	case "enum":
		w.add(anything)
		for _, option := range v.children {
			w.terms = w.assume(w.terms[:min(len(w.terms), maxWays)], claim{option, differs})
		}
	}
}

func (w *ways) notMultiple(step *big.Rat) {
	t := w.add(numbers)
	t.numbers.NotSteps = append(t.numbers.NotSteps, step)
}

func (w *ways) failLogic(v *value) {
	switch v.name {
	case "$ref":
		w.violate(w.target(v))
	case "allOf":
		for _, schema := range v.children {
			w.violate(schema)
		}
	case "anyOf":
		w.violate(v.children...)
	case "oneOf":
		w.violate(v.children...)
		for i, first := range v.children {
			if len(w.terms) >= maxWays || w.overlap(w.from, first) == 0 {
				continue
			}
			for _, second := range v.children[:i] {
				w.terms = append(w.terms, w.inhabitedOnly(w.applyAll(w.fork(w.from, anything), second, first))...)
			}
		}
	case "not":
		w.terms = w.applyAll(w.fork(w.from, anything), v)
	case "if":
		if then := v.parent.get("then"); then != nil {
			w.terms = w.assume(w.applyAll(w.fork(w.from, anything), v), claim{then, violates})
		}
		if otherwise := v.parent.get("else"); otherwise != nil {
			w.violate(v, otherwise)
		}
	}
}

func (w *ways) failArray(v *value) {
	switch v.name {
	case "prefixItems", "items", "additionalItems":
		// Of the items that one rule covers, only the first is tried.
		for _, rule := range w.itemRules(v) {
			w.add(arrays).demandItem(rule.first, claim{rule.about, violates})
		}
	case "contains":
		if w.minContains(v) > 0 {
			t := w.add(arrays)
			t.itemRules = append(t.itemRules, itemRule{0, shape.Unbounded, claim{v, violates}})
		}
	}
}

func (w *ways) failObject(v *value) {
	switch v.name {
	case "required":
		for _, name := range w.required(v) {
			w.add(objects).forbid(name)
		}
	case "properties":
		for _, member := range v.members() {
			w.add(objects).demand(member.name, claim{member, violates})
		}
	case "patternProperties", "additionalProperties":
		w.failOtherMembers(v)
	case "propertyNames":
		t := w.add(objects)
		t.members.atLeast(1)
		t.nameClaims = append(t.nameClaims, claim{v, violates})
	case "dependencies", "dependentRequired", "dependentSchemas":
		for _, dependency := range w.expect(v, objects).children {
			first := len(w.terms)
			if dependency.kind != arrays {
				w.violate(dependency)
			} else {
				for _, name := range w.strings(dependency) {
					w.add(objects).forbid(name)
				}
			}
			for _, t := range w.terms[first:] {
				t.kinds, t.required = t.kinds&objects, append(t.required, dependency.name)
			}
		}
	}
}

// failOtherMembers tries each member that the term names, and for a plain map all members at once.
func (w *ways) failOtherMembers(v *value) {
	rule := w.memberRule(v.parent)
	for _, name := range w.names(w.from) {
		claims := w.namedClaims(rule, memberName{text: name})
		if v.name == "additionalProperties" && len(claims) == 0 {
			w.add(objects).demand(name, claim{v, violates})
		}
		for _, what := range claims {
			if what.about.parent == v {
				w.add(objects).demand(name, claim{what.about, violates})
			}
		}
	}
	if v.name == "additionalProperties" && len(rule.properties.members())+len(rule.patterns) == 0 {
		t := w.add(objects)
		t.members.atLeast(1)
		t.memberRules = append(t.memberRules, &memberRule{rest: claim{v, violates}})
	}
}

// unlike returns parts of t, which it may change, whose values differ from v.
func (c *compiler) unlike(t *term, v *value) []*term {
	if t.kinds&v.kind == 0 {
		return []*term{t}
	} else if v.kind&scalars != 0 {
		c.meter.Spend(10)
		if v.kind == numbers {
			c.spendOnNumber(v)
		}
		t.ruleOut(v)
		return []*term{t}
	}
	w, size := &ways{compiler: c, from: t}, int32(len(v.children))
	w.add(^v.kind)
	larger := w.add(v.kind)
	larger.items.atLeast(size + 1)
	larger.members.atLeast(size + 1)
	if v.kind == arrays {
		w.add(arrays).items.atMost(size - 1)
	}
	for i, child := range v.children {
		if v.kind == arrays {
			w.add(arrays).demandItem(int32(i), claim{child, differs})
		} else {
			t := w.add(objects)
			t.pins = append(t.pins, pin{child.name, claim{child, differs}})
		}
	}
	return w.terms
}
