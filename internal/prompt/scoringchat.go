package prompt

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"bora/internal/budget"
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

// Scoring makes each candidate the closed last turn of a chat, as TRL's RewardTrainer
// does, in at most maxTokens tokens. Calls and results that the template cannot show are
// written as words. The oldest turns go first, then the tools, the thoughts and the system
// prompt. If even the latest turn is too long, its last message and the candidates keep their ends.
func (c *ChatTemplate) Scoring(ctx context.Context, chat *Chat, candidates []Reply, maxTokens int) (Scoring, error) {
	// The request's other settings were meant for the generator's template. Every reply
	// gets the same context, even at midnight.
	whole := scoredChat{
		Chat:    Chat{Messages: chat.Messages, TruncateStep: chat.TruncateStep, Time: cmp.Or(chat.Time, time.Now())},
		replies: withoutCallIDs(candidates), reader: forScorer,
	}
	if c.withTools != nil {
		whole.Tools = chat.Tools
	}
	if !chat.ContinueFinalMessage {
		whole.Messages = append(slices.Clip(chat.Messages), Message{Role: roleAssistant})
	}
	if err := checkChat(&whole.Chat); err != nil {
		return Scoring{}, err
	}
	fitted, err := c.fitReplies(ctx, whole, maxTokens)
	for _, drop := range []func(*scoredChat) bool{(*scoredChat).dropTools, (*scoredChat).dropThoughts, (*scoredChat).dropSystem} {
		if err == nil && fitted == nil && drop(&whole) {
			fitted, err = c.fitReplies(ctx, whole, maxTokens)
		}
	}
	if err == nil && fitted == nil {
		latest := 2
		if chat.ContinueFinalMessage {
			latest = 1
		}
		fitted, err = c.fitEnds(ctx, whole, latest, maxTokens)
	}
	switch {
	case err != nil:
		return Scoring{}, err
	case fitted == nil:
		return Scoring{}, errorf("reward_max_input_tokens", "is %d, which the reward model's chat template fills by itself", maxTokens)
	}
	return c.describe(ctx, fitted)
}

// withoutCallIDs leaves the ids to be made from the calls' places. Their own are random,
// and a template that shows ids would make the scores so.
func withoutCallIDs(replies []Reply) []Reply {
	replies = slices.Clone(replies)
	for i := range replies {
		replies[i].ToolCalls = slices.Clone(replies[i].ToolCalls)
		for n := range replies[i].ToolCalls {
			replies[i].ToolCalls[n].ID = ""
		}
	}
	return replies
}

// scoredChat is a chat whose last message each reply ends.
type scoredChat struct {
	Chat
	replies []Reply
	reader  reader
	// inputs has one for each reply, once the chat has been cut to fit.
	inputs     []Input
	cutReplies bool
}

// Each of these reports whether there was anything to drop.

func (s *scoredChat) dropTools() bool {
	had := len(s.Tools) > 0
	s.Tools = nil
	return had
}

func (s *scoredChat) dropThoughts() (had bool) {
	s.Messages, s.replies = slices.Clone(s.Messages), slices.Clone(s.replies)
	drop := func(thought *string) { had, *thought = had || *thought != "", "" }
	for i := range s.Messages {
		drop(&s.Messages[i].Reasoning)
	}
	for i := range s.replies {
		drop(&s.replies[i].Reasoning)
	}
	return had
}

func (s *scoredChat) dropSystem() bool {
	opening := systemCount(s.Messages)
	// It stays if it is all that the candidates answer.
	if opening == 0 || opening >= len(s.Messages)-1 {
		return false
	}
	s.Messages = s.Messages[opening:]
	return true
}

