package prompt

import (
	"context"
	"slices"
)

// Continuation returns the ids with which a model would write reply after a formatted conversation
// or chat, and then ending, which may spell control tokens. None reaches back into the input.
func (i Input) Continuation(ctx context.Context, reply, ending string) ([]int32, error) {
	e := &encoder{ctx: ctx, tokenizer: i.tokenizer, field: "candidates"}
	// A tokenizer may put a space before a text's start, so something must stand there. No reply
	// merges with both a line break and a digit.
	for _, anchor := range []string{"\n", "0"} {
		if i.tokenizer == nil {
			break
		}
		before := text{}.with(anchor, false)
		skipped, ids := e.encode(before, false), e.encode(before.withAssistant(reply).with(ending, true), false)
		if e.err != nil {
			return nil, e.err
		}
		if len(ids) >= len(skipped) && slices.Equal(ids[:len(skipped)], skipped) {
			return ids[len(skipped):], nil
		}
	}
	return nil, errorf("candidates", "one has no token_ids, and its text cannot be tokenized apart from the prompt")
}
