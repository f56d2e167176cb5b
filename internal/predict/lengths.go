package predict

import "cmp"

// lengths shares the context between a request's input and its reply.
type lengths struct {
	context int
	// maxInput is max_input_tokens, or 0.
	maxInput             int
	minOutput, maxOutput int
	// flexible says that the request did not set maxOutput, so that it can give way
	// to a long input.
	flexible bool
	// affordable is the longest that the candidates may be under MaxReplyEntries.
	affordable int
}

// flexibleRoom is the most that truncation sets aside for a reply of flexible length.
const flexibleRoom = 256

func (p *predictor) lengthsFor(request *Request, params Params) lengths {
	l := lengths{
		context:   p.Info().MaxContext,
		minOutput: *params.MinOutputTokens,
		maxOutput: cmp.Or(request.FallbackOutputTokens, DefaultOutputTokens),
		flexible:  request.Params.MaxOutputTokens == nil,
	}
	entriesPerToken := max(request.BatchSize, 1) * *params.BestOf
	if params.Logprobs != nil {
		entriesPerToken *= 1 + *params.Logprobs
	}
	l.affordable = MaxReplyEntries / entriesPerToken
	if params.MaxInputTokens != nil {
		l.maxInput = *params.MaxInputTokens
	}
	if params.MaxOutputTokens != nil {
		l.maxOutput = *params.MaxOutputTokens
	} else if request.FillContext {
		l.maxOutput = min(l.context, max(l.affordable, 1))
	}
	if l.flexible {
		l.maxOutput = max(l.maxOutput, l.minOutput)
	}
	return l
}

// check refuses lengths that no input could satisfy.
func (l lengths) check() error {
	switch {
	case l.minOutput > l.maxOutput:
		return invalid("min_output_tokens", "is %d, but the reply may have only %d tokens", l.minOutput, l.maxOutput)
	case l.minOutput >= l.context:
		return invalid("min_output_tokens", "is %d, but the context is %d tokens, input included", l.minOutput, l.context)
	case !l.flexible && l.maxOutput >= l.context:
		return invalid("max_output_tokens", "is %d, but the context is %d tokens, input included", l.maxOutput, l.context)
	case l.maxOutput > l.affordable:
		return invalid("max_output_tokens", "is %d, but may be at most %d here: prompts × candidates × tokens × (1 + logprobs) is limited to %d", l.maxOutput, l.affordable, MaxReplyEntries)
	}
	return nil
}

// inputBudget is the length to which a conversation or a chat is cut.
func (l lengths) inputBudget() int {
	room := l.maxOutput
	if l.flexible {
		room = max(min(room, flexibleRoom, l.context/2), l.minOutput)
	}
	return min(l.context-room, cmp.Or(l.maxInput, l.context))
}

// outputTokens is the reply's limit after an input of the given length.
func (l lengths) outputTokens(inputField string, inputTokens int) (int, error) {
	needed := l.maxOutput
	if l.flexible {
		needed = max(l.minOutput, 1)
	}
	if inputTokens+needed > l.context {
		return 0, invalid(inputField, "has %d tokens and the reply needs %d more, but the context is %d", inputTokens, needed, l.context)
	}
	return min(l.maxOutput, l.context-inputTokens), nil
}
