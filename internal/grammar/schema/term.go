package schema

import (
	"slices"

	"bora/internal/grammar/dfa"
	"bora/internal/grammar/shape"
)

// A claim is something that must be true of a value.
type claim struct {
	about *value
	verb  verb
}

type verb uint8

const (
	satisfies verb = iota // about is a schema
	violates
	equals // about is a value
	differs
)

// span bounds a count.
type span struct{ min, max int32 }

func (s *span) atLeast(n int32) { s.min = max(s.min, n) }
func (s *span) atMost(n int32)  { s.max = min(s.max, n) }
func (s span) empty() bool      { return s.min > s.max }

// A term is constraints that all hold at once, without any choice among them. A schema is a union
// of terms. What a term asks of items and members stays in claims, which are expanded only when
// their turn comes, and so recursive schemas need no special care.
type term struct {
	kinds kinds
	// If listed, the value is one of only. Both lists hold scalars.
	listed       bool
	only, except []*value

	numbers shape.Range

	pattern *dfa.DFA
	length  span

	items     span
	itemRules []itemRule
	unique    *value // the keyword, if it holds
	contains  *value // the keyword, if it holds

	members            span
	declared, required []string
	memberRules        []*memberRule
	pins               []pin
	nameClaims         []claim

	// excluded are schemas that the value must violate. They wait until all else is known, since
	// by then most of them are seen to be violated already.
	excluded []*value
}

// itemRule is a claim about the items from first to just before end.
type itemRule struct {
	first, end int32
	claim
}

// pin is a claim about one member, if it is there.
type pin struct {
	name string
	claim
}

// memberRule is one schema's properties, patternProperties and additionalProperties.
type memberRule struct {
	properties *value
	patterns   []patternRule
	rest       claim // about the other members; may be zero
	// evaluated makes rest unevaluatedProperties: it spares what these rules cover.
	evaluated []*memberRule
}

type patternRule struct {
	names  *dfa.DFA
	schema *value
}

// memberName is one name, or else all undeclared names that match exactly the patterns in matched.
type memberName struct {
	text       string
	undeclared bool
	matched    []*dfa.DFA
}

func (n memberName) matches(pattern *dfa.DFA) bool {
	if n.undeclared {
		return slices.Contains(n.matched, pattern)
	}
	return pattern.Matches(n.text)
}

func newTerm(of kinds) *term {
	any := span{0, shape.Unbounded}
	return &term{kinds: of, pattern: dfa.Any, length: any, items: any, members: any}
}

// fork copies t, for only some of its kinds. The copies share their lists until either appends.
func (c *compiler) fork(t *term, of kinds) *term {
	c.meter.Spend(50 + len(t.except) + len(t.numbers.Except) + len(t.numbers.NotSteps) + len(t.excluded)/2 +
		2*(len(t.itemRules)+len(t.declared)+len(t.required)+len(t.memberRules)+len(t.pins)+len(t.nameClaims)))
	u := *t
	u.kinds &= of
	u.except, u.excluded = slices.Clip(u.except), slices.Clip(u.excluded)
	u.numbers.NotSteps, u.numbers.Except = slices.Clip(u.numbers.NotSteps), slices.Clip(u.numbers.Except)
	u.itemRules, u.memberRules, u.pins = slices.Clip(u.itemRules), slices.Clip(u.memberRules), slices.Clip(u.pins)
	u.declared, u.required, u.nameClaims = slices.Clip(u.declared), slices.Clip(u.required), slices.Clip(u.nameClaims)
	return &u
}

func (t *term) forbid(name string) { t.pins = append(t.pins, pin{name, claim{about: never}}) }

// demand requires a member of which something is true.
func (t *term) demand(name string, what claim) {
	t.required, t.pins = append(t.required, name), append(t.pins, pin{name, what})
}

// demandItem requires an item of which something is true.
func (t *term) demandItem(index int32, what claim) {
	t.items.atLeast(index + 1)
	t.itemRules = append(t.itemRules, itemRule{index, index + 1, what})
}

