package grammar

// trie holds some tokens by their bytes. Node 0 is the root. A node's children are neighbours, so
// that trying them all reads a line or two of the cache.
type trie struct {
	labels []byte // by node: the byte that leads to it
	nodes  []trieNode
}

type trieNode struct {
	first, end int32 // the children
	token      int32 // or noToken
}

const noToken = -1

// newTrie takes ids in the order of their texts, which must differ and not be empty.
func newTrie(tokens [][]byte, ids []int32) *trie {
	t := &trie{labels: []byte{0}, nodes: []trieNode{{token: noToken}}}
	t.branch(0, tokens, ids, 0)
	return t
}

// branch fills in the node of the depth bytes that all of ids begin with.
func (t *trie) branch(node int32, tokens [][]byte, ids []int32, depth int) {
	if len(ids) > 0 && len(tokens[ids[0]]) == depth {
		t.nodes[node].token, ids = ids[0], ids[1:]
	}
	first := int32(len(t.nodes))
	for i, id := range ids {
		if i == 0 || tokens[id][depth] != t.labels[len(t.labels)-1] {
			t.labels = append(t.labels, tokens[id][depth])
			t.nodes = append(t.nodes, trieNode{first: int32(i), token: noToken}) // for now, where its ids begin
		}
	}
	end := int32(len(t.nodes))
	t.nodes[node].first, t.nodes[node].end = first, end
	for child := first; child < end; child++ {
		last := int32(len(ids))
		if child+1 < end {
			last = t.nodes[child+1].first
		}
		t.branch(child, tokens, ids[t.nodes[child].first:last], depth+1)
	}
}

// bitmap has one bit for each token: bit id%32 of word id/32.
type bitmap []uint32

func (m bitmap) set(id int32)      { m[id>>5] |= 1 << (id & 31) }
func (m bitmap) has(id int32) bool { return m[id>>5]&(1<<(id&31)) != 0 }

func (m bitmap) or(other bitmap) {
	m = m[:len(other)]
	for i, word := range other {
		m[i] |= word
	}
}
