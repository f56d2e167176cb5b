package predict

import (
	"cmp"
	"context"
	"errors"
	"math"

	"bora/internal/engine"
	"bora/internal/prompt"
	"bora/tokenizer"
)

// Classifier is a sequence classifier that runs in the engine, beside the generator.
type Classifier struct {
	Tokenizer *tokenizer.Tokenizer
	// Vocabulary is its number of embedding rows.
	Vocabulary, MaxContext int
	// PadToken is -1 if it has none.
	PadToken int32

	engine *engine.Engine
}

func (c *Classifier) kind() string                     { return "classifier" }
func (c *Classifier) vocabulary() *tokenizer.Tokenizer { return c.Tokenizer }

func (c *Classifier) score(ctx context.Context, input prompt.Scoring) ([]float64, error) {
	logits, err := c.classify(ctx, input.IDs)
	scores := make([]float64, len(logits))
	for i := range logits {
		scores[i] = ScoreOf(logits[i])
	}
	return scores, err
}

// ScoreOf returns a classifier's single logit, or that of class 1.
func ScoreOf(logits []float64) float64 { return logits[min(len(logits)-1, 1)] }

func (c *Classifier) classify(ctx context.Context, texts [][]int32) ([][]float64, error) {
	for i, ids := range texts {
		if len(ids) == 0 {
			return nil, invalid("texts", "text %d is empty", i)
		}
		if err := cmp.Or(atMost("texts", len(ids), c.MaxContext, "tokens in one text"), checkIDsBelow("texts", ids, c.Vocabulary)); err != nil {
			return nil, err
		}
		// transformers takes the score from the last token that is not padding.
		for len(ids) > 1 && ids[len(ids)-1] == c.PadToken {
			ids = ids[:len(ids)-1]
		}
		texts[i] = ids
	}
	logits, err := c.engine.Classify(ctx, texts)
	if err != nil {
		return nil, err
	}
	widened := make([][]float64, len(logits))
	for i, classes := range logits {
		for _, logit := range classes {
			if math.IsNaN(float64(logit)) || math.IsInf(float64(logit), 0) {
				return nil, errors.New("the reward model gave a score that is not finite")
			}
			widened[i] = append(widened[i], float64(logit))
		}
	}
	return widened, nil
}

func (p *predictor) Score(ctx context.Context, texts []string) ([][]float64, error) {
	classifier, ok := p.Reward.Scorer.(*Classifier)
	if !ok {
		return nil, ErrNoClassifier
	}
	if len(texts) == 0 {
		return nil, invalid("texts", "is empty")
	}
	if err := atMost("texts", len(texts), MaxScoreTexts, "entries"); err != nil {
		return nil, err
	}
	encoded := make([][]int32, len(texts))
	for i, text := range texts {
		var err error
		if encoded[i], err = classifier.Tokenizer.Encode(text, true); err != nil {
			return nil, invalid("texts", "text %d: %v", i, err)
		}
	}
	logits, err := classifier.classify(ctx, encoded)
	return logits, translate(err)
}
