package split

import (
	"slices"
	"sync"
	"unicode"
	"unicode/utf8"
)

// class is a set of the kinds of character that split patterns tell apart.
type class uint8

const (
	upper     class = 1 << iota // Lu, Lt
	lower                       // Ll
	caseless                    // Lm, Lo
	mark                        // M
	number                      // N
	lineBreak                   // \r, \n
	blank                       // the rest of \s
	other

	letter     = upper | lower | caseless
	whitespace = lineBreak | blank
	symbol     = mark | other // [^\s\p{L}\p{N}]
	anything   = ^class(0)
)

// classRange gives the characters from first to last, inclusive, one class.
type classRange struct {
	first, last rune
	class       class
}

func classOf(r rune) class {
	i, found := slices.BinarySearchFunc(recentCharacters, r, func(c classRange, r rune) int {
		return int(min(max(r, c.first), c.last) - r)
	})
	switch {
	case found:
		return recentCharacters[i].class
	case r == '\r' || r == '\n':
		return lineBreak
	case unicode.IsSpace(r):
		return blank
	case unicode.IsLower(r):
		return lower
	case unicode.IsUpper(r) || unicode.IsTitle(r):
		return upper
	case unicode.IsLetter(r):
		return caseless
	case unicode.IsMark(r):
		return mark
	case unicode.IsNumber(r):
		return number
	}
	return other
}

func classTable(size int) []class {
	table := make([]class, size)
	for r := range table {
		table[r] = classOf(rune(r))
	}
	return table
}

var (
	asciiClasses = [utf8.RuneSelf]class(classTable(utf8.RuneSelf))
	// basicPlane takes some milliseconds to fill, so it waits for its first use.
	basicPlane = sync.OnceValue(func() []class { return classTable(1 << 16) })
)

// classAt describes the character at byte i. At the end it gives the empty class.
func classAt(text string, i int) (kind class, width int) {
	if i >= len(text) {
		return 0, 0
	}
	if text[i] < utf8.RuneSelf {
		return asciiClasses[text[i]], 1
	}
	r, width := utf8.DecodeRuneInString(text[i:])
	if table := basicPlane(); int(r) < len(table) {
		return table[r], width
	}
	return classOf(r), width
}

// skip returns the end of the run of wanted characters that starts at byte i.
func skip(text string, i int, wanted class) int {
	for {
		kind, width := classAt(text, i)
		if kind&wanted == 0 {
			return i
		}
		i += width
	}
}

// IsWordCharacter is Unicode's \w.
func IsWordCharacter(r rune) bool {
	return classOf(r)&(letter|mark) != 0 ||
		unicode.In(r, unicode.Nd, unicode.Nl, unicode.Pc, unicode.Other_Alphabetic, unicode.Join_Control)
}
