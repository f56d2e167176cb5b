package tokenizer

import (
	"slices"
	"strings"
)

// markedText is text that remembers which of its bytes are not trusted.
type markedText struct {
	text  string
	plain []bool // one a byte, or nil if all are trusted
}

func (m markedText) slice(start, end int) markedText {
	if m.plain == nil {
		return markedText{text: m.text[start:end]}
	}
	return markedText{m.text[start:end], m.plain[start:end]}
}

func (m markedText) trusted(start, end int) bool {
	return m.plain == nil || !slices.Contains(m.plain[start:end], true)
}

func appendRepeated(marks []bool, mark bool, count int) []bool {
	for range count {
		marks = append(marks, mark)
	}
	return marks
}

// normalizer is a sequence of rewrites.
type normalizer []func(markedText) markedText

func (n normalizer) apply(text markedText) markedText {
	for _, step := range n {
		text = step(text)
	}
	return text
}

func prepend(prefix string) func(markedText) markedText {
	trusted := make([]bool, len(prefix))
	return func(m markedText) markedText {
		if m.text == "" {
			return m
		}
		if m.plain != nil {
			m.plain = slices.Concat(trusted, m.plain)
		}
		m.text = prefix + m.text
		return m
	}
}

func replace(old, replacement string) func(markedText) markedText {
	return func(m markedText) markedText {
		result := markedText{text: strings.ReplaceAll(m.text, old, replacement)}
		if m.plain == nil {
			return result
		}
		result.plain = make([]bool, 0, len(result.text))
		for {
			at := strings.Index(m.text, old)
			if at < 0 {
				result.plain = append(result.plain, m.plain...)
				return result
			}
			result.plain = append(result.plain, m.plain[:at]...)
			result.plain = appendRepeated(result.plain, !m.trusted(at, at+len(old)), len(replacement))
			m = m.slice(at+len(old), len(m.text))
		}
	}
}
