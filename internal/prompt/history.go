package prompt

import (
	"slices"
	"strings"
)

// history is a chat's messages, as truncation sees them.
type history struct {
	system, turns []Message
	// question is the place of the last user message in turns, or else their number.
	question int
}

func newHistory(messages []Message) history {
	opening := systemCount(messages)
	h := history{system: messages[:opening], turns: messages[opening:], question: len(messages) - opening}
	for i, m := range slices.Backward(h.turns) {
		if m.Role == roleUser {
			h.question = i
			break
		}
	}
	return h
}

// from returns what a cut at start leaves. The last user message stays even if the cut is in the calls after it.
func (h history) from(start int) []Message {
	if start <= h.question {
		return slices.Concat(h.system, h.turns[start:])
	}
	return slices.Concat(h.system, h.turns[h.question:h.question+1], h.turns[start:])
}

// starts lists where the turns may be made to start: at their beginning, at each user
// message, and after the last of those at each further round of calls. Without a user
// message it is anywhere. None lies between a call and its result.
func (h history) starts() []int {
	starts, hasUser := []int{0}, h.question < len(h.turns)
	var callers map[string]int // the place of each id's latest call
	for i, m := range h.turns {
		isRound := hasCalls(m) && i > h.question && h.turns[i-1].Role == roleTool
		if i > 0 && (m.Role == roleUser || isRound || !hasUser && m.Role != roleTool) {
			starts = append(starts, i)
		}
		for _, call := range m.ToolCalls {
			if callers == nil {
				callers = map[string]int{}
			}
			callers[call.ID] = i
		}
		if caller, answers := callers[m.ToolCallID]; answers && m.Role == roleTool {
			after, _ := slices.BinarySearch(starts, caller+1)
			starts = starts[:after]
		}
	}
	return starts
}

// markupBytes is a generous allowance for what a template writes around a message or a call.
const markupBytes = 64

// typicalTokens guesses what messages take, without tokenizing them.
func typicalTokens(messages []Message) int {
	return (chatBytes(messages)-markupBytes*len(messages))/typicalTokenBytes + typicalMarkupTokens*len(messages)
}

// chatBytes counts each message's markup too, so that empty ones add up.
func chatBytes(messages []Message) int {
	total := markupBytes * len(messages)
	for i := range messages {
		m := &messages[i]
		total += len(m.Content) + len(m.Name) + len(m.Reasoning) + len(m.ToolCallID) + markupBytes*len(m.Parts)
		for _, call := range m.ToolCalls {
			total += markupBytes + len(call.ID) + len(call.Name) + len(call.Arguments)
		}
	}
	return total
}

// valuesMemory is about the most that a JSON text takes as a template's values, besides
// the copies of its strings.
func valuesMemory(json string) int {
	const bytesPerValue = 160
	return bytesPerValue * (strings.Count(json, ",") + strings.Count(json, ":") + strings.Count(json, "["))
}

// renderingMemory is about the most that rendering takes, for as much of a chat as may be kept.
func renderingMemory(chat *Chat, tools string) int {
	// A template copies each message a few times. JSON grows more as it becomes values.
	const renderingCopies, variablesCopies = 12, 64
	values := 0
	for i := range chat.Messages {
		m := &chat.Messages[i]
		for _, call := range m.ToolCalls {
			values += valuesMemory(call.Arguments)
		}
		// Mistral's older formats read a result that is JSON.
		if m.Role == roleTool && strings.IndexAny(strings.TrimSpace(m.Content), "{[") == 0 {
			values += valuesMemory(m.Content)
		}
	}
	return renderingCopies*(min(chatBytes(chat.Messages), maxRenderedBytes)+len(tools)) + valuesMemory(tools) +
		min(values, variablesCopies*maxRenderedBytes) + variablesCopies*len(chat.Variables)
}

// guessCut estimates which of starts is the first whose turns fit in room.
func (e *encoder) guessCut(turns []Message, starts []int, room int) int {
	end := len(turns)
	for cut, start := range slices.Backward(starts) {
		if room -= e.estimate(turns[start:end], room); room < 0 {
			return cut + 1
		}
		end = start
	}
	return 0
}

// estimate returns about how many tokens messages take, or some number over limit.
func (e *encoder) estimate(messages []Message, limit int) (tokens int) {
	if chatBytes(messages) > maxRenderedBytes {
		return limit + 1
	}
	add := func(words text) {
		if tokens <= limit {
			tokens += len(e.measureStart(words, limit-tokens).ids) + typicalMarkupTokens
		}
	}
	for _, m := range messages {
		add(text{}.with(m.ToolCallID, false).with(m.Content, false))
		for _, call := range m.ToolCalls {
			add(text{}.with(call.ID, false).with(call.Name, false).with(call.Arguments, false))
		}
	}
	return tokens
}
