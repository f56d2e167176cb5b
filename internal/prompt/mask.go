package prompt

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"bora/tokenizer"
)

// A template may trim, slice, join and quote a message, so its output does not
// show which characters were the user's. Before it runs, each character of a
// message that could open or close a control token is therefore swapped for a
// stand-in. Afterwards the stand-ins become those characters again, as plain text.

// controlEdges returns the first and last characters of all control tokens: for
// most tokenizers <, >, [ and ].
func controlEdges(t *tokenizer.Tokenizer) []rune {
	var edges []rune
	for id := range int32(t.Size()) {
		if !t.IsControl(id) {
			continue
		}
		if content := []rune(strings.TrimSpace(string(t.TokenBytes(id)))); len(content) > 0 {
			edges = append(edges, content[0], content[len(content)-1])
		}
	}
	slices.Sort(edges)
	return slices.Compact(edges)
}

// firstStandIn opens the two planes for private use.
const firstStandIn rune = 0xF0000

// mask pairs edges[i] with standIns[i].
type mask struct{ edges, standIns []rune }

// newMask picks stand-ins that occur in none of the texts.
func newMask(edges []rune, texts []string) (mask, bool) {
	taken := map[rune]bool{}
	for _, text := range texts {
		for _, r := range text {
			if r >= firstStandIn {
				taken[r] = true
			}
		}
	}
	m := mask{edges: edges}
	for r := firstStandIn; r <= unicode.MaxRune && len(m.standIns) < len(edges); r++ {
		if !taken[r] {
			m.standIns = append(m.standIns, r)
		}
	}
	return m, len(m.standIns) == len(edges)
}

func (m mask) hide(content string) string {
	return strings.Map(func(r rune) rune {
		if i := slices.Index(m.edges, r); i >= 0 {
			return m.standIns[i]
		}
		return r
	}, content)
}

func (m mask) reveal(output string) text {
	var result text
	done := 0
	for at, r := range output {
		if r < firstStandIn {
			continue
		}
		if i := slices.Index(m.standIns, r); i >= 0 {
			result = result.with(output[done:at], true).with(string(m.edges[i]), false)
			done = at + utf8.RuneLen(r)
		}
	}
	return result.with(output[done:], true)
}
