package predictpb

import (
	"context"

	"bora/internal/predict"
	borav1 "bora/proto/bora/v1"
)

// Render shows a request and its candidates as a model reads them.
func Render(ctx context.Context, service predict.Service, message *borav1.RenderRequest) (*borav1.RenderResponse, error) {
	request, err := requestFromProto(message.GetRequest())
	if err != nil {
		return nil, err
	}
	rendering := &predict.Rendering{Request: request, ForScorer: message.GetForScorer(), Scorer: message.GetScorer()}
	for _, candidate := range message.GetCandidates() {
		reply := predict.Candidate{
			Text: candidate.GetText(), Reasoning: candidate.GetReasoning(), ToolCalls: callsFrom(candidate.GetToolCalls()), FinishReason: candidate.GetFinishReason(),
		}
		for _, id := range candidate.GetTokenIds() {
			reply.Tokens = append(reply.Tokens, predict.Token{ID: id})
		}
		rendering.Replies = append(rendering.Replies, reply)
	}
	example, err := service.Render(ctx, rendering)
	if err != nil {
		return nil, err
	}
	span := func(s predict.Span) *borav1.Span { return &borav1.Span{Text: wellFormed(s.Text), TokenIds: s.IDs} }
	response := &borav1.RenderResponse{Prompt: span(example.Prompt), Reader: example.Reader, SystemFingerprint: service.Info().Fingerprint}
	for _, completion := range example.Completions {
		response.Completions = append(response.Completions, span(completion))
	}
	return response, nil
}

// ExampleFrom is for Render's clients.
func ExampleFrom(message *borav1.RenderResponse) predict.Example {
	span := func(s *borav1.Span) predict.Span { return predict.Span{Text: s.GetText(), IDs: s.GetTokenIds()} }
	example := predict.Example{Prompt: span(message.GetPrompt()), Reader: message.GetReader()}
	for _, completion := range message.GetCompletions() {
		example.Completions = append(example.Completions, span(completion))
	}
	return example
}
