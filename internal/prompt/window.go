package prompt

import (
	"context"
	"slices"
	"unicode/utf8"

	"bora/tokenizer"
)

// Of a long text only a window is tokenized, at the end that is kept. A cut changes
// the tokens beside it, and a few words further on they are those of the whole.

// leastWindowBytes is a variable so that tests can compare windows with whole texts.
var leastWindowBytes = 16 << 10

const (
	// unsettledTokens beside a cut are not relied on.
	unsettledTokens = 64
	// leadBytes before a place decide how it is tokenized.
	leadBytes = 32
)

// ample is how many tokens a window needs for a search among limit of them.
func ample(limit int) int { return max(limit, 0)*9/8 + 2*unsettledTokens }

// window grows a part of t until it has ample tokens. It returns nothing if only the
// whole could.
func (e *encoder) window(t text, limit int, part func(bytes int) text) measured {
	for bytes := leastWindowBytes + 2*typicalTokenBytes*max(limit, 0); bytes < t.bytes() && e.err == nil; bytes *= 2 {
		if m := e.measure(part(bytes)); len(m.ids) > ample(limit) {
			m.partial = true
			return m
		}
	}
	return measured{}
}

func (e *encoder) startWindow(t text, limit int) measured {
	return e.window(t, limit, func(bytes int) text { return t.between(0, bytes) })
}

func (e *encoder) endWindow(t text, limit int) measured {
	return e.window(t, limit, func(bytes int) text { return e.inStepFrom(t, t.bytes()-bytes) })
}

// farOver reports whether the start of t alone has more than limit tokens.
func (e *encoder) farOver(t text, limit int) bool { return e.startWindow(t, limit).partial }

// measureStart measures t, or a start of it that has more than limit tokens.
func (e *encoder) measureStart(t text, limit int) measured {
	if m := e.startWindow(t, limit); m.partial {
		return m
	}
	return e.measure(t)
}

// measureEnd measures t, with all of its ids or more than its last limit.
func (e *encoder) measureEnd(t text, limit int) measured {
	if m := e.endWindow(t, limit); m.partial {
		m.text = t
		return m
	}
	return e.measure(t)
}

// inStepFrom returns t from offset or a little earlier. Tokens never settle in a
// repetition such as "aaaa…", where they fall as its start decides. So of one that
// spans offset the start is kept, and whole rounds of its tokens are left out.
func (e *encoder) inStepFrom(t text, offset int) text {
	const sampleBytes, sampleEdge = 4096, 1024
	start, period := t.repetitionAt(offset)
	if period == 0 || offset-start < sampleBytes {
		return t.between(start-leadBytes, t.bytes())
	}
	sample := e.measure(t.between(start-leadBytes, start+sampleBytes))
	// These count bytes from the sample's end.
	boundary, first, skipped := 0, 0, offset-start
	for _, id := range slices.Backward(sample.ids) {
		if boundary += len(e.tokenizer.TokenText(id)); first < sampleEdge {
			first = boundary
		} else if round := boundary - first; round > 0 && round%period == 0 {
			skipped -= skipped % round
			break
		}
	}
	return slices.Concat(t.between(start-leadBytes, start), t.between(start+skipped, t.bytes()))
}

// repetitionAt finds a short string that repeats from offset on, and where it began
// to. If there is none, start is offset and period is 0.
func (t text) repetitionAt(offset int) (start, period int) {
	const longestPeriod = 256
	ahead := t.between(offset, offset+2*longestPeriod).String()
	for period = 1; period <= len(ahead)/2; period++ {
		if ahead[:len(ahead)-period] == ahead[period:] {
			before := t.between(0, offset)
			return before.bytes() - before.repeatedAtEnd(ahead[:period]), period
		}
	}
	return offset, 0
}

// repeatedAtEnd counts the bytes of the last characters of t that go round unit.
func (t text) repeatedAtEnd(unit string) (repeated int) {
	matched, place := 0, len(unit)
	for _, segment := range slices.Backward(t) {
		for i := len(segment.Text) - 1; i >= 0; i-- {
			if place--; place < 0 {
				place = len(unit) - 1
			}
			if segment.Text[i] != unit[place] {
				return repeated
			}
			if matched++; utf8.RuneStart(unit[place]) {
				repeated = matched
			}
		}
	}
	return repeated
}

// count returns the number of t's tokens, a stretch at a time.
func (e *encoder) count(t text) (tokens int) {
	stretch := 16 * leastWindowBytes
	for start := 0; start < t.bytes() && e.err == nil; start += stretch {
		lead := start - 8*leadBytes
		tokens += len(e.encode(t.between(lead, start+stretch), false)) - len(e.encode(t.between(lead, start), false))
	}
	return tokens
}

// EncodeText tokenizes a raw text, of which the caller will keep at most the first
// token and the last limit. If it has many more, the middle is left out and Cut is set.
func EncodeText(ctx context.Context, t *tokenizer.Tokenizer, field, raw string, addSpecial bool, limit int) (Input, error) {
	e := &encoder{ctx: ctx, tokenizer: t, field: field}
	kept := text{}.with(raw, true)
	end := e.endWindow(kept, limit)
	if end.partial {
		kept = slices.Concat(kept.between(0, leadBytes), end.text)
	}
	ids := e.encode(kept, addSpecial)
	return Input{IDs: ids, Text: raw, Cut: end.partial}, e.err
}
