package prompt

import (
	"context"
	"slices"
	"strings"
)

// probeTool is what a probing chat offers, if it offers any.
var probeTool = Tool{Name: "tool" + probeMarker}

// probeCalls finds how a template must be given calls and results, and what it shows
// of them. A chat is to begin with opening, and takes judges its outline.
func (r *renderer) probeCalls(opening []string, takes func(roles ...string) bool) {
	try := func(f toolForms) toolForms {
		r.shapes.toolForms = f
		f.calls, _ = r.keepsAll(r.outline(append(opening, roleUser, roleCalling)...))
		round := []string{roleUser, roleAssistant, roleTool}
		if f.calls {
			round[1] = roleCalling
		}
		_, _ = r.probeContent(roleTool, append(opening, round...)...)
		f.results = takes(round...)
		return f
	}
	best := try(toolForms{})
	// Each bit is one of the three needs, so the fewest come first.
	for needs := 1; needs < 8 && (!best.calls || !best.results); needs++ {
		f := try(toolForms{shortIDs: needs&1 != 0, noneContent: needs&2 != 0, namedResults: needs&4 != 0})
		if f.calls && !best.calls || f.calls == best.calls && f.results && !best.results {
			best = f
		}
	}
	if r.shapes.toolForms = try(best); !best.calls {
		return
	}
	one := r.outline(append(opening, roleUser, roleCalling)...)
	two := slices.Clone(one)
	two[len(two)-1].ToolCalls = make([]ToolCall, 2)
	r.shapes.parallel, _ = r.keepsAll(r.shapes.paired(two))

	const words, name = "words" + probeMarker, "name" + probeMarker
	calling := &one[len(one)-1]
	calling.Content, calling.ToolCalls[0].Name, r.shapes.takesWords = words, name, true
	written := r.written(one)
	r.shapes.takesWords = strings.Contains(written, name)
	r.shapes.showsWords = r.shapes.takesWords && strings.Contains(written, words)
}

// ShowCalls returns how the template writes an assistant's turn with these calls, in a chat
// that offers their tools: from where the model would begin, to the end of the chat. It is
// false if the template shows no tools, or cannot show so many calls.
func (c *ChatTemplate) ShowCalls(calls []ToolCall) (turn string, ok bool) {
	const question = "question" + probeMarker
	chat := &Chat{Messages: []Message{{Role: roleUser, Content: question}}, AddGenerationPrompt: true}
	for _, call := range calls {
		if !slices.ContainsFunc(chat.Tools, func(t Tool) bool { return t.Name == call.Name }) {
			chat.Tools = append(chat.Tools, Tool{Name: call.Name})
		}
	}
	afterQuestion := func() (string, bool) {
		input, err := c.Format(context.Background(), chat, maxRenderedBytes)
		_, after, found := strings.Cut(input.Text, question)
		return after, err == nil && found
	}
	opening, prompted := afterQuestion()
	chat.Messages, chat.AddGenerationPrompt = append(chat.Messages, Message{Role: roleAssistant, ToolCalls: calls}), false
	turn, shown := afterQuestion()
	if !prompted || !shown {
		return "", false
	}
	// The prompt may end in a tag that a finished turn lacks, such as <think>.
	for !strings.HasPrefix(turn, opening) {
		opening = opening[:max(0, strings.LastIndexAny(opening, "<["))]
	}
	return turn[len(opening):], true
}
