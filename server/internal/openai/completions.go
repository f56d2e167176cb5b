package openai

import (
	"slices"
	"unicode/utf8"

	"bora/internal/predict"
	"bora/server/internal/decode"
	"bora/server/internal/gate"
	"bora/server/internal/web"
)

// completionTokens is OpenAI's and vLLM's default for max_tokens on this route.
const completionTokens = 16

type completionChoice struct {
	choiceBase
	Text string `json:"text"`
}

func (p protocol) completions(x *web.Exchange) error {
	var r request
	model, err := p.decode(x, func(body *decode.Object) {
		logprobs, llamaLogprobs := body.Take("logprobs"), body.Take("n_probs")
		if !logprobs.IsSet() && !llamaLogprobs.IsZero() {
			logprobs = llamaLogprobs
		}
		r.read(body, "prompt")
		r.spelling["logprobs"] = logprobs.Path()
		r.inputs = readPrompts(body.Require("prompt"))
		if !r.template.FillContext {
			r.template.FallbackOutputTokens = completionTokens
		}
		r.template.OmitSpecialTokens = !decode.Or(body.TakeEither("add_special_tokens", "add_bos_token").Bool(), true)
		// A client that shares its code with the chat route sends true or false.
		if !logprobs.IsBool() {
			r.template.Params.Logprobs = logprobs.Int()
		} else if !logprobs.IsZero() {
			r.template.Params.Logprobs = new(0)
		}
		r.echoLogprobs()
		// No server parses a completion's text.
		body.Ignore("separate_reasoning", "reasoning_format")
	})
	if err != nil {
		return err
	}

	speller := speller{model, r.tokensAsIDs}
	// offsets has the characters in each opened choice's tokens so far.
	offsets := map[int]int{}
	choice := func(p piece, base choiceBase) any {
		offset, opened := offsets[p.index]
		if !opened {
			p.text, offset = p.echo+p.text, utf8.RuneCountInString(p.echo)
		}
		out := web.Object{Head: completionChoice{base, p.text}, Rest: map[string]any{"logprobs": nil}}
		if r.promptTop != nil {
			out.Rest["prompt_logprobs"] = speller.promptLogprobs(p.prompt, *r.promptTop)
		}
		if top := r.template.Params.Logprobs; top != nil {
			var echoed []predict.Token
			if r.template.Echo && !opened {
				echoed = likeliest(p.prompt, *top)
			}
			out.Rest["logprobs"], offset = speller.completionLogprobs(echoed, p.tokens, offset)
		}
		offsets[p.index] = offset
		return out
	}
	return respond(x, model, &r, dialect{idPrefix: "cmpl-", object: "text_completion", chunkObject: "text_completion", choice: choice})
}

// readPrompts reads a string, a list of token ids, or a list of either.
func readPrompts(value decode.Value) []predict.Input {
	one := func(prompt decode.Value) predict.Input {
		if prompt.IsList() {
			return predict.Input{Tokens: prompt.TokenIDs()}
		}
		if !prompt.IsString() {
			prompt.Fail("must be a string or a list of token ids")
		}
		return predict.Input{Text: prompt.Text()}
	}
	if !value.IsList() || value.IsNumberList() {
		return []predict.Input{one(value)}
	}
	var inputs []predict.Input
	value.Each(gate.MaxPrompts, func(prompt decode.Value) { inputs = append(inputs, one(prompt)) })
	if len(inputs) == 0 {
		value.Fail("is empty")
	}
	return inputs
}

// completionLogprobs describes an echoed prompt, and then tokens that begin offset
// characters into a choice. It also returns the offset after them.
func (s speller) completionLogprobs(prompt, generated []predict.Token, offset int) (web.Object, int) {
	tokens := slices.Concat(prompt, generated)
	starts := make([]int, len(tokens)+1)
	for i, token := range tokens {
		starts[i+1] = starts[i]
		for _, b := range s.model.TokenBytes(token.ID) {
			if utf8.RuneStart(b) {
				starts[i+1]++
			}
		}
	}
	// The prompt's offsets count back from its end, since its text lacks the BOS or
	// space that a tokenizer put first.
	shift := offset - starts[len(prompt)]
	// Nothing predicts the prompt's first token, which has first in place of its value.
	list := func(first any, describe func(int, predict.Token) any) web.List {
		return web.ListOf(tokens, func(i int, token predict.Token) any {
			if i == 0 && len(prompt) > 0 {
				return first
			}
			return describe(i, token)
		})
	}
	return web.Object{Rest: map[string]any{
		"tokens":         web.ListOf(tokens, func(_ int, token predict.Token) any { return s.spell(token.ID) }),
		"token_logprobs": list(nil, func(_ int, token predict.Token) any { return finite(token.Logprob) }),
		"top_logprobs":   list(nil, func(_ int, token predict.Token) any { return s.topLogprobs(token) }),
		"text_offset":    list(0, func(i int, _ predict.Token) any { return max(starts[i]+shift, 0) }),
	}}, starts[len(tokens)] + shift
}

func (s speller) topLogprobs(token predict.Token) map[string]float32 {
	// As at OpenAI, the chosen token is listed even when it is not among the top.
	top := map[string]float32{s.spell(token.ID): finite(token.Logprob)}
	for _, alternative := range token.Top {
		if alternative.ID == token.ID {
			continue
		}
		// Two tokens may have the same text, such as "A" and the byte <0x41>.
		key := s.spell(alternative.ID)
		if _, taken := top[key]; taken {
			key = spellID(alternative.ID)
		}
		top[key] = finite(alternative.Logprob)
	}
	return top
}
