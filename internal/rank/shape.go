package rank

import (
	"context"

	"bora/internal/engine"
	"bora/internal/prompt"
	"bora/tokenizer"
)

// Shape says what a scorer's input looks like.
type Shape struct {
	// Template, unless nil, shapes it for chats and conversations.
	Template *prompt.ChatTemplate
	// Otherwise Formatter overrides the request's formatter, field by field, and
	// Suffix follows each candidate. Formatter's truncate_step counts in either case.
	Formatter      prompt.FormatterSettings
	Suffix         string
	MaxInputTokens int
}

// Subject is what a request's candidates continue.
type Subject struct {
	// Both are nil for a raw prompt.
	Chat         *prompt.Chat
	Conversation *prompt.Conversation
	// Formatter is the request's, over the server's.
	Formatter prompt.FormatterSettings
	// Input is the generator's.
	Input prompt.Input
	// Wider returns a chat or a raw prompt that the generator has cut, from early enough for a
	// scorer to step through it. In Input, its grid would move with each of the generator's cuts.
	Wider  func(ctx context.Context, step, window int) (prompt.Input, error)
	Client engine.Client
	// Constrained says that the answers follow a schema, a pattern or a choice.
	Constrained bool
}

// Scoring returns a model's input for each candidate, measured in its vocabulary.
func (s Shape) Scoring(ctx context.Context, vocabulary *tokenizer.Tokenizer, subject *Subject, candidates []prompt.Reply) (prompt.Scoring, error) {
	step, err := s.step(subject)
	if err != nil {
		return prompt.Scoring{}, err
	}
	plain := prompt.PlainScoring{Tokenizer: vocabulary, Suffix: s.Suffix, MaxTokens: s.MaxInputTokens, Step: step}
	switch {
	case subject.Chat != nil && s.Template != nil:
		chat := subject.Chat.WithStep(step)
		if subject.Input.InThought {
			chat = chat.WithPrefilledThought()
		}
		return s.Template.Scoring(ctx, chat, candidates, s.MaxInputTokens)
	case subject.Conversation != nil && s.Template != nil:
		return s.Template.Scoring(ctx, subject.Conversation.Chat().WithStep(step), candidates, s.MaxInputTokens)
	case subject.Conversation != nil:
		formatter, err := prompt.NewFormatter("reward_formatter", s.Formatter.Over(subject.Formatter))
		if err != nil {
			return prompt.Scoring{}, err
		}
		return plain.Conversation(ctx, formatter, subject.Conversation, prompt.PlainTexts(candidates))
	}
	input := subject.Input
	if step > 1 && input.Cut {
		if input, err = subject.Wider(ctx, step, s.MaxInputTokens); err != nil {
			return prompt.Scoring{}, err
		}
	}
	if subject.Chat != nil {
		return plain.Input(ctx, input.WithoutOpenThought(), prompt.PlainTexts(candidates))
	}
	return plain.Text(ctx, input.Text, prompt.PlainTexts(candidates))
}

// NeedsInput says whether Scoring depends on the Input of a Subject with this chat or conversation.
func (s Shape) NeedsInput(chat *prompt.Chat, conversation *prompt.Conversation) bool {
	return conversation == nil && (chat == nil || s.Template == nil || chat.ContinueFinalMessage)
}

// step is the scorer's own truncate_step, or else the generator's. That was sized for
// another window, so it is held to a third of the scorer's.
func (s Shape) step(subject *Subject) (int, error) {
	if s.Formatter.TruncateStep != nil {
		return s.Formatter.Step("reward_formatter")
	}
	step, err := subject.Formatter.Step("formatter")
	return min(step, s.MaxInputTokens/3), err
}
