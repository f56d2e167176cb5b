package prompt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"bora/internal/budget"
	"bora/internal/prompt/jinja"
	"bora/tokenizer"
)

// maxRenderedBytes keeps a huge chat from being taken for a runaway template.
// Older turns beyond it are dropped like any that do not fit.
const maxRenderedBytes = 4 << 20

// ChatTemplate is a checkpoint's Jinja template, bound to its tokenizer.
type ChatTemplate struct {
	tokenizer *tokenizer.Tokenizer
	template  *jinja.Template
	// variables are those that a request may replace.
	variables map[string]any
	shapes    shapes
	// markup is what it may write, for tokenizer.WithMarkup.
	markup []string
	source string
}

// Source is the template's Jinja.
func (c *ChatTemplate) Source() string { return c.source }

func newChatTemplate(source string, namedTokens map[string]string, t *tokenizer.Tokenizer) (*ChatTemplate, error) {
	if !strings.Contains(source, "messages") {
		return nil, errors.New("this is no chat template: it never uses messages")
	}
	template, err := jinja.Parse(source)
	if err != nil {
		return nil, err
	}
	c := &ChatTemplate{tokenizer: t, source: source, template: template, variables: map[string]any{"tools": nil, "documents": nil}}
	for name, content := range namedTokens {
		c.variables[name] = jinja.Trusted(content)
	}
	r, err := c.newRenderer(context.Background(), &Chat{})
	if err == nil {
		c.shapes, err = r.probe(strings.Contains(source, roleDeveloper))
	}
	if err != nil {
		return nil, fmt.Errorf("it fails on a chat of one message: %w", err)
	}
	c.markup = slices.Concat(template.Literals(), r.writtenMarkup())
	c.tokenizer = t.WithMarkup(c.markup...)
	return c, nil
}

// Tokenizer returns the template's tokenizer, whose control tokens include its markup.
// Use it for the model's other inputs too, so that none can forge the template's turns.
func (c *ChatTemplate) Tokenizer() *tokenizer.Tokenizer { return c.tokenizer }

// Format returns the model's input for a chat, in at most maxTokens tokens. It
// drops the oldest turns to fit, and keeps the system prompt and the latest turn.
func (c *ChatTemplate) Format(ctx context.Context, chat *Chat, maxTokens int) (Input, error) {
	if err := checkChat(chat); err != nil {
		return Input{}, err
	}
	inputs, err := c.fit(ctx, chat, []string{""}, maxTokens, false)
	if err != nil {
		return Input{}, err
	}
	if length := len(inputs[0].IDs); length > maxTokens {
		return Input{}, tooLong("messages", "the system prompt and the latest turn take %d tokens; the limit is %d", length, maxTokens)
	}
	return inputs[0], nil
}

// FormatReplies returns, for each reply, the chat with that reply as its closed
// last turn: what a reward model was trained on, even where the template then
// loses the system prompt. Under ContinueFinalMessage the reply ends the final
// message. All lose the same turns, so that the longest fits. If the system
// prompt and the latest turn alone do not, they are returned all the same, in
// more than maxTokens tokens, unless they are far longer.
func (c *ChatTemplate) FormatReplies(ctx context.Context, chat *Chat, replies []string, maxTokens int) ([]Input, error) {
	closed := *chat
	closed.AddGenerationPrompt, closed.ContinueFinalMessage = false, false
	if !chat.ContinueFinalMessage {
		closed.Messages = append(slices.Clip(chat.Messages), Message{Role: roleAssistant})
	}
	if err := checkChat(&closed); err != nil || len(replies) == 0 {
		return nil, err
	}
	return c.fit(ctx, &closed, replies, maxTokens, true)
}

