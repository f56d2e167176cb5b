package openai

import (
	"maps"

	"bora/internal/predict"
	"bora/server/internal/decode"
	"bora/server/internal/web"
)

type chatChoice struct {
	choiceBase
	Message *chatMessage `json:"message,omitempty"`
	Delta   *chatMessage `json:"delta,omitempty"`
}

func (p protocol) chat(x *web.Exchange) error {
	var r request
	model, err := p.decode(x, func(body *decode.Object) {
		withLogprobs := flag(body, "logprobs", false)
		r.read(body, "messages")
		chat, choice := readChat(body, body.Require("messages"), true)
		r.inputs, r.template.ToolChoice = []predict.Input{{Chat: chat}}, choice.ToolChoice
		maps.Copy(r.spelling, choice.places)
		r.template.FillContext, r.template.HideReasoning = true, !flag(body, "include_reasoning", true)
		r.spelling["logprobs"] = "top_logprobs"
		if top := body.Take("top_logprobs"); withLogprobs {
			r.template.Params.Logprobs = new(decode.Or(top.Int(), 0))
		} else if !top.IsZero() {
			top.Fail("needs logprobs to be true")
		}
	})
	if err != nil {
		return err
	}

	speller := speller{model, r.tokensAsIDs}
	withLogprobsOf := func(choice chatChoice, tokens []predict.Token) web.Object {
		var logprobs any
		if r.template.Params.Logprobs != nil {
			logprobs = speller.chatLogprobs(tokens)
		}
		return web.Object{Head: choice, Rest: map[string]any{"logprobs": logprobs}}
	}
	writer := chatWriter{stream: r.stream, offersTools: len(r.inputs[0].Chat.Tools) > 0, echoed: map[int]bool{}, called: map[int]bool{}}
	choice := func(p piece, base choiceBase) any {
		// So OpenAI and vLLM end a call of the tool that the request named.
		if p.finishReason == predict.FinishToolCalls && r.template.ToolChoice.Name != "" {
			base.FinishReason = new(predict.FinishStop)
		}
		out := chatChoice{choiceBase: base, Message: writer.message(p)}
		if r.stream {
			out.Message, out.Delta = nil, out.Message
		}
		return withLogprobsOf(out, p.tokens)
	}
	return respond(x, model, &r, dialect{
		idPrefix: "chatcmpl-", object: "chat.completion", chunkObject: "chat.completion.chunk", choice: choice, chunks: writer.chunks,
		// The openai package counts twice any logprobs in a choice's first chunk.
		opening: func(base choiceBase) any {
			return withLogprobsOf(chatChoice{choiceBase: base, Delta: writer.opening()}, nil)
		},
		promptLogprobs: func(tokens []predict.Token) web.List { return speller.promptLogprobs(tokens, *r.promptTop) },
	})
}

type chatToken struct {
	Token   string  `json:"token"`
	Logprob float32 `json:"logprob"`
	// Bytes is not a []byte, which JSON would write as base64.
	Bytes       []int       `json:"bytes"`
	TopLogprobs []chatToken `json:"top_logprobs,omitzero"`
}

func (s speller) chatLogprobs(tokens []predict.Token) web.Object {
	describe := func(id int32, logprob float32) chatToken {
		token := chatToken{Token: s.spell(id), Logprob: finite(logprob)}
		for _, b := range s.model.TokenBytes(id) {
			token.Bytes = append(token.Bytes, int(b))
		}
		return token
	}
	return web.Object{Rest: map[string]any{"content": web.ListOf(tokens, func(_ int, token predict.Token) any {
		chosen := describe(token.ID, token.Logprob)
		chosen.TopLogprobs = make([]chatToken, len(token.Top))
		for rank, alternative := range token.Top {
			chosen.TopLogprobs[rank] = describe(alternative.ID, alternative.Logprob)
		}
		return chosen
	})}}
}
