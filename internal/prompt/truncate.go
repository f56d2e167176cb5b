package prompt

import (
	"context"
	"slices"
	"sort"

	"bora/internal/budget"
	"bora/tokenizer"
)

// These only decide what to try first.
const typicalTokenBytes, typicalMarkupTokens = 4, 4

// Format returns the model's input for a conversation, in at most maxTokens
// tokens, BOS included. docs/conversations.md says what is cut, and how.
func (f *Formatter) Format(ctx context.Context, t *tokenizer.Tokenizer, c *Conversation, maxTokens int) (Input, error) {
	var scratch budget.Share
	defer scratch.Release(ctx)
	l, err := f.layOut(ctx, c, &scratch)
	if err != nil {
		return Input{}, err
	}
	e := newPromptEncoder(ctx, t.WithMarkup(f.markup()...), "conversation")
	whole := func() (Input, bool) { return e.within(maxTokens, l.memory.text, join(l.history), l.response) }
	if l.bytes/typicalTokenBytes <= maxTokens {
		if input, fits := whole(); fits {
			return e.finish(input)
		}
	}
	bare, fits := e.within(maxTokens, l.response)
	if !fits {
		return Input{}, tooLong("max_input_tokens", "BOS and the response template alone take at least %d tokens; the limit is %d", max(len(bare.IDs), maxTokens+1), maxTokens)
	}
	room := maxTokens - len(bare.IDs)
	head, headTokens := e.keepStart(l.memory, min(maxTokens/2, room))

	best := bare
	best.Dropped = l.messages
	kept := f.within(room-headTokens).keepRecent(e, l.history, room-headTokens, func(history text) bool {
		input, fits := e.within(maxTokens, head, history, l.response)
		if !fits {
			return false
		}
		best = input
		best.Dropped = l.messagesOutside(history.bytes())
		return true
	})
	// The memory may have more than half as long as nothing else has to go.
	if kept == keptAll && head.bytes() < l.memory.bytes() {
		if input, fits := whole(); fits {
			best = input
		}
	}
	best.Cut = best.text.bytes() < l.bytes
	return e.finish(best)
}

// messagesOutside counts the messages that are not whole in the last bytes of the history.
func (l *layout) messagesOutside(bytes int) int {
	outside := l.messages
	for i := len(l.history) - 1; outside > 0; i, outside = i-1, outside-1 {
		if bytes -= l.history[i].bytes(); bytes < 0 {
			break
		}
	}
	return outside
}

// keepStart cuts a block's value from its end until the block has at most limit
// tokens. What closes the block stays, unless it would crowd out the value.
func (e *encoder) keepStart(b block, limit int) (kept text, tokens int) {
	if b.bytes()/typicalTokenBytes <= limit {
		if tokens = len(e.encode(b.text, false)); tokens <= limit {
			return b.text, tokens
		}
	}
	body, closing := e.measureStart(b.text[:b.end], limit), e.measureStart(b.text[b.end:], limit)
	if len(closing.ids) > limit/2 {
		body, closing = e.measureStart(b.text, limit), measured{}
	}
	count := len(body.ids)
	firstFit(count+len(closing.ids)-limit, count, func(dropped int) bool {
		candidate := slices.Concat(body.upTo(body.offset(count-dropped)), closing.text)
		length := len(e.encode(candidate, false))
		if length <= limit {
			kept, tokens = candidate, length
		}
		return length <= limit
	})
	return kept, tokens
}

// outcome is how much of a history fitted.
type outcome int

const (
	keptAll outcome = iota
	keptPart
	noFit // not even an empty history
)

// cutRule says where a history may be cut.
type cutRule struct {
	byMessage bool
	step      int
}

// within limits the step as stepWithin does.
func (c cutRule) within(room int) cutRule { return cutRule{c.byMessage, stepWithin(c.step, room)} }