// fit formats a chat once for each ending of its last message, from the first
// turn at which all fit, or else from the latest. mayLose lets the template
// leave out a message.
func (c *ChatTemplate) fit(ctx context.Context, chat *Chat, endings []string, maxTokens int, mayLose bool) ([]Input, error) {
	// A template copies each message a few times. JSON grows more as it becomes values.
	const renderingCopies, variablesCopies = 12, 64
	var scratch budget.Share
	defer scratch.Release(ctx)
	if err := scratch.Resize(ctx, renderingCopies*min(chatBytes(chat.Messages), maxRenderedBytes)+variablesCopies*len(chat.Variables)); err != nil {
		return nil, err
	}
	r, err := c.newRenderer(ctx, chat)
	if err != nil {
		return nil, err
	}
	byLength := func(a, b string) int { return cmp.Compare(len(a), len(b)) }
	longest := slices.Index(endings, slices.MaxFunc(endings, byLength))
	opening := systemCount(chat.Messages)
	system, turns := chat.Messages[:opening], chat.Messages[opening:]
	starts := turnStarts(turns)
	e := newPromptEncoder(ctx, c.tokenizer, "messages")

	guess, reserved := 0, len(endings[longest])/typicalTokenBytes
	// Measuring is cheaper than rendering, unless all surely fits.
	if chatBytes(chat.Messages)+len(endings[longest]) > maxTokens {
		if chat.TruncateStep > 1 {
			starts = e.steppedStarts(system, turns, starts, chat.TruncateStep, maxTokens, reserved)
		}
		guess = e.guessCut(system, turns, starts, maxTokens-reserved)
	}

	var best []Input
	firstFit(guess, len(starts)-1, func(cut int) bool {
		kept := slices.Concat(system, turns[starts[cut]:])
		if chatBytes(kept) > maxRenderedBytes || e.err != nil {
			return false
		}
		reshape, fits := r.needsReshaping(kept, mayLose), true
		shared := sharedStart{encoder: e, addSpecial: chat.AddSpecialTokens}
		inputs := make([]Input, len(endings))
		for n := range endings {
			i := (longest + n) % len(endings) // the likeliest to fail goes first
			rendered, err := r.render(extended(kept, endings[i]), reshape)
			if e.err = cmp.Or(e.err, err); e.farOver(rendered, maxTokens) {
				return false
			}
			inputs[i] = Input{IDs: shared.ids(rendered), Dropped: starts[cut], Cut: cut > 0, text: rendered, markup: c.markup}
			if fits = fits && len(inputs[i].IDs) <= maxTokens; e.err != nil || !fits && cut < len(starts)-1 {
				return false
			}
		}
		best = inputs
		return fits
	})
	for i := range best {
		best[i], _ = e.finish(best[i])
	}
	if e.err == nil && best == nil {
		if chatBytes(system)+chatBytes(turns[starts[len(starts)-1]:]) > maxRenderedBytes {
			return nil, tooLong("messages", "the system prompt and the latest turn are over %d MiB; the limit is %d tokens", maxRenderedBytes>>20, maxTokens)
		}
		return nil, tooLong("messages", "the system prompt and the latest turn take far too many tokens; the limit is %d", maxTokens)
	}
	return best, e.err
}

// extended returns messages with more text at the end of the last.
func extended(messages []Message, more string) []Message {
	if more == "" {
		return messages
	}
	messages = slices.Clone(messages)
	last := &messages[len(messages)-1]
	last.Content += more
	if last.Parts = slices.Clone(last.Parts); len(last.Parts) > 0 {
		last.Parts[len(last.Parts)-1] += more
	}
	return messages
}

func checkChat(chat *Chat) error {
	if len(chat.Messages) == 0 {
		return errorf("messages", "must have at least one message")
	}
	if chat.AddGenerationPrompt && chat.ContinueFinalMessage {
		return errorf("continue_final_message", "cannot be combined with add_generation_prompt")
	}
	for i, m := range chat.Messages {
		// Templates build control tokens from roles, so these are not free text.
		if roles := []string{roleSystem, roleDeveloper, roleUser, roleAssistant, roleTool}; !slices.Contains(roles, m.Role) {
			return errorf(fmt.Sprintf("messages[%d].role", i), "%.40q is not one of %s", m.Role, strings.Join(roles, ", "))
		}
		if !utf8.ValidString(m.Content) {
			return errorf(fmt.Sprintf("messages[%d].content", i), "is not valid UTF-8")
		}
	}
	return nil
}

// chatBytes counts each message's markup too, so that empty ones add up.
func chatBytes(messages []Message) int {
	const markupBytes = 64
	total := markupBytes * len(messages)
	for _, m := range messages {
		total += len(m.Content) + len(m.Name) + len(m.Reasoning) + markupBytes*len(m.Parts)
	}
	return total
}

// turnStarts lists where a chat may be made to start: at its beginning and at
// each user message, or anywhere if it has none.
func turnStarts(turns []Message) []int {
	hasUser := slices.ContainsFunc(turns, func(m Message) bool { return m.Role == roleUser })
	starts := []int{0}
	for i := 1; i < len(turns); i++ {
		if turns[i].Role == roleUser || !hasUser {
			starts = append(starts, i)
		}
	}
	return starts
}

// guessCut estimates which of starts is the first to fit.
func (e *encoder) guessCut(system, turns []Message, starts []int, maxTokens int) int {
	room, end := maxTokens-e.estimate(system, maxTokens), len(turns)
	for cut, start := range slices.Backward(starts) {
		if room -= e.estimate(turns[start:end], room); room < 0 {
			return cut + 1
		}
		end = start
	}
	return 0
}

// estimate returns about how many tokens messages take, or some number over limit.
func (e *encoder) estimate(messages []Message, limit int) (tokens int) {
	const typicalMarkupTokens = 4
	if chatBytes(messages) > maxRenderedBytes {
		return limit + 1
	}
	for _, m := range messages {
		if tokens <= limit {
			tokens += len(e.measureStart(text{}.with(m.Content, false), limit-tokens).ids) + typicalMarkupTokens
		}
	}
	return tokens
}
