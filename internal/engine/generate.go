package engine

import (
	"context"
	"math"
	"slices"
	"time"

	"bora/internal/device"
	"bora/sampler"
)

// Request asks for candidates that continue one prompt. The engine trusts its
// token ids and settings to be in range.
type Request struct {
	Prompt     []int32
	Candidates int
	Params     sampler.Params
	Seed       uint64
	// A candidate has at most MaxTokens, and nothing but that limit ends it within
	// its first MinTokens.
	MinTokens, MaxTokens int
	// EndTokens end a candidate, and are left out of its text.
	EndTokens   []int32
	TopLogprobs int
	// NewText makes a candidate's Text, or is nil if tokens are all that is wanted.
	NewText func() Text

	// earlyParams also ban EndTokens.
	earlyParams sampler.Params
}

// Text turns one candidate's tokens into text and finds its stopping words. The
// engine's goroutine calls it, so that a stop costs no further steps.
type Text interface {
	// Add returns the text that a token makes final, and whether a stopping word
	// ends the candidate there, which it must not unless mayStop.
	Add(token int32, mayStop bool) (text string, stopped bool)
	// Flush returns the text still held back when the candidate ends in another way.
	Flush() string
}

// Finish is the reason for which a candidate ended.
type Finish int

const (
	// Unfinished candidates are still growing.
	Unfinished Finish = iota
	// Stopped candidates met an end token or a stopping word.
	Stopped
	// Length means that the candidate reached MaxTokens.
	Length
)

// Piece is a candidate, or what it has gained since it was last reported.
type Piece struct {
	Candidate int
	Text      string
	Tokens    []device.Sample
	Finish    Finish
}

// Result is a finished request.
type Result struct {
	Candidates   []Piece
	CachedTokens int
	// Started is when the request's first step was submitted.
	Started, FirstToken time.Time
}

// Generate runs a request to its end. Unless onPiece is nil it is called, in this
// goroutine, as candidates grow; the engine does not wait for it, and its error
// ends the request.
func (e *Engine) Generate(ctx context.Context, request Request, onPiece func(Piece) error) (*Result, error) {
	j := newGenerateJob(request, onPiece != nil)
	if err := e.submit(e.generator, j); err != nil {
		return nil, err
	}
	// Deferred, so that a panic in onPiece frees the pages too.
	defer e.withdraw(e.generator, j)
	for finished := 0; finished < request.Candidates; {
		if err := e.await(ctx, j.call); err != nil {
			return nil, err
		}
		pieces, err := j.call.unreported()
		if err != nil {
			return nil, err
		}
		for _, piece := range pieces {
			if piece.Finish != Unfinished {
				finished++
			}
			if onPiece != nil {
				if err := onPiece(piece); err != nil {
					return nil, err
				}
			}
		}
	}
	return &Result{Candidates: j.call.whole(), CachedTokens: j.cachedTokens, Started: j.call.started, FirstToken: j.call.firstToken}, nil
}

func newGenerateJob(request Request, streaming bool) *job {
	request.earlyParams = banning(request.Params, request.EndTokens)
	j := newJob(request.Prompt, make([][]int32, request.Candidates), request.MaxTokens)
	j.call = newGenerateCall(&request, streaming)
	return j
}

func banning(params sampler.Params, tokens []int32) sampler.Params {
	params.Bias = slices.DeleteFunc(slices.Clone(params.Bias), func(bias sampler.TokenBias) bool {
		return slices.Contains(tokens, bias.Token)
	})
	for i, token := range tokens {
		if !slices.Contains(tokens[:i], token) {
			params.Bias = append(params.Bias, sampler.TokenBias{Token: token, Bias: float32(math.Inf(-1))})
		}
	}
	return params
}

// describeOutput says how to sample a candidate's token number step.
func (r *Request) describeOutput(output *device.Output, candidate, step int) {
	output.Params = &r.Params
	if step < r.MinTokens {
		output.Params = &r.earlyParams
	}
	output.Uniform = sampler.Uniform(r.Seed, candidate, step)
	output.TopLogprobs = int32(r.TopLogprobs)
}
