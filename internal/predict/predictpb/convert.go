package predictpb

import (
	"cmp"
	"strings"

	"bora/internal/invalid"
	"bora/internal/predict"
	"bora/internal/prompt"
	borav1 "bora/proto/bora/v1"
)

// resized converts an optional integer.
func resized[To, From int | int32](value *From) *To {
	if value == nil {
		return nil
	}
	return new(To(*value))
}

func isFalse(value *bool) bool { return value != nil && !*value }

// wellFormed mends text that was cut inside a character, which protobuf refuses.
func wellFormed(text string) string { return strings.ToValidUTF8(text, "\ufffd") }

func requestFromProto(message *borav1.PredictRequest) (request *predict.Request, err error) {
	request = &predict.Request{
		Params:    ParamsFrom(message.GetGenerationParams()),
		Formatter: formatterFromProto(message.GetFormatter()),
		CacheSalt: message.GetCacheSalt(),
	}
	switch input := message.GetInput().(type) {
	case *borav1.PredictRequest_Text:
		request.Text = &input.Text
	case *borav1.PredictRequest_Tokens:
		request.Tokens = append([]int32{}, input.Tokens.GetIds()...)
	case *borav1.PredictRequest_Conversation:
		request.Conversation = conversationFromProto(input.Conversation)
	case *borav1.PredictRequest_Chat:
		request.HideReasoning = input.Chat != nil && isFalse(input.Chat.IncludeReasoning)
		if request.Chat, err = chatFromProto(input.Chat); err == nil {
			request.ToolChoice, err = toolChoiceFrom(input.Chat)
		}
	default:
		err = &invalid.Error{Field: "input", Reason: "one of text, tokens, conversation and chat is required"}
	}
	return request, err
}

func chatFromProto(message *borav1.Chat) (chat *prompt.Chat, err error) {
	chat = &prompt.Chat{
		AddGenerationPrompt:  !message.GetContinueFinalMessage(),
		ContinueFinalMessage: message.GetContinueFinalMessage(),
		AddSpecialTokens:     message.GetAddSpecialTokens(),
	}
	if message != nil && message.AddGenerationPrompt != nil {
		chat.AddGenerationPrompt = *message.AddGenerationPrompt
	}
	for _, m := range message.GetMessages() {
		chat.Messages = append(chat.Messages, prompt.Message{
			Role: m.GetRole(), Content: m.GetContent(), Name: m.GetName(), Reasoning: cmp.Or(m.GetReasoning(), m.GetReasoningContent()),
			ToolCalls: callsFrom(m.GetToolCalls()), ToolCallID: m.GetToolCallId(),
		})
	}
	for index, given := range message.GetTools() {
		tool, err := toolFrom(index, given)
		if err != nil {
			return nil, err
		}
		chat.Tools = append(chat.Tools, tool)
	}
	if variables := message.GetChatTemplateKwargs(); variables != nil {
		if chat.Variables, err = variables.MarshalJSON(); err != nil {
			return nil, &invalid.Error{Field: "chat_template_kwargs", Reason: err.Error()}
		}
	}
	return chat, nil
}

func conversationFromProto(message *borav1.Conversation) *prompt.Conversation {
	history := make([]prompt.Turn, len(message.GetChatHistory()))
	for i, turn := range message.GetChatHistory() {
		history[i] = prompt.Turn{Sender: turn.GetSender(), Message: turn.GetMessage()}
	}
	return &prompt.Conversation{
		Memory:      message.GetMemory(),
		Prompt:      message.GetPrompt(),
		BotName:     message.GetBotName(),
		UserName:    message.GetUserName(),
		ChatHistory: history,
	}
}

func formatterFromProto(message *borav1.Formatter) prompt.FormatterSettings {
	if message == nil {
		return prompt.FormatterSettings{}
	}
	return prompt.FormatterSettings{
		MemoryTemplate:    message.MemoryTemplate,
		PromptTemplate:    message.PromptTemplate,
		BotTemplate:       message.BotTemplate,
		UserTemplate:      message.UserTemplate,
		ResponseTemplate:  message.ResponseTemplate,
		TruncateByMessage: message.TruncateByMessage,
		TruncateStep:      resized[int](message.TruncateStep),
	}
}

