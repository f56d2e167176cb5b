package prompt

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"bora/internal/prompt/jinja"
)

// ErrTemplateLimit is wrapped by the error of a chat template that runs too
// long, nests too deeply or makes too much text.
var ErrTemplateLimit = jinja.ErrLimit

// renderTimeout is for all the renderings of one request together, without the time between them.
const renderTimeout = 5 * time.Second

const (
	variablesField    = "chat_template_kwargs"
	maxVariablesBytes = 1 << 20
)

// renderer runs a template on behalf of one request.
type renderer struct {
	variant
	chat *Chat
	// tools is the variable, for the chat itself.
	tools   any
	options jinja.Options
	// spent is the time that its renderings have taken.
	spent time.Duration
	// hasVariables says that the request brought some, and usesTools that it has tools, calls or results.
	hasVariables, usesTools bool
	// textTags are the template's in a chat that uses tools, and otherwise none.
	textTags []string
	// arguments has the value of each call's text that has been read.
	arguments map[string]any
}

func (r *renderer) useTools(textTags []string) { r.usesTools, r.textTags = true, textTags }

func (c *ChatTemplate) newRenderer(ctx context.Context, v *variant, chat *Chat) (_ *renderer, err error) {
	r := &renderer{variant: *v, chat: chat, tools: v.probingTools, arguments: map[string]any{}}
	if chat.usesTools() {
		r.useTools(c.toolTags)
	}
	if len(chat.Tools) > 0 {
		if r.tools, err = r.toolValues(chat.Tools); err != nil {
			return nil, err
		}
	}
	r.options = jinja.Options{Variables: maps.Clone(c.variables), Now: chat.Time, Done: ctx.Done()}
	if chat.Time.IsZero() {
		r.options.Now = time.Now()
	}
	if len(chat.Variables) == 0 {
		return r, nil
	}
	if len(chat.Variables) > maxVariablesBytes {
		return nil, errorf(variablesField, "is over %d MiB", maxVariablesBytes>>20)
	}
	given, err := jinja.PlainVariables(chat.Variables)
	if err != nil {
		return nil, errorf(variablesField, "%v", err)
	}
	for _, name := range []string{"messages", "add_generation_prompt", "continue_final_message", "chat_template"} {
		if _, found := given[name]; found {
			return nil, errorf(variablesField, "cannot set %s, which is no variable of the template's own", name)
		}
	}
	if tools, found := given[toolsField]; found && len(chat.Tools) > 0 {
		return nil, errorf(variablesField, "cannot set tools in a chat that offers them")
	} else if found {
		r.tools, r.probingTools = tools, tools
	}
	maps.Copy(r.options.Variables, given)
	r.hasVariables = len(given) > 0
	return r, nil
}

const (
	// openEnd is put after the final message to find where it ends, as
	// transformers does. Its space shows whether the template trims.
	openEnd = "CONTINUE_FINAL_MESSAGE_TAG "
	// standIn takes the place of an empty message, which Mistral's templates
	// refuse although a model may well reply with nothing.
	standIn = "EMPTY_MESSAGE_TAG"
)

func (r *renderer) render(messages []Message, reshape bool) (text, error) {
	if r.chat.ContinueFinalMessage {
		messages = extended(messages, Reply{Text: openEnd})
	}
	if reshape {
		messages = r.shapes.reshape(messages)
	}
	output, err := r.run(messages, r.tools, r.chat.AddGenerationPrompt, "")
	if errors.As(err, new(*jinja.Exception)) && slices.ContainsFunc(messages, func(m Message) bool { return m.Content == "" }) {
		output, err = r.run(messages, r.tools, r.chat.AddGenerationPrompt, standIn)
	}
	switch {
	case err == nil && r.chat.ContinueFinalMessage:
		return leftOpen(output)
	case err == nil:
		return output, nil
	case errors.As(err, new(*jinja.Exception)):
		return nil, errorf("messages", "the chat template refuses them: %v", err)
	case errors.Is(err, context.Canceled):
	// The template has been seen to work without each of these.
	case len(r.chat.Tools) > 0:
		return nil, errorf(toolsField, "the chat template fails with them, or with the chat's calls: %v", err)
	case r.hasVariables:
		return nil, errorf(variablesField, "the chat template fails with them: %v", err)
	case r.usesTools:
		return nil, errorf("messages", "the chat template fails with their calls or results: %v", err)
	}
	return nil, fmt.Errorf("rendering the chat template: %w", err)
}