// fitReplies has all replies lose the same turns, so that the longest fits. It returns nil
// if dropping whole turns is not enough.
func (c *ChatTemplate) fitReplies(ctx context.Context, chat scoredChat, maxTokens int) (*scoredChat, error) {
	if len(chat.replies) == 0 {
		return &chat, nil
	}
	forms := c.variantFor(&chat.Chat).shapes
	if forms.thoughts == thoughtsUnseen {
		chat.dropThoughts() // or they would seem to take room
	}
	withCalls := slices.DeleteFunc(slices.Clone(chat.Messages), func(m Message) bool { return !isToolTurn(m) })
	for _, reply := range chat.replies {
		if len(reply.ToolCalls) > 0 {
			withCalls = append(withCalls, Message{ToolCalls: reply.ToolCalls})
		}
	}
	if forms.check(withCalls) != nil {
		chat.reader = forPlainScorer
	}
	inputs, kept, err := c.fit(ctx, &chat.Chat, chat.replies, maxTokens, chat.reader)
	if fault, ok := errors.AsType[*Error](err); ok && fault.TooLong {
		return nil, nil
	} else if ok {
		// The template may have refused these very tools, or these calls, such as unfinished ones.
		if chat.dropTools() {
			return c.fitReplies(ctx, chat, maxTokens)
		}
		if len(withCalls) > 0 && chat.reader != forPlainScorer {
			chat.reader = forPlainScorer
			return c.fitReplies(ctx, chat, maxTokens)
		}
	}
	if err != nil || slices.ContainsFunc(inputs, func(input Input) bool { return len(input.IDs) > maxTokens }) {
		return nil, err
	}
	chat.Messages, chat.inputs = kept, inputs
	return &chat, nil
}

// fitEnds keeps the ends of the replies and of so many latest messages, as words. It
// returns nil if not even empty ones fit.
func (c *ChatTemplate) fitEnds(ctx context.Context, chat scoredChat, latest, maxTokens int) (fitted *scoredChat, err error) {
	messages, texts := withPlainCalls(chat.Messages)[max(len(chat.Messages)-latest, 0):], PlainTexts(chat.replies)
	mostBytes := 4 * typicalTokenBytes * maxTokens
	firstFit(mostBytes-typicalTokenBytes*maxTokens/2, mostBytes, func(cut int) bool {
		if err != nil {
			return false
		}
		end := func(s string) string { return s[nextCharacter(s, len(s)-(mostBytes-cut)):] }
		chat.Messages, chat.replies, chat.cutReplies = nil, nil, false
		for _, m := range messages {
			chat.Messages = append(chat.Messages, Message{Role: m.Role, Content: end(m.Content)})
		}
		for _, text := range texts {
			chat.replies, chat.cutReplies = append(chat.replies, Reply{Text: end(text)}), chat.cutReplies || len(end(text)) < len(text)
		}
		var ends *scoredChat
		ends, err = c.fitReplies(ctx, chat, maxTokens)
		fitted = cmp.Or(ends, fitted)
		return ends != nil
	})
	return fitted, err
}

// describe finds what the template writes around a reply by having it write a marker.
func (c *ChatTemplate) describe(ctx context.Context, chat *scoredChat) (Scoring, error) {
	const marker = "REPLY" + probeMarker
	var scratch budget.Share
	defer scratch.Release(ctx)
	r, _, err := c.begin(ctx, &chat.Chat, &scratch)
	if err != nil {
		return Scoring{}, err
	}
	rendered, err := r.withEnding(r.shapes.paired(chat.Messages), chat.reader)(Reply{Text: marker})
	e := &encoder{ctx: ctx, tokenizer: c.tokenizer, field: "messages", err: err}
	marked, err := e.finish(Input{text: rendered})
	if err != nil {
		return Scoring{}, err
	}
	scoring := Scoring{Context: marked.Text, CutReplies: chat.cutReplies}
	if at := strings.LastIndex(scoring.Context, marker); at >= 0 {
		scoring.Context, scoring.Suffix = scoring.Context[:at], scoring.Context[at+len(marker):]
	}
	for _, input := range chat.inputs {
		scoring.add(input.text, input.IDs)
	}
	return scoring, nil
}
