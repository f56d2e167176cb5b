package reply

import (
	"strings"
	"unicode/utf8"

	"bora/internal/grammar"
	"bora/sampler"
)

// answerText is the answer of one candidate. Stopping words are matched before
// special tokens are hidden, so that "</s>" or "<|im_start|>user" can be one.
type answerText struct {
	matcher  *sampler.StopMatcher
	keepStop bool
	// value is nil unless the answer has a constraint that a stopping word could meet.
	value *valueSoFar

	// decoded bytes have gone into the matcher, and released have come out.
	decoded, released int
	// hidden are the ranges of those bytes, not yet all released, that spell special tokens.
	hidden []byteRange
}

type byteRange struct{ start, end int }

// add takes the next characters, of which the last hidden bytes are not shown. It returns
// the text that they make final, and whether a stopping word ends the candidate there.
func (a *answerText) add(piece string, hidden int, mayStop bool) (string, bool) {
	if a.decoded += len(piece); hidden > 0 {
		a.hidden = append(a.hidden, byteRange{a.decoded - hidden, a.decoded})
	}
	if a.value != nil {
		a.value.text = append(a.value.text, piece...)
	}
	if !mayStop {
		return a.visible(a.matcher.Skip(piece)), false
	}
	text, stop := a.matcher.Feed(piece)
	// A stopping word that would leave the constraint unmet is part of the answer. Another may begin inside it.
	for stop != "" && a.value != nil && !a.value.mayEnd(a.released+len(text), a.kept(stop)) {
		_, width := utf8.DecodeRuneInString(stop)
		text += stop[:width]
		var more string
		more, stop = a.matcher.Feed(string(a.value.text[a.released+len(text):]))
		text += more
	}
	return a.visible(text + a.kept(stop)), stop != ""
}

func (a *answerText) kept(stop string) string {
	if a.keepStop {
		return stop
	}
	return ""
}

// flush returns the text still held back, and then last, when the answer ends in another way.
func (a *answerText) flush(last string) string {
	return a.visible(a.matcher.Flush() + last)
}

// visible removes the hidden ranges from the next text that the matcher released.
func (a *answerText) visible(text string) string {
	start := a.released
	a.released += len(text)
	if len(a.hidden) == 0 {
		return text
	}
	var shown strings.Builder
	at := start
	for len(a.hidden) > 0 && a.hidden[0].start < a.released {
		next := a.hidden[0]
		shown.WriteString(text[at-start : max(next.start, at)-start])
		at = min(next.end, a.released)
		if next.end > a.released {
			break
		}
		a.hidden = a.hidden[1:]
	}
	shown.WriteString(text[at-start:])
	return shown.String()
}

// valueSoFar is a constrained answer, whose grammar has read only as far as the last stopping word.
type valueSoFar struct {
	grammar *grammar.Grammar
	cursor
	text []byte
	read int
}

// mayEnd says whether so many bytes of the answer, and then more, meet the constraint. length never shrinks.
func (v *valueSoFar) mayEnd(length int, more string) bool {
	v.advance(v.grammar, noToken, string(v.text[v.read:length]))
	v.read = length
	end := v.cursor
	end.advance(v.grammar, noToken, more)
	return end.lives && v.grammar.Complete(end.state)
}
