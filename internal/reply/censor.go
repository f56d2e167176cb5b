package reply

import (
	"cmp"
	"slices"
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"

	"bora/internal/settings"
)

// maxLookBack bounds the tokens that a censor reads, since hidden ones add no text.
const maxLookBack = 1024

// tokenTexts is the part of a tokenizer that a reply needs.
type tokenTexts interface {
	TokenText(id int32) string
	IsSpecial(id int32) bool
}

// censor finds banned texts at the end of a reply. It keeps nothing of a reply between
// calls, so that candidates can share it and be rewound.
type censor struct {
	tokens      tokenTexts
	lists       []banList
	showSpecial bool
	// longest is the most characters in a banned text.
	longest int

	// raw is the end of the reply, and text is that as a list compares it. rawFrom and
	// from have, for each of their bytes, the number of tokens from its own on.
	raw, text     []byte
	rawFrom, from []int
}

// banList is sorted, and none of its texts begins with another. So of a place in the
// reply, only the two texts between which it sorts can match.
type banList struct {
	texts []string
	fold  func(rune) rune
}

// foldCase goes by way of upper case, which joins such letters as σ and ς.
func foldCase(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }
func keepCase(r rune) rune { return r }

// newCensor returns nil if nothing is banned. As in ExLlama, banned strings ignore
// letter case. As in vLLM, bad words do not, and lose their leading spaces.
func newCensor(tokens tokenTexts, params settings.Params, showSpecial bool) *censor {
	c := &censor{tokens: tokens, showSpecial: showSpecial}
	words := make([]string, len(params.BadWords))
	for i, word := range params.BadWords {
		words[i] = cmp.Or(strings.TrimLeft(word, " "), word)
	}
	c.ban(slices.Clone(params.BannedStrings), foldCase)
	c.ban(words, keepCase)
	if len(c.lists) == 0 {
		return nil
	}
	return c
}

// ban adds a list, for which it takes texts over.
func (c *censor) ban(texts []string, fold func(rune) rune) {
	for i, text := range texts {
		texts[i] = strings.Map(fold, text)
	}
	slices.Sort(texts)
	var kept []string
	for _, text := range texts {
		if len(kept) == 0 || !strings.HasPrefix(text, kept[len(kept)-1]) {
			kept, c.longest = append(kept, text), max(c.longest, utf8.RuneCountInString(text))
		}
	}
	if len(kept) > 0 {
		c.lists = append(c.lists, banList{kept, fold})
	}
}

// look answers as an engine.Censor does, for the tokens of an answer. A ban can match a special token's
// own text. If the reply hides that token, a ban can also match the text on both sides of it, joined.
func (c *censor) look(reply []int32) (tokens int, banned bool) {
	open, match := 0, 0
	for _, hide := range []bool{false, true} {
		hasSpecial := c.read(reply, hide)
		for _, list := range c.lists {
			listOpen, listMatch := c.search(list)
			open, match = max(open, listOpen), max(match, listMatch)
		}
		if c.showSpecial || !hasSpecial {
			break
		}
	}
	return cmp.Or(match, open), match > 0
}

// read fills raw with the last token and enough before it to hold any match.
func (c *censor) read(reply []int32, hideSpecial bool) (hasSpecial bool) {
	c.raw, c.rawFrom = c.raw[:0], c.rawFrom[:0]
	for back, characters := 1, 0; back <= min(len(reply), maxLookBack) && characters < c.longest; back++ {
		id := reply[len(reply)-back]
		if c.tokens.IsSpecial(id) {
			if hasSpecial = true; hideSpecial {
				continue
			}
		}
		text := c.tokens.TokenText(id)
		for i := len(text) - 1; i >= 0; i-- {
			b := text[i]
			c.raw, c.rawFrom = append(c.raw, b), append(c.rawFrom, back)
			if back > 1 && utf8.RuneStart(b) {
				characters++
			}
		}
	}
	slices.Reverse(c.raw)
	slices.Reverse(c.rawFrom)
	return hasSpecial
}

// search returns the tokens of the earliest text that is begun, and of the earliest
// that ends in the last token. Each is 0 if there is none.
func (c *censor) search(list banList) (open, match int) {
	c.text, c.from = c.text[:0], c.from[:0]
	at, lastToken := 0, 0
	for at < len(c.raw) && utf8.FullRune(c.raw[at:]) {
		r, width := utf8.DecodeRune(c.raw[at:])
		for c.text = utf8.AppendRune(c.text, list.fold(r)); len(c.from) < len(c.text); {
			c.from = append(c.from, c.rawFrom[at])
		}
		if at += width; c.rawFrom[at-1] > 1 {
			lastToken = len(c.text)
		}
	}
	if at < len(c.raw) {
		// An unfinished character could become any.
		open = c.rawFrom[at]
	}
	text := string(c.text)
	for start := range text {
		rest := text[start:]
		after := sort.Search(len(list.texts), func(i int) bool { return list.texts[i] > rest })
		if after > 0 && strings.HasPrefix(rest, list.texts[after-1]) && start+len(list.texts[after-1]) > lastToken {
			return 0, c.from[start]
		}
		if after < len(list.texts) && strings.HasPrefix(list.texts[after], rest) {
			open = max(open, c.from[start])
		}
	}
	return open, 0
}
