package grammar

import (
	"fmt"
	"slices"
	"sync"

	"bora/internal/invalid"
)

const (
	// maxMaskWork bounds one mask, in units of some 5 ns.
	maxMaskWork = 4 << 20
	stepWork    = 4
	mergeWork   = 50
	// worthCaching is how many tokens a subtree must have for its mask to be kept.
	worthCaching = 1000
)

// masker finds the tokens that some cursors take.
type masker struct {
	vocabulary *Vocabulary
	mask       bitmap
	stack      []cursor // the cursors along the path through the trie
	insides    []bitmap
	work       int
}

var maskers = sync.Pool{New: func() any { return new(masker) }}

// Mask overwrites into with the tokens that may follow s: bit id%32 of word id/32. some is false if
// none may. The error is for a mask that passes the limit of work, or an into that is too short.
func (g *Grammar) Mask(s State, into []uint32) (some bool, err error) {
	v := g.vocabulary
	if len(into) < v.words() {
		return false, fmt.Errorf("a mask of %d words cannot hold %d tokens", len(into), len(v.tokens))
	}
	m := maskers.Get().(*masker)
	defer m.release()
	m.vocabulary, m.mask, m.work = v, into, 0

	m.fillInsides(s.cursors)
	for i := range s.cursors {
		m.addOthers(s.cursors[i : i+1])
	}
	if m.work > maxMaskWork || s.overflowed {
		clear(into)
		return false, invalid.Field(g.field, "is too complex: so many of its alternatives fit the reply so far that the next token passes the limit of work or memory")
	}
	for _, t := range v.twins {
		if m.mask.has(t.original) {
			m.mask.set(t.id)
		}
	}
	for i := range s.cursors {
		for e := range s.cursors[i].edges {
			if e.isToken() {
				m.mask.set(e.token)
			}
		}
	}
	return slices.ContainsFunc(into, func(word uint32) bool { return word != 0 }), nil
}

// release keeps the pool from holding on to a request's grammar.
func (m *masker) release() {
	clear(m.stack[:cap(m.stack)])
	clear(m.insides)
	*m = masker{stack: m.stack[:0], insides: m.insides[:0]}
	if cap(m.stack) <= 256 {
		maskers.Put(m)
	}
}

// addOthers sets the tokens that one cursor takes beside those of fillInsides.
func (m *masker) addOthers(alone []cursor) {
	switch v, c := m.vocabulary, &alone[0]; {
	case c.text == nil:
		m.walk(v.all, 0, alone, true)
	case c.text.Quoted && c.junction != nil:
		m.walk(v.quotes, 0, alone, true)
	case c.text.Quoted && c.phase == afterName:
		m.walk(v.nameEnds, 0, alone, true)
	case c.text.Quoted:
		m.walk(v.valueEnds, 0, alone, true)
	case c.junction.takesText:
		// A token that leaves a regex has a byte with which the next part begins.
		var exits byteSet
		(&cursor{level: c.level}).follow(&exits)
		for i := range v.families {
			if f := &v.families[i]; f.bytes.meets(&exits) {
				m.walk(f.trie, 0, alone, true)
			}
		}
		m.walk(v.others, 0, alone, true)
	}
}

// walk sets the tokens below node that one of cursors takes. covered is whether those that their
// lastRegexes take are set already.
func (m *masker) walk(t *trie, node int32, cursors []cursor, covered bool) {
	first, end := t.nodes[node].first, t.nodes[node].end
	follow, breadth := allBytes, 0
	if end-first > 2 {
		follow = byteSet{}
	}
	for i := range cursors {
		if breadth += cursors[i].breadth(); end-first > 2 {
			cursors[i].follow(&follow)
		}
	}
	m.work += int(end-first)/4 + stepWork*breadth
	base := len(m.stack)
	for i, b := range t.labels[first:end] {
		if !follow.has(b) {
			continue
		}
		m.work += stepWork * breadth
		for j := range cursors {
			if m.work+mergeWork*(len(m.stack)-base) > maxMaskWork {
				m.work += maxMaskWork
				return
			}
			m.stack = cursors[j].step(b, m.stack)
		}
		if len(m.stack) > base {
			m.arrive(t, first+int32(i), m.stack[base:], covered)
			m.stack = m.stack[:base]
		}
	}
}

// arrive goes on from a node that cursors, which it may change, have reached. covered is as for
// the walk from its parent.
func (m *masker) arrive(t *trie, node int32, cursors []cursor, covered bool) {
	n := &t.nodes[node]
	if n.token != noToken {
		m.mask.set(n.token)
	}
	if m.work += mergeWork * (len(cursors) - 1); n.first == n.end {
		return
	}
	if len(cursors) > 1 {
		cursors = merge(cursors)
	}
	for i := len(cursors) - 1; i >= 0 && covered; i-- {
		if cursors[i].inLastRegex() {
			cursors = slices.Delete(cursors, i, i+1)
		}
	}
	if len(cursors) == 0 {
		return
	}
	if covered = cursors[0].junction != nil && len(t.below(node)) >= worthCaching; covered {
		for i := range cursors {
			for text, at := range cursors[i].lastRegexes {
				m.mask.or(m.inside(text, at, t, node))
			}
		}
	}
	m.walk(t, node, cursors, covered)
}
