package reply

import (
	"strings"

	"bora/internal/grammar"
)

// part is a stretch of a reply.
type part uint8

const (
	// opening lasts until it is clear what a reply, or the rest after its thought, begins with.
	opening part = iota
	thinking
	answering
	calling
)

// place is how far a reply has come. It follows from the tokens alone, so the guide, the censor,
// the stopper and the writer agree on it though each keeps its own. A copy is a snapshot.
type place struct {
	part         part
	afterThought bool
	// held is text that may yet turn out to be markup, or the gap before it.
	held string
	// tags are those of the thought that is open.
	tags *thoughtTags
	// thoughtTokens have been spent of the budget. The answer begins at the token answerFrom.
	tokens, thoughtTokens, answerFrom int32
	// read moves these only until the part is known. From there on only the guide needs them.
	value, calls cursor
}

// cursor is a state of a grammar that the text may still meet.
type cursor struct {
	state grammar.State
	lives bool
}

func startOf(g *grammar.Grammar) cursor {
	if g == nil {
		return cursor{}
	}
	return cursor{g.Start(), true}
}

// advance takes a token or, for noToken, text.
func (c *cursor) advance(g *grammar.Grammar, token int32, text string) {
	switch {
	case !c.lives:
	case token == noToken:
		c.state, c.lives = g.NextText(c.state, []byte(text))
	default:
		c.state, c.lives = g.Next(c.state, token)
	}
}

// texts are the bytes that a token settles, by part. They may end inside a character.
type texts struct{ thought, answer, calls string }

// read takes the next token, which is not an end token.
func (p *place) read(l *layout, token int32) texts {
	text := l.tokenizer.TokenText(token)
	p.tokens++
	switch p.part {
	case opening:
		return p.open(l, token, text)
	case thinking:
		return p.think(l, token, text)
	case answering:
		return p.answer(l, token, text)
	}
	return texts{calls: text}
}

// end gives up what is held.
func (p *place) end(l *layout) texts {
	held := p.release("")
	switch {
	case p.part == thinking:
		return texts{thought: held}
	case p.part == answering:
		return texts{answer: held}
	case p.part == opening && l.constrained && p.calls.lives && l.calls.Complete(p.calls.state):
		return texts{calls: held}
	}
	return texts{answer: p.withoutGap(l, held)}
}

func (p *place) release(more string) (all string) {
	all, p.held = p.held+more, ""
	return all
}

func (p *place) reopen(l *layout) {
	p.part, p.value, p.calls = opening, startOf(l.value), startOf(l.calls)
}

func (p *place) dropsGap(l *layout) bool { return !l.keepsSpace && (l.constrained || p.afterThought) }

func (p *place) withoutGap(l *layout, text string) string {
	if p.dropsGap(l) {
		return strings.TrimLeft(text, spaces)
	}
	return text
}

func isBlank(text string) bool { return strings.TrimLeft(text, spaces) == "" }

func (p *place) open(l *layout, token int32, text string) texts {
	if l.isChat && token != noToken && isBlank(p.held) {
		for _, tags := range l.thoughts {
			if token == tags.open.token {
				p.part, p.tags, p.held = thinking, tags, ""
				return texts{}
			}
		}
	}
	if l.constrained {
		return p.openConstrained(l, token, text)
	}
	all := p.release(text)
	begun := strings.TrimLeft(all, spaces)
	undecided := begun == ""
	for _, tags := range l.thoughts {
		if thought, opens := strings.CutPrefix(begun, tags.open.text); opens && tags.opensAsText {
			p.part, p.tags = thinking, tags
			return p.thinkText(l, thought)
		}
		undecided = undecided || tags.opensAsText && strings.HasPrefix(tags.open.text, begun)
	}
	for _, m := range l.firstOpenings {
		if strings.HasPrefix(begun, m.text) {
			if p.call(l, noToken, begun) {
				return texts{calls: begun}
			}
		} else if strings.HasPrefix(m.text, begun) {
			undecided = true
		}
	}
	if undecided && len(all)-len(begun) <= maxGap {
		p.held = all
		return texts{}
	}
	p.part = answering
	return p.answer(l, token, p.withoutGap(l, all))
}

// openConstrained waits until only one of the value and the calls can be meant.
func (p *place) openConstrained(l *layout, token int32, text string) texts {
	p.value.advance(l.value, token, text)
	p.calls.advance(l.calls, token, text)
	all := p.release(text)
	switch {
	case !p.value.lives && !p.calls.lives:
		// No mask saw the rest of the token that closed a thought, so it goes with the tag.
		p.reopen(l)
	case isBlank(all) || p.value.lives && p.calls.lives:
		p.held = all
	case p.calls.lives:
		p.part = calling
		return texts{calls: all}
	default:
		p.part = answering
		return texts{answer: p.withoutGap(l, all)}
	}
	return texts{}
}

func (p *place) think(l *layout, token int32, text string) texts {
	p.thoughtTokens++
	if token == p.tags.close.token {
		return p.closeThought(l, "", "")
	}
	return p.thinkText(l, text)
}

func (p *place) thinkText(l *layout, text string) texts {
	closeTag := p.tags.close
	if closeTag.token != noToken {
		return texts{thought: text}
	}
	all := p.release(text)
	if thought, rest, closes := strings.Cut(all, closeTag.text); closes {
		return p.closeThought(l, thought, rest)
	}
	settled := len(all) - overlap(all, closeTag.text)
	p.held = all[settled:]
	return texts{thought: all[:settled]}
}

// closeThought takes the text of the last token before the tag and after it.
func (p *place) closeThought(l *layout, thought, rest string) (t texts) {
	p.reopen(l)
	p.afterThought, p.answerFrom = true, p.tokens
	if l.budget >= 0 {
		p.thoughtTokens = min(p.thoughtTokens, int32(l.budget))
	}
	if rest != "" {
		p.answerFrom--
		t = p.open(l, noToken, rest)
	}
	t.thought = thought + t.thought
	return t
}

// answer holds back white space while calls may follow, since the line break before a call is
// not part of the answer, and must not meet a stopping word.
func (p *place) answer(l *layout, token int32, text string) texts {
	if l.constrained || l.calls == nil {
		return texts{answer: text}
	}
	all := p.release(text)
	settled := len(all)
	for _, m := range l.openings {
		if m.token == noToken {
			if at := strings.Index(all, m.text); at >= 0 && p.call(l, noToken, all[at:]) {
				return texts{answer: strings.TrimRight(all[:at], spaces), calls: all[at:]}
			}
			settled = min(settled, len(all)-overlap(all, m.text))
		} else if token == m.token && p.call(l, token, "") {
			return texts{answer: strings.TrimRight(strings.TrimSuffix(all, m.text), spaces), calls: m.text}
		}
	}
	settled = max(len(strings.TrimRight(all[:settled], spaces)), settled-maxGap)
	p.held = all[settled:]
	return texts{answer: all[:settled]}
}

// call begins the calls, unless the token that ends their opening goes on as no call does.
func (p *place) call(l *layout, token int32, text string) bool {
	begun := startOf(l.calls)
	if begun.advance(l.calls, token, text); begun.lives {
		p.part, p.calls = calling, begun
	}
	return begun.lives
}

// overlap is the length of the longest end of text with which mark begins, short of all of mark.
func overlap(text, mark string) int {
	for length := min(len(text), len(mark)-1); length > 0; length-- {
		if strings.HasSuffix(text, mark[:length]) {
			return length
		}
	}
	return 0
}
