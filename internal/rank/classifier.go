package rank

import (
	"cmp"
	"context"
	"errors"
	"math"

	"bora/internal/engine"
	"bora/internal/invalid"
	"bora/internal/prompt"
	"bora/tokenizer"
)

// Classifier is a sequence classifier that runs in the engine, beside the generator or alone.
type Classifier struct {
	Head
	Lane       *engine.Lane
	Tokenizer  *tokenizer.Tokenizer
	FormatChat prompt.ChatFormatter
	// Vocabulary is its number of embedding rows.
	Vocabulary, MaxContext int
	// PadToken is -1 if it has none.
	PadToken int32
}

func (c *Classifier) kind() string                     { return ByClassifier }
func (c *Classifier) vocabulary() *tokenizer.Tokenizer { return c.Tokenizer }

func (c *Classifier) outputs(ctx context.Context, client engine.Client, input prompt.Scoring, _ bool) (Head, [][]float64, error) {
	for i, ids := range input.IDs {
		// A blank candidate has no token if a long one has left no room for any context.
		if len(ids) == 0 {
			input.IDs[i], _ = c.Tokenizer.Encode("\n", true)
		}
	}
	logits, err := c.Logits(ctx, client, input.IDs)
	return c.Head, logits, err
}

// Logits runs the model on each text.
func (c *Classifier) Logits(ctx context.Context, client engine.Client, texts [][]int32) ([][]float64, error) {
	unpadded := make([][]int32, len(texts))
	for i, ids := range texts {
		if len(ids) == 0 {
			return nil, invalid.Field("texts", "text %d is empty", i)
		}
		if err := cmp.Or(invalid.OverLimit("texts", len(ids), c.MaxContext, "tokens in one text"), invalid.UnknownToken("texts", ids, c.Vocabulary)); err != nil {
			return nil, err
		}
		// transformers takes the score from the last token that is not padding.
		for len(ids) > 1 && ids[len(ids)-1] == c.PadToken {
			ids = ids[:len(ids)-1]
		}
		unpadded[i] = ids
	}
	rows, err := c.Lane.Classify(ctx, client, unpadded)
	if err != nil {
		return nil, err
	}
	logits := make([][]float64, len(rows))
	for i, row := range rows {
		for _, logit := range row {
			if math.IsNaN(float64(logit)) || math.IsInf(float64(logit), 0) {
				return nil, errors.New("the classifier gave a score that is not finite")
			}
			logits[i] = append(logits[i], float64(logit))
		}
	}
	return logits, nil
}
