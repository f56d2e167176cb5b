package grammar

import (
	"bytes"
	"slices"
)

// Vocabulary is a model's tokens, arranged for masks. All requests share it, and with it a cache of
// the masks inside strings, which holds at most 32 MiB. Any goroutine may use it.
type Vocabulary struct {
	tokens [][]byte
	// twins are the tokens whose text another one has too. Only that one is in tries and families.
	twins   []twin
	longest int32 // in bytes

	all *trie
	// The tokens that may close a string: all with a quote, and those of them that may go on as JSON
	// does after a name, and after an item or a member's value.
	quotes, nameEnds, valueEnds *trie
	// Each token is in one of families, or else in others.
	families []family
	others   *trie

	insides maskCache
}

type twin struct{ id, original int32 }

// NewVocabulary takes each token's text by its id, and nil for a token that is never text. It keeps
// tokens, which must not change.
func NewVocabulary(tokens [][]byte) *Vocabulary {
	v := &Vocabulary{tokens: tokens}
	var sorted, ids []int32
	for id, text := range tokens {
		if len(text) > 0 {
			sorted, v.longest = append(sorted, int32(id)), max(v.longest, int32(len(text)))
		}
	}
	slices.SortFunc(sorted, func(a, b int32) int { return bytes.Compare(tokens[a], tokens[b]) })
	var quotes, nameEnds, valueEnds []int32
	for _, id := range sorted {
		if len(ids) > 0 && bytes.Equal(tokens[id], tokens[ids[len(ids)-1]]) {
			v.twins = append(v.twins, twin{id, ids[len(ids)-1]})
			continue
		}
		ids = append(ids, id)
		if bytes.IndexByte(tokens[id], '"') >= 0 {
			quotes = append(quotes, id)
			if hasQuoteBefore(tokens[id], ":") {
				nameEnds = append(nameEnds, id)
			}
			if hasQuoteBefore(tokens[id], ",]}") {
				valueEnds = append(valueEnds, id)
			}
		}
	}
	v.all = newTrie(tokens, ids)
	v.quotes, v.nameEnds, v.valueEnds = newTrie(tokens, quotes), newTrie(tokens, nameEnds), newTrie(tokens, valueEnds)
	v.groupIntoFamilies(ids)
	v.insides.capacity = max(1, cacheBytes/(4*v.words()+cacheEntryBytes))
	return v
}

// words is the length of a mask.
func (v *Vocabulary) words() int { return (len(v.tokens) + 31) / 32 }

// hasQuoteBefore reports whether after some quote, and any white space, text ends or has one of marks.
func hasQuoteBefore(text []byte, marks string) bool {
	for _, after := range bytes.Split(text, []byte{'"'})[1:] {
		if after = bytes.TrimLeft(after, " \n\t"); len(after) == 0 || bytes.ContainsAny(after[:1], marks) {
			return true
		}
	}
	return false
}
