package jinja

import (
	"regexp"
	"strings"

	"github.com/nikolalohinski/gonja/v2/tokens"
)

const quotedPattern = `"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'`

var (
	tagPattern = regexp.MustCompile(`(?s)\{#.*?#\}|\{%[-+]?\s*raw\b.*?endraw|\{[{%](?:` + quotedPattern + `|.)*?[%}]\}`)
	// escapePattern takes in \xE9, which Go reads as a byte and Python as a character.
	escapePattern = regexp.MustCompile(`(?s)\\(?:x[[:xdigit:]]{2}|.)`)
	// gonja wants a statement's name on the line of its {%.
	namePattern = regexp.MustCompile(`^(\{%[-+]?)(\s+)(\w+)`)
	rawPattern  = regexp.MustCompile(`^\{%[-+]?\s*raw\b`)
)

// respellTags makes gonja read tags as Jinja does. Its lexer cannot end a string
// after \\, and it refuses unknown escapes.
func respellTags(source string) string {
	return tagPattern.ReplaceAllStringFunc(source, func(tag string) string {
		if rawPattern.MatchString(tag) {
			return tag
		}
		return escapePattern.ReplaceAllStringFunc(namePattern.ReplaceAllString(tag, "$1 $3$2"), func(escape string) string {
			switch rest := escape[1:]; {
			case len(rest) == 3 && rest[0] == 'x':
				return `\u00` + rest[1:]
			case strings.Contains("abfnrtvuU01234567", rest):
				return escape
			case rest == `\`:
				return `\x5c`
			case rest == `'`:
				return `\x27`
			case rest == `"`:
				return `\x22`
			case rest == "\n":
				return ""
			default:
				return `\x5c` + rest
			}
		})
	})
}

// trimAroundBlocks is trim_blocks and lstrip_blocks. gonja's own also strips the
// space in `{{ x }} {% endif %}`, which does not start a line.
func trimAroundBlocks(list []*tokens.Token) {
	for i, token := range list {
		if token.Type != tokens.Data {
			continue
		}
		// The list ends with EOF, so there is a next token.
		if next := list[i+1]; (next.Type == tokens.BlockBegin || next.Type == tokens.CommentBegin) && !strings.HasSuffix(next.Val, "+") {
			lineStart := strings.LastIndexByte(token.Val, '\n') + 1
			if (lineStart > 0 || i == 0) && strings.TrimFunc(token.Val[lineStart:], IsSpace) == "" {
				token.Val = token.Val[:lineStart]
			}
		}
		if i == 0 {
			continue
		}
		if previous := list[i-1]; (previous.Type == tokens.BlockEnd || previous.Type == tokens.CommentEnd) && !strings.HasPrefix(previous.Val, "+") {
			token.Val = strings.TrimPrefix(token.Val, "\n")
		}
	}
}
