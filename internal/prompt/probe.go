package prompt

import (
	"fmt"
	"slices"
	"strings"
)

const (
	// probeMarker is in no template's own words.
	probeMarker = "731059"
	// roleCalling stands, in an outline's roles, for an assistant's message with a call.
	roleCalling = "calling"
)

// outline returns a chat of empty messages.
func (r *renderer) outline(roles ...string) []Message {
	messages := make([]Message, len(roles))
	for i, role := range roles {
		if messages[i].Role = role; role == roleCalling {
			// Its id is too short for a template that checks ids in any way.
			messages[i] = Message{Role: roleAssistant, ToolCalls: []ToolCall{{ID: "c", Name: probeTool.Name}}}
		}
	}
	return r.shapes.paired(messages)
}

// written is the template's text for a probing chat, or empty if it fails.
func (r *renderer) written(messages []Message) string {
	output, _ := r.run(messages, r.probingTools, false, "")
	return output.String()
}

// keepsAll renders a chat of the same roles and calls as outline, with numbers for
// names and arguments, and two parts that are numbers for each other content. It
// reports whether every number came out, the tool if one is offered, and no list.
func (r *renderer) keepsAll(outline []Message) (bool, error) {
	const digits = 7
	messages, missing := make([]Message, len(outline)), map[string]bool{}
	next := func() string {
		number := fmt.Sprintf("%0*d", digits, len(missing))
		missing[number] = true
		return probeMarker + number
	}
	for i, m := range outline {
		numbered := &messages[i]
		numbered.Role = m.Role
		for _, call := range m.ToolCalls {
			numbered.ToolCalls = append(numbered.ToolCalls, ToolCall{ID: call.ID, Name: "f" + next(), Arguments: `{"a": "` + next() + `"}`})
		}
		if !hasCalls(m) {
			numbered.Parts = []string{next() + ".", next() + "."}
			numbered.Content = strings.Join(numbered.Parts, " ")
		}
		if m.Role == roleTool {
			numbered.Name, numbered.ToolCallID = m.Name, m.ToolCallID
		}
	}
	output, err := r.run(messages, r.probingTools, false, "")
	whole := output.String()
	for after := range strings.SplitSeq(whole, probeMarker) {
		delete(missing, after[:min(digits, len(after))])
	}
	return len(missing) == 0 && !printsList(whole) && (len(r.chat.Tools) == 0 || strings.Contains(whole, probeTool.Name)), err
}

// printsList says that a template has written a content's parts as a value.
func printsList(output string) bool {
	return strings.Contains(output, "'text': '"+probeMarker) || strings.Contains(output, `"text": "`+probeMarker)
}

// needsReshaping says that the template would refuse messages as they are,
// or lose one where it may not.
func (r *renderer) needsReshaping(messages []Message, mayLose bool) bool {
	alike := func(a, b Message) bool { return a.Role == b.Role && a.Content == b.Content }
	if slices.EqualFunc(r.shapes.reshape(messages), messages, alike) {
		return false
	}
	// A template that does not know a role may still print it.
	if !r.shapes.developer && slices.ContainsFunc(messages, func(m Message) bool { return m.Role == roleDeveloper }) {
		return true
	}
	keptAll, err := r.keepsAll(messages)
	return err != nil || !keptAll && !mayLose
}

