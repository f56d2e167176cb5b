// Package prompt turns conversations into model input: the formatter, chat
// templates and truncation. Everything here is safe for concurrent use.
package prompt

import (
	"context"
	"encoding/json"
	"time"
)

// Conversation is a chat as a chat product holds it.
type Conversation struct {
	Memory      string `json:"memory"`
	Prompt      string `json:"prompt"`
	BotName     string `json:"bot_name"`
	UserName    string `json:"user_name"`
	ChatHistory []Turn `json:"chat_history"`
}

// Turn is one message of a Conversation.
type Turn struct {
	Sender  string `json:"sender"`
	Message string `json:"message"`
}

// FormatterSettings say how a Conversation becomes text. A nil field is unset;
// an empty template is a value.
type FormatterSettings struct {
	MemoryTemplate    *string `json:"memory_template,omitempty"`
	PromptTemplate    *string `json:"prompt_template,omitempty"`
	BotTemplate       *string `json:"bot_template,omitempty"`
	UserTemplate      *string `json:"user_template,omitempty"`
	ResponseTemplate  *string `json:"response_template,omitempty"`
	TruncateByMessage *bool   `json:"truncate_by_message,omitempty"`
	TruncateStep      *int    `json:"truncate_step,omitempty"`
}

// Chat is an OpenAI-style chat, to be rendered by the checkpoint's template.
type Chat struct {
	Messages []Message
	// Tools are what the model may call.
	Tools []Tool
	// AddGenerationPrompt ends the input with the opening of an assistant turn.
	AddGenerationPrompt bool
	// ContinueFinalMessage leaves the last message open, for the model to go on.
	ContinueFinalMessage bool
	// AddSpecialTokens adds the tokenizer's BOS where the template writes none.
	AddSpecialTokens bool
	// Variables is chat_template_kwargs: a JSON object, or empty. Its strings
	// are a user's text.
	Variables json.RawMessage
	// TruncateStep is the formatter's truncate_step.
	TruncateStep int
	// Time, unless zero, is what the template takes for now.
	Time time.Time
}

// WithStep returns a copy of the chat with that TruncateStep.
func (c Chat) WithStep(step int) *Chat {
	c.TruncateStep = step
	return &c
}

// ChatFormatter renders a chat with a checkpoint's template, in at most maxTokens.
type ChatFormatter func(ctx context.Context, chat *Chat, maxTokens int) (Input, error)

// Message is one message of a Chat.
type Message struct {
	Role    string
	Content string
	// Parts, unless nil, are the texts of a content that came as a list. Content
	// is then what they join to, for templates that take no list.
	Parts []string
	// Name and Reasoning reach the template, as name and reasoning_content, unless empty.
	Name, Reasoning string
	// ToolCalls are an assistant's, and ToolCallID says which of them a tool's message answers.
	ToolCalls  []ToolCall
	ToolCallID string
}

// Tool is a function that a Chat offers.
type Tool struct {
	Name string
	// Parameters is the JSON Schema of its arguments, or empty.
	Parameters json.RawMessage
	// JSON is the whole {"type": "function", "function": {...}}, with its keys in the
	// client's order. It is what the template gets.
	JSON json.RawMessage
}

// ToolCall is an assistant's use of a Tool.
type ToolCall struct {
	ID, Name string
	// Arguments is JSON text.
	Arguments string
}
