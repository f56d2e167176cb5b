package openai

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/server/internal/decode"
	"bora/server/internal/fault"
	"bora/server/internal/web"
)

type chatMessage struct {
	Role    string `json:"role,omitempty"`
	Content string `json:"content"`
}

type chatChoice struct {
	choiceBase
	Message *chatMessage `json:"message,omitempty"`
	Delta   *chatMessage `json:"delta,omitempty"`
}

func (p protocol) chat(x *web.Exchange) error {
	var r request
	err := x.Decode(func(body *decode.Object) {
		withLogprobs := flag(body, "logprobs", false)
		r.read(body, "messages")
		r.inputs = []predict.Input{{Chat: readChat(body, body.Require("messages"), true)}}
		r.template.FillContext = true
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
	model, err := p.find(x.Context(), r.target)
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
	opened := map[int]bool{}
	choice := func(p piece, base choiceBase) any {
		message := &chatMessage{Role: "assistant", Content: p.text}
		if !opened[p.index] {
			opened[p.index], message.Content = true, p.echo+p.text
		}
		out := chatChoice{choiceBase: base, Message: message}
		if r.stream {
			out.Message, out.Delta = nil, &chatMessage{Content: message.Content}
		}
		return withLogprobsOf(out, p.tokens)
	}
	return respond(x, model, &r, dialect{
		idPrefix: "chatcmpl-", object: "chat.completion", chunkObject: "chat.completion.chunk", choice: choice,
		// The openai package counts twice any logprobs in a choice's first chunk.
		opening: func(base choiceBase) any {
			return withLogprobsOf(chatChoice{choiceBase: base, Delta: &chatMessage{Role: "assistant"}}, nil)
		},
		promptLogprobs: func(tokens []predict.Token) web.List { return speller.promptLogprobs(tokens, *r.promptTop) },
	})
}

// readChat reads messages, and the fields of body that say how to render them.
// forReply makes add_generation_prompt the default.
func readChat(body *decode.Object, messages decode.Value, forReply bool) *prompt.Chat {
	chat := &prompt.Chat{
		ContinueFinalMessage: flag(body, "continue_final_message", false),
		AddSpecialTokens:     flag(body, "add_special_tokens", false),
		Variables:            readVariables(body),
	}
	opening := body.Take("add_generation_prompt")
	chat.AddGenerationPrompt = decode.Or(opening.Bool(), forReply && !chat.ContinueFinalMessage)
	if chat.AddGenerationPrompt && chat.ContinueFinalMessage {
		opening.Fail("cannot be true together with continue_final_message")
	}
	messages.Each(predict.MaxMessages, func(message decode.Value) {
		message.Object(func(o *decode.Object) { chat.Messages = append(chat.Messages, readMessage(o)) })
	})
	if len(chat.Messages) == 0 {
		messages.Fail("is empty")
	}
	return chat
}

var reasoningEfforts = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}

// readVariables takes chat_template_kwargs. As in vLLM, reasoning_effort joins them, and sets
// enable_thinking unless they do.
func readVariables(body *decode.Object) (variables json.RawMessage) {
	if given := body.Take("chat_template_kwargs"); !given.IsZero() {
		variables = given.RawObject()
	}
	value := body.Take("reasoning_effort")
	if value.IsZero() && !value.Equals("0") {
		return variables
	}
	effort := decode.Or(value.Text(), "")
	if !slices.Contains(reasoningEfforts, effort) {
		value.Fail("must be one of %s", strings.Join(reasoningEfforts, ", "))
		return nil
	}
	merged := map[string]json.RawMessage{"enable_thinking": strconv.AppendBool(nil, effort != "none")}
	// Neither call has anything but a valid object, or nothing, to fail on.
	_ = json.Unmarshal(variables, &merged)
	merged["reasoning_effort"] = strconv.AppendQuote(nil, effort)
	variables, _ = json.Marshal(merged)
	return variables
}

func readMessage(o *decode.Object) prompt.Message {
	message := prompt.Message{Name: decode.Or(o.Take("name").Text(), "")}
	// Servers differ in what they call it, and some give it a shape that is no text.
	for _, name := range []string{"thinking", "reasoning", "reasoning_content"} {
		if value := o.Take(name); value.IsString() && !value.IsZero() {
			message.Reasoning = decode.Or(value.Text(), "")
		}
	}
	role := o.Require("role")
	switch message.Role = decode.Or(role.Text(), ""); message.Role {
	case "system", "developer", "user", "assistant":
	default:
		role.Fail("%q is not supported: use system, developer, user or assistant", fault.Clip(message.Role))
	}

	content := o.Take("content")
	if message.Role != "assistant" {
		content.Required()
	}
	if !content.IsList() {
		message.Content = decode.Or(content.Text(), "")
		return message
	}
	content.Each(predict.MaxMessages, func(part decode.Value) {
		part.Object(func(o *decode.Object) {
			if kind := o.Require("type"); decode.Or(kind.Text(), "") != "text" {
				kind.Fail("%q is not supported: the model reads only text", fault.Clip(decode.Or(kind.Text(), "")))
			}
			message.Parts = append(message.Parts, decode.Or(o.Require("text").Text(), ""))
		})
	})
	// vLLM joins parts the same way.
	message.Content = strings.Join(message.Parts, "\n")
	return message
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