func leftOpen(output text) (text, error) {
	whole := output.String()
	end := strings.LastIndex(whole, strings.TrimSpace(openEnd))
	if end < 0 {
		return nil, errorf("continue_final_message", "the chat template does not write the end of the final message")
	}
	if !strings.HasPrefix(whole[end:], openEnd) {
		end = len(strings.TrimRightFunc(whole[:end], jinja.IsSpace))
	}
	return output.upTo(end), nil
}

// run shows the template ifEmpty in place of empty contents, and removes it from the output.
func (r *renderer) run(messages []Message, tools any, addGenerationPrompt bool, ifEmpty string) (text, error) {
	list := make([]any, len(messages))
	for i, m := range messages {
		list[i] = r.message(m, ifEmpty)
	}
	r.options.Variables["messages"], r.options.Variables["add_generation_prompt"] = list, addGenerationPrompt
	r.options.Variables[toolsField] = tools
	began := time.Now()
	r.options.Deadline = began.Add(renderTimeout - r.spent)
	output, err := r.template.Render(r.options)
	r.spent += time.Since(began)
	var result text
	for stretch, trusted := range output.Runs() {
		if trusted {
			stretch = strings.ReplaceAll(stretch, ifEmpty, "")
		}
		result = result.with(stretch, trusted)
	}
	return result, err
}

// message is m as apply_chat_template passes it.
func (r *renderer) message(m Message, ifEmpty string) *jinja.Dict {
	dict := jinja.Object("role", jinja.Trusted(m.Role)).With("content", r.content(m, ifEmpty))
	if m.Name != "" {
		dict.With("name", r.toolText(m.Name))
	}
	if m.Reasoning != "" && r.shapes.thoughts != thoughtsInContent {
		reasoning := jinja.Plain(m.Reasoning)
		dict.With("reasoning_content", reasoning).With("thinking", reasoning).With("reasoning", reasoning)
	}
	if hasCalls(m) {
		dict.With("tool_calls", r.callValues(m.ToolCalls))
	}
	if m.ToolCallID != "" {
		dict.With("tool_call_id", r.toolText(m.ToolCallID))
	}
	return dict
}

// content is a string or a list of parts, as the template reads it.
func (r *renderer) content(m Message, ifEmpty string) any {
	part := func(kind string, content jinja.Text) any {
		return jinja.Object("type", jinja.Trusted(kind)).With(kind, content)
	}
	words := jinja.Plain
	switch m.Role {
	case roleAssistant:
		words = assistantValue
	case roleUser, roleTool:
		words = r.toolText
	}
	if hasCalls(m) {
		if ifEmpty = ""; !r.shapes.takesWords {
			m.Content = ""
		}
	}
	whole := words(m.Content)
	if m.Content == "" {
		whole, m.Parts = jinja.Trusted(ifEmpty), nil
	}
	var parts []any
	if m.Role == roleAssistant && m.Reasoning != "" && r.shapes.thoughts == thoughtsInContent {
		if parts = append(parts, part("thinking", jinja.Plain(m.Reasoning))); m.Content == "" {
			return parts
		}
	}
	switch form := r.shapes.content[m.Role]; {
	case form.takesParts && len(m.Parts) > 0 && !r.spellTag(m.Parts):
		for _, text := range m.Parts {
			parts = append(parts, part("text", words(text)))
		}
		return parts
	case hasCalls(m) && m.Content == "" && r.shapes.noneContent:
		return nil
	case form.needsList || parts != nil:
		return append(parts, part("text", whole))
	}
	return whole
}