// probe learns a template's shapes from a few short chats.
func (r *renderer) probe(namesDeveloper bool) error {
	s := &r.shapes
	s.content = map[string]contentForm{}
	var opening []string
	verbatim, err := r.probeContent(roleUser, roleUser)
	if err != nil { // some insist on a system message
		opening = []string{roleSystem}
		if verbatim, _ = r.probeContent(roleUser, roleSystem, roleUser); !verbatim {
			return err
		}
	}
	_, _ = r.probeContent(roleSystem, roleSystem, roleUser)
	_, _ = r.probeContent(roleDeveloper, roleDeveloper, roleUser)
	_, _ = r.probeContent(roleAssistant, append(opening, roleUser, roleAssistant, roleUser)...)
	takes := func(roles ...string) bool {
		if roles[0] != roleSystem {
			roles = slices.Concat(opening, roles)
		}
		// A template that loses even a lone message rewrites content, so that only
		// its exceptions tell.
		keptAll, err := r.keepsAll(r.outline(roles...))
		return err == nil && (keptAll || !verbatim)
	}
	s.system = takes(roleSystem, roleUser)
	s.systemThenAssistant = takes(roleSystem, roleUser, roleAssistant)
	s.systemAlone = takes(roleSystem)
	s.laterSystem = takes(roleSystem, roleUser, roleAssistant, roleSystem, roleUser)
	s.assistantFirst = takes(roleAssistant, roleUser)
	s.repeatedRoles = takes(roleUser, roleUser, roleAssistant, roleAssistant, roleUser)
	s.developer = namesDeveloper && takes(roleDeveloper, roleUser)
	s.tools = strings.Contains(r.written(r.outline(append(opening, roleUser)...)), probeTool.Name)

	r.probeCalls(opening, takes)
	s.systemThenResult = s.system
	if s.calls && s.results {
		s.systemThenResult = takes(roleSystem, roleUser, roleCalling, roleTool)
		s.partsWordsFromCalls = !takes(roleUser, roleAssistant, roleCalling)
		_, err := r.keepsAll(r.outline(append(opening, roleUser, roleCalling, roleTool, roleUser)...))
		s.alternatesAroundCalls = err != nil
	}
	r.probeThoughts(opening)
	return nil
}

// probeThoughts finds the form in which a template reads a thought. Some show one
// only before a call.
func (r *renderer) probeThoughts(opening []string) {
	const thought = "thought" + probeMarker
	for _, r.shapes.thoughts = range []thoughtForm{thoughtsInFields, thoughtsInContent} {
		for _, role := range []string{roleAssistant, roleCalling} {
			messages := r.outline(append(opening, roleUser, role)...)
			for i := range messages {
				if !hasCalls(messages[i]) {
					messages[i].Content = probeMarker
				}
			}
			messages[len(messages)-1].Reasoning = thought
			if output := r.written(messages); strings.Contains(output, thought) && !strings.Contains(output, "'thinking': '") && !strings.Contains(output, `"thinking": "`) {
				return
			}
		}
	}
	r.shapes.thoughts = thoughtsUnseen
}

// writtenMarkup returns what the template itself writes in a few short chats. That
// shows the tokens which it builds from pieces, as in '<|' + role + '|>'.
func (r *renderer) writtenMarkup() (written []string) {
	for _, roles := range [][]string{
		{roleUser, roleAssistant, roleUser}, {roleSystem, roleUser, roleAssistant}, {roleSystem, roleUser},
		{roleDeveloper, roleUser}, {roleUser, roleAssistant, roleTool}, {roleUser, roleCalling, roleTool},
	} {
		messages := r.outline(roles...)
		for i := range messages {
			messages[i].Content = "."
		}
		output, _ := r.run(messages, r.probingTools, true, "") // it need not take every role
		for _, segment := range output {
			if segment.Trusted {
				written = append(written, segment.Text)
			}
		}
	}
	return written
}

// probeContent finds the form of one role's content, in a chat whose other roles'
// are known. It returns what keepsAll does with that form.
func (r *renderer) probeContent(role string, chat ...string) (bool, error) {
	try := func(form contentForm) (bool, error) {
		r.shapes.content[role] = form
		return r.keepsAll(r.outline(chat...))
	}
	asString, _ := try(contentForm{})
	asList, _ := try(contentForm{needsList: true})
	asParts, _ := try(contentForm{takesParts: true})
	return try(contentForm{takesParts: asParts, needsList: asList && !asString})
}
