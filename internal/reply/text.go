package reply

import (
	"strings"

	"bora/sampler"
	"bora/tokenizer"
)

// replyText decodes one candidate. Stopping words are matched before
// special tokens are hidden, so that "</s>" or "<|im_start|>user" can be one.
type replyText struct {
	tokenizer             tokenTexts
	decoder               *tokenizer.Decoder
	matcher               *sampler.StopMatcher
	showSpecial, keepStop bool

	// decoded bytes have gone into the matcher, and released have come out.
	decoded, released int
	// hidden are the ranges of those bytes, not yet all released, that spell special tokens.
	hidden []byteRange
}

type byteRange struct{ start, end int }

// Add returns the text that a token makes final, and whether a stopping word ends the candidate there.
func (r *replyText) Add(token int32, mayStop bool) (string, bool) {
	piece := r.decoder.Next(token)
	r.decoded += len(piece)
	if !r.showSpecial && r.tokenizer.IsSpecial(token) {
		// The piece may begin with the end of an unfinished character.
		length := min(len(piece), len(r.tokenizer.TokenBytes(token)))
		r.hidden = append(r.hidden, byteRange{r.decoded - length, r.decoded})
	}
	text, stop := r.match(piece, mayStop)
	if r.keepStop {
		text += stop
	}
	return r.visible(text), stop != ""
}

func (r *replyText) match(piece string, mayStop bool) (released, stop string) {
	if !mayStop {
		return r.matcher.Skip(piece), ""
	}
	return r.matcher.Feed(piece)
}

// Flush returns the text still held back when the candidate ends in another way.
func (r *replyText) Flush() string {
	return r.visible(r.matcher.Flush() + r.decoder.Flush())
}

// visible removes the hidden ranges from the next text that the matcher released.
func (r *replyText) visible(text string) string {
	start := r.released
	r.released += len(text)
	if len(r.hidden) == 0 {
		return text
	}
	var shown strings.Builder
	at := start
	for len(r.hidden) > 0 && r.hidden[0].start < r.released {
		next := r.hidden[0]
		shown.WriteString(text[at-start : max(next.start, at)-start])
		at = min(next.end, r.released)
		if next.end > r.released {
			break
		}
		r.hidden = r.hidden[1:]
	}
	shown.WriteString(text[at-start:])
	return shown.String()
}
