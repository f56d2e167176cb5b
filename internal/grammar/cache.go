package grammar

import (
	"sync"

	"bora/internal/grammar/shape"
)

const (
	cacheBytes      = 32 << 20
	cacheEntryBytes = 256 // beside the mask
)

type insideKey struct {
	outlook shape.Outlook
	trie    *trie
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

// inside returns the tokens below a node whose other bytes a text takes at a place, and the work of
// finding them.
func (v *Vocabulary) inside(text *shape.Text, at shape.TextPlace, t *trie, node int32) (mask bitmap, work int) {
	key := insideKey{text.Outlook(at, v.longest), t, node}
	if mask = v.insides.get(key); mask != nil {
		return mask, 0
	}
	w := textWalk{text: text, mask: make(bitmap, v.words()), work: v.words()}
	if t == v.all && node == 0 && at.Between() {
		w.families(v, at, key.outlook.IgnoresLength())
	} else {
		w.walk(t, node, at)
	}
	v.insides.put(key, w.mask)
	return w.mask, w.work
}
