package reply

import (
	"strings"

	"bora/tokenizer"
)

// reader decodes one candidate part by part, and ends its answer at a stopping word.
type reader struct {
	rules *Rules
	place
	answerText answerText
	// Each part has its decoder, so that a character left unfinished stays in its part.
	thoughtDecoder, answerDecoder, callsDecoder tokenizer.Decoder
}

func (r *Rules) newReader() *reader {
	one := &reader{rules: r, place: r.start, answerText: answerText{matcher: r.stops.Clone(), keepStop: r.KeepStopText}}
	one.answerDecoder = *r.tokenizer.NewDecoder(r.request.Prompt)
	if r.value != nil && !r.valueEndsItself {
		one.answerText.value = &valueSoFar{grammar: r.value, cursor: startOf(r.value)}
	}
	return one
}

// next returns the characters that a token makes final, and whether a stopping word ends the candidate there.
func (r *reader) next(token int32, mayStop bool) (settled texts, stopped bool) {
	l, hidden := r.rules.layout, ""
	if !r.rules.ShowSpecialTokens && (vocabulary{l.tokenizer}).IsSpecial(token) {
		hidden = l.tokenizer.TokenText(token)
	}
	if l.isChat || l.constrained {
		settled = r.decode(r.read(l, token), false)
	} else {
		// Only by its id does a text without a prompt lose the space that encoding put before it.
		settled.answer = r.answerDecoder.Next(token)
	}
	settled.thought = strings.TrimSuffix(settled.thought, hidden)
	if !strings.HasSuffix(settled.answer, hidden) {
		hidden = ""
	}
	if settled.answer, stopped = r.answerText.add(settled.answer, len(hidden), mayStop); stopped {
		settled.calls = ""
	} else if r.part == calling {
		settled.answer += r.answerText.flush(r.answerDecoder.Flush())
	}
	return settled, stopped
}

// flush returns what is still held back when the candidate ends in another way.
func (r *reader) flush(mayStop bool) texts {
	settled := r.decode(r.end(r.rules.layout), true)
	answer, stopped := r.answerText.add(settled.answer, 0, mayStop)
	if settled.answer = answer; !stopped {
		settled.answer += r.answerText.flush(r.answerDecoder.Flush())
	}
	return settled
}

func (r *reader) decode(raw texts, last bool) texts {
	decoded := texts{r.thoughtDecoder.NextText(raw.thought), r.answerDecoder.NextText(raw.answer), r.callsDecoder.NextText(raw.calls)}
	if last || r.part != thinking {
		decoded.thought += r.thoughtDecoder.Flush()
	}
	return decoded
}
