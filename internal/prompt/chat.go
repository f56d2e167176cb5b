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
	// variables are those that a request may replace.
	variables map[string]any
	// A chat is written by plain, or by withTools if it offers any. withCalls, unless nil, is for
	// one that offers none, but has calls that only the checkpoint's tool_use template can show.
	plain, withTools, withCalls *variant
	// noTools says why withTools is nil.
	noTools string
	// markup is what it may write, for tokenizer.WithMarkup, and toolTags are its textTags.
	markup, toolTags []string
	sources          templateSources
}

// variant is a template, and what it takes in one kind of chat.
type variant struct {
	template *jinja.Template
	shapes   shapes
	// probingTools is the variable tools in a probing chat, and in any that offers none.
	probingTools any
}

// Source is the template's Jinja.
func (c *ChatTemplate) Source() string { return c.sources.main }

// ToolUseSource is the Jinja of the checkpoint's separate template for tools, or empty.
func (c *ChatTemplate) ToolUseSource() string { return c.sources.toolUse }

func newChatTemplate(sources templateSources, namedTokens map[string]string, t *tokenizer.Tokenizer) (_ *ChatTemplate, err error) {
	c := &ChatTemplate{sources: sources, variables: map[string]any{"documents": nil}}
	for name, content := range namedTokens {
		c.variables[name] = jinja.Trusted(content)
	}
	if c.plain, err = c.newVariant(sources.main, nil); err != nil {
		return nil, err
	}
	// A fault in what a template does with tools leaves the other chats alone.
	if c.withTools, err = c.newVariant(cmp.Or(sources.toolUse, sources.main), []Tool{probeTool}); err != nil {
		c.noTools = "the chat template cannot be used with tools: " + err.Error()
	} else if !c.withTools.shapes.tools {
		c.withTools, c.noTools = nil, "the chat template does not show tools, so the model would not know of them"
	}
	if sources.toolUse != "" && !c.plain.shapes.calls {
		c.withCalls, _ = c.newVariant(sources.toolUse, []Tool{})
	}
	c.tokenizer = t.WithMarkup(c.markup...)
	c.toolTags = c.textTags()
	return c, nil
}

// newVariant probes a template in chats that offer tools, and adds to c's markup.
func (c *ChatTemplate) newVariant(source string, tools []Tool) (*variant, error) {
	if !strings.Contains(source, "messages") {
		return nil, errors.New("this is no chat template: it never uses messages")
	}
	template, err := jinja.Parse(source)
	if err != nil {
		return nil, err
	}
	r, err := c.newRenderer(context.Background(), &variant{template: template}, &Chat{Tools: tools})
	if err != nil {
		return nil, err
	}
	if tools != nil {
		r.probingTools, _ = r.toolValues(tools) // newRenderer has read them
	}
	if err := r.probe(strings.Contains(source, roleDeveloper)); err != nil {
		return nil, fmt.Errorf("it fails on a chat of one message: %w", err)
	}
	c.markup = slices.Concat(c.markup, template.Literals(), r.writtenMarkup())
	slices.Sort(c.markup)
	c.markup = slices.Compact(c.markup)
	return &r.variant, nil
}

// variantFor returns nil for a chat that offers tools, if the template shows none.
func (c *ChatTemplate) variantFor(chat *Chat) *variant {
	switch {
	case len(chat.Tools) > 0:
		return c.withTools
	case c.withCalls != nil && slices.ContainsFunc(chat.Messages, hasCalls):
		return c.withCalls
	}
	return c.plain
}

// Tokenizer returns the template's tokenizer, whose control tokens include its markup.
// Use it for the model's other inputs too, so that none can forge the template's turns.
func (c *ChatTemplate) Tokenizer() *tokenizer.Tokenizer { return c.tokenizer }

// Format returns the model's input for a chat, in at most maxTokens tokens. It drops
// the oldest turns to fit, and then the oldest rounds of calls in the latest turn.
func (c *ChatTemplate) Format(ctx context.Context, chat *Chat, maxTokens int) (Input, error) {
	v := c.variantFor(chat)
	if v == nil {
		return Input{}, errorf(toolsField, "%s", c.noTools)
	}
	if err := cmp.Or(checkChat(chat), v.shapes.check(chat.Messages)); err != nil {
		return Input{}, err
	}
	inputs, _, err := c.fit(ctx, chat, []Reply{{}}, maxTokens, forModel)
	if err != nil {
		return Input{}, err
	}
	input := inputs[0]
	if len(input.IDs) > maxTokens {
		return Input{}, tooLong("messages", "%s take %d tokens; the limit is %d", chat.leastKept(), len(input.IDs), maxTokens)
	}
	prefilled := chat.ContinueFinalMessage && chat.Messages[len(chat.Messages)-1].Role == roleAssistant
	input.InThought = input.text.openThought(prefilled) >= 0
	return input, nil
}

// leastKept names what truncation never drops.
func (c *Chat) leastKept() string {
	if len(c.Tools) > 0 {
		return "the tools, the system prompt and the latest turn"
	}
	return "the system prompt and the latest turn"
}

// reader is whom a chat is written for.
type reader int

const (
	forModel reader = iota
	// forScorer lets the template leave out a message, as it did in training.
	forScorer
	// forPlainScorer also writes calls and results as words.
	forPlainScorer
)

