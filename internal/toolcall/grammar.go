package toolcall

import (
	"fmt"
	"regexp"
	"strings"

	"bora/internal/grammar"
	"bora/internal/invalid"
	"bora/internal/prompt"
)

// Limits on a request's tools.
const (
	MaxTools     = 512
	MaxNameBytes = 128
)

// isNameByte has OpenAI's characters, and those that MCP servers add. None can end a name in any format.
func isNameByte(b byte) bool {
	return b >= 'a' && b <= 'z' || b >= 'A' && b <= 'Z' || b >= '0' && b <= '9' || strings.IndexByte("_-.:/", b) >= 0
}

// CheckTools refuses tools that a call could not name.
func CheckTools(tools []prompt.Tool) error {
	if err := invalid.OverLimit("tools", len(tools), MaxTools, "tools"); err != nil {
		return err
	}
	places := map[string]int{}
	for i, tool := range tools {
		sound := tool.Name != "" && len(tool.Name) <= MaxNameBytes
		for at := 0; sound && at < len(tool.Name); at++ {
			sound = isNameByte(tool.Name[at])
		}
		if !sound {
			return invalid.Field(field(i, "name"), "is %.40q, but must be 1 to %d letters, digits or any of _-.:/", tool.Name, MaxNameBytes)
		}
		if first, repeated := places[tool.Name]; repeated {
			return invalid.Field(field(i, "name"), "is %q, as is that of tools[%d]", tool.Name, first)
		}
		places[tool.Name] = i
	}
	return nil
}

func field(tool int, name string) string { return fmt.Sprintf("tools[%d].function.%s", tool, name) }

// Offer is what a reply may call.
type Offer struct {
	// Tools have passed CheckTools.
	Tools []prompt.Tool
	// Only, unless empty, names the one that must be called, once.
	Only   string
	Single bool
}

// noParameters is the schema of a tool that gives none.
const noParameters = `{"additionalProperties": false}`

// Grammar is the language of a reply's calls, from their opening on. token finds a mark in the vocabulary.
func (f *Format) Grammar(offer Offer, token func(mark string) (int32, bool)) grammar.Expr {
	// The tools share what comes before their names and after their arguments.
	head, rest, _ := strings.Cut(f.call, "NAME")
	middle, tail, _ := strings.Cut(rest, "ARGUMENTS")
	var choices []grammar.Expr
	toArguments := spell(middle, token)
	for i, tool := range offer.Tools {
		if offer.Only != "" && tool.Name != offer.Only {
			continue
		}
		schema := []byte(tool.Parameters)
		if len(schema) == 0 {
			schema = []byte(noParameters)
		}
		choices = append(choices, grammar.Sequence(grammar.Literal(tool.Name), toArguments, grammar.Arguments(field(i, "parameters"), schema)))
	}
	call := grammar.Sequence(spell(head, token), grammar.OneOf(choices...), spell(tail, token))
	calls := call
	if !f.single && !offer.Single && offer.Only == "" {
		calls = grammar.Sequence(call, grammar.Repeat(grammar.Sequence(spell(f.between, token), call), 0, -1))
	}
	return grammar.Sequence(spell(f.before, token), calls, spell(f.after, token))
}

var notation = regexp.MustCompile(optionalPart.String() + `|` + marks.String() + `|ID| `)

// spell turns a part of a row into its grammar.
func spell(text string, token func(mark string) (int32, bool)) grammar.Expr {
	var parts []grammar.Expr
	done := 0
	for _, at := range notation.FindAllStringSubmatchIndex(text, -1) {
		parts, done = append(parts, grammar.Literal(text[done:at[0]])), at[1]
		word := text[at[0]:at[1]]
		switch id, isToken := token(word); {
		case at[2] >= 0:
			parts = append(parts, grammar.Repeat(spell(text[at[2]:at[3]], token), 0, 1))
		case word == " ":
			parts = append(parts, grammar.Regex("tools", `[ \n]?`))
		case word == "ID":
			parts = append(parts, grammar.Regex("tools", `[a-zA-Z0-9]{9}`))
		case isToken:
			parts = append(parts, grammar.Token(id))
		default:
			parts = append(parts, grammar.Literal(word))
		}
	}
	return grammar.Sequence(append(parts, grammar.Literal(text[done:]))...)
}
