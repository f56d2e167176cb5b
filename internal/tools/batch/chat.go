package batch

import (
	"encoding/json"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/structpb"

	borav1 "bora/proto/bora/v1"
)

// messageKeys hold a message's words, in one format or another.
var messageKeys = []string{"content", "value", "text", "message", "parts", "refusal", "function_call", "image", "images", "audio"}

// takeChat reads the messages under key, and what OpenAI's requests and TRL's data sets have beside them.
func takeChat(line *object, key string) *borav1.Chat {
	chat := &borav1.Chat{ChatTemplateKwargs: &structpb.Struct{}}
	line.each(key, func(o *object) { chat.Messages = append(chat.Messages, readMessage(o)) })
	var system []string
	// Data sets often repeat the system message in a column.
	var opening string
	if len(chat.Messages) > 0 && slices.Contains([]string{"system", "developer"}, chat.Messages[0].GetRole()) {
		opening = chat.Messages[0].GetContent()
	}
	for _, key := range []string{"system", "system_prompt", "memory"} {
		text := takeContent(line, key)
		if text != "" && text != opening && !slices.Contains(system, text) {
			system = append(system, text)
		}
	}
	if system != nil {
		chat.Messages = slices.Insert(chat.Messages, 0, &borav1.Message{Role: "system", Content: strings.Join(system, "\n\n")})
	}
	takeMessage(line, variablesKey, chat.ChatTemplateKwargs)
	line.take("add_generation_prompt", &chat.AddGenerationPrompt)
	line.take("continue_final_message", &chat.ContinueFinalMessage)
	line.take("add_special_tokens", &chat.AddSpecialTokens)
	takeTools(line, chat)
	return chat
}

func readMessage(o *object) *borav1.Message {
	m := &borav1.Message{}
	o.require("role", &m.Role)
	o.take("name", &m.Name)
	o.take("tool_call_id", &m.ToolCallId)
	for _, key := range []string{"thinking", "reasoning", "reasoning_content"} {
		if !o.isEmpty(key) {
			o.take(key, &m.ReasoningContent)
		}
	}
	o.each("tool_calls", func(o *object) {
		call := &borav1.ToolCall{}
		o.take("id", &call.Id)
		readFunction(o, func(function *object) {
			function.require("name", &call.Name)
			call.Arguments = takeJSON(function, "arguments")
		})
		m.ToolCalls = append(m.ToolCalls, call)
	})
	hasContent := o.has("content")
	m.Content = takeContent(o, "content")
	if o.refuseUnread(messageKeys, m.Content); !hasContent && m.Role != "assistant" {
		o.failAt("content", "is missing")
	}
	return m
}

// takeContent joins text parts as the OpenAI routes do.
func takeContent(o *object, key string) (text string) {
	if !o.isList(key) {
		o.take(key, &text)
		return text
	}
	var parts []string
	o.each(key, func(part *object) {
		var kind string
		if part.require("type", &kind); kind != "text" {
			part.failAt("type", "%.40q is not supported: the model reads only text", kind)
		}
		part.require("text", &text)
		parts = append(parts, text)
	})
	return strings.Join(parts, "\n")
}

// takeJSON reads a value, or a string that holds one. Either keeps its keys' order.
func takeJSON(o *object, key string) (text string) {
	if o.isString(key) {
		o.take(key, &text)
		return text
	}
	var written json.RawMessage
	o.take(key, &written)
	return string(written)
}

// readFunction hands read the function of a tool, a call or a choice.
func readFunction(o *object, read func(*object)) {
	kind := "function"
	if o.take("type", &kind); kind != "function" {
		o.failAt("type", "%.40q is not supported: use function", kind)
	}
	if !o.within("function", read) {
		o.failAt("function", "is missing")
	}
}

func takeTools(line *object, chat *borav1.Chat) {
	// TRL's data sets have the list as a string, since its types vary.
	if line.isString("tools") && !line.isEmpty("tools") {
		if tools := json.RawMessage(takeJSON(line, "tools")); json.Valid(tools) {
			line.fields["tools"] = tools
		} else {
			line.failAt("tools", "is a string that does not hold JSON")
		}
	}
	if !line.isEmpty("tools") {
		// The template gets each as it was written, as on the OpenAI routes.
		var definitions []json.RawMessage
		_ = json.Unmarshal(line.fields["tools"], &definitions) // line.each reports any fault, below.
		line.each("tools", func(o *object) {
			tool := &borav1.Tool{}
			if o.has("type") && len(chat.Tools) < len(definitions) {
				tool.Definition = string(definitions[len(chat.Tools)])
			} else {
				tool.Definition = `{"type":"function","function":` + string(o.fields["function"]) + "}"
			}
			readFunction(o, func(function *object) {
				function.require("name", &tool.Name)
				tool.Parameters = takeJSON(function, "parameters")
			})
			chat.Tools = append(chat.Tools, tool)
		})
	}
	line.take("parallel_tool_calls", &chat.ParallelToolCalls)
	if line.isString("tool_choice") {
		line.take("tool_choice", &chat.ToolChoice)
	}
	line.within("tool_choice", func(choice *object) {
		readFunction(choice, func(function *object) { function.require("name", &chat.RequiredTool) })
	})
}
