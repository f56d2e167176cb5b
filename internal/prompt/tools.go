package prompt

import (
	"cmp"
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"bora/internal/prompt/jinja"
)

const (
	toolsField    = "tools"
	maxToolsBytes = 1 << 20
)

// toolForms says what a template can show of calls and results, and how it must be given them.
type toolForms struct {
	calls, results bool
	parallel       bool // several calls in one message
	// Beside its calls, an assistant's words may be refused or displace the calls, may
	// be left out, or may be shown.
	takesWords, showsWords bool

	shortIDs     bool // ids must be as in Mistral's formats
	noneContent  bool // beside calls, an empty content must be none
	namedResults bool // a result must have its tool's name
}

func hasCalls(m Message) bool { return len(m.ToolCalls) > 0 }

// isToolTurn says that a message has calls or is a result.
func isToolTurn(m Message) bool { return hasCalls(m) || m.Role == roleTool }

func (c *Chat) usesTools() bool {
	return len(c.Tools) > 0 || slices.ContainsFunc(c.Messages, isToolTurn)
}

// checkCalls refuses what no template could be given. i is the message's place.
func checkCalls(i int, m Message) error {
	switch {
	case hasCalls(m) && m.Role != roleAssistant:
		return errorf(fmt.Sprintf("messages[%d].tool_calls", i), "only an assistant's message can have them")
	case !isWord(m.ToolCallID):
		return errorf(fmt.Sprintf("messages[%d].tool_call_id", i), notAWord)
	}
	for n, call := range m.ToolCalls {
		field := func(name string) string { return fmt.Sprintf("messages[%d].tool_calls[%d].%s", i, n, name) }
		switch arguments := call.arguments(); {
		case !isWord(call.ID):
			return errorf(field("id"), notAWord)
		case call.Name == "":
			return errorf(field("function.name"), "must not be empty")
		case !isWord(call.Name):
			return errorf(field("function.name"), notAWord)
		case !utf8.ValidString(arguments) || !json.Valid([]byte(arguments)) && !isCutShort(arguments):
			return errorf(field("function.arguments"), "is not valid JSON")
		case arguments[0] != '{':
			return errorf(field("function.arguments"), "must be a JSON object")
		}
	}
	return nil
}

// isCutShort says that text is the start of a JSON value, as a call's arguments are in a reply
// that met its length. Clients send such a reply back as it is.
func isCutShort(text string) bool {
	return errors.Is(json.NewDecoder(strings.NewReader(text)).Decode(new(json.RawMessage)), io.ErrUnexpectedEOF)
}

const notAWord = "must be UTF-8 without quotation marks, backslashes or control characters"

// isWord says that s stays inside the quotation marks between which templates write a
// name or an id, unescaped.
func isWord(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return r == '"' || r == '\\' || unicode.IsControl(r) })
}

// arguments takes what clients send for no arguments as an empty object.
func (c ToolCall) arguments() string {
	if arguments := strings.Trim(c.Arguments, " \t\r\n"); arguments != "" && arguments != "null" {
		return arguments
	}
	return "{}"
}

// check refuses the first of a chat's calls or results that the template would refuse or drop.
func (f toolForms) check(messages []Message) error {
	for i, m := range messages {
		switch {
		case hasCalls(m) && !f.calls:
			return errorf(fmt.Sprintf("messages[%d].tool_calls", i), "the chat template cannot show tool calls")
		case len(m.ToolCalls) > 1 && !f.parallel:
			return errorf(fmt.Sprintf("messages[%d].tool_calls", i), "the chat template can show only one call in a message, not %d", len(m.ToolCalls))
		case m.Role == roleTool && !f.results:
			return errorf(fmt.Sprintf("messages[%d].role", i), "the chat template cannot show a tool's result")
		}
	}
	return nil
}

// paired returns messages in which every call has an id that the template takes, and its
// result the same. A result without an id answers the call at its own place. No id depends
// on later messages, so a growing chat stays in the prefix cache.
func (f toolForms) paired(messages []Message) []Message {
	if !slices.ContainsFunc(messages, isToolTurn) {
		return messages
	}
	messages = slices.Clone(messages)
	id := func(given string) string { return given }
	if f.shortIDs {
		id = shortener()
	}
	names := map[string]string{}
	var unanswered []ToolCall
	for i := range messages {
		m := &messages[i]
		if hasCalls(*m) {
			m.ToolCalls = slices.Clone(m.ToolCalls)
			for n := range m.ToolCalls {
				call := &m.ToolCalls[n]
				if call.ID == "" {
					call.ID = fmt.Sprintf("call_%d_%d", i, n)
				}
				call.ID = id(call.ID)
				names[call.ID] = call.Name
			}
			unanswered = m.ToolCalls
		}
		if m.Role != roleTool {
			continue
		}
		if m.ToolCallID == "" && len(unanswered) > 0 {
			m.ToolCallID = unanswered[0].ID
		} else {
			m.ToolCallID = id(m.ToolCallID)
		}
		if unanswered = unanswered[min(1, len(unanswered)):]; f.namedResults {
			m.Name = cmp.Or(m.Name, names[m.ToolCallID])
		}
	}
	return messages
}

