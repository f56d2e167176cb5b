package grammar

// trie holds some tokens by their bytes. Node 0 is the root. A node's children are neighbours, so
// that trying them all reads a line or two of the cache.
type trie struct {
	labels []byte // by node: the byte that leads to it
	nodes  []trieNode
	// ids are in the order of their texts, so the tokens below a node are a stretch of them.
	ids      []int32
	subtrees []subtree // by node
}

type subtree struct {
	from, to int32 // in ids
	height   int32 // how many more bytes its longest token has
}

type trieNode struct {
	first, end int32 // the children
	token      int32 // or noToken
}

const noToken = -1

// newTrie takes ids in the order of their texts, which must differ and not be empty.
func newTrie(tokens [][]byte, ids []int32) *trie {
	size, previous := 1, []byte(nil)
	for _, id := range ids {
		shared := 0
		for shared < len(previous) && previous[shared] == tokens[id][shared] {
			shared++
		}
		size, previous = size+len(tokens[id])-shared, tokens[id]
	}
	t := &trie{labels: make([]byte, 1, size), nodes: make([]trieNode, size), subtrees: make([]subtree, size), ids: ids}
	t.subtrees[0].to = int32(len(ids))
	t.branch(0, tokens, 0)
	return t
}

// branch fills in a node at depth, and all below it. Its stretch of ids is known.
func (t *trie) branch(node int32, tokens [][]byte, depth int) {
	n, below := &t.nodes[node], &t.subtrees[node]
	from := below.from
	if n.token = noToken; from < below.to && len(tokens[t.ids[from]]) == depth {
		n.token, from = t.ids[from], from+1
	}
	n.first = int32(len(t.labels))
	for i := from; i < below.to; i++ {
		if b := tokens[t.ids[i]][depth]; i == from || b != t.labels[len(t.labels)-1] {
			t.subtrees[len(t.labels)].from = i
			t.labels = append(t.labels, b)
		}
		t.subtrees[len(t.labels)-1].to = i + 1
	}
	n.end = int32(len(t.labels))
	for child := n.first; child < n.end; child++ {
		t.branch(child, tokens, depth+1)
		below.height = max(below.height, 1+t.subtrees[child].height)
	}
}

// below returns the tokens of a node and of all below it.
func (t *trie) below(node int32) []int32 { return t.ids[t.subtrees[node].from:t.subtrees[node].to] }

// bitmap has one bit for each token: bit id%32 of word id/32.
type bitmap []uint32

func (m bitmap) set(id int32)      { m[id>>5] |= 1 << (id & 31) }
func (m bitmap) unset(id int32)    { m[id>>5] &^= 1 << (id & 31) }
func (m bitmap) has(id int32) bool { return m[id>>5]&(1<<(id&31)) != 0 }

func (m bitmap) or(other bitmap) {
	m = m[:len(other)]
	for i, word := range other {
		m[i] |= word
	}
}
