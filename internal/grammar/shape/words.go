package shape

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"bora/internal/grammar/quota"
)

// Word is a text that is written exactly so.
type Word struct {
	Text string
	ID   uint64
}

// NewWord copies text, so that the word does not keep a whole document alive.
func NewWord(m *quota.Meter, text string, id uint64) Word {
	m.Spend(20)
	m.Hold(64 + len(text) + len(text)/8)
	return Word{strings.Clone(text), id}
}

// Words is sorted by text, so the words that begin alike are neighbours.
type Words []Word

// NewWords sorts words in place, and drops repeats.
func NewWords(words []Word) Words {
	slices.SortFunc(words, func(a, b Word) int { return strings.Compare(a.Text, b.Text) })
	return slices.Compact(words)
}

// Narrow returns those with b at offset. All of w must be alike before offset.
func (w Words) Narrow(offset int, b byte) (from, to int) {
	from = w.search(offset, int(b))
	return from, from + w[from:].search(offset, int(b)+1)
}

// search finds the first word whose byte at offset is at least b.
func (w Words) search(offset, b int) int {
	low, high := 0, len(w)
	for low < high {
		if middle := (low + high) / 2; len(w[middle].Text) <= offset || int(w[middle].Text[offset]) < b {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}

// Quote spells text as a JSON string, with no more escapes than encoding/json needs.
func Quote(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r == '"' || r == '\\' }) {
		return `"` + text + `"`
	}
	var quoted bytes.Buffer
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return strings.TrimSuffix(quoted.String(), "\n")
}
