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
// the mask comes from a cache in the Vocabulary (insides.go, cache.go), and only the tokens with a
// quote are walked. A miss in that cache takes or leaves whole families of tokens at once
// (families.go), and walks the rest (textwalk.go).
//
// Any goroutine may use a Vocabulary, a Grammar or a State.
package grammar

import (
	"context"
	"errors"

	"bora/internal/grammar/quota"
	"bora/internal/invalid"
)

// Grammar is a compiled Expr.
type Grammar struct {
	vocabulary *Vocabulary
	start      *junction
	field      string // what an error in a mask blames
	bytes      int
	// These are the linker's.
	widest, forks int
}

// Compile returns ctx's error, or else an *invalid.Error that names the field, and for a schema the
// path of the keyword.
func Compile(ctx context.Context, v *Vocabulary, e Expr) (*Grammar, error) {
	l := &linker{meter: quota.NewMeter(ctx), vocabulary: v, field: "structured_outputs", compiled: map[*expr]edge{}}
	return l.grammar(e, junction{final: true})
}

// After is g with prefix before it, and costs only the compiling of prefix. Its errors are Compile's.
func (g *Grammar) After(ctx context.Context, prefix Expr) (*Grammar, error) {
	l := &linker{meter: quota.NewMeter(ctx), vocabulary: g.vocabulary, field: g.field, compiled: map[*expr]edge{}, widest: g.widest, forks: g.forks}
	whole, err := l.grammar(prefix, *g.start)
	if err == nil {
		whole.bytes += g.bytes
	}
	return whole, err
}

// grammar reads e, and then goes on as end does.
func (l *linker) grammar(e Expr, end junction) (*Grammar, error) {
	var start *junction
	err := quota.Catch(func() { start = l.program(e, &end) })
	if refusal := quota.Refusal(""); errors.As(err, &refusal) {
		return nil, invalid.Field(l.field, "%s", refusal)
	} else if err != nil {
		return nil, err
	}
	return &Grammar{vocabulary: l.vocabulary, start: start, field: l.field, bytes: l.meter.Bytes(), widest: l.widest, forks: l.forks}, nil
}

// Bytes is the most memory that g ever holds. Its States are their holders' to count.
func (g *Grammar) Bytes() int { return g.bytes }

// StateBytes is the most that one State holds, beside what the reply itself needs: 80 bytes for each
// array or object that is open, and 24 for each name, item or character in them that is kept to
// refuse a repeat. Mask fails for a State that needs more.
func (g *Grammar) StateBytes() int { return stateBytes(g.widest, g.forks) }

// stateBytes is small where a text can be read in only a few ways, and generous elsewhere.
func stateBytes(edges, forks int) int {
	bytes := (8 + 2*edges) * cursorBytes
	if forks > 0 {
		bytes += 24<<10 + min(forks, 1<<10)*4<<10
	}
	return min(bytes, 1<<20)
}
