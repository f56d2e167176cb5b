package prompt

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"
)

// Chat is the conversation as a reward model's chat template gets it. The memory
// and the prompt are the system message, and the names are left out.
func (c *Conversation) Chat() *Chat {
	chat := &Chat{}
	if system := joinContents([]Message{{Content: c.Memory}, {Content: c.Prompt}}); system != "" {
		chat.Messages = append(chat.Messages, Message{Role: roleSystem, Content: system})
	}
	for _, turn := range c.ChatHistory {
		role := roleUser
		if turn.Sender == c.BotName {
			role = roleAssistant
		}
		chat.Messages = append(chat.Messages, Message{Role: role, Content: turn.Message})
	}
	return chat
}

// Scoring makes each candidate the closed last turn of a chat, as TRL's
// RewardTrainer does, in at most maxTokens tokens. The oldest turns go first and
// then the system prompt. If even the latest turn is too long, its last message
// and the candidates keep their ends.
func (c *ChatTemplate) Scoring(ctx context.Context, chat *Chat, candidates []string, maxTokens int) (Scoring, error) {
	// Every reply gets the same context, even at midnight.
	now := cmp.Or(chat.Time, time.Now())
	// The request's other settings were meant for the generator's template.
	try := func(messages []Message, replies []string) (*scoredChat, error) {
		return c.fitReplies(ctx, Chat{Messages: messages, ContinueFinalMessage: chat.ContinueFinalMessage, TruncateStep: chat.TruncateStep, Time: now}, replies, maxTokens)
	}
	fitted, err := try(chat.Messages, candidates)
	if turns := chat.Messages[systemCount(chat.Messages):]; err == nil && fitted == nil && 0 < len(turns) && len(turns) < len(chat.Messages) {
		fitted, err = try(turns, candidates)
	}
	if err == nil && fitted == nil {
		latest := chat.Messages[max(len(chat.Messages)-1, 0):]
		mostBytes := 4 * typicalTokenBytes * maxTokens
		firstFit(mostBytes-typicalTokenBytes*maxTokens/2, mostBytes, func(cut int) bool {
			var ends *scoredChat
			if err == nil {
				ends, err = try(keepEnds(latest, candidates, mostBytes-cut))
			}
			if ends != nil {
				fitted = ends
				fitted.cutReplies = slices.ContainsFunc(candidates, func(c string) bool { return len(c) > mostBytes-cut })
			}
			return ends != nil
		})
	}
	switch {
	case err != nil:
		return Scoring{}, err
	case fitted == nil:
		return Scoring{}, errorf("reward_max_input_tokens", "is %d, which the reward model's chat template fills by itself", maxTokens)
	}
	return c.describe(ctx, fitted)
}

// scoredChat is what truncation left of a chat, and its input with each reply.
type scoredChat struct {
	Chat
	inputs     []Input
	cutReplies bool
}

// fitReplies returns nil if dropping whole turns is not enough.
func (c *ChatTemplate) fitReplies(ctx context.Context, chat Chat, replies []string, maxTokens int) (*scoredChat, error) {
	inputs, err := c.FormatReplies(ctx, &chat, replies, maxTokens)
	if fault, ok := errors.AsType[*Error](err); ok && fault.TooLong {
		return nil, nil
	}
	if err != nil || slices.ContainsFunc(inputs, func(input Input) bool { return len(input.IDs) > maxTokens }) {
		return nil, err
	}
	if len(inputs) > 0 {
		opening := systemCount(chat.Messages)
		chat.Messages = slices.Concat(chat.Messages[:opening], chat.Messages[opening+inputs[0].Dropped:])
	}
	return &scoredChat{Chat: chat, inputs: inputs}, nil
}

// keepEnds leaves each message and reply at most its last bytes.
func keepEnds(messages []Message, replies []string, bytes int) ([]Message, []string) {
	end := func(s string) string { return s[nextCharacter(s, len(s)-bytes):] }
	messages, replies = slices.Clone(messages), slices.Clone(replies)
	for i, m := range messages {
		messages[i] = Message{Role: m.Role, Content: end(m.Content)}
	}
	for i, reply := range replies {
		replies[i] = end(reply)
	}
	return messages, replies
}

// describe finds what the template writes around a reply by having it write a marker.
func (c *ChatTemplate) describe(ctx context.Context, chat *scoredChat) (Scoring, error) {
	const marker = "REPLY731059"
	marked, err := c.FormatReplies(ctx, &chat.Chat, []string{marker}, math.MaxInt32)
	if err != nil {
		return Scoring{}, err
	}
	scoring := Scoring{Context: marked[0].Text, CutReplies: chat.cutReplies}
	if at := strings.LastIndex(scoring.Context, marker); at >= 0 {
		scoring.Context, scoring.Suffix = scoring.Context[:at], scoring.Context[at+len(marker):]
	}
	for _, input := range chat.inputs {
		scoring.add(input.text, input.IDs)
	}
	return scoring, nil
}