// restrict keeps only the scalars among values.
func (c *compiler) restrict(t *term, values []*value) {
	c.meter.Spend(10 * (len(values) + len(t.only)))
	allowed := map[scalar]bool{}
	for _, v := range t.only {
		allowed[c.scalar(v)] = true
	}
	var only []*value
	var present kinds
	for _, v := range values {
		if v.kind&scalars&t.kinds != 0 && (!t.listed || allowed[c.scalar(v)]) {
			only, present = append(only, v), present|v.kind
		}
	}
	t.listed, t.only, t.kinds = true, only, present
}

// ruleOut forbids one scalar.
func (t *term) ruleOut(v *value) {
	if v.kind == numbers {
		t.numbers.Except = append(t.numbers.Except, v.number())
	} else {
		t.except = append(t.except, v)
	}
}

func (c *compiler) scalar(v *value) scalar {
	if c.meter.Spend(len(v.text) / 64); v.kind == numbers {
		c.spendOnNumber(v)
	}
	return v.scalar()
}

// admits reports whether a scalar meets t's constraints, other than its list.
func (c *compiler) admits(t *term, v *value) bool {
	c.meter.Spend(2 + len(t.except) + len(v.text))
	switch {
	case t.kinds&v.kind == 0 || slices.ContainsFunc(t.except, func(other *value) bool { return other.kind == v.kind && other.text == v.text }):
		return false
	case v.kind == numbers:
		c.spendOnNumber(v)
		c.meter.Spend(50 * (len(t.numbers.Except) + len(t.numbers.NotSteps)))
		return t.numbers.Has(v.number())
	case v.kind == texts:
		length := int32(len([]rune(v.text)))
		return t.length.min <= length && length <= t.length.max && t.pattern.Matches(v.text)
	}
	return true
}

var keywordValues = []*value{{kind: nulls, text: "null"}, {kind: booleans, text: "true"}, never}

// words returns the scalars that t allows one by one.
func (c *compiler) words(t *term) (admitted []*value) {
	candidates := keywordValues
	if t.listed {
		candidates = t.only
	}
	for _, v := range candidates {
		if c.admits(t, v) {
			admitted = append(admitted, v)
		}
	}
	return admitted
}

// names returns the names that t speaks of, in the order in which they are written.
func (c *compiler) names(t *term) (names []string) {
	known := make(map[string]bool, len(t.declared))
	add := func(name string) {
		c.meter.Spend(5 + len(name)/8)
		if !known[name] {
			known[name], names = true, append(names, name)
		}
	}
	for _, name := range slices.Concat(t.declared, t.required) {
		add(name)
	}
	for _, p := range t.pins {
		add(p.name)
	}
	return names
}

func (c *compiler) itemClaims(t *term, index int32) (claims []claim) {
	c.meter.Spend(len(t.itemRules))
	for _, rule := range t.itemRules {
		if rule.first <= index && index < rule.end {
			claims = append(claims, rule.claim)
		}
	}
	return claims
}

func (c *compiler) memberClaims(t *term, name memberName) (claims []claim) {
	c.meter.Spend(len(t.pins) * (1 + len(name.text)/64))
	for _, rule := range t.memberRules {
		own := c.namedClaims(rule, name)
		claims = append(claims, own...)
		if len(own) == 0 && rule.rest.about != nil && !slices.ContainsFunc(rule.evaluated, func(other *memberRule) bool {
			return other.rest.about != nil || len(c.namedClaims(other, name)) > 0
		}) {
			claims = append(claims, rule.rest)
		}
	}
	for _, p := range t.pins {
		if !name.undeclared && p.name == name.text {
			claims = append(claims, p.claim)
		}
	}
	return claims
}

// namedClaims gives what a rule's properties and patternProperties say of a member.
func (c *compiler) namedClaims(rule *memberRule, name memberName) (claims []claim) {
	c.meter.Spend(5 + len(name.text)/64 + len(rule.patterns)*(1+len(name.text)+len(name.matched)))
	if schema := rule.properties.get(name.text); schema != nil && !name.undeclared {
		claims = append(claims, claim{about: schema})
	}
	for _, pattern := range rule.patterns {
		if name.matches(pattern.names) {
			claims = append(claims, claim{about: pattern.schema})
		}
	}
	return claims
}
