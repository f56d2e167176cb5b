package schema

import (
	"slices"

	"bora/internal/grammar/dfa"
	"bora/internal/grammar/shape"
)

type objectDraft struct {
	fields  []fieldDraft
	extras  []extraDraft
	members span
}

type fieldDraft struct {
	name     string
	value    *draft
	required bool
}

type extraDraft struct {
	name  *shape.Text
	value *draft
}

func (c *compiler) object(user *draft, t *term) objectDraft {
	o := objectDraft{members: t.members}
	nameTerms := c.expand(t.nameClaims, texts)
	for _, nameTerm := range nameTerms {
		for _, name := range c.words(nameTerm) {
			t.declared = append(t.declared, name.text)
		}
	}
	required := make(map[string]bool, len(t.required))
	for _, name := range t.required {
		required[name] = true
	}
	names := c.names(t)
	for _, name := range names {
		claims := c.memberClaims(t, memberName{text: name})
		if len(t.nameClaims) > 0 && !c.allowsName(nameTerms, name) {
			claims = []claim{{about: never}}
		}
		o.fields = append(o.fields, fieldDraft{name, c.draftOf(user, claims, nil), required[name]})
	}
	if len(required) >= int(t.members.max) || c.closes(user, t) {
		return o
	}
	for _, region := range c.regions(t) {
		claims := c.memberClaims(t, region.name)
		if slices.ContainsFunc(claims, func(what claim) bool {
			return what.verb == satisfies && what.about.kind == booleans && !what.about.isTrue()
		}) {
			continue
		}
		for _, nameTerm := range nameTerms {
			if nameTerm.listed {
				continue
			}
			language := c.intersect(region.names, c.stringsOf(nameTerm))
			text := c.text(language, nameTerm.length)
			if text != nil && !text.Endless() {
				// An endless name can go on past a declared one. This one must turn away in time.
				text = c.text(c.without(language, names), nameTerm.length)
			}
			if text != nil {
				o.extras = append(o.extras, extraDraft{text, c.draftOf(user, claims, nil)})
			}
		}
	}
	if int(t.members.min) > len(o.fields)+1 && slices.ContainsFunc(o.extras, func(extra extraDraft) bool { return !extra.name.Endless() }) {
		c.refuse(user.claims[0].about, "has a minProperties that cannot be enforced where the length of names is bounded")
	}
	return o
}

// closes reports whether an object among Arguments gets only the properties that it declares. Inside
// the arguments, empty properties stand for any object.
func (c *compiler) closes(user *draft, t *term) bool {
	speaksOfOthers := func(rule *memberRule) bool { return len(rule.patterns) > 0 || rule.rest != claim{} }
	return c.want == Arguments && len(t.memberRules) > 0 && (len(t.declared) > 0 || user == c.drafts[0]) &&
		len(t.nameClaims) == 0 && t.members.min == 0 && !slices.ContainsFunc(t.memberRules, speaksOfOthers)
}

func (c *compiler) allowsName(nameTerms []*term, name string) bool {
	return slices.ContainsFunc(nameTerms, func(t *term) bool {
		c.meter.Spend(len(t.only) * (1 + len(name)/64))
		return c.admits(t, &value{kind: texts, text: name}) &&
			(!t.listed || slices.ContainsFunc(t.only, func(v *value) bool { return v.text == name }))
	})
}

// A region is the names that match the same ones of all patternProperties.
type region struct {
	names *dfa.DFA
	name  memberName
}

const maxRegions = 64

func (c *compiler) regions(t *term) []region {
	regions := []region{{dfa.Any, memberName{undeclared: true}}}
	for _, rule := range t.memberRules {
		for _, pattern := range rule.patterns {
			c.at = pattern.schema.parent
			c.meter.Spend(30 * len(regions))
			var split []region
			for _, outside := range regions {
				inside := outside
				inside.name.matched = append(slices.Clip(outside.name.matched), pattern.names)
				inside.names, outside.names = c.intersect(outside.names, pattern.names), c.subtract(outside.names, pattern.names)
				split = append(split, inside, outside)
			}
			if regions = slices.DeleteFunc(split, func(r region) bool { return r.names.States() == 0 }); len(regions) > maxRegions {
				c.refuse(c.at, "is too complex: its patterns overlap in more than %d ways", maxRegions)
			}
		}
	}
	return regions
}
