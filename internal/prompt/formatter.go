package prompt

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"bora/internal/budget"
)

// DefaultFormatterSettings has every field set.
func DefaultFormatterSettings() FormatterSettings {
	return FormatterSettings{
		MemoryTemplate:    new("{bot_name}'s Persona: {memory}\n####\n"),
		PromptTemplate:    new("{prompt}\n<START>\n"),
		BotTemplate:       new("{bot_name}: {message}\n"),
		UserTemplate:      new("{user_name}: {message}\n"),
		ResponseTemplate:  new("{bot_name}:"),
		TruncateByMessage: new(false),
		TruncateStep:      new(0),
	}
}

// Over returns s with its unset fields taken from base.
func (s FormatterSettings) Over(base FormatterSettings) FormatterSettings {
	return FormatterSettings{
		MemoryTemplate:    cmp.Or(s.MemoryTemplate, base.MemoryTemplate),
		PromptTemplate:    cmp.Or(s.PromptTemplate, base.PromptTemplate),
		BotTemplate:       cmp.Or(s.BotTemplate, base.BotTemplate),
		UserTemplate:      cmp.Or(s.UserTemplate, base.UserTemplate),
		ResponseTemplate:  cmp.Or(s.ResponseTemplate, base.ResponseTemplate),
		TruncateByMessage: cmp.Or(s.TruncateByMessage, base.TruncateByMessage),
		TruncateStep:      cmp.Or(s.TruncateStep, base.TruncateStep),
	}
}

// Formatter is compiled FormatterSettings.
type Formatter struct {
	memory, prompt, bot, user, response template
	cutRule
}