const shortIDLength = 9

var shortID = regexp.MustCompile(fmt.Sprintf(`^[a-zA-Z0-9]{%d}$`, shortIDLength))

// shortener returns a function that gives each id its own nine letters and digits: its
// last nine, as vLLM takes, or else those of a hash.
func shortener() func(string) string {
	shortened, taken := map[string]string{}, map[string]bool{}
	return func(id string) string {
		short, known := shortened[id]
		if known {
			return short
		}
		short = id[max(0, len(id)-shortIDLength):]
		for taken[short] || !shortID.MatchString(short) {
			hash := sha256.Sum256([]byte(short + id))
			short = base32.StdEncoding.EncodeToString(hash[:])[:shortIDLength]
		}
		shortened[id], taken[short] = short, true
		return short
	}
}

// definition is the tool's JSON, or else the least that a client could have sent for it.
func (t Tool) definition() []byte {
	if len(t.JSON) > 0 {
		return t.JSON
	}
	name, _ := json.Marshal(t.Name) // a string cannot fail
	parameters := cmp.Or(string(t.Parameters), `{"type": "object", "properties": {}}`)
	return fmt.Appendf(nil, `{"type": "function", "function": {"name": %s, "description": "", "parameters": %s}}`, name, parameters)
}

// toolsText is about what a template writes for tools.
func toolsText(tools []Tool) (string, error) {
	var all strings.Builder
	for _, tool := range tools {
		definition := tool.definition()
		if all.Len()+len(definition) > maxToolsBytes {
			return "", errorf(toolsField, "are over %d MiB together", maxToolsBytes>>20)
		}
		all.Write(definition)
	}
	return all.String(), nil
}

// toolValues are tools as a template gets them.
func (r *renderer) toolValues(tools []Tool) ([]any, error) {
	values := make([]any, len(tools))
	for i, tool := range tools {
		var err error
		if values[i], err = jinja.ReadJSON(string(tool.definition()), r.toolText); err != nil {
			return nil, errorf(fmt.Sprintf("tools[%d]", i), "%v", err)
		}
	}
	return values, nil
}

// callValues are calls as vLLM gives them to a template. Arguments that cannot be read
// stay a string: a candidate's may be unfinished.
func (r *renderer) callValues(calls []ToolCall) []any {
	values := make([]any, len(calls))
	for i, call := range calls {
		arguments, known := r.arguments[call.Arguments]
		if !known {
			var err error
			if arguments, err = jinja.ReadJSON(call.arguments(), r.toolText); err != nil {
				arguments = r.toolText(call.Arguments)
			}
			r.arguments[call.Arguments] = arguments
		}
		function := jinja.Object("name", r.toolText(call.Name)).With("arguments", arguments)
		values[i] = jinja.Object("id", r.toolText(call.ID)).With("type", jinja.Trusted("function")).With("function", function)
	}
	return values
}

// toolTag matches <tools>, </tool_response>, [TOOL_CALLS] and their like.
var toolTag = regexp.MustCompile(`</?\w*tool\w*>|\[/?\w*TOOL\w*\]`)

// textTags returns the tags that a template writes around tools, calls and results, and
// that are no tokens, as Qwen 2.5's <tool_response> is none. Anyone could spell those.
func (c *ChatTemplate) textTags() []string {
	tags := toolTag.FindAllString(strings.Join(c.markup, " "), -1)
	slices.Sort(tags)
	return slices.DeleteFunc(slices.Compact(tags), func(tag string) bool {
		id, isToken := c.tokenizer.TokenID(tag)
		return isToken && c.tokenizer.IsControl(id)
	})
}

// toolText is a user's or a tool's text, with a space in each of the renderer's textTags.
func (r *renderer) toolText(s string) jinja.Text {
	for _, tag := range r.textTags {
		if strings.Contains(s, tag) {
			s = strings.ReplaceAll(s, tag, spaced(tag))
		}
	}
	return jinja.Plain(s)
}

// spaced puts a space after a tag's bracket, so that it is no tag.
func spaced(tag string) string { return tag[:1] + " " + tag[1:] }

// spellTag says that parts have one of the renderer's textTags, be it only once they are joined.
func (r *renderer) spellTag(parts []string) bool {
	return slices.ContainsFunc(r.textTags, func(tag string) bool { return strings.Contains(strings.Join(parts, ""), tag) })
}
