// Package schema compiles a JSON Schema to the shapes of the values that satisfy it.
//
// All that is known of one value is a set of claims, such as "satisfies #/$defs/Pet" and "violates
// #/oneOf/1". A set of claims expands to a union of terms (keywords.go, negation.go). Each term is
// lowered to shapes, whose items and members are again sets of claims (lower.go). There are only
// so many sets, so this ends for recursive schemas too. Last, whatever no finite value can take is
// pruned (prune.go), and so no reply can start what it cannot finish.
//
// The shapes may hold fewer values than the schema allows, but never more. Compile may be called
// from any goroutine.
package schema

import (
	"encoding/binary"
	"errors"
	"slices"

	"bora/internal/grammar/dfa"
	"bora/internal/grammar/quota"
	"bora/internal/grammar/shape"
)

type compiler struct {
	references
	// at is what a refusal blames.
	at *value
	// applied counts the schemas that are being applied, one within another.
	applied int
	loose   bool // see overlap.go
	want    Want

	patterns    map[string]*dfa.DFA
	products    map[[2]*dfa.DFA]*dfa.DFA
	complements map[*dfa.DFA]*dfa.DFA
	impossibles map[string]bool

	texts  map[textKey]*shape.Text
	held   map[*dfa.DFA]bool // those whose memory is accounted for
	drafts []*draft
	byKey  map[string]*draft
}

// Want says which of a schema's values are wanted.
type Want uint8

const (
	// Values are all of them.
	Values Want = iota
	// Arguments are the objects, without the properties that a function would not expect: an
	// object that declares its properties, and says nothing of others, has no others.
	Arguments
)

// Compile returns the wanted values that satisfy the schema in data. It runs under
// quota.Catch, and its refusals begin with the path of the keyword to blame. forks is the sum of
// the values' Forks.
func Compile(m *quota.Meter, data []byte, want Want) (compiled *shape.Value, forks int) {
	c := &compiler{
		want:     want,
		patterns: map[string]*dfa.DFA{}, products: map[[2]*dfa.DFA]*dfa.DFA{}, complements: map[*dfa.DFA]*dfa.DFA{},
		impossibles: map[string]bool{}, texts: map[textKey]*shape.Text{}, held: map[*dfa.DFA]bool{dfa.Any: true}, byKey: map[string]*draft{},
	}
	err := quota.Catch(func() {
		c.references = newReferences(m, parseDocument(m, data))
		root := &draft{claims: []claim{{about: c.root}}, kinds: anything}
		if want == Arguments {
			root.kinds = objects
		}
		c.drafts = append(c.drafts, root)
		for i := 0; i < len(c.drafts); i++ {
			c.lower(c.drafts[i])
		}
		c.prune(root)
		compiled = root.shape
		for _, d := range c.drafts {
			forks += d.shape.Forks()
		}
	})
	if refusal := quota.Refusal(""); errors.As(err, &refusal) && c.at != nil && c.at.parent != nil {
		err = quota.Refusal(c.at.path()) + " " + refusal
	}
	if err != nil {
		quota.Abort(err)
	}
	return compiled, forks
}

// expand returns the union of terms that claims amount to.
func (c *compiler) expand(claims []claim, of kinds) []*term {
	c.meter.Spend(50)
	terms := []*term{newTerm(of)}
	for _, what := range claims {
		terms = c.assume(terms, what)
	}
	if len(claims) > 0 {
		c.at = claims[0].about
	}
	return c.each(terms, c.settle)
}

// normalize drops the claims that add nothing. Equal sets of claims have equal keys.
func (c *compiler) normalize(claims []claim) (kept []claim, key string) {
	c.meter.Spend(10 + len(claims)*len(claims))
	var numbers []uint32
	for _, what := range claims {
		for hops := 0; what.verb <= violates && hops < maxApplied && what.about.get("$ref") != nil && len(c.keywords(what.about)) == 1; hops++ {
			c.meter.Spend(5)
			c.at = what.about.get("$ref")
			what.about = c.target(c.at)
		}
		if !slices.Contains(kept, what) && (what.verb != satisfies || !c.trivial(what.about)) {
			kept, numbers = append(kept, what), append(numbers, uint32(what.about.id)<<2|uint32(what.verb))
		}
	}
	slices.Sort(numbers)
	bytes := make([]byte, 0, 32)
	for _, number := range numbers {
		bytes = binary.LittleEndian.AppendUint32(bytes, number)
	}
	return kept, string(bytes)
}

// trivial reports whether a schema is true or {}.
func (c *compiler) trivial(schema *value) bool {
	return schema.isTrue() || schema.kind == objects && len(schema.children) == 0
}
