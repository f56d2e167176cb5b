package grammar

import "bora/internal/grammar/shape"

// A cursor is one way to read the text so far. It is a plain value, so a walk of the vocabulary
// copies it at each byte, and allocates only to open an array or an object.
type cursor struct {
	level
	phase phase
	space spacing

	// The scalar or name that is being read, if one of these is set.
	words  *shape.Words
	text   *shape.Text
	number *shape.Number

	from, to, offset int32 // words[from:to] begin with the offset bytes that have been read
	textPlace        shape.TextPlace
	numberPlace      shape.NumberPlace
}

// level is the progress through the innermost array or object, or else through the Expr.
type level struct {
	junction *junction // where the Expr goes on
	array    *shape.Array
	object   *shape.Object
	outer    *frame

	count int32 // of the items or members that have begun
	// next is the first field that has not been passed, or how many wanted items have begun.
	next   int32
	member *shape.Value // the value that belongs to the last name
	// Where repeats are refused, seen has the ids of all items or extra names but the last, which
	// is in id once hasID is set.
	seen  *shape.Set
	id    uint64
	hasID bool
	// depth counts the arrays and objects that are open, up to maxDepth.
	depth uint8
	// surplus is the bytes of frames and ids, here and in the levels around, that are kept only
	// because the text can be read in several ways.
	surplus int32
}

// A frame is a level that waits for its item or member to close. Cursors that open the same shape
// at the same byte become one, which returns to each of several frames. Without that, nested
// unions would multiply the cursors with each level.
type frame struct {
	level
	other *frame
}

// phase is what comes next in a level, after the scalar that is being read, if any.
type phase uint8

const (
	afterValue phase = iota // a comma or the closing bracket; at the top, the next part
	afterOpen               // an item, a name or the closing bracket
	afterComma              // an item or a name
	afterName               // a colon
	afterColon              // a member's value
)

// spacing is how much white space has been read since the last JSON token. There may be one space,
// or one newline with an indent. A weak model would fill any more, token by token.
type spacing uint8

const (
	noSpace spacing = iota
	oneSpace
	newLine // and one more for each column of the indent

	// The indent may have so many columns for each array or object that is open, up to maxDepth.
	tabColumns, maxDepth = 4, 32
)

func (s spacing) after(b byte, depth uint8) (next spacing, ok bool) {
	switch {
	case b == '\n':
		return newLine, s == noSpace
	case s < newLine:
		return oneSpace, s == noSpace && b == ' '
	case b == '\t':
		s += tabColumns - 1
	}
	return s + 1, s < newLine+spacing(tabColumns*depth)
}

// takesSpace is false before a colon or a comma.
func (c *cursor) takesSpace() bool {
	return c.phase != afterName && (c.phase != afterValue || c.mayClose())
}

func (c *cursor) mayClose() bool {
	if c.array != nil {
		return c.phase != afterComma && c.count >= c.array.Min && c.next >= c.array.MinWanted
	}
	return c.phase != afterComma && c.object.Closes(c.next, c.count)
}

func (c *cursor) inScalar() bool { return c.words != nil || c.text != nil || c.number != nil }

// unique reports whether the scalars of this level must not repeat.
func (l *level) unique() bool { return l.array != nil && l.array.Unique }

// step appends to out the cursors that c becomes by reading b.
func (c *cursor) step(b byte, out []cursor) []cursor {
	switch {
	case c.text != nil:
		out = c.stepText(b, out)
	case c.words != nil:
		out = c.stepWords(b, out)
	case c.number != nil:
		out = c.stepNumber(b, out)
	default:
		return c.stepBetween(b, out)
	}
	// A number, a literal or a regex has no closing mark, so b may belong to what follows it.
	if (c.junction != nil || b <= ' ' || b == ',' || b == ']' || b == '}') && c.mayEnd() {
		after := c.ended()
		out = after.stepBetween(b, out)
	}
	return out
}

// complete reports whether the Expr may end here.
func (c *cursor) complete() bool {
	return c.junction != nil && c.junction.final && (!c.inScalar() || c.mayEnd())
}

