package grammar

import (
	"sync"

	"bora/internal/grammar/dfa"
	"bora/internal/grammar/shape"
)

const (
	cacheBytes      = 32 << 20
	cacheEntryBytes = 256 // beside the mask
)

type insideKey struct {
	outlook shape.Outlook
	node    int32
}

// maskCache holds the masks inside texts. Its keys describe automata by their content, so a request
// finds the masks that earlier ones with the same pattern or format have left.
type maskCache struct {
	mutex    sync.RWMutex
	masks    map[insideKey]bitmap
	capacity int
}

func (c *maskCache) get(key insideKey) bitmap {
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	return c.masks[key]
}

// put makes room by dropping a mask at random, which spares get any bookkeeping.
func (c *maskCache) put(key insideKey, mask bitmap) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.masks == nil {
		c.masks = map[insideKey]bitmap{}
	}
	for old := range c.masks {
		if len(c.masks) < c.capacity {
			break
		}
		delete(c.masks, old)
	}
	c.masks[key] = mask
}

// inside returns the tokens below a node of the trie of all tokens whose other bytes a text takes
// at a place, and the work of finding them.
func (v *Vocabulary) inside(text *shape.Text, at shape.TextPlace, node int32) (mask bitmap, work int) {
	key := insideKey{text.Outlook(at, v.longest), node}
	if mask = v.insides.get(key); mask != nil {
		return mask, 0
	}
	w := textWalk{text: text, mask: make(bitmap, v.words())}
	if node == 0 && at.Between() {
		w.families(v, at, key.outlook.IgnoresLength())
	} else {
		w.walk(v.all, node, at)
	}
	v.insides.put(key, w.mask)
	return w.mask, w.work
}

// textWalk is a walk of tries that never leaves one text, and so needs no cursors.
type textWalk struct {
	text *shape.Text
	mask bitmap
	work int

	// While a family is walked, and if lengths do not matter: the automaton's classes that its
	// characters are in, and by state what is known of how many of them it is sure to take.
	classes []int32
	sure    []sureLength
}

// sureLength says that a state takes all texts of up to taken characters, and if exact no longer ones.
type sureLength struct {
	taken uint8
	exact bool
}

func (w *textWalk) families(v *Vocabulary, at shape.TextPlace, ignoresLength bool) {
	var classes [groupCount][]int32
	for group, ranges := range groupRanges {
		classes[group] = w.text.DFA.ClassesIn(ranges)
	}
	w.walk(v.others, 0, at)
	for i := range v.families {
		f := &v.families[i]
		length, alike, work := f.reach(w.text, at, &classes)
		if w.work += work; alike {
			if length > 0 {
				w.mask.or(f.upTo[length])
			}
			continue
		}
		if ignoresLength {
			w.classes, w.sure = f.classes(&classes), make([]sureLength, w.text.DFA.States())
		}
		w.walk(f.trie, 0, at)
	}
}

// takesAll reports whether state takes every text of the family that has up to length characters.
func (w *textWalk) takesAll(state int32, length uint8) bool {
	sure := &w.sure[state]
	if length <= sure.taken || sure.exact {
		return length <= sure.taken
	}
	row := w.text.DFA.Row(state)
	for sure.taken < length {
		w.work += len(w.classes)
		for _, class := range w.classes {
			if next := row[class]; next == dfa.Dead || !w.takesAll(next, sure.taken) {
				sure.exact = true
				return false
			}
		}
		sure.taken++
	}
	return true
}

func (w *textWalk) walk(t *trie, node int32, at shape.TextPlace) {
	if w.sure != nil && at.Between() && w.takesAll(at.State, uint8(min(t.subtrees[node].height, familyLength))) {
		for _, id := range t.below(node) {
			w.mask.set(id)
		}
		w.work += len(t.below(node)) / 4
		return
	}
	first, end := t.nodes[node].first, t.nodes[node].end
	w.work += 2 * int(end-first)
	for child := first; child < end; child++ {
		next := at
		if _, ok := w.text.Read(&next, t.labels[child]); !ok {
			continue
		}
		n := &t.nodes[child]
		if n.token != noToken {
			w.mask.set(n.token)
		}
		if n.first < n.end {
			w.walk(t, child, next)
		}
	}
}
