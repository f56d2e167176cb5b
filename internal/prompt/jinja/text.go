package jinja

import (
	"html"
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Text is a string that knows which of its bytes are a user's. A template sees
// only the characters, and whatever it cuts, joins or quotes keeps its marks.
type Text struct {
	s string
	// marks has one for each byte of s, or is empty if all are trusted.
	marks string
	// safe makes it Jinja's Markup, which escapes HTML in what is added to it.
	safe bool
}

const trustedMark, plainMark = "\x00", "\x01"

// Trusted is text of the template or the checkpoint.
func Trusted(s string) Text { return Text{s: s} }

// Plain is a user's text.
func Plain(s string) Text { return Text{s: s, marks: strings.Repeat(plainMark, len(s))} }

// Join puts texts together. It is for use outside a template, and has no limit.
func Join(texts []Text) Text {
	var s, marks strings.Builder
	for _, t := range texts {
		s.WriteString(t.s)
		marks.WriteString(t.allMarks())
	}
	return Text{s: s.String(), marks: marks.String()}
}

func (t Text) String() string { return t.s }

// Runs yields the stretches of t, each with whether it is trusted.
func (t Text) Runs() iter.Seq2[string, bool] {
	return func(yield func(string, bool) bool) {
		for rest := t; rest.s != ""; {
			trusted, other := !strings.HasPrefix(rest.marks, plainMark), plainMark
			if !trusted {
				other = trustedMark
			}
			end := strings.Index(rest.marks, other)
			if end < 0 {
				end = len(rest.s)
			}
			if !yield(rest.s[:end], trusted) {
				return
			}
			rest = rest.from(end)
		}
	}
}

func (t Text) slice(start, end int) Text {
	if t.marks == "" {
		return Text{s: t.s[start:end]}
	}
	return Text{s: t.s[start:end], marks: t.marks[start:end]}
}

func (t Text) from(start int) Text { return t.slice(start, len(t.s)) }
func (t Text) upTo(end int) Text   { return t.slice(0, end) }

func (t Text) characters() []any {
	count := utf8.RuneCountInString(t.s)
	checkSize(count, itemBytes)
	list := make([]any, 0, count)
	for ; t.s != ""; t = t.from(t.offset(1)) {
		list = append(list, t.upTo(t.offset(1)))
	}
	return list
}

// offset is the byte at which a character starts, or else the length.
func (t Text) offset(character int) int {
	for at := range t.s {
		if character == 0 {
			return at
		}
		character--
	}
	return len(t.s)
}

// respelt passes each run through change.
func (t Text) respelt(change func(string) string) Text {
	var b builder
	for s, trusted := range t.Runs() {
		if trusted {
			b.addTrusted(change(s))
		} else {
			b.add(Plain(change(s)))
		}
	}
	return b.text()
}

func (t Text) asSafe() Text {
	t.safe = true
	return t
}

func (t Text) escaped() Text {
	if t.safe {
		return t
	}
	return t.respelt(html.EscapeString).asSafe()
}

func (t Text) trimLeft(drop func(rune) bool) Text {
	return t.from(len(t.s) - len(strings.TrimLeftFunc(t.s, drop)))
}

func (t Text) trimRight(drop func(rune) bool) Text {
	return t.upTo(len(strings.TrimRightFunc(t.s, drop)))
}

// IsSpace is Python's str.isspace.
func IsSpace(r rune) bool { return unicode.IsSpace(r) || r >= 0x1C && r <= 0x1F }

// builder joins Texts, up to maxValueBytes.
type builder struct{ s, marks strings.Builder }

func (b *builder) add(t Text) {
	checkSize(b.s.Len()+len(t.s), 1)
	if t.marks != "" {
		b.markTheRestTrusted()
		b.marks.WriteString(t.marks)
	}
	b.s.WriteString(t.s)
}

func (b *builder) addTrusted(s string) { b.add(Text{s: s}) }

func (b *builder) markTheRestTrusted() {
	b.marks.WriteString(strings.Repeat(trustedMark, b.s.Len()-b.marks.Len()))
}

func (b *builder) text() Text {
	if b.marks.Len() > 0 {
		b.markTheRestTrusted()
	}
	return Text{s: b.s.String(), marks: b.marks.String()}
}

func concat(a, b Text) Text {
	checkSize(len(a.s)+len(b.s), 1)
	if a.marks == "" && b.marks == "" {
		return Text{s: a.s + b.s}
	}
	return Text{s: a.s + b.s, marks: a.allMarks() + b.allMarks()}
}

func (t Text) allMarks() string {
	if t.marks == "" {
		return strings.Repeat(trustedMark, len(t.s))
	}
	return t.marks
}
