package engine

import (
	"context"
	"math"
	"slices"
	"sync"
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
	// EndTokens end a candidate.
	EndTokens   []int32
	TopLogprobs int
	// NewStopper makes a candidate's Stopper, or is nil if there are no stopping words.
	NewStopper func() Stopper
	// PromptLogprobs asks for Result.Prompt, with PromptTopLogprobs alternatives to
	// each token. MaxTokens may then be 0.
	PromptLogprobs    bool
	PromptTopLogprobs int
	// Prune is in order of AfterTokens, and every Keep is at least 1. It needs a Judge.
	Prune []Cut
	Judge Judge
	// NewCensor makes a candidate's Censor, or is nil. A candidate that it leaves no way to go on ends with Length.
	NewCensor func() Censor
	// NewGuide makes a candidate's Guide, or is nil if any token may come. A candidate ends with
	// Length where bans, biases or MinTokens leave none of the tokens that its Guide allows. Only
	// where it allows nothing but EndTokens do they give way.
	NewGuide func() Guide
	// Adapter is nil for the base model.
	Adapter *Adapter
	Client

	// earlyParams also ban EndTokens.
	earlyParams sampler.Params
}

// Stopper is given a candidate's tokens in turn, and says whether a stopping word ends it there,
// which none may unless mayStop. The engine's goroutine calls it, so that a stop costs no further steps.
type Stopper func(token int32, mayStop bool) bool

// Finish is the reason for which a candidate ended.
type Finish int

const (
	// Unfinished candidates are still growing.
	Unfinished Finish = iota
	// Stopped candidates met an end token or a stopping word.
	Stopped
	// Length means that the candidate reached MaxTokens, or had no way to go on.
	Length
	// Pruned candidates were dropped by a Cut.
	Pruned
)

// Piece is a candidate, or what it has gained since it was last reported.
type Piece struct {
	Candidate int
	Tokens    []device.Sample
	Finish    Finish
	// Prompt is Result.Prompt, in a candidate's first Piece.
	Prompt []device.Sample
	// More says that another Piece is ready, and is reported right after this one.
	More bool
}

// Result is a finished request.
type Result struct {
	Candidates []Piece
	// Prompt, if asked for, has the logprob of each of the prompt's tokens but the first.
	Prompt       []device.Sample
	CachedTokens int
	// Started is when the request's first step was submitted.
	Started, FirstToken, Finished time.Time
	// TokenGaps are the times between the steps that gave the request tokens.
	TokenGaps []time.Duration

	job *job
}

// Generate runs a request to its end. Unless onPiece is nil it is called, in this
// goroutine, as candidates grow; the engine does not wait for it, and its error
// ends the request.
func (l *Lane) Generate(ctx context.Context, request Request, onPiece func(Piece) error) (*Result, error) {
	g := newGeneration(request, onPiece != nil)
	j := g.job
	if err := l.enqueue(request.Client, j); err != nil {
		return nil, err
	}
	// Deferred, so that a panic in onPiece frees the pages too.
	defer l.withdraw(j)
	defer g.abandoned.Store(true)
	if cuts := request.cuts(); len(cuts) > 0 {
		ctx, cancel := context.WithCancel(ctx)
		var pruning sync.WaitGroup
		pruning.Go(func() { g.prune(ctx, l, cuts) })
		defer pruning.Wait()
		defer cancel()
	}
	for ended := false; !ended; {
		if err := l.await(ctx, j); err != nil {
			return nil, err
		}
		ended = j.ended.Load()
		pieces, err := g.unreported()
		for i := 0; i < len(pieces) && onPiece != nil && err == nil; i++ {
			pieces[i].More = i < len(pieces)-1
			err = onPiece(pieces[i])
		}
		if err != nil {
			return nil, err
		}
	}
	return &Result{
		Candidates: g.whole(), Prompt: g.prompt, CachedTokens: j.cachedTokens,
		Started: j.started, FirstToken: g.firstToken, Finished: g.lastToken, TokenGaps: g.tokenGaps, job: j,
	}, nil
}

func newGeneration(request Request, streaming bool) *generation {
	request.earlyParams = banning(request.Params, request.EndTokens)
	outputs := request.MaxTokens
	if request.PromptLogprobs {
		// A sequence ends on a sample, even one that is not wanted.
		outputs = max(outputs, 1)
	}
	within := tenancy{tenant: request.Tenant, salt: request.CacheSalt}
	if request.Adapter != nil {
		within.adapter = request.Adapter.id
	}
	j := newJob(request.Prompt, make([][]int32, request.Candidates), outputs, request.Siblings, within)
	g := &generation{request: &request, job: j, atCut: make(chan struct{}, 1), candidates: make([]candidate, request.Candidates)}
	j.reader, j.streaming, j.adapter, j.pause = g, streaming, request.Adapter, pauseFor(request.cuts())
	if request.PromptLogprobs {
		j.unscored = len(request.Prompt) - 1
	}
	for i := 0; i < request.Candidates && request.NewStopper != nil; i++ {
		g.candidates[i].stops = request.NewStopper()
	}
	for i := 0; i < request.Candidates && request.NewGuide != nil && request.MaxTokens > 0; i++ {
		j.sequences[i].guided = &guided{guide: request.NewGuide(), freeFrom: math.MaxInt}
	}
	return g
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

// describeOutput says how to sample a sequence's last token.
func (r *Request) describeOutput(output *device.Output, seq *sequence) {
	step := seq.length - 1
	output.Params = &r.Params
	if step < r.MinTokens {
		output.Params = &r.earlyParams
	}
	refused := seq.refusedAt(step)
	if len(refused) > 0 {
		output.Params = new(banning(*output.Params, refused))
	}
	// The same draw again would favour the refused token's neighbours by id.
	output.Uniform = sampler.Uniform(r.Seed, seq.index+len(refused)*r.Candidates, step)
	output.TopLogprobs = int32(r.TopLogprobs)
}
