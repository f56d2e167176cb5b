package predict

import (
	"strings"

	"bora/internal/invalid"
	"bora/internal/prompt"
)

// checkPromptEntries bounds what an answer repeats of its prompts.
func checkPromptEntries(request *Request, promptTokens int) error {
	if !request.Echo && request.PromptLogprobs == nil {
		return nil
	}
	field, entries := "echo", max(request.BatchSize, 1)*max(request.Choices, 1)*promptTokens
	if top := request.PromptLogprobs; top != nil {
		field, entries = "prompt_logprobs", entries*(1+*top)
	}
	if entries > MaxReplyEntries {
		return invalid.Field(field, "asks for %d entries: prompts × choices × prompt tokens × (1 + logprobs) is limited to %d", entries, MaxReplyEntries)
	}
	return nil
}

// echo is the text that the candidates continue, as vLLM has it: a raw prompt, or
// a chat's last message if the reply goes on in its role.
func (p *predictor) echo(request *Request, input prompt.Input) string {
	switch {
	case !request.Echo || p.Tokenizer == nil:
	case request.Tokens != nil:
		return p.Tokenizer.Decode(input.IDs, true)
	case request.Text != nil && strings.TrimPrefix(*request.Text, p.bos.text) == input.Text:
		return *request.Text
	case request.Text != nil:
		return input.Text
	case request.Chat != nil:
		if last := request.Chat.Messages[len(request.Chat.Messages)-1]; last.Role == "assistant" || !request.Chat.AddGenerationPrompt {
			return last.Content
		}
	}
	return ""
}