// keepRecent offers ends of history to accept, which checks one exactly. Each
// end that it accepts is longer than the one before, and the last is the answer.
// room is about how many tokens it will accept.
func (rule cutRule) keepRecent(e *encoder, history []block, room int, accept func(text) bool) outcome {
	if len(history) == 0 {
		history = []block{{}}
	}
	step := rule.step
	// Blocks may have far fewer tokens together than apart, and the cut then lies further back.
	for reach := room; ; reach = 2 * ample(reach) {
		r := e.measureRecent(history, reach, step)
		last := len(r.blocks) - 1
		end := r.starts[last] + len(r.blocks[last].ids)
		// A long candidate may leave a scorer less room than a step.
		cutAt := func(index int) cut { return r.cutAt(min(index*step, end-leastKept(room)), rule.byMessage) }
		tried := map[cut]bool{}
		lastIndex := (r.starts[last] + step - 1) / step
		guess := (end - room + step - 1) / step
		index := firstFit(guess, lastIndex, func(index int) bool {
			c := cutAt(index)
			if _, known := tried[c]; !known {
				first, rest := r.blocks[c.block], history[len(history)-last+c.block:]
				tried[c] = accept(slices.Concat(first.from(first.offset(c.dropped)), join(rest)))
			}
			return tried[c]
		})
		switch c := cutAt(index); {
		case index <= lastIndex && r.partial && c.block == 0 && c.dropped < unsettledTokens:
			continue
		case index == 0:
			return keptAll
		case index <= lastIndex || e.keepEnd(history[len(history)-1], room, accept):
			return keptPart
		}
		return noFit
	}
}

// recent is the end of a history, measured block by block.
type recent struct {
	blocks []measured
	// starts has the position of each block's first id.
	starts []int
	// partial says that the history has more before them.
	partial bool
}

// measureRecent measures more than the last limit tokens. Positions that are multiples
// of step stay at the same tokens while the history grows.
func (e *encoder) measureRecent(history []block, limit, step int) (r recent) {
	whole := history
	for tokens, bytes := 0, 0; len(history) > 0 && !r.partial; history = history[:len(history)-1] {
		m := e.measureEnd(history[len(history)-1].text, limit)
		r.blocks, tokens, bytes = append(r.blocks, m), tokens+len(m.ids), bytes+m.bytes()
		r.partial = m.partial || len(history) > 1 && tokens > ample(limit) && bytes > leastWindowBytes
	}
	slices.Reverse(r.blocks)
	position := 0
	// A lone block is too long as it is, wherever it stands.
	if step > 1 && len(r.blocks) > 1 {
		for _, b := range whole[firstFrom(whole, block.bytes, 0, step):] {
			position += e.count(b.text)
		}
		for _, m := range r.blocks {
			position -= len(m.ids)
		}
		position = floorMod(position, step)
	}
	for _, m := range r.blocks {
		r.starts, position = append(r.starts, position), position+len(m.ids)
	}
	return r
}

// cut drops the blocks before block, and that block's first dropped tokens.
type cut struct{ block, dropped int }

func (r recent) cutAt(position int, byMessage bool) cut {
	position = min(max(position, r.starts[0]), r.starts[len(r.starts)-1])
	i := sort.SearchInts(r.starts, position)
	if r.starts[i] == position || byMessage {
		return cut{i, 0}
	}
	return cut{i - 1, position - r.starts[i-1]}
}

// keepEnd offers ends of one block to accept. What opens the block, such as the
// speaker's name, stays unless it would crowd out the value.
func (e *encoder) keepEnd(b block, room int, accept func(text) bool) bool {
	search := func(opening, body measured) bool {
		count := len(body.ids)
		return count >= firstFit(len(opening.ids)+count-room, count, func(dropped int) bool {
			if dropped == count {
				return accept(nil)
			}
			return accept(slices.Concat(opening.text, body.from(body.offset(dropped))))
		})
	}
	if opening := e.measureStart(b.text[:b.start], room); len(opening.ids) <= room/2 {
		return search(opening, e.measureEnd(b.text[b.start:], room))
	}
	return search(measured{}, e.measureEnd(b.text, room))
}
