package reply

import (
	"slices"
	"strings"

	"bora/internal/device"
	"bora/internal/engine"
	"bora/internal/prompt"
	"bora/internal/toolcall"
)

// Content is a candidate as its client gets it.
type Content struct {
	Text, Reasoning string
	ToolCalls       []prompt.ToolCall
	// Tokens leave out the thought's under HideReasoning. ReasoningTokens counts those in any case.
	Tokens          []device.Sample
	ReasoningTokens int
	// Broken says that it ends inside its thought, or was cut short of any answer after it, or of a whole value or call.
	Broken bool
}

// Gain is what a piece adds to a candidate's Content.
type Gain struct {
	Text, Reasoning string
	ToolCalls       []toolcall.Delta
	Tokens          []device.Sample
}

// Writer makes the content of one candidate. It belongs to one goroutine.
type Writer struct {
	rules *Rules
	*reader
	// parser is nil until there are calls.
	parser          *toolcall.Parser
	text, reasoning strings.Builder
	tokens          []device.Sample
	read, thought   int
	cutShort        bool
}

// NewWriter returns a writer for one candidate.
func (r *Rules) NewWriter() *Writer {
	if r == nil {
		return &Writer{}
	}
	return &Writer{rules: r, reader: r.newReader()}
}

// Write takes the candidate's next piece, and returns what it makes final.
func (w *Writer) Write(piece engine.Piece) (gain Gain) {
	tokens := len(w.tokens)
	if w.rules == nil {
		w.tokens = append(w.tokens, piece.Tokens...)
		return Gain{Tokens: piece.Tokens}
	}
	text, reasoning, stopped := w.text.Len(), w.reasoning.Len(), false
	var calls strings.Builder
	add := func(settled texts) {
		w.text.WriteString(settled.answer)
		w.reasoning.WriteString(settled.thought)
		calls.WriteString(settled.calls)
	}
	w.tokens = slices.Grow(w.tokens, len(piece.Tokens))
	for _, sample := range piece.Tokens {
		wasThinking := w.part == thinking
		if w.read++; !slices.Contains(w.rules.request.EndTokens, sample.Token) {
			var settled texts
			settled, stopped = w.next(sample.Token, w.read > w.rules.request.MinTokens)
			add(settled)
		}
		isThought := wasThinking || w.part == thinking
		if isThought {
			w.thought++
		}
		if !isThought || !w.rules.HideReasoning {
			w.tokens = append(w.tokens, sample)
		}
	}
	if piece.Finish != engine.Unfinished && !stopped {
		add(w.flush(w.read > w.rules.request.MinTokens))
		w.cutShort = piece.Finish != engine.Stopped
	}
	gain = Gain{Text: w.text.String()[text:], Reasoning: w.reasoning.String()[reasoning:], Tokens: w.tokens[tokens:]}
	if calls.Len() > 0 {
		if w.parser == nil {
			w.parser = w.rules.format().NewParser(w.rules.callSeed(piece.Candidate))
		}
		gain.ToolCalls = w.parser.Write(calls.String())
	}
	return gain
}

// Content is the sum of all that Write has returned.
func (w *Writer) Content() Content {
	content := Content{Text: w.text.String(), Reasoning: w.reasoning.String(), Tokens: w.tokens, ReasoningTokens: w.thought}
	if w.parser != nil {
		content.ToolCalls = w.parser.Calls()
	}
	if w.rules != nil {
		content.Broken = w.part == thinking || w.cutShort && (w.rules.constrained || w.part == calling || w.thought > 0 && content.Text == "")
	}
	return content
}

// ContentOf is the content of a whole candidate, as if it ended there.
func (r *Rules) ContentOf(piece engine.Piece) Content {
	if piece.Finish == engine.Unfinished {
		piece.Finish = engine.Length
	}
	w := r.NewWriter()
	w.Write(piece)
	return w.Content()
}
