package grammar

import "bora/internal/grammar/shape"

// startString returns the cursor after a string's opening quote.
func startString(l *level, text *shape.Text, then phase) cursor {
	c := cursor{level: *l, phase: then, text: text}
	if l.unique() || then == afterName && text.Endless() {
		c.id, c.hasID = shape.EmptyStringID, true
	}
	return c
}

// refusesRepeat reports whether the string that is being read must not be in seen. A member's value
// is not such a string, though its level still has the id of the member's name.
func (c *cursor) refusesRepeat() bool { return c.hasID && (c.array != nil || c.phase == afterName) }

// turnsAway reports whether the string that is being read could be trapped into a repeat.
func (c *cursor) turnsAway() bool { return c.unique() && !c.text.Endless() }

func (c *cursor) stepText(b byte, out []cursor) []cursor {
	place, id := c.textPlace, c.id
	if b == '"' && c.text.Quoted && place.Between() {
		if !c.text.Ends(place) || c.refusesRepeat() && c.seen.Has(id) {
			return out
		}
		out = append(out, cursor{level: c.level, phase: c.phase})
	} else {
		r, ok := c.text.Read(&place, b)
		if c.refusesRepeat() {
			id = shape.ExtendID(id, r)
		}
		if !ok || c.turnsAway() && !c.text.HasUnseen(place, id, c.seen) {
			return out
		}
		out = append(out, *c)
		out[len(out)-1].textPlace, out[len(out)-1].id = place, id
	}
	if c.turnsAway() && place.Between() {
		out[len(out)-1].seen = c.seen.With(shape.PrefixID(c.id))
	}
	return out
}

func (c *cursor) stepNumber(b byte, out []cursor) []cursor {
	if place := c.numberPlace; c.number.Read(&place, b, c.seenItems()) {
		out = append(out, *c)
		out[len(out)-1].numberPlace = place
	}
	return out
}

func (c *cursor) seenItems() *shape.Set {
	if c.array == nil {
		return nil
	}
	return c.seen
}

func (c *cursor) stepWords(b byte, out []cursor) []cursor {
	words := (*c.words)[c.from:c.to]
	from, to := words.Narrow(int(c.offset), b)
	if from += c.firstAllowed(words[from:to]); from == to {
		return out
	}
	out = append(out, *c)
	next := &out[len(out)-1]
	next.from, next.to, next.offset = c.from+int32(from), c.from+int32(to), c.offset+1
	if to-from == 1 && len(words[from].Text) == int(next.offset) {
		*next = next.ended()
	}
	return out
}

// firstAllowed counts the words before the first that may be written here.
func (c *cursor) firstAllowed(words shape.Words) (skipped int) {
	if c.phase == afterName && len(words) > 0 {
		first, last := c.object.NextFields(c.next, c.count)
		for skipped < len(words) && (int32(words[skipped].ID) < first || int32(words[skipped].ID) > last) {
			skipped++
		}
	} else if c.unique() {
		for skipped < len(words) && c.seen.Has(words[skipped].ID) {
			skipped++
		}
	}
	return skipped
}

// mayEnd reports whether the scalar that is being read is whole without another byte.
func (c *cursor) mayEnd() bool {
	switch {
	case c.text != nil:
		return !c.text.Quoted && c.text.Ends(c.textPlace)
	case c.number != nil:
		return c.number.Ends(&c.numberPlace, c.seenItems())
	}
	return len((*c.words)[c.from].Text) == int(c.offset)
}

// ended returns the cursor after a scalar that may end.
func (c *cursor) ended() cursor {
	after := cursor{level: c.level, phase: c.phase}
	switch {
	case c.phase == afterName:
		field := int32((*c.words)[c.from].ID)
		after.count, after.next, after.member = c.count+1, field+1, c.object.Fields[field].Value
	case c.unique() && c.words != nil:
		after.id, after.hasID = (*c.words)[c.from].ID, true
	case c.unique():
		after.id, after.hasID = c.numberPlace.ID(), true
	}
	return after
}
