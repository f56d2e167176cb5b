package predict

import (
	"cmp"
	"context"
	"errors"
	"time"

	"bora/internal/device"
	"bora/internal/engine"
	"bora/internal/prompt"
	"bora/tokenizer"
)

// Options describe a loaded model to New.
type Options struct {
	// Info's Defaults and Formatter need only hold what the operator or the checkpoint set.
	Info   Info
	Engine *engine.Engine
	// Adapter is nil for the base model.
	Adapter *engine.Adapter
	// Tokenizer is nil for a model that takes only token ids.
	Tokenizer  *tokenizer.Tokenizer
	FormatChat ChatFormatter
	EndTokens  []int32
	Reward     Reward
	// GPU may be nil.
	GPU func() *GPUStats
}

// ChatFormatter renders a chat with a checkpoint's template, in at most maxTokens.
type ChatFormatter func(ctx context.Context, chat *prompt.Chat, maxTokens int) (prompt.Input, error)

type predictor struct {
	Options
	samplerTokens *samplerTokens
	bos           opening
}

// New returns the Service for a model whose defaults have been validated. Several may
// share an Engine and a Reward.
func New(options Options) Service {
	options.Info.HasTokenizer = options.Tokenizer != nil
	options.Info.Configured = options.Info.Defaults.names()
	options.Info.Defaults = options.Info.Defaults.Over(builtInParams())
	options.Info.Formatter = options.Info.Formatter.Over(prompt.DefaultFormatterSettings())
	if classifier, ok := options.Reward.Scorer.(*Classifier); ok {
		own := *classifier
		own.engine, options.Reward.Scorer = options.Engine, &own
	}
	p := &predictor{Options: options, samplerTokens: newSamplerTokens(options.Tokenizer, options.EndTokens)}
	if p.Tokenizer != nil {
		p.bos = openingOf(p.Tokenizer)
	}
	return p
}

func (p *predictor) Predict(ctx context.Context, request *Request, onDelta func(Delta) error) (answer *Reply, _ error) {
	if p.Info().ClassifierOnly {
		return nil, ErrNoGenerator
	}
	arrived := time.Now()
	input, generation, err := p.prepare(ctx, request)
	if err != nil {
		return nil, translate(err)
	}
	memory, err := p.reserve(ctx, request, input, &generation)
	if err != nil {
		return nil, err
	}
	defer func() { memory.settle(ctx, answer) }()
	reply := &Reply{
		PromptTokens: len(input.IDs), ModelInput: input.Text, Echo: p.echo(request, input),
		DroppedMessages: input.Dropped, Truncated: input.Cut, RankedBy: rankedByLogprob,
	}
	// Each candidate's first piece has the prompt's logprobs.
	notePrompt := func(samples []device.Sample) {
		if request.PromptLogprobs != nil && reply.Prompt == nil {
			// Nothing predicts the first token.
			reply.Prompt = append([]Token{{ID: input.IDs[0]}}, tokensOf(samples)...)
		}
	}
	var onPiece func(engine.Piece) error
	if onDelta != nil {
		onPiece = func(piece engine.Piece) error {
			notePrompt(piece.Prompt)
			return onDelta(Delta{
				Candidate: piece.Candidate, Text: piece.Text, Tokens: tokensOf(piece.Tokens), FinishReason: finishReasons[piece.Finish],
				PromptTokens: reply.PromptTokens, DroppedMessages: reply.DroppedMessages, Echo: reply.Echo, Prompt: reply.Prompt,
			})
		}
	}
	ranking := &ranking{predictor: p, request: request, input: input, cutScores: map[int]float64{}}
	generation.Judge = ranking.judge
	result, err := p.Engine.Generate(ctx, generation, memory.watching(ctx, &generation, onPiece))
	if err != nil {
		return nil, translate(err)
	}

	reply.Candidates, reply.CachedTokens = candidatesOf(result.Candidates), result.CachedTokens
	notePrompt(result.Prompt)
	if err := ranking.finish(ctx, reply); err != nil {
		return nil, translate(err)
	}
	// The next turn of a chat will hold the reply that the client takes.
	if request.Order == BestFirst && request.Choices <= 1 {
		p.Engine.KeepReply(result, reply.Candidates[0].Index)
	}
	reply.TokenGaps = result.TokenGaps
	reply.Timing = Timing{
		Queued:     result.Started.Sub(arrived).Seconds(),
		FirstToken: result.FirstToken.Sub(arrived).Seconds(),
		Generated:  result.Finished.Sub(arrived).Seconds(),
		Total:      time.Since(arrived).Seconds(),
	}
	return reply, nil
}

