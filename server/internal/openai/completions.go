package openai

import (
	"unicode/utf8"

	"bora/internal/predict"
	"bora/server/internal/decode"
	"bora/server/internal/gate"
	"bora/server/internal/web"
)

// completionTokens is OpenAI's and vLLM's default for max_tokens on this route.
const completionTokens = 16

func (p protocol) completions(x *web.Exchange) error {
	var r request
	err := x.Decode(func(body *decode.Object) {
		r.read(body, "prompt")
		r.inputs = readPrompts(body.Require("prompt"))
		r.template.FallbackOutputTokens = completionTokens
		r.template.OmitSpecialTokens = !flag(body, "add_special_tokens", true)
		// A client that shares its code with the chat route sends true or false.
		if logprobs := body.Take("logprobs"); !logprobs.IsBool() {
			r.template.Params.Logprobs = logprobs.Int()
		} else if !logprobs.IsZero() {
			r.template.Params.Logprobs = new(0)
		}
	})
	if err != nil {
		return err
	}

	speller := speller{p.gate.Model(), r.tokensAsIDs}
	// offsets has the characters in each choice's tokens so far.
	offsets := map[int]int{}
	choice := func(p piece, base choiceBase) any {
		var logprobs *completionLogprobs
		if r.template.Params.Logprobs != nil {
			logprobs, offsets[p.index] = speller.completionLogprobs(p.tokens, offsets[p.index])
		}
		return struct {
			choiceBase
			Text     string              `json:"text"`
			Logprobs *completionLogprobs `json:"logprobs"`
		}{base, p.text, logprobs}
	}
	return p.respond(x, &r, dialect{idPrefix: "cmpl-", object: "text_completion", chunkObject: "text_completion", choice: choice})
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

type completionLogprobs struct {
	Tokens        []string             `json:"tokens"`
	TokenLogprobs []float32            `json:"token_logprobs"`
	TopLogprobs   []map[string]float32 `json:"top_logprobs"`
	TextOffset    []int                `json:"text_offset"`
}

// completionLogprobs describes tokens that begin offset characters into a choice,
// and returns the offset after them.
func (s speller) completionLogprobs(tokens []predict.Token, offset int) (*completionLogprobs, int) {
	n := len(tokens)
	out := &completionLogprobs{make([]string, n), make([]float32, n), make([]map[string]float32, n), make([]int, n)}
	for i, token := range tokens {
		out.Tokens[i], out.TokenLogprobs[i], out.TextOffset[i] = s.spell(token.ID), finite(token.Logprob), offset
		// As at OpenAI, the chosen token is listed even when it is not among the top.
		top := map[string]float32{out.Tokens[i]: out.TokenLogprobs[i]}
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
		out.TopLogprobs[i] = top
		for _, b := range s.model.TokenBytes(token.ID) {
			if utf8.RuneStart(b) {
				offset++
			}
		}
	}
	return out, offset
}