func (c *cursor) stepBetween(b byte, out []cursor) []cursor {
	switch {
	case c.junction != nil:
		for _, e := range c.junction.edges {
			if e.value != nil {
				out = begin(&level{junction: e.to}, e.value, b, out)
			} else if e.text != nil {
				start := cursor{level: level{junction: e.to}, text: e.text}
				out = start.stepText(b, out)
			}
		}
		return out
	case b == ' ' || b == '\n' || b == '\t':
		if space, ok := c.space.after(b, c.depth); ok && c.takesSpace() {
			out = append(out, *c)
			out[len(out)-1].space = space
		}
		return out
	case b == ',' && c.space != noSpace:
		return out
	case c.array != nil:
		return c.stepArray(b, out)
	}
	return c.stepObject(b, out)
}

// begin appends the cursors that read b as the first byte of a value in l.
func begin(l *level, v *shape.Value, b byte, out []cursor) []cursor {
	if len(v.Words) > 0 {
		start := cursor{level: *l, words: &v.Words, to: int32(len(v.Words))}
		out = start.stepWords(b, out)
	}
	switch {
	case b == '"':
		for _, text := range v.Strings {
			if !l.unique() || text.HasUnseen(shape.TextPlace{}, shape.EmptyStringID, l.seen) {
				out = append(out, startString(l, text, afterValue))
			}
		}
	case b == '-' || '0' <= b && b <= '9':
		for _, number := range v.Numbers {
			start := cursor{level: *l, number: number}
			out = start.stepNumber(b, out)
		}
	case b == '[' && len(v.Arrays) > 0:
		outer := &frame{level: *l}
		for _, array := range v.Arrays {
			out = append(out, cursor{level: level{array: array, outer: outer, depth: min(l.depth+1, maxDepth), surplus: l.surplus}, phase: afterOpen})
		}
	case b == '{' && len(v.Objects) > 0:
		outer := &frame{level: *l}
		for _, object := range v.Objects {
			out = append(out, cursor{level: level{object: object, outer: outer, depth: min(l.depth+1, maxDepth), seen: object.Taken, surplus: l.surplus}, phase: afterOpen})
		}
	}
	return out
}

// close appends the cursors that go on after c's array or object.
func (c *cursor) close(out []cursor) []cursor {
	for f := c.outer; f != nil; f = f.other {
		out = append(out, cursor{level: f.level})
	}
	return out
}

// pastComma returns the cursor after a comma.
func (c *cursor) pastComma() cursor {
	next := cursor{level: c.level, phase: afterComma}
	if c.hasID {
		next.seen = c.seen.With(c.id)
	}
	next.id, next.hasID = 0, false
	return next
}

func (c *cursor) stepArray(b byte, out []cursor) []cursor {
	a := c.array
	switch {
	case b == ']':
		if c.mayClose() {
			return c.close(out)
		}
	case c.count == a.Max:
	case c.phase != afterValue:
		l := c.level
		l.count++
		if a.MinWanted-l.next <= a.Max-l.count {
			out = begin(&l, a.Item(c.count), b, out)
		}
		if l.next < a.MinWanted {
			l.next++
			out = begin(&l, a.Wanted, b, out)
		}
	case b == ',':
		if next := c.pastComma(); !a.Unique || a.Rest.HasUnseen(next.seen) {
			out = append(out, next)
		}
	}
	return out
}

func (c *cursor) stepObject(b byte, out []cursor) []cursor {
	o := c.object
	switch {
	case c.phase == afterColon:
		l := c.level
		l.member = nil
		return begin(&l, c.member, b, out)
	case c.phase == afterName:
		if b == ':' {
			return append(out, cursor{level: c.level, phase: afterColon})
		}
	case b == '}':
		if c.mayClose() {
			return c.close(out)
		}
	case c.phase == afterValue:
		if first, last := o.NextFields(c.next, c.count); b == ',' && (first <= last || o.TakesExtra(c.next, c.count)) {
			return append(out, c.pastComma())
		}
	case b == '"':
		name := cursor{level: c.level, phase: afterName, words: &o.Names, to: int32(len(o.Names))}
		out = name.stepWords(b, out)
		if o.TakesExtra(c.next, c.count) {
			l := c.level
			l.count, l.next = l.count+1, int32(len(o.Fields))
			for _, extra := range o.Extras {
				l.member = extra.Value
				out = append(out, startString(&l, extra.Name, afterName))
			}
		}
	}
	return out
}
