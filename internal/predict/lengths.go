package predict

import (
	"cmp"
	"fmt"

	"bora/internal/invalid"
	"bora/internal/settings"
)

// lengths shares the context between a request's input and its reply.
type lengths struct {
	context int
	// maxInput is max_input_tokens, or 0.
	maxInput             int
	minOutput, maxOutput int
	// flexible says that the request did not set maxOutput, so that it can give way
	// to a long input.
	flexible bool
	// total is the checkpoint's max_length, which bounds input and reply together. It is 0 if max_output_tokens is set.
	total int
	// affordable is the longest that the candidates may be under MaxReplyEntries.
	affordable int
}

// flexibleRoom is the most that truncation sets aside for a reply of flexible length.
const flexibleRoom = 256

func (p *predictor) lengthsFor(request *Request, params settings.Params) lengths {
	l := lengths{
		context:   p.Info().MaxContext,
		minOutput: *params.MinOutputTokens,
		maxOutput: cmp.Or(request.FallbackOutputTokens, settings.DefaultOutputTokens),
		flexible:  request.Params.MaxOutputTokens == nil,
	}
	entriesPerToken := max(request.BatchSize, 1) * *params.BestOf
	if params.Logprobs != nil {
		entriesPerToken *= 1 + *params.Logprobs
	}
	l.affordable = MaxReplyEntries / entriesPerToken
	// Whoever asks for a raw prompt's logprobs counts on getting one for each token.
	if request.PromptLogprobs != nil && request.Chat == nil {
		params.MaxInputTokens = request.Params.MaxInputTokens
	}
	if params.MaxInputTokens != nil {
		l.maxInput = *params.MaxInputTokens
	}
	if request.PromptOnly {
		return lengths{context: l.context, maxInput: l.maxInput}
	}
	if params.MaxOutputTokens != nil {
		l.maxOutput = *params.MaxOutputTokens
	} else if l.total = p.MaxLength; request.FillContext || request.needsToEnd(params) {
		l.maxOutput = l.context
	}
	if l.flexible {
		l.maxOutput = max(min(l.maxOutput, l.affordable), l.leastOutput())
	} else if request.Params.MinOutputTokens == nil {
		// The request's own limit wins over the server's or the checkpoint's minimum.
		l.minOutput = min(l.minOutput, l.maxOutput)
	}
	return l
}

// contextRule is in OpenAI's words, by which clients such as LiteLLM know the refusal.
func (l lengths) contextRule() string {
	return fmt.Sprintf("this model's maximum context length is %d tokens", l.context)
}

// check refuses lengths that no input could satisfy.
func (l lengths) check() error {
	switch {
	case l.minOutput > l.maxOutput:
		return invalid.Field("min_output_tokens", "is %d, but the reply may have only %d tokens", l.minOutput, l.maxOutput)
	case l.minOutput >= l.context:
		return invalid.Field("min_output_tokens", "is %d, but %s, input included", l.minOutput, l.contextRule())
	case !l.flexible && l.maxOutput >= l.context:
		return invalid.Field("max_output_tokens", "is %d, but %s, input included", l.maxOutput, l.contextRule())
	case l.maxOutput > l.affordable:
		return invalid.Field("max_output_tokens", "is %d, but may be at most %d here: prompts × candidates × tokens × (1 + logprobs) is limited to %d", l.maxOutput, l.affordable, MaxReplyEntries)
	}
	return nil
}

// leastOutput is the room that an input must leave.
func (l lengths) leastOutput() int {
	if l.flexible {
		return max(l.minOutput, 1)
	}
	return l.maxOutput
}

// inputLimit is the length up to which a conversation or a chat is left whole.
func (l lengths) inputLimit() int {
	return min(l.context-l.leastOutput(), cmp.Or(l.maxInput, l.context))
}

// inputBudget is the length to which a conversation or a chat is cut once it exceeds inputLimit.
func (l lengths) inputBudget() int {
	return min(l.context-min(l.maxOutput, flexibleRoom, l.context/2), l.inputLimit())
}

// outputTokens is the reply's limit after an input of the given length.
func (l lengths) outputTokens(inputField string, inputTokens int) (int, error) {
	if needed := l.leastOutput(); inputTokens+needed > l.context {
		return 0, invalid.Field(inputField, "has %d tokens and the reply needs %d more, but %s", inputTokens, needed, l.contextRule())
	}
	limit := min(l.maxOutput, l.context-inputTokens)
	// The checkpoint's max_length is only a default, so it is ignored if the input leaves no room under it.
	if room := l.total - inputTokens; room >= l.leastOutput() && l.total > 0 {
		limit = min(limit, room)
	}
	return limit, nil
}
