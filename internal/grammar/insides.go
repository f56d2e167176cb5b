package grammar

import (
	"slices"

	"bora/internal/grammar/shape"
)

// fillInsides starts the mask with the tokens that stay inside a text: one that is being read, or
// a last regex that may begin here.
func (m *masker) fillInsides(cursors []cursor) {
	for i := range cursors {
		c := &cursors[i]
		if c.text != nil && !c.inLastRegex() {
			m.addInside(m.insideOf(c))
		}
		for text, at := range c.lastRegexes {
			m.addInside(m.inside(text, at, m.vocabulary.all, 0))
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

func (m *masker) addInside(inside bitmap) {
	m.work += len(m.insides)
	if len(inside) > 0 && !slices.ContainsFunc(m.insides, func(other bitmap) bool { return &other[0] == &inside[0] }) {
		m.insides, m.work = append(m.insides, inside), m.work+len(inside)/8
	}
}

// inside is Vocabulary.inside, or nil once the limit of work is passed.
func (m *masker) inside(text *shape.Text, at shape.TextPlace, t *trie, node int32) bitmap {
	if m.work > maxMaskWork {
		return nil
	}
	inside, work := m.vocabulary.inside(text, at, t, node)
	m.work += work + mergeWork
	return inside
}

// insideOf returns the tokens that c's text takes whole.
func (m *masker) insideOf(c *cursor) bitmap {
	inside := m.inside(c.text, c.textPlace, m.vocabulary.all, 0)
	if c.turnsAway() && c.seen.Has(shape.PrefixID(c.id)) {
		inside = slices.Clone(inside)
		m.work += len(inside)
		m.strikeTraps(inside, c, 0, c.textPlace, c.id)
	}
	return inside
}

// strikeTraps takes from inside the tokens below node after which c's string could only repeat an
// earlier item. It follows the trie only as long as the string begins like one of them.
func (m *masker) strikeTraps(inside bitmap, c *cursor, node int32, at shape.TextPlace, id uint64) {
	t := m.vocabulary.all
	for child := t.nodes[node].first; child < t.nodes[node].end && m.work <= maxMaskWork; child++ {
		m.work += 4 * stepWork
		next := at
		r, ok := c.text.Read(&next, t.labels[child])
		switch id := shape.ExtendID(id, r); {
		case !ok || !c.seen.Has(shape.PrefixID(id)):
		case c.text.HasUnseen(next, id, c.seen):
			m.strikeTraps(inside, c, child, next, id)
		default:
			for _, token := range t.below(child) {
				inside.unset(token)
			}
		}
	}
}

// inLastRegex reports whether c reads a regex after which no text may come.
func (c *cursor) inLastRegex() bool { return c.text != nil && !c.text.Quoted && !c.junction.takesText }

// lastRegexes yields the regexes that the next byte may be in, if no text may come after them. No
// token leaves such a regex, so the cache can stand in for a walk.
func (c *cursor) lastRegexes(yield func(*shape.Text, shape.TextPlace) bool) {
	if c.inLastRegex() && !yield(c.text, c.textPlace) {
		return
	}
	for e := range c.edges {
		if e.text != nil && !e.to.takesText && !yield(e.text, shape.TextPlace{}) {
			return
		}
	}
}
