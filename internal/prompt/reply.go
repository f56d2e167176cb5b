package prompt

import (
	"cmp"
	"slices"
	"strings"
)

// Reply is a candidate, as a scorer is to see it.
type Reply struct {
	// Text is the answer, without the thought and the calls.
	Text, Reasoning string
	// The last call's arguments may be unfinished.
	ToolCalls []ToolCall
}

// Replies makes a Reply of each text.
func Replies(texts ...string) []Reply {
	replies := make([]Reply, len(texts))
	for i, text := range texts {
		replies[i].Text = text
	}
	return replies
}

// PlainText is the answer, and then each call on a line of its own, as name(arguments).
func (r Reply) PlainText() string {
	if len(r.ToolCalls) == 0 {
		return r.Text
	}
	var lines []string
	if r.Text != "" {
		lines = append(lines, r.Text)
	}
	for _, call := range r.ToolCalls {
		// As the assistant's words, a tag in the arguments would open a thought.
		lines = append(lines, thoughtTag.ReplaceAllStringFunc(call.Name+"("+call.arguments()+")", spaced))
	}
	return strings.Join(lines, "\n")
}

// PlainTexts has the PlainText of each reply.
func PlainTexts(replies []Reply) []string {
	texts := make([]string, len(replies))
	for i, reply := range replies {
		texts[i] = reply.PlainText()
	}
	return texts
}

func (r Reply) bytes() int {
	return chatBytes([]Message{{Content: r.Text, Reasoning: r.Reasoning, ToolCalls: r.ToolCalls}}) - chatBytes([]Message{{}})
}

// extended returns messages with a reply at the end of the last.
func extended(messages []Message, more Reply) []Message {
	if more.bytes() == 0 {
		return messages
	}
	messages = slices.Clone(messages)
	last := &messages[len(messages)-1]
	last.Content += more.Text
	last.Reasoning += more.Reasoning
	last.ToolCalls = slices.Concat(last.ToolCalls, more.ToolCalls)
	if last.Parts = slices.Clone(last.Parts); len(last.Parts) > 0 {
		last.Parts[len(last.Parts)-1] += more.Text
	}
	return messages
}

// withPlainCalls returns messages for a template that cannot show calls or results. A call
// is then among the assistant's words, and a result is the user's.
func withPlainCalls(messages []Message) []Message {
	messages = slices.Clone(messages)
	names := map[string]string{}
	for i, m := range messages {
		for _, call := range m.ToolCalls {
			names[call.ID] = call.Name
		}
		if hasCalls(m) {
			messages[i] = Message{Role: m.Role, Name: m.Name, Reasoning: m.Reasoning, Content: Reply{Text: m.Content, ToolCalls: m.ToolCalls}.PlainText()}
		} else if m.Role == roleTool {
			messages[i] = Message{Role: roleUser, Content: "Result of " + cmp.Or(names[m.ToolCallID], m.Name, "the tool") + ": " + m.Content}
		}
	}
	return messages
}
