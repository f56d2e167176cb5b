package predict

import (
	"slices"

	"bora/internal/invalid"
	"bora/internal/prompt"
	"bora/internal/reply"
	"bora/internal/settings"
	"bora/internal/toolcall"
)

func (r *Request) tools() []prompt.Tool {
	if r.Chat == nil {
		return nil
	}
	return r.Chat.Tools
}

// checkShape checks that a request's constraint, tools and thinking budget fit together.
func (p *predictor) checkShape(request *Request, params settings.Params) error {
	choice, tools, budget := request.ToolChoice, request.tools(), request.Params.ThinkingTokenBudget
	switch {
	case params.StructuredOutputs.Constrains() && p.Tokenizer == nil:
		return errNoTokenizer(params.StructuredOutputs.Name())
	case budget != nil && *budget >= 0 && request.Chat == nil:
		return invalid.Field("thinking_token_budget", "needs messages, since only a chat's thought is told from its answer")
	case choice.Mode == ToolsRequired && len(tools) == 0:
		return invalid.Field("tool_choice", "asks for a call, but there are no tools")
	case choice.Name != "" && !slices.ContainsFunc(tools, func(tool prompt.Tool) bool { return tool.Name == choice.Name }):
		return invalid.Field("tool_choice", "names %.40q, which is not among the tools", choice.Name)
	}
	return toolcall.CheckTools(tools)
}

// needsToEnd says that a reply is of no use if a default length cuts it short.
func (r *Request) needsToEnd(params settings.Params) bool {
	return params.StructuredOutputs.Constrains() || len(r.tools()) > 0 && r.ToolChoice.Mode != ToolsNone
}

func (r *Request) replyOptions(input prompt.Input) reply.Options {
	choice := r.ToolChoice
	return reply.Options{
		Input: input, Chat: r.Chat, Raw: r.Chat == nil && r.Conversation == nil,
		Tools: reply.Tools{
			Offer:     toolcall.Offer{Tools: r.tools(), Only: choice.Name, Single: choice.Single},
			Forbidden: choice.Mode == ToolsNone, Required: choice.Mode == ToolsRequired,
		},
		ShowSpecialTokens: r.ShowSpecialTokens, KeepStopText: r.KeepStopText, HideReasoning: r.HideReasoning,
	}
}
