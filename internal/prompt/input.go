package prompt

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"bora/internal/budget"
	"bora/tokenizer"
)

// Error is a fault of the request or of the settings. Any other error from this
// package is the server's.
type Error struct {
	// Field is spelled as in the request, such as "formatter.bot_template" or "messages".
	Field  string
	Reason string
	// TooLong says that the least that truncation could keep is over the limit.
	TooLong bool
}

func (e *Error) Error() string { return e.Field + ": " + e.Reason }

func errorf(field, format string, arguments ...any) *Error {
	return &Error{Field: field, Reason: fmt.Sprintf(format, arguments...)}
}

func tooLong(field, format string, arguments ...any) *Error {
	return &Error{Field: field, Reason: fmt.Sprintf(format, arguments...), TooLong: true}
}

// Input is what the model continues.
type Input struct {
	IDs []int32
	// Text is the same without BOS.
	Text string
	// Dropped counts the messages that truncation left out, whole or in part.
	Dropped int
	// Cut says that truncation removed anything, even if only from the memory or the prompt.
	Cut bool
	// InThought says that a chat's input ends inside a thought, which the template or the
	// assistant's own words opened. No user's text can set it.
	InThought bool

	text text
	// markup is what its template may write, for a scorer with another tokenizer.
	markup []string
	// tokenizer gave its ids. It is nil for a raw prompt.
	tokenizer *tokenizer.Tokenizer
}

// encoder tokenizes on behalf of one field of a request. It keeps the first
// error, after which every text is empty, so that a search simply runs out.
type encoder struct {
	ctx       context.Context
	tokenizer *tokenizer.Tokenizer
	field     string
	err       error
	// closing is how many tokens input drops from the end of what the tokenizer gives.
	closing int
}

// newPromptEncoder is for a text that a model continues. A tokenizer saved from
// training may close every text with EOS, after which the model would start
// another. A reward model's input keeps that token, as in its training.
func newPromptEncoder(ctx context.Context, t *tokenizer.Tokenizer, field string) *encoder {
	e := &encoder{ctx: ctx, tokenizer: t, field: field}
	probe := text{}.with("a", false)
	if bare, wrapped := e.encode(probe, false), e.encode(probe, true); len(bare) > 0 {
		slices.Reverse(wrapped)
		e.closing = max(0, slices.Index(wrapped, bare[len(bare)-1]))
	}
	return e
}

// tokenizingCopies is the most bytes that tokenizing takes for each of a text's,
// which it does if the text is one word.
const tokenizingCopies = 40

func (e *encoder) encode(t text, addSpecial bool) []int32 {
	if e.err != nil {
		return nil
	}
	var scratch budget.Share
	defer scratch.Release(e.ctx)
	if e.err = scratch.Resize(e.ctx, tokenizingCopies*t.bytes()); e.err != nil {
		return nil
	}
	ids, err := e.tokenizer.EncodeSegments(e.ctx, t, addSpecial)
	if err != nil {
		e.err = cmp.Or[error](e.ctx.Err(), &Error{Field: e.field, Reason: err.Error()})
	}
	return ids
}

// input joins parts and tokenizes them as one text.
func (e *encoder) input(parts ...text) Input {
	whole := slices.Concat(parts...)
	ids := e.encode(whole, true)
	return Input{IDs: ids[:max(0, len(ids)-e.closing)], text: whole}
}

// within is input, if that has at most limit tokens.
func (e *encoder) within(limit int, parts ...text) (_ Input, fits bool) {
	whole := slices.Concat(parts...)
	if e.farOver(whole, limit) {
		return Input{}, false
	}
	input := e.input(whole)
	return input, len(input.IDs) <= limit
}

// finish fills in the Text of the input that was chosen.
func (e *encoder) finish(input Input) (Input, error) {
	input.text = e.withoutBOS(input.text)
	input.Text, input.tokenizer = input.text.String(), e.tokenizer
	if e.err != nil {
		return Input{}, e.err
	}
	return input, nil
}

// withoutBOS removes a BOS that a template wrote in place of the post-processor's.
func (e *encoder) withoutBOS(t text) text {
	added := e.encode(nil, true)
	if len(added) == 0 || len(t) == 0 || !t[0].Trusted {
		return t
	}
	if bos := e.tokenizer.TokenText(added[0]); strings.HasPrefix(t[0].Text, bos) {
		return t.from(len(bos))
	}
	return t
}
