package prompt

import (
	"slices"
	"strings"
)

const (
	roleSystem    = "system"
	roleDeveloper = "developer"
	roleUser      = "user"
	roleAssistant = "assistant"
	roleTool      = "tool"
)

// joiner stands between messages that have to become one.
const joiner = "\n\n"

// shapes says which chats a template renders without raising an exception or
// losing a message.
type shapes struct {
	system              bool // a system message first
	systemThenAssistant bool // and also when the assistant speaks last
	systemThenResult    bool // or a tool
	systemAlone         bool
	laterSystem         bool
	assistantFirst      bool
	repeatedRoles       bool
	developer           bool
	content             map[string]contentForm // by role
	thoughts            thoughtForm
	// tools says that it shows those that a chat offers.
	tools bool
	// partsWordsFromCalls says that calls cannot follow right after an assistant's message.
	partsWordsFromCalls bool
	// alternatesAroundCalls says that the user and the assistant must take turns as if
	// the calls and results were not there.
	alternatesAroundCalls bool
	toolForms
}

// thoughtForm says where a template looks for a message's thought.
type thoughtForm int

const (
	thoughtsUnseen    thoughtForm = iota
	thoughtsInFields              // reasoning_content, thinking or reasoning
	thoughtsInContent             // a part of the type thinking, as in Mistral's
)

// contentForm says how a template reads a message's content. Most take only a string.
type contentForm struct {
	takesParts bool // a list of several texts
	needsList  bool // it cannot take a string
}

// systemCount is the number of system messages that open a chat.
func systemCount(messages []Message) int {
	count := 0
	for count < len(messages) && (messages[count].Role == roleSystem || messages[count].Role == roleDeveloper) {
		count++
	}
	return count
}

// reshape returns a chat of the same words in a shape that the template takes.
func (s shapes) reshape(messages []Message) []Message {
	messages = slices.Clone(messages)
	opening := systemCount(messages)
	for i := range messages {
		m := &messages[i]
		if m.Role == roleDeveloper && !s.developer {
			m.Role = roleSystem
		}
		if m.Role == roleSystem && i >= opening && !s.laterSystem {
			m.Role = roleUser
		}
	}
	system, turns := messages[:opening], messages[opening:]
	if !s.laterSystem {
		system = s.joinRepeats(system)
	}
	if !s.repeatedRoles {
		turns = s.joinRepeats(turns)
	}
	// Templates write the tools into a user's turn, and some take the first message for that.
	lacksUser := len(turns) > 0 && (turns[0].Role == roleAssistant && !s.assistantFirst || hasCalls(turns[0])) ||
		s.tools && !slices.ContainsFunc(turns, func(m Message) bool { return m.Role == roleUser })
	if lacksUser {
		turns = slices.Concat([]Message{{Role: roleUser}}, turns)
	}
	if s.partsWordsFromCalls {
		turns = withUserBeforeCalls(turns)
	}
	if s.alternatesAroundCalls && slices.ContainsFunc(turns, isToolTurn) {
		turns = alternating(turns)
	}
	var keepsSystem bool
	switch {
	case len(turns) == 0:
		keepsSystem = s.systemAlone
	case turns[len(turns)-1].Role == roleAssistant:
		keepsSystem = s.systemThenAssistant
	case turns[len(turns)-1].Role == roleTool:
		keepsSystem = s.systemThenResult
	default:
		keepsSystem = s.system
	}
	if keepsSystem || len(system) == 0 {
		return slices.Concat(system, turns)
	}
	// A template that loses its system message only before the assistant's turn
	// is one that writes it into the last user message.
	host := slices.IndexFunc(turns, func(m Message) bool { return m.Role == roleUser })
	if host < 0 {
		host, turns = 0, slices.Concat([]Message{{Role: roleUser}}, turns)
	}
	for i := host; s.system && i < len(turns); i++ {
		if turns[i].Role == roleUser {
			host = i
		}
	}
	turns[host] = joined(turns[host], slices.Concat(system, turns[host:host+1]))
	return turns
}

// withUserBeforeCalls puts an empty user message between an assistant's words and its calls.
func withUserBeforeCalls(turns []Message) (result []Message) {
	for i, m := range turns {
		if i > 0 && hasCalls(m) && turns[i-1].Role == roleAssistant && !hasCalls(turns[i-1]) {
			result = append(result, Message{Role: roleUser})
		}
		result = append(result, m)
	}
	return result
}

// alternating gives the other speaker an empty message wherever only calls and results
// stand between two messages of one role.
func alternating(turns []Message) (result []Message) {
	spoke := -1 // the place in result of the last message that counts
	for _, m := range turns {
		if m.Role == roleUser || m.Role == roleAssistant && !hasCalls(m) {
			switch {
			case spoke < 0 || spoke == len(result)-1 || result[spoke].Role != m.Role:
			case m.Role == roleUser:
				result = append(result, Message{Role: roleAssistant})
			default:
				result = slices.Insert(result, spoke+1, Message{Role: roleUser})
			}
			spoke = len(result)
		}
		result = append(result, m)
	}
	return result
}

// joinRepeats leaves each result alone. Calls join only the words before them, and only
// if the template then shows those.
func (s shapes) joinRepeats(messages []Message) []Message {
	joins := func(a, b *Message) bool {
		return a.Role == b.Role && !isToolTurn(*a) && (s.showsWords || !hasCalls(*b))
	}
	result := make([]Message, 0, len(messages))
	for len(messages) > 0 {
		count := 1
		for count < len(messages) && joins(&messages[count-1], &messages[count]) {
			count++
		}
		result = append(result, joined(messages[0], messages[:count]))
		messages = messages[count:]
	}
	return result
}

// joined returns host with the words of all.
func joined(host Message, all []Message) Message {
	if len(all) == 1 {
		return host
	}
	last := all[len(all)-1]
	return Message{Role: host.Role, Name: host.Name, Content: joinContents(all), Reasoning: last.Reasoning, ToolCalls: last.ToolCalls}
}

func joinContents(messages []Message) string {
	var contents []string
	for _, m := range messages {
		if m.Content != "" {
			contents = append(contents, m.Content)
		}
	}
	return strings.Join(contents, joiner)
}
