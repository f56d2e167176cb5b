package target

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"bora/internal/tools/client"
	borav1 "bora/proto/bora/v1"
)

type openAIServer struct {
	*client.OpenAI
	isBora, ranked bool
}

// OpenAI is the server below root. It takes token ids at /v1/completions, and a
// chat at /v1/chat/completions. With ranked, a Bora is asked to score the choices.
func OpenAI(root string, options client.Options, ranked bool) (Server, error) {
	connection, err := client.NewOpenAI(root, options)
	return &openAIServer{OpenAI: connection, ranked: ranked}, err
}

func (s *openAIServer) Describe(ctx context.Context) (*borav1.DescribeResponse, error) {
	var models struct {
		Data []struct {
			ID string `json:"id"`
			// The rest is Bora's own.
			Profile        string `json:"profile"`
			DeviceKind     string `json:"device_kind"`
			DeviceName     string `json:"device_name"`
			VocabularySize int32  `json:"vocabulary_size"`
		} `json:"data"`
	}
	err := s.Call(ctx, "models", nil, &models)
	// A gateway may pass on the completions route alone.
	if status, ok := errors.AsType[*client.StatusError](err); ok && status.Code != http.StatusUnauthorized {
		err = nil
	}
	if err != nil || len(models.Data) == 0 {
		return &borav1.DescribeResponse{}, err
	}
	first := models.Data[0]
	s.isBora = first.DeviceKind != "" && first.VocabularySize > 0
	return &borav1.DescribeResponse{
		ModelNames:     []string{first.ID},
		Profile:        first.Profile,
		DeviceKind:     first.DeviceKind,
		DeviceName:     first.DeviceName,
		VocabularySize: first.VocabularySize,
	}, nil
}

type completion struct {
	Choices []struct {
		FinishReason string `json:"finish_reason"`
		Message      struct {
			Content          string `json:"content"`
			Reasoning        string `json:"reasoning"`
			ReasoningContent string `json:"reasoning_content"`
		} `json:"message"`
	} `json:"choices"`
	Fallback string `json:"ranking_fallback"`
	Usage    *struct {
		PromptTokens     int `json:"prompt_tokens"`
		CompletionTokens int `json:"completion_tokens"`
		Details          struct {
			CachedTokens int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	} `json:"usage"`
}

func (s *openAIServer) Predict(ctx context.Context, request *borav1.PredictRequest) (Reply, error) {
	var answer completion
	route, body := s.encode(request)
	if err := s.Call(ctx, route, body, &answer); err != nil {
		return Reply{}, err
	}
	if err := checkCandidates(request, len(answer.Choices)); err != nil {
		return Reply{}, err
	}
	if err := checkRanking(answer.Fallback); err != nil {
		return Reply{}, err
	}
	for _, choice := range answer.Choices {
		// Another server's filter may have cut the work short.
		if withheld := s.isBora && choice.FinishReason == finishFiltered; choice.FinishReason != "length" && !withheld {
			return Reply{}, fmt.Errorf("a candidate ended with finish_reason %q, not at full length: "+
				"the server must honour ignore_eos", choice.FinishReason)
		}
	}
	// The choices are in the order sampled, so the first is as good as any.
	message := answer.Choices[0].Message
	reply := Reply{Text: cmp.Or(message.Reasoning, message.ReasoningContent) + message.Content, PromptTokens: len(request.GetTokens().GetIds())}
	if answer.Usage == nil {
		return reply, nil
	}
	want := len(answer.Choices) * int(request.GetGenerationParams().GetMaxOutputTokens())
	// Bora samples once more when a floor has vetoed every candidate.
	if got := answer.Usage.CompletionTokens; got != want && (!s.isBora || got != 2*want) {
		return Reply{}, fmt.Errorf("the server generated %d of %d tokens", got, want)
	}
	reply.PromptTokens, reply.CachedTokens = answer.Usage.PromptTokens, answer.Usage.Details.CachedTokens
	return reply, checkPrompt(request, reply.PromptTokens)
}

// encode spells the fields that OpenAI lacks as vLLM does.
func (s *openAIServer) encode(request *borav1.PredictRequest) (route string, body map[string]any) {
	params := request.GetGenerationParams()
	topK := params.GetTopK()
	if topK == 0 {
		topK = -1 // the "no cut" that every server knows
	}
	body = map[string]any{
		"n":                  params.GetBestOf(),
		"max_tokens":         params.GetMaxOutputTokens(),
		"ignore_eos":         true,
		"stop":               []string{},
		"temperature":        params.GetTemperature(),
		"top_p":              params.GetTopP(),
		"top_k":              topK,
		"min_p":              params.GetMinP(),
		"presence_penalty":   params.GetPresencePenalty(),
		"frequency_penalty":  params.GetFrequencyPenalty(),
		"repetition_penalty": params.GetRepetitionPenalty(),
	}
	if request.Model != "" {
		body["model"] = request.Model
	}
	// Bora would apply its own best_of to an n of 1. Some other servers refuse the field.
	if s.isBora {
		body["best_of"] = params.GetBestOf()
		body["response_format"] = map[string]string{"type": "text"} // lifts the server's structured_outputs
	}
	if s.ranked {
		body["return_scores"] = true
	}
	if request.GetChat() == nil {
		body["prompt"], body["truncate_prompt_tokens"] = request.GetTokens().GetIds(), params.GetMaxInputTokens()
		return "completions", body
	}
	var messages []map[string]string
	for _, message := range request.GetChat().GetMessages() {
		messages = append(messages, map[string]string{"role": message.Role, "content": message.Content})
	}
	// The client has cut the chat. vLLM's truncate_prompt_tokens keeps the last tokens,
	// so it would move the start of a chat that is slightly over, and miss the cache.
	body["messages"] = messages
	if s.isBora {
		body["truncate_prompt_tokens"] = -1 // lifts the server's max_input_tokens
	}
	return "chat/completions", body
}
