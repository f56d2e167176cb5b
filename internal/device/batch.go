package device

import "bora/sampler"

const (
	// PageTokens is the number of positions in a KV page. Position p lies in
	// slot p % PageTokens of its sequence's page number p / PageTokens. A page
	// also remembers its tokens' ids, which is where penalties find a history.
	PageTokens = 16
	// MaxTopLogprobs bounds Output.TopLogprobs.
	MaxTopLogprobs = 20
	// MaxBiases bounds the length of an output's Params.Bias.
	MaxBiases = 1024
	// MaxProtected bounds the length of an output's Params.XTC.Protected.
	MaxProtected = 128
)

// PagesFor is the number of pages that hold the given number of positions.
func PagesFor(positions int) int { return (positions + PageTokens - 1) / PageTokens }

// Batch is the work of one step. Its rows are those of its groups' spans, in order.
type Batch struct {
	// Copies are made first, and no page is both a source and a destination.
	Copies []PageCopy
	// Tokens has each row's token id, or a value from Sampled.
	Tokens []int32
	Groups []Group
	// Outputs are in order of row. Several may name one row: that is how the
	// candidates of a request draw their first tokens from one prompt.
	Outputs []Output
	// Held stops the step before Sample, until Runner.Resume gives it masks.
	Held bool
}

// Sampled stands in Batch.Tokens for the token that the runner's previous step
// chose for the given output, which the host may not know yet. It is its own
// inverse, and its result is negative for every output.
func Sampled(output int32) int32 { return -1 - output }

// PageCopy copies a whole page: keys, values and token ids.
type PageCopy struct {
	From, To int32
}

// Group is a set of sequences that begin with the same pages, which attention
// reads once for all of them. A sequence that shares nothing is a group of one.
type Group struct {
	// Shared pages are full, and were written by earlier steps.
	Shared []int32
	Spans  []Span
	// Adapter is 0 for the base model, or counts the runner's adapters from 1.
	Adapter int32
}

// Span is a run of consecutive positions of one sequence, at least one long.
type Span struct {
	// Position is the first row's, and lies past the group's shared pages.
	Position int32
	Rows     int32
	// Pages follow the group's shared pages, and end with the last row's page.
	Pages []int32
}

// Want is what an output asks for.
type Want int32

const (
	// WantSample draws a token, in a forward pass that has a Sample.
	WantSample Want = iota
	// WantLogprob takes Output.Token instead of drawing one. Past the sampled
	// vocabulary its logprob is -Inf.
	WantLogprob
	// WantScores takes the head's row, in a forward pass that has a Report.
	WantScores
)

// Output asks for the forward pass's result at one row. Only Row counts in a pass
// that has neither a Sample nor a Report.
type Output struct {
	Row  int32
	Want Want
	// TopLogprobs is the number of likeliest tokens to report, except for WantScores.
	TopLogprobs int32
	// Token is for WantLogprob.
	Token int32

	// The rest is for WantSample.
	Params *sampler.Params
	// Uniform is the random draw, in [0, 1). The token chosen is the first, in
	// order of id, at which the survivors' cumulative probability exceeds it. It
	// also decides whether Params.XTC acts.
	Uniform float32
	// PromptTokens says how many of the sequence's tokens are its prompt. The
	// rest, up to and including Row's, are its reply.
	PromptTokens int32
}

// Sample answers an output: with a token, or for WantScores with Scores alone.
type Sample struct {
	sampler.TokenLogprob
	// Top holds the likeliest tokens, best first and the lower id among equals.
	Top    []sampler.TokenLogprob
	Scores []float32
}
