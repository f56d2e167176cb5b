package grammar

import (
	"slices"
	"unsafe"

	"bora/internal/grammar/shape"
)

// State is how far a reply has come. It never changes, so to rewind is to use an older State. The
// zero State allows nothing.
type State struct {
	cursors []cursor
	// overflowed is whether cursors were dropped, so that Mask must fail.
	overflowed bool
}

const cursorBytes, frameBytes = int(unsafe.Sizeof(cursor{})), int(unsafe.Sizeof(frame{}))

// Start is the State of an empty reply.
func (g *Grammar) Start() State { return State{cursors: []cursor{{level: level{junction: g.start}}}} }

// Complete reports whether the text so far is in the language.
func (g *Grammar) Complete(s State) bool {
	for i := range s.cursors {
		if s.cursors[i].complete() {
			return true
		}
	}
	return false
}

// Next returns the State after a token, or false if the token is not allowed.
func (g *Grammar) Next(s State, token int32) (State, bool) {
	if token < 0 || int(token) >= len(g.vocabulary.tokens) {
		return State{}, false
	}
	var next State
	if text := g.vocabulary.tokens[token]; len(text) > 0 {
		next, _ = g.NextText(s, text)
	}
	for i := range s.cursors {
		for e := range s.cursors[i].edges {
			if after := (cursor{level: level{junction: e.to}}); e.isToken() && e.token == token && !slices.Contains(next.cursors, after) {
				next.cursors = append(next.cursors, after)
			}
		}
	}
	return next, len(next.cursors) > 0
}

// NextText returns the State after some bytes, or false if they are not allowed.
func (g *Grammar) NextText(s State, text []byte) (State, bool) {
	var buffers [2][4]cursor
	now, next := append(buffers[0][:0], s.cursors...), buffers[1][:0]
	overflowed := s.overflowed
	for _, b := range text {
		for i := range now {
			if next = now[i].step(b, next); len(next)*frameBytes > 4*g.StateBytes() {
				overflowed = true
				break
			}
		}
		if len(next) > 1 {
			surplus := countSurplus(next)
			if next = merge(next); len(next)*cursorBytes+surplus > g.StateBytes() {
				next, overflowed = next[:1], true
			}
		}
		now, next = next, now[:0]
	}
	if len(now) == 0 {
		return State{}, false
	}
	return State{cursors: append(make([]cursor, 0, len(now)), now...), overflowed: overflowed}, true
}

// edges yields the parts of the Expr that may begin at c.
func (c *cursor) edges(yield func(edge) bool) {
	if c.junction == nil || c.inScalar() && !c.mayEnd() {
		return
	}
	for _, e := range c.junction.edges {
		if !yield(e) {
			return
		}
	}
}

// countSurplus notes what several cursors have come to hold with the last byte, beyond what one
// would, and returns the most that one of them counts.
func countSurplus(cursors []cursor) (most int) {
	var all, largest int
	for i := range cursors {
		if sharesFrame := i > 0 && cursors[i].justOpened() && cursors[i].outer == cursors[i-1].outer; !sharesFrame {
			all, largest = all+cursors[i].growth(), max(largest, cursors[i].growth())
		}
	}
	for i := range cursors {
		if cursors[i].growth() > 0 {
			cursors[i].surplus += int32(all - largest)
		}
		most = max(most, int(cursors[i].surplus))
	}
	return most
}

func (c *cursor) justOpened() bool { return c.phase == afterOpen && c.space == noSpace }

// growth is the memory that c's last byte may have added: a frame, or an id in seen.
func (c *cursor) growth() int {
	afterID := c.unique() || c.object != nil && int(c.next) == len(c.object.Fields)
	switch {
	case c.justOpened():
		return frameBytes
	case afterID && c.phase == afterComma && c.space == noSpace, c.text != nil && c.turnsAway():
		return int(unsafe.Sizeof(shape.Set{}))
	}
	return 0
}

// identity is equal for cursors that merge. Those in the same array or object have seen the same,
// even if their sets are copies.
func (c cursor) identity() cursor {
	if c.seen, c.surplus = nil, 0; c.justOpened() {
		c.outer = nil
	}
	return c
}

// merge drops the cursors that repeat another, and joins those that have just opened one shape.
func merge(cursors []cursor) []cursor {
	const worthAMap = 12
	var index map[cursor]int
	if len(cursors) > worthAMap {
		index = make(map[cursor]int, len(cursors))
	}
	kept := 0
	for _, c := range cursors {
		key := c.identity()
		same, found := 0, false
		if index == nil {
			same = slices.IndexFunc(cursors[:kept], func(other cursor) bool { return other.identity() == key })
			found = same >= 0
		} else if same, found = index[key]; !found {
			index[key] = kept
		}
		if !found {
			cursors[kept] = c
			kept++
		} else if c.justOpened() {
			// c's frame was made for this byte, so it may still change. The other shapes of c's value
			// share it, and as they have the same frames in the same order, they link it alike.
			c.outer.other, cursors[same].outer = cursors[same].outer, c.outer
			cursors[same].surplus = max(cursors[same].surplus, c.surplus)
		}
	}
	return cursors[:kept]
}