// prepare checks a request, and turns it into the model's input and the engine's work.
func (p *predictor) prepare(ctx context.Context, request *Request) (prompt.Input, engine.Request, error) {
	params := request.Params.Over(p.Info().Defaults)
	if err := p.checkParams(request, params); err != nil {
		return prompt.Input{}, engine.Request{}, err
	}
	lengths := p.lengthsFor(request, params)
	input, err := p.format(ctx, request, lengths)
	if err != nil {
		return prompt.Input{}, engine.Request{}, err
	}
	generation, err := p.generation(request, params, input.IDs)
	if err != nil {
		return prompt.Input{}, engine.Request{}, err
	}
	generation.MaxTokens, err = lengths.outputTokens(inputField(request.Input), len(input.IDs))
	return input, generation, cmp.Or(err, checkPromptEntries(request, len(input.IDs)))
}

var finishReasons = map[engine.Finish]string{engine.Stopped: FinishStop, engine.Length: FinishLength, engine.Pruned: FinishPruned}

// candidatesOf scores them by mean log-probability.
func candidatesOf(pieces []engine.Piece) []Candidate {
	candidates := make([]Candidate, len(pieces))
	for i, piece := range pieces {
		candidates[i] = Candidate{Index: piece.Candidate, Text: piece.Text, Tokens: tokensOf(piece.Tokens), FinishReason: finishReasons[piece.Finish]}
		if len(piece.Tokens) > 0 {
			candidates[i].Score = piece.MeanLogprob()
		}
	}
	return candidates
}

func tokensOf(samples []device.Sample) []Token {
	tokens := make([]Token, len(samples))
	for i, sample := range samples {
		tokens[i] = Token{ID: sample.Token, Logprob: sample.Logprob}
		for _, top := range sample.Top {
			tokens[i].Top = append(tokens[i].Top, Alternative{ID: top.Token, Logprob: top.Logprob})
		}
	}
	return tokens
}

// translate turns the errors of the packages below into those of a Service.
func translate(err error) error {
	if fault, ok := errors.AsType[*prompt.Error](err); ok {
		return &InvalidError{Field: fault.Field, Reason: fault.Reason}
	}
	switch {
	case errors.Is(err, prompt.ErrTemplateLimit):
		return &InvalidError{Field: "messages", Reason: err.Error()}
	case errors.Is(err, engine.ErrQueueFull):
		return &translatedError{err, ErrOverloaded}
	case errors.Is(err, engine.ErrStopped):
		return &translatedError{err, ErrUnavailable}
	}
	return err
}

// translatedError keeps the engine's message, which is the more exact.
type translatedError struct {
	error
	kind error
}

func (e *translatedError) Unwrap() error { return e.kind }

func (p *predictor) Detokenize(ids []int32) (string, error) {
	if p.Tokenizer == nil {
		return "", errNoTokenizer("tokens")
	}
	if err := checkIDsBelow("tokens", ids, max(p.Tokenizer.Size(), p.Info().Vocabulary)); err != nil {
		return "", err
	}
	return p.Tokenizer.Decode(ids, true), nil
}

func (p *predictor) TokenBytes(id int32) []byte {
	if p.Tokenizer == nil {
		return nil
	}
	return p.Tokenizer.TokenBytes(id)
}

func (p *predictor) Info() Info { return p.Options.Info }

func (p *predictor) Stats() Stats {
	stats := Stats{Stats: p.Engine.Stats(), Stopped: p.Engine.Err() != nil}
	if p.GPU != nil {
		stats.GPU = p.GPU()
	}
	return stats
}
