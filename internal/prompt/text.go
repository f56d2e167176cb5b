package prompt

import (
	"slices"
	"strings"
	"unicode/utf8"

	"bora/tokenizer"
)

// text keeps templates' words, which are trusted, apart from users'. None of
// its segments is empty.
type text []tokenizer.Segment

func (t text) with(s string, trusted bool) text {
	if s == "" {
		return t
	}
	return append(t, tokenizer.Segment{Text: s, Trusted: trusted})
}

func (t text) String() string {
	var joined strings.Builder
	joined.Grow(t.bytes())
	for _, segment := range t {
		joined.WriteString(segment.Text)
	}
	return joined.String()
}

func (t text) bytes() int {
	total := 0
	for _, segment := range t {
		total += len(segment.Text)
	}
	return total
}

// find returns the segment that holds a byte, and the byte's place in it.
func (t text) find(offset int) (index, within int) {
	for index < len(t) && offset >= len(t[index].Text) {
		offset -= len(t[index].Text)
		index++
	}
	return index, offset
}

func (t text) from(offset int) text {
	i, within := t.find(offset)
	if i == len(t) {
		return nil
	}
	rest := slices.Clone(t[i:])
	rest[0].Text = rest[0].Text[within:]
	return rest
}

func (t text) upTo(offset int) text {
	i, within := t.find(offset)
	if i == len(t) {
		return t
	}
	return t[:i:i].with(t[i].Text[:within], t[i].Trusted)
}

// between returns the characters that begin from start up to end.
func (t text) between(start, end int) (part text) {
	for _, segment := range t {
		if end <= 0 {
			break
		}
		s := segment.Text
		part = part.with(s[nextCharacter(s, start):nextCharacter(s, end)], segment.Trusted)
		start, end = start-len(s), end-len(s)
	}
	return part
}

// nextCharacter returns the first character boundary in s at or after offset.
func nextCharacter(s string, offset int) int {
	if offset <= 0 {
		return 0
	}
	for offset < len(s) && !utf8.RuneStart(s[offset]) {
		offset++
	}
	return min(offset, len(s))
}

// measured is a text with the ids that it has on its own. Beside other text it
// may have a few more or fewer, so these only guide a search.
type measured struct {
	text
	ids       []int32
	tokenizer *tokenizer.Tokenizer
	// partial says that the ids are only those of a window.
	partial bool
}

func (e *encoder) measure(t text) measured {
	return measured{text: t, ids: e.encode(t, false), tokenizer: e.tokenizer}
}

// offset is the byte at which a token starts, moved on if it would cut a
// character or a control token. It counts from the end, because a tokenizer may
// put a space before the start.
func (m measured) offset(token int) int {
	if token <= 0 {
		return 0
	}
	offset := m.bytes()
	for _, id := range m.ids[min(token, len(m.ids)):] {
		offset -= len(m.tokenizer.TokenText(id))
	}
	return m.nextCut(m.tokenizer, max(offset, 0))
}

// nextCut returns the first place, from offset on, that is inside no character and no
// control token.
func (t text) nextCut(vocabulary *tokenizer.Tokenizer, offset int) int {
	const longestControlToken = 128
	i, within := t.find(offset)
	if i == len(t) {
		return offset
	}
	s := t[i].Text
	end := nextCharacter(s, within)
	if t[i].Trusted {
		before, after := s[max(end-longestControlToken, 0):end], s[end:min(end+longestControlToken, len(s))]
		start, length := strings.LastIndexAny(before, "<["), strings.IndexAny(after, ">]")+1
		if start >= 0 && length > 0 {
			if id, ok := vocabulary.TokenID(before[start:] + after[:length]); ok && vocabulary.IsControl(id) {
				end += length
			}
		}
	}
	return offset + end - within
}

// firstFit returns the least cut from 0 to last that fits, or last+1. A larger
// cut leaves less. It searches outwards from guess, so that a good guess costs
// two calls and a bad one the logarithm of its error.
func firstFit(guess, last int, fits func(cut int) bool) int {
	tooLong, fitting := -1, last+1
	cut := min(max(guess, 0), last)
	for stride := 1; fitting-tooLong > 1; stride *= 2 {
		if fits(cut) {
			fitting, cut = cut, cut-stride
		} else {
			tooLong, cut = cut, cut+stride
		}
		switch {
		case tooLong < 0:
			cut = max(cut, 0)
		case fitting > last:
			cut = min(cut, last)
		default:
			cut = (tooLong + fitting) / 2
		}
	}
	return fitting
}
