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
)

// readChat reads messages, and the fields of body that say how to render them and which tools to offer.
// forReply makes add_generation_prompt the default.
func readChat(body *decode.Object, messages decode.Value, forReply bool) (chat *prompt.Chat, choice toolChoice) {
	chat = &prompt.Chat{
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
	chat.Tools, choice = readTools(body)
	return chat, choice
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
	// Servers differ in what they call it, and some give it a shape that is no text. The last name wins.
	for _, name := range []string{"thinking", "reasoning_content", "reasoning"} {
		if value := o.Take(name); value.IsString() && !value.IsZero() {
			message.Reasoning = decode.Or(value.Text(), "")
		}
	}
	role := o.Require("role")
	switch message.Role = decode.Or(role.Text(), ""); message.Role {
	case "system", "developer", "user":
	case "assistant":
		if calls := o.Take("tool_calls"); !calls.IsZero() {
			calls.Each(maxListed, func(call decode.Value) {
				call.Object(func(o *decode.Object) { message.ToolCalls = append(message.ToolCalls, readCall(o)) })
			})
		}
		// The openai package's helpers keep their reading of the content beside it.
		o.Ignore("parsed")
	case "tool":
		message.ToolCallID = decode.Or(o.Take("tool_call_id").Text(), "")
	default:
		role.Fail("%q is not supported: use system, developer, user, assistant or tool", fault.Clip(message.Role))
	}
	if calls := o.Take("tool_calls"); !calls.IsZero() {
		calls.Fail("needs the role assistant")
	}
	if id := o.Take("tool_call_id"); !id.IsZero() {
		id.Fail("needs the role tool")
	}

	content := o.Take("content")
	if message.Role != "assistant" {
		content.Required()
	}
	if !content.IsList() {
		message.Content = decode.Or(content.Text(), "")
		return message
	}
	var thought []string
	content.Each(predict.MaxMessages, func(part decode.Value) {
		part.Object(func(o *decode.Object) {
			if message.Role == "assistant" && o.Peek("type").Equals(`"thinking"`) {
				thought = append(thought, readThinking(o)...)
			} else {
				message.Parts = append(message.Parts, readTextPart(o))
			}
		})
	})
	// vLLM joins parts the same way.
	message.Content = strings.Join(message.Parts, "\n")
	if thought := strings.Join(thought, ""); message.Reasoning == "" {
		message.Reasoning = thought
	} else if thought != "" && thought != message.Reasoning {
		content.Fail("has a thinking part that differs from the message's reasoning")
	}
	return message
}

func readTextPart(o *decode.Object) string {
	kind := o.Require("type")
	switch name := decode.Or(kind.Text(), ""); name {
	case "text":
	case "thinking":
		kind.Fail("thinking is supported only in an assistant's message")
	default:
		kind.Fail("%q is not supported: the model reads only text", fault.Clip(name))
	}
	return decode.Or(o.Require("text").Text(), "")
}

// readThinking reads Mistral's thinking chunk, which holds a text or a list of text parts.
func readThinking(o *decode.Object) (texts []string) {
	o.Ignore("type")
	if closed := o.Take("closed"); !decode.Or(closed.Bool(), true) {
		closed.Fail("must be true: to leave a thought open, write its opening tag into the content, and set continue_final_message")
	}
	thinking := o.Require("thinking")
	if !thinking.IsList() {
		return []string{decode.Or(thinking.Text(), "")}
	}
	thinking.Each(predict.MaxMessages, func(part decode.Value) {
		part.Object(func(o *decode.Object) { texts = append(texts, readTextPart(o)) })
	})
	return texts
}
