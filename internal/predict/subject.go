package predict

import (
	"context"
	"strings"

	"bora/internal/prompt"
	"bora/internal/rank"
)

// subject is a request as the scorers see it.
func (p *predictor) subject(request *Request, input prompt.Input, lengths lengths) rank.Subject {
	wider := func(ctx context.Context, step, window int) (prompt.Input, error) {
		switch {
		case min(lengths.inputLimit()+lengths.maxOutput, lengths.context) <= window:
			return input, nil
		case request.Text != nil:
			return prompt.Input{Text: strings.TrimPrefix(*request.Text, p.bos.text)}, nil
		case request.Tokens != nil:
			return prompt.Input{Text: p.textWithoutBOS(request.Tokens)}, nil
		}
		// A chat may be too long to render whole, so it is cut to a wide window. That window's start
		// moves only once in 16 of the scorer's steps, so the scorer's grid seldom shifts.
		const steps = 16
		wideStep := steps * min(step, window)
		return p.FormatChat(ctx, request.Chat.WithStep(wideStep), 2*(wideStep+lengths.inputLimit()))
	}
	return rank.Subject{
		Chat: request.Chat, Conversation: request.Conversation, Formatter: p.formatterFor(request),
		Input: input, Wider: wider, Client: request.client(),
	}
}
