package prompt

import (
	"fmt"
	"slices"
	"strings"
)

// keepsAll renders a chat with these roles, each of whose messages has two parts
// that are numbers, and reports whether every number came out, and no list.
func (r *renderer) keepsAll(roles ...string) (bool, error) {
	const marker, digits = "731059", 7
	messages, missing := make([]Message, len(roles)), map[string]bool{}
	for i, role := range roles {
		var parts []string
		for part := range 2 {
			number := fmt.Sprintf("%0*d", digits, 2*i+part)
			parts, missing[number] = append(parts, marker+number+"."), true
		}
		messages[i] = Message{Role: role, Content: strings.Join(parts, " "), Parts: parts}
	}
	output, err := r.run(messages, false, "")
	whole := output.String()
	for after := range strings.SplitSeq(whole, marker) {
		delete(missing, after[:min(digits, len(after))])
	}
	printsList := strings.Contains(whole, "'text': '"+marker) || strings.Contains(whole, `"text": "`+marker)
	return len(missing) == 0 && !printsList, err
}

// needsReshaping says that the template would refuse messages as they are,
// or lose one where it may not.
func (r *renderer) needsReshaping(messages []Message, mayLose bool) bool {
	alike := func(a, b Message) bool { return a.Role == b.Role && a.Content == b.Content }
	if slices.EqualFunc(r.shapes.reshape(messages), messages, alike) {
		return false
	}
	roles := make([]string, len(messages))
	for i, m := range messages {
		roles[i] = m.Role
	}
	// A template that does not know a role may still print it.
	if !r.shapes.developer && slices.Contains(roles, roleDeveloper) {
		return true
	}
	keptAll, err := r.keepsAll(roles...)
	return err != nil || !keptAll && !mayLose
}

// probe learns a template's shapes from a few short chats.
func (r *renderer) probe(namesDeveloper bool) (shapes, error) {
	r.shapes.content = map[string]contentForm{}
	var opening []string
	verbatim, err := r.probeContent(roleUser, roleUser)
	if err != nil { // some insist on a system message
		opening = []string{roleSystem}
		if verbatim, _ = r.probeContent(roleUser, roleSystem, roleUser); !verbatim {
			return shapes{}, err
		}
	}
	_, _ = r.probeContent(roleSystem, roleSystem, roleUser)
	_, _ = r.probeContent(roleDeveloper, roleDeveloper, roleUser)
	_, _ = r.probeContent(roleAssistant, append(opening, roleUser, roleAssistant, roleUser)...)
	_, _ = r.probeContent(roleTool, append(opening, roleUser, roleAssistant, roleTool)...)
	takes := func(roles ...string) bool {
		if roles[0] != roleSystem {
			roles = slices.Concat(opening, roles)
		}
		// A template that loses even a lone message rewrites content, so that only
		// its exceptions tell.
		keptAll, err := r.keepsAll(roles...)
		return err == nil && (keptAll || !verbatim)
	}
	return shapes{
		system:              takes(roleSystem, roleUser),
		systemThenAssistant: takes(roleSystem, roleUser, roleAssistant),
		systemAlone:         takes(roleSystem),
		laterSystem:         takes(roleSystem, roleUser, roleAssistant, roleSystem, roleUser),
		assistantFirst:      takes(roleAssistant, roleUser),
		repeatedRoles:       takes(roleUser, roleUser, roleAssistant, roleAssistant, roleUser),
		developer:           namesDeveloper && takes(roleDeveloper, roleUser),
		content:             r.shapes.content,
	}, nil
}

// writtenMarkup returns what the template itself writes in a few short chats. That
// shows the tokens which it builds from pieces, as in '<|' + role + '|>'.
func (r *renderer) writtenMarkup() (written []string) {
	for _, roles := range [][]string{
		{roleUser, roleAssistant, roleUser}, {roleSystem, roleUser, roleAssistant}, {roleSystem, roleUser},
		{roleDeveloper, roleUser}, {roleUser, roleAssistant, roleTool},
	} {
		messages := make([]Message, len(roles))
		for i, role := range roles {
			messages[i] = Message{Role: role, Content: "."}
		}
		output, _ := r.run(messages, true, "") // it need not take every role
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
		return r.keepsAll(chat...)
	}
	asString, _ := try(contentForm{})
	asList, _ := try(contentForm{needsList: true})
	asParts, _ := try(contentForm{takesParts: true})
	return try(contentForm{takesParts: asParts, needsList: asList && !asString})
}
