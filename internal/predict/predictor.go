package predict

import (
	"errors"
	"strings"

	"bora/internal/engine"
	"bora/internal/invalid"
	"bora/internal/prompt"
	"bora/internal/rank"
	"bora/internal/reply"
	"bora/internal/settings"
	"bora/tokenizer"
)

// Options describe a loaded model to New.
type Options struct {
	// Info's Defaults and Formatter need only hold what the operator or the checkpoint set.
	Info   Info
	Engine *engine.Engine
	// Lane is the first of the engine's.
	Lane *engine.Lane
	// Adapter is nil for the base model.
	Adapter *engine.Adapter
	// Tokenizer is nil for a model that takes only token ids.
	Tokenizer  *tokenizer.Tokenizer
	FormatChat prompt.ChatFormatter
	// Language is nil where Tokenizer is, and for a classifier.
	Language  *reply.Language
	EndTokens []int32
	Panel     rank.Panel
	// RewardReader takes Rendering.Scorer.
	RewardReader func(scorer string) (RewardReader, error)
	// MaxLength, unless 0, is the checkpoint's limit on an input and its reply together.
	MaxLength int
	// GPU may be nil.
	GPU func() *GPUStats
}

type predictor struct {
	Options
	samplerTokens *samplerTokens
	bos           opening
}

// New returns the Service for a model whose defaults have been validated. Several may
// share a Lane, and the models of their Panels.
func New(options Options) Service {
	info := &options.Info
	info.HasTokenizer, info.Configured = options.Tokenizer != nil, info.Defaults.Names()
	info.Defaults, info.Formatter = info.Defaults.Over(settings.BuiltIn()), info.Formatter.Over(prompt.DefaultFormatterSettings())
	for _, s := range options.Panel.Scorers() {
		info.Scorers = append(info.Scorers, ScorerInfo{s.Name, s.Weight, s.Min})
	}
	p := &predictor{Options: options, samplerTokens: newSamplerTokens(options.Tokenizer, options.EndTokens)}
	if p.Tokenizer != nil {
		p.bos = openingOf(p.Tokenizer)
	}
	return p
}

// translate turns the errors of the packages below into those of a Service.
func translate(err error) error {
	if fault, ok := errors.AsType[*prompt.Error](err); ok {
		return &invalid.Error{Field: fault.Field, Reason: fault.Reason}
	}
	// No retry can mend an input that a scorer refuses. Its other faults are the operator's.
	if failure, ok := errors.AsType[*rank.Failure](err); ok && strings.HasPrefix(failure.Field, "messages") {
		return &invalid.Error{Field: failure.Field, Reason: failure.Error()}
	}
	switch {
	case errors.Is(err, prompt.ErrTemplateLimit):
		return &invalid.Error{Field: "messages", Reason: err.Error()}
	case errors.Is(err, engine.ErrQueueFull):
		return &translatedError{err, ErrOverloaded}
	case errors.Is(err, engine.ErrStopped), errors.As(err, new(*rank.Failure)):
		return &translatedError{err, ErrUnavailable}
	}
	return err
}

// translatedError keeps the cause's message, which is the more exact.
type translatedError struct {
	error
	kind error
}

func (e *translatedError) Unwrap() error { return e.kind }

func (p *predictor) Detokenize(ids []int32) (string, error) {
	if p.Tokenizer == nil {
		return "", errNoTokenizer("tokens")
	}
	if err := invalid.UnknownToken("tokens", ids, max(p.Tokenizer.Size(), p.Info().Vocabulary)); err != nil {
		return "", err
	}
	return p.Tokenizer.Decode(ids, true), nil
}

func (p *predictor) TokenBytes(id int32) []byte {
	if p.Tokenizer == nil {
		return nil
	}
	return []byte(p.Tokenizer.TokenText(id))
}

func (p *predictor) Info() Info { return p.Options.Info }

func (p *predictor) Stats() Stats {
	lanes := p.Engine.Stats()
	stats := Stats{Stats: lanes[0], Scorers: lanes[1:], Stopped: p.Engine.Err() != nil}
	if p.GPU != nil {
		stats.GPU = p.GPU()
	}
	return stats
}