// begin returns a chat's renderer and the text of its tools, and grows scratch to what rendering takes.
func (c *ChatTemplate) begin(ctx context.Context, chat *Chat, scratch *budget.Share) (_ *renderer, tools string, err error) {
	if tools, err = toolsText(chat.Tools); err != nil {
		return nil, "", err
	}
	if err := scratch.Resize(ctx, renderingMemory(chat, tools)); err != nil {
		return nil, "", err
	}
	r, err := c.newRenderer(ctx, c.variantFor(chat), chat)
	return r, tools, err
}

// withEnding returns a function that renders messages for a reader, with an ending added to the last.
func (r *renderer) withEnding(messages []Message, reader reader) func(ending Reply) (text, error) {
	written := r.shapes.paired
	if reader == forPlainScorer {
		written = withPlainCalls
	}
	reshape := r.needsReshaping(written(messages), reader != forModel)
	return func(ending Reply) (text, error) { return r.render(written(extended(messages, ending)), reshape) }
}

// fit formats a chat once for each ending of its last message, from the first start at
// which all fit. If there is none it takes the latest, unless that is far too long. kept
// are the messages that it leaves.
func (c *ChatTemplate) fit(ctx context.Context, chat *Chat, endings []Reply, maxTokens int, reader reader) (best []Input, kept []Message, err error) {
	var scratch budget.Share
	defer scratch.Release(ctx)
	r, tools, err := c.begin(ctx, chat, &scratch)
	if err != nil {
		return nil, nil, err
	}
	longest := 0
	for i, ending := range endings {
		if len(ending.ToolCalls) > 0 {
			r.useTools(c.toolTags)
		}
		if ending.bytes() > endings[longest].bytes() {
			longest = i
		}
	}
	h := newHistory(r.shapes.paired(chat.Messages))
	starts := h.starts()
	e := newPromptEncoder(ctx, c.tokenizer, "messages")

	offer := func(cut int) bool {
		messages := h.from(starts[cut])
		if chatBytes(messages) > maxRenderedBytes || e.err != nil {
			return false
		}
		render, fits := r.withEnding(messages, reader), true
		shared := sharedStart{encoder: e, addSpecial: chat.AddSpecialTokens}
		inputs := make([]Input, len(endings))
		for n := range endings {
			i := (longest + n) % len(endings) // the likeliest to fail goes first
			rendered, err := render(endings[i])
			if e.err = cmp.Or(e.err, err); e.farOver(rendered, maxTokens) {
				return false
			}
			inputs[i] = Input{IDs: shared.ids(rendered), Dropped: len(chat.Messages) - len(messages), Cut: cut > 0, text: rendered, markup: c.markup}
			if fits = fits && len(inputs[i].IDs) <= maxTokens; e.err != nil || !fits && cut < len(starts)-1 {
				return false
			}
		}
		best, kept = inputs, messages
		return fits
	}
	// Measuring tokenizes a chat once more, so one that seems to fit is first tried whole.
	likelyTokens := typicalTokens(chat.Messages) + (len(tools)+endings[longest].bytes())/typicalTokenBytes
	if len(starts) == 1 {
		offer(0)
	} else if likelyTokens > maxTokens || !offer(0) {
		// The fault may have been in a turn that is about to be dropped.
		e.err = nil
		room, reserved := maxTokens-e.estimate(h.system, maxTokens), endings[longest].bytes()/typicalTokenBytes
		if tools != "" {
			room -= e.estimate([]Message{{Content: tools}}, maxTokens)
		}
		if chat.TruncateStep > 1 {
			starts = e.steppedStarts(h, starts, chat.TruncateStep, maxTokens, room, reserved)
		}
		firstFit(e.guessCut(h.turns, starts, room-reserved), len(starts)-1, offer)
	}
	for i := range best {
		best[i], _ = e.finish(best[i])
	}
	if e.err == nil && best == nil {
		if chatBytes(h.from(starts[len(starts)-1])) > maxRenderedBytes {
			return nil, nil, tooLong("messages", "the system prompt and the latest turn are over %d MiB; the limit is %d tokens", maxRenderedBytes>>20, maxTokens)
		}
		return nil, nil, tooLong("messages", "%s take far too many tokens; the limit is %d", chat.leastKept(), maxTokens)
	}
	return best, kept, e.err
}

func checkChat(chat *Chat) error {
	if len(chat.Messages) == 0 {
		return errorf("messages", "must have at least one message")
	}
	if chat.AddGenerationPrompt && chat.ContinueFinalMessage {
		return errorf("continue_final_message", "cannot be combined with add_generation_prompt")
	}
	if chat.ContinueFinalMessage && hasCalls(chat.Messages[len(chat.Messages)-1]) {
		return errorf("continue_final_message", "cannot continue a message that has tool calls")
	}
	for i, m := range chat.Messages {
		// Templates build control tokens from roles, so these are not free text.
		if roles := []string{roleSystem, roleDeveloper, roleUser, roleAssistant, roleTool}; !slices.Contains(roles, m.Role) {
			return errorf(fmt.Sprintf("messages[%d].role", i), "%.40q is not one of %s", m.Role, strings.Join(roles, ", "))
		}
		if !utf8.ValidString(m.Content) {
			return errorf(fmt.Sprintf("messages[%d].content", i), "is not valid UTF-8")
		}
		if err := checkCalls(i, m); err != nil {
			return err
		}
	}
	return nil
}
