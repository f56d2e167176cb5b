package prompt

import (
	"regexp"
	"strings"

	"bora/internal/prompt/jinja"
)

// thoughtTag matches <think>, </think>, [THINK], [/THINK] and their like.
var thoughtTag = regexp.MustCompile(`</?(?:seed:)?(?:think|thinking|thought|reasoning)>|\[/?THINK\]`)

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
