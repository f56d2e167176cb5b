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
	template *jinja.Template
	shapes   shapes
	chat     *Chat
	options  jinja.Options
	// spent is the time that its renderings have taken.
	spent time.Duration
	// hasVariables says that the request brought some.
	hasVariables bool
}

func (c *ChatTemplate) newRenderer(ctx context.Context, chat *Chat) (*renderer, error) {
	r := &renderer{template: c.template, shapes: c.shapes, chat: chat}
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
		messages = extended(messages, openEnd)
	}
	if reshape {
		messages = r.shapes.reshape(messages)
	}
	output, err := r.run(messages, r.chat.AddGenerationPrompt, "")
	if errors.As(err, new(*jinja.Exception)) && slices.ContainsFunc(messages, func(m Message) bool { return m.Content == "" }) {
		output, err = r.run(messages, r.chat.AddGenerationPrompt, standIn)
	}
	switch {
	case err == nil && r.chat.ContinueFinalMessage:
		return leftOpen(output)
	case err == nil:
		return output, nil
	case errors.As(err, new(*jinja.Exception)):
		return nil, errorf("messages", "the chat template refuses them: %v", err)
	case r.hasVariables && !errors.Is(err, context.Canceled): // the template has been seen to work without them
		return nil, errorf(variablesField, "the chat template fails with them: %v", err)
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
func (r *renderer) run(messages []Message, addGenerationPrompt bool, ifEmpty string) (text, error) {
	list := make([]any, len(messages))
	for i, m := range messages {
		list[i] = r.message(m, ifEmpty)
	}
	r.options.Variables["messages"], r.options.Variables["add_generation_prompt"] = list, addGenerationPrompt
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
	part := func(content jinja.Text) any { return jinja.Object("type", jinja.Trusted("text")).With("text", content) }
	words := jinja.Plain
	if m.Role == roleAssistant {
		words = assistantValue
	}
	whole := words(m.Content)
	if m.Content == "" {
		whole, m.Parts = jinja.Trusted(ifEmpty), nil
	}
	var content any = whole
	if form := r.shapes.content[m.Role]; form.takesParts && len(m.Parts) > 0 {
		parts := make([]any, len(m.Parts))
		for i, text := range m.Parts {
			parts[i] = part(words(text))
		}
		content = parts
	} else if form.needsList {
		content = []any{part(whole)}
	}
	dict := jinja.Object("role", jinja.Trusted(m.Role)).With("content", content)
	if m.Name != "" {
		dict.With("name", jinja.Plain(m.Name))
	}
	if m.Reasoning != "" {
		reasoning := words(m.Reasoning)
		dict.With("reasoning_content", reasoning).With("thinking", reasoning)
	}
	return dict
}
