package predict

import (
	"cmp"
	"context"
	"math"
	"slices"

	"bora/internal/budget"
	"bora/internal/engine"
	"bora/internal/invalid"
	"bora/internal/prompt"
	"bora/internal/rank"
)

// ClassifyRequest is one call of Classify.
type ClassifyRequest struct {
	// Scorer names one of the server's classifiers. Empty is the first.
	Scorer string
	// Inputs are texts, token ids or chats.
	Inputs []Input
	// OmitSpecialTokens leaves out what the post-processor adds to a Text.
	OmitSpecialTokens bool
	// MaxInputTokens, if set, truncates a longer input as Predict would; -1 stands
	// for the classifier's context. Otherwise an input past the context is refused.
	MaxInputTokens *int
	// CacheSalt and Tenant are as in a Request.
	CacheSalt, Tenant string
}

// Classification is the classifier's answer for one input.
type Classification struct {
	// Head is the same for all inputs.
	Head rank.Head
	// Score is the value that the classifier has as a scorer.
	Score float64
	// Label names the class with the largest logit.
	Label         string
	Logits, Probs []float64
	Tokens        int
}

// classifierNamed returns the first scorer that runs in the engine, and has that name unless it is empty.
func (p *predictor) classifierNamed(name string) (*rank.Classifier, rank.Scorer, error) {
	for _, scorer := range p.Panel.Scorers() {
		if classifier, ok := scorer.Model.(*rank.Classifier); ok && (name == "" || name == scorer.Name) {
			return classifier, scorer, nil
		}
	}
	if name != "" {
		return nil, rank.Scorer{}, invalid.Field("scorer", "no classifier of this server is named %.80q", name)
	}
	return nil, rank.Scorer{}, ErrNoClassifier
}

func (p *predictor) Classify(ctx context.Context, request *ClassifyRequest) ([]Classification, error) {
	classifier, scorer, err := p.classifierNamed(request.Scorer)
	if err != nil {
		return nil, err
	}
	if len(request.Inputs) == 0 {
		return nil, invalid.Field("texts", "is empty")
	}
	if err := cmp.Or(invalid.OverLimit("texts", len(request.Inputs), MaxScoreTexts, "entries"), checkCacheSalt(request.CacheSalt)); err != nil {
		return nil, err
	}
	limit := math.MaxInt32
	if given := request.MaxInputTokens; given != nil && *given == -1 {
		limit = classifier.MaxContext
	} else if given != nil {
		if err := invalid.OutOfRange("max_input_tokens", given, 1, classifier.MaxContext, "from 1 to the classifier's context, or -1"); err != nil {
			return nil, err
		}
		limit = *given
	}
	encoded := make([][]int32, len(request.Inputs))
	for i, input := range request.Inputs {
		if encoded[i], err = encodeFor(ctx, classifier, input, !request.OmitSpecialTokens, limit); err != nil {
			return nil, translate(err)
		}
		if err := budget.Take(ctx, candidateBytes+idBytes*len(encoded[i])); err != nil {
			return nil, err
		}
	}
	all, err := classifier.Logits(ctx, engine.Client{Tenant: request.Tenant, CacheSalt: request.CacheSalt}, encoded)
	if err != nil {
		return nil, translate(err)
	}
	place, err := classifier.Place(scorer.Output)
	if err != nil {
		// A classifier that is served alone may have many outputs and no choice among them.
		place = 1
	}
	classes := make([]Classification, len(all))
	for i, logits := range all {
		classes[i] = Classification{
			Head: classifier.Head, Label: classifier.Labels[slices.Index(logits, slices.Max(logits))], Score: classifier.Value(logits, place),
			Logits: logits, Probs: classifier.Probabilities(logits), Tokens: len(encoded[i]),
		}
	}
	return classes, nil
}

func encodeFor(ctx context.Context, c *rank.Classifier, input Input, addSpecial bool, limit int) ([]int32, error) {
	if input.Chat != nil {
		formatted, err := c.FormatChat(ctx, input.Chat, limit)
		return formatted.IDs, err
	}
	ids := input.Tokens
	if input.Text != nil {
		encoded, err := prompt.EncodeText(ctx, c.Tokenizer, "texts", *input.Text, addSpecial, min(limit, c.MaxContext))
		if err != nil {
			return nil, err
		}
		if ids = encoded.IDs; encoded.Cut && limit > c.MaxContext {
			return nil, invalid.Field("texts", "has far too many tokens in one text, and the limit is %d", c.MaxContext)
		}
	}
	return openingOf(c.Tokenizer).keepEnd(ids, limit), nil
}
