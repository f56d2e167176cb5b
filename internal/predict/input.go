package predict

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"bora/internal/budget"
	"bora/internal/invalid"
	"bora/internal/prompt"
	"bora/tokenizer"
)

func errNoTokenizer(field string) error {
	return invalid.Field(field, "this model has no tokenizer, and takes and gives only token ids")
}

// inputField names the field that holds a request's input.
func inputField(input Input) string {
	switch {
	case input.Tokens != nil:
		return "tokens"
	case input.Conversation != nil:
		return "conversation"
	case input.Chat != nil:
		return "messages"
	}
	return "text"
}

func (p *predictor) Tokenize(ctx context.Context, input Input, addSpecial bool) ([]int32, error) {
	request := &Request{Input: input, OmitSpecialTokens: !addSpecial}
	formatted, err := p.encode(ctx, request, math.MaxInt32)
	if err != nil {
		return nil, translate(err)
	}
	return formatted.IDs, budget.Take(ctx, idBytes*len(formatted.IDs))
}

// format returns the model's input, cut to the request's lengths.
func (p *predictor) format(ctx context.Context, request *Request, lengths lengths) (input prompt.Input, err error) {
	if err := lengths.check(); err != nil {
		return input, err
	}
	if request.Text != nil || request.Tokens != nil {
		input, err = p.formatRaw(ctx, request, lengths)
	} else {
		input, err = p.formatTurns(ctx, request, lengths)
	}
	if err != nil {
		return input, err
	}
	field := inputField(request.Input)
	if len(input.IDs) == 0 {
		return input, invalid.Field(field, "is empty, and the model needs at least one token to continue")
	}
	return input, p.checkIDs(field, input.IDs)
}

// formatRaw is for a prompt that has no turns to drop, and so is cut only where the
// user asks for it.
func (p *predictor) formatRaw(ctx context.Context, request *Request, lengths lengths) (prompt.Input, error) {
	limit := min(cmp.Or(lengths.maxInput, lengths.context), lengths.context)
	input, err := p.encode(ctx, request, limit)
	switch {
	case err != nil:
		return input, err
	case limit == lengths.maxInput && len(input.IDs) > limit:
		if limit, err = p.steppedLimit(ctx, request, input.IDs, limit); err != nil {
			return input, err
		}
		input.IDs, input.Cut = p.bos.keepEnd(input.IDs, limit), true
	case input.Cut:
		return input, invalid.Field("text", "has at least %d tokens, but %s", limit+1, lengths.contextRule())
	}
	// Ids past the limit are about to be refused.
	if (input.Cut || request.Tokens != nil) && len(input.IDs) <= limit {
		input.Text = p.textWithoutBOS(input.IDs)
	}
	return input, nil
}

// steppedLimit returns the length to which a raw prompt is cut whose ids exceed limit.
func (p *predictor) steppedLimit(ctx context.Context, request *Request, ids []int32, limit int) (int, error) {
	step, err := p.formatterFor(request).Step("formatter")
	if err != nil {
		return 0, err
	}
	bos := p.bos.count(ids)
	if request.Tokens != nil {
		return bos + prompt.KeptTokens(len(ids)-bos, limit-bos, step), nil
	}
	kept, err := prompt.KeptTokensOfText(ctx, p.Tokenizer, strings.TrimPrefix(*request.Text, p.bos.text), limit-bos, step)
	return bos + kept, err
}

func (p *predictor) formatTurns(ctx context.Context, request *Request, lengths lengths) (prompt.Input, error) {
	input, err := p.encode(ctx, request, lengths.inputLimit())
	if fault, ok := errors.AsType[*prompt.Error](err); ok && fault.TooLong && lengths.inputLimit() != lengths.maxInput {
		return input, invalid.Field(fault.Field, "%s, since %s, the reply included", fault.Reason, lengths.contextRule())
	}
	// A default max_output_tokens shrinks so that a long input can stay whole. If the input
	// had to be cut anyway, it is cut further, so that the reply has room.
	if err == nil && input.Cut && lengths.inputBudget() < lengths.inputLimit() {
		if shorter, err := p.encode(ctx, request, lengths.inputBudget()); err == nil {
			input = shorter
		}
	}
	return input, err
}

// encode tokenizes any kind of input. It cuts a conversation or chat to limit tokens,
// and a text as prompt.EncodeText does. Token ids get no Text.
func (p *predictor) encode(ctx context.Context, request *Request, limit int) (prompt.Input, error) {
	if err := p.checkInput(request.Input); err != nil {
		return prompt.Input{}, err
	}
	switch {
	case request.Tokens != nil:
		return prompt.Input{IDs: request.Tokens}, nil
	case request.Chat != nil:
		step, err := p.formatterFor(request).Step("formatter")
		if err != nil {
			return prompt.Input{}, err
		}
		return p.FormatChat(ctx, request.Chat.WithStep(step), limit)
	case request.Conversation != nil:
		formatter, err := prompt.NewFormatter("formatter", p.formatterFor(request))
		if err != nil {
			return prompt.Input{}, err
		}
		return formatter.Format(ctx, p.Tokenizer, request.Conversation, limit)
	}
	input, err := prompt.EncodeText(ctx, p.Tokenizer, "text", *request.Text, !request.OmitSpecialTokens, limit)
	input.Text = strings.TrimPrefix(input.Text, p.bos.text)
	return input, err
}

func (p *predictor) checkInput(input Input) error {
	given := 0
	for _, set := range []bool{input.Text != nil, input.Tokens != nil, input.Conversation != nil, input.Chat != nil} {
		if set {
			given++
		}
	}
	switch {
	case given != 1:
		return invalid.Field("text", "give exactly one of text, tokens, conversation and chat")
	case input.Tokens == nil && p.Tokenizer == nil:
		return errNoTokenizer(inputField(input))
	case input.Conversation != nil:
		return cmp.Or(invalid.OverLimit("conversation.chat_history", len(input.Conversation.ChatHistory), MaxMessages, "messages"), input.Conversation.CheckNames())
	case input.Chat != nil:
		return invalid.OverLimit("messages", len(input.Chat.Messages), MaxMessages, "messages")
	}
	return p.checkIDs("tokens", input.Tokens)
}

func (p *predictor) formatterFor(request *Request) prompt.FormatterSettings {
	return request.Formatter.Over(p.Info().Formatter)
}

// opening is a tokenizer's BOS. Its text is empty if the tokenizer adds none.
type opening struct {
	id   int32
	text string
}

func openingOf(t *tokenizer.Tokenizer) opening {
	if added, err := t.Encode("", true); err == nil && len(added) > 0 {
		return opening{added[0], t.TokenText(added[0])}
	}
	return opening{}
}

// count is 1 if ids begin with BOS, and otherwise 0.
func (o opening) count(ids []int32) int {
	if o.text != "" && len(ids) > 0 && ids[0] == o.id {
		return 1
	}
	return 0
}

// keepEnd cuts ids from the left, after BOS, to at most limit.
func (o opening) keepEnd(ids []int32, limit int) []int32 {
	bos := o.count(ids)
	return slices.Concat(ids[:bos], ids[bos+max(len(ids)-limit, 0):])
}

func (p *predictor) textWithoutBOS(ids []int32) string {
	if p.Tokenizer == nil {
		return ""
	}
	return p.Tokenizer.Decode(ids[p.bos.count(ids):], true)
}

// checkIDs keeps an id without an embedding from reaching the device.
func (p *predictor) checkIDs(field string, ids []int32) error {
	return invalid.UnknownToken(field, ids, p.Info().Vocabulary)
}
