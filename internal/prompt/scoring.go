package prompt

import (
	"context"
	"slices"

	"bora/internal/budget"
	"bora/tokenizer"
)

// Scoring is the input of a reward model.
type Scoring struct {
	// Context and Suffix stand before and after each candidate. Context has no BOS.
	Context, Suffix string
	// Texts has the whole input for each candidate, without BOS.
	Texts []string
	// IDs has the tokens of each text. They are none if it is empty, and the
	// tokenizer adds no BOS.
	IDs [][]int32
	// CutReplies says that a candidate was too long by itself, and has lost its start.
	CutReplies bool

	texts []text
}

// add appends a candidate's input.
func (s *Scoring) add(t text, ids []int32) {
	s.texts, s.Texts, s.IDs = append(s.texts, t), append(s.Texts, t.String()), append(s.IDs, ids)
}

// PlainScoring shapes a reward model's input without a chat template. The context
// is cut from the left, once for all candidates, so that the longest fits
// MaxTokens. A candidate that alone is too long keeps its end.
type PlainScoring struct {
	Tokenizer *tokenizer.Tokenizer
	// Suffix follows each candidate, and may spell control tokens.
	Suffix    string
	MaxTokens int
	// Step is the scorer's truncate_step. It replaces a Formatter's.
	Step int
}

// Conversation takes a conversation as the context, of which the memory goes first.
func (s PlainScoring) Conversation(ctx context.Context, f *Formatter, c *Conversation, candidates []string) (Scoring, error) {
	var scratch budget.Share
	defer scratch.Release(ctx)
	l, err := f.layOut(ctx, c, &scratch)
	if err != nil {
		return Scoring{}, err
	}
	if len(l.memory.text) > 0 {
		l.history = slices.Insert(l.history, 0, l.memory)
	}
	s.Tokenizer = s.Tokenizer.WithMarkup(f.markup()...)
	return s.fit(ctx, f.byMessage, "conversation", l.history, l.response, candidates)
}

// Input takes the generator's input as the context.
func (s PlainScoring) Input(ctx context.Context, input Input, candidates []string) (Scoring, error) {
	s.Tokenizer = s.Tokenizer.WithMarkup(input.markup...)
	history := []block{{text: input.text}}
	if s.Step > 1 {
		history = pieces(input.text, s.Tokenizer)
	}
	return s.fit(ctx, false, "text", history, nil, candidates)
}

// Text takes a raw text, as written, as the context. No candidate can spell its markup.
func (s PlainScoring) Text(ctx context.Context, raw string, candidates []string) (Scoring, error) {
	return s.Input(ctx, Input{text: text{}.with(raw, true), markup: []string{raw}}, candidates)
}

func (s PlainScoring) fit(ctx context.Context, byMessage bool, field string, history []block, response text, candidates []string) (Scoring, error) {
	e := &encoder{ctx: ctx, tokenizer: s.Tokenizer.WithMarkup(s.Suffix), field: field}
	suffix := text{}.with(s.Suffix, true)
	added := len(e.input(suffix).IDs)
	if s.MaxTokens <= added {
		return Scoring{}, errorf("reward_max_input_tokens", "must be more than %d, not %d", added, s.MaxTokens)
	}
	replies := make([]measured, len(candidates))
	longest, longestTokens := 0, 0
	for i, candidate := range candidates {
		if replies[i] = e.measure(text{}.withAssistant(candidate)); len(replies[i].ids) > longestTokens {
			longest, longestTokens = i, len(replies[i].ids)
		}
	}

	var before text
	var best [][]int32
	room := s.MaxTokens - len(e.input(response, suffix).IDs)
	kept := cutRule{byMessage, s.Step}.within(room).keepRecent(e, history, room-longestTokens, func(history text) bool {
		all := make([][]int32, len(replies))
		for n := range replies {
			i := (longest + n) % len(replies) // the likeliest to fail goes first
			input, fits := e.within(s.MaxTokens, history, response, replies[i].text, suffix)
			if !fits {
				return false
			}
			all[i] = input.IDs
		}
		before, best = slices.Concat(history, response), all
		return true
	})
	scoring := Scoring{Suffix: s.Suffix}
	if kept == noFit {
		best = make([][]int32, len(replies))
		for i, reply := range replies {
			replies[i].text = nil
			e.keepEnd(block{text: reply.text}, s.MaxTokens-added, func(end text) bool {
				ids := e.input(end, suffix).IDs
				if len(ids) <= s.MaxTokens {
					best[i], replies[i].text = ids, end
				}
				return len(ids) <= s.MaxTokens
			})
			scoring.CutReplies = scoring.CutReplies || replies[i].bytes() < reply.bytes()
		}
	}
	input, err := e.finish(Input{text: before})
	if err != nil {
		return Scoring{}, err
	}
	scoring.Context = input.Text
	for i, reply := range replies {
		scoring.add(slices.Concat(input.text, reply.text, suffix), best[i])
	}
	return scoring, nil
}
