package prompt

import (
	"slices"

	"bora/tokenizer"
)

// Scoring is the input of a reward model.
type Scoring struct {
	// Context is what stands before each candidate, without BOS.
	Context string
	// Candidates are those given, except that one that alone is too long keeps its end.
	Candidates []string
	// IDs has, for each candidate, the tokens of Context and that candidate as
	// one text. It is empty if both are, and the tokenizer adds no BOS.
	IDs [][]int32
}

// Scoring formats a conversation for a reward model whose tokenizer is t. The
// context is cut from the left, memory first, once for all candidates, so that
// the longest fits maxTokens. A candidate that alone is too long keeps its end.
func (f *Formatter) Scoring(t *tokenizer.Tokenizer, c *Conversation, candidates []string, maxTokens int) (Scoring, error) {
	l, err := f.layOut(c)
	if err != nil {
		return Scoring{}, err
	}
	e := &encoder{tokenizer: t, field: "conversation"}
	if len(l.memory.text) > 0 {
		l.history = slices.Insert(l.history, 0, l.memory)
	}
	return f.scoring(e, l.history, l.response, candidates, maxTokens)
}

// Scoring is Formatter.Scoring with this input as the context.
func (in Input) Scoring(t *tokenizer.Tokenizer, candidates []string, maxTokens int) (Scoring, error) {
	e := &encoder{tokenizer: t, field: "text"}
	return new(Formatter).scoring(e, []block{{text: in.text}}, nil, candidates, maxTokens)
}

// TextScoring is Formatter.Scoring with a raw text, taken as written, as the context.
func TextScoring(t *tokenizer.Tokenizer, context string, candidates []string, maxTokens int) (Scoring, error) {
	return Input{text: text{}.with(context, true)}.Scoring(t, candidates, maxTokens)
}

func (f *Formatter) scoring(e *encoder, history []block, response text, candidates []string, maxTokens int) (Scoring, error) {
	added := len(e.encode(nil, true))
	if maxTokens <= added {
		return Scoring{}, errorf("reward_max_input_tokens", "must be more than %d, not %d", added, maxTokens)
	}
	replies := make([]measured, len(candidates))
	longest, longestTokens := 0, 0
	for i, candidate := range candidates {
		if replies[i] = e.measure(text{}.with(candidate, false)); len(replies[i].ids) > longestTokens {
			longest, longestTokens = i, len(replies[i].ids)
		}
	}

	var context text
	var best [][]int32
	room := maxTokens - len(e.input(response).IDs) - longestTokens
	kept := f.keepRecent(e, history, room, func(history text) bool {
		all := make([][]int32, len(replies))
		for n := range replies {
			i := (longest + n) % len(replies) // the likeliest to fail goes first
			if all[i] = e.input(history, response, replies[i].text).IDs; len(all[i]) > maxTokens {
				return false
			}
		}
		context, best = slices.Concat(history, response), all
		return true
	})
	candidates = slices.Clone(candidates)
	if kept == noFit {
		best = make([][]int32, len(replies))
		for i, reply := range replies {
			e.keepEnd(block{text: reply.text}, maxTokens-added, func(end text) bool {
				ids := e.input(end).IDs
				if len(ids) <= maxTokens {
					best[i], candidates[i] = ids, end.String()
				}
				return len(ids) <= maxTokens
			})
		}
	}
	input, err := e.finish(Input{text: context})
	if err != nil {
		return Scoring{}, err
	}
	return Scoring{Context: input.Text, Candidates: candidates, IDs: best}, nil
}
