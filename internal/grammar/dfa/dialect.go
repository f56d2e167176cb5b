package dfa

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"bora/internal/grammar/quota"
)

// MaxPatternBytes bounds a regular expression.
const MaxPatternBytes = 32 << 10

// regexp/syntax has no lookahead, so it is given one as a group with one of these names.
const (
	aheadGroup    = "ahead"
	notAheadGroup = "notAhead"
)

// ECMAScript's sets, as the inside of a class. Each begins with a named class and ends with a
// range, so that a hyphen beside it cannot make a range with its first or last character.
const (
	spaces    = `\s\v\xa0\x{1680}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}\x{feff}\x{2000}-\x{200a}`
	notSpaces = `\d\x00-\x08\x0e-\x1f!-\x9f\xa1-\x{167f}\x{1681}-\x{1fff}\x{200b}-\x{2027}\x{202a}-\x{202e}` +
		`\x{2030}-\x{205e}\x{2060}-\x{2fff}\x{3001}-\x{fefe}\x{ff00}-\x{10ffff}`
	dot = `[^\n\r\x{2028}\x{2029}]`
)

var (
	unicodeEscape = regexp.MustCompile(`^\\u(?:([dD][89abAB][[:xdigit:]]{2})\\u([dD][c-fC-F][[:xdigit:]]{2})|([[:xdigit:]]{4})|\{([[:xdigit:]]{1,6})\})`)
	propertyName  = regexp.MustCompile(`^\\[pP]\{(?:Script|sc|General_Category|gc)=`)
	namedGroup    = regexp.MustCompile(`^\(\?P?<[\pL\pN_$]+>`)
	posixClass    = regexp.MustCompile(`^\[:\^?[a-z]+:\]`)
	setsDotAll    = regexp.MustCompile(`\(\?[imU]*s`)
	setsFoldCase  = regexp.MustCompile(`\(\?[msU]*i`)
	wideRange     = regexp.MustCompile(`-(?:\\x\{|[^\x00-\x7f])`)
)

// parse reads a pattern in Go's syntax or in ECMAScript's, which JSON Schema prescribes.
func parse(m *quota.Meter, pattern string) *syntax.Regexp {
	if len(pattern) > MaxPatternBytes {
		quota.Refuse("has %d bytes, and the limit is %d", len(pattern), MaxPatternBytes)
	}
	source := translate(pattern)
	// The parser copies a table for each property, and folds a range character by character.
	m.Spend(10*len(source) + 10_000*(strings.Count(source, `\p`)+strings.Count(source, `\P`)))
	if setsFoldCase.MatchString(source) {
		m.Spend(200_000 * len(wideRange.FindAllStringIndex(source, -1)))
	}
	tree, err := syntax.Parse(source, syntax.Perl)
	if cause := (*syntax.Error)(nil); errors.As(err, &cause) {
		if cause.Code == syntax.ErrInvalidRepeatSize {
			quota.Refuse("has the repeat count %s, but counts must ascend and, multiplied by those around them, be at most 1000", cause.Expr)
		}
		if cause.Expr == source {
			cause.Expr = pattern
		}
		quota.Refuse("is not a regular expression that can be enforced: %s: %.80q", cause.Code, cause.Expr)
	}
	return tree
}

// translate rewrites what ECMAScript spells or means differently.
func translate(pattern string) string {
	var out strings.Builder
	inClass, dotAll := false, setsDotAll.MatchString(pattern)
	for rest := pattern; rest != ""; {
		text, length := rest[:1], 1
		switch {
		case rest[0] == '\\' && len(rest) > 1:
			text, length = translateEscape(rest, inClass)
		case inClass:
			if rest[0] == '[' && posixClass.MatchString(rest) {
				text = posixClass.FindString(rest)
				length = len(text)
			} else if rest[0] == '[' {
				text = `\[`
			}
			inClass = rest[0] != ']'
		case strings.HasPrefix(rest, "[]") || strings.HasPrefix(rest, "[^]"):
			quota.Refuse(`has a class that begins with ], which dialects read differently: write \] for the bracket, or [\s\S] for any character`)
		case rest[0] == '[':
			inClass = true
		case rest[0] == '.' && !dotAll:
			text = dot
		case strings.HasPrefix(rest, "(?="):
			text, length = "(?P<"+aheadGroup+">", 3
		case strings.HasPrefix(rest, "(?!"):
			text, length = "(?P<"+notAheadGroup+">", 3
		case strings.HasPrefix(rest, "(?<=") || strings.HasPrefix(rest, "(?<!"):
			quota.Refuse("has a lookbehind, which cannot be enforced")
		case strings.HasPrefix(rest, "(?<") || strings.HasPrefix(rest, "(?P<"):
			if text, length = "(?:", len(namedGroup.FindString(rest)); length == 0 {
				quota.Refuse("has a group with an invalid name")
			}
		}
		out.WriteString(text)
		rest = rest[length:]
	}
	return out.String()
}

// translateEscape rewrites the escape that rest begins with, and returns its length in rest.
func translateEscape(rest string, inClass bool) (string, int) {
	character := func(r rune) string { return fmt.Sprintf(`\x{%x}`, r) }
	hex := func(digits string) rune {
		value, _ := strconv.ParseInt(digits, 16, 32) // unicodeEscape has checked them
		return rune(value)
	}
	switch r, size := utf8.DecodeRuneInString(rest[1:]); {
	case r == 's' && inClass:
		return spaces, 2
	case r == 'S' && inClass:
		return notSpaces, 2
	case r == 's':
		return "[" + spaces + "]", 2
	case r == 'S':
		return "[^" + spaces + "]", 2
	case r == 'b' && inClass:
		return character('\b'), 2
	case r == 'c' && len(rest) > 2 && 'a' <= rest[2]|0x20 && rest[2]|0x20 <= 'z':
		return character(rune(rest[2] % 32)), 3
	case r == 'k' || '1' <= r && r <= '9':
		quota.Refuse("has a backreference, which cannot be enforced")
	case r == 'Q' && !inClass:
		quoted, _, closed := strings.Cut(rest[2:], `\E`)
		if closed {
			return regexp.QuoteMeta(quoted), len(quoted) + 4
		}
		return regexp.QuoteMeta(quoted), len(rest)
	case r == 'u':
		if match := unicodeEscape.FindStringSubmatch(rest); match != nil && match[1] != "" {
			return character(utf16.DecodeRune(hex(match[1]), hex(match[2]))), len(match[0])
		} else if match != nil {
			return character(hex(match[3] + match[4])), len(match[0])
		}
	case (r == 'p' || r == 'P') && propertyName.MatchString(rest):
		return rest[:3], len(propertyName.FindString(rest))
	case size > 1:
		return character(r), 1 + size
	}
	return rest[:2], 2
}