// NewFormatter compiles settings over the defaults, cheaply enough to do for
// each request. name, such as "formatter", opens the Field of an *Error.
func NewFormatter(name string, settings FormatterSettings) (*Formatter, error) {
	s := settings.Over(DefaultFormatterSettings())
	step, err := s.Step(name)
	if err != nil {
		return nil, err
	}
	f := &Formatter{cutRule: cutRule{byMessage: *s.TruncateByMessage, step: step}}
	for _, field := range []struct {
		key, source string
		target      *template
		allowed     []string
	}{
		{"memory_template", *s.MemoryTemplate, &f.memory, placeholderNames[:message]},
		{"prompt_template", *s.PromptTemplate, &f.prompt, placeholderNames[:message]},
		{"bot_template", *s.BotTemplate, &f.bot, placeholderNames[:]},
		{"user_template", *s.UserTemplate, &f.user, placeholderNames[:]},
		{"response_template", *s.ResponseTemplate, &f.response, placeholderNames[:message]},
	} {
		if *field.target, err = parseTemplate(name+"."+field.key, field.source, field.allowed); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// markup is what its templates write, for tokenizer.WithMarkup.
func (f *Formatter) markup() (literals []string) {
	for _, part := range slices.Concat(f.memory, f.prompt, f.bot, f.user, f.response) {
		literals = append(literals, part.literal)
	}
	return literals
}

type placeholder int

const (
	botName placeholder = iota
	userName
	memory
	scenario
	message
	sender
	noPlaceholder
)

var placeholderNames = [noPlaceholder]string{"{bot_name}", "{user_name}", "{memory}", "{prompt}", "{message}", "{sender}"}

// values has each placeholder's text. noPlaceholder's is empty.
type values [noPlaceholder + 1]string

// template is literals, each followed by a placeholder.
type template []templatePart

type templatePart struct {
	literal string
	then    placeholder
}

// parseTemplate reads braces as Python's str.format does, without its format specs.
func parseTemplate(field, source string, allowed []string) (template, error) {
	var parts template
	var literal strings.Builder
	for {
		brace := strings.IndexAny(source, "{}")
		if brace < 0 {
			return append(parts, templatePart{literal.String() + source, noPlaceholder}), nil
		}
		literal.WriteString(source[:brace])
		source = source[brace:]
		if len(source) > 1 && source[1] == source[0] {
			literal.WriteByte(source[0])
			source = source[2:]
			continue
		}
		end := strings.IndexByte(source, '}') + 1
		if end < 2 {
			return nil, errorf(field, "has a single %[1]c; write %[1]c%[1]c for a literal brace", source[0])
		}
		index := slices.Index(allowed, source[:end])
		if index < 0 {
			return nil, errorf(field, "unknown placeholder %.80s; this template takes %s", source[:end], strings.Join(allowed, ", "))
		}
		parts = append(parts, templatePart{literal.String(), placeholder(index)})
		literal.Reset()
		source = source[end:]
	}
}

// block is a filled template. The segments from start up to end span its main
// value, which is what gets cut when the block is too long.
type block struct {
	text
	start, end int
}

// fill takes the message for the assistant's own text if fromBot.
func (t template) fill(v *values, main placeholder, fromBot bool) block {
	b := block{text: make(text, 0, 2*len(t))}
	found := false
	for _, part := range t {
		b.text = b.with(part.literal, true)
		if part.then == main && !found {
			b.start, found = len(b.text), true
		}
		if fromBot && part.then == message {
			b.text = b.withAssistant(v[message])
		} else {
			b.text = b.with(v[part.then], false)
		}
		if part.then == main {
			b.end = len(b.text)
		}
	}
	if !found {
		b.end = len(b.text)
	}
	return b
}

// layout is a whole conversation, formatted.
type layout struct {
	memory block
	// history is the prompt and then the messages. Empty blocks are left out.
	history  []block
	messages int // how many of history's blocks are messages
	response text
	bytes    int
}

// maxFormattedBytes bounds a conversation before truncation, in proportion to
// its own size. Without that, a long name times many messages would let a small
// request cost as much as the largest.
func maxFormattedBytes(c *Conversation) int {
	given := len(c.Memory) + len(c.Prompt) + len(c.BotName) + len(c.UserName)
	for _, turn := range c.ChatHistory {
		given += len(turn.Sender) + len(turn.Message)
	}
	return 2<<20 + 4*given
}

// CheckNames refuses a conversation whose user cannot be told from its bot. c may be nil.
func (c *Conversation) CheckNames() error {
	if c != nil && c.BotName == c.UserName {
		return errorf("conversation", "bot_name and user_name are both %.40q, so the user's messages would be taken for the bot's: give the bot a name of its own", c.BotName)
	}
	return nil
}

// firstUser is the first sender who is not the bot. A later one would change the start
// of a growing conversation.
func (c *Conversation) firstUser() string {
	for _, turn := range c.ChatHistory {
		if turn.Sender != c.BotName {
			return turn.Sender
		}
	}
	return ""
}

// layOut makes room in share for the layout and for the search in it.
func (f *Formatter) layOut(ctx context.Context, c *Conversation, share *budget.Share) (*layout, error) {
	// Each part of a template counts, even if it comes out empty. It takes two segments
	// in the layout, and in each of the search's copies.
	const bytesPerPart, memoryPerPart = 16, 4 * 48
	limit := maxFormattedBytes(c)
	mostParts := len(f.memory) + len(f.prompt) + len(f.response) + len(c.ChatHistory)*max(len(f.bot), len(f.user))
	if err := share.Resize(ctx, memoryPerPart*min(mostParts, limit/bytesPerPart)); err != nil {
		return nil, err
	}
	v := values{botName: c.BotName, userName: cmp.Or(c.UserName, c.firstUser()), memory: c.Memory, scenario: c.Prompt}
	l := &layout{history: make([]block, 0, len(c.ChatHistory)+1)}
	parts := 0
	fill := func(t template, main placeholder) block {
		b := t.fill(&v, main, v[sender] == c.BotName)
		parts += len(t)
		l.bytes += b.bytes()
		return b
	}
	add := func(b block) {
		if len(b.text) > 0 {
			l.history = append(l.history, b)
		}
	}
	tooLarge := func() bool { return l.bytes+bytesPerPart*parts > limit }

	l.memory = fill(f.memory, memory)
	l.response = fill(f.response, botName).text
	add(fill(f.prompt, scenario))
	prompts := len(l.history)
	for _, turn := range c.ChatHistory {
		if tooLarge() {
			break
		}
		v[message], v[sender] = turn.Message, turn.Sender
		if turn.Sender == c.BotName {
			add(fill(f.bot, message))
		} else {
			user := v[userName]
			v[userName] = cmp.Or(c.UserName, turn.Sender)
			add(fill(f.user, message))
			v[userName] = user
		}
	}
	if tooLarge() {
		return nil, errorf("conversation", "is over %d bytes once formatted, which is 2 MiB more than four times its own text", limit)
	}
	l.messages = len(l.history) - prompts
	return l, share.Grow(ctx, l.bytes)
}

func join(blocks []block) text {
	var whole text
	for _, b := range blocks {
		whole = append(whole, b.text...)
	}
	return whole
}
