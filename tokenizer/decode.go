package tokenizer

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// opening is what a decoder does to the space that encoding put before a text.
type opening int

const (
	keepSpace             opening = iota
	dropOneSpace                  // the Strip decoder
	dropFirstTokensSpaces         // the Metaspace decoder
)

// apply takes the first token of a text.
func (o opening) apply(first token) string {
	switch {
	case o == dropOneSpace:
		return strings.TrimPrefix(first.text, " ")
	case o == dropFirstTokensSpaces && !first.fallback:
		return strings.ReplaceAll(first.text, " ", "")
	}
	return first.text
}

const replacementCharacter = string(utf8.RuneError)

// Decode returns the text of ids. Unknown ids give nothing, and bytes that are
// not UTF-8 give U+FFFD.
func (t *Tokenizer) Decode(ids []int32, showSpecial bool) string {
	var raw []byte
	// A run of fallback tokens stands or falls as a whole.
	runStart, runLength := 0, 0
	closeRun := func() {
		if runLength > 0 && !utf8.Valid(raw[runStart:]) {
			raw = append(raw[:runStart], strings.Repeat(replacementCharacter, runLength)...)
		}
		runLength = 0
	}
	opening := t.opening
	for _, id := range ids {
		token := t.token(id)
		if token.text == "" || token.special && !showSpecial {
			continue
		}
		if token.fallback {
			if runLength == 0 {
				runStart = len(raw)
			}
			runLength++
		} else {
			closeRun()
		}
		raw = append(raw, opening.apply(token)...)
		opening = keepSpace
	}
	closeRun()
	if utf8.Valid(raw) {
		return string(raw)
	}
	text, unfinished := repair(raw)
	if len(unfinished) > 0 {
		text += replacementCharacter
	}
	return text
}

// repair writes one U+FFFD for each character that was begun and broken off, as
// Unicode recommends. A character still open at the end is returned apart.
func repair(raw []byte) (text string, unfinished []byte) {
	var result strings.Builder
	for len(raw) > 0 && utf8.FullRune(raw) {
		r, width := utf8.DecodeRune(raw)
		for r == utf8.RuneError && width < len(raw) && !utf8.FullRune(raw[:width+1]) {
			width++
		}
		result.WriteRune(r)
		raw = raw[width:]
	}
	return result.String(), raw
}

// Decoder turns generated tokens into text, one at a time.
type Decoder struct {
	tokenizer *Tokenizer
	opening   opening
	// unfinished is the start of a character, at most 3 bytes.
	unfinished []byte
	// inherited says that all of unfinished came from the prompt.
	inherited bool
}

// NewDecoder returns a Decoder for the tokens that follow prompt. Their first
// space is kept, unless the prompt has nothing but special tokens.
func (t *Tokenizer) NewDecoder(prompt []int32) *Decoder {
	d := &Decoder{tokenizer: t}
	if !slices.ContainsFunc(prompt, func(id int32) bool { return !t.IsSpecial(id) }) {
		d.opening = t.opening
	}
	// A prompt given as ids may stop inside a character.
	for _, id := range prompt[max(0, len(prompt)-(utf8.UTFMax-1)):] {
		d.Next(id)
	}
	d.inherited = len(d.unfinished) > 0
	return d
}

// Next returns the characters that id completes, always as valid UTF-8. A
// special token gives its text. A token of whole characters allocates nothing.
func (d *Decoder) Next(id int32) string {
	token := d.tokenizer.token(id)
	if token.text == "" {
		return ""
	}
	text := token.text
	if d.opening != keepSpace && !token.special {
		text, d.opening = d.opening.apply(token), keepSpace
	}
	if token.whole {
		return d.Flush() + text
	}
	return d.NextText(text)
}

// NextText is Next for some of the bytes of tokens, whose spaces it keeps. A zero Decoder can take them.
func (d *Decoder) NextText(text string) string {
	if text == "" || len(d.unfinished) == 0 && utf8.ValidString(text) {
		return text
	}
	if d.inherited && utf8.RuneStart(text[0]) {
		d.Flush()
	}
	raw := append(d.unfinished, text...)
	text, unfinished := repair(raw)
	d.unfinished, d.inherited = append(raw[:0], unfinished...), false
	return text
}

// Flush ends the text. It returns U+FFFD if the last character is unfinished.
func (d *Decoder) Flush() string {
	broken := len(d.unfinished) > 0 && !d.inherited
	d.unfinished, d.inherited = d.unfinished[:0], false
	if broken {
		return replacementCharacter
	}
	return ""
}
