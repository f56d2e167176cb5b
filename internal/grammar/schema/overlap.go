package schema

import "slices"

// Terms may leave valid values out, so they cannot prove that two schemas have no value in common.
// For that the compiler has a loose mode, which errs the other way: it skips negations and
// conditions, reads oneOf as anyOf, and takes each format's outline.

// proofDepth is how far into members and items a proof of emptiness looks.
const proofDepth = 4

// overlap gives the kinds in which t may have a value that satisfies schema.
func (c *compiler) overlap(t *term, schema *value) (shared kinds) {
	if only := schema.get("const"); only != nil && only.kind == texts && len(t.only) == 1 && t.only[0].text != only.text && schema.get("$ref") == nil {
		c.meter.Spend(3 + len(only.text)/64)
		return 0 // a oneOf of hundreds of constants is common
	}
	c.loosely(func() {
		for _, u := range c.applyAll(c.fork(t, anything), schema) {
			shared |= c.inhabited(u, proofDepth)
		}
	})
	return shared
}

// inhabitedOnly takes from terms the kinds that are sure to have no value.
func (c *compiler) inhabitedOnly(terms []*term) []*term {
	c.loosely(func() {
		for _, t := range terms {
			t.kinds = c.inhabited(t, proofDepth)
		}
	})
	return slices.DeleteFunc(terms, func(t *term) bool { return t.kinds == 0 })
}

func (c *compiler) loosely(prove func()) {
	loose, at := c.loose, c.at
	c.loose = true
	prove()
	c.loose, c.at = loose, at
}

// inhabited gives the kinds in which t may have a value.
func (c *compiler) inhabited(t *term, depth int) (found kinds) {
	for _, v := range c.words(t) {
		found |= v.kind
	}
	if t.listed {
		return found
	}
	if c.meter.Spend(50 * len(t.numbers.NotSteps)); t.kinds&numbers != 0 && !t.numbers.Empty() {
		found |= numbers
	}
	if t.pattern.States() > 0 && !t.length.empty() {
		found |= texts
	}
	if t.kinds&arrays != 0 && !t.items.empty() {
		found |= arrays
		for index := range min(t.items.min, int32(len(t.itemRules))) {
			if c.impossible(c.itemClaims(t, index), depth) {
				found &^= arrays
				break
			}
		}
	}
	if t.kinds&objects != 0 && !t.members.empty() && !slices.ContainsFunc(t.required, func(name string) bool {
		return c.impossible(c.memberClaims(t, memberName{text: name}), depth)
	}) {
		found |= objects
	}
	return found & t.kinds
}

// impossible reports whether it is sure that no value meets all claims.
func (c *compiler) impossible(claims []claim, depth int) bool {
	claims, key := c.normalize(claims)
	answer, known := c.impossibles[key]
	if known || depth == 0 {
		return answer
	}
	c.impossibles[key] = false // for a schema that leads back to itself
	terms := []*term{newTerm(anything)}
	for _, what := range claims {
		if what.verb == violates && c.trivial(what.about) {
			terms = nil
		} else if what.verb != differs {
			terms = c.assume(terms, what)
		}
	}
	answer = !slices.ContainsFunc(terms, func(t *term) bool { return c.inhabited(t, depth-1) != 0 }) || contradictory(claims)
	c.impossibles[key] = answer
	return answer
}

// contradictory reports whether claims have a schema both satisfied and violated.
func contradictory(claims []claim) bool {
	return slices.ContainsFunc(claims, func(what claim) bool {
		return what.verb == violates && slices.Contains(claims, claim{what.about, satisfies})
	})
}
