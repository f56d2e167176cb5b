package schema

import (
	"slices"

	"bora/internal/grammar/dfa"
	"bora/internal/grammar/shape"
)

// A draft is a value whose arrays and objects may yet prove impossible to finish.
type draft struct {
	claims []claim
	kinds  kinds
	// unique is the uniqueItems of the array that the value is an item of, if any.
	unique *value

	shape    *shape.Value // has the scalars, and after pruning the rest
	arrays   []arrayDraft
	objects  []objectDraft
	users    []*draft // those that have this one as an item or a member
	writable bool
}

type arrayDraft struct {
	prefix       []*draft
	rest, wanted *draft
	minWanted    int32
	items        span
}

// draftOf returns the one draft of a set of claims, for an item or a member of user.
func (c *compiler) draftOf(user *draft, claims []claim, unique *value) *draft {
	claims, key := c.normalize(claims)
	if unique != nil {
		key += "u"
	}
	d := c.byKey[key]
	if d == nil {
		d = &draft{claims: claims, kinds: anything, unique: unique}
		if unique != nil && len(claims) == 0 {
			d.kinds = scalars
		}
		c.byKey[key], c.drafts = d, append(c.drafts, d)
	}
	if len(d.users) == 0 || d.users[len(d.users)-1] != user {
		d.users = append(d.users, user)
	}
	return d
}

func (c *compiler) lower(d *draft) {
	c.meter.Hold(128)
	d.shape = &shape.Value{}
	var words []shape.Word
	for _, t := range c.expand(d.claims, d.kinds) {
		for _, v := range c.words(t) {
			words = c.appendSpellings(words, v, t.numbers.Integer)
		}
		if t.listed {
			continue
		}
		if t.kinds&texts != 0 {
			if text := c.text(c.stringsOf(t), t.length); text != nil && !slices.Contains(d.shape.Strings, text) {
				d.shape.Strings = append(d.shape.Strings, text)
			}
		}
		if t.kinds&numbers != 0 {
			if number := c.numbersOf(t, d.unique != nil); number != nil && !slices.Contains(d.shape.Numbers, number) {
				d.shape.Numbers = append(d.shape.Numbers, number)
			}
		}
		if t.kinds&arrays != 0 && !t.items.empty() {
			d.arrays = append(d.arrays, c.array(d, t))
		}
		if t.kinds&objects != 0 && !t.members.empty() {
			d.objects = append(d.objects, c.object(d, t))
		}
	}
	d.shape.Words = shape.NewWords(words)
	if d.unique != nil {
		c.checkUnique(d)
	}
}

// appendSpellings gives a number both plainly and as the schema writes it.
func (c *compiler) appendSpellings(words []shape.Word, v *value, integer bool) []shape.Word {
	plain := c.scalar(v).text
	spellings := []string{plain}
	id := shape.StringID(plain)
	if v.kind == texts {
		spellings[0] = shape.Quote(plain)
	} else if id = ^id; v.text != plain && !integer {
		spellings = append(spellings, v.text)
	}
	for _, text := range spellings {
		words = append(words, shape.NewWord(c.meter, text, id))
	}
	return words
}

// stringsOf gives the strings of a term that lists none, whatever their length.
func (c *compiler) stringsOf(t *term) *dfa.DFA {
	var except []string
	for _, v := range t.except {
		if v.kind == texts {
			except = append(except, v.text)
		}
	}
	return c.without(t.pattern, except)
}

func (c *compiler) without(d *dfa.DFA, except []string) *dfa.DFA {
	except = slices.DeleteFunc(slices.Clone(except), func(text string) bool {
		c.meter.Spend(1 + len(text))
		return !d.Matches(text)
	})
	if len(except) == 0 {
		return d
	}
	return dfa.Intersect(c.meter, d, dfa.Except(c.meter, except))
}

type textKey struct {
	automaton *dfa.DFA
	length    span
}

// text returns nil if there is no such string.
func (c *compiler) text(d *dfa.DFA, length span) *shape.Text {
	key := textKey{d, length}
	text, known := c.texts[key]
	if !known {
		text = shape.NewText(c.meter, d, true, length.min, length.max)
		if c.texts[key] = text; text != nil && !c.held[d] {
			c.held[d] = true
			c.meter.Hold(d.Bytes())
		}
	}
	return text
}

var anyNumber, anyInteger = shape.NewNumber(shape.Range{}, false), shape.NewNumber(shape.Range{Integer: true}, false)

func (c *compiler) numbersOf(t *term, unique bool) *shape.Number {
	r := t.numbers
	switch {
	case unique || r.Low.Value != nil || r.High.Value != nil || r.Step != nil || len(r.NotSteps)+len(r.Except) > 0:
		c.meter.Spend(1000 + 200*len(r.Except))
		c.meter.Hold(256 + 24*len(r.Except))
		return shape.NewNumber(r, unique)
	case r.Integer:
		return anyInteger
	}
	return anyNumber
}

func (c *compiler) array(user *draft, t *term) arrayDraft {
	a := arrayDraft{items: t.items}
	var prefix int32
	for _, rule := range t.itemRules {
		if rule.end != shape.Unbounded {
			prefix = max(prefix, rule.end)
		} else if rule.first != shape.Unbounded {
			prefix = max(prefix, rule.first)
		}
	}
	prefix = min(prefix, t.items.max)
	for index := range prefix {
		a.prefix = append(a.prefix, c.draftOf(user, c.itemClaims(t, index), nil))
	}
	rest, unique := c.itemClaims(t, prefix), t.unique
	if prefix == t.items.max {
		rest = []claim{{about: never}}
	}
	if t.items.max <= 1 {
		unique = nil
	}
	if unique != nil && prefix > 0 {
		c.refuse(unique, "cannot be enforced where items have schemas by their position")
	}
	a.rest = c.draftOf(user, rest, unique)
	if t.contains != nil {
		if unique != nil || prefix > 0 {
			c.refuse(t.contains, "cannot be enforced beside uniqueItems, or where items have schemas by their position")
		}
		a.wanted, a.minWanted = c.draftOf(user, append(rest, claim{about: t.contains}), nil), c.minContains(t.contains)
	}
	return a
}

// checkUnique refuses items among which a repeat would show only when it is too late to turn away.
func (c *compiler) checkUnique(d *draft) {
	listsNumbers := slices.ContainsFunc(d.shape.Words, func(word shape.Word) bool { return word.Text[0] != '"' && word.Text[0] <= '9' })
	listsStrings := slices.ContainsFunc(d.shape.Words, func(word shape.Word) bool { return word.Text[0] == '"' })
	switch {
	case len(d.arrays)+len(d.objects) > 0:
		c.refuse(d.unique, "cannot be enforced for items that are arrays or objects")
	case (listsStrings || len(d.shape.Strings) > 1) && slices.ContainsFunc(d.shape.Strings, func(text *shape.Text) bool { return !text.Endless() }):
		c.refuse(d.unique, "cannot be enforced for a union of several kinds of strings, one of them of bounded length")
	case len(d.shape.Numbers) > 1 || len(d.shape.Numbers) == 1 && listsNumbers:
		c.refuse(d.unique, "cannot be enforced for a union of several kinds of numbers")
	}
}
