// Package reply turns a candidate's tokens into its text, and finds the stopping words and banned
// texts in it. Text is written in the request's goroutine. The engine's goroutine runs only what
// decides the next token, and only for a request that has such settings.
package reply

import (
	"slices"
	"strings"

	"bora/internal/engine"
	"bora/internal/prompt"
	"bora/internal/settings"
	"bora/sampler"
	"bora/tokenizer"
)

// Options say what a reply's text shows.
type Options struct {
	// ShowSpecialTokens keeps special tokens in the text.
	ShowSpecialTokens bool
	// KeepStopText keeps a matched stopping word at its end.
	KeepStopText bool
}

// vocabulary does not count the tags of a thought as special. Hidden, they would leave the thought
// to pass for the answer, with a scorer and in the chat's next turn.
type vocabulary struct{ *tokenizer.Tokenizer }

func (v vocabulary) IsSpecial(id int32) bool {
	return v.Tokenizer.IsSpecial(id) && !prompt.IsThoughtTag(string(v.TokenBytes(id)))
}

// Rules are those of one request's candidates. Nil is for a model without a tokenizer.
type Rules struct {
	Options
	tokenizer         *tokenizer.Tokenizer
	prompt, endTokens []int32
	minTokens         int
	stops             *sampler.StopMatcher
}

// Apply gives a request the stopping words and bans of params, and returns the rules for its text.
// The request has its Prompt, EndTokens and MinTokens.
func Apply(request *engine.Request, t *tokenizer.Tokenizer, params settings.Params, options Options) *Rules {
	if t == nil {
		return nil
	}
	r := &Rules{options, t, request.Prompt, request.EndTokens, request.MinTokens, sampler.NewStopMatcher(params.StoppingWords)}
	request.Censor = newCensor(vocabulary{t}, params, options.ShowSpecialTokens)
	if len(params.StoppingWords) > 0 {
		request.NewStopper = r.newStopper
	}
	return r
}

func (r *Rules) newStopper() engine.Stopper {
	text := r.newText()
	return func(token int32, mayStop bool) bool {
		_, stop := text.match(text.decoder.Next(token), mayStop)
		return stop != ""
	}
}

func (r *Rules) newText() *replyText {
	return &replyText{
		tokenizer: vocabulary{r.tokenizer}, decoder: r.tokenizer.NewDecoder(r.prompt), matcher: r.stops.Clone(),
		showSpecial: r.ShowSpecialTokens, keepStop: r.KeepStopText,
	}
}

// Writer makes the text of one candidate. It belongs to one goroutine.
type Writer struct {
	rules  *Rules
	text   *replyText
	tokens int
	whole  strings.Builder
}

// NewWriter returns a writer for one candidate.
func (r *Rules) NewWriter() *Writer {
	if r == nil {
		return &Writer{}
	}
	return &Writer{rules: r, text: r.newText()}
}

// Write takes the candidate's next piece, and returns the text that it makes final.
func (w *Writer) Write(piece engine.Piece) string {
	if w.rules == nil {
		return ""
	}
	before, stopped := w.whole.Len(), false
	for _, sample := range piece.Tokens {
		if w.tokens++; !slices.Contains(w.rules.endTokens, sample.Token) {
			var text string
			text, stopped = w.text.Add(sample.Token, w.tokens > w.rules.minTokens)
			w.whole.WriteString(text)
		}
	}
	if piece.Finish != engine.Unfinished && !stopped {
		w.whole.WriteString(w.text.Flush())
	}
	return w.whole.String()[before:]
}

// Text is all that Write has returned.
func (w *Writer) Text() string { return w.whole.String() }

// TextOf is the text of a whole candidate, as if it ended there.
func (r *Rules) TextOf(piece engine.Piece) string {
	piece.Finish = engine.Length
	return r.NewWriter().Write(piece)
}
