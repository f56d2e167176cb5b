// Package target gives the servers that can be measured one interface, and
// refuses a reply that holds less work than was asked for. A Server is safe for
// concurrent use.
package target

import (
	"context"
	"fmt"

	borav1 "bora/proto/bora/v1"
)

// finishFiltered ends a candidate that a floor has withheld.
const finishFiltered = "content_filter"

// Server is a connection to what is being measured.
type Server interface {
	// Describe is called once, before Predict. What the server does not tell is left zero.
	Describe(ctx context.Context) (*borav1.DescribeResponse, error)
	// Predict fails unless every candidate has run to max_output_tokens.
	Predict(ctx context.Context, request *borav1.PredictRequest) (Reply, error)
	Close()
}

// Reply is what the profiler needs of an answer.
type Reply struct {
	// Text has any thought before the answer, so that a chat grows as fast with a model that thinks.
	Text, ModelInput           string
	PromptTokens, CachedTokens int
}

func checkCandidates(request *borav1.PredictRequest, candidates int) error {
	if want := int(request.GetGenerationParams().GetBestOf()); candidates != want {
		return fmt.Errorf("the reply has %d candidates, not the %d asked for", candidates, want)
	}
	return nil
}

func checkPrompt(request *borav1.PredictRequest, promptTokens int) error {
	if sent := len(request.GetTokens().GetIds()); sent > 0 && promptTokens != sent {
		return fmt.Errorf("the server used %d prompt tokens, not the %d sent", promptTokens, sent)
	}
	return nil
}

func checkRanking(fallback string) error {
	if fallback != "" {
		return fmt.Errorf("the reward model did not rank the reply: %s", fallback)
	}
	return nil
}
