package openai

import (
	"bora/internal/predict"
	"bora/internal/prompt"
)

// chatMessage is a reply's message, or a stream's delta.
type chatMessage struct {
	Role string `json:"role,omitempty"`
	// Content is a string, jsonNull, or nil to leave it out.
	Content any `json:"content,omitempty"`
	// vLLM's clients read the first of these, and DeepSeek's, SGLang's and llama.cpp's the second.
	Reasoning        string     `json:"reasoning,omitempty"`
	ReasoningContent string     `json:"reasoning_content,omitempty"`
	ToolCalls        []toolCall `json:"tool_calls,omitempty"`
}

var jsonNull any = (*string)(nil)

type toolCall struct {
	// Index is in a stream only, where a call's later deltas have no ID, Type or Name.
	Index    *int   `json:"index,omitempty"`
	ID       string `json:"id,omitempty"`
	Type     string `json:"type,omitempty"`
	Function struct {
		Name      string `json:"name,omitempty"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

func describeCall(call predict.ToolCallDelta) toolCall {
	out := toolCall{ID: call.ID}
	if out.Function.Name, out.Function.Arguments = call.Name, call.Arguments; call.Name != "" {
		out.Type = "function"
	}
	return out
}

// wholeCalls gives each call as one delta.
func wholeCalls(calls []prompt.ToolCall) (deltas []predict.ToolCallDelta) {
	for index, call := range calls {
		deltas = append(deltas, predict.ToolCallDelta{Index: index, ID: call.ID, Name: call.Name, Arguments: call.Arguments})
	}
	return deltas
}

// chatWriter gives the pieces of a request's choices the shapes that OpenAI's have.
type chatWriter struct {
	stream, offersTools bool
	// echoed and called have the indexes of the choices that have had their echo, and a call.
	echoed, called map[int]bool
}

// opening is a streamed choice's first delta. Its content is null if a call may follow, as that has none.
func (w chatWriter) opening() *chatMessage {
	if w.offersTools {
		return &chatMessage{Role: "assistant", Content: jsonNull}
	}
	return &chatMessage{Role: "assistant", Content: ""}
}

func (w chatWriter) message(p piece) *chatMessage {
	message := &chatMessage{Reasoning: p.reasoning, ReasoningContent: p.reasoning}
	for _, call := range p.calls {
		out := describeCall(call)
		if w.stream {
			out.Index = &call.Index
		}
		message.ToolCalls, w.called[p.index] = append(message.ToolCalls, out), true
	}
	if !w.echoed[p.index] {
		w.echoed[p.index], p.text = true, p.echo+p.text
	}
	switch {
	case p.text != "":
		message.Content = p.text
	case !w.stream && len(p.calls) > 0:
		message.Content = jsonNull
	case !w.stream, !w.offersTools && p.reasoning == "", p.finishReason != "" && !w.called[p.index]:
		message.Content = ""
	}
	if !w.stream {
		message.Role = "assistant"
	}
	return message
}

// chunks splits a streamed piece as OpenAI would send it: the thought, the text, each call's
// name, its arguments, and after a call the end by itself. Clients count on that, since they
// take a part for complete when the next begins. The last chunk has the tokens.
func (w chatWriter) chunks(p piece) (parts []piece) {
	add := func(part piece) {
		part.index, part.echo = p.index, p.echo
		parts = append(parts, part)
	}
	if p.reasoning != "" {
		add(piece{reasoning: p.reasoning})
	}
	if p.text != "" {
		add(piece{text: p.text})
	}
	for _, call := range p.calls {
		if call.Name != "" {
			add(piece{calls: []predict.ToolCallDelta{{Index: call.Index, ID: call.ID, Name: call.Name}}})
		}
		if call.Arguments != "" {
			add(piece{calls: []predict.ToolCallDelta{{Index: call.Index, Arguments: call.Arguments}}})
		}
	}
	if len(parts) == 0 || len(p.calls) > 0 && p.finishReason != "" {
		add(piece{})
	}
	last := &parts[len(parts)-1]
	last.tokens, last.finishReason, last.scored = p.tokens, p.finishReason, p.scored
	return parts
}