func formatterToProto(settings prompt.FormatterSettings) *borav1.Formatter {
	return &borav1.Formatter{
		MemoryTemplate:    settings.MemoryTemplate,
		PromptTemplate:    settings.PromptTemplate,
		BotTemplate:       settings.BotTemplate,
		UserTemplate:      settings.UserTemplate,
		ResponseTemplate:  settings.ResponseTemplate,
		TruncateByMessage: settings.TruncateByMessage,
		TruncateStep:      resized[int32](settings.TruncateStep),
	}
}

func replyToProto(reply *predict.Reply, withLogprobs bool) *borav1.PredictResponse {
	candidates := make([]*borav1.Candidate, len(reply.Candidates))
	for i, candidate := range reply.Candidates {
		ids, logprobs := tokensToProto(candidate.Tokens, withLogprobs)
		candidates[i] = &borav1.Candidate{
			Index:           int32(candidate.Index),
			Text:            wellFormed(candidate.Text),
			Reasoning:       wellFormed(candidate.Reasoning),
			ReasoningTokens: int32(candidate.ReasoningTokens),
			ToolCalls:       callsTo(candidate.ToolCalls),
			TokenIds:        ids,
			Logprobs:        logprobs,
			FinishReason:    candidate.FinishReason,
			Score:           candidate.Score,
			Scores:          candidate.Scores,
		}
	}
	return &borav1.PredictResponse{
		Text:            candidates[0].Text,
		Reasoning:       candidates[0].Reasoning,
		ToolCalls:       candidates[0].ToolCalls,
		Candidates:      candidates,
		PromptTokens:    int32(reply.PromptTokens),
		CachedTokens:    int32(reply.CachedTokens),
		GeneratedTokens: int32(reply.GeneratedTokens()),
		ModelInput:      wellFormed(reply.ModelInput),
		RewardInput:     wellFormed(reply.RewardInput),
		RewardSuffix:    wellFormed(reply.RewardSuffix),
		DroppedMessages: int32(reply.DroppedMessages),
		Truncated:       reply.Truncated,
		RankedBy:        reply.RankedBy,
		RankingFallback: wellFormed(reply.RankingFallback),
		Timing: &borav1.Timing{
			QueuedSeconds:     reply.Timing.Queued,
			FirstTokenSeconds: reply.Timing.FirstToken,
			TotalSeconds:      reply.Timing.Total,
		},
	}
}

func deltaToProto(delta predict.Delta, withLogprobs bool) *borav1.Delta {
	ids, logprobs := tokensToProto(delta.Tokens, withLogprobs)
	return &borav1.Delta{
		Index:           int32(delta.Candidate),
		Text:            delta.Text,
		Reasoning:       wellFormed(delta.Reasoning),
		ToolCalls:       callDeltasTo(delta.ToolCalls),
		TokenIds:        ids,
		Logprobs:        logprobs,
		FinishReason:    delta.FinishReason,
		RankingFallback: wellFormed(delta.RankingFallback),
	}
}

func tokensToProto(tokens []predict.Token, withLogprobs bool) (ids []int32, logprobs []*borav1.TokenLogprobs) {
	ids = make([]int32, len(tokens))
	for i, token := range tokens {
		ids[i] = token.ID
		if !withLogprobs {
			continue
		}
		top := make([]*borav1.Alternative, len(token.Top))
		for rank, alternative := range token.Top {
			top[rank] = &borav1.Alternative{TokenId: alternative.ID, Logprob: alternative.Logprob}
		}
		logprobs = append(logprobs, &borav1.TokenLogprobs{TokenId: token.ID, Logprob: token.Logprob, Top: top})
	}
	return ids, logprobs
}
