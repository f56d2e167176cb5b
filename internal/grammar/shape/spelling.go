package shape

import (
	"math/bits"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// TextPlace is how far a Text has been read. The zero value is its start.
type TextPlace struct {
	State, Length int32
	// Within a character: the least code point, or UTF-16 unit, that it may still become.
	least rune
	high  uint16 // the first half of a surrogate pair, once that is read
	mode  spelling
	left  uint8 // how many bytes or hexadecimal digits are to come
}

type spelling uint8

const (
	between      spelling = iota
	inUTF8                // after a leading byte
	inEscape              // after a backslash
	inHex                 // after \u
	betweenUnits          // after the first half of a surrogate pair
)

// Unfinished is what Read gives for a byte that ends no character.
const Unfinished = -1

const (
	firstHigh, lastHigh = 0xD800, 0xDBFF
	firstLow, lastLow   = 0xDC00, 0xDFFF

	escapeLetters, escaped = `"\/bfnrt`, "\"\\/\b\f\n\r\t"
)

// Between reports whether p is not within a character.
func (p TextPlace) Between() bool { return p.mode == between }

// Read moves p over b, and returns the character that b ends. A string's closing quote is not part
// of its Text. If ok is false, p is left undefined.
func (t *Text) Read(p *TextPlace, b byte) (r rune, ok bool) {
	switch p.mode {
	case between:
		switch {
		case b >= utf8.RuneSelf:
			length := bits.LeadingZeros8(^b)
			if length < 2 || length > utf8.UTFMax {
				return 0, false
			}
			// Starting from the least code point of this length rules out overlong forms.
			p.mode, p.left, p.least = inUTF8, uint8(length), [...]rune{2: 0x80, 3: 0x800, 4: 0x10000}[length]
			return t.readUTF8(p, 0, b&(0x7F>>length))
		case !t.Quoted || b >= ' ' && b != '"' && b != '\\':
			return t.take(p, rune(b))
		}
		p.mode = inEscape
		return Unfinished, b == '\\' && t.takesSome(p, 0, unicode.MaxRune)
	case inUTF8:
		if utf8.RuneStart(b) {
			return 0, false
		}
		return t.readUTF8(p, p.least>>(6*p.left), b&0x3F)
	case inEscape:
		if i := strings.IndexByte(escapeLetters, b); i >= 0 && p.high == 0 {
			return t.take(p, rune(escaped[i]))
		}
		p.mode, p.left, p.least = inHex, 4, 0
		return Unfinished, b == 'u'
	case inHex:
		return t.readHex(p, b)
	default:
		p.mode = inEscape
		return Unfinished, b == '\\'
	}
}

func (t *Text) readUTF8(p *TextPlace, known rune, payload byte) (rune, bool) {
	p.left--
	first := (known<<6 | rune(payload)) << (6 * p.left)
	last := first | (1<<(6*p.left) - 1)
	switch p.least = max(p.least, first); {
	case p.least > last:
		return 0, false
	case p.left == 0:
		return t.take(p, first)
	}
	return Unfinished, t.takesSome(p, p.least, last)
}

func (t *Text) readHex(p *TextPlace, b byte) (rune, bool) {
	digit := strings.IndexByte("0123456789abcdefABCDEF", b)
	if digit < 0 {
		return 0, false
	} else if digit > 0xF {
		digit -= 6
	}
	p.left--
	p.least |= rune(digit) << (4 * p.left)
	first, last := p.least, p.least|(1<<(4*p.left)-1)
	if high := rune(p.high); high != 0 {
		if first, last = max(first, firstLow), min(last, lastLow); first > last {
			return 0, false
		}
		first, last = utf16.DecodeRune(high, first), utf16.DecodeRune(high, last)
	} else if from, to := max(first, firstHigh), min(last, lastHigh); from <= to &&
		t.takesSome(p, utf16.DecodeRune(from, firstLow), utf16.DecodeRune(to, lastLow)) {
		if p.left == 0 {
			p.mode, p.high = betweenUnits, uint16(first)
		}
		return Unfinished, true
	}
	if p.left == 0 {
		return t.take(p, first)
	}
	return Unfinished, t.takesSome(p, first, last)
}

func (t *Text) take(p *TextPlace, r rune) (rune, bool) {
	length := p.Length
	// A length that no longer matters stays as it is, so that places that are alike are equal.
	if length < t.min || t.max != Unbounded {
		length++
	}
	*p = TextPlace{State: t.DFA.Step(p.State, r), Length: length}
	return r, t.Viable(p.State, length)
}

// takesSome reports whether a character from first to last may come at p.
func (t *Text) takesSome(p *TextPlace, first, last rune) bool {
	row := t.DFA.Row(p.State)
	for _, class := range t.DFA.Classes(first, last) {
		if t.Viable(row[class], p.Length+1) {
			return true
		}
	}
	return false
}
