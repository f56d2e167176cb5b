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
	stepWork    = 6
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
		c := &s.cursors[i]
		if t := v.trieFor(c); t != nil {
			m.walk(t, 0, c)
		}
	}
	if m.work > maxMaskWork || s.overflowed {
		clear(into)
		return false, invalid.Field(g.field, "is too complex: so many of its alternatives fit the reply that the next token passes the limit of work")
	}
	for _, t := range v.twins {
		if m.mask.has(t.original) {
			m.mask.set(t.id)
		}
	}
	for i := range s.cursors {
		for e := range s.cursors[i].tokenEdges {
			m.mask.set(e.token)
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

// fillInsides starts the mask with the tokens that stay inside the texts that are being read.
func (m *masker) fillInsides(cursors []cursor) {
	for i := range cursors {
		if c := &cursors[i]; c.text != nil && m.work <= maxMaskWork {
			inside, work := m.vocabulary.inside(c.text, c.textPlace)
			m.work += work + len(m.insides)
			if len(inside) > 0 && !slices.ContainsFunc(m.insides, func(other bitmap) bool { return &other[0] == &inside[0] }) {
				m.insides, m.work = append(m.insides, inside), m.work+len(inside)/8
			}
		}
	}
	if len(m.insides) == 0 {
		clear(m.mask)
		return
	}
	clear(m.mask[copy(m.mask, m.insides[0]):])
	for _, inside := range m.insides[1:] {
		m.mask.or(inside)
	}
}

// trieFor returns the tokens that c may take beside those inside its text, or nil for none.
func (v *Vocabulary) trieFor(c *cursor) *trie {
	switch {
	case c.text == nil || !c.text.Quoted && c.junction.takesText():
		return v.all
	case !c.text.Quoted:
		return nil
	case c.junction != nil:
		return v.quotes
	case c.phase == afterName:
		return v.nameEnds
	}
	return v.valueEnds
}

// walk sets the tokens below node that c takes.
func (m *masker) walk(t *trie, node int32, c *cursor) {
	first, end := t.nodes[node].first, t.nodes[node].end
	follow := allBytes
	if end-first > 2 {
		follow = byteSet{}
		c.follow(&follow)
	}
	m.work += int(end-first) / 4
	base := len(m.stack)
	for i, b := range t.labels[first:end] {
		if !follow.has(b) {
			continue
		}
		if m.work > maxMaskWork {
			return
		}
		m.stack = c.step(b, m.stack)
		top := len(m.stack)
		if m.work += stepWork * (1 + top - base); top == base {
			continue
		}
		child := first + int32(i)
		n := &t.nodes[child]
		if n.token != noToken {
			m.mask.set(n.token)
		}
		for j := base; j < top && n.first < n.end; j++ {
			m.walk(t, child, &m.stack[j])
		}
		m.stack = m.stack[:base]
	}
}
