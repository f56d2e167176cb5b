package prompt

import (
	"regexp"
	"slices"
	"strings"

	"bora/internal/prompt/jinja"
)

// ThoughtOpenings are the tags with which models open a thought.
var ThoughtOpenings = []string{"<think>", "[THINK]", "<thinking>", "<thought>", "<reasoning>", "<seed:think>"}

// ThoughtClosing is the tag that closes one of ThoughtOpenings.
func ThoughtClosing(opening string) string { return opening[:1] + "/" + opening[1:] }

var thoughtTag = func() *regexp.Regexp {
	var tags []string
	for _, opening := range ThoughtOpenings {
		tags = append(tags, regexp.QuoteMeta(opening), regexp.QuoteMeta(ThoughtClosing(opening)))
	}
	return regexp.MustCompile(strings.Join(tags, "|"))
}()

// IsThoughtTag says whether a token's text opens or closes a thought.
func IsThoughtTag(token string) bool { return token != "" && thoughtTag.FindString(token) == token }

// mostThoughtTags in one text count, which bounds the segments that it can cost.
const mostThoughtTags = 64

// withAssistant adds the assistant's own words, of which the tags of its thoughts are
// trusted: it wrote them as tokens, and they open no turn.
func (t text) withAssistant(s string) text {
	done := 0
	if strings.ContainsAny(s, "<[") { // far quicker than the expression
		for _, tag := range thoughtTag.FindAllStringIndex(s, mostThoughtTags) {
			t, done = t.with(s[done:tag[0]], false).with(s[tag[0]:tag[1]], true), tag[1]
		}
	}
	return t.with(s[done:], false)
}

// assistantValue is withAssistant for a chat template.
func assistantValue(s string) jinja.Text {
	var parts []jinja.Text
	for _, segment := range (text{}).withAssistant(s) {
		if segment.Trusted {
			parts = append(parts, jinja.Trusted(segment.Text))
		} else {
			parts = append(parts, jinja.Plain(segment.Text))
		}
	}
	return jinja.Join(parts)
}

// openThought returns the byte of the tag that opens the thought in which t ends, or -1.
// Only white space may follow the tag, or else, if prefilled, the assistant's words: any
// markup would be the end of a turn.
func (t text) openThought(prefilled bool) int {
	for i, segment := range slices.Backward(t) {
		if !segment.Trusted && !prefilled {
			break
		}
		markup := strings.TrimRightFunc(segment.Text, jinja.IsSpace)
		if !segment.Trusted || markup == "" {
			continue
		}
		if at := strings.LastIndexAny(markup, "<["); at >= 0 && IsThoughtTag(markup[at:]) && markup[at+1] != '/' {
			return t[:i].bytes() + at
		}
		break
	}
	return -1
}

// WithoutOpenThought returns an input's text up to the thought in which it ends, for a
// scorer that gets only the answer after it.
func (i Input) WithoutOpenThought() Input {
	if !i.InThought {
		return i
	}
	kept := i.text.upTo(i.text.openThought(true))
	return Input{Text: kept.String(), Dropped: i.Dropped, Cut: i.Cut, text: kept, markup: i.markup}
}

// WithPrefilledThought returns a chat whose input was InThought, with the start of that
// thought moved from the content of the message that it continues to its Reasoning.
func (c Chat) WithPrefilledThought() *Chat {
	if !c.ContinueFinalMessage {
		return &c
	}
	c.Messages = slices.Clone(c.Messages)
	last := &c.Messages[len(c.Messages)-1]
	before, thought := "", last.Content // unless it has a tag, the template opened the thought
	if at := (text{}).withAssistant(last.Content).openThought(true); at >= 0 {
		before, thought = last.Content[:at], last.Content[at+len(thoughtTag.FindString(last.Content[at:])):]
	}
	last.Content, last.Parts, last.Reasoning = before, nil, last.Reasoning+thought
	return &c
}
