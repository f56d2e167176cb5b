// Package toolcall has the formats in which models write tool calls. A format is a row of a table,
// from which follow how a chat template is recognized, the grammar that calls are held to, and
// how they are read. Everything but a Parser is safe for concurrent use.
package toolcall

import (
	"regexp"
	"strings"

	"bora/internal/prompt"
)

// Format is how a family of models writes its calls.
type Format struct {
	Name string
	// Openings begin calls anywhere in an answer, and FirstOpenings only at its start.
	Openings, FirstOpenings []string

	// Calls are written as before, call, between, call, …, after. NAME, ARGUMENTS and ID stand for
	// a call's own. A model may leave out what stands in «», and any space.
	before, call, between, after string
	// single formats have one call in a turn.
	single bool
	// namedAfter is what stands right before a name, without spaces.
	namedAfter string
}

// formats are tried in order, so one that another contains comes first.
var formats = []*Format{
	{
		Name: "Mistral v13", Openings: []string{"[TOOL_CALLS]"}, namedAfter: "[TOOL_CALLS]",
		call: `[TOOL_CALLS]NAME[ARGS]ARGUMENTS`,
	},
	{
		Name: "Mistral v11", Openings: []string{"[TOOL_CALLS]"}, namedAfter: "[TOOL_CALLS]",
		call: `[TOOL_CALLS]NAME«[CALL_ID]ID»[ARGS]ARGUMENTS`,
	},
	{
		Name: "Mistral v2 to v7", Openings: []string{"[TOOL_CALLS]"}, namedAfter: `"name":"`,
		before: `[TOOL_CALLS] [`, call: `{"name": "NAME", "arguments": ARGUMENTS«, "id": "ID"»}`, between: `, `, after: `]`,
	},
	{
		Name: "Qwen", Openings: []string{"<tool_call>"}, namedAfter: `"name":"`,
		call: `<tool_call> {"name": "NAME", "arguments": ARGUMENTS} </tool_call>`, between: ` `,
	},
	{
		Name: "Llama 3", Openings: []string{"<|python_tag|>"}, FirstOpenings: []string{`{"name"`, `{"type": "function"`}, namedAfter: `"name":"`,
		call: `«<|python_tag|>»{«"type": "function", »"name": "NAME", "parameters": ARGUMENTS}`, single: true,
	},
}

var (
	// A mark is one token in the vocabularies that have it, and otherwise text.
	marks        = regexp.MustCompile(`\[[A-Z_]+\]|<[^<>]+>`)
	optionalPart = regexp.MustCompile(`«([^»]*)»`)
)

// Names lists the formats.
func Names() (names []string) {
	for _, f := range formats {
		names = append(names, f.Name)
	}
	return names
}

// Marks are the texts in the format that a vocabulary may have as tokens.
func (f *Format) Marks() []string {
	return marks.FindAllString(f.before+f.call+f.between+f.after, -1)
}

// Recognize returns the format in which a chat template writes a call, or nil. show is the template's ShowCalls.
func Recognize(show func([]prompt.ToolCall) (turn string, ok bool)) *Format {
	probe := prompt.ToolCall{ID: "a1b2c3d4e", Name: "look_up", Arguments: `{"word": "prism"}`}
	turn, ok := show([]prompt.ToolCall{probe})
	fill := strings.NewReplacer("[CALL_ID]", "[CALL_ID]", "NAME", probe.Name, "ARGUMENTS", probe.Arguments, "ID", probe.ID)
	for _, f := range formats {
		for _, optional := range []string{"", "$1"} {
			written := fill.Replace(optionalPart.ReplaceAllString(f.before+f.call+f.after, optional))
			if ok && strings.Contains(withoutSpaces(turn), withoutSpaces(written)) {
				return f
			}
		}
	}
	return nil
}

func withoutSpaces(text string) string { return strings.Join(strings.Fields(text), "") }
