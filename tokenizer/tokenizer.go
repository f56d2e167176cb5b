// Package tokenizer turns text into token ids and back. It reads tokenizer.json
// (SentencePiece-style, Tekken and byte-level BPE) with the ids of the tokenizers
// library, and tekken.json with those of mistral-common.
//
// A Tokenizer is safe for concurrent use. A Decoder belongs to one goroutine.
package tokenizer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"bora/tokenizer/internal/bpe"
	"bora/tokenizer/internal/split"
)

// Tokenizer is a loaded vocabulary with its rules.
type Tokenizer struct {
	tokens []token // by id
	// ids is keyed as the file spells each token.
	ids map[string]int32

	// The stages of encoding, in order.
	rawTokens        addedTokens
	normalizer       normalizer
	normalizedTokens addedTokens
	preTokenizer     []split.Step
	model            *bpe.Model
	before, after    []int32 // what the post-processor adds

	opening opening

	// possibleMarkup has the added tokens that WithMarkup can make control tokens,
	// and markup the ids of those that it has.
	possibleMarkup addedTokens
	markup         map[int32]bool

	named    map[string]string
	warnings []string
	// original is what Load returned. Those that WithMarkup derives keep it in use.
	original *Tokenizer
}

type token struct {
	// text is the token's bytes in the middle of a decoded text.
	text    string
	special bool
	// fallback marks a token such as <0xF0>.
	fallback bool
	// whole says that text is valid UTF-8.
	whole bool
}

// Segment is a stretch of text. The zero value of Trusted is the safe one.
type Segment struct {
	Text string
	// Trusted text may spell control tokens. In other text, </s> or [INST] is
	// plain characters.
	Trusted bool
}

// Encode returns the ids of text as written, control tokens included.
// addSpecial adds what the file's post-processor adds, but never a second BOS.
func (t *Tokenizer) Encode(text string, addSpecial bool) ([]int32, error) {
	return t.encode(context.Background(), markedText{text: text}, addSpecial)
}

// EncodeSegments is Encode of the segments' concatenation, except that a
// control token counts only where all of it is trusted text. It stops, with ctx's
// error, once ctx ends.
func (t *Tokenizer) EncodeSegments(ctx context.Context, segments []Segment, addSpecial bool) ([]int32, error) {
	if len(segments) == 1 && segments[0].Trusted {
		return t.encode(ctx, markedText{text: segments[0].Text}, addSpecial)
	}
	length := 0
	for _, segment := range segments {
		length += len(segment.Text)
	}
	var joined strings.Builder
	joined.Grow(length)
	plain := make([]bool, 0, length)
	for _, segment := range segments {
		joined.WriteString(segment.Text)
		plain = appendRepeated(plain, !segment.Trusted, len(segment.Text))
	}
	return t.encode(ctx, markedText{text: joined.String(), plain: plain}, addSpecial)
}

func (t *Tokenizer) encode(ctx context.Context, input markedText, addSpecial bool) ([]int32, error) {
	if !utf8.ValidString(input.text) {
		return nil, errors.New("the text is not valid UTF-8")
	}
	const typicalTokenBytes = 3
	encoder := bpe.Encoder{Model: t.model, IDs: make([]int32, 0, len(input.text)/typicalTokenBytes+4)}
	if addSpecial {
		encoder.IDs = append(encoder.IDs, t.before...)
	}
	onToken := func(id int32) { encoder.IDs = append(encoder.IDs, id) }
	preTokenize := split.Chain(t.preTokenizer, func(word string, _ bool) error {
		return encoder.Word(ctx, word)
	})
	onNormalized := func(text markedText, first bool) error { return preTokenize(text.text, first) }
	err := t.rawTokens.extract(input, true, t.IsControl, onToken, func(text markedText, first bool) error {
		return t.normalizedTokens.extract(t.normalizer.apply(text), first, t.IsControl, onToken, onNormalized)
	})
	if err != nil {
		return nil, err
	}
	ids := encoder.IDs
	if !addSpecial {
		return ids, nil
	}
	if n := len(t.before); len(ids) >= 2*n && slices.Equal(ids[n:2*n], t.before) {
		ids = ids[n:]
	}
	return append(ids, t.after...), nil
}

// Size is the highest token id plus one.
func (t *Tokenizer) Size() int { return len(t.tokens) }

// token returns the zero token for an id that has none.
func (t *Tokenizer) token(id int32) token {
	if id < 0 || int(id) >= len(t.tokens) {
		return token{}
	}
	return t.tokens[id]
}

// TokenText returns a token's own bytes, which may be part of a character. It is
// empty for an unknown id.
func (t *Tokenizer) TokenText(id int32) string { return t.token(id).text }

// IsSpecial reports whether id is a token that Decode can hide.
func (t *Tokenizer) IsSpecial(id int32) bool { return t.token(id).special }

// IsControl reports whether id is an added token that only trusted text may
// spell: one that is special, or that WithMarkup found.
func (t *Tokenizer) IsControl(id int32) bool { return t.IsSpecial(id) || t.markup[id] }

// WithMarkup returns a Tokenizer in which the added tokens that stand in texts are
// control tokens too. Give it what a template writes: many files do not flag [INST] or
// <think> as special. Added words and white space never count. It shares t's vocabulary,
// and is cheap enough to make for each request.
func (t *Tokenizer) WithMarkup(texts ...string) *Tokenizer {
	found := map[int32]bool{}
	for _, text := range texts {
		for at := range text {
			if token, _ := t.possibleMarkup.longestAt(markedText{text: text}, at, t.IsControl); token != nil && !t.markup[token.ID] {
				found[token.ID] = true
			}
		}
	}
	if len(found) == 0 {
		return t
	}
	maps.Copy(found, t.markup)
	derived := *t
	derived.markup = found
	return &derived
}

// TokenID finds a token by its spelling in the file, such as "</s>" or "▁the".
func (t *Tokenizer) TokenID(content string) (int32, bool) {
	id, ok := t.ids[content]
	return id, ok
}

// NamedTokens returns the spellings of bos_token, eos_token and their like, by
// those names, as the checkpoint's tokenizer_config.json has them.
func (t *Tokenizer) NamedTokens() map[string]string { return maps.Clone(t.named) }

// Warnings says where the checkpoint's files disagree, and what Load chose.
func (t *Tokenizer) Warnings() []string { return slices.Clone(t.warnings) }
