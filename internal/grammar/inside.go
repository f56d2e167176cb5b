package grammar

import (
	"sync"

	"bora/internal/grammar/shape"
)

const (
	cacheBytes      = 32 << 20
	cacheEntryBytes = 256 // beside the mask
)

// maskCache holds the masks inside texts. Its keys describe automata by their content, so a request
// finds the masks that earlier ones with the same pattern or format have left.
type maskCache struct {
	mutex    sync.RWMutex
	masks    map[shape.Outlook]bitmap
	capacity int
}

func (c *maskCache) get(key shape.Outlook) bitmap {
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	return c.masks[key]
}

// put makes room by dropping a mask at random, which spares get any bookkeeping.
func (c *maskCache) put(key shape.Outlook, mask bitmap) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.masks == nil {
		c.masks = map[shape.Outlook]bitmap{}
	}
	for old := range c.masks {
		if len(c.masks) < c.capacity {
			break
		}
		delete(c.masks, old)
	}
	c.masks[key] = mask
}

// inside returns the tokens that a text takes whole at a place, and the work of finding them.
func (v *Vocabulary) inside(text *shape.Text, at shape.TextPlace) (mask bitmap, work int) {
	key := text.Outlook(at, v.longest)
	if mask = v.insides.get(key); mask != nil {
		return mask, 0
	}
	w := textWalk{text: text, mask: make(bitmap, v.words())}
	if at.Between() {
		w.families(v, at)
	} else {
		w.walk(v.all, 0, at)
	}
	v.insides.put(key, w.mask)
	return w.mask, w.work
}

// textWalk is a walk of tries that never leaves one text, and so needs no cursors.
type textWalk struct {
	text *shape.Text
	mask bitmap
	work int
}

func (w *textWalk) families(v *Vocabulary, at shape.TextPlace) {
	var classes [groupCount][]int32
	for group, ranges := range groupRanges {
		classes[group] = w.text.DFA.ClassesIn(ranges)
	}
	for i := range v.families {
		f := &v.families[i]
		length, alike, work := f.reach(w.text, at, &classes)
		if w.work += work; !alike {
			w.walk(f.trie, 0, at)
		} else if length > 0 {
			w.mask.or(f.upTo[length])
		}
	}
	w.walk(v.others, 0, at)
}

func (w *textWalk) walk(t *trie, node int32, at shape.TextPlace) {
	first, end := t.nodes[node].first, t.nodes[node].end
	w.work += int(end - first)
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
