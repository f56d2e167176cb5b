package openai

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"bora/internal/budget"
	"bora/internal/predict"
	"bora/server/internal/decode"
	"bora/server/internal/fault"
	"bora/server/internal/gate"
	"bora/server/internal/web"
)

// speller writes single tokens as JSON strings.
type speller struct {
	model gate.Model
	asIDs bool
}

// spell returns a token's text, or OpenAI's bytes:\xNN for part of a character.
func (s speller) spell(id int32) string {
	text := s.model.TokenBytes(id)
	if s.asIDs || text == nil {
		return spellID(id)
	}
	if utf8.Valid(text) {
		return string(text)
	}
	var escaped strings.Builder
	escaped.WriteString("bytes:")
	for _, b := range text {
		fmt.Fprintf(&escaped, `\x%02x`, b)
	}
	return escaped.String()
}

// spellID is vLLM's spelling of a token without its text.
func spellID(id int32) string { return fmt.Sprintf("token_id:%d", id) }

// finite writes an impossible token as OpenAI does, since JSON has no infinity.
func finite(logprob float32) float32 { return max(logprob, -9999) }

func (p protocol) tokenize(x *web.Exchange) error {
	var field string
	var input predict.Input
	var addSpecial, withTexts bool
	model, err := p.decode(x, func(body *decode.Object) {
		// A client may count the tokens of the very body that it is about to send.
		decode.IgnoreSettings(body)
		body.Ignore("n", "stream", "stream_options", "max_completion_tokens", "logit_bias", "stop_token_ids", "top_logprobs", "cache_salt", "include_reasoning")
		withTexts = flag(body, "return_token_strs", false)
		text, messages := body.Take("prompt"), body.Take("messages")
		switch {
		case !messages.IsSet():
			field, input.Text = "prompt", text.Required().Text()
			addSpecial = decode.Or(body.TakeEither("add_special_tokens", "add_special").Bool(), true)
		case text.IsSet():
			text.Fail("cannot be given together with messages")
		default:
			field = "messages"
			input.Chat, _ = readChat(body, messages, true)
		}
	})
	if err != nil {
		return err
	}
	ids, err := model.Tokenize(x.Context(), input, addSpecial)
	if err != nil {
		return spellInput(fault.Spelling{}, field).Apply(err)
	}
	var texts any
	if withTexts {
		speller := speller{model: model}
		texts = web.ListOf(ids, func(_ int, id int32) any { return speller.spell(id) })
	}
	return x.JSON(web.Object{Rest: map[string]any{
		"count": len(ids), "max_model_len": model.Info().MaxContext, "tokens": append([]int32{}, ids...), "token_strs": texts,
	}})
}

func (p protocol) detokenize(x *web.Exchange) error {
	var ids []int32
	model, err := p.decode(x, func(body *decode.Object) {
		ids = body.Require("tokens").TokenIDs()
	})
	if err != nil {
		return err
	}
	// A token's text may be far longer than its id, and is copied as it becomes JSON.
	const textCopies = 6
	length := 0
	for _, id := range ids {
		length += len(model.TokenBytes(id))
	}
	if err := budget.Take(x.Context(), textCopies*length); err != nil {
		return err
	}
	text, err := model.Detokenize(ids)
	if err != nil {
		return spellInput(fault.Spelling{}, "tokens").Apply(err)
	}
	return x.JSON(map[string]string{"prompt": text})
}
