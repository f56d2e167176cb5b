// Package grammar says which tokens may come next in a reply that must be in a language: a JSON
// Schema's values, a regular expression's matches, or a combination of those with literals and
// tokens. It knows no tokenizer, engine or protocol.
//
// Compile does all that can fail. Package schema turns a schema into a graph of shapes, package dfa
// turns patterns into automata, and program.go links the parts of an Expr. Whatever could not be
// finished is pruned there, so no allowed token leads to a dead end.
//
// A State is a set of cursors (cursor.go), one for each way to read the text so far, and most often
// just one. A cursor interprets the shapes byte by byte, and has an immutable stack of the arrays
// and objects that are open. Nothing is built as replies go on, so a Grammar never changes or grows.
//
// A mask is a walk of the vocabulary's trie with each cursor (mask.go). Between JSON's tokens few
// bytes may follow, and the walk is short. Inside a string nearly all tokens may, so that part of
// the mask comes from a cache in the Vocabulary (inside.go), and only the tokens with a quote are
// walked. A miss in that cache takes or leaves whole families of tokens at once (families.go).
//
// Any goroutine may use a Vocabulary, a Grammar or a State.
package grammar

import (
	"context"
	"errors"
	"slices"

	"bora/internal/grammar/quota"
	"bora/internal/invalid"
)

// Grammar is a compiled Expr.
type Grammar struct {
	vocabulary *Vocabulary
	start      *junction
	field      string // what an error in a mask blames
	bytes      int
}

// Compile returns ctx's error, or else an *invalid.Error that names the field, and for a schema the
// path of the keyword.
func Compile(ctx context.Context, v *Vocabulary, e Expr) (*Grammar, error) {
	l := &linker{meter: quota.NewMeter(ctx), vocabulary: v, field: "structured_outputs", compiled: map[*expr]edge{}}
	var start *junction
	err := quota.Catch(func() { start = l.program(e) })
	if refusal := quota.Refusal(""); errors.As(err, &refusal) {
		return nil, invalid.Field(l.field, "%s", refusal)
	} else if err != nil {
		return nil, err
	}
	return &Grammar{vocabulary: v, start: start, field: l.field, bytes: l.meter.Bytes()}, nil
}

// Bytes is the most memory that g ever holds. States are their holders' to count: see State.Bytes.
func (g *Grammar) Bytes() int { return g.bytes }

// State is how far a reply has come. It never changes, so to rewind is to use an older State. The
// zero State allows nothing.
type State struct {
	cursors []cursor
	// overflowed is whether cursors were dropped, so that Mask must fail.
	overflowed bool
}

// maxCursors bounds a State, and so the time of each byte.
const maxCursors = 4096

// Bytes is about how much memory s holds that the States before it do not.
func (s State) Bytes() int {
	const cursorAndFrame = 256
	return len(s.cursors) * cursorAndFrame
}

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
		for e := range s.cursors[i].tokenEdges {
			if after := (cursor{level: level{junction: e.to}}); e.token == token && !slices.Contains(next.cursors, after) {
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
			if next = now[i].step(b, next); len(next) > 16*maxCursors {
				overflowed = true
				break
			}
		}
		if len(next) > 1 {
			next = merge(next)
		}
		if len(next) > maxCursors {
			next, overflowed = next[:maxCursors], true
		}
		now, next = next, now[:0]
	}
	if len(now) == 0 {
		return State{}, false
	}
	return State{cursors: append(make([]cursor, 0, len(now)), now...), overflowed: overflowed}, true
}

// tokenEdges yields the edges of the Tokens that may follow.
func (c *cursor) tokenEdges(yield func(edge) bool) {
	if c.junction == nil || c.inScalar() && !c.mayEnd() {
		return
	}
	for _, e := range c.junction.edges {
		if e.value == nil && e.text == nil && !yield(e) {
			return
		}
	}
}

// merge drops the cursors that repeat another, and joins those that have just opened one shape.
func merge(cursors []cursor) []cursor {
	const worthAMap = 12
	var index map[cursor]int
	if len(cursors) > worthAMap {
		index = make(map[cursor]int, len(cursors))
	}
	var few [worthAMap]cursor
	kept := 0
	for _, c := range cursors {
		// Cursors in the same array or object have seen the same, even if their sets are copies.
		key, opened := c, c.phase == afterOpen && c.space == noSpace
		if key.seen = nil; opened {
			key.outer = nil
		}
		same, found := index[key]
		if index == nil {
			same = slices.Index(few[:kept], key)
			found, few[kept] = same >= 0, key
		} else if !found {
			index[key] = kept
		}
		if !found {
			cursors[kept] = c
			kept++
		} else if opened {
			// c's frame was made for this byte, so nothing else has seen it yet.
			c.outer.other, cursors[same].outer = cursors[same].outer, c.outer
		}
	}
	return cursors[:kept]
}
